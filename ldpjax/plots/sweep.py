"""One result of a finished sweep, against one axis, with a line for each value of the others."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ldpjax.results import LOG_10

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

MAX_LINES = 40


def sweep(
    results: xr.Dataset, name: str, x: str | None = None, *, ax: Axes | None = None, **style: Any
) -> Axes:
    """Draw the result ``name`` against the axis ``x``, by default the last.

    An Estimate is drawn as log10 of the probability, with its interval. Where it was withheld, a
    triangle marks its upper bound. Choose the lines with ``results.sel(...)``; ``style`` goes to
    ``Axes.plot``.
    """
    import matplotlib.pyplot as plt
    from matplotlib.ticker import MaxNLocator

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
    if x in results.coords and results[x].dtype.kind in "iuf":
        results = results.sortby(x)
    ax = ax or plt.subplots(layout="constrained")[1]
    at = [_literal(v) if isinstance(v, str) else v for v in results[x].values.tolist()]
    bounded = False
    for index in np.ndindex(*others.values()):
        line = results.isel(dict(zip(others, index, strict=True)))
        label = ", ".join(
            f"{dim} = {_literal(results[dim].values[i])}"
            for dim, i in zip(others, index, strict=True)
        )
        look: dict[str, Any] = {"marker": "o", "markersize": 4, "label": label} | style
        if not estimate:
            ax.plot(at, line[name].values, **look)
            continue
        p, lower, upper = (line[f"{name}_log_{f}"].values / LOG_10 for f in ("p", "lower", "upper"))
        color = ax.plot(at, p, **look)[0].get_color()
        ax.vlines(at, lower, upper, color=color, alpha=0.5, linewidth=2)
        bounds = np.where(np.isnan(p), upper, np.nan)
        ax.plot(at, bounds, "v", color=color, markerfacecolor="none")
        bounded |= bool(np.isfinite(bounds).any())
    if bounded:
        ax.plot([], [], "v", color="gray", markerfacecolor="none", label="upper bound only")
    if estimate:
        ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
        ax.yaxis.set_major_formatter(lambda power, _: f"$10^{{{power:g}}}$")
    ax.set(xlabel=x, ylabel=_literal(name))
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax


def _literal(value: Any) -> str:
    """Users' text, which matplotlib must not read as mathematics."""
    return f"{value:g}" if isinstance(value, float) else str(value).replace("$", r"\$")
