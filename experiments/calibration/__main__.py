"""Do the intervals, limits and thresholds from scores hold? Against exact answers, over repeats.

``python -m experiments.calibration`` prints the tables of ``docs/calibration.md``, and exits with 1
if a target is missed. The real sets are read from ``LDPJAX_DATA``, where it exists.
"""

from __future__ import annotations

import argparse
import itertools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ldpjax as ldp
from experiments import laws

SIZES = (1, 5, 50, 200, 1000)
LEVELS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-12)
REPEATS = {200: 12, 1000: 12, 8000: 24, 100_000: 4, 1_000_000: 1}
PROCESSES = {
    **{f"AR(1), ρ = {rho}": laws.autoregression(rho) for rho in (-0.5, 0.3, 0.7)},
    **{
        f"Markov, ρ = {rho}": laws.markov_chain(rho, p)
        for rho, p in ((-0.5, 0.5), (0.4, 0.3), (0.7, 0.1))
    },
}
REAL_SETS: dict[str, tuple[list[str], dict[str, Any]]] = {
    "pyeer exp1": (["pyeer/exp1_false.txt", "pyeer/exp1_true.txt"], {}),
    "pyeer exp3": (["pyeer/exp3_false.txt", "pyeer/exp3_true.txt"], {}),
    "verification": (
        ["asvspoof/verification.txt"],
        {"score": "3", "label": "2", "h1": "target", "h0": "nontarget"},
    ),
    "countermeasure": (
        ["asvspoof/countermeasure.txt"],
        {"score": "4", "label": "3", "h1": "bonafide"},
    ),
    "plda": (["plda/scores.npy"], {"labels": "plda/targets.npy"}),
}


def read_real(folder: Path, name: str) -> ldp.io.ScoreSet:
    files, options = REAL_SETS[name]
    options = {key: folder / value if key == "labels" else value for key, value in options.items()}
    return ldp.io.read_scores(*(folder / file for file in files), **options)


def _upper_tail(scores: np.ndarray) -> ldp.Analysis:
    """An analysis with default settings, of which only H0 is asked about."""
    return ldp.analyze(scores, [scores.max() + 1])


def _row(estimate: ldp.Estimate, truth: float, **case: Any) -> dict[str, Any]:
    """Logs are measured from the truth."""
    logs = {"error": estimate.log_p, "lower": estimate.log_lower, "upper": estimate.log_upper}
    return {**case, "ok": bool(estimate.ok), **{key: log - truth for key, log in logs.items()}}


def known_laws(rng: np.random.Generator, repeats: dict[int, int]) -> Iterator[dict[str, Any]]:
    for (name, law), (m, count) in itertools.product(laws.LAWS.items(), repeats.items()):
        for _ in range(count):
            a = _upper_tail(law.draw(rng, m))
            for n, p in itertools.product(SIZES, LEVELS):
                threshold, truth = laws.true_threshold(name, n, p)
                if truth < 1e-3 * p:  # A bounded law has no such threshold.
                    continue
                row = _row(
                    a.false_alarm(n, threshold),
                    math.log(truth),
                    law=name,
                    heavy=law.heavy,
                    m=m,
                    n=n,
                    p=p,
                )
                if p == 1e-6 and n in (5, 200) and math.isfinite(chosen := a.threshold(n, p)):
                    row["holds"] = float(chosen >= threshold - 1e-9)
                yield row


def series(rng: np.random.Generator, repeats: int) -> Iterator[dict[str, Any]]:
    for (name, process), _ in itertools.product(PROCESSES.items(), range(repeats)):
        a = _upper_tail(process.draw(rng, 10**6))
        for n in (20, 50, 100, 300, 1000):
            threshold, truth = process.threshold(n, 1e-5)
            yield _row(a.false_alarm(n, threshold), math.log(truth), law=name, n=n)


def real_sets(rng: np.random.Generator, folder: Path, repeats: int) -> Iterator[dict[str, Any]]:
    """Samples drawn from each full set, whose own exact tail is then the truth."""
    for name in REAL_SETS:
        table = read_real(folder, name)
        for scores in (np.asarray(table.scores0, float), -np.asarray(table.scores1, float)):
            full = _upper_tail(np.sort(scores))
            for m, _ in itertools.product((300, 2000), range(repeats)):
                a = _upper_tail(rng.choice(scores, m))
                for n, deviates in itertools.product((5, 50, 200), (2.5, 4.0, 5.5)):
                    threshold = scores.mean() + deviates * scores.std() / math.sqrt(n)
                    if (truth := full.false_alarm(n, threshold).log_plugin) > -math.inf:
                        yield _row(a.false_alarm(n, threshold), truth, law=name, m=m, n=n)


