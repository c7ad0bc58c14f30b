"""A statistic and a model, as one function of a point, and the batches in which it is evaluated."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from ldpjax.devices import shard
from ldpjax.models import MeanOf, Model, pure
from ldpjax.models.pytree import Pytree
from ldpjax.sampling.noise import Stream, computed_once
from ldpjax.sampling.spaces import Space, space_of

Statistic = Callable[..., Any]

MAX_WIDTH = 2**17
"""The most numbers in one draw that chains will move."""


class TooWide(ValueError):
    """The model's draws are too large for chains."""


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _power_of_two(value: float, low: int, high: int) -> int:
    return 2 ** int(math.log2(min(max(value, low), high)))


def _at_size(statistic: Statistic, draw: Any, n: int) -> Statistic:
    """x ↦ statistic(x, n). Where n is only a number in a formula, one program serves every n."""
    try:
        size = jax.ShapeDtypeStruct((), jnp.result_type(float), weak_type=True)
        return Partial(_apply, pure(statistic, draw, size), n=float(n))
    except (TypeError, ValueError, LookupError, AssertionError, AttributeError):
        return pure(lambda x: statistic(x, n), draw)


class Target(Pytree):
    """z ↦ sign · T(x(z)), so that the event of interest is always an upper tail.

    Given n, the statistic is ``statistic(x, n)``.

    Attributes:
        width: The numbers in one draw, which sets the size of a batch.
        dtype: That of the values.
    """

    static = ("width", "dtype")

    def __init__(
        self, statistic: Statistic, model: Model, *, n: int | None = None, chains: bool = True
    ) -> None:
        self.space: Space = space_of(model, chains=chains)
        if not self.space.size:
            raise ValueError("the model's draws are empty")
        draw = jax.eval_shape(_decode, self.space, _point(self.space))
        plain = n is None or isinstance(statistic, MeanOf)
        self.statistic: Any = pure(statistic, draw) if plain else _at_size(statistic, draw, n or 1)
        self.width = max(self.space.size, sum(leaf.size for leaf in jax.tree.leaves(draw)))
        value = jax.eval_shape(_apply, self.statistic, draw)
        if getattr(value, "size", None) != 1 or value.dtype.kind == "c":
            raise ValueError(f"a statistic must give one real number for one draw; got {value}")
        self.dtype = jnp.result_type(value.dtype, self.space.dtype, jnp.float32)
        self.sign = np.ones((), self.dtype)

    @property
    def is_mean(self) -> bool:
        """Whether the statistic is a mean of independent scores."""
        return isinstance(self.statistic, MeanOf) and bool(self.space.copies)

    def __call__(self, z: jax.Array) -> jax.Array:
        return self.sign * self.statistic(self.data(z)).reshape(()).astype(self.dtype)

    def data(self, z: jax.Array) -> Any:
        """The draw at a point."""
        return computed_once(self.space.decode(z), self.sign != 0)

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
        return one

    @property
    def batch(self) -> int:
        """The particles that move together."""
        return _power_of_two(2**18 / self.width, 256, 4096) * (1 if on_cpu() else 16)

    @property
    def chunk(self) -> int:
        """The draws evaluated at once: few enough for a CPU's cache, or a device's memory."""
        if on_cpu():
            return _power_of_two(2**14 / self.width, 8, 4096)
        return _power_of_two(2**24 / self.width, 8, 2**20)


def check_width(target: Target) -> None:
    if target.width > MAX_WIDTH:
        raise TooWide(f"chains move at most {MAX_WIDTH:,} numbers a draw; got {target.width:,}")


def _point(space: Space) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((space.size,), space.dtype)


def _decode(space: Space, z: jax.Array) -> Any:
    return space.decode(z)


def _apply(statistic: Statistic, x: Any, n: Any = None) -> Any:
    return statistic(x) if n is None else statistic(x, n)


def in_chunks(target: Target, fn: Callable[..., Any], stream: Stream, batch: Any) -> Any:
    """``fn(stream, part)`` over a batch's first axis, a chunk at a time and across all devices."""
    count = len(jax.tree.leaves(batch)[0])
    steps = max(1, count // target.chunk)
    if steps == 1:
        return shard(fn(stream, shard(batch)))
    parts = jnp.arange(steps), jax.tree.map(lambda x: x.reshape(steps, -1, *x.shape[1:]), batch)
    out = jax.lax.map(lambda x: fn(stream.at(x[0], steps), shard(x[1])), parts)
    return jax.tree.map(lambda x: x.reshape(count, *x.shape[2:]), out)
