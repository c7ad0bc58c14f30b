"""The tables that the text summary and the page share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ldpjax.report import numbers
from ldpjax.report.numbers import Findings

_MOST_GROUPS = 20


class Listing(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def _interval(found: Findings, name: str) -> str:
    return f"{name} [{found['confidence']:.0%} interval]"


def classes(found: Findings) -> Listing:
    rows = [
        [name.upper(), f"{own['count']:,}", f"{own['mean']:.6g}", f"{own['std']:.6g}"]
        + [f"{end:.6g}" for end in found["ranges"][name]]
        for name in ("h0", "h1")
        if (own := found[name])
    ]
    title = "Scores" if found["averages_scores"] else "Draws of the statistic"
    return Listing(title, ["class", "count", "mean", "std", "min", "max"], rows)


def _single_scores(found: Findings) -> Listing:
    header = ["α", "threshold that holds it", "false alarm there"]
    header += ["miss there", "miss at exactly α"] if found["h1"] else []
    rows = [
        [
            numbers.target(row["alpha"]),
            numbers.threshold(found, row["threshold"], 1),
            *(
                numbers.brief(found, row[name])
                for name in ("false_alarm", "miss", "miss_at_alpha")
                if row[name]
            ),
        ]
        for row in found["single_scores"]
        if numbers.is_usable(found, row["threshold"])
    ]
    return Listing(f"Single scores, with {found['confidence']:.0%} intervals", header, rows)


def _curve(found: Findings, title: str, curve: list[Findings]) -> Listing:
    names = ["false_alarm", "miss"] if found["h1"] else ["false_alarm"]
    rows = []
    for row in curve:
        errors = [numbers.probability(found, row[name]) for name in names]
        at = numbers.threshold(found, row["threshold"], row["n"])
        if math.isnan(row["threshold"]):
            errors = [f"cannot hold α ({row['false_alarm'].status.reason})", ""][: len(names)]
        elif not numbers.is_usable(found, row["threshold"]):
            at, errors = "none", ["α holds only beyond the scores", ""][: len(names)]
        rows.append([f"{row['n']:,}", at, *errors])
    header = [_interval(found, name.replace("_", " ")) for name in names]
    useful = any(numbers.is_usable(found, row["threshold"]) for row in curve)
    return Listing(title, ["n", "threshold", *header], rows if useful else [])


def _equal_errors(found: Findings) -> Listing:
    rows = [
        [
            f"{row['n']:,}",
            numbers.threshold(found, row["threshold"], row["n"]),
            numbers.probability(found, row["estimate"]),
        ]
        for row in found["floor"]["equal_errors"]
        if row["estimate"].log_upper < math.log(0.5)
    ]
    header = ["n", "threshold", _interval(found, "equal error rate")]
    return Listing("Both errors at once, for n observations of one new subject", header, rows)


def _of_what(found: Findings) -> str:
    """The other tables are about T, which the rule may not be."""
    return " of the plain mean" if found["rule"] and found["rule"]["method"] != "raw" else ""


def _groups(found: Findings, groups: Findings) -> Listing:
    shown = []
    for hypothesis in ("H0", "H1"):
        rows = [row for row in groups["rows"] if row["hypothesis"] == hypothesis]
        if len(rows) > _MOST_GROUPS:
            rows.sort(key=lambda row: (row["worst"], row["error"].log_upper), reverse=True)
        shown += rows[:_MOST_GROUPS]
    n = groups["n"]
    at = f"at n = {n:,} and threshold {numbers.threshold(found, groups['threshold'], n)}"
    at += _of_what(found)
    title = f"Each group's error {at}"
    if len(shown) < len(groups["rows"]):
        title = f"The worst {len(shown)} of {len(groups['rows']):,} groups {at} (--json has all)"
    cells = [
        [
            row["group"],
            row["hypothesis"],
            f"{row['count']:,}",
            f"{row['mean']:.4g}",
            numbers.probability(found, row["error"]),
            "worst" if row["worst"] else "",
        ]
        for row in shown
    ]
    return Listing(title, ["group", "class", "count", "mean", "error", ""], cells)


def _rule(found: Findings) -> Listing:
    rule, rows = found["rule"], []
    for k, error in enumerate(("false_alarm", "miss") if rule else ()):
        mean, (low, high) = rule[f"mean_n{k}"], map(numbers.rough, rule[f"mean_n{k}_interval"])
        length = f"{numbers.rough(mean)} [{low}, {high}]" if rule["kind"] != "fixed" else ""
        cells = numbers.probability(found, rule[error]), length or f"{rule['n']:,}"
        rows.append(
            [f"H{k}", *cells, f"{rule[f'h{k}']['count']:,}"][: 3 + found["averages_scores"]]
        )
    header = ["class", _interval(found, "error"), "observations", "rows that judged it"]
    return Listing("The rule", header[: 3 + found["averages_scores"]], rows)


def backtest(checks: Sequence[Findings]) -> Listing:
    rows = [
        [
            row["error"],
            f"{row['n']:,}",
            f"{row['threshold']:.5g}",
            row["predicted"].brief(),
            row["counted"].brief(),
            f"{row['events']:,} of {row['trials']:,}",
            "yes" if row["agrees"] else "no",
        ]
        for row in checks
    ]
    title = (
        f"The two intervals overlap in {sum(row['agrees'] for row in checks)} of {len(rows)} "
        f"checks, which reach n = {max(row['n'] for row in checks):,}"
    )
    header = ["error", "n", "threshold", "predicted", "counted", "events", "overlap"]
    return Listing(title, header, rows)


def comparison(found: Findings) -> Listing:
    rows = []
    for i, (name, status) in enumerate(zip(found["detector"], found["status"], strict=True)):
        best, low, high = (
            numbers.ratio(found[f"log_ratio{end}"][i]) for end in ("", "_lower", "_upper")
        )
        value = f"[{low}, {high}] ({status.reason})" if status else f"{best} [{low}, {high}]"
        rows.append([name, found["miss"][i].brief(), value if i else "1"])
    title = f"Misses at n = {found['n']:,} and α = {numbers.target(found['alpha'])}"
    return Listing(title, ["detector", "miss [95% interval]", "ratio to the first"], rows)


def tables(found: Findings) -> list[Listing]:
    """Those that have anything to say."""
    of = _of_what(found)
    title = f"Errors{of} with the threshold set for α = {numbers.target(found['alpha'])}"
    title = title if found["fixed_threshold"] is None else f"Errors{of} at the given threshold"
    result = [_rule(found), _single_scores(found)]
    result += [_equal_errors(found)] if "floor" in found else []
    result.append(_curve(found, title, found["curve"]))
    if found.get("dependent") and "series" not in found:
        other = found["independent"]["curve"]
        result.append(_curve(found, "The same, if the rows were independent", other))
    result += [_groups(found, found["groups"])] if "groups" in found else []
    return [table for table in (*result, classes(found)) if table.rows]
