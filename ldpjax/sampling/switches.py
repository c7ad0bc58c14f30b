"""The switches in a statistic: its comparisons, maxima and ReLUs.

A statistic is a traced program, so it can be run one operation at a time. That shows two things
which its value and gradient hide:

- the input of each nonlinear operation. Pushing one of them far out is a start for the search;
- each switch's state, and its branch distance, which says how far it is from flipping (Korel, 1990,
  "Automated software test data generation"). A ladder can climb that where T itself is flat.

Gradients pass through ``stop_gradient`` and rounding here. Values are those of the true statistic.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ldpjax.models import quantiles

_COMPARISONS = {"gt", "ge", "lt", "le", "eq", "ne"}
_EXTREMES = {"max", "min", "reduce_max", "reduce_min", "argmax", "argmin"}
_ORDERS = {"top_k", "sort", "cummax", "cummin", "clamp", "reduce_window_max", "reduce_window_min"}
_STEPS = {"floor", "ceil", "round", "sign"}
_SIGMOIDS = {"logistic", "tanh", "erf", "erfc"}
_SMOOTH = _SIGMOIDS | {"exp", "abs", "integer_pow", "pow", "square"}
_ALL = {"and": True, "reduce_and": True, "or": False, "reduce_or": False}
_PRODUCTS = {"mul", "min", "reduce_prod", "reduce_min"}
"""On zeros and ones, these are AND too."""
_SAME_DISTANCE = {"not", "convert_element_type", "copy"}
_LAYOUT = {"broadcast_in_dim", "concatenate", "reshape", "rev", "slice", "squeeze", "transpose"}
_NUMERICAL = re.compile(
    rf".* at {re.escape(quantiles.__file__)}"
    rf"|(?=.* at {re.escape(os.path.dirname(jax.__file__) + os.sep)})"
    r"(.*scipy.\w+\.py|_?(searchsorted|interp|hypot|sinc|take|var|std))"
)
"""Library functions whose comparisons only choose between formulas for one continuous result."""
_MAX_KINKS, _MAX_SIGMOIDS = 256, 1024
"""A wider layer is taken as smooth: no one of its units decides."""
_GATE = 4
"""A switch of so few elements may choose between whole formulas."""


class Switch(NamedTuple):
    """Each element's state, and its distance from the other state."""

    state: jax.Array
    distance: jax.Array


class Seen(NamedTuple):
    """What one run of the program showed, an entry for each operation.

    Attributes:
        sharp: The inputs of comparisons, maxima and rounding, signed in each way that can tell.
        smooth: The inputs of other nonlinear operations.
        hard: Comparisons and their ANDs and ORs, across which T may jump.
        equal: Tests of equality, which are switches only if their operands are discrete.
        gaps: The space between two comparisons in a row, which is a window if it is narrow.
        steep: Sigmoids, which are as good as jumps if their input varies widely.
        kinks: Maxima, minima, ReLUs and absolute values, across which only the slope of T jumps.
        opaque: An entry for each call to the host, which cannot be seen into.
    """

    sharp: list[jax.Array]
    smooth: list[jax.Array]
    hard: list[Switch]
    equal: list[Switch]
    gaps: list[Switch]
    steep: list[Switch]
    kinks: list[Switch]
    opaque: list[tuple[()]]

    @property
    def gates(self) -> list[Switch]:
        return [x for x in self.kinks + self.equal + self.hard if x.state.size <= _GATE]

    @classmethod
    def nothing(cls) -> Seen:
        return cls._make([] for _ in cls._fields)


class _Value(NamedTuple):
    """An array, whether it follows the draw, and its branch distance if it has one."""

    array: Any
    random: bool
    distance: Any = None


def _real(x: Any) -> jax.Array:
    return jnp.asarray(x, jnp.result_type(x, float))


def _distance(value: _Value) -> jax.Array:
    known = jnp.ones(jnp.shape(value.array)) if value.distance is None else value.distance
    return known.astype(jnp.float32)


def _all_of(inputs: Sequence[_Value], axes: Any, wanted: bool) -> Switch:
    """AND, or with ``wanted`` false, OR. One operand can end it; all that fail must change."""
    met = jnp.stack(jnp.broadcast_arrays(*((x.array > 0) == wanted for x in inputs)))
    distances = jnp.stack(jnp.broadcast_arrays(*map(_distance, inputs)))
    axes = (0, *(axis + 1 for axis in axes))
    nearest, needed = distances.min(axes, initial=jnp.inf), jnp.sum(distances * ~met, axes)
    return Switch(met.all(axes), jnp.where(met.all(axes), nearest, needed))


def _bind(equation: Any, arrays: Sequence[Any]) -> list[Any]:
    out = equation.primitive.bind(*arrays, **equation.primitive.get_bind_params(equation.params))
    return out if equation.primitive.multiple_results else [out]


