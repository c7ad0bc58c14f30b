"""Rows that depend on each other, for a reason that the user has not given.

Runs of subjects and a series that switches regime can give the very same rows, yet their means of n
differ by many orders of magnitude. So single scores are counted, in stretches of rows long enough
to outlast the dependence, and for more than one the limit is that under any dependence.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from ldpjax.caching import cached
from ldpjax.exact.points import Points
from ldpjax.inference.clustered import FINENESS, Clustered
from ldpjax.inference.dependence import dominant_lag, spread_scores
from ldpjax.inference.memory import BlockVariances
from ldpjax.inference.summary import Summary
from ldpjax.inference.windows import Windows
from ldpjax.results import Status, Verdict
from ldpjax.sources.base import HeldOut
from ldpjax.sources.counted import Counted
from ldpjax.sources.sample import NATURAL_ENDS

_FEWEST_STRETCHES = 16
_MEMORIES_IN_A_STRETCH = 2
_SPREAD_ROWS = 2**21


class Unknown(Counted):
    """Dependent scores, in the order recorded."""

    shortage = Status.DEPENDENT_ROWS

    @functools.cached_property
    def sums(self) -> BlockVariances:
        """The variances of the sums of consecutive scores."""
        return BlockVariances(self.windows)

    @functools.cached_property
    def spreads(self) -> BlockVariances | None:
        """The same for the squared normal scores, which follow the local variance."""
        rows = spread_scores(self.rows[:_SPREAD_ROWS])
        return None if rows is None else BlockVariances(Windows(rows))

    @functools.cached_property
    def memory(self) -> int | None:
        """The block length that outlasts the dependence; None if the series is too short for it."""
        length, rows = self.sums.length, self.rows
        if length and length < (lag := 2 ** (3 * dominant_lag(rows)).bit_length()):
            length = lag if lag <= self.sums.longest else None
        if length and rows.size < self.summary.count:  # The rows kept must be like the rest.
            drift = abs(rows.mean() - self.single[0]) * rows.size
            return None if drift > 5 * math.sqrt(self.sums.extended(rows.size)[0]) else length
        return length

    @cached(256)
    def draws(self, n: int, sign: int) -> Clustered:
        stride, rows = self.windows.stride(n), self.rows.size
        draws = sign * self.windows.means(n, stride)
        longest = max(self.memory or rows, (self.spreads and self.spreads.length) or 1, 2 * n)
        stretches = min(math.isqrt(rows), rows // (_MEMORIES_IN_A_STRETCH * longest))
        stretches = min(max(stretches, _FEWEST_STRETCHES), rows // n)
        clusters = 1 + np.arange(draws.size) * stretches // draws.size
        laws = None
        if n == 1 and rows < self.summary.count:
            values, counts = self.summary.points.oriented(sign).thinned(FINENESS)
            laws = (Points(values, counts / counts.sum()),) * 3
        weights = np.broadcast_to(1 / draws.size, draws.shape)
        return Clustered(
            draws, weights, [clusters], self.summary.count, self.lattice(n).span, NATURAL_ENDS, laws
        )

    def assess(
        self, n: int, threshold: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        if n > 1:
            return self.under_any_dependence(n, threshold, sign, confidence)
        return self.counted(1, self.cut(1, threshold, sign), sign, confidence)

    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        return Verdict(0.0, math.nan, math.nan, Status.DEPENDENT_ROWS)

    def moments(self, n: int) -> tuple[float, float]:
        return self.single if n == 1 else (self.single[0], math.nan)

    def bulk(self, n: int) -> tuple[float, float]:
        return self.single_bulk

    def halves(self) -> tuple[Unknown, HeldOut] | None:
        if self.rows.size < 2:
            return None
        fitted, held = (Summary().add(rows) for rows in np.array_split(self.rows, 2))
        return type(self)(fitted, self.bounds), Unknown(held, self.bounds).held_out
