import numpy as np
import pytest
from scipy import stats

import ldpjax as ldp


def test_exponents_are_those_of_a_union_and_an_intersection():
    best = ldp.ShiftMixture([0.5, 1.5])
    assert best.exponent(0.6, 0.0) == pytest.approx(0.66125)
    assert best.exponent(0.0, 1.5, "lower") == pytest.approx(0.78125)
    assert best.exponent(0.0, 1.5, "upper") == 0
    assert -best.log_tail(0.6, 10**6, 0.0) / 10**6 == pytest.approx(0.66125, rel=1e-4)


@pytest.mark.parametrize("n", [1, 7, 300])
def test_the_tail_at_a_statistic_is_the_normal_tail_at_its_sample_mean(n):
    best, shifts, means = ldp.ShiftMixture([0.5, 1.5]), np.array([0.5, 1.5]), np.arange(-1, 3, 0.5)
    ratios = n * (stats.norm.logpdf(means[:, None], shifts) - stats.norm.logpdf(means[:, None]))
    statistic = (np.logaddexp.reduce(ratios, axis=1) - np.log(2)) / n
    np.testing.assert_allclose(best(np.repeat(means[:, None], n, 1)), statistic, atol=1e-5)
    law = stats.norm(0.5, n**-0.5)
    for side, exact in (("upper", law.logsf(means)), ("lower", law.logcdf(means))):
        np.testing.assert_allclose(best.log_tail(statistic, n, 0.5, side), exact, rtol=1e-8)


@pytest.mark.parametrize("shifts", [[], [0.5, -1], [0], [np.inf], [[1, 2]]])
def test_shifts_that_would_not_make_the_statistic_monotone_are_refused(shifts):
    with pytest.raises(ValueError, match="positive"):
        ldp.ShiftMixture(shifts)
