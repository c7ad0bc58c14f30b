"""Tail probabilities of the mean T of n scores, from the saddlepoint.

With t the tilt at γ, w = sign(t) √(2nI) and u = t √(n φ″(t)), P(T ≥ γ) is approximated by

    gaussian          Q(√n (γ − μ)/σ)                 Braca et al. (15)
    chernoff          exp(−nI), an upper bound         (21)
    bahadur_rao       exp(−nI)/(u √(2π))               (27)
    bahadur_rao_q     exp(−nI + u²/2) Q(u)             (28)
    lugannani_rice    Q(w) + pdf(w) (1/u − 1/w)
    rstar             Q(w + log(u/w)/w)

On a lattice of span h, γ moves to the next value that T can take, and t in u becomes
(1 − exp(−th))/h. A lower tail is the upper tail of −T. An event that contains the mean is one minus
its complement.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ldpjax import checks
from ldpjax.results import Side, Status
from ldpjax.theory import special
from ldpjax.theory.legendre import solve
from ldpjax.theory.lmgf import Lmgf, as_float, is_traced, over_lanes
from ldpjax.theory.roots import find_root

METHODS = ("rstar", "lugannani_rice", "bahadur_rao", "bahadur_rao_q", "chernoff", "gaussian")

Sign = int | jax.Array
"""+1 for the upper tail and −1 for the lower. It is traced, so that both share a compilation."""


class _Deviates(NamedTuple):
    w: jax.Array
    correction: jax.Array  # log(u/w)/w


def _deviates(
    lmgf: Lmgf,
    target: jax.Array,
    tilt: jax.Array,
    rate: jax.Array,
    curvature: jax.Array,
    n: jax.Array,
    sign: Sign,
) -> _Deviates:
    """w and log(u/w)/w, without their 0/0 at the mean.

    Integrating by parts, 2I = t²(φ″(t) − tA) with A = ∫₀¹ x² φ‴(tx) dx. Near the mean a short
    Gauss rule gives A to rounding, and t cancels from every ratio.
    """
    reach = 0.05 if target.dtype == jnp.float64 else 0.3
    resting = lmgf.pivoted(jnp.zeros_like(tilt), target, 2, rough=True)[2]
    near = (tilt**2 * curvature < reach**2) & (jnp.abs(curvature - resting) < reach * resting)

    small = jnp.where(near, tilt, 0.0)
    pivot = jax.lax.stop_gradient(jnp.where(near, target, 0.0))
    nodes, weights = np.polynomial.legendre.leggauss(5)
    nodes = (nodes + 1) / 2
    thirds = jax.vmap(lambda x: lmgf.pivoted(small * x, pivot, 3, rough=True)[3])(as_float(nodes))
    skew = jnp.where(near, jnp.sum(thirds * as_float(weights / 2 * nodes**2)), 0.0) / curvature

    large = jnp.where(near, 1.0, tilt)
    ratio = jnp.where(
        near, 1 - small * skew, 2 * jnp.where(near, 1.0, rate) / large / (large * curvature)
    )
    log_ratio_per_tilt = (
        jnp.where(near, skew * special.log1prel(-small * skew), -jnp.log(ratio) / large) / 2
    )
    span = lmgf.span / lmgf.scale
    lattice = span * special.log_exprel_rel(-sign * tilt * span)
    w_per_tilt = jnp.sqrt(n * curvature * ratio)
    return _Deviates(sign * tilt * w_per_tilt, (sign * log_ratio_per_tilt - lattice) / w_per_tilt)


def _log_q(x: jax.Array) -> jax.Array:
    """log Q(x)."""
    size = jnp.where(x < 0, -x, x)
    small = special.log_mills(size) - size**2 / 2 - special.LOG_SQRT_2PI
    return jnp.where(x < 0, special.log1mexp(small), small)


def _formula(deviates: _Deviates, method: str, log_floor: jax.Array) -> jax.Array:
    """The named approximation. ``log_floor`` is the log probability of the support's end."""
    rare = deviates.w >= 0
    w, correction = (jnp.where(rare, x, -x) for x in deviates)
    log_chernoff = -(w**2) / 2
    log_density = log_chernoff - special.LOG_SQRT_2PI
    if method == "chernoff":
        return jnp.where(rare, log_chernoff, 0.0)
    if method == "bahadur_rao":
        small = log_density - jnp.log(w) - correction * w
    elif method == "bahadur_rao_q":
        small = log_density + special.log_mills(w * jnp.exp(correction * w))
    else:
        if method == "rstar":
            small = _log_q(w + correction)
        else:
            gap = -correction * special.exprel(-correction * w)
            small = log_density + jnp.log(jnp.exp(special.log_mills(w)) + gap)
        # Beside an atom at the edge both formulas break down, and these exact bounds meet.
        small = jnp.minimum(jnp.maximum(small, log_floor), log_chernoff)
    return jnp.where(rare, small, special.log1mexp(jnp.where(rare, -1.0, small)))


