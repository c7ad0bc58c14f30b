"""Single scores: the DET curve on probit axes, and the law fitted to the most extreme."""

from __future__ import annotations

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from scipy.special import ndtri, ndtri_exp

from ldpjax.plots.style import COLOURS, axes, band, curve_band, powers_of_ten, say_empty
from ldpjax.results import LOG_10

_TICKS = np.array([1e-9, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99])


def _probit_ticks(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    ticks = _TICKS[(ndtri(_TICKS) >= low) & (ndtri(_TICKS) <= high)]
    for tick in ticks[::-1]:  # Labels need room.
        gaps = ndtri(tick) - ndtri(ticks)
        ticks = ticks[~((gaps > 0) & (gaps < (high - low) / 10))] if tick in ticks else ticks
    axis.set_ticks(
        ndtri(ticks),
        [f"{100 * p:g}%" if p >= 1e-4 else f"{p:.0e}".replace("-0", "-") for p in ticks],
    )


def single_det(table: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Misses against false alarms on probit axes, from ``Analysis.det`` at one n.

    The dotted line joins the upper limits of both errors, which go on where estimates are withheld.
    """
    ax = axes(ax)
    (x, x_lower, x_upper), (y, y_lower, y_upper) = (
        [
            np.where(np.isfinite(z := ndtri_exp(table[f"{error}_log_{part}"].values)), z, np.nan)
            for part in ("p", "lower", "upper")
        ]
        for error in ("false_alarm", "miss")
    )
    curve_band(ax, (x_lower, x_upper), (y_lower, y_upper), COLOURS[2])
    ax.plot(x, y, ".-", color=COLOURS[2], markersize=3, label="estimate")
    ax.plot(
        x_upper, y_upper, ":", color=COLOURS[2], label="upper limits, extrapolated past the data"
    )
    drawn = np.concatenate([x, y, x_upper, y_upper, x_lower, y_lower])
    if np.isnan(x_upper + y_upper).all():
        say_empty(ax, "too few scores for a curve")
    ends = np.nanmin(drawn, initial=-2.4) - 0.1, np.clip(np.nanmax(drawn, initial=0), 0.1, 2.4)
    ax.plot(ends, ends, color="0.6", linewidth=0.8, label="equal errors")
    ax.set(xlim=ends, ylim=ends, xlabel="false-alarm probability", ylabel="miss probability")
    _probit_ticks(ax.xaxis)
    _probit_ticks(ax.yaxis)
    ax.legend(frameon=False)
    return ax


def tail(table: xr.Dataset, ax: Axes | None = None) -> Axes:
    """The share of H0's scores beyond each of the most extreme, and the law fitted to them."""
    ax, floor = axes(ax), table.attrs["log_floor"] / LOG_10
    best, lower, upper = (table[f"fit_log_{part}"] / LOG_10 for part in ("p", "lower", "upper"))
    ax.plot(
        table.seen,
        table.seen_log_p / LOG_10,
        ".",
        color=COLOURS[0],
        markersize=4,
        label="H0's scores",
    )
    ax.plot(table.score, best, color="0.2", linewidth=1, label="fit, extrapolated past the last")
    band(ax, table.score, lower.clip(min=floor), upper, COLOURS[0])
    powers_of_ten(ax.yaxis)
    ax.set(xlabel="threshold on one score", ylabel="false-alarm probability", ylim=(floor, 0))
    ax.legend(frameon=False)
    return ax


def levels(table: xr.Dataset, ax: Axes | None = None) -> Axes:
    """How an extrapolated threshold moves with the number of scores that the fit takes."""
    ax, used = axes(ax), table.attrs
    ax.plot(
        table.exceedances, table.best, "o-", color=COLOURS[0], markersize=3.5, label="Pareto fit"
    )
    ax.plot(table.exceedances, table.upper, ":", color=COLOURS[0], label="its limit")
    ax.plot(
        used["used_exceedances"], used["used_best"], "o", color=COLOURS[1], label="the fit used"
    )
    ax.plot(
        used["used_exceedances"],
        used["used_upper"],
        "_",
        color=COLOURS[1],
        markersize=14,
        label="its limit",
    )
    # Limits from few scores can be far out, and would flatten the rest.
    shown = np.append(table.best, [used["used_best"], used["used_upper"]])
    shown = shown[np.isfinite(shown)]
    margin = 0.6 * np.ptp(shown)
    if 0 < margin < np.inf:
        ax.set_ylim(shown.min() - margin, shown.max() + margin)
    label = f"threshold for α = {used['alpha']:.2g}"
    ax.set(xscale="log", xlabel="most extreme scores fitted", ylabel=label)
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.legend(frameon=False, ncols=2, fontsize="small")
    return ax
