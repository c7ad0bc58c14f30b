"""From scores to exponents: histograms, LMGFs, rate functions and their trade-off."""

from __future__ import annotations

import itertools

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ldpjax.plots.style import COLOURS, axes, band, curve_band, say_empty


def histograms(table: xr.Dataset, ax: Axes | None = None) -> Axes:
    """``density`` along ``score`` for each ``hypothesis``, on a log scale to show the tails."""
    ax, half = axes(ax), table.attrs["width"] / 2
    edges = np.append(table.score - half, table.score[-1] + half)
    for colour, name in zip(COLOURS, table.hypothesis.values, strict=False):
        density = table.density.sel(hypothesis=name).values
        ax.stairs(density, edges, fill=True, color=colour, alpha=0.45, label=name)
    # A threshold far outside the scores would squeeze them into a line.
    reach, marks = edges[-1] - edges[0], table.attrs.get("marks", {})
    for style, (label, at) in zip(itertools.cycle((":", "-", "--")), marks.items()):
        for i, x in enumerate(x for x in np.ravel(at) if edges[0] - reach < x < edges[-1] + reach):
            ax.axvline(x, color="0.15", linestyle=style, linewidth=1, label=None if i else label)
    ax.set(xlabel="score", ylabel="density", yscale="log")
    ax.legend(frameon=False, fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return ax


def score_map(table: xr.Dataset, ax: Axes | None = None) -> Axes:
    """A rule's table: ``value`` at each knot along ``score``, and flat beyond the ends."""
    ax, x, y = axes(ax), table.score.values, table.value.values
    margin = 0.15 * np.ptp(x)
    ax.plot([x[0] - margin, *x, x[-1] + margin], [y[0], *y, y[-1]], color=COLOURS[2])
    ax.plot(x, y, ".", color=COLOURS[2])
    ax.set(xlabel="score", ylabel=f"what the {table.attrs['name']} adds up")
    return ax


def lmgf(table: xr.Dataset, ax: Axes | None = None) -> Axes:
    """``lmgf`` against ``tilt`` for each ``hypothesis``."""
    ax = axes(ax)
    for colour, name in zip(COLOURS, table.hypothesis.values, strict=False):
        row = table.sel(hypothesis=name)
        ax.plot(row.tilt, row.lmgf, color=colour, label=name)
    ax.set(xlabel="tilt, t", ylabel="LMGF, φ(t)")
    ax.legend(frameon=False)
    return ax


def _withheld(table: xr.Dataset, name: str) -> str:
    """Why an exponent is missing along most of the range, if it is."""
    statuses = table[f"{name}_status"].values
    reasons = statuses[statuses != "OK"]
    return (
        f" ({reasons[0].lower().replace('_', ' ')})" if reasons.size > 0.9 * statuses.size else ""
    )


def rates(table: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Both rate functions, as far as the data support them; from ``Analysis.tradeoff``."""
    ax = axes(ax)
    curves = (("false_alarm_exponent", "$I_0$, false alarm"), ("miss_exponent", "$I_1$, miss"))
    for colour, (name, label) in zip(COLOURS, curves, strict=False):
        ax.plot(table.threshold, table[name], color=colour, label=label + _withheld(table, name))
        band(ax, table.threshold, table[f"{name}_lower"], table[f"{name}_upper"], colour)
    ax.set(xlabel="threshold, γ", ylabel="rate, nats an observation")
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False)
    return ax


def tradeoff(
    table: xr.Dataset, ax: Axes | None = None, *, label: str | None = None, colour: str = COLOURS[2]
) -> Axes:
    """The miss exponent against the false-alarm exponent, from ``Analysis.tradeoff``."""
    ax = axes(ax)
    names = ("false_alarm_exponent", "miss_exponent")
    x, y = (table[name].values for name in names)
    if np.isfinite(x + y).sum() < 2:
        say_empty(ax, "the data support both exponents at no threshold")
    ax.plot(x, y, color=colour, label=label)
    x_limits, y_limits = ((table[f"{name}_lower"], table[f"{name}_upper"]) for name in names)
    curve_band(ax, x_limits, y_limits, colour)
    ax.set(xlabel="false-alarm exponent", ylabel="miss exponent")
    ax.update_datalim([(0, 0)])
    return ax
