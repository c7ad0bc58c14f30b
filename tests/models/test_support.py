"""NumPyro distributions keep their true support under jit, however they were put together."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import TransformedDistribution as Transformed
from numpyro.distributions import constraints
from numpyro.distributions import transforms as tr
from scipy import stats

import ldpjax as ldp
from ldpjax.models.foreign import confined


def shifted(base, loc=2.0, scale=3.0):
    return Transformed(base, tr.AffineTransform(loc, scale))


def halves(*parts):
    return dist.MixtureGeneral(dist.Categorical(jnp.array([0.5, 0.5])), list(parts))


class Own(dist.Distribution):
    """Its log_prob never checks its argument."""

    support = constraints.unit_interval

    def sample(self, key, sample_shape=()):
        return jax.random.uniform(key, sample_shape)

    def log_prob(self, value):
        return jnp.zeros_like(value)


def unit():
    return dist.Uniform(0.0, 1.0)


# Each with the same law in SciPy.
LAWS = {
    "affine": (lambda: shifted(unit()), stats.uniform(2, 3)),
    "reflected": (lambda: shifted(dist.Exponential(1.0), 1.0, -1.0), stats.weibull_max(1, 1)),
    "reflected, with a domain": (
        lambda: Transformed(
            dist.Exponential(1.0), tr.AffineTransform(1.0, -1.0, constraints.positive)
        ),
        stats.weibull_max(1, 1),
    ),
    "chain": (
        lambda: Transformed(
            unit(), tr.ComposeTransform([tr.AffineTransform(0.0, 2.0), tr.ExpTransform()])
        ),
        stats.loguniform(1, np.e**2),
    ),
    "root": (lambda: Transformed(unit(), tr.PowerTransform(0.5)), stats.beta(2, 1)),
    "log": (lambda: Transformed(unit(), tr.ExpTransform().inv), stats.weibull_max(1)),
    "half normal": (lambda: shifted(dist.HalfNormal(1.0)), stats.halfnorm(2, 3)),
    "truncated": (
        lambda: shifted(dist.TruncatedNormal(low=-1.0, high=0.5)),
        stats.truncnorm(-1, 0.5, 2, 3),
    ),
    "named": (lambda: shifted(dist.Pareto(1.0, 3.0), 1.0, 1.0), stats.pareto(3, 1)),
    "Levy": (lambda: shifted(dist.Levy(1.0, 2.0), 1.0, 1.0), stats.levy(2, 2)),
    "heavy": (lambda: shifted(dist.Cauchy(0.0, 1.0)), stats.cauchy(2, 3)),
    "folded": (lambda: dist.FoldedDistribution(dist.Uniform(-2.0, 2.0)), stats.uniform(0, 2)),
    "abs": (lambda: Transformed(dist.Normal(1.0, 1.0), tr.AbsTransform()), stats.foldnorm(1)),
    "masked": (lambda: shifted(shifted(unit(), 0.0, 1.0).mask(False)), stats.uniform(2, 3)),
    "mixture": (lambda: halves(unit(), dist.Uniform(1.0, 2.0)), stats.uniform(0, 2)),
    "family": (
        lambda: dist.MixtureSameFamily(
            dist.Categorical(jnp.array([0.5, 0.5])), shifted(unit(), jnp.array([0.0, 1.0]), 1.0)
        ),
        stats.uniform(0, 2),
    ),
    "own": (lambda: shifted(Own()), stats.uniform(2, 3)),
}


@pytest.mark.parametrize("name", LAWS)
def test_densities_under_jit(name, x64):
    make, law = LAWS[name]
    x = np.linspace(-9, 9, 38)
    found = jax.jit(lambda model: model.log_prob(x))(confined(make()))
    np.testing.assert_allclose(found, law.logpdf(x), atol=1e-6)


@pytest.mark.parametrize("name", ["affine", "reflected", "half normal", "heavy", "abs", "mixture"])
def test_quadrature(name, x64):
    make, law = LAWS[name]
    exact = np.log(law.expect(lambda x: np.exp(2 * np.arctan(x))))
    assert ldp.quadrature_lmgf(jnp.arctan, make())(2.0) == pytest.approx(exact, abs=1e-5)


def test_quadrature_of_vectors(x64):
    one = np.log((np.exp(5) - np.exp(2)) / 3)
    for model in (shifted(unit()).expand([2]).to_event(1), ldp.models.IID(shifted(unit()), 2)):
        assert ldp.quadrature_lmgf(jnp.sum, model)(1.0) == pytest.approx(2 * one, abs=1e-6)


def test_a_gradient_moves_the_ends_of_the_support(x64):
    def mean(scale, base):
        return ldp.quadrature_lmgf(lambda x: x, shifted(base, 2.0, scale)).mean

    assert jax.grad(mean)(3.0, unit()) == pytest.approx(0.5)
    assert jax.grad(mean)(-3.0, dist.Exponential(0.5)) == pytest.approx(2.0)
    assert jax.grad(mean)(3.0, dist.Normal(1.0, 1.0)) == pytest.approx(1.0)


def test_a_transformed_simplex_stays_on_its_plane():
    model = confined(shifted(dist.Dirichlet(jnp.ones(3)), 1.0, 2.0))
    x = jax.jit(lambda m: dist.biject_to(m.support)(jnp.array([-4.0, 3.0])))(model)
    assert x.sum() == pytest.approx(5.0)
    assert x.min() > 1


def test_an_llr_is_infinite_where_one_model_has_no_mass():
    score = ldp.llr(shifted(unit()), ldp.models.Normal(0, 1))
    found = jax.jit(lambda f: f(jnp.array([1.0, 3.0])))(score)
    np.testing.assert_allclose(found, [np.inf, stats.norm.logpdf(3) + np.log(3)], rtol=1e-6)


@pytest.mark.parametrize(
    "make", [lambda: shifted(dist.Poisson(2.0), 0.0, 0.5), lambda: shifted(dist.Delta(1.0))]
)
def test_a_log_prob_that_is_no_density_is_refused(make):
    with pytest.raises(ValueError, match="continuous density"):
        ldp.quadrature_lmgf(jnp.arctan, make())
