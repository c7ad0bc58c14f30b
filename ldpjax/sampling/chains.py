"""Markov chains at a set of fixed tilts, and their diagnostics."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from ldpjax.devices import full_precision
from ldpjax.sampling import kernels, noise
from ldpjax.sampling.laws import Law
from ldpjax.sampling.target import Target

_CHAINS = 16


@jax.jit(static_argnums=3)
@full_precision()
def at_tilts(
    state: noise.State, target: Target, tilts: jax.Array, steps: int
) -> tuple[noise.State, jax.Array, jax.Array]:
    """A group of chains for each tilt, after a warm-up that tunes their moves.

    Returns the next state, values of shape (tilts, chains, steps), and each tilt's acceptance rate.
    """
    warm_up, evaluate = steps // 2, kernels.Evaluator(target)
    state, z = target.space.draw(state, len(tilts) * _CHAINS)
    first = target.each(evaluate, z)
    smooth = evaluate.smooth

    def move(carry: tuple[Any, ...], index: jax.Array) -> Any:
        state, old, sizes = carry
        kind = index % (1 if smooth else 2)
        # Easing the tilt in keeps the chains near equilibrium, where the tuning means something.
        eased = tilts * jnp.minimum(1, 2 * (index + 1) / warm_up).astype(tilts.dtype)
        own = kernels.Move(Law(jnp.repeat(eased, _CHAINS)), jnp.repeat(sizes[kind], _CHAINS))
        leaps = jnp.minimum(kernels.leaps_for(target, sizes[kind].min() / 2, smooth), 4)
        state, new, accepted = kernels.step(state, evaluate, old, own, leaps, kind == 1)
        accepted = accepted.reshape(-1, _CHAINS).mean(axis=1)
        ratio = kernels.tuned(target, sizes[kind], accepted, smooth) / sizes[kind]
        sizes = sizes.at[kind].multiply(jnp.where(index < warm_up, ratio**0.3, 1))
        return (state, new, sizes), (new.value, accepted)

    start: Any = state, first, jnp.ones((2, len(tilts)), tilts.dtype)
    (state, *_), (values, accepted) = jax.lax.scan(move, start, jnp.arange(warm_up + steps))
    values = values[warm_up:].T.reshape(len(tilts), _CHAINS, steps)
    return state, values, accepted[warm_up:].mean(axis=0)


@jax.jit
def diagnose(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """R-hat and the effective sample size of standardized values of shape (chains, steps)."""
    from blackjax import diagnostics

    return diagnostics.rhat(values), diagnostics.effective_sample_size(values)
