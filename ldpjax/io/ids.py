"""Ids as whole numbers: equal ids get equal codes, in whichever column or file they stand."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ldpjax.io.arrays import array_columns
from ldpjax.io.cells import as_text, joined
from ldpjax.io.spelling import MISSING
from ldpjax.io.table import CHUNK, Column, encode

Codes = NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Ids:
    """A column as its distinct ``values``, and the index of each row's value among them."""

    column: Column
    values: pa.Array
    codes: Codes

    @classmethod
    def of(cls, column: Column) -> Ids:
        """One spelling for each number: 7, 007, 7.0 and 7e0 agree."""
        values, codes = encode(joined(column.cells(CHUNK)))
        values = as_text(values)
        if column.numeric:
            if any("e" in cell.lower() for cell in column.sample):
                with suppress(pa.ArrowInvalid):
                    values = values.cast(pa.float64()).cast(pa.int64()).cast(pa.string())
            values = pc.replace_substring_regex(values, r"^0*(\d+)([.,]0*)?$", r"\1")
        return cls(column, values, codes)

    @cached_property
    def stems(self) -> pa.Array:
        """The values without folders, leading zeros, extensions and letter case."""
        pattern = r"^(?:.*[/\\])?0*([^/\\.][^/\\]*?)(\.[a-z][a-z0-9]*)*$"
        return pc.replace_substring_regex(pc.utf8_lower(self.values), pattern, r"\1")


def shared_codes(parts: Sequence[pa.Array]) -> tuple[pa.Array, list[Codes]]:
    """The distinct values of all the parts, and each part as indices among them."""
    values, codes = encode(pa.chunked_array(parts))
    return values, np.split(codes, np.cumsum([len(part) for part in parts[:-1]], dtype=int))


def identities(columns: Sequence[Column]) -> tuple[list[Codes], list[str]]:
    """Each row's id as a code from 1 up, or 0 where it is missing; and notes."""
    ids = [Ids.of(column) for column in columns]
    spelled, lookups = shared_codes([each.values for each in ids])
    values, (folded,) = shared_codes([pc.utf8_lower(pc.utf8_normalize(spelled, "NFKC"))])
    codes = np.arange(1, len(values) + 1, dtype=np.int32)
    missing = pc.match_substring_regex(values, f"^({'|'.join(MISSING)})$")
    codes[pc.indices_nonzero(missing).to_pylist()] = 0
    codes = codes[folded]
    merged = np.count_nonzero(codes) - np.count_nonzero(np.unique(codes))
    note = f"{merged:,} id(s) differ from others only in letter case, and were taken as the same."
    rows = [codes[lookup][each.codes] for each, lookup in zip(ids, lookups, strict=True)]
    return rows, [note] * bool(merged)


def agreement(first: Column, second: Column) -> tuple[Column, list[str]]:
    """A column of labels: 1 where two ids are the same, 0 where they differ; and notes."""
    if first.rows != second.rows:
        raise ValueError("--same needs two columns of one length")
    (one, other), notes = identities([first, second])
    if not (same := (one == other) & (one > 0)).any():
        raise ValueError(f"{first} and {second} never agree, so no row is H1; check --same")
    labels = np.where((one > 0) & (other > 0), same, np.float32("nan"))
    (column,) = array_columns(first.file, "", labels.view)
    return replace(first, cells=column.cells), notes
