"""Which of several detectors misses least at the same false-alarm level, and how sure that is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ldpjax import checks
from ldpjax.analysis.tables import dataset
from ldpjax.analysis.two_class import TwoClass
from ldpjax.report.numbers import Findings
from ldpjax.results import Estimate, status_names

if TYPE_CHECKING:
    import xarray as xr

NOTE = (
    "The detectors' score sets are treated as independent. If they were scored on the same "
    "examples, the intervals are likely to be wider than they need be."
)


def miss_ratios(analyses: Mapping[str, TwoClass], n: int, alpha: float) -> Findings:
    """The columns and attributes of :func:`compare`, with Estimates and Statuses as they are."""
    if not isinstance(analyses, Mapping) or len(analyses) < 2:
        raise ValueError("compare needs a dictionary of two or more analyses, by name")
    n, alpha = int(checks.observations(n)), checks.level("alpha", alpha)
    thresholds, misses = zip(*(a.miss_at(n, alpha) for a in analyses.values()), strict=True)
    miss, base = Estimate.stack(misses), misses[0]
    with np.errstate(invalid="ignore"):
        ratio = miss.log_p - base.log_p
        lower = ratio - np.hypot(miss.log_p - miss.log_lower, base.log_upper - base.log_p)
        upper = ratio + np.hypot(miss.log_upper - miss.log_p, base.log_p - base.log_lower)
        lower = np.where(np.isnan(lower), miss.log_lower - base.log_upper, lower)
        upper = np.where(np.isnan(upper), miss.log_upper - base.log_lower, upper)
    lower[0] = upper[0] = ratio[0]
    return {
        "detector": [str(name) for name in analyses],
        "threshold": thresholds,
        "miss": miss,
        "log_ratio": ratio,
        "log_ratio_lower": lower,
        "log_ratio_upper": upper,
        "status": [own or base.status for own in miss.status],
        "n": n,
        "alpha": alpha,
        "note": NOTE,
    }


def compare(analyses: Mapping[str, TwoClass], n: int, alpha: float) -> xr.Dataset:
    """Each detector's misses over the first's, with every threshold set for the same α.

    The score sets are treated as independent.

    Returns:
        Along ``detector``: ``threshold``; ``miss_log_p`` and the rest of an Estimate; and
        ``log_ratio`` with its 95% interval ``log_ratio_lower``, ``log_ratio_upper`` and ``status``.
        Where a miss probability is withheld, so is the ratio, and its limits are what the bounds
        allow.
    """
    found = miss_ratios(analyses, n, alpha)
    variables = {
        "threshold": found["threshold"],
        **found["miss"].columns("miss"),
        **{name: found[name] for name in ("log_ratio", "log_ratio_lower", "log_ratio_upper")},
        "status": status_names(found["status"]),
    }
    attrs = {name: found[name] for name in ("n", "alpha", "note")}
    return dataset(("detector",), variables, {"detector": found["detector"]}, **attrs)
