"""A random walk as a Markov chain on a grid, solved for every width at once.

Each step is shared between the two grid points beside it, so that the total mass and E exp(t s)
stay as they were. With t the Cramér root, φ(t) = 0, the chance of a far exit then keeps its exact
decay exp(−t·distance), and the grid moves only the constant in front of it. The chain is solved
under that tilt, where the constant is the unknown and is of order 1.

Between two limits, the chain's matrix I − K is Toeplitz, so Levinson's recursion solves it for each
width in turn. It adds only positive terms here, and so small chances keep their digits.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.theory.empirical import point_kernel
from ldpjax.theory.lattice import common_denominator
from ldpjax.theory.lmgf import Lmgf, Mirror, as_float, is_traced
from ldpjax.theory.roots import find_root
from ldpjax.theory.special import log_exprel

_LARGEST_DENOMINATOR = 100
"""The lattice of a walk is sought down to this fraction of the steps' own span."""

STEP_ROUNDING = 1e-6
"""A step's relative error: it may have been rounded to float32, whatever the mode is now."""


class Steps(NamedTuple):
    """The law of one step.

    Attributes:
        x, log_weights: Its points, shape (k,).
        unit: The spacing of the values that the walk can take, or 0 if they are dense.
    """

    x: jax.Array
    log_weights: jax.Array
    unit: jax.Array

    @property
    def mean(self) -> jax.Array:
        return jnp.sum(jnp.exp(self.log_weights) * self.x)

    @property
    def spread(self) -> jax.Array:
        """The standard deviation, or the size of a step that never varies. It only sets grids."""
        variance = jnp.sum(jnp.exp(self.log_weights) * (self.x - self.mean) ** 2)
        size = jnp.maximum(jnp.sqrt(variance), jnp.abs(self.mean) / 16)
        return jax.lax.stop_gradient(jnp.where(size > 0, size, 1.0))

    def clipped(self, reach: jax.Array) -> Steps:
        """A step that crosses the whole interval ends the walk, however much longer it is."""
        return self._replace(x=jnp.clip(self.x, -reach, reach))

    def snapped(self, limit: jax.Array) -> jax.Array:
        """A limit that ends the walk when reached, moved halfway between two lattice values."""
        unit = jnp.where(self.unit > 0, self.unit, 1.0)
        cells = jnp.ceil(limit / unit * (1 - 64 * jnp.finfo(limit.dtype).eps))
        return jnp.where(self.unit > 0, (cells - 0.5) * unit, limit)


def check_steps(lmgf: Lmgf) -> None:
    """Refuse an LMGF that is not the point set of one observation's score."""
    kernel = lmgf.kernel
    while isinstance(kernel, Mirror):
        kernel = kernel.kernel
    if kernel is not point_kernel or (not is_traced(lmgf.n) and np.asarray(lmgf.n) > 1):
        raise ValueError(
            "a walk needs the law of one step, from empirical_lmgf or quadrature_lmgf; a formula, "
            "a scaled LMGF or a sampled one does not give it"
        )


def steps_of(lmgf: Lmgf) -> Steps:
    """The points of an LMGF. Steps of ±1 have a span of 2, yet their sums have a unit of 1."""
    (x, log_weights, _), kernel = lmgf.args, lmgf.kernel
    while isinstance(kernel, Mirror):
        x, kernel = -x, kernel.kernel
    x = lmgf.center + lmgf.scale * x
    span, offset = jax.lax.stop_gradient((as_float(lmgf.span), x[jnp.argmax(log_weights)]))
    ratio = offset[None] / jnp.where(span > 0, span, 1.0)
    parts, found = common_denominator(ratio, STEP_ROUNDING * (1 + abs(ratio)), _LARGEST_DENOMINATOR)
    return Steps(x, log_weights, jnp.where(found, span / parts, 0.0))


