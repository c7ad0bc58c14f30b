"""What the probes have to say against a ladder's estimates."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ldpjax.results import CONFIDENCE
from ldpjax.sampling import detours, probes
from ldpjax.sampling.ladders import Ladder
from ldpjax.sampling.noise import Seed, Stream
from ldpjax.sampling.probes import Probes
from ldpjax.sampling.runs import Array, Summary, log_sum, log_tails
from ldpjax.sampling.spaces import Pixels
from ldpjax.sampling.target import Target
from ldpjax.sampling.tilting import Tilts

_FEWEST_PROBES = 1024
_MANY_BATCHES = 16
_TRIMMED = 4


def look(target: Target, stream: Stream, radius: float, level: float | None) -> Array:
    """One batch of each kind of ``Probes``, of shape (kinds, 3, batch)."""
    found = [probes.probe(target, stream, radius, 0.0, target.batch, level)]
    if level is not None and not isinstance(target.space, Pixels):
        found.append(detours.along_gradients(target, stream, radius, level, target.batch))
    return np.array(found, np.float64)


def _usable(found: Array, count: int = 1) -> Probes:
    """Probes that have a value and a weight, as parts of a mean over that many."""
    value, log_weight, peak = found[:, ~np.isnan(found[0]) & np.isfinite(found[1])]
    return Probes(value, log_weight - math.log(count), peak)


def _log_tail(points: Probes, levels: Array, power: int = 1) -> Array:
    return log_tails(points.value[None], power * points.log_weight[None], levels)[0]


def _exceeds(points: Probes, peak: float, levels: Array, allowed: Array, trimmed: bool) -> Any:
    """The levels at which points beyond that peak weigh too much, less the heaviest if trimmed."""
    points = Probes(*(x[points.peak >= peak] for x in points))
    over = _log_tail(points, levels) > allowed
    for i in np.flatnonzero(over & trimmed):
        inside = np.sort(points.log_weight[points.value >= levels[i]])
        over[i] = log_sum(inside[:-_TRIMMED]) > allowed[i]
    return over


class Witness:
    """Probes of one target. Each question is about rung k of a ladder, and rung 0 needs none."""

    def __init__(self, target: Target, seed: Seed, gradients: bool) -> None:
        self.target, self.seed, self.gradients = target, seed, gradients
        self._batch = functools.lru_cache(16 * _MANY_BATCHES)(self._look)

    def _look(self, radius: float, level: float | None, index: int) -> Array:
        return look(self.target, Stream.of(*self.seed, index), radius, level)

    def _points(self, ladder: Ladder, k: int, many: bool = False) -> list[Probes]:
        """Each kind of probe that owes nothing to the ladder. Any one alone estimates the tail."""
        level, log_p = ladder.anchors[k]
        radius = 2.0 * math.ceil(math.sqrt(np.clip(-2 * log_p, 0, 1e4)) / 2 + 0.75)
        few = isinstance(ladder, Tilts) and not many
        batches = -(-_FEWEST_PROBES // self.target.batch) if few else _MANY_BATCHES
        aim = level if self.gradients else None
        kinds = np.concatenate([self._batch(radius, aim, i) for i in range(batches)], axis=2)
        return [_usable(found, found.shape[1]) for found in kinds]

    def _all_points(self, ladder: Ladder, k: int, many: bool = False) -> list[Probes]:
        opened = [_usable(np.hstack(ladder.detours[:k]))] if k else []
        return self._points(ladder, k, many) + opened

    def seen(self, ladder: Ladder, k: int, levels: Array) -> Array:
        """The largest log tails that any kind of probe shows, at rising levels."""
        return np.max([_log_tail(points, levels) for points in self._all_points(ladder, k)], axis=0)

    def diverges(self, ladder: Ladder, k: int) -> bool:
        """Whether probes show far more tilted mass than the ladder has: a second mode, or Z = ∞."""
        if not k or not isinstance(ladder, Tilts):
            return False
        values, log_weights, _ = np.hstack(self._points(ladder, k))
        log_z = log_sum(ladder.rung(0, k).log_z) - math.log(ladder.runs)
        # A bent tilt has a finite Z under any tail, so its tangent is tested in its place.
        weight, level = ladder.steps[k], np.array(ladder.anchors[k][0])
        with np.errstate(invalid="ignore"):
            straight = weight.log(level) + weight.slope(level) * (values - level)
        # By Markov's inequality, sound ladders fail this about once in a thousand times at most.
        return not log_sum(log_weights + straight) <= log_z + 7

    def missed(self, ladder: Ladder, k: int, levels: Array, found: Summary) -> Any:
        """The levels at which probes show far more probability than the runs allow."""
        if not k:
            return np.zeros(len(levels), bool)
        margin = found.margin(CONFIDENCE)
        # The runs hold next to nothing beyond their particles' peaks, so far less is allowed there.
        limits = [
            (0.0, found.log_p + margin + math.log(1.5)),
            (max(ladder.peaks[k - 1 : k + 1]), found.log_p + np.log(0.05 + margin / 2)),
        ]

        def over(sure: bool) -> Any:
            kinds = self._all_points(ladder, k, many=sure)
            tests = [_exceeds(x, peak, levels, most, sure) for x in kinds for peak, most in limits]
            return np.any(tests, axis=0)

        suspect = over(sure=False)
        return over(sure=True) if suspect.any() else suspect

    def short(self, ladder: Ladder, k: int, levels: Array, found: Summary) -> Any:
        """The levels at which probes are precise enough to show that the runs fell short."""
        if not k:
            return np.zeros(len(levels), bool)

        def tails(many: bool) -> tuple[Array, Array]:
            kinds = self._points(ladder, k, many)
            log_p, squares = (np.array([_log_tail(x, levels, c) for x in kinds]) for c in (1, 2))
            with np.errstate(invalid="ignore"):
                return log_p - found.log_p, np.exp(squares / 2 - log_p)

        gap, error = tails(many=False)
        suspect = (error < 0.35) & (gap > 0.15)
        if suspect.any():
            gap, error = tails(many=True)
        # Beside the probes' own error, a gap within the runs' upper limit is no shortfall.
        return np.any(suspect & (gap > np.hypot(2.5 * error, found.margin(CONFIDENCE))), axis=0)
