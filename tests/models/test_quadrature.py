import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import ldpjax as ldp
from ldpjax.models import IID, Bernoulli, Laplace, Normal, Simulator

TILTS = np.array([-2.0, -0.3, 0.2, 0.4])
BINOMIAL = 3 * np.log1p(0.2 * np.expm1(TILTS))


@pytest.mark.parametrize(
    ("score", "model", "exact", "error"),
    [
        (jnp.square, Normal(0, 1), -np.log1p(-2 * TILTS) / 2, 1e-10),
        (jnp.abs, Laplace(0, 2), -np.log1p(-2 * TILTS), 1e-6),
        (lambda x: x > 1, Normal(0, 1), np.log1p(stats.norm.sf(1) * np.expm1(TILTS)), 1e-4),
        (lambda x: x @ x, Normal(0, 1, 2), -np.log1p(-2 * TILTS), 1e-8),
        (jnp.sum, Simulator(jnp.cumsum, 3), 14 * TILTS**2 / 2, 1e-3),
        (jnp.sum, Bernoulli([0.2, 0.2, 0.2, 0.0]), BINOMIAL, 1e-12),
        (lambda x: x, dist.Gamma(3.0, 1.0), -3 * np.log1p(-TILTS), 1e-8),
        (jnp.arctan, dist.Cauchy(0.0, 1.0), np.log(np.sinc(TILTS / 2 * 1j).real), 1e-8),
        (jnp.sum, IID(Normal(1, 1), 2), 2 * TILTS + TILTS**2, 1e-8),
    ],
    ids=["smooth", "kink", "jump", "plane", "simulator", "pixels", "numpyro", "cauchy", "iid"],
)
def test_exact_lmgfs(x64, score, model, exact, error):
    np.testing.assert_allclose(ldp.quadrature_lmgf(score, model)(TILTS), exact, atol=error)


def test_an_infinite_lmgf_is_never_given_as_finite():
    for score, model, limit in [(jnp.abs, Laplace(0, 2), 0.5), (jnp.exp, Normal(0, 1), 1e-6)]:
        assert 0.85 * limit - 1e-6 <= ldp.quadrature_lmgf(score, model).domain[1] <= limit
    found = ldp.saddlepoint(ldp.quadrature_lmgf(jnp.exp, Normal(0, 1)), np.array([3.0, 1e30]))
    np.testing.assert_array_equal(found.status, ldp.Status.OUTSIDE_TILTS)
    assert np.isnan(found.rate).all()


def test_a_flat_score_has_its_atom_and_nothing_beyond():
    lmgf = ldp.quadrature_lmgf(ldp.llr(Laplace(0, 1), Laplace(1, 1)), Laplace(0, 1))
    rates = ldp.rate(lmgf, np.array([1.0, 1.01]))
    np.testing.assert_allclose(rates, [1 + np.log(2), np.inf], rtol=1e-3)


def test_a_score_may_overflow_where_there_is_no_mass():
    # E cosh(3x) = exp(9/2). The tilt 10 would put its weight where cosh overflows in float32.
    with jax.enable_x64(False):
        lmgf = ldp.quadrature_lmgf(lambda x: jnp.log(jnp.cosh(3 * x)), Normal(0, 1))
        np.testing.assert_allclose(lmgf(np.array([1.0, 10.0])), [4.5, np.nan], rtol=1e-5)


def test_refusals():
    for score, model, message in [
        (jnp.sum, Normal(0, 1, 4), "at most 3 dimensions"),
        (jnp.sum, Bernoulli(np.full(17, 0.5)), "at most 16 pixels"),
        (jnp.sum, dist.Poisson(2.0), "continuous density"),
        (jnp.log, Normal(0, 1), "must be finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            ldp.quadrature_lmgf(score, model)


def test_a_new_score_compiles_only_its_own_values(caplog):
    ldp.quadrature_lmgf(jnp.exp, Normal(0, 1))
    with jax.log_compiles():
        ldp.quadrature_lmgf(jnp.sin, Normal(0, 1))
    assert caplog.text.count("Compiling") == 1
