"""Declared series: estimates from long ones, and thresholds where spread or regime moves."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

import ldpjax as ldp
from experiments import laws
from experiments.calibration.figures import Claim, Row, answer, by_law, figures, judged, print_table

SHORT_MEMORY = {
    **{f"AR(1), ρ = {rho}": laws.autoregression(rho) for rho in (-0.5, 0.3, 0.7)},
    **{
        f"Markov, ρ = {rho}": laws.markov_chain(rho, p)
        for rho, p in ((-0.5, 0.5), (0.4, 0.3), (0.7, 0.1))
    },
}
HARD = {
    "drifting spread, 1e5 rows": (laws.drifting_spread(), 100_000),
    "regime switches, 1e5 rows": (laws.regime_switching(), 100_000),
    "slow drift, 2e4 rows": (laws.slow_drift(), 20_000),
    "AR(1), ρ = 0.5, 2e4 rows": (laws.autoregression(0.5), 20_000),
    "AR(1), ρ = 0.9, 2e4 rows": (laws.autoregression(0.9), 20_000),
}


def long_series(rng: np.random.Generator, repeats: int) -> Iterator[Row]:
    for (name, process), _ in itertools.product(SHORT_MEMORY.items(), range(repeats)):
        a = ldp.analyze(process.draw(rng, 10**6), dependence="series")
        for n in (20, 50, 100, 300, 1000):
            threshold, truth = process.threshold(n, 1e-5)
            yield answer(a.false_alarm(n, threshold), math.log(truth), law=name, n=n)


def hard_series(rng: np.random.Generator, repeats: int, dependence: str) -> Iterator[Row]:
    for (name, (process, m)), _ in itertools.product(HARD.items(), range(repeats)):
        a = ldp.analyze(process.draw(rng, m), dependence=dependence)
        for n, p in itertools.product((5, 20, 100, 1000), (1e-2, 1e-4, 1e-6)):
            truth, _ = process.threshold(n, p)
            row = answer(a.false_alarm(n, truth), math.log(p), law=name, n=n, p=p)
            yield row | (judged(a.threshold(n, p), truth, 0.0) if p == 1e-6 else {})


def study(rng: np.random.Generator, quick: bool) -> list[Claim]:
    long = pd.DataFrame(long_series(rng, 1 if quick else 6))
    print_table("Series", long)
    hard = pd.DataFrame(hard_series(rng, 3 if quick else 40, "series"))
    print_table("Declared a series", hard)
    print_table("Undeclared", pd.DataFrame(hard_series(rng, 1 if quick else 40, "auto")))
    holds = figures(hard)["thresholds hold"] if quick else by_law(hard, "thresholds hold")
    return [
        Claim("Series at 1e-5 from 1e6 rows: answered", long.ok.mean(), "≥", 0.9),
        Claim("The same: worst factor from the truth", math.exp(long.error.abs().max()), "≤", 3),
        Claim("The same: intervals cover", figures(long)["covered"], "≥", 0.9),
        Claim("Harder series: intervals cover", figures(hard)["covered"], "≥", 0.9),
        Claim("The same: thresholds for 1e-6 hold, worst process", holds, "≥", 0.93),
    ]
