"""A rule or an alarm as a JSON file. ``docs/rules.md`` describes the format."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from ldpjax import checks
from ldpjax.atomic import replacing
from ldpjax.results import LOG_10, Estimate, Status, strict
from ldpjax.rules.deployed import Alarm, Rule, WindowAlarm
from ldpjax.rules.score_map import Range, ScoreMap

FORMAT, VERSION = "ldpjax-rule", 1
ALARMS = ("alarm", "window_alarm")
"""The kinds that sound, and do not decide."""

_LENGTHS = ("mean_n0", "mean_n1")


def described(rule: Rule | Alarm) -> dict[str, Any]:
    """The file's content, with Estimates and infinities still as they are."""
    own = rule.checked().score_map
    if isinstance(rule, Alarm):
        kind, names = "alarm", ["threshold", "run_length", "delay", "delay_interval"]
        if isinstance(rule, WindowAlarm):
            kind, names = "window_alarm", ["n", *names, "extrapolated"]
    else:
        kind = "sequential" if rule.sequential else "fixed"
        names = ["n", "threshold", "lower", "upper", "alpha", "beta", "false_alarm", "miss"]
        names += [*_LENGTHS, *(f"{name}_interval" for name in _LENGTHS)]
    parts = ("log_odds", "clip", "knots", "values", "rounded", "sign")
    return {
        "kind": kind,
        "score_map": {name: getattr(own, name) for name in parts},
        **{name: getattr(rule, name) for name in (*names, "confidence", "method", "judged_range")},
    }


def save(rule: Rule | Alarm, path: str | os.PathLike[str]) -> None:
    """Write a rule or an alarm, atomically."""
    content = {"format": FORMAT, "version": VERSION, **described(rule)}
    lines = [
        f"  {json.dumps(name)}: {json.dumps(value, allow_nan=False)}"
        for name, value in strict(content | {"assumptions": rule.assumptions}).items()
    ]
    with replacing(path) as temporary:
        temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def _require(holds: Any, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _number(name: str, value: Any, absent: float | None = None) -> float:
    """A finite number, or what null stands for where it is allowed."""
    if value is None and absent is not None:
        return absent
    _require(type(value) in (int, float) and math.isfinite(value), f"{name} must be a number")
    return float(value)


def _range(name: str, ends: Any) -> Range:
    _require(isinstance(ends, list) and len(ends) == 2, f"{name} must be [low, high]")
    low, high = _number(name, ends[0], -math.inf), _number(name, ends[1], math.inf)
    _require(low <= high, f"{name} must be [low, high]")
    return low, high


def _score_map(given: dict[str, Any]) -> ScoreMap:
    knots, values = (tuple(_number(name, x) for x in given[name]) for name in ("knots", "values"))
    _require(len(knots) == len(values) != 1, "knots and values must pair up, two or more times")
    _require(np.all(np.diff(knots) > 0), "knots must increase")
    for name in ("log_odds", "rounded"):
        _require(isinstance(given[name], bool), f"{name} must be true or false")
    _require(given["sign"] in (1, -1), "sign must be 1 or -1")
    clip = _range("clip", given["clip"])
    return ScoreMap(given["log_odds"], clip, knots, values, given["rounded"], int(given["sign"]))


def _estimate(given: dict[str, Any]) -> Estimate:
    parts = ("log10_p", "log10_lower", "log10_upper")
    best, lower, upper = (LOG_10 * _number(name, given[name], -math.inf) for name in parts)
    status = Status[given["status"]]
    best = math.nan if status else best
    return Estimate.of(best, lower, upper, status, "stored", bool(given["extrapolated"]))


def _parsed(given: dict[str, Any]) -> Rule | Alarm:
    checks.one_of("kind", given["kind"], ("fixed", "sequential", *ALARMS))
    fields: dict[str, Any] = {
        "score_map": _score_map(given["score_map"]),
        "method": str(given["method"]),
        "judged_range": _range("judged_range", given["judged_range"]),
        "assumptions": tuple(map(str, given["assumptions"])),
        **{name: _number(name, given[name]) for name in ("threshold", "confidence")},
    }
    if given["kind"] != "alarm":
        fields["n"] = int(checks.observations(_number("n", given["n"])))
    if given["kind"] in ALARMS:
        fields |= {name: _number(name, given[name], math.inf) for name in ("run_length", "delay")}
        fields["delay_interval"] = _range("delay_interval", given["delay_interval"])
        if given["kind"] == "window_alarm":
            return WindowAlarm(**fields, extrapolated=bool(given["extrapolated"]))
        _require(fields["threshold"] > 0, "threshold must be positive")
        return Alarm(**fields)
    if given["kind"] == "sequential":
        fields |= {name: _number(name, given[name]) for name in ("lower", "upper")}
        _require(fields["lower"] < 0 < fields["upper"], "lower must be below 0 and upper above it")
    fields |= {name: _number(name, given[name]) for name in ("alpha", "beta", *_LENGTHS)}
    fields |= {name: _range(name, given[name]) for name in (f"{x}_interval" for x in _LENGTHS)}
    fields |= {name: _estimate(given[name]) for name in ("false_alarm", "miss")}
    return Rule(**fields)


def load(path: str | os.PathLike[str]) -> Rule | Alarm:
    """Read what :func:`save` wrote. A file that is damaged, foreign or too new is refused."""
    try:
        given = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a rule file: it is not JSON ({error})") from None
    if not isinstance(given, dict) or given.get("format") != FORMAT:
        raise ValueError(f"{path} is not a rule file; write one with --save-rule or ldpjax.save")
    if given.get("version") != VERSION:
        raise ValueError(
            f"{path} has version {given.get('version')}, and this ldpjax reads version {VERSION}"
        )
    try:
        return _parsed(given)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: {error} is missing or unknown") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
