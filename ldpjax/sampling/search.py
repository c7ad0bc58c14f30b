"""The search for the ways to an event: its nearest points in standard normal noise.

Particles that climb from the bulk follow the steepest way, which need not be the likeliest. So the
ways are looked for directly, by the iteration of Hasofer and Lind, and Rackwitz and Fiessler: go to
the nearest point at which the tangent plane of T reaches the threshold. The points that it finds
are called design points.

Some starts are random, at many radii. Each of the others pushes the input of one nonlinear
operation of the statistic far out, which finds a branch that no gradient leads to. A tangent plane
knows nothing of a gate or an AND, and would lead out of it again. So a pushed start first keeps
half its push until it is in the event, and then comes in along its ray. That point is a way as
well.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.devices import power_of_two_below
from ldpjax.sampling.spaces import Noise
from ldpjax.sampling.staging import compiled, loop, namespace
from ldpjax.sampling.switches import Seen
from ldpjax.sampling.target import Target, has_slope, nan_as_event, per_program
from ldpjax.sampling.weighted import finite, log_sum

_STEPS = 32
_PUSHES, _HELD = 8, 8
"""The steps of a pushed start before it is set free. Eight pushes raise a minimum of eight."""
_TOLERANCE = 0.05
"""In standard deviations of the noise. Importance sampling needs design points no better."""
_MAX_DIFFERENCES = 256
"""The most dimensions in which a function without a gradient is searched, by differences."""
_APART = 2.5
"""A unit normal samples the points within this distance of its centre well."""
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
        noise: A few plain draws, with which to look around a design point.
    """

    centers: jax.Array
    log_mass: jax.Array
    lone: jax.Array
    log_left: jax.Array
    evaluations: jax.Array
    noise: jax.Array


class _Start(NamedTuple):
    """A point, its last step in two parts, its summed pushes, and its nearest visits to the event.

    The first visit is that of a pushed start before it is set free, and the second that of any
    after.
    """

    z: jax.Array
    gap: jax.Array
    across: jax.Array
    trust: jax.Array
    damping: jax.Array
    push: jax.Array
    best: jax.Array
    radius: jax.Array
    done: jax.Array


@per_program
def _is_transparent(target: Target) -> bool:
    def everything(z: jax.Array) -> jax.Array:
        value, seen = target.watched(z)
        return value + sum(x.sum() for x in seen.sharp + seen.smooth)

    return not target.switches.opaque and (target.smooth or has_slope(everything, target.point))


def can_search(target: Target) -> bool:
    """Whether the target lives in normal noise, and has a gradient or few dimensions."""
    small = target.space.size <= _MAX_DIFFERENCES
    return isinstance(target.space, Noise) and (small or _is_transparent(target))


def _sites(seen: Seen, most: int) -> tuple[Any, Any]:
    """The inputs to push, by index, and whether all of their kind are pushed.

    Operations share the starts evenly. Smooth ones take fewer, as gradients see part of the way.
    """
    sizes = np.array([x.size for x in seen.sharp + seen.smooth], int)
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


def _advance(start: _Start, value: jax.Array, gradient: jax.Array, cut: Any, held: Any) -> _Start:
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
    across = z - held - (along - normal @ held) * normal
    damping = jnp.minimum(start.damping * jnp.where(across @ start.across < 0, 0.5, 1.25), 1)
    move = jnp.maximum(jnp.clip(gap + _TOLERANCE / 2, -trust, trust), -along)
    settled = inside & (jnp.abs(move) < _TOLERANCE) & (damping * _norm(across) < 4 * _TOLERANCE)
    z = z + move * normal - damping * across
    return start._replace(
        z=z, gap=gap, across=across, trust=trust, damping=damping, done=start.done | settled
    )


def _distinct(points: Any, radii: Any, sure: Any, rows: int) -> tuple[Any, ...]:
    """Take the nearest point, drop those that its normal would sample well, and repeat."""
    xp, settled = namespace(points), np.arange(len(radii)) % 2 == 1
    log_mass = -(radii**2) / 2 - xp.log(2 + math.sqrt(2 * math.pi) * radii)

    def take(state: tuple[Any, ...]) -> tuple[Any, ...]:
        row, left, chosen, found = state
        index, here = xp.argmax(left), xp.arange(rows) == row
        along = xp.einsum("ij,j->i", points, points[index])
        near = (along >= radii[index] ** 2 - 1) & (left > -xp.inf)
        # The event need not fill that half-space, so a start that settled far inside it stays.
        near &= ~settled | (radii**2 - 2 * along + radii[index] ** 2 < _APART**2)
        near |= xp.arange(len(near)) == index
        found = xp.where(here, xp.sum(near * (1 + sure)), found)
        return row + 1, xp.where(near, -xp.inf, left), xp.where(here, index, chosen), found

    start = 0, log_mass, xp.zeros(rows, int), xp.zeros(rows, int)
    _, left, chosen, found = loop(lambda x: (x[0] < rows) & (x[1].max() > -xp.inf), take, start)
    kept = xp.where(found > 0, log_mass[chosen], -xp.inf)
    return points[chosen], kept, found == 1, log_sum(left)


