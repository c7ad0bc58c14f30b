"""A statistic and a model, as one function of a point, and the batches in which it is evaluated."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from ldpjax.devices import batch_size, full_precision, power_of_two_below, shard, uncommitted
from ldpjax.models import MeanOf, Model, pure
from ldpjax.models.pytree import Pytree
from ldpjax.models.variates import computed_once
from ldpjax.sampling.spaces import Pixels, Space, space_of
from ldpjax.sampling.switches import Seen, watch
from ldpjax.theory.lmgf import is_traced

Statistic = Callable[..., Any]
Fact = TypeVar("Fact")

MAX_WIDTH = 2**20
"""The most numbers in one draw that the sampler will move."""


class TooWide(ValueError):
    """The model's draws are too large for the sampler."""


def _at_size(statistic: Statistic, draw: Any, n: int) -> Statistic:
    """x ↦ statistic(x, n). Where n is only a number in a formula, one program serves every n."""
    try:
        size = jax.ShapeDtypeStruct((), jnp.result_type(float), weak_type=True)
        return Partial(_apply, pure(statistic, draw, size), n=float(n))
    except (TypeError, ValueError, LookupError, AssertionError, AttributeError):
        return pure(lambda x: statistic(x, n), draw)


@jax.tree_util.register_static
@dataclasses.dataclass(eq=False)
class _Fact:
    value: Any


def per_program(fn: Callable[[Target], Fact]) -> Callable[[Target], Fact]:
    """A fact that follows from a target's program and shapes. JAX remembers it with the trace."""
    traced = jax.jit(lambda target: _Fact(fn(target)))
    return full_precision()(functools.wraps(fn)(lambda target: traced.eval_shape(target).value))


