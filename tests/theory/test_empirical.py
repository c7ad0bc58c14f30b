import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import ldpjax as ldp


def direct(scores, tilts):
    """Thresholds and their rates from the full sum, which needs no solver."""
    weights = special.softmax(np.outer(tilts, scores), axis=1)
    log_weights = special.log_softmax(np.outer(tilts, scores), axis=1)
    return weights @ scores, np.sum(weights * log_weights, axis=1) + np.log(scores.size)


@pytest.mark.parametrize("wide", [True, False])
def test_zero_weights(wide):
    with jax.enable_x64(wide):
        scores, log_weights = jnp.array([0.0, 1, 500]), jnp.log(jnp.array([1.0, 1, 0]))
        lmgf = ldp.empirical_lmgf(scores, log_weights)
        got = jax.jit(lambda f, t: [f(t), *jax.value_and_grad(jax.grad(f))(t)])(lmgf, 1.0)
        np.testing.assert_allclose(got, [0.6201145, 0.7310586, 0.1966119], rtol=1e-6)
        slopes = jax.jit(jax.grad(lambda *a: ldp.empirical_lmgf(*a)(1.0), (0, 1)))
        grads = slopes(scores, log_weights)
        expected = [[0.2689414, 0.7310586, 0], [-0.2310586, 0.2310586, 0]]
        np.testing.assert_allclose(grads, expected, rtol=1e-5)


@pytest.mark.parametrize("wide", [True, False])
def test_skewed_tilts(wide):
    with jax.enable_x64(wide):
        lmgf, tilts = ldp.analytic_lmgf(lambda t: -jnp.log1p(-t)), np.array([0.8, -2])
        np.testing.assert_allclose(lmgf(tilts), [1.609438, -1.098612], rtol=1e-6)
        np.testing.assert_allclose(lmgf.derivative(tilts), [5, 1 / 3], rtol=1e-6)


def test_digits_survive_large_tilts_and_tiny_ones():
    lmgf = ldp.empirical_lmgf([1e4, 1e4 + 1])
    np.testing.assert_allclose(lmgf.derivative(20.0, 2), np.exp(-20), rtol=1e-4)
    np.testing.assert_allclose(ldp.empirical_lmgf([-1, 1])(1e-3), 5e-7, rtol=1e-3)


SAMPLES = {
    "normal": lambda rng, m: rng.normal(size=m),
    "outlier": lambda rng, m: np.append(rng.normal(size=m - 1), 1e9),
    "uniform": lambda rng, m: rng.uniform(size=m),
    "lognormal": lambda rng, m: rng.lognormal(size=m),
    "lattice": lambda rng, m: rng.poisson(3.0, size=m).astype(float),
    "saturated": lambda rng, m: special.expit(20 * rng.normal(size=m)),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_compression_keeps_the_rate(x64, name):
    scores = SAMPLES[name](np.random.default_rng(0), 200_000)
    tilts = np.array([-30, -3, -1, -0.3, 0.3, 1, 3, 10])
    tilts = np.where(tilts > 0, tilts * min(1, 10 / scores.max()), np.maximum(tilts, -10))
    thresholds, rates = direct(scores, tilts)
    np.testing.assert_allclose(ldp.rate(ldp.empirical_lmgf(scores), thresholds), rates, rtol=1e-9)


def test_compression_in_float32_and_at_the_edges():
    scores = np.random.default_rng(0).normal(size=200_000).astype(np.float32)
    thresholds, rates = direct(scores.astype(float), np.array([-3, -1, 0.5, 2]))
    lmgf = ldp.empirical_lmgf(scores)
    np.testing.assert_allclose(ldp.rate(lmgf, thresholds), rates, rtol=2e-5)
    ends = ldp.rate(lmgf, np.array([scores.min(), scores.max()]))
    np.testing.assert_allclose(ends, np.log(scores.size), rtol=1e-6)
    constant = ldp.empirical_lmgf(np.full(200_000, 3.0))
    np.testing.assert_array_equal(
        ldp.rate(constant, np.array([2.0, 3, 4, 5])), [np.inf, 0, np.inf, np.inf]
    )


def test_compression_is_differentiable_twice(x64):
    scores = np.random.default_rng(0).normal(size=50_000)
    (threshold,), _ = direct(scores, np.array([1.5]))
    rate = lambda s: ldp.rate(ldp.empirical_lmgf(s), threshold)  # noqa: E731
    weights = special.softmax(1.5 * scores)
    np.testing.assert_allclose(jax.jit(jax.grad(rate))(scores), -1.5 * weights, rtol=1e-5)
    curvature = jax.jit(jax.grad(jax.grad(lambda shift: rate(scores + shift))))(0.0)
    np.testing.assert_allclose(curvature, 1 / (weights @ (scores - threshold) ** 2), rtol=1e-5)


def test_a_new_sample_size_compiles_nothing(caplog):
    rng = np.random.default_rng(0)
    ldp.rate(ldp.empirical_lmgf(rng.normal(size=700)), 0.5)
    with jax.log_compiles():
        ldp.rate(ldp.empirical_lmgf(rng.normal(size=900)), 0.7)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    "arguments",
    [
        ([],),
        ([[1.0, 2.0]],),
        ([1.0, np.nan],),
        ([1.0, np.inf],),
        (np.append(np.ones(200_000), np.nan),),
        ([1.0, 2.0], [0.0]),
        ([1.0, 2.0], [-np.inf, -np.inf]),
        ([1.0, 2.0], None, -1.0),
    ],
)
def test_bad_input(arguments):
    with pytest.raises(ValueError, match=r"scores|shapes|log_weights|span"):
        ldp.empirical_lmgf(*arguments)


def test_concrete_scores_show_their_lattice(x64):
    scores = np.repeat([1.0, 0.0], [100, 900])
    found = ldp.log_tail(ldp.empirical_lmgf(scores), 0.5, 50)
    assert found == pytest.approx(np.log(1.015e-12), abs=0.01)
    assert ldp.empirical_lmgf(scores, span=0).span == 0
    assert ldp.empirical_lmgf(np.linspace(0, 1, 1000).round(3)).span == 0
