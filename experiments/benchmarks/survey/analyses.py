"""Questions about scores."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

import ldpjax as ldp
from experiments.benchmarks.survey.inputs import (
    FEWER_SCORES,
    OBSERVATIONS,
    SCORES,
    Task,
    Timed,
    scores,
    sorting,
    subjects,
)

TASKS: dict[str, Task] = {}


def _of_scores(question: Callable[[Any], Any], kind: str, m: int, **options: Any) -> Timed:
    classes = scores(m, kind)
    return lambda: question(ldp.analyze(*classes, **options)), sorting(classes)


def _of_n(question: Callable[[Any, int], Any], n: int) -> Timed:
    return _of_scores(lambda a: question(a, n), "skewed", 10**5)


def _of_groups(question: Callable[[Any], Any], count: int) -> Timed:
    rng, m = np.random.default_rng(count), 10**6
    group, classes = rng.integers(count, size=m // 2), scores(m)
    classes[0] += rng.normal(0, 0.05, count)[group]
    return lambda: question(ldp.analyze(*classes, groups0=group)), sorting(classes)


def _statistics(m: int) -> Timed:
    classes = scores(m)
    samples = [{n: rows / n**0.5 + k for n in (10, 40)} for k, rows in enumerate(classes)]
    return lambda: ldp.analyze_statistics(*samples).summary(1e-2, 1e-2), sorting(classes * 2)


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
        SCORES[:3] if kind == "series" else FEWER_SCORES,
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
        partial(_of_groups, lambda a: a.by_group(200, alpha=1e-6)), (2, 1000), "groups"
    ),
    "summary, groups": Task(partial(_of_groups, lambda a: a.summary()), (2, 1000), "groups"),
    "analyze_statistics": Task(_statistics, SCORES, "draws"),
    "resampled_tail": Task(_resampled, OBSERVATIONS[:3], "as n"),
}


def _of_one_class(question: Callable[[Any], Any], m: int) -> Timed:
    rows = scores(2 * m)[0]
    return lambda: question(ldp.analyze(rows)), sorting([rows])


def _of_subjects(question: Callable[[Any], Any], count: int) -> Timed:
    classes, ids = subjects(count)
    return lambda: question(ldp.analyze(*classes, subjects0=ids, subjects1=ids)), sorting(classes)


def _of_pairs(count: int) -> Timed:
    """Under H0, every subject is compared with every other."""
    rng, pairs = np.random.default_rng(count), np.transpose(np.triu_indices(count, 1))
    h0, h1 = scores(2 * len(pairs))
    h0 += rng.normal(0, 0.1, count)[pairs].sum(1)
    ids = {"subjects0": pairs, "subjects1": np.arange(len(h1)) % count}
    return lambda: ldp.analyze(h0, h1, **ids).summary(), sorting([h0, h1])


def _in_chunks(m: int) -> Timed:
    classes = scores(m)

    def summary(rows: np.ndarray) -> Any:
        parts = (ldp.Summary().add(chunk) for chunk in np.array_split(rows, 10))
        return reduce(ldp.Summary.merge, parts)

    return lambda: ldp.analyze(*map(summary, classes)).required_n(1e-9, 1e-4), sorting(classes)


for name, ask in {
    "equal_error": lambda a: a.equal_error(),
    "miss_at": lambda a: a.miss_at(100, 1e-6),
    "chernoff, suggested_clip": lambda a: (a.chernoff, a.suggested_clip()),
}.items():
    TASKS[name] = Task(partial(_of_scores, ask, "skewed"), FEWER_SCORES, "scores")
for name, ask in {
    "one class, summary": lambda a: a.summary(),
    "one class, threshold at 1e-9": lambda a: a.threshold(1, 1e-9),
    "one class, pareto": lambda a: a.false_alarm(1, 15.0, method="pareto"),
}.items():
    TASKS[name] = Task(partial(_of_one_class, ask), FEWER_SCORES, "scores")
for name, ask in {
    "subjects, false_alarm": lambda a: a.false_alarm(100, 2.5),
    "subjects, summary": lambda a: a.summary(),
}.items():
    TASKS[name] = Task(partial(_of_subjects, ask), (20, 10**4), "subjects")
TASKS |= {
    "pairs, summary": Task(_of_pairs, (20, 1000), "subjects"),
    "summary, unknown dependence": Task(
        partial(_of_scores, lambda a: a.summary(), "series"), SCORES[1:3], "scores"
    ),
    "Summary, required_n": Task(_in_chunks, FEWER_SCORES, "scores"),
}
