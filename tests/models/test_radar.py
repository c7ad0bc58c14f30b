"""Textbook false-alarm probabilities of adaptive radar detectors, at 1e-10."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import ldpjax as ldp
from ldpjax.models import ComplexNormal

ALPHA = 1e-10


def agrees(statistic, model, threshold):
    found = ldp.tilted_tail(jax.random.key(0), statistic, model, threshold, rel_error=0.1)
    assert found.ok, found
    assert found.log_p == pytest.approx(np.log(ALPHA), abs=4 * 0.1)


def test_cell_averaging_cfar():
    cells = 16

    def ratio(x):
        power = x.real**2 + x.imag**2
        return power[0] / power[1:].sum()

    agrees(ratio, ComplexNormal(0, 3.0, shape=cells + 1), ALPHA ** (-1 / cells) - 1)


@pytest.mark.examples  # It is an example of the manual, and slow to sample.
def test_adaptive_matched_filter():
    """Given the loss factor ρ, which is beta, the false-alarm probability is (1 + ργ)^−L."""
    pulses, cells = 4, 16
    freedom, lags = cells - pulses + 1, np.subtract.outer(*[np.arange(pulses)] * 2)
    steering, loss = np.exp(2j * np.arange(pulses)), stats.beta(freedom + 1, pulses - 1)

    def amf(x):
        weights = jnp.linalg.solve(x[1:].T @ x[1:].conj(), steering).conj()
        return abs(weights @ x[0]) ** 2 / (weights @ steering).real

    rho = (np.arange(2000) + 0.5) / 2000
    density = loss.pdf(rho)
    threshold = optimize.brentq(
        lambda g: np.log(np.mean(density * (1 + rho * g) ** -freedom) / ALPHA), 1, 100
    )
    clutter = ComplexNormal(0, 0.9 ** abs(lags) * np.exp(0.3j * lags), shape=(cells + 1, pulses))
    agrees(amf, clutter, threshold)
