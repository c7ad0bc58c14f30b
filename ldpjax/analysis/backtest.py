"""Predictions from half of the scores, against plain counting on the other half."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ldpjax import checks
from ldpjax.analysis.datasets import dataset
from ldpjax.estimation.sources import ScoreSource
from ldpjax.estimation.summary import LEADING_ROWS
from ldpjax.results import CONFIDENCE, Estimate, Side, Status, binomial_interval
from ldpjax.theory.search import first_nonnegative

if TYPE_CHECKING:
    import xarray as xr

    from ldpjax.analysis.core import Analysis

_FEWEST_ROWS = 40
_EXPECTED_EVENTS = 8


def _predicted(source: ScoreSource, n: int, log_p: float, side: Side) -> float:
    """A threshold at which the predicted error is a little above exp(log_p)."""
    sign, start, std = checks.side(side), source.guess(n, log_p, side), source.bulk(n)[1]

    def gap(steps: float) -> float:
        plugin = source.assess(n, start - sign * steps * std, sign, CONFIDENCE, False).plugin
        return float(np.fmax(plugin - log_p, -10))

    return start - sign * std * first_nonnegative(gap, 0.0, 0.5, xtol=0.02, ftol=0.3)


def _checks(source: ScoreSource, side: Side, sizes: Sequence[int]) -> list[tuple[Any, ...]]:
    summary = source.summary
    if summary.count < _FEWEST_ROWS or (summary.is_sorted and summary.count > LEADING_ROWS):
        return []
    fitted, draws = source.halves()
    found = []
    for n in sizes:
        held = draws(n)
        if held.size < 3 * _EXPECTED_EVENTS:
            continue
        # The thresholds come from the prediction alone, so the counts do not choose them.
        levels = np.geomspace(0.3, _EXPECTED_EVENTS / held.size, 3)
        for at in dict.fromkeys(_predicted(fitted, n, math.log(level), side) for level in levels):
            events = int(np.sum(held >= at if side == "upper" else held < at))
            if events:
                found.append((n, at, events, held.size, fitted.tail(n, at, side, CONFIDENCE)))
    return found


def backtest(a: Analysis) -> xr.Dataset | None:
    """One row for each check at which counting has events, or None if there is none."""
    if not (isinstance(a.h0, ScoreSource) and isinstance(a.h1, ScoreSource)):
        return None
    sizes = a.sizes or (1, 3, 10, 30, 100)
    rows = [("false alarm", *row) for row in _checks(a.h0, "upper", sizes)]
    rows += [("miss", *row) for row in _checks(a.h1, "lower", sizes)]
    if not rows:
        return None
    error, n, at, events, trials, predictions = zip(*rows, strict=True)
    predicted = Estimate.stack(predictions)
    lower, upper = binomial_interval(events, trials)
    counted = Estimate.of(np.log(np.divide(events, trials)), lower, upper, Status.OK, "count")
    variables = {
        "error": error,
        "n": n,
        "threshold": a.sign * np.array(at),
        "events": events,
        "trials": trials,
        **predicted.columns("predicted"),
        **counted.columns("counted"),
        "agrees": (predicted.log_lower <= upper) & (lower <= predicted.log_upper),
    }
    return dataset(("check",), variables, {})
