"""Detectors in safetensors files, which hold numbers and text and can run no code.

The metadata entry ``ldpjax`` is JSON: the format's version, a checksum of the arrays and, for the
built-in networks, the class and the arguments that rebuild it.
"""

from __future__ import annotations

import hashlib
import json
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from flax import nnx

from ldpjax.atomic import replacing
from ldpjax.detectors.networks import CNN, MLP, Mixture
from ldpjax.tracing import is_key

FORMAT = 1
_ADDED_TO_NUMPY = 2
"""The ``isbuiltin`` of a dtype that another library registered."""

_ARGUMENTS: dict[type, tuple[str, ...]] = {
    MLP: ("in_features", "hidden", "activation"),
    Mixture: ("in_features", "components", "hidden", "null_components", "activation"),
    CNN: ("channels",),
}


def _architecture(detector: Any) -> dict[str, Any] | None:
    if type(detector) not in _ARGUMENTS:
        return None
    arguments = {name: getattr(detector, name) for name in _ARGUMENTS[type(detector)]}
    return json.loads(json.dumps({"class": type(detector).__name__, "arguments": arguments}))


def _leaves(tree: Any) -> tuple[dict[str, Any], Any]:
    """A pytree's leaves by name, and its structure."""
    paths, structure = jax.tree.flatten_with_path(tree)
    names = (jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in paths)
    leaves = {
        name.removesuffix("/value"): leaf for name, (_, leaf) in zip(names, paths, strict=True)
    }
    if len(leaves) < len(paths):
        raise ValueError("two of the detector's arrays have the same name")
    return leaves, structure


def _is_stored(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") or isinstance(leaf, int | float)


def _to_array(leaf: Any) -> np.ndarray:
    # safetensors scrambles an array that is not in C order, and NumPy has no bfloat16, float8
    # or int4. All of those fit in float32 exactly.
    array = np.array(jax.random.key_data(leaf) if is_key(leaf) else leaf, order="C")
    return array.astype(np.float32) if array.dtype.isbuiltin == _ADDED_TO_NUMPY else array


def _from_array(array: np.ndarray, like: Any) -> Any:
    if is_key(like):
        impl = []  # Read under a trace, since ``like`` may be a shape with no values.
        jax.eval_shape(lambda key: impl.append(jax.random.key_impl(key)), like)
        return jax.random.wrap_key_data(jnp.asarray(array), impl=impl[0])
    return jnp.asarray(array.astype(like.dtype)) if hasattr(like, "dtype") else array.item()


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    return hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays))).hexdigest()


def save(detector: Any, path: str | os.PathLike[str]) -> None:
    """Write a detector: an NNX module, or any pytree of arrays. A failed write spoils no file."""
    leaves, _ = _leaves(nnx.state(detector) if isinstance(detector, nnx.Module) else detector)
    arrays = {name: _to_array(leaf) for name, leaf in leaves.items() if _is_stored(leaf)}
    if not arrays:
        raise ValueError(f"a {type(detector).__name__} shows no weights to save")
    header = json.dumps(
        {"format": FORMAT, "architecture": _architecture(detector), "sha256": _checksum(arrays)}
    )
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(arrays, {"ldpjax": header}))


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, np.ndarray], Any, str | None]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["ldpjax"])
            version, names = header["format"], file.keys()
            if version == FORMAT:
                arrays = {name: file.get_tensor(name) for name in names}
                return arrays, header["architecture"], header.get("sha256")
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated, or is not a safetensors file: {error}") from None
    except (KeyError, TypeError, json.JSONDecodeError):
        raise ValueError(f"{path} is a safetensors file, but ldpjax did not write it") from None
    raise ValueError(f"{path} has format {version}, and this ldpjax reads format {FORMAT}")


def _blank(architecture: Any, path: str | os.PathLike[str]) -> Any:
    """A built-in network with shapes in place of weights."""
    if architecture is None:
        raise ValueError(f"{path} holds your own kind of detector: pass one to fill, as like=")
    try:
        cls = {c.__name__: c for c in _ARGUMENTS}[architecture["class"]]
        return nnx.eval_shape(lambda: cls(**architecture["arguments"], rngs=nnx.Rngs(0)))
    except (KeyError, TypeError):
        raise ValueError(f"{path} names an unknown architecture: {architecture}") from None


def load(path: str | os.PathLike[str], like: Any = None) -> Any:
    """Read what :func:`save` wrote, with dropout and batch statistics frozen.

    Args:
        path: The file.
        like: For your own kind of detector, one with the same structure. A copy of it is filled.

    Raises:
        ValueError: If the file is damaged or foreign, or an array is missing or misshapen.
    """
    arrays, architecture, checksum = _read(path)
    if like is None:
        like = _blank(architecture, path)
    elif architecture and (own := _architecture(like)) and own != architecture:
        raise ValueError(f"{path} holds {architecture}, but like is {own}")
    graph, state = nnx.split(like) if isinstance(like, nnx.Module) else (None, like)
    leaves, structure = _leaves(state)
    stored = {name: leaf for name, leaf in leaves.items() if _is_stored(leaf)}
    if odd := sorted(stored.keys() ^ arrays.keys()):
        raise ValueError(f"{path} and the detector do not share these arrays: {', '.join(odd)}")
    for name, leaf in stored.items():
        shape = np.shape(jax.eval_shape(jax.random.key_data, leaf) if is_key(leaf) else leaf)
        if arrays[name].shape != shape:
            raise ValueError(f"{name} has shape {arrays[name].shape} in {path}; expected {shape}")
        leaves[name] = _from_array(arrays[name], leaf)
    if checksum not in (None, _checksum(arrays)):
        raise ValueError(f"{path} is damaged: its weights do not match their checksum")
    filled = structure.unflatten(leaves.values())
    if graph is None:
        return filled
    module = nnx.merge(graph, filled)
    module.eval()
    return module
