import math

import jax
import numpy as np
import pytest
from scipy import fft, optimize, special, stats

import ldpjax as ldp
from experiments.calibration import REAL_SETS, read_real
from ldpjax import Status


def ideal(law, m=20_000):
    """A sample with no sampling noise. It is sorted, and so read as independent."""
    return law.ppf((np.arange(m) + 0.5) / m)


def coins(p, m=100_000):
    return (np.arange(m) >= round(m * (1 - p))).astype(float)


@pytest.fixture(scope="module")
def normal():
    return ldp.analyze(ideal(stats.norm()), ideal(stats.norm(1)))


def test_both_errors_broadcast(normal):
    n, thresholds = np.array([[1], [25], [400]]), np.array([0.4, 0.5])
    for found, exact in (
        (normal.false_alarm(n, thresholds), stats.norm.logsf(thresholds * n**0.5)),
        (normal.miss(n, thresholds), stats.norm.logsf((1 - thresholds) * n**0.5)),
    ):
        assert found.ok.all()
        assert found.log_p.dtype == np.float64
        np.testing.assert_allclose(found.log_p, exact, rtol=1e-3)
        assert np.all((found.log_lower < exact) & (exact < found.log_upper))
    assert normal.miss(25, 0.5).status is Status.OK
    assert not jax.config.jax_enable_x64


def test_underflow_survives(normal):
    found = normal.false_alarm(2000, 1.0)
    assert found.log_p == pytest.approx(-1004.719889, rel=2e-3)
    assert "e-437" in str(found) or "e-438" in str(found)


def test_thresholds(normal):
    n, alpha = np.array([20, 100, 1000]), np.array([[1e-3], [1e-9]])
    exact = stats.norm.isf(alpha) / n**0.5
    np.testing.assert_allclose(normal.threshold(n, alpha, confidence=None), exact, rtol=5e-3)
    safe = normal.threshold(n, alpha)
    upper = normal.false_alarm(n, safe).log_upper
    assert np.all((safe > exact) & (upper <= np.log(alpha)) & (upper > np.log(alpha) - 0.01))
    assert np.all(normal.threshold(n, alpha, confidence=0.999) > safe)


def test_no_threshold_is_nan_and_says_why(normal):
    assert np.isnan([normal.threshold(1, 1e-9), normal.threshold(1, 1e-9, None)]).all()
    curve = normal.curve([1, 50], alpha=1e-9)
    assert curve.false_alarm_status.values.tolist() == ["BEYOND_DATA", "OK"]
    assert curve.miss_status.values.tolist() == ["NO_THRESHOLD", "OK"]


def test_required_n_is_the_smallest(normal):
    assert normal.required_n(1e-6, 1e-6, None).n == math.ceil((2 * stats.norm.isf(1e-6)) ** 2)
    n, threshold, status = normal.required_n(1e-6, 1e-4)
    assert status is Status.OK
    assert normal.false_alarm(n, threshold).log_upper <= math.log(1e-6)
    assert normal.miss(n, threshold).log_upper <= math.log(1e-4)
    assert normal.miss(n - 1, normal.threshold(n - 1, 1e-6)).log_upper > math.log(1e-4)


@pytest.mark.parametrize(("p0", "p1"), [(0.1, 0.5), (0.01, 0.1), (0.45, 0.6)])
def test_required_n_on_a_lattice_finds_the_first_tooth(p0, p1):
    n = np.arange(1, 2000)
    exact = n[np.argmax(stats.binom.cdf(stats.binom.isf(1e-5, n, p0), n, p1) <= 1e-3)]
    assert ldp.analyze(coins(p0), coins(p1)).required_n(1e-5, 1e-3, None).n == exact


def test_inseparable_classes():
    a = ldp.analyze(ideal(stats.norm(), 500), ideal(stats.norm(0.01), 500))
    n, threshold, status = a.required_n(1e-3, 1e-3)
    assert np.isnan([n, threshold]).all()
    assert status is Status.NOT_SEPARATED


