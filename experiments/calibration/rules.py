"""Saved rules, run on fresh streams from the laws that their scores came from.

At 1e-3 errors are counted. At 1e-9 streams are drawn from exponentially tilted laws and weighted up
to the observation where the rule stopped. Both go through the saved file and ``decide``, and share
no other code with ldpjax.
"""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import ldpjax as ldp
from experiments.calibration.figures import Claim, Row, print_rows
from experiments.calibration.real import REAL_SETS

PAIRS: dict[str, tuple[Any, Any]] = {
    "normal": (stats.norm(), stats.norm(1)),
    "exponential": (stats.expon(), stats.expon(scale=3)),
    "Student(3)": (stats.t(3), stats.t(3, 1.5)),
    "Student(3), far apart": (stats.t(3), stats.t(3, 8)),
    "lognormal(1.25)": (stats.lognorm(1.25), stats.lognorm(1.25, scale=5)),
    "Poisson": (stats.poisson(2), stats.poisson(4)),
    "Bernoulli": (stats.bernoulli(0.1), stats.bernoulli(0.55)),
}
_REAL_SETS = {name: REAL_SETS[name] for name in ("pyeer exp1", "pyeer exp3", "countermeasure")} | {
    "verification, spoof": (
        REAL_SETS["verification"][0],
        REAL_SETS["verification"][1] | {"h0": "spoof"},
    ),
    "deepface": (
        ["deepface/face-recognition-pivot.csv"],
        {"score": "DeepFace_cosine", "label": "decision", "h1": "Yes"},
    ),
}
KINDS = ("fixed", "sequential", "alarm")
_COUNTED, _TILTED = 100_000, 4000


def _nodes(law: Any) -> tuple[np.ndarray, np.ndarray]:
    """The law as points and log weights, out to tails of 1e-17."""
    if isinstance(law.dist, stats.rv_discrete):
        x = np.arange(40.0)[law.pmf(np.arange(40)) > 0]
        return x, law.logpmf(x)
    tail = special.expit(-np.linspace(0.002, 40, 10_000))
    log_weights = np.tile(np.log(tail * (1 - tail)), 2)
    return np.append(law.ppf(tail), law.isf(tail)), log_weights - special.logsumexp(log_weights)


