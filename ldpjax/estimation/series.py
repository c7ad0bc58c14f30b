"""Scores that form a stationary series: n observations are n consecutive rows.

Let Λ_L be the LMGF of a sum of L consecutive scores. Treating n rows as n/L independent blocks
leaves out what crosses the joins, a bias of order 1/L. Two lengths cancel it:

    Λₙ ≈ Λ_L + (n − L)(Λ_L − Λ_b)/(L − b), with b = L/2.

So the tail is computed for independent blocks, with all the checks that independent scores get, and
its normal deviate is multiplied by √(Iₙ/I_blocks), the two rate functions at γ. Long blocks have
little bias but few effective samples, so each question takes the longest that it can afford. What
the two lengths miss of the variance of the sum is put back, and also widens the interval.
A length is ruled out if it fails to predict the most extreme stretches of the series itself.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import gammainc

from ldpjax.estimation.dependence import echo, memory_length
from ldpjax.estimation.deviates import UNSTRETCHED, Stretch, Table
from ldpjax.estimation.points import Lattice, Points
from ldpjax.estimation.sources import (
    UNBOUNDED,
    Draws,
    Independent,
    Range,
    ScoreSource,
    block_means,
    oriented,
)
from ldpjax.estimation.summary import Summary
from ldpjax.estimation.tail import ENOUGH_SAMPLES, Tail, Verdict
from ldpjax.results import CONFIDENCE, Status
from ldpjax.theory.convolution import Floats, dot

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf

_FEWEST_BLOCKS = 8
_COMFORTABLE_SAMPLES = 100.0
_LARGEST_VARIANCE_GAP = 0.3
_REFUTED = 1e-3
_SHORT = 32
_FINENESS = 1024
_LONG = 2**12
"""This many blocks stand for the limit of large n."""


class _Plan(NamedTuple):
    """A question about n rows, put as one about independent blocks."""

    tail: Tail
    blocks: int
    length: int
    threshold: float


class Series(Independent):
    """Serially dependent scores."""

    def __init__(self, summary: Summary, bounds: Range = UNBOUNDED) -> None:
        super().__init__(summary, bounds)
        self._rows = summary.rows.size
        self._level = float(summary.rows.mean())
        self._running = np.zeros(self._rows + 1)
        np.cumsum(summary.rows - self._level, out=self._running[1:])
        self._variance = functools.cache(self._measure_variance)
        self._means = functools.lru_cache(48)(self._window_means)
        self._blocks = functools.lru_cache(64)(self._block_tail)
        self._table = functools.cache(self._block_table)
        self._shortest = functools.cache(self._find_shortest)

        self._longest = max(self._rows // _FEWEST_BLOCKS, 1)
        variances = np.array([self._variance(2**j) for j in range(self._longest.bit_length())])
        self.memory = memory_length(variances, self._rows)
        """The block length that holds the dependence; None if the series is too short."""
        if self.memory and self.memory < (lag := 2 ** (3 * echo(summary)).bit_length()):
            self.memory = lag if lag <= self._longest else None
        drift = abs(self._level - self._mean)
        if self._rows < summary.count and drift > 5 * self.moments(self._rows)[1]:
            self.memory, self._longest = None, 0

    def _window_sums(self, length: int) -> Floats:
        """Sums of consecutive centered rows. Windows overlap and wrap, so all rows count alike."""
        stride = length // 4 if self._rows > 2**17 and length % 4 == 0 else 1
        running, inner = self._running, self._rows - length + 1
        whole = running[length::stride] - running[:inner:stride]
        starts = np.arange(whole.size * stride, self._rows, stride)
        return np.append(whole, running[starts - inner + 1] - running[starts])

    def _measure_variance(self, length: int) -> float:
        sums = self._window_sums(length)
        return float(dot(sums, sums) / sums.size / max(1 - length / self._rows, 0.5))

    def _sum_variance(self, n: int, length: int | None = None) -> float:
        """Var of the sum of n rows, measured up to ``length`` and in proportion from there."""
        length = length or self.memory or max(self._longest, 1)
        if n <= length:
            return self._variance(n)
        half = length // 2
        slope = (self._variance(length) - (half and self._variance(half))) / (length - half)
        return self._variance(length) + (n - length) * max(slope, 0.0)

    def _window_means(self, length: int) -> Points:
        if length == 1:
            return self.summary.points
        sums, span = self._window_sums(length), self._lattice.span
        means = self._level + sums / length
        if span:
            offset = self.summary.points.values[0]
            means = offset + np.rint((means - offset) * length / span) * span / length
        return Points.of(np.clip(means, *self.summary.points.values[[0, -1]])).thinned(_FINENESS)

    def _independent_blocks(self, length: int) -> float:
        """Blocks shorter than the memory are still related, so they count for less."""
        long = _LONG * length
        overlap = self._variance(length) / length / (self._sum_variance(long) / long or 1.0)
        return max(self._rows / length * min(overlap, 1.0), 2.0)

    def _block_tail(self, length: int, sign: int, smooth: bool) -> Tail:
        values, counts = oriented(self._means(length), sign)
        points = Points(values, counts * self._independent_blocks(length) / counts.sum())
        ceiling = sign * self.bounds[sign > 0]
        lattice = Lattice(self._lattice.span / length, self._lattice.error)
        return Tail(points, lattice, sign < 0, ceiling, self.side(sign), smooth)

    def _block_table(self, length: int, sign: int, reference: int) -> Table:
        """Λ and its slope for centered sums, at tilts that suit blocks of the reference length."""
        tilts = np.geomspace(1e-3, 8, 64)
        tilts = np.concatenate([-tilts[::-2], [0], tilts]) / math.sqrt(self._variance(reference))
        if length == 0:
            return Table(tilts, 0 * tilts, 0 * tilts)
        values, counts = oriented(self._means(length), sign).thinned(32)
        weights = counts / counts.sum()
        return Table.of((values - weights @ values) * length, weights, tilts)

    def _is_refuted(self, length: int, sign: int) -> bool:
        """Whether the series has more extreme stretches than blocks of this length allow for."""
        for n in (length << j for j in (1, 2, 4)):
            if n > self._longest or not self._variance(length) * self._sum_variance(n) > 0:
                break
            if abs(self._missing(n, length)) > _LARGEST_VARIANCE_GAP:
                continue
            values, counts = oriented(self._means(n), sign)
            windows = self._independent_blocks(n)
            beyond = np.cumsum(counts[::-1]) * windows / counts.sum()
            for i in np.unique(np.searchsorted(beyond, [0, 2, 8]).clip(max=values.size - 1)):
                # Just under the value, so that it counts on either side.
                threshold = values[-1 - i] - 1e-6 * self._std - self._lattice.span / n / 2
                plan = self._as_blocks(n, length, threshold, sign)
                chance = math.exp(self._assess(n, plan, sign, CONFIDENCE, False).upper)
                # Fewer than one window's worth is still one event, which any row could have begun.
                seen, trials = (beyond[i], windows) if beyond[i] >= 1 else (1, self._rows)
                if gammainc(seen, trials * chance) < _REFUTED:
                    return True
        return False

    def _find_shortest(self, sign: int) -> int:
        """The shortest block that holds this side's rare bursts, which variances do not show."""
        shortest = length = 1
        while length <= min(max(self.memory or 0, shortest), self._longest):
            shortest = 2 * length if self._is_refuted(length, sign) else shortest
            length *= 2
        return shortest

    def _lengths(self, n: int, sign: int) -> list[int]:
        """The block lengths that can stand for n rows, longest first."""
        shortest = self._shortest(sign)
        memory = self.memory and max(self.memory, min(2 * shortest, self._longest))
        # Counting whole windows assumes least, but wastes rows once they are many memories long.
        lengths = [n] if n <= min(self._longest, 4 * (memory or n)) else []
        if (memory or lengths) and self._sum_variance(n) > 0:
            # Short blocks should divide n. Long ones come from a ladder, and serve many n.
            most = min(memory or n, n // 2)
            ladder = {base << j for base in (1, 3) for j in range(most.bit_length())}
            fitted = {round(n / k) for k in (2, 3, 4, 5, 6, 8) if n / k <= _SHORT}
            for length in sorted(fitted | {k for k in ladder if k > _SHORT or 8 * k < n})[::-1]:
                if (
                    shortest <= length <= most
                    and abs(self._missing(n, length)) <= _LARGEST_VARIANCE_GAP
                ):
                    lengths.append(length)
        return [length for length in lengths if length == n or self._variance(length) > 0]

    def _missing(self, n: int, length: int) -> float:
        """The log of the share of the sum's variance that the two-length formula gives."""
        return math.log(max(self._sum_variance(n, length) / self._sum_variance(n), 1e-9))

    def _plan(self, n: int, threshold: float, sign: int) -> _Plan | None:
        """``threshold`` is oriented, so that the event is always an upper tail."""
        plans, samples = [], []
        for length in self._lengths(n, sign):
            plan = self._as_blocks(n, length, threshold, sign)
            plans.append(plan)
            samples.append(plan.tail.support(plan.blocks, plan.threshold))
            if samples[-1] >= (_COMFORTABLE_SAMPLES if plan.blocks > 1 else ENOUGH_SAMPLES):
                return plan
        if not plans or max(samples) < 5:
            return plans[-1] if plans else None
        # Shorter blocks are worth their bias only if they bring more samples.
        return next(p for p, s in zip(plans, samples, strict=True) if s >= 0.8 * max(samples))

    def _as_blocks(self, n: int, length: int, threshold: float, sign: int) -> _Plan:
        blocks = round(n / length)
        uneven = blocks * length != n
        offset, span = self.lattice(n)
        if span and uneven and math.isfinite(threshold):
            # Halfway between lattice values, the staircase and its smooth version agree.
            steps = round((threshold - sign * offset) / span, 6)
            threshold = sign * offset + span * (
                math.ceil(steps) - 0.5 if sign > 0 else math.floor(steps) + 0.5
            )
        return _Plan(self._blocks(length, sign, uneven and span > 0), blocks, length, threshold)

    def _stretch(self, n: int, plan: _Plan, sign: int) -> Stretch:
        """How many deviates out the threshold lies under Λₙ, for each under independent blocks."""
        if plan.blocks == 1:
            return UNSTRETCHED
        length, missing = plan.length, self._missing(n, plan.length)
        full, half = self._table(length, sign, length), self._table(length // 2, sign, length)
        joins = (n - length) / (length - length // 2)
        whole = Table(
            full.tilts, *(a + joins * (a - b) for a, b in zip(full[1:], half[1:], strict=True))
        )
        # The difference of two estimates stops being convex where the data run out.
        zero, rising = int(np.searchsorted(full.tilts, 0.0)), np.diff(whole.means) > 0
        stop = zero + 1 + int(np.append(rising[zero:], False).argmin())
        start = zero - int(np.append(rising[:zero][::-1], False).argmin())
        kept = np.r_[start:zero, zero + 1 : stop]
        means = whole.means[kept] / n
        apart = np.interp(means * length, full.means, full.deviates) * math.sqrt(plan.blocks)
        by_variance = (
            math.sqrt(self._variance(length) / plan.blocks / self._sum_variance(n)) * n / length
        )
        factor = by_variance
        if kept.size:
            factors = whole.deviates[kept] / apart * math.exp(missing / 2)
            factor = float(np.interp(plan.threshold - sign * self._mean, means, factors))
        return Stretch(factor, abs(missing) / 4 + abs(math.log(factor / by_variance)) / 3)

    def _assess(self, n: int, plan: _Plan, sign: int, confidence: float, lower: bool) -> Verdict:
        stretch = self._stretch(n, plan, sign)
        return plan.tail.assess(plan.blocks, plan.threshold, confidence, lower, stretch)

    def assess(
        self, n: int, threshold: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        if self._std == 0 or sign * threshold > sign * self.bounds[sign > 0]:
            return super().assess(n, threshold, sign, confidence, lower)
        plan = self._plan(n, sign * threshold, sign)
        if plan is None:
            return Verdict(math.nan, -math.inf, 0.0, Status.DEPENDENT_ROWS, "blocks")
        found = self._assess(n, plan, sign, confidence, lower)
        short = lower and found.status in (Status.TOO_FEW_SAMPLES, Status.BEYOND_DATA)
        if short and self.side(sign).support(n, sign * threshold) >= ENOUGH_SAMPLES:
            found = found._replace(status=Status.DEPENDENT_ROWS)
        return found._replace(method="blocks")

    def rough_upper(
        self, n: int, threshold: float, sign: int, confidence: float
    ) -> tuple[float, float]:
        return 0.0, -math.inf

    def certified(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        return ScoreSource.certified(self, n, threshold, sign, confidence)

    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        n = _LONG * (self.memory or self._rows)
        plan = self._plan(n, sign * threshold, sign)
        if plan is None:
            return Verdict(0.0, math.nan, math.nan, Status.DEPENDENT_ROWS)
        *rates, status, _ = plan.tail.exponent(plan.threshold, confidence)
        factor, doubt = self._stretch(n, plan, sign)
        plugin, lower, upper = (
            np.array(rates) * plan.blocks / n * factor**2 * np.exp([0, -2 * doubt, 2 * doubt])
        )
        return Verdict(plugin, lower, upper, Status.HEAVY_TAIL if self.side(sign).heavy else status)

    def mean_limit(self, sign: int, confidence: float) -> float:
        if self.memory is None:
            return self._mean
        return sign * self._blocks(self.memory, sign, True).mean_limit(confidence)

    def moments(self, n: int) -> tuple[float, float]:
        return self._mean, math.sqrt(self._sum_variance(n)) / n

    def terms(self, n: int | None, center: float) -> list[tuple[float, Points]]:
        length = min(self.memory or max(self._longest, 1), n or self._rows)
        half = length // 2
        joins = (1 - length / n if n else 1) / (length - half)
        factors = {length: joins + (1 / n if n else 0), half: -joins}
        means = {k: self._means(k) for k in factors if k}
        return [(factors[k], Points((p.values - center) * k, p.counts)) for k, p in means.items()]

    def lmgf(self, n: int | None) -> Lmgf:
        from ldpjax.estimation.lmgfs import blended_lmgf

        return blended_lmgf([self.terms(n, self._mean)], [1.0], n, self._mean)

    def halves(self) -> tuple[ScoreSource, Draws]:
        fitted, held = np.array_split(self.summary.rows, 2)
        return Series(Summary().add(fitted), self.bounds), functools.partial(block_means, held)
