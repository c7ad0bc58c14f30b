"""The tail beyond the largest score.

A sample is bounded, so its LMGF always exists and always promises exponential decay. What lies
beyond it takes a model. Ours is the generalized t law: at a distance x above the median, the
density is proportional to (1 + ξ x^λ/σ)^−(1/ξ + 1/λ). For λ = 1 that is the generalized Pareto law,
and for λ = 2 Student's, whose power law sets in late and which a Pareto fit takes for lighter than
it is. As ξ tends to 0 they become the exponential and the normal law. The survival function falls
as x^(−1/κ), where κ = ξ/λ is the tail index.

The limit at each x is the largest survival among all laws that a likelihood-ratio test does not
reject. So its margin follows from the confidence level and the data alone.

The fit takes many scores, but the largest can overrule it. Their spacings are independent and
exponential on the scale of a true law's cumulative hazard. Where they are too wide, or the law does
not fit, a generalized Pareto law is fitted to fewer and fewer scores until one does.
"""

from __future__ import annotations

import copy
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betainc, betaln, chdtrc, gammainc, gammaincc, ndtri, xlogy

from ldpjax.caching import Caching, cached
from ldpjax.exact.convolution import Floats
from ldpjax.exact.points import Points
from ldpjax.results import CONFIDENCE

REACH = 1000.0
"""How many times rarer than one in m an event may be, for m scores to be extrapolated to it."""

FINITE_VARIANCE = 0.5
"""The largest tail index that a handful of values is allowed, unless they demand more."""

_POWERS = np.array([0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0])
_INDICES = np.linspace(0.02, math.sqrt(3), 9) ** 2
_CELLS = 20
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(3)
_ANGLES = np.radians([0, 30, 55, 75, 90])
_GRID = np.linspace(0, 1, 72) ** 2 * 40

# The levels of the tests. A fit that is too light is the costly mistake, so it is soon overruled.
# Having been fitted to the same scores, a true law fails that test about 1 time in 10.
_OVERRULED, _MISFIT, _PARETO_MISFIT = 0.3, 0.002, 0.05
_HEAVY_EVIDENCE, _LIGHT_EVIDENCE = 3.0, ndtri(0.1)

_NEVER = -1e12
_HORIZON = math.log(1e-20)
"""Beyond this, a tail that is lighter than exponential in the data is taken to be no heavier."""

_CROWDED = np.array([20.0, 4.0])
"""Scores crowd against an end if, of the top k, the first and the √k-th are so many times nearer to
it than the last. For uniform scores the ratios are k and √k, and for normal ones the second is 2.
"""


class _Laws(NamedTuple):
    """Generalized t laws, by λ, κ and log σ. The three broadcast."""

    power: Any
    index: Any
    log_scale: Any

    def _argument(self, x: Any) -> Any:
        return self.index * self.power * x**self.power * np.exp(-self.log_scale)

    def log_density(self, x: Any) -> Any:
        return -(1 / self.index + 1) / self.power * np.log1p(self._argument(x))

    def log_beyond(self, x: Any) -> Any:
        """The integral of the density from x on, which is an incomplete beta function."""
        a, b, y = 1 / (self.index * self.power), 1 / self.power, self._argument(x)
        share = betainc(a, b, 1 / (1 + y))
        y = np.maximum(y, 1e-300)
        # Where that underflows, the first term of its continued fraction is good to 1e-5.
        far = -(a + b - 1) * np.log1p(y) + (b - 1) * np.log(y) - np.log(a)
        far -= np.log(np.maximum(1 + (1 - b) / (a + 1) / y, 1e-300))
        near = np.log(np.maximum(share, 1e-300)) + betaln(a, b)
        return np.where(share > 1e-250, near, far) + b * (self.log_scale + np.log(a)) + np.log(b)

    def log_survival(self, x: Floats, level: float) -> Floats:
        """log P(X > x | X > level), with x along a new last axis."""
        beyond = _Laws(*(np.asarray(part)[..., None] for part in self)).log_beyond(
            np.append(level, x)
        )
        return np.minimum(beyond[..., 1:] - beyond[..., :1], 0.0)


