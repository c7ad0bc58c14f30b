"""An independent look for parts of the event that the particles never found.

Particles climb from the bulk of the model. A second way to reach the threshold that is negligible
at first and dominant in the end, such as one huge observation or a second hypothesis, leaves no
trace in them: all runs agree on the same wrong number.

Probes start far out instead. Each is a draw from the model with one direction pushed out, evenly
up to a radius. The direction is one coordinate, or one found by climbing the gradient from a remote
point, or a detour: one coordinate pushed out, as opens a rare gate, and the gradient from there.
Their importance weights are exact, so their estimate, however noisy, is rarely far above the
truth. When it is far above the particles' estimate, the particles are wrong.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.nn import logsumexp
from scipy.special import ndtri

from ldpjax.sampling.kernels import finite
from ldpjax.sampling.noise import Seed, Stream, generator
from ldpjax.sampling.spaces import Pixels
from ldpjax.sampling.target import Target, in_chunks

_DIRECTIONS = 16
_CLIMBS = 5
_DETOURS = 8
_SOBOL_BITS = 48


class Luck(NamedTuple):
    """Standard normals of shape (count, size), and uniforms that choose each point's push."""

    normal: Any
    uniform: Any


def even_luck(seed: Seed, size: int, dtype: Any, count: int, batches: range) -> Iterator[Luck]:
    """Batches of one scrambled Sobol sequence, whose means converge faster than 1/√points."""
    from scipy.stats import qmc

    sequence = qmc.Sobol(size + 4, bits=_SOBOL_BITS, rng=generator(*seed))
    for batch in range(batches.stop):
        u = sequence.random(count) + 2.0 ** -(_SOBOL_BITS + 1)
        if batch in batches:
            yield Luck(ndtri(u[:, :size]).astype(dtype), u[:, size:].astype(dtype))


def _unit(x: jax.Array) -> jax.Array:
    x = finite(x / jnp.abs(x).max(axis=-1, keepdims=True))
    return finite(x / jnp.linalg.norm(x, axis=-1, keepdims=True))


