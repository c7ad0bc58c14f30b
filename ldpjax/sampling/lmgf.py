"""The LMGF of any statistic, by the method of Braca et al. (arXiv:2207.10939), (50) to (52).

Under the tilted law f_t(x) ∝ exp(n t T(x)) f(x),

    φₙ′(t) = E_t T   and   φₙ″(t) = n Var_t T,

so Markov chains at a set of tilts give both derivatives, and φₙ is their integral from 0. Here φₙ″
is a broken line fitted to the means and variances together. That makes φₙ convex and twice
differentiable, and the misfit shows where more tilts are needed.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from ldpjax import checks
from ldpjax.exact.convolution import Floats
from ldpjax.models import Model
from ldpjax.results import Status
from ldpjax.sampling import chains, noise, ties
from ldpjax.sampling.estimate import estimate, log_part, survey
from ldpjax.sampling.sampler import goal_of
from ldpjax.sampling.search import can_search
from ldpjax.sampling.target import Statistic, Target, check_untraced, check_width
from ldpjax.theory import Lmgf

MAX_TILTS = 256
_STEPS = 512
_REFINEMENTS = 6
_MAX_ADDED = 128
_MAX_RHAT, _MIN_ESS = 1.05, 200


class ChainDiagnostics(NamedTuple):
    """What the chains reported at each requested tilt.

    Attributes:
        tilts: As given, flattened.
        mean: The chains' mean of T, which estimates φₙ′.
        mean_stderr: Its standard error.
        rhat: Rank-normalized split R-hat, which is near 1 when chains agree.
        ess: The effective sample size of the mean.
        acceptance: The share of moves accepted.
        status: Integer values of ``Status``. ``OUTSIDE_TILTS`` marks a tilt that lies beyond a
            failed one, and ``HEAVY_TAIL`` one at which φₙ is infinite or the chains missed a mode.
    """

    tilts: Any
    mean: Any
    mean_stderr: Any
    rhat: Any
    ess: Any
    acceptance: Any
    status: Any


class _Node(NamedTuple):
    """One tilt θ = n t, in the statistic's own units."""

    tilt: Any
    mean: Any
    mean_error: Any
    variance: Any
    variance_error: Any
    rhat: Any
    ess: Any
    acceptance: Any
    status: Any


def _measure(
    state: noise.State, target: Target, tilts: Floats, steps: int
) -> tuple[Any, list[_Node]]:
    groups, nodes = target.rows(2**24, 1, 16), []
    for start in range(0, len(tilts), groups):
        part = tilts[start : start + groups]
        padded = np.resize(part, groups).astype(target.dtype)
        state, *found = chains.at_tilts(state, target, padded, steps)
        for tilt, values, accepted in zip(part, *map(np.asarray, found), strict=False):
            nodes.append(_node(tilt, values.astype(np.float64), float(accepted)))
    return state, nodes


def _node(tilt: float, values: Floats, acceptance: float) -> _Node:
    """Summarize values of shape (chains, steps). Independent chains give the standard errors."""
    if not np.isfinite(values).all():
        status = Status.HEAVY_TAIL if tilt else Status.NOT_FINITE
        return _Node._make([tilt, *[math.nan] * 6, acceptance, status])
    means, squares = values.mean(axis=1), ((values - values.mean()) ** 2).mean(axis=1)
    errors = [x.std(ddof=1) / math.sqrt(len(x)) for x in (means, squares)]
    rhat, ess = map(float, chains.diagnose((values - values.mean()) / (values.std() or 1.0)))
    mixed = rhat < _MAX_RHAT and ess > _MIN_ESS and min(errors) > 0
    status = Status.OK if mixed else Status.NOT_MIXING
    return _Node(
        tilt, means.mean(), errors[0], squares.mean(), errors[1], rhat, ess, acceptance, status
    )


def _around_zero(tilts: Floats, good: Any, joined: Any) -> slice:
    """The stretch of good nodes, each joined to the next, that holds the tilt 0."""
    low = high = int(np.searchsorted(tilts, 0.0))
    while low > 0 and good[low - 1] and joined[low - 1]:
        low -= 1
    while high + 1 < len(tilts) and good[high + 1] and joined[high]:
        high += 1
    return slice(low, high + 1) if good[low : high + 1].all() else slice(0, 0)


def _resolved(nodes: _Node) -> Any:
    """Whether a straight line of variances explains each step between means."""
    width, (left, right) = np.diff(nodes.tilt), (nodes.variance[:-1], nodes.variance[1:])
    rise = width * (left + right) / 2
    noise = np.hypot(nodes.mean_error[:-1], nodes.mean_error[1:])
    blur = np.hypot(nodes.variance_error[:-1], nodes.variance_error[1:])
    fits = np.abs(np.diff(nodes.mean) - rise) < 5 * np.hypot(noise, width * blur / 2)
    return fits & (np.abs(right - left) < 0.2 * (left + right) + 3 * blur)