class _Cells(NamedTuple):
    """The scores above a level, counted in cells to treat ties, rounding and lattices alike."""

    edges: Floats
    counts: Floats

    @classmethod
    def of(cls, points: Points, span: float, wanted: float) -> _Cells:
        values, counts = points
        above = np.cumsum(counts[::-1])[::-1]
        first = int(np.clip(np.searchsorted(-above, -wanted, "right") - 1, 1, values.size - 1))
        # A large atom is no part of a smooth tail, unless it is one step of a lattice.
        if not span and counts[first] > wanted / 4 and first < values.size - 1:
            first += 1
        ranks = np.geomspace(above[first], min(1.0, above[first]), _CELLS)
        starts = np.searchsorted(-above, -ranks * (1 + 1e-9)).clip(first, values.size - 1)
        starts = np.unique(np.append(starts, values.size - 1))
        inner = (values[starts[1:]] + values[starts[1:] - 1]) / 2
        edges = np.concatenate([[values[first - 1] + span / 2], inner, [values[-1] + span / 2]])
        edges[-1] = max(edges[-1], 2 * values[-1] - edges[-2])
        return cls(edges, -np.diff(above[starts], append=0.0))

    @property
    def middles(self) -> Floats:
        return (self.edges[1:] + self.edges[:-1]) / 2

    def log_likelihood(self, laws: _Laws) -> Floats:
        half = np.maximum(np.diff(self.edges) / 2, 1e-300)
        at_nodes = _Laws(*(part[..., None, None] for part in laws)).log_density(
            self.middles + _NODES[:, None] * half
        )
        top = at_nodes[..., :1, :]
        in_cell = top[..., 0, :] + np.log(half * (_NODE_WEIGHTS @ np.exp(at_nodes - top)))
        return in_cell @ self.counts - self.counts.sum() * laws.log_beyond(self.edges[0])

    def evidence(self) -> float:
        """By how many standard errors the excesses are heavier than exponential.

        Their Gini index has mean 1/2 and variance 1/(12(k − 1)) for k exponential ones.
        """
        total, mass = self.counts.sum(), self.counts * (self.middles - self.edges[0])
        ranks = np.cumsum(self.counts) - self.counts / 2
        gini = (2 * ranks - total) @ mass / (mass.sum() * max(total - 1, 1.0))
        return float((gini - 0.5) * math.sqrt(12 * max(total - 1, 0.0)))


