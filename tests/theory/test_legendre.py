import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import ldpjax as ldp
from ldpjax import Status


def exponential_phi(t):
    return -jnp.log(1 - t)


def normal_phi(t, mean, sigma):
    return mean * t + (sigma * t) ** 2 / 2


def test_each_lane_has_its_own_status():
    lmgf = ldp.empirical_lmgf([-1, 0, 1, 2])
    found = ldp.saddlepoint(lmgf, np.array([1.5, 2, 2.5, -1, -3, np.nan]))
    assert [Status(s).name for s in found.status.tolist()] == [
        *("OK", "AT_EDGE", "BEYOND_SUPPORT", "AT_EDGE", "BEYOND_SUPPORT", "NOT_CONVERGED")
    ]
    expected = [0.446149, math.log(4), np.inf, math.log(4), np.inf, np.nan]
    np.testing.assert_allclose(found.rate, expected, rtol=3e-6)


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_no_domain_is_needed(self):
        found = self.variant(ldp.saddlepoint)(ldp.analytic_lmgf(exponential_phi), 5.0)
        np.testing.assert_allclose(found[:3], [0.8, 2.390562, 25], rtol=1e-5)


def test_thresholds_over_many_decades(x64):
    thresholds = np.logspace(-9, 9, 37)
    got = ldp.rate(ldp.analytic_lmgf(exponential_phi), thresholds)
    np.testing.assert_allclose(got, thresholds - 1 - np.log(thresholds), rtol=1e-12, atol=1e-15)
    got = ldp.rate(ldp.analytic_lmgf(jnp.expm1), thresholds)
    np.testing.assert_allclose(got, thresholds * np.log(thresholds) - thresholds + 1, atol=1e-12)


@pytest.mark.parametrize("wide", [True, False])
def test_no_support_is_needed(wide):
    with jax.enable_x64(wide):
        lmgf = ldp.analytic_lmgf(lambda t: jnp.log(0.9 + 0.1 * jnp.exp(t)))
        found = ldp.saddlepoint(lmgf, np.array([-0.5, 0.0, 1.0, 1.5]))
    expected = [np.inf, -math.log(0.9), -math.log(0.1), np.inf]
    np.testing.assert_allclose(found.rate, expected, rtol=1e-5)
    np.testing.assert_array_equal(found.status, [2, 1, 1, 2])


def test_an_edge_without_an_atom(x64):
    lmgf = ldp.analytic_lmgf(exponential_phi, support=(0.0, np.inf))
    assert ldp.rate(lmgf, 0.0) == np.inf


def test_the_rate_is_linear_past_a_domain_with_finite_slope(x64):
    lmgf = ldp.analytic_lmgf(lambda t: t**2 / 2, domain=(-1.0, 1.0))
    found = ldp.saddlepoint(lmgf, 3.0)
    np.testing.assert_allclose([found.rate, found.tilt], [2.5, 1.0])
    assert found.status == Status.AT_EDGE
    assert lmgf(1.5) == np.inf


@pytest.mark.parametrize("threshold", [0.3, 1.0, 5.0])
def test_two_derivatives_in_the_threshold(x64, threshold):
    first = jax.grad(lambda g: ldp.rate(ldp.analytic_lmgf(exponential_phi), g))
    got = jax.value_and_grad(first)(threshold)
    np.testing.assert_allclose(got, [1 - 1 / threshold, threshold**-2], rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("closed_over", [True, False])
def test_two_derivatives_in_a_parameter(x64, closed_over):
    def rate(sigma):
        if closed_over:
            return ldp.rate(ldp.analytic_lmgf(lambda t: normal_phi(t, 0.0, sigma)), 3.0)
        return ldp.rate(ldp.analytic_lmgf(normal_phi, args=(0.0, sigma)), 3.0)

    np.testing.assert_allclose(jax.value_and_grad(jax.grad(rate))(2.0), [-9 / 8, 27 / 16])


def test_a_failed_lane_spoils_no_gradient(x64):
    def first_rate(scores):
        return ldp.rate(ldp.empirical_lmgf(scores), jnp.array([1.5, 2.0, 9.0]))[0]

    scores = jnp.array([-1.0, 0, 1, 2])
    tilt = ldp.saddlepoint(ldp.empirical_lmgf(scores), 1.5).tilt
    np.testing.assert_allclose(jax.grad(first_rate)(scores), -tilt * jax.nn.softmax(tilt * scores))


def test_new_parameters_trace_nothing():
    calls = []

    def phi(t, snr):
        calls.append(1)
        return snr * t**2 / 2

    ldp.rate(ldp.analytic_lmgf(phi, args=(1.0,)), 1.0)
    before = len(calls)
    assert ldp.rate(ldp.analytic_lmgf(phi, args=(4.0,)), 2.0) == pytest.approx(0.5)
    assert len(calls) == before


def test_a_closure_is_read_when_the_lmgf_is_made():
    settings = {"variance": 1.0}

    def phi(t):
        return settings["variance"] * t**2 / 2

    first = ldp.analytic_lmgf(phi)
    settings["variance"] = 4.0
    assert ldp.rate(first, 2.0) == pytest.approx(2.0)
    assert ldp.rate(ldp.analytic_lmgf(phi), 2.0) == pytest.approx(0.5)


def test_rates_are_convex_and_ignore_shift_and_scale(x64):
    rng = np.random.default_rng(1)
    for _ in range(8):
        scores = rng.gamma(rng.uniform(0.3, 5), size=100)
        thresholds = np.linspace(scores.min(), scores.max(), 50)[1:-1]
        rates = ldp.rate(ldp.empirical_lmgf(scores), thresholds)
        assert np.all(np.diff(rates, 2) > 0)
        a, b = 10 ** rng.uniform(-12, 12), rng.normal() * 100
        moved = ldp.rate(ldp.empirical_lmgf(a * (scores + b)), a * (thresholds + b))
        np.testing.assert_allclose(moved, rates, rtol=1e-8)


def gamma_phi(t, shape):
    return -shape * jnp.log1p(-t)


@pytest.mark.parametrize("wide", [True, False])
def test_a_pole_is_not_taken_for_a_root(wide):
    ratios = np.append(np.linspace(1.1, 40, 2000), [3.0, 14.85])
    with jax.enable_x64(wide):
        for shape in (0.01, 1.0):
            got = ldp.rate(ldp.analytic_lmgf(gamma_phi, args=(shape,)), shape * ratios)
            np.testing.assert_allclose(got, shape * (ratios - 1 - np.log(ratios)), rtol=1e-4)


def test_float32_keeps_the_bulk_beside_an_outlier():
    z = np.random.default_rng(0).normal(size=99)
    tilts = np.array([0.3, 1.0, 2.0])
    weights = special.softmax(np.outer(tilts, z), axis=1)
    got = ldp.rate(ldp.empirical_lmgf(np.append(z, -1e9)), weights @ z)
    np.testing.assert_allclose(got, special.xlogy(weights, 100 * weights).sum(1), rtol=1e-4)
