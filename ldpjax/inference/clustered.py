"""The tail of draws that come in clusters: a subject's windows, or a stretch of a series.

Clusters are independent, and draws within one need not be. The estimate is the weighted share of
draws in the event. Its limits are quantiles of a beta law with the mean and variance of a Bayesian
bootstrap over clusters, after one more cluster is added, like the worst for the upper limit and
like the best for the lower. With one draw a cluster, that is the exact binomial interval. A draw
may belong to two clusters, as a pair does to its identities, and the variance then counts every two
draws that share either.

Beyond the draws, the tail is fitted as for independent scores. Their effective number is that of
independent draws that would estimate the weight of the top third with the same variance.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betainccinv, betaincinv

from ldpjax.caching import Caching, cached
from ldpjax.exact.convolution import Floats, dot
from ldpjax.exact.points import Points
from ldpjax.inference.pareto import ParetoTail, log_out_of_range
from ldpjax.inference.tail import is_open_ended, log_floor
from ldpjax.inference.windows import Indices
from ldpjax.results import Status, Verdict, binomial_interval

ENOUGH_CLUSTERS = 10
"""An estimate may be quoted if it is as sure as a count of this many independent events."""

FINENESS = 1024
_LEVEL_STEP = 0.3
_LIKELY = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 1.0)


class _Levels(NamedTuple):
    """At increasing shares of the draws: the two beta laws, and how many clusters take part."""

    share: Floats
    low_mean: Floats
    low_variance: Floats
    high_mean: Floats
    high_variance: Floats
    support: Floats
    clusters: Floats


def _with_one_more(share: float, parts: Floats, sizes: Floats, like: int) -> tuple[float, float]:
    """The bootstrap's mean and variance, with that cluster counted twice."""
    mean = (share + parts[like]) / (1 + sizes[like])
    residuals = parts - mean * sizes
    spread = dot(residuals, residuals) + residuals[like] ** 2
    return mean, spread / (1 + sizes[like]) / (1 + 2 * sizes[like])


