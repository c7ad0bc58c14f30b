"""Training on the true miss at a small α, against normal and gamma tails."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.tree_util import Partial
from scipy import special, stats

import ldpjax as ldp
from ldpjax.detectors import objectives
from ldpjax.detectors.data import Examples
from ldpjax.detectors.rare import StratifiedLogMiss
from ldpjax.detectors.tails import Tail
from ldpjax.models import Normal, Simulator

KEY = jax.random.key(0)


class OnlyDraws:
    def __init__(self, model):
        self.sample = model.sample


def linear(weights, x):
    return x @ weights


def exact_log_miss(weights, mean, scale, n, alpha):
    """Of the mean of n linear scores, for N(0, I) against N(mean, diag(scale²))."""
    gap = stats.norm.isf(alpha) * np.linalg.norm(weights, axis=-1) - n**0.5 * (weights @ mean)
    return stats.norm.logcdf(gap / np.linalg.norm(weights * scale, axis=-1))


@pytest.mark.parametrize("shift", [6.0, 12.0])
def test_the_loss_and_its_slopes_are_those_of_the_normal_miss(shift):
    edges = np.append(0, special.expit(np.linspace(-30, 12, 1024)))
    z, log_weights = stats.norm.isf((edges[1:] + edges[:-1]) / 2), np.log(np.diff(edges))
    loss = StratifiedLogMiss(np.log(1e-9), log_weights, log_weights)
    value, slopes = jax.jit(jax.value_and_grad(lambda p: loss(p[0] * z, p[1] - z)))([1.0, shift])
    gap = (threshold := stats.norm.isf(1e-9)) - shift
    hazard = np.exp(stats.norm.logpdf(gap) - stats.norm.logcdf(gap))
    assert value == pytest.approx(stats.norm.logcdf(gap), abs=0.02)
    np.testing.assert_allclose(slopes, [hazard * threshold, -hazard], rtol=0.05)


def test_a_tail_serves_a_detector_that_it_was_not_drawn_for():
    tail = Tail(Examples("x0", Normal(0.0, 1.0, (2,))), 1, "upper", 512, np.random.default_rng(0))
    threshold = tail.quantile(Partial(linear, jnp.array([1.0, 0.0])), np.log(1e-6))
    assert threshold == pytest.approx(stats.norm.isf(1e-6), abs=0.05)
    strata, log_weights = tail.stratified(np.log(1e-6))
    assert special.logsumexp(log_weights) == pytest.approx(0, abs=1e-9)
    turned = np.asarray(strata.draws)[:, :, 0] @ [np.cos(0.05), np.sin(0.05)]
    log_p = special.logsumexp(log_weights, b=(turned >= stats.norm.isf(1e-6)).mean(axis=1))
    assert log_p == pytest.approx(np.log(1e-6), abs=0.3)


@pytest.mark.parametrize(
    ("n", "wrap"),
    [
        (1, OnlyDraws),
        pytest.param(3, lambda model: model, marks=pytest.mark.examples),
    ],
)
def test_a_linear_detector_reaches_its_least_miss(n, wrap):
    """The misses can be counted in the first case, and are below 1e-9 in the second."""
    mean, scale, alpha = np.array([4.0, 3.0]), np.array([0.3, 2.0]), 1e-6
    h0, h1 = Normal(0.0, 1.0, (2,)), wrap(Normal(mean, scale))
    start, goal = Partial(linear, jnp.array([0.1, 0.1])), objectives.log_miss(n, alpha)
    fit = ldp.train(KEY, start, h0, h1, goal, steps=400)
    angles = np.linspace(0, np.pi / 2, 1000)
    best = exact_log_miss(np.c_[np.cos(angles), np.sin(angles)], mean, scale, n, alpha).min()
    found = exact_log_miss(np.asarray(fit.detector.args[0]), mean, scale, n, alpha)
    assert found == pytest.approx(best, rel=0.02)
    reported = n * fit.history.validation_loss.sel(step=fit.history.kept_step)
    assert float(reported) == pytest.approx(found, rel=0.05, abs=0.1)


def test_what_cannot_be_measured_is_not_trained_on():
    start, goal = Partial(linear, jnp.array([0.1, 0.1])), objectives.log_miss(1, 1e-6)
    h0, far = Normal(0.0, 1.0, (2,)), Normal(np.array([12.0, 0.0]), np.ones(2))
    with pytest.warns(UserWarning, match="x1 errs too seldom to count"):
        history = ldp.train(KEY, start, h0, OnlyDraws(far), goal, steps=400).history
    assert history.kept_step == 0 and history.validation_loss.isnull().all()
    with pytest.raises(ValueError, match="in a form that the sampler takes"):
        ldp.train(KEY, start, OnlyDraws(h0), far, goal)
    with pytest.raises(ValueError, match="batch_size of 64 or more"):
        ldp.train(KEY, start, h0, far, goal, batch_size=8)


@pytest.mark.examples
def test_a_target_in_one_of_eight_cells():
    h0 = Normal(0.0, 1.0, (8,))
    h1 = Simulator(lambda z: z[:8] + 6 * jax.nn.one_hot(z[8:].argmax(), 8), 16)
    net = ldp.detectors.MLP(8, hidden=(16,), rngs=nnx.Rngs(0))
    net = ldp.train(KEY, net, h0, h1, objectives.log_miss(1, 1e-6)).detector
    # The best test's false alarms are drawn by shifting one cell, and weighted exactly.
    rng = np.random.default_rng(1)
    x0, x1 = (
        rng.normal(size=(10**6, 8)) + a * np.eye(8)[rng.integers(8, size=10**6)] for a in (5, 6)
    )
    weights = np.exp(12.5 - special.logsumexp(5 * x0, axis=1, b=1 / 8)) / len(x0)
    order = np.argsort(-(null := ldp.detectors.scores(net, x0)))
    threshold = null[order[np.searchsorted(np.cumsum(weights[order]), 1e-6)]]
    assert np.mean(ldp.detectors.scores(net, x1) < threshold) <= 0.25
