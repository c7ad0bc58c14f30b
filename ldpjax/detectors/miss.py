"""The miss at a given α, from samples of scores: when they can show it, and its value for small n.

A saddlepoint needs several observations: at n = 2 it can be off by a factor of 3. So for small n
each score is shared between its two neighbours on a grid, which is differentiable, and the law of
the sum is found by convolution. The test on that grid is randomized, so its false-alarm probability
on the sample is exactly α, whether or not the scores tie.

A sample shows α only through its effective number of rows, (Σg)²/Σg², where gⱼ is the chance of a
false alarm given that one of the n scores is score j. For n = 1 that is the count of false alarms.
As in the analysis of scores it must be 20, which leaves α a relative standard error of n/√20.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from ldpjax.exact.convolution import sum_tail
from ldpjax.exact.search import invert_tail
from ldpjax.inference.likelihood import effective_samples
from ldpjax.inference.verdicts import ENOUGH_SAMPLES

_MOST_CONVOLVED = 16
_LEAST_CONVOLVED_LOG_ALPHA = -60.0
"""Sums of products of probabilities keep their digits in float32 down to about e⁻⁸⁰."""
_SUM_NODES = 2048
_DISTINCT = 2048


def rows_needed(n: int, log_alpha: float) -> float:
    """The rows of H0 that give enough effective ones, if the scores are normal."""
    log_share = log_alpha
    if n > 1:
        deviate = -special.ndtri_exp(log_alpha)
        # One score is z, and g² has its mass within a few units of twice its tilted mean.
        z, step = np.linspace(-10, 10 + 2 * abs(deviate), 2000, retstep=True)
        log_g = special.log_ndtr((z - deviate * math.sqrt(n)) / math.sqrt(n - 1))
        log_square = special.logsumexp(2 * log_g - z**2 / 2, b=step / math.sqrt(2 * math.pi))
        log_share = 2 * log_alpha - log_square
    return float(np.ceil(ENOUGH_SAMPLES * math.exp(min(-log_share, 700)) - 1e-6))


def _influence(x: Any, counts: Any, n: int, log_alpha: float) -> Any:
    """A multiple of g for each distinct score, at the threshold where their law has a tail of α."""
    weights = counts / counts.sum()
    if n * math.log(weights[-1]) >= log_alpha:  # Even n of the largest score are not rare enough.
        return 1.0 * (x == x[-1])
    if n == 1:
        return 1.0 * (np.cumsum(weights[::-1])[::-1] - weights < math.exp(log_alpha))
    x = (x - x[0]) / np.ptp(x)

    def log_tail(mean: float) -> float:
        if mean <= 0:
            return 0.0
        tail = sum_tail(x, weights, n, n * mean)
        return tail.log_p if tail else -math.inf

    center = weights @ x
    mean = invert_tail(log_tail, log_alpha, center, math.sqrt(weights @ (x - center) ** 2 / n))
    tail = sum_tail(x, weights, n, n * min(mean, 1 - 1e-9))
    return tail.influence if tail else 1.0 * (x == x[-1])


def shortage(scores: Any, n: int, log_alpha: float, distinct: float) -> str | None:
    """Why these scores of H0 cannot show α, if so. A share ``distinct`` are not repeated rows."""
    x, counts = np.unique(np.asarray(scores, np.float64), return_counts=True)
    if len(x) > 2 * _DISTINCT:  # Below the top, neighbours are replaced by their mean.
        starts = np.linspace(0, len(x) - _DISTINCT, _DISTINCT, endpoint=False).astype(int)
        starts = np.append(starts, np.arange(len(x) - _DISTINCT, len(x)))
        totals, counts = np.add.reduceat(x * counts, starts), np.add.reduceat(counts, starts)
        x = totals / counts
    influence, rows = _influence(x, counts, n, log_alpha), counts.astype(float) * distinct
    share = influence / (rows @ influence)
    # This number is itself noisy, so normal scores need a margin to pass at the least size.
    if (effective := effective_samples(rows, influence)) < ENOUGH_SAMPLES / 2:
        return f"its false alarms rest on {effective:.2g} of the scores"
    # Under a heavy tail one big score makes a false alarm. The number above can still be large,
    # since any scores serve as the other n − 1.
    if n * share[-1] > 0.5 and share[-1] * rows.sum() > ENOUGH_SAMPLES / 2:
        return "its false alarms rest on the largest score, so a larger sample would show more"
    return None


def is_convolved(n: int, log_alpha: float) -> bool:
    """Whether :func:`convolved_log_miss` serves."""
    return n <= _MOST_CONVOLVED and log_alpha > _LEAST_CONVOLVED_LOG_ALPHA


def _grid(scores0: Any, scores1: Any, n: int, alpha: float) -> tuple[jax.Array, jax.Array, int]:
    """The first node, the spacing and the number of nodes. Scores beyond the ends are clipped."""
    both = jnp.concatenate([scores0, scores1])
    least_step = 64 * jnp.finfo(both.dtype).eps * jnp.abs(scores0).max() + 1e-20
    if n == 1:
        # Only the threshold's surroundings matter: two standard errors of its rank on each side.
        rank, error = alpha * len(scores0), math.sqrt(alpha * (1 - alpha) * len(scores0))
        ranks = np.clip([math.ceil(rank + 2 * error), int(rank - 2 * error)], 0, len(scores0) - 1)
        low, high = jax.lax.top_k(scores0, int(ranks[0]) + 1)[0][ranks]
        step = jnp.maximum((high - low) / 2, least_step)
        return low - step, step, 5
    # A score this large passes every sum of H0's by itself, so larger ones are no different.
    low, nodes = both.min(), _SUM_NODES // n
    high = jnp.minimum(both.max(), low + 1.1 * n * (scores0.max() - low))
    return low, jnp.maximum((high - low) / (nodes - 1), least_step), nodes


def _law_of_sum(scores: jax.Array, first: Any, step: Any, nodes: int, n: int) -> jax.Array:
    position = jnp.clip((scores - first) / step, 0, nodes - 1)
    left = jnp.minimum(jnp.floor(position), nodes - 2)
    cell, share = left.astype(jnp.int32), position - left
    one = jnp.zeros(nodes, share.dtype).at[cell].add(1 - share).at[cell + 1].add(share)
    law = one = one / len(scores)
    for digit in f"{n:b}"[1:]:
        law = jnp.convolve(law, law, precision="highest")
        law = jnp.convolve(law, one, precision="highest") if digit == "1" else law
    return law


def convolved_log_miss(scores0: Any, scores1: Any, n: int, log_alpha: float) -> jax.Array:
    """The log miss of the mean of n scores, when each class's law is that of its sample.

    Half a row of H1 is taken to lie below the rest, so samples that do not overlap claim no more
    than they can show.
    """
    alpha = math.exp(log_alpha)
    first, step, nodes = _grid(*jax.lax.stop_gradient((scores0, scores1)), n, alpha)
    null, alternative = (_law_of_sum(s, first, step, nodes, n) for s in (scores0, scores1))
    # Sums above ``edge`` decide H1, and so does a share of those at it.
    values = jnp.arange(len(null))
    edge = jnp.sum(jnp.cumsum(jax.lax.stop_gradient(null)[::-1]) >= alpha) - 1
    share = (alpha - null.sum(where=values > edge)) / null[edge]
    miss = alternative.sum(where=values < edge) + (1 - share) * alternative[edge]
    return jnp.log(miss + max((0.5 / len(scores1)) ** n, 1e-35))
