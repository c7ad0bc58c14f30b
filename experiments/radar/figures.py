"""The figures. Azimuth runs across and range runs up, and each one credits the recording."""

from __future__ import annotations

import numpy as np
import xarray as xr
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from experiments import drawing, images
from experiments.radar.run import ALPHA, DEPTH
from experiments.study import Tables
from ldpjax.plots.style import COLOURS

_LAND, _NEIGHBOUR = "#d9c9a3", "0.72"
_CELLS = {"cmap": ListedColormap(["white", _LAND, _NEIGHBOUR, "black"]), "vmax": 3}


def _scan(scan: xr.Dataset, crops: xr.Dataset) -> Figure:
    figure = Figure(figsize=(7.2, 4.2))
    ax = figure.subplots()
    ax.imshow(scan.cells.T, origin="lower", vmin=0, interpolation_stage="rgba", **_CELLS)
    for _, crop in crops.groupby("name"):
        box = crop.isel(crop=0)
        top, bottom, left, right = (box[k].item() for k in ("top", "bottom", "left", "right"))
        colour, size = COLOURS[int(box.vessel)], (bottom - top + 12, right - left + 12)
        ax.add_patch(Rectangle((top - 6, left - 6), *size, fill=False, color=colour, linewidth=0.8))
        lit = scan.cells.values[max(top - 20, 0) : bottom + 20] > 0
        above = lit[:, right : right + 50].sum() < lit[:, max(left - 50, 0) : left].sum()
        spot = (top + bottom) / 2, right + 10 if above else left - 14
        ax.text(*spot, box.name.item(), color=colour, ha="center", va="bottom" if above else "top")
    keys = [Patch(color="black", label="detections"), Patch(color=_LAND, label="masked as land")]
    ax.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    ax.set(xlabel="azimuth cell", ylabel="range cell")
    ax.set_title(f"scan {scan.scan.item()}", loc="left")
    return figure


def _vessels(crops: xr.Dataset, alarms: xr.Dataset) -> Figure:
    vessels, water = crops.isel(crop=crops.vessel), crops.isel(crop=~crops.vessel)
    firsts = np.sort(np.unique(vessels.name, return_index=True)[1])[:5]
    shown = [vessels.isel(crop=i) for i in firsts] + [water.isel(water.n.argmax(...))]
    figure = Figure(figsize=(7.2, 6.3))
    grid = figure.subplots(5, len(shown), height_ratios=[1, 1, 1, 0.85, 0.85], squeeze=False)
    for column, crop in zip(grid.T, shown, strict=True):
        column[0].set_title(f"{crop.name.item()}, $n$ = {crop.n.item()}")
        strength = {"vmin": crops.video.min(), "vmax": crops.video.max()}
        images.draw_image(column[0], crop.video.T, origin="lower", **strength)
        images.draw_image(column[1], crop.cells.T, origin="lower", **_CELLS)
        images.draw_image(column[2], crop.example.T, origin="lower")
        for i, ax in enumerate(column[3:]):
            level, null = crops.clutter[i], shown[-1].logits[i]
            at = alarms.threshold.sel(clutter=level)
            light_vessel = i == 0 and crop.vessel
            if not light_vessel:
                images.draw_histogram(ax, null - null.mean(), COLOURS[0])
                ax.axvline(at - null.mean(), color="0.2", linestyle="--", linewidth=0.8)
            if crop.vessel:
                images.draw_histogram(ax, crop.logits[i] - null.mean(), COLOURS[1])
            ax.set(yticks=[], xlabel="logit" * i)
            ax.tick_params(labelsize=8)
            ax.locator_params("x", nbins=3)
            ax.spines[["top", "right", "left"]].set_visible(False)
    light, heavy = (f"clutter {level:g}" for level in crops.clutter.values)
    for ax, label in zip(grid[:, 0], ("video", "detections", light, light, heavy), strict=True):
        ax.set_ylabel(label)
    keys = [
        Patch(color=_LAND, label="land, masked"),
        Patch(color=_NEIGHBOUR, label="other echoes, masked"),
        Patch(color=COLOURS[1], alpha=0.45, label="vessel"),
        Patch(color=COLOURS[0], alpha=0.45, label="open water"),
        Line2D([], [], color="0.2", linestyle="--", linewidth=0.8, label="threshold"),
    ]
    figure.legend(handles=keys, loc="outside upper center", ncols=5)
    return figure


def _misses(misses: xr.Dataset) -> Figure:
    (figure, ax), names = drawing.panels(1, 1, 4), list(dict.fromkeys(misses.name.values))
    for i in range(misses.sizes["crop"]):
        row = misses.isel(crop=i).sortby("clutter")
        name, scan = row.name.item(), row.scan.item()
        colour = COLOURS[names.index(name) % len(COLOURS)]
        style = "-" if scan == misses.scan.min() else "--"
        label = f"{name}, scan {scan}, $n$ = {row.n.item()}"
        images.draw_prediction(ax, row.clutter, row, colour, label, style)
        images.draw_counts(ax, row.clutter, row, colour)
    ax.plot([], [], color="0.25", label="Monte Carlo", **drawing.COUNTED)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    ax.set(xlabel="probability that clutter lights a cell", ylim=(np.log10(DEPTH), 0.3))
    ax.set_ylabel(rf"miss probability at $\alpha = 10^{{{np.log10(ALPHA):.0f}}}$")
    return figure


def figures(tables: Tables) -> dict[str, Figure]:
    drawn = {
        "scan": _scan(tables["scan"], tables["crops"]),
        "vessels": _vessels(tables["crops"], tables["alarms"]),
        "misses": _misses(tables["misses"]),
    }
    for figure in drawn.values():
        figure.supxlabel(tables["scan"].credit, fontsize=8, color="0.35", parse_math=False)
    return drawn
