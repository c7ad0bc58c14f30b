"""Rare errors as JAX scalars, for ``jit``, ``vmap`` and ``grad``.

They share the sampler of ``tilted_tail``. A gradient is read from the same weighted sample as the
value, at the cost of one backward pass over it, however many weights there are.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from ldpjax import checks
from ldpjax.models import IID, Model, Simulator, pure_model
from ldpjax.results import Side, Status
from ldpjax.sampling import inverse, noise, ties
from ldpjax.sampling.estimate import estimate, survey
from ldpjax.sampling.sampler import goal_of
from ldpjax.sampling.slopes import Parameters, slopes
from ldpjax.sampling.spaces import Density
from ldpjax.sampling.staging import fetched, namespace, planned
from ldpjax.sampling.target import Statistic, Target, check_width
from ldpjax.sampling.weighted import Goal, finite
from ldpjax.theory.lmgf import is_traced

_EFFECTIVE = 4000
"""A slope comes from the draws near the boundary alone, so it takes more than a value does."""


@jax.custom_jvp
def _first_order(tree: Any) -> Any:
    return tree


@_first_order.defjvp
def _refuse(*_: Any) -> Any:
    raise ValueError("a sampled probability has first derivatives only; take differences of those")


def _differentiable(sampled: Callable[..., tuple[jax.Array, Callable[[], Any]]]) -> Any:
    """From a function that returns a value, and the means to its gradient in the last argument."""

    def rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[jax.Array, jax.Array]:
        value, gradient = sampled(*primals[:-1], _first_order(primals[-1]))
        change = jnp.zeros_like(value)
        for slope, tangent in zip(*map(jax.tree.leaves, (gradient(), tangents[-1])), strict=True):
            if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0:
                known = jnp.where(jnp.isnan(value), jnp.nan, slope)
                change += jnp.sum(known * tangent).real.astype(value.dtype)
        return value, change

    fn = jax.custom_jvp(lambda *args: sampled(*args)[0])
    fn.defjvp(rule, symbolic_zeros=True)
    return fn


@planned
def _cut(threshold: Any, values: Any, sign: Any) -> Any:
    return ties.cuts_of(sign * threshold, sign * values, sign, values.dtype)


@_differentiable
def _log_tail(state: noise.State, goal: Goal, given: Parameters) -> Any:
    """``given.cut`` is the signed threshold."""
    plain = survey(state, given.target)
    cut = _cut(*fetched((given.cut, plain.values, given.target.sign)))
    xp = namespace(cut)
    # A NaN threshold would be climbed to for ever.
    found = estimate(given.target, plain, goal._replace(cut=xp.nan_to_num(cut, nan=-np.inf)))
    known = (found.status == Status.OK) & ~xp.isnan(cut)
    value = jnp.asarray(xp.where(known, xp.minimum(found.total.log_p, 0), np.nan), cut.dtype)
    return value, lambda: slopes(given._replace(cut=cut), found.parts, plain.values)


@planned
def _at_level(found: Any, values: Any, log_alpha: Any) -> tuple[Any, Any]:
    """The highest value whose tail reaches α, and a threshold clear of any tie with it."""
    xp, log_p = namespace(found), found.total.log_p
    value, log_tail = inverse.quantile(found.parts)(log_alpha)
    known = (found.status == Status.OK) & (log_p >= log_alpha) & (log_p < log_tail + inverse.WINDOW)
    slack = value - ties.cuts_of(value, values, 1, values.dtype) + np.finfo(values.dtype).tiny
    # Halfway to the next value, so that no rounding under H1 can move it across either.
    seen = xp.concatenate([part.value.ravel() for part in found.parts])
    gap = finite(seen.min(initial=np.inf, where=seen > value + slack) - value)
    return value, xp.where(known, value + xp.maximum(3 * slack, gap / 2), np.nan)


@_differentiable
def _threshold(state: noise.State, goal: Goal, given: Parameters) -> Any:
    """The threshold whose tail is α, where ``given.cut`` is log α."""
    plain, log_alpha = survey(state, given.target), fetched(given.cut)
    found = inverse.locate(given.target, plain, goal, log_alpha)[1]
    value, threshold = _at_level(found, plain.values, log_alpha)

    def gradient() -> Parameters:
        # Implicitly, from log P(ω, γ) = log α. On a lattice the threshold stays where it is.
        own = slopes(given._replace(cut=value), found.parts, plain.values)
        step = jnp.where(own.cut == 0, 0, 1 / own.cut)
        return jax.tree.map(lambda x: -step * x, own)._replace(cut=step)

    return jnp.asarray(threshold), gradient


def _prepared(
    statistic: Statistic, model: Model, sign: int, rel_error: float, cut: Any
) -> tuple[Goal, Parameters]:
    target, one = Target(statistic, model).signed(sign), model
    check_width(target)
    while isinstance(one, IID):
        one = one.model
    # A density's own coordinates are built from concrete parameters, so none of them is traced.
    scored = is_traced(target.space) and not isinstance(target.space, Density)
    scored &= hasattr(one, "log_prob") and not (
        isinstance(one, Simulator) and hasattr(one, "marginals")
    )
    goal = goal_of(target, rel_error, None, _EFFECTIVE)
    return goal, Parameters(target, pure_model(model) if scored else None, cut.astype(target.dtype))


def _each(fn: Callable[[jax.Array], jax.Array], numbers: jax.Array) -> jax.Array:
    return jax.lax.map(fn, numbers.ravel()).reshape(numbers.shape) if numbers.ndim else fn(numbers)


def tilted_log_tail(
    key: jax.Array,
    statistic: Statistic,
    model: Model,
    threshold: ArrayLike,
    side: Side = "upper",
    rel_error: float = 0.1,
) -> jax.Array:
    """log P(T ≥ threshold) or log P(T < threshold), for ``jit``, ``vmap`` and ``grad``.

    It is differentiable once, in the threshold, the model's parameters and the statistic's weights,
    whether passed or closed over. Where :func:`tilted_tail` would give a status, the value and the
    gradient are NaN. So is a derivative that would have to follow a jump of T.

    Args:
        key, statistic, model, threshold, side, rel_error: As for :func:`tilted_tail`.

    Example:
        >>> import jax, jax.numpy as jnp, ldpjax as ldp
        >>> def log_p(mean):
        ...     model = ldp.models.Normal(mean, 1.0, shape=(16,))
        ...     return ldp.tilted_log_tail(jax.random.key(0), jnp.max, model, 5.5)
        >>> round(float(jax.grad(log_p)(0.0)))
        6
    """
    sign, state = checks.side(side), noise.state_of(key)
    if not is_traced(threshold):
        threshold = ties.thresholds_of(threshold)
    cuts = sign * jnp.asarray(threshold, float)
    goal, given = _prepared(statistic, model, sign, rel_error, cuts)
    return _each(lambda cut: _log_tail(state, goal, given._replace(cut=cut)), given.cut)


def tilted_log_miss(
    key: jax.Array,
    statistic: Statistic,
    model0: Model,
    model1: Model,
    alpha: ArrayLike,
    rel_error: float = 0.1,
) -> jax.Array:
    """log P1(T < γ) at the lowest γ with P0(T ≥ γ) ≤ alpha, for ``jit``, ``vmap`` and ``grad``.

    The threshold follows the parameters, so the gradient is that of the miss at a fixed false-alarm
    probability. It rests on the estimate of that probability, with no margin.

    Args:
        key, statistic, rel_error: As for :func:`tilted_log_tail`.
        model0: The model of the data under H0.
        model1: The same under H1.
        alpha: The false-alarm probability.

    Example:
        >>> import jax, jax.numpy as jnp, ldpjax as ldp
        >>> h0, h1 = (ldp.models.Normal(mean, 1.0, shape=(4,)) for mean in (0.0, 4.0))
        >>> round(float(ldp.tilted_log_miss(jax.random.key(0), jnp.mean, h0, h1, 1e-9)))
        -4
    """
    if not is_traced(alpha):
        log_alpha = jnp.asarray(np.log(checks.probability("alpha", alpha)), float)
    else:
        log_alpha = jnp.log(jnp.asarray(alpha, float))
    goal0, given0 = _prepared(statistic, model0, 1, rel_error, log_alpha)
    goal1, given1 = _prepared(statistic, model1, -1, rel_error, log_alpha)
    states = noise.state_of(key), noise.state_of(key, 1)

    def log_miss(level: jax.Array) -> jax.Array:
        threshold = _threshold(states[0], goal0, given0._replace(cut=level))
        return _log_tail(states[1], goal1, given1._replace(cut=-threshold.astype(given1.cut.dtype)))

    return _each(log_miss, given0.cut)
