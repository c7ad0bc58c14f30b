"""Statistics whose likeliest way to the event is not the one that a gradient leads to."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import ldpjax as ldp
from ldpjax.models import IID, Bernoulli, Normal, Simulator

Q = stats.norm.sf


class Problem(NamedTuple):
    """P(statistic ≥ threshold) is exactly ``p``, or to well within 1%."""

    statistic: Callable[..., Any]
    model: Any
    threshold: float
    p: float


def union(seed: int, level: float, relus: bool = False) -> Problem:
    """32 half-spaces in 50 dimensions, with gains a factor of 11 apart, and a total near level."""
    rng = np.random.default_rng(seed)
    w, gains = rng.normal(size=(32, 50)), np.exp(rng.uniform(-1.2, 1.2, 32))
    w /= np.linalg.norm(w, axis=1, keepdims=True)
    b = stats.norm.isf(level / 3) + rng.uniform(0, 2, 32)

    def statistic(z: jax.Array) -> jax.Array:
        margins = gains * (w @ z - b)
        return jax.nn.relu(margins).sum() - 1e-6 if relus else margins.max()

    return Problem(statistic, Normal(0, 1, 50), 0.0, Q(b).sum())


def near_and_far(z: Any, xp: Any = jnp) -> Any:
    """Breitung's piecewise function: the slope at the origin leads to the further way."""
    a, b = z[..., :25].sum(axis=-1) / 5, z[..., 25:].sum(axis=-1) / 5
    near, far = xp.maximum(a - 7, 0.1 * (a - 6.5) - 0.5), xp.minimum(0.1 * (b - 8), b - 2.6)
    return xp.maximum(near, far)


def changing_topology(z: jax.Array) -> jax.Array:
    """Breitung's function whose level sets merge as they grow."""
    a, b = z[0], z[1]
    first, second = 4 * (a + 2) ** 2 / 9 + b**2 / 25, (a - 2.5) ** 2 / 4 + (b - 0.5) ** 2 / 25
    return 5 - 30 / (first**2 + 1) - 20 / (second**2 + 1)


def problems() -> dict[str, Problem]:
    fifty, pixels, k = Normal(0, 1, 50), Bernoulli(np.full(64, 0.1)), np.arange(8)
    lit, gate, both = stats.binom(56, 0.1), stats.norm.isf(1e-7), Q(7) + Q(8)
    impulses = stats.binom.pmf(k, 100, Q(5))
    count_or_and = stats.binom.sf(25, 64, 0.1) + 1e-8 * lit.cdf(17)
    return {
        "union": union(0, 1e-12),
        "sum of ReLUs": union(0, 1e-12, relus=True),
        "near and far": Problem(near_and_far, fifty, 0, both),
        "near and far, stop_gradient": Problem(
            lambda z: jax.lax.stop_gradient(near_and_far(z)), fifty, 0, both
        ),
        "near and far, black box": Problem(
            ldp.black_box(lambda z: near_and_far(z, np)), fifty, 0, both
        ),
        "changing topology, 2": Problem(changing_topology, Normal(0, 1, 2), 0, 1.13e-5),
        "changing topology, 100": Problem(changing_topology, Normal(0, 1, 100), 0, 1.13e-5),
        "common gate": Problem(
            lambda z: jnp.where(z[1] > 2, 2 * z[2], z[0]), fifty, 6, Q(2) * Q(3) + Q(6)
        ),
        "AND as a minimum": Problem(
            lambda z: jnp.maximum(z[0] - 6, 10 * (z[1:4].min() - 2)), fifty, 0, Q(2) ** 3 + Q(6)
        ),
        "maximum of 1,000": Problem(jnp.max, Normal(0, 1, 1000), 7, 1000 * Q(7)),
        "window": Problem(
            lambda z: jnp.where(jnp.abs(z[1]) < 1e-6, 10.0, z[0]),
            Normal(0, 1, 2),
            6,
            Q(6) + 2e-6 / math.sqrt(2 * math.pi),
        ),
        "window between two steps": Problem(
            lambda z: jnp.where(z[1] < 1, z[0], jnp.where(z[1] < 1 + 1e-4, 10.0, z[0])),
            Normal(0, 1, 2),
            6,
            Q(6) + Q(1) - Q(1 + 1e-4),
        ),
        "two smooth impulses": Problem(
            lambda z: jax.nn.sigmoid(1e4 * (z[1:] - 4.5)).sum() + z[0] / 20,
            Normal(0, 1, 21),
            1.6,
            stats.binom.sf(1, 20, Q(4.5)),
        ),
        "three of twenty": Problem(
            lambda z: jnp.sum(z > 4.5), Normal(0, 1, 20), 3, stats.binom.sf(2, 20, Q(4.5))
        ),
        "AND of eight pixels": Problem(
            lambda x: jnp.where(jnp.all(x[:8] > 0.5), 100.0, x.sum()), pixels, 26, count_or_and
        ),
        "product of eight pixels": Problem(
            lambda x: x.sum() + 100 * jnp.prod(x[:8]), pixels, 26, count_or_and
        ),
        "common gate of pixels": Problem(
            lambda x: jnp.where(x[:2].sum() > 1.5, 4 * x[2:12].sum(), x[12:].sum()),
            Bernoulli(np.full(112, 0.1)),
            36,
            0.01 * stats.binom.sf(8, 10, 0.1) + 0.99 * stats.binom.sf(35, 100, 0.1),
        ),
        "patch": Problem(
            lambda x: jnp.maximum(x[8:].sum(), 20 * (x[:8].sum() - 6)),
            pixels,
            30,
            1e-8 + lit.sf(29),
        ),
        "impulse of variance": Problem(
            jnp.sum,
            Simulator(lambda z: z[0] * jnp.where(z[1] > gate, 10.0, 1.0), (2, 16)),
            34.6,
            stats.binom.pmf(k, 16, 1e-7) @ Q(34.6 / np.sqrt(16 + 99 * k)),
        ),
        "impulse and energy": Problem(
            jnp.sum,
            IID(Simulator(lambda z: z[0] ** 2 + 60 * (z[1] > 5), 2), 100),
            200,
            impulses @ stats.chi2.sf(200 - 60 * k, 100),
        ),
        "impulse and count": Problem(
            jnp.sum,
            IID(Simulator(lambda z: (z[0] > 0) + 15.0 * (z[1] > 5), 2), 100),
            80,
            impulses @ stats.binom.sf(79 - 15 * k, 100, 0.5),
        ),
    }
