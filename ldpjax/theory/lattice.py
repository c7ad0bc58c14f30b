"""Finding a lattice under ``jit``, where ``exact.lattice`` cannot see the values."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


@jax.jit(static_argnums=2)
def common_denominator(
    ratios: jax.Array, error: ArrayLike, most: int
) -> tuple[jax.Array, jax.Array]:
    """The least whole number that makes every ratio whole, and whether one up to ``most`` does.

    Args:
        ratios: Shape (k,).
        error: How far rounding may have moved each ratio.
        most: The largest denominator to try.
    """
    error = jnp.broadcast_to(error, ratios.shape)
    factors = jnp.arange(1, most + 1, dtype=ratios.dtype)

    def misfit(ratio: jax.Array, error: jax.Array, count: jax.Array) -> jax.Array:
        return jnp.abs(count * ratio - jnp.rint(count * ratio)) - count * error

    def refine(_: int, count: jax.Array) -> jax.Array:
        """The least multiple of the count that also fits the ratio that fits worst."""
        worst = jnp.argmax(misfit(ratios, error, count))
        fits = misfit(ratios[worst], error[worst], count * factors) <= 0
        return count * factors[jnp.argmax(fits & (count * factors <= most))]

    # Each round that changes the count at least doubles it.
    count = jax.lax.fori_loop(0, int(math.log2(most)), refine, factors[0])
    return count, misfit(ratios, error, count).max() <= 0
