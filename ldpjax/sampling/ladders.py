"""Sequential Monte Carlo over a ladder of laws that leads from the model into its tail.

Rung k has the law f(z) · g_k(T) / Z_k. To climb, weight the particles by g_(k+1)/g_k, whose mean
estimates Z_(k+1)/Z_k without bias, then resample and move them. At any rung

    P(T ≥ γ) = Z_k · E_k[1(T ≥ γ) / g_k(T)],

with no asymptotics. Each kind of ladder chooses its own g.

A batch of particles holds several independent runs. The first batch is the pilot: it chooses the
rungs, and the size and number of the moves at each. Later batches repeat those choices, which keeps
them unbiased; moves that react to the particles that they move do not keep their law. Every batch
has its own seed, so an answer does not depend on what was asked before.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from ldpjax.results import Status
from ldpjax.sampling import chains, detours, kernels
from ldpjax.sampling.kernels import Particles
from ldpjax.sampling.noise import Seed, Stream, generator
from ldpjax.sampling.runs import Array, log_sum, log_tails
from ldpjax.sampling.spaces import Pixels
from ldpjax.sampling.target import Target
from ldpjax.sampling.weights import Weight

_CORRELATION, _SMALL_BATCH_CORRELATION = 0.35, 0.2
"""What the moves should leave of T's memory. Small runs are more skewed, and must forget more."""
_STUCK = 0.85
_KEPT_BYTES = 2**26
_FEWEST_PEAKS = 48
_UNBIASED_PILOT = 1024
"""A pilot's bias falls as one over its particles. With 256 it reaches 5%, too much to count."""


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
class Batch:
    rungs: list[Rung]
    particles: Particles | None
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


def center_and_spread(values: Array) -> tuple[float, float]:
    usual = np.sort(values[np.isfinite(values)]) if np.isfinite(values).any() else np.zeros(1)
    low, center, high = usual[(np.array([0.16, 0.5, 0.84]) * len(usual)).astype(int)]
    return center, (high - low) / 2 or usual.std() or 1.0


