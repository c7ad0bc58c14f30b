"""Real scores, where the whole of a public set stands for the truth."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ldpjax as ldp
from experiments.calibration.figures import Claim, Row, answer, figures, print_rows, print_table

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


def _classes(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Each class of each set, turned so that it errs upward."""
    for name in REAL_SETS:
        table = read_real(folder, name)
        yield name, np.asarray(table.scores0, float)
        yield name, -np.asarray(table.scores1, float)


def samples(rng: np.random.Generator, folder: Path, repeats: int) -> Iterator[Row]:
    """Samples drawn from each full set, whose own exact tail is then the truth."""
    for name, scores in _classes(folder):
        full = ldp.analyze(scores, dependence="independent")
        for m, _ in itertools.product((300, 2000), range(repeats)):
            a = ldp.analyze(rng.choice(scores, m))
            for n, deviates in itertools.product((5, 50, 200), (2.5, 4.0, 5.5)):
                threshold = scores.mean() + deviates * scores.std() / math.sqrt(n)
                if (truth := full.false_alarm(n, threshold).log_plugin) > -math.inf:
                    yield answer(a.false_alarm(n, threshold), truth, law=name, m=m, n=n)


def hundredths(rng: np.random.Generator, folder: Path, repeats: int) -> Iterator[Row]:
    """One score's threshold from a hundredth of each large class, against counts on the whole."""
    for name, scores in _classes(folder):
        median = np.median(scores)
        for _ in range(repeats if scores.size > 30_000 else 0):
            a = ldp.analyze(rng.choice(scores, scores.size // 100, replace=False))
            for alpha in (1e-3, 1e-4):
                if math.isfinite(chosen := a.threshold(1, alpha)):
                    distance = (chosen - median) / (np.quantile(scores, 1 - alpha) - median)
                    holds = float(np.mean(scores >= chosen) <= alpha)
                    yield {"law": f"{name}, α = {alpha:g}", "holds": holds, "distance": distance}


def speakers(rng: np.random.Generator, folder: Path, repeats: int) -> Iterator[Row]:
    """False alarms predicted from half of the claimed speakers, and counted on the other half."""
    table = ldp.io.read_scores(
        folder / "asvspoof/verification.txt",
        labels=folder / "asvspoof/trials.txt",
        score=3,
        label=4,
        h1="target",
        h0="nontarget",
        subject="key:1",
    )
    each = [table.scores0[table.subjects0 == k] for k in np.unique(table.subjects0)]
    for _ in range(repeats):
        fitted, held = ([each[i] for i in half] for half in np.split(rng.permutation(len(each)), 2))
        a = ldp.analyze(fitted)
        for n in (1, 7, 100, 500):
            means = [np.convolve(rows, np.ones(n) / n, "valid") for rows in held]
            for threshold in (-26.77, -15.0, -7.718):
                counted = np.mean([np.mean(windows >= threshold) for windows in means])
                found = a.false_alarm(n, threshold)
                case = {"n": n, "threshold": threshold, "counted": counted}
                yield case | {"estimate": found.p, "limit": math.exp(found.log_upper)}


def study(rng: np.random.Generator, folder: Path, quick: bool) -> list[Claim]:
    drawn = pd.DataFrame(samples(rng, folder, 1 if quick else 10))
    print_table("Real set", drawn)
    extrapolated = pd.DataFrame(hundredths(rng, folder, 5 if quick else 100))
    print_table("From a hundredth", extrapolated)
    halves = pd.DataFrame(speakers(rng, folder, 4 if quick else 100))
    halves["under"] = halves.counted <= halves.limit
    print_rows(
        "n, threshold",
        {
            f"{n}, {threshold}": {
                "estimate": f"{rows.estimate.median():.2g}" if rows.estimate.count() else "–",
                "upper limit": f"{rows.limit.median():.2g}",
                "counted": f"{rows.counted.median():.2g}",
                "count under the limit": f"{rows.under.mean():.0%}",
            }
            for (n, threshold), rows in halves.groupby(["n", "threshold"])
        },
    )
    return [
        Claim("Samples of real sets: intervals cover", figures(drawn)["covered"], "≥", 0.9),
        Claim(
            "From a hundredth of a real set: thresholds hold", extrapolated.holds.mean(), "≥", 0.9
        ),
        # The count has as much sampling error as the estimate, so a true limit is over it 92%.
        Claim(
            "Half of the speakers: the other half's count is under the limit",
            halves.under.mean(),
            "≥",
            0.85,
        ),
    ]