def _figures(rows: pd.DataFrame) -> dict[str, float]:
    ok, far_off = rows[rows.ok], rows.upper < -math.log(10)
    figures = {
        "answered": rows.ok.mean(),
        "covered": ((ok.lower <= 1e-9) & (ok.upper >= -1e-9)).mean(),
        "ok, limit 10× low": (rows.ok & far_off).mean(),
        "any limit 10× low": far_off.mean(),
    }
    return figures | ({"thresholds hold": rows.holds.mean()} if "holds" in rows else {})


def _print_table(title: str, rows: pd.DataFrame) -> None:
    table = {name: _figures(group) for name, group in rows.groupby("law", sort=False)}
    table["all"] = _figures(rows)
    print(f"\n| {title} | {' | '.join(table['all'])} |\n|{' --- |' * (len(table['all']) + 1)}")
    for name, figures in table.items():
        print(f"| {name} | {' | '.join(f'{value:.1%}' for value in figures.values())} |")


def targets(known: pd.DataFrame, dependent: pd.DataFrame) -> list[tuple[str, float, str, float]]:
    """Each claim, with its measured figure and the bound that it must meet."""
    heavy, overall = known[known.heavy], _figures(known)
    light = known[~known.heavy & (known.m >= 5000) & (known.n >= 50) & (known.p >= 1e-8)]
    cells = light[light.ok & (light.m == 8000)].groupby(["law", "n", "p"])
    widths = cells.apply(lambda c: (c.upper - c.lower).median() / (2 * 1.96 * c.error.std()))
    slack = heavy[(heavy.m == 8000) & (heavy.p == 1e-6)].upper.median()
    return [
        ("Intervals cover, among ok answers", overall["covered"], "≥", 0.9),
        (
            "Heavy tails: ok, with the truth over 10 times the limit",
            _figures(heavy)["ok, limit 10× low"],
            "≤",
            0.01,
        ),
        ("Heavy tails: any limit that far off", _figures(heavy)["any limit 10× low"], "≤", 0.05),
        (
            "Heavy tails: median limit over a true 1e-6, from 8,000 scores",
            math.exp(slack),
            "≤",
            1000,
        ),
        ("Light tails, m ≥ 5,000, n ≥ 50, down to 1e-8: answered", light.ok.mean(), "≥", 0.9),
        ("The same: median width over what the spread warrants", widths.median(), "≤", 1.5),
        ("Default thresholds hold their α", overall["thresholds hold"], "≥", 0.93),
        ("Series at 1e-5 from 1e6 rows: answered", dependent.ok.mean(), "≥", 0.9),
        ("The same: worst factor from the truth", math.exp(dependent.error.abs().max()), "≤", 3),
        ("The same: intervals cover", _figures(dependent)["covered"], "≥", 0.9),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few repeats, in about a minute")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, quick = np.random.default_rng(options.seed), options.quick
    known = pd.DataFrame(known_laws(rng, {200: 2, 8000: 8} if quick else REPEATS))
    dependent = pd.DataFrame(series(rng, 2 if quick else 6))
    _print_table("Scores", known)
    _print_table("Series", dependent)
    claims = targets(known, dependent)
    if (folder := Path(os.environ.get("LDPJAX_DATA", "../shared/data"))).is_dir():
        real = pd.DataFrame(real_sets(rng, folder, 1 if quick else 10))
        _print_table("Real set", real)
        claims.append(
            ("Samples of real sets: intervals cover", _figures(real)["covered"], "≥", 0.9)
        )
    print("\n| Claim | Measured | Target |\n| --- | --- | --- |")
    for claim, value, relation, bound in claims:
        print(f"| {claim} | {value:.3g} | {relation} {bound:g} |")
    sys.exit(
        not all(value >= bound if way == "≥" else value <= bound for _, value, way, bound in claims)
    )


if __name__ == "__main__":
    main()
