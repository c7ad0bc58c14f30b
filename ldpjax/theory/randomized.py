"""The miss at exactly a given false-alarm probability α.

On a lattice no threshold has a false-alarm probability of exactly α. The miss of the nearest one is
a sawtooth in any design parameter, and the slope of each tooth may point away from the best design.
The Neyman-Pearson test spends the rest of α by deciding H1, with some chance q, at the lattice value
just below the threshold. With γ′ that value,

    α = (1 − q) P0(T ≥ γ) + q P0(T ≥ γ′),    β = (1 − q) P1(T < γ) + q P1(T < γ′).

This β is continuous in the design, and its gradient includes the change in q.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ldpjax.theory.lmgf import Lmgf, as_float
from ldpjax.theory.tails import log_tail, tail_threshold


class RandomizedTest(NamedTuple):
    """Decide H1 if T ≥ ``threshold``, and with probability ``chance`` one lattice step below it.

    Attributes:
        threshold: As from ``tail_threshold``.
        chance: From 0 to 1; 0 where there is no lattice.
        log_miss: log β.
    """

    threshold: jax.Array
    chance: jax.Array
    log_miss: jax.Array


def _share(log_p: jax.Array, log_whole: jax.Array) -> jax.Array:
    """p over the whole, with a finite gradient where either is 0."""
    empty = jnp.isneginf(log_p)
    return jnp.where(empty, 0.0, jnp.exp(jnp.where(empty, 0.0, log_p - log_whole)))


def neyman_pearson(lmgf0: Lmgf, lmgf1: Lmgf, log_alpha: ArrayLike, n: ArrayLike) -> RandomizedTest:
    """The test on the mean of n scores whose false-alarm probability is exactly α, and its miss.

    Use it, and not ``log_tail`` at ``tail_threshold``, to differentiate a miss on a lattice. Without
    a lattice the two are the same.

    Args:
        lmgf0: The LMGF of one score under H0. Its lattice is taken to be that of both.
        lmgf1: The same under H1.
        log_alpha: log α. It broadcasts with n.
        n: The number of observations.

    Example:
        >>> import math, numpy as np, ldpjax as ldp
        >>> h0, h1 = (ldp.empirical_lmgf([0, 1], np.log([1 - p, p])) for p in (0.3, 0.7))
        >>> round(float(ldp.theory.neyman_pearson(h0, h1, math.log(1e-6), 100).log_miss), 1)
        -8.6
    """
    threshold = tail_threshold(lmgf0, log_alpha, n)
    on_lattice, step = lmgf0.span > 0, lmgf0.span / as_float(n)
    # Halfway between lattice values, so that rounding cannot move a tie.
    cuts = jnp.stack([threshold - step / 2, threshold - 3 * step / 2])
    strict, lenient = log_tail(lmgf0, cuts, n)
    held, asked = _share(strict, lenient), _share(as_float(log_alpha), lenient)
    chance = jnp.clip((asked - held) / jnp.where(on_lattice, 1 - held, 1.0), 0.0, 1.0)
    chance = jnp.where(on_lattice, chance, 0.0)
    more, fewer = log_tail(lmgf1, cuts, n, "lower")
    log_miss = more + jnp.log1p(-chance * (1 - _share(fewer, more)))
    return RandomizedTest(threshold, chance, log_miss)
