"""What an analysis has to say for a pair of targets, for text, JSON and pages."""

from __future__ import annotations

import math

from numpy.typing import ArrayLike

from ldpjax import checks
from ldpjax.analysis import tables
from ldpjax.analysis.search import RequiredN
from ldpjax.analysis.two_class import TwoClass
from ldpjax.report.numbers import Findings
from ldpjax.results import CONFIDENCE, Status

_SHORT = (Status.TOO_FEW_SAMPLES, Status.BEYOND_DATA)


def classes(a: TwoClass) -> Findings:
    """The count, moments and range of each class's scores, or of its draws of T."""
    described: Findings = {"averages_scores": a.h0.averages, "h0": None, "h1": None, "ranges": {}}
    for name, _, source, _ in a.hypotheses:
        points = source.histogram()
        mean, std = points.moments() if points.values.size else (math.nan, math.nan)
        described[name.lower()] = {"count": round(points.total), "mean": a.sign * mean, "std": std}
        ends = a.sign * points.values[[0, -1]] + 0.0 if points.values.size else [math.nan] * 2
        described["ranges"][name.lower()] = sorted(ends)
    return described


def curve(a: TwoClass, n: ArrayLike, alpha: float, threshold: float | None) -> list[Findings]:
    found = tables.errors(a, n, alpha if threshold is None else None, threshold)
    return [
        {"n": k, "threshold": found.threshold[i], "miss": None}
        | {name: error[i] for name, error in found.errors.items()}
        for i, k in enumerate(found.n.tolist())
    ]


def counted(a: TwoClass, required: RequiredN, alpha: float, beta: float) -> Findings:
    """How many of the input's own windows err under a test."""
    n, at = int(required.n), a.sign * required.threshold
    return {
        name.lower(): count._asdict()
        for (name, _, source, sign), level in zip(a.hypotheses, (alpha, beta), strict=True)
        if (count := source.count(n, at, sign, math.log(level)))
    }


def answer(a: TwoClass, required: RequiredN, alpha: float, beta: float) -> Findings:
    """A required n, with its errors and those counts."""
    counts, errors = {}, {}
    if required.status == Status.OK:
        n, at = int(required.n), a.sign * required.threshold
        errors = {h.error: h.source.tail(n, at, h.sign, CONFIDENCE) for h in a.hypotheses}
        counts = counted(a, required, alpha, beta)
    found = dict(zip(("required_n", "threshold", "status"), required, strict=True))
    fitted = any(error.extrapolated for error in errors.values())
    return found | errors | {"extrapolated": fitted, "counted": counts}


def _scores_needed(a: TwoClass, row: Findings, alpha: float, beta: float) -> Findings:
    return {
        name.lower(): count
        for (name, error, source, sign), level in zip(a.hypotheses, (alpha, beta), strict=False)
        if row[error].status in _SHORT
        and (count := source.scores_needed(row["n"], math.log(level), sign))
    }


def _single_scores(a: TwoClass) -> list[Findings]:
    """One score's errors at each power of ten in α, for as long as a threshold is of any use."""
    rows = []
    for alpha in (float(f"1e-{power}") for power in range(1, 13)):
        (row,) = curve(a, [1], alpha, None)
        if math.isnan(row["threshold"]) or row["false_alarm"].log_upper == -math.inf:
            break
        rows.append({"alpha": alpha, **row, "miss_at_alpha": None})
        if a.has_h1:
            rows[-1]["miss_at_alpha"] = a.miss_at(1, alpha)[1]
            if row["miss"].log_plugin > math.log(0.99):
                break
    return rows


def _groups(a: TwoClass, rows: list[Findings], required: float) -> Findings:
    """Each group's error at the required n, or failing that at the largest that has a threshold."""
    usable = [row for row in rows if math.isfinite(row["threshold"])]
    if not usable:
        return {}
    row = min(
        usable, key=lambda row: -row["n"] if math.isnan(required) else abs(row["n"] - required)
    )
    groups = tables.group_rows(a, row["n"], row["threshold"])
    return (
        {"groups": {"n": row["n"], "threshold": row["threshold"], "rows": groups}} if groups else {}
    )


def findings(
    a: TwoClass, alpha: float, beta: float, n: ArrayLike | None, threshold: float | None
) -> Findings:
    alpha, beta = checks.level("alpha", alpha), checks.level("beta", beta)
    if n is not None:
        checks.broadcast(a.checked_n(n))
    if threshold is not None and not math.isfinite(threshold):
        raise ValueError(f"threshold must be a finite number; got {threshold}")
    both: Findings = {"required_n": math.nan, "threshold": math.nan, "status": None}
    both |= dict.fromkeys(("chernoff_information", "chernoff", "equal_error"))
    if a.has_h1:
        both |= answer(a, a.required_n(alpha, beta), alpha, beta)
        both |= {"chernoff_information": a.chernoff.value, "chernoff": a.chernoff._asdict()}
        if a.h0.averages:
            both["equal_error"] = dict(zip(("estimate", "threshold"), a.equal_error(), strict=True))
    rows = curve(a, a.default_sizes(both["required_n"]) if n is None else n, alpha, threshold)
    for row in rows:
        row["scores_needed"] = _scores_needed(a, row, alpha, beta)
    return {
        **classes(a),
        "alpha": alpha,
        "beta": beta,
        "confidence": CONFIDENCE,
        "lower_is_h1": a.sign < 0,
        "fixed_threshold": threshold,
        "practical_n": a.practical_n,
        **both,
        "single_scores": _single_scores(a) if a.h0.averages else [],
        "curve": rows,
        **_groups(a, rows, both["required_n"]),
        "assumptions": a.notes,
    }
