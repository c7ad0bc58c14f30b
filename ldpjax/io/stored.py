"""``save`` and ``load``, for detectors and for rules. Only a detector's file needs JAX."""

from __future__ import annotations

import codecs
import os
from typing import Any

from ldpjax.rules import storage
from ldpjax.rules.deployed import Alarm, Rule


def save(detector: Any, path: str | os.PathLike[str]) -> None:
    """Write a rule or an alarm as JSON, or a network or any pytree of arrays as safetensors.

    A failed write spoils no file.
    """
    if isinstance(detector, Rule | Alarm):
        return storage.save(detector, path)
    from ldpjax import detectors

    return detectors.save(detector, path)


def load(path: str | os.PathLike[str], like: Any = None) -> Any:
    """Read what :func:`save` wrote. A network has its dropout and batch statistics frozen.

    For your own kind of detector, pass one of the same structure as ``like``, and a copy of it is
    filled. A damaged or foreign file raises ``ValueError``.
    """
    with open(path, "rb") as file:
        start = file.read(64)
    # A safetensors file starts with a 64-bit length, whose high bytes are 0.
    if b"\0" not in start[:8] and start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        if like is not None:
            raise ValueError(f"{path} holds a rule, which takes no like=")
        return storage.load(path)
    from ldpjax import detectors

    return detectors.load(path, like)
