"""Sequential Monte Carlo over a ladder of laws that leads from the model into its tail.

Rung k has the law f(z) · g_k(T) / Z_k. To climb, weight the particles by g_(k+1)/g_k, whose mean
estimates Z_(k+1)/Z_k without bias, then resample and move them. At any rung

    P(T ≥ γ) = Z_k · E_k[1(T ≥ γ) / g_k(T)],

with no asymptotics. :class:`Tilts` has g = exp(θT), the law of Braca et al. (51), and needs about
2√(−2 log p) rungs. :class:`Levels` has g = 1(T ≥ level), which is multilevel splitting: it takes
about −log p rungs and smaller moves, but needs no finite Z and cannot jump over the threshold.

A batch of particles holds several independent runs. The first batch chooses the rungs, and later
ones follow it. Every batch has its own seed, so an answer does not depend on what was asked before.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from scipy.optimize import brentq

from ldpjax.results import Status
from ldpjax.sampling import kernels
from ldpjax.sampling.kernels import Particles
from ldpjax.sampling.noise import Seed, Stream, generator
from ldpjax.sampling.runs import Array, log_sum, log_tails
from ldpjax.sampling.target import Target

_CORRELATION = 0.35
_STUCK = 0.85
_KEPT_BYTES = 2**26


class Rung(NamedTuple):
    """One batch at one rung.

    Attributes:
        values: Shape (runs, particles).
        log_z: Shape (runs,).
        drift: How far the moves raised each run's mean, in standard deviations. In equilibrium
            that is nothing on average; particles that lag behind their law keep catching up.
        spent: The evaluations so far.
    """

    values: Array
    log_z: Array
    drift: Array
    spent: int


@dataclasses.dataclass
class _Batch:
    rungs: list[Rung]
    particles: Particles | None
    sizes: Any
    moves: float = 2
    trouble: Status = Status.OK


def _resample(rng: np.random.Generator, log_weights: Array) -> Any:
    """Systematic resampling within each run. A run with no weight left copies a living one."""
    runs, count = log_weights.shape
    top = log_weights.max(axis=1)
    source = np.where(np.isfinite(top), np.arange(runs), top.argmax())
    totals = np.exp(log_weights[source] - top[source, None]).cumsum(axis=1)
    ends = np.floor(totals / totals[:, -1:] * count + rng.random((runs, 1))).astype(np.intp)
    parents = source[:, None] * count + np.arange(count)
    return np.repeat(parents.ravel(), np.diff(ends, prepend=0).ravel()).astype(np.int32)


class Ladder:
    """What both kinds of ladder share.

    Attributes:
        steps: Each rung's tilt or level.
        anchors: For each rung, the highest level that it answers, and a rough log tail there.
    """

    method: ClassVar[str]
    max_rungs: ClassVar[int]
    max_evaluations: ClassVar[int]
    first_step: ClassVar[float]

    def __init__(
        self, target: Target, seed: Seed, first: Particles, runs: int, patience: int = 1
    ) -> None:
        self.target, self.seed, self.runs, self.patience = target, seed, runs, patience
        self.gradients = first.gradient is not None
        self.steps = [self.first_step]
        self._batches = {0: self._start(0, first)}
        self._kept = _KEPT_BYTES // sum(leaf.nbytes for leaf in jax.tree.leaves(first))
        self.anchors: list[tuple[float, float]] = []

    def _choose(self, rung: Rung) -> float | None:
        """The next step, from the first batch; None if there is nowhere to go."""
        raise NotImplementedError

    def _log_gain(self, k: int, values: Array) -> Array:
        """log g_k − log g_(k−1)."""
        raise NotImplementedError

    def _law(self, k: int) -> tuple[float, float]:
        """The rung's tilt and floor."""
        raise NotImplementedError

    def _sound(self, before: Array, after: Array) -> bool:
        """Whether the moves left the law of T as they found it, as moves in equilibrium must."""
        return True

    def _care(self, standardized: Array) -> float:
        """How many times the usual moves these values of T call for."""
        return 1.0

    def _anchor(self, k: int) -> tuple[float, float]:
        raise NotImplementedError

    def points(self, batch: int, k: int) -> tuple[Array, Array]:
        """Each run's values and log weights, for the levels that rung k answers."""
        raise NotImplementedError

    def _start(self, index: int, particles: Particles | None = None) -> _Batch:
        if particles is None:
            start = Stream.of(*self.seed, index)
            particles = kernels.draw(self.target, start, self.target.batch, self.gradients)
        zeros = np.zeros(self.runs)
        rung = Rung(self._values(particles), zeros, zeros, self.target.batch)
        batch = _Batch([rung], particles, np.ones(2, self.target.dtype))
        if np.isnan(rung.values).any():
            batch.rungs, batch.trouble = [], Status.NOT_FINITE
        return batch

    def _values(self, particles: Particles) -> Array:
        return np.asarray(particles.value).astype(np.float64).reshape(self.runs, -1)

    def _climb(self, index: int, batch: _Batch) -> Status:
        k, last = len(batch.rungs), batch.rungs[-1]
        log_gain = self._log_gain(k, last.values)
        log_z = last.log_z + log_sum(log_gain, axis=1) - math.log(log_gain.shape[1])
        if not np.isfinite(log_z.max()):
            return Status.NOT_MIXING
        ancestors = _resample(generator(*self.seed, index, k, 0), log_gain)
        before = last.values.ravel()[ancestors]
        usual = np.sort(before[np.isfinite(before)]) if np.isfinite(before).any() else np.zeros(1)
        low, center, high = usual[(np.array([0.16, 0.5, 0.84]) * len(usual)).astype(int)]
        spread = (high - low) / 2 or usual.std() or 1.0
        numbers = np.array((*self._law(k), center, spread), self.target.dtype)
        start = np.clip((before - center) / spread, -4, 4)
        moves = math.ceil(batch.moves * self.patience * self._care(start))
        work = np.array([moves, self.max_evaluations * self.patience], np.int32)
        stage = kernels.Stage(*numbers, *work)
        moved = kernels.refresh(
            self.target,
            Stream.of(*self.seed, index, k),
            batch.particles,
            ancestors,
            batch.sizes,
            stage,
        )
        values = self._values(moved.particles)
        if np.isnan(values).any():
            return Status.NOT_FINITE
        if float(moved.correlation) > _STUCK or not self._sound(before, values):
            return Status.NOT_MIXING
        end = np.clip((values.ravel() - center) / spread, -4, 4)
        drift = (end - start).reshape(self.runs, -1).mean(axis=1) / (start.std() or 1.0)
        spent = last.spent + int(moved.evaluations) * values.size
        batch.rungs.append(Rung(values, log_z, drift, spent))
        batch.particles, batch.sizes = moved.particles, np.asarray(moved.sizes)
        # The next rung's moves are planned now. Stopping them when they look done would favour
        # some outcomes over others, and bias every run alike.
        left = min(max(float(moved.correlation), 0.02), _STUCK)
        needed = int(moved.moves) * math.log(_CORRELATION) / math.log(left)
        # A small correlation is mostly noise, and says only that fewer moves would have done.
        most = 0.85 * batch.moves if left < 0.12 else 2 * int(moved.moves)
        batch.moves = max(min(needed, most), 1)
        return Status.OK

    def rung(self, index: int, k: int) -> Rung:
        return self._batches[index].rungs[k]

    def reach(self, index: int, k: int) -> Status:
        """Take a batch to rung k, or say why it cannot get there."""
        batch = self._batches.get(index)
        if batch is None or (batch.particles is None and len(batch.rungs) <= k):
            batch = self._batches[index] = self._start(index)
        while len(batch.rungs) <= k and batch.trouble == Status.OK:
            batch.trouble = self._climb(index, batch)
        if index > self._kept:
            batch.particles = None
        return Status.OK if len(batch.rungs) > k else batch.trouble

    def lag(self, batches: int, k: int) -> tuple[float, float]:
        """The total drift up to rung k, about the nats that it loses, and its standard error."""
        rungs = [self._batches[index].rungs[: k + 1] for index in range(batches)]
        log_z = np.hstack([[rung.log_z for rung in batch] for batch in rungs])
        drift = np.hstack([[rung.drift for rung in batch] for batch in rungs])
        shares = (np.exp(log_z - log_sum(log_z, axis=1)[:, None]) * drift).sum(axis=0)
        return float(shares.sum()), float(shares.std(ddof=1) * math.sqrt(len(shares)))

    def explore(self, level: float, log_p: float, budget: float) -> tuple[int, Status]:
        """Climb until a rung answers that level or that probability.

        Returns the number of rungs that can answer, and why there are no more.
        """
        for k in range(self.max_rungs):
            if k == len(self.anchors):
                if k == len(self.steps):
                    return k, Status.NO_EVENTS
                if (status := self.reach(0, k)) != Status.OK:
                    return k, status
                if (step := self._choose(self.rung(0, k))) is not None:
                    self.steps.append(step)
                self.anchors.append(self._anchor(k))
            if self.anchors[k][0] >= level or self.anchors[k][1] < log_p:
                return k + 1, Status.OK
            if self.rung(0, k).spent > budget:
                return k + 1, Status.BUDGET_EXHAUSTED
        return self.max_rungs, Status.NO_EVENTS

    def _anchored(self, k: int, level: float) -> tuple[float, float]:
        estimates = log_tails(*self.own_points(0, k), np.array([level]))
        return level, float(log_sum(estimates) - math.log(self.runs))

    def own_points(self, batch: int, k: int) -> tuple[Array, Array]:
        values, log_z = self.rung(batch, k)[:2]
        tilt = self._law(k)[0]
        log_weights = log_z[:, None] - (tilt * values if tilt else np.zeros_like(values))
        return values, log_weights - math.log(values.shape[1])


