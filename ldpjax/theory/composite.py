"""Error exponents of the mixture statistic, for composite hypotheses.

With S_θ the mean of the scores s_θ(xᵢ), the mixture tends to max_θ S_θ whatever its prior. So
T ≥ γ is a union over θ, as likely as its likeliest member, and T < γ is an intersection:

    exponent of {every mean of z is ≥ 0} = sup over λ ≥ 0 of −log E exp(λ·z).

Equation (33) of Braca et al. (arXiv:2207.10939) keeps a single θ, and holds only at the thresholds
where that θ alone decides. With a composite H0, T tends to max_θ S_θ − max_η S_η, and both errors
are unions of intersections.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ldpjax import checks
from ldpjax.results import Side, Status
from ldpjax.theory.lmgf import as_float, is_traced

_MAX_STEPS = 300
_HALVINGS = 24


class CompositeExponent(NamedTuple):
    """The exponent at each threshold.

    Attributes:
        exponent: 0 if the event is typical, ∞ if the points cannot produce it, NaN on failure.
        coefficients: Shape (..., J + K). The combination of ``null_scores`` and ``scores`` whose
            mean, against the same threshold, has this exponent. It shows which θ decide.
        status: Integer values of ``Status``: ``OK``, ``BEYOND_SUPPORT`` or ``NOT_CONVERGED``.
    """

    exponent: jax.Array
    coefficients: jax.Array
    status: jax.Array


def _intersection(z: jax.Array, log_weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The exponent of {mean z ≥ 0} for z of shape (m, J), and each column's share of λ.

    Networks for neighbouring θ are nearly collinear, so the Hessian is nearly singular. Newton's
    method with a shrinking logarithmic barrier on λ copes with that and with λ ≥ 0 at once.
    """
    eps, weights = jnp.finfo(z.dtype).eps, jnp.exp(log_weights)
    size = jnp.sqrt(jnp.sum(weights[:, None] * jax.lax.stop_gradient(z) ** 2, axis=0))
    # A column of zeros always meets its condition, as does a column of ones.
    z = jnp.where(size == 0, 1.0, z / jnp.where(size == 0, 1.0, size))
    final = eps**0.8

    def exponents(tilt: jax.Array, z: jax.Array, log_weights: jax.Array) -> jax.Array:
        return log_weights + jnp.matmul(z, tilt, precision="highest")

    def newton(tilt: jax.Array, barrier: ArrayLike, *points: jax.Array) -> tuple[jax.Array, ...]:
        """The step as a share of each λ, and the fall in the objective that it promises."""
        v, scaled = jax.nn.softmax(exponents(tilt, *points))[:, None], points[0] * tilt
        mean = jnp.sum(v * scaled, axis=0)
        hessian = jnp.matmul((scaled - mean).T, v * (scaled - mean), precision="highest")
        ridge = barrier + 8 * eps * jnp.diag(hessian)
        step = jnp.linalg.solve(hessian + jnp.diag(ridge), barrier - mean)
        return step, jnp.sum(step * (barrier - mean))

    fixed = jax.lax.stop_gradient((z, log_weights))
    # No law on these points lies farther from the given one than a single point does.
    floor = fixed[1].min(where=weights > 0, initial=0.0) - 1

    def iterate(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        tilt, barrier, _, _, count = state
        step, promise = newton(tilt, barrier, *fixed)
        current, direction = exponents(tilt, *fixed), exponents(tilt * step, fixed[0], 0 * weights)
        value = jax.nn.logsumexp(current)

        def too_long(length: jax.Array) -> jax.Array:
            fall = value - jax.nn.logsumexp(current + length * direction)
            fall += barrier * jnp.log1p(length * step).sum() + 16 * eps * (1 + jnp.abs(value))
            return ~(fall >= length * promise / 4) & (
                length * jnp.abs(step).max() > 2.0**-_HALVINGS
            )

        length = 1 / jnp.maximum(1.0, jnp.maximum(-step.min() / 0.95, step.max() / 10))
        length = jax.lax.while_loop(too_long, lambda length: length / 2, length)
        centred = promise < barrier / 10
        following = jnp.where(centred, jnp.maximum(barrier / 10, final), barrier)
        return tilt * (1 + length * step), following, value, centred & (barrier <= final), count + 1

    start: Any = jnp.full(z.shape[1], 0.1, z.dtype), as_float(0.1), as_float(0.0), False, 0
    tilt, _, value, converged, _ = jax.lax.while_loop(
        lambda s: ~s[3] & (s[2] > floor) & (s[4] < _MAX_STEPS), iterate, start
    )
    shares = tilt / jnp.where(size == 0, 1.0, size)
    # One more step, differentiated, gives λ its derivative and so the exponent its second.
    tilt = jnp.where(converged, tilt, 1.0)
    step = jnp.where(converged, newton(tilt, final, z, log_weights)[0], 0.0)
    tilted = exponents(tilt * (1 + step - jax.lax.stop_gradient(step)), z, log_weights)
    exponent = jnp.maximum(-jax.nn.logsumexp(tilted), 0.0)
    exponent = jnp.where(converged, exponent, jnp.where(value <= floor, jnp.inf, jnp.nan))
    return exponent, shares / shares.sum()


@jax.jit(static_argnums=4)
def _exponents(
    scores: jax.Array, null: jax.Array, log_weights: jax.Array, thresholds: jax.Array, sign: int
) -> CompositeExponent:
    log_weights = jax.nn.log_softmax(log_weights)
    # Under "upper" one θ must beat every η; under "lower" one η must beat every θ.
    winners, rivals = (scores, null) if sign > 0 else (null, scores)

    def one(threshold: jax.Array) -> CompositeExponent:
        def member(winner: jax.Array) -> tuple[jax.Array, jax.Array]:
            return _intersection(winner[:, None] - rivals - sign * threshold, log_weights)

        exponents, shares = jax.lax.map(member, winners.T)
        exponent = jnp.where(jnp.isnan(exponents).any(), jnp.nan, exponents.min())
        failures = [int(Status.NOT_CONVERGED), int(Status.BEYOND_SUPPORT)]
        status = jnp.select([jnp.isnan(exponent), jnp.isinf(exponent)], failures, int(Status.OK))
        likeliest = exponents.argmin()
        parts = -shares[likeliest], jax.nn.one_hot(likeliest, len(exponents), dtype=shares.dtype)
        return CompositeExponent(exponent, sign * jnp.concatenate(parts[::sign]), status)

    found = jax.lax.map(one, thresholds.ravel())
    return jax.tree.map(lambda x: x.reshape(thresholds.shape + x.shape[1:]), found)


def composite_exponent(
    scores: ArrayLike,
    threshold: ArrayLike,
    side: Side = "upper",
    *,
    null_scores: ArrayLike | None = None,
    log_weights: ArrayLike | None = None,
) -> CompositeExponent:
    """The exponent of P(T ≥ γ) or P(T < γ) for a mixture; differentiable twice.

    This is the bare formula. To get numbers to quote from data, use ``characterize_mixture``.

    Args:
        scores: Shape (m, K): each of H1's K scores, on m points from the one true law.
        threshold: γ, of any shape.
        side: ``"upper"`` for a false alarm, or ``"lower"`` for a miss.
        null_scores: Shape (m, J): the scores of a composite H0. By default one column of zeros.
        log_weights: Shape (m,), if the points are weighted, as a quadrature rule's are.
    """
    points = as_float(scores)
    if points.ndim != 2 or points.size == 0:
        raise ValueError(f"scores must have shape (m, K); got {points.shape}")
    null = as_float(np.zeros((len(points), 1)) if null_scores is None else null_scores)
    weights = as_float(np.zeros(len(points)) if log_weights is None else log_weights)
    if null.ndim != 2 or len(null) != len(points) or weights.shape != (len(points),):
        raise ValueError("null_scores and log_weights must have one row for each row of scores")
    if not is_traced(points, null) and not (np.isfinite(points).all() and np.isfinite(null).all()):
        raise ValueError("scores must be finite")
    return _exponents(points, null, weights, as_float(threshold), checks.side(side))
