"""Each task runs in a process of its own, so that its first call imports and compiles.

python -m experiments.benchmarks.survey [--only PATTERN] [--sizes 2]
"""

from __future__ import annotations

import argparse
import contextlib
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from experiments.benchmarks.survey.tasks import TASKS

_PATIENCE = 10.0
"""A call that takes longer than this is not repeated."""


def _seconds(fn: Callable[[], Any]) -> float:
    start, value = time.perf_counter(), fn()
    if "jax" in sys.modules:
        sys.modules["jax"].block_until_ready(value)
    return time.perf_counter() - start


def _warm(fn: Callable[[], Any]) -> tuple[float, float]:
    first = _seconds(fn)
    repeats = 0 if first > _PATIENCE else 1 if first > 1 else 3
    return first, min((_seconds(fn) for _ in range(repeats)), default=first)


def _peak_gb() -> float:
    peak = max(resource.getrusage(who).ru_maxrss for who in (0, resource.RUSAGE_CHILDREN))
    return peak / (1e9 if sys.platform == "darwin" else 1e6)


def measure(name: str, sizes: int | None) -> None:
    """Sizes rise, so the peak so far is that of the latest."""
    task = TASKS[name]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for size in task.sizes[:sizes]:
            call, floor = task.prepare(size)
            first, warm = _warm(call)
            peak, least = _peak_gb(), f"{_warm(floor)[1]:.2g}" if floor else ""
            cells = name, f"{size:,} {task.unit}", f"{first:.2g}", f"{warm:.2g}", least
            print(f"| {' | '.join(cells)} | {peak:.2f} |", flush=True)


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
