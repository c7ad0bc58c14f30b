"""What a worker does: call the function on one cell, and send back plain arrays or a traceback."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
import jax
import numpy as np
from numpy.typing import NDArray

from ldpjax.results import Estimate, Status
from ldpjax.sweeps.grid import RESERVED, Cell, digest

Function = Callable[..., Mapping[str, Any]]
Arrays = dict[str, NDArray[Any]]
Outcome = Arrays | str
"""A cell's results, or the traceback of its failure."""


def cell_key(seed: int, cell: Cell) -> jax.Array:
    words: Any = np.frombuffer(digest(seed, cell)[:8], "<u4")
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@dataclass(frozen=True)
class Job:
    """The function with the driver's seed and precision, which workers do not inherit."""

    fn: Function
    seed: int
    float64: bool

    def __call__(self, cell: Cell) -> Outcome:
        try:
            with jax.enable_x64(self.float64):
                return _flatten(self.fn(cell_key(self.seed, cell), **cell), cell)
        except (Exception, SystemExit) as error:
            return failure(error)

    @functools.cached_property
    def _shipped(self) -> bytes:
        return cloudpickle.dumps(self.fn)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._shipped, self.seed, self.float64)


@functools.lru_cache(maxsize=4)
def _received(shipped: bytes, seed: int, float64: bool) -> Job:
    """One function object a worker: JAX would compile again for each fresh copy."""
    with jax.enable_x64(float64):  # Or the float64 arrays that it holds would be truncated.
        job = Job(cloudpickle.loads(shipped), seed, float64)
    vars(job)["_shipped"] = shipped
    return job


def failure(error: BaseException) -> str:
    """One line that says what went wrong, then the traceback."""
    summary = " ".join(f"{type(error).__name__}: {error}".split())[:300]
    text = f"{summary}\n\n{''.join(traceback.format_exception(error))}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "")


def _flatten(results: Mapping[str, Any], cell: Cell) -> Arrays:
    """Each result as an array that netCDF can hold; an Estimate becomes one for each field."""
    if not isinstance(results, Mapping):
        raise TypeError(f"the function must return a dict; got {type(results).__name__}")
    arrays: Arrays = {}
    for name, value in results.items():
        if not isinstance(name, str) or not name[:1].isalnum() or "/" in name or name[-1] == " ":
            raise ValueError(f"{name!r} cannot name a result; use letters, digits and _")
        if name in cell and np.array_equal(value, cell[name]):
            continue
        for part, array in _parts(name, value).items():
            if part in (*arrays, *cell, *RESERVED):
                raise ValueError(
                    f"the result {part!r} has the name of an axis or of another result"
                )
            arrays[part] = _storable(part, array)
    return arrays


def _parts(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Estimate):
        return {name: value}
    return value.columns(name) | {f"{name}_method": value.method}


def _storable(name: str, value: Any) -> NDArray[Any]:
    if np.ma.is_masked(value):
        value = value.astype(np.result_type(value, np.float32)).filled(np.nan)
    array = np.array(value.name if isinstance(value, Status) else value)
    if array.dtype.itemsize < 4 and jax.numpy.issubdtype(array.dtype, np.floating):
        return array.astype(np.float32)
    if array.dtype.kind not in "biufU":
        raise TypeError(
            f"the result {name!r} must be real numbers, text or an Estimate; got {value!r:.60}"
        )
    return array
