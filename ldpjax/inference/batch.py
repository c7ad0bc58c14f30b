"""The tails of many groups of independent scores at once, by saddlepoints.

An exact convolution for each of a thousand groups would take a second for every threshold tried. So
each group's LMGF is tabulated once, as it stands and under the weights that give its limits, and
every question is then an interpolation over all groups. The formula is r*, with the same checks as
one group gets.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import betainc, log_ndtr

from ldpjax.caching import Caching, cached
from ldpjax.exact.convolution import Floats
from ldpjax.exact.points import Points, gauss_nodes
from ldpjax.inference import verdicts
from ldpjax.inference.deviates import TiltTable
from ldpjax.inference.jump import log_jump
from ldpjax.inference.likelihood import effective_samples, extreme_weights
from ldpjax.inference.pareto import log_out_of_range
from ldpjax.inference.pooling import SharedTail
from ldpjax.inference.tail import UnseenTail
from ldpjax.results import Status, Verdict

_BINS = 14
"""On each side of a group's median. They narrow toward the ends, where scores stay as they are."""

_BELOW = 5
_TILTS = np.concatenate([-np.geomspace(2, 0.02, _BELOW), np.geomspace(0.02, 30, 23)])


def _compressed(groups: Sequence[Points]) -> tuple[Floats, Floats]:
    """Each group as the same number of increasing points, some with no count."""
    sizes = np.array([points.values.size for points in groups])
    values, counts = (np.concatenate(column) for column in zip(*groups, strict=True))
    group, first = np.repeat(np.arange(sizes.size), sizes), np.cumsum(sizes) - sizes
    below = np.arange(values.size) - first[group]
    above = sizes[group] - 1 - below
    nearer = np.minimum(below, above)
    step = np.minimum(nearer, (_BINS * np.log1p(nearer) / np.log(sizes / 2 + 1)[group]).astype(int))
    cell = group * 2 * _BINS + np.where(above <= below, 2 * _BINS - 1 - step, step)
    starts = np.flatnonzero(np.diff(cell, prepend=-1))
    x, masses = (
        np.repeat(values[first], 4 * _BINS).reshape(-1, 2),
        np.zeros((sizes.size * 2 * _BINS, 2)),
    )
    nodes, weights = gauss_nodes(values, counts, starts)
    x[cell[starts]], masses[cell[starts]] = nodes.T, weights.T
    return np.maximum.accumulate(x.reshape(sizes.size, -1), 1), masses.reshape(sizes.size, -1)


