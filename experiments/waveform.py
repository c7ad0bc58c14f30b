"""Design a waveform for correlated clutter, by descending on its sampled miss at α = 1e-6.

A radar sends 8 complex samples s of fixed energy. It receives x = s + c from a steady target and
x = c without one, where c is complex normal with covariance R, and tests |wᴴx|² for a filter w.
The waveform and the filter are designed together, from the gradient of ``tilted_log_miss`` alone.

The miss falls with the output signal-to-clutter ratio |wᴴs|²/(wᴴRw), which is at most the energy
over R's least eigenvalue. That bound only judges the result.

    python -m experiments.waveform
"""

from __future__ import annotations

import argparse
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import stats

import ldpjax as ldp
from ldpjax.models import ComplexNormal

SIZE, ENERGY, ALPHA = 8, 6.0, 1e-6
TOLERANCE_DB = 0.1
_LAGS = np.subtract.outer(np.arange(SIZE), np.arange(SIZE))
COVARIANCE = sum(
    power * 0.8 ** abs(_LAGS) * np.exp(1j * drift * _LAGS)
    for power, drift in ((0.7, 0.5), (0.3, 2.5))
) + 0.1 * np.eye(SIZE)
"""Two patches of clutter with their own Doppler shifts, and white noise."""


def unpacked(design: Any) -> tuple[Any, Any]:
    """The waveform and the filter, from real and imaginary parts of shape (2, 2, SIZE)."""
    waveform, weights = (v / jnp.linalg.norm(v) for v in design[:, 0] + 1j * design[:, 1])
    return ENERGY**0.5 * waveform, weights


def log_miss(design: jax.Array, key: jax.Array) -> jax.Array:
    waveform, weights = unpacked(design)
    clutter, target = ComplexNormal(0, COVARIANCE), ComplexNormal(waveform, COVARIANCE)
    return ldp.tilted_log_miss(key, lambda x: abs(jnp.vdot(weights, x)), clutter, target, ALPHA)


def descend(key: jax.Array, design: jax.Array, steps: int) -> jax.Array:
    """Adam on log(−log β), which keeps its slope where the miss is near 1."""
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, steps), b2=0.9)
    state = optimizer.init(design)
    for own in jax.random.split(key, steps):
        value, slope = jax.value_and_grad(log_miss)(design, own)
        if np.isfinite(slope).all() and value < 0:
            updates, state = optimizer.update(-slope / value, state)
            design = design + updates
    return design


def ratio(design: Any) -> float:
    """The signal-to-clutter ratio at the filter's output."""
    waveform, weights = map(np.asarray, unpacked(design))
    return abs(np.vdot(weights, waveform)) ** 2 / np.vdot(weights, COVARIANCE @ weights).real


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    first, key = jax.random.split(jax.random.key(options.seed))
    start = jnp.stack([jax.random.normal(first, (2, SIZE)) / 4] * 2)
    found = ratio(descend(key, start, options.steps))
    best = ENERGY / np.linalg.eigvalsh(COVARIANCE)[0]
    print("| Design | Signal to clutter, dB | Exact miss |\n| --- | --- | --- |")
    for name, value in (("random start", ratio(start)), ("by gradient", found), ("optimum", best)):
        miss = stats.ncx2.cdf(-2 * np.log(ALPHA), 2, 2 * value)
        print(f"| {name} | {10 * np.log10(value):.3f} | {miss:.3g} |")
    sys.exit(bool(10 * np.log10(best / found) > TOLERANCE_DB))


if __name__ == "__main__":
    main()
