"""Inputs on which independent rows would promise far too much, under default settings."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import stats

import ldpjax as ldp
from experiments import laws
from experiments.calibration.figures import Claim, print_rows

Case = Callable[[np.random.Generator], bool]


def documents(rng: np.random.Generator, count: int = 3000) -> list[np.ndarray]:
    """20 to 1,500 tokens each: an N(0, 0.15²) offset, plus unit AR(1) noise of ρ = 0.3."""
    lengths = rng.integers(20, 1501, count)
    rows = laws.autoregression(0.3).draw(rng, lengths.sum())
    return np.split(rows + np.repeat(rng.normal(0, 0.15, count), lengths), np.cumsum(lengths)[:-1])


def all_pairs(rng: np.random.Generator, count: int = 400) -> tuple[np.ndarray, np.ndarray]:
    """Unit normal scores, of which each identity of a pair gives a quarter of the variance."""
    pairs = rng.permutation(np.transpose(np.triu_indices(count, 1)))
    effects = rng.normal(0, 0.5, count)
    return effects[pairs].sum(1) + rng.normal(0, 0.5**0.5, len(pairs)), pairs


def three_runs(rng: np.random.Generator) -> np.ndarray:
    rows = rng.normal(size=10**6)
    for start in rng.choice(4999, 3, replace=False) * 200 + 77:
        rows[start : start + 200] += 0.8
    return rows


def _documents(rng: np.random.Generator) -> bool:
    a = ldp.analyze(documents(rng), [rows + 0.5 for rows in documents(rng)])
    truth = stats.norm.logsf(0.25 / math.hypot(0.15, laws.autoregression_std(0.3, 3739)))
    found = a.false_alarm(3739, 0.25)
    return math.isnan(a.required_n(1e-6, 1e-6).n) and found.log_lower < truth < found.log_upper


def _pairs(low: float, high: float) -> Case:
    def case(rng: np.random.Generator) -> bool:
        scores, pairs = all_pairs(rng)
        ratio = ldp.analyze(scores, subjects0=pairs).threshold(1, 1e-3) / stats.norm.isf(1e-3)
        return low < ratio < high

    return case


def _runs(dependence: str) -> Case:
    def case(rng: np.random.Generator) -> bool:
        rows = three_runs(rng)
        sums = np.cumsum(rows)
        counted = np.mean(sums[200:] - sums[:-200] >= 0.6 * 200)
        return ldp.analyze(rows, dependence=dependence).false_alarm(200, 0.6).log_upper > math.log(
            counted
        )

    return case


def _covers(draw: laws.Draw, m: int, n: int, threshold: float, p: float, dependence: str) -> Case:
    def case(rng: np.random.Generator) -> bool:
        found = ldp.analyze(draw(rng, m), dependence=dependence).false_alarm(n, threshold)
        return found.log_lower < math.log(p) < found.log_upper

    return case


def _groups(rng: np.random.Generator) -> bool:
    groups = np.repeat(np.arange(10), 500)
    a = ldp.analyze(rng.normal(size=5000), rng.normal(1, 1, 5000), groups0=groups)
    return 91 <= a.required_n(1e-6, 1e-6).n <= 2 * 91


def _unflagged(rng: np.random.Generator) -> bool:
    m = int(10 ** rng.uniform(2, 4.5))
    draw = (rng.normal, rng.standard_cauchy, rng.exponential, rng.poisson)[rng.integers(4)]
    return not ldp.analyze(draw(size=m), draw(size=m) + 1e9).is_dependent


_DRIFT = laws.slow_drift()
CASES: dict[str, tuple[Case, int, float]] = {
    "3,000 documents: no n, and the interval holds the true false alarms": (_documents, 20, 0.9),
    "All pairs of 400 identities: the threshold for 1e-3 holds": (_pairs(1, math.inf), 100, 0.93),
    "The same: it is at most a fifth too high": (_pairs(0, 1.2), 100, 0.5),
    **{
        f"{name}, {reading}: {claim}": (case(dependence), repeats, 0.9)
        for dependence, reading in (("auto", "undeclared"), ("series", "as a series"))
        for name, claim, case, repeats in (
            ("Three raised runs in 1e6 rows", "the limit is over their count", _runs, 10),
            (
                "GARCH",
                "the interval holds 8.5e-6",
                lambda d: _covers(laws.garch, 20_000, 20, 1.6, 8.5e-6, d),
                100,
            ),
            (
                "Slow drift",
                "the interval holds 2.3e-4",
                lambda d: _covers(_DRIFT.draw, 20_000, 1000, *_DRIFT.threshold(1000, 2.3e-4), d),
                100,
            ),
        )
    },
    "Ten identical groups of 500: the required n is from 91 to 182": (_groups, 40, 0.9),
    "Two classes of independent rows are not flagged": (_unflagged, 3000, 0.99),
}


def study(rng: np.random.Generator) -> list[Claim]:
    claims = [
        Claim(name, np.mean([case(rng) for _ in range(repeats)]), "≥", bound)
        for name, (case, repeats, bound) in CASES.items()
    ]
    table = {
        c.text: {"repeats": f"{CASES[c.text][1]:,}", "right": f"{c.value:.1%}"} for c in claims
    }
    print_rows("Case", table)
    return claims
