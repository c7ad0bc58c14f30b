"""One class's training data, from an array or a simulator, in shapes that seldom change."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ldpjax.detectors.rows import as_rows, check_rows, is_model, power_of_two, repeated
from ldpjax.devices import uncommitted
from ldpjax.models.distributions import draw_of, pure_model

FOLDS = 8
"""Validation rows fall into this many folds, whose disagreement gives a standard error."""

_SMALL = 2**22


def _padded(values: NDArray[Any]) -> NDArray[Any]:
    """Small arrays grow to a power of two, so that a new size seldom means a new compilation."""
    if values.size > _SMALL:
        return values
    return repeated(values, power_of_two(len(values)))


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


def batch(pool: Any, split: Split, bits: jax.Array) -> jax.Array:
    """A row for each random word: drawn with replacement from an array, or afresh from a model."""
    if is_model(pool):
        return draw(pool, jax.random.wrap_key_data(bits[:2], impl="threefry2x32"), len(bits))
    return pool[split.order[bits % split.count.astype(jnp.uint32)]]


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
            self.pool = uncommitted(pure_model(source))
            self.shape = draw_of(source).shape or (1,)
            return
        self.rows = np.asarray(as_rows(name, source))
        check_rows(name, self.rows)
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
            check_rows(f"a draw of {self.name}", rows)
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