class _Profile(NamedTuple):
    """For each λ and κ, shape (powers, indices): the best σ, its likelihood and its information."""

    laws: _Laws
    log_likelihood: Floats
    information: Floats

    @classmethod
    def of(cls, cells: _Cells, powers: Floats, deviates: float) -> _Profile:
        """Refine the grid of indices, within so many standard errors of each power's best."""
        power, index = powers[:, None], np.tile(_INDICES, (powers.size, 1))
        # Start where a generalized Pareto law of x^λ has the right median.
        median = cells.middles[np.searchsorted(np.cumsum(cells.counts), cells.counts.sum() / 2)]
        start, shape = cells.edges[0] ** power, index * power
        scale = (median**power - start) * shape / np.expm1(shape * math.log(2))
        found = cls._solved(
            cells, power, index, np.log(np.maximum(scale - shape * start, scale / 9))
        )
        for _ in range(2):
            likelihood, rows = found.log_likelihood, np.arange(powers.size)
            near = likelihood > likelihood.max(1, keepdims=True) - deviates**2 / 2
            low = index[rows, np.maximum(near.argmax(1) - 1, 0)]
            high = index[rows, np.minimum(-near[:, ::-1].argmax(1), -1)]
            finer = np.linspace(low, high, _INDICES.size, axis=1)
            log_scale = np.array(list(map(np.interp, finer, index, found.laws.log_scale)))
            index, found = finer, cls._solved(cells, power, finer, log_scale)
        return found

    @classmethod
    def _solved(cls, cells: _Cells, power: Floats, index: Floats, log_scale: Floats) -> _Profile:
        """Newton's method in log σ, on differences."""
        h = 0.03
        for _ in range(5):
            around = log_scale + h * np.array([-1, 0, 1])[:, None, None]
            below, here, above = cells.log_likelihood(_Laws(power, index, around))
            slope = (above - below) / (2 * h)
            information = np.maximum((2 * here - above - below) / h**2, 0.1)
            step = np.clip(slope / information, -1.5, 1.5)
            log_scale = log_scale + step
            if np.all(slope * step < 0.2 + (here.max() - here) / 2):
                break
        gain = np.minimum(slope * step / 2, 0.5)
        return cls(_Laws(power, index, log_scale), here + gain, information)

    @property
    def best(self) -> _Laws:
        row, column = np.unravel_index(self.log_likelihood.argmax(), self.log_likelihood.shape)
        power, index, log_scale = self.laws
        return _Laws(power[row, 0], index[row, column], log_scale[row, column])

    def boundary(self, deviates: float, direction: int, max_index: float) -> _Laws:
        """Laws on the heavy (+1) or light (−1) edge of the confidence region.

        The region is cut off at ``max_index``, unless it lies wholly beyond that.
        """
        found, top = [], self.log_likelihood.max()
        for power, index, log_scale, likelihood, information in zip(
            *self.laws, self.log_likelihood, self.information, strict=True
        ):
            room = deviates**2 - 2 * (top - likelihood.max())
            roots = np.sqrt(2 * (likelihood.max() - likelihood))
            roots = np.maximum.accumulate(roots * np.sign(index - index[likelihood.argmax()]))
            if room <= 0 or max_index < np.interp(-math.sqrt(room), roots, index):
                continue
            wanted = direction * math.sqrt(room) * np.sin(_ANGLES)
            at = np.minimum(np.interp(wanted, roots, index), max_index)
            left = np.maximum(room - np.interp(at, index, roots) ** 2, 0)
            margin = direction * np.sqrt(left / np.interp(at, index, information))
            found.append([power + 0 * at, at, np.interp(at, index, log_scale) + margin])
        if not found:
            return self.boundary(deviates, direction, math.inf)
        return _Laws(*np.concatenate(found, axis=1))


