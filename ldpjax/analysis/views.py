"""From an Analysis to its figures and its report."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ldpjax import checks, plots
from ldpjax.analysis.backtest import backtest
from ldpjax.analysis.comparison import compare
from ldpjax.analysis.datasets import HYPOTHESES, dataset
from ldpjax.estimation.points import Points, find_lattice
from ldpjax.report.html import write_report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ldpjax.analysis.core import Analysis

KINDS = ("errors", "det", "histograms", "lmgf", "rates", "tradeoff")
_BINS = 60


def _histograms(a: Analysis) -> xr.Dataset:
    classes = [
        Points.of(a.sign * values, counts)
        for values, counts in (a.h0.histogram(), a.h1.histogram())
    ]
    low, high = (
        pick(p.quantile(level) for p in classes) for pick, level in ((min, 1e-4), (max, 1 - 1e-4))
    )
    edges = np.histogram_bin_edges([low, high], _BINS)
    span = max(find_lattice(points.values).span for points in classes)
    if span:  # Every bin must hold equally many lattice values.
        width = span * math.ceil((edges[1] - edges[0]) / span)
        edges = np.arange(low - span / 2, high + width, width)
    density = [
        np.histogram(p.values, edges, weights=p.counts)[0] / p.total / np.diff(edges)
        for p in classes
    ]
    coords = {"hypothesis": HYPOTHESES, "score": (edges[1:] + edges[:-1]) / 2}
    return dataset(("hypothesis", "score"), {"density": density}, coords, width=edges[1] - edges[0])


def _lmgfs(a: Analysis) -> xr.Dataset:
    """Over the tilts that take each mean toward the other, and a little way back."""
    with jax.enable_x64(True):
        gap = abs(a.h1.limit_mean() - a.h0.limit_mean())
        lmgfs = a.lmgf0, a.lmgf1
        n = a.sizes[-1] if a.sizes else 64
        stds = np.array([source.moments(n)[1] * math.sqrt(n) or 1.0 for source in (a.h0, a.h1)])
        reaches = np.clip(gap / stds, 0.1, 1.0) / stds
        tilts = np.linspace(-0.4 * reaches, reaches.max(), 101, axis=1) * [[a.sign], [-a.sign]]
        values = [np.asarray(lmgf(t)) for lmgf, t in zip(lmgfs, tilts, strict=True)]
    return dataset(
        ("hypothesis", "point"), {"tilt": tilts, "lmgf": values}, {"hypothesis": HYPOTHESES}
    )


def _tables(
    a: Analysis, kinds: tuple[str, ...], sizes: ArrayLike, level: dict[str, Any]
) -> dict[str, xr.Dataset]:
    """The table behind each kind of panel. ``level`` fixes the errors' α or threshold."""
    sizes = np.unique(a.checked_n(sizes))
    makers = {
        "errors": lambda: a.curve(sizes, **level),
        "det": lambda: a.det(np.unique(sizes[np.linspace(0, sizes.size - 1, 3).astype(int)]), 25),
        "histograms": lambda: _histograms(a),
        "lmgf": lambda: _lmgfs(a),
    }
    tradeoff = a.tradeoff() if {"rates", "tradeoff"} & set(kinds) else None
    return {kind: makers[kind]() if kind in makers else tradeoff for kind in kinds}  # type: ignore[misc]


def plot(a: Analysis, kind: str | None, ax: Axes | None, alpha: float, n: ArrayLike | None) -> Any:
    if kind is not None:
        checks.one_of("kind", kind, KINDS)
    elif ax is not None:
        raise ValueError(f"to draw on given axes, name the kind: one of {', '.join(KINDS)}")
    if n is None:
        n = a.default_sizes(
            a.required_n(alpha, alpha).n if kind in (None, "errors", "det") else math.nan
        )
    tables = _tables(a, (kind,) if kind else KINDS, n, {"alpha": alpha})
    if kind:
        return getattr(plots, kind)(tables[kind], ax)
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(2, 3, figsize=(15, 8), layout="constrained")
    for (name, table), panel in zip(tables.items(), axes.flat, strict=True):
        getattr(plots, name)(table, panel)
    return figure


def report(
    a: Analysis, path: str | os.PathLike[str], found: dict[str, Any], others: Mapping[str, Analysis]
) -> None:
    sizes = [row["n"] for row in found["curve"]]
    fixed = found["fixed_threshold"]
    tables = _tables(
        a, KINDS, sizes, {"alpha": found["alpha"]} if fixed is None else {"threshold": fixed}
    )
    if (checked := backtest(a)) is not None:
        tables["backtest"] = checked
    comparison = None
    if others:
        analyses = others if a in others.values() else {"this detector": a, **others}
        comparison = compare(analyses, found["required_n"] or max(sizes), found["alpha"])
    write_report(path, found, tables, comparison)
