"""Tail probabilities far below what can be counted, and the thresholds that hold them."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from ldpjax import checks
from ldpjax.exact.search import invert_tail
from ldpjax.models import Model
from ldpjax.results import CONFIDENCE, Estimate, Side, Status
from ldpjax.sampling import ties
from ldpjax.sampling.sampler import Sampler
from ldpjax.sampling.target import Statistic, Target, check_untraced


def tilted_tail(
    key: jax.Array,
    statistic: Statistic,
    model: Model,
    threshold: ArrayLike,
    side: Side = "upper",
    rel_error: float = 0.1,
    *,
    budget: float | None = None,
) -> Estimate:
    """P(T ≥ threshold) or P(T < threshold), however small, with no asymptotic approximation.

    A search finds the ways to the event, and importance sampling weighs them. Where its weights
    are unhealthy, particles climb into the tail by tilts or by levels. A threshold that cannot be
    reached, a NaN statistic, chains that do not mix and a spent budget each give a status and an
    upper bound.

    Args:
        key: A random key.
        statistic: Maps one draw of the model to the scalar T. ``MeanOf`` over ``IID`` is fastest.
        model: One of ``ldpjax.models``, a NumPyro distribution, or anything continuous with
            ``sample`` and ``log_prob``.
        threshold: Any shape. Neighbours share their samples.
        side: ``"upper"`` or ``"lower"``.
        rel_error: The relative standard error to reach. The 95% interval reaches about twice as
            far on each side.
        budget: Roughly the most evaluations of the statistic to spend on one threshold. By default
            6e9 divided by the size of a draw, from 1e5 to 2e8.

    Example:
        >>> import jax, jax.numpy as jnp, ldpjax as ldp
        >>> model = ldp.models.Normal(0.0, 1.0, shape=(100,))
        >>> estimate = ldp.tilted_tail(jax.random.key(0), jnp.mean, model, 0.775)
        >>> round(float(estimate.log_p) / 2.302585)
        -14
    """
    thresholds = ties.thresholds_of(threshold)
    return Sampler(key, Target(statistic, model), side, rel_error, budget).tail(thresholds)


class TiltedThreshold(NamedTuple):
    """A threshold, NaN if none was found, and the tail there, whose status then says why."""

    threshold: float
    tail: Estimate


def tilted_threshold(
    key: jax.Array,
    statistic: Statistic,
    model: Model,
    alpha: float,
    side: Side = "upper",
    rel_error: float = 0.1,
    *,
    confidence: float | None = CONFIDENCE,
    budget: float | None = None,
) -> TiltedThreshold:
    """The inverse of :func:`tilted_tail`: the least extreme threshold whose tail is at most alpha.

    Args:
        key, statistic, model, side, rel_error, budget: As for :func:`tilted_tail`.
        alpha: One probability.
        confidence: The two-sided level of the interval whose upper end must hold alpha. With None,
            the estimate itself must.

    Example:
        >>> import jax, jax.numpy as jnp, ldpjax as ldp
        >>> model = ldp.models.Normal(0.0, 1.0, shape=(100,))
        >>> round(ldp.tilted_threshold(jax.random.key(0), jnp.mean, model, 1e-9).threshold, 1)
        0.6
    """
    check_untraced(alpha)
    goal = math.log(checks.level("alpha", alpha))
    level = CONFIDENCE if confidence is None else checks.level("confidence", confidence)
    sampler = Sampler(key, Target(statistic, model), side, rel_error, budget)
    sign, (offset, span, _) = sampler.sign, sampler.lattice
    start, std = sampler.guess(goal)
    # The search goes no further than about 4 nats past the guess.
    start, far = sign * start, sign * start + 4 * std / math.sqrt(-2 * goal)

    @functools.cache
    def tail(threshold: float) -> Estimate:
        return sampler.tail(np.array(threshold), level)

    def threshold_of(cut: float) -> float:
        """On a lattice, the value of T next above the cut."""
        threshold = sign * min(cut, far + 2 * span)
        return offset + span * math.ceil((threshold - offset) / span - 1e-6) if span else threshold

    def log_tail(cut: float) -> float:
        found = tail(threshold_of(cut))
        return float(found.log_plugin if confidence is None and found.ok else found.log_upper)

    cut = invert_tail(log_tail, goal, start, std, (sign * offset, span), precision=0.01)
    last = tail(threshold_of(far if math.isnan(cut) else cut))
    if last.ok and not math.isnan(cut):
        return TiltedThreshold(float(threshold_of(cut)), last)
    status = Status.NO_THRESHOLD if last.status in (Status.OK, Status.NO_EVENTS) else last.status
    return TiltedThreshold(math.nan, Estimate.of(math.nan, -math.inf, 0.0, status, last.method))