def _fit(nodes: _Node) -> tuple[Floats, Floats, Floats, Floats]:
    """At each node, log Z, its first two derivatives and its standard error, by least squares."""
    count, width = len(nodes.tilt), np.diff(nodes.tilt)[:, None]
    zero = int(np.searchsorted(nodes.tilt, 0.0))

    def integral(pieces: Floats) -> Floats:
        total = np.vstack([np.zeros(count + 1), np.cumsum(pieces, axis=0)])
        return total - total[zero]

    # The unknowns are each variance over its measured value, and the mean at 0 in its own errors.
    curvature = np.eye(count, count + 1) * nodes.variance[:, None]
    slope = integral(width * (curvature[:-1] + curvature[1:]) / 2)
    slope[:, -1] = nodes.mean_error[zero]
    value = integral(width * slope[:-1] + width**2 * (2 * curvature[:-1] + curvature[1:]) / 6)
    errors = np.concatenate([nodes.mean_error, nodes.variance_error])
    solver = np.linalg.pinv(np.vstack([slope, curvature]) / errors[:, None])
    center = nodes.mean[zero]
    solution = solver @ (np.concatenate([nodes.mean - center, nodes.variance]) / errors)
    # A tilt's mean and variance come from the same chains. Adding errors covers any correlation.
    effects = np.abs(value @ solver)
    stderr = np.linalg.norm(effects[:, :count] + effects[:, count:], axis=1)
    fitted = value @ solution + center * nodes.tilt, slope @ solution + center
    return *fitted, curvature @ solution, stderr


def _spline(u: jax.Array, pivot: jax.Array, args: Any, rough: bool) -> jax.Array:
    """The kernel: a cubic on each interval, expanded about the end nearer to 0."""
    knots, value, slope, curvature, last = (jnp.asarray(x) for x in args)
    left = jnp.clip(jnp.sum(knots <= u) - 1, 0, last - 1)
    third = (curvature[left + 1] - curvature[left]) / (knots[left + 1] - knots[left])
    i = left + (knots[left] < 0)
    d = u - knots[i]
    rest = d * (slope[i] - pivot + d * (curvature[i] / 2 + d * third / 6))
    return value[i] - knots[i] * pivot + rest


def _complete(state: noise.State, target: Target, tilts: Floats, fit: Any) -> Any:
    """Whether tails further out leave each log Z standing: not if it is infinite, or lacks a mode.

    For any c, Z(θ) ≥ exp(θc) · P(T ≥ c). Just past the last tilt the whole sampler gives that tail.
    Far past it, importance sampling alone gives a part of it, which is enough.
    """
    log_z, slope, curvature, stderr = fit
    complete = np.ones(len(tilts), bool)
    for sign, end in ((1, -1), (-1, 0)):
        signed, reaches = target.signed(sign), (2.0, 8.0, 32.0, 1e3)
        plain, goal = survey(state, signed), goal_of(target, 1.0, None)
        for reach in reaches[: 4 if can_search(target) else 1] if tilts[end] else ():
            cut = sign * slope[end] + reach * math.sqrt(abs(curvature[end]))
            # A tail below this depth could not matter.
            depth = log_z[end] - abs(tilts[end]) * cut
            own = goal._replace(cut=target.dtype.type(cut), depth=target.dtype.type(depth))
            searched = can_search(target)
            log_p = (
                log_part(signed, plain, own) if searched else estimate(signed, plain, own).total[0]
            )
            seen = sign * tilts * cut + float(log_p)
            complete &= (seen < log_z + 4 * stderr + 3) | (sign * tilts <= 0)
    return complete


