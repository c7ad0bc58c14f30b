"""Users' observations as arrays of rows, and the checks on them."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ldpjax import devices

_LARGE = 2**22
"""The host checks fewer numbers than this sooner than code for their shape would compile."""


def is_model(source: Any) -> bool:
    """Whether to sample from it. Data frames have a ``sample`` too, but are arrays."""
    return hasattr(source, "sample") and not hasattr(source, "__array__")


def _suits_accelerator(rows: Any) -> bool:
    """Whether there is one, and it would hold these many numbers just as they are."""
    exact = rows.dtype == jax.dtypes.canonicalize_dtype(rows.dtype) and rows.dtype.kind in "bf"
    return exact and rows.size >= _LARGE and devices.memory() is not None


def as_rows(name: str, values: Any) -> Any:
    """Observations along a first axis, without a copy. Shape (m,) is read as (m, 1).

    The result is a NumPy array, unless a large array is already on the accelerator.
    """
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries; leave those rows out")
    stays = (
        isinstance(values, jax.Array) and _suits_accelerator(values) and devices.is_usable(values)
    )
    rows = values if stays else np.asarray(values)
    if rows.dtype.kind not in "biufc":
        raise ValueError(
            f"{name} must be an array of complex or real numbers; got dtype {rows.dtype}"
        )
    if rows.ndim == 0 or rows.size == 0:
        raise ValueError(f"{name} must hold one observation in each row; got shape {rows.shape}")
    return rows[:, None] if rows.ndim == 1 else rows


@jax.jit
def _all_finite(rows: jax.Array) -> jax.Array:
    return jnp.isfinite(rows).all()


def checked(name: str, rows: Any, first_row: int) -> Any:
    """Rows that pass :func:`check_rows`, on the accelerator if they are quicker to check there."""
    if _suits_accelerator(rows) and _all_finite(moved := jnp.asarray(rows)):
        return moved
    check_rows(name, rows := np.asarray(rows), first_row)
    return rows


def real_parts(x: Any) -> Any:
    """Complex features (..., k) as real ones (..., 2k): the real parts, then the imaginary."""
    return x.__array_namespace__().concatenate([x.real, x.imag], axis=-1)


def check_finite(name: str, rows: NDArray[Any], dtype: Any, first_row: int) -> None:
    """Refuse missing values, and those that are out of this type's range."""
    with np.errstate(over="ignore"):
        narrow = rows.astype(dtype, copy=False)
    if not (kept := np.isfinite(narrow) if dtype.kind in "fc" else narrow == rows).all():
        index = np.unravel_index(kept.argmin(), rows.shape)
        raise ValueError(
            f"{name} must be finite and fit in {dtype}; "
            f"row {first_row + index[0]} holds {rows[index]}"
        )


def check_rows(name: str, rows: NDArray[Any], first_row: int = 0) -> None:
    """Refuse missing values, and features that JAX's narrower types would spoil."""
    rows = real_parts(rows) if rows.dtype.kind == "c" else rows
    dtype = jax.dtypes.canonicalize_dtype(rows.dtype)
    check_finite(name, rows, dtype, first_row)
    if dtype.kind in "iu":  # A network turns whole numbers into floats.
        dtype = jax.dtypes.canonicalize_dtype(float)
    if dtype.kind == "f" and dtype != rows.dtype and len(rows) >= 16:
        some = rows[:: -(-len(rows) // 1024)].astype(np.float64)
        spread, size = np.ptp(some, axis=0), np.abs(some).max(axis=0)
        coarse = (spread < 64 * float(np.finfo(dtype).eps) * size) & (spread > 1e-14 * size)
        if np.any(coarse & (some.astype(dtype) != some).any(0)):
            raise ValueError(
                f"{dtype} cannot hold the variation of a feature of {name}: "
                "centre it, or set JAX_ENABLE_X64=1"
            )


def repeated(rows: Any, length: int) -> Any:
    """At most ``length`` rows, with the last repeated to fill that length."""
    if len(rows) == length:
        return rows
    widths = [(0, length - len(rows))] + [(0, 0)] * (rows.ndim - 1)
    return rows.__array_namespace__().pad(rows, widths, mode="edge")


def power_of_two(count: int) -> int:
    """The least power of two that is not below the count."""
    return 1 << (count - 1).bit_length()
