"""The answer in plain words, which the text summary and the page share.

Every claim carries its condition in the same sentence.
"""

from __future__ import annotations

import math
from decimal import ROUND_FLOOR, Context

from scipy.special import log_ndtr, ndtri_exp

from ldpjax.report import numbers
from ldpjax.report.numbers import Findings
from ldpjax.results import LOG_10, Status, binomial_interval

_CORRELATION = 0.05
_ERRORS = (("h0", "false_alarm", "false alarms", "alpha"), ("h1", "miss", "misses", "beta"))

_CONDITIONS = {
    "independent": "if the observations are independent",
    "series": "if the observations are consecutive rows of one stationary series",
    "unknown": "however the observations depend on each other",
    "subjects": "for a new subject drawn like those given",
    "pairs": "for a new pair of identities drawn like those given",
}
_SINGLE_CONDITIONS = _CONDITIONS | {
    "independent": "if the rows are independent",
    "series": "allowing for the dependence between rows",
    "unknown": "allowing for the dependence between rows",
}


def _condition(found: Findings, phrases: dict[str, str] = _CONDITIONS) -> str:
    """What an answer rests on, as a clause of the same sentence."""
    each = {name.upper(): phrases[reading] for name, reading in found.get("reading", {}).items()}
    clause = " and ".join(f"{phrase} under {name}" for name, phrase in each.items())
    clause = next(iter(each.values())) if len(set(each.values())) == 1 else clause
    if found.get("grouped"):
        clause += ", within one of the groups given"
    return f", {clause}" if clause else ""


def _fitted(extrapolated: bool | None) -> str:
    return " by an extrapolated tail" if extrapolated else ""


def _term(found: Findings) -> str:
    return ("clipped " if found["clip"] else "") + ("log-odds" if found["log_odds"] else "score")


def _statistic(found: Findings, n: int) -> str:
    if not found["averages_scores"]:
        return "the statistic"
    return f"its {_term(found)}" if n == 1 else f"their mean {_term(found)}"


def needs(found: Findings, answer: Findings) -> str:
    """A required n and its threshold, as the end of a sentence."""
    if answer["status"]:
        return f"no n is supported ({answer['status'].reason})"
    if (n := answer["required_n"]) > found["practical_n"]:
        return f"about {numbers.rough(n)} observations, far more than this input has"
    return f"{numbers.observations(n)}, with a mean {_of(found, answer['threshold'], n)}"


def _of(found: Findings, threshold: float, n: int) -> str:
    passing = numbers.passing(found, threshold, n)
    return f"of {passing}" if passing.startswith("at ") else passing


def against_input(found: Findings, n: int, counts: Findings) -> str:
    """What the input's own windows say against an answer, or that it has none so long."""
    if n > found["practical_n"]:
        return ""
    if any(n > found[name]["count"] for name in counts):
        return " That is more rows than a class of this input has, so no count can check it."
    return "".join(
        f" Consecutive {name.upper()} rows of this input do not behave so: {count['events']:,} of "
        f"{count['windows']:,} such windows err."
        for name, count in counts.items()
        if count["refutes"]
    )


def _single_score(found: Findings) -> str:
    if not found["equal_error"] or math.isnan(at := found["equal_error"]["threshold"]):
        return ""
    return (
        f"One score has an equal error rate of {numbers.rate(found['equal_error']['estimate'])}, "
        f"at a threshold of {numbers.threshold(found, at, 1)}"
        f"{_condition(found, _SINGLE_CONDITIONS)}."
    ).replace("rate of below", "rate below")


def _counted_level(found: Findings, n: int) -> str:
    """What one score reaches with no fitted tail, to a power of ten."""
    rows = [row for row in found["single_scores"] if not row["false_alarm"].extrapolated]
    if n > 1 or not rows:
        return ""
    return (
        f" By counting, a {_term(found)} {_of(found, rows[-1]['threshold'], 1)} keeps them below "
        f"{numbers.target(rows[-1]['alpha'])}."
    )


