"""Any detector as weights to train, other state, and one forward function of both."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from numpy.typing import NDArray

from ldpjax.detectors.networks import Mixture, Standardize, complex_features
from ldpjax.detectors.rows import real_parts
from ldpjax.models.functions import pure, score_rows, takes_batches
from ldpjax.models.pytree import Pytree


class _ModuleForward(Pytree):
    """An NNX module. In training it sees the whole batch, as batch statistics need."""

    static = ("graph",)

    def __init__(self, graph: Any) -> None:
        self.graph = graph

    def __call__(self, params: Any, rest: Any, x: jax.Array, training: bool) -> tuple[Any, Any]:
        module = nnx.merge(self.graph, params, rest, copy=True)
        if isinstance(module, Mixture):
            return module.scores(x).reshape(
                len(x), module.components + module.null_components
            ), rest
        if not training or not takes_batches(module, x[0]):
            return score_rows(module, x), rest
        module.train()
        scores = module(x).reshape(len(x))
        nnx.pop(module, nnx.Intermediate)
        return scores, nnx.state(module, nnx.Not(nnx.Param))

    def measured(self, params: Any, rest: Any, draw: Callable[[Any], Any], indices: Any) -> Any:
        """The state with batch statistics averaged afresh, over ``draw(i)`` for each index."""

        def statistics(index: jax.Array) -> Any:
            module, x = nnx.merge(self.graph, params, rest, copy=True), draw(index)
            if takes_batches(module, x[0]):
                module.eval()
                for _, layer in nnx.iter_graph(module):
                    if isinstance(layer, nnx.BatchNorm):
                        layer.use_running_average, layer.momentum = False, 0.0
                module(x)
            return nnx.state(module, nnx.BatchStat)

        if not jax.tree.leaves(nnx.filter_state(rest, nnx.BatchStat)):
            return rest
        each = jax.lax.map(statistics, indices)
        return nnx.merge_state(rest, jax.tree.map(lambda s: s.mean(0).astype(s.dtype), each))


def _is_weight(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray) and jnp.issubdtype(leaf.dtype, jnp.inexact)


def split(detector: Any) -> tuple[Any, Any, Any, Callable[[Any, Any], Any]]:
    """``(forward, params, rest, rebuild)``, where ``rebuild(params, rest)`` is a new detector.

    An NNX module's weights are its ``Param``s. Those of any other pytree are its float arrays.
    """
    if isinstance(detector, nnx.Module):
        # The mode is part of the graph. In one mode, a trained module reuses the compiled loop.
        (frozen := nnx.clone(detector)).eval()
        graph, params, rest = cast(Any, nnx.split(frozen, nnx.Param, ...))
        forward: Any = _ModuleForward(graph)

        def rebuild(params: Any, rest: Any) -> Any:
            module = nnx.merge(graph, params, rest, copy=True)
            module.eval()
            return module
    else:
        leaves, structure = jax.tree.flatten(detector)
        params, rest = {i: leaf for i, leaf in enumerate(leaves) if _is_weight(leaf)}, ()

        def rebuild(params: Any, rest: Any) -> Any:
            return jax.tree.unflatten(structure, [params.get(i, x) for i, x in enumerate(leaves)])

        forward = pure(lambda params, rest, x, _: (score_rows(rebuild(params, rest), x), rest))
    if not jax.tree.leaves(params):
        raise ValueError(
            "the detector shows no weights to train: pass an NNX module, or "
            "jax.tree_util.Partial(fn, params) for a function fn(params, x). Train another "
            "library's detector there, and then score it through black_box"
        )
    if coarse := {str(w.dtype) for w in jax.tree.leaves(params) if w.dtype.itemsize < 2}:
        raise ValueError(
            f"{min(coarse)} weights would round a gradient step away: train in float32 or bfloat16"
        )
    return forward, params, rest, rebuild


def shift_and_scale(samples: Sequence[NDArray[Any]], shape: tuple[int, ...]) -> tuple[Any, Any]:
    """The mean and deviation of the classes together, with outliers pulled in.

    Complex rows count as their real and imaginary parts, if ``shape`` has room for both. Otherwise
    they get a real scale and no shift, which keeps their phases.
    """
    if np.iscomplexobj(samples[0]):
        if shape[-1:] == (2 * samples[0].shape[-1],):
            return shift_and_scale(list(map(real_parts, samples)), shape)
        if shape and samples[0].shape[-1] != shape[-1]:
            raise ValueError(complex_features(shape[-1], samples[0].shape[1:]))
        mean, deviation = shift_and_scale(list(map(np.abs, samples)), shape)
        return np.zeros_like(mean), np.hypot(mean, deviation)
    if shape and samples[0].shape[-len(shape) :] != shape:
        raise ValueError(f"the detector expects rows of shape {shape}; got {samples[0].shape[1:]}")
    length = min(max(map(len, samples)), max(64, 2**16 // samples[0][0].size))
    x = np.concatenate([rows[np.arange(length) % len(rows)] for rows in samples], dtype=float)
    x = x.reshape(-1, *shape)
    tamed = np.clip(x, *np.quantile(x, [0.01, 0.99], axis=0))
    x = np.where(np.ptp(tamed, axis=0) > 0, tamed, x)
    return x.mean(0), np.where(np.ptp(x, axis=0) > 0, x.std(0), 1.0)


def assign(variable: nnx.Variable, value: Any) -> None:
    """Set a variable, keeping its shape and dtype."""
    old = variable.get_value()
    variable.set_value(jnp.asarray(np.broadcast_to(value, old.shape).astype(old.dtype)))


def adapted(detector: Any, samples: Sequence[NDArray[Any]], counts: Sequence[float]) -> Any:
    """A copy, with what is read off the data set: the features' scaling, and a mixture's priors."""
    if not isinstance(detector, nnx.Module):
        return detector
    copy = nnx.clone(detector)
    for _, layer in nnx.iter_graph(copy):
        if isinstance(layer, Standardize) and not np.any(fitted := layer.fitted.get_value()):
            shift, scale = shift_and_scale(samples, layer.shift.shape[fitted.ndim :])
            assign(layer.shift, shift)
            assign(layer.scale, scale)
            assign(layer.fitted, True)
    if isinstance(copy, Mixture):
        priors = copy.null_log_prior, copy.log_prior
        groups = np.split(np.array(counts), [copy.null_components])
        for prior, rows, given in zip(priors, groups, copy.priors_given[...], strict=True):
            if not given and math.isfinite(rows.sum()):
                assign(prior, np.log(rows / rows.sum()))
    return copy
