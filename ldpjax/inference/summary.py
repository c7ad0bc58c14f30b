"""What the analysis keeps of a class's scores, in bounded memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ldpjax import checks
from ldpjax.exact.convolution import Floats
from ldpjax.exact.points import Points

LEADING_ROWS = 2**23
"""This many rows are kept in order, for serial dependence and the back-test."""

LARGEST_SCORE = 1e150
_CHUNK = 2**20
_THREADS = min(os.cpu_count() or 1, 4)
_FINENESS = 4096
_PART_COST = 64
"""The memory of one more part, in points."""


def as_scores(scores: ArrayLike, name: str) -> np.ndarray:
    """One score a row, as a vector. Numeric input is not copied."""
    array = np.asarray(scores)
    if np.ma.is_masked(scores):
        raise ValueError(f"{name} has masked entries; pass {name}.compressed() to leave them out")
    if array.dtype.kind not in "fiub":
        array = checks.numbers(name, array)
    if sum(length > 1 for length in array.shape) > 1:
        raise ValueError(
            f"{name} must hold one score a row, but has shape {array.shape}; "
            "for two-column logits pass column 1 minus column 0"
        )
    return array.reshape(-1)


class Summary:
    """Scores fed in chunks, in row order. ``analyze`` takes one in place of an array.

    Up to 131,072 distinct values are kept exactly. Beyond that the middle of the distribution is
    thinned, which keeps counts to one part in 4,000, and the extreme scores one by one.

    Example:
        >>> import ldpjax as ldp
        >>> first, second = ldp.Summary().add([0.0, 1.0]), ldp.Summary().add([2.0, 5.0])
        >>> first.merge(second).mean
        2.0
    """

    def __init__(self) -> None:
        self.count = self._unmerged = 0
        self._parts: list[Points] = []
        self._rows: list[Floats] = []
        self._rises = self._falls = False
        self._last = np.nan

    def add(self, scores: ArrayLike, name: str = "scores") -> Summary:
        """Append rows, and return this summary. If they are refused, it stays as it was."""
        array, added = as_scores(scores, name), Summary()
        chunks = [array[start : start + _CHUNK] for start in range(0, array.size, _CHUNK)]
        # NumPy lets other threads run while it sorts. A few chunks at a time bound the memory.
        with ThreadPoolExecutor(_THREADS) as pool:
            for first in range(0, len(chunks), _THREADS):
                for piece in (pool.map if chunks[1:] else map)(_piece, chunks[first:][:_THREADS]):
                    if piece is None:
                        _refuse(array, name)
                    added._extend(piece)
        self._extend(added)
        return self

    def merge(self, other: Summary) -> Summary:
        """A new summary of these rows followed by the other's."""
        return Summary.joined([self, other])

    @classmethod
    def joined(cls, summaries: Iterable[Summary]) -> Summary:
        """A new summary of all their rows, in order."""
        whole = cls()
        for summary in summaries:
            whole._extend(summary)
        return whole

    @classmethod
    def of_points(cls, points: Points) -> Summary:
        """A summary of scores whose order is lost. It counts as sorted."""
        summary = cls()
        summary.count, summary._parts, summary._rows = (
            round(points.total),
            [points],
            [points.values],
        )
        return summary

    def _extend(self, other: Summary) -> None:
        if not other.count:
            return
        jump = other._rows[0][0] - self._last
        self._rises |= other._rises or bool(jump > 0)
        self._falls |= other._falls or bool(jump < 0)
        self._last = other._last
        room = LEADING_ROWS - self.count
        for rows in other._rows:
            if room > 0:
                self._rows.append(rows[:room])
            room -= rows.size
        self.count += other.count
        self._parts += other._parts
        self._unmerged += sum(part.values.size + _PART_COST for part in other._parts)
        if self._unmerged > _CHUNK:
            self._parts, self._unmerged = [self.points], 0

    def mapped(self, fn: Callable[[Floats], Floats]) -> Summary:
        """A summary of ``fn(scores)``, for a monotone function."""
        result = Summary.joined([self])
        result._parts = [Points.of(fn(self.points.values), self.points.counts)]
        result._rows = [fn(rows) for rows in self._rows]
        return result

    @property
    def points(self) -> Points:
        if not self.count:
            raise ValueError("the summary holds no scores")
        if len(self._parts) > 1:
            self._parts = [Points.joined(self._parts).thinned(_FINENESS)]
        return self._parts[0]

    @property
    def rows(self) -> Floats:
        """The leading rows, in order."""
        if len(self._rows) > 1:
            self._rows = [np.concatenate(self._rows)]
        return self._rows[0]

    @property
    def is_sorted(self) -> bool:
        return not (self._rises and self._falls)

    @property
    def mean(self) -> float:
        return self.points.moments()[0]

    @property
    def std(self) -> float:
        return self.points.moments()[1]

    def __repr__(self) -> str:
        return f"Summary({self.count:,} scores)"


def _piece(scores: np.ndarray) -> Summary | None:
    """The summary of one chunk, or None if a score is not finite or too large."""
    chunk, piece = scores.astype(np.float64), Summary()
    points = Points.of(chunk)
    if not np.all(np.abs(points.values[[0, -1]]) <= LARGEST_SCORE):
        return None
    piece.count, piece._parts, piece._rows = chunk.size, [points.thinned(_FINENESS)], [chunk]
    piece._rises = bool(np.any(chunk[1:] > chunk[:-1]))
    piece._falls = bool(np.any(chunk[1:] < chunk[:-1]))
    piece._last = chunk[-1]
    return piece


def _refuse(scores: np.ndarray, name: str) -> NoReturn:
    bad = np.flatnonzero(~(np.isfinite(scores) & (np.abs(scores) <= np.float64(LARGEST_SCORE))))
    raise ValueError(
        f"{name} must be finite, and at most {LARGEST_SCORE:g} in size, but {bad.size:,} of "
        f"{scores.size:,} are not; the first is {scores[bad[0]]} at index {bad[0]}"
    )
