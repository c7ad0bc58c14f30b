"""The upper tail of a mean of independent scores: estimate, limits and verdict.

The estimate is the exact tail of the scores' own distribution. Its limits come from reweighting the
scores, and the upper one also carries the chance that one unseen score takes the mean over the
threshold. Both terms fall as the threshold rises, so the limit does too. One score is counted.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Protocol

import numpy as np

from ldpjax.caching import Caching, cached
from ldpjax.exact.convolution import Floats, SumTail, sum_tail, tilt_to
from ldpjax.exact.points import Points
from ldpjax.exact.search import first_nonnegative
from ldpjax.inference import verdicts
from ldpjax.inference.deviates import TiltTable
from ldpjax.inference.jump import log_jump
from ldpjax.inference.likelihood import effective_samples, extreme_weights
from ldpjax.inference.pareto import REACH, ParetoTail, log_out_of_range
from ldpjax.inference.verdicts import ENOUGH_SAMPLES, SATURATED
from ldpjax.results import Status, Verdict, binomial_interval

_FINENESS = 64
_JUMP_DECIDES = math.log(1000.0)
_TILTS = np.geomspace(1e-2, 1e2, 24)


class UnseenTail(Protocol):
    """What is known of the scores beyond the largest."""

    @property
    def heavy(self) -> bool: ...

    def log_unseen(self, x: Any, confidence: float) -> Any: ...


def is_open_ended(points: Points, ceiling: float) -> bool:
    """Whether there may be scores beyond the largest, and a tail can be fitted to them."""
    return points.values.size > 1 and points.values[-1] < ceiling and points.counts[-1] < SATURATED


def may_step_up(points: Points, span: float) -> bool:
    """Whether the top counts of a lattice thin out so fast that the next one would go unseen."""
    values, counts = points
    if not span or values.size < 2 or values[-1] - values[-2] > 1.5 * span:
        return False
    return bool(counts[-1] ** 2 < SATURATED * counts[-2])


def log_floor(samples: float) -> float:
    """The lowest limit that one score's fitted tail may give. A level equal to it can be held."""
    return -math.log(REACH * samples) - 1e-9


