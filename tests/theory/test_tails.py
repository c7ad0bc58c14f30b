import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import ldpjax as ldp


def normal_phi(t):
    return t**2 / 2


def exponential_phi(t):
    return -jnp.log1p(-t)


def bernoulli_phi(t, p):
    return jnp.logaddexp(jnp.log1p(-p), jnp.log(p) + t)


def normal():
    return ldp.analytic_lmgf(normal_phi)


def exponential():
    return ldp.analytic_lmgf(exponential_phi, (-np.inf, 1.0), support=(0.0, np.inf))


def bernoulli(p):
    return ldp.analytic_lmgf(bernoulli_phi, span=1.0, support=(0.0, 1.0), args=(p,))


@pytest.fixture(params=[True, False], ids=["float64", "float32"])
def either(request):
    with jax.enable_x64(request.param):
        yield request.param


def assert_close(log_p, exact, rel=0.01):
    np.testing.assert_allclose(log_p, np.log(exact), atol=rel)


def log_tails(lmgf, thresholds, n, side="upper"):
    """``log_tail`` on 200 lanes, so that calls on one kind of LMGF share a compilation."""
    spread = np.broadcast_arrays(thresholds, n)
    found = ldp.log_tail(lmgf, *(np.resize(x, 200) for x in spread), side)
    return np.asarray(found)[: spread[0].size].reshape(spread[0].shape)


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_no_root(self):
        @self.variant
        def tails(scores, thresholds):
            return ldp.log_tail(ldp.empirical_lmgf(scores), thresholds, 10)

        got = tails(jnp.array([-1.0, 0, 1, 2]), jnp.array([-3, 2, 2.5]))
        np.testing.assert_allclose(got, [0, -10 * math.log(4), -np.inf], rtol=1e-6)


def test_thresholds_and_n_broadcast():
    thresholds, n = np.array([[0.5], [1.0]]), np.array([10, 100, 2000])
    got = ldp.log_tail(normal(), thresholds, n)
    np.testing.assert_allclose(got, stats.norm.logsf(thresholds * np.sqrt(n)), rtol=1e-5)


def test_underflow(either):
    got = ldp.log_tail(normal(), 1.0, 2000)
    np.testing.assert_allclose(got, -1004.719889, rtol=1e-9 if either else 1e-6)


def test_newton_would_leave_the_domain(either):
    assert_close(ldp.log_tail(exponential(), 5.0, 10), 1.2596e-12)


def test_smooth_through_the_mean(either):
    thresholds = jnp.array([1 - 1e-8, 1.0, 1 + 1e-8, 0.7, 0.96, 1.02, 1.06, 1.15, 1.4])
    tail = lambda g: ldp.log_tail(exponential(), g, 10)  # noqa: E731
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(tail)))(thresholds)
    law = stats.gamma(10, scale=0.1)
    np.testing.assert_allclose(value, law.logsf(thresholds), atol=5e-4)
    np.testing.assert_allclose(slope, -law.pdf(thresholds) / law.sf(thresholds), rtol=1e-3)


@pytest.mark.parametrize(
    ("p", "n", "threshold", "exact"),
    [(0.1, 50, 0.5, 1.01498e-12), (0.01, 100, 0.07, 7.1084e-5)],
)
def test_ties_and_rounding_on_a_lattice(either, p, n, threshold, exact):
    assert_close(log_tails(bernoulli(p), threshold, n), exact)


@pytest.mark.parametrize("side", ["upper", "lower"])
def test_every_binomial_tail(either, side):
    k = np.arange(-1, 43)
    exact = stats.binom.logsf if side == "upper" else stats.binom.logcdf
    got = log_tails(bernoulli(0.3), k / 40, 40, side)
    # The error is Stirling's, 1/(12 j), where j is the distance in steps to the end of the support.
    steps = np.maximum(np.minimum(k - 1, 40 - k), 1)
    close = np.isclose(got, exact(k - 1, 40, 0.3), rtol=0, atol=1 / (12 * steps))
    assert close.all(), k[~close]


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e4, 1), (0, 1e-10)])
def test_shift_and_scale(either, shift, scale):
    lmgf = ldp.empirical_lmgf(np.array([-1, 0, 1, 2]) * scale + shift, span=scale)
    assert_close(log_tails(lmgf, 1.5 * scale + shift, 20), 2.31778e-5)
    np.testing.assert_allclose(ldp.rate(lmgf, 1.5 * scale + shift), 0.446149, atol=2e-6)


def test_not_rare(either):
    np.testing.assert_allclose(ldp.log_tail(normal(), -1.0, 100), -7.619853e-24, rtol=1e-4)
    assert ldp.error_exponent(normal(), -1.0) == 0
    constant = ldp.empirical_lmgf([3.0, 3.0, 3.0])
    thresholds = np.array([2.0, 3.0, 3.5])
    np.testing.assert_array_equal(log_tails(constant, thresholds, 10), [0, 0, -np.inf])
    np.testing.assert_array_equal(
        log_tails(constant, thresholds, 10, "lower"), [-np.inf, -np.inf, 0]
    )


