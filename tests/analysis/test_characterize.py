import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import stats

import ldpjax as ldp
from ldpjax.models import Normal

RNG = np.random.default_rng(0)
X0, X1 = RNG.normal(0, 1, (50_000, 2)), RNG.normal(0.5, 1, (50_000, 2))


def test_characterize_covers_the_exact_tail_and_passes_options_on():
    exact = stats.norm.logsf(0.5 * (100 / 2) ** 0.5)
    alarm = ldp.characterize(jnp.sum, X0, iter(np.array_split(X1, 3))).false_alarm(100, 0.5)
    assert alarm.ok
    assert alarm.log_lower < exact < alarm.log_upper < alarm.log_lower + 2
    groups = np.arange(50_000) % 2
    flipped = ldp.characterize(lambda x: -x.sum(), X0, X1, lower_is_h1=True, groups1=groups)
    assert flipped.false_alarm(100, -0.5).log_p == pytest.approx(alarm.log_p)


def test_efficiency_of_ignoring_features():
    h0, h1 = Normal(0, 1, shape=5), Normal(0.4, 1, shape=5)
    found = ldp.efficiency(lambda x: x[:3].sum(), h0, h1, key=jax.random.key(0))
    assert found.status == ldp.Status.OK
    assert found[:4] == pytest.approx((0.6, 0.6, 0.1, 0.4), rel=0.03)


@pytest.mark.parametrize("key", [None, jax.random.key(0)])
def test_a_detector_worse_than_chance_has_no_exponent(key):
    found = ldp.efficiency(lambda x: -x, Normal(0, 1), Normal(1, 1), key=key)
    assert found[:4] == pytest.approx((0, 0, 0.125, 0.5), abs=0.01)
    assert found.status == ldp.Status.OK


def test_efficiency_by_quadrature():
    h0, h1 = Normal(-0.5, 1), Normal(0.5, 1)
    p = stats.norm.cdf(0.5)
    exact = -4 * np.log(4 * p * (1 - p)), 2 * (2 * p - 1) * np.log(p / (1 - p)), 0.125, 0.5
    # A jump moves p by up to 1e-4, and the exponents go as (p − ½)².
    assert ldp.efficiency(jnp.sign, h0, h1)[:4] == pytest.approx(exact, rel=2.2e-4 / (p - 0.5))
    heavy = ldp.efficiency(lambda x: x**3, h0, h1)
    assert np.isnan(heavy.chernoff)
    assert heavy.status == ldp.Status.OUTSIDE_TILTS


@pytest.fixture(scope="module")
def mixture():
    """The exact LLRs of N(½, 1) and N(3/2, 1) against N(0, 1)."""
    net, thetas = ldp.detectors.Mixture(1, 2, (), rngs=nnx.Rngs(0)), np.array([0.5, 1.5])
    net.networks.layers[0].kernel[...] = thetas.reshape(2, 1, 1)
    net.networks.layers[0].bias[...] = -(thetas[:, None] ** 2) / 2
    return net


def test_a_mixture_gets_the_corrected_rates(mixture):
    z = X0[:, 0]
    rates = ldp.characterize_mixture(mixture, z, [z + 0.5, z + 1.5], [0.0, 0.6, 8.0])
    alarm, miss = rates.sel(null=0, threshold=0.6), rates.sel(theta=1, threshold=0.0)
    assert alarm.false_alarm_lower < 0.66125 < alarm.false_alarm_upper < 0.7
    assert 0.7 < miss.miss_lower < 0.78125 < miss.miss_upper
    assert rates.miss_exponent.sel(theta=0, threshold=0.6) == 0
    far = rates.sel(null=0, threshold=8.0)
    assert np.isnan(far.false_alarm_exponent)
    assert far.false_alarm_status == "BEYOND_DATA"
    np.testing.assert_allclose(rates.margin, [[0, 0.5], [0.5, 0]], atol=0.02)
    assert rates.dominant.all()


def test_a_mixture_withholds_what_its_data_do_not_support(mixture):
    z = X0[:, 0]
    rates = ldp.characterize_mixture(
        mixture, z + np.roll(z, 1), [z + 1.5, z + 1.5], [0.0, 0.3, 0.6]
    )
    assert (rates.false_alarm_status == "DEPENDENT_ROWS").all()
    np.testing.assert_array_equal(rates.dominant, [False, True])
    with pytest.raises(ValueError, match="characterize_mixture"):
        ldp.characterize(mixture, z, z + 1)
    with pytest.raises(ValueError, match="list of 2 data sets"):
        ldp.characterize_mixture(mixture, z, z + 1)
