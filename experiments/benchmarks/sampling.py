"""Tilted sampling and plain Monte Carlo, beside OpenTURNS and NumPy.

python -m experiments.benchmarks.sampling [--quick]
"""

from __future__ import annotations

import math
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ldpjax as ldp
from experiments.benchmarks.timing import Row, main, seconds, timed
from experiments.reliability_problems import PROBLEMS
from ldpjax.models import IID, Normal

N = 100
W, B, V = np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32)


def score(x: jax.Array) -> jax.Array:
    return jnp.tanh(x[..., None] * W + B) @ V


def network_mean(x: jax.Array) -> jax.Array:
    return score(x).mean()


def pooled_network(x: jax.Array) -> jax.Array:
    """Not a sum: units see neighbouring pairs, and their averages feed a second layer."""
    pooled = jnp.tanh(x[:, None] * W + jnp.roll(x, 1)[:, None] * W[::-1] / 2 + B).mean(axis=0)
    return jnp.tanh(2 * pooled + jnp.roll(pooled, 1)) @ V


def openturns(
    statistic: Callable[..., Any], threshold: float, size: int = N
) -> dict[str, Callable[[int], float]]:
    """Its two rare-event methods, from a seed to a probability, on the compiled statistic."""
    import openturns as ot

    ot.Log.Show(ot.Log.NONE)
    batched = jax.jit(jax.vmap(statistic))

    def evaluate(sample: Any) -> np.ndarray:
        return np.asarray(batched(np.asarray(sample, np.float32)), np.float64)[:, None]

    inputs = ot.RandomVector(ot.Normal(size))
    output = ot.CompositeRandomVector(ot.PythonFunction(size, 1, func_sample=evaluate), inputs)
    event = ot.ThresholdEvent(output, ot.GreaterOrEqual(), threshold)

    def run(build: Callable[[], Any], blocks: int) -> Callable[[int], float]:
        def estimate(seed: int) -> float:
            ot.RandomGenerator.SetSeed(seed)
            algorithm = build()
            algorithm.setBlockSize(1000)
            algorithm.setMaximumOuterSampling(blocks)
            try:
                algorithm.run()
            except RuntimeError:  # Cross-entropy's weights can all underflow.
                return 0.0
            return algorithm.getResult().getProbabilityEstimate()

        return estimate

    return {
        "SubsetSampling": run(lambda: ot.SubsetSampling(event), 10),
        "cross-entropy": run(
            lambda: ot.StandardSpaceCrossEntropyImportanceSampling(event, 0.3), 10
        ),
    }


def time_to_tenth(
    estimate: Callable[[int], float], truth: float, repeats: int
) -> tuple[float, str]:
    """Warm time × squared relative error, as the seconds to 10% error, and its parts."""
    times, found = np.array([seconds(lambda s=seed: estimate(s)) for seed in range(repeats)]).T
    error = math.sqrt(np.mean((found / truth - 1) ** 2))
    cost = float(np.median(times)) * (error / 0.1) ** 2
    return cost, f"{cost:.3g} s ({np.median(times):.3g} s for {error:.0%})"


