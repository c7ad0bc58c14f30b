import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ldpjax as ldp
from ldpjax.sampling.spaces import space_of

dist = pytest.importorskip("numpyro.distributions")
Z = np.array([-11.0, -3.0, -0.2, 0.7, 4.0, 11.0], np.float32)


@pytest.mark.parametrize(
    ("model", "reference"),
    [
        (lambda: ldp.models.Laplace(1.0, 2.0), stats.laplace(1, 2)),
        (lambda: dist.Exponential(2.0), stats.expon(0, 0.5)),
        (lambda: dist.Cauchy(0.0, 3.0), stats.cauchy(0, 3)),
    ],
)
def test_noise_maps_to_the_exact_quantiles_far_into_both_tails(model, reference):
    z = Z if reference.dist.name != "cauchy" else Z / 1.2
    x = np.asarray(jax.jit(space_of(ldp.models.IID(model(), len(z)), chains=True).decode)(z), float)
    log_tails = np.where(z > 0, reference.logsf(x), reference.logcdf(x))
    np.testing.assert_allclose(log_tails, stats.norm.logsf(np.abs(z)), atol=0.01)


def test_counts_map_to_the_exact_quantiles_for_each_parameter():
    rates = np.array([0.5, 2.0, 30.0, 2.0, 7.0, 100.0])
    counts = np.asarray(jax.jit(space_of(dist.Poisson(rates), chains=True).decode)(Z))
    for count, rate, z in zip(counts, rates, Z, strict=True):
        if z > 0:
            assert (
                stats.poisson.sf(count, rate)
                <= stats.norm.sf(z)
                < stats.poisson.sf(count - 1, rate)
            )
        else:
            assert count == stats.poisson.ppf(stats.norm.cdf(z), rate)


def test_the_valley_between_two_modes_keeps_its_own_small_mass():
    modes = dist.Normal(jnp.array([-6.0, 6.0]), 1.0)
    model = dist.MixtureSameFamily(dist.Categorical(jnp.array([0.5, 0.5])), modes)
    found = ldp.tilted_tail(jax.random.key(0), jnp.abs, model, 1.0, "lower")
    assert abs(found.log_p - stats.norm.logsf(5)) < 0.4


def test_logits_whose_probability_rounds_to_one():
    model = ldp.models.IID(dist.Bernoulli(logits=17.0), 10**9)
    found = ldp.tilted_tail(jax.random.key(0), ldp.MeanOf(lambda x: 1 - x), model, 80e-9)
    assert abs(found.log_p - stats.poisson.logsf(79, 1e9 * np.exp(-17))) < 0.4


def test_a_multivariate_normal_is_its_cholesky_factor():
    covariance = jnp.array([[4.0, 1.0], [1.0, 1.0]])
    space = space_of(dist.MultivariateNormal(jnp.zeros(2), covariance), chains=True)
    root = jax.jacobian(space.decode)(jnp.zeros(2))
    np.testing.assert_allclose(root @ root.T, covariance, rtol=1e-5)


def test_a_density_on_the_simplex():
    model = dist.Dirichlet(jnp.array([2.0, 3.0, 4.0]))
    found = ldp.tilted_tail(jax.random.key(0), lambda x: jnp.log(x[0] / (1 - x[0])), model, 3.0)
    assert abs(found.log_p - stats.beta.logsf(1 / (1 + np.exp(-3)), 2, 7)) < 0.35


def test_a_model_without_a_density_can_be_counted_but_not_tilted():
    class Dice:
        def sample(self, key, sample_shape=()):
            return jax.random.randint(key, (*sample_shape, 2), 1, 7)

    found = ldp.monte_carlo_tail(jax.random.key(0), jnp.sum, Dice(), 12, trials=50_000)
    assert found.p == pytest.approx(1 / 36, rel=0.1)
    with pytest.raises(ValueError, match="Simulator"):
        ldp.tilted_tail(jax.random.key(0), jnp.sum, Dice(), 12)
