"""Findings as plain text."""

from __future__ import annotations

import textwrap

from ldpjax.report import tables, wording
from ldpjax.report.headline import headline
from ldpjax.report.numbers import Findings

_WIDTH = 100


def printable(text: str) -> str:
    """Labels come from users' files, and must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _table(table: tables.Listing) -> str:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  " + "  ".join(map(str.ljust, row, widths)) for row in rows)
    return "\n".join([table.title, *(line.rstrip() for line in lines)])


def _list(title: str, items: list[str]) -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, "  - ", "    ", break_on_hyphens=False)
    return "\n".join([title, *(wrapper.fill(printable(item)) for item in items)])


def _paragraph(text: str) -> str:
    return textwrap.fill(text, _WIDTH, break_on_hyphens=False)


def as_text(found: Findings) -> str:
    parts = list(map(_paragraph, headline(found)))
    if readings := wording.other_readings(found):
        parts.append(_list(wording.READINGS_TITLE, readings))
    if steps := wording.next_steps(found):
        parts.append(_list("Next steps", steps))
    parts += [*map(_table, tables.tables(found)), *map(_paragraph, wording.remarks(found))]
    return "\n\n".join([*parts, _list("Assumptions", found["assumptions"])])
