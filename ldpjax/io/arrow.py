"""Arrow arrays as columns: Parquet files, and the cells of text files."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ldpjax.io.arrays import File, reading, unusable
from ldpjax.io.table import CHUNK, MISSING, Coded, Column, Floats, Table

Place = Callable[[int], str]


def read_parquet(name: str, file: File) -> Table:
    import pyarrow.parquet as pq

    with reading(name, "Parquet"):
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)

    def column(field: pa.Field) -> Column:
        def chunks() -> Iterator[pa.ChunkedArray]:
            held = pa.chunked_array([], field.type)
            with reading(name, "Parquet"):
                for batch in parquet.iter_batches(CHUNK, columns=[field.name], use_threads=False):
                    held = pa.chunked_array([*held.chunks, batch[0]])
                    if len(held) >= CHUNK:  # Batches can end early, at a row group's end.
                        yield held[:CHUNK]
                        held = held[CHUNK:]
            if len(held):
                yield held

        def numbers() -> Iterator[Floats]:
            if numeric or field.type == pa.bool_():
                return (chunk.cast(pa.float64(), safe=False).to_numpy() for chunk in chunks())
            texts = pa.chunked_array([_strings(chunk).combine_chunks() for chunk in chunks()])
            return _cut(_parse(texts, lambda row: f"{name}, row {row + 1}"))

        def coded() -> Iterator[Coded]:
            return map(_encode, chunks())

        kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal)
        numeric = any(kind(field.type) for kind in kinds)
        if pa.types.is_nested(field.type):
            return unusable(field.name, f"{name}: {field.name} is nested; save flat columns")
        return Column(field.name, parquet.metadata.num_rows, numeric, numbers, coded)

    fields = [field for field in parquet.schema_arrow if not field.name.startswith("__index_")]
    return Table(name, [column(field) for field in fields])


def text_column(
    name: str, cells: pa.ChunkedArray, numeric: bool, place: Place, delimiter: str
) -> Column:
    parsed = cache(lambda: _parse(cells, place, delimiter))
    return Column(
        name, len(cells), numeric, lambda: _cut(parsed()), lambda: map(_encode, _cut(cells))
    )


def parse_texts(texts: list[str], place: Place) -> Iterator[Floats]:
    return _cut(_parse(pa.chunked_array([texts]), place))


def _cut(whole: Any) -> Iterator[Any]:
    return (whole[start : start + CHUNK] for start in range(0, len(whole), CHUNK))


def _strings(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells.cast(pa.string()).fill_null("")


def _encode(chunk: pa.ChunkedArray) -> Coded:
    if pa.types.is_dictionary(chunk.type):
        chunk = chunk.cast(chunk.type.value_type)
    coded = chunk.combine_chunks().dictionary_encode(null_encoding="encode")
    values = ["" if value is None else str(value) for value in coded.dictionary.to_pylist()]
    return values, np.from_dlpack(coded.indices)


def _parse(cells: pa.ChunkedArray, place: Place, delimiter: str = ",") -> Floats:
    """Text as correctly rounded floats, with either decimal mark; NaN for a missing value."""

    def refuse(wrong: pa.ChunkedArray, problem: str) -> None:
        if (row := pc.index(wrong, True).as_py()) >= 0:
            raise ValueError(f"{place(row)}: {cells[row].as_py()[:60]!r} {problem}")

    def refuse_thousands(mark: str, customary: bool) -> None:
        marked = pc.match_substring(text, mark)
        grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
        if marked.equals(grouped) and not (customary and pc.all(marked).as_py()):
            refuse(marked, "may have a decimal mark or a thousands mark; save plain numbers")

    text = pc.utf8_trim_whitespace(cells)
    if delimiter != ";":
        with suppress(pa.ArrowInvalid):
            return np.asarray(np.from_dlpack(text.cast(pa.float64()).combine_chunks()), float)
    text = pc.replace_substring(pc.utf8_lower(text), "−", "-")
    text = pc.if_else(pc.is_in(text, pa.array(MISSING)), None, text)
    number = r"^[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)$"
    refuse(
        pc.invert(pc.match_substring_regex(text, number)),
        "is not a number; correct it, or choose another column with --score",
    )
    if delimiter == ";":
        refuse_thousands(".", customary=True)
    commas = pc.match_substring(text, ",")
    if pc.any(commas).as_py():
        points = pc.match_substring(text, ".")
        rarer = min(points, commas, key=lambda marked: pc.sum(marked).as_py())
        refuse(rarer, "has another decimal mark than other rows; use one, and no thousands mark")
        refuse_thousands(",", customary=delimiter == ";")
    return pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()
