import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ldpjax as ldp
from ldpjax.models import Bernoulli, Normal, Simulator

KEY = jax.random.key(0)
LEVELS = (1e-6, 1e-12)


def hazard(x):
    return np.exp(stats.norm.logpdf(x) - stats.norm.logsf(x))


def near(found, exact):
    return np.linalg.norm(np.asarray(found) - exact) < 0.1 * np.linalg.norm(exact)


@pytest.mark.parametrize("level", LEVELS)
def test_a_linear_statistic_in_its_weights_threshold_and_model(level):
    w = np.linspace(-1, 2, 16, dtype=np.float32)
    length, u = np.linalg.norm(w), stats.norm.isf(level)

    def log_p(w, threshold, mean, scale):
        return ldp.tilted_log_tail(KEY, lambda x: w @ x, Normal(mean, scale, 16), threshold)

    value, slopes = jax.value_and_grad(log_p, (0, 1, 2, 3))(w, u * length, 0.0, 1.0)
    assert abs(value - np.log(level)) < 0.1
    exact = u * w / length**2, -1 / length, w.sum() / length, u
    assert all(near(a, hazard(u) * b) for a, b in zip(slopes, exact, strict=True)), slopes


@pytest.mark.parametrize("level", LEVELS)
def test_a_maximum(level):
    u = stats.norm.isf(level / 16)
    slope = jax.grad(lambda mean: ldp.tilted_log_tail(KEY, jnp.max, Normal(mean, 1.0, 16), u))(0.0)
    assert near(slope, hazard(u))


def test_a_common_event():
    def log_p(threshold, key):
        return ldp.tilted_log_tail(key, jnp.max, Normal(0.0, 1.0, 16), threshold)

    for u in (2.0, 1.5):  # Probabilities of 0.31 and 0.67.
        slopes = [jax.grad(log_p)(u, key) for key in jax.random.split(KEY, 10)]
        below = stats.norm.cdf(u)
        assert near(np.mean(slopes), -16 * stats.norm.pdf(u) * below**15 / (1 - below**16))


@pytest.mark.parametrize("level", LEVELS)
def test_an_energy_detector_behind_a_simulator(level):
    threshold = stats.chi2.isf(level, 20)

    def log_p(gain, threshold):
        model = Simulator(lambda z: gain * z, 20)
        return ldp.tilted_log_tail(KEY, lambda x: x @ x, model, threshold)

    rate = stats.chi2.pdf(threshold, 20) / level
    slopes = jax.grad(log_p, (0, 1))(1.0, threshold)
    assert near(slopes[0], 2 * threshold * rate) and near(slopes[1], -rate), slopes


@pytest.mark.parametrize("lit", [27, 36])
def test_a_count_of_pixels(lit):
    def log_p(chance, threshold):
        return ldp.tilted_log_tail(KEY, jnp.sum, Bernoulli(jnp.full(100, chance)), threshold)

    exact = 100 * stats.binom.pmf(lit - 1, 99, 0.1) / stats.binom.sf(lit - 1, 100, 0.1)
    slopes = jax.grad(log_p, (0, 1))(0.1, lit - 0.5)
    assert near(slopes[0], exact)
    assert slopes[1] == 0


def test_a_jump_takes_the_score_function_or_is_withheld():
    def log_p(mean, gate):
        return ldp.tilted_log_tail(KEY, lambda x: x[0] + 3 * (x[1] > gate), Normal(mean, 1.0), 8.0)

    slopes = jax.grad(log_p, (0, 1))(jnp.zeros(2), 0.0)
    np.testing.assert_allclose(slopes[0], [hazard(5.0), hazard(0.0)], rtol=0.1)
    assert np.isnan(slopes[1])


