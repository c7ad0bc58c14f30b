"""Each task runs in a process of its own, so that its first call imports and compiles.

python -m experiments.benchmarks.survey [--only PATTERN] [--sizes 2]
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


def _seconds(fn: Callable[[], Any]) -> float:
    start, value = time.perf_counter(), fn()
    if "jax" in sys.modules:
        sys.modules["jax"].block_until_ready(value)
    return time.perf_counter() - start


def _warm(fn: Callable[[], Any]) -> tuple[float, float]:
    first = _seconds(fn)
    repeats = 0 if first > _PATIENCE else 1 if first > 1 else 3
    return first, min((_seconds(fn) for _ in range(repeats)), default=math.nan)


def _peak_gb() -> float:
    peak = max(resource.getrusage(who).ru_maxrss for who in (0, resource.RUSAGE_CHILDREN))
    return peak / (1e9 if sys.platform == "darwin" else 1e6)


def measure(name: str, sizes: int | None) -> None:
    """Print one row. The floor and the peak are those of the largest size."""
    task, times = TASKS[name], []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for size in task.sizes[:sizes]:
            call, floor = task.prepare(size)
            times.append(_warm(call))
        peak = _peak_gb()
        least = _number(_warm(floor)[1]) if floor else ""
    firsts, warms = (" / ".join(map(_number, column)) for column in zip(*times, strict=True))
    listed = " / ".join(
        f"{size:.0e}".replace("+0", "") if size > 999 else str(size) for size in task.sizes[:sizes]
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
    parser.add_argument("--task", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.task:
        return measure(options.task, options.sizes)
    print("| Task | Size | First call, s | Warm, s | Floor, s | Peak, GB |")
    print("| --- " * 6 + "|", flush=True)
    for name in filter(re.compile(options.only).search, TASKS):
        subprocess.run([sys.executable, "-m", __package__, *sys.argv[1:], "--task", name])
    return None


if __name__ == "__main__":
    main()