class Target(Pytree):
    """z ↦ sign · T(x(z)), so that the event of interest is always an upper tail.

    Given n, the statistic is ``statistic(x, n)``.

    Attributes:
        width: The numbers in one draw, which sets the size of a batch.
        dtype: That of the values.
        chunk: The draws evaluated at once. It alone follows the device.
        shown: Whether compiled loops report their progress to the host.
    """

    static = ("width", "dtype", "chunk", "shown")

    @full_precision()
    def __init__(
        self, statistic: Statistic, model: Model, *, n: int | None = None, chains: bool = True
    ) -> None:
        self.space: Space = uncommitted(space_of(model, chains=chains))
        if not self.space.size:
            raise ValueError("the model's draws are empty")
        draw = _decode.eval_shape(self.space, self.point)
        plain = n is None or isinstance(statistic, MeanOf)
        traced = pure(statistic, draw) if plain else _at_size(statistic, draw, n or 1)
        self.statistic: Any = uncommitted(traced)
        self.width = max(self.space.size, sum(leaf.size for leaf in jax.tree.leaves(draw)))
        value = jax.eval_shape(_apply, self.statistic, draw)
        if getattr(value, "size", None) != 1 or value.dtype.kind == "c":
            raise ValueError(f"a statistic must give one real number for one draw; got {value}")
        if jnp.issubdtype(value.dtype, jnp.floating) and value.dtype.itemsize < 2:
            raise ValueError(f"{value.dtype} is too coarse for a statistic: compute T in float32")
        self.dtype = jnp.result_type(value.dtype, self.space.dtype, jnp.float32)
        self.sign, self.shown = np.ones((), self.dtype), False
        self._fit_to_device()

    def _fit_to_device(self) -> None:
        self.chunk = self.cached_rows
        self.chunk = batch_size(self, self.point, self.chunk)

    @property
    def cached_rows(self) -> int:
        """The draws that a CPU's cache holds."""
        return self.rows(2**14, 8)

    @property
    def point(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.space.size,), self.space.dtype)

    @property
    def is_mean(self) -> bool:
        """Whether the statistic is a mean of independent scores."""
        return isinstance(self.statistic, MeanOf) and bool(self.space.copies)

    @property
    @per_program
    def smooth(self) -> bool:
        """Whether T has a gradient."""
        return has_slope(self, self.point)

    @property
    @per_program
    def switches(self) -> Seen:
        """The shapes of the switches that :meth:`watched` shows."""
        return jax.eval_shape(self.watched, self.point)[1]

    def rows(self, values: int, least: int, most: int = 4096) -> int:
        """The draws that hold about that many values, as a power of two."""
        return min(max(power_of_two_below(values / self.width), least), most)

    def _signed(self, value: Any) -> jax.Array:
        return self.sign * value.reshape(()).astype(self.dtype)

    def __call__(self, z: jax.Array) -> jax.Array:
        return self._signed(self.statistic(self.data(z)))

    def data(self, z: jax.Array) -> Any:
        """The draw at a point."""
        return computed_once(self.space.decode(z), self.sign != 0)

    def watched(self, z: jax.Array) -> tuple[jax.Array, Seen]:
        """The value, and the switches of the user's statistic and simulator."""
        seen, decode = Seen.nothing(), self.space.decode
        own = hasattr(getattr(self.space, "decoder", None), "fn")
        x = watch(decode, z, seen) if own else decode(z)
        return self._signed(watch(self.statistic, x, seen, isinstance(self.space, Pixels))), seen

    def each(self, fn: Callable[..., Any], *batch: Any) -> Any:
        """``fn`` on each row of a batch, a chunk at a time and across all devices."""
        count = len(jax.tree.leaves(batch)[0])
        if count <= self.chunk:
            return shard(jax.vmap(fn)(*shard(batch)))
        chunk = np.gcd(count, self.chunk)
        chunks = jax.tree.map(lambda x: x.reshape(-1, chunk, *x.shape[1:]), batch)
        out = jax.lax.map(lambda part: jax.vmap(fn)(*shard(part)), chunks)
        return jax.tree.map(lambda x: x.reshape(count, *x.shape[2:]), out)

    def signed(self, sign: int) -> Target:
        target = copy.copy(self)
        target.sign = np.asarray(sign, self.dtype)
        return target

    def one_observation(self) -> Target:
        """For a mean of independent scores, the target of a single score."""
        one = copy.copy(self)
        one.space = self.space.with_copies(self.space.copies[1:])
        one.statistic = self.statistic.score
        one.width = self.width // self.space.copies[0]
        one._fit_to_device()
        return one


def check_width(target: Target) -> None:
    if target.width > MAX_WIDTH:
        raise TooWide(f"the sampler moves at most {MAX_WIDTH:,} numbers; got {target.width:,}")


def check_untraced(*values: Any) -> None:
    if is_traced(*values):
        raise ValueError(
            "this function returns a checked Estimate, so it cannot run under jit, vmap or grad. "
            "Use tilted_log_tail or tilted_log_miss there"
        )


def has_slope(fn: Callable[..., Any], point: jax.ShapeDtypeStruct) -> bool:
    """Whether autodiff can enter a function of a point, and finds more than a constant zero."""
    try:
        jaxpr = jax.make_jaxpr(lambda z, one: jax.vjp(fn, z)[1](one))(
            point, jax.eval_shape(fn, point)
        ).jaxpr
    except (TypeError, ValueError, NotImplementedError):
        return False
    reached = {jaxpr.invars[1]}
    for equation in jaxpr.eqns:
        if any(v in reached for v in equation.invars if not hasattr(v, "val")):
            reached.update(equation.outvars)
    return any(v in reached for v in jaxpr.outvars if not hasattr(v, "val"))


def nan_as_event(value: jax.Array) -> jax.Array:
    """A NaN may stand for any value, so it counts as the highest. Its weight is checked later."""
    return jnp.where(jnp.isnan(value), jnp.inf, value)


@jax.jit
def _decode(space: Space, z: jax.Array) -> Any:
    return space.decode(z)


def _apply(statistic: Statistic, x: Any, n: Any = None) -> Any:
    return statistic(x) if n is None else statistic(x, n)
