import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import ldpjax as ldp
from ldpjax.models import IID, Bernoulli, ComplexNormal, Laplace, Normal, Product, Simulator

Z = np.array([-9.0, -7.03, -2.0, 0.0, 0.4, 7.03, 9.0])  # Q(7.03) is 1e-12.
LOG_TAIL = stats.norm.logsf(abs(Z))


def draws_and_log_probs(marginals):
    def both(model, z):
        x = jax.vmap(model)(z)
        return x, model.log_prob(x)

    z = np.repeat(Z[:, None], len(marginals), 1)
    return (np.asarray(y, float).T for y in jax.jit(both)(Product(marginals), z))


def test_far_tails_of_continuous_marginals():
    laws = [stats.gamma(0.8), stats.cauchy(), stats.weibull_max(2), stats.levy()]
    others = [(Laplace(1, 2), stats.laplace(1, 2)), (dist.LogNormal(0.0, 2.0), stats.lognorm(2))]
    pairs = [(law, law) for law in laws] + others
    for (_, law), x, log_prob in zip(
        pairs, *draws_and_log_probs([p[0] for p in pairs]), strict=True
    ):
        assert np.where(Z < 0, law.logcdf(x), law.logsf(x)) == pytest.approx(LOG_TAIL, abs=0.01)
        assert log_prob == pytest.approx(law.logpdf(x), abs=0.01)


def test_a_tail_that_scipy_itself_loses():
    class Exponential(stats.rv_continuous):
        def _pdf(self, x):
            return np.exp(-x)

        def _cdf(self, x):
            return -np.expm1(-x)

    x = Product([Exponential(a=0)()])(jnp.array([12.0]))
    assert -x[0] == pytest.approx(stats.norm.logsf(12), abs=0.02)


def test_far_tails_of_discrete_marginals():
    listed = stats.rv_discrete(values=([-1, 0.5, 7], [0.5, 0.5 - 2**-42, 2**-42]))
    laws = [stats.poisson(3), stats.binom(50, 0.1), stats.geom(1e-3), listed]
    pairs = [(law, law) for law in laws] + [(Bernoulli(1e-15), stats.bernoulli(1e-15))]
    for (_, law), x, log_prob in zip(
        pairs, *draws_and_log_probs([p[0] for p in pairs]), strict=True
    ):
        with np.errstate(divide="ignore"):
            at, before = (np.where(Z < 0, law.logcdf(k), -law.logsf(k)) for k in (x, x - 0.25))
        wanted = np.where(Z < 0, LOG_TAIL, -LOG_TAIL)
        assert np.all((before <= wanted + 1e-5) & (wanted <= at + 1e-5))
        assert log_prob == pytest.approx(law.logpmf(x), abs=1e-4)
    outside = Product([stats.poisson(3), stats.poisson(3), stats.expon()])
    assert np.isneginf(jax.jit(outside.log_prob)(jnp.array([-1, 0.5, -1]))).all()


def test_a_traced_numpyro_parameter():
    def draw(rate):
        return Product([dist.Exponential(rate)])(jnp.array([7.03]))[0]

    exact = -stats.norm.logsf(7.03)
    found = jax.jit(lambda rate: jax.jvp(draw, (rate,), (1.0,)))(2.0)
    assert found == pytest.approx((exact / 2, -exact / 4), rel=0.01)


COVARIANCE = np.array([[2, 0.5 + 1j], [0.5 - 1j, 1]])


def test_complex_normal_moments_and_density():
    loc = np.array([1j, 2])
    model = ComplexNormal(loc, COVARIANCE)
    # The map is linear, so its values at the unit vectors give the exact moments.
    root = np.asarray(jax.jit(jax.vmap(model))(np.eye(4).reshape(4, 2, 2))).T - loc[:, None]
    assert root @ root.conj().T == pytest.approx(COVARIANCE, abs=1e-5)
    assert root @ root.T == pytest.approx(0, abs=1e-5)
    x = np.array([0.3 - 1j, 1 + 1j])
    form = (x - loc).conj() @ np.linalg.solve(COVARIANCE, x - loc)
    exact = -form.real - np.linalg.slogdet(np.pi * COVARIANCE)[1]
    assert jax.jit(model.log_prob)(x).sum() == pytest.approx(exact, rel=1e-5)
    powers = ComplexNormal(0, [1, 4]).log_prob(x)
    assert powers == pytest.approx(-(abs(x) ** 2) / [1, 4] - np.log(np.pi * np.array([1, 4])))
    steady = ComplexNormal(0, np.ones((2, 2)))
    assert not hasattr(steady, "log_prob") and (
        steady.root @ steady.root.conj().T
    ) == pytest.approx(1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ComplexNormal(0, [[1, 2], [2, 1]]), "negative eigenvalue"),
        (lambda: ComplexNormal(0, [[1, 0.5j], [0.5j, 1]]), "Hermitian"),
        (lambda: ComplexNormal(0, [1, -1]), "positive"),
        (lambda: ComplexNormal(np.nan, 1), "finite"),
        (lambda: Product([]), "one marginal or more"),
        (lambda: Product([3]), "a marginal must be"),
        (lambda: Product([stats.gamma]), "its parameters"),
        (lambda: Product([stats.gamma(-1)]), "not valid"),
        (lambda: Product([stats.norm([0, 1])]), "single parameters"),
        (lambda: Product([stats.rv_histogram(([1, 0, 2], [0, 1, 2, 3]))]), "gaps"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()


class Own:
    def __init__(self, loc):
        self.loc = loc

    def sample(self, key, sample_shape=()):
        return self.loc + jax.random.uniform(key, sample_shape)


@pytest.mark.parametrize(
    "build",
    [
        lambda a: IID(Normal(a, a), 2),
        lambda a: Simulator(lambda z: a * z, 2),
        lambda a: ldp.models.RandomTargets(8, a / 2, a, sizes=(a + 2, 9)),
        lambda a: ComplexNormal(1j * a, [[1, a], [a, 1]]),
        lambda a: Product([Laplace(a, 1), Bernoulli(a), stats.expon(), ComplexNormal(0, a)]),
        Own,
    ],
)
def test_traced_parameters_become_leaves(build):
    def total(model):
        return abs(model.sample(jax.random.key(0), (2,))).sum()

    def traced(a):
        leaves, structure = jax.tree.flatten(ldp.models.pure_model(build(a)))
        # Given its leaves as arguments, it reads no other tracer.
        closed = jax.make_jaxpr(lambda x: total(structure.unflatten(x)))(leaves)
        assert not any(isinstance(c, jax.core.Tracer) for c in closed.consts)
        return total(structure.unflatten(leaves))

    assert jax.eval_shape(jax.vmap(jax.grad(traced)), jnp.ones(3)).shape == (3,)
