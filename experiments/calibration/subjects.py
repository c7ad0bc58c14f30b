"""Errors for a new subject. T is its effect plus the mean of its noise, whose law is known."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, signal, special, stats

import ldpjax as ldp
from experiments import laws
from experiments.calibration.figures import Claim, Row, answer, by_law, figures, judged, print_table

SIZES, LEVELS, ALPHAS = (
    (1, 10, 100, 10_000),
    (0.2, 0.05, 0.012, 1e-3, 1e-4, 1e-6),
    (1e-2, 1e-4, 1e-6),
)
REPEATS = {50: 12, 300: 8, 2000: 8, 100_000: 1}
EFFECTS = {
    "none": None,
    "normal": "Gaussian",
    "skewed": "gamma(3)",
    "skewed away": "mirrored gamma(3)",
    "lognormal": "lognormal(0.75)",
    "heavy": "Student(3)",
    "two-humped": "two-humped",
}
LIGHT = ("none", "normal", "skewed away")


class Design(NamedTuple):
    """The subjects' lengths, the effects' standard deviation, and the noise of unit size."""

    lengths: Callable[[np.random.Generator, int], np.ndarray]
    effect: float
    rho: float = 0.0
    spread: float = 0.0
    skewed: bool = False


DESIGNS = {
    "30 rows": Design(lambda rng, count: np.full(count, 30), 0.5),
    "1 to 300 rows, AR(1), unequal spreads": Design(
        lambda rng, count: np.exp(rng.uniform(0, 5.7, count)).astype(int), 0.3, 0.3, 0.25
    ),
    "10 to 40 exponential rows": Design(
        lambda rng, count: rng.integers(10, 41, count), 0.4, skewed=True
    ),
}


@functools.cache
def _effects(name: str) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The law's points and weights in standard units, and its mean and standard deviation."""
    if (law := EFFECTS[name]) is None:
        return np.zeros(1), np.ones(1), 0.0, 1.0
    x, w = laws.nodes(law)
    mean = w @ x
    std = math.sqrt(w @ (x - mean) ** 2)
    return (x[::4] - mean) / std, w[::4] / w[::4].sum(), mean, std


def draw(
    rng: np.random.Generator, effect: str, design: Design, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Scores, and the subject of each."""
    subject = np.repeat(np.arange(count), design.lengths(rng, count))
    size = subject.size + 50
    noise = rng.exponential(size=size) - 1 if design.skewed else rng.normal(size=size)
    # One long series, cut into subjects. Only neighbours across a cut are faintly related.
    noise = signal.lfilter([math.sqrt(1 - design.rho**2)], [1, -design.rho], noise)[50:]
    law, (*_, mean, std) = EFFECTS[effect], _effects(effect)
    effects = (laws.LAWS[law].draw(rng, count) - mean) / std if law else np.zeros(count)
    spreads = np.exp(design.spread * rng.normal(size=count))
    return design.effect * effects[subject] + spreads[subject] * noise, subject


def log_tail(effect: str, design: Design, n: int, threshold: float) -> float:
    x, w = _effects(effect)[:2]
    needed = threshold - design.effect * x
    if design.skewed:
        return math.log(max(w @ special.gammaincc(n, n * np.maximum(needed + 1, 0)), 1e-300))
    z = np.linspace(-4, 7, 23) if design.spread else np.zeros(1)
    stds = np.exp(design.spread * z) * laws.autoregression_std(design.rho, n)
    shares = stats.norm.pdf(z) / stats.norm.pdf(z).sum()
    return math.log(max(w @ special.ndtr(-needed[:, None] / stds) @ shares, 1e-300))


@functools.cache
def true_threshold(effect: str, design: str, n: int, p: float) -> float:
    def gap(threshold: float) -> float:
        return log_tail(effect, DESIGNS[design], n, threshold) - math.log(p)

    return optimize.brentq(gap, -1, 60, xtol=1e-6)


def answers(rng: np.random.Generator, repeats: dict[int, int]) -> Iterator[Row]:
    for effect, design, count in itertools.product(EFFECTS, DESIGNS, repeats):
        for _ in range(repeats[count]):
            scores, subject = draw(rng, effect, DESIGNS[design], count)
            a = ldp.analyze(scores, subjects0=subject)
            for n, p in itertools.product(SIZES, sorted({*LEVELS, *ALPHAS})):
                truth = true_threshold(effect, design, n, p)
                case = {"law": effect, "design": design, "subjects": count, "n": n, "p": p}
                row = answer(a.false_alarm(n, truth), math.log(p), **case)
                yield row | (judged(a.threshold(n, p), truth, 0.0) if p in ALPHAS else {})


def required(rng: np.random.Generator, repeats: int) -> list[float]:
    """The required n over the true one, for classes 1 or 2 standard deviations apart."""
    ratios = []
    for (shift, rows), _ in itertools.product(
        ((1, 100), (1, 50), (2, 20), (2, 10)), range(repeats)
    ):
        classes = (list(rng.normal(mean, 1, (2000, rows))) for mean in (0, shift))
        truth = math.ceil((2 * stats.norm.isf(1e-6) / shift) ** 2)
        ratios.append(
            np.nan_to_num(ldp.analyze(*classes).required_n(1e-6, 1e-6).n, nan=np.inf) / truth
        )
    return ratios


def study(rng: np.random.Generator, quick: bool) -> list[Claim]:
    rows = pd.DataFrame(answers(rng, {50: 1, 2000: 1} if quick else REPEATS))
    for by, title in (("law", "Subjects' effects"), ("subjects", "Subjects"), ("design", "Design")):
        print_table(title, rows, by)
    many = rows[rows.subjects == 2000]
    common = many[(many.p > 1e-2) & (many.law != "none")]
    print_table(
        "Effects, 2,000 subjects, at 1e-6", many[many.p == 1e-6][["law", "holds", "distance"]]
    )
    light = many[(many.p == 1e-6) & many.law.isin(LIGHT[1:])]
    ratios = required(rng, 1 if quick else 10)
    each = (lambda rows, name, _=min: figures(rows)[name]) if quick else by_law
    return [
        Claim("Subjects: intervals cover, worst law", each(rows, "covered"), "≥", 0.9),
        Claim("Subjects: thresholds hold, worst law", each(rows, "thresholds hold"), "≥", 0.93),
        Claim(
            "Subjects: ok, with the truth over 10 times the limit",
            each(rows, "ok, limit 10× low", max),
            "≤",
            0.005,
        ),
        Claim(
            "2,000 subjects: answered where the truth is above 1e-2", common.ok.mean(), "≥", 0.85
        ),
        Claim(
            "2,000 subjects, light effects: distance of the threshold for 1e-6",
            light.distance.median(),
            "≤",
            1.8,
        ),
        Claim(
            "2,000 subjects, no effect: median required n over the truth", np.median(ratios), "≤", 3
        ),
    ]
