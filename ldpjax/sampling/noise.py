"""Streams of random numbers, addressed by the part of the work that they serve.

A number depends on its address alone, and not on how many are made at once. So a device that takes
many blocks in a batch gets the same draws as one that takes them in turn.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.models import variates

Seed = tuple[int, ...]
"""The user's key, then numbers that say which part of the work this is."""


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


class Stream(NamedTuple):
    """A cipher key, and one of its 2³² blocks. A block holds 16 parts of up to 2²⁸ numbers.

    With a vector of blocks, each supplies an equal share of the rows, in order.
    """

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
        blocks = jnp.reshape(self.block, (-1, 1, 1))
        counter = jnp.arange(count // len(blocks) * size, dtype=jnp.uint32).reshape(1, -1, size)
        a, b = variates.threefry(self.key, counter + np.uint32(part << 28), blocks)
        return a.reshape(count, size), b.reshape(count, size)

    def keys(self, count: int) -> jax.Array:
        """JAX random keys, one for each row."""
        words = self._once(self.words(count, 2, 15)[0])
        return jax.random.wrap_key_data(words, impl="threefry2x32")

    def first_key(self) -> jax.Array:
        """One key for all the rows, for other libraries' samplers."""
        return self.keys(np.size(self.block))[0]

    def _once(self, numbers: jax.Array) -> jax.Array:
        return variates.computed_once(numbers, jnp.ravel(self.block)[0] != np.uint32(2**32 - 1))

    def uniform(self, count: int, size: int, dtype: Any, part: int = 0) -> jax.Array:
        """Shape (count, size), in (0, 1), and finest near 0."""
        u = variates.unit(*self.words(count, size, part), dtype)
        return self._once(jnp.minimum(u, 1 - jnp.finfo(dtype).epsneg))

    def normal(self, count: int, size: int, dtype: Any, part: int = 0) -> jax.Array:
        """Standard normals of shape (count, size)."""
        high, low = self.words(count, size, part)
        z = variates.normal_magnitude(2 * variates.unit(high >> 1, low, dtype))
        return self._once(jnp.where(high & 1, -z, z))
