"""Rates, single scores, subjects, groups and the command line, each beside a peer or a floor."""

from __future__ import annotations

import itertools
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
from experiments import fetch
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


def _python(*arguments: str | Path, cwd: str | None = None) -> str:
    return subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, text=True, cwd=cwd
    ).stdout


_CLASSES = """
import re, time
import numpy as np
rng = np.random.default_rng(0)
def best(fn, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = fn()
        times.append(time.perf_counter() - start)
    return min(times), value
"""
_SINGLE = "h0, h1 = rng.normal([[0], [3]], size=(2, 5 * 10**6))\n"
_OURS = """
import ldpjax as ldp
def figures():
    a = ldp.analyze(h0, h1)
    return a.equal_error().error.p, [a.miss_at(1, 10.0**-k) for k in range(1, 6)]
took, (rate, _) = best(figures, 3)
print(took, rate)
"""
_PEERS = {
    "scikit-learn's `det_curve`": """
from sklearn.metrics import det_curve
labels, scores = np.repeat([0, 1], h0.size), np.append(h0, h1)
took, (alarms, misses, _) = best(lambda: det_curve(labels, scores), 3)
print(took, alarms[np.abs(alarms - misses).argmin()])
""",
    "`bob.measure.eer`": "import bob.measure\nprint(*best(lambda: bob.measure.eer(h0, h1), 3))",
    "`pyeer`": """
from pyeer.eer_stats import calculate_roc, get_eer_values
print(*best(lambda: get_eer_values(*calculate_roc(h1, h0)[1:])[-1], 1))
""",
}


def single_scores(quick: bool) -> Iterator[Row]:
    """bob.measure needs NumPy 1, so ``LDPJAX_PEERS`` names a Python that has it and pyeer."""
    ours, rate = map(float, _python("-c", _CLASSES + _SINGLE + _OURS).split())
    pythons = [sys.executable, *[os.environ.get("LDPJAX_PEERS")] * 2]
    for (peer, script), python in zip(_PEERS.items(), pythons, strict=True):
        if python:
            out = subprocess.check_output([python, "-c", _CLASSES + _SINGLE + script], text=True)
            theirs, other = map(float, out.split())
            yield Row(
                "The equal error rate and five misses, with intervals, from 1e7 scores",
                f"{ours:.2f} s",
                f"{peer}: {theirs:.2f} s",
                f"{theirs / ours:.2g} times faster; {rate:.3%} against {other:.3%}",
            )


_SUBJECTS = """
import ldpjax as ldp
subject = np.repeat(np.arange(50_000), {lengths})
classes = [rng.normal(rng.normal(mean, 0.3, 50_000)[subject]) for mean in (0, {shift})]
sort = best(lambda rows=np.concatenate(classes): np.sort(rows), 3)[0]
took = best(lambda: ldp.analyze(*classes, subjects0=subject, subjects1=subject).summary(), 1)[0]
print(took, sort, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
_GROUPS = """
import ldpjax as ldp, pandas
group, (h0, h1) = rng.integers(1000, size=500_000), rng.gamma(4, 0.5, (2, 500_000))
h0 += rng.normal(0, 0.05, 1000)[group]
print(best(lambda: ldp.analyze(h0, h1 + 1, groups0=group).summary(), 1)[0])
"""


def subjects_and_groups(quick: bool) -> Iterator[Row]:
    """``LDPJAX_BASELINE`` names a checkout of another version, to time the groups beside."""
    designs = {
        "100 rows": "100",
        "1 to 660 rows": "np.exp(rng.uniform(0, 6.5, 50_000)).astype(int)",
    }
    for (name, lengths), shift in itertools.product(designs.items(), (1, 6)[: 2 - quick]):
        script = _CLASSES + _SUBJECTS.format(lengths=lengths, shift=shift)
        took, sort, peak = map(float, _python("-c", script).split())
        yield Row(
            f"A summary of 1e5 subjects of {name}, {'at a floor' if shift == 1 else 'with an n'}",
            f"{took:.1f} s",
            f"one sort of the scores: {sort:.2f} s",
            f"{took / sort:.0f} times as long; peak {peak / 1e6:.2f} GB",
        )
    ours, baseline = float(_python("-c", _CLASSES + _GROUPS)), os.environ.get("LDPJAX_BASELINE")
    theirs = float(_python("-c", _CLASSES + _GROUPS, cwd=baseline)) if baseline else None
    yield Row(
        "A summary of 1,000 groups in 1e6 scores",
        f"{ours:.1f} s",
        f"the baseline: {theirs:.0f} s" if theirs else "",
        f"{theirs / ours:.0f} times faster" if theirs else "",
    )


def command_line(quick: bool) -> Iterator[Row]:
    folder = fetch.data_folder() / "pyeer"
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
    for benchmark in (rates, single_scores, subjects_and_groups, command_line, large_files):
        yield from benchmark(quick)


if __name__ == "__main__":
    main(run)