def test_a_statistic_that_ignores_the_scale_of_the_noise():
    def log_p(threshold, key):
        student = Normal(0.0, 1.0, 33)
        return ldp.tilted_log_tail(
            key, lambda z: z[0] / jnp.mean(z[1:] ** 2) ** 0.5, student, threshold
        )

    for key in jax.random.split(KEY, 4):
        assert near(jax.grad(log_p)(5.0, key), -stats.t.pdf(5, 32) / stats.t.sf(5, 32))


def test_the_miss_at_a_fixed_level_follows_its_threshold():
    w, signal = np.linspace(-1, 2, 16, dtype=np.float32), np.full(16, 4.0)

    def exact(w, alpha):
        return jax.scipy.special.log_ndtr(
            -jax.scipy.special.ndtri(alpha) - w @ signal / jnp.linalg.norm(w)
        )

    def log_miss(w, alpha):
        return ldp.tilted_log_miss(
            KEY, lambda x: w @ x, Normal(0.0, 1.0, 16), Normal(signal, 1.0), alpha
        )

    (value, slopes), (true, exact) = (
        jax.value_and_grad(f, (0, 1))(w, 1e-6) for f in (log_miss, exact)
    )
    assert abs(value - true) < 0.15
    assert near(slopes[0], exact[0]) and near(slopes[1], exact[1]), (slopes, exact)


def test_the_miss_on_a_lattice_takes_the_first_count_that_holds_the_level():
    h0, h1 = (Bernoulli(np.full(100, chance)) for chance in (0.01, 0.3))
    assert stats.binom.sf(8, 100, 0.01) < 1.5e-6 < 6e-6 < stats.binom.sf(7, 100, 0.01)
    for alpha in np.geomspace(1.5e-6, 6e-6, 6):
        found = ldp.tilted_log_miss(KEY, jnp.sum, h0, h1, alpha)
        assert abs(found - stats.binom.logcdf(8, 100, 0.3)) < 0.4


def test_a_vmap_over_64_signals_is_traced_once_and_withholds_one_lane_alone():
    traces = []

    @jax.jit
    @jax.vmap
    @jax.value_and_grad
    def log_p(mean):
        traces.append(1)
        return ldp.tilted_log_tail(KEY, lambda x: x[0], Normal(mean, 1.0, 2), 0.0, "lower")

    means = np.append(np.linspace(2, 7, 63), np.nan)
    log_p(means + 1)
    values, slopes = log_p(means)
    assert len(traces) == 1
    np.testing.assert_allclose(values, stats.norm.logsf(means), atol=0.1)
    np.testing.assert_allclose(slopes, -hazard(means), rtol=0.1)


def test_what_cannot_be_traced_names_what_can():
    model = Normal(0.0, 1.0, 16)
    with pytest.raises(ValueError, match="tilted_log_tail"):
        jax.grad(lambda x: ldp.tilted_tail(KEY, jnp.max, model, x).log_p)(5.0)
    with pytest.raises(ValueError, match="tilted_log_tail"):
        jax.jit(lambda: ldp.tilted_threshold(KEY, jnp.max, model, 1e-6).threshold)()
    with pytest.raises(ValueError, match="first derivatives only"):
        jax.hessian(lambda x: ldp.tilted_log_tail(KEY, jnp.max, model, x))(5.0)


def test_samples_are_distinct_errors_with_the_right_law():
    found = ldp.tilted_samples(KEY, jnp.max, Normal(0.0, 1.0, 16), 6.0, count=5000)
    top, weights = np.asarray(found.samples).max(axis=1), np.exp(found.log_weights)
    assert found.samples.shape == (5000, 16) and top.min() >= 6 - 1e-5
    assert len(np.unique(found.samples, axis=0)) == 5000
    assert weights.sum() == pytest.approx(1)
    assert weights @ top == pytest.approx(hazard(6.0), abs=0.015)
    np.testing.assert_allclose(
        np.bincount(found.samples.argmax(axis=1), weights), 1 / 16, atol=0.025
    )
    assert abs(found.estimate.log_p - np.log(16 * stats.norm.sf(6))) < 0.2
