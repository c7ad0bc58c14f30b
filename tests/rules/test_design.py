"""Rules against the laws that their scores came from."""

import math

import jax
import numpy as np
import pytest
from scipy import signal, stats

import ldpjax as ldp
from experiments.calibration.rules import as_independent
from ldpjax.models import IID, Normal


def step_law(rule, law):
    """The chance of each whole step, from the law's own distribution function."""
    knots, values = np.array(rule.score_map.knots), np.array(rule.score_map.values)
    steps = np.arange(round(values[0]), round(values[-1]) + 1)
    cuts = np.interp(steps[:-1] + 0.5, values, knots)
    return steps, np.diff(np.concatenate([[0], law.cdf(cuts), [1]]))


def true_figures(rule, law):
    """A sequential rule's chances of deciding H0 and H1, and its mean length."""
    (steps, chances), mass, low = step_law(rule, law), np.ones(1), 0
    decided, length = np.zeros(2), 0.0
    for _ in range(rule.n):
        length += mass.sum()
        mass, low = np.convolve(mass, chances), low + steps[0]
        sums = low + np.arange(mass.size)
        decided += mass[sums <= rule.lower].sum(), mass[sums >= rule.upper].sum()
        inside = (sums > rule.lower) & (sums < rule.upper)
        mass, sums = mass[inside], sums[inside]
        low = sums[0]
    passes = sums / rule.n >= rule.threshold
    return decided + np.array([mass[~passes].sum(), mass[passes].sum()]), length


def true_run_length(alarm, law):
    size = int(alarm.threshold)
    chain, states = np.zeros((size, size)), np.arange(size)
    for step, chance in zip(*step_law(alarm, law), strict=True):
        stays = states[states + step < size]
        chain[stays, np.maximum(stays + step, 0)] += chance
    return np.linalg.solve(np.eye(size) - chain, np.ones(size))[0]


def even(law, m):
    """A sample with no sampling error, so that estimates can be held to the truth."""
    return law.ppf((np.arange(m) + 0.5) / m)


def near(estimate, truth):
    """Within twice the interval's reach, which is four standard errors."""
    reach = estimate.log_upper - estimate.log_lower
    return estimate.ok and abs(estimate.log_p - math.log(truth)) < reach


@pytest.fixture(scope="module")
def normal():
    return ldp.analyze(even(stats.norm(), 50_000), even(stats.norm(1), 50_000))


def test_a_fixed_rule_on_normal_scores_is_near_the_best_and_holds(normal):
    rule = normal.rule(1e-9, 1e-3)
    assert 83 <= rule.n <= min(normal.required_n(1e-9, 1e-3).n, 91)
    assert rule.mean_n0 == rule.mean_n1 == rule.n
    assert rule.false_alarm.log_upper <= math.log(1e-9) and rule.miss.log_upper <= math.log(1e-3)


def test_a_sequential_rule_takes_a_third_of_the_observations(normal):
    rule = normal.rule(1e-6, 1e-6, sequential=True)
    for k, error in enumerate((rule.false_alarm, rule.miss)):
        decided, length = true_figures(rule, stats.norm(k))
        low, high = getattr(rule, f"mean_n{k}_interval")
        assert near(error, decided[1 - k]) and error.log_upper <= math.log(1e-6)
        assert 27.9 < getattr(rule, f"mean_n{k}") < 33
        assert abs(getattr(rule, f"mean_n{k}") - length) < high - low < 2


def test_an_alarm_is_near_pages(normal):
    alarm = normal.alarm(4.586083e11)
    assert 4.586083e11 <= alarm.run_length < 1.5 * 4.586083e11
    assert 50.37 < alarm.delay < 1.06 * 50.37
    alarm = normal.alarm(1e4)
    assert 0.8 < true_run_length(alarm, stats.norm()) / alarm.run_length < 1.6
    assert true_run_length(alarm, stats.norm(1)) == pytest.approx(alarm.delay, rel=0.03)


def test_limits_hold_on_random_heavy_tailed_samples():
    """Each of these limits fails in under 4% of samples, so 6 of 30 would be a 1 in 1,000 event."""
    rng, laws, failures = np.random.default_rng(0), (stats.t(3), stats.t(3, 1.5)), 0
    for _ in range(10):
        a = ldp.analyze(*(law.rvs(500, random_state=rng) for law in laws), dependence="independent")
        rule, alarm = a.rule(1e-9, 1e-3, sequential=True), a.alarm(1e6)
        failures += true_figures(rule, laws[0])[0][1] > 1e-9
        failures += true_figures(rule, laws[1])[0][0] > 1e-3
        failures += true_run_length(alarm, laws[0]) < alarm.run_length
    assert failures < 6


