import math

import numpy as np
import pytest
from scipy import stats

import ldpjax as ldp
from ldpjax import Status

Z = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
SIZES = (4, 16, 64)


def test_errors_at_the_sampled_n_only():
    a = ldp.analyze_statistics({n: Z / n**0.5 for n in SIZES}, {n: 0.5 + Z / n**0.5 for n in SIZES})
    assert a.false_alarm(16, 0.5).log_p == pytest.approx(stats.norm.logsf(2), abs=0.01)
    assert a.miss(64, -0.5).status is Status.BEYOND_DATA
    assert a.required_n(0.05, 0.05).n == 64
    assert math.isnan(a.required_n(1e-6, 1e-6).n)
    assert a.required_n(0.01, 0.01).status is Status.NO_LISTED_SIZE
    assert a.chernoff_information() == pytest.approx(0.5**2 / 8, rel=0.02)
    assert ldp.rate(a.lmgf0, 0.125) == pytest.approx(0.125**2 / 2, rel=0.01)
    with pytest.raises(ValueError, match=r"\[4, 16, 64\]"):
        a.miss(5, 0.2)


def test_a_statistic_that_only_shrinks_has_no_exponent():
    a = ldp.analyze_statistics({n: Z / n for n in SIZES}, {n: 0.2 + Z / n**0.5 for n in SIZES})
    assert a.chernoff.status is Status.NO_EXPONENT
    table = a.tradeoff(5)
    assert np.isnan(table.false_alarm_exponent).all()
    assert table.miss_exponent[1].item() == pytest.approx(
        (0.2 - table.threshold[1].item()) ** 2 / 2, rel=0.02
    )


def test_both_hypotheses_need_the_same_n():
    with pytest.raises(ValueError, match="same n"):
        ldp.analyze_statistics({4: Z}, {5: Z + 1})
