import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ldpjax as ldp
from ldpjax import devices
from ldpjax.detectors import rows, scores

SCRIPT = """
import sys, jax, numpy as np, ldpjax as ldp
from ldpjax import devices
assert jax.device_count() == 4
x = np.load(sys.argv[1])
net = jax.tree_util.Partial(lambda w, row: row @ w, np.ones(2, np.float32))
fit = ldp.train(jax.random.key(0), net, x - 1, x + 1, steps=20)
assert len(devices.each_row(fit.detector, x[:8]).sharding.device_set) == 4
np.save(sys.argv[1], ldp.detectors.scores(fit.detector, x))
"""


def test_any_number_of_rows_in_bounded_batches(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "memory", lambda: None)
    lengths, each_row = set(), devices.each_row
    monkeypatch.setattr(
        devices, "each_row", lambda f, rows: lengths.add(len(rows)) or each_row(f, rows)
    )
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (2**20 + 3, 2))
    x[:] = np.random.default_rng(0).integers(0, 100, x.shape)
    for data in (x, iter(np.array_split(x, [5, 70_000]))):
        np.testing.assert_array_equal(scores(lambda row: row[0] * row[1], data), x.prod(1))
    assert lengths == {1024, 16384}


def test_a_large_array_is_checked_and_scored_on_the_accelerator(monkeypatch):
    monkeypatch.setattr(devices, "memory", lambda: 2**28)
    x = np.random.default_rng(0).integers(0, 100, (5000, 1000)).astype(np.float32)
    assert isinstance(rows.as_rows("x", jnp.asarray(x)), jax.Array)
    for data in (x, jnp.asarray(x)):
        np.testing.assert_array_equal(scores(jnp.sum, data), x.sum(1))
    x[4321, 5] = np.nan
    with pytest.raises(ValueError, match="row 4321 holds nan"):
        scores(lambda row: row[0], jnp.asarray(x))


def test_a_changed_network_is_scored_as_it_now_is(own):
    net, x = own(), np.linspace(0, 1, 5)

    def closure(row):
        return net(row)

    before = scores(closure, x)
    net.last.bias[...] += 1
    np.testing.assert_allclose(scores(closure, x), before + 1, rtol=1e-5)


def test_whole_numbers_do_not_wrap_and_still_serve_as_indices():
    exact = 10**6 + np.arange(32) % 2
    np.testing.assert_array_equal(scores(jnp.sum, exact), exact)
    samples = np.full((2, 4), 30_000)
    np.testing.assert_allclose(scores(lambda row: row @ row, samples), 3.6e9, rtol=1e-6)
    np.testing.assert_array_equal(scores(lambda row: jnp.array([5.0, 7.0])[row], [1, 0]), [7, 5])


def test_four_devices_agree_with_one(tmp_path):
    x = np.random.default_rng(0).normal(size=(1001, 2))
    np.save(tmp_path / "x.npy", x)
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / "x.npy"], env=environment, check=True)
    net = jax.tree_util.Partial(lambda w, row: row @ w, np.ones(2, np.float32))
    fit = ldp.train(jax.random.key(0), net, x - 1, x + 1, steps=20)
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), scores(fit.detector, x), atol=1e-4)


@pytest.mark.parametrize(
    ("detector", "x", "message"),
    [
        (jnp.log, [1.0, 2.0, -1.0], "gave nan on row 2"),
        (jnp.sum, iter([[1.0], [2.0, np.inf]]), "row 2 holds inf"),
        (jnp.sum, np.array([2**40]), "fit in int32"),
        (jnp.sum, 10**9 + np.arange(32), "cannot hold the variation"),
        (jnp.sum, np.ma.masked_equal([1.0, 2.0], 2), "masked"),
        (jnp.sum, iter([]), "empty"),
        (jnp.sum, ldp.models.Normal(0, 1), "is a model"),
        (jnp.exp, np.ones((3, 2)), "one number for each observation"),
        ("net", [1.0], "must be callable"),
    ],
)
def test_bad_input(detector, x, message):
    with pytest.raises(ValueError, match=message):
        scores(detector, x)