def _beyond_scores(found: Findings, row: Findings) -> str:
    """Beside an extrapolated threshold on one score: the data's range, and what counting gives."""
    if row["n"] > 1 or not row["false_alarm"].extrapolated:
        return ""
    low, high = found["ranges"]["h0"]
    return (
        f" The scores lie between {low:.4g} and {high:.4g}, and the threshold allows for a heavier "
        f"tail than they show, so it may be far beyond the true one.{_counted_level(found, 1)}"
    )


def _false_alarms_alone(found: Findings) -> str:
    row = found["curve"][0]
    n, error, level = row["n"], row["false_alarm"], numbers.target(found["alpha"])
    condition = _condition(found, _SINGLE_CONDITIONS if n == 1 else _CONDITIONS)
    if math.isnan(row["threshold"]):
        return (
            f"These data support no threshold that keeps false alarms below {level} with "
            f"{numbers.observations(n)} ({error.status.reason}){condition}."
            f"{_counted_level(found, n)}"
        )
    rule = (
        f"Take {numbers.observations(n)} and decide H1 when {_statistic(found, n)} is "
        f"{numbers.passing(found, row['threshold'], n)}"
    )
    if found["fixed_threshold"] is not None:
        return f"{rule}: false alarms are then {numbers.rate(error)}{condition}."
    fitted = _fitted(error.extrapolated)
    if numbers.is_far_out(found, row["threshold"]):
        low, high = found["ranges"]["h0"]
        return (
            f"These data support no useful threshold that keeps false alarms below {level} with "
            f"{numbers.observations(n)}{condition}: it would lie far beyond the scores, which are "
            f"between {low:.4g} and {high:.4g}.{_counted_level(found, n)}"
        )
    return (
        f"{rule}: that keeps false alarms below {level}{fitted}, at {found['confidence']:.0%} "
        f"confidence{condition}.{_if_correlated(found, n, row)}{_beyond_scores(found, row)}"
    )


def _if_correlated(found: Findings, n: int, errors: Findings) -> str:
    """Equal correlation ρ among n scores multiplies their mean's variance by 1 + (n − 1)ρ."""
    widening = math.sqrt(1 + (n - 1) * _CORRELATION)
    assumed = [
        (words, float(log_ndtr(ndtri_exp(errors[error].log_plugin) / widening)), found[target])
        for name, error, words, target in _ERRORS
        if found.get("reading", {}).get(name) == "independent"
    ]
    if n == 1 or not assumed:
        return ""
    raised = [
        f"{words} to about {numbers.percent(log_p, digits=2)}"
        for words, log_p, target in assumed
        if log_p > math.log(target)
    ]
    effect = f"raise {' and '.join(raised)}" if raised else "hardly change that"
    return f" A correlation of {_CORRELATION} among the {n:,} would {effect}."


def _targets(found: Findings) -> str:
    return (
        f"false alarms below {numbers.target(found['alpha'])} and misses below "
        f"{numbers.target(found['beta'])}"
    )


def _range(ends: tuple[float, float]) -> str:
    return f"[{ends[0]:.15g}, {ends[1]:.15g}]"


def _mapped(found: Findings, rule: Findings) -> Findings:
    """The findings with the rule's own mapped scores, by which its threshold is rounded."""
    own = {name: rule[name] for name in ("h0", "h1")}
    return found | own | {"lower_is_h1": rule["score_map"]["sign"] < 0, "fixed_threshold": None}


def _fixed_test(found: Findings, rule: Findings) -> str:
    n, term = rule["n"], "log-odds" if found.get("log_odds") else "score"
    take = f"{'Take' if n == 1 else 'Combine'} {numbers.observations(n)}"
    passing = numbers.passing(_mapped(found, rule), rule["threshold"], n)
    if rule["method"] == "raw":
        return f"{take} and decide H1 when {_statistic(found, n)} is {passing}"
    step = "map each score to a learned log-likelihood ratio"
    if rule["method"] == "clip":
        step = f"clip each {term} to {_range(rule['score_map']['clip'])}"
    return f"{take}, {step}, and decide H1 when {'it' if n == 1 else 'their mean'} is {passing}"


def _evidence(rule: Findings) -> str:
    return "a learned log-likelihood ratio" if rule["method"] == "learned" else "clipped scores"


