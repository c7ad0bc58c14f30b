"""Scores that form a stationary series: n observations are n consecutive rows.

The n rows are taken as a few blocks, whose tail is computed as for independent scores and then
corrected for dependence between the blocks. Short blocks have more effective samples, so each n
takes the shortest that outlast the dependence: in the mean, in the variance, and in rare bursts,
which show in neither. Where n rows are less than two such blocks, windows of n rows are counted.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import gammainc

from ldpjax.caching import cached
from ldpjax.exact.points import Points
from ldpjax.inference.blocks import BlockCorrection, block_tables
from ldpjax.inference.clustered import FINENESS
from ldpjax.inference.deviates import TiltTable
from ldpjax.inference.memory import BlockVariances
from ldpjax.inference.pareto import ParetoTail
from ldpjax.inference.tail import MeanTail, is_open_ended, may_step_up
from ldpjax.inference.windows import CONTRADICTION, Count
from ldpjax.results import CONFIDENCE, Status, Verdict
from ldpjax.sources.independent import Independent
from ldpjax.sources.sample import IMPOSSIBLE, Sample
from ldpjax.sources.unknown import Unknown

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf

# How much of the log variance of a sum two block lengths may miss: at most, and by preference.
_LARGEST_GAP, _SMALL_GAP = 0.3, 0.1
_LONGER_BURSTS = 8
_LONG = 2**12
"""This many blocks stand for the limit of large n."""


class _Blocking(NamedTuple):
    """n rows as so many blocks of one length."""

    n: int
    length: int
    blocks: int
    bursts: bool = False

    @classmethod
    def of(cls, n: int, length: int) -> _Blocking:
        return cls(n, length, round(n / length))


def _gap(memory: BlockVariances, n: int, length: int, long: int | None) -> float:
    """How far apart, in logs, two block lengths put the variance of a sum of n rows."""
    two_lengths, whole = memory.extended(n, length)[0], memory.extended(n, long)[0]
    return abs(math.log(two_lengths / whole)) if min(two_lengths, whole) > 0 else math.inf


class Series(Unknown):
    """Serially dependent scores."""

    ordered = True

    @functools.cached_property
    def _spread_length(self) -> int:
        """The shortest block that outlasts the serial dependence of the variance."""
        length, spreads = 1, self.spreads
        while spreads and length < spreads.longest:
            if _gap(spreads, _LONG * spreads.longest, length, None) <= _SMALL_GAP:
                break
            length *= 2
        return length

    def _holds_variances(self, n: int, length: int) -> bool:
        drifting = self.spreads if length < self._spread_length else None
        if drifting and _gap(drifting, n, length, None) > _LARGEST_GAP:
            return False
        # A weak part of the dependence may come from rare spells, so blocks must hold most of it.
        if self.sums.missed(length, self.memory) > 1:
            return False
        return _gap(self.sums, n, length, self.memory) <= _LARGEST_GAP

    @cached(48)
    def _means(self, length: int) -> Points:
        if length == 1:
            return self.summary.points
        return Points.of(self.windows.means(length, self.windows.stride(length))).thinned(FINENESS)

    def _samples(self, length: int) -> float:
        """Blocks shorter than the memory are still related, so they count for less."""
        shares = [
            memory.variance(length)[0] * _LONG / (memory.extended(_LONG * length, long)[0] or 1)
            for memory, long in ((self.sums, self.memory), (self.spreads, self._spread_length))
            if memory and (memory is self.sums or length < self._spread_length)
        ]
        return max(self.rows.size / length * min(*shares, 1.0), 2.0)

    @functools.cached_property
    def _as_independent(self) -> Independent:
        return Independent(self.summary, self.bounds)

    @cached(2)
    def _end(self, sign: int) -> float:
        """The largest value that a mean can take: the top score if it is an atom of the range."""
        points = self.summary.points.oriented(sign)
        goes_on = self._as_independent.fit(sign) or may_step_up(points, self.lattice(1).span)
        return self.ceiling(sign) if goes_on else float(points.values[-1])

    @cached(64)
    def _blocks(self, length: int, sign: int, smooth: bool, bursts: bool) -> MeanTail:
        values, counts = self._means(length).oriented(sign)
        points = Points(values, counts * self._samples(length) / counts.sum())
        span, ceiling, unseen = self.lattice(length).span, self._end(sign), None
        if is_open_ended(points, ceiling):
            # A mean's tail index is at most that of its terms, which far more scores measure.
            # Blocks look heavier than that for as far as bursts or a drifting spread matter.
            single = self._as_independent.fit(sign)
            index = single.index_limit(CONFIDENCE) if single else 0.0
            drifts = bursts or self._spread_length > (self.memory or 0)
            unseen = ParetoTail(points, span, max_index=math.inf if drifts else index)
        return MeanTail(points, span, ceiling, unseen, smooth)

    def _tail_of(self, blocking: _Blocking, sign: int) -> MeanTail:
        uneven = blocking.blocks * blocking.length != blocking.n
        return self._blocks(
            blocking.length, sign, uneven and self.lattice(1).span > 0, blocking.bursts
        )

    @cached(64)
    def _tables(self, length: int, sign: int) -> tuple[TiltTable, TiltTable]:
        return block_tables(self.sums, length, sign)

    @cached(256)
    def _correction(self, blocking: _Blocking, sign: int, confidence: float) -> BlockCorrection:
        tables, samples = self._tables(blocking.length, sign), self._samples(blocking.length)
        long = max(self.memory or self.sums.longest, blocking.length)
        return BlockCorrection.of(self.sums, tables, *blocking[:3], samples, long, confidence)

    def _by_blocks(
        self, blocking: _Blocking, cut: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        tail, correction = (
            self._tail_of(blocking, sign),
            self._correction(blocking, sign, confidence),
        )
        if cut > (end := self._end(sign)):  # The limit at the end holds beyond it.
            upper = self._by_blocks(
                blocking,
                end - max(self.lattice(blocking.n).span / 2, 4 * math.ulp(end)),
                sign,
                confidence,
                False,
            ).upper
            return Verdict(-math.inf, -math.inf, upper, Status.BEYOND_DATA, "blocks")
        found = tail.assess(blocking.blocks, cut, confidence, lower)
        # Negative correlation narrows the bulk, but takes nothing from one wild score.
        upper = max(
            correction.apply(found.upper, 1),
            min(tail.log_jump(blocking.blocks, cut, confidence), found.upper),
        )
        plugin, least = correction.apply(found.plugin, 0), correction.apply(found.lower, -1)
        return found._replace(plugin=plugin, lower=least, upper=upper, method="blocks")

    def _p_value(self, blocking: _Blocking, sign: int) -> float:
        """Tests whether the series has more extreme windows of n rows than the blocks predict."""
        if blocking.n > self.sums.longest:
            return 1.0
        values, counts = self._means(blocking.n).oriented(sign)
        windows, correction = (
            self._samples(blocking.n),
            self._correction(blocking, sign, CONFIDENCE),
        )
        beyond = np.cumsum(counts[::-1]) * windows / counts.sum()
        chances = []
        for i in np.unique(
            np.searchsorted(beyond, [0, 2, 8, windows / 30, windows / 4]).clip(max=values.size - 1)
        ):
            cut = values[-1 - i] - 1e-6 * self.single_bulk[1] - self.lattice(blocking.n).span / 2
            chance = math.exp(
                correction.apply(self._tail_of(blocking, sign).log_plugin(blocking.blocks, cut), 0)
            )
            # Fewer than one window's worth is still one event, which any window could have been.
            seen, trials = (beyond[i], windows) if beyond[i] >= 1 else (1, counts.sum())
            chances.append(gammainc(seen, trials * chance))
        return float(min(chances))

    @cached(2)
    def _sufficient_length(self, sign: int) -> tuple[int, bool] | None:
        """A block length that outlasts all dependence, and whether rare bursts set it."""
        if self.memory is None:
            return None
        longest = self.sums.longest
        length = min(max(self.memory, self._spread_length), longest)
        # Dependence that lasts, yet hardly shows between neighbours, may be a few rare spells.
        neighbours = self.sums.variance(2)[0] / self.sums.variance(1)[0] / 2 - 1
        bursts = self.memory > 16 and abs(neighbours) < _SMALL_GAP / 2
        while length < longest:
            scales = [length << j for j in range(1, longest.bit_length())]
            chance, n = min((self._p_value(_Blocking.of(n, length), sign), n) for n in scales)
            if chance >= CONTRADICTION:
                break
            length, bursts = n, True
        # If bursts have an exponential length, one in a million is many times the longest seen.
        return min(_LONGER_BURSTS * length if bursts else length, longest), bursts

    @cached(1024)
    def _blocking(self, n: int, sign: int) -> _Blocking | None:
        if n == 1 or (found := self._sufficient_length(sign)) is None:
            return None
        enough, bursts = found
        if n >= (2 if bursts else 3) * enough:
            return _Blocking.of(n, enough)._replace(bursts=bursts)
        for length in () if bursts else (max(round(n / 3), 1), (n + 1) // 2):
            blocking = _Blocking.of(n, length)
            if self._holds_variances(n, length) and self._p_value(blocking, sign) >= CONTRADICTION:
                return blocking
        return None

    def assess(
        self, n: int, threshold: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        if self.single[1] == 0:
            return self._as_independent.assess(n, threshold, sign, confidence, lower)
        if (cut := self.cut(n, threshold, sign)) > self.ceiling(sign):
            return IMPOSSIBLE
        if blocking := self._blocking(n, sign):
            found = self._by_blocks(blocking, cut, sign, confidence, lower)
            if found.status and n <= self.sums.longest:  # Windows may be extrapolated further.
                counted = self.counted(n, cut, sign, confidence)
                if counted.upper < found.upper and counted.extrapolated:
                    found = found._replace(upper=counted.upper, extrapolated=True)
            short = lower and found.status == Status.TOO_FEW_SAMPLES
            if (
                short
                and self._as_independent.assess(n, threshold, sign, confidence, False).status
                == Status.OK
            ):
                return found._replace(status=Status.DEPENDENT_ROWS)
            return found
        if n <= self.sums.longest:
            return self.counted(n, cut, sign, confidence)
        return Verdict(math.nan, -math.inf, 0.0, Status.DEPENDENT_ROWS, "blocks")

    def count(self, n: int, threshold: float, sign: int, log_p: float) -> Count:
        found = super().count(n, threshold, sign, log_p)
        # Where the answer is itself this count, there is nothing to refute.
        return found._replace(refutes=found.refutes and self._blocking(n, sign) is not None)

    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        if self.single[1] == 0:
            return self._as_independent.exponent(threshold, sign, confidence)
        if not (blocking := self._blocking(_LONG * self.rows.size, sign)):
            return super().exponent(threshold, sign, confidence)
        found = self._tail_of(blocking, sign).exponent(sign * threshold, confidence)
        correction = self._correction(blocking, sign, confidence or CONFIDENCE)
        plugin, lower, upper = (
            correction.deviate(np.sqrt(2 * blocking.blocks * rate), way) ** 2 / (2 * blocking.n)
            for rate, way in zip(found[:3], (0, -1, 1), strict=True)
        )
        heavy = self._as_independent.side(sign).heavy
        return Verdict(plugin, lower, upper, Status.HEAVY_TAIL if heavy else found.status)

    def mean_limit(self, sign: int, confidence: float) -> float:
        if self.memory is None:
            return self.single[0]
        return sign * self._blocks(self.memory, sign, False, False).mean_limit(confidence)

    def moments(self, n: int) -> tuple[float, float]:
        return self.single[0], math.sqrt(self.sums.extended(n, self.memory)[0]) / n

    def bulk(self, n: int) -> tuple[float, float]:
        return Sample.bulk(self, n)

    def terms(self, n: int | None, center: float) -> list[tuple[float, Points]]:
        length = min(self.memory or self.sums.longest, n or self.rows.size)
        half = length // 2
        slope = (1 - length / n if n else 1) / (length - half)
        factors = {length: slope + (1 / n if n else 0), half: -slope}
        means = {k: self._means(k) for k in factors if k}
        # Windows miss a few rows at the ends, so each length is centered on its own mean.
        return [
            (
                factors[k],
                Points((p.values - p.moments()[0] + self.single[0] - center) * k, p.counts),
            )
            for k, p in means.items()
        ]

    def lmgf(self, n: int | None) -> Lmgf:
        from ldpjax.sources.lmgfs import blended_lmgf

        return blended_lmgf([self.terms(n, self.single[0])], [1.0], n, self.single[0])
