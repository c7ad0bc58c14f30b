"""What section VII-A and appendix B of the paper say, checked against the saved tables."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import xarray as xr

from experiments import study
from experiments.study import Claim, listed


def _exponents(tables: study.Tables) -> Iterator[Claim]:
    reuse, table = tables["reuse"], tables["exponents"]
    share = reuse["true"] / reuse.chernoff
    mean = share.mean("repeat")
    yield Claim(
        "No network beats the LLR, and more training data bring it closer",
        bool(share.max() <= 1.0001 and (mean.diff("size") > 0).all() and mean[-1] > 0.98),
        f"shares of the Chernoff information {listed(mean, '.3f')} at m = {listed(reuse['size'])}",
    )
    scores = tables["scores"].isel(shift=0)
    gap = float(abs(scores.small - scores.llr).max() / scores.llr.max())
    typical = float(share[0].median())
    yield Claim(
        "A score's shape can be far from the LLR's while its exponent is near",
        gap > 2 * (1 - typical) and typical > 0.8,
        f"the small network is off by {gap:.0%} of the LLR's height, and loses {1 - typical:.0%}",
    )
    best = table.sel(detector="LLR")
    ends = np.array([best.miss_exponent[0], best.false_alarm_exponent[-1]])
    yield Claim(
        "The LLR's trade-off ends at the Kullback-Leibler divergences",
        bool(np.allclose(ends, reuse.divergence, rtol=0.05)),
        f"direct estimates {listed(ends, '.3f')}, against {reuse.divergence:.3g}",
    )
    networks = table.drop_sel(detector="LLR")
    gaps = [abs(networks[f"{e}_exponent"] - networks[f"{e}_reference"]) for e in study.ERRORS]
    yield Claim(
        "Direct and tilted estimates give the same exponents",
        bool(np.max(gaps) < 0.05 * reuse.divergence),
        f"the largest gap is {np.max(gaps):.2g} nats, on exponents up to {reuse.divergence:.2g}",
    )
    errors = tables["errors"].sel(n=[10, 30, 100, 1000])
    errors = errors.isel(point=errors.alpha.isnull())
    limits = [table[f"{e}_exponent"][:, ::5].rename(step="point") for e in study.ERRORS]
    excess = np.fmax(
        *(
            abs(errors[f"{e}_simulated_log_p"] / errors.n + limit).max(["detector", "point"])
            for e, limit in zip(study.ERRORS, limits, strict=True)
        )
    )
    yield Claim(
        "Simulated errors approach those exponents as n grows",
        bool((excess.diff("n") < 0).all() and excess[-1] < 0.05 * reuse.divergence),
        f"largest gaps {listed(excess, '.2g')} nats at n = {listed(errors.n)}",
    )


def _errors(tables: study.Tables) -> Iterator[Claim]:
    table = tables["errors"]
    repeated, single = (
        study.agreement([(t, f"{e}_auto", f"{e}_simulated") for e in study.ERRORS], t.trials)
        for t in (tables["checks"], table.isel(n=table.counted))
    )
    yield repeated._replace(
        evidence=f"{repeated.evidence} in {tables['checks'].sizes['run']} independent runs; "
        f"{single.evidence} in the figures' runs"
    )
    table = table.dropna("point", subset=["alpha"]).drop_sel(detector="small")
    ratio = (np.exp(table.false_alarm_simulated_log_p) / table.alpha).sel(n=slice(10, 40))
    yield Claim(
        "The threshold (16) gives about the requested α from small n",
        bool((abs(ratio - 1) < 0.2).all()),
        f"{ratio.min():.2f} to {ratio.max():.2f} times it, for n from 10 to 40",
    )
    gaussian, exact = (
        np.exp(table[f"miss_{method}_log_p"] - table.miss_simulated_log_p)
        for method in ("gaussian", "bahadur_rao_q")
    )
    early, late = gaussian.sel(n=slice(10)), gaussian.sel(n=100)
    enough = study.plentiful(table, "miss_simulated", table.trials)
    exact = exact.where(enough | ~table.counted).sel(n=slice(100))
    yield Claim(
        "The Gaussian β is within a factor 2 at small n, then falls too fast",
        bool((abs(np.log(early)) < np.log(2)).all() and (late < 0.2).all()),
        f"{early.min():.2f} to {early.max():.2f} times the truth up to n = 10, "
        f"and {late.min():.2g} to {late.max():.2g} at n = 100",
    )
    yield Claim(
        "Exact asymptotics stay within a factor 2 of β",
        bool(abs(np.log(exact)).max() < np.log(2)),
        f"{exact.min():.2f} to {exact.max():.2f} times the truth, for n from 2 to 100",
    )
    log_miss = table.miss_simulated_log_p
    slopes = (log_miss.sel(n=100) - log_miss.sel(n=1000)) / 900
    yield Claim(
        "Both levels of α give β the same exponent",
        bool((abs(slopes / tables["reuse"].divergence - 1) < 0.2).all()),
        f"slopes {listed(slopes.sel(detector='large'), '.3f')} from n = 100 to 1,000, "
        f"with the limit {tables['reuse'].divergence:.3g}",
    )


def optimism(reuse: xr.Dataset) -> xr.DataArray:
    """On each set, its own network's exponent less a stranger's, as a share of the true one."""
    return (reuse.reused - reuse.fresh) / reuse["true"].mean("repeat")


def _reuse(tables: study.Tables) -> Iterator[Claim]:
    for which, index in (("large", -1), ("small", 0)):
        excess = optimism(tables["reuse"]).isel(size=index)
        yield Claim(
            f"A {which} training set can double as the characterization set (appendix B)",
            bool(abs(excess.mean()) < 0.02),
            f"at m = {excess['size']:,d} the exponent is {excess.mean():.1%} too high, "
            f"± {2 * excess.std(ddof=1) / np.sqrt(excess.size):.1%}",
            expected=which == "large",
        )


def claims(tables: study.Tables) -> list[Claim]:
    return [*_exponents(tables), *_errors(tables), *_reuse(tables)]
