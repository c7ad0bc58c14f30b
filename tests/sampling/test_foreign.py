"""Samplers take other libraries' models for what they draw."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions.transforms import AffineTransform, LowerCholeskyAffine
from scipy import stats

import ldpjax as ldp

KEY = jax.random.key(0)
SHIFT = 0.0
# Eight uniforms on (2, 5) have a mean above 4.8 with this chance (Irwin and Hall).
LOG_CORNER = 8 * math.log(8 * 0.2 / 3) - math.lgamma(9)


def shifted(base, loc=2.0, scale=3.0):
    return dist.TransformedDistribution(base, AffineTransform(loc, scale))


def unit():
    return dist.Uniform(0.0, 1.0)


def halves(*parts):
    return dist.MixtureGeneral(dist.Categorical(jnp.array([0.5, 0.5])), list(parts))


CASES = {
    "table": (lambda: ldp.models.IID(shifted(unit()), 8), jnp.mean, 4.8, LOG_CORNER),
    "sum": (lambda: ldp.models.IID(shifted(unit()), 8), ldp.MeanOf(jnp.sum), 4.8, LOG_CORNER),
    "vector": (lambda: shifted(unit().expand([8]).to_event(1)), jnp.mean, 4.8, LOG_CORNER),
    "mixture": (
        lambda: halves(dist.Uniform(2.0, 3.5), dist.Uniform(3.5, 5.0)).expand([8]),
        jnp.mean,
        4.8,
        LOG_CORNER,
    ),
    "counts": (
        lambda: halves(dist.DiscreteUniform(5, 9), dist.DiscreteUniform(0, 4)).expand([6]),
        jnp.sum,
        53.5,
        6 * math.log(0.1),
    ),
    "sheared": (
        lambda: dist.TransformedDistribution(
            unit().expand([2]), LowerCholeskyAffine(jnp.zeros(2), jnp.tril(jnp.ones((2, 2))))
        ),
        lambda x: x[1],
        1.99,
        math.log(0.01**2 / 2),
    ),
    "simplex": (
        lambda: shifted(dist.Dirichlet(jnp.array([2.0, 3.0, 4.0]))),
        lambda x: x[0],
        4.7,
        stats.beta.logsf(0.9, 2, 7),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_tail_stays_within_the_support(name):
    make, statistic, threshold, exact = CASES[name]
    found = ldp.tilted_tail(KEY, statistic, make(), threshold)
    assert abs(found.log_p - exact) < 0.4  # Four times the default relative error.


def test_a_transformed_count_is_counted_but_not_tilted():
    model = shifted(dist.Poisson(2.0), 0.25, 0.5)
    found = ldp.monte_carlo_tail(KEY, jnp.sum, model, 2.0, trials=50_000)
    assert found.p == pytest.approx(stats.poisson.sf(3, 2.0), rel=0.05)
    with pytest.raises(ValueError, match="Simulator"):
        ldp.tilted_tail(KEY, jnp.sum, model, 9.0)


def test_a_pytree_model_is_taken_with_what_it_now_reads(monkeypatch):
    class Own(NamedTuple):
        scale: float

        def sample(self, key, sample_shape=()):
            return SHIFT + self.scale * jax.random.uniform(key, sample_shape)

    for shift in (0.0, 0.25):
        monkeypatch.setitem(globals(), "SHIFT", shift)
        found = ldp.monte_carlo_tail(KEY, jnp.sum, Own(1.0), 0.75, trials=50_000)
        np.testing.assert_allclose(found.p, 0.25 + shift, atol=0.01)
