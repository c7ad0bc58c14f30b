"""Which of several detectors misses least at the same false-alarm level, and how sure that is."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ldpjax import checks
from ldpjax.analysis.core import Analysis
from ldpjax.analysis.datasets import dataset
from ldpjax.results import Estimate, Status, status_names

if TYPE_CHECKING:
    import xarray as xr

NOTE = (
    "The detectors' score sets are treated as independent. If they were scored on the same "
    "examples, the intervals are likely to be wider than they need be."
)


def _miss_at(a: Analysis, n: int, alpha: float) -> tuple[float, Estimate]:
    """The miss probability at exactly α, whose interval also carries the doubt in the threshold."""
    best, safe = a.threshold(n, alpha, None), a.threshold(n, alpha)
    bound = a.miss(n, safe)
    if math.isnan(best) or math.isnan(safe):
        return safe, Estimate.of(
            math.nan, -math.inf, bound.log_upper, a.why_no_threshold(n, alpha), ""
        )
    miss = a.miss(n, best)
    if not miss.ok or not math.isfinite(miss.log_p):
        return best, Estimate.of(
            miss.log_plugin, -math.inf, bound.log_upper, miss.status, miss.method
        )
    bold = a.miss(n, 2 * best - safe)
    lower = miss.log_p - math.hypot(miss.log_p - miss.log_lower, miss.log_p - bold.log_plugin)
    upper = miss.log_p + math.hypot(miss.log_upper - miss.log_p, bound.log_plugin - miss.log_p)
    return best, Estimate.of(miss.log_p, lower, upper, Status.OK, miss.method)


def compare(analyses: Mapping[str, Analysis], n: int, alpha: float) -> xr.Dataset:
    """Each detector's misses over the first's, with every threshold set for the same α.

    The score sets are treated as independent.

    Returns:
        Along ``detector``: ``threshold``; ``miss_log_p`` and the rest of an Estimate; and
        ``log_ratio`` with its 95% interval ``log_ratio_lower``, ``log_ratio_upper`` and ``status``.
        Where a miss probability is withheld, so is the ratio, and its limits are what the bounds
        allow.
    """
    if not isinstance(analyses, Mapping) or len(analyses) < 2:
        raise ValueError("compare needs a dictionary of two or more analyses, by name")
    n, alpha = int(checks.observations(n)), checks.level("alpha", alpha)
    thresholds, misses = zip(*(_miss_at(a, n, alpha) for a in analyses.values()), strict=True)
    miss, base = Estimate.stack(misses), misses[0]
    with np.errstate(invalid="ignore"):
        ratio = miss.log_p - base.log_p
        lower = ratio - np.hypot(miss.log_p - miss.log_lower, base.log_upper - base.log_p)
        upper = ratio + np.hypot(miss.log_upper - miss.log_p, base.log_p - base.log_lower)
        lower = np.where(np.isnan(lower), miss.log_lower - base.log_upper, lower)
        upper = np.where(np.isnan(upper), miss.log_upper - base.log_lower, upper)
    lower[0] = upper[0] = ratio[0]
    variables = {
        "threshold": thresholds,
        **miss.columns("miss"),
        "log_ratio": ratio,
        "log_ratio_lower": lower,
        "log_ratio_upper": upper,
        "status": status_names([own or base.status for own in miss.status]),
    }
    coords = {"detector": [str(name) for name in analyses]}
    return dataset(("detector",), variables, coords, n=n, alpha=alpha, note=NOTE)
