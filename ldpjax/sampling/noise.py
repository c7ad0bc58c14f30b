"""Random numbers for compiled loops, from the state of XLA's bit generator.

A key is turned into states once. Each draw then returns the next state, so a loop splits no keys.
On a CPU that compiles in half the time of ``jax.random``, and runs nearly twice as fast.
"""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.models import variates
from ldpjax.sampling.staging import fetched, namespace

State = Any
_OFFSET = 0x9E3779B9
"""JAX counts a key's own numbers from 0, so ours start from some other, far number."""


def state_of(key: Any, purpose: int = 0) -> State:
    """The generator's state for one part of the work: two words of key, and two of counter."""
    words = fetched(jax.random.key_data(variates.one_key(key)))
    counter = np.array([0, 0, 1, 1], np.uint32) * np.uint32(_OFFSET * (purpose + 1) % 2**32)
    return namespace(words).pad(words, (0, 4 - len(words))) ^ counter


def bits(state: State, shape: tuple[int, ...]) -> tuple[State, jax.Array]:
    """The next state, and 32 random bits for each element."""
    generate = functools.partial(
        jax.lax.rng_bit_generator,
        shape=shape,
        dtype=jnp.uint32,
        algorithm=jax.lax.RandomAlgorithm.RNG_THREE_FRY,
    )
    # Left to itself, a vmap would use the first of its states for all.
    state, words = jax.custom_batching.sequential_vmap(generate)(state)
    return state, variates.computed_once(words, (state != 0).any())


def uniform(words: jax.Array, dtype: Any) -> jax.Array:
    """Numbers in (0, 1), finest near 0."""
    return jnp.minimum(variates.unit(words, dtype), 1 - jnp.finfo(dtype).epsneg)


def keys(words: jax.Array) -> jax.Array:
    """JAX keys for other libraries' samplers, from a last axis of two words."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")
