"""Tilted sampling against exact tails: the error, and how often the intervals cover the truth.

python -m experiments.sampling_accuracy [--repeats 20] [--only gamma]
"""

from __future__ import annotations

import argparse
import functools
import itertools
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, special, stats

import ldpjax as ldp
from experiments import hidden_ways
from experiments.reliability_problems import PROBLEMS
from ldpjax.models import IID, Bernoulli, Laplace, Normal, Simulator
from ldpjax.results import Side

PROBABILITIES = (1e-3, 1e-9, 1e-30)


class Case(NamedTuple):
    """``exact(side, p)`` gives a threshold whose tail is near p, and the log of that tail."""

    statistic: Callable[..., Any]
    model: Any
    exact: Callable[[Side, float], tuple[float, float]]
    sides: Sequence[Side] = ("upper", "lower")


def law(distribution: Any, then: Callable[[float], float] = float) -> Any:
    """Tails of a rising function of a continuous SciPy distribution."""

    def exact(side: Side, p: float) -> tuple[float, float]:
        return then(distribution.isf(p) if side == "upper" else distribution.ppf(p)), math.log(p)

    return exact


def solved(log_upper: Callable[[float], float], low: float, high: float) -> Any:
    """Tails from the log of the upper one. A lower tail is its mirror image."""

    def exact(side: Side, p: float) -> tuple[float, float]:
        threshold = optimize.brentq(lambda g: log_upper(g) - math.log(p), low, high)
        return (threshold if side == "upper" else -threshold), math.log(p)

    return exact


def laplace_mean(n: int) -> Any:
    """A sum of n Laplace variables is a mixture of gamma variables, with either sign."""
    j = np.arange(n)
    log_shares = np.log(special.comb(n - 1 + j, j)) - (n + j) * math.log(2)
    return solved(lambda g: special.logsumexp(log_shares + stats.gamma.logsf(n * g, n - j)), 0, 20)


def maximum(n: int) -> Any:
    def exact(side: Side, p: float) -> tuple[float, float]:
        if side == "upper":
            return stats.norm.isf(-math.expm1(math.log1p(-p) / n)), math.log(p)
        return stats.norm.ppf(p ** (1 / n)), math.log(p)

    return exact


def lit_share(n: int, chance: float) -> Any:
    """Thresholds that sit exactly on a value of the binomial share."""
    counts = np.arange(n + 1)
    log_mass = stats.binom.logpmf(counts, n, chance)
    tails = {
        "upper": np.logaddexp.accumulate(log_mass[::-1])[::-1],
        "lower": np.append(-np.inf, np.logaddexp.accumulate(log_mass)[:-1]),
    }

    def exact(side: Side, p: float) -> tuple[float, float]:
        count = np.abs(tails[side] - math.log(p)).argmin()
        return count / n, tails[side][count]

    return exact


def ar1(n: int, rho: float) -> Case:
    def series(noise: jax.Array) -> jax.Array:
        def advance(last: jax.Array, z: jax.Array) -> tuple[jax.Array, jax.Array]:
            return (rho * last + math.sqrt(1 - rho**2) * z,) * 2

        return jnp.append(noise[0], jax.lax.scan(advance, noise[0], noise[1:])[1])

    variance = np.mean(rho ** np.abs(np.subtract.outer(np.arange(n), np.arange(n))))
    return Case(jnp.mean, Simulator(series, n), law(stats.norm(0, math.sqrt(variance))))


def composite(n: int, shifts: Sequence[float], truth: float, side: Side) -> Case:
    """The LLR of N(0, 1) against an even mixture of positive shifts rises with the sample mean."""
    thetas = np.array(shifts)

    def llr(mean: Any, logsumexp: Any = special.logsumexp) -> Any:
        return (logsumexp(n * (thetas * mean - thetas**2 / 2)) - math.log(len(thetas))) / n

    exact = law(stats.norm(truth, n**-0.5), llr)
    return Case(lambda x: llr(x.mean(), jax.nn.logsumexp), Normal(truth, 1, n), exact, [side])


def flat(side: Side, p: float) -> tuple[float, float]:
    """All ten scores at their greatest value, or at their least."""
    return (1.0, 10 * (-1 - math.log(2))) if side == "upper" else (-1 + 1e-6, -10 * math.log(2))


def exponential(z: jax.Array) -> jax.Array:
    return -jax.scipy.special.log_ndtr(-z)


