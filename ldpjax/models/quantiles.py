"""A law on the line, as a function of standard normal noise.

That function is F⁻¹(Φ(z)). Few distributions have an F⁻¹ that is right far out, and Φ(z) rounds to
1 long before the tails of interest, so it is tabulated from the density, in logs. A probability F
is held as its Laplace score, log 2F below the median and −log 2(1 − F) above it, which keeps the
digits of both tails.

Known parameters are tabulated by NumPy in float64. Traced ones go through the same formulas in JAX,
on nodes that stay fixed, so that a continuous law's draws are differentiable in them. Nodes lie
along the first axis of each array, and any further axes hold separate laws.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpy.typing import NDArray
from scipy import special

from ldpjax.models.distributions import laplace_score
from ldpjax.theory.lmgf import is_traced

MAX_TABLES = 256
_REACH, _PER_UNIT = 38, 100
"""Tables span ±38σ, where Φ leaves float64's range, in steps of σ/100."""
NEGLIGIBLE = -1000.0
"""The log of a mass beyond that reach. It stands in for log 0, whose gradient is NaN."""
_SPAN, _NODES = 88, 3 * 2**14
"""Nodes reach sinh(88) = 8e37 interquartile ranges, the limit of float32, for power-law tails."""
_LOST_MASS = 2e-3
_CONSECUTIVE, _MOST_CONSECUTIVE, _PER_E_FOLD = 2**14, 2**20, 1024


def _xp(array: Any) -> Any:
    return jnp if isinstance(array, jax.Array) else np


def _rows(table: jax.Array, z: jax.Array) -> jax.Array:
    """Where the table of each element of z starts, once the tables are flattened."""
    index = jnp.arange(table[..., 0].size).reshape(table.shape[:-1])
    return jnp.broadcast_to(index, z.shape) * table.shape[-1]


# Each lookup is jitted alone, so the sampler does not take its comparisons for the user's own.
@jax.jit
def _interpolate(table: jax.Array, z: jax.Array) -> jax.Array:
    position = jnp.clip(z, -_REACH, _REACH - 1) * _PER_UNIT
    cell = jnp.floor(position)
    index = _rows(table, z) + cell.astype(jnp.int32) + _REACH * _PER_UNIT
    left, right = jnp.ravel(table)[index], jnp.ravel(table)[index + 1]
    return left + (right - left) * (position - cell)


