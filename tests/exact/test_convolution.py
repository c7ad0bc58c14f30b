import itertools

import numpy as np
import pytest
from scipy import special, stats

from ldpjax.exact.convolution import sum_tail


def enumerated(x, w, n, total):
    """The tail from the multinomial law of how often each point is drawn."""
    counts = np.array(
        [c for c in itertools.product(range(n + 1), repeat=x.size - 1) if sum(c) <= n]
    )
    counts = np.column_stack([counts, n - counts.sum(1)])
    return special.logsumexp(stats.multinomial.logpmf(counts[counts @ x >= total], n, w))


@pytest.mark.parametrize("n", [1, 2, 3, 7, 20])
def test_a_few_points_off_any_lattice(n):
    rng = np.random.default_rng(n)
    for _ in range(5):
        x, w = np.sort(rng.normal(size=4)), rng.dirichlet(np.ones(4))
        total = n * rng.uniform(x[0], x[-1])
        assert sum_tail(x, w, n, total).log_p == pytest.approx(enumerated(x, w, n, total), abs=1e-9)


@pytest.mark.parametrize(
    ("n", "k"), [(50, 25), (2000, 1500), (10**6, 102_000), (10**9, 10**8 + 50_000)]
)
def test_binomial_at_any_n(n, k):
    got = sum_tail(np.array([0.0, 1]), np.array([0.9, 0.1]), n, k - 0.5, span=1.0).log_p
    exact = special.logsumexp(stats.binom.logpmf(np.arange(k, min(n, k + 10**5) + 1), n, 0.1))
    assert got == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("n", [3, 100, 10**4, 10**6, 10**9])
def test_normal_at_any_n(n):
    x = np.linspace(-12, 12, 20_001)
    got = sum_tail(x, special.softmax(-(x**2) / 2), n, 9.001 * n**0.5).log_p
    assert got == pytest.approx(stats.norm.logsf(9.001), abs=0.02)


def test_an_outlier_does_not_coarsen_the_grid():
    bulk = np.linspace(-8, 8, 20_001)
    x, w = np.append(bulk, 1e9), np.append(special.softmax(-(bulk**2) / 2) * (1 - 1e-7), 1e-7)
    exact = 1e-6 + stats.norm.sf(4.5)
    assert sum_tail(x, w, 10, 4.5 * 10**0.5).log_p == pytest.approx(np.log(exact), abs=0.01)


def test_atoms_among_continuous_scores_keep_their_ties():
    # With atoms at ±1 and little between them, the sum is 0 with high probability.
    x = np.linspace(-1, 1, 400) ** 3
    w = np.concatenate([[0.49], np.full(398, 0.02 / 398), [0.49]])
    closed, strict = (np.exp(sum_tail(x, w, 6, total).log_p) for total in (-1e-12, 1e-12))
    assert closed - strict == pytest.approx(20 * 0.49**6, rel=1e-3)
    assert closed + strict == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("n", "error"), [(3000, 0.02), (30_000, 0.005), (300_000, 0.005)])
@pytest.mark.parametrize("deviate", [3, 25])
def test_long_sums_off_any_lattice(n, error, deviate):
    x, w = np.array([0, 1, np.pi]), np.array([0.6, 0.3, 0.1])
    total = n * (w @ x) + deviate * np.sqrt(n * w @ (x - w @ x) ** 2)
    top = np.arange(n // 20, n // 4)
    middle = stats.binom.logsf(np.floor(total - np.pi * top), n - top, 1 / 3)
    exact = special.logsumexp(stats.binom.logpmf(top, n, 0.1) + middle)
    assert sum_tail(x, w, n, total).log_p == pytest.approx(exact, abs=error)
