"""Opening a file by what it holds, not by what it is called."""

from __future__ import annotations

import csv
import gzip
import io
import json
import os
import sys
import zipfile
from collections.abc import Collection
from pathlib import Path

from ldpjax.io import arrays, trees
from ldpjax.io.spelling import fold
from ldpjax.io.table import SAMPLE, Table, listing


def split_sheet(path: str) -> tuple[str, str | None]:
    """The file and the sheet of ``book.xlsx:SHEET``."""
    file, _, sheet = path.rpartition(":")
    return (file, sheet) if os.path.isfile(file) and not os.path.exists(path) else (path, None)


def open_table(path: str, headers: Collection[str], single: bool) -> Table:
    """Open a file, or standard input for ``-``.

    ``headers`` are names that the header may hold, and ``single`` says that one column would do.
    Both only settle what a text file leaves open.
    """
    name = "standard input" if path == "-" else path
    path, sheet = split_sheet(path)
    file: arrays.File = Path(path)
    if path == "-":
        file = io.BytesIO(sys.stdin.buffer.read())
    elif not Path(path).is_file():  # A pipe can be read only once.
        try:
            file = io.BytesIO(Path(path).read_bytes())
        except OSError as error:
            raise type(error)(f"cannot read {name}: {error.strerror}") from None
    if _bytes(file, 2) == b"\x1f\x8b":
        with arrays.reading(name, "a gzip file"):
            file = io.BytesIO(gzip.decompress(_bytes(file)))
    start, archive = _bytes(file, 16), False
    if zipped := start.startswith(b"PK\x03\x04"):
        with arrays.reading(name, "a workbook or a NumPy archive"), zipfile.ZipFile(file) as parts:
            archive = any(part.endswith(".npy") for part in parts.namelist())
        if isinstance(file, io.BytesIO):
            file.seek(0)
    if (zipped and not archive) or start.startswith(b"\xd0\xcf\x11\xe0"):
        table = _read_workbook(name, file, sheet, headers)
    elif sheet is not None:
        raise ValueError(f"{path} is not a workbook, so it has no sheet {sheet!r}")
    elif archive:
        table = arrays.read_npz(name, file)
    elif start.startswith(b"\x93NUMPY"):
        table = arrays.read_npy(name, file)
    elif start.startswith(b"MATLAB 5.0 MAT"):
        table = trees.read_mat(name, file)
    elif start.startswith((b"\x89HDF", b"MATLAB 7.3 MAT")):
        table = trees.read_hdf5(name, file, matlab=start.startswith(b"MATLAB"))
    elif start.startswith(b"PAR1") and b"\x15" in start:
        from ldpjax.io.parquet import read_parquet

        table = read_parquet(name, file)
    else:
        from ldpjax.io.text import read_text

        table = read_text(name, _decode(_bytes(file)), headers, single)
    if not any(column.rows for column in table.columns):
        raise ValueError(f"{name} holds no rows")
    return table


def _bytes(file: arrays.File, count: int | None = None) -> bytes:
    if isinstance(file, io.BytesIO):
        return file.getvalue()[:count]
    with file.open("rb") as stream:
        return stream.read(count)


def _decode(data: bytes) -> str:
    # Bytes that are not Unicode stay visible and distinct; they cannot be part of a number.
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "backslashreplace").read()


def _read_workbook(
    name: str, file: arrays.File, sheet: str | None, known: Collection[str]
) -> Table:
    """A sheet is read as the text that it would be saved as, so it may have titles and footers."""
    from python_calamine import CalamineWorkbook

    from ldpjax.io.text import read_text

    with arrays.reading(name, "a workbook"):
        book = CalamineWorkbook.from_filelike(io.BytesIO(_bytes(file)))
        sheets = {
            title: book.get_sheet_by_name(title, load_merged_cells=False).to_python(False)
            for title in book.sheet_names
            if sheet is None or fold(title) == fold(sheet)
        }
    tops = {title: {c for row in rows[:SAMPLE] for c in row} for title, rows in sheets.items()}
    found = [title for title, cells in tops.items() if float in map(type, cells)] or list(sheets)
    found = [t for t in found if {*map(fold, tops[t])} & {*map(fold, known)}] or found
    if len(found) != 1:
        raise ValueError(
            f"{name} has the sheets {listing(map(repr, book.sheet_names))}; "
            f"name one as {split_sheet(name)[0]}:SHEET, wherever a file is asked for"
        )
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        [" ".join(c.split()) if isinstance(c, str) else str(c).removesuffix(".0") for c in row]
        for row in sheets[found[0]]
    )
    table = read_text(name, text.getvalue(), known, single=False, delimiters="\t")
    table.notes += [f"Of the sheets of {name}, only {found[0]!r} was read."] * (len(sheets) > 1)
    return table
