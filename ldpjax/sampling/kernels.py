"""Markov kernels that keep the law ∝ f(z) · g(T(z)), for a weight g that rises with T.

There are three, each built on BlackJAX's Metropolis-Hastings or Hamiltonian proposal:

- With gradients, Hamiltonian moves. The normal part of the law is integrated exactly, as a rotation
  of position into momentum, so the step is limited only by how far T is from linear.
- Without them, the rotation alone. It turns all coordinates a little, or a block of them fully.
- For pixels, independent flips, each as likely as the gradient says that it would be accepted.

Each has a size in (0, 1], where 1 would give an independent draw, tuned from the acceptance rate.
A particle whose statistic turns NaN stays so, where the caller will see it.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from blackjax.mcmc import hmc, random_walk
from blackjax.mcmc.integrators import IntegratorState

from ldpjax.sampling.noise import Stream
from ldpjax.sampling.spaces import Pixels
from ldpjax.sampling.target import Target, in_chunks
from ldpjax.sampling.weights import Weight

LEAPS = 4
_PATH = 1.4
"""The longest path, in quarter turns. Going past one offsets the moves that are rejected."""
_QUARTER_TURN = math.pi / 2


class Particles(NamedTuple):
    """Points, their values of T, and its gradients if the kernel uses them."""

    z: jax.Array
    value: jax.Array
    gradient: jax.Array | None


class Setting(NamedTuple):
    """The law to keep and the size of the move, for all particles or for each."""

    weight: Weight
    size: jax.Array


def finite(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(x), x, 0)


def _at(target: Target, z: jax.Array, gradients: bool) -> Particles:
    if not gradients:
        return Particles(z, target(z), None)
    value, gradient = jax.value_and_grad(target)(z)
    return Particles(z, value, finite(gradient))


@jax.jit(static_argnums=(2, 3))
def draw(target: Target, stream: Stream, count: int, gradients: bool) -> Particles:
    """Particles from the model itself."""

    def part(stream: Stream, slots: jax.Array) -> Particles:
        return jax.vmap(lambda z: _at(target, z, gradients))(target.space.draw(stream, len(slots)))

    return in_chunks(target, part, stream, jnp.arange(count))


def first_draw(target: Target, stream: Stream, count: int) -> Particles:
    """The same, with gradients if the statistic has any that are not zero."""
    try:
        particles = draw(target, stream, count, True)
    except (TypeError, ValueError, NotImplementedError):
        return draw(target, stream, count, False)
    return particles if _has_slope(particles.gradient) else particles._replace(gradient=None)


@jax.jit
def _has_slope(gradient: jax.Array) -> jax.Array:
    return jnp.any(gradient != 0)


def _log_weight(start: Particles, end: Particles, setting: Setting) -> jax.Array:
    """log g, measured from the start to keep its digits."""
    gain = setting.weight.log_ratio(end.value, start.value)
    outside = end.value < setting.weight.floor
    return jnp.where(outside, -jnp.inf, jnp.where(jnp.isnan(gain), 0, gain))


def _pull(point: Particles, setting: Setting) -> jax.Array:
    """The gradient of log g."""
    return finite(setting.weight.slope(point.value)) * jnp.asarray(point.gradient)


def _metropolis(
    key: jax.Array, start: Particles, end: Particles, log_density: Any, log_proposal: Any = None
) -> tuple[Particles, jax.Array]:
    state = random_walk.init(start, log_density)
    state, info = random_walk.build_rmh()(key, state, log_density, lambda *_: end, log_proposal)
    return state.position, info.acceptance_rate


def _rotate(
    target: Target, key: jax.Array, start: Particles, z: jax.Array, setting: Setting
) -> tuple[Particles, jax.Array]:
    end = _at(target, z, False)
    return _metropolis(
        key, start, end, lambda p: _log_weight(start, p, setting) + target.space.excess(p.z)
    )


def _hamiltonian(
    target: Target,
    key: jax.Array,
    start: Particles,
    momentum: jax.Array,
    angle: jax.Array,
    leaps: jax.Array,
    setting: Setting,
) -> tuple[Particles, jax.Array]:
    def state(point: Particles, momentum: jax.Array) -> IntegratorState:
        excess, pull = jax.value_and_grad(target.space.excess)(point.z)
        prior = excess - jnp.sum((point.z - start.z) * (point.z + start.z)) / 2
        force = _pull(point, setting).astype(pull.dtype) + finite(pull)
        return IntegratorState(point, momentum, _log_weight(start, point, setting) + prior, force)

    # A kick of tan(angle/2), in place of angle/2, makes the step exact for a linear T.
    cos, sin, kick = jnp.cos(angle), jnp.sin(angle), jnp.tan(angle / 2)

    def leap(old: IntegratorState, _: Any) -> IntegratorState:
        z, speed = old.position.z, old.momentum + kick * old.logdensity_grad
        new = state(_at(target, z * cos + speed * sin, True), speed * cos - z * sin)
        return new._replace(momentum=new.momentum + kick * new.logdensity_grad)

    def kinetic(speed: jax.Array, position: Any = None) -> jax.Array:
        return jnp.sum(speed**2 - momentum**2) / 2

    end, info, _ = hmc.hmc_proposal(leap, kinetic, angle, leaps)(key, state(start, momentum))
    return end.position, info.acceptance_rate


def _flip(
    target: Target, key: jax.Array, start: Particles, uniform: jax.Array, setting: Setting
) -> tuple[Particles, jax.Array]:
    space: Any = target.space
    logits = space.logits

    def chances(point: Particles) -> jax.Array:
        pull = 0 if point.gradient is None else _pull(point, setting)
        return setting.size * jax.nn.sigmoid((1 - 2 * point.z) * (logits + pull))

    flipped = uniform < chances(start)
    end = _at(target, jnp.where(flipped, 1 - start.z, start.z), start.gradient is not None)

    def log_density(point: Particles) -> jax.Array:
        return _log_weight(start, point, setting) + jnp.sum((point.z - start.z) * finite(logits))

    def log_proposal(origin: random_walk.RWState, _: random_walk.RWState) -> jax.Array:
        chance = chances(origin.position)
        return jnp.log(jnp.where(flipped, chance, 1 - chance)).sum()

    return _metropolis(key, start, end, log_density, log_proposal)


def is_hamiltonian(target: Target, particles: Particles) -> bool:
    return particles.gradient is not None and not isinstance(target.space, Pixels)


def leaps_for(
    target: Target, particles: Particles, size: jax.Array, most: Any = LEAPS
) -> jax.Array:
    """The evaluations of T that one move of that size costs."""
    if not is_hamiltonian(target, particles):
        return jnp.ones((), jnp.int32)
    return jnp.where(size > 0.85, 1, jnp.minimum(jnp.ceil(1.1 / size), most)).astype(jnp.int32)


def variant(target: Target, particles: Particles, move: jax.Array) -> jax.Array:
    """Which of a kernel's two sizes a move uses. Only rotations alternate."""
    return move % (2 if particles.gradient is None and not isinstance(target.space, Pixels) else 1)