@pytest.mark.parametrize(
    ("p", "n", "threshold", "exact"), [(0.1, 50, 0.5, 1.01498e-12), (0.01, 100, 0.07, 7.1084e-5)]
)
@pytest.mark.parametrize("unit", [1.0, np.float32(0.1)])
def test_ties_and_rounding(p, n, threshold, exact, unit):
    scores = coins(p).astype(type(unit)) * unit
    at = threshold * round(float(unit), 3)
    a = ldp.analyze(scores, scores)
    assert a.false_alarm(n, at).log_p == pytest.approx(math.log(exact), abs=1e-4)
    assert a.miss(n, at).log_p == pytest.approx(-exact, abs=1e-11, rel=1e-3)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e4, 1), (0, 1e-10), (-3e40, 1e40)])
def test_shift_and_scale(shift, scale):
    scores = np.repeat([-1.0, 0, 1, 2], 500) * scale + shift
    found = ldp.analyze(scores, scores + scale).false_alarm(20, 1.5 * scale + shift)
    assert found.log_p == pytest.approx(math.log(2.31778e-5), abs=1e-5)


def test_no_root():
    found = ldp.analyze([-1, 0, 1, 2], [5]).false_alarm(10, [-3, 2, 2.5])
    np.testing.assert_allclose(found.log_plugin, [0, -10 * math.log(4), -np.inf])
    assert found.status[2] is Status.BEYOND_DATA
    assert np.isnan(found.log_p[2])
    assert found.log_upper[2] > math.log(1e-4)


def test_constant_scores():
    a = ldp.analyze(np.full(1000, 3.0), np.full(1000, 3.0))
    found = a.false_alarm(10, [2.0, 3.0, 3.01])
    np.testing.assert_array_equal(found.log_p, [0, 0, np.nan])
    assert found.log_upper[2] == pytest.approx(math.log(1 - 0.025 ** (10 / 1000)))
    assert a.required_n(0.01, 0.01).status is Status.NOT_SEPARATED
    assert "no number of observations" in a.summary()


def test_reversed_scores():
    high, low = ideal(stats.norm(1)), ideal(stats.norm())
    with pytest.raises(ValueError, match="lower_is_h1"):
        ldp.analyze(high, low)
    a = ldp.analyze(high, low, lower_is_h1=True)
    for found in (a.false_alarm(25, 0.5), a.miss(25, 0.5)):
        assert found.log_p == pytest.approx(math.log(6.2097e-3), abs=2e-3)
    assert a.threshold(25, 6.2097e-3, None) == pytest.approx(0.5, abs=1e-3)
    assert a.lmgf0.mean == pytest.approx(1, abs=1e-5)
    assert a.moments(4)["mean"].values.ravel() == pytest.approx([1, 0])
    # Ties still go to H1.
    flipped = ldp.analyze(coins(0.9), coins(0.5), lower_is_h1=True)
    assert flipped.false_alarm(50, 0.5).log_p == pytest.approx(math.log(1.01498e-12), abs=1e-4)


def test_exponents(normal):
    assert normal.chernoff_information() == pytest.approx(1 / 8, rel=1e-3)
    assert normal.chernoff.lower < 1 / 8 < normal.chernoff.upper
    assert ldp.chernoff_information(normal.lmgf0, normal.lmgf1) == pytest.approx(
        normal.chernoff_information(), rel=1e-5
    )
    table = normal.tradeoff(9)
    np.testing.assert_allclose(table.miss_exponent, (1 - table.threshold) ** 2 / 2, atol=1e-3)


def test_det_curve(normal):
    table = normal.det(16, points=9)
    deviates = special.ndtri_exp(table.false_alarm_log_p) + special.ndtri_exp(table.miss_log_p)
    np.testing.assert_allclose(deviates, -4, atol=0.01)


def test_named_methods():
    scores = ideal(stats.expon(), 100_000)
    a = ldp.analyze(scores, scores + 1)
    paper = a.threshold(100, 1e-6, method="gaussian")
    assert paper == pytest.approx(scores.mean() + scores.std() * stats.norm.isf(1e-6) / 10)
    assert stats.gamma.sf(100 * paper, 100) > 13e-6
    found = a.false_alarm(100, paper, method="gaussian")
    assert found.log_p == pytest.approx(math.log(1e-6))
    assert found.log_upper > stats.gamma.logsf(100 * paper, 100)


