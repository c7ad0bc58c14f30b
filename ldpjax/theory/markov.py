"""The LMGF of scores that follow a stationary Markov chain of finitely many states.

With P the transition matrix, π its stationary law and D(t) = diag(exp(t s)), a sum of n scores has

    E exp(t Σ s) = π (P D)ⁿ 1 ≈ c(t) λ(t)ⁿ,

where λ is the largest eigenvalue of P D. The limit φ = log λ gives the rate. The prefactor c is of
order 1, so a tail needs it at every n. Both come from the matrix power, by repeated squaring: for
a tail at its own n, and for the limit at an n so large that c is lost in rounding. No subtraction
occurs, so small entries keep their digits.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ldpjax import checks
from ldpjax.theory.lattice import common_denominator
from ldpjax.theory.lmgf import Lmgf, as_float, check_span, is_traced

_LIMIT_DIGITS = 64
"""The limit is taken at n = 2⁶³."""
_DIGITS = 32
_MOST_STEPS = 100
"""A lattice with more steps than this across the scores hardly moves a tail."""


def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.dot(a, b, precision="highest")


def _log_growth(start: jax.Array, matrix: jax.Array, digits: jax.Array) -> jax.Array:
    """(1/n) log(start · matrixⁿ · 1), from n's binary digits, lowest first. It may be −∞."""

    def normalized(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = jnp.where(x.sum() > 0, x.sum(), 1.0)
        return x / total, jnp.log(total)

    def step(carry: Any, digit_and_share: Any) -> tuple[Any, None]:
        # The k-th power is that of 2ᵏ steps, and ``growth`` is the log of its size, per step.
        (row, value, power, growth), (digit, share, weight) = carry, digit_and_share
        power, log_size = normalized(power)
        growth += log_size * weight
        row, log_size = normalized(jnp.where(digit > 0, _dot(row, power), row))
        value += digit * (share * growth + log_size / n)
        return (row, value, _dot(power, power), growth), None

    steps = as_float(2.0 ** np.arange(len(digits)))
    n, zero = jnp.sum(digits * steps), jnp.zeros((), matrix.dtype)
    (row, value, _, _), _ = jax.lax.scan(
        step, (start, zero, matrix, zero), (digits, steps / n, 1 / steps)
    )
    return jnp.where(row.sum() > 0, value, -jnp.inf)


def _edge_log_mass(args: Any) -> tuple[jax.Array, jax.Array]:
    """(1/n) log of the chance that all n scores are the least, and the greatest."""
    transition, stationary, x, digits = args
    at_edge = jnp.stack([x == x.min(), x == x.max()])
    low, high = jax.vmap(lambda kept: _log_growth(stationary, transition * kept, digits))(at_edge)
    return low, high


@dataclasses.dataclass(frozen=True)
class _Chain:
    """The kernel of a transition matrix, its stationary law, standard scores and n's digits."""

    def __call__(self, u: jax.Array, pivot: jax.Array, args: Any, rough: bool) -> jax.Array:
        transition, stationary, x, digits = args
        exponent = u * (x - pivot)
        top = jax.lax.stop_gradient(exponent.max())
        value = top + _log_growth(stationary, transition * jnp.exp(exponent - top), digits)
        return jnp.where(value > -jnp.inf, value, jnp.nan)  # Every path has underflowed.

    def at_size(self, args: Any, n: jax.Array) -> tuple[Any, tuple[jax.Array, jax.Array]]:
        digits = jnp.floor(jax.lax.stop_gradient(n) / as_float(2.0 ** np.arange(_DIGITS))) % 2
        whole = (n == jnp.floor(n)) & (n < 2.0**_DIGITS)
        args = (*args[:3], jnp.where(whole, digits, jnp.nan))
        return args, _edge_log_mass(args)


def _stationary(transition: jax.Array) -> jax.Array:
    """π; NaN unless every state leads to every other. Staying put half the time ends any period."""

    def square(power: jax.Array, _: None) -> tuple[jax.Array, None]:
        power = _dot(power, power)
        return power / power.sum(1, keepdims=True), None

    lazy = (transition + jnp.eye(len(transition))) / 2
    limit = jax.lax.scan(square, lazy, length=_LIMIT_DIGITS)[0]
    return jnp.where((limit > 0).all(), limit[0], jnp.nan)


def _span(scores: jax.Array) -> jax.Array:
    """The coarsest lattice step, or 0."""
    extent = jnp.ptp(scores)
    safe = jnp.where(extent > 0, extent, 1.0)
    rounding = 4 * jnp.finfo(scores.dtype).eps * jnp.abs(scores).max() / safe
    ratios = jax.lax.stop_gradient((scores - scores.min()) / safe)
    steps, found = common_denominator(ratios, jax.lax.stop_gradient(rounding), _MOST_STEPS)
    return jnp.where(found, extent / steps, 0.0)


@jax.jit
def _build(transition: jax.Array, scores: jax.Array, span: Any) -> Lmgf:
    transition /= transition.sum(1, keepdims=True)
    stationary = _stationary(transition)
    center, extent = jax.lax.stop_gradient((jnp.sum(stationary * scores), jnp.ptp(scores)))
    scale = jnp.where(extent > 0, extent, 1.0)
    digits = as_float(np.arange(_LIMIT_DIGITS) == _LIMIT_DIGITS - 1)
    args = transition, stationary, (scores - center) / scale, digits
    # If the chain cannot stay at an extreme score, the mean's limit is left to the solver to find.
    masses = jnp.stack(_edge_log_mass(args))
    stays = masses > -jnp.inf
    ends = jnp.where(stays, jnp.stack([scores.min(), scores.max()]), jnp.array([-jnp.inf, jnp.inf]))
    masses = jnp.where(stays, masses, jnp.nan)
    return Lmgf(
        _Chain(),
        args,
        center=center,
        scale=scale,
        support=(ends[0], ends[1]),
        edge_log_mass=(masses[0], masses[1]),
        span=_span(scores) if span is None else span,
        offset=scores.min(),
    )


def _check_transition(transition: Any) -> None:
    matrix = checks.numbers("transition", transition)
    if not np.all(matrix >= 0) or not np.allclose(matrix.sum(1), 1, rtol=0, atol=1e-5):
        raise ValueError("each row of transition must be probabilities that sum to 1")
    from scipy.sparse.csgraph import connected_components

    if connected_components(matrix > 0, connection="strong")[0] > 1:
        raise ValueError("every state of the chain must lead to every other, in one step or more")


def markov_lmgf(transition: ArrayLike, scores: ArrayLike, span: ArrayLike | None = None) -> Lmgf:
    """The LMGF of the scores of a stationary Markov chain; differentiable in both arguments.

    Called, and in rates and exponents, it is the limit lim (1/n) log E exp(t Σ s). ``log_tail`` and
    ``tail_threshold`` use the exact expectation at their own n, which must be a whole number.

    Args:
        transition: Shape (k, k). Row i is the law of the state after state i, and every state must
            lead to every other. The cost grows as k³.
        scores: Shape (k,): the score of each state.
        span: The lattice step, or 0 for none. By default it is found, even from traced scores, if
            they span at most 100 steps.

    Example:
        >>> import math, ldpjax as ldp
        >>> bursts = ldp.markov_lmgf([[0.9, 0.1], [0.5, 0.5]], [0, 1])
        >>> f"{math.exp(ldp.log_tail(bursts, 0.6, n=100)):.1e}"
        '1.5e-09'
    """
    matrix, values = as_float(transition), as_float(scores)
    if values.ndim != 1 or not values.size or matrix.shape != values.shape * 2:
        raise ValueError(
            "transition must have shape (k, k) and scores shape (k,); "
            f"got {matrix.shape} and {values.shape}"
        )
    if not is_traced(transition):
        _check_transition(transition)
    if not is_traced(scores) and not np.isfinite(checks.numbers("scores", scores)).all():
        raise ValueError(f"scores must be finite; got {scores}")
    if span is not None:
        check_span(span)
    return _build(matrix, values, span)
