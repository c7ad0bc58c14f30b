"""Add ever heavier clutter to the crops, and predict and count the CNN's errors."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
import xarray as xr

import ldpjax as ldp
from experiments import fetch, images
from experiments.radar import crops, recording
from experiments.study import Tables, columns
from ldpjax.models import Model
from ldpjax.results import Side

LABELS = Path(__file__).with_name("labels.json")
"""Model-labelled boxes in the public recording."""
ALPHA = 1e-3
DEPTH = 1e-7
"""Each miss curve is followed, as the clutter thins, until it falls below this."""


@dataclasses.dataclass(frozen=True)
class Settings:
    frames: Sequence[Path] = ()
    labels: Sequence[Path] = ()
    steps: int = 2000
    clutter: tuple[float, ...] = tuple(k / 100 for k in range(95, 29, -5))
    rel_error: float = 0.15
    draws: int = 4096
    trials: int = 10_000


FULL = Settings()
QUICK = Settings(
    steps=400,
    clutter=tuple(k / 100 for k in range(94, 49, -4)),
    rel_error=0.25,
    draws=2048,
    trials=2000,
)


def prepare(settings: Settings) -> tuple[xr.Dataset, xr.Dataset]:
    """The crops, and the whole scan that the first of them is from."""
    frames, labels = settings.frames, settings.labels
    if not frames:
        frames, labels = [fetch.data_folder() / "radar/halo_and_0183.pcap"], labels or [LABELS]
        if not frames[0].exists():
            raise ValueError(f"{frames[0]} is missing: {fetch.REMEDY}; or pass --frames")
    scans = recording.read(frames)
    cells = crops.classify(scans)
    boxes = [box for path in labels for box in crops.read_boxes(path)] or crops.find_boxes(cells)
    table = crops.crops(scans, cells, boxes)
    credit = (
        f"Recording: {frames[0].name}"
        if settings.frames
        else "Recording: Kees Verruijt, MarineYachtRadar/mayara-server. Boxes are model-labelled."
    )
    scan = {"cells": (("row", "column"), cells[boxes[0].scan])}
    return table, xr.Dataset(scan, {"scan": boxes[0].scan}, {"credit": credit})


def cluttered(crop: xr.Dataset, level: float) -> Model:
    """A crop's echo as recorded, with every other cell lit at random."""
    return ldp.models.scene(crop.cells.values == crops.Cell.ECHO, level, 1.0)


def errors(
    keys: Iterator[jax.Array], net: ldp.detectors.CNN, table: xr.Dataset, settings: Settings
) -> tuple[xr.Dataset, xr.Dataset]:
    """False alarms and misses, with the threshold set anew on open water at each clutter level."""
    water, vessels = table.isel(crop=~table.vessel), table.isel(crop=table.vessel)
    busiest = water.isel(water.n.argmax(...))

    def tail(model: Model, at: float, side: Side, trials: int) -> xr.Dataset:
        predicted = ldp.tilted_tail(next(keys), net, model, at, side, settings.rel_error)
        row = columns("predicted", predicted, ())
        if predicted.log_upper > -math.log(trials):
            count = ldp.monte_carlo_tail(next(keys), net, model, at, side, trials)
            row |= columns("counted", count, ())
        return xr.Dataset(row, {"trials": trials})

    alarms = []
    for level in (*settings.clutter, images.P0):
        h0 = cluttered(busiest, level)
        found = ldp.tilted_threshold(next(keys), net, h0, ALPHA, rel_error=settings.rel_error)
        if not found.tail.ok:
            raise ValueError(f"no threshold holds α at a clutter level of {level}: {found.tail}")
        row = tail(h0, found.threshold, "upper", 3 * settings.trials)
        alarms.append(row.assign(threshold=found.threshold).assign_coords(clutter=level))
    misses = []
    for i in range(vessels.sizes["crop"]):
        rows = []
        for alarm in alarms[:-1]:
            h1 = cluttered(vessels.isel(crop=i), float(alarm.clutter))
            row = tail(h1, float(alarm.threshold), "lower", settings.trials)
            rows.append(row.assign_coords(clutter=alarm.clutter.item()))
            # Thinner clutter soon makes a miss impossible, which sampling cannot prove.
            if row.predicted_log_upper < math.log(DEPTH):
                break
        misses.append(images.stack(rows, "clutter"))
    labels = {name: vessels[name] for name in ("name", "scan", "n")}
    return images.stack(alarms, "clutter"), images.stack(misses, "crop").assign_coords(labels)


def run(seed: int, settings: Settings) -> Tables:
    table, scan = prepare(settings)
    net, keys = images.trained_cnn(seed, settings.steps), images.key_stream(seed)
    alarms, misses = errors(keys, net, table, settings)
    # The second level is the lightest at which most vessels are missed once in a hundred times.
    countable = misses.clutter[(misses.counted_log_p > math.log(0.01)).mean("crop") > 0.5]
    levels = [images.P0, float(min(countable.values, default=max(settings.clutter)))]
    models = [
        [cluttered(table.isel(crop=i), level) for level in levels]
        for i in range(table.sizes["crop"])
    ]
    logits = [[images.logits(next(keys), net, m, settings.draws) for m in row] for row in models]
    table["logits"] = ("crop", "clutter", "draw"), logits
    table["example"] = table.cells.dims, np.int8([row[0].sample(next(keys)) for row in models])
    table = table.assign_coords(clutter=levels)
    return {"scan": scan, "crops": table, "alarms": alarms, "misses": misses}
