"""Compiled runs of a kernel's moves: between the rungs of a ladder, or at a set of fixed tilts."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax import diagnostics

from ldpjax.sampling.kernels import (
    LEAPS,
    Particles,
    Setting,
    finite,
    is_hamiltonian,
    leaps_for,
    step,
    tuned,
    variant,
)
from ldpjax.sampling.noise import Stream
from ldpjax.sampling.target import Target
from ldpjax.sampling.weights import Weight

_MAX_LEAPS = 32
_TOO_LITTLE = 0.65


class Moved(NamedTuple):
    """Particles after their moves, the next sizes, the cost, and T's memory of its start."""

    particles: Particles
    sizes: jax.Array
    moves: jax.Array
    evaluations: jax.Array
    correlation: jax.Array


class Stage(NamedTuple):
    """One rung's weight, the values' rough centre and spread, and the moves planned.

    With ``tuning``, the moves' sizes follow the particles, and there are more of them if they did
    too little, up to that many ``evaluations``.
    """

    weight: Weight
    center: Any
    spread: Any
    moves: Any
    evaluations: Any
    tuning: Any


@jax.jit
def refresh(
    target: Target,
    stream: Stream,
    particles: Particles,
    ancestors: jax.Array,
    sizes: jax.Array,
    stage: Stage,
) -> Moved:
    """Copy the ancestors, and move them."""
    particles = jax.tree.map(lambda x: x[ancestors], particles)

    # Under a tilt the highest particles are the parents of the next rungs, and the likeliest to
    # stick. So they count most, both in tuning the moves and in judging them.
    def watched(value: jax.Array) -> jax.Array:
        x = jnp.clip((value - stage.center) / stage.spread, -4, 4)
        return jnp.where(stage.weight.tilt > 0, jnp.exp(x / 2), jnp.tanh(x / 2))

    before = watched(particles.value)

    def unfinished(moved: Moved) -> jax.Array:
        planned = moved.moves < stage.moves
        wanted = planned | (moved.correlation > _TOO_LITTLE)
        return jnp.where(stage.tuning, wanted & (moved.evaluations < stage.evaluations), planned)

    def move(moved: Moved) -> Moved:
        old, sizes, index, evaluations, _ = moved
        kind = variant(target, old, index)
        leaps = leaps_for(target, old, sizes[kind], LEAPS / sizes[1])
        setting = Setting(stage.weight, sizes[kind])
        new, accepted = step(target, stream.at(index), old, setting, leaps, kind)
        weights = jnp.where(stage.weight.tilt > 0, finite(watched(old.value)) ** 3, 1)
        accepted = jnp.average(accepted, weights=weights)
        sizes = jnp.where(
            stage.tuning, sizes.at[kind].set(tuned(target, old, sizes[kind], accepted)), sizes
        )
        after = watched(new.value)
        spread = before.var() + after.var()
        # Equal values say nothing, so they get a few moves in which to find a different one.
        varied = (before.max() > before.min()) & (after.max() > after.min())
        correlation = jnp.where(varied, 1 - jnp.var(after - before) / spread, index < 16)
        return Moved(new, sizes, index + 1, evaluations + leaps, correlation)

    zero = jnp.zeros((), jnp.int32)
    start = Moved(particles, sizes, zero, zero, jnp.ones((), before.dtype))
    return jax.lax.while_loop(unfinished, move, start)


def next_sizes(target: Target, moved: Moved) -> Any:
    """The sizes with which the next rung starts."""
    sizes = np.array(moved.sizes)
    if is_hamiltonian(target, moved.particles):
        # Here the second size limits the length of a path. Where many moves were needed, fewer and
        # longer ones go further for the same work.
        moves = int(moved.moves)
        factor = 0.5 if moves > 6 else 2 if moves <= 2 else 1
        sizes[1] = np.clip(sizes[1] * factor, LEAPS / _MAX_LEAPS, 1)
    return sizes


@jax.jit(static_argnums=4)
def at_tilts(
    target: Target, stream: Stream, particles: Particles, tilts: jax.Array, steps: int
) -> tuple[jax.Array, jax.Array]:
    """Equal groups of chains, one group for each tilt, after a warm-up that tunes their moves.

    Returns values of shape (tilts, chains, steps), and each tilt's acceptance rate.
    """
    warm_up, count = steps // 2, len(particles.z) // len(tilts)

    def move(carry: tuple[Particles, jax.Array], index: jax.Array) -> Any:
        old, sizes = carry
        kind = variant(target, old, index)
        # Easing the tilt in keeps the chains near equilibrium, where the tuning means something.
        tilt = jnp.repeat(tilts, count) * jnp.minimum(1, 2 * (index + 1) / warm_up).astype(
            tilts.dtype
        )
        setting = Setting(Weight(tilt), jnp.repeat(sizes[kind], count))
        leaps = leaps_for(target, old, sizes[kind].min() / 2)
        new, accepted = step(target, stream.at(index), old, setting, leaps, kind)
        accepted = accepted.reshape(-1, count).mean(axis=1)
        ratio = tuned(target, old, sizes[kind], accepted) / sizes[kind]
        sizes = sizes.at[kind].multiply(jnp.where(index < warm_up, ratio**0.3, 1))
        return (new, sizes), (new.value, accepted)

    start = particles, jnp.ones((2, len(tilts)), tilts.dtype)
    values, accepted = jax.lax.scan(move, start, jnp.arange(warm_up + steps))[1]
    return values[warm_up:].T.reshape(len(tilts), count, steps), accepted[warm_up:].mean(axis=0)


@jax.jit
def diagnose(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """R-hat and the effective sample size of standardized values of shape (chains, steps)."""
    return diagnostics.rhat(values), diagnostics.effective_sample_size(values)
