"""Nested files as tables: JSON, MATLAB and HDF5. A column's name is its path, joined by dots."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ldpjax.io.arrays import MAX_COLUMNS, File, array_columns, reading, unusable
from ldpjax.io.spelling import is_number
from ldpjax.io.table import Column, Table

# A title may start with a bracket too, so a list must go on like one. A code fence or a comment
# above JSON is then refused as such.
JSON = re.compile(
    r'(?:(?:```|//).*\n)*\s*(\{|\[\s*([\[{"]|(-?[\d.]+([eE].?\d+)?|NaN|null|true|false)\s*[,\]]))'
)
_MAX_PARTS = 10
_OBJECT = object()  # Stands for a MATLAB string, table or categorical, which no library reads.
_VALUE_START = re.compile(r"\S")
_MATLAB_NUMBERS = re.compile(r"double|single|logical|u?int\d+")


def read_json(name: str, text: str) -> Table:
    """One value, or one a line."""

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError(f"{Counter(k for k, _ in pairs).most_common(1)[0][0]!r} is repeated")
        return found

    def locate(row: int) -> str:
        return f"line {text.count(chr(10), 0, starts[row]) + 1}" if starts[1:] else f"row {row + 1}"

    decoder, values, end = json.JSONDecoder(object_pairs_hook=members), [], 0
    starts: list[int] = []
    with reading(name, "JSON"):
        while start := _VALUE_START.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
            starts.append(start.start())
        return Table(name, _columns(name, "", values if values[1:] else values[0]), locate)


def read_mat(name: str, file: File) -> Table:
    from scipy.io.matlab import MatlabOpaque, loadmat

    with reading(name, "a MATLAB file"):
        variables = {
            key: _OBJECT if isinstance(value, MatlabOpaque) else value
            for key, value in loadmat(file, simplify_cells=True).items()
            if key[0] != "_"
        }
        return Table(name, _columns(name, "", variables))


def read_hdf5(name: str, file: File, matlab: bool) -> Table:
    import h5py

    def visit(path: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape:
            # Opened anew for each chunk, so that the file is not left open and locked.
            header = path.replace("/", ".")
            columns.extend(array_columns(name, header, lambda: h5py.File(file)[path]))

    def variable(node: Any) -> Any:
        """MATLAB 7.3 stores arrays transposed, cells as references, and text as numbers."""
        if isinstance(node, h5py.Group):
            return {key: variable(node[key]) for key in node if key[0] != "#"}
        kind = np.asarray(node.attrs.get("MATLAB_class", "double")).astype(str).item()
        if node.attrs.get("MATLAB_empty"):  # Its content is its dimensions.
            return np.empty(0)
        array = node[()].T
        if h5py.check_ref_dtype(node.dtype):
            return np.vectorize(lambda cell: variable(root[cell]), [object])(array).squeeze()
        if kind == "char":
            array = np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in array])
        elif not _MATLAB_NUMBERS.fullmatch(kind):
            return _OBJECT
        return array.item() if array.size == 1 else array.squeeze()

    columns: list[Column] = []
    with reading(name, "a MATLAB file" if matlab else "HDF5"), h5py.File(file) as root:
        if matlab:
            return Table(name, _columns(name, "", variable(root)))
        root.visititems(visit)
        return Table(name, columns)


def _columns(file: str, name: str, value: Any) -> Iterator[Column]:
    """The columns in a nest of mappings, lists and arrays."""

    def within(parts: Any) -> Iterator[Column]:
        return (c for key, part in parts for c in _columns(file, f"{name}.{key}".strip("."), part))

    if value is _OBJECT:
        yield unusable(name, f"{file}: {name} is a MATLAB object; save numbers, or use cellstr")
    elif isinstance(value, Mapping):
        if _by_id(value):
            value = {"id": list(value), "": list(value.values())}
        elif shared := [key for key, part in value.items() if _by_id(part)]:
            # Mappings side by side are lined up by their ids, whose order may differ.
            ids = list(dict.fromkeys(i for key in shared for i in value[key]))
            value = {"id": ids, **value, **{key: list(map(value[key].get, ids)) for key in shared}}
        yield from within(value.items())
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield from array_columns(file, name, value.view)
    elif isinstance(value, np.ndarray) and value.ndim == 2:
        yield from _columns(file, name, value.tolist())
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim == 1):
        cells = [None if isinstance(x, np.ndarray) and not x.size else x for x in value]
        kinds = set(map(type, cells))
        if dict in kinds:
            records = [cell if isinstance(cell, dict) else {} for cell in cells]
            keys = dict.fromkeys(key for record in records for key in record)
            if len(keys) > MAX_COLUMNS:
                raise ValueError(f"its records have over {MAX_COLUMNS:,} different keys")
            fields = within((key, [record.get(key) for record in records]) for key in keys)
            yield from (replace(column, records=name) for column in fields)
        elif kinds == {list} and len({*map(len, cells)}) == 1:  # type: ignore[arg-type]
            yield from _matrix(file, name, np.array(cells, object))
        elif kinds <= {list, np.ndarray} and 0 < len(cells) <= _MAX_PARTS:
            yield from within(enumerate(cells, 1))
        elif kinds & {list, np.ndarray}:
            advice = "needs one value in each row; join its parts end to end"
            yield unusable(name, f"{file}: {name or 'the list'} {advice}")
        else:
            array = np.array(cells, None if kinds <= {int, float} else object)
            yield from array_columns(file, name, array.view)


def _matrix(file: str, name: str, rows: NDArray[Any]) -> list[Column]:
    """Rows of cells. A row of words above numbers is their header."""
    words = [all(isinstance(cell, str) for cell in row) for row in rows[:2]]
    if words != [True, False] or any(map(is_number, rows[0])):
        return array_columns(file, name, rows.view)
    headers = (f"{name}.{header}".lstrip(".") for header in rows[0])
    return [c for j, h in enumerate(headers) for c in array_columns(file, h, rows[1:, j].view)]


def _by_id(value: Any) -> bool:
    """Whether this maps ids, such as file names or row numbers, to values or flat records."""
    if not isinstance(value, Mapping) or len(value) < 3:
        return False
    first = next(iter(value.values()))
    leaves = first.values() if isinstance(first, Mapping) else [first]
    flat = not any(isinstance(leaf, list | np.ndarray | Mapping) for leaf in leaves)
    return flat and (len(value) > 30 or all(re.search(r"\d", key) for key in value))
