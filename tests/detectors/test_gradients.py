"""Derivatives of rates in weights, thresholds and model parameters, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.flatten_util import ravel_pytree
from jax.scipy.stats import norm

import ldpjax as ldp
from experiments import quantizer
from ldpjax.models import Laplace, Normal

pytestmark = pytest.mark.usefixtures("x64")


def derivatives(fn, x):
    """The value, gradient and Hessian, from one compilation."""

    def gradient(x):
        value, slope = jax.value_and_grad(fn)(x)
        return slope, (value, slope)

    hessian, (value, slope) = jax.jit(jax.jacfwd(gradient, has_aux=True))(jnp.asarray(x))
    return value, slope, hessian


def assert_same_derivatives(fn, exact, x, error):
    for got, want in zip(derivatives(fn, x), derivatives(exact, x), strict=True):
        np.testing.assert_allclose(got, want, rtol=error, atol=error)


def test_log_error_in_threshold_snr_and_scale():
    def log_miss(p):
        lmgf = ldp.quadrature_lmgf(lambda x: x, Normal(p[1], p[2]))
        return ldp.log_tail(lmgf, p[0], 30, "lower")

    def exact(p):
        return norm.logcdf(30**0.5 * (p[0] - p[1]) / p[2])

    assert_same_derivatives(log_miss, exact, [0.2, 1.5, 1.3], 1e-6)


def test_chernoff_information_in_shift_and_scale():
    def information(p):
        return ldp.chernoff_information(*ldp.llr(Normal(0, p[1]), Normal(p[0], p[1])).lmgfs())

    def exact(p):
        return (p[0] / p[1]) ** 2 / 8

    assert_same_derivatives(information, exact, [1.5, 0.8], 1e-7)


def test_a_step_score_under_a_density_with_a_kink():
    def log_mgf(p):
        return ldp.quadrature_lmgf(lambda x: x > 1, Laplace(p[0], p[1]))(2.0)

    def exact(p):
        return jnp.log1p(jnp.expm1(2.0) * jnp.exp((p[0] - 1) / p[1]) / 2)

    assert_same_derivatives(log_mgf, exact, [0.2, 1.3], 1e-3)


def test_a_rate_in_a_networks_weights_against_finite_differences():
    graph, params, rest = nnx.split(ldp.detectors.MLP(1, (2,), rngs=nnx.Rngs(0)), nnx.Param, ...)
    weights, unravel = ravel_pytree(params)
    x = np.random.default_rng(0).laplace(size=500)

    @jax.jit
    def rate(weights):
        scores = nnx.merge(graph, unravel(weights), rest)(x)
        return ldp.rate(ldp.empirical_lmgf(scores), 0.1)

    value, slope, hessian = map(np.asarray, derivatives(rate, weights))
    assert 1e-3 < value < 2
    for step in 1e-4 * np.random.default_rng(1).normal(size=(5, weights.size)):
        above, below = float(rate(weights + step)), float(rate(weights - step))
        assert (above - below) / 2 == pytest.approx(slope @ step, rel=1e-4)
        assert above - 2 * value + below == pytest.approx(step @ hessian @ step, rel=1e-3, abs=0)


def test_gradient_ascent_finds_the_quantizer_that_a_grid_search_finds():
    climbed, searched = quantizer.ascend(1.0), quantizer.grid_search(1.0)
    np.testing.assert_allclose(climbed.edges, searched.edges, atol=0.025)
    assert searched.information <= climbed.information < searched.information * 1.001
