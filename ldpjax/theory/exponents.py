"""Error exponents of the test "decide H1 when T ≥ γ".

For μ0 < γ < μ1, the false-alarm and miss probabilities fall as exp(−n I0(γ)) and exp(−n I1(γ)):
Braca et al. (arXiv:2207.10939), equation (25). These are the exponents of the given detector. They
reach the Chernoff information and the divergences of the two laws only when its score is their
log-likelihood ratio. Replacing the score s by a·s + b, with a > 0, changes none of them.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ldpjax import checks
from ldpjax.results import Side
from ldpjax.theory.legendre import saddlepoint
from ldpjax.theory.lmgf import Lmgf, as_float, is_traced, over_lanes
from ldpjax.theory.roots import Root, find_root


def error_exponent(lmgf: Lmgf, threshold: ArrayLike, side: Side = "upper") -> jax.Array:
    """The exponent of P(T ≥ γ) or P(T < γ): the rate, or 0 if the event contains the mean."""
    found = saddlepoint(lmgf, threshold)
    return jnp.where(checks.side(side) * found.tilt < 0, 0.0, found.rate)


def _settled(root: Root, low: jax.Array, high: jax.Array) -> jax.Array:
    """The root; or, where the function never crossed zero, the end that it ran into."""
    end = jnp.where(root.value < 0, high, low)
    rounding = 16 * jnp.finfo(root.x.dtype).eps * (jnp.abs(root.x) + jnp.abs(root.x - low))
    reached = ~root.found & (jnp.abs(end - root.x) <= rounding)
    return jnp.where(root.stopped, jnp.where(reached, end, root.x), jnp.nan)


def _crossing(lmgf0: Lmgf, lmgf1: Lmgf, frozen: bool) -> tuple[jax.Array, jax.Array]:
    """The Chernoff threshold, and whether the rates truly cross there, rather than at an edge.

    If ``frozen``, a true crossing carries no derivatives, which saves nesting two implicit solves.
    """
    # Keeping to thresholds that both laws can reach keeps both rates finite.
    low = jnp.maximum(lmgf0.mean, lmgf1.support[0])
    high = jnp.minimum(lmgf1.mean, lmgf0.support[1])
    if lmgf0.sampled:
        high = jnp.minimum(high, lmgf0.derivative(lmgf0.domain[1]))
    if lmgf1.sampled:
        low = jnp.maximum(low, lmgf1.derivative(lmgf1.domain[0]))
    middle = low / 2 + high / 2
    pair = jax.lax.stop_gradient((lmgf0, lmgf1)) if frozen else (lmgf0, lmgf1)

    def gap(threshold: jax.Array) -> tuple[jax.Array, jax.Array]:
        null, alternative = (saddlepoint(lmgf, threshold) for lmgf in pair)
        return null.rate - alternative.rate, null.tilt - alternative.tilt

    root = find_root(gap, middle, (low, high), high - low)
    crossed = root.found & (low < high)
    if lmgf0.sampled or lmgf1.sampled:
        return jnp.where(crossed | (lmgf0.mean >= lmgf1.mean), root.x, jnp.nan), crossed
    return jnp.where(low < high, _settled(root, low, high), middle), crossed


@jax.jit
def chernoff_threshold(lmgf0: Lmgf, lmgf1: Lmgf) -> jax.Array:
    """The threshold at which the smaller of the two exponents is largest."""
    return _crossing(lmgf0, lmgf1, frozen=False)[0]


@jax.jit
def chernoff_information(lmgf0: Lmgf, lmgf1: Lmgf) -> jax.Array:
    """The exponent that both errors can have at once: I0(γ) = I1(γ) where they cross.

    It is 0 unless μ0 < μ1, and ∞ if a threshold separates the two supports.

    Example:
        >>> import ldpjax as ldp
        >>> normal = lambda t, mean: mean * t + t**2 / 2
        >>> h0, h1 = (ldp.analytic_lmgf(normal, args=(mean,)) for mean in (0.0, 2.0))
        >>> round(float(ldp.chernoff_information(h0, h1)), 5)
        0.5
    """
    threshold, crossed = _crossing(lmgf0, lmgf1, frozen=True)
    null, alternative = saddlepoint(lmgf0, threshold), saddlepoint(lmgf1, threshold)
    crossed &= (null.curvature > 0) & (alternative.curvature > 0) & (null.tilt > alternative.tilt)
    (t0, rate0, curvature0), (t1, rate1, curvature1) = (
        [jnp.where(crossed, x, stand_in) for x in found[:3]]
        for found, stand_in in ((null, 1.0), (alternative, -1.0))
    )
    # The crossing moves by this much, which is 0 here. Two terms of each rate's expansion in it
    # give two exact derivatives, and the weights cancel the linear terms.
    moved = (rate1 - rate0) / (t0 - t1)
    shifted0, shifted1 = rate0 + moved**2 / (2 * curvature0), rate1 + moved**2 / (2 * curvature1)
    inside = (t0 * shifted1 - t1 * shifted0) / (t0 - t1)
    information = jnp.where(crossed, inside, jnp.maximum(null.rate, alternative.rate))
    return jnp.where(lmgf0.mean >= lmgf1.mean, 0.0, information)


@jax.jit
def _hoeffding(lmgf0: Lmgf, lmgf1: Lmgf, exponents: jax.Array) -> jax.Array:
    mean, deviation = lmgf0.mean, jnp.sqrt(lmgf0.variance)
    top = as_float(lmgf0.support[1])

    def threshold(exponent: jax.Array) -> jax.Array:
        # √(2I) is nearly linear in the threshold, and its slope is not 0 at the mean.
        goal = jnp.sqrt(2 * jnp.where(exponent > 0, exponent, 1.0))

        def gap(threshold: jax.Array) -> tuple[jax.Array, jax.Array]:
            found = saddlepoint(lmgf0, threshold)
            deviate = jnp.sqrt(2 * found.rate)
            return deviate - goal, found.tilt / deviate

        start = mean + jnp.minimum(jnp.minimum(goal, 0.5) * deviation, (top - mean) / 2)
        root = find_root(gap, start, (mean, top), deviation)
        solved = jnp.where(root.found | (not lmgf0.sampled), _settled(root, mean, top), jnp.nan)
        return jnp.where((exponent > 0) & (deviation > 0), solved, mean)

    exponent = error_exponent(lmgf1, over_lanes(threshold, lmgf0, exponents), "lower")
    return jnp.where(exponents >= 0, exponent, jnp.nan)


def miss_exponent(lmgf0: Lmgf, lmgf1: Lmgf, false_alarm_exponent: ArrayLike = 0.0) -> jax.Array:
    """The best miss exponent for a given false-alarm exponent: the Hoeffding curve.

    At 0, where α is only held fixed, it is the Stein exponent I1(μ0).
    """
    if not is_traced(false_alarm_exponent):
        exponents = checks.numbers("false_alarm_exponent", false_alarm_exponent)
        if not (exponents >= 0).all():
            raise ValueError(f"false_alarm_exponent must be 0 or more; got {false_alarm_exponent}")
        if exponents.shape == () and exponents == 0:
            return error_exponent(lmgf1, lmgf0.mean, "lower")
    return _hoeffding(lmgf0, lmgf1, as_float(false_alarm_exponent))


class Tradeoff(NamedTuple):
    """Both exponents along thresholds from μ0 to μ1, each of shape (points,)."""

    threshold: jax.Array
    false_alarm_exponent: jax.Array
    miss_exponent: jax.Array


@jax.jit(static_argnums=2)
def tradeoff(lmgf0: Lmgf, lmgf1: Lmgf, points: int = 101) -> Tradeoff:
    """The curve of one exponent against the other, traced by moving the threshold."""
    threshold = jnp.linspace(lmgf0.mean, lmgf1.mean, points)
    return Tradeoff(
        threshold, error_exponent(lmgf0, threshold), error_exponent(lmgf1, threshold, "lower")
    )
