import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from flax import nnx
from jax.tree_util import Partial
from scipy import stats

import ldpjax as ldp
from ldpjax import devices
from ldpjax.detectors import CNN, loop, scores
from ldpjax.models import IID, Normal, RandomTargets, Simulator, clutter
from ldpjax.sampling import monte_carlo

KEY = jax.random.key(0)
ROW = jax.ShapeDtypeStruct((16,), jnp.float32)


def test_batches_follow_the_memory_and_the_networks_width(monkeypatch):
    def rows(memory, units):
        monkeypatch.setattr(devices, "memory", lambda: memory)
        return devices.batch_size(
            Partial(jax.jit(lambda x: (x @ jnp.ones((16, units))).sum())), ROW, 8
        )

    assert rows(None, 1000) == rows(2**10, 1000) == 8
    assert rows(2**34, 1000) == 16 * rows(2**30, 1000) == 16 * rows(2**34, 16_000)
    assert 2**30 / 100 < rows(2**30, 1000) * 1000 * 4 < 2**30 / 4
    assert rows(2**50, 1) * 16 < 2**31


@pytest.fixture
def scored_batches(monkeypatch):
    """The length of each batch that scoring hands to the devices. Nothing is computed."""
    lengths = []

    def record(_, rows):
        lengths.append(len(rows))
        return np.zeros(len(rows))

    record.trace = devices.each_row.trace
    monkeypatch.setattr(devices, "each_row", record)
    return lengths


def test_a_wide_network_on_short_rows_is_scored_within_the_memory(scored_batches, monkeypatch):
    monkeypatch.setattr(devices, "memory", lambda: 2**30)
    scores(lambda x: jnp.outer(x, jnp.arange(2.0**16)).sum(), np.zeros((2**14, 4), np.float32))
    assert 2**30 / 100 < max(scored_batches) * 4 * 2**16 * 4 <= 2**30 / 8


