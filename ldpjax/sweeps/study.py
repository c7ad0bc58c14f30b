"""A sweep described by a TOML file."""

from __future__ import annotations

import importlib
import inspect
import linecache
import sys
import tomllib
import types
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from typing import Any

import jax

from ldpjax.sweeps.grid import Grid, digest
from ldpjax.sweeps.job import Function

_KEYS = {
    "function": (str, 'text such as "file.py:name" or "package.module:name"'),
    "grid": (dict, "a table, [grid], with a list of values for each axis"),
    "seed": (int, "a whole number"),
    "version": (str, 'text in quotes, such as "2"'),
    "float64": (bool, "true or false"),
}


@dataclass(frozen=True)
class Study:
    function: Function
    grid: dict[str, Any]
    seed: int = 0
    version: str = ""
    float64: bool = True


def read_study(path: Path) -> Study:
    """Check a study file, then import its function. That runs the code that the file names."""
    try:
        entries = tomllib.loads(path.read_text("utf-8-sig"))
        for key, value in entries.items():
            if key not in _KEYS:
                raise ValueError(f"unknown key {key!r}; the keys are {', '.join(_KEYS)}")
            if type(value) is not _KEYS[key][0]:
                raise ValueError(f"{key} must be {_KEYS[key][1]}; got {value!r}")
        for key, value in entries.get("grid", {}).items():
            if key in _KEYS and not isinstance(value, list):
                raise ValueError(f"{key} stands under [grid]; move it above, or make it a list")
        for key in ("function", "grid"):
            if key not in entries:
                raise ValueError(f"{key} is missing; it is {_KEYS[key][1]}")
        Grid.of(entries["grid"])
        with jax.enable_x64(entries.get("float64", Study.float64)):
            return Study(_function(entries.pop("function"), path.parent), **entries)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    except OSError as error:
        raise type(error)(f"cannot read {path}: {error.strerror}") from None


def _function(spec: str, folder: Path) -> Function:
    place, _, name = spec.rpartition(":")
    if not place or not name.isidentifier():
        raise ValueError(f"function must be {_KEYS['function'][1]}; got {spec!r}")
    file = (folder / (place if place.endswith(".py") else f"{place}.py")).resolve()
    try:
        if place.endswith(".py") or file.is_file():
            script = Script(file, decode_source(file.read_bytes()), name)
            script.__wrapped__  # noqa: B018 - Fail here, and not in every cell.
            return script
        return getattr(importlib.import_module(place), name)
    except Exception as error:
        raise ValueError(f"function {spec!r}: {type(error).__name__}: {error}") from None


@dataclass
class Script:
    """A function in a file. Workers are sent the text, so they run what the driver read."""

    file: Path
    source: str = field(repr=False)
    __name__: str

    @cached_property
    def __wrapped__(self) -> Function:
        module = types.ModuleType(f"ldpjax_study_{digest(self.source).hex()[:16]}")
        module.__file__ = name = str(self.file)
        sys.modules[module.__name__] = module
        if str(self.file.parent) not in sys.path:
            sys.path.append(str(self.file.parent))
        linecache.cache[name] = (len(self.source), None, self.source.splitlines(True), name)
        exec(compile(self.source, name, "exec", dont_inherit=True), vars(module))
        if not callable(function := vars(module).get(self.__name__)):
            raise ValueError(f"{self.file.name} defines no function {self.__name__}")
        return function

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)

    def __call__(self, key: jax.Array, /, **cell: Any) -> Mapping[str, Any]:
        return self.__wrapped__(key, **cell)

    def __reduce__(self) -> tuple[Any, ...]:
        return Script, (self.file, self.source, self.__name__)
