"""Run lengths beside R's spc, and the time to design and to apply a rule."""

from __future__ import annotations

import shutil
import subprocess
import tracemalloc
from collections.abc import Iterator

import jax
import numpy as np
from scipy import special

import ldpjax as ldp
from experiments.benchmarks.timing import Row, main, timed

_SPC = """
library(spc); h <- seq(1, %g, length.out = 1000)
arl <- function(r) sapply(h, function(h) xcusum.arl(0.5, h, 0, r = r))
cat(median(replicate(5, system.time(arl(%d))[3])), arl(%d), "\n")
"""


def _spc(last: float, nodes: int) -> tuple[float, np.ndarray] | None:
    if not shutil.which("Rscript"):
        return None
    done = subprocess.run(["Rscript", "-e", _SPC % (last, nodes, nodes)], capture_output=True)
    values = np.array(done.stdout.split(), float)
    return None if done.returncode else (values[0], values[1:])


def _nystrom(threshold: float) -> float:
    """The log run length for N(−0.5, 1) steps, by Gauss–Legendre on the tilted equation."""
    z, w = np.polynomial.legendre.leggauss(150)
    z, w = np.append((z + 1) * threshold / 2, 0), np.append(w * threshold / 2, 0)

    def solved(drift: float, side: np.ndarray) -> float:
        kernel = np.exp(-((z - z[:, None] - drift) ** 2) / 2) / np.sqrt(2 * np.pi) * w
        return np.log(np.linalg.solve(np.eye(z.size) - kernel, side)[-1])

    leaps = np.exp(special.log_ndtr(z - threshold - 0.5) + threshold - z)
    return solved(-0.5, np.ones(z.size)) - solved(0.5, leaps) + threshold


def run_lengths() -> Iterator[Row]:
    """At its default of 30 nodes spc is accurate to a threshold of about 12; 25 takes it 60."""
    with jax.enable_x64(True):
        steps = ldp.quadrature_lmgf(lambda x: x, ldp.models.Normal(-0.5, 1))
        for last, nodes in ((12, 30), (25, 60)):
            thresholds = np.linspace(1, last, 1000)
            exact = np.array([_nystrom(h) for h in thresholds[::27]])
            ours = timed(lambda h=thresholds: ldp.log_run_length(steps, h))
            errors = f"errors up to {np.abs(np.expm1(ours.value[::27] - exact)).max():.2%}"
            peer = "R's spc is not installed"
            if theirs := _spc(last, nodes):
                peer = f"spc, {nodes} nodes: {theirs[0]:.3f} s"
                errors += f" and {np.abs(theirs[1][::27] / np.exp(exact) - 1).max():.2%}"
            cold = f"{ours.warm:.3f} s ({ours.cold:.1f} s cold)"
            yield Row(f"1,000 run lengths, thresholds up to {last}", cold, peer, errors)


def run(quick: bool) -> Iterator[Row]:
    yield from run_lengths()
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 1, 50_000), rng.normal(1, 1, 50_000)
    summary = timed(lambda: ldp.analyze(*scores).summary()).warm
    designs = {
        "fixed rule": lambda a: a.rule(1e-6, 1e-6),
        "sequential rule": lambda a: a.rule(1e-6, 1e-6, sequential=True),
        "alarm": lambda a: a.alarm(1e12),
    }
    for name, design in designs.items():
        ours = timed(lambda design=design: design(ldp.analyze(*scores)))
        ratio = f"{ours.warm / summary:.2f} times; {ours.value!r}"
        yield Row(f"Design: {name}", f"{ours.warm:.2f} s", f"the summary: {summary:.2f} s", ratio)
        rule, size = ours.value, 10**6 if quick else 10**7
        fresh = rng.normal(size=size if name == "alarm" else (size // rule.n, rule.n))
        table = rule.score_map.knots or (-1.0, 1.0), rule.score_map.values or (-1.0, 1.0)
        apply = rule.first if name == "alarm" else rule.decide
        ours = timed(lambda apply=apply, x=fresh: apply(x))
        peer = timed(lambda x=fresh, table=table: np.cumsum(np.interp(x, *table), -1)).warm
        tracemalloc.start()
        apply(fresh)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield Row(
            f"Apply: {name}, {size:.0e} scores",
            f"{ours.warm:.3f} s",
            f"interp and cumsum: {peer:.3f} s",
            f"{ours.warm / peer:.2f} times, in {peak / 1e6:.0f} MB",
        )


if __name__ == "__main__":
    main(run)
