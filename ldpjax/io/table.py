"""What every format is reduced to: named columns that are read a chunk at a time.

All columns cut their rows at the same places, so scores and labels can be walked together, from
different files, without either being held whole.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ldpjax.io.spelling import MISSING, fold, is_number, mostly_numbers

CHUNK = 1 << 18
SAMPLE = 300

Floats = NDArray[np.float64]
Locate = Callable[[int], str]


def listing(items: Iterable[object], limit: int = 20) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:limit]) + (f", … ({len(texts):,} in all)" if texts[limit:] else "")


def encode(chunk: Any) -> tuple[Any, NDArray[Any]]:
    """A NumPy or Arrow chunk as its distinct values, and the index of each row's among them."""
    if not isinstance(chunk, np.ndarray):
        coded = chunk.combine_chunks().dictionary_encode(null_encoding="encode")
        return coded.dictionary, np.from_dlpack(coded.indices)
    if chunk.dtype.kind in "biuf" and (low := chunk.min()) != (high := chunk.max()):
        upper = chunk == high
        if (upper | (chunk == low)).all():  # Two labels need no sort.
            return np.array([low, high]), upper.view(np.uint8)
    values = np.unique(chunk)
    return values, np.searchsorted(values, chunk)


def strings(chunk: Any) -> list[str]:
    """A NumPy or Arrow chunk as trimmed text, empty for a null."""
    cells = chunk if isinstance(chunk, np.ndarray) else chunk.to_pylist()
    return ["" if cell is None else str(cell).strip() for cell in cells]


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a file.

    Attributes:
        name: Its header; empty if it has none. The columns of a matrix share its name.
        rows: Its length.
        cells: Reads it as NumPy or Arrow chunks of the given length.
        floats: Reads it as chunks of floats. None if it holds text, which has to be parsed.
        matrix: Whether it is part of a matrix.
        delimiter: What stood between the cells, if they come from a text file or a sheet.
        apart: How many rows at the end of a text file are set off by an empty line, if few.
        records: The path of the list of records that holds it, at whatever depth, if one does.
        file, position, locate: Where it is, and where a row counted from 0 is.
        is_index: Whether it is the nameless first column that pandas and R write.
    """

    name: str
    rows: int
    cells: Callable[[int], Iterator[Any]]
    floats: Callable[[], Iterator[Floats]] | None = None
    matrix: bool = False
    delimiter: str = ""
    apart: int = 0
    records: str | None = None
    file: str = ""
    position: int = 0
    is_index: bool = False
    locate: Locate = str

    def __str__(self) -> str:
        return f"column {self.position}{f' ({self.name})' * bool(self.name)} of {self.file}"

    def place(self, row: int) -> str:
        return f"{self.file}, {self.locate(row)}"

    def numbers(self) -> Iterator[Floats]:
        """The column as floats, NaN where a value is missing."""
        if self.floats:
            return self.floats()
        return (self.parsed[start : start + CHUNK] for start in range(0, self.rows, CHUNK))

    @cached_property
    def parsed(self) -> Floats:
        from ldpjax.io.cells import joined, parse

        return parse(joined(self.cells(CHUNK)), self.delimiter == ";", self.place, str(self))

    @cached_property
    def sample(self) -> list[str]:
        """The first cells, less the missing ones."""
        try:
            cells = strings(next(self.cells(SAMPLE), np.empty(0)))
        except ValueError:  # A column that cannot be read stops the run only if it is chosen.
            return []
        return [cell for cell in cells if fold(cell) not in MISSING]

    @cached_property
    def numeric(self) -> bool:
        return mostly_numbers(self.sample)

    @cached_property
    def integers(self) -> list[int]:
        """The whole numbers in the sample, however they are written."""
        plain = (
            cell for cell in self.sample if re.fullmatch(r"-?\d+([.,]\d*)?(e[-+]?\d+)?", cell, re.I)
        )
        return [int(x) for x in (float(cell.replace(",", ".")) for cell in plain) if x % 1 == 0]

    @cached_property
    def fractional(self) -> bool:
        """Whether it holds measurements rather than ids or labels."""
        return self.numeric and len(self.integers) < sum(map(is_number, self.sample))


class Table:
    """The columns of a file, and notes on how it was read."""

    def __init__(
        self,
        name: str,
        columns: Iterable[Column],
        locate: Locate = lambda row: f"row {row + 1}",
        notes: Iterable[str] = (),
    ) -> None:
        self.name, self.notes, columns = name, list(notes), list(columns)
        indexed = bool(columns) and not columns[0].name and bool(columns[-1].name)
        self.columns = [
            replace(column, file=name, position=i, locate=locate, is_index=indexed and i == 1)
            for i, column in enumerate(columns, 1)
        ]

    def contents(self) -> str:
        """The columns, for a message."""
        if not any(column.name for column in self.columns):
            firsts = (repr(cell[:20]) for c in self.columns[:20] for cell in c.sample[:1])
            return (
                f"it has {len(self.columns)} column(s) and no header, and starts {listing(firsts)}"
            )
        runs = [list(run) for _, run in itertools.groupby(self.columns, lambda c: c.name)]
        return "it has " + listing(
            f"{run[0].position}{f' to {run[-1].position}' * (len(run) > 1)} {run[0].name!r}"
            for run in runs
        )

    def named(self, *names: str) -> list[Column]:
        """The columns whose header is one of the names, in any letter case.

        Failing that, in a nested file, those whose path ends so. Its dots may be typed as slashes.
        """
        ends = tuple("." + fold(name).strip("/").replace("/", ".") for name in names)
        exact = [c for c in self.columns if c.name in names] if len(names) == 1 else []
        return (
            exact
            or [c for c in self.columns if c.name and fold(c.name) in map(fold, names)]
            or [
                c
                for c in self.columns
                if c.name and not c.delimiter and f".{fold(c.name)}".endswith(ends)
            ]
        )

    def matches(self, spec: str) -> list[Column]:
        """The columns with this header, or else the one at this position."""
        at = [column for column in self.columns if str(column.position) == spec.strip()]
        named = self.named(spec)
        if at and named and at != named:
            raise ValueError(f"{spec} is both a position and the header of {named[0]}; rename it")
        return named or at

    def column(self, spec: str, option: str) -> Column:
        """The one column that an option names."""
        found = self.matches(spec)
        if len(found) != 1:
            raise ValueError(
                f"{self.name} has {'several columns' if found else 'no column'} {spec!r}: "
                f"{self.contents()}. Give {option} a header, or a position counted from 1"
            )
        return found[0]
