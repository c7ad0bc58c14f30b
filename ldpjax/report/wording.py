"""The sentences that the text summary and the page share."""

from __future__ import annotations

import math

from scipy.special import log_ndtr, ndtri_exp

from ldpjax.report import numbers
from ldpjax.report.numbers import Findings
from ldpjax.results import LOG_10, Status, binomial_interval

READINGS_TITLE = "Where will your n observations come from? None of these readings is promised"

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
_OTHER_READINGS = {
    "series": "If they will be consecutive rows of one stationary process, which no subject or "
    "condition outlasts (--dependence series)",
    "independent": "If the file is merely ordered, and the observations that you combine will be "
    "unrelated (--dependence independent)",
}


def _condition(found: Findings, phrases: dict[str, str] = _CONDITIONS) -> str:
    """What an answer rests on, as a clause of the same sentence."""
    each = {name.upper(): phrases[reading] for name, reading in found.get("reading", {}).items()}
    clause = " and ".join(f"{phrase} under {name}" for name, phrase in each.items())
    clause = next(iter(each.values())) if len(set(each.values())) == 1 else clause
    if found.get("grouped"):
        clause += ", within one of the groups given"
    return f", {clause}" if clause else ""


def _rule(found: Findings, value: float, n: int) -> str:
    return (
        f"{'at most' if found['lower_is_h1'] else 'at least'} {numbers.threshold(found, value, n)}"
    )


def _statistic(found: Findings, n: int) -> str:
    if not found["averages_scores"]:
        return "the statistic"
    term = ("clipped " if found["clip"] else "") + ("log-odds" if found["log_odds"] else "score")
    return f"its {term}" if n == 1 else f"their mean {term}"


def _needs(found: Findings, answer: Findings) -> str:
    if answer["status"]:
        return f"no n is supported ({answer['status'].reason})"
    n = answer["required_n"]
    return f"{numbers.observations(n)}, with a mean of {_rule(found, answer['threshold'], n)}"


def _against_input(found: Findings, answer: Findings) -> str:
    """What the input's own windows say against an answer, or that it has none so long."""
    counts = answer.get("counted", {})
    if any(answer["required_n"] > found[name]["count"] for name in counts):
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


def _false_alarms_alone(found: Findings) -> str:
    row = found["curve"][0]
    n, error, level = row["n"], row["false_alarm"], numbers.target(found["alpha"])
    condition = _condition(found, _SINGLE_CONDITIONS if n == 1 else _CONDITIONS)
    if math.isnan(row["threshold"]):
        return (
            f"These data support no threshold that keeps false alarms below {level} with "
            f"{numbers.observations(n)} ({error.status.reason}){condition}."
        )
    rule = (
        f"Take {numbers.observations(n)} and decide H1 when {_statistic(found, n)} is "
        f"{_rule(found, row['threshold'], n)}"
    )
    if found["fixed_threshold"] is not None:
        return f"{rule}: false alarms are then {numbers.rate(error)}{condition}."
    fitted = " by an extrapolated tail" if error.extrapolated else ""
    return (
        f"{rule}: that keeps false alarms below {level}{fitted}, at {found['confidence']:.0%} "
        f"confidence{condition}.{_if_correlated(found, n, row)}"
    )


