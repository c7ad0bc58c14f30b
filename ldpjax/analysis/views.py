"""From an analysis to its figures and its report."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ldpjax import checks, plots
from ldpjax.analysis import tables
from ldpjax.analysis.backtest import backtest, backtest_table
from ldpjax.analysis.comparison import miss_ratios
from ldpjax.analysis.tables import dataset
from ldpjax.analysis.two_class import TwoClass
from ldpjax.exact.lattice import find_lattice
from ldpjax.inference.pareto import REACH, ParetoTail
from ldpjax.precision import host_float64
from ldpjax.report.html import write_report
from ldpjax.report.numbers import Findings, is_usable, log_negligible
from ldpjax.results import CONFIDENCE, Status
from ldpjax.rules.storage import ALARMS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAIN_KINDS = ("errors", "det", "histograms", "lmgf", "rates", "tradeoff")
SINGLE_KINDS = ("single_det", "tail", "levels")
_BINS = 60
_MARGIN = 3
"""An axis of scores goes at most this many times their own range beyond it."""


def _histograms(a: TwoClass) -> xr.Dataset:
    classes = [h.source.histogram().oriented(a.sign) for h in a.hypotheses]
    (low, high), bulk = (
        np.array([min(p.quantile(q) for p in classes), max(p.quantile(1 - q) for p in classes)])
        for q in (1e-4, 0.02)
    )
    if margin := _MARGIN * (bulk[1] - bulk[0]):
        low, high = max(low, bulk[0] - margin), min(high, bulk[1] + margin)
    edges = np.histogram_bin_edges([low, high], _BINS)
    span = max(find_lattice(points.values).span for points in classes)
    if span:  # Every bin must hold equally many lattice values.
        width = span * math.ceil((edges[1] - edges[0]) / span)
        edges = np.arange(low - span / 2, high + width, width)
    density = [
        np.histogram(p.values, edges, weights=p.counts)[0] / p.total / np.diff(edges)
        for p in classes
    ]
    coords = {"hypothesis": [h.name for h in a.hypotheses], "score": (edges[1:] + edges[:-1]) / 2}
    return dataset(("hypothesis", "score"), {"density": density}, coords, width=edges[1] - edges[0])


def _lmgfs(a: TwoClass) -> xr.Dataset:
    """Over the tilts that take each mean toward the other, and a little way back."""
    with host_float64():
        gap = abs(a.h1.limit_mean() - a.h0.limit_mean())
        lmgfs = a.lmgf0, a.lmgf1
        n = a.sizes[-1] if a.sizes else 64
        stds = np.array([source.bulk(n)[1] * math.sqrt(n) or 1.0 for source in (a.h0, a.h1)])
        reaches = np.clip(gap / stds, 0.1, 1.0) / stds
        tilts = np.linspace(-0.4 * reaches, reaches.max(), 101, axis=1) * [[a.sign], [-a.sign]]
        values = [np.asarray(lmgf(t)) for lmgf, t in zip(lmgfs, tilts, strict=True)]
    variables = {"tilt": tilts, "lmgf": values}
    return dataset(("hypothesis", "point"), variables, {"hypothesis": ["H0", "H1"]})


def _fit(a: TwoClass) -> ParetoTail:
    if (fit := a.h0.fit(1)) is None:
        raise ValueError(
            "no tail is fitted to H0's single scores: they end at a tie, or are too few"
        )
    return fit


def _tail(a: TwoClass) -> xr.Dataset:
    """H0's most extreme scores with their shares, and the fitted law through and beyond them."""
    fit = _fit(a)
    values, counts = fit.points.thinned(8)
    shares, shown = np.cumsum(counts[::-1])[::-1] / fit.samples, values > fit.level
    far = fit.quantile(-math.log(REACH * fit.samples), CONFIDENCE, 0)
    far = min(far, fit.largest + _MARGIN * np.ptp(values))
    x = np.linspace(fit.level, max(far, fit.largest), 200)
    best, lower, upper = (fit.log_survival(x, CONFIDENCE, way) for way in (0, -1, 1))
    # The answers also allow for a subject or a stretch unlike any seen.
    upper = np.maximum(upper, [a.h0.log_upper(1, at, 1, CONFIDENCE) for at in x])
    parts = {"fit_log_p": best, "fit_log_lower": lower, "fit_log_upper": upper}
    curves = {name: ("score", part) for name, part in parts.items()}
    return xr.Dataset(
        curves | {"seen_log_p": ("seen", np.log(shares[shown]))},
        {"score": a.sign * x, "seen": a.sign * values[shown]},
        {"log_floor": -math.log(REACH * fit.samples)},
    )


