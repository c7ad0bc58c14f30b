import math
import pickle

import numpy as np
import pytest
from scipy import stats

import ldpjax as ldp
from experiments import laws
from experiments.calibration import cases, subjects
from ldpjax import Status


def ideal(count, rows, effect, mean=0.0):
    """Normal effects and unit normal noise, where the subjects' means have no sampling error."""
    rng = np.random.default_rng(count)
    means = stats.norm.ppf((np.arange(count) + 0.5) / count) * math.hypot(effect, rows**-0.5)
    noise = rng.normal(size=(count, rows))
    return list(mean + rng.permutation(means)[:, None] + noise - noise.mean(1, keepdims=True))


def test_errors_level_off_at_any_n():
    a, n = ldp.analyze(ideal(20_000, 10, 0.3)), np.array([1, 4, 10, 50, 10**6])
    found, exact = a.false_alarm(n, 0.6), stats.norm.logsf(0.6 / np.hypot(0.3, n**-0.5))
    # Taking observed means as true ones would give the value at n = 10 for every larger n.
    np.testing.assert_allclose(found.log_p, exact, atol=0.2)
    assert np.all((found.log_lower < exact) & (exact < found.log_upper))
    np.testing.assert_allclose(a.moments(n)["std"][0], np.hypot(0.3, n**-0.5), rtol=0.03)


def test_single_rows_are_a_binomial_count_and_say_nothing_of_more():
    a = ldp.analyze(np.arange(1000.0), subjects0=np.arange(1000))
    found, exact = a.false_alarm(1, 899.5), stats.binomtest(100, 1000).proportion_ci()
    np.testing.assert_allclose(np.exp([found.log_lower, found.log_upper]), exact, rtol=0.005)
    more = a.false_alarm(50, 899.5)
    assert more.status is Status.SHORT_SUBJECTS
    assert more.log_upper > math.log(0.1)


def test_subjects_count_equally_however_they_are_given():
    rng, lengths = np.random.default_rng(0), np.repeat([3, 300], 200)
    listed = [rng.normal(5.0 * (rows == 3), 0.1, rows) for rows in lengths]
    scores, ids = np.concatenate(listed), np.repeat([f"s{k}" for k in range(400)], lengths)
    order = np.argsort(np.concatenate([np.arange(rows) for rows in lengths]), kind="stable")
    for a in (ldp.analyze(listed), ldp.analyze(scores[order], subjects0=ids[order])):
        found = a.false_alarm([1, 3, 1000], 2.5)
        np.testing.assert_allclose(found.p, 0.5)
        np.testing.assert_allclose(np.exp(found.log_upper), 0.55, atol=0.01)


def test_a_rare_kind_of_subject_is_not_shrunk_away():
    rng = np.random.default_rng(1)
    effects = np.repeat([0.0, 1.0], [3960, 40])
    found = ldp.analyze(list(effects[:, None] + rng.normal(size=(4000, 25)))).false_alarm(
        10**5, 0.6
    )
    assert found.log_lower < math.log(0.01) < found.log_upper < math.log(0.03)


def test_unequal_spreads_fatten_the_tail_but_leave_no_floor():
    rng, spreads = np.random.default_rng(2), np.repeat([1.0, 4.0], [3600, 400])
    a = ldp.analyze(list(spreads[:, None] * rng.normal(size=(4000, 60))))
    assert a.false_alarm(16, 1.5).log_p == pytest.approx(
        math.log(0.1 * stats.norm.sf(1.5)), abs=0.4
    )
    assert a.false_alarm(10**5, 1.0).log_upper < math.log(1e-3)


@pytest.mark.parametrize("effect", ["normal", "skewed", "heavy"])
def test_intervals_cover_and_thresholds_hold(effect):
    rng, design, covered, holds = np.random.default_rng(3), "30 rows", [], []
    for _ in range(40):
        scores, ids = subjects.draw(rng, effect, subjects.DESIGNS[design], 300)
        a = ldp.analyze(scores, subjects0=ids)
        found = a.false_alarm(100, subjects.true_threshold(effect, design, 100, 0.1))
        covered.append(found.ok and found.log_lower < math.log(0.1) < found.log_upper)
        holds.append(a.threshold(10, 1e-4) > subjects.true_threshold(effect, design, 10, 1e-4))
    assert min(sum(covered), sum(holds)) >= stats.binom.ppf(1e-4, 40, 0.95)


def test_documents_get_a_floor_in_place_of_an_n():
    rng = np.random.default_rng(4)
    a = ldp.analyze(cases.documents(rng, 1500), [rows + 0.5 for rows in cases.documents(rng, 1500)])
    found = a.findings()
    assert found["required_n"] is None
    assert 10 ** found["floor"]["log10_p"] == pytest.approx(stats.norm.sf(0.25 / 0.15), rel=0.4)
    assert found["floor"]["subjects_to_count"] is None
    exact = stats.norm.logsf(0.25 / math.hypot(0.15, laws.autoregression_std(0.3, 3739)))
    assert a.false_alarm(3739, 0.25).log_p == pytest.approx(exact, abs=0.5)


