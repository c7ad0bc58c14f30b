"""Delimited and space-aligned text, parsed by Arrow once the layout is known."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from ldpjax.io.cells import cutter
from ldpjax.io.layout import COMMENT, find_layout, is_blank
from ldpjax.io.table import SAMPLE, Column, Locate, Table
from ldpjax.io.trees import JSON, read_json

MAX_LINE = 100_000
_ONE_A_LINE = "write one observation a line"


def read_text(
    name: str, text: str, known: Collection[str], single: bool, delimiters: str = "\t;|, "
) -> Table:
    if "\0" in text[:4096] or text.startswith("\\x80"):
        raise ValueError(
            f"{name} is not text, JSON, Parquet, HDF5, a workbook, .npy, .npz or .mat; "
            "save it as one"
        )
    if JSON.match(text):
        return read_json(name, text)
    opening = text[: 1 << 20]
    count = SAMPLE + re.findall(r"\A(?:#.*\n|\n)*", opening)[0].count("\n")
    sample = opening.split("\n", count)
    whole = len(opening) == len(text) and len(sample) <= count
    lines = sample if whole else sample[:-1] or sample
    if max(map(len, lines)) > MAX_LINE:
        raise ValueError(f"{name} has a line of over {MAX_LINE:,} characters; {_ONE_A_LINE}")
    layout = find_layout(name, lines, known, single, delimiters)
    delimiter, width = layout.delimiter, len(layout.headers)
    body = _tidy(text[sum(len(line) + 1 for line in sample[: layout.start]) :], delimiter, width)
    del text
    if not body or body.isspace():
        raise ValueError(f"{name} holds no rows")

    def records() -> Iterator[tuple[int, list[str]]]:
        """Each row with its line. Arrow counts no lines, so this slow walk serves messages."""
        reader = csv.reader(io.TextIOWrapper(io.BytesIO(body), "utf-8"), delimiter=delimiter)
        line = layout.start + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = layout.start + reader.line_num + 1
        except csv.Error:
            raise ValueError(f"{name}, line {line}: a quotation mark is never closed") from None

    def locate(row: int) -> str:
        return f"line {next(itertools.islice(records(), row, None))[0]}"

    def place(row: int) -> str:
        return f"{name}, {locate(row)}"

    keys = [str(j) for j in range(width)]
    try:
        cells = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=keys, block_size=1 << 24, use_threads=False),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "skip" if is_blank(row.text) else "error",
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        for line, row in records():
            if len(row) != width:
                raise ValueError(
                    f"{name}, line {line}: {len(row)} cell(s) where other rows have {width}: "
                    f"{delimiter.join(row)[:60]!r}. Correct or delete the line"
                ) from None
        raise ValueError(f"{name} cannot be read as a table: {error}") from None
    cells = _without_blank_rows(cells)
    if b'"' in body:
        _refuse_swallowed_rows(cells, delimiter, place)
    if len(cells) == 1 and width > 1 and not any(layout.headers):
        raise ValueError(f"{place(0)} is the only row; {_ONE_A_LINE}")
    *before, footer = body[-1000:].strip().split(b"\n\n")
    apart = footer.strip().count(b"\n") + 1 if len(before) == 1 else 0
    columns = [
        Column(header, len(column), cutter(column), delimiter=delimiter, apart=apart * (apart <= 5))
        for header, column in zip(layout.headers, cells.columns, strict=True)
    ]
    return Table(name, columns, locate, layout.notes)


def _tidy(text: str, delimiter: str, width: int) -> bytes:
    """Empty the comments and close up the alignment, leaving each line where it is."""
    if "#" in text:
        text = re.sub(COMMENT.pattern + ".*", "", text, flags=re.MULTILINE)
    if width == 1 and '""' in text:  # How pandas writes a missing value in a lone column.
        text = re.sub('^""$', "NA", text, flags=re.MULTILINE)
    if delimiter == " ":
        text = text.replace("\t", " ").replace("\xa0", " ")
        while "  " in text:
            text = text.replace("  ", " ")
        text = text.replace(" \n", "\n").replace("\n ", "\n").strip(" ")
    elif '"' in text:
        text = text.replace(f'{delimiter} "', f'{delimiter}"')
    return text.encode()


def _without_blank_rows(cells: pa.Table) -> pa.Table:
    blank = np.ones(len(cells), bool)
    for column in cells.columns:
        lengths = pc.binary_length(pc.utf8_trim_whitespace(column))
        blank &= np.from_dlpack(lengths.combine_chunks()) == 0
        if not blank.any():
            return cells
    return cells.filter(~blank)


def _refuse_swallowed_rows(cells: pa.Table, delimiter: str, place: Locate) -> None:
    """A stray quotation mark makes one cell of the rows that follow it."""
    row = f"\n([^\n{delimiter}]*[{delimiter}]){{{min(cells.num_columns - 1, 999)}}}"
    for column in cells.columns:
        if (at := pc.index(pc.match_substring_regex(column, row), True).as_py()) >= 0:
            raise ValueError(f"{place(at)}: a quotation mark is not closed, and hides other rows")
