"""Independent scores from known laws: means of n, and one score far beyond the data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

import ldpjax as ldp
from experiments import laws
from experiments.calibration.figures import Claim, Row, answer, by_law, figures, judged, print_table

SIZES = (1, 5, 50, 200, 1000)
LEVELS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-12)
REPEATS = {200: 10, 1000: 15, 8000: 30, 100_000: 8, 1_000_000: 1}
SINGLE_REPEATS = {10_000: 60, 100_000: 30, 1_000_000: 10}


def _kind(name: str) -> Row:
    law = laws.LAWS[name]
    kind = {"heavy": law.heavy, "contaminated": law.contaminated}
    return {"law": name, "held_out": name in laws.HELD_OUT, **kind}


def means(rng: np.random.Generator, repeats: dict[int, int], names: list[str]) -> Iterator[Row]:
    for name, (m, count) in itertools.product(names, repeats.items()):
        law, (x, w) = laws.LAWS[name], laws.nodes(name)
        # Only a sample that can be expected to hold the outliers says anything of them.
        for _ in range(
            0
            if law.contaminated and m * law.parts[1][0] < 10
            else count * (1 + 4 * law.contaminated)
        ):
            a = ldp.analyze(law.draw(rng, m), dependence="independent")
            for n, p in itertools.product(SIZES, LEVELS):
                threshold, truth = laws.true_threshold(name, n, p)
                if truth < 1e-3 * p:  # A bounded law has no such threshold.
                    continue
                row = answer(a.false_alarm(n, threshold), math.log(truth), m=m, n=n, p=p)
                if p == 1e-6 and n in (5, 200):
                    row |= judged(a.threshold(n, p), threshold, w @ x)
                yield row | _kind(name)


def single(rng: np.random.Generator, repeats: dict[int, int], names: list[str]) -> Iterator[Row]:
    for name, (m, count) in itertools.product(names, repeats.items()):
        law, (x, w) = laws.LAWS[name], laws.nodes(name)
        median = x[np.searchsorted(np.cumsum(w), 0.5)]
        truth, _ = laws.true_threshold(name, 1, 0.01 / m)
        for _ in range(0 if law.contaminated and m * law.parts[1][0] < 10 else count):
            chosen = ldp.analyze(law.draw(rng, m), dependence="independent").threshold(1, 0.01 / m)
            yield judged(chosen, truth, median) | _kind(name) | {"m": m}


def study(rng: np.random.Generator, quick: bool) -> list[Claim]:
    names = [name for name in laws.LAWS if not (quick and name in laws.HELD_OUT)]
    rows = pd.DataFrame(means(rng, {200: 1, 8000: 4} if quick else REPEATS, names))
    one = pd.DataFrame(single(rng, {10_000: 8} if quick else SINGLE_REPEATS, names))
    one = one[one.holds.notna()]
    for held_out, title in ((False, "Scores"), (True, "Held-out laws"))[: 2 - quick]:
        print_table(title, rows[rows.held_out == held_out])
        print_table(f"{title}, one at α = 0.01/m", one[one.held_out == held_out])
    plain, heavy = rows[~rows.contaminated], rows[rows.heavy]
    light = plain[~plain.heavy & (plain.m >= 5000) & (plain.n >= 50) & (plain.p >= 1e-8)]
    cells = light[light.ok & (light.m == 8000)].groupby(["law", "n", "p"])
    widths = cells.apply(lambda c: (c.upper - c.lower).median() / (2 * 1.96 * c.error.std()))
    slack = heavy[(heavy.m == 8000) & (heavy.p == 1e-6)].upper.median()
    everything, plain_one = figures(rows), one[~one.contaminated]
    claims = [
        Claim("Intervals cover, among ok answers", everything["covered"], "≥", 0.9),
        Claim(
            "Heavy tails: any limit 10 times under the truth",
            figures(heavy)["any limit 10× low"],
            "≤",
            0.05,
        ),
        Claim(
            "Heavy tails: median limit over a true 1e-6, from 8,000 scores",
            math.exp(slack),
            "≤",
            1000,
        ),
        Claim("Light tails, m ≥ 5,000, n ≥ 50, down to 1e-8: answered", light.ok.mean(), "≥", 0.9),
        Claim("The same: median width over what the spread warrants", widths.median(), "≤", 1.5),
        Claim(
            "Thresholds for 1e-6 hold, n ≥ 2",
            everything["thresholds hold"],
            "≥",
            0.93 if quick else 0.97,
        ),
        Claim(
            "One score at α = 0.01/m: thresholds hold",
            one.holds.mean(),
            "≥",
            0.9 if quick else 0.96,
        ),
    ]
    if quick:  # The rest take more repeats than that.
        return claims
    return [
        *claims,
        Claim(
            "Ok, with the truth over 10 times the limit",
            everything["ok, limit 10× low"],
            "≤",
            0.001,
        ),
        Claim("Thresholds for n ≥ 2, worst law", by_law(plain, "thresholds hold"), "≥", 0.93),
        Claim(
            "The same, contaminated normals",
            by_law(rows[rows.contaminated], "thresholds hold"),
            "≥",
            0.85,
        ),
        Claim("One score: thresholds hold, worst law", by_law(one, "thresholds hold"), "≥", 0.9),
        Claim(
            "One score: distance, worst tail up to exponential",
            by_law(plain_one[~plain_one.heavy], "distance", max),
            "≤",
            1.8,
        ),
        Claim(
            "One score: distance, worst heavy tail",
            by_law(one[one.heavy], "distance", max),
            "≤",
            3.2,
        ),
    ]