def _sequential_test(rule: Findings) -> str:
    return (
        f"Add up {_evidence(rule)} and stop as soon as the sum decides, after "
        f"{numbers.rough(rule['mean_n0'])} observations on average under H0, "
        f"{numbers.rough(rule['mean_n1'])} under H1, and at most {rule['n']:,}"
    )


def _rule(found: Findings) -> str:
    rule = found["rule"]
    fixed, n = rule["kind"] == "fixed", rule["n"]
    fitted = rule["false_alarm"].extrapolated or rule["miss"].extrapolated
    return (
        f"{_fixed_test(found, rule) if fixed else _sequential_test(rule)}: that keeps "
        f"{_targets(found)}{_fitted(fitted)}, each at "
        f"{found['confidence']:.0%} confidence{_condition(found)}."
        f"{_if_correlated(found, n, rule) if fixed else ''}"
        f"{against_input(found, n, rule['counted'])}"
    )


def _statistic_test(found: Findings) -> str:
    """For a statistic that is not a mean, the required n and its threshold are the rule."""
    own = {
        name: found[name] for name in ("threshold", "false_alarm", "miss", "counted", "h0", "h1")
    }
    sign = -1 if found["lower_is_h1"] else 1
    own |= {"kind": "fixed", "method": "raw", "n": found["required_n"], "score_map": {"sign": sign}}
    return _rule(found | {"rule": own})


def _best(found: Findings, best: Findings) -> str:
    """The start of a sentence on the lowest limit that both errors can have."""
    fitted = best["false_alarm"].extrapolated or best["miss"].extrapolated
    n, limit = best["n"], numbers.percent(best["log10_upper"] * LOG_10, round_up=True)
    clip = f" clipped to {_range(best['clip'])}" if best.get("clip") else ""
    own = found | {name: best[name] for name in ("h0", "h1") if name in best}
    return (
        f"The best that the data support is both errors below {limit}"
        f"{' (extrapolated)' if fitted else ''}, with {numbers.observations(n)}{clip} and a "
        f"{'score' if n == 1 else 'mean'} {_of(own, best['threshold'], n)}"
    )


def _answer(found: Findings) -> str:
    status = found["rule_status"]
    if found["rule"]:
        return _rule(found)
    if status == Status.NOT_A_MEAN and not found["sequential"] and not (status := found["status"]):
        return _statistic_test(found)
    reached = f" {_best(found, found['reached'])}." if found.get("reached") else ""
    if status == Status.TOO_FEW_SAMPLES and found["averages_scores"]:
        return (
            f"These data support no practical rule that keeps {_targets(found)}"
            f"{_condition(found)}: the scores are too few to show that any rule of up to "
            f"{found['practical_n']:,} observations does.{reached}"
        )
    test = "sequential test" if found["sequential"] else "number of observations"
    return (
        f"These data support no {test} that keeps {_targets(found)}{_condition(found)} "
        f"({status.reason}).{reached}"
    )


def _alarm(found: Findings) -> str:
    if not (alarm := found["alarm"]):
        return f"These data support no alarm{_condition(found)} ({found['alarm_status'].reason})."
    low, high = map(numbers.rough, alarm["delay_interval"])
    length = Context(3, ROUND_FLOOR).create_decimal_from_float(alarm["run_length"])
    watched = f"(CUSUM) on {_evidence(alarm)}"
    if alarm["kind"] == "window_alarm":
        kind = {"raw": "", "clip": "clipped ", "learned": "mapped "}[alarm["method"]]
        watched = f"on the moving mean of {alarm['n']:,} {kind}score{'s' * (alarm['n'] > 1)}"
    return (
        f"An alarm {watched} sounds {numbers.rough(alarm['delay'])} "
        f"[{low}, {high}] observations after a change on average, with a mean of at least "
        f"{numbers.rough(float(length))} between false alarms{_fitted(alarm.get('extrapolated'))}, "
        f"at {found['confidence']:.0%} confidence{_condition(found)}."
    )


