"""Random numbers whose tails are right.

A float32 uniform has 23 random bits, so a normal made from it never passes 5.5σ and nothing rarer
than 1e-7 has its true frequency. Here each element takes 32 bits, and the elements of one draw
share 23 more below those. That reaches 1e-16, and couples the elements only in their tenth digit.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri


def _words(key: jax.Array, count: int, size: int, dtype: Any) -> tuple[jax.Array, jax.Array]:
    words = jax.random.bits(key, (count, size + 1), jnp.uint32)
    return words[:, 1:], ((words[:, :1] >> 9).astype(dtype) + 0.5) * 2.0**-23


def uniform(key: jax.Array, count: int, size: int, dtype: Any) -> jax.Array:
    """Shape (count, size), in (0, 1), and finest near 0."""
    words, fraction = _words(key, count, size, dtype)
    return jnp.minimum((words.astype(dtype) + fraction) * 2.0**-32, 1 - jnp.finfo(dtype).epsneg)


def normal(key: jax.Array, count: int, size: int, dtype: Any) -> jax.Array:
    """Standard normals of shape (count, size)."""
    words, fraction = _words(key, count, size, dtype)
    z = ndtri(((words >> 1).astype(dtype) + fraction) * 2.0**-32)
    return jnp.where(words & 1, z, -z)
