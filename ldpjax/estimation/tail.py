"""The upper tail of a mean of independent scores: estimate, limits and verdict.

The estimate is the exact tail of the scores' own distribution. Its limits come from reweighting the
scores, and the upper one also carries the chance that one unseen score takes the mean over the
threshold. Two checks decide whether the estimate may be quoted:

- Effective samples. If the event rests on a handful of scores, it is withheld. The tail is
  monotone, so the upper limit at the last threshold that had enough still holds.
- One big jump. If the unseen score's term dwarfs the rest, the tail is heavy and the limit is the
  answer.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from ldpjax.estimation.deviates import UNSTRETCHED, Stretch, Table
from ldpjax.estimation.extremes import Unseen, fit_unseen
from ldpjax.estimation.points import Lattice, Points
from ldpjax.estimation.reweighting import extreme_weights
from ldpjax.results import CONFIDENCE, Status, binomial_interval
from ldpjax.theory.convolution import Floats, SumTail, sum_tail, tilt_by, tilt_to
from ldpjax.theory.search import first_nonnegative

ENOUGH_SAMPLES = 20.0
"""The effective number of scores behind an estimate that may be quoted."""

SATURATED = 10.0
"""This many ties at the largest score mark it as the end of the scores' range."""

_JUMP_DOMINATES = math.log(100.0)
_FINENESS = 64


class Verdict(NamedTuple):
    """One probability in logs, or one exponent, before anything is withheld."""

    plugin: float
    lower: float
    upper: float
    status: Status
    method: str = "convolution"


def effective_samples(counts: Floats, influence: Floats) -> float:
    """How many equally influential scores would be worth as much as these."""
    mass = counts @ influence
    return float(mass**2 / (counts @ influence**2)) if mass > 0 else 0.0


