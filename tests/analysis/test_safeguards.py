import math

import numpy as np
import pytest
from scipy import special, stats

import ldpjax as ldp
from experiments import laws
from ldpjax import Status


def upper_tail(scores, **options):
    return ldp.analyze(scores, **options)


def independent(scores):
    return ldp.analyze(scores, dependence="independent")


def at_least(outcomes, rate):
    """Whether the share of successes is not clearly below that rate. A true rate fails 1 in 1e4."""
    return stats.binom.cdf(np.sum(outcomes), len(outcomes), rate) > 1e-4


def test_the_reference_agrees_with_closed_forms():
    assert laws.true_threshold("exponential", 10, 1e-12)[0] == pytest.approx(
        stats.gamma.isf(1e-12, 10) / 10, rel=1e-4
    )
    threshold, tail = laws.true_threshold("Poisson(2)", 50, 1e-8)
    assert tail == pytest.approx(stats.poisson.sf(50 * threshold, 100), rel=1e-3)


def test_one_observation_is_a_binomial_count():
    found = upper_tail(np.arange(1000.0)).false_alarm(1, [950, 998, 1000])
    exact = [stats.binomtest(k, 1000).proportion_ci() for k in (50, 2, 0)]
    np.testing.assert_allclose(np.exp(found.log_upper), [limits.high for limits in exact])
    assert math.exp(found.log_lower[0]) == pytest.approx(exact[0].low)
    assert found.status.tolist() == [Status.OK, Status.TOO_FEW_SAMPLES, Status.BEYOND_DATA]


def test_one_informative_sample():
    found = upper_tail(np.append(np.zeros(999), 1)).false_alarm(10, 0.3)
    assert found.log_plugin == pytest.approx(math.log(1.1937e-7), abs=1e-4)
    assert not found.ok
    assert found.log_upper >= math.log(2e-5)


def test_small_error_bars_on_a_wrong_value():
    found = upper_tail(np.random.default_rng(0).normal(size=10_000)).false_alarm(10, 3.5)
    assert not found.ok
    assert np.isnan(found.log_p)
    assert found.log_upper > stats.norm.logsf(3.5 * 10**0.5)
    assert str(found).startswith("< ")


def test_heavy_tail():
    rng = np.random.default_rng(0)
    found = ldp.Estimate.stack(
        [independent(1 + rng.pareto(3, 1000)).false_alarm(100, 3.0) for _ in range(200)]
    )
    assert found.ok.mean() <= 0.03
    assert np.mean(found.log_upper > math.log(3e-5)) >= 0.9


def test_a_heavy_tail_has_no_exponent_and_gets_a_clip():
    rng = np.random.default_rng(1)
    a = ldp.analyze(rng.pareto(2.5, 20_000), rng.pareto(2.5, 20_000) + 2)
    assert np.isnan(a.chernoff_information())
    assert a.chernoff.status is Status.HEAVY_TAIL
    found = a.findings()
    clip = found["suggested_clip"]
    assert clip["required_n"] < found["required_n"] / 10
    assert a.clipped((clip["low"], clip["high"])).required_n(1e-6, 1e-6).n == clip["required_n"]


@pytest.mark.parametrize("name", ["Gaussian", "exponential", "Poisson(2)", "two-humped"])
def test_intervals_cover_and_thresholds_hold(name):
    rng = np.random.default_rng(2)
    threshold, truth = laws.true_threshold(name, 50, 1e-6)
    analyses = [independent(laws.LAWS[name].draw(rng, 5000)) for _ in range(100)]
    found = ldp.Estimate.stack([a.false_alarm(50, threshold) for a in analyses])
    assert at_least(found.ok, 0.95)
    assert at_least((found.log_lower < math.log(truth)) & (math.log(truth) < found.log_upper), 0.95)
    assert at_least([a.threshold(50, 1e-6) >= threshold for a in analyses], 0.975)


@pytest.mark.parametrize(("name", "n"), [("Student(4)", 200), ("Student(8)", 5)])
def test_thresholds_on_a_tail_that_turns_heavy_late(name, n):
    rng = np.random.default_rng(11)
    truth, _ = laws.true_threshold(name, n, 1e-6)
    analyses = [independent(laws.LAWS[name].draw(rng, 8000)) for _ in range(200)]
    usual = np.array([a.threshold(n, 1e-6) for a in analyses])
    strict = np.array([a.threshold(n, 1e-6, confidence=0.999) for a in analyses[:20]])
    assert at_least(usual >= truth, 0.96)
    assert np.all(strict > usual[:20])


def test_limits_fall_with_the_threshold():
    rng = np.random.default_rng(3)
    for scores in (rng.normal(size=3000), rng.lognormal(size=3000), rng.poisson(1, 3000)):
        upper = upper_tail(scores).false_alarm(12, np.linspace(-1, 12, 150)).log_upper
        assert np.all(np.diff(upper) < 1e-3)
        assert np.isfinite(upper).all()


