"""Predictions from half of the data, against plain counting on the other half."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ldpjax.analysis.tables import dataset
from ldpjax.analysis.two_class import TwoClass
from ldpjax.exact.search import invert_tail
from ldpjax.report.numbers import Findings
from ldpjax.results import CONFIDENCE, Estimate
from ldpjax.sources.base import Source

if TYPE_CHECKING:
    import xarray as xr

_FEWEST_ROWS = 40
_EXPECTED_EVENTS = 8
_SIZES = (1, 3, 10, 30, 100, 300, 1000)


def _predicted(source: Source, n: int, log_p: float, sign: int) -> float:
    """A threshold at which the predicted error, or failing that its limit, is about exp(log_p)."""

    def log_tail(cut: float) -> float:
        plugin = source.log_plugin(n, sign * cut, sign)
        return source.log_upper(n, sign * cut, sign, CONFIDENCE) if math.isnan(plugin) else plugin

    start, std = sign * source.guess(n, log_p, sign), source.bulk(n)[1]
    return sign * invert_tail(log_tail, log_p, start, std) if std else math.nan


def _checks(source: Source, sign: int, sizes: Sequence[int]) -> list[Findings]:
    if source.sampled or source.histogram().total < _FEWEST_ROWS or not (halves := source.halves()):
        return []
    fitted, held_out = halves
    found: list[Findings] = []
    for n in sizes:
        trials = held_out(n, math.inf, sign)[0].windows
        if trials < 3 * _EXPECTED_EVENTS:
            continue
        # The thresholds come from the prediction alone, so the counts do not choose them.
        levels = np.geomspace(0.3, _EXPECTED_EVENTS / trials, 3)
        for at in dict.fromkeys(_predicted(fitted, n, math.log(level), sign) for level in levels):
            if math.isfinite(at):
                count, verdict = held_out(n, at, sign)
                both = fitted.tail(n, at, sign, CONFIDENCE), Estimate.of(*verdict)
                agrees = max(x.log_lower for x in both) <= min(x.log_upper for x in both)
                row = {"n": n, "threshold": at, "events": count.events, "trials": trials}
                found.append(row | {"predicted": both[0], "counted": both[1], "agrees": agrees})
    return found


def backtest(a: TwoClass, also: Sequence[int] = ()) -> list[Findings]:
    """A row for each check, at the usual n and ``also``; none if there is too little to count."""
    sizes = a.sizes or sorted({*_SIZES, *also})
    return [
        row | {"error": error.replace("_", " "), "threshold": a.sign * row["threshold"]}
        for _, error, source, sign in a.hypotheses
        for row in _checks(source, sign, sizes)
    ]


def backtest_table(checks: Sequence[Findings]) -> xr.Dataset:
    """The checks as ``plots.backtest`` takes them."""
    variables = {"error": [row["error"] for row in checks]}
    for name in ("predicted", "counted"):
        variables |= Estimate.stack([row[name] for row in checks]).columns(name)
    return dataset(("check",), variables, {})
