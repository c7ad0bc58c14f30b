"""Spreading a batch axis over the visible devices."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Tree = TypeVar("Tree")


def shard(batch: Tree) -> Tree:
    """Inside ``jit``, split the first axis of every leaf over this process's devices.

    The compiler carries the split through whatever is computed from the batch, so the same code
    serves one device and many. A leaf whose length the devices do not divide stays whole.
    """
    devices = jax.local_devices()
    if len(devices) == 1:
        return batch
    sharding = NamedSharding(Mesh(np.array(devices), ("batch",)), PartitionSpec("batch"))

    def place(leaf: jax.Array) -> jax.Array:
        if leaf.ndim == 0 or leaf.shape[0] % len(devices):
            return leaf
        return jax.lax.with_sharding_constraint(leaf, sharding)

    return jax.tree.map(place, batch)


def per_device(fn: Callable[..., jax.Array], *batches: jax.Array) -> jax.Array:
    """Map ``fn`` over a first axis that has one entry for each device."""
    if len(batches[0]) == 1:  # A batch axis, even of length 1, takes scatters off their fast path.
        return fn(*(batch[0] for batch in batches))[None]
    return jax.vmap(fn)(*shard(batches))
