"""Training against scikit-learn, the exponents reached, and the cost of a rate's gradient."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np
from flax import nnx
from sklearn.neural_network import MLPClassifier

import ldpjax as ldp
from experiments.benchmarks.timing import Row, main, seconds, timed
from ldpjax.detectors import MLP
from ldpjax.models import Laplace

KEY = jax.random.key(0)
SLACK = 2e-4
"""A held-out loss this close to ours counts as the same."""


def _laplace(seed: int, m: int) -> np.ndarray:
    return np.random.default_rng(seed).laplace([[[0.0]], [[1.0]]], size=(2, m, 1))


def _loss(logit: Callable[[np.ndarray], np.ndarray], held_out: np.ndarray) -> float:
    return float(ldp.detectors.objectives.cross_entropy(*(logit(x) for x in held_out)))


def _peer(seed: int, x: np.ndarray, held_out: np.ndarray, goal: float) -> tuple[float, bool]:
    """Seconds of scikit-learn's epochs until it reaches the goal, and whether it ever did."""
    peer, spent = MLPClassifier((10, 10), random_state=seed), 0.0
    rows, labels = np.concatenate(x), np.repeat([0, 1], x.shape[1])
    for _ in range(60):
        start = time.perf_counter()
        peer.partial_fit(rows, labels, classes=[0, 1])
        spent += time.perf_counter() - start
        if _loss(lambda x: np.diff(peer.predict_log_proba(x))[:, 0], held_out) <= goal + SLACK:
            return spent, True
    return spent, False


def speed(quick: bool) -> Iterator[Row]:
    held_out, m = _laplace(100, 100_000), 10_000
    ours, peers, losses = [], [], []
    for seed in range(3 if quick else 7):
        x, net = _laplace(seed, m), MLP(1, rngs=nnx.Rngs(seed))
        ours.append(timed(lambda x=x, net=net: ldp.train(KEY, net, *x).detector, 3))
        losses.append(_loss(ours[-1].value, held_out))
        peers.append(_peer(seed, x, held_out, losses[-1]))
    warm, peer = statistics.median(t.warm for t in ours), statistics.median(p[0] for p in peers)
    whole = MLPClassifier((10, 10), random_state=0)
    default, _ = seconds(lambda: whole.fit(np.concatenate(x), np.repeat([0, 1], m)))
    yield Row(
        f"Fit a 10×10 MLP to {m:,} rows a class, to held-out loss {statistics.median(losses):.4f}",
        f"{warm * 1e3:.0f} ms ({ours[0].cold:.1f} s with compilation)",
        f"MLPClassifier {peer * 1e3:.0f} ms (its default fit: {default * 1e3:.0f} ms)",
        f"{peer / warm:.1f}×; it got there in {sum(p[1] for p in peers)} of {len(peers)} runs",
    )


def gradient(quick: bool) -> Iterator[Row]:
    graph, params, rest = nnx.split(MLP(1, rngs=nnx.Rngs(0)), nnx.Param, ...)

    def scores(params: nnx.State, x: jax.Array) -> jax.Array:
        return nnx.merge(graph, params, rest)(x)

    def rate(params: nnx.State, x: jax.Array) -> jax.Array:
        return ldp.rate(ldp.empirical_lmgf(scores(params, x)), threshold)

    threshold = float(np.quantile(scores(params, _laplace(0, 1000)[0]), 0.75))

    for m in (100_000,) if quick else (10_000, 100_000, 1_000_000):
        x = jax.numpy.asarray(_laplace(0, m)[0])
        network, value, both = (
            timed(lambda f=f, x=x: f(params, x), 15).warm
            for f in map(jax.jit, (scores, rate, jax.value_and_grad(rate)))
        )
        yield Row(
            f"A rate and its gradient in the weights, {m:,} rows",
            f"{both * 1e3:.2f} ms",
            f"the rate alone {value * 1e3:.2f} ms; the scores alone {network * 1e3:.2f} ms",
            f"{both / value:.1f} and {both / network:.1f} times their cost",
        )


def quality(quick: bool) -> Iterator[Row]:
    h0, h1, seeds, sizes = Laplace(0, 1), Laplace(1, 1), 5 if quick else 15, (1000, 10_000)
    fits = ldp.train_many(KEY, lambda rngs: MLP(1, rngs=rngs), h0, h1, seeds=seeds, sizes=sizes)
    shares = np.reshape(
        [ldp.efficiency(fit.detector, h0, h1).chernoff for fit in fits], (-1, seeds)
    )
    for m, row in zip(sizes, shares, strict=True):
        yield Row(
            f"Laplace shift, {m:,} rows a class: share of the Chernoff information",
            f"median {np.median(row):.2%}",
            "the LLR, 100%",
            f"{row.min():.2%} to {row.max():.2%} over {seeds} seeds",
        )

    variance = np.array([4.0, 0.25])
    models = ldp.models.Normal(0, variance[::-1] ** 0.5), ldp.models.Normal(1, variance**0.5)

    def exponents(objective: str) -> np.ndarray:
        fits = ldp.train_many(
            KEY, lambda rngs: MLP(2, (), rngs=rngs), *models, objective, seeds=5, sizes=[10_000]
        )
        w = np.array([fit.detector(np.eye(2)) - fit.detector(np.zeros(2)) for fit in fits])
        return w.sum(1) ** 2 / (2 * w**2 @ variance)

    stein, plain = exponents("stein"), np.median(exponents("cross_entropy"))
    yield Row(
        "Linear detector, 10,000 rows a class: Stein exponent, of a possible 2.125",
        f"median {np.median(stein):.3f}, least {stein.min():.3f}",
        f"cross-entropy {plain:.3f}",
        f"{np.median(stein) / 2.125:.1%} of the best; {np.median(stein) / plain:.1f}×",
    )


def run(quick: bool) -> Iterator[Row]:
    for part in (speed, gradient, quality):
        yield from part(quick)


if __name__ == "__main__":
    main(run)
