"""Binary formats, the memory that they need, and CSV output."""

import csv
import gzip
import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import xlsxwriter
from scipy.io import savemat

from ldpjax import Status
from ldpjax.io import read_scores, write_csv

SCORES, LABELS = np.array([0.5, -1.25, 3.0, 8.0]), np.array([0, 1, 1, 0])
WORDS = np.array(["no", "yes", "yes", "no"])
ROWS = list(zip(SCORES.tolist(), WORDS.tolist(), strict=True))


def save_hdf5_mat(path, **variables):
    """As MATLAB 7.3 does: transposed, with cells as references and text as numbers."""

    def put(name, value):
        kind, empty = "double", np.size(value) == 0
        if isinstance(value, list):
            kind, value = "cell", [put(f"#refs#/{name}{i}", x).ref for i, x in enumerate(value)]
        elif isinstance(value, str):
            kind, value = "char", np.frombuffer(value.encode("utf-16-le"), "<u2")
        data = np.array([0, 1], np.uint64) if empty else np.atleast_2d(value).T
        node = file.create_dataset(
            name, data=data, dtype=h5py.ref_dtype if kind == "cell" else None
        )
        node.attrs.update({"MATLAB_class": np.bytes_(kind), "MATLAB_empty": int(empty)})
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def save_hdf5(path):
    with h5py.File(path, "w") as file:
        file["run/s"], file["run/y"], file["seed"] = SCORES, WORDS.tolist(), 3


def save_workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)


def save_json(path, *values):
    Path(path).write_text("\n".join(map(json.dumps, values)))


def save_gzipped_npy(path):
    with gzip.open(path, "wb") as file:
        np.save(file, np.asfortranarray(np.c_[SCORES, LABELS]))


WRITERS = {
    "records.npy": lambda p: np.save(p, np.rec.fromarrays([SCORES, WORDS.astype("S")])),
    "big-endian.npy": lambda p: np.save(p, np.c_[SCORES, LABELS].astype(">f4")),
    "a.npy.gz": save_gzipped_npy,
    "a.npz": lambda p: np.savez_compressed(p, seed=3, s=SCORES[:, None], y=LABELS > 0, o=[{}, 1]),
    "a.mat": lambda p: savemat(p, {"s": SCORES, "y": WORDS}),
    "struct.mat": lambda p: savemat(p, {"run": {"s": SCORES, "y": WORDS.astype(object)}}),
    "cells.mat": lambda p: savemat(p, {"c": np.array(ROWS, object)}),
    "headed.mat": lambda p: savemat(p, {"c": np.array([("s", "y"), *ROWS], object)}),
    "structs.mat": lambda p: savemat(p, {"r": np.array(ROWS, [("s", object), ("y", object)])}),
    "hdf5.mat": lambda p: save_hdf5_mat(p, s=SCORES, y=LABELS),
    "hdf5 cells.mat": lambda p: save_hdf5_mat(p, s=SCORES.tolist(), y=WORDS.tolist()),
    "a.h5": save_hdf5,
    "a.xlsx": lambda p: save_workbook(
        p, about=[["Run A"]], data=[["Title"], [], ["s", "y"], *ROWS]
    ),
    "rows.json": lambda p: save_json(p, ROWS),
    "columns.json": lambda p: save_json(p, {"n": 4, "s": SCORES.tolist(), "y": WORDS.tolist()}),
    "records.json": lambda p: save_json(p, {"trials": [{"s": s, "y": y} for s, y in ROWS]}),
    "a.jsonl": lambda p: save_json(p, *({"out": {"s": str(s)}, "y": y == "yes"} for s, y in ROWS)),
    "a.parquet": lambda p: pq.write_table(pa.table({"s": SCORES, "y": LABELS > 0}), p),
    "text.parquet": lambda p: pq.write_table(
        pa.table({"s": SCORES.astype(str), "y": pa.array(WORDS).dictionary_encode()}), p
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats_agree_and_damage_is_named(name):
    WRITERS[name](name)
    read = read_scores(name, score=1, label=2)
    assert (read.scores0.tolist(), read.scores1.tolist()) == ([0.5, 8], [-1.25, 3])
    os.truncate(name, os.path.getsize(name) - 21)
    with pytest.raises(ValueError, match=name):
        read_scores(name, score=1, label=2)


def test_arrays_by_name():
    np.savez("a.npz", h0=SCORES, h1=SCORES[:2], logits=np.c_[SCORES, 3 * SCORES], y=LABELS)
    read = read_scores("a.npz", h0="h0", h1="h1")
    assert (read.scores0.tolist(), read.scores1.tolist()) == (SCORES.tolist(), [0.5, -1.25])
    assert read_scores("a.npz", score="logits", label="y").scores1.tolist() == [-2.5, 6]
    with pytest.raises(ValueError, match=r"has 2 scores, but .* 4 rows"):
        read_scores("a.npz", score="h1", label="y")


class Marker:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_nothing_is_unpickled():
    objects = np.array([Marker(), Marker()])
    np.save("a.npy", objects)
    np.savez("a.npz", s=objects)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(ValueError, match="never unpickled"):
            read_scores(name, name)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((2, 20000)), r"shape \(2, 20000\)"),
        (np.ones(3, complex), "not real numbers"),
        (np.ones(0), "holds no rows"),
        (np.array([1, np.nan]), "a.npy, row 2: the score is missing"),
    ],
)
def test_bad_arrays(array, message):
    np.save("a.npy", array)
    with pytest.raises(ValueError, match=message):
        read_scores("a.npy", "a.npy")


