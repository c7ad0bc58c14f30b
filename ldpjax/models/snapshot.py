"""Users' functions as they stand now, for results that call them later.

A function reads its variables when it is called, so one that is kept would follow a loop variable,
or a network that goes on training. A snapshot gives it variables of its own. What cannot be copied,
such as an attribute of a class or whatever a jitted helper reads, is watched by its fingerprint.
"""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle
import jax
import numpy as np

from ldpjax.fingerprint import fingerprint, global_names, is_users
from ldpjax.models.functions import Function, is_module

_MAX_DEPTH = 12
_MAX_MEMBERS = 4096


class Snapshot:
    """Copies of some ``functions``. Call them inside :meth:`unchanged`."""

    def __init__(self, *functions: Function) -> None:
        self.functions = _Copier().copy(functions)
        self._reads = fingerprint(self.functions)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuse if what they read has changed, unless they change it themselves, as a log."""
        if changed := self._reads - fingerprint(self.functions):
            raise ValueError(
                f"{min(changed)[0]} has changed since this analysis was made, so new answers "
                "would not belong with the earlier ones; make the analysis again"
            )
        try:
            yield
        finally:
            self._reads &= fingerprint(self.functions)

    def __reduce__(self) -> tuple[Any, ...]:
        """Users' functions are often lambdas, which only cloudpickle can store."""
        with self.unchanged():
            return _restored, (cloudpickle.dumps(self.functions),)


def _restored(functions: bytes) -> Snapshot:
    return Snapshot(*cloudpickle.loads(functions))


class _Copier:
    """Unlike ``copy.deepcopy``, it follows functions, and leaves libraries' objects alone."""

    def __init__(self) -> None:
        # Each original is kept alive for the sake of its id.
        self.copies: dict[int, tuple[Any, Any]] = {}
        self.scopes: dict[int, dict[str, Any]] = {}
        self.depth = 0

    def copy(self, value: Any) -> Any:
        if id(value) not in self.copies:
            self.copies[id(value)] = value, value  # It ends any cycle, and stays if no copy works.
            self.depth += 1
            with suppress(Exception):
                if self.depth <= _MAX_DEPTH:
                    self.copies[id(value)] = value, self._new(value)
            self.depth -= 1
        return self.copies[id(value)][1]

    def _new(self, value: Any) -> Any:
        kind = type(value)
        if is_module(value):
            return sys.modules["flax.nnx"].clone(value)
        if kind is np.ndarray:
            return value.copy()
        if kind is dict and len(value) <= _MAX_MEMBERS:
            return {key: self.copy(member) for key, member in value.items()}
        if kind in (list, tuple) and len(value) <= _MAX_MEMBERS:
            return kind(map(self.copy, value))
        if kind is types.CellType:
            return types.CellType(self.copy(value.cell_contents))
        if inspect.ismethod(value):
            return types.MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if isinstance(value, functools.partial):
            return kind(self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords))
        if inspect.isfunction(value):
            return self._function(value) if is_users(value.__globals__.get("__name__")) else value
        return self._object(value) if _is_record(value) else value

    def _function(self, fn: types.FunctionType) -> types.FunctionType:
        if (scope := self.scopes.get(id(fn.__globals__))) is None:
            scope = self.scopes[id(fn.__globals__)] = dict(fn.__globals__)
        for name in scope.keys() & global_names(fn.__code__):
            scope[name] = self.copy(fn.__globals__[name])
        defaults, closure = self.copy(fn.__defaults__), self.copy(fn.__closure__)
        twin = types.FunctionType(fn.__code__, scope, fn.__name__, defaults, closure)
        twin.__kwdefaults__ = self.copy(fn.__kwdefaults__)
        vars(twin).update(vars(fn))
        return twin

    def _object(self, value: Any) -> Any:
        if (twin := copy.copy(value)) is not value:
            vars(twin).update({name: self.copy(member) for name, member in vars(value).items()})
        return twin


def _is_record(value: Any) -> bool:
    """Whether it only holds values. One that closes something when it is deleted does not."""
    if inspect.isclass(value) or hasattr(type(value), "__del__") or not hasattr(value, "__dict__"):
        return False
    plain = isinstance(value, types.SimpleNamespace) or is_users(type(value).__module__)
    return plain or not jax.tree_util.all_leaves([value])
