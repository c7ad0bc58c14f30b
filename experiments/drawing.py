"""The marks that the experiments' figures share: a line is predicted, and a marker simulated."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ldpjax.plots import style
from ldpjax.results import LOG_10

_WIDTH = 7.2
COUNTED: dict[str, Any] = {"marker": "o", "markersize": 4.5, "markerfacecolor": "none", "ls": ""}
TILTED: dict[str, Any] = {"marker": "x", "markersize": 5, "ls": ""}


def panels(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, Any]:
    """A figure as wide as a journal's page, and its axes."""
    figure = Figure(figsize=(_WIDTH, height))
    grid: Any = figure.subplots(rows, columns, **options)
    for ax in np.ravel(grid):
        style.axes(ax)
    return figure, grid


def three_panels(height: float, width: float) -> tuple[Figure, list[Axes]]:
    """A tall panel, and beside it two that share their x axis. ``width`` is its own over theirs."""
    figure = Figure(figsize=(_WIDTH, height))
    tall, top, bottom = figure.subplot_mosaic("ab;ac", width_ratios=(width, 1)).values()
    top.sharex(bottom)
    top.tick_params(labelbottom=False)
    return figure, [style.axes(ax) for ax in (tall, top, bottom)]


def against_n(ax: Axes, log_p: xr.DataArray, colour: str, **look: Any) -> None:
    """Draw log probabilities along their n, on an axis of powers of ten."""
    ax.plot(log_p.n, log_p / LOG_10, color=colour, **look)
    style.powers_of_ten(ax.yaxis)


def shown(table: xr.Dataset, prefix: str) -> xr.DataArray:
    """The log probabilities that were counted from ten events or more; NaN for the others."""
    log_p = table[f"{prefix}_log_p"]
    return log_p.where(np.exp(log_p) * table.trials > 9.5)


def band(ax: Axes, table: xr.Dataset, prefix: str, colour: str) -> None:
    """Shade an estimate's interval along n."""
    lower, upper = (table[f"{prefix}_log_{end}"] / LOG_10 for end in ("lower", "upper"))
    ax.fill_between(table.n, lower, upper, color=colour, alpha=0.18, linewidth=0)


def legend(figure: Figure, entries: dict[str, dict[str, Any]], columns: int) -> None:
    """One legend below all the panels, from each label's look; grey unless that names a colour."""
    handles = [Line2D([], [], **{"color": "0.25", **look}) for look in entries.values()]
    figure.legend(handles, entries, loc="outside lower center", ncols=columns)
