"""Where the table starts in a text file, and what separates its cells.

The first lines decide. A delimiter is judged by the table that it gives: most rows of one width,
with a column of numbers. The sniffers of DuckDB and pandas pass over first rows that do not fit
their guess, which loses scores (docs/files.md), so here a line is skipped only if it is no row.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from ldpjax.io.spelling import MISSING, fold, is_number, mostly_numbers

COMMENT = re.compile(r"^#+(?: |$)", re.MULTILINE)
# A comma that cannot stand between two numbers.
_INNER_COMMA = re.compile(r"^[-−]0,|^[-+−]?,|,0\d|\de", re.IGNORECASE)
_DAMAGED = re.compile(r"^\W*\d\S*( \w{1,2})?$|^#[A-Z/0]+[!?]$|^\W{1,2}$")
_HOLDS_SCORE = re.compile(r"(^|[\s,;|])[-+−]?\d*[.,]\d+($|[\s,;|])")


class Layout(NamedTuple):
    """``start`` is the first line below the header, counted from 0."""

    delimiter: str
    start: int
    headers: list[str]
    notes: list[str]


class _Line(NamedTuple):
    number: int
    cells: list[str]
    comment: bool


def is_blank(line: str) -> bool:
    return not re.search(r'[^\s,;|"]', line)


def find_layout(
    name: str, lines: Sequence[str], known: Collection[str], single: bool, delimiters: str
) -> Layout:
    """Choose the delimiter that gives the best table. ``known`` holds likely headers."""
    names = {fold(header) for header in known}
    tables = [_arrange(name, lines, delimiter, names) for delimiter in delimiters]
    _, layout = max(tables, key=lambda table: table[0])
    if single and layout.delimiter == "," and not any(layout.headers):
        body = [line.strip() for line in lines[layout.start :] if "," in line]
        if all(map(is_number, body)):
            column = tables[0][1]
            if column.headers[0] or any(map(_INNER_COMMA.search, body)):
                return column
            raise ValueError(
                f"{name}, line {layout.start + 1}: {body[0]!r} may be one number or two columns; "
                "write decimal points, or give two columns a header"
            )
    return layout


def _arrange(
    name: str, text: Sequence[str], delimiter: str, names: set[str]
) -> tuple[tuple[int, ...], Layout]:
    """The table under one delimiter, and its merit."""
    lines = [
        _Line(i, _split(COMMENT.sub("", line), delimiter), bool(COMMENT.match(line)))
        for i, line in enumerate(text)
        if not is_blank(line)
    ]
    rows = [line.cells for line in lines if not line.comment]
    if not rows:
        raise ValueError(f"{name} holds no rows")
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    filled = [[cell for cell in column if fold(cell) not in MISSING] for column in columns]
    numeric = list(map(mostly_numbers, filled))
    used = [j for j, cells in enumerate(filled) if cells]

    def fits(line: _Line) -> bool:
        return len(line.cells) > max(used, default=0) and not any(line.cells[width:])

    def is_header(line: _Line) -> bool:
        cells = [cell for cell, number in zip(line.cells, numeric, strict=False) if number]
        if line.cells == ["", *map(str, range(width - 1))]:  # pandas, for unnamed columns
            return True
        for cell, column, number in zip(line.cells, filled, numeric, strict=False):
            if not number and column.count(cell) > 1 and fold(cell) not in names:
                return False  # A label, in a row whose score is damaged.
        return fits(line) and sum(map(_is_word, cells)) > sum(map(is_number, cells))

    def is_row(line: _Line) -> bool:
        if len(line.cells) != width:
            return all(is_number(cell) for cell in line.cells if cell) or (
                fits(line) and not is_header(line)
            )
        padded_title = width > 2 and _is_word(line.cells[0]) and not any(line.cells[1:])
        return not (is_header(line) or padded_title or (any(numeric) and is_title(line)))

    def is_title(line: _Line) -> bool:
        return " " in line.cells[0] and not any(line.cells[1:]) and _is_word(line.cells[0])

    first = next((i for i, x in enumerate(lines) if not x.comment and is_row(x)), len(lines))
    # Lines such as "rows,100" look like data, so only a header that we expect can stand below them.
    seen = Counter(fold(cell) for line in lines for cell in line.cells)
    expected = [
        line
        for line in [*lines[:first], *takewhile(lambda x: _is_word(x.cells[0]), lines[first:30])]
        if any(seen[cell] == 1 for cell in names.intersection(map(fold, line.cells)))
        and (is_header(line) or not any(numeric))
    ]
    others = [x for x in lines[:first] if is_header(x) and not x.comment and not is_title(x)]
    header = next(iter(expected + others), None)
    if header is None and not any(numeric) and len(rows) > 2 and first == 0:
        # A column of labels has a header if its first cell is the only one of its kind.
        kinds = Counter(map(fold, columns[-1]))
        header = lines[0] if kinds[fold(columns[-1][0])] == 1 and len(kinds) > 2 else None
    if header:
        start = header.number + 1
    else:  # Without a header to end them, titles stop at a line that may hold a score or names.
        doubtful = (
            line.number
            for line in lines[:first]
            if not line.comment
            and (_HOLDS_SCORE.search(text[line.number]) or (delimiter == "," and line.cells[1:]))
            and (len(line.cells) != width or width == 1)
        )
        start = next(doubtful, lines[first].number if lines[first:] else len(text))
    headers = [*(header.cells if header else []), *[""] * width][:width]
    notes = [
        f"Line {line.number + 1} of {name} was taken for a title: {text[line.number][:60]!r}."
        for line in lines
        if line.number < start - bool(header)
        and not line.comment
        and any(map(is_number, line.cells))
    ]
    body = [line.cells for line in lines if line.number >= start and not line.comment]
    counted = body[:1] == [list(map(str, range(width)))]
    if counted and not header and body[1:] and not any(row[0].isdigit() for row in body[1:]):
        notes.append(f"Line {start + 1} of {name} was read as data; delete it if it is a header.")
    regular = sum(len(row) == width for row in body) + bool(header)
    commas = [cell for row in body for cell in row if "," in cell and is_number(cell)]
    inner = any(_INNER_COMMA.search(cell) or "." in cell for cell in commas)
    merit = (any(numeric), width > 1, regular, all(numeric), inner)
    return merit, Layout(delimiter, start, headers, notes)


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = " ".join(line.split())
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells] or [""]


def _is_word(cell: str) -> bool:
    """Text that is neither a missing value nor a number, even a damaged one."""
    return fold(cell) not in MISSING and not is_number(cell) and not _DAMAGED.search(cell)
