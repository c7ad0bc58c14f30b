"""The claims of section VII-D of the paper, and ours, checked against the data."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from experiments import images
from experiments.radar.run import ALPHA
from experiments.study import Claim, Tables
from ldpjax.results import binomial_interval


def claims(tables: Tables) -> Iterator[Claim]:
    crops, alarms, misses = (tables[name] for name in ("crops", "alarms", "misses"))
    vessels, water = crops.isel(crop=crops.vessel), crops.isel(crop=~crops.vessel)
    yield images.agreement([alarms, misses])

    cells = water.cells.size
    yield Claim(
        "Open water is too clean to measure errors without added clutter",
        bool(water.n.sum() < 0.01 * cells),
        f"{water.n.sum().item()} detections in {cells:,} cells",
    )
    light, at = vessels.logits.isel(clutter=0), alarms.threshold.sel(clutter=images.P0)
    margin = ((light.mean("draw") - at) / light.std("draw")).min()
    yield Claim(
        "The CNN, trained on synthetic images only, detects every vessel in its training clutter",
        bool((light >= at).all()),
        f"{int((light < at).sum())} misses in {light.size:,} images; the nearest mean is "
        f"{margin:.0f} standard deviations above the threshold",
    )
    gap = max(images.gaussian_gap(sample) for sample in light)
    yield Claim(
        "A vessel's statistic is nearly Gaussian",
        gap < images.GAUSSIAN,
        f"Kolmogorov distances up to {gap:.3f}",
    )
    counted = np.exp(alarms.counted_log_p)
    # Each clutter level is one test, and their total is another. They share one 5% error.
    trials = np.broadcast_to(alarms.trials, counted.shape)
    events = np.rint(np.nan_to_num(counted.values) * trials)
    events, trials = (np.append(x, x.sum()) for x in (events, trials))
    lower, _ = binomial_interval(events, trials, 1 - 0.05 / (counted.size + 1))
    yield Claim(
        f"The thresholds hold α = {ALPHA:g} on open water",
        bool((lower <= math.log(ALPHA)).all()),
        f"counted {counted.min():.2g} to {counted.max():.2g}, and "
        f"{events[-1] / trials[-1]:.2g} in all",
    )
    level = crops.clutter[-1].item()
    heavy = np.exp(misses.predicted_log_p.sel(clutter=level))
    yield Claim(
        "Heavy clutter makes misses measurable",
        bool((misses.counted_log_p.sel(clutter=level) > math.log(0.01)).any()),
        f"{heavy.min():.2g} to {heavy.max():.2g} at a clutter level of {level:g}",
    )