def tuned(target: Target, particles: Particles, size: jax.Array, accepted: Any) -> jax.Array:
    """The next size, after a move that was accepted that often."""
    goal = 0.35 if particles.gradient is None else 0.5
    goal = 0.75 if is_hamiltonian(target, particles) else goal
    return jnp.clip(size * jnp.exp(1.5 * (accepted - goal)), 1e-7, 1.0).astype(size.dtype)


def step(
    target: Target,
    stream: Stream,
    particles: Particles,
    setting: Setting,
    leaps: jax.Array,
    blockwise: jax.Array,
) -> tuple[Particles, jax.Array]:
    """Move every particle once. Also returns each one's chance of acceptance."""
    size, dtype = target.space.size, target.space.dtype
    setting = jax.tree.map(lambda x: jnp.full_like(particles.value, x), setting)

    def part(stream: Stream, batch: tuple[Particles, Setting]) -> tuple[Particles, jax.Array]:
        old, setting = batch
        count = len(old.z)
        keys = stream.keys(count)
        if isinstance(target.space, Pixels):
            uniform = stream.uniform(count, size, dtype)
            new, accepted = jax.vmap(lambda *x: _flip(target, *x))(keys, old, uniform, setting)
        else:
            push, luck = stream.normal(count, size, dtype), stream.uniform(count, 2, dtype, part=1)
            # Varied angles avoid periodic orbits, and a few short ones free stuck particles.
            jitter = jnp.where(luck[:, 0] < 0.05, 0.15, 0.8 + 0.3 * luck[:, 0])
            reach = setting.size.astype(dtype)
            if old.gradient is None:
                length = jnp.where(blockwise, jnp.ceil(reach * size), size)
                turn = jnp.where(blockwise, jnp.sqrt(reach * size / length), reach)
                first = jnp.floor(luck[:, 1:] * size)
                offset = jnp.arange(size, dtype=dtype) - first
                inside = jnp.where(offset < 0, offset + size, offset) < length[:, None]
                angle = _QUARTER_TURN * turn * jitter
                turned = old.z * jnp.cos(angle)[:, None] + push * jnp.sin(angle)[:, None]
                new, accepted = jax.vmap(lambda *x: _rotate(target, *x))(
                    keys, old, jnp.where(inside, turned, old.z), setting
                )
            else:
                angle = _QUARTER_TURN * jnp.minimum(reach, _PATH / leaps.astype(dtype)) * jitter
                new, accepted = jax.vmap(
                    lambda key, point, push, angle, setting: _hamiltonian(
                        target, key, point, push, angle, leaps, setting
                    )
                )(keys, old, push, angle, setting)
        return new._replace(value=jnp.where(jnp.isnan(old.value), jnp.nan, new.value)), accepted

    return in_chunks(target, part, stream, (particles, setting))
