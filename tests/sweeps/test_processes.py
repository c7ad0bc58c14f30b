"""Real processes on loopback: a Dask cluster, killed workers and drivers, and a full disk."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import dask
import jax
import numpy as np
import pytest
import typer
import xarray as xr
from distributed import Client

import ldpjax as ldp
from ldpjax.cli.sweep import sweep as command
from ldpjax.sweeps import SweepWarning, dispatch
from ldpjax.sweeps.cluster import connect
from ldpjax.sweeps.job import Job
from ldpjax.sweeps.study import read_study

CELLS = """
import os, resource, signal
from pathlib import Path
import jax

HERE = Path(__file__).parent

def note(name, text):
    with open(HERE / name, "a") as file:
        print(text, file=file)

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

@jax.jit
def draw(key, i):
    note("traces", os.getpid())
    return jax.random.uniform(key, (200,)) + i * 2.0**-40

def cell(key, i):
    note("calls", i)
    fault = HERE / "fault"
    if i == 3 and fault.exists():
        kind = fault.read_text()
        fault.unlink()
        if kind == "cell":
            die()
        # The kernel now cuts each file short. It then fails the write, or kills the writer.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        if kind == "write":
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return {"x": draw(key, i)}
"""
SETTINGS = """
import dataclasses, logging, threading
import numpy as np, optax, pandas as pd
from flax import nnx
import ldpjax as ldp

@dataclasses.dataclass
class Setup:
    names: set

HELD = [
    Setup({"a", "b", "c"}), ldp.detectors.MLP(1, rngs=nnx.Rngs(0)), ldp.models.Normal(0, 1),
    pd.DataFrame({"a": [1.0], "b": ["x"]}), np.random.default_rng(0), optax.adam(0.1),
    logging.getLogger("study"), threading.Lock(), jax.vmap(draw), jax.nn.relu, object(),
]
plain = cell

def cell(key, i):
    return plain(key, i) | {"held": len(HELD), "known": "a" in {"a", "b", "c"}}