class BatchTail(Caching):
    """Answers for P(T ≥ cut) in each group, as Verdicts of arrays. It needs n of 2 or more.

    Args:
        groups: Each group's scores.
        unseen: Each group's tail beyond its largest score, or None where its range ends there.
        span: The step of the scores' lattice, or 0.
        ceiling: A value that no score can exceed.
    """

    def __init__(
        self,
        groups: Sequence[Points],
        unseen: Sequence[UnseenTail | None],
        span: float,
        ceiling: float,
    ) -> None:
        x, self._counts = _compressed(groups)
        self.samples = self._counts.sum(1)
        self._weights = self._counts / self.samples[:, None]
        self._mean = np.sum(self._weights * x, 1)
        std = np.sqrt(np.sum(self._weights * (x - self._mean[:, None]) ** 2, 1))
        self._varies = x[:, -1] > x[:, 0]
        self._unit = np.where(self._varies, std, 1.0)
        self._x = (x - self._mean[:, None]) / self._unit[:, None]
        self._top, self._span, self._ceiling = x[:, -1], span, ceiling
        self._fitted = np.array([tail is not None for tail in unseen])
        self._heavy = np.array([bool(tail and tail.heavy) for tail in unseen]) & math.isinf(ceiling)
        # Groups that share a fit are evaluated together.
        shared = {i: tail for i, tail in enumerate(unseen) if isinstance(tail, SharedTail)}
        self._unseen: list[tuple[Any, UnseenTail]] = [
            (i, tail) for i, tail in enumerate(unseen) if tail and i not in shared
        ]
        if shared:
            fits, *units = zip(*shared.values(), strict=True)
            self._unseen.append((list(shared), SharedTail(fits[0], *np.array(units)[..., None])))

    @functools.cached_property
    def _influence(self) -> Floats:
        """Each point's influence at each positive tilt. Negative tilts reuse the smallest's."""
        return np.exp(_TILTS[_TILTS > 0, None] * (self._x - self._x[:, -1:])[:, None])

    @functools.cached_property
    def _support(self) -> Floats:
        support = np.minimum.accumulate(
            effective_samples(self._counts[:, None], self._influence), 1
        )
        return np.pad(support, ((0, 0), (_BELOW, 0)), "edge")

    @cached(8)
    def _table(self, direction: int, confidence: float | None) -> TiltTable:
        weights = self._weights[:, None]
        if confidence:
            weights = extreme_weights(self._counts[:, None], self._influence, confidence, direction)
            weights = np.pad(weights, ((0, 0), (_BELOW, 0), (0, 0)), "edge")
        return TiltTable.of(self._x, weights, _TILTS)

    @cached(8)
    def _corrections(self, direction: int, confidence: float | None) -> Floats:
        """log(u/w)/w for one score, with the lattice's continuity correction in u."""
        table, step = self._table(direction, confidence), self._span / self._unit[:, None]
        half = np.clip(np.abs(table.tilts) * step / 2, 1e-9, 300)
        log_u = np.log(np.abs(table.tilts) * np.sinh(half) / half) + np.log(table.variances) / 2
        return (log_u - np.log(np.abs(table.deviates))) / table.deviates

    def _standard(self, threshold: float) -> Floats:
        return np.clip((threshold - self._mean) / self._unit, -1e50, 1e50)[:, None]

    def _between(self, table: TiltTable, column: Floats, target: Floats) -> Floats:
        before, place = table.locate(target)
        share = np.clip(place, 0, 1)
        return ((1 - share) * column.take(before) + share * column.take(before + 1))[:, 0]

    def _log_tail(self, n: int, target: Floats, direction: int, confidence: float | None) -> Floats:
        table = self._table(direction, confidence)
        w = math.sqrt(n) * table.deviate_at(target)[:, 0]
        correction = self._between(table, self._corrections(direction, confidence), target)
        # Toward the end of the support r* fails, and Chernoff's bound does not.
        found = np.minimum(log_ndtr(-w - correction / math.sqrt(n)), -(np.maximum(w, 0) ** 2) / 2)
        found = np.where(target[:, 0] <= self._x[:, 0], 0.0, found)
        return np.where(target[:, 0] > self._x[:, -1], -np.inf, found)

    def _log_jump(self, n: int, cut: float, confidence: float) -> Floats:
        if not self._unseen or cut == math.inf:
            return np.full(self.samples.size, -np.inf)
        largest, unit = self._top[:, None] + self._span / 2, self._unit[:, None]

        def log_beyond(excess: Floats) -> Floats:
            found, x = np.zeros(excess.shape), largest + unit * excess
            for rows, tail in self._unseen:
                found[rows] = tail.log_unseen(x[rows], confidence)
            return found

        needed, table = (
            n * self._standard(cut) - (largest - self._mean[:, None]) / unit,
            self._table(0, None),
        )
        found = log_jump(
            log_beyond,
            lambda excess: table.deviate_at((needed - excess) / (n - 1)) * math.sqrt(n - 1),
            needed[:, 0],
            math.sqrt(n - 1),
            (self._ceiling - self._top) / self._unit,
            1.0,
            cells=10,
        )
        return np.where(self._fitted, np.minimum(math.log(n) + found, 0.0), -np.inf)

    @cached(256)
    def _floor(self, n: int, confidence: float) -> Floats:
        """How low each limit may go: from the last tilt that enough scores support."""
        supported = self._support >= verdicts.needed_for_a_bound(self.samples)[:, None]
        last = np.maximum(supported.sum(1, keepdims=True) - 1, 0)
        target = np.take_along_axis(self._table(0, None).means, last, 1)
        floor = self._log_tail(n, np.minimum(target, self._x[:, -1:]), 1, confidence)
        floor = np.where(supported[:, 0] & self._varies, floor, 0.0)
        return floor - self._fitted * verdicts.log_extrapolation(self.samples)

    def _upper(self, n: int, cut: float, confidence: float) -> tuple[Floats, Floats, Floats]:
        target = self._standard(cut)
        seen, jump = self._log_tail(n, target, 1, confidence), self._log_jump(n, cut, confidence)
        upper = np.clip(np.logaddexp(seen, jump), self._floor(n, confidence), 0.0)
        out_of_range = log_out_of_range(n, self.samples, confidence)
        if cut <= self._ceiling < math.inf:  # The event needs this many unseen scores at the top.
            needed = np.ceil(
                n * np.maximum(cut - self._top, 0) / np.maximum(self._ceiling - self._top, 1e-300)
            )
            chance = np.exp(log_out_of_range(1, self.samples, confidence))
            out_of_range = np.log(
                np.maximum(betainc(needed.clip(1, n), n + 1 - needed.clip(1, n), chance), 1e-300)
            )
        return seen, jump, np.where(cut > self._top, np.minimum(upper, out_of_range), upper)

    def log_upper(self, n: int, cut: float, confidence: float) -> Floats:
        return self._upper(n, cut, confidence)[2]

    def assess(self, n: int, cut: float, confidence: float, lower: bool) -> Verdict:
        target, (seen, jump, upper) = self._standard(cut), self._upper(n, cut, confidence)
        plugin = self._log_tail(n, target, 0, None)
        enough = (
            self._between(self._table(0, None), self._support, target) >= verdicts.ENOUGH_SAMPLES
        )
        status = verdicts.tail_status(
            plugin, seen, jump, enough, self._heavy, self._ceiling < math.inf
        )
        least = self._log_tail(n, target, -1, confidence) if lower else plugin - np.inf
        fitted = (status != Status.OK) & (jump > seen)
        return Verdict(plugin, least, upper, status, "rstar", fitted)  # type: ignore[arg-type]

    def _rate(self, target: Floats, direction: int, confidence: float | None) -> Floats:
        rate = np.maximum(self._table(direction, confidence).deviate_at(target)[:, 0], 0) ** 2 / 2
        return np.where(target[:, 0] > self._x[:, -1], np.inf, rate)

    def exponent(self, threshold: float, confidence: float | None) -> Verdict:
        target = self._standard(threshold)
        rate = self._rate(target, 0, None)
        if confidence is None:
            return Verdict(rate, rate * np.nan, rate * np.nan, np.zeros(rate.size, int))  # type: ignore[arg-type]
        support = self._between(self._table(0, None), self._support, target)
        lower, upper = (self._rate(target, way, confidence) for way in (1, -1))
        return Verdict(rate, lower, upper, verdicts.exponent_status(rate, support, self._heavy))  # type: ignore[arg-type]

    def mean_limit(self, confidence: float) -> Floats:
        weights = extreme_weights(self._counts, self._x, confidence, 1)
        return self._mean + self._unit * np.sum(weights * self._x, 1)
