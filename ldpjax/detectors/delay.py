"""The training objective for a change alarm: the shortest delay at a given run length."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp

from ldpjax import checks, theory
from ldpjax.detectors.objectives import RateObjective
from ldpjax.theory.roots import find_root
from ldpjax.theory.walks import log_run_lengths


def _log_delay(lmgf0: theory.Lmgf, lmgf1: theory.Lmgf, log_run_length: jax.Array) -> jax.Array:
    quiet = log_run_lengths(lmgf0)

    def gap(log_threshold: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, slope = jax.jvp(lambda u: quiet(jnp.exp(u)), (log_threshold,), (jnp.ones(()),))
        return value - log_run_length, slope

    threshold = jnp.exp(find_root(gap, 0.0, (-jnp.inf, jnp.inf), 1.0, 1e-4).x)
    return log_run_lengths(lmgf1)(threshold)


class ShortestDelay(RateObjective):
    """The log of a CUSUM's mean delay, at the threshold that gives this mean time to a false alarm.

    The CUSUM adds the detector's scores as they are, so the detector also learns their offset.

    Example:
        >>> import jax, ldpjax as ldp
        >>> z = jax.scipy.special.ndtri((jax.numpy.arange(4096) + 0.5) / 4096)
        >>> round(float(ldp.detectors.ShortestDelay(335)(z - 0.5, z + 0.5)), 1)  # log 8.4
        2.1
    """

    def __init__(self, run_length: float) -> None:
        super().__init__(_log_delay, math.log(checks.run_length(run_length)))

    def __call__(self, scores0: jax.Array, scores1: jax.Array) -> jax.Array:
        unit = jnp.sqrt(scores0.var() + scores1.var() + jnp.finfo(scores0.dtype).tiny ** 0.5)
        # One more score, like H1's mean, is counted under H0, as the limits of an alarm count one
        # at the top. Without it, a batch with no positive H0 score would never raise an alarm.
        scores0 = jnp.append(scores0, jnp.maximum(scores1.mean(), unit))
        lmgfs = (theory.empirical_lmgf(s / unit, span=0.0) for s in (scores0, scores1))
        return self.loss(*lmgfs, *self.args)
