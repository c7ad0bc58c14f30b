"""Checks on what users pass in, and the stated limits. Each failure is one clear ValueError."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_N = 10**9
MAX_POINTS = 10_000
MAX_GROUPS = 1_000
MAX_SUBJECT_ROWS = 10**8
MAX_RUN_LENGTH = 1e250
"""Its inverse is also a sequential test's least error: a walk's chances are held as floats."""


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def side(value: str) -> int:
    """+1 for the upper tail and −1 for the lower."""
    one_of("side", value, ("upper", "lower"))
    return 1 if value == "upper" else -1


def side_of(sign: int) -> Any:
    """The name of the tail with that sign."""
    return "upper" if sign > 0 else "lower"


def numbers(name: str, value: ArrayLike) -> NDArray[np.float64]:
    """Real numbers, as float64."""
    if isinstance(value, range):  # It may stand for more numbers than memory holds.
        _check_size(len(value))
    try:
        array = np.asarray(value)
        if array.dtype.kind != "c":
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers: {error}") from None
    raise ValueError(f"{name} must be real, not complex")


def probability(name: str, value: ArrayLike) -> NDArray[np.float64]:
    """Numbers strictly between 0 and 1."""
    array = numbers(name, value)
    bad = ~((array > 0) & (array < 1))
    if bad.any():
        raise ValueError(f"{name} must lie strictly between 0 and 1; got {array[bad].flat[0]:g}")
    return array


def level(name: str, value: ArrayLike) -> float:
    """One number strictly between 0 and 1."""
    array = probability(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be a single number; got shape {array.shape}")
    return float(array)


def run_length(value: ArrayLike) -> float:
    """One mean time between false alarms."""
    array = numbers("run_length", value)
    if array.ndim or not 1 < array <= MAX_RUN_LENGTH:
        raise ValueError(
            f"run_length must be one number above 1 and at most {MAX_RUN_LENGTH:g}; got {array}"
        )
    return float(array)


def observations(value: ArrayLike) -> NDArray[np.int64]:
    """Whole numbers of observations, from 1 to ``MAX_N``."""
    array = numbers("n", value)
    whole = np.rint(array)
    bad = ~((whole >= 1) & (whole <= MAX_N) & np.isclose(array, whole, rtol=1e-12, atol=0))
    if bad.any():
        raise ValueError(
            f"n must be a whole number from 1 to {MAX_N:,}; got {array[bad].flat[0]:g}"
        )
    return whole.astype(np.int64)


def broadcast(*arrays: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Broadcast the arguments of one question, up to ``MAX_POINTS`` answers."""
    spread = np.broadcast_arrays(*arrays)
    _check_size(spread[0].size)
    return tuple(spread)


def _check_size(points: int) -> None:
    if points > MAX_POINTS:
        raise ValueError(f"at most {MAX_POINTS:,} points at once; got {points:,}")