class Tilts(Ladder):
    """Exponential tilting."""

    method, max_rungs, max_evaluations, first_step = "tilting", 200, 192, 0.0
    _OVERLAP = 0.7
    _WINDOW = 5

    def _choose(self, rung: Rung) -> float | None:
        if not np.isfinite(rung.values).all():
            return math.nan
        gaps = rung.values.ravel() - rung.values.max()
        if not gaps.any():
            return None
        goal = max(self._OVERLAP, (1 + np.mean(gaps == 0)) / 2)

        def surplus(log_rise: float) -> float:
            weights = np.exp(math.exp(log_rise) * gaps)
            return float(weights.mean() ** 2 / np.mean(weights**2) - goal)

        ends = -math.log(-gaps.min()) - 10, 5 - math.log(-gaps[gaps < 0].max())
        return self.steps[-1] + math.exp(brentq(surplus, *ends, xtol=0.02))

    def _climb(self, index: int, batch: _Batch) -> Status:
        tilt, values = self.steps[len(batch.rungs)], batch.rungs[-1].values
        if not (tilt < np.finfo(self.target.dtype).max and np.isfinite(values).all()):
            return Status.NOT_MIXING
        return super()._climb(index, batch)

    def _log_gain(self, k: int, values: Array) -> Array:
        return (self.steps[k] - self.steps[k - 1]) * values

    def _law(self, k: int) -> tuple[float, float]:
        return self.steps[k], -math.inf

    def _sound(self, before: Array, after: Array) -> bool:
        if not np.isfinite(after).all():
            return False
        spread, allowed = before.std(), 0.15 + 8 / math.sqrt(after.size)
        steady = abs(after.mean() - before.mean()) <= allowed * spread and after.std() <= 2 * spread
        return bool(steady or not spread)

    def _care(self, standardized: Array) -> float:
        # A particle that sticks in a long upper tail is copied at every rung. Runs then have rare
        # huge estimates, and all the others fall short. A short upper tail is no safer: it crowds
        # the particles that matter into a range of T too narrow to show whether they have moved.
        gaps = standardized - standardized.mean()
        skew = abs(np.mean(gaps**3)) / (gaps.std() ** 3 or 1.0) - 2 * math.sqrt(6 / gaps.size)
        return 1 + min(max(6 * float(skew), 0), 2.5)

    def _anchor(self, k: int) -> tuple[float, float]:
        values = self.rung(0, k).values
        return self._anchored(k, float(np.quantile(values, 0.6, method="lower")))

    def points(self, batch: int, k: int) -> tuple[Array, Array]:
        # The last few rungs share each point by the balance heuristic. The first batch's Z fixes
        # the shares, so that each run remains unbiased whatever its own Z.
        if k == 0:
            return self.own_points(batch, 0)
        window = range(max(0, k - self._WINDOW + 1), k + 1)
        rungs = [self.rung(batch, j) for j in window]
        count = rungs[0].values.shape[1]
        shared = np.array([log_sum(self.rung(0, j).log_z) for j in window])
        values = np.hstack([rung.values for rung in rungs])
        own = np.repeat(np.array([rung.log_z for rung in rungs]).T - shared, count, axis=1)
        tilts = np.array(self.steps[window.start : window.stop])
        mixture = log_sum(tilts[:, None, None] * values - shared[:, None, None], axis=0)
        return values, own - mixture - math.log(count)


class Levels(Ladder):
    """Multilevel splitting."""

    method, max_rungs, max_evaluations, first_step = "splitting", 600, 128, -math.inf
    _KEPT = 0.3

    def _choose(self, rung: Rung) -> float | None:
        values = np.sort(rung.values.ravel())
        level = values[int((1 - self._KEPT) * len(values))]
        # A level that nearly all particles tie with would be no progress: take the next above it.
        if np.mean(values >= level) > 0.8:
            higher = values[values > level]
            return float(higher[0]) if len(higher) else float(level) if values[0] < level else None
        return float(level)

    def _log_gain(self, k: int, values: Array) -> Array:
        return np.where(values >= self.steps[k], 0.0, -np.inf)

    def _law(self, k: int) -> tuple[float, float]:
        return 0.0, self.steps[k]

    def _anchor(self, k: int) -> tuple[float, float]:
        last = k + 1 == len(self.steps)
        return self._anchored(k, float(self.rung(0, k).values.max()) if last else self.steps[k + 1])

    points = Ladder.own_points
