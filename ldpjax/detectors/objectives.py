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
from jax.typing import ArrayLike

from ldpjax import checks, theory
from ldpjax.detectors import miss
from ldpjax.models.pytree import Pytree
from ldpjax.theory import Lmgf
from ldpjax.theory.lmgf import is_traced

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


class LogMiss(RateObjective):
    """The objective that :func:`log_miss` makes.

    Attributes:
        rows: The fewest rows of H0 that can show α.
    """

    static = ("n", "log_alpha", "rows")

    def __init__(self, n: int, log_alpha: float) -> None:
        super().__init__(_log_miss, float(n), log_alpha)
        self.n, self.log_alpha, self.rows = n, log_alpha, miss.rows_needed(n, log_alpha)

    def refusal(self, shortage: str) -> ValueError:
        """The error for rows that cannot show α."""
        return ValueError(
            f"too few rows of H0 to see alpha = {math.exp(self.log_alpha):.3g} at n = {self.n}: "
            f"{shortage}. Raise alpha or n, give more rows, or give train a model of each class, "
            "with that of H0 in a form that the sampler takes, such as models.Simulator"
        )

    def check(self, scores0: ArrayLike, distinct: float = 1.0) -> None:
        """Refuse scores whose false alarms rest on a few rows, as under a heavy tail.

        ``distinct`` is the share of them that are not repeats.
        """
        if shortage := miss.shortage(scores0, self.n, self.log_alpha, distinct):
            raise self.refusal(shortage)

    def __call__(self, scores0: jax.Array, scores1: jax.Array) -> jax.Array:
        if len(scores0) < self.rows:
            raise self.refusal(f"it takes {self.rows:,.0f} or more; got {len(scores0):,}")
        if not is_traced(scores0):
            self.check(scores0)
        if not miss.is_convolved(self.n, self.log_alpha):
            return super().__call__(scores0, scores1)
        scores0, scores1 = jnp.asarray(scores0, float), jnp.asarray(scores1, float)
        return miss.convolved_log_miss(scores0, scores1, self.n, self.log_alpha) / self.n


def log_miss(n: int, alpha: float) -> LogMiss:
    """(1/n) log β for n observations, at the threshold whose false-alarm probability is α.

    Up to n = 16 it is the exact miss of the samples' own laws, and beyond that a saddlepoint's.
    Scores of H0 that are too few to see α raise ``ValueError``: 20/α are needed for n = 1, and far
    fewer as n grows. With a model of each class, ``train`` samples the rare errors instead, and
    optimizes the true miss at any α.
    """
    return LogMiss(int(checks.observations(n)), math.log(checks.level("alpha", alpha)))
