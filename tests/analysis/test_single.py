import math
import pickle

import numpy as np
import pytest
from scipy import special, stats

import ldpjax as ldp
from experiments import laws
from ldpjax import Status


def ideal(law, m=20_000):
    return law.ppf((np.arange(m) + 0.5) / m)


def test_one_score_is_extrapolated_a_thousand_times_and_no_further():
    law = stats.expon(300, 60)
    a = ldp.analyze(ideal(law))
    threshold = a.threshold(1, 1e-5)
    assert law.isf(1e-5) < threshold < 1.25 * law.isf(1e-5)
    found = a.false_alarm(1, threshold)
    assert found.extrapolated
    assert "extrapolated" in str(found)
    assert not found.ok
    assert np.isfinite(a.threshold(1, [5e-8, 4.9e-8])).tolist() == [True, False]
    assert a.curve([1], alpha=1e-6).false_alarm_extrapolated.item()


def test_the_fitted_tail_has_a_best_guess_and_an_interval():
    law = stats.expon()
    a = ldp.analyze(ideal(law), 20 - ideal(law))
    for found in (a.false_alarm(1, 12.0, "pareto"), a.miss(1, 8.0, "pareto")):
        assert found.log_p == pytest.approx(-12, abs=0.4)
        assert found.log_lower < -12 < found.log_upper
        assert found.extrapolated
    assert a.threshold(1, 1e-6, None, "pareto") == pytest.approx(law.isf(1e-6), rel=0.04)
    with pytest.raises(ValueError, match="n = 1"):
        a.false_alarm(2, 12.0, "pareto")


@pytest.mark.parametrize(
    ("name", "furthest"),
    [("Gaussian", 1.4), ("exponential", 1.8), ("Student(8)", 1.8), ("Student(3)", 2)],
)
def test_extrapolated_thresholds_hold(name, furthest):
    rng, truth = np.random.default_rng(0), laws.true_threshold(name, 1, 1e-6)[0]
    analyses = (
        ldp.analyze(laws.LAWS[name].draw(rng, 10_000), dependence="independent") for _ in range(200)
    )
    chosen = np.array([a.threshold(1, 1e-6) for a in analyses])
    assert np.sum(chosen >= truth) >= stats.binom.ppf(1e-4, 200, 0.96)
    assert np.median(chosen) < furthest * truth


def test_a_few_outliers_overrule_a_light_bulk():
    scores = np.append(ideal(stats.norm(), 99_990), ideal(stats.norm(0, 10), 10))
    truth = laws.true_threshold("normal, 1e-4 at 10σ", 5, 1e-6)[0]
    assert truth < ldp.analyze(np.sort(scores)).threshold(5, 1e-6) < 20 * truth


@pytest.mark.parametrize("flip", [lambda p: p, lambda p: 1 - p], ids=["p-values", "sigmoids"])
def test_scores_that_crowd_against_an_end(flip):
    p0, p1 = (special.ndtr(ideal(stats.norm(*law), 2000)) for law in ((0, 2.4), (-12, 1.5)))
    a = ldp.analyze(flip(p0), flip(p1), lower_is_h1=flip(0) == 0)
    n, threshold, _ = a.required_n(0.01, 0.01)
    # 11 of 2,000 is the most that an exact interval allows.
    assert n == 1
    assert flip(threshold) == pytest.approx(p0[11], rel=2e-3)
    printed = float(" ".join(a.summary(0.01, 0.01).split()).split(": that")[0].split()[-1])
    assert flip(printed) == pytest.approx(p0[11], rel=0.01)


def test_uniform_p_values_are_extrapolated_toward_zero_not_past_it():
    p_values = np.sort(np.random.default_rng(0).random(20_000))
    threshold = ldp.analyze(p_values, lower_is_h1=True).threshold(1, 1e-6, 0.999)
    assert 0 < threshold < 1e-6


def test_few_values_get_a_stated_range():
    a = ldp.analyze(np.zeros(100_000), np.ones(100_000))
    assert a.required_n(1e-6, 1e-6).n == 3
    assert "range is taken to be [0, 1]" in " ".join(a.notes)
    ratings = ldp.analyze(np.repeat([1, 2, 3], [3000, 1500, 500]), np.repeat([4, 5], 2500))
    assert ratings.required_n(1e-6, 1e-6).n < 12


def test_the_equal_error_rate():
    a = ldp.analyze(ideal(stats.norm()), ideal(stats.norm(4, 2)))
    for n in (1, 9):
        error, threshold = a.equal_error(n)
        assert threshold == pytest.approx(4 / 3, abs=0.005)
        assert error.log_p == pytest.approx(stats.norm.logsf(4 / 3 * n**0.5), abs=0.01)
        assert error.log_lower < stats.norm.logsf(4 / 3 * n**0.5) < error.log_upper
    found = a.findings(n=[1])
    assert 10 ** found["equal_error"]["log10_p"] == pytest.approx(stats.norm.sf(4 / 3), rel=0.01)
    for row in found["single_scores"][:2]:
        miss = stats.norm.cdf(stats.norm.isf(row["alpha"]), 4, 2)
        assert 10 ** row["miss_at_alpha"]["log10_p"] == pytest.approx(miss, rel=0.01)


def test_classes_that_never_overlap_have_only_a_bound():
    error, threshold = ldp.analyze(
        ideal(stats.norm(), 500), ideal(stats.norm(20), 500)
    ).equal_error()
    assert not error.ok
    assert 3 < threshold < 17
    assert error.log_upper < math.log(0.01)


def test_real_speaker_scores(data):
    table = ldp.io.read_scores(
        data / "asvspoof/verification.txt", score=3, label=2, h1="target", h0="nontarget"
    )
    a = ldp.analyze(table.scores0, table.scores1)
    assert a.equal_error().error.p == pytest.approx(0.0246, abs=5e-5)
    assert 0.002 < np.mean(table.scores0 >= a.threshold(1, 0.01)) < 0.01
    assert a.required_n(1e-6, 1e-6).status is Status.DEPENDENT_ROWS


def test_h0_alone(tmp_path):
    a = ldp.analyze(ideal(stats.norm()))
    assert a.threshold(25, 1e-6, None) == pytest.approx(stats.norm.isf(1e-6) / 5, rel=0.01)
    assert "miss_log_p" not in a.curve([1, 10], alpha=1e-6)
    assert a.findings()["h1"] is None
    assert "by an extrapolated tail" in " ".join(a.summary(1e-7).split())
    a.report(tmp_path / "report.html")
    for question in (a.equal_error, a.tradeoff, lambda: a.miss(1, 0), lambda: a.det(1)):
        with pytest.raises(ValueError, match="H0 alone"):
            question()


def test_an_analysis_pickles_and_a_huge_range_is_refused():
    a = ldp.analyze(ideal(stats.norm(), 2000), ideal(stats.norm(1), 2000), groups0=[0, 1] * 1000)
    found = a.findings(n=[5])
    assert pickle.loads(pickle.dumps(a)).findings(n=[5]) == found
    with pytest.raises(ValueError, match="at most 10,000"):
        a.curve(range(1, 10**12), alpha=0.1)
