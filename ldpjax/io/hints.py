"""Unused columns that look like subjects, as the options that would name them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ldpjax.io.choice import ROW_HEADER, SUBJECT_HEADER
from ldpjax.io.spelling import fold
from ldpjax.io.table import CHUNK, Column, Table, encode, strings

_MAX_SEARCHED = 30
_FEW = 10


class _Hint(NamedTuple):
    """A column that may hold subjects. It ranks by its header, then its runs, then its ids."""

    named_so: bool
    in_runs: bool
    distinct: int
    spec: str
    column: Column
    members: set[str]


def subject_hints(tables: Sequence[Table], used: Collection[Column]) -> list[str]:
    """The options, best first, judged by the first chunk. A second table is the key file."""
    found = []
    for table, prefix in zip(tables, ("", "key:"), strict=False):
        for column in table.columns[:_MAX_SEARCHED]:
            if column in used or not column.sample or column.fractional:
                continue
            values, codes = encode(next(column.cells(CHUNK)))
            name, share = fold(column.name), len(codes) / column.rows
            named_so = bool(SUBJECT_HEADER.search(name))
            in_runs = bool(np.count_nonzero(np.diff(codes)) < 2 * len(values))
            # The rest of a long file holds more ids if they come in runs, and else more repeats.
            many = len(values) >= _FEW * (share if in_runs else 1)
            repeats = len(codes) - len(values) >= max(1, share * len(codes) / 2)
            counter = ROW_HEADER.fullmatch(name) and name != "id"
            if len(values) > 1 and repeats and (named_so or (many and not counter)):
                plain = table.named(column.name) == [column] and not re.search(r",|^\d*$", name)
                spec = prefix + (column.name if plain else str(column.position))
                members = set(strings(values[:1000]))
                found.append(_Hint(named_so, in_runs, len(values), spec, column, members))
    found.sort(key=lambda hint: hint[:3], reverse=True)
    specs = [hint.spec for hint in found]
    if len(found) > 1:
        # Two like columns that draw on the same ids are the two sides of a comparison.
        a, b = sorted(found[:2], key=lambda hint: hint.column.position)
        alike = a.column.file == b.column.file and a.named_so == b.named_so
        if alike and 2 * len(a.members & b.members) > max(len(a.members), len(b.members)):
            specs.insert(0, f"{a.spec},{b.spec}")
    return [f"--subject {shlex.quote(spec)}" for spec in specs]
