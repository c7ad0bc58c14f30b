"""Random numbers whose tails are right, and that cost little to make.

A float32 uniform has 23 random bits, so a normal made from it never passes 5.5σ, and nothing rarer
than 1e-7 has its true frequency. Here each number takes 64 bits, which reaches 1e-19.

The bits are Threefry-2x32 of a counter, as JAX's are. On a CPU, JAX runs the cipher's rounds as a
loop and keeps half of its output. Written out, they are about twice as fast.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcinv

Seed = tuple[int, ...]
"""The user's key, then numbers that say which part of the work this is."""

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_ROOTS = 46**-0.5, 1.0
"""The range of 1/√(1 − log p), for p down to 2⁻⁶⁴."""


def seed_of(key: Any) -> Seed:
    """From one JAX random key, of either style."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) and not key.shape:
        return tuple(np.asarray(jax.random.key_data(key)).tolist())
    if dtype != np.uint32 or key.shape != (2,):
        raise ValueError(f"key must be one random key, such as jax.random.key(0); got {key!r}")
    return tuple(np.asarray(key).tolist())


def _sequence(seed: Seed) -> np.random.SeedSequence:
    # The length keeps (a, b) apart from (a, b, 0).
    return np.random.SeedSequence([len(seed), *seed])


def generator(*seed: int) -> np.random.Generator:
    """NumPy's random numbers for one part of the work."""
    return np.random.default_rng(_sequence(seed))


def computed_once(tree: Any, always: Any) -> Any:
    """The same arrays, kept from being recomputed inside each of their uses.

    XLA would fuse the making of a draw into a network's first layer, and so repeat it for every
    unit. It cannot fuse across a branch, even on a traced condition that is ``always`` true.
    """
    return jax.lax.cond(always, lambda x: x, lambda x: jax.tree.map(jnp.zeros_like, x), tree)


class Stream(NamedTuple):
    """A cipher key, and one of its 2³² blocks. A block holds 16 parts of up to 2²⁸ numbers."""

    key: Any
    block: Any

    @classmethod
    def of(cls, *seed: int) -> Stream:
        return cls(_sequence(seed).generate_state(2), np.uint32(0))

    def at(self, index: Any, count: int = 1) -> Stream:
        """One of the ``count`` streams into which this one divides."""
        return Stream(self.key, self.block * np.uint32(count) + jnp.asarray(index, jnp.uint32))

    def words(self, count: int, size: int, part: int = 0) -> tuple[jax.Array, jax.Array]:
        """Two arrays of 32 random bits, each of shape (count, size)."""
        keys = self.key[0], self.key[1], self.key[0] ^ self.key[1] ^ np.uint32(_PARITY)
        counter = jnp.arange(count * size, dtype=jnp.uint32).reshape(count, size)
        a, b = counter + np.uint32(part << 28) + keys[0], self.block + keys[1]
        for group in range(1, 6):
            for shift in _ROTATIONS[1 - group % 2]:
                a += b
                b = (b << shift | b >> 32 - shift) ^ a
            a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + np.uint32(group)
        return a, b

    def keys(self, count: int) -> jax.Array:
        """JAX random keys, for other libraries' samplers."""
        words = self._once(self.words(count, 2, 15)[0])
        return jax.random.wrap_key_data(words, impl="threefry2x32")

    def _once(self, numbers: jax.Array) -> jax.Array:
        return computed_once(numbers, self.block != np.uint32(2**32 - 1))

    def uniform(self, count: int, size: int, dtype: Any, part: int = 0) -> jax.Array:
        """Shape (count, size), in (0, 1), and finest near 0."""
        u = _unit(*self.words(count, size, part), dtype)
        return self._once(jnp.minimum(u, 1 - jnp.finfo(dtype).epsneg))

    def normal(self, count: int, size: int, dtype: Any, part: int = 0) -> jax.Array:
        """Standard normals of shape (count, size)."""
        high, low = self.words(count, size, part)
        z = _magnitude(2 * _unit(high >> 1, low, dtype))
        return self._once(jnp.where(high & 1, -z, z))


def _unit(high: jax.Array, low: jax.Array, dtype: Any) -> jax.Array:
    return (high.astype(dtype) + (low.astype(dtype) + 0.5) * 2.0**-32) * 2.0**-32


@functools.cache
def _coefficients(degree: int) -> Any:
    """Highest power first."""

    def ratio(root: Any) -> Any:
        depth = root**-2 - 1
        return 2**0.5 * erfcinv(np.exp(-depth)) / depth

    fitted = Chebyshev.interpolate(ratio, degree, _ROOTS)
    return fitted.convert(_ROOTS, Polynomial).coef[::-1]


def _magnitude(p: jax.Array) -> jax.Array:
    """The |z| that a standard normal exceeds with probability p.

    z/log p is smooth in 1/√(1 − log p), so one short polynomial reaches the precision of p. JAX's
    ``ndtri`` evaluates six, and would take most of the time of a draw.
    """
    depth = -jnp.log(p)
    x = (2 * jax.lax.rsqrt(1 + depth) - sum(_ROOTS)) / (_ROOTS[1] - _ROOTS[0])
    degree = 10 if p.dtype == jnp.float32 else 24
    return depth * jnp.polyval(_coefficients(degree).astype(p.dtype), x, unroll=degree + 1)
