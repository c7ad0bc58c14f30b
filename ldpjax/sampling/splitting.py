"""The ladder of levels, g = 1(T ≥ level): multilevel splitting.

It takes about −log p rungs and smaller moves than tilting, but needs no finite Z and no gradient,
and cannot jump over the threshold.
"""

from __future__ import annotations

import numpy as np

from ldpjax.sampling.ladders import Ladder, Rung
from ldpjax.sampling.runs import Array
from ldpjax.sampling.weights import Weight


class Levels(Ladder):
    """Multilevel splitting."""

    method, max_rungs, max_evaluations = "splitting", 600, 128
    _KEPT = 0.3

    def _choose(self, rung: Rung) -> Weight | None:
        values = np.sort(rung.values.ravel())
        level = values[int((1 - self._KEPT) * len(values))]
        # A level that nearly all particles tie with would be no progress: take the next above it.
        if np.mean(values >= level) > 0.8:
            higher = values[values > level]
            if not len(higher) and values[0] == level:
                return None
            level = higher[0] if len(higher) else level
        return Weight(floor=float(level))

    def _log_gain(self, k: int, values: Array) -> Array:
        return np.where(values >= self.steps[k].floor, 0.0, -np.inf)

    def _anchor(self, k: int) -> tuple[float, float]:
        last = k + 1 == len(self.steps)
        return self._anchored(
            k, float(self.rung(0, k).values.max()) if last else self.steps[k + 1].floor
        )

    points = Ladder.own_points
