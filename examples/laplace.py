"""A steady signal in Laplace noise of unit power, detected by the mean of n samples."""

import math
from typing import Any

import jax
import jax.numpy as jnp

import ldpjax as ldp

SCALE = math.sqrt(0.5)


@jax.jit
def predicted(signal: float, n: int) -> jax.Array:
    """The log of the miss probability, from the saddlepoint. One compilation serves every cell."""
    lmgf = ldp.analytic_lmgf(
        lambda t: signal * t - jnp.log1p(-((SCALE * t) ** 2)), domain=(-1 / SCALE, 1 / SCALE)
    )
    return ldp.log_tail(lmgf, signal / 2, n, side="lower")


def misses(key: jax.Array, snr_db: float, n: int, trials: int) -> dict[str, Any]:
    """The miss probability with the threshold at half the signal, counted and predicted."""
    signal = 10 ** (snr_db / 20)
    samples = ldp.models.Laplace(signal, SCALE, shape=(n,))
    counted = ldp.monte_carlo_tail(key, jnp.mean, samples, signal / 2, "lower", trials)
    return {"miss": counted, "log_predicted": predicted(signal, n)}
