"""What sections V-A and VII-B of the paper say, checked against the saved tables."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import xarray as xr

from experiments import study
from experiments.study import Claim, listed


def _errors(tables: study.Tables) -> Iterator[Claim]:
    table = tables["errors"]
    yield study.agreement([(table, "default", "counted")], table.trials)
    plenty = study.plentiful(table, "counted", table.trials)
    best, learned = (table.sel(detector=name) for name in ("LLR", "network"))
    for statement, gaps, factor in (
        (
            "Direct exact asymptotics follow Monte Carlo",
            (table.direct_log_p - table.counted_log_p).where(plenty),
            2.0,
        ),
        (
            "Tilted sampling follows Monte Carlo",
            tables["tilted"].tilted_log_p - learned.counted_log_p.where(plenty[1]),
            1.4,
        ),
        (
            "The LLR's simulated errors are its exact ones",
            (best.exact_log_p - best.counted_log_p).where(plenty[0]),
            1.4,
        ),
    ):
        yield Claim(
            statement,
            bool(abs(gaps).max() < np.log(factor)),
            f"ratios {np.exp(gaps.min()):.2f} to {np.exp(gaps.max()):.2f} "
            f"at {gaps.count():d} points",
        )
    ratio = (
        np.exp(table.counted_log_p.sel(mean=0, point="level")).sel(n=slice(12, None)) / table.alpha
    )
    yield Claim(
        "The Gaussian threshold gives about the requested α from small n",
        bool((abs(ratio - 1) < 0.2).all()),
        f"{ratio.min():.2f} to {ratio.max():.2f} times it, for n from 12",
    )
    last = tables["tilted"].isel(n=-1).sel(point="level").drop_sel(mean=0)
    share = last.tilted_log_p / best.exact_log_p.sel(n=last.n, point="level")
    yield Claim(
        "The network performs as the LLR does",
        bool((abs(share - 1) < 0.1).all() and tables["rates"].dominant),
        f"at equal α its log β is {share.min():.2f} to {share.max():.2f} times the LLR's "
        f"at n = {last.n:d}, and each θ's own network dominates (37)",
    )


def _shapes(tables: study.Tables) -> Iterator[Claim]:
    table = tables["shapes"].sel(n=[4, 16, 64])
    distance = table.distance.mean(["detector", "mean"])
    yield Claim(
        "The statistic tends to a Gaussian",
        bool(distance[-1] < distance[0] / 2 and table.distance.sel(n=64).max() < 0.03),
        f"mean Kolmogorov distances {listed(distance, '.3f')} at n = {listed(table.n)}",
    )
    shifts = table["mean"].values[1:]
    limits = xr.DataArray([-(shifts.min() ** 2) / 2, *shifts**2 / 2], {"mean": table["mean"]})
    gaps = abs(table.center.sel(detector="LLR") - limits).max("mean")
    yield Claim(
        "It concentrates, and the LLR's means tend to the divergences",
        bool(gaps[-1] < 0.02 and (table.spread.diff("n") < 0).all()),
        f"largest gaps {listed(gaps, '.3f')} at those n",
    )


def _rates(tables: study.Tables) -> Iterator[Claim]:
    rates, far = tables["rates"], tables["limits"].isel(n=-1)
    _, near, remote = rates["mean"].values
    useful = rates.sel(threshold=slice(-(near**2) / 2, near**2 / 2 - 1e-6))
    lead = useful.network_exponent.sel(mean=remote) - useful.network_exponent.sel(mean=near)
    yield Claim(
        "The θ nearer to H0 has the smaller miss exponent",
        bool((lead > 0).all()),
        f"by {lead.min():.2f} nats or more, wherever all errors vanish",
    )
    gap = abs(useful.network_exponent - useful.exact).max()
    yield Claim(
        "The network's rate functions are near the LLR's",
        bool(gap < 0.05),
        f"within {gap:.3f} nats at those thresholds",
    )
    cases = (
        ("under H0 at a low threshold", 0.0, "fixed", True),
        ("under the nearer θ", near, "fixed", True),
        ("under the farther θ", remote, "fixed", False),
        ("under H0 at a high threshold", 0.0, "high", False),
    )
    for where, mean, point, expected in cases:
        row = far.sel(mean=mean, point=point)
        measured = float(-row.exact_log_p / row.n)
        rate = rates.sel(mean=mean, threshold=float(row.threshold), method="nearest")
        yield Claim(
            f"Equation (33) gives the exponent {where}",
            bool(abs(rate.single - measured) < 0.005),
            f"it gives {rate.single:.3f}; the LLR's error at n = {row.n:,d} has {measured:.3f}, "
            f"its true exponent is {rate.exact:.3f} and the network's {rate.network_exponent:.3f}",
            expected,
        )


def _lmgfs(tables: study.Tables) -> Iterator[Claim]:
    table = tables["lmgfs"]
    best = table.sel(detector="LLR").where(table.stderr.sel(detector="LLR") != 0)
    gaps = abs(best.lmgf - best.exact)
    yield Claim(
        "The tilted LMGF of the LLR is the exact one",
        bool(table.lmgf.notnull().all() and (gaps / best.stderr).max() < 4),
        f"within {gaps.max():.4f} nats, or {(gaps / best.stderr).max():.1f} standard errors, "
        f"at {gaps.count():d} points with n = {table.n}",
    )
    where = {"n": table.n, "point": "fixed"}
    exact = tables["errors"].exact_log_p.sel(where)
    gaps = table.log_p - np.array([exact, tables["tilted"].tilted_log_p.sel(where)])
    yield Claim(
        "Exact asymptotics from the tilted LMGF give the errors at the fixed threshold",
        bool((abs(gaps) < np.log(2)).all()),
        f"{listed(np.exp(gaps[0]), '.2f')} times the LLR's exact errors, and "
        f"{listed(np.exp(gaps[1]), '.2f')} times the network's sampled ones",
    )


def claims(tables: study.Tables) -> list[Claim]:
    return [*_errors(tables), *_shapes(tables), *_rates(tables), *_lmgfs(tables)]
