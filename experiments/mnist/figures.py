"""The digit experiment's figures."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments import study
from experiments.drawing import COUNTED, against_n, band, legend, panels
from ldpjax.plots.style import COLOURS, powers_of_ten
from ldpjax.results import LOG_10

_BOUND: dict[str, Any] = {"marker": "v", "markersize": 4.5, "ls": ""}
_DEEPEST = -8


def _title(noise: float) -> str:
    return f"pixel noise {noise:g}" if noise else "clean digits"


def _errors(tables: study.Tables) -> Figure:
    table, images = tables["errors"].isel(split=0), tables["images"]
    figure, axes = panels(3, table.sizes["noise"], 6.0, sharey="row", height_ratios=(1, 2, 2))
    for (top, *below), noise, pixels in zip(axes.T, table.noise.values, images.pixels, strict=True):
        sheet = np.vstack([np.hstack(row) for row in pixels.values])
        top.imshow(sheet, cmap="gray_r", vmin=-1.5 * noise, vmax=1 + 1.5 * noise)
        top.set_title(_title(noise))
        top.set_axis_off()
        for ax, error in zip(below, study.ERRORS, strict=True):
            row = table.sel(noise=noise, error=error)
            band(ax, row, "predicted", COLOURS[0])
            against_n(ax, row.predicted_log_p, COLOURS[0], marker=".", markersize=4)
            bounds = row.predicted_log_upper.where(row.predicted_log_p.isnull())
            against_n(ax, bounds, COLOURS[0], **_BOUND)
            against_n(ax, row.reused_log_plugin, COLOURS[1], ls="--")
            row = row.isel(n=study.plentiful(row, "counted", table.trials).values)
            against_n(ax, row.counted_log_p, "black", **COUNTED)
            ends = row.counted_log_lower / LOG_10, row.counted_log_upper / LOG_10
            ax.vlines(row.n, *ends, color="black", lw=0.7)
            ax.set(xlim=(0, table.n.max() + 1), ylim=(_DEEPEST, 0.2))
        below[-1].set_xlabel("images, $n$")
    null, other = images.digit.values
    axes[1, 0].set_ylabel(f"α: {null} read as {other}")
    axes[2, 0].set_ylabel(f"β: {other} read as {null}")
    looks = {
        "predicted from held-out images": {"color": COLOURS[0], "marker": ".", "markersize": 4},
        "withheld: the upper bound": {"color": COLOURS[0], **_BOUND},
        "counted on the test images": {"color": "black", **COUNTED},
        "from the training images, unguarded": {"color": COLOURS[1], "ls": "--"},
    }
    legend(figure, looks, 2)
    return figure


def _splits(tables: study.Tables) -> Figure:
    table = tables["errors"]
    figure, axes = panels(1, table.sizes["noise"], 3.3, sharex=True, sharey=True)
    dots: dict[str, Any] = {"marker": ".", "ls": "", "markersize": 4, "mew": 0, "alpha": 0.5}
    for ax, noise in zip(axes, table.noise.values, strict=True):
        row = table.sel(noise=noise)
        counts = row.counted_log_p.where(study.plentiful(row, "counted", table.trials))
        for found, colour in (
            (row.reused_log_plugin, COLOURS[1]),
            (row.predicted_log_p, COLOURS[0]),
        ):
            heights = np.maximum(found.values.ravel() / LOG_10, _DEEPEST)
            ax.plot(counts.values.ravel() / LOG_10, heights, color=colour, **dots)
        ax.axline((0, 0), slope=1, color="black", lw=0.8)
        powers_of_ten(ax.xaxis)
        powers_of_ten(ax.yaxis)
        ax.set(title=_title(noise), xlabel="counted on the test images")
    axes[0].set_ylabel(f"predicted (floor: $10^{{{_DEEPEST}}}$ or less)")
    looks = {
        "from held-out images": dots | {"color": COLOURS[0], "markersize": 8},
        "from the training images, unguarded": dots | {"color": COLOURS[1], "markersize": 8},
    }
    legend(figure, looks, 2)
    return figure


def figures(tables: study.Tables) -> dict[str, Figure]:
    return {"errors": _errors(tables), "splits": _splits(tables)}
