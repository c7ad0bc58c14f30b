"""Spreading a batch axis over the visible devices."""

from __future__ import annotations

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
