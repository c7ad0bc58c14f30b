"""Scoring any number of rows in batches of bounded size, spread over the devices."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ldpjax import devices
from ldpjax.detectors.rows import as_rows, check_finite, checked, is_model, power_of_two, repeated
from ldpjax.models.adapters import check_function
from ldpjax.models.functions import Function, check_real, pure, score_one
from ldpjax.models.host import BlackBox

_CACHED_ROWS, _CACHED_VALUES = 2**14, 2**19
"""The most in a batch on a CPU."""
_BLOCK_ROWS, _BLOCK_VALUES = 2**20, 2**24
"""The most that is read and checked at a time for each device, which bounds the host's memory."""

_BlockFunction = Callable[[Any, int], NDArray[np.float64]]
"""From a block of rows, and the number of the first, to their values."""


def _rows_within(shape: tuple[int, ...], rows: int, values: int) -> int:
    return min(rows, devices.power_of_two_below(values / math.prod(shape)))


def _traced(fn: Function, shape: tuple[int, ...], dtype: Any, as_floats: bool) -> Any:
    """JAX cuts int64 to int32, whose products wrap. So prefer floats, unless ``fn`` needs ints."""
    if as_floats:
        with contextlib.suppress(TypeError, ValueError):
            return pure(fn, jax.ShapeDtypeStruct(shape, np.float32))
    return pure(fn, jax.ShapeDtypeStruct(shape, dtype))


@devices.full_precision()
def _prepared(fn: Function, shape: tuple[int, ...], dtype: Any, as_floats: bool) -> tuple[Any, int]:
    """The pure function for such rows, and the most that one device takes at once."""
    function = devices.uncommitted(_traced(fn, shape, dtype, as_floats))
    if devices.memory() is None:
        return function, _rows_within(shape, _CACHED_ROWS, _CACHED_VALUES)
    # A wide network on short rows may fit fewer of them on an accelerator than a CPU would take.
    return function, devices.batch_size(function, jax.ShapeDtypeStruct(shape, dtype), 1)


def _apply(function: Any, most: int, rows: Any) -> NDArray[np.float64]:
    # One of a few lengths, so that a new data set seldom means a new compilation.
    count, pending = len(devices.local()), []
    size = count * min(most, max(1024, power_of_two(math.ceil(len(rows) / count))))
    for start in range(0, len(rows), size):
        pending.append(devices.each_row(function, repeated(rows[start : start + size], size)))
    return np.concatenate(jax.device_get(pending), dtype=np.float64)[: len(rows)]


def _compiled(fn: Function, name: str) -> _BlockFunction:
    prepared = functools.cache(functools.partial(_prepared, fn))

    def apply(rows: Any, first_row: int) -> NDArray[np.float64]:
        block = checked(name, rows, first_row)
        dtype = jax.dtypes.canonicalize_dtype(block.dtype)
        narrowed = dtype.kind in "iu" and dtype != block.dtype
        as_floats = narrowed and bool(np.all(block.astype(np.float32) == block))
        return _apply(*prepared(block.shape[1:], dtype, as_floats), block)

    return apply


def _on_host(box: BlackBox, name: str) -> _BlockFunction:
    """A black box gets the rows as they are. In float32, probabilities near 1 would all tie."""
    prepared: dict[Any, Any] = {}

    def apply(rows: Any, first_row: int) -> NDArray[np.float64]:
        check_finite(name, block := np.asarray(rows), block.dtype, first_row)
        if (kind := (block.shape[1:], block.dtype)) not in prepared:
            prepared[kind] = box.for_rows_like(block)
        size = _rows_within(block.shape[1:], _CACHED_ROWS, _CACHED_VALUES)
        batches = np.split(block, range(size, len(block), size))
        check_real(values := np.concatenate(list(map(prepared[kind], batches))))
        if values.size != len(block):
            raise ValueError(
                "a score must give one number for each observation, but the black_box gave shape "
                f"{values.shape[1:]}. Choose one column, as in lambda x: fn(x)[:, 1]"
            )
        return values.ravel()

    return apply


def map_rows(fn: Function, x: Any, name: str) -> Iterator[NDArray[np.float64]]:
    """``fn`` of each row, in order and in blocks. ``x`` is an array, or an iterator of arrays."""
    if is_model(x):
        raise ValueError(f"{name} is a model: pass {name}.sample(key, (m,)), or use analyze_model")
    apply, done = _on_host(fn, name) if isinstance(fn, BlackBox) else _compiled(fn, name), 0
    parts = 1 if isinstance(fn, BlackBox) else len(devices.local())
    for chunk in x if isinstance(x, Iterator) else [x]:
        rows = as_rows(name, chunk)
        length = parts * _rows_within(rows.shape[1:], _BLOCK_ROWS, _BLOCK_VALUES)
        for start in range(0, len(rows), length):
            values = apply(block := rows[start : start + length], done)
            if not (finite := np.isfinite(values).reshape(len(block), -1).all(1)).all():
                first = finite.argmin()
                raise ValueError(
                    f"the detector gave {values[first]} on row {done + first} of {name}"
                )
            done += len(block)
            yield values
    if not done:
        raise ValueError(f"{name} is empty")


def score_blocks(detector: Function, x: Any, name: str) -> Iterator[NDArray[np.float64]]:
    """The detector's score of each row, in blocks."""
    check_function(detector)
    if isinstance(detector, BlackBox):
        return map_rows(detector, x, name)
    if hasattr(detector, "null_components"):
        raise ValueError("a Mixture has no single score for a row: use characterize_mixture")
    return map_rows(lambda row: score_one(detector, row), x, name)


def scores(detector: Function, x: Any) -> NDArray[np.float64]:
    """Score each row, with dropout and batch statistics frozen: (m, ...) → (m,).

    Args:
        detector: Any JAX callable that gives one number for one row, or a ``black_box``.
        x: A real or complex array, which may be memory-mapped, or an iterator of arrays.
    """
    return np.concatenate(list(score_blocks(detector, x, "x")))
