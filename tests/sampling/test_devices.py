import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ldpjax as ldp
from ldpjax import devices
from ldpjax.models import Bernoulli, Laplace, Normal
from ldpjax.sampling import chains, detours, kernels, monte_carlo, probes
from ldpjax.sampling import target as targets
from ldpjax.sampling.noise import Stream
from ldpjax.sampling.weights import Weight

CUTS = np.append(np.arange(-20, 20), np.arange(130, 170))
PROGRAM = """
import jax, jax.numpy as jnp, ldpjax as ldp
from ldpjax.sampling import chains, kernels, noise, target

key, model = jax.random.key(0), ldp.models.Normal(0.0, 1.0, 4)
first = kernels.draw(target.Target(jnp.mean, model), noise.Stream.of(0), 4096, True)
result = [
    len(first.z.sharding.device_set) * (not first.z.is_fully_replicated),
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
    # One rounding can change a resampling, and from there the runs are as good as independent.
    assert four[2] == pytest.approx(here["result"][2], abs=0.25)
    assert four[2] == pytest.approx(-15.065, abs=0.25)


@pytest.mark.parametrize("model", [Normal(0.0, 1.0, 300), Bernoulli(np.full(300, 0.5))])
def test_a_devices_memory_changes_its_batches_and_nothing_else(model, monkeypatch):
    def seen(memory):
        monkeypatch.setattr(devices, "memory", lambda: memory)
        target = targets.Target(jnp.max if isinstance(model, Normal) else jnp.sum, model)
        values = kernels.draw(target, Stream.of(0), target.batch, False).value
        count = ldp.monte_carlo_tail(jax.random.key(0), jnp.sum, model, CUTS, trials=40_000)
        return target.chunk, np.asarray(values), count.log_upper

    chunks, values, counts = zip(seen(None), seen(2**23), seen(2**28), strict=True)
    assert chunks[0] < chunks[1] < len(values[0]) < chunks[2]
    np.testing.assert_allclose(values[1:], [values[0]] * 2, rtol=1e-5)
    np.testing.assert_allclose(counts[1:], [counts[0]] * 2, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "gradients"),
    [
        (Laplace(0.0, 1.0, 6), True),
        (Laplace(0.0, 1.0, 6), False),
        (Bernoulli(np.full(6, 0.1)), True),
    ],
)
def test_hot_paths_lower_for_accelerators_in_float32(model, gradients, monkeypatch):
    monkeypatch.setattr(devices, "memory", lambda: 2**36)
    target, stream = targets.Target(lambda x: jnp.tanh(x) @ np.arange(6.0), model), Stream.of(0)
    ones = np.ones(4, np.float32)
    stage = chains.Stage(Weight(*ones), *ones[:2], *np.ones(2, np.int32), np.True_)

    def everything():
        first = kernels.draw.__wrapped__(target, stream, target.batch, gradients)
        moved = chains.refresh(target, stream, first, jnp.arange(target.batch), jnp.ones(2), stage)
        return (
            moved.particles.value,
            chains.at_tilts(target, stream, first, jnp.ones(16), 32),
            probes.probe(target, stream, 8.0, 0.0, target.batch, 1.0 if gradients else None),
            detours.along_gradients(target, stream, 8.0, 1.0, target.batch),
            detours.from_particles(target, stream, first.z, jnp.arange(target.batch)),
            monte_carlo.count(target, stream, 1000, None, jnp.zeros((1, 32))),
        )

    exported = jax.export.export(jax.jit(everything), platforms=("cuda", "tpu"))()
    text = exported.mlir_module()
    assert "DEFAULT" not in text  # The precision of a matrix product.
    assert "stablehlo.while" in text
    assert "f64" not in text
    assert "callback" not in text
