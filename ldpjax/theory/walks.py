"""Where a random walk leaves an interval, and how long a CUSUM runs.

The walk is Wald's sequential test. A CUSUM repeats the walk on (0, h) until it leaves by the top,
so its mean run length is that walk's mean length over its chance of leaving by the top (Page).
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ldpjax.theory.lattice import common_denominator
from ldpjax.theory.lmgf import Lmgf, as_float, is_traced, over_lanes
from ldpjax.theory.special import log_exprel
from ldpjax.theory.walk_grid import STEP_ROUNDING, Steps, check_steps, cramer_root, exits, steps_of

_WALK_CELLS, _CUSUM_CELLS = 1024, 512

_SPACINGS = (1 / 64, 1 / 16, 1 / 8, 1 / 4, 1.0)
"""A CUSUM's grids, in standard deviations of a step. No grid depends on the threshold, so any
number of thresholds share one solution, under ``vmap`` too."""

_MOST_PARTS = 128
"""A lattice is sought down to this fraction of the shortest step, and of the steps' spread."""

_NEGLIGIBLE = 1e-4
"""The share of a step's mean square that long steps may hold, where the renewal form is used."""


class WalkExit(NamedTuple):
    """The logs of a walk's chances of ending at each limit, and its mean number of steps."""

    log_up: jax.Array
    log_down: jax.Array
    mean_steps: jax.Array


