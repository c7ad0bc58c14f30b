"""The miss at exactly a given false-alarm probability α.

On a lattice no threshold has a false-alarm probability of exactly α. The miss of the nearest one is
a sawtooth in any design parameter, and the slope of each tooth may point away from the best design.
The Neyman-Pearson test spends the rest of α by deciding H1, with some chance q, at the lattice
value just below the threshold. With γ′ that value,

    α = (1 − q) P0(T ≥ γ) + q P0(T ≥ γ′),    β = (1 − q) P1(T < γ) + q P1(T < γ′).

This β is continuous in the design, but it still rises a little between the designs at which q = 0,
so each of those is a local minimum. Its envelope is the smooth curve through them: both tails are
taken from their lattice formulas at a threshold that is free to lie between lattice values.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ldpjax.theory import tails
from ldpjax.theory.lmgf import Lmgf


class RandomizedTest(NamedTuple):
    """Decide H1 if T ≥ ``threshold``, and with probability ``chance`` one lattice step below it.

    Attributes:
        threshold: As from ``tail_threshold``.
        chance: From 0 to 1; 0 where there is no lattice.
        log_miss: log β.
        log_envelope: The smooth curve just below log β, which meets it where ``chance`` is 0.
            Descend on this one.
    """

    threshold: jax.Array
    chance: jax.Array
    log_miss: jax.Array
    log_envelope: jax.Array


def _share(log_p: jax.Array, log_whole: jax.Array) -> jax.Array:
    """p over the whole, with a finite gradient where either is 0."""
    empty = jnp.isneginf(log_p)
    return jnp.where(empty, 0.0, jnp.exp(jnp.where(empty, 0.0, log_p - log_whole)))


@jax.jit
def _test(lmgf0: Lmgf, lmgf1: Lmgf, log_alpha: jax.Array, n: jax.Array) -> RandomizedTest:
    free = tails.free_thresholds(lmgf0, log_alpha, n, 1, "rstar")
    on_lattice, step = lmgf0.span > 0, lmgf0.span / n
    threshold = tails.onto_lattice(lmgf0, free, n, 1)
    # Halfway between lattice values, so that rounding cannot move a tie.
    cuts = jnp.stack([threshold - step / 2, threshold - 3 * step / 2])
    strict, lenient = tails.log_tails_at(lmgf0, tails.targets(lmgf0, cuts, n, 1), n, 1, "rstar")
    held, asked = _share(strict, lenient), _share(log_alpha, lenient)
    chance = jnp.clip((asked - held) / jnp.where(on_lattice, 1 - held, 1.0), 0.0, 1.0)
    chance = jnp.where(on_lattice, chance, 0.0)

    # The lattice formulas do not interpolate within a step of either end of the support.
    between = (free > lmgf0.support[0] + 2 * step) & (free < lmgf0.support[1] - step)
    targets = tails.targets(lmgf1, cuts, n, -1)
    last = jnp.where(between, lmgf1.standardize(free - step / 2 - lmgf1.span / n / 2), targets[0])
    more, fewer, smooth = tails.log_tails_at(lmgf1, jnp.stack([*targets, last]), n, -1, "rstar")
    log_miss = more + jnp.log1p(-chance * (1 - _share(fewer, more)))
    return RandomizedTest(threshold, chance, log_miss, jnp.where(between, smooth, log_miss))


def neyman_pearson(lmgf0: Lmgf, lmgf1: Lmgf, log_alpha: ArrayLike, n: ArrayLike) -> RandomizedTest:
    """The test on the mean of n scores whose false-alarm probability is exactly α, and its miss.

    Use it, and not ``log_tail`` at ``tail_threshold``, to differentiate a miss on a lattice.
    Without a lattice the two are the same.

    Args:
        lmgf0: The LMGF of one score under H0.
        lmgf1: The same under H1, on the same lattice.
        log_alpha: log α. It broadcasts with n.
        n: The number of observations.

    Example:
        >>> import math, numpy as np, ldpjax as ldp
        >>> h0, h1 = (ldp.empirical_lmgf([0, 1], np.log([1 - p, p])) for p in (0.3, 0.7))
        >>> round(float(ldp.theory.neyman_pearson(h0, h1, math.log(1e-6), 100).log_miss), 1)
        -8.7
    """
    tails.checked_n(lmgf1, n, "rstar")
    sizes = tails.checked_n(lmgf0, n, "rstar")
    return _test(lmgf0, lmgf1, tails.checked_log_p("log_alpha", log_alpha), sizes)
