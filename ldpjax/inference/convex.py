"""A bound on the tail of a mean that holds however its terms depend on each other.

A mean of scores is below one score in convex order. So for every n and every a < γ,

    P(T ≥ γ) ≤ E(s − a)₊ / (γ − a),

and E(s − a)₊ is the integral of one score's tail from a on.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ldpjax.exact.points import Points

_LEVELS, _STEPS = 120, 120


class ConvexBound:
    """The bound, from the upper limits of one score's tail.

    Args:
        points: The scores.
        log_upper: The log upper limit of P(s ≥ x) among the scores.
        log_beyond: The same beyond the largest, for an array of x; None if the scores end there.
        ceiling: A value that no score can exceed.
    """

    def __init__(
        self,
        points: Points,
        log_upper: Callable[[float], float],
        log_beyond: Callable[[np.ndarray], np.ndarray] | None,
        ceiling: float,
    ) -> None:
        values, above = points.values, np.cumsum(points.counts[::-1])
        wanted = np.append(
            np.geomspace(above[0], above[-1], _LEVELS), np.linspace(0, above[-1], 50)
        )
        picked = np.unique(
            values.size - 1 - np.searchsorted(above, wanted).clip(max=values.size - 1)
        )
        # From one picked score to the next, the tail is at most that of the scores above the first.
        edges = values[picked]
        tails = np.exp([log_upper(x) for x in values[picked[:-1] + 1]])
        if log_beyond is not None:
            scale = points.bulk()[1] or float(np.ptp(values))
            far = values[-1] + scale * np.append(0, np.geomspace(1e-3, 1e12, _STEPS))
            far = np.minimum(far, ceiling)
            edges, tails = np.append(edges, far[1:]), np.append(tails, np.exp(log_beyond(far[:-1])))
        elif values[-1] < ceiling < math.inf:
            edges, tails = np.append(edges, ceiling), np.append(tails, math.exp(log_upper(ceiling)))
        self._levels = edges
        self._excess = np.append(np.cumsum((tails * np.diff(edges))[::-1])[::-1], 0.0)

    def log_upper(self, cut: float) -> float:
        below = self._levels < cut
        ratio = np.min(self._excess[below] / (cut - self._levels[below]), initial=1.0)
        return math.log(ratio) if ratio > 0 else -math.inf
