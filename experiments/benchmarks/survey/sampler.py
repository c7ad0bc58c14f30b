"""Counting, tilted sampling, and all that rests on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import ldpjax as ldp
from experiments.benchmarks.survey.inputs import (
    OBSERVATIONS,
    SIDES,
    Task,
    Timed,
    first_key,
    forward,
    network,
    product,
    pulses,
    scenes,
)

TASKS: dict[str, Task] = {}


def _score(x: Any) -> Any:
    import jax

    return jax.numpy.tanh(x).sum() / x.size**0.5


def _opaque(x: Any, n: Any = None) -> Any:
    return ldp.MeanOf(_score)(x)


def _normals(n: int, shift: float = 0.0, features: int = 1) -> Any:
    return ldp.models.IID(ldp.models.Normal(shift, 1, features), n)


def _counting(n: int) -> Timed:
    trials, rng = 10**8 // max(n, 10), np.random.default_rng(0)
    return (
        partial(ldp.monte_carlo_tail, first_key(), _opaque, _normals(n), 1 / n**0.5, trials=trials),
        lambda: [rng.standard_normal(trials * n // 1000, np.float32)[0] for _ in range(1000)],
    )


def _tilted(statistic: Any, features: int, n: int) -> Timed:
    threshold = 3.6 / n**0.5 if n * features > 30 else 0.999
    model = _normals(n, 0.0, features)
    return partial(
        ldp.tilted_tail, first_key(), statistic or ldp.MeanOf(_score), model, threshold
    ), None


def _counted_images(side: int) -> Timed:
    net, empty = network("CNN"), scenes(side)[0]
    floor = forward(net, empty.sample(first_key(), (16,)), 1000)
    return partial(ldp.monte_carlo_tail, first_key(), net, empty, 0.0, trials=1000), floor


def _tilted_cnn(side: int) -> Timed:
    targets = ldp.models.RandomTargets(32, 0.1, 0.4, sizes=(20, 200))
    net = ldp.train(first_key(), network("CNN"), scenes(32)[0], targets, steps=300).detector
    return partial(
        ldp.tilted_threshold, first_key(), net, scenes(side)[1], 1e-9, "lower", 0.2
    ), None


def _tilted_lmgf(n: int) -> Timed:
    return partial(ldp.tilted_lmgf, first_key(), _opaque, _normals(n), n, [-1.0, 1.0]), None


def _of_model(statistic: Any, features: int, question: Callable[[Any], Any], n: int) -> Timed:
    """The shift is such that about n observations are required."""
    shifts = 0.0, 10 / (n * features) ** 0.5
    models = [partial(_normals, shift=shift, features=features) for shift in shifts]
    return lambda: question(
        ldp.analyze_model(first_key(), statistic or ldp.MeanOf(_score), *models)
    ), None


def _required(a: Any) -> Any:
    return a.required_n(1e-6, 1e-6)


TASKS |= {
    "monte_carlo_tail, 1e8 numbers": Task(_counting, OBSERVATIONS, "as n"),
    "monte_carlo_tail, 1,000 images": Task(_counted_images, SIDES, "pixels a side"),
    "tilted_tail, MeanOf": Task(partial(_tilted, None, 1), OBSERVATIONS, "as n"),
    "tilted_tail, MeanOf, 4 features": Task(partial(_tilted, None, 4), OBSERVATIONS[1:], "as n"),
    "tilted_tail, any statistic": Task(partial(_tilted, _opaque, 1), (10**2, 10**3, 10**4), "as n"),
    "tilted_threshold, CNN": Task(_tilted_cnn, (32, 64, 128), "pixels a side"),
    "tilted_lmgf": Task(_tilted_lmgf, (10, 100, 1000), "as n"),
    "analyze_model, required_n, MeanOf": Task(
        partial(_of_model, None, 1, _required), (10**2, 10**6), "as n"
    ),
    "analyze_model, required_n, MeanOf, 4 features": Task(
        partial(_of_model, None, 4, _required), (10**2,), "as n"
    ),
    "analyze_model, required_n, any statistic": Task(
        partial(_of_model, _opaque, 1, _required), (10**2,), "as n"
    ),
    "analyze_model, report, MeanOf": Task(
        partial(_of_model, None, 1, lambda a: a.report("report.html")), (10**2,), "as n"
    ),
}


def _largest(x: Any) -> Any:
    return abs(x).max()


def _of_a_law(model: Callable[[], Any], threshold: float, _: int) -> Timed:
    return partial(ldp.tilted_tail, first_key(), _largest, model(), threshold), None


def _of_black_box(n: int) -> Timed:
    statistic = ldp.black_box(lambda x: x.reshape(len(x), -1).mean(1))
    return partial(ldp.tilted_tail, first_key(), statistic, _normals(n), 5 / n**0.5), None


def _samples(count: int) -> Timed:
    return partial(ldp.tilted_samples, first_key(), _opaque, _normals(100), 0.36, count=count), None


def _plotted_samples(count: int) -> Timed:
    found = _samples(count)[0]()
    return lambda: ldp.plots.samples(found).figure.savefig("plot.png"), None


def _log_tail(weights: Any) -> Any:
    model = ldp.models.Normal(0, 1, weights.shape)
    return ldp.tilted_log_tail(first_key(), lambda x: x @ weights, model, 6.0)


def _log_miss(weights: Any) -> Any:
    models = (ldp.models.Normal(k * 9 / weights.size**0.5, 1, weights.shape) for k in (0, 1))
    return ldp.tilted_log_miss(first_key(), lambda x: x @ weights, *models, 1e-9)


def _in_weights(fn: Callable[[Any], Any], transforms: Sequence[str], count: int) -> Timed:
    import jax

    for transform in transforms:
        fn = getattr(jax, transform)(fn)
    return partial(fn, jax.numpy.full(count, count**-0.5)), None


def _train_on_rare_errors(features: int) -> Timed:
    models = [ldp.models.Normal(k * 6 / features**0.5, 1, features) for k in (0, 1)]
    objective = ldp.detectors.objectives.log_miss(1, 1e-6)
    return partial(ldp.train, first_key(), network("MLP", features), *models, objective), None


WEIGHTS = 4, 100
TASKS |= {
    "tilted_tail, black_box": Task(_of_black_box, (4, 100), "as n"),
    "tilted_tail, Product": Task(partial(_of_a_law, product, 25.0), (3,), "features"),
    "tilted_tail, ComplexNormal": Task(partial(_of_a_law, pulses, 4.8), (8,), "features"),
    "tilted_samples": Task(_samples, (2**10, 2**14), "draws"),
    "tilted_samples, plots.samples alone": Task(_plotted_samples, (2**10,), "draws"),
    "tilted_log_tail": Task(partial(_in_weights, _log_tail, ()), WEIGHTS, "weights"),
    "tilted_log_tail, grad": Task(partial(_in_weights, _log_tail, ("grad",)), WEIGHTS, "weights"),
    "tilted_log_tail, jit of grad": Task(
        partial(_in_weights, _log_tail, ("grad", "jit")), WEIGHTS[:1], "weights"
    ),
    "tilted_log_miss, grad": Task(partial(_in_weights, _log_miss, ("grad",)), WEIGHTS, "weights"),
    "train, log_miss by tilted sampling": Task(_train_on_rare_errors, (4,), "features"),
}
