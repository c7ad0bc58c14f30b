import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ldpjax as ldp
from experiments.sampling_accuracy import exponential
from ldpjax import Status
from ldpjax.models import IID, Bernoulli, Simulator

KEY = jax.random.key(0)
TILTS = np.array([-2.0, 0.3, 0.8, 1.5])


@pytest.fixture(scope="module")
def skewed():
    model = IID(Simulator(exponential, ()), 10)
    return ldp.tilted_lmgf(KEY, ldp.MeanOf(lambda x: x), model, 10, TILTS)


def test_skewed_tilts_within_their_standard_errors(skewed):
    t, found = TILTS[:3], skewed.diagnostics
    assert np.all(np.abs(skewed(t) + np.log1p(-t)) < 4 * skewed.stderr[:3])
    assert np.all(skewed.stderr[:3] < 0.02)
    assert np.all(np.abs(found.mean[:3] - 1 / (1 - t)) < 4 * found.mean_stderr[:3])
    assert np.all((found.rhat[:3] < 1.05) & (found.ess[:3] > 200))
    assert float(skewed(0.0)) == 0


def test_an_infinite_value_is_nan_and_a_status(skewed):
    assert skewed.diagnostics.status[3] != Status.OK
    assert np.isnan(skewed(np.array([-2.1, 1.01, 1.5]))).all()
    assert ldp.saddlepoint(skewed, 1000.0).status == Status.OUTSIDE_TILTS


def test_the_theory_takes_it_at_its_own_n_only(skewed):
    assert float(ldp.log_tail(skewed, 3.0, 10)) == pytest.approx(stats.gamma.logsf(30, 10), abs=0.3)
    with pytest.raises(ValueError, match="n = 10"):
        ldp.log_tail(skewed, 3.0, 11)


def test_pixels_give_the_bernoulli_lmgf_and_its_lattice():
    t = np.linspace(-1, 2.5, 8)
    lmgf = ldp.tilted_lmgf(KEY, jnp.mean, Bernoulli(np.full(50, 0.1)), 50, t, steps=128)
    assert np.all(np.abs(lmgf(t) - np.log1p(0.1 * np.expm1(t))) <= 4 * lmgf.stderr)
    assert np.all(lmgf.stderr < 0.005)
    assert lmgf.span == pytest.approx(1.0)


@pytest.mark.parametrize(
    "changes", [{"tilts": [0.0]}, {"tilts": [math.nan]}, {"n": 0}, {"steps": 1}]
)
def test_bad_input_is_refused(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        ldp.tilted_lmgf(KEY, jnp.mean, Bernoulli(0.5), **({"n": 1, "tilts": [1.0]} | changes))
