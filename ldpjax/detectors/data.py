"""One class's training data, from an array or a simulator, in shapes that seldom change."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ldpjax import checks
from ldpjax.detectors.rows import as_rows, check_rows, is_model, power_of_two, repeated
from ldpjax.devices import uncommitted
from ldpjax.models.distributions import draw_of, pure_model

FOLDS = 8
"""Validation rows fall into this many folds, whose disagreement gives a standard error."""

_SMALL = 2**22


def _row_weights(name: str, weights: Any, count: int) -> NDArray[np.float64]:
    array = checks.numbers(f"the weights of {name}", weights)
    if array.shape != (count,):
        raise ValueError(f"{name} has {count} rows, but its weights have shape {array.shape}")
    if not np.all(np.isfinite(array) & (array >= 0)) or np.count_nonzero(array) < 2:
        raise ValueError(
            f"the weights of {name} must be finite and not negative, and two or more positive. "
            "For log weights, pass np.exp(log_weights - log_weights.max())"
        )
    return array / array.max()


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
        count: How many training rows there are; ∞ for a simulator. For weighted rows it is their
            effective number, (Σw)²/Σw².
        validation: The held-out rows, repeated to fill a fixed length.
        bounds: For weighted rows, the greatest random word that draws each entry of ``order``.
    """

    order: Any
    count: Any
    validation: Any
    bounds: Any = None


def batch(pool: Any, split: Split, bits: jax.Array) -> jax.Array:
    """A row for each random word: drawn with replacement from an array, or afresh from a model."""
    if is_model(pool):
        return draw(pool, jax.random.wrap_key_data(bits[:2], impl="threefry2x32"), len(bits))
    if split.bounds is not None:
        return pool[split.order[jnp.searchsorted(split.bounds, bits)]]
    return pool[split.order[bits % split.count.astype(jnp.uint32)]]


class Examples:
    """One class: its rows or its model, and the splits of them.

    Attributes:
        pool: All rows, or the model, for the device.
        model: The model as it was given, or None.
        count: The number of rows; ∞ for a model.
        shape: The shape of one row.
        weights: Each row's, or None. Rows are drawn in proportion to them.
        least_held_out: Validation rows that the objective needs, beyond the usual limit.
    """

    def __init__(self, name: str, source: Any, weights: Any = None) -> None:
        self.name, self.count, self.least_held_out = name, math.inf, 0
        self.weights: Any = None
        self.model: Any = None
        if is_model(source):
            if weights is not None:
                raise ValueError(f"{name} is a model, so it has no rows to weigh")
            self.model = source
            self.pool = uncommitted(pure_model(source))
            self.shape = draw_of(source).shape or (1,)
            return
        self.rows = np.asarray(as_rows(name, source))
        check_rows(name, self.rows)
        if weights is not None:
            weights = _row_weights(name, weights, len(self.rows))
            self.rows, self.weights = self.rows[weights > 0], weights[weights > 0]
        self.count, self.shape = len(self.rows), self.rows.shape[1:]
        self.pool = jnp.asarray(_padded(self.rows))

    @property
    def effective_share(self) -> float:
        """The effective sample size over the number of rows: (Σw)²/(m Σw²)."""
        w = self.weights
        return 1.0 if w is None else float(w.mean() ** 2 / np.mean(w**2))

    def _filled(self, rows: NDArray[Any], length: int) -> NDArray[Any]:
        """That many row numbers, each repeated in proportion to its weight."""
        if self.weights is None:
            return np.resize(rows, length)
        total = np.cumsum(self.weights[rows])
        return rows[np.searchsorted(total, (np.arange(length) + 0.5) / length * total[-1])]

    def held_out(self, size: float, share: float) -> int:
        """How many of ``size`` rows go to validation."""
        limit = int(np.clip(power_of_two(2**21 // math.prod(self.shape)), 256, 8192))
        limit = max(limit, self.least_held_out)
        return limit if math.isinf(size) else min(limit, math.ceil(share * size), int(size) - 1)

    def split(
        self, rng: np.random.Generator, size: float, capacity: float, share: float
    ) -> tuple[Split, NDArray[Any]]:
        """A random split of ``size`` rows, shaped as one of ``capacity``, and some training rows.

        With a share of 0, validation reads training rows.
        """
        length = max(128, power_of_two(self.held_out(capacity, share or 1.0)))
        if math.isinf(size):
            key = jax.random.key(rng.integers(2**31))
            rows = np.asarray(draw(self.pool, key, length))
            check_rows(f"a draw of {self.name}", rows)
            return Split(None, np.float32(size), rows), rows
        if not 2 <= size <= self.count:
            raise ValueError(f"cannot train on {size} of the {self.count} rows of {self.name}")
        rows = rng.choice(len(self.rows), int(size), replace=False)
        held = self.held_out(size, share)
        training, validation = rows[held:], rows[: held or length]
        # Each fold repeats only its own rows, so that the folds stay independent.
        folds = np.array_split(np.resize(validation, max(FOLDS, len(validation))), FOLDS)
        validation = np.concatenate([self._filled(fold, length // FOLDS) for fold in folds])
        order = _padded(np.resize(training, int(capacity))).astype(np.int32)
        split = Split(order, np.int32(len(training)), self.rows[validation])
        if self.weights is None:
            return split, self.rows[training[:length]]
        w, last = self.weights[training], 2**32 - 1
        bounds = np.minimum(np.ceil(np.cumsum(w) / w.sum() * 2**32) - 1, last).clip(0)
        bounds[-1] = last
        split = split._replace(
            count=np.float32(w.sum() ** 2 / np.sum(w**2)),
            bounds=repeated(bounds.astype(np.uint32), len(order)),
        )
        return split, self.rows[self._filled(training, length)]
