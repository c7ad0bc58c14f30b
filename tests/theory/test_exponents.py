import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

import ldpjax as ldp


def normal_phi(t, mean):
    return mean * t + t**2 / 2


def pair(shift):
    return (ldp.analytic_lmgf(normal_phi, args=(mean,)) for mean in (0.0, shift))


def test_gaussian_exponents():
    np.testing.assert_allclose(ldp.chernoff_information(*pair(2.0)), 0.5, rtol=1e-6)
    assert ldp.chernoff_information(*pair(-2.0)) == 0
    exponents = jnp.array([0.0, 1e-4, 0.5, 1.5, 3.0])
    expected = np.maximum(2 - np.sqrt(2 * exponents), 0) ** 2 / 2
    got = jax.jit(ldp.miss_exponent)(*pair(2.0), exponents)
    np.testing.assert_allclose(got, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("exponent", "expected"),
    [
        (ldp.chernoff_information, (3 / 4, 1 / 4)),
        (ldp.miss_exponent, (3, 1)),
        (lambda h0, h1: ldp.miss_exponent(h0, h1, 0.5), (2, 1)),
    ],
)
def test_two_derivatives_in_the_shift(x64, exponent, expected):
    got = jax.jit(jax.value_and_grad(jax.grad(lambda d: exponent(*pair(d)))))(3.0)
    np.testing.assert_allclose(got, expected, rtol=1e-9)


def test_identities_of_a_log_likelihood_ratio(x64):
    rng = np.random.default_rng(0)
    for _ in range(6):
        p0, p1 = rng.dirichlet(np.ones(12), size=2)
        llr = np.log(p1 / p0)
        h0, h1 = (ldp.empirical_lmgf(llr, np.log(p)) for p in (p0, p1))
        curve = ldp.tradeoff(h0, h1, 11)
        np.testing.assert_allclose(
            curve.miss_exponent, curve.false_alarm_exponent - curve.threshold, atol=1e-12
        )
        np.testing.assert_allclose(ldp.miss_exponent(h0, h1), -p0 @ llr)
        best = optimize.minimize_scalar(lambda t, llr=llr, p0=p0: special.logsumexp(t * llr, b=p0))
        np.testing.assert_allclose(ldp.chernoff_information(h0, h1), -best.fun)


def test_supports_that_touch_or_part(x64):
    h0 = ldp.empirical_lmgf([0.0, 1.0])
    assert ldp.chernoff_information(h0, ldp.empirical_lmgf([2.0, 3.0])) == np.inf
    touching = ldp.empirical_lmgf([1.0, 2.0, 3.0, 4.0])
    np.testing.assert_allclose(ldp.chernoff_information(h0, touching), math.log(4))
    # H0 ends at 1 before the rates can cross, and H1's rate there is a binary divergence.
    h1 = ldp.empirical_lmgf([0.0, 10.0], np.log([0.01, 0.99]))
    divergence = special.rel_entr([0.9, 0.1], [0.01, 0.99]).sum()
    np.testing.assert_allclose(ldp.chernoff_information(h0, h1), divergence)
    np.testing.assert_allclose(ldp.miss_exponent(h0, h1, 5.0), divergence)


def test_the_laplace_chernoff_information_twice(x64):
    def information(d):
        models = ldp.models.Laplace(0, 1), ldp.models.Laplace(d, 1)
        return ldp.chernoff_information(*ldp.llr(*models).lmgfs())

    # d/2 − log(1 + d/2)
    got = jax.jit(jax.value_and_grad(jax.grad(information)))(1.0)
    np.testing.assert_allclose(got, [1 / 6, 1 / 9], rtol=1e-7)
