"""Handing cells to an executor, and yielding each outcome as it arrives."""

from __future__ import annotations

import queue
import time
import warnings
from collections.abc import Generator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import closing
from itertools import islice
from typing import Any

from ldpjax.sweeps.grid import Cell
from ldpjax.sweeps.job import Job, Outcome, failure

MAX_IN_FLIGHT = 4096
RESTART_SECONDS = 60.0
"""How long a cluster on this machine may be without any worker."""
_POLL_SECONDS = 0.005
Outcomes = Generator[dict[int, Outcome], None, None]


def check_executor(executor: object) -> None:
    if executor is not None and not hasattr(executor, "submit"):
        raise ValueError(f"executor must be an Executor or a Dask Client; got {executor!r}")
    if isinstance(executor, ProcessPoolExecutor):
        _refuse_deadlock(executor)


def _refuse_deadlock(pool: Executor) -> None:
    """A worker forked from a running JAX hangs. JAX's only public sign of it is a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pool.submit(int)
    if any("fork" in str(each.message) and "JAX" in str(each.message) for each in caught):
        raise ValueError(
            "this pool forks its workers, which hang once JAX is running; use "
            "ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))"
        )


def compute(job: Job, cells: dict[int, Cell], executor: Any) -> Outcomes:
    """Outcomes by position, in batches. Closing the generator cancels what has not started."""
    if executor is None:
        return ({position: job(cell)} for position, cell in cells.items())
    return _on_workers(job, cells, executor)


class _Killed(str):
    """The failure of a cell whose worker died. Dask blames each cell that the worker was given."""


def _on_workers(job: Job, cells: dict[int, Cell], executor: Any) -> Outcomes:
    """A cell whose worker died is run again alone, so that only its own crash can fail it."""
    run = _on_dask if hasattr(executor, "gather") else _on_executor
    killed = []
    with closing(run(job, cells, executor)) as arriving:
        for batch in arriving:
            killed += [i for i, outcome in batch.items() if isinstance(outcome, _Killed)]
            yield {i: outcome for i, outcome in batch.items() if not isinstance(outcome, _Killed)}
    for position in killed:
        yield from run(job, {position: cells[position]}, executor)


def _outcome(future: Any) -> Outcome:
    try:
        return future.result()
    except Exception as error:
        return (_Killed if type(error).__name__ == "KilledWorker" else str)(failure(error))


def _on_executor(job: Job, cells: dict[int, Cell], executor: Executor) -> Outcomes:
    waiting = list(reversed(cells))
    pending: dict[Future[Outcome], int] = {}
    finished: queue.SimpleQueue[Future[Outcome]] = queue.SimpleQueue()
    try:
        while waiting or pending:
            if not waiting or not finished.empty() or len(pending) >= MAX_IN_FLIGHT:
                batch = [finished.get() for _ in range(max(1, finished.qsize()))]
                yield {pending.pop(future): _outcome(future) for future in batch}
                continue
            position = waiting.pop()
            try:
                future = executor.submit(job, cells[position])
            except Exception as error:  # A broken pool: what is in flight may still finish.
                yield {position: failure(error)}
            else:
                pending[future] = position
                future.add_done_callback(finished.put)
    finally:
        for future in pending:
            future.cancel()


def _check_scheduler(client: Any) -> None:
    if client.status != "running":
        raise OSError("the Dask scheduler is gone; a rerun computes what is missing")


def _next_batch(finished: Any, client: Any) -> list[Any]:
    """Wait for cells to finish. Other clusters may yet get workers, but a local one will not."""
    from distributed import LocalCluster

    cluster, last_seen = client.cluster, time.monotonic()
    while not (batch := finished.next_batch(block=False)):
        _check_scheduler(client)
        if not isinstance(cluster, LocalCluster) or cluster.scheduler.workers:
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > RESTART_SECONDS:
            raise OSError(
                "every worker is gone, and none restarts; a rerun computes what is missing"
            )
        time.sleep(_POLL_SECONDS)
    return batch


def _on_dask(job: Job, cells: dict[int, Cell], client: Any) -> Outcomes:
    """Dask's own interface moves cells in bulk, at under half the cost of its Executor."""
    from distributed import as_completed

    waiting = iter(cells)
    pending: dict[Any, int] = {}
    finished = as_completed(loop=client.loop)
    try:
        while True:
            if 2 * len(pending) <= MAX_IN_FLIGHT and (more := list(islice(waiting, MAX_IN_FLIGHT))):
                _check_scheduler(client)
                futures = client.map(job, [cells[i] for i in more], key="cell", pure=False)
                pending.update(zip(futures, more, strict=True))
                finished.update(futures)
            if not pending:
                return
            batch = _next_batch(finished, client)
            try:
                outcomes = client.gather(batch)
            except Exception:
                outcomes = map(_outcome, batch)
            yield dict(zip(map(pending.pop, batch), outcomes, strict=True))
            for future in batch:
                future.release()
    finally:
        for future in pending:
            future.release()
