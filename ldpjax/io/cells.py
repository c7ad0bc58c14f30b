"""A column's cells in Arrow, as text and as numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ldpjax.io.spelling import MISSING, PLAIN

_SPACERS = " '’\xa0\u2009\u202f"


def cutter(whole: pa.ChunkedArray) -> Callable[[int], Iterator[pa.ChunkedArray]]:
    """``Column.cells`` for cells that are in memory."""
    return lambda size: (whole[start : start + size] for start in range(0, len(whole), size))


def joined(chunks: Iterable[Any]) -> pa.ChunkedArray:
    """A whole column, from its NumPy or Arrow chunks."""
    parts = []
    for chunk in chunks:
        if isinstance(chunk, np.ndarray):
            chunk = pa.chunked_array([chunk.astype(chunk.dtype.newbyteorder("="))])
        parts += chunk.chunks
    return pa.chunked_array(parts, None if parts else pa.string())


def as_text(cells: Any) -> Any:
    """Arrow cells as trimmed text, empty for a null."""
    cells = cells.cast(pa.string())
    return pc.utf8_trim_whitespace(cells.fill_null("") if cells.null_count else cells)


def parse(
    whole: pa.ChunkedArray, european: bool, place: Callable[[int], str], column: str
) -> NDArray[np.float64]:
    """Text as correctly rounded floats, with either decimal mark; NaN for a missing value.

    ``european`` says that a decimal comma is customary. ``place`` and ``column`` are for messages.
    """

    def refuse(wrong: pa.ChunkedArray, problem: str) -> None:
        if (row := pc.index(wrong, True).as_py()) >= 0:
            raise ValueError(f"{place(row)}: {cells[row].as_py()[:60]!r} {problem}")

    def has(pattern: str) -> pa.ChunkedArray:
        return pc.match_substring_regex(text, pattern)

    def refuse_thousands(mark: str, customary: bool) -> None:
        marked = pc.match_substring(text, mark)
        doubtful = not grouped and marked.equals(has(rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"))
        if doubtful and not (customary and pc.all(marked).as_py()):
            refuse(marked, "may have a decimal mark or a thousands mark; save plain numbers")

    text = cells = as_text(whole)
    grouped = False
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
