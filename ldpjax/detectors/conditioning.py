"""Training a user's own module on features that are far from unit scale.

Gradient steps of one size cannot serve a feature of 1e6, or one that varies by 1 around 1e4. But an
affine first layer can absorb any shift and scale. So the module is trained on standard features,
and that layer is then rewritten to take the raw ones. The user gets back the same kind of module.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from numpy.typing import NDArray

from ldpjax.detectors.networks import Standardize
from ldpjax.detectors.trainable import assign, shift_and_scale
from ldpjax.models.functions import call, score_rows


class Entry(NamedTuple):
    """The one layer that reads the features, and the trailing axes of a row that it reads."""

    path: tuple[Any, ...]
    shape: tuple[int, ...]


class _Scaled(nnx.Module):
    def __init__(self, module: Any, shape: tuple[int, ...]) -> None:
        self.standardize, self.module = Standardize(shape), module

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.module(self.standardize(x))


def _width(layer: Any) -> int:
    """The number of inputs of a layer that can absorb a shift and a scale, or 0."""
    if type(layer) is nnx.Linear and layer.use_bias:
        return layer.in_features
    return layer.num_features if type(layer) is nnx.BatchNorm and layer.use_scale else 0


def _layer(module: Any, entry: Entry) -> Any:
    return dict(nnx.iter_graph(module))[entry.path]


def _absorbed(module: Any, entry: Entry, shift: Any, scale: Any) -> Any:
    """A copy whose entry layer gives on x what it gave on (x − shift)/scale."""
    copy = nnx.clone(module)
    layer = _layer(copy, entry)
    shift, scale = (np.broadcast_to(v, entry.shape).astype(float).ravel() for v in (shift, scale))
    if isinstance(layer, nnx.Linear):
        assign(layer.kernel, np.asarray(layer.kernel[...], float) / scale[:, None])
        bias: Any = layer.bias
        assign(bias, np.asarray(bias[...], float) - shift @ np.asarray(layer.kernel[...], float))
        return copy
    mean, var, gain = (np.asarray(v[...], float) for v in (layer.mean, layer.var, layer.scale))
    assign(layer.mean, shift + scale * mean)
    assign(layer.var, scale**2 * var)
    assign(layer.scale, gain * np.sqrt((var + layer.epsilon / scale**2) / (var + layer.epsilon)))
    return copy


def _absorbs(module: Any, entry: Entry, z: NDArray[Any], shift: Any, scale: Any) -> bool:
    """Whether rewriting the layer undoes a change of units, as it does if nothing else reads x."""
    before = np.asarray(score_rows(module, z))
    after = np.asarray(score_rows(_absorbed(module, entry, shift, scale), shift + scale * z))
    return bool(np.std(after - before) + abs(np.mean(after - before)) < 0.05 * before.std())


def find_entry(detector: Any, samples: Sequence[NDArray[Any]]) -> Entry | None:
    """Where to absorb the features' units; None if there is no need, or no such layer."""
    if not isinstance(detector, nnx.Module) or np.iscomplexobj(samples[0]):
        return None
    layers, row = dict(nnx.iter_graph(detector)), samples[0].shape[1:]
    if any(isinstance(layer, Standardize) for layer in layers.values()):
        return None
    rng = np.random.default_rng(0)
    for shape in dict.fromkeys([row[-1:], row]):
        shift, scale = shift_and_scale(samples, shape)
        if np.all((scale > 1 / 16) & (scale < 16) & (np.abs(shift) < 8 * scale)):
            continue
        # Weights that start at zero would hide a second way from the features to the score.
        probe, z = nnx.clone(detector), rng.normal(size=(32, *row))
        for _, weight in nnx.iter_graph(probe):
            if isinstance(weight, nnx.Param):
                assign(weight, np.asarray(weight[...]) + rng.normal(0, 0.1, weight.shape))
        for path, layer in layers.items():
            entry = Entry(path, shape)
            if _width(layer) == math.prod(shape) and all(
                _absorbs(probe, entry, z, *units) for units in ((1.0, 2.0), (shift, scale))
            ):
                return entry
    return None


def scaled(detector: Any, entry: Entry | None, samples: Sequence[NDArray[Any]]) -> Any:
    """The detector behind a ``Standardize``. If it already suits the data, it scores as before."""
    if entry is None:
        return detector
    x = np.concatenate(samples).reshape(-1, math.prod(entry.shape))
    outputs = np.asarray(call(_layer(detector, entry), x.astype(float)), float)
    if outputs.std(0).max() > 0.05 and np.mean(outputs**2) < 64:
        shift, scale = shift_and_scale(samples, entry.shape)
        detector = _absorbed(detector, entry, -shift / scale, 1 / scale)
    return _Scaled(detector, entry.shape)


def unscaled(trained: Any, entry: Entry | None) -> Any:
    """The user's own kind of module again, now for raw features."""
    if entry is None:
        return trained
    units = trained.standardize
    return _absorbed(trained.module, entry, units.shift[...], units.scale[...])
