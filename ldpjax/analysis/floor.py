"""What averaging can reach when observations share a subject, and what would settle the rest."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ldpjax import checks
from ldpjax.analysis.two_class import TwoClass
from ldpjax.inference.pareto import REACH
from ldpjax.report.numbers import Findings
from ldpjax.results import CONFIDENCE, LOG_10

SIZES = (1, 3, 10, 30, 100, 300, 1000, 10_000)

_HARDLY_HELPS = math.log(1.25)
"""More observations hardly help once the limit is within this of the best that any n gives."""


def best_limit(a: TwoClass, sizes: Sequence[int]) -> Findings:
    """The first of these n that nearly gives the least limit on both errors, and its figures."""
    limits = {n: a.least_limit(n) for n in sizes}
    least = min(limit for limit, _ in limits.values())
    n = next(n for n, (limit, _) in limits.items() if limit <= least + _HARDLY_HELPS)
    limit, at = limits[n]
    errors = {"false_alarm": a.false_alarm(n, at), "miss": a.miss(n, at)}
    return {"n": n, "threshold": at, "log10_upper": limit / LOG_10, **errors}


def floor(a: TwoClass, target: float) -> Findings:
    """The equal error rate as n grows, where it levels off, and the best limit on both errors."""
    best = best_limit(a, (*SIZES, 10**5, 10**6, checks.MAX_N))
    error, threshold = a.equal_error(checks.MAX_N)
    reachable = error.log_lower <= math.log(target)
    return {
        "estimate": error,
        "threshold": threshold,
        "levels_off_at": best["n"],
        "best": best,
        "equal_errors": [
            dict(zip(("estimate", "threshold"), a.equal_error(k), strict=True), n=k) for k in SIZES
        ],
        # The fewest subjects that a fitted tail may be taken so far from, and that show it unaided.
        "subjects_to_extrapolate": math.ceil(1 / (REACH * target) - 1e-9) if reachable else None,
        "subjects_to_count": math.ceil(-math.log((1 - CONFIDENCE) / 2) / target)
        if reachable
        else None,
    }
