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
import numpy as np
from blackjax import diagnostics
from blackjax.mcmc import hmc, random_walk
from blackjax.mcmc.integrators import IntegratorState

from ldpjax.sampling.noise import Stream
from ldpjax.sampling.spaces import Pixels
from ldpjax.sampling.target import Target, in_chunks
from ldpjax.sampling.weights import Weight

_LEAPS, _MAX_LEAPS = 4, 32
_PATH = 1.4
"""The longest path, in quarter turns. Going past one offsets the moves that are rejected."""
_TOO_LITTLE = 0.65
_QUARTER_TURN = math.pi / 2


class Particles(NamedTuple):
    """Points, their values of T, and its gradients if the kernel uses them."""

    z: jax.Array
    value: jax.Array
    gradient: jax.Array | None


class Setting(NamedTuple):
    """For each particle, the law to keep and the size of the move."""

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


def _is_hamiltonian(target: Target, particles: Particles) -> bool:
    return particles.gradient is not None and not isinstance(target.space, Pixels)


def leaps_for(
    target: Target, particles: Particles, size: jax.Array, most: Any = _LEAPS
) -> jax.Array:
    """The evaluations of T that one move of that size costs."""
    if not _is_hamiltonian(target, particles):
        return jnp.ones((), jnp.int32)
    return jnp.where(size > 0.85, 1, jnp.minimum(jnp.ceil(1.1 / size), most)).astype(jnp.int32)


def variant(target: Target, particles: Particles, move: jax.Array) -> jax.Array:
    """Which of a kernel's two sizes a move uses. Only rotations alternate."""
    return move % (2 if particles.gradient is None and not isinstance(target.space, Pixels) else 1)


def tuned(target: Target, particles: Particles, size: jax.Array, accepted: Any) -> jax.Array:
    """The next size, after a move that was accepted that often."""
    goal = 0.35 if particles.gradient is None else 0.5
    goal = 0.75 if _is_hamiltonian(target, particles) else goal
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
        leaps = leaps_for(target, old, sizes[kind], _LEAPS / sizes[1])
        setting = jax.tree.map(
            lambda x: jnp.full_like(before, x), Setting(stage.weight, sizes[kind])
        )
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
    if _is_hamiltonian(target, moved.particles):
        # Here the second size limits the length of a path. Where many moves were needed, fewer and
        # longer ones go further for the same work.
        moves = int(moved.moves)
        factor = 0.5 if moves > 6 else 2 if moves <= 2 else 1
        sizes[1] = np.clip(sizes[1] * factor, _LEAPS / _MAX_LEAPS, 1)
    return sizes


@jax.jit(static_argnums=4)
def chains(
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
        setting = jax.tree.map(
            lambda x: jnp.full_like(tilt, x), Setting(Weight(tilt), jnp.repeat(sizes[kind], count))
        )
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
