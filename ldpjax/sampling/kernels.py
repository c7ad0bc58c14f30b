"""Markov kernels that keep one law of a ladder, built on BlackJAX's proposals.

- In noise, Hamiltonian moves. The normal part of the law is integrated exactly, as a rotation of
  position into momentum, so the step is limited only by how far T is from linear. With no tilt,
  that is the preconditioned Crank-Nicolson move. It turns all coordinates a little, or a block of
  them fully.
- For pixels, independent flips, each as likely as the gradient says that it would be accepted.

A move has a size in (0, 1], where 1 would give an independent draw, tuned from the acceptance rate.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ldpjax.models.variates import bulk_normal
from ldpjax.sampling import noise
from ldpjax.sampling.laws import Law, Particles
from ldpjax.sampling.spaces import Pixels
from ldpjax.sampling.strata import Stratum
from ldpjax.sampling.target import Target, nan_as_event
from ldpjax.sampling.weighted import finite

_MAX_LEAPS = 8
_PATH = 1.4
"""The longest path, in quarter turns. Going past one offsets the moves that are rejected."""


class Move(NamedTuple):
    """The law to keep and the size of the move, for all particles or for each."""

    law: Law
    size: jax.Array


class Evaluator:
    """Makes a particle of a point, within a stratum if one is given."""

    def __init__(self, target: Target, stratum: Stratum | None = None) -> None:
        self.target, self.stratum, self.smooth = target, stratum, target.smooth

    def __call__(self, z: jax.Array) -> Particles:
        target, stratum = self.target, self.stratum
        value, gradient = jax.value_and_grad(target)(z) if self.smooth else (target(z), None)
        place = jnp.zeros((), jnp.int32), jnp.zeros((), jnp.float32)
        if stratum and stratum.counted.size:
            place = jax.lax.cond(
                (stratum.counted | stratum.barred).any(),
                lambda: stratum.place(target.watched(z)[1]),
                lambda: place,
            )
        return Particles(z, nan_as_event(value), jax.tree.map(finite, gradient), *place)


def _pull(law: Law, point: Particles) -> Any:
    """The gradient of log g."""
    if point.gradient is None:
        return 0
    return (finite(law.slope(point.value)) * point.gradient).astype(point.z.dtype)


def _log_gain(law: Law, start: Particles, end: Particles) -> jax.Array:
    gain = law.log_ratio(end.value, start.value)
    return jnp.where(law.allows(end), jnp.where(jnp.isnan(gain), 0, gain), -jnp.inf)


def _hamiltonian(
    evaluate: Evaluator, start: Particles, move: Move, words: jax.Array, plan: Any
) -> tuple[Particles, jax.Array]:
    from blackjax.mcmc import hmc
    from blackjax.mcmc.integrators import IntegratorState

    (leaps, blockwise), space = plan, evaluate.target.space
    size, dtype = space.size, space.dtype
    luck, momentum = noise.uniform(words[2:4], dtype), bulk_normal(words[4:], dtype)
    reach = jnp.minimum(move.size, _PATH / leaps).astype(dtype)
    length = jnp.where(blockwise, jnp.ceil(reach * size), size)
    offset = jnp.arange(size) - (luck[0] * size).astype(int)
    turned = jnp.where(offset < 0, offset + size, offset) < length
    # Varied angles avoid periodic orbits, and a few short ones free stuck particles.
    jitter = jnp.where(luck[1] < 0.05, 0.15, 0.8 + 0.3 * luck[1])
    angle = math.pi / 2 * jitter * jnp.where(blockwise, jnp.sqrt(reach * size / length), reach)
    # A kick of tan(angle/2), in place of angle/2, makes the step exact for a linear T.
    cos = jnp.where(turned, jnp.cos(angle), 1)
    sin, kick = turned * jnp.sin(angle), turned * jnp.tan(angle / 2)

    def state(point: Particles, speed: jax.Array) -> IntegratorState:
        excess, pull = jax.value_and_grad(space.excess)(point.z)
        prior = excess - jnp.sum((point.z - start.z) * (point.z + start.z)) / 2
        force = _pull(move.law, point) + finite(pull)
        return IntegratorState(point, speed, _log_gain(move.law, start, point) + prior, force)

    def leap(old: IntegratorState, _: Any) -> IntegratorState:
        z, speed = old.position.z, old.momentum + kick * old.logdensity_grad
        new = state(evaluate(z * cos + speed * sin), speed * cos - z * sin)
        return new._replace(momentum=new.momentum + kick * new.logdensity_grad)

    def kinetic(speed: jax.Array, position: Any = None) -> jax.Array:
        return jnp.sum((speed - momentum) * (speed + momentum)) / 2

    propose = hmc.hmc_proposal(leap, kinetic, angle, leaps)
    end, info, _ = propose(noise.keys(words[:2]), state(start, momentum))
    return end.position, info.acceptance_rate


def _flip(
    evaluate: Evaluator, start: Particles, move: Move, words: jax.Array, _: Any
) -> tuple[Particles, jax.Array]:
    from blackjax.mcmc import random_walk

    logits = evaluate.target.space.logits  # type: ignore[attr-defined]

    def chances(point: Particles) -> jax.Array:
        return move.size * jax.nn.sigmoid((1 - 2 * point.z) * (logits + _pull(move.law, point)))

    flipped = noise.uniform(words[4:], start.z.dtype) < chances(start)
    end = evaluate(jnp.where(flipped, 1 - start.z, start.z))

    def log_density(point: Particles) -> jax.Array:
        return _log_gain(move.law, start, point) + (point.z - start.z) @ finite(logits)

    def log_proposal(origin: random_walk.RWState, _: random_walk.RWState) -> jax.Array:
        chance = chances(origin.position)
        return jnp.log(jnp.where(flipped, chance, 1 - chance)).sum()

    state, info = random_walk.build_rmh()(
        noise.keys(words[:2]),
        random_walk.init(start, log_density),
        log_density,
        lambda *_: end,
        log_proposal,
    )
    return state.position, info.acceptance_rate


def leaps_for(target: Target, size: jax.Array, tilted: Any) -> jax.Array:
    """The evaluations of T that one move of that size costs."""
    long = tilted & (size < 0.85) & (not isinstance(target.space, Pixels))
    return jnp.where(long, jnp.minimum(jnp.ceil(1.1 / size), _MAX_LEAPS), 1).astype(jnp.int32)


def tuned(target: Target, size: jax.Array, accepted: jax.Array, tilted: Any) -> jax.Array:
    """The next size, after a move that was accepted that often.

    Under a tilt, a high particle that sticks is copied at every rung, and most runs then fall
    short. So Hamiltonian moves are kept small enough to be nearly always accepted.
    """
    goal = jnp.where(tilted, 0.55 if isinstance(target.space, Pixels) else 0.9, 0.35)
    return jnp.clip(size * jnp.exp(1.5 * (accepted - goal)), 1e-9, 1.0).astype(size.dtype)


def step(
    state: noise.State,
    evaluate: Evaluator,
    particles: Particles,
    move: Move,
    leaps: jax.Array,
    blockwise: Any,
) -> tuple[noise.State, Particles, jax.Array]:
    """Move every particle once. Also returns each one's chance of acceptance."""
    target = evaluate.target
    kernel = _flip if isinstance(target.space, Pixels) else _hamiltonian
    state, words = noise.bits(state, (len(particles.z), target.space.size + 4))
    # What all particles share stays a scalar.
    own = jax.tree.map(lambda x: x if jnp.ndim(x) else None, move)

    def one(p: Particles, words: jax.Array, own: Move) -> tuple[Particles, jax.Array]:
        given = jax.tree.map(lambda x, mine: x if mine is None else mine, move, own)
        return kernel(evaluate, p, given, words, (leaps, blockwise))

    new, accepted = target.each(one, particles, words, own)
    return state, new, accepted
