"""The driver checks the saved cells, hands out the others, and writes each result as it arrives.

Scheduling is the executor's work. Only the driver touches the folder, so workers need no shared
disk, and the death of either loses only cells that were not yet saved.
"""

from __future__ import annotations

import functools
import uuid
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from rich.progress import Progress

from ldpjax.fingerprint import fingerprint
from ldpjax.sweeps.dispatch import Outcomes, compute
from ldpjax.sweeps.folder import Folder
from ldpjax.sweeps.grid import Cell
from ldpjax.sweeps.job import Job, Outcome
from ldpjax.sweeps.recheck import Recheck, Run, earlier_runs


@dataclass
class Driver:
    """One run of a sweep. ``notes`` gathers what the user should be told about saved cells."""

    job: Job
    executor: Any
    folder: Folder
    cells: Sequence[Cell]
    shape: tuple[int, ...]
    bar: Progress
    notes: list[str] = field(default_factory=list)

    def run(self, positions: Sequence[int], recheck: int | None) -> dict[int, Outcome]:
        """The outcomes of the cells at these positions, all from one version of the function."""
        reads = fingerprint(self.job.fn)
        saved = {p: cell for p in positions if (cell := self.folder.load(self.cells[p]))}
        runs = earlier_runs(self.folder, saved, self.job.fn, reads)
        self._recheck(runs, len(saved) == len(positions), recheck)
        self.folder.start()
        kept = self._keep(runs)
        # An earlier run of the same function is continued under its name. Cells of other runs that
        # passed the recheck are saved again under that name.
        same = next((run for run in kept if run.unchanged), None)
        name, reads = (same.name, same.fingerprint or reads) if same else (uuid.uuid4().hex, reads)
        outcomes: dict[int, Outcome] = {p: cell for run in kept for p, cell in run.cells.items()}
        missing = [p for p in positions if p not in outcomes]
        self.folder.record(name, reads)
        try:
            self._save(name, [run.cells for run in kept if run is not same])
            with closing(
                self._compute(self.folder.settings.function, missing, len(outcomes))
            ) as batches:
                return outcomes | self._save(name, batches)
        finally:
            self.folder.sync()
            # Variables that the cells changed, such as a log or a cache, leave the fingerprint.
            if (steady := reads & fingerprint(self.job.fn)) != reads:
                with suppress(OSError):  # The old record only costs a longer recheck.
                    self.folder.record(name, steady)

    def _recheck(self, runs: Sequence[Run], finished: bool, count: int | None) -> None:
        if not runs or (len(runs) == 1 and runs[0].unchanged and finished and count is None):
            return
        failed = self.folder.failures(self.cells)
        Recheck(self.folder, self.cells, self.shape, failed, count, self._again)(runs)

    def _keep(self, runs: Sequence[Run]) -> list[Run]:
        """The runs that passed their recheck. The cells of the others are set aside."""
        kept = [run for run in runs if not run.difference]
        for run in (run for run in runs if run.difference):
            place = self.folder.set_aside(run.name, (self.cells[p] for p in run.cells))
            self.notes.append(
                f"{len(run.cells):,} cell(s) came from another version of this study: "
                f"{run.difference}. They were moved to {place}, and computed again"
            )
        if names := sorted({name for run in kept for name in run.unrepeatable}):
            self.notes.append(
                f"{', '.join(names)} cannot be checked in the saved cells, since it differs each "
                "time that a cell is computed. Draw random numbers from the cell's key alone"
            )
        return kept

    def _compute(self, title: str, positions: Sequence[int], done: int = 0) -> Outcomes:
        task = self.bar.add_task(title, total=done + len(positions), completed=done)
        with closing(
            compute(self.job, {p: self.cells[p] for p in positions}, self.executor)
        ) as batches:
            for batch in batches:
                yield batch
                self.bar.advance(task, len(batch))

    def _again(self, positions: Sequence[int]) -> dict[int, Outcome]:
        batches = self._compute("Rechecking", positions) if positions else ()
        return {position: outcome for batch in batches for position, outcome in batch.items()}

    def _save(self, run: str, batches: Iterable[Mapping[int, Outcome]]) -> dict[int, Outcome]:
        save, outcomes = functools.partial(self.folder.save, run), dict[int, Outcome]()
        with ThreadPoolExecutor(8) as writers:
            for batch in batches:  # Written together, so that the waits for the disk overlap.
                list(
                    writers.map(save, [self.cells[position] for position in batch], batch.values())
                )
                outcomes |= batch
        return outcomes
