"""Probes for a rare gate, such as an impulse, that reaches the event with help from the rest.

Any one of many coordinates may be the gate, so no few directions can cover them. Instead each probe
sets a coordinate of its own to a far value, and counts only if that is then its largest. Those
events are disjoint, so the weights are exact however the other coordinates are drawn. They come
from one of two places:

- The model, shifted along the gradient behind the open gate. This finds a gate that amplifies.
- A ladder's particles. This needs no gradient, and follows a statistic that is far from linear.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ldpjax.sampling.kernels import finite
from ldpjax.sampling.noise import Stream
from ldpjax.sampling.probes import Probes, axes, peaks, unit
from ldpjax.sampling.target import Target, in_chunks

_NEAREST = 3.0
"""Particles pass gates nearer than this by themselves."""
_FURTHEST = 12.0


class _Gates(NamedTuple):
    """For each probe, one far coordinate among zeros, and the log weight of that choice."""

    far: jax.Array
    log_weight: jax.Array

    @classmethod
    def draw(cls, target: Target, stream: Stream, count: int, radius: Any) -> _Gates:
        size = target.space.size
        luck = stream.uniform(count, 3, target.space.dtype, part=3)
        span = jnp.log(jnp.maximum(radius, _NEAREST + 1) / _NEAREST)
        length = _NEAREST * jnp.exp(span * luck[:, 2])
        log_weight = jnp.log(2 * size * span * length) - (length**2 + math.log(2 * math.pi)) / 2
        return cls(length[:, None] * axes(luck, size), log_weight)

    def opened(self, target: Target, z: jax.Array, log_weight: jax.Array) -> Probes:
        """The gates set in points whose log weights are those for a standard normal."""
        z = jnp.where(self.far == 0, z, self.far)
        log_weight += self.log_weight + jax.vmap(target.space.excess)(z)
        largest = peaks(z) <= peaks(self.far)
        return Probes(jax.vmap(target)(z), jnp.where(largest, log_weight, -jnp.inf), peaks(z))


@jax.jit(static_argnums=4)
def along_gradients(target: Target, stream: Stream, radius: Any, level: Any, count: int) -> Probes:
    """One batch, aimed at that level."""
    size, dtype = target.space.size, target.space.dtype

    def part(stream: Stream, slots: jax.Array) -> Probes:
        gates = _Gates.draw(target, stream, len(slots), jnp.asarray(radius, dtype))
        shut = gates.far == 0
        scout, noise = (stream.normal(len(slots), size, dtype, part=p) * shut for p in (4, 5))
        values, slopes = jax.vmap(jax.value_and_grad(target))(scout + gates.far)
        slopes = finite(slopes) * shut
        way = unit(slopes)
        further = (level - values) / jnp.sum(slopes * way, axis=1) + jnp.sum(scout * way, axis=1)
        shift = jnp.clip(finite(further), 0, radius).astype(dtype)[:, None] * way
        return gates.opened(target, noise + shift, -jnp.sum(shift * (noise + shift / 2), axis=1))

    return in_chunks(target, part, stream, jnp.arange(count))


@jax.jit
def from_particles(
    target: Target, stream: Stream, z: jax.Array, chosen: Any
) -> tuple[Probes, jax.Array]:
    """The chosen particles with a gate opened, weighted against those particles; and all peaks."""

    def part(stream: Stream, z: jax.Array) -> Probes:
        gates = _Gates.draw(target, stream, len(z), jnp.asarray(_FURTHEST, z.dtype))
        return gates.opened(target, z, -jax.vmap(target.space.excess)(z))

    return in_chunks(target, part, stream, z[chosen]), peaks(z)