def rare_event(name: str, statistic: Callable[..., Any], quick: bool) -> Row:
    model, key = Normal(0, 1, N), jax.random.key
    cold, found = seconds(lambda: ldp.tilted_threshold(key(1000), statistic, model, 1e-9))

    def ours(seed: int, rel_error: float = 0.1) -> float:
        return ldp.tilted_tail(key(seed), statistic, model, found.threshold, "upper", rel_error).p

    truth = ours(1001, 0.04 if quick else 0.02)
    cost, text = time_to_tenth(ours, truth, 10 if quick else 40)
    repeats = {"SubsetSampling": 30, "cross-entropy": 3}
    peers = {
        method: time_to_tenth(estimate, truth, repeats[method] // (3 if quick else 1))
        for method, estimate in openturns(statistic, found.threshold).items()
    }
    return Row(
        f"Time to 10% error at 1e-9: {name}",
        f"{text}; first call {cold:.1f} s",
        "OpenTURNS " + "; ".join(f"{method} {text}" for method, (_, text) in peers.items()),
        f"{min(peer for peer, _ in peers.values()) / cost:.1f}× the better",
    )


def reliability(quick: bool) -> Row:
    """The ratio of times to equal error on each public problem, and their geometric mean."""
    ratios, repeats = {}, 8 if quick else 20
    for name, (size, margin, truth) in list(PROBLEMS.items())[:: 6 if quick else 1]:
        model = Normal(0, 1, size)

        def ours(seed: int, margin: Any = margin, model: Any = model) -> float:
            return ldp.tilted_tail(jax.random.key(seed), margin, model, 0.0, "lower").p

        peer = openturns(lambda z, margin=margin: -margin(z), 0.0, size)["SubsetSampling"]
        ours(1000), peer(1000)
        ratios[name] = (
            time_to_tenth(peer, truth, repeats)[0] / time_to_tenth(ours, truth, repeats)[0]
        )
    worst = ", ".join(
        f"{name} {ratios[name]:.2g}×" for name in sorted(ratios, key=ratios.__getitem__)[:3]
    )
    mean = math.exp(np.mean(np.log(list(ratios.values()))))
    return Row(
        f"Time to equal error on {len(ratios)} reliability problems",
        f"least ahead on {worst}",
        "OpenTURNS SubsetSampling",
        f"{mean:.1f}× as a geometric mean",
    )


def numpy_tail(threshold: float, trials: int, by_unit: bool) -> float:
    """Two ways to write it in float32: all units at once, or one unit at a time in place."""
    rng, events, batch = np.random.default_rng(0), 0, 500
    for _ in range(trials // batch):
        x = rng.standard_normal((batch, N), np.float32)
        if by_unit:
            total, hidden = np.zeros(batch, np.float32), np.empty_like(x)
            for w, b, v in zip(W, B, V, strict=True):
                np.add(np.multiply(x, w, out=hidden), b, out=hidden)
                total += np.tanh(hidden, out=hidden) @ np.full(N, v / N, np.float32)
        else:
            total = (np.tanh(x[..., None] * W + B) @ V).mean(axis=1)
        events += np.count_nonzero(total >= threshold)
    return events / trials


def counting(quick: bool) -> Row:
    trials, key = 50_000 if quick else 200_000, jax.random.key(0)
    scores = score(jax.random.normal(key, (10**5,)))
    threshold = float(scores.mean() + 2 * scores.std() / math.sqrt(N))
    model = IID(Normal(0, 1), N)
    ours = timed(lambda: ldp.monte_carlo_tail(key, network_mean, model, threshold, trials=trials))
    plain, tuned = (timed(lambda u=u: numpy_tail(threshold, trials, u), 2) for u in (False, True))
    return Row(
        "Plain Monte Carlo, tanh network",
        f"{trials / ours.warm:,.0f} trials/s; first call {ours.cold:.1f} s; p = {ours.value.p:.4f}",
        f"NumPy float32 {trials / plain.warm:,.0f}/s, or {trials / tuned.warm:,.0f}/s in place "
        f"by unit; p = {plain.value:.4f}",
        f"{plain.warm / ours.warm:.1f}×, and {tuned.warm / ours.warm:.1f}×",
    )


_MEMORY = """
import resource, sys, jax, ldpjax as ldp
for trials in sys.argv[1:]:
    model = ldp.models.Normal(0, 1)
    ldp.monte_carlo_tail(jax.random.key(0), lambda x: x, model, 4.0, trials=float(trials))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(peak / 2 ** (20 if sys.platform == "darwin" else 10))
"""


def memory(quick: bool) -> Row:
    sizes = ["1e7", "1e8" if quick else "1e9"]
    command = [sys.executable, "-c", _MEMORY, *sizes]
    small, large = map(float, subprocess.check_output(command, text=True).split())
    ours = f"{small:.0f} MiB at {sizes[0]} trials, {large:.0f} MiB at {sizes[1]}"
    return Row("Peak host memory of Monte Carlo", ours, "", f"{large / small:.2f}× the memory")


def trained_cnn(size: int) -> Any:
    """A detector of targets whose pixels are lit with probability 0.3, in clutter of 0.1."""
    from flax import nnx

    classes = ldp.models.clutter(size, 0.1), ldp.models.RandomTargets(size, 0.1, 0.3)
    net = ldp.detectors.CNN(rngs=nnx.Rngs(0))
    return ldp.train(jax.random.key(0), net, *classes, steps=400).detector


def cnn(quick: bool) -> Iterator[Row]:
    key, size = jax.random.key(0), 64
    net, clutter = trained_cnn(size), ldp.models.clutter(size, 0.1)
    scene = ldp.models.scene(ldp.models.disc(size, 400), 0.1, 0.3)
    for name, model, side in (("miss", scene, "lower"), ("false alarm", clutter, "upper")):
        cold, rare = seconds(
            lambda m=model, s=side: ldp.tilted_threshold(key, net, m, 1e-9, s, 0.2)
        )
        warm, tail = seconds(
            lambda m=model, s=side, at=rare.threshold: ldp.tilted_tail(
                jax.random.key(1), net, m, at, s, 0.2
            )
        )
        level, trials = (1e-3, 50_000) if quick else (1e-4, 500_000)
        common = ldp.tilted_threshold(key, net, model, level, side, confidence=None)
        count = ldp.monte_carlo_tail(key, net, model, common.threshold, side, trials)
        yield Row(
            f"64×64 CNN, {name} near 1e-9 to 20%",
            f"{tail} in {warm:.1f} s; its threshold in {cold:.1f} s from cold",
            f"Plain Monte Carlo {count}",
            f"Tilted sampling there {common.tail}",
        )


def run(quick: bool) -> Iterator[Row]:
    yield counting(quick)
    yield memory(quick)
    yield rare_event("mean of a tanh network", network_mean, quick)
    yield rare_event("two-layer network, not a sum", pooled_network, quick)
    yield reliability(quick)
    yield from cnn(quick)


if __name__ == "__main__":
    main(run)
