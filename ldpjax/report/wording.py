"""The sentences and tables that the text summary and the page share."""

from __future__ import annotations

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any, NamedTuple

from ldpjax.results import LOG_10, Estimate, Status

Findings = dict[str, Any]

_MOST_GROUPS = 20


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def _target(p: float) -> str:
    return f"{p:g}".replace("e-0", "e-")


def _threshold(found: Findings, value: float | None, n: int) -> str:
    """To a thousandth of T's spread, and rounded toward fewer false alarms."""
    if value is None:
        return "none"
    if value == found["fixed_threshold"]:
        return f"{value:.15g}"
    spread = min(found[h]["std"] or math.inf for h in ("h0", "h1")) / math.sqrt(n)
    digits = (
        4 + math.floor(math.log10(max(abs(value) / spread, 1))) if math.isfinite(spread) else 10
    )
    rounding = ROUND_FLOOR if found["lower_is_h1"] else ROUND_CEILING
    return f"{float(Context(min(digits, 15), rounding).plus(Decimal(f'{value:.15g}'))):.15g}"


def _rule(found: Findings, answer: Findings) -> str:
    way = "at most" if found["lower_is_h1"] else "at least"
    return f"{way} {_threshold(found, answer['threshold'], answer['required_n'])}"


def _observations(n: int) -> str:
    return "1 observation" if n == 1 else f"{n:,} observations"


def _probability(entry: Findings) -> str:
    p, lower, upper = (
        -math.inf if entry[key] is None else entry[key] * LOG_10
        for key in ("log10_p", "log10_lower", "log10_upper")
    )
    status = Status[entry["status"]]
    return Estimate.of(p, lower, upper, status, "").brief() + (
        f" ({status.reason})" if status else ""
    )


def headline(found: Findings) -> str:
    """The answer, in plain words."""
    scope = " All figures are for the groups given; a new group may do far worse."
    return _answer(found) + (scope if found.get("grouped") else "")


def _answer(found: Findings) -> str:
    targets = (
        f"false alarms below {_target(found['alpha'])} and misses below {_target(found['beta'])}"
    )
    if found["required_n"] is None:
        reason = Status[found["status"]].reason
        return f"These data support no number of observations that keeps {targets} ({reason})."
    statistic = "the statistic"
    if found["averages_scores"]:
        term = "log-odds" if found["log_odds"] else "score"
        statistic = f"their mean clipped {term}" if found["clip"] else f"their mean {term}"
    return (
        f"Combine {_observations(found['required_n'])} and decide H1 when {statistic} is "
        f"{_rule(found, found)}: that keeps {targets}, each at {found['confidence']:.0%} "
        "confidence."
    )


def _clip_advice(found: Findings, clip: Findings) -> str:
    ends = f"{clip['low']:.15g}", f"{clip['high']:.15g}"
    return (
        f"clipping each score to [{ends[0]}, {ends[1]}] (--clip {ends[0]} {ends[1]}) needs "
        f"{_observations(clip['required_n'])}, with a mean of {_rule(found, clip)}. Deploy the "
        "same clip."
    )


def next_steps(found: Findings) -> list[str]:
    """Other readings of the same data, and what would improve the answer."""
    steps = []
    if clip := found.get("suggested_clip"):
        steps.append(f"Suggested clip: {_clip_advice(found, clip)}")
    if (certified := found.get("certified")) and certified["required_n"]:
        steps.append(
            f"Certified, assuming only independent scores within the clip: "
            f"{_observations(certified['required_n'])}, with a mean of {_rule(found, certified)}."
        )
    if other := found.get("independent"):
        answer = (
            f"{_observations(other['required_n'])}, with a mean of {_rule(found, other)}"
            if other["required_n"]
            else f"no n ({Status[other['status']].reason})"
        )
        steps.append(
            "Independent reading, right only if the file is merely grouped and the observations "
            f"that you combine are unrelated (--dependence independent): {answer}."
        )
        if clip := other.get("suggested_clip"):
            steps.append(f"Under the independent reading, {_clip_advice(found, clip)}")
    if found["required_n"] is None:
        steps.append(f"What would help: {Status[found['status']].remedy}.")
    short = [row for row in found["curve"] if row["scores_needed"]]
    if short:
        counts = " and ".join(
            f"{_target(count)} {name.upper()} scores".replace("e+0", "e").replace("e+", "e")
            for name, count in short[-1]["scores_needed"].items()
        )
        steps.append(f"To test these targets at n = {short[-1]['n']:,} would take about {counts}.")
    shown = [row for row in found["curve"] if row["threshold"] is not None]
    statuses = {Status[row[e]["status"]] for row in shown for e in ("false_alarm", "miss")}
    steps += [
        f"Where a bound says “{status.reason}”: {status.remedy}."
        for status in sorted(statuses - {Status.OK, Status.NO_THRESHOLD})
    ]
    return steps


