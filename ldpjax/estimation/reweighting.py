"""Confidence limits by empirical likelihood.

Among all weightings of the scores that a likelihood-ratio test would not reject, the one that moves
a probability furthest gives its confidence limit. To first order the probability depends on the
weights through the mean of each point's influence g, and the extreme weightings are then
wⱼ ∝ 1/(a − gⱼ). Recomputing the probability under them carries skewness and the nonlinearity in n,
which a standard error does not. As in the exact binomial interval, the upper limit counts one more
score at the top, since a sample that happens to lack large scores looks more precise than it is,
and the lower limit moves the top score to the bottom, since it may be a fluke.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.special import stdtrit

from ldpjax.theory.convolution import Floats
from ldpjax.theory.search import first_nonnegative


def extreme_weights(counts: Floats, influence: Floats, confidence: float, direction: int) -> Floats:
    """The plausible weights that most raise (+1) or lower (−1) the mean influence."""
    counts = counts.copy()
    counts[-1 if direction > 0 else 0] += 1
    if direction < 0:
        counts[-1] = max(counts[-1] - 1, 1e-6 * counts[-1])
    total = counts.sum()
    weights = counts / total
    lag = influence.max() - influence if direction > 0 else influence - influence.min()
    if not weights @ lag > 0:
        return weights
    lag /= weights @ lag
    deviate = stdtrit(max(total - 2, 1), (1 + confidence) / 2)

    def gap(log_pull: float) -> float:
        pull = math.exp(log_pull) * lag
        statistic = 2 * (counts @ np.log1p(pull) + total * math.log(weights @ (1 / (1 + pull))))
        return math.log(max(statistic, 1e-12) / deviate**2)

    start = deviate / math.sqrt(total * (weights @ (lag - 1) ** 2))
    log_pull = first_nonnegative(gap, math.log(start), 0.5, xtol=1e-6, ftol=1e-5, bounds=(-40, 40))
    pulled = weights / (1 + math.exp(np.fmin(log_pull, 40)) * lag)
    return pulled / pulled.sum()
