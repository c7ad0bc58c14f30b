"""A walk with whole steps between two limits: a finite Markov chain, solved exactly.

The matrix I − K is banded and diagonally dominant, and its inverse has no negative entry, so
elimination keeps the relative accuracy of small chances down to where floats underflow. Each answer
comes with its derivative in the weight of each step, which is what intervals are built from.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_banded
from scipy.optimize import brentq
from scipy.sparse import dia_array
from scipy.special import exprel

from ldpjax.exact.convolution import Floats

Steps = NDArray[np.int64]
"""Distinct whole numbers in increasing order, not all 0."""

_UNDERFLOW = 1e-290
"""A smaller chance counts as 0, since dividing by it could overflow. No target is near it."""

_ROUNDING = np.finfo(float).eps


class LogValue(NamedTuple):
    """The log of a chance or a mean time, and its derivative in each step's weight."""

    log: float
    influence: Floats


def _solve(steps: Steps, weights: Floats, sides: Floats) -> Floats:
    """(I − K)⁻¹ times the columns of ``sides``."""
    size = len(sides)
    if -steps[0] > steps[-1]:  # Elimination is cheap when the band is narrow below the diagonal.
        return _solve(-steps[::-1], weights[::-1], sides[::-1])[::-1]
    inside = np.abs(steps) < size
    falls, rises = (min(max(int(end), 0), size - 1) for end in (-steps[0], steps[-1]))
    band = np.zeros(falls + rises + 1)
    band[rises - steps[inside]] = -weights[inside]
    band[rises] = weights[steps != 0].sum()
    bands = np.broadcast_to(band[:, None], (band.size, size))
    return solve_banded((falls, rises), bands, sides, check_finite=False)


def _reaching(steps: Steps, weights: Floats, distances: Steps) -> Floats:
    """The chance that one step is at least each distance."""
    return np.append(np.cumsum(weights[::-1])[::-1], 0.0)[np.searchsorted(steps, distances)]


def _far_influence(steps: Steps, weights: Floats, upper: int) -> Floats:
    """The influence for a chance that underflows, from its form exp(−t·upper), E exp(t s) = 1.

    Other plausible weights may make the chance large, and its upper limit needs this to find them.
    """

    def gap(t: float) -> float:
        return float(weights @ (steps * exprel(t * steps)))

    most = -math.log(_UNDERFLOW) / max(steps[-1], 1)
    if not gap(0) < 0 < gap(most):
        return 1.0 * (steps == steps[-1])
    tilted = np.exp(brentq(gap, 0, most) * steps)
    return upper * tilted / (weights @ (steps * tilted))


def exit_up(steps: Steps, weights: Floats, lower: int, upper: int) -> tuple[LogValue, LogValue]:
    """From 0, the chance of reaching ``upper`` before ``lower``, and the mean time to either."""
    states = np.arange(lower + 1, upper)
    sides = [_reaching(steps, weights, upper - states), np.ones(states.size), states[::-1] == 0]
    up, time, visits = _solve(steps, weights, np.transpose(sides)).T
    # A Toeplitz matrix read backward is its transpose, so the last column is the row of the start.
    visits, reach = visits[::-1], min(int(np.abs(steps).max()), states.size)

    def at_start(values: Floats, above: float) -> LogValue:
        if not (value := values[-lower - 1]) > _UNDERFLOW:
            return LogValue(-math.inf, _far_influence(steps, weights, upper))
        landed = np.concatenate([np.zeros(reach), values, np.full(reach, above)]) / value
        after = np.correlate(landed, visits)
        return LogValue(math.log(value), after[np.clip(steps, -reach, reach) + reach])

    return at_start(up, 1.0), at_start(time, 0.0)


def run_length(steps: Steps, weights: Floats, threshold: int) -> LogValue:
    """The mean time until W ← max(0, W + s) reaches the threshold, by Page's renewal argument."""
    up, time = exit_up(steps, weights, -1, threshold)
    return LogValue(time.log - up.log, time.influence - up.influence)


def truncated(
    steps: Steps, weights: Floats, lower: int, upper: int, n: int, final: float
) -> tuple[float, float]:
    """The log chance of ending high, and the mean length, of a walk that stops after n steps.

    It ends high at ``upper``, or if it is still inside after n steps and its sum is over ``final``.
    """
    states = np.arange(lower + 1, upper)
    diagonals = np.broadcast_to(weights[:, None], (weights.size, states.size))
    moves = dia_array((diagonals.copy(), -steps), (states.size, states.size))
    mass, visits = 1.0 * (states == 0), np.zeros(states.size)
    leaving = _reaching(steps, weights, upper - states)
    for _ in range(n):
        visits += mass
        mass = moves @ mass
        # Few rows give an n far beyond the mean length. What is left then is lost in rounding.
        if mass.sum() <= _ROUNDING * (visits @ leaving):
            break
    high = visits @ leaving + mass[states > final].sum()
    return math.log(high) if high > 0 else -math.inf, float(visits.sum())
