"""Training objectives. Each maps the scores of the two classes to a loss, to be made small.

Cross-entropy is best when the network can represent the log-likelihood ratio. A constrained
detector (linear, quantized, tiny) cannot, and then gains from maximizing the exponent that will
judge it.

The exponents of a finite sample can be driven to infinity, by moving the few scores that decide
them. So the rate objectives see each class's scores blurred by a normal kernel, in a way that
keeps their mean and variance. That leaves a normal law as it is, and keeps every rate finite.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from ldpjax import checks, theory
from ldpjax.models.pytree import Pytree
from ldpjax.theory import Lmgf

_BLUR = 0.02
"""The share of each class's variance that the kernel supplies."""


def cross_entropy(scores0: jax.Array, scores1: jax.Array) -> jax.Array:
    """Equation (12), with equal weight on each class, so that the best logit is the LLR."""
    return (jax.nn.softplus(scores0).mean() + jax.nn.softplus(-scores1).mean()) / 2


def pairwise(*scores: jax.Array) -> jax.Array:
    """For a mixture: each network's cross-entropy against H0's first component, averaged."""
    own = jnp.stack([s[:, k] for k, s in enumerate(scores) if k])
    return cross_entropy(scores[0][:, 1:], own)


def multiclass(*scores: jax.Array) -> jax.Array:
    """For a mixture: softmax cross-entropy, which also tells each θ from every other."""
    return -jnp.stack([jax.nn.log_softmax(s)[:, k].mean() for k, s in enumerate(scores)]).mean()


def _blurred(t: jax.Array, mean: jax.Array, offsets: jax.Array, blur: jax.Array) -> jax.Array:
    return t * mean + jax.nn.logsumexp(t * offsets) - math.log(offsets.size) + blur * t**2 / 2


class RateObjective(Pytree):
    """A loss computed from the two classes' LMGFs, ``loss(lmgf0, lmgf1, *args)``.

    ``train`` starts such an objective from a cross-entropy fit.
    """

    def __init__(self, loss: Callable[..., jax.Array], *args: float) -> None:
        self.loss, self.args = Partial(loss), args

    def __call__(self, scores0: jax.Array, scores1: jax.Array) -> jax.Array:
        both = jnp.concatenate([scores0, scores1])
        center, unit = both.mean(), jnp.sqrt(both.var() + jnp.finfo(both.dtype).tiny ** 0.5)
        standard = [(scores - center) / unit for scores in (scores0, scores1)]
        lmgfs = [
            theory.analytic_lmgf(
                _blurred,
                args=(z.mean(), (z - z.mean()) * math.sqrt(1 - _BLUR), _BLUR * z.var() + 1e-4),
            )
            for z in standard
        ]
        # An exponent is flat at 0 while the classes are in the wrong order; this term is not.
        return self.loss(*lmgfs, *self.args) + jax.nn.relu(standard[0].mean() - standard[1].mean())


def _chernoff(lmgf0: Lmgf, lmgf1: Lmgf) -> jax.Array:
    return -theory.chernoff_information(lmgf0, lmgf1)


def _miss_exponent(lmgf0: Lmgf, lmgf1: Lmgf, *false_alarm_exponent: jax.Array) -> jax.Array:
    return -theory.miss_exponent(lmgf0, lmgf1, *false_alarm_exponent)


def _log_miss(lmgf0: Lmgf, lmgf1: Lmgf, n: jax.Array, log_alpha: jax.Array) -> jax.Array:
    return theory.log_tail(lmgf1, theory.tail_threshold(lmgf0, log_alpha, n), n, "lower") / n


chernoff = RateObjective(_chernoff)
"""Minus the Chernoff information: the exponent of both errors at once."""

stein = RateObjective(_miss_exponent)
"""Minus the Stein exponent: that of a miss, with α held fixed."""


def hoeffding(false_alarm_exponent: float) -> RateObjective:
    """Minus the miss exponent, at the threshold that gives this false-alarm exponent."""
    if not 0 <= false_alarm_exponent < math.inf:
        raise ValueError(f"false_alarm_exponent must be 0 or more; got {false_alarm_exponent}")
    return RateObjective(_miss_exponent, float(false_alarm_exponent))


def log_miss(n: int, alpha: float) -> RateObjective:
    """(1/n) log β for n observations, at the threshold whose false-alarm probability is α."""
    level = math.log(checks.level("alpha", alpha))
    return RateObjective(_log_miss, float(checks.observations(n)), level)
