"""The figures. As in the paper, the logit is shifted to have mean 0 under H0."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from experiments import drawing, images
from experiments.extended_target.run import DEPTH, FRAMES_ALPHA
from experiments.study import Tables
from ldpjax.plots.style import COLOURS, powers_of_ten

_LOOKS: dict[str, dict[str, Any]] = {
    "tilted sampling": {},
    "Monte Carlo": drawing.COUNTED,
    "exact asymptotics, direct": {"ls": "", "marker": "+", "markersize": 7},
    "Gaussian approximation": {"ls": "--"},
    "known position": {"ls": ":"},
}


def _power(alpha: float) -> str:
    return rf"$\alpha = 10^{{{np.log10(alpha):.0f}}}$"


def _title(logits: xr.Dataset, scenario: str) -> str:
    row = logits.sel(scenario=scenario)
    return f"{scenario}: $p_0$ = {row.p0.item():g}, $p_1$ = {row.p1.item():g}"


def moments(logits: xr.Dataset) -> xr.Dataset:
    """μₙ, the mean of T, and σₙ, which is √n times its standard deviation."""
    return xr.Dataset(
        {
            "mu1": (logits.h1.mean("image1") - logits.h0.mean("image0")) / logits.n,
            "sigma1": logits.h1.std("image1") / np.sqrt(logits.n),
            "sigma0": logits.h0.std("image0") / np.sqrt(logits.n),
        }
    )


def _examples(table: xr.Dataset) -> Figure:
    figure = Figure(figsize=(7.2, 4))
    for i, ax in enumerate(figure.subplots(2, 4).flat):
        images.draw_image(ax, table.image[i])
        if table.mask[i].any():
            ax.contour(table.mask[i], [0.5], colors=COLOURS[1], linewidths=0.9)
        ax.set_title(table.title[i].item(), fontsize=9)
    return figure


def _misses(misses: xr.Dataset, logits: xr.Dataset) -> Figure:
    figure, grid = drawing.panels(1, 2, 4, sharey=True)
    for ax, scenario in zip(grid, misses.scenario.values, strict=True):
        for colour, alpha in zip(COLOURS, misses.alpha.values, strict=False):
            row = misses.sel(scenario=scenario, alpha=alpha).dropna("n", subset=["limit"])
            images.draw_prediction(ax, row.n, row, colour, _power(alpha))
            images.draw_counts(ax, row.n, row, colour)
            for name, label in (
                ("bahadur_rao_q_log_p", "exact asymptotics, direct"),
                ("gaussian_log_plugin", "Gaussian approximation"),
                ("limit", "known position"),
            ):
                drawing.against_n(ax, row[name], colour, linewidth=1, **_LOOKS[label])
        ax.set(title=_title(logits, scenario), xlabel="target pixels, $n$")
        ax.set(xlim=(0, None), ylim=(np.log10(DEPTH) - 1, 0.4))
        ax.legend(loc="upper right")
    grid[0].set_ylabel(r"miss probability, $\beta$")
    drawing.legend(figure, _LOOKS, 3)
    return figure


def _thresholds(alarms: xr.Dataset, logits: xr.Dataset) -> Figure:
    (figure, grid), x = drawing.panels(1, 2, 3.5, sharey=True), np.log10(alarms.alpha)
    for ax, scenario in zip(grid, alarms.scenario.values, strict=True):
        ax.plot(x, x, ":", color="0.25")
        for colour, rule in zip(COLOURS, ("sampled", "gaussian"), strict=False):
            row = alarms.sel(scenario=scenario, rule=rule)
            images.draw_prediction(ax, x, row, colour)
            images.draw_counts(ax, x, row, colour)
        powers_of_ten(ax.xaxis)
        ax.set(title=_title(logits, scenario), xlabel=r"requested $\alpha$")
    grid[0].set_ylabel(r"real $\alpha$")
    entries: dict[str, dict[str, Any]] = {
        "Gaussian threshold (47)": {"color": COLOURS[1]},
        "threshold by tilted sampling": {"color": COLOURS[0]},
        "Monte Carlo": drawing.COUNTED,
        "real = requested": {"ls": ":"},
    }
    drawing.legend(figure, entries, 4)
    return figure


def _moments(logits: xr.Dataset, alarms: xr.Dataset) -> Figure:
    (figure, (means, spreads)), table = drawing.panels(1, 2, 3.5, sharex=True), moments(logits)
    for colour, name in zip(COLOURS[2:], table.scenario.values, strict=False):
        row, n = table.sel(scenario=name), table.n
        at = alarms.threshold.sel(scenario=name, rule="sampled", alpha=1e-4)
        means.plot(n, row.mu1, "o-", color=colour, markersize=3, label=f"{name}, $H_1$")
        threshold = (at - logits.h0.sel(scenario=name).mean()) / n
        means.plot(n, threshold, ":", color=colour, label=f"{name}, threshold for {_power(1e-4)}")
        spreads.plot(n, row.sigma1, "o-", color=colour, markersize=3)
        spreads.plot(n, row.sigma0, "--", color=colour, label=f"{name}, $H_0$")
    means.set(ylabel=r"mean of $T$, $\mu_n$", ylim=(0, 1.15 * table.mu1.max()))
    spreads.set(ylabel=r"$\sigma_n = \sqrt{n\,\mathrm{Var}\,T}$", ylim=(0, None))
    for ax in (means, spreads):
        ax.set(xlabel="target pixels, $n$", xlim=(0, None))
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _histograms(logits: xr.Dataset) -> Figure:
    figure, grid = drawing.panels(3, 2, 5.2, sharex=True)
    shown = logits.sel(n=[60, 200, 600], method="nearest")
    for column, name in zip(grid.T, shown.scenario.values, strict=True):
        table = shown.sel(scenario=name)
        column[0].set_title(_title(logits, name))
        column[-1].set_xlabel("$T$ = logit$/n$")
        for ax, n in zip(column, table.n.values, strict=True):
            shift = table.h0.mean()
            images.draw_histogram(ax, (table.h0 - shift) / n, COLOURS[0], "$H_0$")
            h1 = (table.h1.sel(n=n) - shift) / n
            images.draw_histogram(ax, h1, COLOURS[1], "$H_1$")
            ax.set(ylabel=f"density, $n$ = {n}", yscale="log")
            ax.set_ylim(0.002 / h1.std(), 2 * n / table.h0.std())
    figure.axes[1].legend()
    return figure


def _frames(frames: xr.Dataset, misses: xr.Dataset) -> Figure:
    figure, ax = drawing.panels(1, 1, 3.8)
    one = misses.sel(scenario="matched", alpha=FRAMES_ALPHA)
    for colour, pixels in zip(COLOURS, frames.pixels.values, strict=False):
        row = frames.sel(pixels=pixels)
        images.draw_prediction(ax, pixels * row.frames, row, colour, f"{pixels} pixels a frame")
        images.draw_counts(ax, pixels * row.frames, row, colour)
    images.draw_prediction(ax, one.n, one, COLOURS[-1], "all in one frame")
    drawing.against_n(ax, one.limit, "0.25", ls=":", label="known position")
    ax.plot([], [], color="0.25", label="Monte Carlo", **drawing.COUNTED)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    ax.set(xlabel=r"$n$ = pixels $\times$ frames", xlim=(0, 400), ylim=(np.log10(DEPTH), 0.4))
    ax.set_ylabel(f"miss probability at {_power(FRAMES_ALPHA)}")
    return figure


def figures(tables: Tables) -> dict[str, Figure]:
    logits, alarms, misses = (tables[name] for name in ("logits", "alarms", "misses"))
    return {
        "images": _examples(tables["examples"]),
        "misses": _misses(misses, logits),
        "thresholds": _thresholds(alarms, logits),
        "moments": _moments(logits, alarms),
        "histograms": _histograms(logits),
        "frames": _frames(tables["frames"], misses),
    }
