"""Each task runs in a process of its own, so that its first call imports and compiles.

python -m experiments.benchmarks.survey [--only PATTERN] [--sizes 2] [--cpu] [--cold]
"""

from __future__ import annotations

import argparse
import contextlib
import math
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from experiments.benchmarks.survey.tasks import TASKS

_PATIENCE = 20.0
"""A call that takes longer than this is not repeated."""


def _cpu_seconds() -> float:
    """Those of every thread of this process, and of the commands that it has run."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _seconds(fn: Callable[[], Any], clock: Callable[[], float]) -> float:
    start, value = clock(), fn()
    if "jax" in sys.modules:
        sys.modules["jax"].block_until_ready(value)
    return clock() - start


def _first_and_warm(fn: Callable[[], Any], options: argparse.Namespace) -> tuple[float, float]:
    clock = _cpu_seconds if options.cpu else time.perf_counter
    first = _seconds(fn, clock)
    repeats = 0 if options.cold or first > _PATIENCE else 1 if first > 1 else 3
    return first, min((_seconds(fn, clock) for _ in range(repeats)), default=math.nan)


def _peak_gb() -> float:
    peak = max(resource.getrusage(who).ru_maxrss for who in (0, resource.RUSAGE_CHILDREN))
    return peak / (1e9 if sys.platform == "darwin" else 1e6)


def measure(name: str, options: argparse.Namespace) -> None:
    """Print one row. The floor and the peak are those of the largest size."""
    task, sizes, times = TASKS[name], options.sizes, []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for size in task.sizes[:sizes]:
            call, floor = task.prepare(size)
            times.append(_first_and_warm(call, options))
        peak = _peak_gb()
        least = _number(_first_and_warm(floor, options)[1]) if floor else ""
    firsts, warms = (" / ".join(map(_number, column)) for column in zip(*times, strict=True))
    listed = " / ".join(
        f"{size:.0e}".replace("+0", "") if size % 1000 == 0 else str(size)
        for size in task.sizes[:sizes]
    )
    print(
        f"| {name} | {listed} {task.unit} | {firsts} | {warms} | {least} | {peak:.1f} |", flush=True
    )


def _number(seconds: float) -> str:
    return "–" if math.isnan(seconds) else f"{float(f'{seconds:.2g}'):g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the tasks' names")
    parser.add_argument("--sizes", type=int, help="how many of each task's sizes to run")
    parser.add_argument("--cpu", action="store_true", help="CPU seconds, for a busy machine")
    parser.add_argument("--cold", action="store_true", help="time only the first calls")
    parser.add_argument("--task", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.task:
        return measure(options.task, options)
    if not (names := list(filter(re.compile(options.only).search, TASKS))):
        parser.error(f"no task's name matches {options.only!r}")
    unit = "CPU s" if options.cpu else "s"
    print(f"| Task | Size | First call, {unit} | Warm, {unit} | Floor, {unit} | Peak, GB |")
    print("| --- " * 6 + "|", flush=True)
    command = [sys.executable, "-m", __package__, *sys.argv[1:], "--task"]
    if failed := [name for name in names if subprocess.run([*command, name]).returncode]:
        sys.exit(f"These tasks failed: {'; '.join(failed)}")
    return None


if __name__ == "__main__":
    main()