def _log_tail(lmgf: Lmgf, target: jax.Array, n: jax.Array, sign: Sign, method: str) -> jax.Array:
    """One tail at a standard threshold. On a lattice the target itself belongs to the event."""
    if method == "gaussian":
        _, excess, variance = lmgf.pivoted(jnp.zeros_like(target), jnp.zeros_like(target), 2)
        return _log_q(sign * (target - excess) * jnp.sqrt(n / variance))
    tilt, rate, curvature, status = solve(lmgf, target)
    inside = status == Status.OK
    toward = sign * tilt > 0
    safe = [
        jnp.where(inside, x, y)
        for x, y in [(target, 0.0), (tilt, 1.0), (rate, 1.0), (curvature, 1.0)]
    ]
    edge_log_mass = jnp.where(tilt > 0, lmgf.edge_log_mass[1], lmgf.edge_log_mass[0])
    log_floor = n * jnp.where(jnp.isnan(edge_log_mass), -1.0, edge_log_mass)
    log_floor = jnp.where(jnp.isnan(edge_log_mass), -jnp.inf, log_floor)
    deviates = _deviates(lmgf, safe[0], safe[1], safe[2], safe[3], n, sign)
    smooth = _formula(deviates, method, log_floor)

    # At the edge the answer is exact: all n scores sit there, and ties go to the upper tail.
    atom = (status == Status.AT_EDGE) & jnp.isfinite(rate)
    all_at_edge = -n * jnp.where(atom, rate, 1.0)
    closed = (sign > 0) | (lmgf.span > 0)
    rare = jnp.where(atom & closed, all_at_edge, -jnp.inf)
    common = jnp.where(atom & ~closed, special.log1mexp(all_at_edge), 0.0)
    bound = jnp.where(toward, all_at_edge, 0.0) if method == "chernoff" else jnp.nan
    return jnp.select(
        [inside, jnp.isinf(tilt), atom], [smooth, jnp.where(toward, rare, common), bound], jnp.nan
    )


def _lattice_target(lmgf: Lmgf, index: jax.Array, n: jax.Array) -> jax.Array:
    """The value of T with that index, in standard units; exact at the ends of the support."""
    target = lmgf.standardize(lmgf.offset) + index / n * (lmgf.span / lmgf.scale)
    for end in lmgf.support:
        edge = lmgf.standardize(jnp.where(jnp.isfinite(end), end, 0.0))
        close = jnp.isfinite(end) & (jnp.abs(target - edge) * n * lmgf.scale < lmgf.span / 2)
        target = jnp.where(close, edge, target)
    return target


def _matching(lmgf: Lmgf, n: jax.Array, value: jax.Array) -> jax.Array:
    """NaN for an n that could not be checked before tracing."""
    return jnp.where((n > 0) & ((lmgf.n == 0) | (lmgf.n == n)), value, jnp.nan)


def targets(lmgf: Lmgf, threshold: jax.Array, n: jax.Array, sign: Sign) -> jax.Array:
    """Thresholds in standard units. On a lattice, each becomes the first value in its event."""
    on_lattice = (lmgf.span > 0) & jnp.isfinite(threshold)
    span = jnp.where(on_lattice, lmgf.span, 1.0)
    rounding = 2 * jnp.finfo(threshold.dtype).eps * (jnp.abs(threshold) + jnp.abs(lmgf.offset))
    steps = n * (threshold - lmgf.offset) / span - jnp.clip(n * rounding / span, 1e-9, 0.25)
    index = jnp.where(on_lattice, jnp.ceil(jax.lax.stop_gradient(steps)) - (sign < 0), 0.0)
    return jnp.where(on_lattice, _lattice_target(lmgf, index, n), lmgf.standardize(threshold))


def log_tails_at(lmgf: Lmgf, target: jax.Array, n: jax.Array, sign: Sign, method: str) -> jax.Array:
    """Tails at standard targets. Between lattice values, the formula interpolates."""
    value = over_lanes(lambda g, k: _log_tail(lmgf.at_size(k), g, k, sign, method), lmgf, target, n)
    return _matching(lmgf, n, value)


@jax.jit(static_argnums=4)
def _log_tails(
    lmgf: Lmgf, threshold: jax.Array, n: jax.Array, sign: Sign, method: str
) -> jax.Array:
    smooth = method == "gaussian"
    target = lmgf.standardize(threshold) if smooth else targets(lmgf, threshold, n, sign)
    return log_tails_at(lmgf, target, n, sign, method)


