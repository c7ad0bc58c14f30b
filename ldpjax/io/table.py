"""What every format is reduced to: named columns that are read a chunk at a time.

All columns cut their rows at the same places, so scores and labels can be walked together, from
different files, without either being held whole.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

CHUNK = 1 << 18
MISSING = frozenset({"", "na", "nan", "-nan", "n/a", "#n/a", "<na>", "null", "none"})

Floats = NDArray[np.float64]
Coded = tuple[list[str], NDArray[Any]]
"""A chunk as its distinct values, and the index of each row's value among them."""


def fold(text: object) -> str:
    """Text without the differences that people do not mean: case, spacing, Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def listing(items: Iterable[object], limit: int = 20) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:limit]) + (f", … ({len(texts):,} in all)" if texts[limit:] else "")


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a file.

    Attributes:
        name: Its header; empty if it has none. The columns of a matrix share its name.
        rows: Its length.
        numeric: Whether it seems to hold numbers.
        numbers: Reads it as floats, NaN where a value is missing.
        coded: Reads it as text, empty where a value is missing.
        matrix: Whether it is part of a matrix.
    """

    name: str
    rows: int
    numeric: bool
    numbers: Callable[[], Iterator[Floats]]
    coded: Callable[[], Iterator[Coded]]
    matrix: bool = False


@dataclass(frozen=True)
class Table:
    """The columns of a file; ``locate`` says where a row, counted from 0, stands in it."""

    name: str
    columns: Sequence[Column]
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    notes: Sequence[str] = ()

    def place(self, row: int) -> str:
        return f"{self.name}, {self.locate(row)}"

    def title(self, column: Column) -> str:
        """The column as a message names it."""
        position = f"column {self.columns.index(column) + 1}"
        return f"{position} ({column.name})" if column.name else position

    def contents(self) -> str:
        """The columns, for a message."""
        if not any(column.name for column in self.columns):
            return f"it has {len(self.columns)} column(s) and no header"
        return "it has " + listing(f"{i} {c.name!r}" for i, c in enumerate(self.columns, 1))

    def named(self, *names: str) -> list[Column]:
        """The columns whose header is one of the names, in any letter case."""
        exact = [c for c in self.columns if c.name in names] if len(names) == 1 else []
        return exact or [c for c in self.columns if c.name and fold(c.name) in map(fold, names)]

    def matches(self, spec: str) -> list[Column]:
        """The columns with this header, or else the one at this position."""
        at = [c for i, c in enumerate(self.columns, 1) if str(i) == spec.strip()]
        named = self.named(spec)
        if at and named and at != named:
            raise ValueError(
                f"{self.name}: {spec} is both a position and the header of "
                f"{self.title(named[0])}; rename that column"
            )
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