@pytest.mark.parametrize("shape", [(2**13, 4), (256, 512, 512)])
def test_several_devices_share_the_rows_and_score_no_padding(shape, scored_batches, monkeypatch):
    monkeypatch.setattr(devices, "local", lambda: jax.devices()[:1] * 4)
    monkeypatch.setattr(devices, "batch_size", lambda _, row, least: 2**24 // row.size)
    monkeypatch.setattr(devices, "memory", lambda: 2**36)
    scores(jnp.sum, np.broadcast_to(np.int8(0), shape))
    assert scored_batches == [shape[0]]


def test_a_default_cpu_device_gets_a_cpus_batches():
    with jax.default_device(cpu := jax.devices("cpu")[0]):
        assert devices.local() == [cpu]
        assert devices.batch_size(Partial(jnp.sum), ROW, 8) == 8


def test_features_of_1000_plus_or_minus_1_keep_their_digits():
    model, net = Normal(1000, 1, 64), Partial(lambda w, x: (x @ w).max() - 1000, np.eye(64))
    x = np.asarray(model.sample(KEY, (2000,)))
    np.testing.assert_allclose(scores(net, x), x.max(1) - 1000, atol=1e-4)
    count = ldp.monte_carlo_tail(KEY, net, model, 2.3, trials=100_000)
    assert count.p == pytest.approx(1 - stats.norm.cdf(2.3) ** 64, abs=5 * 0.5 / 100_000**0.5)
    # Rounded to steps of 0.5, as by default on a GPU, they would reach 5.45 from 5.25.
    tail = ldp.tilted_tail(KEY, net, model, 5.45)
    assert tail.log_p == pytest.approx(np.log(64 * stats.norm.sf(5.45)), abs=5 * 0.1)


class Own(nnx.Module):
    """A user's layers, at Flax's default precision."""

    def __init__(self):
        self.conv, self.out = (
            nnx.Conv(1, 2, 3, rngs=nnx.Rngs(0)),
            nnx.Linear(8, 1, rngs=nnx.Rngs(1)),
        )

    def __call__(self, x):
        return self.out(self.conv(x[..., None]).reshape(*x.shape[:-1], 8))


class Lowered(Exception):
    pass


NOISE, ROWS = Normal(0, 1, 4), np.eye(4, dtype=np.float32)
USES = {
    "scoring": (devices, "each_row", lambda: scores(Own(), ROWS)),
    "scoring images": (devices, "each_row", lambda: scores(CNN(rngs=nnx.Rngs(0)), ROWS[None])),
    "counting": (monte_carlo, "count", lambda: ldp.monte_carlo_tail(KEY, Own(), NOISE, 0.0)),
    "a mean": (
        monte_carlo,
        "count",
        lambda: ldp.monte_carlo_tail(KEY, ldp.MeanOf(Own()), IID(NOISE, 3), 0.0, n=2),
    ),
    "a simulator": (
        monte_carlo,
        "count",
        lambda: ldp.monte_carlo_tail(KEY, jnp.sum, Simulator(Own(), 4), 0.0),
    ),
    "NumPyro": (
        monte_carlo,
        "count",
        lambda: ldp.monte_carlo_tail(KEY, jnp.sum, dist.MultivariateStudentT(3, 0, ROWS), 0.0),
    ),
    "training": (loop, "advance", lambda: ldp.train(KEY, Own(), NOISE, ROWS)),
    "training for a rate": (
        loop,
        "advance",
        lambda: ldp.train(
            KEY, Partial(jnp.dot, ROWS[0]), NOISE, NOISE, ldp.detectors.objectives.stein.__call__
        ),
    ),
    "training a CNN": (
        loop,
        "advance",
        lambda: ldp.train(KEY, CNN(rngs=nnx.Rngs(0)), clutter(8, 0.1), RandomTargets(8, 0.1, 0.5)),
    ),
}


def exported(fn, *args):
    """The program for both kinds of accelerator. Nothing is compiled."""
    return jax.export.export(jax.jit(fn), platforms=("cuda", "tpu"))(*args).mlir_module()


def assert_suits_accelerators(text):
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert products
    assert all("HIGHEST" in product for product in products)
    assert "callback" not in text


def test_a_call_to_the_host_would_be_noticed():
    with pytest.raises(NotImplementedError, match="callback"):
        exported(lambda x: jax.pure_callback(np.sin, ROW, x), ROW)


@pytest.mark.parametrize("use", USES)
def test_accelerators_get_full_precision_and_never_call_the_host(use, monkeypatch):
    module, name, call = USES[use]
    compiled = getattr(module, name)

    def lower(*args):
        raise Lowered(exported(lambda: compiled(*args)))

    lower.trace = compiled.trace
    monkeypatch.setattr(module, name, lower)
    monkeypatch.setattr(devices, "memory", lambda: 2**30)
    with pytest.raises(Lowered) as lowered:
        call()
    assert_suits_accelerators(str(lowered.value))


def rate_of_many_scores(weights):
    scores = jnp.dot(jax.random.normal(KEY, (10**6, 16)), weights, precision="highest")
    return ldp.rate(ldp.empirical_lmgf(scores), 1.0)


def sampled_tail(weights):
    return ldp.tilted_log_tail(KEY, lambda x: jnp.tanh(x) @ weights, Normal(0, 1, 16), 9.0)


@pytest.mark.parametrize("fn", [rate_of_many_scores, sampled_tail])
def test_compression_and_sampling_stay_on_the_accelerator_with_their_gradients(fn, monkeypatch):
    monkeypatch.setattr(devices, "memory", lambda: 2**30)
    text = exported(jax.value_and_grad(fn), ROW)
    assert_suits_accelerators(text)
    assert "stablehlo.while" in text
    assert "f64" not in text


PLACED = """
import contextlib, jax, numpy as np, ldpjax as ldp
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from scipy import special, stats

key, x = jax.random.key(0), np.random.default_rng(0).normal(size=(20_000, 4)).astype("f")
for kind in ("One", "Auto", "Explicit"):
    print("The placement is", kind, flush=True)
    mesh = None if kind == "One" else jax.make_mesh((2,), ("d",), (AxisType[kind],))
    place = NamedSharding(mesh, PartitionSpec("d")) if mesh else jax.devices()[1]
    w = jax.device_put(np.full(4, 0.5, "f"), place)
    with jax.set_mesh(mesh) if mesh else contextlib.nullcontext():
        net, model = jax.tree_util.Partial(lambda w, x: (w * x).sum(), w), ldp.models.Normal(w, 1)
        assert np.allclose(ldp.detectors.scores(net, x), x.sum(1) / 2, atol=1e-5)
        count = ldp.monte_carlo_tail(key, net, model, 2.0, trials=1e4)
        assert abs(count.p - stats.norm.sf(1)) < 0.02
        tail = ldp.tilted_tail(key, ldp.MeanOf(net), ldp.models.IID(model, 25), 2.0)
        assert abs(tail.log_p - stats.norm.logsf(5)) < 0.5
        trained = ldp.train(key, net, x - 0.5, model, steps=400).detector
        assert abs(trained(2 * w) - 4) < 0.5  # The LLR is the sum of the features.
        for m in (100, len(x)):
            placed = jax.device_put(x[:m, 0], place)
            value = jax.jit(lambda s: ldp.empirical_lmgf(s)(1.0))(placed)
            assert abs(value - special.logsumexp(x[:m, 0], b=1 / m)) < 1e-5
"""


def test_weights_on_one_of_four_devices_or_on_a_mesh():
    """Compiling is nearly all of the time, and placement is settled before code is optimized."""
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "4",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    }
    subprocess.run([sys.executable, "-c", PLACED], env=environment, check=True)
