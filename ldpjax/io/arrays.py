"""Arrays as columns, and NumPy's files. Nothing is unpickled."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ldpjax.io.table import CHUNK, Column, Floats, Table

MAX_COLUMNS = 10_000
File = Path | io.BytesIO
Select = Callable[[int, int], NDArray[Any]]
_PICKLED = "holds Python objects, which are never unpickled; save an array of numbers or of str"


@contextmanager
def reading(name: str, kind: str) -> Iterator[None]:
    """Turn whatever a reader raises on a damaged file into one message."""
    try:
        yield
    except MemoryError:
        raise ValueError(f"{name} is too large for this machine's memory") from None
    except Exception as error:
        if "object" in str(error).lower() and "NumPy" in kind:
            raise ValueError(f"{name} {_PICKLED}") from None
        raise ValueError(f"{name} cannot be read as {kind}: {error}") from None


def read_npy(name: str, file: File) -> Table:
    with reading(name, "a NumPy array"):
        if isinstance(file, Path):
            # Mapped anew for each chunk: pages of a lasting map would count as resident memory.
            load = partial(np.load, file, mmap_mode="r")
            unread = os.path.getsize(file) - load().offset - load().nbytes
        else:
            load = np.load(file).view
            unread = len(file.read())
    if unread:
        raise ValueError(
            f"{name} has {unread:,} more bytes after its first array, as when np.save is called "
            "twice on one open file; concatenate the arrays, and save them once"
        )
    return Table(name, array_columns(name, "", load))


def read_npz(name: str, file: File) -> Table:
    columns = []
    with reading(name, "a NumPy archive"), np.load(file) as archive:
        for key in (member[:-4] for member in archive.zip.namelist() if member.endswith(".npy")):
            try:
                columns += array_columns(name, key, archive[key].view)
            except ValueError as error:
                problem = _PICKLED if "pickle" in str(error) else f"is damaged: {error}"
                columns.append(unusable(key, f"{name}: {key} {problem}"))
    return Table(name, columns)


def array_columns(file: str, name: str, load: Callable[[], Any]) -> list[Column]:
    """The columns of a NumPy array or HDF5 dataset. A named single value is a setting, not one."""
    shape = load().shape
    axis = next((axis for axis, length in enumerate(shape) if length != 1), 0)
    if name and np.prod(shape) == 1:
        return []

    def select(start: int, stop: int) -> NDArray[Any]:
        with reading(file, "an array"):
            return np.atleast_1d(load()[(0,) * axis + (slice(start, stop),) if shape else ()])

    return _split(file, name, shape[axis] if shape else 1, select)


def _split(file: str, name: str, rows: int, select: Select) -> list[Column]:
    """Split records into their fields, and a matrix into its columns."""

    def field(key: str) -> Select:
        return lambda start, stop: select(start, stop)[key]

    def column(j: int) -> Column:
        def cells(size: int) -> Iterator[NDArray[Any]]:
            for start in range(0, rows, size):
                chunk = select(start, start + size).reshape(-1, width)[:, j]
                if chunk.dtype.kind in "OS":
                    chunk = np.array([_text(cell) for cell in chunk])
                yield chunk

        def floats() -> Iterator[Floats]:
            if empty.dtype.kind not in "biuf":
                raise ValueError(f"{what} holds {empty.dtype}, not real numbers")
            return (np.array(chunk, np.float64) for chunk in cells(CHUNK))

        return Column(name, rows, cells, None if empty.dtype.kind in "OSU" else floats, width > 1)

    empty, what = select(0, 0), f"{file}: {name or 'the array'}"
    if fields := empty.dtype.names:
        return [c for k in fields for c in _split(file, f"{name}.{k}".lstrip("."), rows, field(k))]
    width, *more = [length for length in empty.shape[1:] if length != 1] or [1]
    if more or width > MAX_COLUMNS:
        advice = "save one row an observation, as (m,) or (m, 2)"
        return [unusable(name, f"{what} has shape {(rows, width, *more)}; {advice}")]
    return [column(j) for j in range(width)]


def _text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else str(cell)


def unusable(name: str, message: str) -> Column:
    """A column that stops the run only if it is chosen."""

    def refuse(*_: int) -> NoReturn:
        raise ValueError(message)

    return Column(name, 1, refuse, refuse)
