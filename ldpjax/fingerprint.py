"""What a piece of Python would read if it ran now: its code, and the values that the code names.

This follows a function's globals, closure and defaults into the user's other functions, classes and
modules. An installed library counts by its version. Comments, line numbers and file names do not
count, so a fingerprint is the same in another process. It cannot see data files, the environment or
names that are built at run time: use it where a function cannot be traced.
"""

from __future__ import annotations

import ast
import dis
import functools
import hashlib
import inspect
import linecache
import logging
import site
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any

import jax
import numpy as np

from ldpjax.tracing import array_digest

Fingerprint = frozenset[tuple[str, str]]
"""Names of functions and variables, each with a hash. Several may share a name."""

_SCALARS = (int, float, complex, str, bytes, range, slice, PurePath, Enum, np.dtype, type(None))
_LIBRARIES = (
    *map(sysconfig.get_path, ("stdlib", "platstdlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parent),
)
_BOOKKEEPING = ("__doc__", "__module__", "__firstlineno__", "__slotnames__", "__annotations__")
_MAX_DEPTH = 60
_MAX_MEMBERS = 256


def _hash(*parts: Any) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


@functools.cache
def _is_installed(file: str) -> bool:
    return any(map(Path(file).is_relative_to, _LIBRARIES))


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield instruction
        if inspect.iscode(instruction.argval):
            yield from _instructions(instruction.argval)


def _code_digest(code: types.CodeType) -> str:
    def operand(value: Any) -> Any:
        if inspect.iscode(value):
            return _code_digest(value)
        return sorted(map(repr, value)) if isinstance(value, frozenset) else value

    steps = [(i.opname, operand(i.argval)) for i in dis.get_instructions(code) if i.opname != "NOP"]
    return _hash(steps, code.co_varnames, code.co_argcount)


@functools.lru_cache(maxsize=4096)
def _named(code: types.CodeType) -> tuple[str, list[str], list[str], list[str]]:
    """The code's hash, and the globals, attributes and imports that it names."""
    found = [(i.opname, i.argval) for i in _instructions(code)]
    kinds = ("LOAD_GLOBAL", "LOAD_NAME"), ("LOAD_ATTR", "LOAD_METHOD"), ("IMPORT_NAME",)
    variables, attributes, imports = (sorted({v for op, v in found if op in k}) for k in kinds)
    return _code_digest(code), variables, attributes, imports


def global_names(code: types.CodeType) -> list[str]:
    """The global variables that the code, or code nested in it, reads."""
    return _named(code)[1]


class _Reader:
    """Collects an entry for each function and each variable that it reaches."""

    def __init__(self, own: str = "") -> None:
        self.own = own
        self.entries: set[tuple[str, str]] = set()
        self.code: set[tuple[str, str]] = set()
        self.files: dict[str, str] = {}
        self.attributes: set[str] = set()
        self.modules: dict[str, types.ModuleType] = {}
        self.pending: deque[tuple[str, Any]] = deque()
        self.seen: dict[int, tuple[Any, str]] = {}

    def read(self, value: Any) -> Fingerprint:
        self.pending.append(("the function", value))
        taken = set()
        while self.pending:
            name, held = self.pending.popleft()
            self.note(name, held)
            if not self.pending:  # Of the user's modules, only the attributes that some code names.
                for place, module in sorted(self.modules.items()):
                    for attribute in sorted(self.attributes & vars(module).keys()):
                        if (name := f"{place}.{attribute}") not in taken:
                            taken.add(name)
                            self.pending.append((name, vars(module)[attribute]))
        return frozenset(self.entries | self.code)

    def note(self, name: str, value: Any, depth: int = 3) -> None:
        """Members get entries too, so that a setting is seen beside a cache that keeps changing."""
        self.entries.add((name, self.digest(value)))
        if isinstance(value, _SCALARS) or inspect.ismodule(value) or inspect.isclass(value):
            return
        value = value.__self__ if inspect.ismethod(value) else value
        if isinstance(value, types.SimpleNamespace) or not self.library(type(value).__module__):
            value = getattr(value, "__dict__", None)
        if depth and isinstance(value, dict) and len(value) <= _MAX_MEMBERS:
            for key, member in list(value.items()):
                if isinstance(key, str):
                    self.note(f"{name}.{key}", member, depth - 1)

    def library(self, module: str | None) -> str | None:
        """The package and its version; None for the user's own code."""
        package = str(module).partition(".")[0]
        if package in ("__main__", self.own):
            return None
        file = getattr(sys.modules.get(str(module)), "__file__", None)
        if not (_is_installed(file) if file else package in sys.stdlib_module_names):
            return None
        release = getattr(sys.modules.get(package), "__dict__", {}).get("__version__", "")
        return f"{package} {release}"

    def digest(self, value: Any, depth: int = 0) -> str:
        if isinstance(value, _SCALARS):
            return hex(value) if type(value) is int else ascii(value)
        if id(value) not in self.seen:
            # The value is kept alive for the sake of its id, and the first entry ends any cycle.
            self.seen[id(value)] = value, "cycle"
            parts: list[Any] = []
            with suppress(Exception):  # A lock or an open file has no content to give.
                parts.extend(self.parts(value) if depth < _MAX_DEPTH else ())
            digests = [self.digest(part, depth + 1) for part in parts]
            unordered = isinstance(value, set | frozenset)
            self.seen[id(value)] = value, _hash(sorted(digests) if unordered else digests)
        return self.seen[id(value)][1]

    def parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, jax.core.Tracer):
            return [id(value)]
        if isinstance(value, np.memmap):  # A data file, which may be far too large to read.
            return [value.shape, value.dtype]
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return [value.tolist() if value.dtype == object else array_digest(value)]
        if inspect.ismodule(value):
            if (library := self.library(value.__name__)) is None:
                self.modules[value.__name__] = value
                self.files[value.__name__] = vars(value).get("__file__", "")
            return [value.__name__, library]
        if inspect.isfunction(value):
            return self.function(value)
        if inspect.isclass(value):
            return self.members(value)
        return self.contents(value)

    def function(self, fn: types.FunctionType) -> Iterator[Any]:
        name, cells = fn.__code__.co_qualname, {}
        for variable, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                cells[variable] = cell.cell_contents
        if library := self.library(fn.__globals__.get("__name__")):
            # A decorator's result holds the user's function, or its settings, in its closure.
            yield from (name, library, getattr(fn, "__wrapped__", None) or cells)
            return
        code, variables, attributes, imports = _named(fn.__code__)
        self.code.add((name, code))
        self.files[fn.__globals__.get("__name__", "")] = fn.__globals__.get("__file__", "")
        self.attributes.update(attributes)
        named = {v: fn.__globals__[v] for v in variables if v in fn.__globals__}
        for variable, held in (named | cells).items():
            if variable not in ("__file__", "__name__"):
                self.pending.append((f"{variable} in {name}", held))
        yield from (code, fn.__defaults__, fn.__kwdefaults__, vars(fn))
        # Variables have entries of their own. Their numbers here tell closures of one body apart.
        yield [held for held in cells.values() if isinstance(held, _SCALARS)]
        yield [self.imported(module) for module in imports]

    def imported(self, module: str) -> bytes | None:
        """The text of a user's module that a function imports as it runs."""
        with suppress(ImportError, ValueError, AttributeError, TypeError, OSError):
            top = find_spec(module.partition(".")[0]).origin  # type: ignore[union-attr]
            if not _is_installed(top):
                self.files[module] = find_spec(module).origin  # type: ignore
                return Path(self.files[module]).read_bytes()
        return None

    def members(self, cls: type) -> Iterator[Any]:
        yield cls.__qualname__
        if library := self.library(cls.__module__):
            yield library
            return
        yield cls.__bases__
        for name, held in sorted(vars(cls).items()):
            if name not in _BOOKKEEPING and (callable(held) or not name.startswith("__")):
                self.pending.append((f"{cls.__qualname__}.{name}", held))

    def contents(self, value: Any) -> Iterator[Any]:
        yield type(value)
        if isinstance(value, Mapping):
            yield from (part for item in list(value.items()) for part in item)
        elif isinstance(value, list | tuple | set | frozenset | deque):
            yield from list(value)
        elif inspect.ismethod(value):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, property):
            yield value.fget
        elif inspect.isbuiltin(value) or isinstance(value, np.ufunc):
            yield value.__name__
        elif self.library(type(value).__module__) and _wraps(value):
            yield value.__wrapped__
            yield from filter(inspect.isfunction, vars(value).values())  # Its derivative rules.
        elif not isinstance(value, logging.Logger):  # It leads to every logger in the process.
            yield value.__reduce_ex__(4)[1:3]  # What pickle would save.


