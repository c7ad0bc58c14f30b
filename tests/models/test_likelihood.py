import jax
import numpy as np
import pytest
from scipy import integrate, stats

import ldpjax as ldp
from ldpjax.models import IID, Bernoulli, Laplace, Normal

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(("family", "law"), [(Normal, stats.norm), (Laplace, stats.laplace)])
def test_closed_forms_against_direct_integration(family, law):
    x, tilts = np.linspace(-300, 300, 300_001), np.array([-0.5, 0.0, 0.3, 0.5, 1.0, 1.5])
    for scale in (1.0, 1.25):
        f0, f1 = law.logpdf(x, 0.5, 1), law.logpdf(x, -1, scale)
        exact = np.log([integrate.trapezoid(np.exp(t * f1 + (1 - t) * f0), x) for t in tilts])
        h0, h1 = ldp.llr(IID(family(0.5, 1), 3), IID(family(-1, scale), 3)).lmgfs()
        np.testing.assert_allclose(h0(tilts), 3 * exact, atol=1e-5)
        np.testing.assert_allclose(h1(tilts - 1), 3 * exact, atol=1e-5)
    assert not np.isfinite(h0(np.full(6, 8.0))).any()


def test_laplace_atoms_and_derivatives_in_the_shift():
    def divergence(d):
        return ldp.llr(Laplace(0, 1), Laplace(d, 1)).lmgfs()[1].mean

    slope, curvature = jax.jit(jax.value_and_grad(jax.grad(divergence)))(2.0)
    assert (slope, curvature) == pytest.approx((1 - np.exp(-2), np.exp(-2)))
    h0, h1 = ldp.llr(Laplace(0, 1), Laplace(2, 1)).lmgfs()
    np.testing.assert_allclose(h0.support, [-2, 2])
    np.testing.assert_allclose(h0.edge_log_mass, np.log(0.5) - np.array([0, 2]))
    np.testing.assert_allclose(h1.edge_log_mass, np.log(0.5) - np.array([2, 0]))


def test_a_known_target_gives_the_binomial_tail():
    null = np.array([0.0, 1.0, 0.3] + [0.1] * 50)
    h0, _ = ldp.llr(Bernoulli(null), Bernoulli(np.where(null == 0.1, 0.4, null))).lmgfs()
    threshold = 25 * np.log(0.4 / 0.1) + 25 * np.log(0.6 / 0.9)
    assert ldp.log_tail(h0, threshold, 1) == pytest.approx(stats.binom.logsf(24, 50, 0.1), abs=0.01)
    np.testing.assert_allclose(h0.edge_log_mass, 50 * np.log([0.9, 0.1]))


def test_refusals():
    with pytest.raises(ValueError, match="quadrature_lmgf"):
        ldp.llr(Normal(0, 1), Laplace(0, 1)).lmgfs()
    with pytest.raises(ValueError, match="infinite"):
        ldp.llr(Bernoulli(0.0), Bernoulli(0.5)).lmgfs()
