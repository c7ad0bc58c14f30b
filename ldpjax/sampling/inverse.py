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

from ldpjax.results import Status
from ldpjax.sampling.estimate import Found, Survey, estimate
from ldpjax.sampling.laws import Spread
from ldpjax.sampling.search import can_search
from ldpjax.sampling.staging import loop, namespace, planned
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


def quantile(parts: Sequence[Weighted]) -> Callable[[Any], tuple[Any, Any]]:
    """The function from a log level to the highest value whose tail reaches it, and that tail."""
    flat = pooled([part._replace(z=None) for part in parts])
    xp = namespace(flat)
    keys = xp.where(flat.log_weight > -np.inf, -flat.value, np.inf)
    order = xp.argsort(keys, stable=False)
    running = np.logaddexp.accumulate if xp is np else jax.lax.cumlogsumexp
    log_tails = running(flat.log_weight[order])

    def at(log_level: Any) -> tuple[Any, Any]:
        index = xp.minimum(xp.sum(log_tails < log_level), xp.sum(keys < np.inf) - 1)
        return -keys[order[index]], log_tails[xp.sum(keys <= keys[order[index]]) - 1]

    return at


def _curve(found: Found) -> Callable[[Any], tuple[Any, Any]]:
    return quantile([*found.parts, *([found.below] if found.below else [])])


@planned
def around(found: Found, log_alpha: Any) -> tuple[Any, Any]:
    """The values whose tails are half a nat above the level, and at it."""
    at = _curve(found)
    return at(log_alpha + 0.5)[0], at(log_alpha)[0]


def _deviate(log_p: Any) -> Any:
    """The normal deviate with that upper tail, to 3e-3 (Abramowitz and Stegun, 26.2.22).

    It rises at any depth, and past the median too, which is all that an extrapolation needs.
    """
    xp = namespace(log_p)
    t = xp.sqrt(-2 * xp.minimum(log_p, -1e-6))
    return t - (2.30753 + 0.27061 * t) / (1 + 0.99229 * t + 0.04481 * t**2)


def _first(values: Any, log_alpha: Any, searched: bool) -> Bracket:
    xp = namespace(values, log_alpha)
    spread = Spread.of(ordered := xp.sort(values))
    rank = xp.exp(log_alpha + _SHORT) * len(values)
    counted = ordered[xp.maximum(len(values) - 1 - rank.astype(int), 0)]
    far = xp.maximum(counted, spread.center + spread.scale * _deviate(log_alpha + _SHORT))
    # With no search, a ladder that stops at the level's depth finds the cut in one climb.
    cut = xp.where(rank > 16, counted, far if searched else np.inf).astype(values.dtype)
    return Bracket(cut, ordered[0], xp.full_like(cut, np.inf), xp.int32(0), xp.array(False))


def _narrowed(old: Bracket, found: Found, log_alpha: Any) -> Bracket:
    xp, at = namespace(found), _curve(found)
    goal = xp.minimum(log_alpha + _SHORT, 0)
    log_p = xp.where(found.status == Status.NO_EVENTS, -np.inf, found.total.log_p)
    # On a lattice, the level's own value is as near as a cut can come.
    (value, log_tail), top = at(log_alpha), at(np.inf)[1]
    least = xp.stack([_least(part) for part in found.parts]).min()
    enough = log_p >= xp.minimum(log_alpha + _SHORT / 2 * (value > least), log_alpha / 2)
    low, high = xp.where(enough, old.cut, old.low), xp.where(enough, old.high, old.cut)
    level = xp.clip(goal, xp.where(enough, log_p - 4, -np.inf), top)
    (a, _), (b, other) = at(level), at(xp.where(level + 2 < top, level + 2, level - 2))
    cut = a + (b - a) / (_deviate(other) - _deviate(level)) * (_deviate(goal) - _deviate(level))
    cut = xp.where(level == goal, a, cut)
    cut = xp.where(enough & (cut <= least), value, cut)
    close = enough & (log_p < log_tail + WINDOW - 0.5)
    done = close | (found.status == Status.NOT_FINITE) | (old.steps >= _STEPS)
    cut = xp.where((cut > low) & (cut < high), cut, low / 2 + high / 2)
    done |= ~xp.isfinite(cut)
    cut = xp.where(done, old.cut, cut).astype(old.cut.dtype)
    return Bracket(cut, low, high, old.steps + 1, done)


def _least(part: Weighted) -> Any:
    return part.value.min(initial=np.inf, where=part.log_weight > -np.inf)


@planned
def locate(target: Target, plain: Survey, goal: Goal, log_alpha: Any) -> tuple[Any, Found]:
    """A cut a little short of the level α, and the estimate there, unless none can be found."""
    goal = goal._replace(depth=log_alpha - WINDOW)

    def step(state: tuple[Bracket, Any]) -> tuple[Bracket, Found]:
        found = estimate(target, plain, goal._replace(cut=state[0].cut))
        return _narrowed(state[0], found, log_alpha), found

    first, blank = _first(plain.values, log_alpha, can_search(target)), None
    if is_traced(first):
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, (first, None))[1])
    last, found = loop(lambda state: ~state[0].done, step, (first, blank))
    return last.cut, found  # type: ignore[return-value]
