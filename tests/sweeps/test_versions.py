"""One Dataset never holds two versions of a study, and folders of every format open."""

import json
import os
import shutil
import time
import types
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr

import ldpjax as ldp
from ldpjax.sweeps import SweepWarning

pytestmark = pytest.mark.filterwarnings("error::ldpjax.sweeps.SweepWarning")
ANOTHER = "holds another version of this study"
GRID = {"i": range(30)}

# In each, BAD is the one cell that the study gets wrong.
STUDIES = {
    "body": "def cell(key, i): return {'y': i + (i == BAD)}",
    "helper": "def f(i): return i + (i == BAD)\ndef cell(key, i): return {'y': f(i)}",
    "default": "def cell(key, i, bad=BAD): return {'y': i + (i == bad)}",
    "global": "bad = BAD\ndef cell(key, i): return {'y': i + (i == bad)}",
    "dict": "s = {'a': [BAD]}\ndef cell(key, i): return {'y': i + (i in s['a'])}",
    "array": "import numpy\ns = numpy.arange(99) == BAD\ndef cell(key, i): return {'y': i + s[i]}",
    "table": "import pandas\ns = pandas.DataFrame({'a': [BAD]})\n"
    "def cell(key, i): return {'y': i + (i == s.a[0])}",
    "class": "class S:\n  bad = BAD\n  def f(self, i): return i + (i == self.bad)\n"
    "def cell(key, i): return {'y': S().f(i)}",
    "closure": "def make(bad):\n  def cell(key, i): return {'y': i + (i == bad)}\n  return cell\n"
    "cell = make(BAD)",
    "jit": "import jax\nf = jax.jit(lambda i: i + (i == BAD))\n"
    "def cell(key, i): return {'y': f(i)}",
    "beside a log": "s = {'bad': BAD, 'log': []}\n"
    "def cell(key, i): return s['log'].append(i) or {'y': i + (i == s['bad'])}",
    "beside a cache": "class S:\n  def f(self, i): return vars(self).setdefault('one', 1) * i\n"
    "s = S()\ns.bad = BAD\ndef cell(key, i): return {'y': s.f(i) + (i == s.bad)}",
    "module": "import types\nm = types.ModuleType('m')\nm.bad = BAD\n"
    "def cell(key, i): return {'y': i + (i == m.bad)}",
}


def study(text, **variables):
    module = types.ModuleType("study")
    vars(module).update(variables)
    exec(text, vars(module))
    return module.cell


def counted(formula, calls):
    return study(f"def cell(key, i):\n  calls.append(i)\n  return {{'y': {formula}}}", calls=calls)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def from_environment(key, i):
    return {"y": i * float(os.environ["GAIN"])}


def test_an_edit_is_refused_and_undoing_it_loses_nothing(tmp_path):
    ldp.sweep(counted("i", []), {"i": [1, 2]}, out=tmp_path)
    before = contents(tmp_path)
    for grid in ([1, 2, 3], [1, 2]):
        with pytest.raises(ValueError, match=f"{ANOTHER}.*i=1 has y = 1, and now gives 100"):
            ldp.sweep(counted("100 * i", []), {"i": grid}, out=tmp_path)
    assert contents(tmp_path) == before
    found = ldp.sweep(counted("i", []), {"i": [1, 2, 3]}, out=tmp_path)
    assert found["y"].values.tolist() == [1, 2, 3]


@pytest.mark.parametrize("place", STUDIES)
def test_an_edit_that_changes_one_cell_is_found(tmp_path, place):
    ldp.sweep(study(STUDIES[place].replace("BAD", "13")), GRID, out=tmp_path)
    with pytest.raises(ValueError, match=f"{ANOTHER}.*i=13"):
        ldp.sweep(study(STUDIES[place].replace("BAD", "77")), {"i": range(31)}, out=tmp_path)


@pytest.mark.parametrize("formula", ["i * (1 + 1e-12)", "[i]", "str(i)", "i, 'z': 0", "1 / 0"])
def test_any_kind_of_difference_counts(tmp_path, formula):
    ldp.sweep(counted("i", []), {"i": [1]}, out=tmp_path)
    with pytest.raises(ValueError, match=ANOTHER):
        ldp.sweep(counted(formula, []), {"i": [1, 2]}, out=tmp_path)


def test_a_change_outside_the_code_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("GAIN", "1")
    ldp.sweep(from_environment, {"i": [1, 0]}, out=tmp_path)
    monkeypatch.setenv("GAIN", "100")
    with pytest.raises(ValueError, match=ANOTHER):
        ldp.sweep(from_environment, {"i": [1, 0, 2]}, out=tmp_path)


def test_a_shard_of_another_version_is_set_aside(tmp_path, monkeypatch):
    for shard, gain in enumerate(["1", "100", "1"]):
        monkeypatch.setenv("GAIN", gain)
        ldp.sweep(from_environment, GRID, out=tmp_path / str(shard), shard=(shard, 3))
        shutil.copytree(tmp_path / str(shard), tmp_path / "all", dirs_exist_ok=True)
    with pytest.warns(SweepWarning, match="10 cell.s. came from another version"):
        found = ldp.sweep(from_environment, GRID, out=tmp_path / "all")
    assert found["y"].values.tolist() == list(range(30))
    aside = contents(tmp_path / "all/superseded").values()
    assert sorted(aside) == sorted(contents(tmp_path / "1/cells").values())


