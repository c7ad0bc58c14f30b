"""The cells' results as one Dataset, with NaN or empty text where a cell has none."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ldpjax.sweeps.folder import FORMAT, Settings
from ldpjax.sweeps.grid import Grid, escaped
from ldpjax.sweeps.job import Arrays, Outcome


def merge(grid: Grid, outcomes: Mapping[int, Outcome], settings: Settings) -> xr.Dataset:
    """``outcomes`` is keyed by a cell's position in ``grid.cells()``."""
    size = int(np.prod(grid.shape))
    status, errors = np.full(size, "pending", object), np.full(size, "", object)
    results: dict[str, dict[int, NDArray[Any]]] = {}
    for position, outcome in sorted(outcomes.items()):
        if isinstance(outcome, str):
            status[position], errors[position] = "failed", outcome.partition("\n")[0]
            continue
        status[position] = "done"
        for name, array in outcome.items():
            results.setdefault(name, {})[position] = array
    flat: Arrays = {name: _stack(arrays, size) for name, arrays in results.items()}
    variables = {}
    for name, array in (flat | {"cell_status": status, "cell_error": errors}).items():
        # The fields of an Estimate share their own dimensions.
        owner = next((stem for stem in _stems(name) if f"{stem}_log_plugin" in flat), name)
        own = [f"{owner}_dim_{axis}" for axis in range(array.ndim - 1)]
        own = [_unused(dim, flat, grid.axes, grid.fixed) for dim in own]
        variables[name] = ([*grid.axes, *own], array.reshape(grid.shape + array.shape[1:]))
    versions = {f"{name}_version": version(name) for name in ("ldpjax", "jax", "jaxlib", "numpy")}
    named = settings._replace(
        function=escaped(settings.function), version=escaped(settings.version)
    )
    attrs = {"format": FORMAT, **named._asdict(), **versions}
    return xr.Dataset(variables, grid.coords(), attrs | {"python": platform.python_version()})


def _unused(name: str, *taken: Mapping[str, Any]) -> str:
    return _unused(f"{name}_", *taken) if any(name in names for names in taken) else name


def _stems(name: str) -> list[str]:
    fields = ("_log_p", "_log_lower", "_log_upper", "_log_plugin", "_status")
    return [name.removesuffix(field) for field in fields if name.endswith(field)]


def _stack(arrays: dict[int, NDArray[Any]], size: int) -> NDArray[Any]:
    """One row a cell. Arrays that are smaller than the largest are padded at their ends."""
    shapes = {array.shape for array in arrays.values()}
    rank = max(map(len, shapes))
    shape = np.max([shape + (1,) * (rank - len(shape)) for shape in shapes], axis=0).astype(int)
    dtype = np.result_type(*{array.dtype for array in arrays.values()})
    if dtype.kind == "U":
        stacked = np.full((size, *shape), "", object)
    elif len(arrays) == size and len(shapes) == 1:
        stacked = np.empty((size, *shape), dtype)
    else:
        stacked = np.full((size, *shape), np.nan, dtype if dtype.kind == "f" else np.float64)
    for position, array in arrays.items():
        block = array.astype(dtype).reshape((1, *array.shape) + (1,) * (rank - array.ndim))
        if dtype.kind == "U":
            block = np.frompyfunc(escaped, 1, 1)(block)
        stacked[(slice(position, position + 1), *map(slice, block.shape[1:]))] = block
    return stacked
