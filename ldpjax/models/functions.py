"""Users' functions and networks, as pytrees that compiled code can take as arguments.

JAX caches compiled code by the identity of a function, so a function that reads a network goes on
answering for the weights that the network had at first. :func:`pure` rules that out. It also
freezes dropout and batch statistics, in a copy, so that a score depends on its input alone.
"""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike

from ldpjax.models.pytree import Pytree
from ldpjax.theory.program import trace

Function = Callable[..., Any]


def is_module(value: Any) -> bool:
    """Whether this is a Flax NNX module. If Flax was never imported, nothing can be one."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(value, nnx.Module)


def is_key(value: Any) -> bool:
    """Whether this is an array of random keys, which NumPy cannot hold."""
    return jnp.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)


class _Module(Pytree):
    """An NNX module in evaluation mode, as its structure and its arrays."""

    static = ("graph",)

    def __init__(self, module: Any) -> None:
        from flax import nnx

        self.graph, self.state = nnx.split(_frozen(module))

    def __call__(self, *args: Any) -> Any:
        from flax import nnx

        return nnx.merge(self.graph, self.state, copy=True)(*args)


def _frozen(value: Any) -> Any:
    """The same callable, with each NNX module that it holds or names replaced by a frozen copy."""
    if is_module(value):
        copy = sys.modules["flax.nnx"].clone(value)
        copy.eval()
        return copy
    if inspect.ismethod(value) and is_module(value.__self__):
        return types.MethodType(value.__func__, _frozen(value.__self__))
    if isinstance(value, functools.partial):
        args, keywords = jax.tree.map(_frozen, (value.args, value.keywords), is_leaf=is_module)
        return functools.partial(_frozen(value.func), *args, **keywords)
    if not inspect.isfunction(value):
        return value
    cells = value.__closure__ or ()
    held = [cell != types.CellType() and is_module(cell.cell_contents) for cell in cells]
    named = {k: v for k in value.__code__.co_names if is_module(v := value.__globals__.get(k))}
    if not named and not any(held):
        return value
    copy = types.FunctionType(
        value.__code__,
        value.__globals__ | {name: _frozen(module) for name, module in named.items()},
        argdefs=value.__defaults__,
        closure=tuple(
            types.CellType(_frozen(cell.cell_contents)) if module else cell
            for cell, module in zip(cells, held, strict=True)
        ),
    )
    copy.__kwdefaults__ = value.__kwdefaults__
    return copy


class _Opaque(Pytree):
    """A function that may read anything. Its token is new, so no earlier compiled code matches."""

    static = ("token", "fn")

    def __init__(self, fn: Function) -> None:
        self.token, self.fn = object(), fn

    def __call__(self, *args: Any) -> Any:
        return _frozen(self.fn)(*args)


class _Traced(Pytree):
    """A function as it stood when it was traced, with the arrays that it read as children."""

    static = ("program",)

    def __init__(self, fn: Function, examples: tuple[Any, ...]) -> None:
        self.program, self.constants = trace(_frozen(fn), *examples)

    def __call__(self, *args: Any) -> Any:
        return self.program.run(self.constants, *args)


def pure(fn: Function, *examples: Any) -> Any:
    """Any callable as a callable pytree, to pass to ``jit`` as an argument.

    Call it anew in each public function: the result stands for ``fn`` as it is now. NNX modules
    are frozen in a copy. A :class:`MeanOf` stays one.

    Args:
        fn: A function, closure, ``Partial``, NNX module, Linen ``apply`` or :class:`MeanOf`.
        *examples: Arrays or ``jax.ShapeDtypeStruct``s like the arguments of one call. With them,
            every array that ``fn`` reads becomes a leaf, so that new weights compile nothing, and
            the result takes those shapes only (``vmap`` it for more). Without them, anything but
            an NNX module is compiled afresh, since nothing shows what it reads.

    Example:
        >>> import jax, jax.numpy as jnp, ldpjax as ldp
        >>> weights = jnp.array([1.0, 2.0])
        >>> score = ldp.models.pure(lambda x: x @ weights, jnp.zeros(2))
        >>> float(jax.jit(lambda f, x: f(x))(score, jnp.ones(2)))
        3.0
    """
    if not callable(fn):
        raise ValueError(f"expected a function or a network; got {type(fn).__name__}")
    if isinstance(fn, MeanOf):
        if not examples:
            return MeanOf(pure(fn.score))
        (draw,) = examples
        row = jax.ShapeDtypeStruct(draw.shape[1:], draw.dtype)
        return MeanOf(_Traced(lambda x: score_one(fn.score, x), (row,)))
    if examples:
        return _Traced(fn, examples)
    if isinstance(fn, _Module | _Traced):
        return fn
    return _Module(fn) if is_module(fn) else _Opaque(fn)


def as_child(fn: Function) -> Function:
    """A callable in a form that a pytree can hold. It still follows changes to a network."""
    if not callable(fn):
        raise ValueError(f"expected a function or a network; got {type(fn).__name__}")
    return Partial(fn) if jax.tree_util.all_leaves([fn]) else fn


def call(fn: Function, *args: Any) -> Any:
    """Call a function with dropout and batch statistics frozen."""
    return _frozen(fn)(*args)


def score_one(score: Function, row: jax.Array) -> jax.Array:
    """The scalar score of one observation, whether ``score`` expects it alone or in a batch."""
    row, problems = jnp.atleast_1d(row), []
    for x in (row, row[None]):
        try:
            value = jnp.asarray(call(score, x))
        except (TypeError, ValueError, IndexError, AssertionError) as error:
            problems.append(f"on shape {x.shape} it raised {type(error).__name__}: {error}")
            continue
        if value.size == 1:
            return value.reshape(()).astype(jnp.result_type(value, float))
        problems.append(f"on shape {x.shape} it returned shape {value.shape}")
    raise ValueError(f"a score must give one number for each observation, but {problems[0]}")


def score_rows(score: Function, rows: ArrayLike) -> jax.Array:
    """The score of each observation, (m, ...) → (m,). No row can affect another's score.

    Rows that are scalars reach ``score`` with shape (1,), as one feature.
    """
    if np.ndim(rows) == 0:
        raise ValueError("observations must lie along a first axis; got a scalar")
    return jax.vmap(lambda row: score_one(score, row))(jnp.asarray(rows))


class MeanOf(Pytree):
    """The statistic T = (1/n) Σ s(xᵢ) of one draw of shape (n, ...): Braca et al. (13).

    Example:
        >>> import jax.numpy as jnp, ldpjax as ldp
        >>> float(ldp.MeanOf(jnp.square)(jnp.array([1.0, 3.0])))
        5.0
    """

    def __init__(self, score: Function) -> None:
        self.score = as_child(score)

    def __call__(self, x: ArrayLike, n: int | None = None) -> jax.Array:
        """T. The draw's shape gives n, which is accepted so that this fits ``statistic(x, n)``."""
        return score_rows(self.score, x).mean()