def _log(x: jax.Array) -> jax.Array:
    """With a finite gradient at 0."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1.0, x)))


def _with_lattice(lmgf: Lmgf) -> Lmgf:
    """The LMGF with the lattice of its own points, if its span gives none.

    Quadratures and traced scores have no span, and ``empirical_lmgf`` ignores a fine one, which
    hardly moves a tail. It does matter to a walk, which ends when its sum equals a limit.
    """
    steps = jax.lax.stop_gradient(steps_of(lmgf))
    sizes = jnp.where(steps.log_weights > -jnp.inf, jnp.abs(steps.x), 0.0)
    finest = steps.spread / _MOST_PARTS
    shortest = sizes.min(where=sizes > finest, initial=jnp.inf)
    ratios = sizes / shortest
    count, found = common_denominator(ratios, STEP_ROUNDING * (1 + ratios), _MOST_PARTS)
    found &= (steps.unit == 0) & (shortest < jnp.inf) & (shortest / count > finest)
    unit = sizes.sum() / jnp.maximum(jnp.rint(count * ratios).sum(), 1)
    return dataclasses.replace(lmgf, span=jnp.where(found, unit, lmgf.span))


def _upward(
    steps: Steps, root: jax.Array, upper: jax.Array, spacing: jax.Array, size: jax.Array, cells: int
) -> tuple[jax.Array, jax.Array]:
    """The log chance of leaving by the top, and the mean length if the root is not positive.

    Both are sums over the lowest state that the walk reaches.
    """
    tilt, place = jnp.maximum(root, 0), upper / spacing - 0.5
    near = jnp.clip(jnp.floor(jax.lax.stop_gradient(place)), 0, jnp.maximum(size - 2, 0))
    found = exits(steps, spacing, tilt, cells, near.astype(int) + jnp.arange(2))
    descent = found.descent[:, 0] + (place - near) * jnp.diff(found.descent)[:, 0]
    # Given a descent to state k, only what the lowest state adds is counted.
    up, time = (jnp.sum(descent * x, where=jnp.arange(cells) < size) for x in found[:2])
    return _log(up) - tilt * (upper + spacing / 2), time


@jax.jit
def _walk_exit(lmgf: Lmgf, lower: jax.Array, upper: jax.Array) -> WalkExit:
    whole = steps_of(_with_lattice(lmgf))

    def one(lower: jax.Array, upper: jax.Array) -> WalkExit:
        valid = (lower < 0) & (upper > 0) & jnp.isfinite(upper - lower)
        limits = whole.snapped(jnp.where(valid, jnp.stack([upper, -lower]), whole.spread))
        width = limits.sum()
        steps = whole.clipped(2 * jax.lax.stop_gradient(width))
        root = cramer_root(steps)[0]
        exact = width < (_WALK_CELLS + 0.5) * steps.unit
        states = jnp.rint(width / jnp.where(exact, steps.unit, 1.0))

        def on_grid(cells: int) -> jax.Array:
            spacing = jnp.where(exact, steps.unit, width / cells)
            size = jnp.where(exact, states, cells)
            logs, times = jax.vmap(
                lambda sign, limit: _upward(
                    steps._replace(x=sign * steps.x), sign * root, limit, spacing, size, cells
                )
            )(as_float([1, -1]), limits)
            return jnp.append(logs, jnp.where(root > 0, times[1], times[0]))

        # The grid's error goes as the square of its spacing, so Richardson's rule removes it.
        fine, coarse = on_grid(_WALK_CELLS), on_grid(_WALK_CELLS // 2)
        refined = ~exact & jnp.isfinite(fine + coarse)
        found = fine + (jnp.where(refined, fine, 0) - jnp.where(refined, coarse, 0)) / 3
        found = jnp.append(found[:2] - jax.nn.logsumexp(found[:2]), found[2])
        resolved = exact | (width <= _WALK_CELLS / 2 * steps.spread)
        return WalkExit(*jnp.where(valid & resolved, found, jnp.nan))

    return over_lanes(one, lmgf, lower, upper)


def walk_exit(lmgf: Lmgf, lower: ArrayLike, upper: ArrayLike) -> WalkExit:
    """How a walk from 0 ends, at S ≥ upper or S ≤ lower. For ``jit``, ``vmap`` and ``grad``.

    The chance of leaving by the top solves u(x) = P(x + s ≥ upper) + E[u(x + s); inside]. It is
    exact where the walk stays on a lattice with at most 1,024 values between the limits. Other
    walks go on a grid, and are NaN if the limits are over 512 standard deviations apart.

    Args:
        lmgf: The law of a step, from ``empirical_lmgf`` or ``quadrature_lmgf``.
        lower: Negative and finite. It broadcasts with ``upper``.
        upper: Positive and finite.

    Example:
        >>> import ldpjax as ldp
        >>> steps = ldp.quadrature_lmgf(lambda x: x, ldp.models.Normal(-0.5, 1))
        >>> round(float(ldp.walk_exit(steps, -9, 20).log_up), 2)
        -20.58
    """
    check_steps(lmgf)
    _check_limit("lower", lower, -1)
    _check_limit("upper", upper, 1)
    return _walk_exit(lmgf, as_float(lower), as_float(upper))


def _check_limit(name: str, limit: ArrayLike, sign: int) -> None:
    if is_traced(limit):
        return
    values = np.asarray(limit, float)
    if (bad := ~((sign * values > 0) & np.isfinite(values))).any():
        way = "positive" if sign > 0 else "negative"
        raise ValueError(f"{name} must be {way} and finite; got {values[bad].flat[0]:g}")


def _renewal(
    steps: Steps, root: jax.Array, logs: jax.Array, back: jax.Array, ahead: jax.Array
) -> jax.Array:
    """The log run length ``ahead`` of a threshold, from ``logs`` at it and ``back`` behind it.

    Far from 0 the run length is A exp(root·h) + h/μ + C, and the two values fix A and C.
    """
    log_ratio = log_exprel(root * ahead) - log_exprel(-root * back)
    # Everything is divided by the growth, which may overflow.
    log_growth = jax.lax.stop_gradient(jnp.maximum(log_ratio, 0))
    ratio, rest = jnp.exp(log_ratio - log_growth), jnp.exp(-log_growth)
    # (1 − ratio)/μ is 0/0 without drift. There μ = −root·E[s²]/2, to first order.
    flat = jnp.abs(root) * (ahead + back) < jnp.finfo(root.dtype).eps ** (1 / 3)
    square = jnp.sum(jnp.exp(steps.log_weights) * steps.x**2)
    series = (ahead + back) / square * (1 + root * (2 * ahead + back) / 6) * rest
    drift = jnp.where(flat, series, (rest - ratio) / jnp.where(flat, 1.0, steps.mean))
    gain = -jnp.expm1(logs[1] - logs[0]) / back * ratio + drift * jnp.exp(-logs[0])
    return logs[0] + log_growth + jnp.log(rest + ahead * gain)


def log_run_lengths(lmgf: Lmgf) -> Callable[[jax.Array], jax.Array]:
    """Solve a CUSUM once, and return its log run length as a cheap function of the threshold."""
    cells, whole = _CUSUM_CELLS, steps_of(lmgf)
    steps = whole.clipped(cells * jnp.maximum(_SPACINGS[-1] * whole.spread, whole.unit))
    root, crosses = cramer_root(steps)
    tilt = jnp.maximum(root, 0)
    # A grid must also resolve exp(tilt·s), which changes on the scale of 2/tilt for normal steps.
    scale = steps.spread / jnp.maximum(jax.lax.stop_gradient(tilt) * steps.spread / 2, 1)
    spacings = scale * as_float(_SPACINGS)
    multiples = jnp.maximum(jnp.floor(spacings / jnp.where(steps.unit > 0, steps.unit, 1.0)), 1)
    spacings = jnp.where(steps.unit > 0, multiples * steps.unit, spacings)
    found = jax.vmap(lambda d: exits(steps, d, tilt, cells, jnp.zeros(0, int)))(spacings)
    never = ~jnp.any((steps.x > 0) & (steps.log_weights > -jnp.inf))
    tables = jnp.log(jnp.where(never, 1.0, found.time) / jnp.where(never, 1.0, found.up))
    tables += tilt * spacings[:, None] * jnp.arange(1, cells + 1)

    # The first grid, after the finest, that is long beside the steps may be continued by renewal.
    ends = (cells - 0.5) * spacings
    squares = jnp.exp(steps.log_weights + tilt * jnp.maximum(steps.x, 0)) * steps.x**2
    long = jnp.sum(squares * (jnp.abs(steps.x) > ends[:, None] / 2), 1)
    settled = (long <= _NEGLIGIBLE * squares.sum()).at[0].set(False)
    coarsest = jnp.where(settled.any(), jnp.argmax(settled), len(_SPACINGS) - 1)
    # Steps that never fall have no root, and leave no exponential term.
    decay = jnp.where(crosses, root, -1 / spacings[0])

    def at(threshold: jax.Array) -> jax.Array:
        valid = (threshold > 0) & jnp.isfinite(threshold)
        h = steps.snapped(jnp.where(valid, threshold, scale))
        level = jnp.minimum(jnp.sum(h[..., None] > ends, -1), coarsest)
        spacing, inside = spacings[level], h <= ends[level]
        place = h / spacing - 0.5
        below = jnp.clip(jnp.floor(jax.lax.stop_gradient(place)), 0, cells - 2).astype(int)
        low, high = tables[level, below], tables[level, below + 1]
        logs, back = tables[coarsest, jnp.array([-1, -1 - cells // 4])], cells // 4 * spacing
        beyond = _renewal(steps, decay, logs, back, jnp.maximum(h - ends[level], 0))
        value = jnp.where(inside, low + (place - below) * (high - low), beyond)
        value = jnp.where(inside | settled.any(), value, jnp.nan)
        return jnp.where(valid, jnp.where(never, math.inf, value), jnp.nan)

    return at


@jax.jit
def _log_run_length(lmgf: Lmgf, threshold: jax.Array) -> jax.Array:
    return log_run_lengths(_with_lattice(lmgf))(threshold)


def log_run_length(lmgf: Lmgf, threshold: ArrayLike) -> jax.Array:
    """The log of the mean time until W ← max(0, W + s), from 0, reaches the threshold.

    With steps from H0 that is the time to a false alarm, and with steps from H1 the delay. It is
    for ``jit``, ``vmap`` and ``grad``, and many thresholds cost little more than one. It is NaN
    where the threshold is over 512 standard deviations and single steps still reach a good part of
    it.

    Args:
        lmgf: The law of a step, from ``empirical_lmgf`` or ``quadrature_lmgf``.
        threshold: Positive and finite, of any shape.

    Example:
        >>> import jax.numpy as jnp, ldpjax as ldp
        >>> steps = ldp.quadrature_lmgf(lambda x: x, ldp.models.Normal(-0.5, 1))
        >>> round(float(jnp.exp(ldp.log_run_length(steps, 4.0))))
        335
    """
    check_steps(lmgf)
    _check_limit("threshold", threshold, 1)
    return _log_run_length(lmgf, as_float(threshold))
