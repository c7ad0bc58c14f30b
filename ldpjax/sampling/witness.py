"""What the probes have to say against a ladder's estimates."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ldpjax.results import CONFIDENCE
from ldpjax.sampling import probes
from ldpjax.sampling.ladders import Ladder
from ldpjax.sampling.noise import Seed, Stream
from ldpjax.sampling.runs import Array, Summary, log_sum, log_tails
from ldpjax.sampling.target import Target
from ldpjax.sampling.tilting import Tilts

_FEWEST_PROBES = 1024
_MANY_BATCHES = 16
_TRIMMED = 4


class Witness:
    """Probes of one target. Each question is about rung k of a ladder, and rung 0 needs none."""

    def __init__(self, target: Target, seed: Seed, gradients: bool) -> None:
        self.target, self.seed, self.gradients = target, seed, gradients
        self._batch = functools.lru_cache(16 * _MANY_BATCHES)(self._probe)

    def _probe(self, radius: float, level: float | None, index: int) -> Array:
        stream = Stream.of(*self.seed, index)
        found = probes.probe(self.target, stream, radius, 0.0, self.target.batch, level)
        return np.array(found, np.float64)

    def _points(self, ladder: Ladder, k: int, many: bool = False) -> tuple[Array, Array]:
        level, log_p = ladder.anchors[k]
        radius = 2.0 * math.ceil(math.sqrt(np.clip(-2 * log_p, 0, 1e4)) / 2 + 0.75)
        few = isinstance(ladder, Tilts) and not many
        batches = -(-_FEWEST_PROBES // self.target.batch) if few else _MANY_BATCHES
        aim = level if self.gradients else None
        values, log_weights = np.hstack([self._batch(radius, aim, i) for i in range(batches)])
        kept = ~np.isnan(values) & np.isfinite(log_weights)
        return values[kept], log_weights[kept] - math.log(len(kept))

    def tails(
        self, ladder: Ladder, k: int, levels: Array, many: bool = False
    ) -> tuple[Array, Array]:
        """The probes' log tails at rising levels, and their relative errors."""
        values, log_weights = self._points(ladder, k, many)
        log_p, squares = (log_tails(values[None], c * log_weights[None], levels)[0] for c in (1, 2))
        with np.errstate(invalid="ignore"):
            return log_p, np.exp(squares / 2 - log_p)

    def diverges(self, ladder: Ladder, k: int) -> bool:
        """Whether probes show far more tilted mass than the ladder has: a second mode, or Z = ∞."""
        if not k or not isinstance(ladder, Tilts):
            return False
        values, log_weights = self._points(ladder, k)
        log_z = log_sum(ladder.rung(0, k).log_z) - math.log(ladder.runs)
        # A bent tilt has a finite Z under any tail, so its tangent is tested in its place.
        weight, level = ladder.steps[k], np.array(ladder.anchors[k][0])
        with np.errstate(invalid="ignore"):
            straight = weight.log(level) + weight.slope(level) * (values - level)
        # By Markov's inequality, sound ladders fail this less than once in a thousand times.
        return not log_sum(log_weights + straight) <= log_z + 7

    def missed(self, ladder: Ladder, k: int, levels: Array, found: Summary) -> Any:
        """The levels at which probes show far more probability than the runs allow."""
        if not k:
            return np.zeros(len(levels), bool)
        values, log_weights = self._points(ladder, k)
        allowed = found.log_p + found.margin(CONFIDENCE) + math.log(1.5)
        missed = log_tails(values[None], log_weights[None], levels)[0] > allowed
        for i in np.flatnonzero(missed):
            missed[i] = log_sum(np.sort(log_weights[values >= levels[i]])[:-_TRIMMED]) > allowed[i]
        return missed

    def short(self, ladder: Ladder, k: int, levels: Array, found: Summary) -> Any:
        """The levels at which probes are precise enough to show that the runs fell short."""
        if not k:
            return np.zeros(len(levels), bool)
        log_p, error = self.tails(ladder, k, levels)
        suspect = (error < 0.35) & (log_p > found.log_p + 0.15)
        if suspect.any():
            log_p, error = self.tails(ladder, k, levels, many=True)
        # Beside the probes' own error, a gap within the runs' upper limit is no shortfall.
        return suspect & (log_p - found.log_p > np.hypot(2.5 * error, found.margin(CONFIDENCE)))
