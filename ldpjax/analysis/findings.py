"""What an Analysis has to say for a pair of targets, as plain data for text, JSON and pages."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ldpjax import checks
from ldpjax.analysis import datasets
from ldpjax.analysis.searches import RequiredN
from ldpjax.estimation.groups import Grouped
from ldpjax.estimation.series import Series
from ldpjax.estimation.sources import Independent, ScoreSource
from ldpjax.estimation.tail import ENOUGH_SAMPLES
from ldpjax.results import CONFIDENCE, LOG_10, Estimate, Status

if TYPE_CHECKING:
    from ldpjax.analysis.core import Analysis
    from ldpjax.analysis.scores import ScoreAnalysis


def _strict(value: Any) -> Any:
    """Plain Python values, with None for whatever strict JSON cannot hold."""
    if isinstance(value, Estimate):
        logs = {
            "log10_p": value.log_p,
            "log10_lower": value.log_lower,
            "log10_upper": value.log_upper,
        }
        return _strict({key: log / LOG_10 for key, log in logs.items()} | {"status": value.status})
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, Status):
        return value.name
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def classes(a: Analysis) -> dict[str, Any]:
    """The count, mean and standard deviation of each class's scores, or of its draws of T."""
    described: dict[str, Any] = {"averages_scores": isinstance(a.h0, ScoreSource) and not a.sizes}
    for name, source in (("h0", a.h0), ("h1", a.h1)):
        if isinstance(source, ScoreSource):
            count, (mean, std) = source.summary.count, source.summary.points.moments()
        else:
            values, counts = source.histogram()
            count, mean = round(counts.sum()), np.average(values, weights=counts)
            std = math.sqrt(np.average((values - mean) ** 2, weights=counts))
        described[name] = {"count": count, "mean": a.sign * mean, "std": std}
    return _strict(described)


def _curve(
    a: Analysis, n: ArrayLike, alpha: float, threshold: float | None
) -> list[dict[str, Any]]:
    found = datasets.errors(a, n, alpha if threshold is None else None, threshold)
    return [
        {
            "n": k,
            "threshold": found.threshold[i],
            "false_alarm": found.false_alarm[i],
            "miss": found.miss[i],
        }
        for i, k in enumerate(found.n)
    ]


def _required(found: RequiredN) -> dict[str, Any]:
    return {"required_n": found.n, "threshold": found.threshold, "status": found.status}


def _scores_needed(a: Analysis, row: dict[str, Any], alpha: float, beta: float) -> dict[str, Any]:
    """About how many scores would let the targets be tested at this row's n.

    The share of the scores that stays effective falls about as a power of the probability: exactly
    so for one observation, and for normal scores at any n.
    """
    needed = {}
    for name, error, (source, side), target in zip(
        ("h0", "h1"), ("false_alarm", "miss"), datasets.sides(a), (alpha, beta), strict=True
    ):
        short = row[error].status in (Status.TOO_FEW_SAMPLES, Status.BEYOND_DATA)
        if not short or not isinstance(source, Independent) or isinstance(source, Series):
            continue
        count = source.summary.count
        floor = source.log_upper(int(row["n"]), checks.side(side) * math.inf, side, CONFIDENCE)
        if math.log(target) < floor < 0 and count > 2 * ENOUGH_SAMPLES:
            power = math.log(count / ENOUGH_SAMPLES) * math.log(target) / floor
            power = -math.log(target) if row["n"] == 1 else min(power, -math.log(target))
            needed[name] = float(
                f"{max(ENOUGH_SAMPLES * math.exp(min(power, 700)), 2 * count):.0e}"
            )
    return needed


def _alternatives(
    a: ScoreAnalysis, alpha: float, beta: float, required: RequiredN
) -> dict[str, Any]:
    """The answers under a clip, or with the certified bound."""
    found: dict[str, Any] = {}
    if a.clip is None and (clip := a.suggested_clip()):
        clipped = a.clipped(clip).required_n(alpha, beta)
        if clipped.status == Status.OK and not clipped.n > 0.9 * required.n:
            found["suggested_clip"] = {"low": clip[0], "high": clip[1], **_required(clipped)}
    if a.clip and np.isfinite(a.clip).all() and not a.is_dependent:
        found["certified"] = _required(a.required_n(alpha, beta, method="certified"))
    return found


def findings(
    a: Analysis, alpha: float, beta: float, n: ArrayLike | None, threshold: float | None
) -> dict[str, Any]:
    from ldpjax.analysis.scores import ScoreAnalysis

    if n is not None:
        checks.broadcast(a.checked_n(n))
    if threshold is not None and not math.isfinite(threshold):
        raise ValueError(f"threshold must be a finite number; got {threshold}")
    required = a.required_n(alpha, beta)
    sizes = a.default_sizes(required.n) if n is None else n
    curve = _curve(a, sizes, alpha, threshold)
    for row in curve:
        row["scores_needed"] = _scores_needed(a, row, alpha, beta)
    found = {
        **classes(a),
        "alpha": alpha,
        "beta": beta,
        "confidence": CONFIDENCE,
        "lower_is_h1": a.sign < 0,
        "fixed_threshold": threshold,
        **_required(required),
        "chernoff_information": a.chernoff.value,
        "chernoff": a.chernoff._asdict(),
        "curve": curve,
        "assumptions": a.notes,
    }
    if isinstance(a, ScoreAnalysis):
        found |= {
            "clip": a.clip,
            "log_odds": a.log_odds,
            "dependent": a.is_dependent,
            "grouped": any(isinstance(source, Grouped) for source in a.sources),
            **_alternatives(a, alpha, beta, required),
        }
        if a.is_dependent:
            other = a.independent.required_n(alpha, beta)
            found["independent"] = {
                **_required(other),
                **_alternatives(a.independent, alpha, beta, other),
                "curve": _curve(
                    a.independent, a.default_sizes(other.n) if n is None else n, alpha, threshold
                ),
            }
        usable = [row for row in curve if math.isfinite(row["threshold"])]
        if usable:
            row = min(
                usable,
                key=lambda row: (
                    abs(row["n"] - required.n) if required.status == Status.OK else -row["n"]
                ),
            )
            if groups := datasets.group_rows(a, int(row["n"]), row["threshold"]):
                found["groups"] = {"n": row["n"], "threshold": row["threshold"], "rows": groups}
    return _strict(found)
