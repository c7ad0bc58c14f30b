"""Networks and models, without the sampler."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ldpjax as ldp
from experiments.benchmarks.survey.inputs import (
    OBSERVATIONS,
    SCORES,
    SIDES,
    THRESHOLDS,
    Task,
    Timed,
    first_key,
    forward,
    laplace_rows,
    network,
    product,
    pulses,
    scenes,
)

TASKS: dict[str, Task] = {}


def _train(objective: Any, m: int) -> Timed:
    return partial(ldp.train, first_key(), network("MLP", 4), *laplace_rows(m), objective), None


def _train_many(seeds: int) -> Timed:
    build = partial(ldp.detectors.MLP, 4)
    return lambda: ldp.train_many(
        first_key(), lambda r: build(rngs=r), *laplace_rows(2000), seeds=seeds
    ), None


def _train_cnn(side: int) -> Timed:
    net, empty = network("CNN"), scenes(side)[0]
    targets = ldp.models.RandomTargets(side, 0.1, 0.4, sizes=(20, 200))
    floor = forward(net, empty.sample(first_key(), (64,)), 3 * 40 * 64)
    return lambda: ldp.train(first_key(), net, empty, targets, steps=40), floor


def _characterize(m: int) -> Timed:
    net, classes = network("MLP", 4), laplace_rows(m)
    lower = bool(net(classes[0]).mean() > net(classes[1]).mean())
    return partial(ldp.characterize, net, *classes, lower_is_h1=lower), forward(net, classes[0], m)


def _score_images(side: int) -> Timed:
    net, images = network("CNN"), np.random.default_rng(0).random((200, side, side), np.float32)
    return lambda: ldp.detectors.scores(net, images), forward(net, images, 200)


def _mixture(m: int) -> Timed:
    x0, *x1 = laplace_rows(4000, (0.0, 0.3, 0.6))
    mixture = ldp.train(first_key(), network("Mixture", 4, 2), x0, x1).detector
    x0, *x1 = laplace_rows(m, (0.0, 0.3, 0.6))
    return lambda: ldp.characterize_mixture(mixture, x0, x1), None


def _efficiency(features: int) -> Timed:
    models = [ldp.models.Laplace(shift, 1, features) for shift in (0.0, 0.5)]
    return partial(ldp.efficiency, np.sum, *models, key=first_key() if features > 3 else None), None


def _storage(width: int) -> Timed:
    net = network("MLP", width, (width,))
    return lambda: (ldp.save(net, "net.safetensors"), ldp.load("net.safetensors")), None


TASKS |= {
    "train": Task(partial(_train, "cross_entropy"), SCORES[:3], "rows"),
    "train, chernoff": Task(partial(_train, "chernoff"), SCORES[1:3], "rows"),
    "train_many": Task(_train_many, (2, 20, 100), "seeds"),
    "train, CNN, 40 steps": Task(_train_cnn, SIDES, "pixels a side"),
    "characterize": Task(_characterize, SCORES, "rows"),
    "scores of 200 images": Task(_score_images, SIDES, "pixels a side"),
    "characterize_mixture": Task(_mixture, (10**3, 10**4, 10**5), "rows"),
    "efficiency": Task(_efficiency, (1, 3, 10), "features"),
    "save, load, network": Task(_storage, (10, 3000), "units"),
    "ShiftMixture.log_tail": Task(
        lambda n: (partial(ldp.ShiftMixture([0.5, 1.5]).log_tail, THRESHOLDS, n, 0.0), None),
        (1, 10**6),
        "as n",
    ),
    "known_position_log_miss": Task(
        lambda n: (partial(ldp.known_position_log_miss, n, 0.1, 0.2, 1e-9), None),
        OBSERVATIONS,
        "as n",
    ),
}


def _train_for(objective: Callable[[], Any], m: int) -> Timed:
    return _train(objective(), m)


def _black_box(m: int) -> Timed:
    def score(x: np.ndarray) -> np.ndarray:
        return np.tanh(x).sum(1)

    classes = laplace_rows(m)
    return (
        lambda: ldp.characterize(ldp.black_box(score), *classes),
        lambda: list(map(score, classes)),
    )


def _draws(model: Callable[[], Any], values: int, count: int) -> Timed:
    """Building the model is timed too. One draw takes ``values`` random numbers."""
    key, rng = first_key(), np.random.default_rng(0)
    return (
        lambda: model().sample(key, (count,)),
        partial(rng.standard_normal, count * values, np.float32),
    )


TASKS |= {
    "train, log_miss": Task(
        partial(_train_for, lambda: ldp.detectors.objectives.log_miss(10, 1e-3)), (10**5,), "rows"
    ),
    "train, ShortestDelay": Task(
        partial(_train_for, lambda: ldp.detectors.ShortestDelay(1e4)), (10**4,), "rows"
    ),
    "black_box, characterize": Task(_black_box, (10**2, 10**6), "rows"),
    "Product.sample": Task(partial(_draws, product, 3), (10**2, 10**6), "draws"),
    "ComplexNormal.sample": Task(partial(_draws, pulses, 16), (10**2, 10**6), "draws"),
}