def test_two_derivatives_far_out(either):
    tail = lambda g: ldp.log_tail(normal(), g, 100)  # noqa: E731
    got = [tail(1.0), *jax.jit(jax.value_and_grad(jax.grad(tail)))(1.0)]
    expected = [math.log(7.619853e-24), -100.98093, -99.05546]
    np.testing.assert_allclose(got, expected, rtol=1e-7 if either else 1e-4)


@pytest.mark.parametrize(
    ("method", "ratios"),
    [
        ("gaussian", (1.07, 2.05e-5)),
        ("bahadur_rao", (4.53, 1.056)),
        ("bahadur_rao_q", (1.07, 1.034)),
        ("lugannani_rice", (1.0, 1.0)),
        ("rstar", (1.0001, 1.0006)),
    ],
)
def test_each_formula(x64, method, ratios):
    thresholds = np.array([1.05, 2.5])
    got = np.array([ldp.log_tail(exponential(), g, 20, method=method) for g in thresholds])
    exact = stats.gamma.logsf(20 * thresholds, 20)
    assert_close(got - exact, ratios, rel=0.01)


def test_chernoff_is_a_bound(x64):
    thresholds = np.array([0.5, 2.5])
    got = ldp.log_tail(exponential(), thresholds, 20, method="chernoff")
    np.testing.assert_allclose(got, [0, -20 * (1.5 - math.log(2.5))])


@pytest.mark.parametrize("method", ["rstar", "lugannani_rice"])
def test_lower_tail_and_its_convergence(x64, method):
    n = np.array([5, 50, 500])
    got = np.array([ldp.log_tail(exponential(), 0.5, k, "lower", method) for k in n])
    error = np.abs(got - stats.gamma.logcdf(0.5 * n, n))
    assert error[0] < 5e-3
    assert np.all(error[1:] < error[:-1] / 5)


def test_beside_an_atom_at_the_edge(x64):
    got = log_tails(ldp.empirical_lmgf([-1.0, 0, 1, 2]), 2 - 1e-9, 10)
    assert_close(got, 4.0**-10)


def test_tails_are_monotone(x64):
    rng = np.random.default_rng(0)
    for _ in range(5):
        lmgf = ldp.empirical_lmgf(rng.gamma(rng.uniform(1, 5), size=100))
        thresholds = float(lmgf.mean) * np.linspace(0.5, 2, 200)
        upper = log_tails(lmgf, thresholds, 30)
        lower = log_tails(lmgf, thresholds, 30, "lower")
        assert np.all(np.diff(upper) < 0)
        np.testing.assert_allclose(np.logaddexp(upper, lower), 0, atol=1e-12)


@pytest.mark.parametrize("side", ["upper", "lower"])
def test_inverse(either, side):
    p = np.array([0.9, 0.5, 1e-3, 1e-12, 1e-30])
    inverse = stats.gamma.isf if side == "upper" else stats.gamma.ppf
    got = ldp.tail_threshold(exponential(), np.log(p), 30, side)
    np.testing.assert_allclose(got, inverse(p, 30) / 30, rtol=1e-4)


def test_inverse_on_a_lattice_and_past_the_edge(x64):
    p = np.array([1e-3, 1e-9, 1e-60])
    got = ldp.tail_threshold(bernoulli(0.1), np.log(p), 50)
    k = np.arange(52)
    expected = [k[stats.binom.sf(k - 1, 50, 0.1) <= level][0] / 50 for level in p]
    np.testing.assert_allclose(got, expected)


def test_gaussian_threshold_and_its_gradient(x64):
    def threshold(sigma):
        lmgf = ldp.analytic_lmgf(lambda t: (sigma * t) ** 2 / 2)
        return ldp.tail_threshold(lmgf, -1000.0, 100, method="gaussian")

    z = -special.ndtri_exp(-1000.0)
    np.testing.assert_allclose(jax.value_and_grad(threshold)(2.0), [z / 5, z / 10])


def test_a_scaled_lmgf_remembers_its_n(x64):
    statistics = stats.norm.ppf((np.arange(5000) + 0.5) / 5000) / 5
    lmgf = ldp.scaled_lmgf(statistics, 25)
    np.testing.assert_allclose(ldp.log_tail(lmgf, 0.2, 25), stats.norm.logsf(1), atol=0.01)
    with pytest.raises(ValueError, match="n = 25"):
        ldp.log_tail(lmgf, 0.2, 26)
    assert np.isnan(jax.jit(ldp.log_tail)(lmgf, 0.2, 26))


@pytest.mark.parametrize("bad", [{"n": 0}, {"side": "left"}, {"method": "magic"}])
def test_bad_arguments(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ldp.log_tail(normal(), **{"threshold": 1.0, "n": 10, **bad})


def test_the_other_side_and_another_type_of_span_compile_nothing(caplog):
    log_tails(ldp.empirical_lmgf([0, 1], span=1.0), 0.7, 10)
    with jax.log_compiles():
        found = log_tails(ldp.empirical_lmgf([0, 1], span=1), 0.1, 10, "lower")
    assert "Compiling" not in caplog.text
    assert_close(found, 2.0**-10)
