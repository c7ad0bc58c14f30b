"""Counting the errors of a mean of n scores, when only m scores exist to count on.

Each trial draws n of the scores with replacement. More trials remove the counting error, but not
the sampling error of the m scores, which a binomial interval ignores. The infinitesimal jackknife
measures that from the same trials: the influence of row j on log P is how much more often than n/m
it occurs in a trial that errs, and the variance of log P is the sum of the squared influences.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from ldpjax import checks
from ldpjax.inference.summary import as_scores
from ldpjax.results import CONFIDENCE, Estimate, Side, Status, binomial_interval

_DRAWS_AT_ONCE = 2**20


def resampled_tail(
    rng: np.random.Generator,
    scores: ArrayLike,
    n: ArrayLike,
    threshold: float,
    side: Side = "upper",
    trials: int = 100_000,
) -> Estimate:
    """P(T ≥ γ) or P(T < γ) by counting, with an interval for the trials and the scores together.

    It is a check on ``analyze`` that shares none of its mathematics, and none of its safeguards:
    it knows nothing of scores beyond those given, so its limits are not for quoting.

    Args:
        rng: Draws the rows.
        scores: Shape (m,), independent.
        n: Shape (k,), each at most 2²⁰. All share the same trials.
        threshold: γ, for the mean.
        side: ``"upper"`` or ``"lower"``.
        trials: The number of means to draw.

    Returns:
        An Estimate of shape (k,).
    """
    rows, sizes = as_scores(scores, "scores"), checks.observations(n).reshape(-1)
    upper, trials = checks.side(side) > 0, int(checks.observations(trials))
    if not rows.size or not sizes.size or sizes.max() > _DRAWS_AT_ONCE or math.isnan(threshold):
        raise ValueError(f"give scores, a threshold, and values of n up to {_DRAWS_AT_ONCE:,}")
    events, uses = np.zeros(len(sizes)), np.zeros((len(sizes), len(rows)))
    chunk = _DRAWS_AT_ONCE // sizes.max()
    for done in range(0, trials, chunk):
        drawn = rng.integers(len(rows), size=(min(chunk, trials - done), sizes.max()))
        sums = np.cumsum(rows[drawn] - threshold, axis=1)
        for i, size in enumerate(sizes):
            erring = drawn[(sums[:, size - 1] >= 0) == upper, :size]
            events[i] += len(erring)
            uses[i] += np.bincount(erring.ravel(), minlength=len(rows))
    return _estimate(events, uses, sizes, trials)


def _estimate(
    events: NDArray[np.float64], uses: NDArray[np.float64], sizes: NDArray[np.int64], trials: int
) -> Estimate:
    seen = np.maximum(events, 1)
    influence = uses / seen[:, None] - (sizes / uses.shape[1])[:, None]
    # The counting noise in the influences adds about n/events to their squares.
    variance = np.maximum((influence**2).sum(1) - sizes * (1 / seen - 1 / trials), 0.0)
    margin = ndtri((1 + CONFIDENCE) / 2) * np.sqrt(variance)
    log_p, (low, high) = np.log(seen / trials), binomial_interval(events, trials)
    return Estimate.of(
        np.where(events > 0, log_p, -np.inf),
        log_p - np.hypot(log_p - low, margin),
        np.where(events > 0, log_p + np.hypot(high - log_p, margin), 0.0),
        np.where(events > 0, Status.OK, Status.NO_EVENTS),
        "resampling",
    )
