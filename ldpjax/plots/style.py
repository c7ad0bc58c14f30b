"""What all figures share: colours, default axes, and an axis of probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ldpjax.results import LOG_10, format_probability

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""Distinct with any kind of colour vision. H0 takes the first and H1 the second."""


def axes(ax: Axes | None) -> Axes:
    """The caller's axes, or new ones, with a light grid."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.grid(True, color="0.9", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def band(ax: Axes, along: Any, lower: Any, upper: Any, colour: str) -> None:
    """Shade an interval along the horizontal axis."""
    ax.fill_between(along, lower, upper, color=colour, alpha=0.2, linewidth=0)


def curve_band(ax: Axes, x: tuple[Any, Any], y: tuple[Any, Any], colour: str) -> None:
    """Shade a curve that has a lower and an upper limit in x and in y, where all four are known."""
    limits = np.array([x, y])
    lower, upper = limits[..., np.isfinite(limits).all((0, 1))].swapaxes(0, 1)
    ax.fill(*np.concatenate([lower, upper[:, ::-1]], 1), color=colour, alpha=0.2, linewidth=0)


def _power_of_ten(y: float, _: int) -> str:
    return f"$10^{{{y:g}}}$" if y == round(y) != 0 else format_probability(y * LOG_10)


def powers_of_ten(axis: Axis) -> None:
    """Label an axis of log₁₀ p with p. A log-scaled axis would lose whatever is below 1e-308."""
    axis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 3, 5, 10]))
    axis.set_major_formatter(FuncFormatter(_power_of_ten))


def say_empty(ax: Axes, message: str) -> None:
    """Explain a panel that has nothing to show."""
    ax.text(0.5, 0.5, message, ha="center", va="center", color="0.4", transform=ax.transAxes)
