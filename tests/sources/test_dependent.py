import math

import numpy as np
import pytest
from scipy import stats

import ldpjax as ldp
from experiments import laws
from experiments.calibration import cases
from ldpjax import Status
from ldpjax.inference.summary import Summary
from ldpjax.sources.independent import Independent


def series(scores, **options):
    return ldp.analyze(scores, dependence="series", **options)


def counted(scores, n, threshold):
    sums = np.cumsum(np.append(0, scores))
    return math.log(np.mean(sums[n:] - sums[:-n] >= n * threshold - 1e-9))


@pytest.mark.parametrize(
    "process", [laws.autoregression(0.5), laws.autoregression(-0.5), laws.markov_chain(0.7, 0.2)]
)
def test_a_declared_series(process):
    a = series(process.draw(np.random.default_rng(6), 400_000))
    for n in (30, 100, 1000):
        threshold, truth = process.threshold(n, 1e-4)
        found = a.false_alarm(n, threshold, confidence=0.9999)
        assert found.log_p == pytest.approx(math.log(truth), abs=math.log(3))
        assert found.log_lower < math.log(truth) < found.log_upper


def test_each_reading_of_one_series():
    draw, rng = laws.autoregression(0.5).draw, np.random.default_rng(7)
    classes = draw(rng, 200_000), draw(rng, 200_000) + 1
    a, unknown = ldp.analyze(*classes, dependence="series"), ldp.analyze(*classes)
    assert a.false_alarm(100, 0.5).log_p == pytest.approx(math.log(1.8293e-3), abs=0.5)
    assert a.independent.false_alarm(100, 0.5).log_p == pytest.approx(math.log(2.87e-7), abs=1)
    assert a.chernoff_information() == pytest.approx(1 / 24, rel=0.1)
    assert a.lmgf0.variance == pytest.approx(3, rel=0.1)

    assert unknown.is_dependent
    assert unknown.required_n(1e-6, 1e-6).status is Status.DEPENDENT_ROWS
    found = unknown.findings(n=[100])
    assert found["series"]["required_n"] == a.required_n(1e-6, 1e-6).n
    assert found["independent"]["required_n"] == pytest.approx(91, abs=8)
    text = " ".join(unknown.summary(n=[100]).split())
    assert "Combine" not in text
    assert all(f"--{x}" in text for x in ("subject", "dependence series", "dependence independent"))


def test_unknown_dependence_counts_single_scores_and_bounds_the_rest():
    a = ldp.analyze(laws.autoregression(0.5).draw(np.random.default_rng(0), 200_000))
    assert a.false_alarm(1, 2.0).log_p == pytest.approx(stats.norm.logsf(2), abs=0.12)
    # The worst that any dependence can do: the top share p, whose mean is the threshold, together.
    p = 1e-3
    worst = stats.norm.pdf(stats.norm.isf(p)) / p
    found = a.false_alarm([2, 10**6], worst, confidence=0.999)
    assert (found.status == Status.DEPENDENT_ROWS).all()
    assert np.all((math.log(p) < found.log_upper) & (found.log_upper < math.log(4 * p)))


def test_an_interval_counts_runs_not_rows():
    rows = np.repeat(np.random.default_rng(1).normal(size=2000), 50)
    found = ldp.analyze(rows).false_alarm(1, 0.0)
    half_width = (math.exp(found.log_upper) - math.exp(found.log_lower)) / 2
    assert half_width == pytest.approx(1.96 * 0.5 / 2000**0.5, rel=0.4)


