"""Whether the cells in a folder are what the function gives now.

Cells are deterministic, so computing a saved one again can tell. Each saved cell names the run that
made it, and each run has left a fingerprint of the code and variables that the function read. The
fingerprint decides how many of that run's cells are computed again:

    the same           one, for what a fingerprint cannot see, such as a data file
    another, or none   all, since any edit, even the repair of a failed cell, may change one other
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ldpjax.fingerprint import Fingerprint
from ldpjax.sweeps.folder import Folder, Saved
from ldpjax.sweeps.grid import Cell, describe
from ldpjax.sweeps.job import Arrays, Function, Outcome

_ROUNDING = 4
"""Units in the last place by which an edit may move a result, as by reordering a sum."""
_ROUNDING_ELSEWHERE = 256
"""The same, for unedited code, which may have run on another processor."""
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass
class Run:
    """The saved cells of one earlier run, by their positions in the grid, and what they showed."""

    name: str
    fingerprint: Fingerprint | None
    unchanged: bool
    cells: dict[int, Arrays]
    difference: str = ""
    unrepeatable: set[str] = field(default_factory=set)

    @property
    def edited(self) -> bool:
        return self.fingerprint is not None and not self.unchanged


def earlier_runs(
    folder: Folder, saved: Mapping[int, Saved], fn: Function, now: Fingerprint
) -> list[Run]:
    """The saved cells by their run, the largest first. ``now`` is the fingerprint of ``fn``."""
    cells: dict[str, dict[int, Arrays]] = defaultdict(dict)
    for position, (name, results) in saved.items():
        cells[name][position] = results
    runs = []
    for name in sorted(cells, key=lambda name: -len(cells[name])):
        then = folder.fingerprint(name) if name else folder.source_if_edited(fn)
        runs.append(Run(name, then, then is not None and then <= now, cells[name]))
    return runs


def _informative(results: Arrays) -> int:
    """How many of a cell's numbers could show an edit. Many versions agree on a 0 or a NaN."""
    numbers = (array for array in results.values() if array.dtype.kind != "U")
    return sum(int(np.sum(np.isfinite(array) & (array != 0))) for array in numbers)


def _spread(positions: Sequence[int], count: int) -> list[int]:
    """Both ends, and steps of the golden ratio between, which no axis's period matches."""
    shares = [0.0, 1.0, *(k * _GOLDEN % 1 for k in range(1, count - 1))]
    return [positions[round(share * (len(positions) - 1))] for share in shares if positions]


def _sample(
    cells: Mapping[int, Arrays], failed: Sequence[int], shape: tuple[int, ...]
) -> list[int]:
    """The most informative cell, then about √m beside the failed ones and √m across the grid."""
    positions, count = sorted(cells), math.isqrt(len(cells))
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    beside = {p + sign * stride for p in failed for stride in strides for sign in (-1, 1)}
    chosen = [max(reversed(positions), key=lambda p: _informative(cells[p]))]
    chosen += _spread(sorted(beside & cells.keys()), count) + _spread(positions, count)
    for stride, length in zip(strides, shape, strict=True):
        if length <= len(cells) / 2 and length <= 2 * count:  # Each value of a short axis.
            met = {p // stride % length for p in chosen}
            chosen += {v: p for p in positions if (v := p // stride % length) not in met}.values()
    return list(dict.fromkeys(chosen))


def _agree(old: NDArray[Any], new: NDArray[Any], units: int, precision: Any) -> bool:
    floats = [array.dtype for array in (old, new) if array.dtype.kind == "f"]
    if old.shape != new.shape or not floats or "U" in (old.dtype.kind, new.dtype.kind):
        return np.array_equal(old, new)
    eps = max(np.finfo(dtype).eps for dtype in (*floats, precision))
    return np.allclose(old, new, rtol=units * eps, atol=0, equal_nan=True)


@dataclass(frozen=True)
class Recheck:
    """Computes saved cells again, and refuses a folder that holds another version of the study.

    Attributes:
        failed: The positions of the cells that failed in an earlier run.
        count: How many cells of each run the user wants computed again, if they said.
        compute: The outcomes of the cells at some positions.
    """

    folder: Folder
    cells: Sequence[Cell]
    shape: tuple[int, ...]
    failed: Sequence[int]
    count: int | None
    compute: Callable[[Sequence[int]], dict[int, Outcome]]

    def __call__(self, runs: Sequence[Run]) -> None:
        """Record each run's difference, if any. Refuse unless some run is unchanged and agrees."""
        plans = [self._plan(run) for run in runs]
        for stage in zip(*plans, strict=True):  # Samples first: most edits show at once.
            due = {p: r for r, ps in zip(runs, stage, strict=True) if not r.difference for p in ps}
            for position, outcome in sorted(self.compute(list(due)).items()):
                if not due[position].difference:
                    self._compare(due[position], position, outcome)
            differences = [run.difference for run in runs if run.difference]
            if differences and not any(run.unchanged and not run.difference for run in runs):
                raise ValueError(
                    f"{self.folder.path} holds another version of this study: {differences[0]}. "
                    "Undo the change, or choose another folder, so that results are not mixed"
                )

    def _plan(self, run: Run) -> tuple[list[int], list[int]]:
        """The positions to compute again: a sample, and then any others."""
        sample = _sample(run.cells, self.failed, self.shape)
        others = sorted(run.cells.keys() - set(sample))
        if self.count is not None:
            return sample[: self.count], others[: max(0, self.count - len(sample))]
        if run.unchanged:
            return sample[:1], []
        return sample, others

    def _differing(self, run: Run, old: Arrays, new: Arrays) -> set[str]:
        elsewhere = _ROUNDING_ELSEWHERE, self.folder.settings.precision
        tolerance = (_ROUNDING, np.float64) if run.edited else elsewhere
        shared = old.keys() & new.keys()
        differing = {name for name in shared if not _agree(old[name], new[name], *tolerance)}
        return (differing | old.keys() ^ new.keys()) - run.unrepeatable

    def _compare(self, run: Run, position: int, new: Outcome) -> None:
        old, cell = run.cells[position], f"the saved cell {describe(self.cells[position])}"
        if isinstance(new, str):
            run.difference = f"{cell} now fails with {new.splitlines()[0]}"
            if run.unchanged:  # The fault may pass, and says nothing of versions.
                raise ValueError(f"cannot check {self.folder.path}: {run.difference}")
            return
        if not (differing := self._differing(run, old, new)):
            return
        # A result that differs from itself, as a timing does, cannot tell versions apart.
        again = self.compute([position])[position]
        if not isinstance(again, str):
            run.unrepeatable |= differing & self._differing(run, new, again)
        if name := min(differing - run.unrepeatable, default=None):
            then, now = (_shown(results.get(name)) for results in (old, new))
            run.difference = f"{cell} has {name} = {then}, and now gives {now}"
        elif run.edited and self.count is None:
            raise ValueError(
                f"cannot check {self.folder.path}: the function was edited, and its result "
                f"{min(differing)} differs each time that a cell is computed. If the edit did not "
                "change it, set recheck to compare the other results; or choose another folder"
            )


def _shown(array: NDArray[Any] | None) -> str:
    if array is None:
        return "nothing"
    return f"{array.ravel()[:4].tolist()}…" if array.size > 4 else f"{array.tolist()!r:.80}"
