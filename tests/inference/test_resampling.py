import numpy as np
import pytest
from scipy import stats

import ldpjax as ldp


def test_counts_follow_the_binomial_law_and_ties_go_to_the_upper_tail():
    rng, scores, n = np.random.default_rng(0), np.repeat([0.0, 1.0], [300, 100]), np.array([2, 8])
    for side, tail in (("upper", stats.binom.logsf), ("lower", stats.binom.logcdf)):
        found = ldp.resampled_tail(rng, scores, n, 0.5, side)
        np.testing.assert_allclose(found.log_p, tail(n // 2 - 1, n, 0.25), atol=0.04)
    never = ldp.resampled_tail(rng, scores, n, 1.5, trials=100)
    assert (never.status == ldp.Status.NO_EVENTS).all()
    assert (never.log_upper == 0).all()


def test_the_interval_matches_the_scatter_between_samples():
    rng, n = np.random.default_rng(1), np.array([1, 4, 12])
    found = ldp.Estimate.stack(
        [ldp.resampled_tail(rng, rng.normal(size=200), n, 0.5, trials=5000) for _ in range(200)]
    )
    truth = stats.norm.logsf(0.5 * np.sqrt(n))
    assert (((found.log_lower < truth) & (truth < found.log_upper)).mean(0) > 0.9).all()
    stated = (found.log_upper - found.log_lower).mean(0) / (2 * 1.96)
    np.testing.assert_allclose(stated, found.log_p.std(0), rtol=0.15)


@pytest.mark.parametrize(("scores", "n", "at"), [([], 1, 0), ([1], 2**21, 0), ([1], 1, np.nan)])
def test_bad_input_is_refused(scores, n, at):
    with pytest.raises(ValueError):
        ldp.resampled_tail(np.random.default_rng(0), scores, n, at)