def _plain_mean(found: Findings) -> str:
    """What the plain mean needs, where the rule is another."""
    rule = found["rule"]
    already_said = rule["method"] == "raw" if rule else not found["sequential"]
    if already_said or not found["averages_scores"]:
        return ""
    mean = f"The plain mean of the {_term(found)}{'' if found['log_odds'] else 's'}"
    if found["status"]:
        return f"{mean} has no such n ({found['status'].reason})." if rule else ""
    return f"{mean} would need {needs(found, found)}."


def _alpha_alone(found: Findings) -> str:
    """Without a rule for both targets: the misses that holding α costs, among the tabulated n."""
    if found["rule"] or "floor" not in found or found["fixed_threshold"] is not None:
        return ""
    level = numbers.target(found["alpha"])
    rows = [row for row in found["curve"] if numbers.is_usable(found, row["threshold"])]
    useful = [row for row in rows if row["miss"].log_upper < math.log(0.5)]
    if not rows:
        sizes = ", ".join(f"{row['n']:,}" for row in found["curve"][:8])
        return (
            f"No threshold within the scores keeps false alarms below {level} at n = {sizes}"
            f"{_condition(found)}."
        )
    if not useful:
        return ""
    row = min(useful, key=lambda row: row["n"])
    fitted = _fitted(row["false_alarm"].extrapolated or row["miss"].extrapolated)
    return (
        f"If more misses will do, {numbers.observations(row['n'])} and a threshold of "
        f"{numbers.threshold(found, row['threshold'], row['n'])} keep false alarms below {level} "
        f"and misses below {numbers.percent(row['miss'].log_upper, round_up=True)}{fitted}"
        f"{_condition(found)}. A larger --beta gives the fewest observations for that target."
    )


def _floor(found: Findings) -> str:
    floor, best = found["floor"], found["floor"]["best"]
    limit, error = best["log10_upper"] * LOG_10, floor["estimate"]
    known = error.ok or error.log_upper <= min(limit, math.log(0.5))
    sentences = [
        "However many are averaged, the errors level off at the share of subjects whose own mean "
        "is past the threshold.",
        f"That floor is {numbers.rate(error)}." if known else "These data do not show that floor.",
    ]
    if limit < math.log(0.5):
        more = "hardly help" if error.ok else "hardly lower that bound"
        sentences.append(f"{_best(found, best)}; more observations {more}.")
    return " ".join([*sentences, _subjects_needed(found)])


def _subjects_needed(found: Findings) -> str:
    name, have = min(found["subjects"].items(), key=lambda item: item[1])
    least, counted = (found["floor"][f"subjects_to_{way}"] for way in ("extrapolate", "count"))
    if counted is None:
        return "More subjects would not reach the targets; a better detector might."
    if have >= counted or Status.SHORT_SUBJECTS in (
        found["status"],
        found["floor"]["estimate"].status,
    ):
        return "Settling the targets would take more rows of each subject."
    one, many = (
        ("identity", "identities") if found["reading"][name] == "pairs" else ("subject", "subjects")
    )
    fitted = f"at least {least:,} {many} by a fitted tail, and " if have < least else ""
    listed = " If they are the only ones that will occur, they are groups (--group)." * (have < 10)
    return (
        f"{name.upper()} has {have:,} {one if have == 1 else many}, and counting shows nothing "
        f"below {numbers.percent(binomial_interval(0, have)[1], digits=2)}. Settling the targets "
        f"would take {fitted}about {float(f'{counted:.2g}'):,.0f} {many} by counting.{listed}"
    )


def headline(found: Findings) -> list[str]:
    """Single scores first, then the rule, then the plain mean as a detail."""
    answer = _answer(found) if found["h1"] else _false_alarms_alone(found)
    if found.get("grouped"):
        answer += " All figures are for the groups given; a new group may do far worse."
    alarm = _alarm(found) if "alarm" in found else ""
    if alarm:
        answer = f"For a single decision, apart from the alarm: {answer[0].lower()}{answer[1:]}"
    floor = _floor(found) if "floor" in found else ""
    parts = _single_score(found), alarm, answer, _plain_mean(found), floor, _alpha_alone(found)
    return list(filter(None, parts))