class Ladder:
    """What both kinds of ladder share.

    Attributes:
        steps: Each rung's weight.
        anchors: For each rung, the highest level that it answers, and a rough log tail there.
        detours: For each rung, probes made from the pilot's particles between its anchor and the
            one before, by opening a rare gate. Shape (3, count).
        peaks: For each rung, a size that the coordinates of particles at its anchor rarely pass.
        first: The first batch that counts toward an estimate.
    """

    method: ClassVar[str]
    max_rungs: ClassVar[int]
    max_evaluations: ClassVar[int]

    def __init__(
        self, target: Target, seed: Seed, first: Particles, runs: int, patience: int = 1
    ) -> None:
        self.target, self.seed, self.runs, self.patience = target, seed, runs, patience
        self.gradients = first.gradient is not None
        self.first = int(target.batch < _UNBIASED_PILOT)
        self.steps = [Weight()]
        self._moves: list[tuple[Any, int]] = []
        self._sizes, self._planned = np.ones(2, target.dtype), 2.0
        self._batches = {0: self._start(0, first)}
        self._kept = _KEPT_BYTES // sum(leaf.nbytes for leaf in jax.tree.leaves(first))
        self.anchors: list[tuple[float, float]] = []
        self.detours: list[Array] = []
        self.peaks: list[float] = []

    def _choose(self, rung: Rung) -> Weight | None:
        """The next step, from the first batch; None if there is nowhere to go."""
        raise NotImplementedError

    def _log_gain(self, k: int, values: Array) -> Array:
        """log g_k − log g_(k−1)."""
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

    def _start(self, index: int, particles: Particles | None = None) -> Batch:
        if particles is None:
            start = Stream.of(*self.seed, index)
            particles = kernels.draw(self.target, start, self.target.batch, self.gradients)
        zeros = np.zeros(self.runs)
        rung = Rung(self._values(particles), zeros, zeros, self.target.batch)
        batch = Batch([rung], particles)
        if np.isnan(rung.values).any():
            batch.rungs, batch.trouble = [], Status.NOT_FINITE
        return batch

    def _values(self, particles: Particles) -> Array:
        return np.asarray(particles.value).astype(np.float64).reshape(self.runs, -1)

    def _climb(self, index: int, batch: Batch) -> Status:
        k, last = len(batch.rungs), batch.rungs[-1]
        log_gain = self._log_gain(k, last.values)
        log_z = last.log_z + log_sum(log_gain, axis=1) - math.log(log_gain.shape[1])
        if not np.isfinite(log_z.max()):
            return Status.NOT_MIXING
        ancestors = _resample(generator(*self.seed, index, k, 0), log_gain)
        before = last.values.ravel()[ancestors]
        center, spread = center_and_spread(before)
        numbers = np.array((*self.steps[k], center, spread), self.target.dtype)
        start = np.clip((before - center) / spread, -4, 4)
        planned = self._sizes, math.ceil(self._planned * self.patience * self._care(start))
        sizes, moves = self._moves[k - 1] if index else planned
        work = np.array([moves, self.max_evaluations * self.patience], np.int32)
        stage = chains.Stage._make([Weight(*numbers[:4]), *numbers[4:], *work, not index])
        stream = Stream.of(*self.seed, index, k)
        moved = chains.refresh(self.target, stream, batch.particles, ancestors, sizes, stage)
        values = self._values(moved.particles)
        if np.isnan(values).any():
            return Status.NOT_FINITE
        if (not index and float(moved.correlation) > _STUCK) or not self._sound(before, values):
            return Status.NOT_MIXING
        end = np.clip((values.ravel() - center) / spread, -4, 4)
        drift = (end - start).reshape(self.runs, -1).mean(axis=1) / (start.std() or 1.0)
        spent = last.spent + int(moved.evaluations) * values.size
        batch.rungs.append(Rung(values, log_z, drift, spent))
        batch.particles = moved.particles
        if not index:
            self._learn(moved)
        return Status.OK

    def _learn(self, moved: chains.Moved) -> None:
        """Keep the pilot's moves for the other batches, and plan its next."""
        self._moves.append((np.asarray(moved.sizes), int(moved.moves)))
        self._sizes = chains.next_sizes(self.target, moved)
        left = min(max(float(moved.correlation), 0.02), _STUCK)
        goal = _SMALL_BATCH_CORRELATION if self.first else _CORRELATION
        needed = int(moved.moves) * math.log(goal) / math.log(left)
        # A small correlation is mostly noise, and says only that fewer moves would have done.
        most = 0.85 * self._planned if left < 0.12 else 2 * int(moved.moves)
        self._planned = max(min(needed, most), 1)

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
        rungs = [self._batches[self.first + i].rungs[: k + 1] for i in range(batches)]
        log_z = np.hstack([[rung.log_z for rung in batch] for batch in rungs])
        drift = np.hstack([[rung.drift for rung in batch] for batch in rungs])
        shares = (np.exp(log_z - log_sum(log_z, axis=1)[:, None]) * drift).sum(axis=0)
        return float(shares.sum()), float(shares.std(ddof=1) * math.sqrt(len(shares)))

    def log_infinite(self, batches: int, k: int) -> float:
        """The log of the runs' summed estimates of P(T = ∞)."""
        points = (self.own_points(self.first + i, k) for i in range(batches))
        return float(log_sum(np.concatenate([weights[t == np.inf] for t, weights in points])))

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
                self._open_gates(k)
            if self.anchors[k][0] >= level or self.anchors[k][1] < log_p:
                return k + 1, Status.OK
            if self.rung(0, k).spent > budget:
                return k + 1, Status.BUDGET_EXHAUSTED
        return self.max_rungs, Status.NO_EVENTS

    def _open_gates(self, k: int) -> None:
        particles = self._batches[0].particles
        if particles is None or isinstance(self.target.space, Pixels):
            self.detours.append(np.empty((3, 0)))
            self.peaks.append(math.inf)
            return
        values, log_weights = (x.ravel() for x in self.own_points(0, k))
        floor = max((level for level, _ in self.anchors[:k]), default=-math.inf)
        between = np.flatnonzero((floor <= values) & (values < self.anchors[k][0]))
        chosen = np.resize(between, len(values)).astype(np.int32)
        stream = Stream.of(*self.seed, 0, k, 1)
        opened, peaks = detours.from_particles(self.target, stream, particles.z, chosen)
        found = np.array(opened, np.float64)
        found[1] += log_weights[chosen] - np.log(np.bincount(chosen)[chosen] * self.runs)
        self.detours.append(found if len(between) else found[:, :0])
        top = np.asarray(peaks)[values >= self.anchors[k][0]]
        self.peaks.append(float(np.quantile(top, 0.99)) if len(top) >= _FEWEST_PEAKS else math.inf)

    def _anchored(self, k: int, level: float) -> tuple[float, float]:
        estimates = log_tails(*self.own_points(0, k), np.array([level]))
        return level, float(log_sum(estimates) - math.log(self.runs))

    def own_points(self, batch: int, k: int) -> tuple[Array, Array]:
        values, log_z = self.rung(batch, k)[:2]
        log_weights = log_z[:, None] - self.steps[k].log(values)
        return values, log_weights - math.log(values.shape[1])