def _wraps(value: Any) -> bool:
    return inspect.getattr_static(value, "__wrapped__", None) is not None


def is_users(module: str | None) -> bool:
    """Whether the module of this name is the user's own, and no installed library."""
    return _Reader().library(module) is None


def _reader_for(fn: Any) -> _Reader:
    """The package that defines ``fn`` counts as the user's own, even where it is installed."""
    inner = inspect.unwrap(fn)
    own = inner.__module__ if inspect.isfunction(inner) else ""
    return _Reader(str(own).partition(".")[0])


def fingerprint(fn: Any) -> Fingerprint:
    """The hashes of each function and variable that ``fn`` reaches."""
    return _reader_for(fn).read(fn)


def code_fingerprint(fn: Any) -> Fingerprint:
    """The hashes of the user's functions that ``fn`` reaches, and of their files."""
    reader = _reader_for(fn)
    reader.read(fn)
    for module, file in reader.files.items():
        linecache.checkcache(file or "")
        if file and module != "__main__" and (lines := linecache.getlines(file)):
            with suppress(SyntaxError):
                reader.code.add((f"{module}.py", _hash(ast.dump(ast.parse("".join(lines))))))
    return frozenset(reader.code)


def structure_fingerprint(tree: Any) -> str:
    """One hash of all that a pytree's classes and static fields read. Its leaves do not count."""

    def nodes(structure: Any) -> list[Any]:
        return [structure.node_data(), *(n for child in structure.children() for n in nodes(child))]

    return _hash(sorted(_Reader().read(nodes(jax.tree.structure(tree)))))
