"""Saved rules against the format's description, followed one score at a time."""

import json
import math
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import ldpjax as ldp

FIXTURES = Path(__file__).parent / "fixtures"
KINDS = ("fixed", "sequential", "alarm", "window_alarm")


def path_of(kind):
    return FIXTURES / f"{kind}-version-1.json"


def mapped(given, x):
    low, high = given["clip"]
    x = min(max(x, -math.inf if low is None else low), math.inf if high is None else high)
    knots, values = given["knots"], given["values"]
    if knots:
        x = min(max(x, knots[0]), knots[-1])
        i = min(sum(knot <= x for knot in knots), len(knots) - 1)
        x = values[i - 1] + (values[i] - values[i - 1]) / (knots[i] - knots[i - 1]) * (
            x - knots[i - 1]
        )
    return given["sign"] * (round(x) if given["rounded"] else x)


def by_the_manual(kind, scores):
    """The decision and the scores used. An alarm's decision is 1."""
    given, total = json.loads(path_of(kind).read_text()), 0
    for n, x in enumerate(scores, 1):
        total += mapped(given["score_map"], x)
        if kind == "alarm":
            if (total := max(total, 0)) >= given["threshold"]:
                return 1, n
        elif kind == "window_alarm":
            window = [mapped(given["score_map"], x) for x in scores[max(n - given["n"], 0) : n]]
            level = given["score_map"]["sign"] * given["threshold"]
            if n >= given["n"] and sum(window) / given["n"] >= level:
                return 1, n
        elif kind == "sequential" and not given["lower"] < total < given["upper"]:
            return int(total >= given["upper"]), n
        elif n == given["n"]:
            return int(total / n >= given["score_map"]["sign"] * given["threshold"]), n
    return -1, len(scores)


def outcomes(rule, scores):
    if isinstance(rule, ldp.Rule):
        return rule.decide(scores)
    return (rule.first(scores),)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [7, 150])
def test_batches_and_streams_follow_the_manual(kind, length):
    rule, scores = (
        ldp.load(path_of(kind)),
        np.random.default_rng(0).normal(-0.5, 1, (3, 40, length)),
    )
    decision, n = np.moveaxis(
        [[by_the_manual(kind, row) for row in rows] for rows in scores], -1, 0
    )
    expected = (np.where(decision > 0, n - 1, -1),) if "alarm" in kind else (decision, n)
    assert length == 7 or np.unique(expected[0]).size > 1
    np.testing.assert_array_equal(outcomes(rule, scores), expected)
    np.testing.assert_array_equal(outcomes(rule, iter(np.array_split(scores, 9, -1))), expected)
    assert tuple(outcomes(rule, iter(scores[0, 0]))) == tuple(x[0, 0] for x in expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_stream_starts_afresh_after_each_outcome(kind):
    rule, scores = ldp.load(path_of(kind)), np.random.default_rng(1).normal(-0.5, 1, 1001)
    expected, start = [], 0
    while start < scores.size:
        expected.append(by_the_manual(kind, scores[start:]))
        start += expected[-1][1]
    if "alarm" in kind:
        ends = np.cumsum([n for decision, n in expected if decision > 0])
        assert list(rule.alarms(scores)) == list(rule.alarms(iter(scores))) == list(ends - 1)
    else:
        assert list(rule.decisions(iter(np.array_split(scores, 7)))) == expected


def test_a_stream_is_read_only_as_far_as_needed_and_memory_is_bounded():
    scores = iter([-3.0] * 100)
    assert ldp.load(path_of("sequential")).decide(scores).n == 100 - len(list(scores))
    alarm, quiet = ldp.load(path_of("alarm")), np.zeros(4_000_000, np.float32)
    tracemalloc.start()
    assert alarm.first(quiet) == -1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < quiet.nbytes / 4


def test_a_missing_score_is_refused_unless_it_comes_too_late_to_matter():
    rule = ldp.load(path_of("sequential"))
    assert rule.decide([-3.0] * 20 + [math.nan]).decision == 1
    for scores, message in (([0.0, math.nan], "NaN"), (1.0, "shape"), (["a"], "numbers")):
        with pytest.raises(ValueError, match=message):
            rule.decide(scores)


def test_a_huge_or_missing_score_touches_only_the_windows_that_hold_it():
    """Sensors write a failed reading as 9.9e37, which would swamp a running total."""
    alarm = ldp.load(path_of("window_alarm"))
    scores = np.concatenate([[9.9e37], np.full(alarm.n, -3.0), [math.nan]])
    assert alarm.first(scores) == next(alarm.alarms(scores)) == alarm.n
    with pytest.raises(ValueError, match="NaN"):
        alarm.first(scores[2:])


@pytest.mark.parametrize("kind", KINDS)
def test_files_survive_a_round_trip(kind, tmp_path):
    ldp.save(ldp.load(path_of(kind)), tmp_path / "rule.json")
    old, new = (json.loads(path.read_text()) for path in (path_of(kind), tmp_path / "rule.json"))
    for name in ("false_alarm", "miss"):
        assert new.pop(name, {}) == pytest.approx(old.pop(name, {}))
    assert new == old


def test_running_a_rule_imports_no_jax():
    code = (
        f"import sys, ldpjax, ldpjax.cli, ldpjax.io.streams; ldpjax.load({str(path_of('alarm'))!r})"
        ".first([0.0]); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "reads version 1"),
        ({"format": "other"}, "not a rule file"),
        ({"kind": "other"}, "kind must be"),
        ({"n": 2.5}, "whole number"),
        ({"upper": None}, "upper must be a number"),
        ({"threshold": math.nan}, "threshold must be a number"),
        ({"score_map": {"knots": [1, 0], "values": [0, 1]}}, "knots must increase"),
        ({"miss": {}}, "is missing"),
    ],
)
def test_a_damaged_file_is_refused(change, message, tmp_path):
    path = tmp_path / "rule.json"
    path.write_text(json.dumps(json.loads(path_of("sequential").read_text()) | change))
    with pytest.raises(ValueError, match=message):
        ldp.load(path)
