"""Users' functions and networks, as pytrees that compiled code can take as arguments.

JAX caches compiled code by the identity of a function, so a function that reads a network goes on
answering for the weights that the network had at first. :func:`pure` rules that out. It also
freezes dropout and batch statistics, in a copy, so that a score depends on its input alone.
"""

from __future__ import annotations

import copy
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike

from ldpjax.devices import full_precision
from ldpjax.fingerprint import is_users, structure_fingerprint
from ldpjax.models.adapters import check_function, naming_black_box
from ldpjax.models.host import BlackBox
from ldpjax.models.pytree import Pytree
from ldpjax.tracing import trace

Function = Callable[..., Any]
_MAX_SEARCHED = 256


def is_module(value: Any) -> bool:
    """Whether this is a Flax NNX module. If Flax was never imported, nothing can be one."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(value, nnx.Module)


class _Module(Pytree):
    """An NNX module in evaluation mode, as its structure and its arrays.

    Flax compares the functions and objects in a graph by identity, whatever they now read or hold.
    """

    static = ("graph", "reads")

    def __init__(self, module: Any) -> None:
        from flax import nnx

        self.graph, self.state = nnx.split(_frozen(module))
        self.reads = structure_fingerprint((self.graph, self.state))

    @full_precision()
    @naming_black_box()
    def __call__(self, *args: Any) -> Any:
        from flax import nnx

        return nnx.merge(self.graph, self.state, copy=True)(*args)


def _frozen(value: Any, depth: int = 4) -> Any:
    """The same value, with each NNX module that it holds or names replaced by a frozen copy.

    Only what leads to a module is copied, and the search goes ``depth`` references deep.
    """
    if is_module(value):
        module = sys.modules["flax.nnx"].clone(value)
        module.eval()
        return module
    if not depth or "flax.nnx" not in sys.modules:
        return value

    def changed(items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        return {k: new for k, old in items if (new := _frozen(old, depth - 1)) is not old}

    if type(value) is dict and len(value) <= _MAX_SEARCHED:
        return value | new if (new := changed(value.items())) else value
    if type(value) in (list, tuple) and len(value) <= _MAX_SEARCHED:
        new = changed(enumerate(value))
        return type(value)(new.get(i, old) for i, old in enumerate(value)) if new else value
    if inspect.ismethod(value):
        new = changed([(0, value.__self__)])
        return types.MethodType(value.__func__, new[0]) if new else value
    if isinstance(value, functools.partial):
        parts = value.func, value.args, value.keywords
        func, args, keywords = (_frozen(part, depth) for part in parts)
        same = func is value.func and args is value.args and keywords is value.keywords
        return value if same else functools.partial(func, *args, **keywords)
    if inspect.isfunction(value):
        return _frozen_function(value, changed)
    if inspect.ismodule(value) or inspect.isclass(value) or not hasattr(value, "__dict__"):
        return value
    if new := changed((name, held) for name, held in vars(value).items() if _may_hold(held)):
        value = copy.copy(value)
        vars(value).update(new)
    return value


def _may_hold(value: Any) -> bool:
    """Whether an attribute is a module or may lead to one. Libraries' objects are not searched."""
    if is_module(value) or type(value) in (dict, list, tuple):
        return True
    return is_users(value.__module__ if inspect.isfunction(value) else type(value).__module__)


def _frozen_function(fn: Any, changed: Callable[[Any], dict[Any, Any]]) -> Any:
    cells = fn.__closure__ or ()
    held = changed((i, c.cell_contents) for i, c in enumerate(cells) if c != types.CellType())
    named = changed((name, fn.__globals__.get(name)) for name in fn.__code__.co_names)
    defaults = changed(enumerate([fn.__defaults__, fn.__kwdefaults__]))
    if not (held or named or defaults):
        return fn
    twin = types.FunctionType(
        fn.__code__,
        fn.__globals__ | named,
        argdefs=defaults.get(0, fn.__defaults__),
        closure=tuple(types.CellType(held[i]) if i in held else c for i, c in enumerate(cells)),
    )
    twin.__kwdefaults__ = defaults.get(1, fn.__kwdefaults__)
    return twin


class _Opaque(Pytree):
    """A function that may read anything. Its token is new, so no earlier compiled code matches."""

    static = ("token", "fn")

    def __init__(self, fn: Function) -> None:
        self.token, self.fn = object(), fn

    def __call__(self, *args: Any) -> Any:
        return call(self.fn, *args)