def _if_correlated(found: Findings, n: int, errors: Findings) -> str:
    """Equal correlation ρ among n scores multiplies their mean's variance by 1 + (n − 1)ρ."""
    assumed = [
        (
            words,
            float(
                log_ndtr(
                    ndtri_exp(errors[error].log_plugin) / math.sqrt(1 + (n - 1) * _CORRELATION)
                )
            ),
            found[target],
        )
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


def _answer(found: Findings) -> str:
    targets = (
        f"false alarms below {numbers.target(found['alpha'])} and misses below "
        f"{numbers.target(found['beta'])}"
    )
    if found["status"]:
        return (
            f"These data support no number of observations that keeps {targets}"
            f"{_condition(found)} ({found['status'].reason})."
        )
    n = found["required_n"]
    fitted = " by an extrapolated tail" if found["extrapolated"] else ""
    return (
        f"{'Take' if n == 1 else 'Combine'} {numbers.observations(n)} and decide H1 when "
        f"{_statistic(found, n)} is {_rule(found, found['threshold'], n)}: that keeps {targets}"
        f"{fitted}, each at {found['confidence']:.0%} confidence{_condition(found)}."
        f"{_if_correlated(found, n, found)}{_against_input(found, found)}"
    )


def _floor(found: Findings) -> str:
    floor, best = found["floor"], found["floor"]["best"]
    n, limit, error = best["n"], best["log10_upper"] * LOG_10, floor["estimate"]
    known = error.ok or error.log_upper <= min(limit, math.log(0.5))
    sentences = [
        "However many are averaged, the errors level off at the share of subjects whose own mean "
        "is past the threshold.",
        f"That floor is {numbers.rate(error)}." if known else "These data do not show that floor.",
    ]
    if limit < math.log(0.5):
        fitted = best["false_alarm"].extrapolated or best["miss"].extrapolated
        more = "hardly help" if error.ok else "hardly lower that bound"
        sentences.append(
            f"The best that the data support is both errors below "
            f"{numbers.percent(limit, round_up=True)}{' (extrapolated)' if fitted else ''}, with "
            f"{numbers.observations(n)} and a mean of {_rule(found, best['threshold'], n)}; more "
            f"observations {more}."
        )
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
    fitted = f"at least {least:,} by a fitted tail, and " if have < least else ""
    listed = " If they are the only ones that will occur, they are groups (--group)." * (have < 10)
    return (
        f"{name.upper()} has {have:,} {one if have == 1 else many}, and counting shows nothing "
        f"below {numbers.percent(binomial_interval(0, have)[1], digits=2)}. Settling the targets "
        f"would take {fitted}about {float(f'{counted:.2g}'):,.0f} by counting.{listed}"
    )


def headline(found: Findings) -> list[str]:
    """The answer, in plain words: single scores first, then the targets."""
    answer = _answer(found) if found["h1"] else _false_alarms_alone(found)
    if found.get("grouped"):
        answer += " All figures are for the groups given; a new group may do far worse."
    floor = _floor(found) if "floor" in found else ""
    return [paragraph for paragraph in (_single_score(found), answer, floor) if paragraph]


def _clip_advice(found: Findings, clip: Findings) -> str:
    ends = f"{clip['low']:.15g}", f"{clip['high']:.15g}"
    return (
        f"clipping each score to [{ends[0]}, {ends[1]}] (--clip {ends[0]} {ends[1]}) needs "
        f"{_needs(found, clip)}. Deploy the same clip."
    )


def other_readings(found: Findings) -> list[str]:
    """What each reading of dependent rows would give, each with its condition and its option."""
    readings = []
    if "series" in found:
        hints = found["subject_hints"]
        option = f"{hints[0]} looks like one" if hints else "--subject COL"
        readings.append(
            f"If they will share a subject, a document or a scene, name it ({option}). Errors then "
            "level off, often far above what the next two readings give."
        )
    for name, condition in _OTHER_READINGS.items():
        if not (other := found.get(name)):
            continue
        if found["h1"]:
            answer = _needs(found, other)
        else:
            n, at = other["curve"][-1]["n"], other["curve"][-1]["threshold"]
            answer = f"the threshold for n = {n:,} is {numbers.threshold(found, at, n)}"
        clip = other.get("suggested_clip")
        clipped = f" Under that reading, {_clip_advice(found, clip)}" if clip else ""
        readings.append(f"{condition}: {answer}.{_against_input(found, other)}{clipped}")
    return readings


def next_steps(found: Findings) -> list[str]:
    """What would improve the answer."""
    steps = []
    if clip := found.get("suggested_clip"):
        steps.append(f"Suggested clip: {_clip_advice(found, clip)}")
    if (certified := found.get("certified")) and not certified["status"]:
        steps.append(
            "Certified, assuming only independent scores within the clip: "
            f"{_needs(found, certified)}."
        )
    explained = "floor" in found or "series" in found
    if found["status"] and not explained:
        steps.append(f"What would help: {found['status'].remedy}.")
    short = [row for row in found["curve"] if row["scores_needed"]]
    if short:
        counts = " and ".join(
            f"{numbers.target(count)} {name.upper()} scores".replace("e+0", "e").replace("e+", "e")
            for name, count in short[-1]["scores_needed"].items()
        )
        steps.append(f"To test these targets at n = {short[-1]['n']:,} would take about {counts}.")
    shown = [row for row in found["curve"] if not math.isnan(row["threshold"]) and not explained]
    errors = (row[name] for row in shown for name in ("false_alarm", "miss") if row[name])
    statuses = {error.status for error in errors if not error.extrapolated}
    steps += [
        f"Where a bound says “{status.reason}”: {status.remedy}."
        for status in sorted(statuses - {Status.OK, Status.NO_THRESHOLD})
    ]
    return steps


def remarks(found: Findings) -> list[str]:
    """The count that the answer was held against, and the Chernoff information."""
    sentences = []
    counts = [
        f"{count['events']:,} of {count['windows']:,} under {name.upper()}"
        for name, count in found.get("counted", {}).items()
        if count["windows"]
    ]
    if counts:
        sentences.append(
            f"Of the input's own windows of that length, these err: {', '.join(counts)}."
        )
    if chernoff := found["chernoff"]:
        interval = f" [{chernoff['lower']:.3g}, {chernoff['upper']:.3g}]"
        known = math.isfinite(chernoff["lower"] + chernoff["upper"])
        sentences.append(
            f"The Chernoff information is withheld ({chernoff['status'].reason})."
            if math.isnan(chernoff["value"])
            else f"The Chernoff information is {chernoff['value']:.4g}{interval * known} nats an "
            "observation."
        )
    return sentences