def search(target: Target, draws: Any, cut: Any) -> Ways:
    """The ways to T ≥ cut. Plain draws give the starts their directions."""
    points, radii, sure, evaluations = _descend(target, draws, cut)
    rows = power_of_two_below(min(len(radii) / 4, 256))
    return Ways._make([*_distinct(points, radii, sure, rows), evaluations, draws[:4]])


@compiled
def _descend(target: Target, draws: jax.Array, cut: jax.Array) -> tuple[Any, ...]:
    """Each start's visits to the event, their radii, whether it was sure to be made; the cost."""
    size, dtype, transparent = target.space.size, target.space.dtype, _is_transparent(target)
    group, seen = target.rows(2**18, 8, 64), target.switches
    sites, sure = _sites(seen if transparent else Seen.nothing(), target.rows(2**21, 8, 2048))
    # With one sharp input at most, there is no gate or AND to keep.
    ends = (_PUSHES, _PUSHES + _HELD) if len(seen.sharp) + len(seen.hard) > 1 else (1, 1)
    random = (2 if transparent else 1) * group
    padding = random, -len(sites) % group
    sites, sure = np.pad(sites, padding, constant_values=-1), np.pad(sure, padding)
    scales = np.where(sites < 0, np.resize(np.geomspace(0.25, 6, group), len(sites)), 0.25)

    def pushed(z: jax.Array, site: jax.Array) -> tuple[jax.Array, jax.Array]:
        """That input of the program, or T for the site −1; and T."""
        value, seen = target.watched(z)
        inputs = jnp.concatenate([value[None], *(x.ravel() for x in seen.sharp + seen.smooth)])
        return inputs[site + 1], value

    def differenced(z: jax.Array, _: jax.Array) -> tuple[jax.Array, jax.Array]:
        values = jax.vmap(target)(z + _TOLERANCE * jnp.eye(size + 1, size, dtype=dtype))
        return ((values[:-1] - values[-1]) / _TOLERANCE).astype(dtype), values[-1]

    def step(start: _Start, site: jax.Array, taken: jax.Array, reach: jax.Array) -> _Start:
        pushing, free = (site >= 0) & (taken < ends[0]), (site < 0) | (taken >= ends[1])
        sloped = jax.grad(pushed, has_aux=True) if transparent else differenced
        gradient, value = sloped(start.z, jnp.where(pushing, site, -1))
        value = nan_as_event(value)
        better = (value >= cut) & (_norm(start.z) < start.radius) & (jnp.arange(2) == free)
        radius = jnp.where(better, _norm(start.z), start.radius)
        start = start._replace(best=jnp.where(better[:, None], start.z, start.best), radius=radius)

        # Summed gradients raise a minimum as well as a linear input: the Frank-Wolfe method.
        push = start.push + finite(gradient / _norm(gradient))
        far = start._replace(z=finite(reach * push / _norm(push)), push=push)
        ray = ~free & (radius[0] < jnp.inf)
        held = jnp.where(free | ray, 0, finite(reach / 2 * start.push / _norm(start.push)))
        near = _advance(start, value, jnp.where(ray, 0, gradient), cut, held)
        near = near._replace(
            done=near.done & free, trust=jnp.where(taken == ends[1], 4, near.trust)
        )
        return jax.tree.map(lambda a, b: jnp.where(pushing, a, b), far, near)

    def descend(carry: tuple[Any, ...], given: tuple[Any, ...]) -> tuple[Any, Any]:
        (nearest, steps), (sites, z) = carry, given
        ones, zeros = jnp.ones(group, dtype), jnp.zeros_like(z)
        visits = jnp.zeros((group, 2, size), dtype), jnp.full((group, 2), jnp.inf, dtype)
        first = _Start(z, -ones, zeros, 4 * ones, ones, zeros, *visits, ones < 0)
        # As far out as a way can lie and still matter. Before any is found, that of 1e-23.
        reach = jnp.sqrt(jnp.where(jnp.isinf(nearest), 100, nearest**2 + 2 * _NEGLIGIBLE))

        def advance(carry: tuple[Any, _Start]) -> tuple[Any, _Start]:
            taken, starts = carry
            return taken + 1, target.each(
                lambda x, site: step(x, site, taken, reach), starts, sites
            )

        taken, last = jax.lax.while_loop(
            lambda x: (x[0] < _STEPS) & ~x[1].done.all(), advance, (0, first)
        )
        return (jnp.minimum(nearest, last.radius.min()), steps + taken), (last.best, last.radius)

    z = scales[:, None].astype(dtype) * draws[np.arange(len(sites)) % len(draws)]
    given = sites.reshape(-1, group), z.reshape(-1, group, size)
    (_, steps), (points, radii) = jax.lax.scan(descend, (jnp.array(jnp.inf, dtype), 0), given)
    evaluations = jnp.asarray(steps, target.dtype) * (group * (1 if transparent else size + 1))
    return points.reshape(-1, size), radii.ravel(), np.repeat(sure, 2), evaluations