def test_a_clip_is_the_clipped_detector():
    rng = np.random.default_rng(4)
    s0, s1 = rng.standard_t(2, 5000), rng.standard_t(2, 5000) + 3
    a, by_hand = ldp.analyze(s0, s1, clip=(0, 3)), ldp.analyze(s0.clip(0, 3), s1.clip(0, 3))
    assert a.miss(20, 1.5).log_p == by_hand.miss(20, 1.5).log_p
    assert "deploy the same clip" in " ".join(a.notes)
    past = a.false_alarm(5, 3.01)
    assert past.ok
    assert past.log_upper == -np.inf


def test_the_certified_bound_holds_for_every_n_at_once():
    rng, n = np.random.default_rng(5), np.array([1, 10, 100, 1000])
    exact = stats.binom.logsf(np.ceil(0.3 * n) - 1, n, 0.1)
    for _ in range(10):
        a = ldp.analyze(rng.random(5000) < 0.1, rng.random(5000) < 0.6, clip=(0, 1))
        bound = a.false_alarm(n, 0.3, method="certified").log_upper
        assert np.all(bound > exact)
        assert bound[-1] < 0.6 * exact[-1]
    assert a.required_n(1e-6, 1e-6).n < a.required_n(1e-6, 1e-6, method="certified").n < 200
    # A thousand zeros do not rule out a one in every 300 scores.
    zeros = ldp.analyze(np.zeros(1000), np.ones(1000), clip=(0, 1))
    for method in ("auto", "certified"):
        assert (
            stats.binom.logsf(4, 10, 1 / 300) < zeros.false_alarm(10, 0.5, method).log_upper < -10
        )


def test_groups_mix_their_errors():
    rng, means, sizes = np.random.default_rng(9), np.array([-1, 0, 0.4]), [30_000, 15_000, 5000]
    labels = np.repeat(["easy", "usual", "hard"], sizes)
    a = ldp.analyze(rng.normal(np.repeat(means, sizes)), rng.normal(2, 1, 5000), groups0=labels)
    assert not a.is_dependent
    each = stats.norm.logsf((1 - means) * 50**0.5)
    found = a.false_alarm(50, 1.0)
    assert (
        found.log_lower
        < special.logsumexp(each, b=[0.6, 0.3, 0.1])
        < found.log_upper
        < found.log_p + 1.5
    )
    table = a.by_group(50, 1.0)
    assert table.group[table.worst].item() == "hard"
    assert table.error_log_p.sel(group="usual") == pytest.approx(each[1], rel=0.05)
    assert a.chernoff_information() == pytest.approx(1.6**2 / 8, rel=0.1)
    assert ldp.rate(a.lmgf0, 1.0) == pytest.approx(0.6**2 / 2, rel=0.1)


def test_compare():
    rng = np.random.default_rng(10)
    analyses = {
        name: ldp.analyze(rng.normal(size=20_000), rng.normal(shift, 1, 20_000))
        for name, shift in (("old", 1.0), ("new", 1.2), ("same", 1.0))
    }
    table = ldp.compare(analyses, 50, 1e-4)
    misses = stats.norm.logsf(np.array([1.0, 1.2, 1.0]) * 50**0.5 - stats.norm.isf(1e-4))
    assert np.all(
        (table.log_ratio_lower <= misses - misses[0])
        & (misses - misses[0] <= table.log_ratio_upper)
    )
    assert table.log_ratio_upper.sel(detector="new") < -3
    assert "independent" in table.attrs["note"]
    assert np.isnan(ldp.compare(analyses, 1, 1e-9).log_ratio).all()


def test_counts_may_go_one_step_beyond_those_seen():
    a = upper_tail(np.repeat([0, 1], [4950, 50]))
    n = np.array([3, 5, 8])
    assert np.all(a.false_alarm(n, 1.0).log_upper > stats.poisson.logsf(n - 1, 0.01 * n))


@pytest.mark.parametrize("outlier", [np.float32(-1e8), -1e6, -1e16, -3.4e38])
def test_an_outlier_on_the_harmless_side_does_no_harm(outlier):
    z = np.random.default_rng(0).normal(size=2000).astype(type(outlier))
    clean, a = ldp.analyze(z, z + 2), ldp.analyze(np.append(z, outlier), np.append(z + 2, -outlier))
    np.testing.assert_allclose(
        a.threshold([1, 10], 0.01), clean.threshold([1, 10], 0.01), rtol=0.02
    )
    np.testing.assert_allclose(
        a.miss([1, 10], 1.0).log_p, clean.miss([1, 10], 1.0).log_p, atol=0.02
    )
    assert a.required_n(1e-3, 1e-3).n == pytest.approx(clean.required_n(1e-3, 1e-3).n, abs=1)


def test_probabilities_that_crowd_toward_zero_stay_apart():
    scores = np.append(np.geomspace(1e-30, 1e-9, 400), np.ones(600)).astype(np.float32)
    assert ldp.analyze([0], scores).miss(1, 2e-19).p == pytest.approx(np.mean(scores < 2e-19))


@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize("clip", [None, (-1, 4)])
def test_a_handful_of_rows_supports_nothing(rows, clip):
    a = ldp.analyze(np.arange(rows) / 3, 2 + np.arange(rows) / 3, clip=clip)
    found = a.false_alarm([2, 50], 1.5)
    assert not found.ok.any()
    assert np.all(found.log_upper > math.log(1e-3))
    assert a.findings()["required_n"] is None