def _beta_shapes(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    mean = np.clip(mean, 1e-300, 1 - 1e-12)
    size = np.clip(mean * (1 - mean) / np.maximum(variance, 1e-300) - 1, 1.0, 1e12)
    return mean * size, (1 - mean) * size


class Clustered(Caching):
    """Answers for P(T ≥ cut) from draws of T.

    Args:
        draws: Shape (k,).
        weights: Their shares, which add up to 1.
        clusters: One or two arrays that give each draw's cluster, from 1 up, or 0 for none.
        rows: The number of scores behind them, which limits how far the tail is extrapolated.
        span: The step of the draws' lattice, or 0.
        ends: Values that the draws may crowd against.
        laws: The law of T at its lower limit, estimate and upper limit, if some draws are inferred
            or the draws are only a part of the data.
        max_index: An upper limit on the tail index, known from other data.
    """

    def __init__(
        self,
        draws: Floats,
        weights: Floats,
        clusters: Sequence[Indices],
        rows: int,
        span: float = 0.0,
        ends: tuple[float, ...] = (),
        laws: Sequence[Points] | None = None,
        max_index: float = math.inf,
    ) -> None:
        order = np.argsort(draws)
        draws, weights = draws[order], weights[order]
        laws = laws or [Points.of_sorted(draws, weights).thinned(FINENESS)] * 3
        self._low, self.points, self._high = laws
        self._span, self._ends, self._max_index = span, ends, max_index
        self._floor = log_floor(rows)
        self._measure(draws, weights, [labels[order] for labels in clusters])

    def _measure(self, draws: Floats, weights: Floats, clusters: list[Indices]) -> None:
        count = 1 + max(int(labels.max()) for labels in clusters)

        def totals(start: int, stop: int) -> Floats:
            each = [np.bincount(c[start:stop], weights[start:stop], count) for c in clusters]
            return functools.reduce(np.add, each)[1:].astype(float, copy=False)

        shares = np.cumsum(weights[::-1])
        wanted = np.append(np.exp(np.arange(math.log(shares[0]), -1.1, _LEVEL_STEP)), _LIKELY)
        ranks = np.searchsorted(shares, wanted * (1 - 1e-9)).clip(max=draws.size - 1)
        starts = np.unique(np.searchsorted(draws, draws[::-1][ranks]))[::-1]
        sizes = totals(0, draws.size)
        used = np.flatnonzero(sizes)
        sizes, self.clusters = sizes[used], used.size
        # The weight of the tail is the mean of h = log²(3 × the share beyond a draw) over the top
        # third. It is a sum over the levels, and so is each cluster's part of it.
        reached = np.minimum(shares[draws.size - 1 - starts], 1.0)
        heights = np.log(np.minimum(3 * reached, 1.0)) ** 2
        parts, heavy_parts, rows = np.zeros(used.size), np.zeros(used.size), []
        for start, stop, share, step in zip(
            starts, [draws.size, *starts], reached, -np.diff(heights, append=0.0), strict=False
        ):
            parts += totals(start, stop)[used]
            heavy_parts += step * parts
            residuals = parts - share * sizes
            best, worst = int((parts / sizes).argmin()), int(residuals.argmax())
            rows.append(
                (
                    share,
                    *_with_one_more(share, parts, sizes, best),
                    *_with_one_more(share, parts, sizes, worst),
                    share**2 / max(dot(residuals, residuals), 1e-300),
                    np.count_nonzero(parts),
                )
            )
        self._levels = _Levels(*np.array(rows, float).T)
        masses = np.diff(reached, prepend=0.0)
        residuals = heavy_parts - masses @ heights * sizes
        alone, together = masses @ (heights - masses @ heights) ** 2, dot(residuals, residuals)
        most = 1 / dot(weights, weights)
        self.samples = float(min(alone / together, most) if together > 1e-12 * alone else most)
        """The effective number of independent draws in the tail."""

    @cached(4)
    def _limits(self, confidence: float) -> tuple[Floats, Floats, Floats, float]:
        """At each level, log limits: lower, upper, and upper with no assumption on the clusters.

        Last comes the upper limit at the furthest level that has enough support.
        """
        levels, risk = self._levels, (1 - confidence) / 2
        lower = betaincinv(*_beta_shapes(levels.low_mean, levels.low_variance), risk)
        upper = betainccinv(*_beta_shapes(levels.high_mean, levels.high_variance), risk)
        upper = np.log(np.maximum.accumulate(np.maximum(upper, levels.share)))
        free = binomial_interval(levels.clusters, self.clusters, confidence)[1]
        supported = upper[levels.support >= ENOUGH_CLUSTERS]
        return np.log(np.maximum(lower, 1e-300)), upper, free, supported.min(initial=0.0)

    @functools.cached_property
    def fit(self) -> ParetoTail | None:
        """The tail beyond the draws; None if they end at a tie, or are too few to fit."""
        points = Points(self._high.values, self._high.counts * self.samples)
        if min(self.clusters, self.samples) < ENOUGH_CLUSTERS or not is_open_ended(
            points, math.inf
        ):
            return None
        return ParetoTail(points, self._span, self._ends, self._max_index)

    def _at(self, share: float, column: Floats) -> float:
        """A log limit at any share. Below the first level it keeps its ratio to the share."""
        log_share, log_levels = math.log(share), np.log(self._levels.share)
        return float(np.interp(log_share, log_levels, column) + min(log_share - log_levels[0], 0))

    def log_upper(self, cut: float, confidence: float) -> tuple[float, bool]:
        """The upper limit, and whether the fitted tail sets it beyond the draws."""
        _, upper, free, last_supported = self._limits(confidence)
        share, counted = min(self._high.count_from(cut), 1.0), -math.inf
        most = float(log_out_of_range(1, self.clusters, confidence))
        if share:
            counted, most = self._at(share, upper), max(self._at(share, free), most)
        if self.clusters < ENOUGH_CLUSTERS:
            return most, False
        if self.fit is None:
            return max(counted, min(most, upper[0])), False
        # Where few clusters have draws, a new cluster may have far more, so the fit bounds it too.
        fitted = float(self.log_fitted(cut, confidence)) if cut > self.fit.level else 0.0
        most = min(most, last_supported)
        fitted = max(fitted, self._floor)
        return max(counted, min(fitted, most)), not share and fitted < most

    @cached(4)
    def _anchor(self, confidence: float) -> float:
        """How far the count's limit is under the fit's, at the last level with enough support."""
        supported = np.flatnonzero(self._levels.support >= ENOUGH_CLUSTERS)
        if self.fit is None or not supported.size:
            return 0.0
        cut = self._high.quantile(1 - self._levels.share[supported[0]])
        fitted = float(self.fit.log_survival(cut, confidence))
        return min(self._limits(confidence)[1][supported[0]] - fitted, 0.0) * (cut > self.fit.level)

    def log_fitted(self, x: Any, confidence: float) -> Any:
        """The fit's upper limit, which takes over from the count's without a step up."""
        assert self.fit is not None
        return self.fit.log_survival(x, confidence) + self._anchor(confidence)

    def assess(self, cut: float, confidence: float, shortage: Status) -> Verdict:
        """The verdict, with ``shortage`` as the status where too few clusters take part."""
        share, least = (min(points.count_from(cut), 1.0) for points in (self.points, self._low))
        upper, fitted = self.log_upper(cut, confidence)
        if not share:
            return Verdict(-math.inf, -math.inf, upper, Status.BEYOND_DATA, "count", fitted)
        support = least and self._at(least, np.log(self._levels.support))
        if min(self.clusters, math.exp(support)) < ENOUGH_CLUSTERS * (1 - 1e-9):
            return Verdict(math.log(share), -math.inf, upper, shortage, "count")
        lower = self._at(least, self._limits(confidence)[0])
        return Verdict(math.log(share), lower, upper, Status.OK, "count")
