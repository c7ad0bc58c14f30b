"""The composite experiment's figures."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from experiments import study
from experiments.drawing import COUNTED, TILTED, against_n, legend, panels, shown, three_panels
from ldpjax.plots.style import COLOURS

_EXACT: dict[str, Any] = {"ls": "--", "lw": 1.0}
_SINGLE: dict[str, Any] = {"ls": ":", "lw": 1.5}
_DIRECT: dict[str, Any] = {"lw": 3.0, "alpha": 0.35}
_WAYS = {
    "LLR, exact": _EXACT,
    "network, direct (28, 49)": _DIRECT,
    "network, Monte Carlo": COUNTED,
    "network, tilted sampling": TILTED,
}


def _colours(tables: study.Tables) -> dict[float, str]:
    return dict(zip(tables["rates"]["mean"].values, COLOURS, strict=False))


def _laws(tables: study.Tables) -> dict[str, dict[str, Any]]:
    return {
        f"$H_1$, θ = {mean:g}" if mean else "$H_0$": {"color": colour}
        for mean, colour in _colours(tables).items()
    }


def _scores(tables: study.Tables) -> Figure:
    table = tables["scores"]
    figure, axes = panels(1, table.sizes["mean"], 2.7, sharey=True)
    for ax, mean in zip(axes, table["mean"].values, strict=True):
        best, learned = table.score.sel(mean=mean)
        ax.plot(table.x, learned, color=_colours(tables)[mean], label="network")
        ax.plot(table.x, best, color="black", label="LLR", **_EXACT)
        ax.set(title=f"θ = {mean:g}", xlabel="observation, $x$")
        ax.legend(loc="upper left")
    axes[0].set_ylabel(r"score, $s_\theta(x)$")
    return figure


def _curves(ax: Axes, tables: study.Tables, point: str, means: Any) -> None:
    for mean in means:
        colour, where = _colours(tables)[mean], {"mean": mean, "point": point}
        row = tables["errors"].sel(where).sel(detector="network")
        against_n(ax, row.direct_log_p, colour, **_DIRECT)
        against_n(ax, row.exact_log_p, colour, **_EXACT)
        against_n(ax, shown(row, "counted"), colour, **COUNTED)
        against_n(ax, tables["tilted"].tilted_log_p.sel(where), colour, **TILTED)
    ax.set_xlabel("observations, $n$")


def _level(tables: study.Tables) -> Figure:
    figure, (misses, alarms, centers) = three_panels(4.8, 1.1)
    _curves(misses, tables, "level", list(_colours(tables))[1:])
    misses.set_ylabel("miss, β")
    table = tables["errors"].sel(point="level", detector="network")
    null = table.sel(mean=0)
    alarms.plot(null.n, np.exp(null.exact_log_p), color=COLOURS[0], **_EXACT)
    alarms.plot(null.n, np.exp(null.counted_log_p), color=COLOURS[0], **COUNTED)
    alarms.axhline(table.alpha, color="0.4", lw=0.8)
    alarms.text(null.n[-1], 0.88 * table.alpha, "α asked", ha="right", va="top")
    alarms.set(ylabel="false alarm, α", ylim=(0, 2 * table.alpha))
    for mean, colour in _colours(tables).items():
        best, learned = tables["shapes"].center.sel(mean=mean)
        centers.plot(best.n, best, color=colour, **_EXACT)
        centers.plot(best.n, learned, color=colour, **COUNTED)
    centers.plot(table.n, table.threshold, color="black", lw=1)
    centers.set(xlabel="observations, $n$", ylabel=r"mean of $T$, $\mu_n$")
    threshold = {r"threshold, $\gamma_n$": {"color": "black", "lw": 1}}
    legend(figure, _laws(tables) | threshold | _WAYS, 4)
    return figure


def _histograms(tables: study.Tables) -> Figure:
    figure, axes = panels(3, 2, 5.6, sharex=True, sharey="row")
    for pair, n in zip(axes, (4, 16, 64), strict=True):
        for ax, detector in zip(pair, tables["shapes"].detector.values, strict=True):
            where = {"n": n, "detector": detector}
            for mean, colour in _colours(tables).items():
                row = tables["shapes"].sel(where).sel(mean=mean)
                ax.fill_between(row.value, row.density, step="mid", color=colour, alpha=0.35, lw=0)
                normal = stats.norm.pdf(row.value, row.center, row.spread)
                ax.plot(row.value, normal, color=colour, lw=1)
            threshold = tables["errors"].threshold.sel(where).sel(point="level")
            ax.axvline(threshold, color="black", **_SINGLE)
            ax.set(title=f"{detector}, $n$ = {n}", xlim=(-0.9, 1.5))
        pair[0].set(ylabel="density", ylim=(0, None))
    for ax in axes[-1]:
        ax.set_xlabel("statistic, $T$")
    patch = {"simulated": {"lw": 6, "alpha": 0.35}, "Gaussian": {"lw": 1}}
    legend(figure, _laws(tables) | patch | {r"threshold, $\gamma_n$": _SINGLE}, 6)
    return figure


def _rates(tables: study.Tables) -> Figure:
    figure, (errors, rates) = panels(1, 2, 4.1)
    _curves(errors, tables, "fixed", _colours(tables))
    errors.set(ylabel="α under $H_0$, β under $H_1$", title="Errors at a fixed threshold")
    for mean, colour in _colours(tables).items():
        row = tables["rates"].sel(mean=mean)
        rates.plot(row.threshold, row.network_exponent, color=colour, **_DIRECT)
        rates.plot(row.threshold, row.exact, color=colour, **_EXACT)
    rates.axvline(tables["limits"].threshold.sel(point="fixed"), color="0.4", lw=0.8)
    rates.set(xlabel="threshold, γ", ylabel="exponent", title="Rate functions")
    legend(figure, _WAYS | _laws(tables), 4)
    return figure


def _failure(tables: study.Tables) -> Figure:
    figure, (rates, limits) = panels(1, 2, 3.9, sharey=True)
    colours = _colours(tables)
    for mean, colour in colours.items():
        row = tables["rates"].sel(mean=mean)
        rates.plot(row.threshold, row.exact, color=colour)
        rates.plot(row.threshold, row.single, color=colour, **_SINGLE)
    for mean, point in ((0.0, "high"), (max(colours), "fixed")):
        colour, where = colours[mean], {"mean": mean, "point": point}
        exact, tilted = tables["limits"].sel(where), tables["tilted"].sel(where)
        row = tables["rates"].sel(mean=mean, threshold=float(exact.threshold), method="nearest")
        limits.plot(exact.n, -exact.exact_log_p / exact.n, color=colour, **_EXACT)
        limits.plot(tilted.n, -tilted.tilted_log_p / tilted.n, color=colour, **TILTED)
        limits.axhline(row.exact, color=colour)
        limits.axhline(row.single, color=colour, **_SINGLE)
        rates.plot(row.threshold, row.exact, "s", color=colour, markersize=4)
    rates.set(xlabel="threshold, γ", ylabel="exponent", ylim=(0, 1), title="Rates of the LLR")
    limits.set(xscale="log", xlabel="observations, $n$", ylabel="−(1/$n$) log error")
    limits.set_title("Errors at the two squares")
    ways = {name: _WAYS[name] for name in ("LLR, exact", "network, tilted sampling")}
    legend(figure, {"true exponent": {}, "by (33)": _SINGLE} | ways | _laws(tables), 4)
    return figure


def _lmgf(tables: study.Tables) -> Figure:
    table, (figure, ax) = tables["lmgfs"], panels(1, 1, 3.6)
    for mean, colour in _colours(tables).items():
        row = table.sel(mean=mean)
        ax.plot(row.tilt, row.lmgf.sel(detector="network"), color=colour, **_DIRECT)
        ax.plot(row.tilt, row.exact, color=colour, **_EXACT)
        ax.plot(row.tilt, row.lmgf.sel(detector="LLR"), color=colour, **TILTED)
    ax.set(xlabel="tilt, $t$", ylabel=r"scaled LMGF, $\varphi_n(t)$", title=f"$n$ = {table.n}")
    ways = {"LLR, exact": _EXACT, "LLR, tilted chains": TILTED, "network, tilted chains": _DIRECT}
    legend(figure, ways | _laws(tables), 3)
    return figure


def figures(tables: study.Tables) -> dict[str, Figure]:
    drawn = _scores, _level, _histograms, _rates, _failure, _lmgf
    return {draw.__name__.lstrip("_"): draw(tables) for draw in drawn}
