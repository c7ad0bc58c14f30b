"""A NumPyro distribution of independent elements, as a function of standard normal noise.

That function is F⁻¹(Φ(z)). Few distributions have F⁻¹, and Φ(z) rounds to 1 long before the tails
of interest, so it is tabulated once from the density, in float64 and in logs.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpy.typing import NDArray
from scipy.special import exprel, ndtri_exp

MAX_TABLES = 256
_REACH, _PER_UNIT = 38, 100
_NODES = 2**15
_MAX_COUNTS = 2**17


def _rows(table: jax.Array, z: jax.Array) -> jax.Array:
    """Which table belongs to each element of z."""
    return jnp.broadcast_to(jnp.arange(table[..., 0].size).reshape(table.shape[:-1]), z.shape)


def _interpolate(table: jax.Array, z: jax.Array) -> jax.Array:
    position = jnp.clip(z, -_REACH, _REACH - 1) * _PER_UNIT
    cell = jnp.floor(position)
    index = _rows(table, z) * table.shape[-1] + cell.astype(jnp.int32) + _REACH * _PER_UNIT
    left, right = jnp.ravel(table)[index], jnp.ravel(table)[index + 1]
    return left + (right - left) * (position - cell)


def _count(edges: jax.Array, first: jax.Array, z: jax.Array) -> jax.Array:
    tables = jnp.asarray(edges).reshape(-1, edges.shape[-1])

    def halve(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        middle = (low + high) // 2
        above = z > tables[_rows(edges, z), middle]
        return jnp.where(above, middle + 1, low), jnp.where(above, high, middle)

    start = jnp.zeros(z.shape, jnp.int32)
    steps = edges.shape[-1].bit_length()
    return first + jax.lax.fori_loop(0, steps, halve, (start, start + edges.shape[-1] - 1))[1]


def _normal_scores(log_mass: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Φ⁻¹ of the mass up to each cell's end, along axis 0; None unless the masses add up to 1."""
    below = np.logaddexp.accumulate(log_mass)
    above = np.logaddexp.accumulate(log_mass[::-1])[::-1]
    above = np.concatenate([above[1:], np.full_like(above[:1], -np.inf)])
    total = below[-1]
    if not np.all(np.abs(total) < 2e-3):
        return None
    return np.sign(above - below) * ndtri_exp(np.minimum(below, above) - total)


def _evaluate(model: Any, bijection: Any, free: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    with jax.enable_x64(True):
        x, log_density = map(np.asarray, _log_density(model, free, bijection))
    return x, np.where(np.isfinite(log_density), log_density, -np.inf)


@jax.jit(static_argnums=2)
def _log_density(model: Any, free: jax.Array, bijection: Any) -> tuple[jax.Array, jax.Array]:
    if bijection is None:
        return free, jnp.where(model.support(free), model.log_prob(free), -jnp.inf)
    transform = bijection(model.support)
    x = transform(free)
    return x, model.log_prob(x) + transform.log_abs_det_jacobian(free, x)


def _bridges_a_valley(row: NDArray[np.float64]) -> bool:
    """Whether a cell leaps between two modes, and so would spread their mass over the gap."""
    widths = np.diff(row)
    left, middle, right = widths[:-4], widths[2:-2], widths[4:]
    distinct = np.minimum(left, right) > 1e-9 * np.abs(row[2:-3])
    return bool(np.any(distinct & (middle > 1.5 * np.maximum(left, right))))


def _continuous(model: Any, numpyro: Any, draws: NDArray[Any]) -> Partial | None:
    free = np.asarray(numpyro.biject_to(model.support).inv(draws), np.float64)
    low, center, high = np.quantile(np.nan_to_num(free), [0.25, 0.5, 0.75], axis=0)
    v = np.linspace(-60, 60, _NODES).reshape(-1, *[1] * center.ndim)
    x, log_density = _evaluate(model, numpyro.biject_to, center + (high - low) * np.sinh(v))
    with np.errstate(divide="ignore", invalid="ignore"):
        log_density = log_density + np.log((high - low) * np.cosh(v) * (v[1] - v[0]))
        gap = np.nan_to_num(np.abs(np.diff(log_density, axis=0)), nan=np.inf, posinf=np.inf)
        # Exact for a density that is exponential across each cell.
        cells = np.maximum(log_density[1:], log_density[:-1]) + np.log(exprel(-gap))
    scores = _normal_scores(cells)
    if scores is None:
        return None
    grid = np.arange(-_REACH * _PER_UNIT, _REACH * _PER_UNIT + 1) / _PER_UNIT
    dtype = jnp.result_type(float)
    limit = np.finfo(dtype).max / 2
    table = np.empty(center.shape + grid.shape, dtype)
    for index in np.ndindex(center.shape):
        z, values = scores[:, *index], np.clip(x[1:, *index], -limit, limit)
        table[index] = row = np.interp(grid, z[np.isfinite(z)], values[np.isfinite(z)])
        if _bridges_a_valley(row):
            return None
    return Partial(_interpolate, table)


def _discrete(model: Any, draws: NDArray[Any]) -> Partial | None:
    first = np.broadcast_to(getattr(model.support, "lower_bound", 0), draws.shape[1:]).astype(int)
    length = 1024
    while length <= _MAX_COUNTS:
        values = np.add.outer(np.arange(length), first)
        log_mass = _evaluate(model, None, values)[1]
        scores = _normal_scores(log_mass)
        if scores is not None and np.all(log_mass[-1] < -(_REACH**2) / 2):
            edges = np.moveaxis(scores, 0, -1).astype(jnp.result_type(float))
            return Partial(_count, edges, first.astype(draws.dtype))
        length *= 8
    return None


def decoder(model: Any, numpyro: Any, draws: NDArray[Any]) -> Partial | None:
    """z ↦ F⁻¹(Φ(z)), or None if the table misses or misplaces mass. ``draws`` say where to look."""
    if model.support.is_discrete:
        return _discrete(model, draws)
    return _continuous(model, numpyro, draws)
