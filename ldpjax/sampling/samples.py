"""The data on which a detector errs."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp

from ldpjax.exact.convolution import Floats
from ldpjax.models import Model
from ldpjax.models.variates import one_key
from ldpjax.results import Estimate, Side
from ldpjax.sampling import ties
from ldpjax.sampling.sampler import Sampler
from ldpjax.sampling.target import Statistic, Target

MAX_VALUES = 2**28
"""The most numbers in all the samples together."""


class TiltedSamples(NamedTuple):
    """Draws of the model given the event, and the event's probability.

    Attributes:
        samples: The data, along a first axis, in no order. There are none if the estimate is
            withheld.
        log_weights: Their log weights, which sum to 1.
        estimate: As from :func:`tilted_tail`.
    """

    samples: Any
    log_weights: Floats
    estimate: Estimate


def _thinned(rng: np.random.Generator, log_weights: Floats, count: int) -> tuple[Any, Floats]:
    """Distinct rows with new log weights, by priority sampling (Duffield et al., 2007)."""
    priorities = log_weights + rng.standard_exponential(len(log_weights))
    order = np.argsort(-priorities)
    rows = rng.permutation(order[:count])
    return rows, np.maximum(log_weights[rows], priorities[order[count]])


@jax.jit
def decoded(target: Target, z: jax.Array) -> Any:
    """The data at a batch of points."""
    return target.each(target.space.decode, z)


def tilted_samples(
    key: jax.Array,
    statistic: Statistic,
    model: Model,
    threshold: float,
    side: Side = "upper",
    count: int = 1024,
    *,
    rel_error: float = 0.1,
) -> TiltedSamples:
    """Weighted draws of the data given T ≥ threshold, or given T < threshold.

    Averages under the weights estimate averages over the detector's errors.

    Args:
        key, statistic, model, side, rel_error: As for :func:`tilted_tail`.
        threshold: One number.
        count: How many draws.

    Example:
        >>> import jax, jax.numpy as jnp, ldpjax as ldp
        >>> model = ldp.models.Normal(0.0, 1.0, shape=(16,))
        >>> found = ldp.tilted_samples(jax.random.key(0), jnp.max, model, 7.0, count=100)
        >>> found.samples.shape, bool((found.samples.max(axis=1) >= 7).all())
        ((100, 16), True)
    """
    level, target = ties.thresholds_of(threshold), Target(statistic, model)
    if level.ndim:
        raise ValueError(f"threshold must be one number; got shape {level.shape}")
    most = MAX_VALUES // target.width
    if not isinstance(count, int | np.integer) or not 1 <= count <= most:
        raise ValueError(f"count must be a whole number from 1 to {most:,}; got {count!r}")

    estimate, points, log_weights = None, list[Any](), list[Floats]()
    while sum(map(len, points)) <= count:
        own = jax.random.fold_in(one_key(key), len(points)) if points else key
        sampler = Sampler(own, target, side, rel_error, None, points=count)
        found = sampler.tail(level)
        estimate = estimate or found
        if not found.ok:
            empty = jax.eval_shape(
                decoded, target, np.zeros((1, *target.point.shape), target.space.dtype)
            )
            nothing = jax.tree.map(lambda x: jax.numpy.zeros((0, *x.shape[1:]), x.dtype), empty)
            return TiltedSamples(nothing, np.zeros(0), found)
        z, weights = sampler.event(float(level))
        points.append(z)
        log_weights.append(weights)
    rng = np.random.default_rng(np.asarray(sampler.state))
    rows, weights = _thinned(rng, np.concatenate(log_weights), count)
    data = decoded(target, np.concatenate(points)[rows])
    return TiltedSamples(data, weights - logsumexp(weights), estimate or found)
