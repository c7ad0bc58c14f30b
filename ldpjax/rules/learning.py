"""Bounded maps of a score, from samples of both classes.

The best thing to add up is the log-likelihood ratio of the score itself. A monotone estimate of it
is bounded, so sums of it need no assumption about the tails. A clip is the cruder form, which takes
only two quantiles from the data.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.optimize import isotonic_regression

from ldpjax.exact.convolution import Floats
from ldpjax.exact.points import Points
from ldpjax.inference.verdicts import SATURATED
from ldpjax.rules.score_map import Range

_BINS = 24
"""Each class gives this many bins of equal count, and finer ones in the tail where it errs."""


def clip_between(h0: Points, h1: Points, level: float) -> Range | None:
    """From that quantile of H0 to the opposite one of H1, in round numbers; None if not apart."""
    low, high = h0.quantile(level), h1.quantile(1 - level)
    if not low < high:
        low, high = float(h0.values[0]), float(h1.values[-1])
    if not low < high:
        return None
    decimals = 2 - math.floor(math.log10(high - low))
    return round(low, decimals) + 0.0, round(high, decimals) + 0.0


def _edges(points: Points) -> Floats:
    """Quantiles that are even through the bulk, and then halve the share above them."""
    halvings = 0.5 ** np.arange(1, max(math.log2(points.total / _BINS), 1))
    levels = np.append(np.arange(1, _BINS) / _BINS, 1 - halvings / _BINS)
    ranks = np.cumsum(points.counts)
    return points.values[np.searchsorted(ranks, levels * ranks[-1])]


def log_likelihood_ratio(h0: Points, h1: Points) -> tuple[Floats, Floats] | None:
    """Knots and values of an increasing estimate; None if the best one is flat.

    It is isotonic regression of the class on binned scores, with each level set placed at its
    median and joined to the next by a line. Half a score is added to each class in each set, as in
    the Haldane–Anscombe correction, so that a set with one class alone has a finite value.
    """
    both = Points.joined([h0, h1])
    places = np.searchsorted(both.values, np.append(_edges(h0), -_edges(h1.oriented(-1))))
    atoms = places[both.counts[places] >= SATURATED]
    starts = np.unique(np.concatenate([[0], places, atoms + 1]))
    starts = starts[starts < both.values.size]
    shares = np.zeros((2, both.values.size))
    for own, points in zip(shares, (h0, h1), strict=True):
        own[np.searchsorted(both.values, points.values)] = points.counts / points.total
    binned = np.add.reduceat(shares, starts, 1)
    fit = isotonic_regression(binned[1] / binned.sum(0), weights=binned.sum(0))
    starts = starts[np.diff(fit.x, prepend=-1) > 0]
    if starts.size < 2:
        return None
    sets = np.add.reduceat(shares, starts, 1)
    smoothed = sets + 0.5 / np.array([[h0.total], [h1.total]])
    ratios = isotonic_regression(np.log(smoothed[1] / smoothed[0]), weights=sets.sum(0)).x
    middles = np.cumsum(sets.sum(0)) - sets.sum(0) / 2
    knots = both.values[np.searchsorted(np.cumsum(shares.sum(0)), middles)]
    ratios = np.round(ratios, 4)
    return (knots, ratios) if ratios[0] < ratios[-1] else None