class _Traced(Pytree):
    """A function as it stood when it was traced, with the arrays that it read as children."""

    static = ("program",)

    @full_precision()
    def __init__(self, fn: Function, examples: tuple[Any, ...]) -> None:
        self.program, self.constants = trace(functools.partial(call, fn), *examples)

    @full_precision()
    def __call__(self, *args: Any) -> Any:
        return self.program.run(self.constants, *args)


def pure(fn: Function, *examples: Any) -> Any:
    """Any callable as a callable pytree, to pass to ``jit`` as an argument.

    Call it anew in each public function: the result stands for ``fn`` as it is now. NNX modules
    are frozen in a copy. A :class:`MeanOf` stays one.

    Args:
        fn: A function, closure, ``Partial``, NNX module, Linen ``apply`` or :class:`MeanOf`.
        *examples: Arrays or ``jax.ShapeDtypeStruct``s like the arguments of one call. With them,
            every array that ``fn`` reads becomes a leaf, tracers included, so that new weights
            compile nothing, and the result takes those shapes only (``vmap`` it for more). Without
            them, anything but an NNX module is compiled afresh, since nothing shows what it reads.

    Example:
        >>> import jax, jax.numpy as jnp, ldpjax as ldp
        >>> weights = jnp.array([1.0, 2.0])
        >>> score = ldp.models.pure(lambda x: x @ weights, jnp.zeros(2))
        >>> float(jax.jit(lambda f, x: f(x))(score, jnp.ones(2)))
        3.0
    """
    check_function(fn)
    if isinstance(fn, MeanOf):
        if not examples:
            return MeanOf(pure(fn.score))
        (draw,) = examples
        row = jax.ShapeDtypeStruct(draw.shape[1:], draw.dtype)
        return MeanOf(_Traced(lambda x: score_one(fn.score, x), (row,)))
    if examples:
        return _Traced(fn, examples)
    if isinstance(fn, _Module | _Traced | BlackBox):
        return fn
    return _Module(fn) if is_module(fn) else _Opaque(fn)


def as_child(fn: Function) -> Function:
    """A callable in a form that a pytree can hold. It still follows changes to a network."""
    check_function(fn)
    return Partial(fn) if jax.tree_util.all_leaves([fn]) else fn


@full_precision()
@naming_black_box()
def call(fn: Function, *args: Any) -> Any:
    """Call a function with dropout and batch statistics frozen.

    Modules are copied here, inside the caller's trace, because Flax lets a module change its state
    (as ``nnx.RNN`` does its count of random keys) only in the trace that made it.
    """
    return _frozen(fn)(*args)


def takes_batches(score: Function, row: Any) -> bool:
    """Whether it gives one number for each of several rows like this one."""
    count = next(k for k in itertools.count(2) if k not in row.shape)
    rows = jax.ShapeDtypeStruct((count, *row.shape), row.dtype)
    try:
        return jax.eval_shape(lambda x: call(score, x), rows).shape in ((count,), (count, 1))
    except Exception:  # Libraries raise their own types on a wrong shape.
        return False


def check_real(scores: Any) -> None:
    """Refuse complex scores, which have no order."""
    if scores.dtype.kind == "c":
        raise ValueError(
            f"a score must be real; got {scores.dtype}. Take its abs, or its real part"
        )


def score_one(score: Function, row: jax.Array) -> jax.Array:
    """The scalar score of one observation, whether ``score`` expects it alone or in a batch."""
    row, problems = jnp.atleast_1d(row), []
    # A network that pools over axes (1, 2) may accept a lone image, and pool the wrong ones.
    if isinstance(score, BlackBox):
        inputs = [row]
    else:
        inputs = [row[None]] if row.ndim > 1 and takes_batches(score, row) else [row, row[None]]
    for x in inputs:
        try:
            value = jnp.asarray(call(score, x))
        except Exception as error:
            problems.append(f"on shape {x.shape} it raised {type(error).__name__}: {error}")
            continue
        if value.size == 1:
            check_real(value)
            return value.reshape(()).astype(jnp.result_type(value, float))
        problems.append(f"on shape {x.shape} it returned shape {value.shape}")
    problem = next((p for p in problems if "black_box" in p), problems[0])
    raise ValueError(f"a score must give one number for each observation, but {problem}")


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