def _directions(target: Target, stream: Stream, radius: Any, gradients: bool) -> jax.Array:
    """Unit vectors along which T rises, and the two along which all coordinates move together."""
    size, dtype = target.space.size, target.space.dtype
    remote = stream.normal(_DIRECTIONS // 2 - 1, size, dtype, part=2)
    remote = jnp.concatenate([remote, -remote])
    found = _unit(remote)

    def climb(index: jax.Array, old: jax.Array) -> jax.Array:
        slope = jax.vmap(jax.grad(target))(radius * jnp.where(index == 0, remote, old))
        new = _unit(_unit(finite(slope)) + jnp.where(index == 0, 0, old / 2))
        return jnp.where(jnp.any(new != 0, axis=1, keepdims=True), new, old)

    if gradients:
        found = jax.lax.fori_loop(0, _CLIMBS, climb, found)
    together = jnp.full((1, size), size**-0.5, dtype)
    return jnp.concatenate([found, together, -together])


def _detours(target: Target, stream: Stream, radius: Any, level: Any, count: int) -> jax.Array:
    """For each of a few lengths of push, the direction of the detour that is nearest the level."""
    size, dtype = target.space.size, target.space.dtype

    def part(stream: Stream, lengths: jax.Array) -> tuple[jax.Array, jax.Array]:
        axis = _axes(stream.uniform(len(lengths), 2, dtype, part=3), size)
        rest = stream.normal(len(lengths), size, dtype, part=4) * (axis == 0)
        values, slopes = jax.vmap(jax.value_and_grad(target))(rest + lengths[:, None] * axis)
        slopes = finite(slopes) * (axis == 0)
        way = _unit(slopes)
        further = (level - values) / jnp.sum(slopes * way, axis=1) + jnp.sum(rest * way, axis=1)
        further = jnp.where(jnp.isnan(further), jnp.inf, further).astype(dtype)
        return further, lengths[:, None] * axis + jnp.clip(further, 0, radius)[:, None] * way

    lengths = radius * jnp.linspace(0.25, 0.9, _DETOURS, dtype=dtype)
    further, points = in_chunks(target, part, stream, jnp.tile(lengths, count // _DETOURS))
    best = further.reshape(-1, _DETOURS).argmin(axis=0) * _DETOURS + jnp.arange(_DETOURS)
    return _unit(points[best])


def _axes(luck: jax.Array, size: int) -> jax.Array:
    """Signed coordinate axes, each chosen by two uniforms."""
    index = jnp.minimum(luck[:, 0] * size, size - 1).astype(int)
    return jax.nn.one_hot(index, size, dtype=luck.dtype) * jnp.where(luck[:, 1:2] < 0.5, -1, 1)


def _pushed(
    z: jax.Array, luck: jax.Array, plain: jax.Array, radius: Any, directions: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Points, and the log of a pushed point's density there over that of a standard normal."""
    size, choices = z.shape[1], len(directions)
    axis = _axes(luck[:, :2] * jnp.array([1, 2], luck.dtype), size)
    climbed = directions[jnp.minimum(luck[:, 0] * choices, choices - 1).astype(int)]
    along = jnp.where(luck[:, 1:2] < 0.5, axis, climbed)
    push = luck[:, 2] * radius - jnp.sum(z * along, axis=1)
    z += jnp.where(plain, 0, push)[:, None] * along

    def log_ratio(reach: jax.Array, choices: int) -> jax.Array:
        total = logsumexp(reach**2 / 2, axis=1, where=(reach >= 0) & (reach <= radius * 1.0001))
        return total + jnp.log(math.sqrt(2 * math.pi) / (2 * choices * radius))

    reach = jnp.dot(z, directions.T, precision="highest")
    return z, jnp.logaddexp(log_ratio(jnp.abs(z), 2 * size), log_ratio(reach, choices))


def _shifted(
    space: Pixels, stream: Stream, plain: jax.Array, radius: Any
) -> tuple[jax.Array, jax.Array]:
    """The same for pixels, all of whose log odds are shifted together."""
    logits = space.logits
    spread = jnp.sqrt(jnp.sum(jax.nn.sigmoid(logits) * jax.nn.sigmoid(-logits)))
    shifts = jnp.linspace(-1, 1, _DIRECTIONS, dtype=space.dtype) * jnp.minimum(radius / spread, 8)
    choice = stream.words(len(plain), 1, part=1)[0][:, 0] % _DIRECTIONS
    shift = jnp.where(plain, 0, shifts[choice])
    z = space.draw(stream, len(plain), shift[:, None])
    log_totals = jnp.log1p(jax.nn.sigmoid(logits) * jnp.expm1(shifts[:, None])).sum(axis=1)
    log_ratios = z.sum(axis=1, keepdims=True) * shifts - log_totals
    return z, logsumexp(log_ratios, axis=1) - math.log(_DIRECTIONS)


@jax.jit(static_argnums=4)
def probe(
    target: Target,
    stream: Stream,
    radius: Any,
    share: Any,
    count: int,
    level: Any = None,
    given: Luck | None = None,
) -> tuple[jax.Array, jax.Array]:
    """One batch of values and log importance weights. That ``share`` of it is not pushed.

    With a ``level`` of T to aim for, gradients choose directions. Except for pixels, the numbers
    behind the points may be ``given`` in place of the stream's.
    """
    space = target.space
    radius = jnp.asarray(radius, space.dtype)
    directions = None
    if not isinstance(space, Pixels):
        directions = _directions(target, stream, radius, level is not None)
        if level is not None:
            directions = jnp.vstack([directions, _detours(target, stream, radius, level, count)])

    def part(stream: Stream, batch: tuple[jax.Array, Luck | None]) -> tuple[jax.Array, jax.Array]:
        plain, luck = batch
        if directions is None:
            z, log_ratio = _shifted(space, stream, plain, radius)  # type: ignore[arg-type]
        else:
            z, uniform = luck or Luck(
                stream.normal(len(plain), space.size, space.dtype),
                stream.uniform(len(plain), 3, space.dtype, part=1),
            )
            z, log_ratio = _pushed(z, uniform, plain, radius, directions)
        log_mixture = jnp.logaddexp(jnp.log(share), jnp.log1p(-share) + log_ratio)
        return jax.vmap(target)(z), jax.vmap(space.excess)(z) - log_mixture

    place = jnp.arange(count) / count if given is None else given.uniform[:, 3]
    return in_chunks(target, part, stream, (place < share, given))