def _levels(a: TwoClass, alpha: float) -> xr.Dataset:
    """One score's threshold from fits to more and more of the most extreme scores."""
    fit = _fit(a)
    lowest = 1.001 * math.exp(a.h0.log_upper(1, math.inf, 1, CONFIDENCE))
    alpha = max(min(alpha, 1 / fit.samples), min(lowest, 0.01))
    exceedances = np.geomspace(min(20, fit.exceedances / 2), max(fit.exceedances, 20), 10)
    fits = [*map(fit.refitted, exceedances), fit]
    best, upper = (
        np.array([a.sign * one.quantile(math.log(alpha), CONFIDENCE, way) for one in fits])
        for way in (0, 1)
    )
    used = {
        "used_best": best[-1],
        "used_upper": a.threshold(1, alpha),
        "used_exceedances": fit.exceedances,
    }
    variables = {"best": best[:-1], "upper": upper[:-1]}
    return dataset(("exceedances",), variables, {"exceedances": exceedances}, alpha=alpha, **used)


def _errors(a: TwoClass, sizes: ArrayLike, alpha: float, threshold: float | None) -> xr.Dataset:
    """Where no n reaches the targets for want of subjects, show the errors levelling off."""
    levels_off = a.has_h1 and a.h0.averages and a.chernoff.status == Status.NO_EXPONENT
    if threshold is None and levels_off and a.required_n(alpha, alpha).status:
        threshold = a.equal_error(checks.MAX_N).threshold
    if threshold is None or math.isnan(threshold):
        return tables.curve(a, sizes, alpha, None, "auto", CONFIDENCE)
    return tables.curve(a, sizes, None, threshold, "auto", CONFIDENCE)


def _available(a: TwoClass) -> list[str]:
    """The kinds of panel that have something to show."""
    scores = a.h0.averages
    kinds = ["errors", "histograms"] + (["tail", "levels"] if scores and a.h0.fit(1) else [])
    if a.has_h1:
        decays = not scores or a.chernoff.plugin > 0
        kinds += ["single_det"] if scores else []
        kinds += ["det"] if decays or a.chernoff.status != Status.DEPENDENT_ROWS else []
        kinds += ["lmgf", "rates", "tradeoff"] if decays else []
    return kinds


def _tables(
    a: TwoClass, kinds: Sequence[str], sizes: ArrayLike, alpha: float, threshold: float | None
) -> dict[str, xr.Dataset]:
    """The table behind each kind of panel."""
    sizes = np.unique(a.checked_n(sizes))
    three = np.unique(sizes[np.linspace(0, sizes.size - 1, 3).astype(int)])
    makers = {
        "errors": lambda: _errors(a, sizes, alpha, threshold),
        "det": lambda: tables.det(a, three, 25),
        "single_det": lambda: tables.det(a, 1, 80),
        "histograms": lambda: _histograms(a),
        "lmgf": lambda: _lmgfs(a),
        "tail": lambda: _tail(a),
        "levels": lambda: _levels(a, alpha),
    }
    tradeoff = tables.tradeoff(a, 41) if {"rates", "tradeoff"} & set(kinds) else None
    return {kind: makers[kind]() if kind in makers else tradeoff for kind in kinds}  # type: ignore[misc]


def plot(a: TwoClass, kind: str | None, ax: Axes | None, alpha: float, n: ArrayLike | None) -> Any:
    every = MAIN_KINDS + SINGLE_KINDS
    if kind is not None:
        checks.one_of("kind", kind, every)
    elif ax is not None:
        raise ValueError(f"to draw on given axes, name the kind: one of {', '.join(every)}")
    if n is None:
        searched = a.has_h1 and kind in (None, "errors", "det")
        n = a.default_sizes(a.required_n(alpha, alpha).n if searched else math.nan)
    kinds = [kind] if kind else sorted(_available(a), key=every.index)[:6]
    found = _tables(a, kinds, n, alpha, None)
    if kind:
        return getattr(plots, kind)(found[kind], ax)
    from matplotlib import pyplot

    found = _shown(found, log_negligible({"alpha": alpha, "beta": alpha}))
    columns = math.ceil(len(found) / 2)
    figure = pyplot.figure(figsize=(5 * columns, 8), layout="constrained")
    for place, (name, table) in enumerate(found.items(), 1):
        getattr(plots, name)(table, figure.add_subplot(2, columns, place))
    return figure


