"""One result of a finished sweep, against one axis, with a line for each value of the others."""

from __future__ import annotations

from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ldpjax.plots.probabilities import estimates
from ldpjax.plots.style import COLOURS, axes

MAX_LINES = 40


def sweep(results: xr.Dataset, name: str, ax: Axes | None = None, *, x: str | None = None) -> Axes:
    """Draw the result ``name`` against the axis ``x``, by default the last.

    An Estimate is drawn with its interval, or as a bound where it was withheld. Choose the lines
    with ``results.sel(...)``.
    """
    estimate = f"{name}_log_upper" in results
    if not estimate and name not in results.data_vars:
        raise ValueError(f"no result {name!r}; there are {', '.join(map(str, results.data_vars))}")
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
        if estimate:
            estimates(line, name, ax, x=x, label=label, colour=colour)
        else:
            ax.plot(line[x].values, line[name].values, "o-", color=colour, ms=3.5, label=label)
    ax.set(xlabel=x, ylabel=_literal(name))
    if others:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _literal(value: Any) -> str:
    """Users' text, which matplotlib must not read as mathematics."""
    return f"{value:g}" if isinstance(value, float) else str(value).replace("$", r"\$")
