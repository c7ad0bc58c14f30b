import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ldpjax as ldp
from ldpjax import Status
from ldpjax.models import IID, Bernoulli, Normal
from ldpjax.sampling import monte_carlo

KEY = jax.random.key(0)
MODEL = Normal(0.0, 1.0, 4)


def within_four_errors(found, exact, trials):
    return np.all(np.abs(found.p - exact) < 4 * np.sqrt(exact * (1 - exact) / trials))


def test_many_thresholds_in_any_order_share_one_pass():
    thresholds = np.random.default_rng(0).uniform(-1.5, 1.5, (5, 8))
    upper, lower = (
        ldp.monte_carlo_tail(KEY, jnp.mean, MODEL, thresholds, side, 100_003)
        for side in ("upper", "lower")
    )
    assert within_four_errors(upper, stats.norm.sf(2 * thresholds), 100_003)
    np.testing.assert_allclose(upper.p + lower.p, 1.0, rtol=1e-12)
    alone = ldp.monte_carlo_tail(KEY, jnp.mean, MODEL, thresholds[1, 2], trials=100_003)
    assert alone.log_p == upper.log_p[1, 2]


def test_no_events_give_the_exact_bound():
    found = ldp.monte_carlo_tail(KEY, jnp.mean, MODEL, 9.0, trials=1000)
    assert found.status == Status.NO_EVENTS
    assert math.isnan(found.log_p)
    assert found.log_upper == pytest.approx(math.log(1 - 0.025 ** (1 / 1000)))
    assert ldp.monte_carlo_tail(KEY, jnp.mean, MODEL, -np.inf, trials=7).log_p == 0


def test_many_n_with_ties_that_float32_rounds_down():
    model, n = IID(Bernoulli(0.5), 10), np.array([[10], [5]])
    found = ldp.monte_carlo_tail(KEY, ldp.MeanOf(lambda x: x), model, [0.6, 0.7], trials=1e5, n=n)
    assert within_four_errors(found, stats.binom.sf([[5, 6], [2, 3]], n, 0.5), 1e5)


def test_a_nan_statistic_is_a_status_whose_bound_counts_it():
    found = ldp.monte_carlo_tail(KEY, lambda x: jnp.sqrt(x[0]), MODEL, 1.0, trials=10_000)
    assert found.status == Status.NOT_FINITE
    assert math.exp(found.log_upper) == pytest.approx(0.5 + stats.norm.sf(1), abs=0.03)


def test_counts_do_not_overflow_at_1e12_trials(monkeypatch):
    def every_other(target, state, trials, sizes, cuts):
        return (
            state,
            np.full((1, 1), trials // 2, np.int32),
            np.zeros(1, np.int32),
            np.zeros((1, 8)),
        )

    monkeypatch.setattr(monte_carlo, "count", every_other)
    monkeypatch.setattr(monte_carlo, "_CHUNKS_PER_CALL", 2**18)
    found = ldp.monte_carlo_tail(KEY, jnp.mean, MODEL, 0.0, trials=1e12)
    assert found.p == pytest.approx(0.5, rel=1e-12)
    assert found.log_upper - found.log_p == pytest.approx(1.96e-6, rel=1e-2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trials": 0}, "trials"),
        ({"trials": 2.5}, "trials"),
        ({"trials": 1e30}, "trials"),
        ({"side": "both"}, "side"),
        ({"threshold": math.nan}, "NaN"),
        ({"statistic": jnp.square}, "one real number"),
        ({"statistic": lambda x: x[0].astype(jnp.float8_e4m3fn)}, "too coarse"),
        ({"model": 3}, "sample"),
        ({"model": Normal(0, 1, 10**8)}, "one draw"),
        ({"n": 2}, "MeanOf"),
    ],
)
def test_bad_input_is_refused(changes, message):
    arguments = {"statistic": jnp.mean, "model": MODEL, "threshold": 1.0} | changes
    with pytest.raises(ValueError, match=message):
        ldp.monte_carlo_tail(KEY, **arguments)