def cases() -> dict[str, Case]:
    identity = ldp.MeanOf(lambda x: x)
    target = ldp.models.disc((24, 24), 300)
    return {
        "normal mean": Case(jnp.mean, Normal(0, 1, 100), law(stats.norm(0, 0.1))),
        "normal mean, shortcut": Case(identity, IID(Normal(0, 1), 10**4), law(stats.norm(0, 0.01))),
        "Laplace mean": Case(jnp.mean, Laplace(0, 1, 20), laplace_mean(20)),
        "Laplace mean, shortcut": Case(identity, IID(Laplace(0, 1), 20), laplace_mean(20)),
        "gamma sum": Case(jnp.sum, IID(Simulator(exponential, ()), 20), law(stats.gamma(20))),
        "gamma mean, shortcut": Case(
            identity, IID(Simulator(exponential, ()), 20), law(stats.gamma(20, scale=1 / 20))
        ),
        "energy, shortcut": Case(
            ldp.MeanOf(lambda x: x @ x),
            IID(Normal(0, 1, 2), 300),
            law(stats.chi2(600, scale=1 / 300)),
        ),
        "quadratic form": Case(lambda x: x @ x, Normal(0, 1, 20), law(stats.chi2(20))),
        "AR(1)": ar1(50, 0.5),
        "maximum": Case(jnp.max, Normal(0, 1, 20), maximum(20)),
        "two-sided": Case(
            lambda x: jnp.abs(x.mean()), Normal(0, 1, 25), law(stats.halfnorm(0, 0.2)), ["upper"]
        ),
        "composite LLR, H0": composite(50, (0.5, 1.5), 0.0, "upper"),
        "composite LLR, H1": composite(50, (0.5, 1.5), 1.5, "lower"),
        "binary image": Case(
            lambda x: jnp.sum(x * target) / 300,
            Bernoulli(np.where(target, 0.3, 0.1)),
            lit_share(300, 0.3),
        ),
        "flat": Case(lambda x: jnp.mean(jnp.abs(x) - jnp.abs(x - 1)), Laplace(0, 1, 10), flat),
        "count, no gradient": Case(
            lambda x: jnp.mean(x > 0), Normal(stats.norm.ppf(0.3), 1, 200), lit_share(200, 0.3)
        ),
        "lognormal, infinite LMGF": Case(
            lambda x: jnp.exp(x.sum() / 3), Normal(0, 1, 9), law(stats.lognorm(1))
        ),
    }


def measure(
    case: Case, side: Side, probabilities: Sequence[float], repeats: int, seed: int = 0
) -> Any:
    """Estimates of shape (repeats, thresholds), and the exact log tails."""
    thresholds, exact = np.array(list(dict.fromkeys(case.exact(side, p) for p in probabilities))).T
    keys = jax.random.split(jax.random.key(seed), repeats)
    found = [ldp.tilted_tail(key, case.statistic, case.model, thresholds, side) for key in keys]
    return ldp.Estimate.stack(found), exact


def questions(repeats: int) -> Iterator[tuple[str, Callable[[int], Any]]]:
    """Each question's name, and the function from a seed to its estimates and exact log tails."""
    for name, case in cases().items():
        for side in case.sides:
            yield f"{name}, {side}", functools.partial(measure, case, side, PROBABILITIES, repeats)

    def asked(problems: Sequence[hidden_ways.Problem], side: Side, seed: int) -> Any:
        keys = jax.random.split(jax.random.key(seed), len(problems))
        found = [
            ldp.tilted_tail(key, *q[:2], [q[2]], side)
            for key, q in zip(keys, problems, strict=True)
        ]
        return ldp.Estimate.stack(found), np.log([[q.p] for q in problems])

    for name, problem in hidden_ways.problems().items():
        yield name, functools.partial(asked, [problem] * repeats, "upper")
    for level, relus in itertools.product((1e-6, 1e-12), (False, True)):
        unions = [hidden_ways.union(seed, level, relus) for seed in range(50)]
        yield (
            f"50 random {'sums of ReLUs' if relus else 'unions'}",
            functools.partial(asked, unions, "upper"),
        )
    for name, (size, margin, p) in PROBLEMS.items():
        problem = hidden_ways.Problem(margin, Normal(0, 1, size), 0.0, p)
        yield f"reliability: {name}", functools.partial(asked, [problem] * repeats, "lower")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--only", nargs="*", default=[""], help="patterns for the cases' names")
    options = parser.parse_args()
    print("| Case | Exact | Answered | Covered | Mean error | RMS error | CPU s | Method |")
    print("| --- " * 8 + "|")
    totals = np.zeros(5)
    for seed, (name, ask) in enumerate(questions(options.repeats)):
        if not any(re.search(part, name) for part in options.only):
            continue
        start = time.process_time()
        found, exact = ask(seed)
        seconds = (time.process_time() - start) / len(found.log_p)
        covered = found.ok & (found.log_lower <= exact) & (exact <= found.log_upper)
        outside = np.maximum(found.log_lower - exact, exact - found.log_upper) > math.log(1.3)
        errors = np.ma.masked_invalid(found.log_p - exact)
        columns = [
            [f"{p:.0e}" for p in np.exp(np.atleast_2d(exact)[0])],
            found.ok.sum(axis=0),
            covered.sum(axis=0),
            [f"{e:+.2f}" for e in errors.mean(axis=0).filled(np.nan)],
            [f"{e:.2f}" for e in np.sqrt((errors**2).mean(axis=0).filled(np.nan))],
        ]
        cells = " | ".join(" / ".join(map(str, column)) for column in columns)
        print(f"| {name} | {cells} | {seconds:.1f} | {found.method} |", flush=True)
        bias = np.expm1(errors.filled(0)).sum()
        totals += covered.size, found.ok.sum(), covered.sum(), outside.sum(), bias
    print(
        f"\nAsked {totals[0]:.0f}, answered {totals[1]:.0f}, covered {totals[2]:.0f}, "
        f"{totals[3]:.0f} with the truth outside 1.3 times the interval or bound. "
        f"Mean bias {totals[4] / totals[1]:+.2%}. Errors in the table are in nats."
    )


if __name__ == "__main__":
    main()
