"""Design a 2-bit quantizer by gradient ascent on the Chernoff information.

A sensor sees N(0, 1) under H0 and N(shift, 1) under H1, and may send two bits an observation. The
fusion centre averages one output level for each cell. The three edges and four levels are chosen
together by gradient ascent, and checked against a grid search that shares no code with it.

A one-bit quantizer's edge is then chosen for the miss itself, at n = 100 and α = 1e-6. The count
of ones lies on a lattice, so the descent follows the envelope of the randomized test, and is
checked against exact binomial tails.

    python -m experiments.quantizer
"""

from __future__ import annotations

import argparse
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import ArrayLike
from scipy.special import ndtr

import ldpjax as ldp


class Design(NamedTuple):
    """Edges (3,), levels (4,) and the Chernoff information that they reach."""

    edges: np.ndarray
    levels: np.ndarray
    information: float


def information(edges: jax.Array, levels: jax.Array, shift: float) -> jax.Array:
    """The edges act through the cells' probabilities, which are smooth although the score jumps."""

    def lmgf(mean: float) -> ldp.Lmgf:
        cells = jnp.diff(jax.scipy.special.ndtr(jnp.sort(edges) - mean), prepend=0.0, append=1.0)
        return ldp.empirical_lmgf(levels, jnp.log(cells))

    return ldp.chernoff_information(lmgf(0.0), lmgf(shift))


def ascend(shift: float, steps: int = 600) -> Design:
    """Climb from a lopsided quantizer."""
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, steps))

    def step(carry: tuple, _: None) -> tuple:
        design, state = carry
        loss, gradient = jax.value_and_grad(lambda d: -jnp.log(information(*d, shift)))(design)
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(design, updates), state), jnp.exp(-loss)

    start = jnp.array([-1.5, -1.0, 0.0]), jnp.arange(4.0)
    ((edges, levels), _), path = jax.lax.scan(step, (start, optimizer.init(start)), length=steps)
    return Design(np.sort(edges), np.asarray(levels), float(path[-1]))


def grid_search(shift: float, spacing: float = 0.05) -> Design:
    """Try every set of edges. The best levels are the cells' LLRs, so Chernoff's formula holds."""
    grid = shift / 2 + np.arange(-2, 2 + spacing / 2, spacing)
    edges = np.array(list(itertools.combinations(grid, 3)))
    p0, p1 = (np.diff(ndtr(edges - mean), prepend=0, append=1) for mean in (0, shift))
    overlap = np.min([(p0 ** (1 - t) * p1**t).sum(1) for t in np.linspace(0.4, 0.6, 41)], axis=0)
    best = overlap.argmin()
    return Design(edges[best], np.log(p1[best] / p0[best]), -np.log(overlap[best]))


def one_bit_edge(shift: float, n: int, alpha: float, steps: int = 100) -> float:
    """Descend on the miss, from an edge at H0's mean."""

    def log_miss(edge: jax.Array) -> jax.Array:
        h0, h1 = (
            ldp.empirical_lmgf([0, 1], jax.scipy.special.log_ndtr(jnp.array([-z, z])))
            for z in (-edge, shift - edge)
        )
        return ldp.theory.neyman_pearson(h0, h1, np.log(alpha), n).log_envelope

    slope, edge = jax.jit(jax.grad(log_miss)), 0.0
    for _ in range(steps):
        edge -= 2 / n * float(slope(edge))
    return edge


def exact_log_miss(edge: ArrayLike, shift: float, n: int, alpha: float) -> np.ndarray:
    """Of the randomized test on a binomial count."""
    edge = np.asarray(edge)
    return ldp.known_position_log_miss(n, ndtr(-edge), ndtr(shift - edge), alpha)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shift", type=float, default=1.0)
    shift = parser.parse_args().shift
    print("| Method | Edges | Levels, scaled to [0, 1] | Chernoff information | Of unquantized |")
    print("| --- | --- | --- | --- | --- |")
    for name, design in (("gradient ascent", ascend(shift)), ("grid search", grid_search(shift))):
        levels = (design.levels - design.levels[0]) / np.ptp(design.levels)
        print(
            f"| {name} | {np.round(design.edges, 3)} | {np.round(levels, 3)} "
            f"| {design.information:.6f} | {design.information / (shift**2 / 8):.2%} |"
        )
    test, grid = (shift, 100, 1e-6), np.linspace(-1, 1 + shift, 3001)
    print("\n| One bit, n = 100, α = 1e-6 | Edge | Exact log miss |\n| --- | --- | --- |")
    for name, edge in (
        ("start", 0.0),
        ("gradient descent", one_bit_edge(*test)),
        ("grid search", grid[exact_log_miss(grid, *test).argmin()]),
    ):
        print(f"| {name} | {edge:.3f} | {exact_log_miss(edge, *test):.3f} |")


if __name__ == "__main__":
    main()
