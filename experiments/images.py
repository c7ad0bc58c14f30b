"""What the two image experiments share: one CNN, trained on synthetic images, and its checks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
import xarray as xr
from flax import nnx
from matplotlib.axes import Axes
from scipy import stats

import ldpjax as ldp
from experiments import drawing, study
from ldpjax.models import Model
from ldpjax.plots.style import powers_of_ten
from ldpjax.results import LOG_10

SIDE = 64
P0, P1 = 0.1, 0.4
"""The probabilities that a pixel is lit in training, off the target and on it."""
TARGETS = ldp.models.RandomTargets(SIDE, P0, P1, sizes=(30, 400))
GAUSSIAN = 0.05
"""A sample counts as Gaussian if its distribution function stays this close to the fitted one."""
_CHUNK, _CHUNKS = 16, 64


def trained_cnn(seed: int, steps: int) -> ldp.detectors.CNN:
    """The CNN, from fresh images of clutter and of ellipses and rectangles at every step."""
    untrained, clutter = ldp.detectors.CNN(rngs=nnx.Rngs(seed)), ldp.models.clutter(SIDE, P0)
    return ldp.train(jax.random.key(seed), untrained, clutter, TARGETS, steps=steps).detector


def key_stream(seed: int) -> Iterator[jax.Array]:
    """Endless keys, none of which training used."""
    root = jax.random.fold_in(jax.random.key(seed), 2**30)
    return (jax.random.fold_in(root, i) for i in itertools.count())


@jax.jit
def _logits(net: Any, model: Model, key: jax.Array) -> jax.Array:
    """Images are drawn and scored a few at a time, so that they stay in a CPU's cache."""
    keys = jax.random.split(key, _CHUNKS)
    return jax.lax.map(lambda k: net(model.sample(k, (_CHUNK,))), keys).ravel()


def logits(key: jax.Array, net: ldp.detectors.CNN, model: Model, count: int) -> np.ndarray:
    """The logits of that many fresh images."""
    frozen, calls = ldp.models.pure(net), math.ceil(count / (_CHUNK * _CHUNKS))
    found = [_logits(frozen, model, jax.random.fold_in(key, i)) for i in range(calls)]
    return np.concatenate(found, dtype=np.float64)[:count]


def stack(tables: Iterable[xr.Dataset], dim: str) -> xr.Dataset:
    """Join tables along a new dimension, with NaN, or an empty status, for what some lack."""
    parts = list(tables)
    blank = {name: "" for table in parts for name in table if str(name).endswith("_status")}
    return xr.concat(parts, dim, "all", "different", "equals", fill_value=blank, join="outer")


def gaussian_gap(sample: Any) -> float:
    """The Kolmogorov distance from a sample to the Gaussian with its mean and variance."""
    return float(stats.ks_1samp(stats.zscore(np.asarray(sample)), stats.norm.cdf).statistic)


def agreement(tables: Iterable[xr.Dataset]) -> study.Claim:
    """``predicted`` against ``counted``, for tables that each have their own number of trials."""
    enough = [table.where(study.plentiful(table, "counted", int(table.trials))) for table in tables]
    most = max(int(table.trials) for table in enough)
    return study.agreement([(table, "predicted", "counted") for table in enough], most)


def draw_histogram(ax: Axes, sample: Any, colour: str, label: str | None = None) -> None:
    """A sample's density, under the Gaussian with its mean and variance."""
    values = np.asarray(sample)
    mean, std = values.mean(), values.std()
    edges = np.arange(min(values.min(), mean - 4 * std), values.max() + std / 5, std / 5)
    density = np.histogram(values, edges)[0] / (len(values) * np.diff(edges))
    ax.stairs(density, edges, fill=True, color=colour, alpha=0.45, label=label)
    fine = np.linspace(edges[0], edges[-1], 200)
    ax.plot(fine, stats.norm.pdf(fine, mean, std), color=colour, linewidth=1)


def draw_counts(ax: Axes, x: Any, table: xr.Dataset, colour: str) -> None:
    """Monte Carlo estimates."""
    ax.plot(x, drawing.shown(table, "counted") / LOG_10, color=colour, **drawing.COUNTED)


def draw_prediction(
    ax: Axes, x: Any, table: xr.Dataset, colour: str, label: str | None = None, style: str = "-"
) -> None:
    """The default prediction in its 95% band; a hollow triangle where only a bound is known."""
    p, low, high = (table[f"predicted_log_{k}"].values / LOG_10 for k in ("p", "lower", "upper"))
    ax.plot(x, p, style, color=colour, label=label)
    ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    ax.plot(x, np.where(np.isnan(p), high, np.nan), "v", color=colour, markerfacecolor="white")
    powers_of_ten(ax.yaxis)


def draw_image(ax: Axes, image: Any, **options: Any) -> None:
    """An image with lit pixels dark, and no ticks."""
    ax.imshow(image, **{"cmap": "gray_r", "vmin": 0, "interpolation": "nearest", **options})
    ax.set(xticks=[], yticks=[])
