"""Sweeps: the cost of a cell's bookkeeping, the gain from a second worker, and compilations."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

import ldpjax as ldp
from experiments.benchmarks.timing import Row, main, seconds
from ldpjax.sweeps.cluster import connect


def idle(key: jax.Array, i: int) -> dict[str, Any]:
    return {"y": i / 2}


def count(key: jax.Array, shift: float, trials: int) -> dict[str, Any]:
    model = ldp.models.Normal(shift, 1.0, shape=(10,))
    return {"miss": ldp.monte_carlo_tail(key, jnp.mean, model, 0.0, "lower", trials)}


def timed_sweep(fn: Any, grid: dict[str, Any], executor: Any = None) -> tuple[float, Any]:
    with tempfile.TemporaryDirectory() as out:
        return seconds(lambda: ldp.sweep(fn, grid, out=out, executor=executor))


def pin(core: int) -> None:
    """Hold every thread of this worker, and those that it starts, on one core."""
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {core})


def overhead(cells: int, executor: Any, where: str) -> Row:
    timed_sweep(idle, {"i": range(8)}, executor)
    each = 1e3 * timed_sweep(idle, {"i": range(cells)}, executor)[0] / cells
    return Row(f"Sweep of {cells:,} empty cells, {where}", f"{each:.1f} ms a cell", "", "")


def scaling(client: Any, trials: int) -> Row:
    workers = list(client.scheduler_info()["workers"])
    for worker, core in zip(workers, sorted(os.sched_getaffinity(0)), strict=False):
        client.run(pin, core, workers=[worker])
        timed_sweep(count, {"shift": 0.5, "trials": trials}, client.get_executor(workers=[worker]))
    grid = {"shift": [i / 16 for i in range(16)], "trials": trials}
    one, alone = timed_sweep(count, grid, client.get_executor(workers=workers[:1]))
    two, shared = timed_sweep(count, grid, client)
    return Row(
        f"Sweep of 16 Monte Carlo cells, {trials:.0e} trials each",
        f"{two:.2f} s on two single-core workers",
        f"{one:.2f} s on one",
        f"{one / two:.2f}×, {'identical' if alone.identical(shared) else 'DIFFERENT'} results",
    )


def compilations() -> Row:
    events: list[str] = []

    def listen(event: str, duration: float, **_: Any) -> None:
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    counts = []
    for shifts in ([0.5], [1 + i / 10 for i in range(20)]):
        events.clear()
        timed_sweep(count, {"shift": shifts, "trials": 12_345})
        counts.append(sum(event.endswith("backend_compile_duration") for event in events))
    jax.monitoring.unregister_event_duration_listener(listen)
    result = f"{counts[1]} in 20 more cells"
    return Row("Compilations in a Monte Carlo sweep", f"{counts[0]} in the first cell", "", result)


def run(quick: bool) -> Iterator[Row]:
    cells = 1_000 if quick else 10_000
    yield overhead(cells, None, "in one process")
    yield compilations()
    with connect(workers=2) as client:
        yield overhead(cells, client, "on two Dask workers")
        if hasattr(os, "sched_setaffinity") and jax.default_backend() == "cpu":
            yield scaling(client, 1_000_000 if quick else 4_000_000)


if __name__ == "__main__":
    main(run)
