import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import ldpjax as ldp
from ldpjax.models import IID, Bernoulli, Laplace, Normal, Simulator, draw_of, pure_model

KEY = jax.random.key(0)
draw = jax.jit(lambda model: model.sample(KEY, (4000,)))


@pytest.mark.parametrize(
    ("model", "law"), [(Normal(1, 2), stats.norm(1, 2)), (Laplace(1, 2), stats.laplace(1, 2))]
)
def test_continuous_laws(model, law):
    x = np.asarray(draw(model))
    assert stats.kstest(x, law.cdf).pvalue > 0.01
    np.testing.assert_allclose(model.log_prob(x), law.logpdf(x), rtol=1e-5)
    slope = jax.grad(lambda m: draw(m).mean())(model)
    assert (slope.loc, slope.scale) == pytest.approx((1, (x.mean() - 1) / 2), abs=1e-4)


def test_bernoulli_with_certain_pixels():
    model = Bernoulli([0.0, 0.3, 1.0])
    np.testing.assert_allclose(draw(model).mean(0), [0, 0.3, 1], rtol=4 * 0.0242)
    np.testing.assert_allclose(model.log_prob(np.array([0, 1, 1])), np.log([1, 0.3, 1]), rtol=1e-6)
    np.testing.assert_allclose(model.log_prob(np.array([1, 2, 0])), -np.inf)
    slope = jax.grad(lambda m: m.log_prob(np.array([0, 1, 1])).sum())(model).probs
    np.testing.assert_allclose(slope, [-1, 1 / 0.3, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (Normal(0, 1), ()),
        (Normal([0, 1], 1, shape=(3, 1)), (3, 2)),
        (Simulator(jnp.cumsum, 4), (4,)),
        (dist.Gamma(2.0), ()),
        (dist.MultivariateNormal(np.zeros(2), np.eye(2)), (2,)),
    ],
)
def test_shapes_of_iid_draws(model, shape):
    assert draw_of(model).shape == shape
    assert jax.eval_shape(draw, pure_model(IID(model, 5))).shape == (4000, 5, *shape)


def test_a_simulator_follows_what_it_reads():
    gain = [jnp.array(1.0)]
    model = Simulator(lambda z: gain[0] * z, ())
    before = draw(pure_model(model))
    gain[0] = jnp.array(2.0)
    np.testing.assert_allclose(draw(pure_model(model)), 2 * before, rtol=1e-6)


def test_llr_sums_over_one_draw():
    x = np.array([[0.0, 1.0], [2.0, 3.0]])
    for null in (Normal(0, 1, shape=2), dist.MultivariateNormal(np.zeros(2), np.eye(2))):
        score = ldp.llr(null, IID(Normal(1, 1), 2))
        np.testing.assert_allclose(jax.jit(lambda f: f(x))(score), [0, 4], atol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Normal(0, 0), "scale must be positive"),
        (lambda: Laplace(np.nan, 1), "loc must be finite"),
        (lambda: Normal(0, 1, shape=(1.5,)), "whole numbers"),
        (lambda: Normal([0, 1], 1, shape=3), "broadcast"),
        (lambda: Bernoulli([0.5, 1.1]), "between 0 and 1"),
        (lambda: IID(Normal(0, 1), 0), "n must be"),
        (lambda: IID(np.zeros(3), 2), "a model needs"),
        (lambda: ldp.llr(Normal(0, 1), Simulator(abs, ())), "log_prob"),
        (lambda: ldp.llr(Normal(0, 1), Normal(0, 1, shape=2)), "draw shapes"),
        (lambda: ldp.llr(Normal(0, 1, 1), Normal(1, 1, 1))(np.ones(5)), "x of shape"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()