def test_a_bounded_map_assumes_nothing_of_scores_that_were_not_seen():
    """300 rows cannot rule out that 1% of each class's scores look just like the other's."""
    rule = ldp.analyze(even(stats.t(2), 300), even(stats.t(2, 90), 300)).rule(1e-4, 1e-4)
    assert not rule.false_alarm.extrapolated
    needed = math.ceil(
        rule.n * (rule.threshold - rule.score_map.clip[0]) / np.ptp(rule.score_map.clip)
    )
    assert stats.binom.sf(needed - 1, rule.n, 0.01) < 1e-4


def test_classes_that_barely_separate_get_no_rule_of_absurd_length():
    """The true n is 63. From 30 rows, the limits of the two means nearly touch."""
    a = ldp.analyze(even(stats.norm(), 30), even(stats.norm(1.2), 30))
    rule = a.rule(1e-6, 1e-6)
    assert rule.status == a.alarm(1e60).status == ldp.Status.TOO_FEW_SAMPLES
    assert math.isnan(rule.n) and a.findings(n=[1])["rule"] is None


def test_a_learned_map_wins_where_the_ratio_is_far_from_linear():
    scores0 = np.append(even(stats.norm(), 10_000), even(stats.norm(-30, 5), 1000))
    a = ldp.analyze(np.exp(np.sort(scores0) / 0.3), np.exp(even(stats.norm(1), 11_000) / 0.3))
    rule = a.rule(1e-6, 1e-6)
    assert rule.method == "learned" and rule.n < 110
    assert a.findings(n=[1])["rule"]["h1"]["count"] == pytest.approx(11_000 * 2 / 3, rel=0.03)


def test_a_rule_on_bits_has_the_binomial_errors():
    laws = stats.bernoulli(0.1), stats.bernoulli(0.6)
    rule = ldp.analyze(*(even(law, 10_000) for law in laws)).rule(1e-6, 1e-4)
    ones = np.arange(rule.n + 1)
    decisions = rule.decide(1.0 * (np.arange(rule.n) < ones[:, None])).decision
    for k, error in enumerate((rule.false_alarm, rule.miss)):
        exact = stats.binom.pmf(ones, rule.n, laws[k].mean())[decisions != k].sum()
        assert error.log_p == pytest.approx(math.log(exact), abs=1e-6)
    # Where the analysis took the range from the scores, the rule enforces it.
    assert ldp.analyze(np.zeros(5000), np.ones(5000)).rule(0.01, 0.01).score_map.clip == (0, 1)


def test_distances_and_probabilities_are_taken_as_they_come():
    scores = [even(stats.t(3, mean), 2000) for mean in (0, 2)]
    fresh = np.random.default_rng(0).standard_t(3, (2, 50, 200)) + np.array([0, 2])[:, None, None]
    for turn, options in (
        (lambda x: 5 - x, {"lower_is_h1": True}),
        (lambda x: stats.logistic.cdf(x / 10), {"log_odds": True}),
    ):
        a = ldp.analyze(*map(turn, scores), **options)
        for rule in (a.rule(1e-6, 1e-6), a.rule(1e-6, 1e-6, sequential=True)):
            assert (rule.decide(turn(fresh)).decision == [[0], [1]]).all()
        assert ((a.alarm(1e9).first(turn(fresh)) >= 0) == [[False], [True]]).all()
    with pytest.raises(ValueError, match="takes probabilities"):
        rule.decide(fresh)


def test_groups_are_followed_and_an_alarm_holds_for_the_worst():
    laws, sizes = (stats.norm(-1), stats.norm(0.5)), (9000, 1000)
    scores0 = np.concatenate(list(map(even, laws, sizes)))
    a = ldp.analyze(scores0, even(stats.norm(2), 5000), groups0=np.repeat(["a", "b"], sizes))
    rule, alarm = a.rule(1e-6, 1e-6, sequential=True), a.alarm(1e5)
    assert near(rule.false_alarm, 0.1 * true_figures(rule, laws[1])[0][1])
    assert 1e5 <= true_run_length(alarm, laws[1]) < 1e7


