"""Check JAX's default device: its results against the CPU's, and then its speed.

python -m experiments.benchmarks.device [--quick]

It prints two Markdown tables, and exits with status 1 if a result differs.
"""

from __future__ import annotations

import functools
import itertools
import math
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import ldpjax as ldp
from experiments.benchmarks.sampling import N, network_mean, pooled_network, trained_cnn
from experiments.benchmarks.timing import is_quick, print_table, seconds
from ldpjax.detectors import CNN, MLP, scores
from ldpjax.models import IID, Laplace, Normal, RandomTargets, clutter

SIDE = 64


class Check(NamedTuple):
    """A computation, and how far two devices may differ on it."""

    name: str
    compute: Callable[[], Any]
    allowed: float


class Task(NamedTuple):
    """A call to time, the work that it does, and whether a call's value is an answer."""

    name: str
    call: Callable[[], Any]
    count: float = 0
    unit: str = ""
    answered: Callable[[Any], Any] = lambda value: True


def _key(seed: int = 0) -> jax.Array:
    return jax.random.key(seed)


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _offset_scores(layer: Callable[..., nnx.Module], *row: int) -> np.ndarray:
    """A user's layer of 64 units, at Flax's default precision, on features of 1000 ± 1."""
    net = layer(row[-1], 64, rngs=nnx.Rngs(0))
    return scores(lambda x: net(x).max(), 1000 + _normal(4096, *row))


def _rate(values: jax.Array) -> jax.Array:
    return ldp.rate(ldp.empirical_lmgf(values), values.mean() + values.std())


@jax.jit
def _rate_gradient(net: MLP, x: jax.Array) -> jax.Array:
    graph, params, rest = nnx.split(net, nnx.Param, ...)
    slopes = jax.grad(lambda p: _rate(nnx.merge(graph, p, rest)(x)))(params)
    return jnp.concatenate([slope.ravel() for slope in jax.tree.leaves(slopes)])


def _tail_gradient(key: jax.Array, weights: jax.Array, rel_error: float) -> jax.Array:
    """That of log P(w·x ≥ 6) in w, for normal x. At weights of length 1 it is 36.95 w."""
    noise = Normal(0, 1, weights.shape)
    return jax.grad(
        lambda w: ldp.tilted_log_tail(key, lambda x: x @ w, noise, 6.0, rel_error=rel_error)
    )(weights)


def _log_tail_slope() -> jax.Array:
    weights = jnp.full(N, N**-0.5)
    return jnp.log(_tail_gradient(_key(), weights, 0.02) @ weights)


def _mlp() -> MLP:
    return MLP(4, rngs=nnx.Rngs(0))


def _trained_loss() -> float:
    x = _normal(10_000, 4)
    return float(ldp.train(_key(), _mlp(), x, x + 1).history.validation_loss[-1])


def checks() -> list[Check]:
    """Each allows float32's rounding of the quantity, or five standard errors where runs part."""
    noise, images = Normal(0, 1, N), _normal(256, SIDE, SIDE)
    conv = functools.partial(nnx.Conv, kernel_size=(3, 3))
    return [
        Check("A million normal draws", lambda: noise.sample(_key(), (10_000,)), 1e-5),
        Check("Your own `Linear` on 1000 ± 1", lambda: _offset_scores(nnx.Linear, 64), 5e-3),
        Check("Your own `Conv` on 1000 ± 1", lambda: _offset_scores(conv, 4, 4, 16), 5e-3),
        Check("CNN scores", lambda: scores(CNN(rngs=nnx.Rngs(0)), images), 1e-4),
        Check("A rate from 3e6 scores", lambda: _rate(_normal(3 * 10**6)), 1e-5),
        Check("A rate's gradient", lambda: _rate_gradient(_mlp(), _normal(10**5, 4)), 1e-4),
        Check(
            "A share counted in 1e6 trials",
            lambda: ldp.monte_carlo_tail(_key(), jnp.mean, noise, 0.1).p,
            5 * math.sqrt(2 * 0.16 * 0.84 / 1e6),  # Another batch size gives other draws.
        ),
        Check(
            "log p near 1e-9, sampled to 2%",
            lambda: ldp.tilted_tail(_key(), jnp.mean, noise, 0.6, rel_error=0.02).log_p,
            5 * 0.02 * math.sqrt(2),
        ),
        Check("The log of a sampled tail's slope, to 2%", _log_tail_slope, 5 * 0.02 * math.sqrt(2)),
        Check("The held-out loss after training", _trained_loss, 5e-3),
    ]


