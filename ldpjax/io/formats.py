"""Opening a file by what it holds, not by what it is called."""

from __future__ import annotations

import gzip
import io
import sys
import zlib
from collections.abc import Collection
from pathlib import Path

from ldpjax.io import arrays
from ldpjax.io.table import Table


def open_table(path: str, headers: Collection[str], single: bool) -> Table:
    """Open a file, or standard input for ``-``.

    ``headers`` are names that the header may hold, and ``single`` says that one column would do.
    Both only settle what a text file leaves open.
    """
    name = "standard input" if path == "-" else path
    source: Path | bytes = Path(path)
    if path == "-":
        source = sys.stdin.buffer.read()
    elif not Path(path).is_file():  # A pipe can be read only once.
        try:
            source = Path(path).read_bytes()
        except OSError as error:
            raise type(error)(f"cannot read {name}: {error.strerror}") from None
    if _start(source).startswith(b"\x1f\x8b"):
        try:
            source = gzip.decompress(_whole(source))
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{name} is a damaged gzip file: {error}") from None
    start = _start(source)
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    if start.startswith(b"\x93NUMPY"):
        table = arrays.read_npy(name, file)
    elif start.startswith(b"PK\x03\x04"):
        table = arrays.read_npz(name, file)
    elif start.startswith((b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT")):
        table = arrays.read_mat(name, file, hdf5=start.startswith(b"MATLAB 7"))
    elif start.startswith(b"PAR1") and b"\x15" in start:
        from ldpjax.io.arrow import read_parquet

        table = read_parquet(name, file)
    else:
        from ldpjax.io.text import read_text

        table = read_text(name, _whole(source), headers, single)
    if not any(column.rows for column in table.columns):
        raise ValueError(f"{name} holds no rows")
    return table


def _start(source: Path | bytes) -> bytes:
    if isinstance(source, bytes):
        return source[:16]
    with source.open("rb") as file:
        return file.read(16)


def _whole(source: Path | bytes) -> bytes:
    return source if isinstance(source, bytes) else source.read_bytes()
