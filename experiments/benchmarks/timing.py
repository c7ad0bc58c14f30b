"""What every benchmark shares. Each benchmark module has ``run(quick) -> Iterator[Row]``."""

from __future__ import annotations

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax


class Row(NamedTuple):
    """One comparison: what was measured, our figure, the peer's, and the accuracy of both."""

    task: str
    ours: str
    peer: str
    result: str


class Timing(NamedTuple):
    """Seconds for the first call, which compiles, and the median of the calls after it."""

    cold: float
    warm: float
    value: Any


def seconds(fn: Callable[[], Any]) -> tuple[float, Any]:
    """Time one call, waiting for the device."""
    start = time.perf_counter()
    value = jax.block_until_ready(fn())
    return time.perf_counter() - start, value


def timed(fn: Callable[[], Any], repeats: int = 5) -> Timing:
    cold, value = seconds(fn)
    return Timing(cold, statistics.median(seconds(fn)[0] for _ in range(repeats)), value)


def is_quick() -> bool:
    """Read the command line, and say what the figures will be measured on."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true", help="fewer repeats and smaller inputs")
    quick = parser.parse_args().quick
    print(f"jax {jax.__version__} on {jax.device_count()} × {jax.devices()[0].device_kind}")
    return quick


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print()
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(row)} |", flush=True)


def main(*benchmarks: Callable[[bool], Iterable[Row]]) -> None:
    """Run benchmarks from the command line, and print one table."""
    quick = is_quick()
    rows = (row for benchmark in benchmarks for row in benchmark(quick))
    print_table(("Task", "ldpjax", "Peer", "Result"), rows)
