"""The shortcut for a mean of independent scores: tilt one observation.

Under a tilt the observations stay independent, so no chain in n dimensions is needed. The law of
one score is a weighted point set: a randomly shifted quadrature rule for a scalar observation, and
evenly spread importance samples otherwise. Sums of n draws from the tilted set then give

    P(T ≥ γ) = exp(n φ(t)) · E_t[exp(−n t T) · 1(T ≥ γ)]

at a cost that does not grow with n. Each run has its own point set, so the interval covers that
error too. Where a few rare scores carry the tilted law, the shortcut declines.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import log_ndtr

from ldpjax.sampling import probes, ties
from ldpjax.sampling.noise import Seed, Stream, generator
from ldpjax.sampling.runs import Array, Summary, log_sum, log_tails, summarize
from ldpjax.sampling.spaces import Noise, Pixels
from ldpjax.sampling.target import Target, in_chunks

_NODES = 8192
_REACH = 37.0
_PROBE_RADIUS = 16.0
_RUNS, _TRIALS = 16, 256
_BINS, _GROUPS, _ATOMS = 2048, 128, 1024
_MAX_RUNGS = 2000
_MAX_EFFORT = 10
_MIN_POINTS = 100
_MAX_SOBOL = 256


class _Points(NamedTuple):
    scores: Array
    log_weights: Array

    def tilted(self, tilt: float) -> tuple[Array, float]:
        """The tilted probabilities, and φ(tilt)."""
        exponents = self.log_weights + tilt * self.scores
        log_total = float(log_sum(exponents))
        return np.exp(exponents - log_total), log_total


def _binned(bins: Any, scores: Array, log_weights: Array, count: int) -> Array:
    """Each bin's total weight and weighted score, of shape (2, count)."""
    weights = np.exp(log_weights)
    return np.array([np.bincount(bins, x, count) for x in (weights, weights * scores)])


@jax.jit
def _scores(target: Target, z: jax.Array) -> jax.Array:
    return in_chunks(target, lambda _, part: jax.vmap(target)(part), Stream.of(), z)


def _marks(scores: Array, chances: Array, fineness: int) -> Array:
    """Scores that part the line: evenly near the mean, and at a fixed ratio far from it."""
    mean = chances @ scores
    steps = np.arange(-16 * fineness, 16 * fineness + 1) / fineness
    return mean + chances @ np.abs(scores - mean) * np.sinh(steps)


def _sums(rng: np.random.Generator, scores: Array, chances: Array, n: int, trials: int) -> Array:
    """Draws of the sum of n scores."""
    scores, chances = scores[chances > 1e-18], chances[chances > 1e-18]
    if n <= _GROUPS and len(scores) > n:
        return rng.choice(scores, (trials, n), p=chances).sum(axis=1)
    # Count the draws in each narrow group of scores. The little variance within groups is normal.
    middles = np.cumsum(chances) - chances / 2
    group = np.arange(len(scores))
    if len(scores) > _ATOMS:
        # Equal shares alone would put rare large scores in a group with common ones.
        group = (middles * _GROUPS).astype(int) + np.searchsorted(
            _marks(scores, chances, 4), scores
        )
        group = np.unique(group, return_inverse=True)[1]
    mass = np.bincount(group, chances)
    mean = np.bincount(group, chances * scores) / mass
    variance = np.bincount(group, chances * (scores - mean[group]) ** 2) / mass
    counts = rng.multinomial(n, mass / mass.sum(), trials)
    return counts @ mean + np.sqrt(counts @ variance) * rng.standard_normal(trials)


