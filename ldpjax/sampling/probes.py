"""An independent look for parts of the event that the particles never found.

Particles climb from the bulk of the model. A second way to reach the threshold that is negligible
at first and dominant in the end, such as one huge observation or a second hypothesis, leaves no
trace in them: all runs agree on the same wrong number.

Probes start far out instead. Each is a draw from the model with one direction pushed out, evenly
up to a radius. The direction is one coordinate, or one found by climbing the gradient from a remote
point. Their importance weights are exact, so their estimate, however noisy, is rarely far above the
truth. When it is far above the particles' estimate, the particles are wrong.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.nn import logsumexp

from ldpjax.sampling.kernels import finite
from ldpjax.sampling.spaces import Pixels
from ldpjax.sampling.target import Target, in_chunks

_DIRECTIONS = 16
_CLIMBS = 5


def _unit(x: jax.Array) -> jax.Array:
    x = finite(x / jnp.abs(x).max(axis=-1, keepdims=True))
    return finite(x / jnp.linalg.norm(x, axis=-1, keepdims=True))


def _directions(target: Target, key: jax.Array, radius: Any, gradients: bool) -> jax.Array:
    """Unit vectors along which T rises, and the two along which all coordinates move together."""
    size, dtype = target.space.size, target.space.dtype
    remote = jax.random.normal(key, (_DIRECTIONS // 2 - 1, size), dtype)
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


def _pushed(
    target: Target, key: jax.Array, plain: jax.Array, radius: Any, directions: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Points, and the log of a pushed point's density there over that of a standard normal."""
    size, count = target.space.size, len(plain)
    normal = jax.random.normal(key, (count, size + 3), target.space.dtype)
    z, luck = normal[:, 3:], jax.scipy.special.ndtr(normal[:, :3])
    axis = jax.nn.one_hot(jnp.minimum(luck[:, 0] * size, size - 1).astype(int), size, dtype=z.dtype)
    climbed = directions[jnp.minimum(luck[:, 0] * _DIRECTIONS, _DIRECTIONS - 1).astype(int)]
    along = jnp.where(luck[:, 1:2] < 0.5, axis * jnp.sign(luck[:, 1:2] - 0.25), climbed)
    push = luck[:, 2] * radius - jnp.sum(z * along, axis=1)
    z += jnp.where(plain, 0, push)[:, None] * along

    def log_ratio(reach: jax.Array, choices: int) -> jax.Array:
        total = logsumexp(reach**2 / 2, axis=1, where=(reach >= 0) & (reach <= radius * 1.0001))
        return total + jnp.log(math.sqrt(2 * math.pi) / (2 * choices * radius))

    reach = jnp.dot(z, directions.T, precision="highest")
    return z, jnp.logaddexp(log_ratio(jnp.abs(z), 2 * size), log_ratio(reach, _DIRECTIONS))


def _shifted(
    space: Pixels, key: jax.Array, plain: jax.Array, radius: Any
) -> tuple[jax.Array, jax.Array]:
    """The same for pixels, all of whose log odds are shifted together."""
    logits = space.logits
    spread = jnp.sqrt(jnp.sum(jax.nn.sigmoid(logits) * jax.nn.sigmoid(-logits)))
    shifts = jnp.linspace(-1, 1, _DIRECTIONS, dtype=space.dtype) * jnp.minimum(radius / spread, 8)
    choose, light = jax.random.split(key)
    shift = jnp.where(plain, 0, jax.random.choice(choose, shifts, plain.shape))
    z = space.draw(light, len(plain), shift[:, None])
    log_totals = jnp.log1p(jax.nn.sigmoid(logits) * jnp.expm1(shifts[:, None])).sum(axis=1)
    log_ratios = z.sum(axis=1, keepdims=True) * shifts - log_totals
    return z, logsumexp(log_ratios, axis=1) - math.log(_DIRECTIONS)


@jax.jit(static_argnums=5)
def probe(
    target: Target, key: jax.Array, index: Any, radius: Any, share: Any, gradients: bool
) -> tuple[jax.Array, jax.Array]:
    """One batch of values and log importance weights. That ``share`` of it is not pushed."""
    scout, key = jax.random.split(jax.random.fold_in(key, index))
    space, count = target.space, target.batch
    radius = jnp.asarray(radius, space.dtype)
    directions = (
        None if isinstance(space, Pixels) else _directions(target, scout, radius, gradients)
    )

    def part(key: jax.Array, plain: jax.Array) -> tuple[jax.Array, jax.Array]:
        if directions is None:
            z, log_ratio = _shifted(space, key, plain, radius)  # type: ignore[arg-type]
        else:
            z, log_ratio = _pushed(target, key, plain, radius, directions)
        log_mixture = jnp.logaddexp(jnp.log(share), jnp.log1p(-share) + log_ratio)
        return jax.vmap(target)(z), jax.vmap(space.excess)(z) - log_mixture

    return in_chunks(target, part, key, jnp.arange(count) < share * count)
