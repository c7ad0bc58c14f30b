"""Detectors from PyTorch, ONNX Runtime and scikit-learn: how to tell them, and how to call them.

None of these libraries is imported. If one never was, nothing can be an object of it.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

_LIBRARIES = ("torch", "onnxruntime", "sklearn")
_REMEDY = (
    "Wrap scikit-learn, PyTorch, ONNX Runtime or NumPy code as ldp.black_box(fn), where fn maps a "
    "NumPy batch to a NumPy batch"
)


def _is_a(value: Any, library: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def as_numpy(values: Any) -> NDArray[Any]:
    """An array, also from a tensor that has a gradient or lies on a GPU."""
    if _is_a(values, "torch", "Tensor"):
        return (values if values.is_complex() else values.double()).numpy(force=True)
    return np.asarray(values)


def _run_torch(module: Any, rows: NDArray[Any]) -> Any:
    """In evaluation mode, which is undone afterwards, and in the type and place of the weights."""
    torch = sys.modules["torch"]
    x, weight = torch.from_numpy(rows), next(module.parameters(), None)
    if weight is not None:
        both_real = x.is_floating_point() and weight.is_floating_point()
        x = x.to(weight.device, weight.dtype if both_real else x.dtype)
    training = [layer for layer in module.modules() if layer.training]
    try:
        for layer in training:
            layer.training = False
        with torch.no_grad():
            return module(x)
    finally:
        for layer in training:
            layer.training = True


def _run_onnx(session: Any, rows: NDArray[Any]) -> Any:
    return session.run(None, {session.get_inputs()[0].name: rows})[0]


def _second_class(classifier: Any, rows: NDArray[Any]) -> Any:
    return classifier.predict_proba(rows)[:, 1]


def batch_function(fn: Any) -> Callable[..., Any]:
    """A function of NumPy batches, from a function or from a library's own detector."""
    if _is_a(fn, "torch.nn", "Module"):
        return functools.partial(_run_torch, fn)
    if callable(fn):
        return fn
    if _is_a(fn, "onnxruntime", "InferenceSession"):
        if len(fn.get_inputs()) == len(fn.get_outputs()) == 1:
            return functools.partial(_run_onnx, fn)
    elif len(getattr(fn, "classes_", ())) == 2:
        if hasattr(fn, "decision_function"):
            return fn.decision_function
        if hasattr(fn, "predict_proba"):
            return functools.partial(_second_class, fn)
    raise ValueError(
        f"black_box cannot tell what the score of this {type(fn).__name__} is. Give it a function "
        "of a batch, such as lambda x: model.predict(x)"
    )


def check_function(fn: Any) -> None:
    """Refuse what cannot be called, and a PyTorch module, which cannot be called on JAX arrays."""
    if not callable(fn) or _is_a(fn, "torch.nn", "Module"):
        raise ValueError(
            "expected a function or a network, which must be callable on JAX arrays; "
            f"got {type(fn).__name__}. {_REMEDY}"
        )


def _needs_numbers(error: BaseException | None) -> bool:
    """Whether this is how code fails when it gets a JAX tracer in place of a NumPy array."""
    if error is None:
        return False
    frames = traceback.walk_tb(error.__traceback__)
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames}
    return (
        isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
        or any(words in str(error) for words in ("Tracer", "traced array", "JAX arrays are immut"))
        or not packages.isdisjoint(_LIBRARIES)
        or _needs_numbers(error.__cause__)
    )


@contextlib.contextmanager
def naming_black_box() -> Iterator[None]:
    """Around a call of a user's function: if JAX cannot trace it, say what to do."""
    try:
        yield
    except Exception as error:
        if "black_box" in str(error) or not _needs_numbers(error):
            raise
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise ValueError(
            f"JAX cannot trace this function ({reason}). {_REMEDY}, or write it with jax.numpy"
        ) from error
