"""A progress bar for draws so large that a ladder takes minutes.

The loop stays on the device, and tells the host of each rung. That call is compiled in only while a
bar is shown, on a terminal or in a notebook.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import jax

from ldpjax.sampling.target import Target

_WIDE = 2**14
_bars: list[Any] = []


def _update(rung: Any, last: Any, batch: Any, batches: Any) -> None:
    for bar in _bars[-1:]:
        (task,), rung = bar.task_ids, int(rung)
        if batch < 0:
            bar.update(task, description=f"Pilot, rung {rung}", total=1, completed=0)
        else:
            done = int(batch) + min(rung / (int(last) + 2), 1)
            bar.update(task, description="Sampling", total=int(batches), completed=done)


def report(target: Target, rung: Any, last: Any, batch: Any, batches: Any) -> None:
    """Call this at each rung of a compiled loop."""
    if target.shown:
        jax.debug.callback(_update, rung, last, batch, batches)


@contextlib.contextmanager
def shown(target: Target) -> Iterator[Target]:
    """The target to sample with: one that reports to a bar, if it is wide and someone is there."""
    if target.width < _WIDE:
        yield target
        return
    from rich.console import Console
    from rich.progress import Progress

    console, target = Console(stderr=True), copy.copy(target)
    target.shown = console.is_terminal or console.is_jupyter
    with Progress(console=console, transient=True, disable=not target.shown) as bar:
        bar.add_task("Searching", total=None)
        _bars.append(bar)
        try:
            yield target
        finally:
            _bars.remove(bar)
