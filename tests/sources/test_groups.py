import math

import numpy as np
import pytest
from scipy import special, stats

import ldpjax as ldp
from ldpjax.sources import groups as module


def test_identical_groups_share_their_tail():
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(10), 500)
    options = {"groups0": labels, "dependence": "independent"}
    needed = [
        ldp.analyze(rng.normal(size=5000), rng.normal(1, 1, 5000), **options)
        .required_n(1e-6, 1e-6)
        .n
        for _ in range(5)
    ]
    assert 91 <= np.median(needed) <= 2 * 91


def test_one_heavy_group_is_not_hidden_among_light_ones():
    rng, labels = np.random.default_rng(1), np.repeat(np.arange(30), 2000)
    scores = np.append(rng.standard_t(2, 2000), rng.normal(size=58_000))
    found = ldp.analyze(scores, groups0=labels, dependence="independent").false_alarm(50, 4.0)
    assert found.log_upper > math.log(50 / 30) + stats.t.logsf(200, 2) - 1


@pytest.mark.parametrize("law", [stats.norm(), stats.gamma(3), stats.poisson(3)])
def test_a_batch_of_groups_agrees_with_exact_convolution(law, monkeypatch):
    rng, labels = np.random.default_rng(2), np.repeat(np.arange(30), 400)
    scores, n = law.rvs(labels.size, random_state=rng) + labels % 2, np.array([10, 60, 2000])
    thresholds = law.mean() + 1 + 3 * law.std() / np.sqrt(n)

    def answers():
        a = ldp.analyze(scores, scores + 5, groups0=labels, dependence="independent")
        return a.false_alarm(n, thresholds), a.by_group(threshold=thresholds[1]).exponent

    batch, rates = answers()
    monkeypatch.setattr(module, "FEW_GROUPS", 100)
    exact, exact_rates = answers()
    np.testing.assert_allclose(batch.log_plugin, exact.log_plugin, atol=0.05)
    np.testing.assert_allclose(batch.log_upper, exact.log_upper, atol=0.3)
    np.testing.assert_allclose(rates[1::2], exact_rates[1::2], rtol=0.01)


def test_many_groups_against_the_normal_law():
    z, means = stats.norm.ppf((np.arange(1000) + 0.5) / 1000), np.linspace(0, 0.5, 200)
    a = ldp.analyze((means[:, None] + z).ravel(), groups0=np.repeat(np.arange(200), 1000))
    for n, threshold in ((1, 2.0), (30, 1.0), (400, 0.75)):
        exact = special.logsumexp(stats.norm.logsf((threshold - means) * n**0.5), b=1 / 200)
        found = a.false_alarm(n, threshold)
        assert found.log_p == pytest.approx(exact, abs=0.06)
        assert found.log_lower < exact < found.log_upper


@pytest.mark.parametrize("count", [3, 60])
def test_dependence_within_groups_is_found(count):
    rng, labels = np.random.default_rng(3), np.repeat(np.arange(count), 6000 // count)
    rows = rng.normal(size=6000) + 5 * labels
    assert not ldp.analyze(rows, groups0=labels).is_dependent
    assert ldp.analyze(rows + np.repeat(rng.normal(size=1200), 5), groups0=labels).is_dependent


def test_many_constant_groups_within_a_shown_range():
    ratings = np.random.default_rng(4).integers(0, 5, 6000)
    assert (
        ldp.analyze(np.zeros(6000), ratings, groups0=np.arange(6000) // 200)
        .required_n(1e-6, 1e-6)
        .n
        < 60
    )
