"""One result of a finished sweep, against one axis, with a line for each value of the others."""

from __future__ import annotations

from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ldpjax.plots.pooling import pooled_estimates, pooled_numbers
from ldpjax.plots.probabilities import estimates
from ldpjax.plots.style import COLOURS, axes, band

MAX_LINES = 40


def sweep(
    results: xr.Dataset,
    name: str,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    pool: str | None = None,
    detection: bool = False,
) -> Axes:
    """Draw the result ``name`` against the axis ``x``, by default the last.

    An Estimate is drawn with its interval, or as a bound where it was withheld. Choose the lines
    with ``results.sel(...)``.

    Args:
        results: What ``sweep`` returned.
        name: An entry of the function's dictionary.
        ax: Where to draw.
        x: The horizontal axis.
        pool: An axis of independent repeats, to average into one line with a 95% band. An Estimate
            is averaged as a probability, and any other number as it stands.
        detection: Draw one minus an Estimate of a miss, on a linear axis.
    """
    estimate = f"{name}_log_upper" in results
    if not estimate and name not in results.data_vars:
        raise ValueError(f"no result {name!r}; there are {', '.join(map(str, results.data_vars))}")
    if detection and not estimate:
        raise ValueError(f"detection needs an Estimate of a miss, and {name} is not one")
    if pool is not None:
        results = _pooled(results, name, pool, estimate)
    values = results[f"{name}_log_p" if estimate else name]
    dims = list(map(str, values.dims))
    x = x or next(reversed([dim for dim in dims if dim in results.coords] or dims), None)
    if x is None or x not in dims:
        raise ValueError(f"x must be an axis of {name}: {', '.join(dims) or 'it has none'}")
    others = {dim: values.sizes[dim] for dim in dims if dim != x}
    if (lines := np.prod(list(others.values()))) > MAX_LINES:
        raise ValueError(f"{lines:,} lines are over {MAX_LINES}; choose some with results.sel(...)")
    if results[x].dtype.kind in "iuf":
        results = results.sortby(results[x])
    else:
        results = results.assign_coords({x: list(map(_literal, results[x].values))})
    ax = axes(ax)
    for index, colour in zip(np.ndindex(*others.values()), cycle(COLOURS)):
        where = dict(zip(others, index, strict=True))
        line = results.isel(where)
        label = ", ".join(f"{d} = {_literal(results[d].values[i])}" for d, i in where.items())
        if detection:
            _detections(line, name, ax, x, label, colour)
        elif estimate:
            estimates(line, name, ax, x=x, label=label, colour=colour)
        else:
            ax.plot(line[x].values, line[name].values, "o-", color=colour, ms=3.5, label=label)
            if pool is not None:
                lower, upper = (line[f"{name}_{end}"].values for end in ("lower", "upper"))
                band(ax, line[x].values, lower, upper, colour)
    ax.set(xlabel=x, ylabel="detection probability" if detection else _literal(name))
    if others:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _pooled(results: xr.Dataset, name: str, dim: str, estimate: bool) -> xr.Dataset:
    dims = results[f"{name}_log_p" if estimate else name].dims
    if dim not in dims:
        raise ValueError(f"pool must be an axis of {name}: {', '.join(map(str, dims))}")
    if f"{(stem := name.rpartition('_log_')[0])}_log_upper" in results:
        raise ValueError(f"a mean of logs is biased: pool the Estimate {stem!r}, not {name!r}")
    return (pooled_estimates if estimate else pooled_numbers)(results, name, dim)


def _detections(line: xr.Dataset, name: str, ax: Axes, x: str, label: str, colour: str) -> None:
    """A withheld miss has an upper bound, which is a lower one on detection."""
    p, upper, lower = (-np.expm1(line[f"{name}_log_{k}"].values) for k in ("p", "lower", "upper"))
    along, withheld = line[x].values, np.isnan(p) & (lower > 0)
    ax.plot(along, p, "o-", color=colour, ms=3.5, label=label)
    band(ax, along, np.where(np.isnan(p), np.nan, lower), upper, colour)
    if withheld.any():
        bound = label and f"{label}, lower bound"
        ax.plot(along[withheld], lower[withheld], "^", color=colour, mfc="white", label=bound)
    ax.set_ylim(-0.02, 1.02)


def _literal(value: Any) -> str:
    """Users' text, which matplotlib must not read as mathematics."""
    return f"{value:g}" if isinstance(value, float) else str(value).replace("$", r"\$")
