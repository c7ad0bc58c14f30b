"""Rates from scores against NumPy, and the command line against JAX's own start-up."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np

import ldpjax as ldp
from experiments.benchmarks.timing import Row, main, seconds, timed

THRESHOLDS = np.linspace(-2, 2, 200)


def numpy_rates(scores: np.ndarray, thresholds: np.ndarray, steps: int = 4) -> np.ndarray:
    """Newton's method from t = 0, vectorised over the scores, allocating nothing in the loop."""
    squares, weights, rates = scores**2, np.empty_like(scores), []
    for threshold in thresholds:
        t = 0.0
        for _ in range(steps):
            np.exp(np.multiply(scores, t, out=weights), out=weights)
            total = weights.sum()
            gap = threshold - weights @ scores / total
            variance = weights @ squares / total - (threshold - gap) ** 2
            rate = t * threshold - np.log(total / scores.size) + gap**2 / (2 * variance)
            t += gap / variance
        rates.append(rate)
    return np.array(rates)


def rates(quick: bool) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for m in (10**3, 10**5, 10**7):
        scores = rng.normal(size=m)
        # NumPy's time is the same for each threshold, so a quick run times a few and scales up.
        every = 40 if quick and m > 10**5 else 1
        with jax.enable_x64(True):
            ours = timed(lambda s=scores: ldp.rate(ldp.empirical_lmgf(s), THRESHOLDS))
        peer = partial(numpy_rates, scores, THRESHOLDS[::every])
        theirs = every * (seconds(peer)[0] if m > 10**3 else timed(peer).warm)
        error = np.abs(np.asarray(ours.value)[::40] / numpy_rates(scores, THRESHOLDS[::40], 8) - 1)
        yield Row(
            f"200 rates from {m:,} scores",
            f"{1e3 * ours.warm:.3g} ms (first call {ours.cold:.1f} s)",
            f"NumPy, 4 Newton steps: {theirs:.3g} s",
            f"{theirs / ours.warm:.3g} times faster; equal to {error.max():.0e}",
        )


def _python(*arguments: str | Path) -> str:
    return subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, text=True
    ).stdout


def command_line(quick: bool) -> Iterator[Row]:
    folder = Path(os.environ.get("LDPJAX_DATA", "../shared/data")) / "pyeer"
    if not folder.is_dir():
        return
    files = folder / "exp3_false.txt", folder / "exp3_true.txt"
    ours = timed(partial(_python, "-m", "ldpjax", "analyze", *files), 3).warm
    start = "import jax.numpy as jnp; print(jnp.array([1.0, 2.0, 3.0]).sum())"
    floor = timed(partial(_python, "-c", start), 3).warm
    yield Row(
        "`ldpjax analyze` on 69,419 matcher scores",
        f"{ours:.2f} s",
        f"starting JAX: {floor:.2f} s",
        f"{ours / floor:.2f} times as long",
    )


_MEASURED = """
import re, runpy
try:
    runpy.run_module("ldpjax")
finally:
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def large_files(quick: bool) -> Iterator[Row]:
    import pyarrow as pa
    from pyarrow import parquet

    rng = np.random.default_rng(1)
    for m, suffix in [(m, s) for s in (".npy", ".parquet") for m in (10**7, 10**8)[: 2 - quick]]:
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, name + suffix) for name in ("h0", "h1")]
            for mean, file in enumerate(files):
                scores = rng.normal(mean, 1, m // 2)
                np.save(file, scores) if suffix == ".npy" else parquet.write_table(
                    pa.table({"score": scores}), file
                )
            del scores
            took, out = seconds(partial(_python, "-c", _MEASURED, "analyze", *files))
        yield Row(
            f"`ldpjax analyze` on {m:,} scores, {suffix}",
            f"{took:.1f} s",
            "",
            f"peak {int(out.split()[-1]) / 1e6:.2f} GB",
        )


def run(quick: bool) -> Iterator[Row]:
    for benchmark in (rates, command_line, large_files):
        yield from benchmark(quick)


if __name__ == "__main__":
    main(run)