def cramer_root(steps: Steps) -> tuple[jax.Array, jax.Array]:
    """The t with φ(t)/t = 0, and whether there is one, which takes steps of both signs.

    It is positive under a falling drift. The equation is E[s (e^(ts) − 1)/(ts)] = 0, with the rises
    and the falls summed apart in logs, which is smooth through a drift of 0.
    """
    x, real = steps.x, steps.log_weights > -jnp.inf
    rises, falls = real & (x > 0), real & (x < 0)
    exists = rises.any() & falls.any()
    moves = (rises | falls) & exists
    log_sizes = jnp.where(moves, steps.log_weights + jnp.log(jnp.abs(jnp.where(moves, x, 1.0))), 0)
    sides = jnp.stack([rises, falls]) | ~exists

    def gap(t: jax.Array) -> jax.Array:
        up, down = jax.nn.logsumexp(log_sizes + log_exprel(t * x), 1, where=sides)
        return jnp.where(exists, up - down, t)

    def with_slope(t: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.jvp(gap, (t,), (jnp.ones_like(t),))

    noise = 16 * jnp.finfo(x.dtype).eps
    return find_root(with_slope, 0.0, (-jnp.inf, jnp.inf), 1 / steps.spread, noise).x, exists


class Exits(NamedTuple):
    """For chains of 1, 2, … states that start in their lowest. States count down from the top.

    Attributes:
        up: The chance of leaving by the top, times exp(tilt × the distance to the first point
            outside).
        time: The mean number of steps.
        descent: From each state asked for, the tilted chance that the walk reaches the lowest state
            before it leaves; shape (cells, starts).
    """

    up: jax.Array
    time: jax.Array
    descent: jax.Array


def _binned(steps: Steps, spacing: jax.Array, tilt: jax.Array, cells: int) -> jax.Array:
    """The tilted mass of a step of −cells, …, cells grid points."""
    places = jnp.clip(steps.x / spacing, -cells, cells)
    below = jnp.minimum(jnp.floor(jax.lax.stop_gradient(places)), cells - 1)
    part, rate = places - below, tilt * spacing
    share = part * jnp.exp(log_exprel(rate * part) - log_exprel(rate))
    index, mass = below.astype(int) + cells, jnp.zeros(2 * cells + 1, places.dtype)
    mass = mass.at[index].add(jnp.exp(steps.log_weights + rate * below) * (1 - share))
    return mass.at[index + 1].add(jnp.exp(steps.log_weights + rate * (below + 1)) * share)


def exits(
    steps: Steps, spacing: jax.Array, tilt: jax.Array, cells: int, starts: jax.Array
) -> Exits:
    """Solve the chains of up to ``cells`` states. The tilt is the Cramér root, or 0."""
    mass = _binned(steps, spacing, tilt, cells)
    rises, falls, fading = mass[cells + 1 :], mass[:cells][::-1], jnp.exp(-tilt * spacing)
    # From state j, the tilted chance of leaving by the top at once.
    _, leaps = jax.lax.scan(lambda s, m: (m + fading * s,) * 2, 0 * fading, rises, reverse=True)
    decay = jnp.exp(-tilt * spacing * jnp.arange(cells))
    # Reversed and padded, so that a slice pairs entry i of a column with entry k − i of these.
    sliding = jnp.pad(jnp.stack([rises, leaps])[:, ::-1], ((0, 0), (0, cells)))

    def widen(columns: tuple[jax.Array, jax.Array], k: jax.Array) -> tuple[tuple, Exits]:
        """``first`` and ``last`` are those columns of (I − K)⁻¹ for k + 1 states."""
        first, last = columns
        window = jax.lax.dynamic_slice_in_dim(sliding, cells - 1 - k, cells, 1)
        rise, up = jnp.sum(window * first, 1)
        fall = jnp.sum(falls * last)
        found = Exits(up, jnp.sum(decay * first), last[starts] / first[0])
        last, kept = jnp.pad(last[:-1], (1, 0)), 1 - rise * fall
        return ((first + rise * last) / kept, (last + fall * first) / kept), found

    one = jnp.zeros_like(decay).at[0].set(1 / (1 - mass[cells]))
    # Only the two columns are stored for the gradient; the rest is cheaper to compute again.
    return jax.lax.scan(jax.checkpoint(widen, prevent_cse=False), (one, one), jnp.arange(cells))[1]
