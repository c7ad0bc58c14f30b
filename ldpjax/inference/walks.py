"""What a sample of whole, bounded steps shows about a walk: estimates, and their limits.

Limits come from reweighting the steps, as for the tail of a mean. The ends of the steps' range
count as possible whether or not they were seen, so no limit rests on a fitted tail.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from ldpjax.exact import walk
from ldpjax.exact.convolution import Floats
from ldpjax.exact.points import Points
from ldpjax.inference.likelihood import effective_samples, extreme_weights
from ldpjax.inference.verdicts import ENOUGH_SAMPLES
from ldpjax.results import CONFIDENCE, Status, Verdict

Functional = Callable[[Floats], walk.LogValue]
"""A chance or a mean time of the walk, as a function of the steps' weights."""


def with_ends(points: Points, low: float, high: float) -> Points:
    """The points, and both ends of their range with no count."""
    return Points.joined([points, Points(np.array([low, high]), np.zeros(2))])


def log_mgf_limits(points: Points, tilts: Floats) -> Floats:
    """Upper limits of the LMGF at positive tilts. The points include the top of their range."""
    influence = np.exp(tilts[:, None] * (points.values - points.values[-1]))
    weights = extreme_weights(points.counts, influence, CONFIDENCE, 1)
    return logsumexp(tilts[:, None] * points.values, 1, weights)


class SampledWalk:
    """A walk whose steps are like these points, which include both ends of their range."""

    def __init__(self, points: Points) -> None:
        self.steps, self._counts = points.values.astype(np.int64), points.counts
        self._weights = points.counts / points.total

    def _extreme(self, functional: Functional, direction: int) -> Floats:
        """The plausible weights that move the functional furthest in that direction."""
        weights = self._counts.copy()
        weights[[0, -1]] += 1  # So that the walk can go either way, whatever was seen.
        weights /= weights.sum()
        # The influence changes with the weights, so it is taken again at the first answer.
        for _ in range(2):
            influence = direction * functional(weights).influence
            order = np.argsort(influence, kind="stable")
            moved = extreme_weights(self._counts[order], influence[order], CONFIDENCE, 1)
            weights = moved[np.argsort(order)]
        return weights

    def _limit(self, functional: Functional, direction: int) -> float:
        return functional(self._extreme(functional, direction)).log

    def _exit(self, lower: int, upper: int, part: int) -> Functional:
        return lambda weights: walk.exit_up(self.steps, weights, lower, upper)[part]

    def log_exit_limit(self, lower: int, upper: int) -> float:
        """The upper limit of the chance of leaving by the top, if the walk is never cut short."""
        return self._limit(self._exit(lower, upper, 0), 1)

    def mean_length(self, lower: int, upper: int) -> float:
        """The mean number of steps, if the walk is never cut short."""
        return math.exp(self._exit(lower, upper, 1)(self._weights).log)

    def log_run_length(self, threshold: int, direction: int = 0) -> float:
        """A CUSUM's log mean run length (0), or its lower (−1) or upper (+1) limit."""
        functional = functools.partial(walk.run_length, self.steps, threshold=threshold)
        return self._limit(functional, direction) if direction else functional(self._weights).log

    def truncated(self, lower: int, upper: int, n: int, final: float) -> tuple[Verdict, Floats]:
        """For a walk cut short at n: its chance of ending high, and its mean length with limits.

        The chance's upper limit is that of leaving by the top. The caller adds the final test's.
        """
        up, time = self._exit(lower, upper, 0), self._exit(lower, upper, 1)
        plugin, mean = walk.truncated(self.steps, self._weights, lower, upper, n, final)
        influence, status, least = up(self._weights).influence, Status.OK, -math.inf
        if plugin == -math.inf:
            status = Status.BEYOND_DATA
        elif effective_samples(self._counts, influence / influence.max()) < ENOUGH_SAMPLES:
            status = Status.TOO_FEW_SAMPLES
        else:
            seen = self._counts > 0
            weights = extreme_weights(self._counts[seen], influence[seen], CONFIDENCE, -1)
            least = walk.truncated(self.steps[seen], weights, lower, upper, n, final)[0]
        # Cutting the walk short saves no more under the weights that make it shortest.
        saved = self.mean_length(lower, upper) - mean
        short, long = (math.exp(self._limit(time, way)) for way in (-1, 1))
        lengths = np.array([mean, np.clip(short - saved, 1, mean), np.clip(long, mean, n)])
        return Verdict(plugin, least, self.log_exit_limit(lower, upper), status, "walk"), lengths
