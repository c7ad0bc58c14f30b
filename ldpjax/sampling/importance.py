"""Importance sampling from unit normals centred on the design points.

The weights are exact, so the estimate is unbiased whatever the search found. It is believed only if
many draws share the weight, and the search shows no sign of ways that it missed. A pilot moves the
centres toward the mean of the event, as the cross-entropy method does, and fixes the number of
draws.

Where the weights are unhealthy, they are still bounded near the design points. That region stays
with importance sampling, and sequential Monte Carlo takes the rest.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ldpjax.models.variates import bulk_normal
from ldpjax.sampling import noise
from ldpjax.sampling.search import Ways
from ldpjax.sampling.target import Target, nan_as_event
from ldpjax.sampling.weighted import AIM, Goal, Weighted, finite, total

_MAX_VARIANCE = 256.0
"""Of one draw, relative to the estimate. A half-space at 1e-300 has 46."""
_MAX_SHARE = 0.025
"""Of the estimate that one draw may carry (Chatterjee and Diaconis, arXiv:1511.01437)."""
_MAX_MISSING = 0.02
_ROUNDS = 5


class Mixture(NamedTuple):
    """Unit normals. The first is the model itself, which bounds every weight."""

    centers: jax.Array
    log_shares: jax.Array

    def log_ratios(self, z: jax.Array) -> jax.Array:
        """Each normal's part of the density at the points, over the model's density."""
        return z @ self.centers.T + (self.log_shares - (self.centers**2).sum(axis=1) / 2)

    def log_weight(self, z: jax.Array) -> jax.Array:
        return -jax.nn.logsumexp(self.log_ratios(z), axis=-1)


class Importance(NamedTuple):
    """A sample of the event, and whether it stands alone.

    Attributes:
        sample: Each slot is a group.
        mixture: What it was drawn from.
        healthy: Whether the weights and the search can be trusted.
        log_bound: Points whose log weight is below this are sampled well even so.
        design: The centre of the one way that matters; zeros if there are several, or none.
        evaluations: Of the statistic, the search's too.
    """

    sample: Weighted
    mixture: Mixture
    healthy: jax.Array
    log_bound: jax.Array
    design: jax.Array
    evaluations: jax.Array

    def covers(self, z: jax.Array) -> jax.Array:
        return self.mixture.log_weight(z) < self.log_bound


def _shares(ways: Ways, seen: jax.Array) -> jax.Array:
    """Mostly by the mass seen or expected, and partly evenly, so that no way goes unsampled."""
    found = jnp.append(True, ways.log_mass > -jnp.inf)
    expected = jnp.append(0, finite(jax.nn.softmax(ways.log_mass)))
    shares = 0.7 * seen + 0.2 * expected + 0.1 * found / found.sum()
    return jnp.log(shares / shares.sum())


def _draw(
    state: noise.State, target: Target, mixture: Mixture, cut: jax.Array, batches: Any, slots: int
) -> tuple[noise.State, Weighted, jax.Array]:
    """The sample from that many batches, and the largest log weight in it."""
    dtype, edges = target.space.dtype, jnp.cumsum(jnp.exp(mixture.log_shares))

    def one(words: jax.Array, luck: jax.Array) -> Weighted:
        way = jnp.sum(edges < luck * edges[-1])
        z = mixture.centers[way] + bulk_normal(words, dtype)
        return Weighted(nan_as_event(target(z)), mixture.log_weight(z).astype(target.dtype), z)

    def add(_: Any, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, words = noise.bits(carry[0], (slots, target.space.size + 2))
        luck = noise.uniform(words[:, :2], dtype)
        new = target.each(one, words[:, 2:], luck[:, 0])
        new = new.where(new.value >= cut)
        return state, carry[1].merged(new, luck[:, 1]), jnp.maximum(carry[2], new.log_weight.max())

    empty = Weighted.empty((slots,), target.dtype, target.point)
    state, sample, top = jax.lax.fori_loop(0, batches, add, (state, empty, empty.log_weight[0]))
    sample = jax.tree.map(lambda x: x[:, None], sample.scaled(-jnp.log(batches).astype(top.dtype)))
    return state, sample, top


def _refitted(mixture: Mixture, sample: Weighted) -> tuple[jax.Array, jax.Array]:
    """Each way's share of the sample, and its mean, shrunk to its centre as James and Stein do."""
    z, weights = sample.z[:, 0], finite(jax.nn.softmax(sample.log_weight[:, 0]))
    parts = jax.nn.softmax(mixture.log_ratios(z), axis=1) * weights[:, None].astype(z.dtype)
    seen = parts.sum(axis=0)
    shift = finite(parts.T @ z / seen[:, None] - mixture.centers)
    noisy = (z.shape[1] + 2) * ((parts / seen) ** 2).sum(axis=0)
    kept = finite(jnp.maximum(1 - 2 * noisy / (shift**2).sum(axis=1), 0)).at[0].set(0)
    return seen, mixture.centers + kept[:, None] * shift


