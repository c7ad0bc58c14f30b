"""The Laplace experiment's figures."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments import study
from experiments.drawing import COUNTED, TILTED, against_n, legend, panels, shown, three_panels
from experiments.laplace.claims import optimism
from ldpjax.plots.style import COLOURS

_COLOURS = {"LLR": "black", "small": COLOURS[1], "large": COLOURS[0]}
_FORMULAS: dict[str, tuple[str, dict[str, Any]]] = {
    "auto": ("default", {"lw": 3.5, "alpha": 0.25}),
    "bahadur_rao_q": ("exact asymptotics (28)", {"lw": 1.0}),
    "gaussian": ("Gaussian (15)", {"ls": "--", "lw": 1.0}),
}


def _names(tables: study.Tables) -> dict[str, str]:
    small, *_, large = tables["reuse"]["size"].values
    return {
        "LLR": "LLR",
        "small": f"network, $m$ = {small:,}",
        "large": f"network, $m$ = {large:,}",
    }


def _scores(tables: study.Tables) -> Figure:
    table, names = tables["scores"], _names(tables)
    figure, axes = panels(1, table.sizes["shift"], 2.7, sharey=True)
    for ax, shift in zip(axes, np.sort(table["shift"]), strict=True):
        row = table.sel(shift=shift)
        ax.plot(row.x, row.llr, "--", color="black")
        ax.plot(row.x, row.large, color=_COLOURS["large"])
        if shift == table["shift"][0]:
            ax.plot(row.x, row.small, color=_COLOURS["small"])
        ax.set(title=f"shift θ = {shift:g}", xlabel="observation, $x$")
    axes[0].set_ylabel("score, $s(x)$")
    looks = {names[k]: {"color": c, "ls": "--" if k == "LLR" else "-"} for k, c in _COLOURS.items()}
    legend(figure, looks, 3)
    return figure


def _tradeoff(tables: study.Tables) -> Figure:
    figure, (limit, *finite) = three_panels(5.0, 1.7)
    tilted: dict[str, Any] = {"marker": "+", "ls": "", "markersize": 6}
    for name, colour in _COLOURS.items():
        row = tables["exponents"].sel(detector=name)
        if name == "LLR":
            limit.plot(row.false_alarm_reference, row.miss_reference, "--", c=colour, zorder=3)
            continue
        limit.plot(row.false_alarm_exponent, row.miss_exponent, color=colour)
        limit.plot(row.false_alarm_reference[::2], row.miss_reference[::2], c=colour, **tilted)
    limit.set(xlabel="false-alarm exponent, $I_0$", ylabel="miss exponent, $I_1$")
    limit.set_title("The limits")
    names = _names(tables)
    for ax, name in zip(finite, ("small", "large"), strict=True):
        row, errors = (tables[key].sel(detector=name) for key in ("exponents", "errors"))
        ax.plot(row.false_alarm_exponent, row.miss_exponent, color=_COLOURS[name])
        for n, colour in zip((10, 30, 100, 1000), (*COLOURS[2:5], "0.2"), strict=True):
            at = errors.sel(n=n).isel(point=errors.alpha.isnull())
            x, y = (-at[f"{error}_simulated_log_p"] / n for error in study.ERRORS)
            ax.plot(x, y, c=colour, label=f"$n$ = {n:,}", **(COUNTED if at.counted else TILTED))
        ax.set(ylabel="−(1/$n$) log β", title=names[name])
    finite[-1].set_xlabel("−(1/$n$) log α")
    finite[-1].legend(handletextpad=0, borderaxespad=0)
    looks = {f"{names[k]}, direct": {"color": _COLOURS[k]} for k in ("small", "large")}
    marks = {"tilted LMGF": tilted, "Monte Carlo": COUNTED, "tilted sampling": TILTED}
    legend(figure, {"LLR, exact": {"ls": "--", "color": "black"}, **looks, **marks}, 3)
    return figure


def _errors(tables: study.Tables) -> Figure:
    table = tables["errors"].sel(n=slice(100)).dropna("point", subset=["alpha"])
    figure, axes = panels(2, 2, 5.6, sharex=True, sharey="row", height_ratios=(1, 2.2))
    for (top, bottom), name in zip(axes.T, ("LLR", "large"), strict=True):
        for point, colour in zip(range(table.sizes["point"]), COLOURS, strict=False):
            row = table.sel(detector=name).isel(point=point)
            top.axhline(row.alpha, color=colour, ls=":", lw=1)
            for method, (_, look) in _FORMULAS.items():
                against_n(bottom, row[f"miss_{method}_log_p"], colour, **look)
            top.plot(row.n, np.exp(row.false_alarm_auto_log_p), c=colour, **_FORMULAS["auto"][1])
            for part, look in ((row.counted, COUNTED), (~row.counted, TILTED)):
                found = row.isel(n=part.values)
                top.plot(found.n, np.exp(found.false_alarm_simulated_log_p), color=colour, **look)
                misses = (
                    shown(found, "miss_simulated")
                    if look is COUNTED
                    else found.miss_simulated_log_p
                )
                against_n(bottom, misses, colour, **look)
        top.set(title=_names(tables)[name], ylim=(0, 0.32))
        bottom.set_xlabel("observations, $n$")
    axes[0, 0].set_ylabel("false alarm, α")
    axes[1, 0].set_ylabel("miss, β")
    levels = {
        f"α asked = {alpha:g}": {"color": colour}
        for alpha, colour in zip(table.alpha.values, COLOURS, strict=False)
    }
    marks = {"Monte Carlo": COUNTED, "tilted sampling": TILTED}
    legend(figure, levels | marks | dict(_FORMULAS.values()), 4)
    return figure


def _reuse(tables: study.Tables) -> Figure:
    table = tables["reuse"]
    figure, axes = panels(1, 2, 3.0)
    shares = table["true"] / table.chernoff, optimism(table)
    for ax, share, colour, level in zip(axes, shares, COLOURS, (1, 0), strict=False):
        nudges = np.geomspace(0.87, 1.15, table.sizes["repeat"])
        ax.plot(np.outer(table["size"], nudges), 100 * share, ".", color=colour, alpha=0.4, mew=0)
        ax.plot(table["size"], 100 * share.mean("repeat"), "o-", color=colour, markersize=4)
        ax.axhline(100 * level, color="black", ls="--", lw=1)
        ax.set(xscale="log", xlabel="training rows of each class, $m$")
    axes[0].set(title="True Chernoff information", ylabel="% of the LLR's")
    axes[1].set(title="Optimism from reusing the training set", ylabel="% of the true value")
    dots = {"marker": ".", "ls": "", "alpha": 0.4, "mew": 0}
    legend(figure, {"one training set": dots, "mean": {"marker": "o", "markersize": 4}}, 2)
    return figure


def figures(tables: study.Tables) -> dict[str, Figure]:
    drawn = {"scores": _scores, "tradeoff": _tradeoff, "errors": _errors, "reuse": _reuse}
    return {name: draw(tables) for name, draw in drawn.items()}
