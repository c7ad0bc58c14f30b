"""What the survey times. A floor is work that no method could leave out, done the plainest way.

JAX and Flax are imported inside the tasks, so that those which need neither show it.
"""

from __future__ import annotations

import itertools
import math
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ldpjax as ldp

Call = Callable[[], Any]
Timed = tuple[Call, Call | None]


class Task(NamedTuple):
    """``prepare(size)`` makes the input, and gives the call to time and its floor."""

    prepare: Callable[[int], Timed]
    sizes: Sequence[int]
    unit: str


TASKS: dict[str, Task] = {}
FEWER_SCORES = 10**2, 10**4, 10**7
SCORES, OBSERVATIONS, SIDES = (10**2, 10**4, 10**6, 10**7), (1, 10**2, 10**4, 10**6), (32, 128, 512)


def scores(m: int, kind: str = "skewed") -> list[np.ndarray]:
    """Two classes, with m scores in all."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(m)
    draw = {
        "skewed": lambda: rng.gamma(4, 0.5, m // 2),
        "heavy": lambda: rng.standard_t(3, m // 2),
        "lattice": lambda: rng.poisson(3, m // 2) * 1.0,
        "series": lambda: lfilter([0.44], [1, -0.9], rng.normal(size=m // 2)),
    }[kind]
    return [draw(), draw() + 1]


def _sorting(classes: list[np.ndarray]) -> Call:
    return lambda: [np.sort(rows) for rows in classes]


def _of_scores(question: Callable[[Any], Any], kind: str, m: int, **options: Any) -> Timed:
    classes = scores(m, kind)
    return lambda: question(ldp.analyze(*classes, **options)), _sorting(classes)


def _of_n(question: Callable[[Any, int], Any], n: int) -> Timed:
    return _of_scores(lambda a: question(a, n), "skewed", 10**5)


def _of_groups(question: Callable[[Any], Any], count: int) -> Timed:
    rng, m = np.random.default_rng(count), 10**6
    group, classes = rng.integers(count, size=m // 2), scores(m)
    classes[0] += rng.normal(0, 0.05, count)[group]
    return lambda: question(ldp.analyze(*classes, groups0=group)), _sorting(classes)


def _statistics(m: int) -> Timed:
    classes = scores(m)
    samples = [{n: rows / n**0.5 + k for n in (10, 40)} for k, rows in enumerate(classes)]
    return lambda: ldp.analyze_statistics(*samples).summary(1e-2, 1e-2), _sorting(classes * 2)


def _resampled(n: int) -> Timed:
    rng, rows = np.random.default_rng(0), scores(10**5)[0]
    return (
        lambda: ldp.resampled_tail(rng, rows, n, 2 + 2 / n**0.5, trials=10**4),
        lambda: [rows[rng.integers(len(rows), size=(100, n))].sum(1) for _ in range(100)],
    )


TASKS["analyze"] = Task(partial(_of_scores, repr, "skewed"), (*SCORES, 10**8), "scores")
for name, ask in {
    "required_n": lambda a: a.required_n(1e-9, 1e-4),
    "curve, 20 n": lambda a: a.curve(range(20, 401, 20), alpha=1e-6),
    "det": lambda a: a.det(100),
    "tradeoff, moments": lambda a: (a.tradeoff(), a.moments([1, 100])),
    "compare": lambda a: ldp.compare({"a": a, "b": a.clipped((1, 4))}, 100, 1e-6),
    "summary": lambda a: a.summary(),
    "plot": lambda a: a.plot().savefig("plot.png"),
    "report": lambda a: a.report("report.html"),
}.items():
    TASKS[name] = Task(partial(_of_scores, ask, "skewed"), FEWER_SCORES, "scores")
for kind in ("heavy", "lattice", "series"):
    TASKS[f"summary, {kind}"] = Task(
        partial(
            _of_scores,
            lambda a: a.summary(),
            kind,
            dependence="series" if kind == "series" else "auto",
        ),
        FEWER_SCORES,
        "scores",
    )
TASKS |= {
    "required_n, certified": Task(
        partial(
            _of_scores, lambda a: a.required_n(1e-6, 1e-6, method="certified"), "heavy", clip=(0, 1)
        ),
        SCORES,
        "scores",
    ),
    "false_alarm, miss": Task(
        partial(_of_n, lambda a, n: (a.false_alarm(n, 2.5), a.miss(n, 2.5))), OBSERVATIONS, "as n"
    ),
    "threshold": Task(partial(_of_n, lambda a, n: a.threshold(n, 1e-9)), OBSERVATIONS, "as n"),
    "by_group": Task(
        partial(_of_groups, lambda a: a.by_group(200, alpha=1e-6)), (1, 10, 100, 1000), "groups"
    ),
    "summary, groups": Task(
        partial(_of_groups, lambda a: a.summary()), (1, 10, 100, 1000), "groups"
    ),
    "analyze_statistics": Task(_statistics, SCORES, "draws"),
    "resampled_tail": Task(_resampled, OBSERVATIONS[:3], "as n"),
}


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


THRESHOLDS = np.linspace(2.1, 2.9, 20)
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


def _key(seed: int = 0) -> Any:
    import jax

    return jax.random.key(seed)


def _network(kind: str, *shape: int) -> Any:
    from flax import nnx

    return getattr(ldp.detectors, kind)(*shape, rngs=nnx.Rngs(0))


def _rows(m: int, shifts: Sequence[float] = (0.0, 0.5)) -> list[np.ndarray]:
    rng = np.random.default_rng(m)
    return [rng.laplace(shift, 1, (m // 2, 4)).astype(np.float32) for shift in shifts]


def _forward(net: Any, rows: np.ndarray, count: int) -> Call:
    """The network alone, on about ``count`` rows that are ready in batches."""
    import jax

    apply, frozen = jax.jit(lambda f, x: f(x)), ldp.models.pure(net)
    batch = jax.device_put(rows[: max(1, 2**16 // rows[0].size)])
    return lambda: [apply(frozen, batch) for _ in range(math.ceil(count / len(batch)))]


def _train(objective: str, m: int) -> Timed:
    return partial(ldp.train, _key(), _network("MLP", 4), *_rows(m), objective), None


def _train_many(seeds: int) -> Timed:
    build = partial(ldp.detectors.MLP, 4)
    return lambda: ldp.train_many(_key(), lambda r: build(rngs=r), *_rows(2000), seeds=seeds), None


def _scenes(side: int) -> tuple[Any, Any]:
    return ldp.models.clutter(side, 0.1), ldp.models.scene(ldp.models.disc(side, 200), 0.1, 0.4)


def _train_cnn(side: int) -> Timed:
    net, empty = _network("CNN"), _scenes(side)[0]
    targets = ldp.models.RandomTargets(side, 0.1, 0.4, sizes=(20, 200))
    floor = _forward(net, empty.sample(_key(), (64,)), 3 * 40 * 64)
    return lambda: ldp.train(_key(), net, empty, targets, steps=40), floor


def _characterize(m: int) -> Timed:
    net, classes = _network("MLP", 4), _rows(m)
    lower = bool(net(classes[0]).mean() > net(classes[1]).mean())
    return partial(ldp.characterize, net, *classes, lower_is_h1=lower), _forward(net, classes[0], m)


def _score_images(side: int) -> Timed:
    net, images = _network("CNN"), np.random.default_rng(0).random((200, side, side), np.float32)
    return lambda: ldp.detectors.scores(net, images), _forward(net, images, 200)


def _mixture(m: int) -> Timed:
    x0, *x1 = _rows(4000, (0.0, 0.3, 0.6))
    mixture = ldp.train(_key(), _network("Mixture", 4, 2), x0, x1).detector
    x0, *x1 = _rows(m, (0.0, 0.3, 0.6))
    return lambda: ldp.characterize_mixture(mixture, x0, x1), None


def _efficiency(features: int) -> Timed:
    models = [ldp.models.Laplace(shift, 1, features) for shift in (0.0, 0.5)]
    return partial(ldp.efficiency, np.sum, *models, key=_key() if features > 3 else None), None


def _storage(width: int) -> Timed:
    net = _network("MLP", width, (width,))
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
    "save, load": Task(_storage, (10, 3000), "units"),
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


def _score(x: Any) -> Any:
    import jax

    return jax.numpy.tanh(x).sum() / x.size**0.5


def _black_box(x: Any, n: Any = None) -> Any:
    return ldp.MeanOf(_score)(x)


def _normals(n: int, shift: float = 0.0, features: int = 1) -> Any:
    return ldp.models.IID(ldp.models.Normal(shift, 1, features), n)


def _counting(n: int) -> Timed:
    trials, rng = 10**8 // max(n, 10), np.random.default_rng(0)
    return (
        partial(ldp.monte_carlo_tail, _key(), _black_box, _normals(n), 1 / n**0.5, trials=trials),
        lambda: [rng.standard_normal(trials * n // 1000, np.float32)[0] for _ in range(1000)],
    )


def _tilted(statistic: Any, features: int, n: int) -> Timed:
    threshold = 3.6 / n**0.5 if n * features > 30 else 0.999
    model = _normals(n, 0.0, features)
    return partial(ldp.tilted_tail, _key(), statistic or ldp.MeanOf(_score), model, threshold), None


def _counted_images(side: int) -> Timed:
    net, empty = _network("CNN"), _scenes(side)[0]
    floor = _forward(net, empty.sample(_key(), (16,)), 1000)
    return partial(ldp.monte_carlo_tail, _key(), net, empty, 0.0, trials=1000), floor


def _tilted_cnn(side: int) -> Timed:
    targets = ldp.models.RandomTargets(32, 0.1, 0.4, sizes=(20, 200))
    net = ldp.train(_key(), _network("CNN"), _scenes(32)[0], targets, steps=300).detector
    return partial(ldp.tilted_threshold, _key(), net, _scenes(side)[1], 1e-9, "lower", 0.2), None


def _tilted_lmgf(n: int) -> Timed:
    return partial(ldp.tilted_lmgf, _key(), _black_box, _normals(n), n, [-1.0, 1.0]), None


def _of_model(statistic: Any, features: int, question: Callable[[Any], Any], n: int) -> Timed:
    """The shift is such that about n observations are required."""
    shifts = 0.0, 10 / (n * features) ** 0.5
    models = [partial(_normals, shift=shift, features=features) for shift in shifts]
    return lambda: question(
        ldp.analyze_model(_key(), statistic or ldp.MeanOf(_score), *models)
    ), None


def _required(a: Any) -> Any:
    return a.required_n(1e-6, 1e-6)


TASKS |= {
    "monte_carlo_tail, 1e8 numbers": Task(_counting, OBSERVATIONS, "as n"),
    "monte_carlo_tail, 1,000 images": Task(_counted_images, SIDES, "pixels a side"),
    "tilted_tail, MeanOf": Task(partial(_tilted, None, 1), OBSERVATIONS, "as n"),
    "tilted_tail, MeanOf, 4 features": Task(partial(_tilted, None, 4), OBSERVATIONS[1:], "as n"),
    "tilted_tail, black box": Task(partial(_tilted, _black_box, 1), (10**2, 10**3, 10**4), "as n"),
    "tilted_threshold, CNN": Task(_tilted_cnn, (32, 64, 128), "pixels a side"),
    "tilted_lmgf": Task(_tilted_lmgf, (10, 100, 1000), "as n"),
    "analyze_model, required_n, MeanOf": Task(
        partial(_of_model, None, 1, _required), (10**2, 10**6), "as n"
    ),
    "analyze_model, required_n, MeanOf, 4 features": Task(
        partial(_of_model, None, 4, _required), (10**2,), "as n"
    ),
    "analyze_model, required_n, black box": Task(
        partial(_of_model, _black_box, 1, _required), (10**2,), "as n"
    ),
    "analyze_model, report, MeanOf": Task(
        partial(_of_model, None, 1, lambda a: a.report("report.html")), (10**2,), "as n"
    ),
}


def _table(m: int) -> Call:
    """Write a CSV file. Its floor is Arrow's own reader."""
    import pyarrow as pa
    from pyarrow import csv

    columns = {"score": np.concatenate(scores(m)), "label": np.repeat([0, 1], m // 2)}
    csv.write_csv(pa.table(columns), "table.csv")
    return partial(csv.read_csv, "table.csv")


def _written(rows: int) -> Timed:
    import xarray as xr

    table = xr.Dataset({"score": ("row", scores(2 * rows)[0])})
    return partial(ldp.io.write_csv, table, "out.csv"), partial(table.to_pandas().to_csv, "out.csv")


def _command(*arguments: str) -> Call:
    command = [sys.executable, "-m", "ldpjax", *arguments]
    return partial(subprocess.run, command, check=True, capture_output=True)


def _cell(key: Any, x: int) -> dict[str, int]:
    return {"square": x * x}


def _sweep(cells: int) -> Timed:
    folders = (f"{cells}-{i}" for i in itertools.count())
    return lambda: ldp.sweep(_cell, {"x": range(cells)}, out=next(folders)), None


def _sweep_command(cells: int) -> Timed:
    Path("study.py").write_text("def cell(key, x):\n    return {'square': x * x}\n")
    Path("study.toml").write_text(f'function = "study.py:cell"\n[grid]\nx = {list(range(cells))}')
    folders = (f"{cells}-{i}" for i in itertools.count())
    return lambda: _command("sweep", "study.toml", "--out", next(folders))(), None


TASKS |= {
    "read_scores, CSV": Task(
        lambda m: (partial(ldp.io.read_scores, "table.csv"), _table(m)), SCORES, "rows"
    ),
    "write_csv": Task(_written, (10**2, 10**5), "rows"),
    "sweep": Task(_sweep, (10, 1000, 10**4), "cells"),
    "ldpjax analyze, CSV": Task(
        lambda m: (_command("analyze", "table.csv"), _table(m)), SCORES, "rows"
    ),
    "ldpjax analyze --report": Task(
        lambda m: (_command("analyze", "table.csv", "--report", "report.html"), _table(m)),
        SCORES[1:3],
        "rows",
    ),
    "ldpjax sweep": Task(_sweep_command, (10, 1000), "cells"),
    "ldpjax demo": Task(lambda _: (_command("demo"), None), (1,), "run"),
}
