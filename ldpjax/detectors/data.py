"""One class's training data, from an array or a simulator, in shapes that seldom change."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ldpjax.models.distributions import draw_of, pure_model

FOLDS = 8
"""Validation rows fall into this many folds, whose disagreement gives a standard error."""

_SMALL = 2**22


def is_model(source: Any) -> bool:
    """Whether to sample from it. Data frames have a ``sample`` too, but are arrays."""
    return hasattr(source, "sample") and not hasattr(source, "__array__")


def as_rows(name: str, values: Any) -> NDArray[Any]:
    """Observations along a first axis, without a copy. Shape (m,) is read as (m, 1)."""
    rows = np.asarray(values)
    if rows.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be an array of real numbers; got dtype {rows.dtype}")
    if rows.ndim == 0 or rows.size == 0:
        raise ValueError(f"{name} must hold one observation in each row; got shape {rows.shape}")
    return rows[:, None] if rows.ndim == 1 else rows


def check_finite(name: str, rows: NDArray[Any], first_row: int = 0) -> None:
    """Refuse missing and infinite values, naming the first."""
    if not (finite := np.isfinite(rows)).all():
        index = np.unravel_index(finite.argmin(), rows.shape)
        raise ValueError(f"{name} must be finite; row {first_row + index[0]} holds {rows[index]}")


def check_precision(name: str, rows: NDArray[Any]) -> None:
    """Refuse features whose variation would be lost in JAX's float type."""
    info = jnp.finfo(jnp.result_type(float))
    if rows.dtype.itemsize <= info.dtype.itemsize or len(rows) < 16:
        return
    spread, size = np.ptp(rows, axis=0), np.abs(rows).max(axis=0)
    lost = (spread < 64 * float(info.eps) * size) & (spread > 1e-14 * size)
    if lost.any() or (size > float(info.max)).any():
        raise ValueError(
            f"{info.dtype} cannot hold the variation of a feature of {name}: "
            "centre and scale it, or set JAX_ENABLE_X64=1"
        )


def power_of_two(count: int) -> int:
    """The least power of two that is not below the count."""
    return 1 << (count - 1).bit_length()


def _padded(values: NDArray[Any]) -> NDArray[Any]:
    """Small arrays grow to a power of two, so that a new size seldom means a new compilation."""
    if values.size > _SMALL:
        return values
    return np.resize(values, (power_of_two(len(values)), *values.shape[1:]))


@jax.jit(static_argnums=2)
def draw(model: Any, key: jax.Array, count: int) -> jax.Array:
    """Rows from a model that ``pure_model`` has prepared."""
    rows = model.sample(key, (count,))
    return rows[:, None] if rows.ndim == 1 else rows


class Split(NamedTuple):
    """What one run sees of one class.

    Attributes:
        order: Row numbers. The first ``count`` are for training.
        count: How many training rows there are; ∞ for a simulator.
        validation: The held-out rows, repeated to fill a fixed length.
    """

    order: Any
    count: Any
    validation: Any


def batch(pool: Any, split: Split, key: jax.Array, size: int) -> jax.Array:
    """Training rows, drawn with replacement from an array or afresh from a model."""
    if is_model(pool):
        return draw(pool, key, size)
    picks = jax.random.bits(key, (size,), jnp.uint32) % split.count.astype(jnp.uint32)
    return pool[split.order[picks]]


class Examples:
    """One class: its rows or its model, and the splits of them.

    Attributes:
        pool: All rows, or the model, for the device.
        count: The number of rows; ∞ for a model.
        shape: The shape of one row.
    """

    def __init__(self, name: str, source: Any) -> None:
        self.name, self.count = name, math.inf
        if is_model(source):
            self.pool = pure_model(source)
            self.shape = draw_of(source).shape or (1,)
            return
        self.rows = as_rows(name, source)
        check_finite(name, self.rows)
        check_precision(name, self.rows[:: -(-len(self.rows) // 1024)])
        self.count, self.shape = len(self.rows), self.rows.shape[1:]
        self.pool = jnp.asarray(_padded(self.rows))

    def _held_out(self, size: float, share: float) -> int:
        limit = int(np.clip(power_of_two(2**21 // math.prod(self.shape)), 256, 8192))
        return limit if math.isinf(size) else min(limit, math.ceil(share * size), int(size) - 1)

    def split(
        self, rng: np.random.Generator, size: float, capacity: float, share: float
    ) -> tuple[Split, NDArray[Any]]:
        """A random split of ``size`` rows, shaped as one of ``capacity``, and some training rows.

        With a share of 0, validation reads training rows.
        """
        length = max(128, power_of_two(self._held_out(capacity, share or 1.0)))
        if math.isinf(size):
            key = jax.random.key(rng.integers(2**31))
            rows = np.asarray(draw(self.pool, key, length))
            check_finite(f"a draw of {self.name}", rows)
            return Split(None, np.float32(size), rows), rows
        if not 2 <= size <= self.count:
            raise ValueError(f"cannot train on {size} of the {self.count} rows of {self.name}")
        rows = rng.choice(len(self.rows), int(size), replace=False)
        held = self._held_out(size, share)
        training, validation = rows[held:], rows[: held or length]
        # Each fold repeats only its own rows, so that the folds stay independent.
        folds = np.array_split(np.resize(validation, max(FOLDS, len(validation))), FOLDS)
        validation = np.concatenate([np.resize(fold, length // FOLDS) for fold in folds])
        order = _padded(np.resize(training, int(capacity))).astype(np.int32)
        split = Split(order, np.int32(len(training)), self.rows[validation])
        return split, self.rows[training[:length]]