def test_probabilities():
    p0, p1 = (special.expit(ideal(stats.norm(mean))) for mean in (0, 1))
    found = ldp.analyze(p0, p1, log_odds=True).false_alarm(25, 0.5)
    assert found.log_p == pytest.approx(math.log(6.2097e-3), abs=2e-3)
    saturated = np.concatenate([[0.0], p1, [1.0, 1.00001]])
    assert ldp.analyze(p0, saturated).moments(1)["mean"][1] == pytest.approx(saturated.mean())
    with pytest.raises(ValueError, match=r"3 probabilities.*logits.*clip"):
        ldp.analyze(p0, saturated, log_odds=True)
    for clip in ((-2, 2), special.expit([-2, 2])):
        assert ldp.analyze(p0, saturated, log_odds=True, clip=clip).clip == pytest.approx((-2, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: ldp.analyze([], [1]), "empty"),
        (lambda a: ldp.analyze([0, np.inf], [1]), "finite"),
        (lambda a: ldp.analyze(["a"], [1]), "numbers"),
        (lambda a: ldp.analyze(np.zeros((5, 2)), [1]), "shape"),
        (lambda a: ldp.analyze([0], [1], clip=(1, 0)), "clip"),
        (lambda a: ldp.analyze([0], [1], dependence="none"), "dependence"),
        (lambda a: ldp.analyze([0, 1], [1], groups0=[1]), "group labels"),
        (lambda a: ldp.analyze(np.zeros(2000), [1], groups0=np.arange(2000)), "at most 1,000"),
        (lambda a: a.threshold(10, 1.0), "alpha"),
        (lambda a: a.required_n(0.1, 0.0), "beta"),
        (lambda a: a.miss(0, 0.5), "n must"),
        (lambda a: a.miss(2.5, 0.5), "n must"),
        (lambda a: a.miss(10**10, 0.5), "n must"),
        (lambda a: a.miss(5, np.zeros(10**6)), "points"),
        (lambda a: a.miss(5, 0.5, method="magic"), "method"),
        (lambda a: a.miss(5, 0.5, method="certified"), "clip"),
        (lambda a: a.curve([5]), "alpha or threshold"),
        (lambda a: a.by_group(), "no groups"),
    ],
)
def test_bad_input(normal, call, message):
    with pytest.raises(ValueError, match=message):
        call(normal)


def brute_force(scores, n, threshold, cells=2**17):
    """The sample's own tail: counted for n ≤ 2, and otherwise by one long linear convolution."""
    x = np.sort(scores)
    if n <= 2:
        needed = [threshold] if n == 1 else 2 * threshold - x
        return math.log(np.mean(x.size - np.searchsorted(x, needed)) / x.size)
    kept = x[x >= n * threshold - (n - 1) * x[-1]]
    if kept[0] == kept[-1]:
        return n * math.log(kept.size / x.size)
    step = 1.0 if np.all(x % 1 == 0) else np.ptp(kept) * n / cells
    index = np.rint((kept - kept[0]) / step).astype(int)
    offsets = kept[0] + step * index - threshold
    most = 1e6 / np.ptp(x)
    t = max(optimize.brentq(lambda t: special.softmax(t * offsets) @ offsets, -most, most), 0)
    size = fft.next_fast_len(n * index.max() + 1, real=True)
    mass = fft.irfft(fft.rfft(np.bincount(index, special.softmax(t * offsets)), size) ** n, size)
    sums = n * offsets[0] + step * np.arange(size)
    tail = mass[sums >= 0] @ np.exp(-t * sums[sums >= 0])
    return n * (special.logsumexp(t * offsets) - math.log(x.size)) + math.log(tail)


@pytest.mark.parametrize("name", REAL_SETS)
def test_plugin_is_exact_on_real_scores(data, name):
    table, rng = read_real(data, name), np.random.default_rng(0)
    a, deepest = ldp.analyze(table.scores0, table.scores1, dependence="independent"), 0
    for scores, sign, error in ((table.scores0, 1, a.false_alarm), (table.scores1, -1, a.miss)):
        scores = sign * np.asarray(scores, float)
        for n in (1, 2, 3, 5, 8, 12, 60):
            reach = (scores.max() - scores.mean()) * min(0.98, 3.5 / n**0.5)
            for threshold in scores.mean() + reach * rng.uniform([0.05, 0.8], [0.8, 1]):
                exact = brute_force(scores, n, threshold)
                if exact > math.log(1e-45):
                    assert error(n, sign * threshold).log_plugin == pytest.approx(exact, abs=0.02)
                    deepest = min(deepest, exact)
    assert deepest < math.log(1e-30)
