"""What a worker does: call the function on one cell, and send back plain arrays or a traceback."""

from __future__ import annotations

import functools
import pickle
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
import jax
import numpy as np
from numpy.typing import NDArray

from ldpjax.fingerprint import Fingerprint, code_fingerprint
from ldpjax.results import Estimate, Status
from ldpjax.sweeps.grid import RESERVED, Cell, digest, escaped

Function = Callable[..., Mapping[str, Any]]
Arrays = dict[str, NDArray[Any]]
Outcome = Arrays | str
"""A cell's results, or the traceback of its failure."""


def cell_key(seed: int, cell: Cell) -> jax.Array:
    words: Any = np.frombuffer(digest(seed, cell)[:8], "<u4")
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@dataclass(frozen=True)
class Job:
    """The function with the driver's seed and precision, which workers do not inherit.

    A worker imports the user's modules for itself, and so checks them against ``drivers_code``.
    """

    fn: Function
    seed: int
    float64: bool
    drivers_code: Fingerprint = frozenset()

    def __call__(self, cell: Cell) -> Outcome:
        try:
            with jax.enable_x64(self.float64):
                if self._other_code:
                    raise ImportError(f"this worker has another version of {self._other_code}")
                return _flatten(self.fn(cell_key(self.seed, cell), **cell), cell)
        except (Exception, SystemExit) as error:
            return failure(error)

    @functools.cached_property
    def _other_code(self) -> str:
        """The name of a function or file that is not the same here as on the driver."""
        here = code_fingerprint(self.fn) if self.drivers_code else frozenset()
        sides = here - self.drivers_code, self.drivers_code - here
        return min({name for name, _ in sides[0]} & {name for name, _ in sides[1]}, default="")

    @functools.cached_property
    def _shipped(self) -> bytes:
        return pickle.dumps((cloudpickle.dumps(self.fn), sorted(code_fingerprint(self.fn))))

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._shipped, self.seed, self.float64)


@functools.lru_cache(maxsize=4)
def _received(shipped: bytes, seed: int, float64: bool) -> Job:
    """One function object a worker: JAX would compile again for each fresh copy."""
    fn, code = pickle.loads(shipped)
    with jax.enable_x64(float64):  # Or the float64 arrays that it holds would be truncated.
        job = Job(cloudpickle.loads(fn), seed, float64, frozenset(code))
    vars(job)["_shipped"] = shipped
    return job


def failure(error: BaseException) -> str:
    """One line that says what went wrong, then the traceback."""
    summary = " ".join(f"{type(error).__name__}: {error}".split())[:300]
    return escaped(f"{summary}\n\n{''.join(traceback.format_exception(error))}")


def _flatten(results: Mapping[str, Any], cell: Cell) -> Arrays:
    """Each result as an array that netCDF can hold; an Estimate becomes one for each field."""
    if not isinstance(results, Mapping):
        raise TypeError(f"the function must return a dict; got {type(results).__name__}")
    arrays: Arrays = {}
    for name, value in results.items():
        if not _is_name(name):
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


def _is_name(name: Any) -> bool:
    printable = isinstance(name, str) and name.isprintable()
    return printable and name[:1].isalnum() and "/" not in name and name[-1] != " "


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