class Tail:
    """Answers for P(T ≥ γ), or P(T > γ) if ``strict``.

    Args:
        points: The scores. Their counts add up to the number of independent ones.
        lattice: The lattice that they lie on.
        strict: Whether ties are outside the event.
        ceiling: A value that no score can exceed.
        terms: If each score is a mean, the tail of its terms, than which it is no heavier.
        smooth: Interpolate between lattice values.
    """

    def __init__(
        self,
        points: Points,
        lattice: Lattice,
        strict: bool,
        ceiling: float = math.inf,
        terms: Tail | None = None,
        smooth: bool = False,
    ) -> None:
        self.samples, self._raw = points.total, points
        self._lattice, self._strict, self._smooth = lattice, strict, smooth
        self._ceiling, self._terms = ceiling, terms
        # Standard units, reached without rounding: a score is the origin, a power of two the unit.
        self._origin = points.quantile(0.5)
        mean, std = points.bulk()
        self._unit = math.ldexp(1.0, math.frexp(max(std, 1e-50 * np.ptp(points.values)))[1])
        self._bulk = (mean - self._origin) / self._unit, std / self._unit
        self._points = Points.of((points.values - self._origin) / self._unit, points.counts)
        self._x, self._counts = self._points.thinned(_FINENESS)
        self._weights = self._counts / self.samples
        self._span = lattice.span / self._unit if self._x.size == self._points.values.size else 0.0
        self._headroom = (ceiling - points.values[-1]) / self._unit
        self._unseen = functools.cache(self._fit_unseen)
        self._last_supported = functools.cache(self._find_last_supported)
        self._limit_table = functools.cache(self._find_limit_table)
        self._log_jump = functools.lru_cache(4)(self._find_log_jump)
        self._plugin = functools.lru_cache(64)(lambda n, total: self._sum(self._weights, n, total))

    def _fit_unseen(self, confidence: float) -> Unseen | None:
        """The scores beyond the largest; None where the range is known to end there."""
        if self._headroom <= 0 or self._x.size == 1 or self._counts[-1] >= SATURATED:
            return None
        max_shape = math.inf
        if self._terms:
            max_shape = known.shape if (known := self._terms._unseen(confidence)) else 0.0
        return fit_unseen(self._points, self._lattice.span / self._unit, confidence, max_shape)

    @functools.cached_property
    def _may_step_up(self) -> bool:
        """Whether tied top counts thin out so fast that the next one up would go unseen."""
        if self._unseen(CONFIDENCE) or self._headroom <= 0 or not self._span:
            return False
        adjacent = self._x[-1] - self._x[-2] < 1.5 * self._span
        return bool(adjacent and self._counts[-1] ** 2 < SATURATED * self._counts[-2])

    @property
    def heavy(self) -> bool:
        unseen = self._unseen(CONFIDENCE)
        return unseen is not None and unseen.heavy and math.isinf(self._ceiling)

    @functools.cached_property
    def _table(self) -> Table:
        tilts = np.geomspace(1e-3, 1e2, 48)
        return Table.of(self._x, self._weights, np.concatenate([-tilts[::-2], [0], tilts]))

    def _total(self, n: int, threshold: float) -> float:
        """The threshold on the sum in standard units, moved off any tie to the proper side."""
        if math.isinf(threshold):
            return threshold
        rounding = 4 * math.ulp(max(abs(threshold), abs(self._origin), self._unit * self._bulk[1]))
        rounding += self._lattice.error
        total = n * (threshold - self._origin) / self._unit
        nudge = n * rounding / self._unit * (1 if self._strict else -1)
        span = self._lattice.span / self._unit
        if self._smooth or not span or abs(total) > 1e15 * span:
            return total + nudge
        return (math.ceil(total / span + np.clip(nudge / span, -0.25, 0.25)) - 0.5) * span

    def _sum(
        self, weights: Floats, n: int, total: float, x: Floats | None = None
    ) -> SumTail | None:
        x = self._x if x is None else x
        steps = (x[-1] - self._x[-1]) / self._span if self._span else 0.5
        span = self._span if abs(steps - round(steps)) < 1e-9 else 0.0
        if not n * x[0] < total <= n * x[-1]:
            return SumTail(0.0, np.ones_like(x)) if total <= n * x[0] else SumTail(-math.inf, 0 * x)
        return sum_tail(x, weights, n, total, span, self._smooth)

    def _limit(
        self, n: int, total: float, found: SumTail, confidence: float, direction: int
    ) -> float:
        """The tail under the plausible weights that move it furthest in that direction."""
        if direction > 0 and self._may_step_up:
            return self._range_limit(n, total, confidence, min(self._span, self._headroom))
        flat = np.ptp(found.influence) < 1e-6
        influence = self._x if flat else found.influence
        weights = extreme_weights(self._counts, influence, confidence, direction)
        moved = self._sum(weights, n, total)
        return moved.log_p if moved else min(direction * math.inf, 0.0)

    def _find_log_jump(self, n: int, total: float, confidence: float) -> float:
        if (unseen := self._unseen(confidence)) is None or total == math.inf:
            return -math.inf
        largest = self._x[-1] + self._lattice.span / self._unit / 2
        return unseen.log_jump(n, total - largest, self._table, self._bulk, self._headroom)

    def _support(self, found: SumTail | None) -> float:
        return effective_samples(self._counts, found.influence) if found else 0.0

    def _rests_on_one(self, n: int, found: SumTail) -> bool:
        """Whether the largest score takes part in most of the ways to reach the threshold."""
        total = self._counts @ found.influence
        return n * (found.influence[-1] / total - 1 / self.samples) > 0.5

    @property
    def _needed_for_a_bound(self) -> float:
        """A small sample still bounds the tail near its mean, where a fifth of it is in play."""
        return min(ENOUGH_SAMPLES, max(self.samples / 5, 1.5))

    def _find_last_supported(self, n: int, confidence: float) -> float:
        """The upper limit at the furthest threshold that has enough effective samples."""
        if self.samples <= self._needed_for_a_bound:
            return 0.0
        mean, spread = self._bulk[0], self._bulk[1] * math.sqrt(n)

        def gap(shortfall: float) -> float:
            support = self._support(self._plugin(n, -shortfall))
            return math.log(max(support, 0.5) / self._needed_for_a_bound)

        depth = math.sqrt(n * math.log(self.samples / self._needed_for_a_bound))
        start = min(n * mean + spread * depth / 2, n * self._x[-1])
        scale = spread * depth or 1.0
        total = -first_nonnegative(gap, -start, scale / 4, xtol=scale * 1e-3, ftol=1e-2)
        found = None if math.isnan(total) else self._plugin(n, total)
        return self._limit(n, total, found, confidence, 1) if found else 0.0

    def _range_limit(self, n: int, total: float, confidence: float, headroom: float) -> float:
        """An upper limit that needs no tail model: all that is unseen sits that far up."""
        x, counts = self._x, self._counts
        if headroom > 0:
            x, counts = np.append(x, x[-1] + headroom), np.append(counts, 0.0)
        weights = np.append(counts[:-1], counts[-1] + 1) / (self.samples + 1)
        found = self._sum(weights, n, total, x)
        if found is None or found.log_p in (0.0, -math.inf):
            return found.log_p if found else 0.0
        moved = self._sum(extreme_weights(counts, found.influence, confidence, 1), n, total, x)
        return moved.log_p if moved else 0.0

    def _counted(self, threshold: float, confidence: float) -> Verdict:
        """One observation: an exact binomial interval, which needs no assumption about the tail."""
        values, counts = self._raw
        if math.isfinite(threshold):
            threshold += (4 * math.ulp(threshold) + self._lattice.error) * (
                1 if self._strict else -1
            )
        count = min(counts[np.searchsorted(values, threshold) :].sum(), self.samples)
        lower, upper = binomial_interval(count, self.samples, confidence)
        if not count:
            return Verdict(-math.inf, lower, upper, Status.BEYOND_DATA, "count")
        status = Status.OK if count >= ENOUGH_SAMPLES else Status.TOO_FEW_SAMPLES
        return Verdict(math.log(count / self.samples), lower, upper, status, "count")

    def support(self, n: int, threshold: float) -> float:
        """The effective number of scores that the event rests on."""
        return self._support(self._plugin(n, self._total(n, threshold)))

    def assess(
        self,
        n: int,
        threshold: float,
        confidence: float,
        lower: bool = True,
        stretch: Stretch = UNSTRETCHED,
    ) -> Verdict:
        """The tail of the mean of n scores.

        Args:
            n: The number of scores.
            threshold: γ.
            confidence: The two-sided level of the limits.
            lower: Whether the lower limit is wanted.
            stretch: A correction for scores that are not quite independent, if n > 1.
        """
        total = self._total(n, threshold)
        if total > n * (self._x[-1] + self._headroom):
            return Verdict(-math.inf, -math.inf, -math.inf, Status.OK, "range")
        if n == 1:
            return self._counted(threshold, confidence)
        found = self._plugin(n, total)
        if found is None:
            return Verdict(math.nan, -math.inf, 0.0, Status.NOT_CONVERGED)
        support, jump = self._support(found), self._log_jump(n, total, confidence)
        if support >= self._needed_for_a_bound:
            seen = stretch.apply(self._limit(n, total, found, confidence, 1), 1)
        else:
            seen = stretch.apply(self._last_supported(n, confidence), 1)
        upper = float(np.logaddexp(seen, jump))

        if found.log_p == -math.inf:
            status = Status.BEYOND_DATA
        elif jump > seen + (0 if self.heavy else _JUMP_DOMINATES):
            status = Status.HEAVY_TAIL if math.isinf(self._ceiling) else Status.TOO_FEW_SAMPLES
        elif support < ENOUGH_SAMPLES or (self.heavy and self._rests_on_one(n, found)):
            status = Status.HEAVY_TAIL if self.heavy else Status.TOO_FEW_SAMPLES
        else:
            status = Status.OK

        if found.log_p == -math.inf:  # Whatever the tail, m scores in a row stayed within range.
            log_within = n * math.log((1 - confidence) / 2) / self.samples
            upper = min(upper, math.log(-math.expm1(log_within)))
        if status != Status.OK and math.isfinite(self._ceiling):
            upper = min(
                upper, stretch.apply(self._range_limit(n, total, confidence, self._headroom), 1)
            )
        least = -math.inf
        if lower and status == Status.OK:
            least = stretch.apply(self._limit(n, total, found, confidence, -1), -1)
        return Verdict(stretch.apply(found.log_p, 0), least, min(upper, 0.0), status)

    def is_open(self, threshold: float) -> bool:
        """Whether the range has no known end, and the scores themselves can reach the threshold."""
        return math.isinf(self._ceiling) and threshold < self._raw.values[-1]

    def _find_limit_table(self, confidence: float) -> Table:
        """Upper limits of the LMGF, at the positive tilts that have enough effective samples."""
        rows = [(0.0, 0.0, -math.inf)]
        for tilt in np.geomspace(0.01, 10, 13):
            influence = np.exp(tilt * (self._x - self._x[-1]))
            if effective_samples(self._counts, influence) < self._needed_for_a_bound:
                break
            weights = extreme_weights(self._counts, influence, confidence, 1)
            tilted = tilt_by(self._x, weights, tilt)
            rows.append((tilt, tilted.log_mgf, float(tilted.weights @ self._x)))
        return Table(*np.transpose(rows))

    def rough_upper(self, n: int, threshold: float, confidence: float) -> tuple[float, float]:
        """The upper limit's two terms, with a Chernoff bound for the first: looser, but cheap."""
        if n == 1 or self._x.size == 1 or self._may_step_up:
            return 0.0, -math.inf
        table, total = self._limit_table(confidence), self._total(n, threshold)
        reached = min(max(total, n * self._x[0]), n * max(table.means[-1], self._x[0]))
        seen = float(np.min(n * table.log_mgf - table.tilts * reached))
        return seen, self._log_jump(n, total, confidence)

    def mean_limit(self, confidence: float) -> float:
        """The upper confidence limit of the mean, below which no n brings the tail down."""
        weights = extreme_weights(self._counts, self._x, confidence, 1)
        return self._origin + self._unit * float(weights @ self._x)

    def _rate(self, weights: Floats, target: float) -> tuple[float, Floats]:
        x = self._x - target
        if x[-1] <= 0:
            return (-math.log(weights[-1]), 1.0 * (x == 0)) if x[-1] == 0 else (math.inf, 0 * x)
        tilted = tilt_to(x, weights, 0.0, precision=1e-7)
        return max(-tilted.log_mgf, 0.0), np.exp(tilted.tilt * (x - x[-1]))

    def exponent(self, threshold: float, confidence: float | None) -> Verdict:
        """The rate at which the tail falls with n, with limits if a level is given."""
        target = (threshold - self._origin) / self._unit
        rate, influence = self._rate(self._weights, target)
        if confidence is None or (rate == 0 and self.samples >= ENOUGH_SAMPLES):
            return Verdict(rate, 0.0 if rate == 0 else math.nan, math.nan, Status.OK)
        if self.heavy:
            return Verdict(rate, math.nan, math.nan, Status.HEAVY_TAIL)
        if effective_samples(self._counts, influence) < ENOUGH_SAMPLES:
            status = Status.BEYOND_DATA if math.isinf(rate) else Status.TOO_FEW_SAMPLES
            return Verdict(rate, math.nan, math.nan, status)
        lower, upper = (
            self._rate(extreme_weights(self._counts, influence, confidence, way), target)[0]
            for way in (1, -1)
        )
        return Verdict(rate, lower, upper, Status.OK)
