"""A statistic and a model, as one function of a point, and the batches in which it is evaluated."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from ldpjax.devices import batch_size, full_precision, power_of_two_below, shard, uncommitted
from ldpjax.models import MeanOf, Model, pure
from ldpjax.models.pytree import Pytree
from ldpjax.models.variates import computed_once
from ldpjax.sampling.noise import Stream
from ldpjax.sampling.spaces import Space, space_of

Statistic = Callable[..., Any]

MAX_WIDTH = 2**17
"""The most numbers in one draw that chains will move."""


class TooWide(ValueError):
    """The model's draws are too large for chains."""


def _rows(values: int, width: int, least: int) -> int:
    """The draws that hold about that many values: a power of two, from ``least`` to 4096."""
    return min(max(power_of_two_below(values / width), least), 4096)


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
        chunk: The draws evaluated at once, in whole blocks. It alone follows the device.
    """

    static = ("width", "dtype", "chunk")

    @full_precision()
    def __init__(
        self, statistic: Statistic, model: Model, *, n: int | None = None, chains: bool = True
    ) -> None:
        self.space: Space = uncommitted(space_of(model, chains=chains))
        if not self.space.size:
            raise ValueError("the model's draws are empty")
        draw = jax.eval_shape(_decode, self.space, _point(self.space))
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
        self.sign = np.ones((), self.dtype)
        self._fit_to_device()

    def _fit_to_device(self) -> None:
        self.chunk = self.block  # A pytree needs all its fields before it can be traced.
        self.chunk = batch_size(self, _point(self.space), self.block)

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
        one._fit_to_device()
        return one

    @property
    def batch(self) -> int:
        """The particles that move together. It shapes the estimate, so no device changes it."""
        return _rows(2**18, self.width, 256)

    @property
    def block(self) -> int:
        """The draws that share a block of a stream. One block fits in a CPU's cache."""
        return _rows(2**14, self.width, 8)

    def streams(self, stream: Stream, step: Any, draws: int, blocks: int = 1) -> Stream:
        """The blocks for one step of that many draws, when the stream divides into ``blocks``."""
        together = max(1, draws // self.block)
        return stream.at(step * together + jnp.arange(together), blocks)


def check_width(target: Target) -> None:
    if target.width > MAX_WIDTH:
        raise TooWide(f"chains move at most {MAX_WIDTH:,} numbers a draw; got {target.width:,}")


def _point(space: Space) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((space.size,), space.dtype)


def _decode(space: Space, z: jax.Array) -> Any:
    return space.decode(z)


def _apply(statistic: Statistic, x: Any, n: Any = None) -> Any:
    return statistic(x) if n is None else statistic(x, n)


@full_precision()
def in_chunks(target: Target, fn: Callable[..., Any], stream: Stream, batch: Any) -> Any:
    """``fn(stream, part)`` over a batch's first axis, a chunk at a time and across all devices."""
    count = len(jax.tree.leaves(batch)[0])
    steps, blocks = max(1, count // target.chunk), max(1, count // target.block)

    def one(step: Any, part: Any) -> Any:
        return fn(target.streams(stream, step, count // steps, blocks), shard(part))

    if steps == 1:
        return shard(one(0, batch))
    parts = jnp.arange(steps), jax.tree.map(lambda x: x.reshape(steps, -1, *x.shape[1:]), batch)
    out = jax.lax.map(lambda x: one(*x), parts)
    return jax.tree.map(lambda x: x.reshape(count, *x.shape[2:]), out)