class _TailFit(NamedTuple):
    """Cells in units of their extent, measured from ``origin``."""

    origin: float
    unit: float
    cells: _Cells
    powers: Floats
    profile: _Profile

    @classmethod
    def of(cls, cells: _Cells, origin: float, powers: Floats) -> _TailFit:
        unit = float(cells.middles[cells.counts.size // 4] - origin) or 1.0
        scaled = _Cells(np.minimum((cells.edges - origin) / unit, 1e60), cells.counts)
        return cls(origin, unit, scaled, powers, _Profile.of(scaled, powers, _deviates(CONFIDENCE)))

    def p_values(self) -> tuple[float, float]:
        """Two p-values: for the top scores lying too far out, and for any other misfit."""
        (edges, counts), best = self.cells, self.profile.best
        hazard = -best.log_survival(edges, edges[0])
        above = np.cumsum(counts[::-1])[::-1]
        widths = np.clip(np.diff(hazard), 1e-9, 700)
        # In a wide cell, as on a lattice, a score is on average nearer the lower edge. A lone one
        # is where the cell was drawn around it.
        within = np.where(counts > 1, 1 - widths / np.expm1(widths), widths / 2)
        exposure = np.cumsum((counts * (hazard[:-1] + within))[::-1])[::-1]
        spacings = np.maximum(exposure - above * hazard[:-1], 0)
        # Neighbouring sums are highly correlated, so each factor of 4 in rank counts as one test.
        tests = 1 + math.log(max(above[0], 1.0), 4)
        expected = np.maximum(-above[0] * np.diff(np.exp(-hazard[:-1]), append=0.0), 1e-300)
        deviance = 2 * xlogy(counts, counts / expected).sum()
        whole = above >= 1 - 1e-9
        wide = gammaincc(np.maximum(above, 1), spacings / np.minimum(above, 1))[whole].min(
            initial=1
        )
        narrow = gammainc(above, spacings)[above >= 4].min(initial=1)
        return tests * wide, min(tests * narrow, chdtrc(max(counts.size - 3, 1), deviance))


def _deviates(confidence: float) -> float:
    return float(ndtri((1 + confidence) / 2))


def log_out_of_range(n: int, samples: Any, confidence: float) -> Any:
    """The upper limit of the chance that one of n scores is beyond all of those seen.

    For n = 1 it is the exact binomial limit for a count of 0.
    """
    return np.log(-np.expm1(n * math.log((1 - confidence) / 2) / samples))


def usual_exceedances(total: float) -> float:
    """How many of the top scores a generalized Pareto fit takes."""
    return max(min(total / 5, 3 * math.sqrt(total)), min(10.0, total / 2))


class ParetoTail(Caching):
    """The upper tail of a sample, fitted so that it reaches beyond the largest score.

    Args:
        points: At least two distinct values. Their counts add up to the number of independent ones.
        span: Their lattice step, or 0.
        ends: Values that scores may crowd against and cannot pass, as p-values do 0. The fit is
            then to minus the log of the distance from that end.
        max_index: A limit on κ, which holds unless the scores reject it.
    """

    def __init__(
        self,
        points: Points,
        span: float = 0.0,
        ends: tuple[float, ...] = (),
        max_index: float = math.inf,
    ) -> None:
        self.points = points
        self.samples, self.largest = points.total, float(points.values[-1] + span / 2)
        self._usual, self._max_index = usual_exceedances(self.samples), max_index
        inner, level = (
            points.quantile(max(1 - k / self.samples, 0.0)) for k in (self._usual**0.5, self._usual)
        )
        gaps = {
            end: end - np.array([self.largest, inner])
            for end in ends
            if self.largest + span < end < math.inf
        }
        near = [end for end, gap in gaps.items() if np.all(gap * _CROWDED < end - level)]
        # A lattice that is more than rounding may well take the end's own value.
        self._end = min(near, default=math.inf) if span < 1e-6 else math.inf
        span = span if math.isinf(self._end) else 0.0
        self._points, self._span = Points(self._transformed(points.values), points.counts), span
        self._evidence = _Cells.of(self._points, span, self._usual).evidence()

    def _transformed(self, x: Any) -> Any:
        return x if math.isinf(self._end) else -np.log(np.maximum(self._end - x, 1e-320))

    @property
    def heavy(self) -> bool:
        """Whether the scores clearly show a tail heavier than exponential."""
        return self._evidence > _HEAVY_EVIDENCE and math.isinf(self._end)

    @functools.cached_property
    def _broad(self) -> _TailFit:
        # Past 250 m^¼ scores, the model's own error would outweigh the sampling error.
        most = min(self.samples / 3, 250 * self.samples**0.25)
        cells = _Cells.of(self._points, self._span, max(most, self._usual))
        return _TailFit.of(cells, min(self._points.quantile(0.5), cells.edges[0]), _POWERS)

    @functools.cached_property
    def _overruled(self) -> ParetoTail | None:
        """The broad fit, if it was set aside only as too light. No limit may then fall below it."""
        if self._fit is self._broad or self._broad.p_values()[1] <= _MISFIT:
            return None
        return self._with(self._broad)

    def _with(self, fit: _TailFit) -> ParetoTail:
        other = copy.copy(self)
        other._fit, other._overruled = fit, None
        return other

    @functools.cached_property
    def _fit(self) -> _TailFit:
        """The fit to the most scores that the largest ones agree with."""
        fit = self._broad
        outliers, misfit = fit.p_values()
        wanted, fits = self._usual, outliers > _OVERRULED and misfit > _MISFIT
        while not fits and wanted >= 2:
            cells = _Cells.of(self._points, self._span, wanted)
            fit = _TailFit.of(cells, cells.edges[0], np.ones(1))
            outliers, misfit = fit.p_values()
            # Scores that fall off faster than the lightest law are bounded by it, fit or not.
            lightest = fit.profile.best.index == _INDICES[0]
            fits = outliers > _OVERRULED and (lightest or misfit > _PARETO_MISFIT)
            wanted /= 4
        return fit

    def refitted(self, exceedances: float) -> ParetoTail:
        """The generalized Pareto fit to so many of the top scores, to show what the level does."""
        cells = _Cells.of(self._points, self._span, exceedances)
        return self._with(_TailFit.of(cells, cells.edges[0], np.ones(1)))

    def _score(self, x: float) -> float:
        """The score at a point of the fit's own scale."""
        transformed = float(self._fit.origin + self._fit.unit * x)
        return transformed if math.isinf(self._end) else self._end - math.exp(-transformed)

    @property
    def level(self) -> float:
        """The fit describes the scores above this value."""
        return self._score(self._fit.cells.edges[0])

    @property
    def exceedances(self) -> float:
        return float(self._fit.cells.counts.sum())

    def quantile(self, log_p: float, confidence: float, direction: int) -> float:
        """The inverse of :meth:`log_survival`."""
        scale, hazard = self._envelope(confidence, direction)
        needed = math.log1p(max(math.log(self.exceedances / self.samples) - log_p, 0))
        return self._score(
            self._fit.cells.edges[0] + scale * math.expm1(np.interp(needed, hazard, _GRID))
        )

    @property
    def may_end(self) -> bool:
        """Whether the scores fall off faster than any of the laws, which then only bound them."""
        return self._fit.powers.size == 1 and self._evidence < -_HEAVY_EVIDENCE

    def index_limit(self, confidence: float) -> float:
        """The upper limit of κ."""
        return float(self._laws(confidence, 1).index.max())

    @cached(8)
    def _laws(self, confidence: float, direction: int) -> _Laws:
        # Below the default level the limit stays as cautious, since it decides what is withheld.
        deviates, (*_, cells, powers, profile) = _deviates(max(confidence, CONFIDENCE)), self._fit
        if not direction:
            return _Laws(*np.array(profile.best)[:, None])
        if confidence > CONFIDENCE:
            profile = _Profile.of(cells, powers, deviates)
        overruled = self.exceedances < self._usual / 3
        limit = min(self._max_index, FINITE_VARIANCE if overruled else math.inf)
        return profile.boundary(deviates, direction, limit)

    @cached(8)
    def _envelope(self, confidence: float, direction: int) -> tuple[float, Floats]:
        """A scale, and the cumulative hazard on a grid of excesses in that unit."""
        cells, laws = self._fit.cells, self._laws(confidence, direction)
        level = cells.edges[0]
        scale = float(cells.middles[cells.counts.size // 4] - level) or 1.0
        each = laws.log_survival(level + scale * np.expm1(_GRID), level)
        hazard = -(each.max(0) if direction > 0 else each.min(0))
        return scale, np.log1p(np.maximum.accumulate(hazard))

    @cached(8)
    def _horizon(self, confidence: float) -> tuple[float, float]:
        """The excess at which a light tail's limit turns exponential, and its rate from there."""
        if self._evidence > _LIGHT_EVIDENCE:
            return math.inf, 0.0
        (scale, hazard), cells = self._envelope(confidence, 1), self._fit.cells
        excess = scale * math.expm1(np.interp(math.log1p(-_HORIZON), hazard, _GRID))
        mean = np.average(cells.middles, weights=cells.counts) - cells.edges[0]
        return excess, float(1 / mean)

    def log_survival(self, x: Any, confidence: float, direction: int = 1) -> Any:
        """log P(score > x) above the level: its upper limit (+1), best guess (0) or lower limit."""
        fit, (scale, hazard) = self._fit, self._envelope(confidence, direction)
        excess = (self._transformed(x) - fit.origin) / fit.unit - fit.cells.edges[0]
        excess = np.clip(excess, 0, 1e100)
        log_p = -np.expm1(np.interp(np.log1p(excess / scale), _GRID, hazard))
        horizon, rate = self._horizon(confidence)
        if direction > 0 and rate:
            tangent = np.where(excess > horizon, _HORIZON - rate * (excess - horizon), 0.0)
            log_p = np.minimum(log_p, tangent)
        log_p = np.where(x < self._end, log_p, _NEVER) + math.log(self.exceedances / self.samples)
        if direction > 0 and self._overruled:
            return np.maximum(log_p, self._overruled.log_survival(x, confidence))
        return log_p

    def log_unseen(self, x: Any, confidence: float) -> Any:
        """The upper limit of the survival beyond the largest score.

        None of m scores lay there, which caps it whatever the fit says.
        """
        cap = log_out_of_range(1, self.samples, max(confidence, CONFIDENCE))
        return np.minimum(self.log_survival(x, confidence), cap)
