"""Sweeps within one process: results, keys, resuming, shards and refusals."""

import dataclasses
import functools
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import ldpjax as ldp
from ldpjax.sweeps import SweepWarning, dispatch
from ldpjax.sweeps.folder import Folder, Settings

GRID = {"snr": [0, 1.5], "kind": ["a", "b", "c"]}
CALLS, BROKEN = [], {}
Setup = dataclasses.make_dataclass("Setup", ["gain"])


@pytest.fixture(autouse=True)
def fresh():
    CALLS.clear()
    BROKEN.clear()


def cell(key, snr, kind):
    CALLS.append((snr, kind))
    if (snr, kind) in BROKEN:
        raise BROKEN[snr, kind]
    return {"bits": np.asarray(jax.random.key_data(key)), "value": snr + ord(kind)}


def saved(out):
    return xr.load_dataset(out / "results.nc", engine="h5netcdf")


def test_every_kind_of_result_is_labelled_and_saved(tmp_path):
    def results(key, n, hidden, flag, trials):
        assert (type(n), type(hidden), trials) == (int, tuple, 7)
        status = [ldp.Status.OK, ldp.Status.HEAVY_TAIL]
        return {
            "n": n,
            "count": n * trials,
            "flag2": flag,
            "text": f"é{len(hidden)}",
            "half": jnp.asarray(1.5, jnp.bfloat16),
            "ragged": np.arange(n),
            "masked": np.ma.masked_equal([1, -99], -99),
            "miss": ldp.Estimate.of([-1004.5, -3], -1005, [-1004, -2], status, "rstar"),
        }

    grid = {"n": np.array([3, 1]), "hidden": [(), (4, 4)], "flag": [False, True], "trials": 7}
    found = ldp.sweep(results, grid, out=tmp_path, seed=5, version="2")
    xr.testing.assert_identical(saved(tmp_path), found)
    assert found["count"].dims == ("n", "hidden", "flag")
    one = found.sel(n=1, hidden="(4, 4)", flag=True)
    names = ("count", "flag2", "text", "half", "trials", "miss_method", "cell_status")
    assert [one[name].item() for name in names] == [7, True, "é2", 1.5, 7, "rstar", "done"]
    np.testing.assert_array_equal(one["masked"], [1, np.nan])
    np.testing.assert_array_equal(one["ragged"], [0, np.nan, np.nan])
    np.testing.assert_array_equal(one["miss_log_p"], [-1004.5, np.nan])
    assert one["miss_log_upper"].values.tolist() == [-1004, -2]
    assert one["miss_status"].values.tolist() == ["OK", "HEAVY_TAIL"]
    assert one["miss_status"].dims == one["miss_log_p"].dims
    expected = {"function": "results", "seed": 5, "version": "2", "jax_version": jax.__version__}
    assert expected.items() <= found.attrs.items()
    xr.testing.assert_identical(ldp.sweep(results, grid, out=tmp_path, seed=5, version="2"), found)


def test_a_key_depends_on_the_seed_and_coordinates_alone(tmp_path):
    small = ldp.sweep(cell, {"snr": [0], "kind": ["c"]}, out=tmp_path / "a")
    large = ldp.sweep(cell, dict(reversed(GRID.items())), out=tmp_path / "b", version="2")
    other = ldp.sweep(cell, GRID, out=tmp_path / "c", seed=1)
    assert small["bits"].values[0, 0].tolist() == large["bits"].values[2, 0].tolist()
    assert len(np.unique([large["bits"].values.ravel(), other["bits"].values.ravel()])) == 24


def test_neighbouring_cells_draw_independently(tmp_path):
    def draw(key, i):
        return {"u": jax.random.uniform(key)}

    u = ldp.sweep(draw, {"i": range(300)}, out=tmp_path)["u"].values
    assert stats.kstest(u, "uniform").pvalue > 0.001
    assert abs(np.corrcoef(u[1:], u[:-1])[0, 1]) < 3.5 / np.sqrt(300)


def test_a_grown_grid_computes_only_what_is_new(tmp_path):
    ldp.sweep(cell, {"kind": ["b", "a", "c"], "snr": [0]}, out=tmp_path / "a")
    CALLS.clear()
    grown = ldp.sweep(cell, GRID, out=tmp_path / "a")
    assert CALLS[1:] == [(1.5, kind) for kind in "abc"]  # After one that is rechecked.
    xr.testing.assert_identical(grown, ldp.sweep(cell, GRID, out=tmp_path / "b"))