def tilted_error(rng: np.random.Generator, rule: Any, law: Any, wrong: int) -> float:
    """The chance of that decision. Half of the streams aim at the threshold, half at a limit."""
    x, log_weights = _nodes(law)
    y = (1 if wrong else -1) * rule.score_map(x)
    goal = (1 if wrong else -1) * rule.score_map.sign * rule.threshold

    def log_mgf(t: float) -> float:
        return special.logsumexp(log_weights + t * y)

    far = 50 / np.std(y[log_weights > -12])
    central = optimize.minimize_scalar(lambda t: log_mgf(t) - t * goal, bounds=(0, far)).x
    tilts = [central, central]
    if rule.sequential and log_mgf(far) > 0 > log_mgf(1e-6 * far):
        tilts[1] = optimize.brentq(log_mgf, 1e-6 * far, far)
    laws = [np.exp(log_weights + t * y - log_mgf(t)) for t in tilts]
    drawn = np.concatenate([rng.choice(x.size, (_TILTED // 2, rule.n), p=p) for p in laws])
    decision, n = rule.decide(x[drawn])
    sums = np.cumsum(y[drawn], 1)[np.arange(_TILTED), n - 1]
    log_ratio = np.logaddexp(*(t * sums - n * log_mgf(t) for t in tilts)) - math.log(2)
    return float(np.sum(np.exp(-log_ratio[decision == wrong])) / _TILTED)


def _endless(rng: np.random.Generator, law: Any, count: int) -> Iterator[np.ndarray]:
    while True:
        yield law.rvs((count, 8), random_state=rng)


def _test(rng: np.random.Generator, rule: Any, laws: tuple[Any, Any], level: float) -> Row:
    held, lengths = [], []
    for k, law in enumerate(laws):
        decision, n = rule.decide(_endless(rng, law, _COUNTED if level > 1e-4 else _TILTED))
        error = np.mean(decision != k) if level > 1e-4 else tilted_error(rng, rule, law, 1 - k)
        low, high = getattr(rule, f"mean_n{k}_interval")
        noise = 2 * n.std() / math.sqrt(n.size)
        held.append(error <= level)
        lengths.append(low - noise <= n.mean() <= high + noise)
    return {"holds": np.mean(held), "all hold": all(held), "lengths": np.mean(lengths)}


def _alarm(rng: np.random.Generator, alarm: Any, laws: tuple[Any, Any], level: float) -> Row:
    if level > 1e-4:
        quiet = laws[0].rvs(2_000_000, random_state=rng)
        run_length = quiet.size / max(sum(1 for _ in alarm.alarms(quiet)), 1)
    else:
        # A CUSUM repeats a test that ends at 0 or at its threshold.
        cycle = dataclasses.replace(
            ldp.Rule.withheld(level, level, ldp.Status.OK),
            score_map=alarm.score_map,
            lower=-0.5,
            upper=alarm.threshold,
            n=round(6 * alarm.delay),
            threshold=alarm.threshold / round(6 * alarm.delay),
        )
        length = cycle.decide(laws[0].rvs((_TILTED * 4, cycle.n), random_state=rng)).n.mean()
        run_length = length / tilted_error(rng, cycle, laws[0], 1)
    delays = alarm.first(_endless(rng, laws[1], _TILTED)) + 1
    noise, (low, high) = 2 * delays.std() / math.sqrt(_TILTED), alarm.delay_interval
    held = run_length >= alarm.run_length
    return {
        "holds": held,
        "all hold": held,
        "lengths": low - noise <= delays.mean() <= high + noise,
    }


def guarantees(rng: np.random.Generator, repeats: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rule.json"
        for name, m, _ in itertools.product(PAIRS, (300, 2000, 20_000), range(repeats)):
            a = ldp.analyze(
                *(law.rvs(m, random_state=rng) for law in PAIRS[name]), dependence="independent"
            )
            for kind, level in itertools.product(KINDS, (1e-3, 1e-9)):
                alarmed = kind == "alarm"
                rule = a.alarm(1 / level) if alarmed else a.rule(level, level, kind == "sequential")
                ldp.save(rule, path)
                found = (_alarm if alarmed else _test)(rng, ldp.load(path), PAIRS[name], level)
                yield found | {"law": name, "rows": m, "kind": f"{kind}, {level:g}"}


def k_distributed(rng: np.random.Generator, m: int, shape: float, signal: float) -> np.ndarray:
    """The intensity of a steady target in K clutter of unit power."""
    speckle = rng.normal(size=m) + 1j * rng.normal(size=m)
    return np.abs(np.sqrt(rng.gamma(shape, 1 / shape, m) / 2) * speckle + signal**0.5) ** 2


def true_required_n(scores0: np.ndarray, scores1: np.ndarray, level: float) -> int:
    """For the plain mean, by untilted convolution of histograms of very many scores."""
    low, step = min(scores0.min(), scores1.min()), scores0.std() / 50
    size = 2**18
    spectra = [
        np.fft.rfft(np.bincount(np.rint((s - low) / step).astype(int), minlength=size) / s.size)
        for s in (scores0, scores1)
    ]

    def holds(n: int) -> bool:
        # Sums wrap around, so the grid is turned to put their means in its middle.
        shift = size // 2 - round(n * (scores0.mean() / 2 + scores1.mean() / 2 - low) / step)
        below0, below1 = (np.cumsum(np.roll(np.fft.irfft(f**n), shift)) for f in spectra)
        return bool(np.any((1 - below0 <= level) & (below1 <= level)))

    return bisect.bisect_left(range(2000), True, 1, key=holds)


def small_samples(rng: np.random.Generator, repeats: int) -> dict[str, dict[str, float]]:
    """The rule's n from 2,000 rows, over the plain mean's true n, at 1e-6."""
    draws = {
        "Student(6), shifted by 1": lambda m, k: rng.standard_t(6, m) + k,
        "Student(6), shifted by 0.5": lambda m, k: rng.standard_t(6, m) + k / 2,
        "K(1.5) clutter, target at 0 dB": lambda m, k: k_distributed(rng, m, 1.5, k),
        "K(4) clutter, target at 0 dB": lambda m, k: k_distributed(rng, m, 4, k),
    }
    table = {}
    for name, draw in draws.items():
        truth = true_required_n(draw(10**7, 0), draw(10**7, 1), 1e-6)
        analyses = (
            ldp.analyze(draw(2000, 0), draw(2000, 1), dependence="independent")
            for _ in range(repeats)
        )
        ratios = np.array([a.rule(1e-6, 1e-6).n / truth for a in analyses])
        table[name] = {"true n": truth, "median": np.median(ratios), "worst": ratios.max()}
        table[name]["share within 2"] = np.mean(ratios <= 2)
    return table


def as_independent(folder: Path, name: str) -> Any:
    files, options = _REAL_SETS[name]
    own = ldp.io.read_scores(*(folder / file for file in files), **options)
    distances = name == "deepface"
    return ldp.analyze(own.scores0, own.scores1, dependence="independent", lower_is_h1=distances)


def real_sets(folder: Path) -> dict[str, dict[str, str]]:
    """Each public set taken as independent, at 1e-6."""
    table = {}
    for name in _REAL_SETS:
        a = as_independent(folder, name)
        fixed, sequential = a.rule(1e-6, 1e-6), a.rule(1e-6, 1e-6, sequential=True)
        table[name] = {
            "plain mean": f"{a.required_n(1e-6, 1e-6).n:,}",
            "fixed rule": f"{fixed.n} ({fixed.method})",
            "sequential": f"{sequential.mean_n0:.3g}, {sequential.mean_n1:.3g}",
        }
    return table


def study(rng: np.random.Generator, folder: Path, quick: bool) -> list[Claim]:
    if folder.is_dir():
        print_rows("Real set", real_sets(folder))
    if quick:  # A share of 93% cannot be told from a few repeats.
        return []
    ratios = small_samples(rng, 20)
    print_rows("Law", {k: {c: f"{x:.3g}" for c, x in row.items()} for k, row in ratios.items()})
    rows = pd.DataFrame(guarantees(rng, 10))
    columns = ["holds", "all hold", "lengths"]
    rows[columns] = rows[columns].astype(float)
    for by in ("kind", "law", "rows"):
        shares = rows.groupby(by, sort=False)[columns].mean().map("{:.1%}".format)
        print_rows(by, shares.rename(index=str).to_dict("index"))
    within = np.mean([row["share within 2"] for row in ratios.values()])
    held = rows.groupby("kind")["all hold"].mean().min()
    return [
        Claim("Rules from 2,000 rows take at most twice the true n", within, "≥", 0.93),
        Claim("Saved rules hold all their targets, in the worst kind", held, "≥", 0.93),
    ]