def test_dependent_rows_never_get_a_rule_for_independent_ones(tmp_path):
    rng = np.random.default_rng(0)
    subjects = [[rng.normal(rng.normal(mean, 0.5), 1, 50) for _ in range(60)] for mean in (0, 2)]
    rows = [np.concatenate(own) for own in subjects]
    for a, status in (
        (ldp.analyze(*rows), ldp.Status.DEPENDENT_ROWS),
        (ldp.analyze(*subjects), ldp.Status.TOO_FEW_SUBJECTS),
    ):
        rule = a.rule(1e-6, 1e-6)
        assert rule.status == status and math.isnan(rule.n) and not rule.miss.ok
        assert a.rule(0.4, 0.4, True).status == a.alarm(100).status == ldp.Status.DEPENDENT_STEPS
    for use in (lambda: rule.decide(rows[0]), lambda: ldp.save(rule, tmp_path / "rule.json")):
        with pytest.raises(ValueError, match=r"no rule \(too few subjects"):
            use()
    assert not list(tmp_path.iterdir())


def autoregressive(rng, rho, shape):
    """Stationary AR(1) series of unit variance, along the last axis."""
    noise = rng.normal(size=shape)
    noise[..., 1:] *= math.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise)


def test_a_series_gets_an_alarm_on_its_moving_mean():
    rng, rho = np.random.default_rng(0), 0.4
    quiet, changed = autoregressive(rng, rho, 50_000), 1 + autoregressive(rng, rho, 20_000)
    assert "declare a series" in repr(ldp.analyze(quiet, changed).alarm(1000))
    alarm = ldp.analyze(quiet, changed, dependence="series").alarm(1000)
    # Windows should pass once in 2,000 at most. The check allows twice that, for sampling error.
    fresh = autoregressive(rng, rho, 2_000_000)
    means = np.convolve(alarm.score_map(fresh), np.ones(alarm.n) / alarm.n, "valid")
    assert 1e-5 < np.mean(means >= alarm.threshold) < 1e-3
    assert fresh.size / len(list(alarm.alarms(fresh))) > alarm.run_length == 1000
    delays = alarm.first(1 + autoregressive(rng, rho, (2000, 1000))) + 1
    low, high = alarm.delay_interval
    assert delays.min() == alarm.n and abs(delays.mean() - alarm.delay) < high - low < 20


def test_a_model_gets_rules_only_for_a_mean_of_independent_scores():
    h0, h1 = (lambda n, mean=mean: IID(Normal(mean, 1.0), n) for mean in (0.0, 1.0))
    key, mean = jax.random.key(0), ldp.MeanOf(lambda x: x)
    alarm = ldp.analyze_model(key, mean, h0, h1).alarm(1e6)
    assert 0.9 < true_run_length(alarm, stats.norm()) / alarm.run_length < 1.3
    other = ldp.analyze_model(key, lambda x, n: x.max(), h0, h1)
    assert other.rule(0.1, 0.1).status == ldp.Status.NOT_A_MEAN
    fading = ldp.analyze_model(key, mean, h0, lambda n: IID(Normal(n**-0.25, 1.0), n))
    assert fading.alarm(100).status == ldp.Status.DEPENDENT_STEPS


def test_bad_requests_are_refused(normal):
    for ask, message in (
        (lambda: normal.rule(0, 0.1), "alpha must lie"),
        (lambda: normal.alarm(1), "run_length must be"),
        (lambda: ldp.analyze([1.0, 2, 3]).rule(0.1, 0.1), "H0 alone"),
        (lambda: ldp.analyze([1.0, 2, 3]).alarm(10), "H0 alone"),
    ):
        with pytest.raises(ValueError, match=message):
            ask()


@pytest.mark.parametrize(
    ("name", "best"),
    [("pyeer exp1", 13), ("countermeasure", 6), ("verification, spoof", 156), ("deepface", 396)],
)
def test_real_sets_are_within_a_tenth_of_the_best_known_n(data, name, best):
    assert as_independent(data, name).rule(1e-6, 1e-6).n <= 1.1 * best


def test_a_stream_gives_its_outcomes_up_to_a_nan(normal):
    alarms = normal.alarm(1e4).alarms(np.append(np.full(100, 3.0), np.nan))
    assert next(alarms) < 100
    with pytest.raises(ValueError, match="is NaN"):
        list(alarms)


def test_an_underflow_does_not_certify_a_run_length():
    """These rows barely show a falling drift under H0. Their alarm once claimed never to err."""
    rng = np.random.default_rng([5, 30, 7])
    a = ldp.analyze(rng.normal(0, 1, 30), rng.normal(1, 1, 30), dependence="independent")
    alarm = a.alarm(1e6)
    assert alarm.status or 1e6 <= alarm.run_length < 2e6