def difference(check: Check) -> float:
    """The largest difference between the default device's result and the CPU's."""
    here = np.asarray(check.compute(), np.float64)
    with jax.default_device(jax.devices("cpu")[0]):
        return float(np.abs(here - np.asarray(check.compute(), np.float64)).max())


def tasks(scale: float) -> Iterator[Task]:
    """At a scale of 1, the sizes fill a large GPU."""
    noise, empty, cnn = Normal(0, 1, N), clutter(SIDE, 0.1), trained_cnn(SIDE)
    partial = functools.partial

    for side in (SIDE, 512):
        count = math.ceil(scale * 2**28 / side**2)
        images = clutter(side, 0.1).sample(_key(), (count,))
        for where, x in (("the host", np.array(images)), ("the device", images)):
            name = f"Scoring: CNN, {side}×{side}, from {where}"
            yield Task(name, partial(scores, cnn, x), count, "images")

    count = int(scale * 1e8)
    values = Normal(0, 1).sample(_key(), (count,))
    yield Task("Compression, and a rate", partial(jax.jit(_rate), values), count, "scores")

    for name, statistic, model, trials in (
        (f"tanh network, {N} observations", network_mean, IID(Normal(0, 1), N), scale * 1e8),
        (f"CNN, {SIDE}×{SIDE}", cnn, empty, scale * 4e6),
    ):
        call = partial(ldp.monte_carlo_tail, _key(), statistic, model, 0.0, trials=int(trials))
        yield Task(f"Counting: {name}", call, int(trials), "trials")

    # How long a sampler runs is itself random, so each call takes a new key.
    keys = map(_key, itertools.count())

    def threshold(statistic: Any, model: Any, error: float) -> Any:
        return ldp.tilted_threshold(next(keys), statistic, model, 1e-9, rel_error=error)

    for name, statistic, model, error in (
        ("two-layer network", pooled_network, noise, 0.1),
        (f"CNN, {SIDE}×{SIDE}", cnn, empty, 0.2),
    ):
        name = f"Sampling: {name}, the threshold for 1e-9 to {error:.0%}"
        call = partial(threshold, statistic, model, error)
        yield Task(name, call, answered=lambda found: found.tail.ok)

    count = int(scale * 1e7)
    rows = Normal(0, 1, 4).sample(_key(), (count,))
    yield Task("Gradient of a rate in an MLP", partial(_rate_gradient, _mlp(), rows), count, "rows")
    yield Task(
        f"Gradient of `tilted_log_tail` at 1e-9, in {N} weights",
        lambda: _tail_gradient(next(keys), jnp.full(N, N**-0.5), 0.1),
        answered=lambda slopes: np.isfinite(slopes).all(),
    )

    for name, net, h0, h1, steps, size in (
        ("MLP", _mlp(), Laplace(0, 1, 4), Laplace(1, 1, 4), 1000, 128),
        (f"CNN, {SIDE}×{SIDE}", cnn, empty, RandomTargets(SIDE, 0.1, 0.3), 400, 32),
    ):
        call = partial(ldp.train, _key(), net, h0, h1, steps=steps, batch_size=size, patience=20)
        yield Task(f"Training: {name}, {size} rows a class", call, steps, "steps")


def timing_row(task: Task, repeats: int) -> tuple[str, ...]:
    """A sampler may give up early, so a row says how many of its calls did."""
    (cold, *later), values = zip(*(seconds(task.call) for _ in range(1 + repeats)), strict=True)
    warm, withheld = statistics.median(later), sum(not task.answered(value) for value in values)
    name = f"{task.name} (withheld in {withheld} of {len(values)} calls)" if withheld else task.name
    size = f"{task.count:,} {task.unit}" if task.count else ""
    rate = f"{task.count / warm:.3g}" if task.count else ""
    return name, size, f"{cold:.2g}", f"{warm:.3g}", rate


def main() -> None:
    quick, found = is_quick(), [(check, difference(check)) for check in checks()]
    print_table(
        ("Result", "Difference from the CPU's", "Allowed", "Agrees"),
        (
            (
                check.name,
                f"{gap:.1g}",
                f"{check.allowed:.2g}",
                "yes" if gap <= check.allowed else "NO",
            )
            for check, gap in found
        ),
    )
    scale = 0.002 if quick else 0.05 if jax.default_backend() == "cpu" else 1
    print_table(
        ("Task", "Size", "First call, s", "Warm, s", "A second"),
        (timing_row(task, 1 if quick else 5) for task in tasks(scale)),
    )
    if not all(gap <= check.allowed for check, gap in found):
        sys.exit("The device and the CPU disagree.")


if __name__ == "__main__":
    main()