@pytest.mark.parametrize("dependence", ["auto", "series"])
def test_rare_bursts_are_not_averaged_away(dependence):
    rng = np.random.default_rng(0)
    flags, noise = 1.0 * (rng.random(100_000) < 0.02), rng.normal(size=300_000)
    for i in rng.choice(99_990, 20):
        flags[i : i + 10] = 1
        noise[3 * i : 3 * i + 5] += 6
    for scores, clip, questions in (
        (flags, None, [(10, 0.8), (20, 0.5), (200, 0.08)]),
        (noise.clip(-5, 5), (-5, 5), [(5, 4.5), (10, 2.0), (40, 0.9)]),
        (cases.three_runs(rng), None, [(200, 0.6)]),
    ):
        a = ldp.analyze(scores, clip=clip, dependence=dependence)
        assert a.is_dependent
        for n, threshold in questions:
            assert a.false_alarm(n, threshold).log_upper > counted(scores, n, threshold)


@pytest.mark.parametrize("dependence", ["auto", "series"])
@pytest.mark.parametrize("process", [laws.drifting_spread(), laws.regime_switching(share=0.03)])
def test_thresholds_hold_when_the_spread_or_the_regime_moves(process, dependence):
    rng, truth = np.random.default_rng(2), process.threshold(100, 1e-6)[0]
    chosen = [
        ldp.analyze(process.draw(rng, 100_000), dependence=dependence).threshold(100, 1e-6)
        for _ in range(12)
    ]
    assert np.sum(np.array(chosen) > truth) >= stats.binom.ppf(1e-4, 12, 0.95)


def test_garch():
    rng = np.random.default_rng(3)
    limits = [series(laws.garch(rng, 20_000)).false_alarm(20, 1.6).log_upper for _ in range(20)]
    assert np.sum(np.array(limits) > math.log(8.5e-6)) >= stats.binom.ppf(1e-4, 20, 0.95)


def test_an_echo_at_one_long_lag():
    noise = np.random.default_rng(0).normal(size=5050)
    found = series((noise[50:] + noise[:-50]) / 2**0.5).false_alarm(200, 0.445)
    assert found.log_upper > stats.norm.logsf(200 * 0.445 / 350**0.5)


def test_a_drifting_series_gets_no_number():
    walk = np.cumsum(np.random.default_rng(8).normal(size=20_000))
    found = series(walk).false_alarm(50_000, walk.mean() + 30)
    assert not found.ok
    assert found.log_upper > math.log(0.1)


@pytest.mark.parametrize("dependence", ["unknown", "series"])
def test_limits_never_rise(dependence):
    sums = np.convolve(np.random.default_rng(4).normal(0, 0.5, 50_003), np.ones(4), "valid")
    a = ldp.analyze(sums, dependence=dependence)
    for n in (1, 7, 200):
        assert np.all(np.diff(a.false_alarm(n, np.linspace(0.2, 6, 150)).log_upper) < 1e-3)


def test_an_answer_that_the_input_contradicts_is_not_given():
    rows = cases.three_runs(np.random.default_rng(5))
    a = ldp.Analysis(*(Independent(Summary().add(x), ordered=True) for x in (rows, rows + 1)))
    found = a.false_alarm(200, 0.6)
    assert found.status is Status.CONTRADICTED
    assert found.log_upper > counted(rows, 200, 0.6)
    assert math.isnan(a.threshold(200, 1e-12))
    assert a.required_n(1e-9, 1e-9).status is Status.CONTRADICTED


def test_a_headline_that_assumes_independence_says_what_that_is_worth():
    z = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    a = ldp.analyze(z, z + 1)
    n, text = a.required_n(1e-6, 1e-6).n, " ".join(a.summary(n=[10]).split())
    raised = stats.norm.sf(a.threshold(n, 1e-6) / math.sqrt((1 + 0.05 * (n - 1)) / n))
    assert "confidence, if the observations are independent." in text
    assert f"0.05 among the {n} would raise false alarms to about {100 * raised:.2g}%" in text


def test_means_of_a_binary_series_end_where_its_scores_do():
    rng = np.random.default_rng(6)
    classes = (np.repeat(1.0 * (rng.random(6000) < p), 5) for p in (0.1, 0.8))
    assert 150 < ldp.analyze(*classes, dependence="series").required_n(1e-6, 1e-6).n < 500
