"""Error probabilities. An estimate is a line in a band; a bound is a hollow triangle."""

from __future__ import annotations

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from ldpjax.plots.style import COLOURS, axes, band, curve_band, powers_of_ten, say_empty
from ldpjax.results import LOG_10


def _log10(table: xr.Dataset, prefix: str) -> list[np.ndarray]:
    """An estimate and its limits, with NaN for what cannot be drawn."""
    logs = (table[f"{prefix}_log_{part}"].values / LOG_10 for part in ("p", "lower", "upper"))
    return [np.where(np.isfinite(log), log, np.nan) for log in logs]


def _cut_at_floor(ax: Axes, table: xr.Dataset, names: str) -> None:
    """Stop the named axes at the table's ``log_floor``, if it has one and they go below it."""
    floor = table.attrs.get("log_floor", -np.inf) / LOG_10
    for name in names:
        if getattr(ax, f"get_{name}lim")()[0] < floor:
            getattr(ax, f"set_{name}lim")(floor, -0.03 * floor)


def _bounds(
    ax: Axes, x: np.ndarray, y: np.ndarray, colour: str, marker: str, label: str | None
) -> None:
    if np.isfinite(x + y).any():
        ax.plot(x, y, marker, color=colour, markerfacecolor="white", markersize=6, label=label)


def _extrapolated(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str) -> None:
    """Dot the bounds that rest on a fitted tail, with one entry in the legend for all of them."""
    if np.isfinite(x + y).any():
        ax.plot(x, y, ".", color=colour, markersize=2.5)
        if "extrapolated" not in ax.get_legend_handles_labels()[1]:
            ax.plot([], [], ".", color="0.4", markersize=2.5, label="extrapolated")


def estimates(
    table: xr.Dataset,
    prefix: str,
    ax: Axes | None = None,
    *,
    x: str = "n",
    label: str | None = None,
    colour: str = COLOURS[0],
) -> Axes:
    """One probability against ``x``, from ``prefix_log_p``, ``prefix_log_lower`` etc."""
    ax, along = axes(ax), table[x].values
    p, lower, upper = _log10(table, prefix)
    ax.plot(along, p, "o-", color=colour, markersize=3.5, label=label)
    band(ax, along, lower, upper, colour)
    ax.vlines(along, lower, upper, color=colour, alpha=0.4, linewidth=1)
    withheld = np.where(np.isnan(p) & (upper < 0), upper, np.nan)
    _bounds(ax, along, withheld, colour, "v", label and f"{label}, upper bound")
    fitted = np.where(table.get(f"{prefix}_extrapolated", False), np.fmin(p, upper), np.nan)
    _extrapolated(ax, along, fitted, colour)
    powers_of_ten(ax.yaxis)
    ax.set_xlabel(x, parse_math=False)
    return ax


def errors(curve: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Both errors against n with their 95% bands, from ``Analysis.curve``."""
    ax, curve = axes(ax), curve.sortby("n")
    estimates(curve, "false_alarm", ax, label="false alarm", colour=COLOURS[0])
    if "miss_log_p" in curve:
        estimates(curve, "miss", ax, label="miss", colour=COLOURS[1])
    if curve.n.max() > 30 * curve.n.min():
        ax.set(xlim=(0.8 * curve.n.min(), 1.25 * curve.n.max()), xscale="log")
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if np.isnan(curve.threshold).all():
        say_empty(ax, "no threshold holds this α at these n")
    elif curve.n.size > 1 and np.ptp(curve.threshold.values) == 0:
        ax.set_title(f"at a threshold of {curve.threshold.values[0]:.4g}", fontsize="medium")
    _cut_at_floor(ax, curve, "y")
    ax.set(xlabel="observations, n", ylabel="probability")
    ax.legend(frameon=False, fontsize="small")
    return ax


def det(table: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Misses against false alarms for each n, from ``Analysis.det``."""
    ax, any_bounds = axes(ax), False
    table = table if "n" in table.dims else table.expand_dims("n")
    for i, n in enumerate(table.n.values):
        colour, row = COLOURS[(i + 2) % len(COLOURS)], table.isel(n=i)
        (x, x_lower, x_upper), (y, y_lower, y_upper) = (
            _log10(row, "false_alarm"),
            _log10(row, "miss"),
        )
        ax.plot(x, y, "-", color=colour, label=f"n = {n:,}")
        curve_band(ax, (x_lower, x_upper), (y_lower, y_upper), colour)
        for marker, bounded in (("<", np.isnan(x)), ("v", np.isnan(y))):
            _bounds(
                ax, np.fmin(x, x_upper)[bounded], np.fmin(y, y_upper)[bounded], colour, marker, None
            )
            any_bounds |= bool(bounded.any())
        fitted = row.get("false_alarm_extrapolated", False) | row.get("miss_extrapolated", False)
        _extrapolated(
            ax, np.where(fitted, np.fmin(x, x_upper), np.nan), np.fmin(y, y_upper), colour
        )
    if any_bounds:
        ax.plot([], [], "v", color="0.4", markerfacecolor="white", label="upper bound")
    powers_of_ten(ax.xaxis)
    powers_of_ten(ax.yaxis)
    _cut_at_floor(ax, table, "xy")
    ax.set(xlabel="false-alarm probability", ylabel="miss probability")
    ax.legend(frameon=False)
    return ax


def backtest(table: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Predicted against counted probabilities, each with its interval."""
    ax = axes(ax)
    for colour, error in zip(COLOURS, ("false alarm", "miss"), strict=False):
        rows = table.isel(check=table.error == error)
        (x, x_lower, x_upper), (y, y_lower, y_upper) = (
            _log10(rows, "counted"),
            _log10(rows, "predicted"),
        )
        ax.hlines(np.fmin(y, y_upper), x_lower, x_upper, color=colour, alpha=0.4, linewidth=1)
        ax.vlines(x, y_lower, y_upper, color=colour, alpha=0.4, linewidth=1)
        ax.plot(x, y, "o", color=colour, markersize=4, label=error)
        _bounds(ax, x, np.where(np.isnan(y), y_upper, np.nan), colour, "v", f"{error}, upper bound")
    ax.axline((0, 0), slope=1, color="0.5", linewidth=0.8)
    powers_of_ten(ax.xaxis)
    powers_of_ten(ax.yaxis)
    ax.set(xlabel="counted on one half", ylabel="predicted from the other half")
    ax.legend(frameon=False)
    return ax
