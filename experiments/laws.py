"""Score distributions whose sums are known exactly, to hold estimates against.

The reference shares no code with ldpjax: the true law goes on a fine grid, and is convolved by a
plain FFT with no tilt, which is good to 1e-14.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, linalg, signal, special, stats

Draw = Callable[[np.random.Generator, int], np.ndarray]
_CELLS = 2**18


class Law(NamedTuple):
    """A mixture of SciPy distributions, as (weight, distribution) pairs."""

    parts: list[tuple[float, Any]]
    heavy: bool = False
    lattice: bool = False

    def draw(self, rng: np.random.Generator, m: int) -> np.ndarray:
        sizes = rng.multinomial(m, [weight for weight, _ in self.parts])
        scores = [
            law.rvs(size, random_state=rng)
            for (_, law), size in zip(self.parts, sizes, strict=True)
        ]
        return rng.permutation(np.concatenate(scores).astype(float))


def _one(law: Any, **kind: bool) -> Law:
    return Law([(1.0, law)], **kind)


LAWS = {
    "uniform": _one(stats.uniform()),
    "beta(2, 5)": _one(stats.beta(2, 5)),
    "Gaussian": _one(stats.norm()),
    "exponential": _one(stats.expon()),
    "gamma(3)": _one(stats.gamma(3)),
    "Laplace": _one(stats.laplace()),
    "Bernoulli(0.1)": _one(stats.bernoulli(0.1), lattice=True),
    "Poisson(2)": _one(stats.poisson(2), lattice=True),
    "zero-inflated": Law([(0.7, stats.randint(0, 1)), (0.3, stats.gamma(2))]),
    "two-humped": Law([(0.9, stats.norm()), (0.1, stats.norm(5, 0.7))]),
    "lognormal(0.75)": _one(stats.lognorm(0.75), heavy=True),
    "lognormal(1.25)": _one(stats.lognorm(1.25), heavy=True),
    "Pareto(2.5)": _one(stats.pareto(2.5), heavy=True),
    "Pareto(4)": _one(stats.pareto(4), heavy=True),
    "Student(4)": _one(stats.t(4), heavy=True),
    "Weibull(0.5)": _one(stats.weibull_min(0.5), heavy=True),
}


@functools.cache
def _nodes(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The law as many points, out to a tail of 1e-19."""
    values, weights = [], []
    for share, law in LAWS[name].parts:
        if isinstance(law.dist, stats.rv_discrete):
            x = np.arange(60.0)
            w = law.pmf(x)
        else:
            logits = np.linspace(0.001, 44, 22_000)
            tail = special.expit(-logits)
            x = np.append(law.ppf(tail), law.isf(tail))
            w = np.tile(tail * (1 - tail), 2)
        values.append(x[w > 0])
        weights.append(share * w[w > 0] / w.sum())
    order = np.argsort(np.concatenate(values))
    return np.concatenate(values)[order], np.concatenate(weights)[order]


@functools.cache
def true_threshold(name: str, n: int, p: float) -> tuple[float, float]:
    """The lowest threshold on the mean whose upper tail is at most p, and that tail."""
    x, w = _nodes(name)
    kept = (np.cumsum(w) > 1e-4 * p / n) & (np.cumsum(w[::-1])[::-1] > 1e-4 * p / n)
    x, w = x[kept], w[kept]
    mean = w @ x
    reach = 12 * np.sqrt(n * (w @ (x - mean) ** 2))
    low, high = n * mean - reach + 1.5 * (x[0] - mean), n * mean + reach + 1.5 * (x[-1] - mean)
    step = 1.0 if LAWS[name].lattice else (high - low) / _CELLS
    size = fft.next_fast_len(int((high - low) / step) + 4, real=True)
    cell, share = np.divmod(x / step, 1)
    cells = np.append(cell, cell + 1).astype(int) % size
    one = np.bincount(cells, np.append(w * (1 - share), w * share), size)
    index = int(low // step) + np.arange(size)
    tails = np.cumsum(fft.irfft(fft.rfft(one) ** n, size)[index % size][::-1])[::-1]
    first = int(np.argmax(tails <= p))
    return (index[first] - 0.5) * step / n, max(tails[first], 0.0)


class Process(NamedTuple):
    """A stationary series: how to draw it, and ``threshold(n, p)`` as in :func:`true_threshold`."""

    draw: Draw
    threshold: Callable[[int, float], tuple[float, float]]


def autoregression(rho: float) -> Process:
    """Gaussian AR(1) of unit variance."""

    def draw(rng: np.random.Generator, m: int) -> np.ndarray:
        return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=m + 200))[200:]

    def threshold(n: int, p: float) -> tuple[float, float]:
        return stats.norm.isf(p) * np.sqrt(linalg.toeplitz(rho ** np.arange(n)).sum()) / n, p

    return Process(draw, threshold)


def markov_chain(rho: float, ones: float) -> Process:
    """Zeros and ones with correlation ``rho`` between neighbours."""
    leave = (1 - rho) * np.array([ones, 1 - ones])

    def draw(rng: np.random.Generator, m: int) -> np.ndarray:
        runs = rng.geometric(leave, (m, 2)).ravel()
        runs = runs[: np.searchsorted(np.cumsum(runs), m + 200) + 1]
        return np.repeat(np.arange(runs.size) % 2, runs)[200 : m + 200].astype(float)

    def threshold(n: int, p: float) -> tuple[float, float]:
        chances = np.zeros((2, n + 1))
        chances[:, 0] = 1 - ones, ones
        step = np.array([[1 - leave[0], leave[1]], [leave[0], 1 - leave[1]]])
        for _ in range(n):
            chances = step @ chances
            chances[1] = np.roll(chances[1], 1)
        tails = np.cumsum(chances.sum(0)[::-1])[::-1]
        k = int(np.argmin(np.abs(np.log(tails + 1e-300) - np.log(p))))
        return k / n, tails[k]

    return Process(draw, threshold)
