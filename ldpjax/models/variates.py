"""Random numbers whose tails are right, and that cost little to make.

A float32 uniform has 23 random bits, so a normal made from it never passes 5.5σ, and nothing rarer
than 1e-7 has its true frequency. Here each number takes 64 bits, which reaches 1e-19.

The bits are Threefry-2x32 of a counter, as JAX's are. On a CPU, JAX runs the cipher's rounds as a
loop and keeps half of its output. Written out, they are about twice as fast.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcinv

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_ROOTS = 46**-0.5, 1.0
"""The range of 1/√(1 − log p), for p down to 2⁻⁶⁴."""


def threefry(key: Any, a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two words of 32 random bits for each counter (a, b), under a key of two words."""
    keys = key[0], key[1], key[0] ^ key[1] ^ np.uint32(_PARITY)
    a, b = a + keys[0], b + keys[1]
    for group in range(1, 6):
        for shift in _ROTATIONS[1 - group % 2]:
            a += b
            b = (b << shift | b >> 32 - shift) ^ a
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + np.uint32(group)
    return a, b


def unit(high: jax.Array, low: jax.Array, dtype: Any) -> jax.Array:
    """Two words as the binary digits of a number in (0, 1], which is finest near 0."""
    return (high.astype(dtype) + (low.astype(dtype) + 0.5) * 2.0**-32) * 2.0**-32


@functools.cache
def _coefficients(degree: int) -> Any:
    """Highest power first."""

    def ratio(root: Any) -> Any:
        depth = root**-2 - 1
        return 2**0.5 * erfcinv(np.exp(-depth)) / depth

    fitted = Chebyshev.interpolate(ratio, degree, _ROOTS)
    return fitted.convert(_ROOTS, Polynomial).coef[::-1]


def normal_magnitude(p: jax.Array) -> jax.Array:
    """The |z| that a standard normal exceeds with probability p.

    z/log p is smooth in 1/√(1 − log p), so one short polynomial reaches the precision of p. JAX's
    ``ndtri`` evaluates six, and would take most of the time of a draw.
    """
    depth = -jnp.log(p)
    x = (2 * jax.lax.rsqrt(1 + depth) - sum(_ROOTS)) / (_ROOTS[1] - _ROOTS[0])
    degree = 10 if p.dtype == jnp.float32 else 24
    return depth * jnp.polyval(_coefficients(degree).astype(p.dtype), x, unroll=degree + 1)


def computed_once(tree: Any, always: Any) -> Any:
    """The same arrays, kept from being recomputed inside each of their uses.

    XLA would fuse the making of a draw into a network's first layer, and so repeat it for every
    unit. On a CPU it fuses across a barrier but not across a branch, even on a traced condition
    that is ``always`` true. A GPU respects the barrier, and would ask the host to take the branch.
    """

    def branch(tree: Any) -> Any:
        return jax.lax.cond(always, lambda x: x, lambda x: jax.tree.map(jnp.zeros_like, x), tree)

    return jax.lax.platform_dependent(tree, cpu=branch, default=jax.lax.optimization_barrier)


def _two_sided(key: jax.Array, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """For uniform u, whether u > 1/2, and the float32 tail probability 2 min(u, 1 − u).

    With a Threefry key, u begins with the bits of ``jax.random.uniform``. So the draws below are
    JAX's own, with the digits that it leaves out.
    """
    threefry_key = jax.random.key_impl(key) == "threefry2x32"
    words = jax.random.key_data(key) if threefry_key else jax.random.bits(key, (2,), jnp.uint32)
    if words.shape != (2,):
        raise ValueError(f"key must be one random key, such as jax.random.key(0); got {key!r}")
    count = math.prod(shape)
    pages = max(1, -(-count // 2**32))
    grid = pages, -(-count // pages)
    a, b = threefry(words, *(jax.lax.broadcasted_iota(jnp.uint32, grid, axis) for axis in (0, 1)))
    high, low = (x.ravel()[:count].reshape(shape) for x in (a ^ b, b))
    above = high >> 31 == 1
    return above, 2 * unit(jnp.where(above, ~high, high), low, jnp.float32)


@jax.jit(static_argnums=(1, 2))
def normal(key: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Standard normals, which reach 9σ in float32."""
    if dtype == jnp.float64:
        return jax.random.normal(key, shape, dtype)
    above, p = _two_sided(key, shape)
    return (jnp.where(above, 1, -1) * normal_magnitude(p)).astype(dtype)


@jax.jit(static_argnums=(1, 2))
def laplace(key: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Standard Laplace numbers, which reach ±44 in float32."""
    if dtype == jnp.float64:
        return jax.random.laplace(key, shape, dtype)
    above, p = _two_sided(key, shape)
    return (jnp.where(above, 1, -1) * jnp.log(p)).astype(dtype)
