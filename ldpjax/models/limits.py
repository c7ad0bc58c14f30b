"""The best that any detector of an extended target can do.

A detector that is told where the target would be need only count the lit pixels there, and the
count is binomial under both hypotheses. By the Neyman-Pearson lemma, no detector that has to find
the target first can miss less often at the same false-alarm probability.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binom

from ldpjax import checks

MAX_PIXELS = 10**7


def _log_miss(n: int, p0: float, p1: float, alpha: float) -> float:
    # Both laws, from the count that speaks most for H1 to the one that speaks least.
    counts = np.arange(n + 1)[:: -1 if p1 > p0 else 1]
    log0, log1 = binom.logpmf(counts, n, p0), binom.logpmf(counts, n, p1)
    false_alarm = np.logaddexp.accumulate(log0)
    edge = min(int(np.searchsorted(false_alarm, math.log(alpha), side="right")), n)
    # Deciding H0 for this share of the images with the edge's count leaves exactly α.
    share = math.exp(false_alarm[edge] - log0[edge]) - math.exp(math.log(alpha) - log0[edge])
    with np.errstate(divide="ignore"):
        log1[edge] += np.log(np.clip(share, 0, 1))
    return min(float(np.logaddexp.reduce(log1[edge:])), 0.0)


def known_position_log_miss(n: ArrayLike, p0: ArrayLike, p1: ArrayLike, alpha: ArrayLike) -> Any:
    """The log of the least miss probability at level α, for a target whose n pixels are known.

    The test is randomized at its threshold, so the limit binds every detector. Over several frames,
    n is pixels × frames. The arguments broadcast.

    Args:
        n: The target's pixels, up to 1e7.
        p0: The probability that a pixel is lit by clutter, strictly between 0 and 1.
        p1: The probability that a target's pixel is lit, likewise.
        alpha: The false-alarm probability.

    Example:
        >>> import math, ldpjax as ldp
        >>> round(math.exp(ldp.known_position_log_miss(1, p0=0.1, p1=0.4, alpha=0.05)), 6)
        0.8
    """
    sizes = checks.observations(n)
    if np.any(sizes > MAX_PIXELS):
        raise ValueError(f"n must be at most {MAX_PIXELS:,} pixels; got {sizes.max():,}")
    named = {"p0": p0, "p1": p1, "alpha": alpha}
    levels = (checks.probability(name, value) for name, value in named.items())
    return np.vectorize(_log_miss, otypes=[float])(sizes, *levels)[()]
