import numpy as np
import pytest
from scipy import special

import ldpjax as ldp
from ldpjax.exact.lattice import find_lattice
from ldpjax.exact.points import Points
from ldpjax.inference.dependence import is_dependent


def test_thinning_keeps_moments_extremes_and_ties():
    rng = np.random.default_rng(0)
    scores = np.concatenate([rng.lognormal(size=100_000), np.ones(5000), [1e9]])
    values, counts = Points.of(scores).thinned(64)
    assert values.size < 3000
    np.testing.assert_array_equal(values[-50:], np.sort(scores)[-50:])
    assert counts[values == 1.0] == 5000
    for t in (-20.0, -1.0, 1e-9):
        exact = special.logsumexp(t * scores)
        assert special.logsumexp(t * values, b=counts) == pytest.approx(exact, abs=1e-7)


def test_chunks_and_merged_summaries_match_the_whole():
    scores = np.random.default_rng(1).normal(size=600_000)
    first, second = ldp.Summary(), ldp.Summary()
    for i, chunk in enumerate(np.array_split(scores, 40)):
        (first if i < 25 else second).add(chunk)
    merged = first.merge(second)
    assert (first.count, merged.count) == (375_000, 600_000)
    np.testing.assert_array_equal(merged.rows, scores)
    np.testing.assert_allclose([merged.mean, merged.std], [scores.mean(), scores.std()], rtol=1e-9)
    whole, parts = (
        ldp.analyze(s, [9.0]).false_alarm([1, 30], [2.5, 1.0]) for s in (scores, merged)
    )
    np.testing.assert_allclose(parts.log_upper, whole.log_upper, atol=5e-3)
    assert whole.log_p[0] == pytest.approx(np.log(np.mean(scores >= 2.5)), abs=1e-3)


def test_a_refused_chunk_changes_nothing():
    summary = ldp.Summary().add([1.0, 2.0])
    with pytest.raises(ValueError, match="nan at index 1"):
        summary.add([5.0, np.nan])
    assert (summary.count, summary.mean) == (2, 1.5)


@pytest.mark.parametrize(
    ("values", "span"),
    [
        ([0, 6, 10, 15], 1),
        (1e4 + np.array([-1, 0, 1, 2]) * 0.1, 0.1),
        (np.array([-1, 0, 1, 2]) * 1e-10, 1e-10),
        (np.arange(30, dtype=np.float32) / np.float32(10), 0.1),
        ([0.3, np.pi], np.pi - 0.3),
        ([0, 1, np.sqrt(2)], 0),
        (np.sort(np.random.default_rng(0).normal(size=100)), 0),
    ],
)
def test_lattices(values, span):
    assert find_lattice(np.asarray(values, float)).span == pytest.approx(span, rel=1e-6, abs=0)


def test_independent_rows_are_rarely_called_dependent():
    rng = np.random.default_rng(2)
    draws = (rng.normal, rng.standard_cauchy, lambda size: rng.random(size) < 0.005)
    flagged = sum(is_dependent(1.0 * draw(size=2000)) for draw in draws * 100)
    assert flagged <= 4


@pytest.mark.parametrize("share", [0.01, 0.02, 0.04])
def test_ties_at_the_ends_are_not_taken_for_dependence(share):
    rng = np.random.default_rng(2)
    saturated = (np.clip(rng.random(10_000), share, 1 - share) for _ in range(100))
    assert sum(map(is_dependent, saturated)) <= 2


@pytest.mark.parametrize("kind", ["runs", "volatility", "interleaved", "drift"])
def test_dependence_of_many_kinds_is_found(kind):
    rng = np.random.default_rng(3)
    noise, slow = rng.normal(size=20_000), np.repeat(rng.normal(size=400), 50)
    series = {
        "runs": noise + 0.2 * slow,
        "volatility": noise * np.exp(slow / 2),
        "interleaved": noise + np.roll(noise, 3),
        "drift": noise + np.linspace(0, 1, noise.size),
    }[kind]
    assert is_dependent(series)
    assert not is_dependent(np.sort(series)[::-1])
