"""What the survey's tasks share. A floor is work that no method could leave out, done plainly.

JAX and Flax are imported inside the tasks, so that those which need neither show it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import ldpjax as ldp

Call = Callable[[], Any]
Timed = tuple[Call, Call | None]


class Task(NamedTuple):
    """``prepare(size)`` makes the input, and gives the call to time and its floor."""

    prepare: Callable[[int], Timed]
    sizes: Sequence[int]
    unit: str


FEWER_SCORES = 10**2, 10**4, 10**7
SCORES, OBSERVATIONS, SIDES = (10**2, 10**4, 10**6, 10**7), (1, 10**2, 10**4, 10**6), (32, 128, 512)
THRESHOLDS = np.linspace(2.1, 2.9, 20)


def scores(m: int, kind: str = "skewed") -> list[np.ndarray]:
    """Two classes, with m scores in all."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(m)
    draw = {
        "skewed": lambda: rng.gamma(4, 0.5, m // 2),
        "heavy": lambda: rng.standard_t(3, m // 2),
        "lattice": lambda: rng.poisson(3, m // 2) * 1.0,
        "series": lambda: lfilter([0.44], [1, -0.9], rng.normal(size=m // 2)),
    }[kind]
    return [draw(), draw() + 1]


def sorting(classes: list[np.ndarray]) -> Call:
    return lambda: [np.sort(rows) for rows in classes]


def subjects(count: int, rows: int = 100) -> tuple[list[np.ndarray], np.ndarray]:
    """Two classes of ``count`` subjects, whose means differ a little, and each row's subject."""
    rng, ids = np.random.default_rng(count), np.repeat(np.arange(count), rows)
    return [x + rng.normal(0, 0.1, count)[ids] for x in scores(2 * ids.size)], ids


def first_key(seed: int = 0) -> Any:
    import jax

    return jax.random.key(seed)


def network(kind: str, *shape: int) -> Any:
    from flax import nnx

    return getattr(ldp.detectors, kind)(*shape, rngs=nnx.Rngs(0))


def laplace_rows(m: int, shifts: Sequence[float] = (0.0, 0.5)) -> list[np.ndarray]:
    rng = np.random.default_rng(m)
    return [rng.laplace(shift, 1, (m // 2, 4)).astype(np.float32) for shift in shifts]


def forward(net: Any, rows: np.ndarray, count: int) -> Call:
    """The network alone, on about ``count`` rows that are ready in batches."""
    import jax

    apply, frozen = jax.jit(lambda f, x: f(x)), ldp.models.pure(net)
    batch = jax.device_put(rows[: max(1, 2**16 // rows[0].size)])
    return lambda: [apply(frozen, batch) for _ in range(math.ceil(count / len(batch)))]


def scenes(side: int) -> tuple[Any, Any]:
    return ldp.models.clutter(side, 0.1), ldp.models.scene(ldp.models.disc(side, 200), 0.1, 0.4)


def product() -> Any:
    """Three unlike marginals, one of them from SciPy."""
    from scipy import stats

    return ldp.models.Product([ldp.models.Normal(0, 1), ldp.models.Laplace(0, 1), stats.gamma(2)])


def pulses() -> Any:
    """Eight correlated complex pulses."""
    return ldp.models.ComplexNormal(0, 0.9 ** abs(np.subtract.outer(np.arange(8), np.arange(8))))
