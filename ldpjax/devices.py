"""Where compiled code runs, how many rows it takes at once, and how precisely it multiplies.

One program serves a CPU, a GPU and a TPU, and only its batches differ. A CPU is fastest when a
batch stays in its cache. An accelerator pays microseconds to start each operation, so it is fastest
on the largest batch that fits in its memory.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Tree = TypeVar("Tree")

_SHARE = 1 / 8
"""The part of a device's memory for one batch. Its gradient and the user's data need room too."""
_MOST_VALUES = 2**24
"""Reading this many numbers takes far longer than starting an operation, so more gain nothing."""
_ASSUMED_MEMORY = 2**32
"""For an accelerator whose allocator reports no limit."""


def local() -> list[Any]:
    """The devices that share the work: JAX's default device if one is set, or else all of them."""
    chosen = jax.default_device.value
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)


def memory() -> int | None:
    """The bytes that JAX may use on each accelerator; None on a CPU."""
    device = local()[0]
    if device.platform == "cpu":
        return None
    return (device.memory_stats() or {}).get("bytes_limit") or _ASSUMED_MEMORY


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Trace matrix products and convolutions with all of float32's digits. Also a decorator.

    By default a GPU rounds their inputs to 11 bits and a TPU to 8, which erases a feature of
    1000 ± 1. A layer that names its own ``precision`` keeps it.
    """
    with jax.default_matmul_precision("highest"):
        yield


def shard(batch: Tree) -> Tree:
    """Inside ``jit``, split the first axis of every leaf over the devices.

    The compiler carries the split through whatever is computed from the batch, so the same code
    serves one device and many. A leaf whose length the devices do not divide stays whole. Inside
    ``jax.set_mesh`` the devices are the mesh's, along the axes that are left to the compiler.
    """
    mesh: Any = jax.sharding.get_abstract_mesh()
    if mesh.empty:
        mesh = Mesh(np.array(local()), ("batch",))
    parts = math.prod(mesh.shape[axis] for axis in mesh.auto_axes)
    if parts == 1:
        return batch
    sharding = NamedSharding(mesh, PartitionSpec(mesh.auto_axes))

    def place(leaf: jax.Array) -> jax.Array:
        if leaf.ndim == 0 or leaf.shape[0] % parts:
            return leaf
        return jax.lax.with_sharding_constraint(leaf, sharding)

    return jax.tree.map(place, batch)


def whole(array: jax.Array) -> jax.Array:
    """An array that may be indexed and reshaped freely, even if explicit mesh axes had split it."""
    mesh = jax.typeof(array).sharding.mesh
    if not mesh.explicit_axes:
        return array
    return jax.sharding.reshard(array, NamedSharding(mesh, PartitionSpec()))


def is_usable(array: jax.Array) -> bool:
    """Whether an array can meet a batch that :func:`shard` has placed.

    JAX refuses to move an array that is committed to its devices. One on the caller's mesh can
    stay, if the compiler is free to rearrange it, and so can one on the only device in use.
    """
    if isinstance(array, jax.core.Tracer) or not array.committed:
        return True
    if jax.sharding.get_abstract_mesh().empty:
        return not isinstance(array.sharding, NamedSharding) and local() == [array.device]
    mesh = jax.sharding.get_mesh()
    return getattr(array.sharding, "mesh", None) == mesh and not mesh.explicit_axes


def uncommitted(tree: Tree) -> Tree:
    """The same pytree, with a free copy of each array that is committed to the wrong devices."""

    def free(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array) or is_usable(leaf):
            return leaf
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            words = free(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(words, impl=jax.random.key_impl(leaf))
        return jnp.asarray(np.asarray(leaf))

    return jax.tree.map(free, tree)


@jax.jit
@full_precision()
def each_row(fn: Any, rows: jax.Array) -> Any:
    """A callable pytree of one row, on each row of a batch."""
    return jax.vmap(fn)(shard(rows))


def power_of_two_below(value: float) -> int:
    """The greatest power of two that is not above the value, and at least 1."""
    return 1 << max(int(value).bit_length() - 1, 0)


def _bytes_made(jaxpr: Any) -> int:
    """The size of all the arrays that a traced program makes, as if it freed none."""
    total = 0
    for equation in jaxpr.eqns:
        inner = [p for p in jax.tree.leaves(equation.params) if hasattr(p, "eqns")]
        arrays = [v.aval for v in equation.outvars if hasattr(v.aval, "dtype")]
        total += sum(map(_bytes_made, inner)) + sum(a.size * a.dtype.itemsize for a in arrays)
    return total


def batch_size(fn: Any, row: jax.ShapeDtypeStruct, cached: int) -> int:
    """How many rows one device should take through ``fn`` at once: a power of two.

    Args:
        fn: A callable pytree. Its intermediate values count, so a wide network gets fewer rows.
        row: The shape and dtype of one row.
        cached: The power of two that suits a CPU's cache, which is also the least answer.
    """
    if (available := memory()) is None:
        return cached
    most = power_of_two_below(_MOST_VALUES / math.prod(row.shape))
    rows = jax.ShapeDtypeStruct((most, *row.shape), row.dtype)
    needed = rows.size * rows.dtype.itemsize + _bytes_made(each_row.trace(fn, rows).jaxpr)
    return max(cached, power_of_two_below(most * min(1, _SHARE * available / needed)))
