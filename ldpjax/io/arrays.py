"""NumPy and MATLAB files as tables. Nothing is unpickled."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ldpjax.io.table import CHUNK, Coded, Column, Floats, Table

MAX_COLUMNS = 10_000
File = Path | io.BytesIO
Loader = Callable[[], NDArray[Any]]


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


_PICKLED = "holds Python objects, which are never unpickled; save an array of numbers or of str"


def read_npy(name: str, file: File) -> Table:
    with reading(name, "a NumPy array"):
        if isinstance(file, Path):
            # Mapped anew for each chunk: pages of a lasting map would count as resident memory.
            columns = _columns(name, "", lambda: np.load(file, mmap_mode="r"))
        else:
            columns = _held(name, {"": np.load(file)})
    return Table(name, columns)


def read_npz(name: str, file: File) -> Table:
    columns = []
    with reading(name, "a NumPy archive"), np.load(file) as archive:
        members = archive.zip.namelist()
        for key in (member[:-4] for member in members if member.endswith(".npy")):
            try:
                columns += _held(name, {key: archive[key]})
            except ValueError as error:
                problem = _PICKLED if "pickle" in str(error) else f"is damaged: {error}"
                columns.append(unusable(key, f"{name}: {key} {problem}"))
    if not any(member.endswith(".npy") for member in members):
        raise ValueError(f"{name} is a workbook or a zip archive; save the table as CSV")
    return Table(name, columns)


def read_mat(name: str, file: File, hdf5: bool) -> Table:
    with reading(name, "a MATLAB file"):
        if hdf5:
            import h5py

            with h5py.File(file) as root:
                return Table(name, _held(name, {key: a.T for key, a in _variables(root)}))
        from scipy.io import loadmat

        return Table(name, _held(name, dict(_variables(loadmat(file, simplify_cells=True)))))


def _variables(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """MATLAB's arrays, with the fields of a struct named ``struct.field``."""
    for key in (key for key in struct if not key.startswith(("__", "#"))):
        if isinstance(struct[key], Mapping):
            yield from _variables(struct[key], f"{prefix}{key}.")
        else:
            yield prefix + key, np.asarray(struct[key])


def _held(file: str, arrays: Mapping[str, NDArray[Any]]) -> list[Column]:
    """The columns of arrays that are in memory. Single values beside them are settings."""
    return [
        column
        for name, array in arrays.items()
        if array.size != 1 or not name
        for column in _columns(file, name, array.view)
    ]


def _columns(file: str, name: str, load: Loader) -> list[Column]:
    """Split records into their fields, and a matrix into its columns."""

    def part(index: Any) -> Loader:
        return lambda: np.atleast_1d(load().squeeze())[index]

    array = part(...)()
    if array.dtype.names:
        return [c for field in array.dtype.names for c in _columns(file, field, part(field))]
    if array.ndim == 1:
        return [_column(file, name, part(...), False)]
    if array.ndim == 2 and array.shape[1] <= MAX_COLUMNS:
        return [_column(file, name, part(np.s_[:, j]), True) for j in range(array.shape[1])]
    problem = f"has shape {array.shape}; save one row an observation, as (m,) or (m, 2)"
    return [unusable(name, f"{file}: {name or 'the array'} {problem}")]


def _column(file: str, name: str, load: Loader, matrix: bool) -> Column:
    rows, dtype = len(load()), load().dtype

    def chunks() -> Iterator[NDArray[Any]]:
        return (load()[start : start + CHUNK] for start in range(0, rows, CHUNK))

    def numbers() -> Iterator[Floats]:
        if dtype.kind in "US":
            from ldpjax.io.arrow import parse_texts

            texts = load().astype(str).tolist()
            return parse_texts(texts, lambda row: f"{file}, row {row + 1}")
        if dtype.kind not in "biuf":
            raise ValueError(f"{file}: {name or 'the array'} holds {dtype}, not real numbers")
        return (np.array(chunk, np.float64) for chunk in chunks())

    def coded() -> Iterator[Coded]:
        for chunk in chunks():
            if dtype.kind in "OS":
                chunk = np.array([_text(cell) for cell in chunk])
            low, high = (chunk.min(), chunk.max()) if dtype.kind in "biuf" else (None, None)
            if low != high and ((upper := chunk == high) | (chunk == low)).all():
                yield [str(low), str(high)], upper.view(np.uint8)
            else:
                values = np.unique(chunk)
                yield [str(value) for value in values], np.searchsorted(values, chunk)

    return Column(name, rows, dtype.kind in "biuf", numbers, coded, matrix)


def _text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell) if np.size(cell) else ""


def unusable(name: str, message: str) -> Column:
    """A column that stops the run only if it is chosen."""

    def refuse() -> NoReturn:
        raise ValueError(message)

    return Column(name, 1, False, refuse, refuse)
