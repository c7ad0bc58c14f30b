"""The cut at which a tail has a given probability, under ``jit`` and ``vmap`` too.

Each estimate's weighted sample shows the tail for some way past its own cut. The next cut is read
from that, or extrapolated in the normal deviate, in which most tails are nearly straight.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.devices import full_precision
from ldpjax.results import Status
from ldpjax.sampling.estimate import Found, Survey, estimate
from ldpjax.sampling.laws import Spread
from ldpjax.sampling.search import can_search
from ldpjax.sampling.target import Target
from ldpjax.sampling.weighted import Goal, Weighted, pooled
from ldpjax.theory.lmgf import is_traced

WINDOW = 2.5
"""A sample answers for cuts up to this many nats less likely than its own. A way too unlikely to
matter at its own cut cannot matter much there."""
_SHORT = 1.0
"""The search aims this many nats short of the level, so that its last sample surrounds it."""
_STEPS = 12


class Bracket(NamedTuple):
    """The next cut, between one that was too low and one that was too high."""

    cut: Any
    low: Any
    high: Any
    steps: Any
    done: Any


def quantile(parts: Sequence[Weighted]) -> Callable[[Any], tuple[jax.Array, jax.Array]]:
    """The function from a log level to the highest value whose tail reaches it, and that tail."""
    flat = pooled([part._replace(z=None) for part in parts])
    keys = jnp.where(flat.log_weight > -jnp.inf, -flat.value, jnp.inf)
    keys, log_weight = jax.lax.sort((keys, flat.log_weight), num_keys=1, is_stable=False)
    log_tails = jax.lax.cumlogsumexp(log_weight)

    def at(log_level: Any) -> tuple[jax.Array, jax.Array]:
        index = jnp.minimum(jnp.sum(log_tails < log_level), jnp.sum(keys < jnp.inf) - 1)
        return -keys[index], log_tails[index]

    return at


def _curve(found: Found) -> Callable[[Any], tuple[jax.Array, jax.Array]]:
    return quantile([*found.parts, *([found.below] if found.below else [])])


@jax.jit
def around(found: Found, log_alpha: Any) -> jax.Array:
    """The values whose tails are half a nat above the level, and at it."""
    return jax.vmap(_curve(found))(log_alpha + jnp.array([0.5, 0.0]))[0]


def _deviate(log_p: Any) -> jax.Array:
    """Nearly the normal deviate with that upper tail, at any depth."""
    depth = -2 * jnp.minimum(log_p, -1e-6)
    return jnp.sqrt(depth) - (1.6 + jnp.log1p(depth) / 2) / jnp.sqrt(depth + 1.5) * 0.9


@jax.jit
def _first(values: jax.Array, log_alpha: Any, searched: Any) -> Bracket:
    spread = Spread.of(ordered := jnp.sort(values))
    rank = jnp.exp(log_alpha + _SHORT) * len(values)
    counted = ordered[jnp.maximum(len(values) - 1 - rank.astype(int), 0)]
    far = jnp.maximum(counted, spread.center + spread.scale * _deviate(log_alpha + _SHORT))
    # With no search, a ladder that stops at the level's depth finds the cut in one climb.
    cut = jnp.where(rank > 16, counted, jnp.where(searched, far, jnp.inf))
    return Bracket(cut, ordered[0], jnp.full_like(cut, jnp.inf), jnp.int32(0), jnp.array(False))


@jax.jit
@full_precision()
def _narrowed(old: Bracket, found: Found, log_alpha: Any) -> Bracket:
    at = _curve(found)
    goal, log_p = jnp.minimum(log_alpha + _SHORT, 0), found.total.log_p
    log_p = jnp.where(found.status == Status.NO_EVENTS, -jnp.inf, log_p)
    enough = log_p >= jnp.minimum(log_alpha + _SHORT / 2, log_alpha / 2)
    low, high = jnp.where(enough, old.cut, old.low), jnp.where(enough, old.high, old.cut)
    top = at(jnp.inf)[1]
    level = jnp.clip(goal, jnp.where(enough, log_p - 4, -jnp.inf), top)
    (a, _), (b, other) = at(level), at(jnp.where(level + 2 < top, level + 2, level - 2))
    cut = a + (b - a) / (_deviate(other) - _deviate(level)) * (_deviate(goal) - _deviate(level))
    cut = jnp.where(level == goal, a, cut)
    # On an atom the sample's quantile is the cut's own value, and no other cut does better.
    close = log_p < log_alpha + WINDOW - 0.5
    stuck = enough & (cut <= jnp.min(jnp.stack([_least(part) for part in found.parts])))
    done = enough & (close | stuck) | (found.status == Status.NOT_FINITE) | (old.steps >= _STEPS)
    cut = jnp.where((cut > low) & (cut < high), cut, low / 2 + high / 2)
    done |= ~jnp.isfinite(cut)
    return Bracket(
        jnp.where(done, old.cut, cut).astype(old.cut.dtype), low, high, old.steps + 1, done
    )


def _least(part: Weighted) -> jax.Array:
    return part.value.min(initial=jnp.inf, where=part.log_weight > -jnp.inf)


def locate(target: Target, plain: Survey, goal: Goal, log_alpha: Any) -> tuple[Any, Found]:
    """A cut a little short of the level α, and the estimate there, unless none can be found."""
    goal = goal._replace(depth=log_alpha - WINDOW)

    def step(state: tuple[Bracket, Any]) -> tuple[Bracket, Found]:
        found = estimate(target, plain, goal._replace(cut=state[0].cut))
        return _narrowed(state[0], found, log_alpha), found

    state: tuple[Bracket, Any] = _first(plain.values, log_alpha, np.bool_(can_search(target))), None
    if is_traced(state[0].cut):
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state)[1])
        state = jax.lax.while_loop(lambda state: ~state[0].done, step, (state[0], blank))
    else:
        while not state[0].done:
            state = step(state)
    return state[0].cut, state[1]
