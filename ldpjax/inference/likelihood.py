"""Confidence limits by empirical likelihood.

Among all weightings of the scores that a likelihood-ratio test would not reject, the one that moves
a probability furthest gives its confidence limit. To first order the probability depends on the
weights through the mean of each point's influence g, and the extreme weightings are then
wⱼ ∝ 1/(a − gⱼ). Recomputing the probability under them carries skewness and the nonlinearity in n,
which a standard error does not. As in the exact binomial interval, the upper limit counts one more
score at the top, since a sample that happens to lack large scores looks more precise than it is,
and the lower limit moves the top score to the bottom, since it may be an outlier.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import stdtrit

from ldpjax.exact.convolution import Floats

_NEWTON_STEPS = 30


def _sum(a: Floats, b: Floats) -> Floats:
    return np.einsum("...i,...i->...", a, b)[..., None]


def effective_samples(counts: Floats, influence: Floats) -> Any:
    """How many equally influential scores would be worth as much as these, along the last axis."""
    mass = counts * influence
    return mass.sum(-1) ** 2 / np.maximum(_sum(mass, influence)[..., 0], 1e-300)


def extreme_weights(counts: Floats, influence: Floats, confidence: float, direction: int) -> Floats:
    """The plausible weights that most raise (+1) or lower (−1) the mean influence.

    The last axis holds one sample's points in increasing order, and the others are a batch.
    """
    counts = np.broadcast_to(counts, influence.shape).copy()
    counts[..., -1 if direction > 0 else 0] += 1
    if direction < 0:
        counts[..., -1] = np.maximum(counts[..., -1] - 1, 1e-6 * counts[..., -1])
    total = counts.sum(-1, keepdims=True)
    weights = counts / total
    deficit = -direction * influence
    deficit -= deficit.min(-1, keepdims=True)
    mean = _sum(weights, deficit)
    varies = mean > 0
    deficit /= np.where(varies, mean, 1.0)
    allowed = stdtrit(np.maximum(total - 2, 1), (1 + confidence) / 2) ** 2 / (2 * total)

    # The weights are w/(1 + λ·deficit), for a Lagrange multiplier λ. Their divergence from w is
    # nearly a power of λ, so Newton's method in logs takes few steps.
    log_multiplier = np.log(2 * allowed / np.maximum(_sum(weights, (deficit - 1) ** 2), 1e-30)) / 2
    for _ in range(_NEWTON_STEPS):
        scaled = np.exp(log_multiplier) * deficit
        kept = 1 / (1 + scaled)
        first = _sum(weights, kept)
        divergence = np.maximum(_sum(weights, np.log1p(scaled)) + np.log(first), 1e-300)
        gap = np.where(varies, np.log(allowed / divergence), 0.0)
        if np.abs(gap).max() < 1e-4:
            break
        slope = np.maximum(_sum(weights, (kept - first) ** 2) / first, 1e-300)
        step = np.clip(gap * divergence / slope, -4, 4)
        log_multiplier = np.clip(log_multiplier + step, -40, 40)
    return weights * kept / first
