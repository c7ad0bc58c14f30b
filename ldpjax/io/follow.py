"""A text stream of any length, read as it arrives.

Nothing can be inferred from lines that are still to come, so the format is strict: one number a
line, or a named column of rows that all have as many cells as the first.
"""

from __future__ import annotations

import codecs
import contextlib
import csv
import io
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ldpjax.io.spelling import MISSING, fold, is_number
from ldpjax.io.table import Floats, listing

_BLOCK = 1 << 16
_LONGEST_LINE = 1 << 20


def _arrivals(name: str, stream: Any) -> Iterator[list[str]]:
    """The whole lines that each read completes. A read waits only if nothing has arrived."""
    decoder = codecs.getincrementaldecoder("utf-8-sig")("backslashreplace")
    text, rest = io.IncrementalNewlineDecoder(decoder, translate=True), ""
    while block := stream.read1(_BLOCK):
        *lines, rest = (rest + text.decode(block)).split("\n")
        yield lines
        if len(rest) > _LONGEST_LINE:
            raise ValueError(f"{name} has a line of over {_LONGEST_LINE:,} characters")
    yield (rest + text.decode(b"", final=True)).split("\n")


def _column(name: str, first: str, score: str) -> tuple[Callable[[str], str], bool]:
    """What takes the score's cell from a line, and whether the first line is a header."""
    delimiter = next((mark for mark in "\t;|," if mark in first), None)

    def split(line: str) -> list[str]:
        if delimiter and '"' in line:
            return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        return line.split(delimiter)

    cells = list(map(fold, split(first)))
    positions = [str(i) for i in range(1, len(cells) + 1)]
    found = positions if score in positions else cells
    if found.count(fold(score)) != 1:
        raise ValueError(
            f"{name} has no single column {score!r}: its first line has "
            f"{listing(map(repr, cells))}. Give --score a header, or a position counted from 1"
        )
    index = found.index(fold(score))

    def cell(line: str) -> str:
        row = split(line)
        return row[index] if len(row) == len(cells) else ""

    top = cells[index]
    return cell, found is cells or (top[:1].isalpha() and not is_number(top) and top not in MISSING)


def follow(path: str, score: str | None = None) -> Iterator[Floats]:
    """The scores that have arrived, piece by piece. ``-`` is standard input.

    Args:
        path: A text file or a pipe.
        score: A header or a position counted from 1; without it, each line is one number.
    """
    name, number = "standard input" if path == "-" else path, 0
    cell: Callable[[str], str] | None = None if score else str
    with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
        for lines in _arrivals(name, stream):
            scores: list[float] = []
            for line in lines:
                number += 1
                if not line or line.isspace():
                    continue
                if cell is None:
                    cell, is_header = _column(name, line, score or "")
                    if is_header:
                        continue
                try:
                    value = float(cell(line))
                except ValueError:
                    value = math.nan
                if not math.isfinite(value):
                    yield np.array(scores)  # Outcomes before the bad line are still given.
                    wanted = f"a finite number in column {score!r} of a full row"
                    wanted = wanted if score else "one finite number a line, or --score COL"
                    raise ValueError(
                        f"{name}, line {number}: --follow takes {wanted}; got {line.strip()[:40]!r}"
                    )
                scores.append(value)
            yield np.array(scores)
