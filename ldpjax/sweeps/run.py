"""A sweep, from the checks on its arguments to its merged results."""

from __future__ import annotations

import inspect
import io
import os
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ldpjax.sweeps.dispatch import check_executor
from ldpjax.sweeps.driver import Driver
from ldpjax.sweeps.folder import RESULTS, Folder, Settings, function_name
from ldpjax.sweeps.grid import Cell, Grid, Shard, describe, share
from ldpjax.sweeps.job import Function, Job
from ldpjax.sweeps.merge import merge

if TYPE_CHECKING:
    import xarray as xr


class SweepWarning(UserWarning):
    """Cells failed, were set aside, or hold a result that cannot be checked."""


def sweep(
    fn: Function,
    grid: Mapping[str, Any],
    *,
    out: str | os.PathLike[str],
    seed: int = 0,
    executor: Executor | None = None,
    shard: Shard | None = None,
    version: str = "",
    recheck: int | None = None,
) -> xr.Dataset:
    """Call ``fn(key, **cell)`` for each cell of a grid that is not yet in the folder ``out``.

    Saved cells are first checked against ``fn`` as it is now, by computing some of them again. A
    folder that holds another version of the study is refused.

    Args:
        fn: Returns a dict of scalars, arrays or Estimates. It runs in the caller's precision.
        grid: A list of values for each axis. A single value is passed to every cell.
        out: Gets a file for each cell as it ends, and the Dataset as ``results.nc``.
        seed: With a cell's own coordinates, it alone decides the cell's key.
        executor: Any ``concurrent.futures.Executor``, or a Dask ``Client``. By default, cells
            run in this process.
        shard: ``"i/N"`` or ``(i, N)``: do one of N shares. A run without it merges them.
        version: Any text. A folder made with another function name, version, seed or precision is
            refused.
        recheck: How many saved cells of each earlier run to compute again. By default one, or all
            if ``fn``, its helpers or its variables were edited. With 0 you vouch for them.

    Returns:
        A variable of shape (*axes, *result's shape) for each result. An Estimate ``e`` becomes
        ``e_log_p``, ``e_log_lower``, ``e_log_upper``, ``e_log_plugin``, ``e_status`` and
        ``e_method``. ``cell_status`` is ``done``, ``failed`` or, outside the shard, ``pending``.
        A failed cell holds NaN, its message is in ``cell_error``, and a rerun tries it again.

    Example:
        >>> import tempfile
        >>> import ldpjax as ldp
        >>> def area(key, width, height):
        ...     return {"area": width * height}
        >>> with tempfile.TemporaryDirectory() as out:
        ...     results = ldp.sweep(area, {"width": [1, 2], "height": [3, 4]}, out=out)
        >>> int(results["area"].sel(width=2, height=4))
        8
    """
    axes = Grid.of(grid)
    cells = axes.cells()
    mine = share(cells, shard)
    _check(fn, cells[0], seed, version, recheck)
    check_executor(executor)
    job = Job(fn, int(seed), bool(jax.config.jax_enable_x64))  # type: ignore[attr-defined]
    settings = Settings(function_name(fn), version, job.seed, f"float{64 if job.float64 else 32}")
    folder = Folder(Path(out), settings)
    with _progress() as bar:
        driver = Driver(job, executor, folder, cells, axes.shape, bar)
        outcomes = driver.run(mine, recheck)
    for note in driver.notes:
        _warn(note)
    dataset = merge(axes, outcomes, settings)
    if shard is None:
        content = io.BytesIO()  # HDF5 does not fail cleanly on a full disk, so it never sees one.
        dataset.to_netcdf(content, engine="h5netcdf")
        folder.write(folder.path / RESULTS, content.getvalue())
    if failed := [(i, text) for i, text in sorted(outcomes.items()) if isinstance(text, str)]:
        lines = [f"\n  {describe(cells[i])}: {text.splitlines()[0]}" for i, text in failed[:5]]
        _warn(
            f"{len(failed):,} of {len(mine):,} cells failed; a rerun tries them again. "
            f"Tracebacks are in {folder.path / 'failed'}{''.join(lines)}"
        )
    return dataset


def _check(fn: Function, cell: Cell, seed: int, version: str, recheck: int | None) -> None:
    if recheck is not None and (
        type(recheck) is bool or not isinstance(recheck, Integral) or recheck < 0
    ):
        raise ValueError(f"recheck must be a number of cells, 0 or more; got {recheck!r}")
    if isinstance(seed, bool) or not isinstance(seed, Integral) or abs(int(seed)) >= 2**63:
        raise ValueError(f"seed must be a whole number that fits in 64 bits; got {seed!r}")
    if not isinstance(version, str):
        raise ValueError(f"version must be text; got {version!r}")
    if not callable(fn):
        raise ValueError(f"fn must be a function; got {fn!r}")
    signature = inspect.signature(fn, follow_wrapped=False)
    try:
        signature.bind_partial(None, **cell)  # First, because it names a misspelt axis.
        signature.bind(None, **cell)
    except TypeError as error:
        raise ValueError(
            f"the grid does not fit {function_name(fn)}({', '.join(signature.parameters)}), "
            f"which gets a key and then the grid's names: {error}"
        ) from None


def _warn(message: str) -> None:
    warnings.warn(message, SweepWarning, stacklevel=3)


def _progress() -> Progress:
    console = Console(stderr=True)
    shown = find_spec("ipywidgets") is not None if console.is_jupyter else console.is_terminal
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, disable=not shown, redirect_stdout=False)
