"""An independent look for parts of the event that the particles never found.

Particles climb from the bulk of the model. A second way to reach the threshold that is negligible
at first and dominant in the end, such as one huge observation or a second hypothesis, leaves no
trace in them: all runs agree on the same wrong number.

Probes start far out instead. Each is a draw from the model with one direction pushed out, evenly
up to a radius. The direction is one coordinate, or one found by climbing the gradient from a remote
point. For an image, it is a shift of the pixels' log odds: all alike, or along such a gradient.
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

from ldpjax.devices import full_precision
from ldpjax.sampling.kernels import finite
from ldpjax.sampling.noise import Seed, Stream, generator
from ldpjax.sampling.spaces import Pixels
from ldpjax.sampling.target import Target, in_chunks

_DIRECTIONS = 16
_CLIMBS = 5
_PATTERNS = 8
_SOBOL_BITS = 48


class Probes(NamedTuple):
    """Each probe's value of T, its log importance weight, and its largest coordinate."""

    value: Any
    log_weight: Any
    peak: Any


def peaks(z: jax.Array) -> jax.Array:
    return jnp.abs(z).max(axis=1)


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


def unit(x: jax.Array) -> jax.Array:
    """Rows scaled to length 1. Rows of zeros stay so."""
    x = finite(x / jnp.abs(x).max(axis=-1, keepdims=True))
    return finite(x / jnp.linalg.norm(x, axis=-1, keepdims=True))