class MeanTail(Caching):
    """Answers for P(T ≥ cut), where the cut is clear of ties.

    Args:
        points: The scores. Their counts add up to the number of independent ones.
        span: The step of their lattice, or 0.
        ceiling: A value that no score can exceed.
        unseen: The tail beyond the largest score; None where the range ends there.
        smooth: Interpolate between lattice values.
        distribution_free: In place of a tail, all that is unseen may sit at the finite ceiling.
    """

    def __init__(
        self,
        points: Points,
        span: float,
        ceiling: float,
        unseen: UnseenTail | None,
        smooth: bool = False,
        distribution_free: bool = False,
    ) -> None:
        self.samples, self._raw = points.total, points
        self._ceiling, self._unseen, self._smooth = ceiling, unseen, smooth
        self._largest = points.values[-1] + span / 2
        # The origin is a score and the unit a power of two, so standardizing rounds nothing.
        # Scores that crowd against a top near 0 keep their digits only if the origin is that top.
        top, middle = float(points.values[-1]), points.quantile(0.5)
        self._origin = top if abs(top) < 1e-6 * abs(middle) else middle
        mean, std = points.bulk()
        self._unit = math.ldexp(1.0, math.frexp(max(std, 1e-50 * np.ptp(points.values)))[1])
        self._bulk = (mean - self._origin) / self._unit, std / self._unit
        standard = Points.of((points.values - self._origin) / self._unit, points.counts)
        self._x, self._counts = standard.thinned(_FINENESS)
        self._weights = self._counts / self.samples
        self._span = span / self._unit if self._x.size == standard.values.size else 0.0
        self._headroom = (ceiling - points.values[-1]) / self._unit
        # Without a fitted tail: how far above the largest score an unseen one may sit.
        steps_up = not unseen and may_step_up(points, span)
        self._unseen_height = (
            self._headroom if distribution_free else min(self._span, self._headroom)
        )
        self._steps_up = self._headroom > 0 and (steps_up or distribution_free)
        self._needed = float(verdicts.needed_for_a_bound(self.samples))

    @property
    def heavy(self) -> bool:
        return self._unseen is not None and math.isinf(self._ceiling) and self._unseen.heavy

    def _total(self, n: int, cut: float) -> float:
        """The threshold on the sum, in standard units."""
        return n * (cut - self._origin) / self._unit

    def _sum(
        self, weights: Floats, n: int, total: float, x: Floats | None = None
    ) -> SumTail | None:
        x = self._x if x is None else x
        steps = (x[-1] - self._x[-1]) / self._span if self._span else 0.5
        span = self._span if abs(steps - round(steps)) < 1e-9 else 0.0
        if not n * x[0] < total <= n * x[-1]:
            return SumTail(0.0, np.ones_like(x)) if total <= n * x[0] else SumTail(-math.inf, 0 * x)
        return sum_tail(x, weights, n, total, span, self._smooth)

    @cached(64)
    def _plugin(self, n: int, total: float) -> SumTail | None:
        return self._sum(self._weights, n, total)

    def _limit(
        self, n: int, total: float, found: SumTail, confidence: float, direction: int
    ) -> float:
        """The tail under the plausible weights that move it furthest in that direction."""
        if direction > 0 and self._steps_up:
            return self._range_limit(n, total, confidence, self._unseen_height)
        if found.log_p == -math.inf:
            return -math.inf
        influence = self._x if np.ptp(found.influence) < 1e-6 else found.influence
        moved = self._sum(extreme_weights(self._counts, influence, confidence, direction), n, total)
        return moved.log_p if moved else min(direction * math.inf, 0.0)

    @functools.cached_property
    def _table(self) -> TiltTable:
        """The LMGF of the ordinary scores. One is added at the top, for a second unseen score."""
        counts = np.append(self._counts[:-1], self._counts[-1] + 1) / (self.samples + 1)
        return TiltTable.of(self._x[None], counts, np.append(-_TILTS[::-2], _TILTS))

    @cached(4)
    def log_jump(self, n: int, cut: float, confidence: float) -> float:
        """n times the chance that one unseen score and n − 1 ordinary ones reach the cut."""
        if (unseen := self._unseen) is None or cut == math.inf:
            return -math.inf
        if cut == -math.inf:
            return 0.0
        rest, (mean, std) = n - 1, self._bulk
        needed = self._total(n, cut) - self._total(1, self._largest)
        found = log_jump(
            lambda excess: unseen.log_unseen(self._largest + self._unit * excess, confidence),
            lambda excess: self._table.deviate_at((needed - excess) / rest) * math.sqrt(rest),
            needed - rest * mean,
            std * math.sqrt(rest),
            self._headroom,
            std,
        )
        return min(math.log(n) + float(found[0]), 0.0)

    def _support(self, found: SumTail | None) -> float:
        return float(effective_samples(self._counts, found.influence)) if found else 0.0

    def _rests_on_one(self, n: int, found: SumTail) -> bool:
        """Whether the largest score takes part in most of the ways to reach the threshold."""
        total = self._counts @ found.influence
        return n * (found.influence[-1] / total - 1 / self.samples) > 0.5

    @cached(256)
    def _last_supported(self, n: int, confidence: float) -> float:
        """The upper limit at the furthest threshold that has enough effective samples."""
        if self.samples <= self._needed:
            return 0.0
        mean, spread = self._bulk[0], self._bulk[1] * math.sqrt(n)

        def gap(shortfall: float) -> float:
            return math.log(max(self._support(self._plugin(n, -shortfall)), 0.5) / self._needed)

        depth = math.sqrt(n * math.log(self.samples / self._needed))
        start = min(n * mean + spread * depth / 2, n * self._x[-1])
        scale = spread * depth or 1.0
        origin = n * self._x[-1]
        total = -first_nonnegative(
            gap, -start, scale / 4, xtol=scale * 1e-3, ftol=1e-2, crowded=(-origin,)
        )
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

    def _counted(self, cut: float, confidence: float) -> Verdict:
        """One score: an exact binomial interval as far as the data go, and the fit from there."""
        count = min(self._raw.count_from(cut), self.samples)
        lower, upper = binomial_interval(count, self.samples, confidence)
        if count:
            status = Status.OK if count >= ENOUGH_SAMPLES else Status.TOO_FEW_SAMPLES
            return Verdict(math.log(count / self.samples), lower, upper, status, "count")
        fitted = 0.0
        if self._unseen:
            fitted = max(float(self._unseen.log_unseen(cut, confidence)), log_floor(self.samples))
        beyond = bool(fitted < upper - 1e-9)
        method = "pareto" if beyond else "count"
        return Verdict(-math.inf, lower, min(fitted, upper), Status.BEYOND_DATA, method, beyond)

    def log_plugin(self, n: int, cut: float) -> float:
        """The unguarded estimate alone."""
        if n == 1:
            count = min(self._raw.count_from(cut), self.samples)
            return math.log(count / self.samples) if count else -math.inf
        found = self._plugin(n, self._total(n, cut))
        return found.log_p if found else math.nan

    def assess(self, n: int, cut: float, confidence: float, lower: bool = True) -> Verdict:
        """The tail of the mean of n scores, with its lower limit only if that is asked for."""
        if cut > self._ceiling:
            return Verdict(-math.inf, -math.inf, -math.inf, Status.OK, "range")
        if n == 1:
            return self._counted(cut, confidence)
        total, bounded = self._total(n, cut), math.isfinite(self._ceiling)
        if (found := self._plugin(n, total)) is None:
            return Verdict(math.nan, -math.inf, 0.0, Status.NOT_CONVERGED)
        support, jump = self._support(found), self.log_jump(n, cut, confidence)
        seen = self._limit(n, total, found, confidence, 1)
        enough = support >= ENOUGH_SAMPLES and not (self.heavy and self._rests_on_one(n, found))
        status = Status(
            int(verdicts.tail_status(found.log_p, seen, jump, enough, self.heavy, bounded))
        )
        upper = _sum_of_terms(seen, jump)
        fitted = status != Status.OK and jump > seen
        if support < self._needed:
            reach = verdicts.log_extrapolation(self.samples) if self._unseen else 0.0
            upper = max(upper, self._last_supported(n, confidence) - reach)
        bound = 0.0
        if found.log_p == -math.inf:
            bound = float(log_out_of_range(n, self.samples, confidence))
        if status != Status.OK and bounded:
            bound = min(bound, self._range_limit(n, total, confidence, self._headroom))
        least = -math.inf
        if lower and status == Status.OK:
            least = self._limit(n, total, found, confidence, -1)
        fitted = bool(fitted and upper < bound)
        return Verdict(found.log_p, least, min(upper, bound), status, extrapolated=fitted)

    def log_upper(self, n: int, cut: float, confidence: float) -> float:
        """The upper limit alone. Where one unseen score decides it, it needs no convolution."""
        if math.isinf(self._ceiling) and cut < self._raw.values[-1]:
            seen, jump = self.rough_upper(n, cut, confidence)
            if seen < jump - _JUMP_DECIDES:
                return _sum_of_terms(seen, jump)
        return self.assess(n, cut, confidence, False).upper

    @cached(4)
    def _limit_table(self, confidence: float) -> tuple[Floats, Floats, Floats]:
        """Upper limits of the LMGF, at the positive tilts that have enough effective samples."""
        tilts = np.geomspace(0.01, 10, 13)
        influence = np.exp(tilts[:, None] * (self._x - self._x[-1]))
        kept = np.minimum.accumulate(effective_samples(self._counts, influence)) >= self._needed
        if not kept.any():
            return np.zeros(1), np.zeros(1), self._x[:1]
        weights = extreme_weights(self._counts, influence[kept], confidence, 1)
        table = TiltTable.of(self._x[None], weights, tilts[kept])
        return np.append(0, table.tilts), np.append(0, table.log_mgf), table.means[0]

    def rough_upper(self, n: int, cut: float, confidence: float) -> tuple[float, float]:
        """The upper limit's two terms, with a Chernoff bound for the first: looser, but cheap.

        The bound stops falling where the scores stop supporting it.
        """
        if n == 1 or self._x.size == 1 or self._steps_up:
            return 0.0, -math.inf
        tilts, log_mgf, means = self._limit_table(confidence)
        reached = min(max(self._total(n, cut), n * self._x[0]), n * means[-1])
        return float(np.min(n * log_mgf - tilts * reached)), self.log_jump(n, cut, confidence)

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
        target = self._total(1, threshold)
        rate, influence = self._rate(self._weights, target)
        if confidence is None or (rate == 0 and self.samples >= ENOUGH_SAMPLES):
            return Verdict(rate, 0.0 if rate == 0 else math.nan, math.nan, Status.OK)
        support = effective_samples(self._counts, influence)
        if status := Status(int(verdicts.exponent_status(rate, support, self.heavy))):
            return Verdict(rate, math.nan, math.nan, status)
        lower, upper = (
            self._rate(extreme_weights(self._counts, influence, confidence, way), target)[0]
            for way in (1, -1)
        )
        return Verdict(rate, lower, upper, Status.OK)


def _sum_of_terms(seen: float, jump: float) -> float:
    """The sum of a limit's two terms. A negligible first term counts the same however small."""
    return min(float(np.logaddexp(max(seen, jump - _JUMP_DECIDES), jump)), 0.0)


def extrapolate(fit: ParetoTail, cut: float, confidence: float) -> Verdict:
    """One score's tail by the fit alone, with its interval."""
    best, lower, upper = (float(fit.log_survival(cut, confidence, way)) for way in (0, -1, 1))
    floor = log_floor(fit.samples)
    status = Status.BEYOND_DATA if fit.may_end or best < floor else Status.OK
    return Verdict(best, lower, max(upper, floor), status, "pareto", True)