def free_thresholds(
    lmgf: Lmgf, log_p: jax.Array, n: jax.Array, sign: Sign, method: str
) -> jax.Array:
    """The inverse of :func:`log_tails_at`, in the scores' units."""
    zero = jnp.zeros((), log_p.dtype)
    _, mean, variance = lmgf.pivoted(zero, zero, 2)
    ends = (-jnp.inf, jnp.inf) if method == "gaussian" else lmgf.support
    low, high = (lmgf.standardize(end) for end in ends)
    edge = jnp.where(sign > 0, high, low)

    def one(log_p: jax.Array, n: jax.Array) -> jax.Array:
        sized = lmgf.at_size(n)

        def residual(g: jax.Array) -> tuple[jax.Array, jax.Array]:
            def gap(g: jax.Array) -> jax.Array:
                return sign * (log_p - _log_tail(sized, g, n, sign, method))

            return jax.jvp(gap, (g,), (jnp.ones_like(g),))

        unit = jnp.sqrt(variance / n)
        start = mean + sign * jnp.minimum(unit, jnp.abs(edge - mean) / 2)
        root = find_root(residual, start, (low, high), unit)
        found = root.found & (jnp.abs(root.value) < 0.01 * (1 - log_p))
        # If the edge itself is too likely, only a threshold past it will do.
        past = ~found & root.stopped & (sign * root.value < 0) & (not lmgf.sampled)
        smooth = lmgf.center + lmgf.scale * jnp.where(past & jnp.isfinite(edge), edge, root.x)
        rounding = 32 * jnp.finfo(log_p.dtype).eps * (jnp.abs(smooth) + lmgf.scale * unit)
        smooth += jnp.where(past, sign * rounding, 0.0)
        return jnp.where((found | past) & (log_p < 0), smooth, jnp.nan)

    return _matching(lmgf, n, over_lanes(one, lmgf, log_p, n))


def onto_lattice(lmgf: Lmgf, free: jax.Array, n: jax.Array, sign: Sign) -> jax.Array:
    """The least demanding lattice threshold whose tail is no larger than that of ``free``."""
    span = jnp.where(lmgf.span > 0, lmgf.span, 1.0)
    steps = jax.lax.stop_gradient(n * (jnp.nan_to_num(free) - lmgf.offset) / span)
    index = jnp.where(sign > 0, jnp.ceil(steps), jnp.floor(steps) + 1)
    return jnp.where((lmgf.span > 0) & ~jnp.isnan(free), lmgf.offset + index * span / n, free)


@jax.jit(static_argnums=4)
def _thresholds(lmgf: Lmgf, log_p: jax.Array, n: jax.Array, sign: Sign, method: str) -> jax.Array:
    free = free_thresholds(lmgf, log_p, n, sign, method)
    return free if method == "gaussian" else onto_lattice(lmgf, free, n, sign)


def checked_log_p(name: str, log_p: ArrayLike) -> jax.Array:
    """The log of a probability below 1."""
    if not is_traced(log_p) and not np.all(checks.numbers(name, log_p) < 0):
        raise ValueError(f"{name} is the log of a probability, so it must be negative; got {log_p}")
    return as_float(log_p)


def checked_n(lmgf: Lmgf, n: ArrayLike, method: str) -> jax.Array:
    """Numbers of observations that this LMGF describes."""
    checks.one_of("method", method, METHODS)
    if not is_traced(n):
        sizes = checks.numbers("n", n)
        if not np.all((sizes >= 1) & np.isfinite(sizes)):
            raise ValueError(f"n must be at least 1; got {n}")
        if not is_traced(lmgf.n) and lmgf.n and np.any(sizes != float(lmgf.n)):
            raise ValueError(f"this LMGF was estimated at n = {lmgf.n} and says nothing of n = {n}")
    return as_float(n)


def log_tail(
    lmgf: Lmgf, threshold: ArrayLike, n: ArrayLike, side: Side = "upper", method: str = "rstar"
) -> jax.Array:
    """The log probability that the mean of n scores passes a threshold.

    This is the bare formula, for exact LMGFs and for differentiable studies. It has no interval
    and no check that a sample supports it: for numbers to quote from scores, use ``analyze``.

    Args:
        lmgf: The LMGF of one score.
        threshold: γ, which applies to the mean. It broadcasts with n.
        n: The number of observations.
        side: ``"upper"`` for T ≥ γ, or ``"lower"`` for T < γ.
        method: One of ``METHODS``; the module's docstring gives the formulas.

    Returns:
        The natural log. It is exact at and beyond the edge of the support, and NaN where the
        saddlepoint's status is a failure.

    Example:
        >>> import ldpjax as ldp
        >>> normal = ldp.analytic_lmgf(lambda t: t**2 / 2)
        >>> round(float(ldp.log_tail(normal, 1.0, 2000)), 2)
        -1004.72
    """
    sizes = checked_n(lmgf, n, method)
    return _log_tails(lmgf, as_float(threshold), sizes, checks.side(side), method)


def tail_threshold(
    lmgf: Lmgf, log_p: ArrayLike, n: ArrayLike, side: Side = "upper", method: str = "rstar"
) -> jax.Array:
    """The inverse of :func:`log_tail`: the threshold whose tail has log probability ``log_p``.

    On a lattice it is the least demanding lattice value whose tail is no larger. With
    ``method="gaussian"`` it is μ + σ Q⁻¹(p)/√n, equation (16) of Braca et al.
    """
    sizes = checked_n(lmgf, n, method)
    return _thresholds(lmgf, checked_log_p("log_p", log_p), sizes, checks.side(side), method)