def test_cells_outside_the_grid_are_checked_when_they_return(tmp_path):
    ldp.sweep(counted("i", []), {"i": [1, 2]}, out=tmp_path)
    edited = counted("i if i < 2 else 100 * i", [])
    ldp.sweep(edited, {"i": [1, 3]}, out=tmp_path)
    with pytest.warns(SweepWarning, match="1 cell.s. came from another version"):
        found = ldp.sweep(edited, {"i": [1, 2, 3]}, out=tmp_path)
    assert found["y"].values.tolist() == [1, 200, 300]


def test_a_harmless_edit_is_checked_once_and_a_comment_never(tmp_path):
    calls = []
    ldp.sweep(counted("i", calls), GRID, out=tmp_path)
    ldp.sweep(counted("i  # The cell's own number.\n", calls), GRID, out=tmp_path)
    assert len(calls) == 30
    for _ in range(2):
        ldp.sweep(counted("i + 0", calls), GRID, out=tmp_path)
    assert len(calls) == 60


@pytest.mark.parametrize("recheck, cost", [(None, 100), (10, 11), (0, 1)])
def test_a_failed_cell_is_repaired_by_an_edit_and_a_rerun(tmp_path, recheck, cost):
    calls, grid = [], {"i": range(100)}
    with pytest.warns(SweepWarning, match="1 of 100 cells failed"):
        ldp.sweep(counted("1 / (i - 40)", []), grid, out=tmp_path)
    repaired = counted("1 / (i - 40) if i != 40 else 0", calls)
    found = ldp.sweep(repaired, grid, out=tmp_path, recheck=recheck)
    assert found["y"].values.tolist() == [1 / (i - 40) if i != 40 else 0 for i in range(100)]
    ldp.sweep(repaired, grid, out=tmp_path)
    assert len(calls) == cost


@pytest.mark.parametrize("edit", ["1 / i", "(1 / i if i else 0)"])
@pytest.mark.parametrize("changed", [1, 13, 28])
def test_a_failed_cell_excuses_no_change_to_another(tmp_path, edit, changed):
    with pytest.warns(SweepWarning, match="1 of 30 cells failed"):
        ldp.sweep(counted("1 / i", []), GRID, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"{ANOTHER}.*i={changed} "):
        ldp.sweep(counted(f"{edit} + (i == {changed})", []), GRID, out=tmp_path)
    assert contents(tmp_path) == before


def test_a_timing_does_not_stop_a_sweep_from_growing(tmp_path):
    text = "def cell(key, i): return {'y': GAIN * i, 'clock': time.perf_counter_ns()}"
    ldp.sweep(study(text, GAIN=1, time=time), {"i": [1]}, out=tmp_path)
    with pytest.warns(SweepWarning, match="clock cannot be checked"):
        ldp.sweep(study(text, GAIN=1, time=time), {"i": [1, 2]}, out=tmp_path)
    with pytest.raises(ValueError, match=ANOTHER):
        ldp.sweep(study(text, GAIN=2, time=time), GRID, out=tmp_path, recheck=1)
    with pytest.raises(ValueError, match="was edited, and its result clock differs each time"):
        ldp.sweep(study(text, GAIN=1.0, time=time), GRID, out=tmp_path)
    with pytest.warns(SweepWarning, match="clock cannot be checked"):
        ldp.sweep(study(text, GAIN=1.0, time=time), GRID, out=tmp_path, recheck=2)


def test_a_damaged_record_of_a_run_loses_no_cell(tmp_path):
    calls = []
    ldp.sweep(counted("i", []), GRID, out=tmp_path)
    (record,) = (tmp_path / "runs").iterdir()
    record.write_bytes(record.read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{ANOTHER}.*i=13"):
        ldp.sweep(counted("i + (i == 13)", []), GRID, out=tmp_path)
    for _ in range(2):
        found = ldp.sweep(counted("i", calls), GRID, out=tmp_path)
        assert found["y"].values.tolist() == sorted(calls) == [*range(30)]


STORED = "def cell(key, snr, kind): return {'bits': key_data(key), 'value': VALUE}"


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_a_stored_folder_opens_and_grows(tmp_path, name):
    def run(value, out, **options):
        cell = study(STORED, VALUE=value, key_data=jax.random.key_data)
        with jax.enable_x64(False):
            return ldp.sweep(cell, {"snr": [0, 1.5, 2], "kind": "a"}, out=out, seed=7, **options)

    for copy in ("checked", "vouched"):
        shutil.copytree(Path(__file__).with_name(name), tmp_path / copy)
    before = contents(tmp_path / "checked")
    with pytest.raises(ValueError, match=ANOTHER):
        run(5.0, tmp_path / "checked")
    assert contents(tmp_path / "checked") == before
    xr.testing.assert_identical(run(-1.0, tmp_path / "checked"), run(-1.0, tmp_path / "new"))
    assert json.loads((tmp_path / "checked/sweep.json").read_text())["format"] == 2
    assert len(contents(tmp_path / "checked/cells")) == 3
    np.testing.assert_array_equal(run(5.0, tmp_path / "vouched", recheck=0)["value"], [-1, -1, 5])