def sample_ways(
    state: noise.State, target: Target, ways: Ways, goal: Goal
) -> tuple[noise.State, Importance]:
    """Draws for that relative error. A round that falls short of it is the next one's pilot."""
    slots, (cut, error, budget, *_) = target.rows(2**21, 32), goal
    centers = jnp.vstack([0 * ways.centers[0], ways.centers])
    first = Mixture(centers, _shares(ways, jnp.zeros(len(centers), centers.dtype)))
    wanted = jnp.maximum((AIM * error) ** -2, goal.effective)

    def more(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        rounds, state, mixture, batches, old = loop
        state, sample, top = _draw(state, target, mixture, cut, batches, slots)
        log_p, reached, _ = total(sample)
        draws, spent = batches * slots, old.evaluations + batches * slots
        seen, centers = _refitted(mixture, sample)

        # Good and Turing: the ways found once weigh about as much as those never found.
        expected = finite(jax.nn.softmax(jnp.append(ways.log_mass, ways.log_left)))
        missing = expected[-1] + jnp.maximum(expected[:-1], seen[1:]) @ ways.lone
        # A way so thin that no draw fell in it could still hold this much.
        log_thin = ways.log_mass - mixture.log_shares[1:] - jnp.log(draws)
        thin = ((seen[1:] < 1e-6) & (log_thin > log_p + math.log(_MAX_MISSING))).any()
        variance = reached**2 * draws
        hopeful = (variance < _MAX_VARIANCE) & (missing < _MAX_MISSING) & ~thin
        healthy = hopeful & (top - log_p < jnp.log(_MAX_SHARE * draws)) & (rounds > 0)
        log_bound = log_p + math.log(_MAX_VARIANCE)
        design = centers[1] * (jnp.minimum(expected[0], seen[1]) > 1 - _MAX_MISSING)
        new = Importance(
            sample, mixture, healthy, log_bound, design, spent.astype(old.evaluations.dtype)
        )

        # Unhealthy weights still answer where they are bounded, unless a ladder starts there.
        part = total(sample.where(new.covers(sample.z)))
        own = jnp.where(design.any(), 0, finite(part.error * jnp.exp(part.log_p - log_p)))
        reached = jnp.where(hopeful, reached, own)
        planned = reached**2 * draws * jnp.where(hopeful, wanted, (AIM * error) ** -2)
        # A small pilot seldom shows the heavy weights, so the first step is a short one.
        planned = jnp.clip(
            jnp.minimum(planned, budget - spent), 2 * draws, jnp.where(rounds, 2.0**30, 4 * draws)
        )
        enough = (reached <= error) & (
            ~hopeful | (healthy & (draws >= AIM**2 * goal.effective * variance))
        )
        over = (enough | (spent > budget)) & (rounds > 0) | (log_p == -jnp.inf)
        batches = jnp.where(over, 0, jnp.ceil(planned / slots)).astype(int)
        return rounds + 1, state, Mixture(centers, _shares(ways, seen)), batches, new

    empty = Weighted.empty((slots, 1), target.dtype, target.point)
    nothing = Importance(
        empty, first, jnp.array(False), empty.log_weight[0, 0], centers[0], ways.evaluations
    )
    pilot = jnp.array(max(1, 1024 // slots))
    _, state, _, _, found = jax.lax.while_loop(
        lambda loop: (loop[0] < _ROUNDS) & (loop[3] > 0), more, (0, state, first, pilot, nothing)
    )
    return state, found
