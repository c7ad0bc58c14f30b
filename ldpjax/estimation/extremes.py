"""What may lie beyond the largest score seen.

A sample is bounded, so its LMGF always exists and always promises exponential decay. The truth may
be decided by one score larger than any seen. The excesses over a high level follow a generalized
Pareto law, P(excess > y) = (1 + ξy/σ)^(−1/ξ), and its shape ξ is 0 for an exponential tail and 1/a
for a power law of index a. It is fitted to the top min(m/5, 3√m) scores and then taken at an upper
confidence limit, so that it errs toward heavy.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri

from ldpjax.estimation.deviates import Table
from ldpjax.estimation.points import Points
from ldpjax.results import CONFIDENCE
from ldpjax.theory.convolution import Floats

_SHAPES = (-0.5, 3.0)
_GRID = 25
_CELLS = 40
_HEAVY_EVIDENCE = 3.0
_FULL_MARGIN = 2.4
_NEAR, _FAR = np.linspace(0, 1, 40), np.linspace(-8, 3, 34)


class Unseen(NamedTuple):
    """The law of scores beyond the largest, as excesses over it.

    Attributes:
        log_mass: The log probability of such a score.
        shape: ξ, at its upper limit and at least 0.
        scale: σ, at the largest score.
        heavy: Whether the scores clearly show a tail heavier than exponential.
    """

    log_mass: float
    shape: float
    scale: float
    heavy: bool

    def log_beyond(self, excess: Floats) -> Floats:
        return self.log_mass + _log_survival(excess / self.scale, np.float64(self.shape))

    def log_jump(
        self, n: int, needed: float, table: Table, bulk: tuple[float, float], headroom: float
    ) -> float:
        """n times the chance that one excess and n − 1 ordinary scores add up to ``needed``.

        Args:
            n: The number of scores, at least 2.
            needed: The threshold on the sum, less the largest score.
            table: The LMGF of the ordinary scores.
            bulk: Their mean and standard deviation, which place the cells of the integral.
            headroom: The largest possible excess.
        """
        rest = n - 1
        typical, spread = needed - rest * bulk[0], bulk[1] * math.sqrt(rest)
        reach = min(max(typical, 0) + 3 * spread, headroom)
        near = reach * (min(self.scale / reach, 1) / 8) ** _NEAR
        edges = np.unique(np.clip(np.concatenate([[0], near, typical + spread * _FAR]), 0, reach))
        excess = np.append((edges[1:] + edges[:-1]) / 2, headroom)
        log_beyond = self.log_beyond(edges)
        in_cell = np.log(np.maximum(-np.expm1(np.diff(log_beyond, append=-np.inf)), 1e-300))
        deviates = np.interp((needed - excess) / rest, table.means, table.deviates, -np.inf, np.inf)
        terms = log_beyond + in_cell + log_ndtr(-deviates * math.sqrt(rest))
        return min(math.log(n) + float(np.logaddexp.reduce(terms)), 0.0)


def _log_survival(y: Floats, shape: Floats | np.float64) -> Floats:
    shape = np.where(np.abs(shape) < 1e-9, 1e-9, shape)
    return -np.log(np.maximum(1 + shape * y, 1e-100)) / shape


def _cells(points: Points, span: float) -> tuple[float, Floats, Floats]:
    """A level, and the edges and counts of cells above it.

    Fitting to cells treats ties, rounding and lattices alike.
    """
    values, counts = points
    above = np.cumsum(counts[::-1])[::-1]
    total = above[0]
    wanted = max(min(total / 5, 3 * math.sqrt(total)), min(10.0, total / 2))
    # A large atom is no part of a smooth tail, unless it is one step of a lattice.
    first = int(np.clip(np.searchsorted(-above, -wanted, "right") - 1, 1, values.size - 1))
    if not span and counts[first] > wanted / 4 and first < values.size - 1:
        first += 1
    ranks = np.geomspace(above[first], min(1.0, above[-1]), _CELLS)
    starts = np.unique(np.append(np.searchsorted(-above, -ranks * (1 + 1e-9)), values.size - 1))
    starts = starts[starts < values.size]
    inner = (values[starts[1:]] + values[starts[1:] - 1]) / 2
    level = values[first - 1] + span / 2
    edges = np.concatenate([[level], inner, [values[-1] + span / 2]])
    edges[-1] = max(edges[-1], 2 * values[-1] - edges[-2])
    return level, edges - level, -np.diff(above[starts], append=0.0)


def _profile(edges: Floats, counts: Floats, shapes: Floats) -> tuple[Floats, Floats]:
    """For each shape, the best log-likelihood and the scale that gives it."""
    median = edges[1 + np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
    centers, reach, rows = (
        np.full(shapes.size, math.log(median)) - shapes / 2,
        4.0,
        np.arange(shapes.size),
    )
    for _ in range(4):
        log_scales = centers[:, None] + reach * np.linspace(-1, 1, 9)
        y = edges / np.exp(log_scales)[..., None]
        log_above = _log_survival(y, shapes[:, None, None])
        in_cell = log_above[..., :-1] + np.log(np.maximum(-np.expm1(np.diff(log_above)), 1e-300))
        likelihood = in_cell @ counts
        best = likelihood.argmax(1)
        centers, reach = log_scales[rows, best], reach / 5
    return likelihood[rows, best], np.exp(centers)


def _margin(evidence: float, exceedances: float) -> float:
    """How many standard errors to add to the shape, at the default confidence.

    An exponential tail fitted at two standard errors looks heavy enough to hide every answer below
    1e-6. So the margin is smaller when many exceedances speak for a light tail. As they grow few,
    or lean toward heavy, it grows past two: a power law that sets in late, as Student's does, looks
    lighter in the top scores than it is beyond them.
    """
    return min(1.5 + 0.8 * max(evidence, 0) + math.log(max(150 / exceedances, 1)), _FULL_MARGIN)


def fit_unseen(points: Points, span: float, confidence: float, max_shape: float) -> Unseen:
    """Fit the upper tail of at least two distinct values.

    Args:
        points: The scores, whose counts add up to the number of independent ones.
        span: Their lattice step, or 0.
        confidence: The two-sided level of the limits. Below the default the fit stays as cautious,
            since it also decides what is withheld.
        max_shape: What is known of the shape from elsewhere.
    """
    risk = (1 - max(confidence, CONFIDENCE)) / 2
    extra = ndtri((1 - CONFIDENCE) / 2) - ndtri(risk)
    level, edges, counts = _cells(points, span)
    shapes = np.linspace(*_SHAPES, _GRID)
    likelihood, _ = _profile(edges, counts, shapes)
    plausible = np.flatnonzero(likelihood > likelihood.max() - 1 - (_FULL_MARGIN + extra) ** 2 / 2)
    ends = shapes[np.clip([plausible[0] - 1, plausible[-1] + 1], 0, _GRID - 1)]
    shapes = np.union1d(np.linspace(ends[0], ends[1], _GRID), [0.0])
    likelihood, scales = _profile(edges, counts, shapes)

    # The signed root of the likelihood ratio counts standard errors from the best fit.
    peak = likelihood.argmax()
    deviates = np.sqrt(2 * (likelihood[peak] - likelihood)) * np.sign(shapes - shapes[peak])
    evidence = -deviates[shapes == 0][0]
    margin = _margin(evidence, counts.sum()) + extra
    shape = float(np.interp(margin, np.maximum.accumulate(deviates), shapes))
    shape = min(max(shape, 0.0), max_shape)
    scale = float(np.interp(shape, shapes, scales))

    largest = points.values[-1] + span / 2 - level
    fitted = math.log(counts.sum()) + float(_log_survival(largest / scale, np.float64(shape)))
    # None of m scores lay beyond the largest, which caps the mass there whatever the fit says.
    log_mass = min(fitted, math.log(-math.log(risk))) - math.log(points.total)
    heavy = evidence > _HEAVY_EVIDENCE and max_shape > 0
    return Unseen(log_mass, shape, scale + shape * largest, bool(heavy))