@pytest.mark.parametrize("first", [0, 1])
def test_shards_cover_the_grid_once(tmp_path, first):
    for i in range(first, first + 4):
        part = ldp.sweep(cell, GRID, out=tmp_path / "a", shard=f"{i}/4")
        assert 1 <= (part["cell_status"] == "done").sum() <= 2
    assert not (tmp_path / "a/results.nc").exists()
    assert len(CALLS) == len(set(CALLS)) == 6
    merged = ldp.sweep(cell, GRID, out=tmp_path / "a")
    assert len(CALLS) == 6 + 4  # One cell of each shard is rechecked, and only this once.
    ldp.sweep(cell, GRID, out=tmp_path / "a")
    assert len(CALLS) == 6 + 4
    xr.testing.assert_identical(merged, ldp.sweep(cell, GRID, out=tmp_path / "b"))


@pytest.mark.parametrize("error", [ZeroDivisionError("no\ngood"), SystemExit("no good")])
def test_a_failure_is_recorded_and_tried_again(tmp_path, error):
    BROKEN[0, "b"] = error
    with pytest.warns(SweepWarning, match=r"1 of 6 cells failed(.|\n)*snr=0.0, kind='b'.*no good"):
        found = ldp.sweep(cell, GRID, out=tmp_path)
    np.testing.assert_array_equal(found["value"], [[97, np.nan, 99], [98.5, 99.5, 100.5]])
    assert saved(tmp_path)["cell_status"].values[0].tolist() == ["done", "failed", "done"]
    assert "no good" in found["cell_error"].values[0, 1]
    (report,) = (tmp_path / "failed").iterdir()
    assert "raise BROKEN" in report.read_text()
    BROKEN.clear()
    assert ldp.sweep(cell, GRID, out=tmp_path)["value"].values[0, 1] == 98
    assert CALLS[6:].count((0, "b")) == 1
    assert not report.exists()


def test_an_interrupt_keeps_finished_cells(tmp_path):
    def stopped(key, snr, kind):
        results = cell(key, snr, kind)
        if len(CALLS) == 4:
            raise KeyboardInterrupt
        return results

    with pytest.raises(KeyboardInterrupt):
        ldp.sweep(stopped, GRID, out=tmp_path)
    ldp.sweep(stopped, GRID, out=tmp_path)
    assert CALLS[5:] == [(1.5, kind) for kind in "abc"]


def test_damaged_cells_are_computed_again(tmp_path):
    whole = ldp.sweep(cell, GRID, out=tmp_path)
    files = sorted((tmp_path / "cells").iterdir())
    files[0].write_bytes(files[0].read_bytes()[:-30])
    files[1].write_bytes(b"")
    content = bytearray(files[2].read_bytes())
    content[content.index(b"\x93NUMPY") + 129] ^= 1  # One bit of a result.
    files[2].write_bytes(content)
    (tmp_path / "results.nc").write_bytes(b"")
    ldp.sweep(cell, GRID, out=tmp_path)
    assert len(CALLS) == 6 + 3 + 1
    xr.testing.assert_identical(saved(tmp_path), whole)


