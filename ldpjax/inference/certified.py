"""A bound that assumes only that the scores are independent and lie in a known range.

If U ≥ E exp(t s), then P(T ≥ γ) ≤ Uⁿ exp(−ntγ) for every n and γ at once. U comes from betting: a
gambler who stakes against a claimed mean, and whose wealth grows by a factor 1/δ, refutes it at
level δ. The tilts are fixed by the range before the scores are seen and share δ between them, so
the best may be chosen afterward and no scores are spent on choosing it.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.special import logsumexp

from ldpjax.exact.convolution import dot
from ldpjax.exact.points import Points
from ldpjax.exact.search import first_nonnegative

_TILTS = np.geomspace(0.01, 60, 26)
_STAKES = 0.99 * np.geomspace(2e-4, 1, 10)


class Certificate:
    """Upper limits on the upper tail, which all hold together at the given two-sided level."""

    def __init__(self, points: Points, low: float, high: float, confidence: float) -> None:
        self._high, self._range = high, high - low
        depth = (high - points.values) / self._range
        goal = math.log(_TILTS.size * _STAKES.size * 2 / (1 - confidence))

        def log_limit(tilt: float) -> float:
            y = np.exp(-tilt * depth)

            def gap(log_mean: float) -> float:
                winnings = (math.exp(log_mean) - y) / -math.expm1(log_mean)
                return (
                    float(logsumexp(dot(np.log1p(_STAKES[:, None] * winnings), points.counts)))
                    - goal
                )

            start = math.log(points.counts @ y / points.total)
            return first_nonnegative(
                gap, start, -start / 16 + 1e-9, xtol=1e-5 * tilt, bounds=(-700, -1e-12)
            )

        self._log_limits = np.fmin([log_limit(tilt) for tilt in _TILTS], 0.0)

    def log_upper(self, n: int, threshold: float) -> float:
        depth = (self._high - threshold) / self._range
        if depth < 0:
            return -math.inf
        return min(n * float(np.min(self._log_limits + _TILTS * depth)), 0.0)
