"""Training on the true miss at an α too small to count, from a model of each class.

At a fixed α the threshold γ moves with the weights ω, and the miss β follows

    ∂β/∂ω = f₁(γ) (E₀[∂T/∂ω | T = γ] − E₁[∂T/∂ω | T = γ]),

where f₁ is the density of T under H1. Each expectation is the derivative of a quantile of T, so
the gradient needs only draws near the threshold. A round samples them once, which also measures
the detector's miss, and then takes many cheap steps on them.
"""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.detectors import loop
from ldpjax.detectors.data import Examples, Split
from ldpjax.detectors.objectives import LogMiss
from ldpjax.detectors.tails import MARGIN, Tail, Unseen
from ldpjax.models.pytree import Pytree

_WINDOW = 1.0
"""A quantile is averaged over this many nats of log odds. Its bias is then of second order."""
_ATTEMPTS = 5


def _log_odds(log_p: Any) -> jax.Array:
    return log_p - jnp.log(-jnp.expm1(jnp.minimum(log_p, -1e-6)))


def _quantiles(values: jax.Array, log_weights: jax.Array, log_odds: jax.Array) -> jax.Array:
    """The values whose upper tails have these log odds, each averaged over the window."""
    order = jnp.argsort(-values)
    edges = _log_odds(jax.lax.cumlogsumexp(log_weights[order])[:-1])
    passed = jnp.clip((edges - log_odds[:, None]) / _WINDOW + 0.5, 0, 1)
    return jnp.diff(passed, prepend=0.0, append=1.0) @ values[order]


class StratifiedLogMiss(Pytree):
    """(1/n) log β at α, from the scores of one draw of n rows in each stratum of each class."""

    def __init__(self, log_alpha: float, log_weights0: Any, log_weights1: Any) -> None:
        self.log_alpha = np.float32(log_alpha)
        self.log_weights = np.array([log_weights0, log_weights1], np.float32)

    def __call__(self, scores0: jax.Array, scores1: jax.Array) -> jax.Array:
        w0, w1 = jnp.asarray(self.log_weights)
        t0, t1 = (s.astype(float).reshape(len(w0), -1).mean(axis=1) for s in (scores0, scores1))
        threshold = _quantiles(t0, w0, _log_odds(self.log_alpha)[None])[0]
        # The counted miss is a step function. Around it, log odds are taken as linear in T.
        counted = _log_odds(jax.nn.logsumexp(w1, where=t1 <= threshold))
        lowest, highest = (_log_odds(w1[i]) for i in (t1.argmin(), t1.argmax()))
        center = jnp.minimum(jnp.maximum(counted, lowest + _WINDOW), -highest - _WINDOW)
        low, middle, high = -_quantiles(-t1, w1, center + _WINDOW * jnp.array([-0.5, 0, 0.5]))
        width = high - low + 16 * jnp.finfo(t1.dtype).eps * (1 + jnp.abs(middle))
        log_odds = center + _WINDOW * (threshold - middle) / width
        return jax.nn.log_sigmoid(log_odds) * len(w0) / len(scores0)


def _round(
    plan: loop.TrainingPlan, run: loop.TrainingState, stop: int, drift: Callable[[Any], float]
) -> tuple[loop.TrainingState, Any, Any]:
    """A round within a trust region: steps are shortened until the weights suit the draws."""
    splits = [Split(None, np.float32(np.inf), None)] * 2
    for _ in range(_ATTEMPTS):
        moved, weights, loss = loop.descend(plan, splits, run, stop)
        loop.check_finite(loss, stop)
        if plan.learning_rate is None or (excess := drift(weights) / MARGIN) <= 1:
            break
        rate = plan.learning_rate / min(2 * excess, 10.0)
        plan = dataclasses.replace(plan, learning_rate=rate)
    return moved, weights, loss


def optimize(
    plan: loop.TrainingPlan,
    classes: list[Examples],
    rebuild: Callable[[Any, Any], Any],
    key: jax.Array,
    weights: Any,
    stops: Iterable[int],
) -> tuple[Any, list[tuple[int, float, float]], int]:
    """Descend from these weights, and measure the miss at each stop, of which the first is 0.

    Returns:
        The weights with the least miss; each round's step, training loss and measured loss, which
        is NaN where it was withheld; and the step of those weights.
    """
    goal: LogMiss = plan.objective
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    strata = plan.batch_size // goal.n
    null = Tail(classes[0], goal.n, "upper", strata, rng)
    other = Tail(classes[1], goal.n, "lower", strata, rng)
    plan = dataclasses.replace(plan, batch_size=strata * goal.n, objective=None, pools=None)
    run = loop.begin(plan, key, *weights)

    def drift(weights: Any) -> float:
        return null.drift(rebuild(*weights), goal.log_alpha)

    kept, kept_step, best, withheld, loss = weights, 0, math.inf, 0, math.nan
    history: list[tuple[int, float, float]] = []
    for stop in stops:
        if stop:
            run, weights, loss = _round(plan, run, stop, drift)
        detector, threshold = rebuild(*weights), None
        try:
            threshold = null.quantile(detector, goal.log_alpha)
            log_miss = other.log_tail(detector, threshold)
        except Unseen as error:
            if not stop and threshold is None:
                raise ValueError(f"found no threshold for this alpha: {error}") from None
            history.append((stop, float(loss), math.nan))
            # The last round's draws can serve again, if there was one.
            if (withheld := withheld + 1) < plan.patience and stop:
                continue
            message = f"log_miss stopped early, and keeps the weights of step {kept_step}: {error}"
            warnings.warn(message, stacklevel=5)
            break
        history.append((stop, float(loss), log_miss / goal.n))
        if log_miss < best:
            kept, kept_step, best = weights, stop, log_miss
        pools, log_weights = zip(
            null.stratified(goal.log_alpha), other.stratified(log_miss), strict=True
        )
        objective, withheld = StratifiedLogMiss(goal.log_alpha, *log_weights), 0
        plan = dataclasses.replace(plan, pools=list(pools), objective=objective)
    return kept, history, kept_step