def test_no_flipped_bit_is_loaded_or_raises(tmp_path):
    ldp.sweep(lambda key, i: {"y": 0.25}, {"i": 1}, out=tmp_path)
    manifest = json.loads((tmp_path / "sweep.json").read_text())
    folder = Folder(tmp_path, Settings(*map(manifest.get, Settings._fields)))
    (file,) = (tmp_path / "cells").iterdir()
    whole = file.read_bytes()
    with file.open("r+b", buffering=0) as stream:  # In place: truncating a file is slow.
        for bit in range(8 * len(whole)):
            content = bytearray(whole)
            content[bit // 8] ^= 1 << bit % 8
            stream.seek(0)
            stream.write(content)
            found = folder.load({"i": 1})
            assert found is None or found.results == {"y": 0.25}


@pytest.mark.parametrize(("text", "shown"), [("a\0b", r"a\x00b"), ("caf\udce9", r"caf\udce9")])
def test_text_that_netcdf_cannot_hold_is_spelt_out(tmp_path, text, shown):
    def named(key, file, folder):
        if file == "bad":
            raise OSError(folder)
        return {"one": file, "many": [file, "é"]}

    out, grid = tmp_path / "caf\udce9", {"file": [text, "bad"], "folder": text}
    for _ in range(2):
        with pytest.warns(SweepWarning, match="1 of 2 cells failed"):
            found = ldp.sweep(named, grid, out=out, version=text)
        xr.testing.assert_identical(saved(out), found)
        one = found.sel(file=shown)
        assert one["one"].item() == one["folder"].item() == found.attrs["version"] == shown
        assert one["many"].values.tolist() == [shown, "é"]
        assert found["cell_error"].values[1] == f"OSError: {shown}"


def test_a_result_may_have_the_name_of_a_dimension(tmp_path):
    ldp.sweep(lambda key, i: {"y": [i, i, i], "y_dim_0": 7}, {"i": [1, 2]}, out=tmp_path)
    assert saved(tmp_path)["y"].values.tolist() == [[1, 1, 1], [2, 2, 2]]
    assert saved(tmp_path)["y_dim_0"].values.tolist() == [7, 7]


def test_another_sweeps_folder_is_refused(tmp_path):
    def other(key, snr, kind):
        return {}

    ldp.sweep(cell, GRID, out=tmp_path)
    for fn, options, name in [
        (other, {}, "function 'cell'"),
        (cell, {"seed": 1}, "seed 0"),
        (cell, {"version": "2"}, "version ''"),
    ]:
        with pytest.raises(ValueError, match=f"was made with {name}"):
            ldp.sweep(fn, GRID, out=tmp_path, **options)
    with (
        jax.enable_x64(not jax.config.jax_enable_x64),
        pytest.raises(ValueError, match="precision"),
    ):
        ldp.sweep(cell, GRID, out=tmp_path)
    (tmp_path / "sweep.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(ValueError, match="has format 3"):
        ldp.sweep(cell, GRID, out=tmp_path)
    (tmp_path / "sweep.json").unlink()
    with pytest.raises(ValueError, match="would be overwritten"):
        ldp.sweep(cell, GRID, out=tmp_path)
    assert len(CALLS) == 6


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (functools.partial(cell, kind="a"), functools.partial(cell, kind="b")),
        *(
            tuple(functools.partial(lambda key, snr, given: {}, given=value) for value in pair)
            for pair in [
                (ldp.models.Normal(0, 1), ldp.models.Normal(0, 2)),
                (Path("monday.npy"), Path("tuesday.npy")),
                (Setup(1.0), Setup(2.0)),
            ]
        ),
        (lambda key, snr: {"y": snr + 1}, lambda key, snr: {"y": snr + 2}),
    ],
)
def test_nameless_functions_are_told_apart(tmp_path, first, second):
    for _ in range(2):
        ldp.sweep(first, {"snr": [1]}, out=tmp_path)
    with pytest.raises(ValueError, match="was made with function"):
        ldp.sweep(second, {"snr": [1]}, out=tmp_path)


def test_threads_keep_the_callers_precision(tmp_path, x64, monkeypatch):
    def tiny(key, i):
        return {"y": (jnp.asarray(1.0) + 2.0**-40 * i) - 1}

    monkeypatch.setattr(dispatch, "MAX_IN_FLIGHT", 3)
    with ThreadPoolExecutor(2) as pool:
        found = ldp.sweep(tiny, {"i": range(10)}, out=tmp_path, executor=pool)
    assert found["y"].values.tolist() == [2.0**-40 * i for i in range(10)]


def test_numeric_cells_compile_once(tmp_path):
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(1)
    def scaled(key, snr, n):
        return {"y": snr * n}

    found = ldp.sweep(scaled, {"snr": [0, 0.5, 2], "n": [1, 4]}, out=tmp_path)
    assert found["y"].values.tolist() == [[0, 0], [0.5, 2], [2, 8]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {}}, "grid must map"),
        ({"grid": GRID | {"snr": []}}, "grid.snr is empty"),
        ({"grid": GRID | {"snr": [1, 1.0]}}, "grid.snr holds a value twice"),
        ({"grid": GRID | {"snr": [np.nan]}}, "grid.snr: nan"),
        ({"grid": GRID | {"snr": [cell]}}, "not a number, text"),
        ({"grid": GRID | {"key": [1]}}, "'key' cannot name"),
        ({"grid": {"snr": range(10**12)}}, "the limit is 1,000,000"),
        ({"grid": {"snr": range(1001), "kind": range(1000)}}, "1,001,000 cells"),
        ({"grid": {"snt": [1], "kind": ["a"]}}, "'snt'"),
        ({"grid": {"snr": [1]}}, "'kind'"),
        ({"shard": "5/4"}, "shard must be"),
        ({"shard": (0, 0)}, "shard must be"),
        ({"seed": 0.5}, "seed must be"),
        ({"recheck": -1}, "recheck must be"),
        ({"executor": 4}, "executor must be"),
    ],
)
def test_bad_arguments_leave_nothing_behind(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        ldp.sweep(cell, **{"grid": GRID, "out": tmp_path / "a"} | options)
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (1.0, "must return a dict"),
        ({"y": None}, "'y' must be real numbers"),
        ({"i": 5}, "name of an axis"),
        ({"a/b": 5}, "cannot name a result"),
        ({"a\0b": 5}, "cannot name a result"),
        ({"caf\udce9": 5}, "cannot name a result"),
    ],
)
def test_a_result_that_cannot_be_stored_fails_its_cell(tmp_path, result, message):
    with pytest.warns(SweepWarning, match=message):
        found = ldp.sweep(lambda key, i: result, {"i": [1]}, out=tmp_path)
    assert found["cell_status"].item() == "failed"