def test_no_effect_costs_little():
    a = ldp.analyze(ideal(2000, 50, 0.0), ideal(2000, 50, 0.0, 1.0))
    assert 91 <= a.required_n(1e-6, 1e-6).n <= 3 * 91
    assert "for a new subject" in " ".join(a.summary(n=[10]).split())


def test_few_subjects_support_little():
    for count in (1, 5):
        a = ldp.analyze(ideal(count, 5000, 0.0))
        assert a.false_alarm(10, 5.0).log_upper >= math.log(1 - 0.025 ** (1 / count)) - 1e-9
    a = ldp.analyze(ideal(50, 200, 0.1), ideal(50, 200, 0.1, 5.0))
    assert a.required_n(1e-6, 1e-6).status is Status.TOO_FEW_SUBJECTS
    assert a.findings()["floor"]["subjects_to_extrapolate"] == 1000


def test_pairs_that_share_an_identity():
    rng, estimates, errors, thresholds = np.random.default_rng(5), [], [], []
    for _ in range(30):
        scores, pairs = cases.all_pairs(rng, 200)
        a = ldp.analyze(scores, subjects0=pairs)
        found = a.false_alarm(1, 0.5)
        estimates.append(found.p)
        errors.append((math.exp(found.log_upper) - found.p) / 1.96)
        thresholds.append(a.threshold(1, 1e-3))
    # Each identity moves its own pairs' share, by pdf(0.5) times its effect, to first order.
    assert np.mean(errors) == pytest.approx(2 * 0.5 * stats.norm.pdf(0.5) / 200**0.5, rel=0.3)
    assert np.mean(estimates) == pytest.approx(stats.norm.sf(0.5), abs=0.02)
    assert np.mean(np.array(thresholds) > stats.norm.isf(1e-3)) >= 0.8
    assert np.median(thresholds) < 4.2


def test_sorting_by_score_does_not_pass_for_dependence():
    rows = np.array(ideal(500, 100, 0.0))
    ids, order = np.repeat(np.arange(500), 100), np.argsort(rows.ravel())
    found = ldp.analyze(rows.ravel()[order], subjects0=ids[order]).false_alarm(10, 0.5)
    assert found.log_p == pytest.approx(stats.norm.logsf(0.5 * 10**0.5), abs=0.25)


def test_the_users_sign_and_a_pickle():
    rows = ideal(500, 20, 0.5)
    a, flipped = ldp.analyze(rows), ldp.analyze([-x for x in rows], lower_is_h1=True)
    assert flipped.false_alarm(20, -0.5).log_p == a.false_alarm(20, 0.5).log_p
    assert pickle.loads(pickle.dumps(a)).threshold(50, 1e-3) == a.threshold(50, 1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scores0": [1, 2, 3], "subjects0": [1, 2]}, "shape"),
        ({"scores0": [1, 2], "subjects0": ["a", None]}, "missing at index 1"),
        ({"scores0": [1, 2], "subjects0": [1, 2], "groups0": [1, 2]}, "not both"),
        ({"scores0": [1, 2], "subjects1": [1, 2]}, "scores1"),
        ({"scores0": [[1, 2, 3], []]}, r"scores0\[1\] is empty"),
        ({"scores0": [[1, 2], [3, 4]]}, "two-column logits"),
        ({"scores0": [[1, 2, 3], [np.nan]]}, "finite"),
        ({"scores0": [[1, 2, 3], [4]], "subjects0": [1, 2]}, "no labels"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        ldp.analyze(**options)


def test_effects_that_differ_with_length():
    rng, lengths = np.random.default_rng(6), np.repeat([5, 300], [600, 1400])
    ids = np.repeat(np.arange(2000), lengths)
    effects = np.where(lengths == 5, rng.normal(0, 0.5, 2000), 0)
    found = ldp.analyze(rng.normal(effects[ids]), subjects0=ids).false_alarm(300, 0.3)
    assert found.log_p == pytest.approx(math.log(0.3 * stats.norm.sf(0.3 / 0.503)), abs=0.4)


@pytest.mark.parametrize(("rows", "n"), [(10, 20), (10, 100), (100, 1000)])
def test_binary_scores_are_right_or_withheld(rows, n):
    rng = np.random.default_rng(7)
    tokens = 1.0 * (rng.random((3000, rows)) < rng.beta(0.3, 3, (3000, 1)))
    found = ldp.analyze(list(tokens)).false_alarm(n, 0.3, confidence=0.9999)
    assert found.ok or rows == 10
    assert found.log_lower < stats.betabinom.logsf(0.3 * n - 0.5, n, 0.3, 3) < found.log_upper


@pytest.mark.parametrize("rows", [3, 8])
def test_skewed_noise_does_not_pass_for_effects(rows):
    a = ldp.analyze(list(np.random.default_rng(8).exponential(size=(5000, rows))))
    found = a.false_alarm(100, 1.15, confidence=0.9999)
    assert found.log_lower < stats.gamma.logsf(115, 100) < found.log_upper


def test_rows_that_are_all_zero_do_not_rule_out_a_one():
    found = ldp.analyze(np.zeros(3000), subjects0=np.arange(3000) // 6).false_alarm(595, 1e-3)
    assert found.log_upper > stats.binom.logsf(0, 595, 1e-4)
