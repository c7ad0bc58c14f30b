"""What Arrow does for columns: reading Parquet, and turning text into numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ldpjax.io.arrays import File, reading, unusable
from ldpjax.io.table import CHUNK, MISSING, PLAIN, Column, Floats, Table

_SPACERS = " '’\xa0\u2009\u202f"


def read_parquet(name: str, file: File) -> Table:
    import pyarrow.parquet as pq

    with reading(name, "Parquet"):
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    schema = parquet.schema_arrow

    def column(position: int, field: pa.Field) -> Column:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        # Asking for a name gives every column that has it.
        namesake = schema.get_all_field_indices(field.name).index(position)

        def cells(size: int) -> Iterator[pa.ChunkedArray]:
            held = pa.chunked_array([], kind)
            with reading(name, "Parquet"):
                for batch in parquet.iter_batches(size, columns=[field.name], use_threads=False):
                    held = pa.chunked_array([*held.chunks, batch[namesake].cast(kind)])
                    if len(held) >= size:  # Batches can end early, at a row group's end.
                        yield held[:size]
                        held = held[size:]
            if len(held):
                yield held

        def floats() -> Iterator[Floats]:
            return (chunk.cast(pa.float64(), safe=False).to_numpy() for chunk in cells(CHUNK))

        if pa.types.is_nested(kind):
            return unusable(field.name, f"{name}: {field.name} is nested; save flat columns")
        real = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean
        header = "index" if field.name.startswith("__index_") else field.name
        numeric = any(test(kind) for test in real)
        return Column(header, parquet.metadata.num_rows, cells, floats if numeric else None)

    return Table(name, [column(*item) for item in enumerate(schema)])


def cutter(whole: pa.ChunkedArray) -> Callable[[int], Iterator[pa.ChunkedArray]]:
    """``Column.cells`` for cells that are in memory."""
    return lambda size: (whole[start : start + size] for start in range(0, len(whole), size))


def gathered(column: Column) -> pa.ChunkedArray:
    """The whole column."""
    parts = []
    for chunk in column.cells(CHUNK):
        if isinstance(chunk, np.ndarray):
            chunk = pa.chunked_array([chunk.astype(chunk.dtype.newbyteorder("="))])
        parts += chunk.chunks
    return pa.chunked_array(parts, None if parts else pa.string())


def as_text(cells: Any) -> Any:
    """Arrow cells as trimmed text, empty for a null."""
    cells = cells.cast(pa.string())
    return pc.utf8_trim_whitespace(cells.fill_null("") if cells.null_count else cells)


def parse(column: Column) -> Floats:
    """Text as correctly rounded floats, with either decimal mark; NaN for a missing value."""

    def refuse(wrong: pa.ChunkedArray, problem: str) -> None:
        if (row := pc.index(wrong, True).as_py()) >= 0:
            raise ValueError(f"{column.place(row)}: {cells[row].as_py()[:60]!r} {problem}")

    def has(pattern: str) -> pa.ChunkedArray:
        return pc.match_substring_regex(text, pattern)

    def refuse_thousands(mark: str, customary: bool) -> None:
        marked = pc.match_substring(text, mark)
        doubtful = not grouped and marked.equals(has(rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"))
        if doubtful and not (customary and pc.all(marked).as_py()):
            refuse(marked, "may have a decimal mark or a thousands mark; save plain numbers")

    text = cells = as_text(gathered(column))
    european, grouped = column.delimiter == ";", False
    if not european:
        with suppress(pa.ArrowInvalid):
            return np.asarray(np.from_dlpack(text.cast(pa.float64()).combine_chunks()), float)
    text = pc.replace_substring(pc.utf8_lower(text), "−", "-")
    text = pc.if_else(pc.is_in(text, pa.array(MISSING)), None, text)
    if not pc.all(has(f"^{PLAIN}$"), min_count=0).as_py():
        # A mark groups thousands if some cell, such as 1,234.5 or 1.234.567, is no number without.
        unread = pc.invert(has(f"^{PLAIN}$"))
        for marks, decimal in (",", "."), (".", ","), (_SPACERS, ".,"):
            groups = rf"[1-9]\d{{0,2}}([{marks}]\d\d\d?)*[{marks}]\d{{3}}"
            regular = has(rf"^[-+]?{groups}([{decimal}]\d+)?$")
            if grouped := pc.any(pc.and_(regular, unread)).as_py():
                refuse(pc.and_not(has(rf"\d[{marks}]\d"), regular), "groups its digits otherwise")
                text = pc.if_else(regular, pc.replace_substring_regex(text, f"[{marks}]", ""), text)
                break
        advice = f"correct it in {column}, or choose another column with --score"
        refuse(pc.invert(has(f"^{PLAIN}$")), f"is not a number; {advice}")
    if european:
        refuse_thousands(".", customary=True)
    commas = pc.match_substring(text, ",")
    if pc.any(commas).as_py():
        points = pc.match_substring(text, ".")
        rarer = min(points, commas, key=lambda marked: pc.sum(marked).as_py())
        refuse(rarer, "has another decimal mark than other rows; use one, and no thousands mark")
        refuse_thousands(",", customary=european)
    return pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()