def _directions(target: Target, stream: Stream, radius: Any, gradients: bool) -> jax.Array:
    """Unit vectors along which T rises, and the two along which all coordinates move together."""
    size, dtype = target.space.size, target.space.dtype
    remote = stream.normal(_DIRECTIONS // 2 - 1, size, dtype, part=2)
    remote = jnp.concatenate([remote, -remote])
    found = unit(remote)

    def climb(index: jax.Array, old: jax.Array) -> jax.Array:
        slope = jax.vmap(jax.grad(target))(radius * jnp.where(index == 0, remote, old))
        new = unit(unit(finite(slope)) + jnp.where(index == 0, 0, old / 2))
        return jnp.where(jnp.any(new != 0, axis=1, keepdims=True), new, old)

    if gradients:
        found = jax.lax.fori_loop(0, _CLIMBS, climb, found)
    together = jnp.full((1, size), size**-0.5, dtype)
    return jnp.concatenate([found, together, -together])


def axes(luck: jax.Array, size: int) -> jax.Array:
    """Signed coordinate axes, each chosen by two uniforms."""
    index = jnp.minimum(luck[:, 0] * size, size - 1).astype(int)
    return jax.nn.one_hot(index, size, dtype=luck.dtype) * jnp.where(luck[:, 1:2] < 0.5, -1, 1)


def _pushed(
    z: jax.Array, luck: jax.Array, plain: jax.Array, radius: Any, directions: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Points, and the log of a pushed point's density there over that of a standard normal."""
    size, choices = z.shape[1], len(directions)
    axis = axes(luck[:, :2] * jnp.array([1, 2], luck.dtype), size)
    climbed = directions[jnp.minimum(luck[:, 0] * choices, choices - 1).astype(int)]
    along = jnp.where(luck[:, 1:2] < 0.5, axis, climbed)
    push = luck[:, 2] * radius - jnp.sum(z * along, axis=1)
    z += jnp.where(plain, 0, push)[:, None] * along

    def log_ratio(reach: jax.Array, choices: int) -> jax.Array:
        total = logsumexp(reach**2 / 2, axis=1, where=(reach >= 0) & (reach <= radius * 1.0001))
        return total + jnp.log(math.sqrt(2 * math.pi) / (2 * choices * radius))

    reach = jnp.dot(z, directions.T, precision="highest")
    return z, jnp.logaddexp(log_ratio(jnp.abs(z), 2 * size), log_ratio(reach, choices))


def _even_shifts(logits: jax.Array, radius: Any) -> jax.Array:
    """Rows of shifts to the pixels' log odds, which darken or brighten them all alike."""
    spread = jnp.sqrt(jnp.sum(jax.nn.sigmoid(logits) * jax.nn.sigmoid(-logits)))
    shifts = jnp.linspace(-1, 1, _DIRECTIONS, dtype=logits.dtype) * jnp.minimum(radius / spread, 8)
    return jnp.broadcast_to(shifts[:, None], (_DIRECTIONS, len(logits)))


def _patterns(target: Target, stream: Stream, even: jax.Array, level: Any, count: int) -> jax.Array:
    """More rows: the most unlike gradients at remote images, each scaled to reach the level."""
    space: Any = target.space

    def part(stream: Stream, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        z = space.draw(stream, len(rows), even[rows])
        values, slopes = jax.vmap(jax.value_and_grad(target))(z)
        return level - values + jnp.sum(finite(slopes) * z, axis=1), finite(slopes)

    needed, slopes = in_chunks(target, part, stream, jnp.arange(count) % _DIRECTIONS)
    ways = unit(slopes)

    def pick(likeness: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        index = likeness.argmin()
        return jnp.maximum(likeness, ways @ ways[index]), index

    usual = jnp.where(jnp.any(ways != 0, axis=1), ways @ unit(ways.mean(axis=0)), 2)
    chosen = jax.lax.scan(pick, usual, length=_PATTERNS)[1]
    shapes = finite(ways[chosen] / jnp.abs(ways[chosen]).max(axis=1, keepdims=True))
    scales = jnp.geomspace(0.1, 10, 24, dtype=space.dtype)
    lit = jax.nn.sigmoid(space.logits + scales[:, None, None] * shapes)
    short = jnp.sum(lit * slopes[chosen], axis=2) < needed[chosen]
    return scales[short[:-1].sum(axis=0), None] * shapes


def _shifted(
    space: Any, stream: Stream, plain: jax.Array, shifts: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Images under a random row of shifts, and the log of their density over the model's."""
    choice = stream.words(len(plain), 1, part=1)[0][:, 0] % len(shifts)
    z = space.draw(stream, len(plain), jnp.where(plain[:, None], 0, shifts[choice]))
    dark, lit = jax.nn.log_sigmoid(-space.logits), jax.nn.log_sigmoid(space.logits)
    log_totals = jnp.logaddexp(dark, lit + shifts).sum(axis=1)
    log_ratios = jnp.dot(z, shifts.T, precision="highest") - log_totals
    return z, logsumexp(log_ratios, axis=1) - math.log(len(shifts))


@jax.jit(static_argnums=4)
@full_precision()
def probe(
    target: Target,
    stream: Stream,
    radius: Any,
    share: Any,
    count: int,
    level: Any = None,
    given: Luck | None = None,
) -> Probes:
    """One batch. That ``share`` of it is not pushed.

    With a ``level`` of T to aim for, gradients choose directions. Except for pixels, the numbers
    behind the points may be ``given`` in place of the stream's.
    """
    space = target.space
    radius = jnp.asarray(radius, space.dtype)
    if isinstance(space, Pixels):
        directions = _even_shifts(space.logits, radius)
        if level is not None:
            patterns = _patterns(target, stream.at(1, 2), directions, level, count)
            directions, stream = jnp.vstack([directions, patterns]), stream.at(0, 2)
    else:
        directions = _directions(target, stream, radius, level is not None)

    def part(stream: Stream, batch: tuple[jax.Array, Luck | None]) -> Probes:
        plain, luck = batch
        if isinstance(space, Pixels):
            z, log_ratio = _shifted(space, stream, plain, directions)
        else:
            z, uniform = luck or Luck(
                stream.normal(len(plain), space.size, space.dtype),
                stream.uniform(len(plain), 3, space.dtype, part=1),
            )
            z, log_ratio = _pushed(z, uniform, plain, radius, directions)
        log_mixture = jnp.logaddexp(jnp.log(share), jnp.log1p(-share) + log_ratio)
        return Probes(jax.vmap(target)(z), jax.vmap(space.excess)(z) - log_mixture, peaks(z))

    place = jnp.arange(count) / count if given is None else given.uniform[:, 3]
    return in_chunks(target, part, stream, (place < share, given))
