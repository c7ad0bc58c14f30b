"""Random numbers whose far tails are right.

A float32 uniform has 23 random bits, so a normal made from it never passes 5.5σ, and nothing rarer
than 1e-7 has its true frequency. Here the few numbers that fall far out take 64 bits, which reaches
1e-19. The bits and the quantile functions are JAX's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

_FAR = 2.0**-17
"""Beyond this two-sided tail, a float32 near 1 resolves probabilities to worse than 0.4%."""


def unit(bits: jax.Array, dtype: Any, fraction: Any = 0.5) -> jax.Array:
    """32 bits, and a fraction of the last, as a number in (0, 1] that is finest near 0."""
    return (bits.astype(dtype) + fraction) * 2.0**-32


def _folded(bits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For the uniform u that the bits begin, whether u > 1/2, and the bits of min(u, 1 − u)."""
    above = bits >> 31 == 1
    return above, jnp.where(above, ~bits, bits)


def bulk_normal(bits: jax.Array, dtype: Any) -> jax.Array:
    """Standard normals that reach 5.3σ, which is enough for a proposal."""
    above, rest = _folded(bits)
    inner = jnp.minimum(1 - 2 * unit(rest, dtype), 1 - jnp.finfo(dtype).eps)
    return jnp.where(above, 1, -1) * 2**0.5 * jax.lax.erf_inv(inner)


def far_normal(bits: jax.Array, more: Callable[[], jax.Array], dtype: Any) -> jax.Array:
    """Standard normals that reach 9σ. ``more`` gives further bits, and is seldom called."""

    def refined(z: jax.Array) -> jax.Array:
        above, rest = _folded(bits)
        tail = unit(rest, dtype, unit(more(), dtype))
        return jnp.where(2 * tail < _FAR, jnp.where(above, -1, 1) * ndtri(tail), z)

    needed = 2 * unit(_folded(bits)[1].min(initial=jnp.uint32(2**31)), dtype) < _FAR
    return jax.lax.cond(needed, refined, lambda z: z, bulk_normal(bits, dtype))


def computed_once(tree: Any, always: Any) -> Any:
    """The same arrays, kept from being recomputed inside each of their uses.

    XLA would fuse the making of a draw into a network's first layer, and so repeat it for every
    unit. On a CPU it fuses across a barrier but not across a branch, even on a traced condition
    that is ``always`` true. A GPU respects the barrier, and would ask the host to take the branch.
    """

    def branch(tree: Any) -> Any:
        return jax.lax.cond(always, lambda x: x, lambda x: jax.tree.map(jnp.zeros_like, x), tree)

    return jax.lax.platform_dependent(tree, cpu=branch, default=jax.lax.optimization_barrier)


def one_key(key: Any) -> jax.Array:
    """One JAX random key, from either style."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) and not key.shape:
        return key
    if dtype != jnp.uint32 or key.shape != (2,):
        raise ValueError(f"key must be one random key, such as jax.random.key(0); got {key!r}")
    return jax.random.wrap_key_data(key)


def _words(key: jax.Array, shape: tuple[int, ...]) -> tuple[jax.Array, Callable[[], jax.Array]]:
    """The bits that JAX's own samplers begin with, and a function that gives the next 32."""
    key = one_key(key)
    first = jax.random.bits(key, shape, jnp.uint32)
    return first, lambda: jax.random.bits(jax.random.fold_in(key, 2**32 - 1), shape, jnp.uint32)


@jax.jit(static_argnums=(1, 2))
def normal(key: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Standard normals, which reach 9σ in float32."""
    if dtype == jnp.float64:
        return jax.random.normal(key, shape, dtype)
    return far_normal(*_words(key, shape), jnp.float32).astype(dtype)


@jax.jit(static_argnums=(1, 2))
def laplace(key: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Standard Laplace numbers, which reach ±44 in float32."""
    if dtype == jnp.float64:
        return jax.random.laplace(key, shape, dtype)
    bits, more = _words(key, shape)
    above, rest = _folded(bits)
    tail = unit(rest, jnp.float32, unit(more(), jnp.float32))
    return (jnp.where(above, 1, -1) * jnp.log(2 * tail)).astype(dtype)
