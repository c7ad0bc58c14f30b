"""Score distributions whose sums are known exactly, to hold estimates against.

The reference shares no code with ldpjax: the true law goes on a fine grid, and is convolved by a
plain FFT with no tilt, which is good to 1e-14.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, optimize, signal, special, stats

Draw = Callable[[np.random.Generator, int], np.ndarray]
_CELLS = 2**18


class Law(NamedTuple):
    """A mixture of SciPy distributions, as (weight, distribution) pairs."""

    parts: list[tuple[float, Any]]
    heavy: bool = False
    lattice: bool = False
    contaminated: bool = False

    def draw(self, rng: np.random.Generator, m: int) -> np.ndarray:
        sizes = rng.multinomial(m, [weight for weight, _ in self.parts])
        scores = [
            law.rvs(size, random_state=rng)
            for (_, law), size in zip(self.parts, sizes, strict=True)
        ]
        return rng.permutation(np.concatenate(scores).astype(float))


def _one(law: Any, **kind: bool) -> Law:
    return Law([(1.0, law)], **kind)


def _contaminated(share: float, std: float) -> Law:
    return Law([(1 - share, stats.norm()), (share, stats.norm(0, std))], contaminated=True)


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
    "Student(3)": _one(stats.t(3), heavy=True),
    "Student(8)": _one(stats.t(8), heavy=True),
    "Gumbel": _one(stats.gumbel_r()),
    "mirrored gamma(3)": _one(stats.pearson3(-2 / 3**0.5)),
    "normal, 1e-3 at 5σ": _contaminated(1e-3, 5),
    "normal, 1e-4 at 10σ": _contaminated(1e-4, 10),
}

# No constant of the tail model was chosen with these laws in view.
HELD_OUT = {
    "triangular": _one(stats.triang(0.3)),
    "Rayleigh": _one(stats.rayleigh()),
    "chi-square(1)": _one(stats.chi2(1)),
    "skew normal(4)": _one(stats.skewnorm(4)),
    "hyperbolic secant": _one(stats.hypsecant()),
    "inverse Gaussian(0.5)": _one(stats.invgauss(0.5)),
    "negative binomial": _one(stats.nbinom(3, 0.5), lattice=True),
    "two normals": Law([(0.8, stats.norm()), (0.2, stats.norm(0.5, 2))]),
    "Student(5.5)": _one(stats.t(5.5), heavy=True),
    "F(6, 12)": _one(stats.f(6, 12), heavy=True),
    "Fréchet(5)": _one(stats.invweibull(5), heavy=True),
    "Johnson SU": _one(stats.johnsonsu(-0.5, 1.5), heavy=True),
    "Weibull(0.7)": _one(stats.weibull_min(0.7), heavy=True),
    "Lomax(6)": _one(stats.lomax(6), heavy=True),
}
LAWS |= HELD_OUT


@functools.cache
def nodes(name: str) -> tuple[np.ndarray, np.ndarray]:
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
            w = np.tile(tail * (1 - tail), 2) * np.isfinite(x)
        values.append(x[w > 0])
        weights.append(share * w[w > 0] / w.sum())
    order = np.argsort(np.concatenate(values))
    return np.concatenate(values)[order], np.concatenate(weights)[order]


@functools.cache
def true_threshold(name: str, n: int, p: float) -> tuple[float, float]:
    """The lowest threshold on the mean whose upper tail is at most p, and that tail."""
    x, w = nodes(name)
    if n == 1 and not LAWS[name].lattice:  # No grid is fine enough near the end of a bounded law.

        def gap(at: float) -> float:
            return sum(share * law.sf(at) for share, law in LAWS[name].parts) - p

        return optimize.brentq(gap, x[0], x[-1], xtol=1e-16), p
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


def autoregression_std(rho: float, n: int) -> float:
    """Of the mean of n rows of a unit AR(1)."""
    lags = np.arange(1, n)
    return float(np.sqrt(n + 2 * (n - lags) @ rho**lags) / n)


def autoregression(rho: float) -> Process:
    """Gaussian AR(1) of unit variance."""

    def draw(rng: np.random.Generator, m: int) -> np.ndarray:
        return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=m + 500))[500:]

    def threshold(n: int, p: float) -> tuple[float, float]:
        return stats.norm.isf(p) * autoregression_std(rho, n), p

    return Process(draw, threshold)


def _runs(rng: np.random.Generator, leave: np.ndarray, m: int) -> np.ndarray:
    """A stationary chain of zeros and ones, given the chance of leaving each."""
    first = int(rng.random() < leave[0] / leave.sum())
    runs = rng.geometric(np.roll(leave, first), (int(m * leave.min()) * 2 + 50, 2)).ravel()
    return np.repeat((np.arange(runs.size) + first) % 2, runs)[:m].astype(float)


@functools.cache
def _ones(leave0: float, leave1: float, n: int) -> np.ndarray:
    """The law of the number of ones in n steps of that chain."""
    chances = np.zeros((2, n + 1))
    chances[:, 0] = np.array([leave1, leave0]) / (leave0 + leave1)
    step = np.array([[1 - leave0, leave1], [leave0, 1 - leave1]])
    for _ in range(n):
        chances = step @ chances
        chances[1] = np.roll(chances[1], 1)
    return chances.sum(0)


def markov_chain(rho: float, ones: float) -> Process:
    """Zeros and ones with correlation ``rho`` between neighbours."""
    leave = (1 - rho) * np.array([ones, 1 - ones])

    def threshold(n: int, p: float) -> tuple[float, float]:
        tails = np.cumsum(_ones(*leave, n)[::-1])[::-1]
        k = int(np.argmin(np.abs(np.log(tails + 1e-300) - np.log(p))))
        return k / n, tails[k]

    return Process(lambda rng, m: _runs(rng, leave, m), threshold)


def _normal_mixture(means: Any, stds: Any, weights: Any, p: float) -> tuple[float, float]:
    def gap(at: float) -> float:
        return np.sum(weights * special.ndtr((means - at) / stds)) - p

    return optimize.brentq(gap, 0, 100), p


def regime_switching(shift: float = 0.5, share: float = 0.01, spell: float = 100) -> Process:
    """Unit normal noise, raised for that share of the time in spells of that mean length."""
    leave = np.array([share / (1 - share), 1]) / spell
    return Process(
        lambda rng, m: rng.normal(size=m) + shift * _runs(rng, leave, m),
        lambda n, p: _normal_mixture(shift * np.arange(n + 1) / n, n**-0.5, _ones(*leave, n), p),
    )


def slow_drift(size: float = 0.1, rho: float = 0.98) -> Process:
    """Unit normal noise, plus a small AR(1)."""
    return Process(
        lambda rng, m: rng.normal(size=m) + size * autoregression(rho).draw(rng, m),
        lambda n, p: (stats.norm.isf(p) * np.hypot(n**-0.5, size * autoregression_std(rho, n)), p),
    )


def drifting_spread(size: float = 0.4, rho: float = 0.98) -> Process:
    """Normal noise whose log spread is an AR(1). T is normal given the spreads."""

    @functools.cache
    def threshold(n: int, p: float) -> tuple[float, float]:
        # Wide spreads are sampled by raising the first innovations, and weighted back.
        rng, paths = np.random.default_rng(0), 20_000
        push = 3 * np.append(1, np.full(n - 1, np.sqrt((1 - rho) / (1 + rho))))
        push = push / np.linalg.norm(push) * 3 * (np.arange(paths) % 2)[:, None]
        z = rng.normal(size=(paths, n)) + push
        weights = 2 / (1 + np.exp(z @ push[1] - 4.5)) / paths
        z[:, 1:] *= np.sqrt(1 - rho**2)
        stds = np.sqrt(np.exp(2 * size * signal.lfilter([1], [1, -rho], z)).sum(1)) / n
        return _normal_mixture(0.0, stds, weights, p)

    def draw(rng: np.random.Generator, m: int) -> np.ndarray:
        return rng.normal(size=m) * np.exp(size * autoregression(rho).draw(rng, m))

    return Process(draw, threshold)


def garch(rng: np.random.Generator, m: int) -> np.ndarray:
    """GARCH(1, 1) with 0.1 and 0.85, of unit variance."""
    scores, variance = rng.normal(size=m + 500).tolist(), 1.0
    for i, z in enumerate(scores):
        scores[i] = z * variance**0.5
        variance = 0.05 + 0.1 * scores[i] ** 2 + 0.85 * variance
    return np.array(scores[500:])
