"""Independent scores: the n observations are unrelated draws."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ldpjax.caching import cached
from ldpjax.exact.convolution import Floats
from ldpjax.exact.points import Points
from ldpjax.inference.certified import Certificate
from ldpjax.inference.pareto import REACH, ParetoTail
from ldpjax.inference.summary import LEADING_ROWS, Summary
from ldpjax.inference.tail import MeanTail, UnseenTail, is_open_ended
from ldpjax.inference.verdicts import ENOUGH_SAMPLES, log_extrapolation
from ldpjax.inference.windows import Count
from ldpjax.results import CONFIDENCE, Status, Verdict, binomial_interval
from ldpjax.sources.base import HeldOut
from ldpjax.sources.sample import NATURAL_ENDS, UNBOUNDED, Range, Sample


class Independent(Sample):
    """Independent scores.

    Args:
        summary, bounds: The scores, and their range.
        ordered: Whether independence was tested and not declared, so the rows may still refute it.
        shared: For each sign, a tail that these scores share with others, if any.
    """

    def __init__(
        self,
        summary: Summary,
        bounds: Range = UNBOUNDED,
        ordered: bool = False,
        shared: Callable[[int], UnseenTail | None] | None = None,
    ) -> None:
        super().__init__(summary, bounds)
        self.ordered, self.shared = ordered and not summary.is_sorted, shared

    @cached(2)
    def fit(self, sign: int) -> ParetoTail | None:
        points, ceiling = self.summary.points.oriented(sign), self.ceiling(sign)
        if not is_open_ended(points, ceiling):
            return None
        return ParetoTail(points, self.lattice(1).span, (*NATURAL_ENDS, ceiling))

    def unseen(self, sign: int) -> UnseenTail | None:
        """What lies beyond the most extreme score."""
        return (self.shared and self.shared(sign)) or self.fit(sign)

    @cached(2)
    def side(self, sign: int) -> MeanTail:
        points = self.summary.points.oriented(sign)
        return MeanTail(points, self.lattice(1).span, self.ceiling(sign), self.unseen(sign))

    def assess(
        self, n: int, threshold: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        return self.side(sign).assess(n, self.cut(n, threshold, sign), confidence, lower)

    def log_upper(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        return self.side(sign).log_upper(n, self.cut(n, threshold, sign), confidence)

    def log_plugin(self, n: int, threshold: float, sign: int) -> float:
        return self.side(sign).log_plugin(n, self.cut(n, threshold, sign))

    @cached(4)
    def _certificate(self, sign: int, confidence: float) -> Certificate:
        low, high = sorted(sign * end for end in self.bounds)
        return Certificate(self.summary.points.oriented(sign).thinned(32), low, high, confidence)

    def certified(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        if not np.isfinite(self.bounds).all():
            raise ValueError("the certified bound needs the scores' range: pass clip=(low, high)")
        return self._certificate(sign, confidence).log_upper(n, sign * threshold)

    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        return self.side(sign).exponent(sign * threshold, confidence)

    def mean_limit(self, sign: int, confidence: float) -> float:
        return sign * self.side(sign).mean_limit(confidence)

    def moments(self, n: int) -> tuple[float, float]:
        return self.single[0], self.single[1] / math.sqrt(n)

    def scores_needed(self, n: int, log_p: float, sign: int) -> float | None:
        """The share of the scores that stays effective falls about as a power of the probability.

        That is exact for one observation, and for normal scores at any n.
        """
        count, floor = self.summary.count, self.log_upper(n, sign * math.inf, sign, CONFIDENCE)
        if not log_p < floor < 0 or count <= 2 * ENOUGH_SAMPLES:
            return None
        fitted = self.unseen(sign) is not None
        if n == 1:
            log_count = -log_p + math.log(1 / REACH if fitted else ENOUGH_SAMPLES)
        else:
            power = log_p / (floor + fitted * log_extrapolation(count))
            log_count = min(math.log(count / ENOUGH_SAMPLES) * power, -log_p)
            log_count += math.log(ENOUGH_SAMPLES)
        return float(f"{max(math.exp(min(log_count, 700)), 2 * count):.0e}")

    def distribution_free(self) -> Independent:
        return _DistributionFree(self.summary, self.bounds, self.ordered)

    def independent_groups(self) -> list[tuple[float, Points]]:
        return [(1.0, self.summary.points)]

    def halves(self) -> tuple[Independent, HeldOut] | None:
        if self.summary.count < 2 or (self.summary.is_sorted and self.summary.count > LEADING_ROWS):
            return None
        # The shuffle only undoes an order that means nothing, so its seed is fixed.
        rows = self.rows if self.ordered else np.random.default_rng(0).permutation(self.rows)
        fitted, held = np.array_split(rows, 2)
        source = Independent(Summary().add(fitted), self.bounds, self.ordered)
        return source, functools.partial(_counted, held)


class _DistributionFree(Independent):
    """Bounded scores, of which any that went unseen may lie at the end of the range."""

    @cached(2)
    def side(self, sign: int) -> MeanTail:
        points, span = self.summary.points.oriented(sign), self.lattice(1).span
        return MeanTail(points, span, self.ceiling(sign), None, distribution_free=True)


def _counted(rows: Floats, n: int, threshold: float, sign: int) -> tuple[Count, Verdict]:
    means = rows[: rows.size // n * n].reshape(-1, n).mean(1)
    return binomial_count(int(np.sum((means >= threshold) == (sign > 0))), means.size)


def binomial_count(events: int, trials: int) -> tuple[Count, Verdict]:
    """A count of independent trials, and its exact interval."""
    plugin = math.log(events / trials) if events else -math.inf
    found = Verdict(plugin, *binomial_interval(events, trials), Status.OK, "count")
    return Count(events, trials, False), found