def _note(equation: Any, inputs: Sequence[_Value], out: Any, seen: Seen, binary: bool) -> Any:
    """Record one operation on the draw, and return the branch distance of its result, if any."""
    name, arrays, axes = equation.primitive.name, [x.array for x in inputs], equation.params
    axes = axes.get("axes", ())
    if "callback" in name:
        seen.opaque.append(())
    if any(map(jnp.iscomplexobj, arrays)) or not all(map(jnp.size, arrays)):
        return None
    if name in _COMPARISONS:
        gap = _real(arrays[0]) - _real(arrays[1])
        seen.sharp.extend([gap, -gap])
        own = Switch(out, jnp.abs(gap))
        for last in seen.hard[-1:] if name not in ("eq", "ne") else ():
            if last.state.shape == out.shape:
                nearer = jnp.minimum(own.distance, last.distance)
                apart = jnp.where(own.distance == last.distance, jnp.inf, nearer)
                seen.gaps.append(Switch(own.state == last.state, apart))
        (seen.equal if name in ("eq", "ne") else seen.hard).append(own)
        return jnp.abs(gap)
    if name in _EXTREMES | _ORDERS | _STEPS | _SMOOTH:
        signs = (-1,) if "min" in name else (1,) if re.search("max|top|exp", name) else (1, -1)
        sites = seen.smooth if name in _SMOOTH else seen.sharp
        sites += [sign * _real(x.array) for x in inputs if x.random for sign in signs]
    if name in _SIGMOIDS and out.size <= _MAX_SIGMOIDS:
        seen.steep.append(Switch(arrays[0] > 0, jnp.abs(arrays[0])))
    small = max(map(jnp.size, arrays)) <= _MAX_KINKS
    if name in _EXTREMES and small:
        extreme = jnp.max if "max" in name else jnp.min
        other = extreme(arrays[0], axes, keepdims=True) if axes else arrays[-1]
        gap = _real(arrays[0]) - _real(other)
        (seen.hard if "arg" in name else seen.kinks).append(
            Switch(gap == 0 if axes else gap > 0, jnp.abs(gap))
        )
    if name == "abs" and out.size <= _GATE:
        seen.kinks.append(Switch(arrays[0] > 0, _real(out)))
    product = binary and small and name in _PRODUCTS and all(x.random for x in inputs)
    if product or (name in _ALL and out.dtype == bool):
        seen.hard.append(_all_of(inputs, axes, _ALL.get(name, True)))
        return seen.hard[-1].distance
    if name in _LAYOUT and any(x.distance is not None for x in inputs):
        return _bind(equation, [_distance(x) for x in inputs])[0]
    return inputs[0].distance if name in _SAME_DISTANCE else None


def _scan(equation: Any, inputs: Sequence[_Value], seen: Seen, binary: bool) -> None:
    """Record a loop's body at every step."""
    params, arrays = equation.params, [x.array for x in inputs]
    first, last = params["num_consts"], params["num_consts"] + params["num_carry"]

    def step(carry: list[Any], xs: list[Any]) -> tuple[list[Any], Seen]:
        inner = Seen.nothing()
        given = [*inputs[:first], *(_Value(x, True) for x in carry + xs)]
        out = _run(params["jaxpr"], given, inner, binary)
        return [x.array for x in out[: len(carry)]], inner

    steps = jax.lax.scan(
        step, arrays[first:last], arrays[last:], params["length"], params["reverse"]
    )
    for name, entries in steps[1]._asdict().items():
        getattr(seen, name).extend(entries)


def _run(closed: Any, inputs: Sequence[_Value], seen: Seen, binary: bool) -> list[_Value]:
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    known = {v: _Value(c, False) for v, c in zip(jaxpr.constvars, constants, strict=True)}
    known.update(zip(jaxpr.invars, inputs, strict=True))

    def read(variable: Any) -> _Value:
        return _Value(variable.val, False) if hasattr(variable, "val") else known[variable]

    for equation in jaxpr.eqns:
        name, given = equation.primitive.name, [read(v) for v in equation.invars]
        arrays, random = [x.array for x in given], any(x.random for x in given)
        inner = equation.params.get("jaxpr") or equation.params.get("call_jaxpr")
        source = inner and str(getattr(inner, "jaxpr", inner).debug_info.func_src_info)
        entered = random and inner and not _NUMERICAL.match(source)
        if entered and name in ("jit", "closed_call", "checkpoint"):
            known.update(zip(equation.outvars, _run(inner, given, seen, binary), strict=True))
            continue
        out, distance = arrays if name == "stop_gradient" else _bind(equation, arrays), None
        if entered and name == "scan":
            _scan(equation, given, seen, binary)
        elif entered and name.startswith("custom_"):
            _run(inner, given, seen, binary)
        elif random and out:
            distance = _note(equation, given, out[0], seen, binary)
        if name in _STEPS and jnp.issubdtype(out[0].dtype, jnp.floating):
            out = [out[0] + (arrays[0] - jax.lax.stop_gradient(arrays[0]))]
        known.update(
            (v, _Value(x, random, distance)) for v, x in zip(equation.outvars, out, strict=True)
        )
    return [read(v) for v in jaxpr.outvars]


def watch(fn: Any, x: Any, seen: Seen, binary: bool = False) -> Any:
    """``fn(x)``, with what its operations did added to ``seen``. ``binary`` is for pixels."""
    closed, shape = jax.make_jaxpr(lambda x: fn(x), return_shape=True)(x)
    out = _run(closed, [_Value(leaf, True) for leaf in jax.tree.leaves(x)], seen, binary)
    return jax.tree.unflatten(jax.tree.structure(shape), [value.array for value in out])
