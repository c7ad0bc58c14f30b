"""A function as it stood when it was traced.

JAX caches compiled code by the identity of a function, so one that reads a variable goes on
answering for the variable's first value, and an equal new one compiles again. A :class:`Program`
is identified by what it computes, and takes the arrays that the function read as arguments.
"""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def _embedded(jaxpr: Any) -> Iterator[Any]:
    """The numbers written into a program, at any depth. Its text leaves some of them out."""
    yield from (v.val for v in jaxpr.outvars if hasattr(v, "val"))
    for equation in jaxpr.eqns:
        yield from (v.val for v in equation.invars if hasattr(v, "val"))
        for parameter in jax.tree.leaves(equation.params):
            if hasattr(parameter, "eqns"):
                yield from getattr(parameter, "consts", ())
                yield from _embedded(parameter)


@dataclasses.dataclass(frozen=True)
class Program:
    """A traced function. Two are equal when they compute the same thing from their arguments."""

    digest: bytes
    outputs: Any
    jaxpr: Any = dataclasses.field(compare=False, repr=False)

    def run(self, constants: Sequence[jax.Array], *args: Any) -> Any:
        """Call it on arguments of the sizes that it was traced with."""
        inputs = [
            x if jnp.issubdtype(v.aval.dtype, jax.dtypes.prng_key) else jnp.asarray(x, v.aval.dtype)
            for x, v in zip(jax.tree.leaves(args), self.jaxpr.invars, strict=True)
        ]
        inputs = [x.reshape(v.aval.shape) for x, v in zip(inputs, self.jaxpr.invars, strict=True)]
        return self.outputs.unflatten(jax.core.eval_jaxpr(self.jaxpr, constants, *inputs))


def trace(fn: Callable[..., Any], *examples: Any) -> tuple[Program, list[jax.Array]]:
    """The program of ``fn`` as it is now, and the arrays that it read."""
    # Tracing is cached by identity too, hence the new function.
    closed, outputs = jax.make_jaxpr(lambda *x: fn(*x), return_shape=True)(*examples)
    digest = hashlib.sha256(str(closed.jaxpr).encode())
    for value in _embedded(closed.jaxpr):
        is_key = jnp.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
    constants = [c if isinstance(c, jax.Array) else jnp.array(c) for c in closed.consts]
    return Program(digest.digest(), jax.tree.structure(outputs), closed.jaxpr), constants