def _explore(state: noise.State, target: Target, wanted: Floats, steps: int) -> _Node:
    """Chains at the wanted tilts, and at as many between them as integration needs."""
    fresh = np.union1d(wanted, [0.0])
    widest = np.ptp(fresh) / 12
    parts = np.ceil(np.diff(fresh) / widest).astype(int)
    filled = [
        np.linspace(a, b, count + 1) for a, b, count in zip(fresh, fresh[1:], parts, strict=False)
    ]
    fresh, found = np.unique(np.concatenate(filled)), []
    for attempt in range(_REFINEMENTS + 1):
        state, more = _measure(state, target, fresh, steps)
        found += more
        nodes = _Node(*np.array(sorted(found, key=lambda node: node.tilt)).T)
        middles = (nodes.tilt[:-1] + nodes.tilt[1:]) / 2
        good = nodes.status == Status.OK
        inside = np.zeros(len(good), bool)
        inside[_around_zero(nodes.tilt, good, np.ones(len(middles), bool))] = True
        # Halving the step to the first failure finds how far the chains can go.
        border = (inside[:-1] != inside[1:]) & (attempt < _REFINEMENTS // 2)
        fresh = middles[border | (inside[:-1] & inside[1:] & ~_resolved(nodes))]
        if not len(fresh) or len(found) + len(fresh) > len(wanted) + _MAX_ADDED:
            break
    return nodes


def tilted_lmgf(
    key: jax.Array,
    statistic: Statistic,
    model: Model,
    n: int,
    tilts: ArrayLike,
    *,
    steps: int = _STEPS,
) -> Lmgf:
    """The scaled LMGF φₙ(t) = (1/n) log E exp(n t T), from Markov chains at each tilt.

    Every theory function accepts the result, at this n only. It covers 0 and the tilts around it
    whose chains mixed, and beyond those it is NaN. Its ``stderr`` is that of φₙ at each of
    ``tilts``, and its ``diagnostics`` are :class:`ChainDiagnostics`.

    Args:
        key: A random key.
        statistic: Maps one draw of the model to the scalar T. For ``MeanOf`` over ``IID``, chains
            move one observation.
        model: As for :func:`tilted_tail`.
        n: The number of observations behind T.
        tilts: Values of t, at most 256. More are added between them where φₙ bends.
        steps: The recorded moves of each of a tilt's 16 chains, after half as many to warm up.

    Example:
        >>> import jax, jax.numpy as jnp, ldpjax as ldp
        >>> model = ldp.models.Normal(0.0, 1.0, shape=(10,))
        >>> lmgf = ldp.tilted_lmgf(jax.random.key(0), jnp.mean, model, 10, [-1.0, 2.0])
        >>> round(float(lmgf(1.0)), 1)
        0.5
    """
    if np.ndim(n):
        raise ValueError(f"n must be one whole number; got shape {np.shape(n)}")
    n = int(checks.observations(n))
    asked = checks.numbers("tilts", tilts).ravel()
    if not (len(asked) <= MAX_TILTS and np.isfinite(asked).all() and asked.any()):
        raise ValueError(f"tilts must be 1 to {MAX_TILTS} finite numbers, not all 0; got {asked}")
    if not isinstance(steps, int | np.integer) or not 32 <= steps <= 2**16:
        raise ValueError(f"steps must be a whole number from 32 to {2**16:,}; got {steps}")
    return sampled_lmgf(key, Target(statistic, model), n, asked, steps)


def sampled_lmgf(key: Any, target: Target, n: int, asked: Floats, steps: int = _STEPS) -> Lmgf:
    """:func:`tilted_lmgf`, from checked arguments."""
    check_untraced(noise.state_of(key), target)
    copies = 1
    if target.is_mean:
        target, copies = target.one_observation(), target.space.copies[0]
    check_width(target)
    unit = n / copies
    # Tilts that differ only by rounding, from each other or from 0, share their chains.
    grain = 2.0 ** math.floor(math.log2(np.abs(asked).max() * 1e-7))
    wanted = np.rint(asked / grain) * grain * unit

    nodes = _explore(noise.state_of(key, 1), target, wanted, steps)
    status, joined = nodes.status.astype(int), _resolved(nodes)
    inside = _around_zero(nodes.tilt, status == Status.OK, joined)
    if inside.stop - inside.start > 1:
        fit = _fit(_Node(*(x[inside] for x in nodes)))
        complete = _complete(noise.state_of(key), target, nodes.tilt[inside], fit)
        status[inside] = np.select(
            [~complete, fit[2] <= 0], [Status.HEAVY_TAIL, Status.NOT_MIXING], 0
        )
        inside = _around_zero(nodes.tilt, status == Status.OK, joined)

    stderr = np.full(len(status), np.nan)
    center, scale, table, domain = 0.0, 1.0, np.full((4, 2), np.nan), (0.0, 0.0)
    if inside.stop - inside.start > 1:
        log_z, slope, curvature, stderr[inside] = _fit(_Node(*(x[inside] for x in nodes)))
        tilt = nodes.tilt[inside]
        zero = int(np.searchsorted(tilt, 0.0))
        center, scale = slope[zero], math.sqrt(unit * curvature[zero])
        table = np.array([tilt, log_z - center * tilt, slope - center, curvature])
        table *= np.array([scale / unit, 1 / unit, 1 / scale, unit / scale**2])[:, None]
        # A hair past the ends, so that rounding leaves the requested tilts inside.
        domain = float(tilt[0] / unit - 8 * grain), float(tilt[-1] / unit + 8 * grain)
    status[np.isnan(stderr) & (status == Status.OK)] = Status.OUTSIDE_TILTS
    last = table.shape[1] - 1
    padded = np.pad(table, [(0, 0), (0, -(last + 1) % 64)], mode="edge")
    at = np.searchsorted(nodes.tilt, wanted)
    lattice = ties.lattice_of(np.asarray(survey(noise.state_of(key), target).values), target.dtype)
    return Lmgf(
        _spline,
        (*padded, last),
        center=float(center),
        scale=scale,
        domain=domain,
        span=lattice.span * unit,
        offset=lattice.offset,
        n=n,
        sampled=True,
        stderr=stderr[at] / unit,
        diagnostics=ChainDiagnostics(
            asked,
            nodes.mean[at],
            nodes.mean_error[at],
            nodes.rhat[at],
            nodes.ess[at],
            nodes.acceptance[at],
            status[at],
        ),
    )