"""
GRID = {"i": list(range(6))}


def make_study(folder):
    (folder / "cells.py").write_text(CELLS)
    (folder / "study.toml").write_text(f'function = "cells.py:cell"\n[grid]\ni = {GRID["i"]}\n')
    return folder / "study.toml"


@pytest.fixture
def study(tmp_path):
    return make_study(tmp_path)


def results(study):
    return xr.load_dataset(study.with_name("out") / "results.nc", engine="h5netcdf")


def noted(study, name):
    return list(map(int, study.with_name(name).read_text().split()))


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    study = make_study(tmp_path_factory.mktemp("serial"))
    command(study, study.with_name("out"))
    found = results(study)
    assert found["x"].dtype == np.float64
    assert (found["x"] != found["x"].astype(np.float32)).all()
    return found


def test_a_local_cluster_survives_a_killed_worker(study, serial):
    study.with_name("fault").write_text("cell")
    command(study, study.with_name("out"), workers=2)
    assert noted(study, "calls").count(3) == 2
    xr.testing.assert_identical(results(study), serial)


def test_a_local_cluster_waits_for_a_worker_that_is_slow_to_restart(study, serial):
    study.with_name("fault").write_text("cell")
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}):
        command(study, study.with_name("out"), workers=1)
    xr.testing.assert_identical(results(study), serial)


def test_a_cluster_that_has_lost_every_worker_stops_the_run(study, monkeypatch):
    monkeypatch.setattr(dispatch, "RESTART_SECONDS", 0.1)
    with connect(workers=1) as client:
        client.sync(client.cluster.workers[0].close)
        with pytest.raises(OSError, match="every worker is gone"):
            ldp.sweep(read_study(study).function, GRID, out=study.with_name("out"), executor=client)


def test_a_crash_fails_its_own_cell_alone(study):
    crash = "import os\ndef cell(key, i):\n    return {'y': os._exit(1) if i == 3 else i}\n"
    study.with_name("cells.py").write_text(crash)
    with pytest.raises(typer.Exit):
        command(study, study.with_name("out"), workers=1)
    np.testing.assert_array_equal(results(study)["y"], [0, 1, 2, np.nan, 4, 5])
    assert "KilledWorker" in results(study)["cell_error"].values[3]


def test_a_worker_with_another_helper_computes_nothing(study):
    helper = study.with_name("gains_of_a_worker.py")
    helper.write_text("GAIN = 1")
    study.with_name("cells.py").write_text(
        "import gains_of_a_worker as gains\ndef cell(key, i): return {'y': gains.GAIN * i}"
    )
    shipped = pickle.dumps(Job(read_study(study).function, 0, False))
    helper.write_text("GAIN = 100")
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)({'i': 3}))"
    worker = subprocess.run([sys.executable, "-c", code], input=shipped, capture_output=True)
    assert worker.stdout.startswith(b"ImportError: this worker has another version of gains_of")


def test_a_new_process_finds_a_finished_sweep_unchanged(study):
    study.with_name("cells.py").write_text(CELLS + SETTINGS)
    driver = "import typer; from ldpjax.cli.sweep import sweep; typer.run(sweep)"
    for seed in "12":
        arguments = [sys.executable, "-c", driver, study, "--out", study.with_name("out")]
        subprocess.run(arguments, check=True, env=os.environ | {"PYTHONHASHSEED": seed})
    assert noted(study, "calls") == GRID["i"]


def test_a_running_cluster_gives_the_serial_result_and_compiles_once(
    study, serial, tmp_path, monkeypatch
):
    monkeypatch.setattr(dispatch, "MAX_IN_FLIGHT", 2)
    with connect(workers=1) as client:
        assert isinstance(client, Client)
        assert client.scheduler.address.startswith("tcp://127.0.0.1:")
        command(study, study.with_name("out"), scheduler=client.scheduler.address)
        assert len(noted(study, "traces")) == 1
        xr.testing.assert_identical(results(study), serial)

        with jax.enable_x64(True):
            fine = jax.numpy.asarray(1 + 2.0**-40)
            closure = jax.jit(lambda key, i: {"y": fine * i})
            pool = client.get_executor()
            found = ldp.sweep(closure, GRID, out=tmp_path / "closure", executor=pool)
        assert found["y"].values.tolist() == [(1 + 2.0**-40) * i for i in GRID["i"]]


def test_a_broken_pool_loses_nothing_finished(study, serial, x64):
    study.with_name("fault").write_text("cell")
    fn, out = read_study(study).function, study.with_name("out")
    pool = ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))
    with pool, pytest.warns(SweepWarning, match="3 of 6 cells failed(.|\n)*BrokenProcessPool"):
        ldp.sweep(fn, GRID, out=out, executor=pool)
    xr.testing.assert_identical(ldp.sweep(fn, GRID, out=out), serial)
    assert noted(study, "calls") == [0, 1, 2, 3, 2, 3, 4, 5]  # Cell 2 is rechecked.


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_pool_that_would_hang_is_refused(study, serial):
    pool = ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork"))
    with pool, pytest.raises(ValueError, match="spawn"):
        ldp.sweep(read_study(study).function, GRID, out=study.with_name("out"), executor=pool)


@pytest.mark.parametrize("fault", ["write", "disk"])
def test_a_write_that_is_cut_short_loses_nothing_finished(study, serial, fault):
    study.with_name("fault").write_text(fault)
    out = study.with_name("out")
    driver = "import typer; from ldpjax.cli.sweep import sweep; typer.run(sweep)"
    arguments = [sys.executable, "-B", "-c", driver, study, "--out", out]
    ended = subprocess.run(arguments, capture_output=True, text=True)
    partial = [file.stat().st_size for file in (out / "cells").glob(".*.tmp")]
    if fault == "write":
        assert (ended.returncode, partial) == (-signal.SIGXFSZ, [1000])
    else:
        assert (ended.returncode, partial) == (1, [])
        assert "cells saved so far are kept" in " ".join(ended.stderr.split())
    command(study, out)
    assert noted(study, "calls") == [0, 1, 2, 3, 2, 3, 4, 5]  # Cell 2 is rechecked.
    xr.testing.assert_identical(results(study), serial)


def test_a_failed_cell_sets_the_exit_status(study, capsys):
    study.with_name("cells.py").write_text("def cell(key, i):\n    return {'y': 6 // (i - 3)}\n")
    with pytest.raises(typer.Exit) as stopped:
        command(study, study.with_name("out"))
    printed = capsys.readouterr()
    assert stopped.value.exit_code == 1
    assert "5 of 6 cells are done" in printed.out
    assert "i=3: ZeroDivisionError" in printed.err
    np.testing.assert_array_equal(results(study)["y"], [-2, -3, -6, np.nan, 6, 3])
