"""Binary formats, the memory that they need, and CSV output."""

import csv
import gzip
import os
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from scipy.io import savemat

from ldpjax import Status
from ldpjax.io import read_scores, write_csv

SCORES, LABELS = np.array([0.5, -1.25, 3.0, 8.0]), np.array([0, 1, 1, 0])
WORDS = np.array(["no", "yes", "yes", "no"])


def save_hdf5_mat(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["s"], file["y"] = SCORES[None], LABELS[None]
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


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
    "hdf5.mat": save_hdf5_mat,
    "a.parquet": lambda p: pq.write_table(pa.table({"s": SCORES, "y": LABELS > 0}), p),
    "text.parquet": lambda p: pq.write_table(
        pa.table({"s": SCORES.astype(str), "y": pa.array(WORDS).dictionary_encode()}), p
    ),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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


def test_a_workbook_is_named():
    with zipfile.ZipFile("a.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
    with pytest.raises(ValueError, match="save the table as CSV"):
        read_scores("a.xlsx")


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
