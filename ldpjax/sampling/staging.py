"""Planning that is written once, for NumPy and for JAX.

Every loop that evaluates the statistic is a compiled program. Between them lie a few decisions,
such as how many draws to take next. Under ``jit`` or ``vmap`` those are compiled too, so that the
whole estimate is one program. In a plain call NumPy makes them, since XLA would take longer to
compile them than the sampler takes to run, and a stage that is not needed is never compiled.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.devices import full_precision
from ldpjax.theory.lmgf import is_traced

Tree = TypeVar("Tree")
Function = TypeVar("Function", bound=Callable[..., Any])


def namespace(*trees: Any) -> Any:
    """``jax.numpy`` if any leaf is a JAX array, and otherwise ``numpy``."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def fetched(tree: Tree) -> Tree:
    """NumPy arrays in place of JAX's, in a plain call."""
    return tree if is_traced(tree) else jax.device_get(tree)


def compiled(fn: Function) -> Function:
    """A compiled step, whose results are fetched."""
    jitted = jax.jit(full_precision()(fn))
    return cast(Function, functools.wraps(fn)(lambda *args: fetched(jitted(*args))))


def planned(fn: Function) -> Function:
    """Decisions between compiled steps. They use infinities and NaN freely, as JAX does."""
    jitted = jax.jit(full_precision()(fn))

    @functools.wraps(fn)
    def call(*args: Any) -> Any:
        with np.errstate(all="ignore"):
            return (jitted if is_traced(args) else fn)(*args)

    return cast(Function, call)


def loop(going: Callable[[Tree], Any], step: Callable[[Tree], Tree], state: Tree) -> Tree:
    """``lax.while_loop``, or Python's in a plain call."""
    if is_traced(state):
        return jax.lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def when(needed: Any, step: Callable[[Tree], Tree], state: Tree) -> Tree:
    """The step if it is needed. Under ``vmap`` a branch would always run, so this is a loop."""
    return loop(lambda x: x[0], lambda x: (x[0] & False, step(x[1])), (needed, state))[1]
