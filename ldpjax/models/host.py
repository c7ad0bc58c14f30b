"""Code that JAX cannot trace, called on the host one batch at a time.

The rest of ldpjax works with functions of one row, and maps them with ``vmap``. A black box turns
that back into a batch: however many ``vmap``s surround it, the user's code is called once, on all
the rows. JAX must know the shape of the result beforehand, so it is found from a trial batch. The
same trial checks that a row's result depends on that row alone, as every error rate assumes.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ldpjax.models.adapters import as_numpy, batch_function
from ldpjax.models.pytree import Pytree

_TRIAL_ROWS = 7


class _Signature(NamedTuple):
    """The dtype in which the user's code takes rows, and the shape and dtype of one result."""

    takes: np.dtype[Any]
    shape: tuple[int, ...]
    gives: np.dtype[Any]


def _results(fn: Callable[..., Any], rows: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """``fn`` of a copy of the rows, which it is free to overwrite."""
    values = as_numpy(fn(np.array(rows, dtype, order="C")))
    if values.dtype.kind not in "biufc" or values.shape[:1] != rows.shape[:1]:
        raise ValueError(
            f"it must give numbers for each of the {len(rows)} rows, along a first axis; "
            f"got {values.dtype} of shape {values.shape}"
        )
    return values.astype(complex if values.dtype.kind == "c" else float)


def _check_rows_are_separate(fn: Callable[..., Any], rows: Any, dtype: Any, values: Any) -> None:
    """Refuse results that change with the batch, beyond the rounding of half precision."""
    some = slice(None, None, -2)
    again = _results(fn, rows[some], dtype)
    finite = values[np.isfinite(values)]
    spread = finite.std() if finite.size else 0.0
    if again.shape != values[some].shape or not np.allclose(
        again, values[some], rtol=2e-3, atol=0.01 * spread, equal_nan=True
    ):
        raise ValueError(
            "a black_box gave a row two different results. Each must depend on its own row alone: "
            "put a network in evaluation mode, reduce over axes other than the first, and make a "
            "simulator's random numbers from the noise that it is given"
        )


def _signature(fn: Callable[..., Any], trials: list[NDArray[Any]]) -> _Signature:
    """From the first trial batch that ``fn`` accepts. Many networks take one float type only."""
    own, errors = trials[0].dtype, []
    widths = ("complex128", "complex64") if own.kind == "c" else ("float64", "float32")
    with np.errstate(all="ignore"):
        for rows in trials:
            for dtype in dict.fromkeys([own, *map(np.dtype, widths)]):
                try:
                    values = _results(fn, rows, dtype)
                except Exception as error:  # Libraries raise their own types.
                    errors.append(error)
                    continue
                _check_rows_are_separate(fn, rows, dtype, values)
                return _Signature(dtype, values.shape[1:], values.dtype)
    raise ValueError(
        f"a black_box failed on a batch of shape {trials[0].shape}: "
        f"{type(errors[0]).__name__}: {errors[0]}"
    ) from errors[0]


def _trial_batches(shape: tuple[int, ...], dtype: Any) -> Iterator[NDArray[Any]]:
    """Rows for when the real ones are traced: numbers between 0 and 1, then valid categories."""
    uniform = np.random.default_rng(0).uniform(size=(2, _TRIAL_ROWS, *shape))
    if dtype.kind in "fc":
        yield (uniform[0] + 1j * uniform[1] if dtype.kind == "c" else uniform[0]).astype(dtype)
    for rows in (uniform[0].round(), np.zeros_like(uniform[0]), np.ones_like(uniform[0])):
        yield rows.astype(dtype)


def _on_host(
    fn: Callable[..., Any], signature: _Signature, axes: int, dtype: Any, x: Any
) -> NDArray[Any]:
    """``fn`` over all but the last ``axes`` axes. A row that is not finite gives NaN, unseen."""
    x = np.asarray(x)
    batch = x.shape[: x.ndim - axes]
    rows = x.reshape(math.prod(batch), *x.shape[len(batch) :])
    finite = np.isfinite(rows).all(tuple(range(1, rows.ndim)))
    values = np.full((len(rows), *signature.shape), np.nan, dtype)
    if finite.any():
        values[finite] = _results(fn, rows if finite.all() else rows[finite], signature.takes)
    return values.reshape(batch + signature.shape)


def _requires_n(fn: Callable[..., Any]) -> bool:
    try:
        inspect.signature(fn).bind(None)
    except TypeError:
        return True
    except ValueError:  # Compiled functions may have no signature.
        pass
    return False


def _with_n(fn: Callable[..., Any], n: int, rows: NDArray[Any]) -> Any:
    return fn(rows, n)


class _Host:
    """The user's code. It has one callback for each kind of row, so compiled code is reused."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn, self.requires_n = fn, _requires_n(fn)

    def __repr__(self) -> str:
        return repr(self.fn)


@functools.lru_cache(maxsize=64)
def _callback(
    host: _Host, n: int | None, shape: tuple[int, ...], dtype: Any, x64: bool
) -> tuple[Callable[[Any], Any], jax.ShapeDtypeStruct]:
    fn = host.fn if n is None else functools.partial(_with_n, host.fn, n)
    signature = _signature(fn, list(_trial_batches(shape, dtype)))
    result = jax.ShapeDtypeStruct(signature.shape, jax.dtypes.canonicalize_dtype(signature.gives))
    return functools.partial(_on_host, fn, signature, len(shape), result.dtype), result


class BlackBox(Pytree):
    """A function of NumPy batches, as a JAX function of one row. Make one with ``black_box``."""

    static = ("host",)

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.host = _Host(fn)

    def __call__(self, x: Any, n: Any = None) -> jax.Array:
        """The result for one row. The n of ``statistic(x, n)`` is passed on if it is required."""
        row = jax.lax.stop_gradient(jnp.asarray(x))
        size = int(n) if self.host.requires_n and n is not None else None
        callback, result = _callback(self.host, size, row.shape, row.dtype, jax.enable_x64.value)
        return jax.pure_callback(callback, result, row, vmap_method="expand_dims")

    def for_rows_like(self, rows: NDArray[Any]) -> Callable[[NDArray[Any]], NDArray[Any]]:
        """The function of such batches that bypasses JAX, and so keeps all of float64's digits."""
        signature = _signature(self.host.fn, [rows[:_TRIAL_ROWS]])
        return functools.partial(_results, self.host.fn, dtype=signature.takes)


def black_box(fn: Any) -> BlackBox:
    """Use code that JAX cannot trace as a detector, a statistic or a ``Simulator``'s function.

    The result is a function of one row. Under ``vmap``, nested or not, ``fn`` is called once on
    the whole batch. Its derivative is zero, and a row that is not finite gives NaN.

    Args:
        fn: Maps a NumPy array of shape (batch, ...) to one of shape (batch, ...). It is first tried
            on a few rows, and refused if a row's result is random or depends on the other rows.
            A PyTorch module, an ONNX Runtime session of one input and one output, or a
            scikit-learn classifier of two classes may be given as it is.

    Example:
        >>> import numpy as np, ldpjax as ldp
        >>> detector = ldp.black_box(lambda x: np.median(x, axis=1))
        >>> ldp.detectors.scores(detector, [[1.0, 2.0, 9.0], [0.0, 5.0, 4.0]]).tolist()
        [2.0, 4.0]
    """
    return fn if isinstance(fn, BlackBox) else BlackBox(batch_function(fn))
