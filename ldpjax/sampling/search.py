"""The search for the ways to an event: its nearest points in standard normal noise.

Particles that climb from the bulk follow the steepest way, which need not be the likeliest. So the
ways are looked for directly, by the iteration of Hasofer and Lind, and Rackwitz and Fiessler: go to
the nearest point at which the tangent plane of T reaches the threshold. The points that it finds
are called design points.

Some starts are random, at many radii. Each of the others pushes the input of one nonlinear
operation of the statistic far out, which finds a branch that no gradient leads to.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.devices import power_of_two_below
from ldpjax.models.variates import bulk_normal
from ldpjax.sampling import noise
from ldpjax.sampling.spaces import Noise
from ldpjax.sampling.switches import Seen
from ldpjax.sampling.target import Target, has_slope, nan_as_event
from ldpjax.sampling.weighted import finite

_STEPS = 32
_TOLERANCE = 0.05
"""In standard deviations of the noise. Importance sampling needs design points no better."""
_MAX_DIFFERENCES = 256
"""The most dimensions in which a function without a gradient is searched, by differences."""
_NEGLIGIBLE = 8.0
"""A way that is this many nats less likely than the best is not looked for."""


class Ways(NamedTuple):
    """Distinct design points, nearest first.

    Attributes:
        centers: Shape (ways, size).
        log_mass: The normal tail beyond each one's distance, roughly; −∞ for an unused row.
        lone: Whether only one start found it, by chance. Others like it were probably missed.
        log_left: The same mass for the design points that had no row left.
        evaluations: Of the statistic.
    """

    centers: jax.Array
    log_mass: jax.Array
    lone: jax.Array
    log_left: jax.Array
    evaluations: jax.Array


class _Start(NamedTuple):
    """A point on its way, its last step in two parts, and its nearest visit to the event."""

    z: jax.Array
    gap: jax.Array
    across: jax.Array
    trust: jax.Array
    damping: jax.Array
    best: jax.Array
    radius: jax.Array
    done: jax.Array


def _seen(target: Target) -> Seen:
    return jax.eval_shape(target.watched, target.point)[1]


def _is_transparent(target: Target) -> bool:
    def everything(z: jax.Array) -> jax.Array:
        value, seen = target.watched(z)
        return value + sum(x.sum() for x in seen.sharp + seen.smooth)

    return not _seen(target).opaque and has_slope(everything, target.point)


@jax.jit
def _searchable(target: Target) -> Any:
    return jnp.zeros(int(_is_transparent(target)))


def can_search(target: Target) -> bool:
    """Whether the target lives in normal noise, and has a gradient or few dimensions."""
    # The answer travels as a shape, which JAX remembers with the trace.
    small = target.space.size <= _MAX_DIFFERENCES
    return isinstance(target.space, Noise) and (small or _searchable.eval_shape(target).size > 0)


def _sites(seen: Seen, most: int) -> tuple[Any, Any]:
    """The inputs to push, as 2·index + (1 if downward), and whether all of their kind are pushed.

    Operations share the starts evenly. Smooth ones take fewer, as gradients see part of the way.
    """
    sizes = np.array([2 * x.size for x in seen.sharp + seen.smooth], int)
    wanted = np.where(np.arange(len(sizes)) < len(seen.sharp), sizes, np.minimum(sizes, most // 8))
    shares = [s for s in range(1, most + 1) if np.minimum(wanted, s).sum() <= most]
    counts = np.minimum(wanted, max(shares, default=1))
    rng, offsets = np.random.default_rng(0), np.cumsum(sizes) - sizes
    sites = [o + rng.choice(s, c, False) for o, s, c in zip(offsets, sizes, counts, strict=True)]
    return np.concatenate([np.zeros(0, int), *sites])[:most], np.repeat(counts == sizes, counts)[
        :most
    ]


def _norm(x: jax.Array) -> jax.Array:
    return jnp.sqrt(x @ x)


def _advance(start: _Start, value: jax.Array, gradient: jax.Array, cut: jax.Array) -> _Start:
    """One step. Its two parts, along the gradient and across it, shrink when they reverse."""
    z, inside, slope = start.z, value >= cut, _norm(gradient)
    flat = ~(slope > 0) | ~jnp.isfinite(slope) | jnp.isinf(value)
    # With no gradient, bisect along the ray from the origin.
    normal = finite(jnp.where(flat, z / _norm(z), gradient / slope))
    gap = jnp.where(flat, jnp.where(inside, -jnp.inf, jnp.inf), (cut - value) / slope)
    gap = gap.astype(z.dtype)
    crossed = (gap > 0) != (start.gap > 0)
    trust = jnp.minimum(start.trust * jnp.where(crossed, 0.5, 1.25), 16)
    along = normal @ z
    across = z - along * normal
    damping = jnp.minimum(start.damping * jnp.where(across @ start.across < 0, 0.5, 1.25), 1)
    move = jnp.maximum(jnp.clip(gap + _TOLERANCE / 2, -trust, trust), -along)
    better = inside & (_norm(z) < start.radius)
    settled = inside & (jnp.abs(move) < _TOLERANCE) & (damping * _norm(across) < 4 * _TOLERANCE)
    return _Start(
        z + move * normal - damping * across,
        gap,
        across,
        trust,
        damping,
        jnp.where(better, z, start.best),
        jnp.where(better, _norm(z), start.radius),
        start.done | settled,
    )


def _distinct(points: jax.Array, radii: jax.Array, sure: jax.Array, rows: int) -> tuple[Any, ...]:
    """Take the nearest point, drop those that its normal would sample well, and repeat."""
    log_mass = -(radii**2) / 2 - jnp.log(2 + math.sqrt(2 * math.pi) * radii)

    def take(state: tuple[Any, ...]) -> tuple[Any, ...]:
        row, left, chosen, found = state
        index = jnp.argmax(left)
        near = (points @ points[index] >= radii[index] ** 2 - 1) & (left > -jnp.inf)
        near = near.at[index].set(True)
        found = found.at[row].set(jnp.sum(near * (1 + sure), dtype=found.dtype))
        return row + 1, jnp.where(near, -jnp.inf, left), chosen.at[row].set(index), found

    start = 0, log_mass, jnp.zeros(rows, int), jnp.zeros(rows, int)
    _, left, chosen, found = jax.lax.while_loop(
        lambda state: (state[0] < rows) & (state[1].max() > -jnp.inf), take, start
    )
    kept = jnp.where(found > 0, log_mass[chosen], -jnp.inf)
    return points[chosen], kept, found == 1, jax.nn.logsumexp(left)


def search(state: noise.State, target: Target, cut: jax.Array) -> tuple[noise.State, Ways]:
    """The ways to T ≥ cut."""
    size, dtype, transparent = target.space.size, target.space.dtype, _is_transparent(target)
    group = target.rows(2**18, 8, 64)
    sites, sure = _sites(
        _seen(target) if transparent else Seen.nothing(), target.rows(2**22, 8, 1024)
    )
    random = (2 if transparent else 1) * group
    padding = random, -len(sites) % group
    sites, sure = np.pad(sites, padding, constant_values=-1), np.pad(sure, padding)
    scales = np.where(sites < 0, np.resize(np.geomspace(0.25, 6, group), len(sites)), 0.25)

    def pushed(z: jax.Array, site: jax.Array) -> jax.Array:
        """T, or for a site that is not −1, that input of the program."""
        value, seen = target.watched(z)
        inputs = jnp.concatenate([value[None], *(x.ravel() for x in seen.sharp + seen.smooth)])
        return inputs[site // 2 + 1] * jnp.where((site >= 0) & (site % 2 == 1), -1, 1)

    def differenced(z: jax.Array, _: jax.Array) -> tuple[jax.Array, jax.Array]:
        values = jax.vmap(target)(z + _TOLERANCE * jnp.eye(size + 1, size, dtype=dtype))
        return values[-1], ((values[:-1] - values[-1]) / _TOLERANCE).astype(dtype)

    def step(start: _Start, site: jax.Array, reach: jax.Array) -> _Start:
        value, gradient = (jax.value_and_grad(pushed) if transparent else differenced)(
            start.z, site
        )
        far = start._replace(z=finite(reach * gradient / _norm(gradient)))
        near = _advance(start, nan_as_event(value).astype(target.dtype), gradient, cut)
        return jax.tree.map(lambda a, b: jnp.where(site >= 0, a, b), far, near)

    def descend(carry: tuple[Any, ...], given: tuple[Any, ...]) -> tuple[Any, Any]:
        (state, nearest, steps), (sites, scales) = carry, given
        state, words = noise.bits(state, (group, size))
        z, ones = scales[:, None] * bulk_normal(words, dtype), jnp.ones(group, dtype)
        first = _Start(z, ones, 0 * z, 4 * ones, ones, 0 * z, jnp.inf * ones, ones < 0)
        # As far out as a way can lie and still matter. Before any is found, that of 1e-23.
        reach = jnp.sqrt(jnp.where(jnp.isinf(nearest), 100, nearest**2 + 2 * _NEGLIGIBLE))

        def advance(loop: tuple[Any, _Start]) -> tuple[Any, _Start]:
            own = jnp.where(loop[0] == 0, sites, -1)
            return loop[0] + 1, target.each(
                lambda start, site: step(start, site, reach), loop[1], own
            )

        taken, last = jax.lax.while_loop(
            lambda loop: (loop[0] < _STEPS) & ~loop[1].done.all(), advance, (0, first)
        )
        carry = state, jnp.minimum(nearest, last.radius.min()), steps + taken
        return carry, (last.best, last.radius)

    given = sites.reshape(-1, group), scales.reshape(-1, group).astype(dtype)
    (state, _, steps), (points, radii) = jax.lax.scan(
        descend, (state, jnp.array(jnp.inf, dtype), 0), given
    )
    rows = power_of_two_below(min(len(sites) / 2, 256))
    found = _distinct(points.reshape(-1, size), radii.ravel(), jnp.asarray(sure), rows)
    return state, Ways._make([*found, steps * float(group * (1 if transparent else size + 1))])
