"""The grid and its cells.

A cell is known by its coordinates, never by its place in the grid. Its random key and its file
both come from a hash of them, so neither changes when the grid grows or is listed in another order.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_CELLS = 1_000_000
RESERVED = ("cell_status", "cell_error")
Cell = dict[str, Any]
Shard = str | tuple[int, int]


def digest(*parts: Any) -> bytes:
    """A hash that is the same on every machine, and for 1 and 1.0."""
    return hashlib.sha256(json.dumps(_canonical(parts), sort_keys=True).encode()).digest()


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _canonical(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def escaped(text: str) -> str:
    """Text that netCDF can hold: a NUL, or a byte of a file name that is not UTF-8, spelt out."""
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")


def describe(cell: Cell) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in cell.items())


@dataclass(frozen=True)
class Grid:
    """``axes`` are the dimensions, in order; ``fixed`` are single values, passed to every cell."""

    axes: dict[str, list[Any]]
    fixed: Cell

    @classmethod
    def of(cls, grid: Mapping[str, Any]) -> Grid:
        if not isinstance(grid, Mapping) or not grid:
            raise ValueError("grid must map names to lists of values, as in {'n': [1, 10]}")
        axes, fixed = {}, {}
        for name, values in grid.items():
            if not isinstance(name, str) or not name.isidentifier() or name in ("key", *RESERVED):
                raise ValueError(f"grid: {name!r} cannot name an argument of fn(key, **cell)")
            if isinstance(values, range) and len(values) > MAX_CELLS:
                raise ValueError(f"grid.{name} has {len(values):,} values; {_LIMIT}")
            plain = _plain(name, values)
            if isinstance(plain, tuple):
                axes[name] = _axis(name, list(plain))
            else:
                fixed[name] = plain
        if (size := math.prod(map(len, axes.values()))) > MAX_CELLS:
            raise ValueError(f"the grid has {size:,} cells; {_LIMIT}")
        return cls(axes, fixed)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    def cells(self) -> list[Cell]:
        """Every cell, with the last axis changing fastest."""
        points = itertools.product(*self.axes.values())
        return [dict(zip(self.axes, point, strict=True)) | self.fixed for point in points]

    def coords(self) -> dict[str, NDArray[Any]]:
        fixed = {name: _labels([value]).reshape(()) for name, value in self.fixed.items()}
        return {name: _labels(values) for name, values in self.axes.items()} | fixed


_LIMIT = f"the limit is {MAX_CELLS:,} cells, so loop inside the function"


def _plain(name: str, value: Any) -> Any:
    """Python scalars, and tuples of them."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(_plain(name, item) for item in value)
    if isinstance(value, int) and abs(value) >= 2**63:
        raise ValueError(f"grid.{name}: {value} does not fit in 64 bits")
    if value is None or (isinstance(value, int | float | str) and value == value):
        return value
    raise ValueError(
        f"grid.{name}: {value!r:.60} is not a number, text or a list of them; "
        "name it with text, and build it inside the function"
    )


def _axis(name: str, values: list[Any]) -> list[Any]:
    if not values:
        raise ValueError(f"grid.{name} is empty")
    if set(map(type, values)) == {int, float}:  # One type, so that jit compiles once.
        values = [float(value) for value in values]
    if min(len(set(map(digest, values))), len(set(_labels(values)))) < len(values):
        raise ValueError(f"grid.{name} holds a value twice; for repeats, add an axis such as run")
    return values


def _labels(values: list[Any]) -> NDArray[Any]:
    """Numbers as they are, and anything else as text."""
    numbers = set(map(type, values)) in ({int}, {float}, {bool})
    return np.array(values if numbers else [escaped(str(value)) for value in values])


def share(cells: list[Cell], shard: Shard | None) -> list[int]:
    """The positions of the cells in shard i of N, dealt in hash order to even out their cost."""
    if shard is None:
        return list(range(len(cells)))
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", text.strip())
    if not match or int(match[1]) > int(match[2]):
        raise ValueError(f"shard must be i/N, with i from 0 to N − 1 or from 1 to N; got {shard!r}")
    index, count = map(int, match.groups())
    dealt = sorted(range(len(cells)), key=lambda position: digest(cells[position]))
    return sorted(dealt[index % count :: count])
