"""A function as it stood when it was traced.

JAX caches compiled code by the identity of a function, so one that reads a variable goes on
answering for the variable's first value, and an equal new one compiles again. A :class:`Program`
is identified by what it computes, and takes the arrays that the function read as arguments.

The text of a jaxpr does not say all that it computes. It shortens arrays, and gives callbacks and
derivative rules by name alone. So a program's identity also holds its numbers, the programs of its
derivative rules, and every other object that it refers to. What cannot be shown to be the same
counts as different, which costs a compilation and never an answer.
"""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_key(value: Any) -> bool:
    """Whether this is an array of random keys, which NumPy cannot hold."""
    return jnp.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)


def array_digest(value: Any) -> bytes:
    """A hash of an array's type, shape and numbers."""
    array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    digest.update(array.ravel().view(np.uint8).data)
    return digest.digest()


class _Same:
    """Equal only for the very same object, which it keeps alive so that its id stays its own."""

    def __init__(self, value: Any) -> None:
        # A bound method is a new object each time that it is looked up.
        self.parts = (value.__func__, value.__self__) if inspect.ismethod(value) else (value,)

    def __hash__(self) -> int:
        return hash(tuple(map(id, self.parts)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and [*map(id, self.parts)] == [*map(id, other.parts)]


def _jvp_rule(equation: Any) -> Any:
    """The program of a ``custom_jvp`` rule. JAX keeps it, so later derivatives use this one."""
    count = len(equation.invars) - equation.params["num_consts"]
    jaxpr, constants, _ = equation.params["jvp_jaxpr_fun"].call_wrapped(*[False] * count)
    return jaxpr, constants


def _vjp_rule(equation: Any) -> Any:
    """The program of a ``custom_vjp`` rule's forward and backward passes."""
    primitive, start = equation.primitive, equation.params["num_consts"]

    def both(*inputs: Any) -> Any:
        def call(*args: Any) -> list[jax.Array]:
            params = primitive.get_bind_params(equation.params)
            outputs = primitive.bind(*inputs[:start], *args, **params)
            return [y for y in outputs if jnp.issubdtype(y.dtype, jnp.inexact)]

        outputs, backward = jax.vjp(call, *inputs[start:])
        return outputs, backward(outputs)

    closed = jax.make_jaxpr(both)(*(v.aval for v in equation.invars))
    return closed.jaxpr, closed.consts


# For each kind of rule: how to trace it, and the parameters for which that program stands.
_RULES = {
    "custom_jvp_call": (_jvp_rule, ("jvp_jaxpr_fun",)),
    "custom_vjp_call": (_vjp_rule, ("fwd_jaxpr_thunk", "bwd", "out_trees")),
}
_MAX_ORDER = 6
"""Rules that still bring in new rules at this order of derivative are not followed further."""


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for parameter in _parameters(equation.params):
            if hasattr(parameter, "eqns"):
                yield from _equations(parameter)


def _parameters(params: dict[str, Any]) -> Iterator[Any]:
    for leaf in jax.tree.leaves(params):
        if isinstance(inner := getattr(leaf, "params", None), dict):  # A primitive of primitives.
            yield type(leaf)
            yield from _parameters(inner)
        else:
            yield leaf


def _has_rule(equation: Any) -> bool:
    """A rule that is told which tangents are zero is many programs, and no one stands for it."""
    return equation.primitive.name in _RULES and not equation.params["symbolic_zeros"]


def _body(jaxpr: Any, constants: Sequence[Any]) -> Hashable:
    """All that a program computes, apart from its derivative rules."""
    numbers, held = [*constants], list[Hashable]()
    variables = [*jaxpr.outvars]
    for equation in _equations(jaxpr):
        variables += equation.invars
        held.append(equation.primitive)
        traced = _RULES[equation.primitive.name][1] if _has_rule(equation) else ()
        for value in _parameters({k: v for k, v in equation.params.items() if k not in traced}):
            if hasattr(value, "eqns"):
                variables += value.outvars
                numbers += getattr(value, "consts", ())
            elif isinstance(value, np.ndarray | jax.Array):
                numbers.append(value)
            elif hasattr(value, "callback_func"):
                # It is called as the program runs, so it is free to read variables that change.
                held += _Same(value.callback_func), value.in_tree
            else:  # As JAX itself compares parameters.
                held.append(value if isinstance(value, Hashable) else _Same(value))
    numbers += [v.val for v in variables if hasattr(v, "val")]
    digest = hashlib.sha256(str(jaxpr).encode() + b"".join(map(array_digest, numbers)))
    return digest.digest(), tuple(held)


def _rules(jaxpr: Any, outer: tuple[Hashable, ...] = ()) -> Iterator[Hashable]:
    """The derivative rules in a program, and those in the rules, until they repeat."""
    for equation in filter(_has_rule, _equations(jaxpr)):
        if len(outer) == _MAX_ORDER:
            raise RecursionError("the derivative rules do not repeat")
        rule, constants = _RULES[equation.primitive.name][0](equation)
        yield (body := _body(rule, constants))
        if "bwd" in equation.params and not outer:
            # JAX calls a backward pass only when it is needed, and keeps the first that it saw.
            yield _Same(equation.params["bwd"].f)
        if body not in outer:
            yield from _rules(rule, (*outer, body))


def _identity(jaxpr: Any) -> Hashable:
    try:
        identity = _body(jaxpr, ()), tuple(_rules(jaxpr))
        hash(identity)
    except Exception:  # A rule may raise anything, or hold a tracer, and may never be needed.
        return object()
    return identity


@dataclasses.dataclass(frozen=True)
class Program:
    """A traced function. Two are equal only if they compute the same thing from their arguments."""

    identity: Hashable = dataclasses.field(repr=False)
    outputs: Any
    jaxpr: Any = dataclasses.field(compare=False, repr=False)

    def run(self, constants: Sequence[jax.Array], *args: Any) -> Any:
        """Call it on arguments of the sizes that it was traced with."""
        inputs = [
            (x if is_key(v.aval) else jnp.asarray(x, v.aval.dtype)).reshape(v.aval.shape)
            for x, v in zip(jax.tree.leaves(args), self.jaxpr.invars, strict=True)
        ]
        return self.outputs.unflatten(jax.core.eval_jaxpr(self.jaxpr, constants, *inputs))


def trace(fn: Callable[..., Any], *examples: Any) -> tuple[Program, list[jax.Array]]:
    """The program of ``fn`` as it is now, and the arrays that it read."""
    # Tracing is cached by identity too, hence the new function.
    closed, outputs = jax.make_jaxpr(lambda *x: fn(*x), return_shape=True)(*examples)
    constants = [c if isinstance(c, jax.Array) else jnp.array(c) for c in closed.consts]
    return Program(_identity(closed.jaxpr), jax.tree.structure(outputs), closed.jaxpr), constants