def _shows_something(kind: str, table: xr.Dataset) -> bool:
    """Whether a panel would have two points or more in the range that matters."""
    if kind in ("rates", "tradeoff"):
        known = np.array([table[f"{error}_exponent"] > 0 for error in ("false_alarm", "miss")])
        return bool(np.sum(known.any(0) if kind == "rates" else known.all(0)) > 2)
    if kind not in ("errors", "det", "single_det"):
        return True
    limits = [
        table[name].values for name in ("false_alarm_log_upper", "miss_log_upper") if name in table
    ]
    useful = np.max(limits, 0) < math.log(0.9)
    return bool(np.sum(useful & (np.max(limits, 0) > table.attrs["log_floor"])) > 1)


def _shown(drawn: Mapping[str, xr.Dataset], log_floor: float) -> dict[str, xr.Dataset]:
    """The panels that are not empty, with axes that stop at the floor."""
    floored = {
        kind: t.assign_attrs({"log_floor": log_floor} | t.attrs) for kind, t in drawn.items()
    }
    return {kind: table for kind, table in floored.items() if _shows_something(kind, table)}


def _marks(found: Findings) -> dict[str, Any]:
    """The thresholds that are in the scores' own units."""
    marks, rule = {}, found["rule"]
    if found["equal_error"]:
        marks["one score's equal errors"] = found["equal_error"]["threshold"]
    if found["fixed_threshold"] is not None:
        marks["the given threshold"] = found["fixed_threshold"]
    elif not found["h1"] and is_usable(found, found["curve"][0]["threshold"]):
        marks[f"threshold for n = {found['curve'][0]['n']:,}"] = found["curve"][0]["threshold"]
    if rule and not rule["score_map"]["knots"]:
        marks[f"the rule's, on the mean of {rule['n']:,}"] = rule["threshold"]
    if rule and rule["method"] == "clip" and not rule["score_map"]["knots"]:
        marks["the rule's clip"] = rule["score_map"]["clip"]
    if rule and rule["score_map"]["knots"]:
        knots, values = (rule["score_map"][part] for part in ("knots", "values"))
        way = 1 if values[0] < values[-1] else -1
        at = np.interp(rule["threshold"], values[::way], knots[::way])
        marks["maps to the rule's threshold"] = float(at)
    return marks


def _score_map(deployed: Findings) -> xr.Dataset:
    own, name = deployed["score_map"], "alarm" if deployed["kind"] in ALARMS else "rule"
    return dataset(("score",), {"value": own["values"]}, {"score": list(own["knots"])}, name=name)


def report(
    a: TwoClass,
    path: str | os.PathLike[str],
    found: Findings,
    others: Mapping[str, TwoClass],
    inputs: Mapping[str, str] | None = None,
) -> None:
    sizes, required = [row["n"] for row in found["curve"]], found["required_n"]
    kinds = sorted(_available(a), key=("single_det", *MAIN_KINDS, *SINGLE_KINDS).index)
    if "series" in found:  # Under any dependence, no error falls with n.
        kinds.remove("errors")
    drawn = _tables(a, kinds, sizes, found["alpha"], found["fixed_threshold"])
    drawn = _shown(drawn, log_negligible(found))
    if "levels" in drawn and not is_usable(found, drawn["levels"].attrs["used_upper"]):
        del drawn["levels"]
    drawn["histograms"].attrs["marks"] = _marks(found)
    deployed = found.get("alarm") or found["rule"]
    if deployed and deployed["score_map"]["knots"]:
        drawn = {"score_map": _score_map(deployed)} | drawn
    if checked := backtest(a, [] if math.isnan(required) else [required]):
        drawn["backtest"] = backtest_table(checked)
    comparison = None
    if others:
        analyses = others if a in others.values() else {"this detector": a, **others}
        comparison = miss_ratios(
            analyses, max(sizes) if math.isnan(required) else required, found["alpha"]
        )
    write_report(path, found, drawn, checked, comparison, inputs or {})
