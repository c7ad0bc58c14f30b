"""The saddlepoint and the rate function.

    I(γ) = sup_t [tγ − φ(t)] = t*γ − φ(t*), where φ′(t*) = γ.

The tilt t* is differentiated through the equation that it solves, so that I″ = 1/φ″(t*) comes out
right; freezing t* would give 0. Braca et al. (arXiv:2207.10939), equations (20) and (31).
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ldpjax.results import Status
from ldpjax.theory.lmgf import Formula, Lmgf, as_float, over_lanes
from ldpjax.theory.roots import find_root


class Saddlepoint(NamedTuple):
    """The solution at each threshold.

    Attributes:
        tilt: t*. It is ±∞ at and beyond the edge of the support.
        rate: I(γ): −log P(s = γ) at the edge, ∞ beyond it, and NaN if the solve failed.
        curvature: φ″(t*).
        status: Integer values of ``Status``: ``OK`` inside the support, ``AT_EDGE`` (of the
            support, or of a domain where φ′ stays finite), ``BEYOND_SUPPORT``, ``OUTSIDE_TILTS`` or
            ``NOT_CONVERGED``.
    """

    tilt: jax.Array
    rate: jax.Array
    curvature: jax.Array
    status: jax.Array


@jax.jit
def solve(lmgf: Lmgf, target: jax.Array) -> Saddlepoint:
    """The saddlepoint of one threshold, with threshold, tilt and curvature in standard units."""
    eps = jnp.finfo(target.dtype).eps
    zero = jnp.zeros_like(target)
    _, mean, variance = jax.lax.stop_gradient(lmgf.pivoted(zero, zero, 2, rough=True))
    deviation = jnp.sqrt(variance)
    upward = target >= mean

    def ahead(pair: tuple[ArrayLike, ArrayLike]) -> jax.Array:
        return as_float(jnp.where(upward, pair[1], pair[0]))

    edge, edge_log_mass = jax.lax.stop_gradient(ahead(lmgf.support)), ahead(lmgf.edge_log_mass)
    overshoot = jnp.where(upward, 1, -1) * (target - jax.lax.stop_gradient(lmgf.standardize(edge)))
    bounded = jnp.isfinite(edge)
    at_edge = bounded & (jnp.abs(overshoot) <= 2 * eps * jnp.abs(edge) / lmgf.scale)
    beyond = ~at_edge & ((overshoot > 0) | jnp.isinf(target))
    mass_known = at_edge & ~jnp.isnan(edge_log_mass)
    skipped = beyond | mass_known | jnp.isnan(target)
    goal = jnp.where(skipped, mean, target)

    def residual(u: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, slope, curvature = lmgf.pivoted(u, goal, 2, rough=True)
        return jnp.where(jnp.isfinite(value), slope, jnp.nan), curvature

    bracket = tuple(as_float(end) * lmgf.scale for end in lmgf.domain)
    unit = jnp.where(deviation > 0, 1 / deviation, 1.0)
    # A formula's rounding grows with its mean; a point set's is relative to its tilted spread.
    noise = 2 * eps * jnp.abs(goal)
    # A point set is finite at every tilt, so it can start from the Gaussian guess.
    guess = jnp.clip((goal - mean) * unit, -3, 3) * unit
    start = jnp.where(jnp.isnan(edge_log_mass), 0.0, guess)
    root = find_root(residual, start, (bracket[0], bracket[1]), unit, noise)

    # Where the support was not given, it shows as a slope that has stopped growing.
    growth = root.slope * jnp.abs(root.x)
    if isinstance(lmgf.kernel, Formula):
        # Near overflow a formula's curvature loses all its digits, but its slope does not.
        halfway = jax.lax.stop_gradient(lmgf.pivoted(root.x / 2, goal, 1)[1])
        growth = jnp.fmin(growth, jnp.abs(root.value - halfway))
    far = (jnp.abs(root.x) > unit) | (root.slope <= 16 * eps * jnp.maximum(variance, goal**2))
    far &= (root.x != 0) | (variance == 0)
    flat = far & (growth * jnp.abs(root.x) < eps ** (1 / 3))
    touching = jnp.abs(root.value) <= 8 * eps * (jnp.abs(goal) + deviation)
    escaped = ~root.found & root.stopped & (flat | (jnp.abs(root.x) * eps > unit))
    if not lmgf.sampled:
        at_edge |= ~bounded & ~skipped & flat & touching
        beyond |= ~bounded & ~at_edge & escaped
    domain_end = jax.lax.stop_gradient(ahead((bracket[0], bracket[1])))
    blocked = ~skipped & ~root.found & (jnp.abs(root.x - domain_end) <= 16 * eps * jnp.abs(root.x))

    inside = root.found & ~skipped & ~at_edge
    finite = inside | (at_edge & ~mass_known & flat) | (blocked & (not lmgf.sampled))
    value, _, curvature = lmgf.pivoted(jnp.where(finite, root.x, 0.0), goal, 2)
    rate = jnp.select(
        [finite, mass_known, at_edge | beyond],
        [0.0 - value, -jnp.where(mass_known, edge_log_mass, 0.0), jnp.inf],
        jnp.nan,
    )
    ended = at_edge | beyond
    infinite_tilt = jnp.where(upward, jnp.inf, -jnp.inf)
    at_domain_end = Status.OUTSIDE_TILTS if lmgf.sampled else Status.AT_EDGE
    return Saddlepoint(
        tilt=jnp.select([ended, finite], [infinite_tilt, root.x], jnp.nan),
        rate=rate,
        curvature=jnp.select([ended, finite], [0.0, curvature], jnp.nan),
        status=jnp.select(
            [inside, at_edge, beyond, blocked],
            [int(s) for s in (Status.OK, Status.AT_EDGE, Status.BEYOND_SUPPORT, at_domain_end)],
            int(Status.NOT_CONVERGED),
        ).astype(jnp.int32),
    )


@jax.jit
def _saddlepoint(lmgf: Lmgf, threshold: jax.Array) -> Saddlepoint:
    found = over_lanes(lambda g: solve(lmgf, g), lmgf, lmgf.standardize(threshold))
    return found._replace(tilt=found.tilt / lmgf.scale, curvature=found.curvature * lmgf.scale**2)


@jax.jit
def _rate(lmgf: Lmgf, threshold: jax.Array) -> jax.Array:
    return over_lanes(lambda g: solve(lmgf, g).rate, lmgf, lmgf.standardize(threshold))


def saddlepoint(lmgf: Lmgf, threshold: ArrayLike) -> Saddlepoint:
    """Solve φ′(t) = γ for thresholds of any shape. It needs no bounds and no starting point.

    Example:
        >>> import jax.numpy as jnp, ldpjax as ldp
        >>> exponential = ldp.analytic_lmgf(lambda t: -jnp.log1p(-t))
        >>> round(float(ldp.saddlepoint(exponential, 5.0).tilt), 5)
        0.8
    """
    return _saddlepoint(lmgf, as_float(threshold))


def rate(lmgf: Lmgf, threshold: ArrayLike) -> jax.Array:
    """The rate function I(γ), which is positive on both sides of the mean.

    It is −log P(s = γ) at the edge of the support and ∞ beyond it. NaN means that the solve
    failed, and :func:`saddlepoint` says why. For the exponent of an event, which is 0 if the event
    contains the mean, see :func:`error_exponent`.
    """
    return _rate(lmgf, as_float(threshold))
