"""Designing, running and storing what is deployed."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ldpjax as ldp
from experiments.benchmarks.survey.inputs import (
    FEWER_SCORES,
    Task,
    Timed,
    scores,
    sorting,
)

TASKS: dict[str, Task] = {}


DESIGNS: dict[str, Callable[[Any], Any]] = {
    "fixed": lambda a: a.rule(1e-6, 1e-6),
    "sequential": lambda a: a.rule(1e-6, 1e-6, sequential=True),
    "alarm": lambda a: a.alarm(1e8),
}


def designed(kind: str) -> Any:
    return DESIGNS[kind](ldp.analyze(*scores(10**4)))


def _design(kind: str, m: int) -> Timed:
    classes = scores(m)
    return lambda: DESIGNS[kind](ldp.analyze(*classes)), sorting(classes)


def _decide(kind: str, m: int) -> Timed:
    rule = designed(kind)
    rows = np.resize(scores(2 * m)[0], (math.ceil(m / rule.n), rule.n))
    return partial(rule.decide, rows), rows.cumsum


def _along_a_stream(kind: str, question: Callable[[Any, Any], Any], m: int) -> Timed:
    stream = scores(2 * m)[0]
    return partial(question, designed(kind), stream), stream.cumsum


def _storage(_: int) -> Timed:
    rule = designed("sequential")
    return lambda: (ldp.save(rule, "rule.json"), ldp.load("rule.json")), None


STREAMS = 10**2, 10**7
TASKS |= {
    "rule, fixed": Task(partial(_design, "fixed"), FEWER_SCORES, "scores"),
    "rule, sequential": Task(partial(_design, "sequential"), FEWER_SCORES, "scores"),
    "alarm": Task(partial(_design, "alarm"), FEWER_SCORES, "scores"),
    "decide, fixed": Task(partial(_decide, "fixed"), STREAMS, "scores"),
    "decide, sequential": Task(partial(_decide, "sequential"), STREAMS, "scores"),
    "decisions, sequential": Task(
        partial(_along_a_stream, "sequential", lambda rule, x: list(rule.decisions(x))),
        (10**2, 10**6),
        "scores",
    ),
    "Alarm.first": Task(
        partial(_along_a_stream, "alarm", lambda alarm, x: alarm.first(x)), STREAMS, "scores"
    ),
    "Alarm.alarms, outside": Task(
        partial(_along_a_stream, "alarm", lambda a, x: (list(a.alarms(x)), a.outside(x))),
        STREAMS,
        "scores",
    ),
    "save, load, rule": Task(_storage, (1,), "rule"),
}
