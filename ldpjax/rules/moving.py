"""The mean of the last n mapped scores against a threshold, for a batch or a stream."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldpjax.rules.running import TILE, Scores, as_rows, check_finite, mapped, pieces, single_stream
from ldpjax.rules.score_map import ScoreMap


def window_means(steps: NDArray[np.float64], n: int) -> NDArray[np.float64]:
    """The mean of every n consecutive steps of each row: shape (rows, k) to (rows, k − n + 1).

    A window is the end of one block of n and the start of the next. Unlike a difference of running
    totals, their sum takes in no other step, so a huge value spoils only the windows that hold it.
    """
    rows, length = steps.shape
    blocks = np.zeros((rows, length // n + 1, n))
    blocks.reshape(rows, -1)[:, :length] = steps
    before = np.zeros_like(blocks)
    with np.errstate(invalid="ignore", over="ignore"):
        np.cumsum(blocks[..., :-1], -1, out=before[..., 1:])
        onward = np.cumsum(blocks[..., ::-1], -1)[..., ::-1].reshape(rows, -1)
        return (onward[:, : length - n + 1] + before.reshape(rows, -1)[:, n : length + 1]) / n


class MovingMean(NamedTuple):
    """Sounds when the mean of the last n mapped scores is at least ``level``."""

    score_map: ScoreMap
    n: int
    level: float

    def _windows(self, scores: Iterator[NDArray[Any]]) -> Iterator[tuple[int, NDArray[np.float64]]]:
        """For pieces of shape (rows, k): tiles of means, each with the index of its first one."""
        recent, index = None, self.n - 1
        for piece in scores:
            width = max(TILE // max(len(piece), 1), self.n)
            for start in range(0, piece.shape[1], width):
                steps = mapped(self.score_map, piece[:, start : start + width])
                recent = steps if recent is None else np.concatenate([recent, steps], 1)
                if recent.shape[1] >= self.n:
                    means = window_means(recent, self.n)
                    yield index, means
                    recent, index = recent[:, means.shape[1] :], index + means.shape[1]

    def _stops(self, means: NDArray[np.float64]) -> NDArray[np.bool_]:
        return (means >= self.level) | ~np.isfinite(means)

    def first(self, scores: Scores) -> Any:
        """The index of each stream's first alarm, or −1."""
        given = pieces(scores)
        head = next(given, np.empty(0))
        shape, found = head.shape[:-1], np.full(math.prod(head.shape[:-1]), -1)
        rows = (as_rows(piece, shape) for piece in itertools.chain([head], given))
        for index, means in self._windows(rows) if found.size else ():
            stops = self._stops(means)
            new = np.flatnonzero(stops.any(1) & (found < 0))
            at = stops[new].argmax(1)
            check_finite(np.abs(means[new, at]).max(initial=0))
            found[new] = index + at
            if (found >= 0).all():
                break
        return found.reshape(shape)[()]

    def alarms(self, scores: Scores) -> Iterator[int]:
        """Every alarm along one stream. After each, the window fills again with n new scores."""
        ready = 0
        for index, (means,) in self._windows(piece[None] for piece in single_stream(scores)):
            for at in np.flatnonzero(self._stops(means)).tolist():
                if index + at >= ready:
                    check_finite(means[at])
                    yield index + at
                    ready = index + at + self.n
