"""Running sums of mapped scores until they reach a limit, for a batch or a stream.

A test and a CUSUM are the same loop. The CUSUM's sum is held at 0 from below, and has no lower
limit and no last observation.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldpjax import checks
from ldpjax.rules.score_map import PROBABILITY_ROUNDING, ScoreMap

Scores = ArrayLike | Iterator[ArrayLike]
"""Raw scores of shape (..., n), or an iterator of single scores or of pieces of that axis."""

TILE = 2**16
"""Scores mapped at a time, which bounds the memory and stays in the cache."""

_FIRST_TILE = 32


class Stop(NamedTuple):
    """Where sums ended: the observations used, the last sum, and whether the rule had stopped."""

    n: Any
    total: Any
    stopped: Any


def pieces(scores: Scores) -> Iterator[NDArray[Any]]:
    """Arrays with time on the last axis. Numeric input is not copied."""
    streamed = isinstance(scores, Iterator)
    for piece in scores if isinstance(scores, Iterator) else [scores]:
        if np.ma.is_masked(piece):
            raise ValueError("scores has masked entries; fill them or leave them out")
        array = np.asarray(piece)
        if not array.ndim and not streamed:
            raise ValueError("scores must have shape (..., n); for one score, pass [score]")
        yield np.atleast_1d(
            array if array.dtype.kind in "fiub" else checks.numbers("scores", array)
        )


def single_stream(scores: Scores) -> Iterator[NDArray[Any]]:
    """The pieces of scores that have no batch axes."""
    for piece in pieces(scores):
        if piece.ndim > 1:
            raise ValueError(f"a stream has one score at a time; got shape {piece.shape}")
        yield piece


def as_rows(piece: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """A piece with those batch axes, as one row a stream."""
    if piece.shape[:-1] != shape:
        raise ValueError(f"each piece must have shape {(*shape, 'n')}; got {piece.shape}")
    return piece.reshape(math.prod(shape), piece.shape[-1])


def mapped(score_map: ScoreMap, scores: NDArray[Any]) -> NDArray[np.float64]:
    """The steps that raw scores give, if they are of the kind that the map takes."""
    if score_map.log_odds and np.any(np.abs(scores - 0.5) > 0.5 + PROBABILITY_ROUNDING):
        raise ValueError("this rule takes probabilities, and some scores lie outside [0, 1]")
    return score_map(scores)


class RunningSum(NamedTuple):
    """A sum that stops at or beyond either limit, or after ``most`` observations."""

    score_map: ScoreMap
    lower: float = -math.inf
    upper: float = math.inf
    most: float = math.inf
    held_at_zero: bool = False

    def _advance(self, scores: NDArray[Any], total: NDArray[np.float64]) -> Stop:
        """Add one tile, of shape (rows, k), to the sums so far."""
        steps = mapped(self.score_map, scores)
        if self.upper == math.inf:
            return Stop(steps.shape[1], total + steps.sum(1), np.zeros(total.size, bool))
        path = np.cumsum(steps, 1)
        if self.held_at_zero:
            # Lindley's recursion, solved: the sum less its lowest value so far.
            path -= np.minimum(np.minimum.accumulate(path, 1), -total[:, None])
            reached = path >= self.upper
        else:
            path += total[:, None]
            reached = (path >= self.upper) | (path <= self.lower)
        rows, first = np.arange(total.size), reached.argmax(1)
        stopped = reached[rows, first]
        last = np.where(stopped, first, path.shape[1] - 1)
        return Stop(last + 1, path[rows, last], stopped)

    def _feed(self, scores: NDArray[Any], state: Stop, seen: int) -> None:
        """Update the state in place for rows that have stopped or have had ``seen`` scores."""
        start, length = 0, int(min(scores.shape[1], self.most - seen))
        while start < length and (live := np.flatnonzero(~state.stopped)).size:
            # Tiles double in length, so a sum that stops early leaves most scores unread.
            width = length if self.upper == math.inf else max(seen + start, _FIRST_TILE)
            stop = min(start + min(width, TILE // live.size), length)
            tile = scores[:, start:stop] if live.size == len(scores) else scores[live, start:stop]
            with np.errstate(invalid="ignore", over="ignore"):
                n, total, stopped = self._advance(tile, state.total[live])
            check_finite(total.sum())
            state.n[live] += n
            state.total[live] = total
            state.stopped[live] = stopped | (seen + stop == self.most)
            start = stop

    def once(self, scores: Scores) -> Stop:
        """Each stream's first stop. An iterator is read only until every stream has stopped."""
        state, shape, seen = None, (), 0
        for piece in pieces(scores):
            if state is None:
                shape = piece.shape[:-1]
                state = Stop(*(np.zeros(math.prod(shape), kind) for kind in (int, float, bool)))
            rows, size = as_rows(piece, shape), TILE // _FIRST_TILE
            if self.upper == math.inf:
                size = max(TILE // int(self.most), 1)
            for first in range(0, len(rows), size):
                block = slice(first, first + size)
                self._feed(rows[block], Stop(*(x[block] for x in state)), seen)
            seen += piece.shape[-1]
            if state.stopped.all():
                break
        return Stop(*(np.reshape(x, shape)[()] for x in state or (0, 0.0, False)))

    def repeated(self, scores: Scores) -> Iterator[Stop]:
        """Every stop of one stream, starting afresh after each; last, what is left unfinished.

        Each start depends on the stop before it, so this is a plain loop.
        """
        lower, upper, most = self.lower, self.upper, self.most
        floor, n, total = 0.0 if self.held_at_zero else -math.inf, 0, 0.0
        for piece in single_stream(scores):
            for start in range(0, piece.size, TILE):
                steps = mapped(self.score_map, piece[start : start + TILE])
                # Outcomes before a bad score are given, however the stream was cut into pieces.
                good = np.append(np.isfinite(steps), False).argmin()
                for step in steps[:good].tolist():
                    n, total = n + 1, total + step
                    if total < floor:
                        total = floor
                    elif total >= upper or total <= lower or n == most:
                        yield Stop(n, total, True)
                        n, total = 0, 0.0
                check_finite(np.abs(steps[good : good + 1]).sum())
        if n:
            yield Stop(n, total, False)


def check_finite(total: float) -> None:
    if not math.isfinite(total):
        raise ValueError(
            "a score that the rule needs is NaN, or is infinite and the rule does not clip it"
        )