def test_appended_arrays_are_refused():
    with open("a.npy", "wb") as file:
        np.save(file, SCORES)
        np.save(file, SCORES)
    Path("a.gz").write_bytes(gzip.compress(Path("a.npy").read_bytes()))
    for name in ("a.npy", "a.gz"):
        with pytest.raises(ValueError, match="more bytes after its first array"):
            read_scores(name)


def test_matlab_versions_agree_on_names_and_empty_arrays():
    groups = ["north", "", "", "süd"]
    save_hdf5_mat("new.mat", s=SCORES, y=LABELS, g=groups, e=np.empty(0))
    savemat("old.mat", {"s": SCORES, "y": LABELS, "g": np.array(groups, object), "e": np.empty(0)})
    for name in ("old.mat", "new.mat"):
        read = read_scores(name, score="s", group="g")
        assert (read.groups0.tolist(), read.groups1) == (["north", "süd"], None)
        with pytest.raises(ValueError, match="no scores are left for e"):
            read_scores(name, h0="s", h1="e")


def test_a_matlab_object_stops_the_run_only_if_it_may_be_needed():
    save_hdf5_mat("a.mat", s=SCORES, truth=np.arange(6))
    with h5py.File("a.mat", "a") as file:
        file["truth"].attrs["MATLAB_class"] = np.bytes_("categorical")
    assert read_scores("a.mat", "a.mat").scores0.tolist() == SCORES.tolist()
    with pytest.raises(ValueError, match="truth is a MATLAB object"):
        read_scores("a.mat", label="truth")
    with pytest.raises(ValueError, match="--h1 none"):
        read_scores("a.mat")


def test_parquet_columns_of_one_name_are_told_apart():
    pq.write_table(pa.table([SCORES * 0, LABELS, SCORES], ["s", "y", "s"]), "a.parquet")
    assert read_scores("a.parquet", score=3).scores0.tolist() == [0.5, 8]


def test_sheets_are_named_where_several_hold_scores():
    save_workbook("a.xlsx", noise=[[0.5], [8]], signal=[[-1.25], [3]])
    with pytest.raises(ValueError, match=r"'noise', 'signal'; name one as a.xlsx:SHEET"):
        read_scores("a.xlsx")
    read = read_scores("a.xlsx:noise", "a.xlsx:Signal")
    assert (read.scores0.tolist(), read.scores1.tolist()) == ([0.5, 8], [-1.25, 3])


def test_parts_of_a_json_file_are_lined_up_by_their_ids():
    scores = {f"u{i}": score for i, (score, _) in enumerate(ROWS)}
    labels = {f"u{i}": ROWS[i][1] for i in (1, 0, 3, 2)}
    save_json("maps.json", {"score": scores, "label": labels})
    records = {
        "run": [{"id": i, "score": score} for i, score in scores.items()],
        "key": [{"id": i, "label": label} for i, label in labels.items()],
    }
    save_json("lists.json", records)
    save_json("scores.json", scores)
    save_json("key.json", labels)
    for read in (
        read_scores("maps.json"),
        read_scores("lists.json", score="run.score", label="key/label"),
        read_scores("scores.json", labels="key.json"),
    ):
        assert (read.scores0.tolist(), read.scores1.tolist()) == ([0.5, 8], [-1.25, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"score": 1.5}\n\n{"mean": 1.5}\n', "line 3: the score is missing"),
        ('{"score": 1.5}\n{"score": 2.5\n', "cannot be read as JSON.*line 3"),
        ('{"u1": 0.5, "u2": 1, "u1": 2}', "'u1' is repeated"),
        ("[0.5, [1, 2], 3]", "one value in each row"),
        ("[" * 100_000, "cannot be read as JSON"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_json(text, message):
    Path("a.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_scores("a.json", score=1)


def test_chunks_line_up_across_formats_and_memory_holds_one_copy():
    scores = np.arange(3_000_000, dtype=float)
    labels = scores % 3 == 0
    pq.write_table(pa.table({"s": scores}), "s.parquet", row_group_size=100_001)
    np.save("y.npy", labels)
    tracemalloc.start()
    read = read_scores("s.parquet", labels="y.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(read.scores0, scores[~labels])
    np.testing.assert_array_equal(read.scores1, scores[labels])
    assert peak < 1.5 * scores.nbytes


def test_a_format_loads_only_its_own_reader():
    np.save("a.npy", SCORES)
    np.savetxt("a.txt", SCORES)
    code = """
import sys
from ldpjax.io import read_scores
for name in "a.npy", "a.txt":
    read_scores(name, name)
    print(*sorted({"jax", "pandas", "pyarrow", "scipy", "h5py"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\npyarrow\n"


def test_csv_keeps_text_as_text_and_numbers_whole():
    groups = ["=1+1", "@x", 'a,"b"\rc', "-"]
    status = np.array([Status.OK, Status.HEAVY_TAIL] * 2, object)
    log_p = [-1004.719889123456, -0.1, -np.inf, -2.0]
    write_csv(xr.Dataset({"+p": ("g", log_p), "status": ("g", status)}, {"g": groups}), "a.csv")
    with open("a.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["g", "'+p", "status"]
    assert [row[0] for row in rows] == ["'=1+1", "'@x", 'a,"b"\rc', "'-"]
    assert [float(row[1]) for row in rows] == log_p
    assert rows[1][2] == "HEAVY_TAIL"
    write_csv(xr.Dataset({"x": 1.5}), "a.csv")
    assert Path("a.csv").read_text().split() == ["x", "1.5"]
    assert os.listdir() == ["a.csv"]
