"""The ladder of tilts, g = exp(θT): the law (51) of Braca et al., bent where it would be too wide.

It needs about 2√(−2 log p) rungs, and gradients to move in them.
"""

from __future__ import annotations

import math

import numpy as np

from ldpjax.exact.search import first_nonnegative
from ldpjax.results import Status
from ldpjax.sampling.ladders import Batch, Ladder, Rung, center_and_spread
from ldpjax.sampling.runs import Array, log_sum
from ldpjax.sampling.weights import Weight


def _skewness(values: Array) -> float:
    gaps = values - values.mean()
    return float(np.mean(gaps**3) / (gaps.std() ** 3 or 1.0))


class Tilts(Ladder):
    """Exponential tilting."""

    method, max_rungs, max_evaluations = "tilting", 200, 192
    _OVERLAP = 0.7
    _WINDOW = 5
    _STALL = 8
    _GROWTH = 0.2
    """By how much one step may raise the variance of T before the tilt is bent."""
    _PEAK = 2.5
    """A bent tilt peaks at least this many of its own widths above its centre."""

    def _choose(self, rung: Rung) -> Weight | None:
        values, old = rung.values.ravel(), self.steps[-1]
        if not np.isfinite(values).all():
            return Weight(math.nan)
        if not np.ptp(values):
            return None
        at_top = np.mean(values == values.max())
        # Under a tail heavier than exponential, a bent tilt stops gaining ground.
        gained = [log_p for _, log_p in self.anchors[-self._STALL :]]
        if old.bend and len(gained) == self._STALL and gained[0] - gained[-1] < 2:
            return Weight(math.nan)
        center, spread = center_and_spread(values)
        tamed = np.clip((values - center) / spread, -4, 4)
        deviation = spread * tamed.std()
        # A step moves the law by about 0.6 deviations, which adds 0.6·skewness to log Var T.
        excess = np.clip(0.6 * _skewness(tamed) - self._GROWTH, -self._GROWTH, 0.5)
        bend = max(old.bend + excess / deviation**2, 0.0)
        goal = max(self._OVERLAP, (1 + at_top) / 2)
        log_old, slope = old.log(values), old.slope(center)

        def raised(log_rise: float) -> Weight:
            tilt = slope + math.exp(log_rise) / deviation
            with np.errstate(over="ignore"):
                numbers = tilt, min(bend, (tilt / self._PEAK) ** 2), center
                # The kernels must see the very numbers that the estimate is made with.
                return Weight(*np.array(numbers, self.target.dtype).tolist())

        def shortfall(log_rise: float) -> float:
            log_gain = raised(log_rise).log(values) - log_old
            return goal - math.exp(2 * log_sum(log_gain) - log_sum(2 * log_gain)) / values.size

        return raised(first_nonnegative(shortfall, -0.5, 0.3, xtol=0.02, bounds=(-30, 30)))

    def _climb(self, index: int, batch: Batch) -> Status:
        tilt, values = self.steps[len(batch.rungs)].tilt, batch.rungs[-1].values
        if not (tilt < np.finfo(self.target.dtype).max and np.isfinite(values).all()):
            return Status.NOT_MIXING
        return super()._climb(index, batch)

    def _log_gain(self, k: int, values: Array) -> Array:
        return self.steps[k].log(values) - self.steps[k - 1].log(values)

    def _sound(self, before: Array, after: Array) -> bool:
        if not np.isfinite(after).all():
            return False
        spread, allowed = before.std(), 0.15 + 8 / math.sqrt(after.size)
        steady = abs(after.mean() - before.mean()) <= allowed * spread and after.std() <= 2 * spread
        return bool(steady or not spread)

    def _care(self, standardized: Array) -> float:
        # A particle that sticks in a long upper tail is copied at every rung. Runs then have rare
        # huge estimates, and all the others fall short. A short upper tail is no safer: it crowds
        # the particles that matter into a range of T too narrow to show whether they have moved.
        skew = abs(_skewness(standardized)) - 2 * math.sqrt(6 / standardized.size)
        return 1 + min(max(6 * skew, 0), 2.5)

    def _anchor(self, k: int) -> tuple[float, float]:
        values = self.rung(0, k).values
        return self._anchored(k, float(np.quantile(values, 0.6, method="lower")))

    def points(self, batch: int, k: int) -> tuple[Array, Array]:
        # The last few rungs share each point by the balance heuristic. The first batch's Z fixes
        # the shares, so that each run remains unbiased whatever its own Z.
        if k == 0:
            return self.own_points(batch, 0)
        window = range(max(0, k - self._WINDOW + 1), k + 1)
        rungs = [self.rung(batch, j) for j in window]
        count = rungs[0].values.shape[1]
        shared = np.array([log_sum(self.rung(0, j).log_z) for j in window])
        values = np.hstack([rung.values for rung in rungs])
        own = np.repeat(np.array([rung.log_z for rung in rungs]).T - shared, count, axis=1)
        log_g = np.array([self.steps[j].log(values) for j in window])
        mixture = log_sum(log_g - shared[:, None, None], axis=0)
        return values, own - mixture - math.log(count)