def exponent(found: Findings) -> str:
    chernoff = found["chernoff"]
    if chernoff["value"] is None:
        return f"The Chernoff information is withheld ({Status[chernoff['status']].reason})."
    known = chernoff["lower"] is not None and chernoff["upper"] is not None
    interval = f" [{chernoff['lower']:.3g}, {chernoff['upper']:.3g}]" if known else ""
    return f"The Chernoff information is {chernoff['value']:.4g}{interval} nats an observation."


def classes(found: Findings) -> Table:
    rows = [
        [
            name.upper(),
            f"{found[name]['count']:,}",
            f"{found[name]['mean']:.6g}",
            f"{found[name]['std']:.6g}",
        ]
        for name in ("h0", "h1")
    ]
    return Table(
        "Scores" if found["averages_scores"] else "Draws of the statistic",
        ["class", "count", "mean", "std"],
        rows,
    )


def _curve(found: Findings, title: str, curve: list[Findings]) -> Table:
    rows = []
    for row in curve:
        errors = [_probability(row["false_alarm"]), _probability(row["miss"])]
        if row["threshold"] is None:
            errors = [f"cannot hold α ({Status[row['false_alarm']['status']].reason})", ""]
        rows.append([f"{row['n']:,}", _threshold(found, row["threshold"], row["n"]), *errors])
    level = f"{found['confidence']:.0%}"
    return Table(
        title,
        ["n", "threshold", f"false alarm [{level} interval]", f"miss [{level} interval]"],
        rows,
    )


def _groups(found: Findings, groups: Findings) -> Table:
    def upper(row: Findings) -> tuple[bool, float]:
        limit = row["error"]["log10_upper"]
        return row["worst"], -math.inf if limit is None else limit

    shown = []
    for hypothesis in ("H0", "H1"):
        rows = [row for row in groups["rows"] if row["hypothesis"] == hypothesis]
        many = len(rows) > _MOST_GROUPS
        shown += sorted(rows, key=upper, reverse=True)[:_MOST_GROUPS] if many else rows
    n = groups["n"]
    at = f"at n = {n:,} and threshold {_threshold(found, groups['threshold'], n)}"
    title = f"Each group's error {at}"
    if len(shown) < len(groups["rows"]):
        title = f"The worst {len(shown)} of {len(groups['rows']):,} groups {at} (--json has all)"
    cells = [
        [
            row["group"],
            row["hypothesis"],
            f"{row['count']:,}",
            f"{row['mean']:.4g}",
            _probability(row["error"]),
            "worst" if row["worst"] else "",
        ]
        for row in shown
    ]
    return Table(title, ["group", "class", "count", "mean", "error", ""], cells)


def tables(found: Findings) -> list[Table]:
    fixed = found["fixed_threshold"] is not None
    title = (
        "Errors at the given threshold"
        if fixed
        else f"Errors with the threshold set for α = {_target(found['alpha'])}"
    )
    result = [_curve(found, title, found["curve"])]
    if other := found.get("independent"):
        result.append(_curve(found, "The same, if the rows were independent", other["curve"]))
    if groups := found.get("groups"):
        result.append(_groups(found, groups))
    return [*result, classes(found)]
