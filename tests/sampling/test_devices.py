import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ldpjax as ldp
from ldpjax import devices
from ldpjax.models import Bernoulli, Laplace, Normal
from ldpjax.sampling import chains, monte_carlo, noise
from ldpjax.sampling import target as targets

CUTS = np.append(np.arange(-20, 20), np.arange(130, 170))
PROGRAM = """
import jax, jax.numpy as jnp, ldpjax as ldp
from ldpjax.sampling import target

key, model = jax.random.key(0), ldp.models.Normal(0.0, 1.0, 4)
values = jax.jit(lambda t, z: t.each(t, z))(target.Target(jnp.mean, model), jnp.ones((4096, 4)))
result = [
    len(values.sharding.device_set) * (not values.is_fully_replicated),
    float(ldp.monte_carlo_tail(key, jnp.mean, model, 1.0, trials=50_000).log_p),
    float(ldp.tilted_tail(key, jnp.mean, model, 2.5).log_p),
]
"""


def test_four_devices_agree_with_one():
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", PROGRAM + "print(result)"]
    four = json.loads(subprocess.check_output(command, env=os.environ | flags, timeout=600))
    exec(PROGRAM, here := {})
    assert four[0] == 4
    assert four[1] == pytest.approx(here["result"][1], abs=2e-3)
    assert four[2] == pytest.approx(here["result"][2], abs=0.25)
    assert four[2] == pytest.approx(-15.065, abs=0.25)


def test_a_devices_memory_changes_its_batches_and_not_the_estimate(monkeypatch):
    model = Normal(0.0, 1.0, 300)

    def seen(memory):
        monkeypatch.setattr(devices, "memory", lambda: memory)
        count = ldp.monte_carlo_tail(jax.random.key(0), jnp.sum, model, CUTS, trials=40_000)
        tail = ldp.tilted_tail(jax.random.key(0), jnp.sum, model, 100.0)
        return targets.Target(jnp.sum, model).chunk, np.exp(count.log_plugin), tail.log_p

    chunks, counts, tails = zip(seen(None), seen(2**28), strict=True)
    assert chunks[0] < chunks[1]
    np.testing.assert_allclose(counts, [stats.norm.sf(CUTS / 300**0.5)] * 2, atol=0.012)
    assert tails[0] == pytest.approx(tails[1], abs=1e-3)


def test_an_accelerator_moves_more_runs_at_once(monkeypatch):
    monkeypatch.setattr(devices, "memory", lambda: 2**36)
    found = ldp.tilted_tail(jax.random.key(0), jnp.sum, Bernoulli(np.full(50, 0.1)), [15, 25])
    np.testing.assert_allclose(found.log_p, stats.binom.logsf([14, 24], 50, 0.1), atol=0.3)


@pytest.mark.parametrize("model", [Laplace(0.0, 1.0, 6), Bernoulli(np.full(6, 0.1))])
def test_a_whole_estimate_lowers_for_accelerators_with_no_host_call(model, monkeypatch):
    monkeypatch.setattr(devices, "memory", lambda: 2**36)
    key, weights = jax.random.key(0), jnp.arange(6.0)

    def everything(weights):
        def statistic(x):
            return jnp.tanh(x) @ weights + (x[0] > 9)

        target, state = targets.Target(statistic, model), noise.state_of(key)
        return (
            ldp.tilted_log_tail(key, statistic, model, 9.0),
            chains.at_tilts(state, target, jnp.ones(16), 32),
            monte_carlo.count(target, state, 1000, None, jnp.zeros((1, 32))),
        )

    exported = jax.export.export(jax.jit(everything), platforms=("cuda", "tpu"))(weights)
    text = exported.mlir_module()
    assert "DEFAULT" not in text  # The precision of a matrix product.
    assert "stablehlo.while" in text
    assert "f64" not in text
    assert "callback" not in text


def test_wide_draws_show_their_progress_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    model = Bernoulli(np.full((128, 128), 0.5))
    found = ldp.tilted_tail(jax.random.key(0), lambda x: x[0].sum(), model, 80, rel_error=0.25)
    assert found.log_p == pytest.approx(stats.binom.logsf(79, 128, 0.5), abs=0.7)
    assert "Sampling" in capsys.readouterr().err