class Sums:
    """Tails of the mean of n scores, from the target of one.

    Attributes:
        usable: Whether the scores are finite and vary.
        greatest: The greatest score, where the quadrature shows it, and otherwise ∞.
        anchors: For each tilt, the tilted mean and a rough log tail there.
    """

    method = "tilting one observation"

    def __init__(self, one: Target, n: int, seed: Seed) -> None:
        self.one, self.n, self.seed = one, n, seed
        self._scalar = one.space.size == 1 and isinstance(one.space, Noise | Pixels)
        self._batch = 2 * one.batch
        self._totals = functools.cache(self._bin)
        self._points = functools.cache(self._point_set)
        self._trials = functools.lru_cache(256)(self._draw)
        scores, log_weights = next(self._observe(0, range(1)))
        self.usable = bool(len(scores) and np.isfinite(scores).all() and np.ptp(scores) > 0)
        self.anchors: list[tuple[float, float]] = []
        self._tilts = [0.0]
        if self.usable:
            chances = np.exp(log_weights - log_sum(log_weights))
            shares = np.sort(scores)[:: max(1, len(scores) // _BINS)]
            self._edges = np.union1d(shares, _marks(scores, chances, 32))
            # A peak may lie between nodes, but not by more than the score changes across one.
            peak = int(scores.argmax())
            step = np.ptp(scores[max(peak - 1, 0) : peak + 2]) * isinstance(one.space, Noise)
            self.greatest = scores[peak] + step if self._scalar else math.inf
            self.center = float(chances @ scores)
            self._pilot = _Points(scores - self.center, log_weights - log_sum(log_weights))
            lattice = ties.lattice_of(scores[self._pilot.log_weights > -30], one.dtype)
            span = lattice.span / n
            # Sums are made in float64, so T can be far narrower than the rounding of one score.
            # Only a T that is nearly normal, though, is free of the ties that rounding decides.
            variance = chances @ self._pilot.scores**2 if self._extend() else math.inf
            most = ties.NEGLIGIBLE * math.sqrt(variance / n)
            self.lattice = ties.Lattice(lattice.offset, span, min(lattice.slack, span / 100), most)

    def _nodes(self, run: int, batch: int) -> tuple[Any, Array]:
        """A scalar observation's scores and log weights, by quadrature."""
        space = self.one.space
        if isinstance(space, Pixels):
            z = np.arange(_NODES) % 2.0
            log_weights = -np.logaddexp(0, (1 - 2 * z) * space.log_odds.item())
        else:
            shift = generator(*self.seed, run, batch).random()
            v = ((np.arange(_NODES) + shift) * 2 / _NODES - 1) * math.asinh(_REACH)
            z = np.sinh(v)
            log_weights = np.log(np.cosh(v)) - z**2 / 2
        return _scores(self.one, z[:, None].astype(space.dtype)), log_weights

    def _samples(self, run: int, batches: range) -> Iterator[tuple[Any, Any]]:
        """Any other observation's, by importance sampling."""
        space = self.one.space
        even = space.size <= _MAX_SOBOL and not isinstance(space, Pixels)
        lucks = probes.even_luck((*self.seed, run), space.size, space.dtype, self._batch, batches)
        for batch in batches:
            # Along one sequence the directions must stay, or its points would not cancel.
            stream = Stream.of(*self.seed, run, 0 if even else batch)
            luck = next(lucks) if even else None
            yield probes.probe(self.one, stream, _PROBE_RADIUS, 0.875, self._batch, given=luck)[:2]

    def _observe(self, run: int, batches: range) -> Iterator[tuple[Array, Array]]:
        """Scores of single observations, and their log weights, a batch at a time."""
        nodes = (self._nodes(run, batch) for batch in batches)
        for found in nodes if self._scalar else self._samples(run, batches):
            scores, log_weights = (np.asarray(x, np.float64) for x in found)
            # A score may overflow where nothing that can be estimated would feel it.
            kept = (log_weights > -np.inf) & (np.isfinite(scores) | (log_weights > -200))
            yield scores[kept], log_weights[kept]

    def _bin(self, run: int, effort: int) -> Array:
        """The totals of a run's first 2^effort batches. A score on an edge has a bin to itself."""
        if not effort:
            totals = np.zeros((2, 2 * len(self._edges) + 1))
        else:
            totals = self._totals(run, effort - 1).copy()
        for scores, log_weights in self._observe(run, range(2**effort // 2, 2**effort)):
            bins = np.searchsorted(self._edges, scores)
            bins = 2 * bins + (self._edges.take(bins, mode="clip") == scores)
            totals += _binned(bins, scores - self.center, log_weights, totals.shape[1])
        return totals

    def _point_set(self, run: int, effort: int) -> _Points | None:
        """A run's centred scores, in order; None unless all are finite."""
        if self._scalar:
            batches = self._observe(run, range(2 ** min(effort, 4)))
            scores, log_weights = (np.concatenate(parts) for parts in zip(*batches, strict=True))
            distinct, bins = np.unique(scores, return_inverse=True)
            totals = _binned(bins, scores - self.center, log_weights, len(distinct))
        else:
            totals = self._totals(run, effort)
        if not np.isfinite(totals).all():
            return None
        weights, weighted = totals[:, totals[0] > 1e-300]
        return _Points(weighted / weights, np.log(weights / weights.sum()))

    def explore(self, level: float, log_p: float) -> int:
        """Tilt until the mean reaches that level or that probability; the tilts that can answer."""
        for k in range(_MAX_RUNGS if self.usable else 0):
            if k == len(self.anchors) and not self._extend():
                return k
            if self.anchors[k][0] >= level or self.anchors[k][1] < log_p:
                return k + 1
        return len(self.anchors)

    def _extend(self) -> bool:
        scores, tilt, n = self._pilot.scores, self._tilts[-1], self.n
        chances, log_total = self._pilot.tilted(tilt)
        mean = float(chances @ scores)
        with np.errstate(over="ignore", invalid="ignore"):
            squares = (scores - mean) ** 2
            variance, fourth = chances @ squares, (chances * squares) @ squares
        spread = math.sqrt(variance / n)
        remote = chances[self._pilot.log_weights < -((_REACH - 3) ** 2) / 2].sum()
        steady = not self.anchors or self.center + mean - self.anchors[-1][0] < 1.5 * spread
        near_normal = 0 < fourth < 2 * n * variance**2 < math.inf
        supported = n * remote < 1e-6 and (chances @ chances) * _MIN_POINTS < 1
        if not (steady and near_normal and supported):
            return False
        deviate = math.sqrt(max(0.0, 2 * n * (tilt * mean - log_total)))
        self.anchors.append((self.center + mean, float(log_ndtr(-deviate))))
        self._tilts.append(tilt + 0.5 / (n * spread))
        return True

    def _draw(self, k: int, effort: int) -> tuple[Array, Array] | None:
        """Each run's n φ(t), and its sums under tilt k."""
        log_totals, sums = [], []
        for run in range(_RUNS):
            points = self._points(run, effort)
            if points is None:
                return None
            chances, log_total = points.tilted(self._tilts[k])
            rng = generator(*self.seed, run, effort, k)
            trials = _TRIALS << (effort if self._scalar else effort // 3)
            sums.append(_sums(rng, points.scores, chances, self.n, trials))
            log_totals.append(self.n * log_total)
        return np.array(log_totals), np.array(sums)

    def means(self) -> Array:
        """Untilted draws of the mean."""
        rng = generator(*self.seed)
        scores, chances = self._pilot.scores, self._pilot.tilted(0.0)[0]
        order = np.argsort(scores)
        return self.center + _sums(rng, scores[order], chances[order], self.n, 4096) / self.n

    def moments(self) -> tuple[float, float]:
        points = self._points(0, 0 if self._scalar else 3) or self._pilot
        chances = points.tilted(0.0)[0]
        mean = float(chances @ points.scores)
        return self.center + mean, math.sqrt(chances @ (points.scores - mean) ** 2 / self.n)

    def answer(self, k: int, levels: Array, error: float, budget: float) -> tuple[Summary, Any]:
        """Estimates at rising levels that tilt k answers, and which of them reached that error."""
        result, done = Summary.unknown(len(levels)), np.zeros(len(levels), bool)
        effort = 0
        while effort <= _MAX_EFFORT and (drawn := self._trials(k, effort)) is not None:
            log_totals, sums = drawn
            log_weights = -self._tilts[k] * sums - math.log(sums.shape[1])
            factors = log_tails(sums, log_weights, (levels - self.center) * self.n)
            # The error of φ is multiplied by n, so its runs are averaged before exp, not after.
            found = summarize(factors + (log_totals - log_totals.mean())[:, None], sums.size)
            log_p = log_sum(factors, axis=0) - math.log(_RUNS) + log_totals.mean()
            result.put(~done, found._replace(log_p=np.minimum(log_p, 0.0)), ~done)
            # Averaging logs leaves a bias near 8·error², which this keeps well inside the interval.
            done |= found.error <= (error if self._scalar else min(error, 0.06))
            effort += 1
            if done.all() or _RUNS * self._batch * 2**effort > budget * self.n:
                break
        return result, done
