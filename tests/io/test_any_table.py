"""Random tables in every format and dialect are read exactly, or refused for a stray row."""

import csv
import gzip
import json
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from scipy.io import savemat

from ldpjax.io import read_scores


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def records(columns):
    return list(zip(*columns.values(), strict=True))


def text(rng, path, columns):
    delimiter = pick(rng, *",;\t| ")
    mark = pick(rng, ".", ",") if delimiter != "," else "."
    rows = [
        [repr(cell).replace(".", mark) if isinstance(cell, float) else cell for cell in row]
        for row in records(columns)
    ]
    rows.insert(rng.integers(len(rows)), [])
    encoding, ending = pick(rng, "utf-8", "utf-8-sig", "utf-16"), pick(rng, "\n", "\r\n", "\r")
    with open(path, "w", encoding=encoding, newline="") as file:
        file.write(pick(rng, "", f"Results of the second run{ending * 2}", f"# seed 3{ending}"))
        quoting = pick(rng, csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
        writer = csv.writer(file, delimiter=delimiter, lineterminator=ending, quoting=quoting)
        writer.writerows([columns, *rows])


def workbook(rng, path, columns):
    with xlsxwriter.Workbook(path) as book:
        sheet, top, left = book.add_worksheet(), *rng.integers(3, size=2).tolist()
        for i, row in enumerate([columns, *records(columns)]):
            sheet.write_row(top + i, left, row)


def json_file(rng, path, columns):
    rows = [dict(zip(columns, row, strict=True)) for row in records(columns)]
    values = pick(rng, rows, [rows], [columns], [{"name": "run", "results": rows}])
    Path(path).write_text("\n".join(map(json.dumps, values)))


def hdf5(rng, path, columns):
    with h5py.File(path, "w") as file:
        file.require_group(pick(rng, "/", "run/test")).update(columns)


def matlab(rng, path, columns):
    arrays = {name: np.array(cells, pick(rng, None, object)) for name, cells in columns.items()}
    savemat(path, pick(rng, arrays, {"run": arrays}), appendmat=False)


def numpy_file(rng, path, columns):
    with open(path, "wb") as file:
        if rng.random() < 0.5:
            np.savez(file, **columns)
        else:
            np.save(file, np.rec.fromarrays(list(columns.values()), names=list(columns)))


def parquet(rng, path, columns):
    pq.write_table(pa.table(columns), path, row_group_size=int(rng.integers(5, 500)))


def save(rng, path, columns):
    names = list(columns)
    write = pick(rng, text, text, text, workbook, json_file, hdf5, matlab, numpy_file, parquet)
    write(rng, path, {names[i]: columns[names[i]] for i in rng.permutation(len(names))})
    if rng.random() < 0.2:
        Path(path).write_bytes(gzip.compress(Path(path).read_bytes()))
    return path


@pytest.mark.parametrize("seed", range(200))
def test_any_table(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(30, 400))
    truth = rng.permutation(size) < size // 3
    scores = (rng.normal(truth) * pick(rng, 0.01, 1, 5000)).round(rng.integers(4, 9))
    h0, h1 = pick(rng, (0, 1), (False, True), ("spoof", "bonafide"), ("nontarget", "target"))
    trials = rng.permutation(size).tolist()
    ids = pick(
        rng,
        {"trial": [f"T_{i:04}" for i in trials]},
        {"model": [f"m{i // 12}" for i in trials], "probe": [f"p{i % 12}" for i in trials]},
    )
    table = {**ids, pick(rng, "score", "output"): scores.tolist()}
    key = {**ids, "label": [h1 if positive else h0 for positive in truth]}
    layout, stray = pick(rng, "table", "key", "classes"), rng.random() < 0.3

    def rows(columns, chosen, extra=False):
        kept = {name: [cells[i] for i in chosen] for name, cells in columns.items()}
        caption, value = pick(rng, ("Mean", scores.mean()), ("n", size), ("Gesamt", 1), ("", 0.5))
        at = pick(rng, 0, len(chosen))
        for name, cells in kept.items() if extra else ():
            cells.insert(at, caption if name in ids else h0 if name == "label" else float(value))
        return kept

    if layout == "classes":
        files = [save(rng, f"h{h}", rows(table, np.flatnonzero(truth == h), stray)) for h in (0, 1)]
        options = {}
    else:
        whole = table if layout == "key" else table | key
        files, options = [save(rng, "t", rows(whole, range(size), stray))], {"h1": h1}
        if layout == "key":
            options["labels"] = save(rng, "key", rows(key, rng.permutation(size)))
    try:
        read = read_scores(*files, **options)
    except ValueError as error:
        if not stray:
            raise
        assert "line" in str(error) or "row" in str(error)
    else:
        np.testing.assert_array_equal(read.scores0, scores[~truth])
        np.testing.assert_array_equal(read.scores1, scores[truth])
