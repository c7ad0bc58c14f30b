"""The formulas, which JAX compiles."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ldpjax as ldp
from experiments.benchmarks.survey.inputs import (
    SCORES,
    THRESHOLDS,
    Task,
    Timed,
    scores,
)

TASKS: dict[str, Task] = {}


def _theory(question: Callable[[Any, Any], Any], m: int) -> Timed:
    classes = [rows.astype(np.float32) for rows in scores(m)]
    return (
        lambda: question(*map(ldp.empirical_lmgf, classes)),
        lambda: [np.exp(rows).sum() for rows in classes],
    )


def _derivative(order: int, n: int) -> Timed:
    import jax

    def log_miss(snr: Any) -> Any:
        law = ldp.analytic_lmgf(lambda t, s: s * t / (1 - t) - jax.numpy.log1p(-t), args=(snr,))
        return ldp.log_tail(law, 1.5, n, "lower")

    compiled = jax.jit(jax.grad(jax.grad(log_miss)) if order == 2 else jax.grad(log_miss))
    return lambda: compiled(1.0), None


def _quadrature(dimensions: int) -> Timed:
    model = ldp.models.Normal(0, 1, dimensions)
    return lambda: ldp.rate(ldp.quadrature_lmgf(lambda x: abs(x).sum(), model), 3.0), None


def _llr(features: int) -> Timed:
    models = [ldp.models.Normal(shift, 1, features) for shift in (0.0, 0.5)]
    return lambda: ldp.rate(ldp.llr(*models).lmgfs()[0], 0.0), None


def _composite(m: int) -> Timed:
    shifts = np.array([0.5, 1.0, 1.5])
    table = np.random.default_rng(m).normal(1, 1, (m, 1)) * shifts - shifts**2 / 2
    return lambda: ldp.composite_exponent(table, 0.0, "lower"), lambda: np.exp(table).sum()


for name, ask in {
    "empirical_lmgf": lambda h0, h1: (h0, h1),
    "rate": lambda h0, _: ldp.rate(h0, THRESHOLDS),
    "saddlepoint, error_exponent": lambda h0, _: ldp.error_exponent(h0, THRESHOLDS),
    "log_tail": lambda h0, _: ldp.log_tail(h0, THRESHOLDS, 100),
    "tail_threshold": lambda h0, _: ldp.tail_threshold(h0, -20.0, 100),
    "chernoff_information": lambda h0, h1: ldp.chernoff_information(h0, h1),
    "chernoff_threshold": lambda h0, h1: ldp.chernoff_threshold(h0, h1),
    "miss_exponent": lambda h0, h1: ldp.miss_exponent(h0, h1, 0.05),
    "tradeoff of LMGFs": lambda h0, h1: ldp.tradeoff(h0, h1),
    "neyman_pearson": lambda h0, h1: ldp.theory.neyman_pearson(h0, h1, -14.0, 100),
}.items():
    TASKS[name] = Task(partial(_theory, ask), (10**2, 10**7), "scores")
TASKS |= {
    "scaled_lmgf": Task(
        lambda m: (partial(ldp.scaled_lmgf, scores(2 * m)[0], 50), None), (10**2, 10**7), "draws"
    ),
    "llr, its LMGFs, rate": Task(_llr, (1, 10**6), "features"),
    "grad of log_tail": Task(partial(_derivative, 1), (10**6,), "as n"),
    "second derivative of log_tail": Task(partial(_derivative, 2), (10**6,), "as n"),
    "quadrature_lmgf, rate": Task(_quadrature, (1, 2, 3), "dimensions"),
    "composite_exponent": Task(_composite, SCORES[:3], "rows"),
}


def _walk(question: Callable[[Any], Any], m: int) -> Timed:
    steps = scores(2 * m)[0].astype(np.float32) - 2.5
    return lambda: question(ldp.empirical_lmgf(steps)), lambda: np.exp(steps).sum()


def _run_length_gradient(m: int) -> Timed:
    import jax

    steps = scores(2 * m)[0].astype(np.float32) - 2.5
    slopes = jax.jit(jax.grad(lambda s: ldp.log_run_length(ldp.empirical_lmgf(s), 10.0)))
    return partial(slopes, steps), lambda: np.exp(steps).sum()


def _markov(states: int) -> Timed:
    rng = np.random.default_rng(states)
    transition, values = rng.dirichlet(np.ones(states), states), np.linspace(0, 1, states) ** 2
    return lambda: ldp.log_tail(ldp.markov_lmgf(transition, values), 0.8, 100), None


LIMITS, STEPS = np.linspace(1, 20, 20), (10**2, 10**7)
TASKS |= {
    "walk_exit": Task(partial(_walk, lambda s: ldp.walk_exit(s, -5.0, LIMITS)), STEPS, "scores"),
    "log_run_length": Task(
        partial(_walk, lambda s: ldp.log_run_length(s, LIMITS)), STEPS, "scores"
    ),
    "grad of log_run_length": Task(_run_length_gradient, (10**2, 10**6), "scores"),
    "markov_lmgf, log_tail": Task(_markov, (2, 200), "states"),
}