@jax.jit
def _count(edges: jax.Array, values: jax.Array, widths: jax.Array, z: jax.Array) -> jax.Array:
    """A cell holds ``widths`` consecutive counts, of which ``values`` is the last."""
    score, start, flat = laplace_score(jax.lax.stop_gradient(z)), _rows(edges, z), jnp.ravel(edges)

    def halve(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        middle = (low + high) // 2
        above = score > flat[middle]
        return jnp.where(above, jnp.minimum(middle + 1, high), low), jnp.where(above, high, middle)

    length = edges.shape[-1]
    cell = jax.lax.fori_loop(0, length.bit_length(), halve, (start, start + length - 1))[1]
    share = (flat[cell] - score) / (flat[cell] - flat[jnp.maximum(cell - 1, start)])
    width = jnp.ravel(widths)[cell]
    back = jnp.clip(jnp.floor(jnp.nan_to_num(share) * width), 0, width - 1)
    return jnp.ravel(values)[cell] - back.astype(values.dtype)


def _log_cumulative(terms: Any) -> Any:
    """Running sums in logs. Two short scans compile much sooner than ``lax.cumlogsumexp``."""
    if _xp(terms) is np:
        return np.logaddexp.accumulate(terms)

    def running(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The sum before each term, and with it."""
        start = jnp.full_like(x[0], 2 * NEGLIGIBLE)
        return jax.lax.scan(lambda s, y: (new := jnp.logaddexp(s, y), (s, new)), start, x)[1]

    side = math.isqrt(len(terms)) + 1
    square = jnp.resize(terms, (side, side, *terms.shape[1:]))
    within = jax.vmap(running)(square)[1]
    whole = jnp.logaddexp(running(within[:, -1])[0][:, None], within)
    return whole.reshape(-1, *terms.shape[1:])[: len(terms)]


def _laplace_scores(log_mass: Any) -> tuple[Any, Any]:
    """Of the mass up to each cell's end, and whether the masses add up to 1."""
    xp = _xp(log_mass)
    both = _log_cumulative(xp.stack([log_mass, log_mass[::-1]], axis=1))
    below, above = both[:, 0], both[::-1, 1]
    above = xp.concatenate([above[1:], xp.full_like(above[:1], NEGLIGIBLE)])
    shift = below[-1] - math.log(2)
    return xp.where(below < above, below - shift, shift - above), xp.abs(below[-1]) < _LOST_MASS


def _floored(log_mass: Any) -> Any:
    xp = _xp(log_mass)
    return xp.where(xp.isfinite(log_mass) & (log_mass > NEGLIGIBLE), log_mass, NEGLIGIBLE)


def _spans_a_gap(free: Any, table: Any) -> Any:
    """Whether a cell spans two modes, and so would spread their mass over the gap."""
    xp = _xp(table)
    widths, steps = xp.diff(free, axis=0), xp.diff(table, axis=0)
    rounding = xp.finfo(table.dtype).eps ** 0.5 * xp.abs(table[2:-3])
    distinct = xp.minimum(steps[:-4], steps[4:]) > rounding
    return (distinct & (widths[2:-2] > 1.5 * xp.maximum(widths[:-4], widths[4:]))).any(0)


def _if_valid(values: Any, right: Any) -> Any:
    """Tables along the last axis, for the device. Wrong ones are None, or NaN if traced."""
    if is_traced(right):
        return jnp.moveaxis(jnp.where(right, values, jnp.nan), 0, -1)
    return np.moveaxis(values, 0, -1).astype(jnp.result_type(float)) if np.all(right) else None


def nodes(center: Any, spread: Any) -> Any:
    """Points on the whole line that are fine near the centre, and geometric far from it."""
    v = np.linspace(-_SPAN, _SPAN, _NODES).reshape(-1, *[1] * np.ndim(center))
    return center + spread * np.sinh(v)


def continuous(
    free: Any, log_density: Any, onto: Callable[[Any], Any], log_ends: tuple[float, float]
) -> Partial | None:
    """z ↦ F⁻¹(Φ(z)), or None if the table misses or misplaces mass.

    Args:
        free: Increasing nodes on the real line.
        log_density: Their log density.
        onto: The increasing map from that line onto the support.
        log_ends: The log mass before the first node and after the last.
    """
    xp, log_density = _xp(log_density), _floored(log_density)
    # Exact for a density that is exponential across each cell.
    gap = xp.maximum(xp.abs(xp.diff(log_density, axis=0)), 1e-6)
    top = xp.maximum(log_density[1:], log_density[:-1])
    cells = _floored(top + xp.log(-xp.expm1(-gap) / gap * xp.diff(free, axis=0)))
    first, last = (xp.full_like(cells[:1], max(end, NEGLIGIBLE)) for end in log_ends)
    scores, whole = _laplace_scores(xp.concatenate([first, cells, last]))
    z = np.arange(-_REACH * _PER_UNIT, _REACH * _PER_UNIT + 1) / _PER_UNIT
    wanted = -np.sign(z) * (special.log_ndtr(-np.abs(z)) + math.log(2))
    look_up = xp.vectorize(lambda s, y: xp.interp(wanted, s, y), signature="(k),(k)->(m)")
    found = look_up(xp.moveaxis(scores[:-1], 0, -1), xp.moveaxis(free, 0, -1))
    found, limit = xp.moveaxis(found, -1, 0), float(np.finfo(jnp.result_type(float)).max) / 2
    table = xp.clip(onto(found), -limit, limit)
    table = _if_valid(table, whole & ~_spans_a_gap(found, table))
    return None if table is None else Partial(_interpolate, table)


def counts(center: Any, low: Any, high: Any, reach: float) -> Any:
    """The integers near the centre, then ever sparser ones, as far as ``reach`` from it."""
    xp, extent = _xp(center), math.inf if is_traced(low, high) else float(np.max(high - low))
    near = int(extent) + 1 if extent < _MOST_CONSECUTIVE else _CONSECUTIVE
    sparse = 0 if extent < near else int(_PER_E_FOLD * math.log(reach / near))
    side = np.append(np.arange(1, near), np.rint(near * np.exp(np.arange(sparse) / _PER_E_FOLD)))
    offsets = np.concatenate([-side[::-1], [0], side]).reshape(-1, *[1] * np.ndim(center))
    return xp.clip(center + offsets, low, high)


def discrete(values: Any, log_mass: Any, widths: Any, dtype: Any) -> Partial | None:
    """z ↦ F⁻¹(Φ(z)), or None if the table misses mass.

    Args:
        values: Increasing values.
        log_mass: Their log probabilities.
        widths: How many counts each value ends, since the one before: 0 if it is a repeat.
        dtype: That of a draw.
    """
    xp, log_mass = _xp(log_mass), _floored(log_mass)
    # Across skipped counts, the masses are taken to be a geometric series.
    safe = xp.maximum(widths, 1)
    rise = xp.diff(log_mass, axis=0, prepend=log_mass[:1]) / safe
    size = xp.maximum(xp.abs(rise), 1e-30)
    top = log_mass + xp.maximum(-rise, 0) * (safe - 1)
    cells = top + xp.log(xp.expm1(-size * safe) / xp.expm1(-size))
    cells = xp.where(widths > 0, cells, NEGLIGIBLE)
    if xp is np:
        used = np.flatnonzero((cells > -(_REACH**2) / 2).reshape(len(cells), -1).any(1))
        if not used.size:
            return None
        values, cells, safe = (x[used[0] : used[-1] + 1] for x in (values, cells, safe))
    scores, whole = _laplace_scores(cells)
    if (last := _if_valid(values, whole)) is None:
        return None
    last = last if is_traced(last) else np.moveaxis(values, 0, -1).astype(dtype)
    return Partial(_count, _if_valid(scores, whole), last, _if_valid(safe, whole))


def widths_of(values: Any) -> Any:
    """The ``widths`` of increasing counts."""
    return _xp(values).diff(values, axis=0, prepend=values[:1] - 1)


@jax.jit(static_argnums=2)
def _log_density(model: Any, free: jax.Array, bijection: Any) -> jax.Array:
    if bijection is None:
        return jnp.where(model.support(free), model.log_prob(free), -jnp.inf)
    transform = bijection(model.support)
    x = transform(free)
    return model.log_prob(x) + transform.log_abs_det_jacobian(free, x)


@jax.jit(static_argnums=2)
def _onto_support(model: Any, free: jax.Array, bijection: Any) -> jax.Array:
    return bijection(model.support)(free)


def _evaluate(fn: Any, model: Any, points: Any, bijection: Any) -> Any:
    """Points at which ``fn`` is not finite are left out of the gradient, which they would spoil."""
    if not is_traced(model):
        with jax.enable_x64(True):
            return np.asarray(fn(model, points, bijection))
    fixed = fn(*jax.lax.stop_gradient((model, points)), bijection)
    usable = jnp.abs(fixed) < (-NEGLIGIBLE if fn is _log_density else 1e30)
    safe = jnp.where(usable, points, points[len(points) // 2])
    return jnp.where(usable, fn(model, safe, bijection), fixed)


def decoder(model: Any, numpyro: Any, draws: NDArray[Any] | jax.Array) -> Partial | None:
    """z ↦ F⁻¹(Φ(z)) for a NumPyro law of independent elements. ``draws`` say where to look.

    It is None if the table misses or misplaces mass. With traced parameters its values are NaN.
    """
    xp: Any = jnp if is_traced(model) else np
    untraced = contextlib.nullcontext() if xp is jnp else jax.core.eval_context()
    with untraced, np.errstate(all="ignore"):
        if model.support.is_discrete:
            ends = [getattr(model.support, f"{end}_bound", None) for end in ("lower", "upper")]
            boolean = model.support is numpyro.constraints.boolean
            low = 0 if ends[0] is None else ends[0]
            high = (1 if boolean else 2**30) if ends[1] is None else ends[1]
            center = xp.rint(xp.median(xp.asarray(draws, float), axis=0))
            values = jax.lax.stop_gradient(counts(center, low, high, 2**30))
            log_mass = _evaluate(_log_density, model, values.astype(int), None)
            return discrete(values, log_mass, widths_of(values), draws.dtype)
        free = xp.asarray(numpyro.biject_to(model.support).inv(draws), float)
        low, center, high = xp.quantile(xp.nan_to_num(free), xp.array([0.25, 0.5, 0.75]), axis=0)
        free = xp.nan_to_num(jax.lax.stop_gradient(nodes(center, high - low)))
        return continuous(
            free,
            _evaluate(_log_density, model, free, numpyro.biject_to),
            lambda y: _evaluate(_onto_support, model, y, numpyro.biject_to),
            (-math.inf, -math.inf),
        )
