"""Study files, the shipped example and its plot."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import integrate, stats

import ldpjax as ldp
from ldpjax.cli.sweep import sweep as command

EXAMPLE = Path(__file__).parents[2] / "examples" / "study.toml"
GOOD = 'function = "f.py:cell"\n[grid]\nn = [1, 2]\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("f.py").write_text("import jax\ndef cell(key, n): return {'y': jax.numpy.asarray(n / 3)}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sede = 1\n" + GOOD, "s.toml: unknown key 'sede'"),
        ('seed = "1"\n' + GOOD, "seed must be a whole number"),
        ("version = 2\n" + GOOD, "version must be text"),
        (GOOD + "seed = 1\n", r"seed stands under \[grid\]"),
        (GOOD + "m = []\n", "grid.m is empty"),
        (GOOD + "m = {a = 1}\n", "grid.m: "),
        (GOOD + "m = [1]\n", "argument 'm'"),
        (GOOD + "m = [1\n", "s.toml: Unclosed array"),
        ("[grid]\nn = [1]\n", "function is missing"),
        (GOOD.replace(":cell", ""), "function must be"),
        (GOOD.replace(":cell", ":sell"), "defines no function sell"),
        (GOOD.replace("f.py", "g.py"), "function 'g.py:cell'.*No such file"),
        (GOOD.replace("f.py", "no.module"), "No module named 'no'"),
    ],
)
def test_errors_name_the_key(text, message):
    Path("s.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        command(Path("s.toml"))
    assert not Path("s-results").exists()


@pytest.mark.parametrize(("workers", "scheduler"), [(0, None), (10**6, None), (1, "127.0.0.1:1")])
def test_bad_workers(workers, scheduler):
    Path("s.toml").write_text(GOOD)
    with pytest.raises(ValueError, match="--workers"):
        command(Path("s.toml"), workers=workers, scheduler=scheduler)


@pytest.mark.parametrize(("line", "dtype"), [("", np.float64), ("float64 = false\n", np.float32)])
def test_precision(line, dtype):
    Path("s.toml").write_text("\ufeff" + line + GOOD, "utf-8")
    command(Path("s.toml"))
    found = xr.load_dataset("s-results/results.nc", engine="h5netcdf")["y"].values
    np.testing.assert_array_equal(found, np.array([1 / 3, 2 / 3], dtype), strict=True)


def exact_log_miss(snr_db, n):
    """A sum of n Laplace variables is the difference of two Gamma(n) variables."""
    gap, law = n * 10 ** (snr_db / 20) / 2 / np.sqrt(0.5), stats.gamma(n)
    grid = np.linspace(0, 4 * n + 30, 4001)
    return np.log(integrate.simpson(law.pdf(grid) * law.sf(grid + gap), x=grid))


def test_the_example_is_right():
    command(EXAMPLE, Path("out"))
    found = xr.load_dataset("out/results.nc", engine="h5netcdf")
    exact = np.vectorize(exact_log_miss)(found["snr_db"].values[:, None], found["n"].values)
    np.testing.assert_allclose(found["log_predicted"], exact, atol=0.02)
    events = np.rint(np.exp(found["miss_log_p"].fillna(-np.inf).values) * 100_000)
    law = stats.binom(100_000, np.exp(exact))
    assert np.minimum(law.cdf(events), law.sf(events - 1)).min() > 1e-4


def test_the_plot_shows_bounds_as_bounds():
    def cell(key, kind, n):
        status = ldp.Status.OK if n < 3 else ldp.Status.NO_EVENTS
        log_p = -500 * n * np.log(10)
        return {"miss": ldp.Estimate.of(log_p, log_p - 1, log_p + np.log(10), status, ""), "y": n}

    found = ldp.sweep(cell, {"kind": ["a", r"$\b$"], "n": [3, 1, 2]}, out="out")
    figure, (left, right) = plt.subplots(1, 2)
    assert ldp.plots.sweep(found, "miss", ax=left) is left
    np.testing.assert_allclose(left.lines[0].get_xydata(), [[1, -500], [2, -1000], [3, np.nan]])
    np.testing.assert_allclose(left.lines[1].get_ydata(), [np.nan, np.nan, -1499])
    ldp.plots.sweep(found, "y", right, x="kind")
    assert [line.get_label() for line in right.lines] == ["n = 3", "n = 1", "n = 2"]
    figure.canvas.draw()
    plt.close(figure)
    with pytest.raises(ValueError, match="no result 'mis'"):
        ldp.plots.sweep(found, "mis")
