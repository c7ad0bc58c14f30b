"""From a bounded map to the whole steps of a walk, which fall under H0 and rise under H1.

Wald's approximations choose the offset and the scale, where only speed is at stake. Errors and
lengths are then computed exactly for the steps that result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ldpjax.exact.convolution import Floats
from ldpjax.exact.points import Points
from ldpjax.inference.walks import SampledWalk, log_mgf_limits, with_ends
from ldpjax.results import Status
from ldpjax.rules.score_map import Range

Groups = Sequence[tuple[float, Points]]
"""Under one hypothesis, each group's share and its mapped scores."""

_TILTS = np.geomspace(1e-3, 200, 48)
"""Per range of the map."""

# Rounding to a kth of a standard deviation costs 1/(12k²) of the information: 0.13% for the fine
# lattice, and 2% for the coarse one, which long walks take so that they have fewer states.
_FINE, _COARSE = 8, 2
_USUAL_STATES, _MOST_STATES, _USUAL_STEPS = 1024, 16_384, 128
_DRIFT_ERROR = 0.02


class Scheme(NamedTuple):
    """Steps are ``scale`` × (mapped score − ``offset``). ``limits`` are Wald's, in those units."""

    offset: float
    scale: float
    limits: Range


def _offsets(groups: Groups, bounds: Range, sign: int) -> Floats:
    """For each tilt, the offset that makes it the Cramér root of the worst plausible group."""
    low, high = bounds
    tilts = _TILTS / (high - low)
    each = [with_ends(points.thinned(8), low, high).oriented(sign) for _, points in groups]
    return np.maximum.accumulate(np.max([log_mgf_limits(p, tilts) / tilts for p in each], 0))


def _rounded_means(points: Points, offset: float, scales: Floats) -> Floats:
    """The mean of the rounded steps at each scale, in the units of the points."""
    ends = np.rint(scales[-1] * (points.values[[0, -1]] - offset))
    low, high = min(ends[0], 0), max(ends[1], 0)
    cuts = offset + (np.arange(low, high) + 0.5) / scales[:, None]
    above = np.append(np.cumsum(points.counts[::-1])[::-1], 0) / points.total
    return (low + above[np.searchsorted(points.values, cuts)].sum(1)) / scales


def plan(h0: Groups, h1: Groups, bounds: Range, nats: tuple[float, float]) -> Scheme | Status:
    """The steps that soonest gather that evidence against H0 and against H1; 0 for an alarm."""
    rising, falling = _offsets(h0, bounds, 1), _offsets(h1, bounds, -1)
    if not rising[0] < -falling[0]:
        return Status.NOT_SEPARATED
    extent = bounds[1] - bounds[0]
    offsets = np.linspace(rising[0], -falling[0], 202)[1:-1]
    upper = nats[0] * extent / np.interp(offsets, rising, _TILTS)
    lower = nats[1] * extent / np.interp(-offsets, falling, _TILTS)
    pooled = [Points.joined(points for _, points in groups) for groups in (h0, h1)]
    (mean0, std0), (mean1, std1) = (points.moments() for points in pooled)
    # A walk takes about its distance over its drift.
    time = _time(h1, upper, offsets, 1) + _time(h0, lower, offsets, -1)
    best = int(np.argmin(time))
    offset, width = float(offsets[best]), float(upper[best] + lower[best])

    std = max(min(std0, std1), _FINE * extent / _USUAL_STEPS)
    coarsest = min(_FINE / std, max(_COARSE / std, _USUAL_STATES / width))
    if coarsest * width > _MOST_STATES:
        return Status.TOO_MANY_STEPS
    # Rounding an atom moves the drift. Take the coarsest lattice that leaves both drifts alone.
    scales = np.geomspace(coarsest, min(8 * coarsest, _MOST_STATES / width), 256)
    errors = [
        np.abs(_rounded_means(points, offset, scales) / (mean - offset) - 1)
        for points, mean in zip(pooled, (mean0, mean1), strict=True)
    ]
    scale = float(scales[np.argmin(np.maximum(np.maximum(*errors), _DRIFT_ERROR))])
    return Scheme(offset, scale, (-scale * lower[best], scale * upper[best]))


def _time(groups: Groups, distance: Floats, offsets: Floats, sign: int) -> Floats:
    return distance * sum(w / (sign * (points.moments()[0] - offsets)) for w, points in groups)


def walks(groups: Groups, bounds: Range, sign: int) -> list[tuple[float, SampledWalk]]:
    """Each group's share and its walk on whole steps, turned over for the sign −1."""
    return [(share, SampledWalk(with_ends(p, *bounds).oriented(sign))) for share, p in groups]
