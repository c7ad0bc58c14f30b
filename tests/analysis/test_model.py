import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ldpjax as ldp
from ldpjax import Status
from ldpjax.models import IID, Normal

KEY = jax.random.key(0)


def shift():
    h0, h1 = (lambda n: IID(Normal(0.0, 1.0), n)), (lambda n: IID(Normal(1.0, 1.0), n))
    return ldp.analyze_model(KEY, ldp.MeanOf(lambda x: x), h0, h1)


@pytest.fixture(scope="module")
def a():
    return shift()


def test_both_errors_over_n(a):
    n = np.array([1, 25, 500])
    for found, exact in ((a.false_alarm(n, 0.4), 0.4), (a.miss(n, 0.4), 0.6)):
        np.testing.assert_allclose(found.log_p, stats.norm.logsf(exact * np.sqrt(n)), atol=0.35)


def test_the_threshold_holds_its_level(a):
    threshold = a.threshold(100, 1e-9)
    assert a.false_alarm(100, threshold).log_upper <= math.log(1e-9)
    assert threshold == pytest.approx(stats.norm.isf(1e-9) / 10, abs=0.006)


def test_required_n(a):
    assert 91 <= a.required_n(1e-6, 1e-6).n <= 93  # (2 Q⁻¹(1e-6))² is 90.4.


def test_an_answer_does_not_depend_on_earlier_questions(a):
    a.false_alarm(30, [2.0, 0.1])
    assert a.false_alarm(30, 1.0).log_p == shift().false_alarm(30, 1.0).log_p


def test_exponents_and_the_report(a, tmp_path):
    assert a.chernoff_information() == pytest.approx(1 / 8, rel=0.05)
    np.testing.assert_allclose(a.moments(16)["std"], 0.25, rtol=1e-3)
    a.report(tmp_path / "report.html", n=[10, 100])
    assert "models are taken as true" in (tmp_path / "report.html").read_text(encoding="utf-8")


def lit_pixels(**options):
    weights = jnp.ones((8, 8))
    return ldp.analyze_model(
        KEY,
        lambda x, n: jnp.sum(weights * x) / n,
        lambda n: ldp.models.clutter(8, 0.1),
        lambda n: ldp.models.scene(ldp.models.disc(8, n), 0.1, 0.7),
        **options,
    )


def test_an_image_detector_compiles_once_for_every_target_size(compilations):
    images = lit_pixels(sizes=[16, 64])
    exact = stats.binom.logsf(23, 64, 0.1)
    assert images.false_alarm(16, 24 / 16).log_p == pytest.approx(exact, abs=0.35)
    compilations.clear()
    exact = stats.binom.logcdf(23, 64, 0.7)
    assert images.miss(64, 24 / 64).log_p == pytest.approx(exact, abs=0.35)
    assert not {"jit(survey)", "jit(climb)"} & set(compilations)
    # 23 lit pixels have a tail of 2.7e-8, and 24 of 5.1e-9.
    assert 23 < 64 * images.threshold(64, 1e-8) <= 24


def test_the_search_for_n_and_the_summary_stay_inside_the_image():
    images = lit_pixels()
    found = images.findings(1e-6, 1e-6)
    assert found["required_n"] in (52, 53)  # Exactly 52, with almost nothing to spare.
    assert max(row["n"] for row in found["curve"]) == 64
    assert images.required_n(1e-15, 1e-15).status == Status.NOT_SEPARATED
    with pytest.raises(ValueError, match="does not fit"):
        images.miss(65, 0.4)


def test_an_exponent_within_its_sampling_error_is_withheld(a):
    assert a.chernoff.lower < 1 / 8 < a.chernoff.upper
    h0, h1 = (lambda n: IID(Normal(0.0, 1.0), n)), (lambda n: IID(Normal(0.005, 1.0), n))
    weak = ldp.analyze_model(KEY, ldp.MeanOf(lambda x: x), h0, h1)
    assert math.isnan(weak.chernoff_information())
    assert weak.chernoff.status == Status.NOT_SEPARATED


def test_a_statistic_that_is_never_a_number():
    models = [lambda n: Normal(0.0, 1.0, 4)] * 2
    broken = ldp.analyze_model(KEY, lambda x, n: x.mean() * jnp.nan, *models)
    assert broken.required_n(1e-3, 1e-3).status == Status.NOT_FINITE
    with pytest.raises(ValueError, match="not finite in any draw"):
        broken.summary()


def test_a_statistic_that_is_sometimes_infinite_has_a_threshold():
    def statistic(x, n):
        return jnp.where(x[0] < -1.5, -jnp.inf, x[1])

    a = ldp.analyze_model(KEY, statistic, *[lambda n: Normal(0.0, 1.0, 2)] * 2)
    exact = stats.norm.isf(1e-4 / stats.norm.sf(-1.5))
    assert a.threshold(1, 1e-4) == pytest.approx(exact + 0.05, abs=0.1)


def test_draws_too_large_for_chains_are_a_status():
    wide = ldp.analyze_model(KEY, lambda x, n: x[:n].mean(), *[lambda n: Normal(0, 1, n)] * 2)
    assert wide.false_alarm(10**7, 0.1).status == Status.BUDGET_EXHAUSTED


def test_a_model_in_place_of_a_function_is_refused():
    with pytest.raises(ValueError, match="function from n"):
        ldp.analyze_model(KEY, lambda x, n: x.mean(), Normal(0, 1), Normal(1, 1))


def test_it_pickles(a):
    copy = pickle.loads(pickle.dumps(a))
    assert copy.false_alarm(25, 0.4).log_p == a.false_alarm(25, 0.4).log_p
