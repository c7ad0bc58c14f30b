import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import ldpjax as ldp
from ldpjax import devices

SCRIPT = """
import json, sys, jax, numpy as np, ldpjax as ldp
jax.config.update("jax_enable_x64", True)
lmgf = ldp.empirical_lmgf(np.random.default_rng(0).normal(size=300_001))
print(json.dumps([jax.device_count(), float(ldp.rate(lmgf, float(sys.argv[1])))]))
"""


def test_compression_on_four_devices_gives_the_full_sum():
    scores = np.random.default_rng(0).normal(size=300_001)
    weights = special.softmax(2 * scores)
    command = [sys.executable, "-c", SCRIPT, repr(float(weights @ scores))]
    settings = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    devices, rate = json.loads(subprocess.check_output(command, env=settings))
    assert devices == 4
    assert rate == pytest.approx(weights @ np.log(scores.size * weights), rel=1e-9)


@pytest.fixture
def accelerator(monkeypatch):
    """Batches as on a device that bins four chunks of float32 scores at once."""
    monkeypatch.setattr(devices, "memory", lambda: 2**27)


def test_many_tables_at_once_give_the_full_sum_and_its_gradient(accelerator):
    scores = np.random.default_rng(0).normal(size=300_007)
    weights = special.softmax(2 * scores)
    value, slopes = jax.value_and_grad(lambda s: ldp.empirical_lmgf(s)(2.0))(scores)
    assert value == pytest.approx(special.logsumexp(2 * scores, b=1 / scores.size), rel=1e-5)
    assert np.linalg.norm(slopes - 2 * weights) < 1e-3 * np.linalg.norm(2 * weights)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_tail_from_scores_lowers_in_float32(platform, accelerator):
    tail = jax.jit(lambda scores: ldp.log_tail(ldp.empirical_lmgf(scores), 1.0, 50))
    scores = jax.ShapeDtypeStruct((10**6,), jnp.float32)
    program = jax.export.export(tail, platforms=[platform])(scores).mlir_module()
    assert "scatter" in program
    assert "f64" not in program
    assert "callback" not in program
