"""Rare switches, and the strata in which they are flipped.

A switch that draws almost never flip can hide a way to the event: an impulse, a narrow window, an
AND of pixels. No gradient leads there. So the space is cut into strata by how many of one
operation's rare switches are flipped, and a ladder climbs their branch distance into each.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.sampling.spaces import Pixels
from ldpjax.sampling.staging import compiled, namespace
from ldpjax.sampling.switches import Seen, Switch
from ldpjax.sampling.target import Target, per_program
from ldpjax.sampling.weighted import finite

_RARE = 1 / 512
"""A ladder's thousands of moves find by themselves a switch that flips more often than this."""
_OFTEN = 0.25
"""A sample of the event shows the far side of a jump or a gate if this share of it lies there."""
_KINDS = ("gates", "kinks", "steep", "gaps", "equal", "hard")
COMMON = 0.05
"""Where this share of draws flips one rare switch or another, the switches are only noise."""


class Rare(NamedTuple):
    """For each element of a switch: whether it is rare, its usual state, its distance's spread.

    ``free`` marks those that plain draws flip freely.
    """

    rare: Any
    usual: Any
    spread: Any
    free: Any

    def free_of(self, layout: SwitchLayout, kind: str) -> Any:
        """The free switches of one kind."""
        return self.free & (layout.kind == kind)

    def flipped(self, states: jax.Array) -> jax.Array:
        """Whether each row of states flips a rare switch."""
        return ((states != self.usual) & self.rare).any(axis=-1)


class Stratum(NamedTuple):
    """Draws that flip at least ``flips`` of the ``counted`` switches, and none of the ``barred``.

    Where one more flip is rare in its turn it is left to the next stratum, unless this is the
    ``last``. With ``flips`` at −1 nothing is counted.
    """

    switches: Rare
    counted: jax.Array
    barred: jax.Array
    flips: jax.Array
    last: Any = False

    def place(self, seen: Seen) -> tuple[jax.Array, jax.Array]:
        """The switches flipped, or −1 if one is barred; and minus the distance to the next flip."""
        state, distance = flattened(seen)
        flipped = state != self.switches.usual
        margin = -distance / self.switches.spread
        nearest = jnp.max(margin, initial=-jnp.inf, where=self.counted & ~flipped & (margin <= 0))
        count = jnp.sum(flipped & self.counted, dtype=jnp.int32)
        return jnp.where((flipped & self.barred).any(), -1, count), nearest


def flattened(seen: Seen) -> Switch:
    """Every element of every switch, along one axis."""
    parts = [
        Switch(jnp.zeros(0, bool), jnp.zeros(0, jnp.float32)),
        *(x for kind in _KINDS for x in getattr(seen, kind)),
    ]
    state, distance = (jnp.concatenate([x.ravel() for x in xs]) for xs in zip(*parts, strict=True))
    return Switch(state, jax.lax.stop_gradient(distance).astype(jnp.float32))


class SwitchLayout(NamedTuple):
    """For each element, its operation's number and its kind, as a field of ``Seen``.

    Gates and kinks are numbered below ``base``, and jumps above it, each in the program's order.
    """

    operation: Any
    kind: Any
    base: int

    @property
    def hard(self) -> Any:
        return self.operation > self.base


@per_program
def layout_of(target: Target) -> SwitchLayout:
    seen = target.switches
    kinds = [(kind, x.state.size) for kind in _KINDS for x in getattr(seen, kind)]
    operation = np.repeat(np.arange(len(kinds)), [size for _, size in kinds])
    kind, base = np.array([kind for kind, _ in kinds], str)[operation], len(seen.gates + seen.kinks)
    return SwitchLayout(operation + (operation >= base), kind, base)


def observe(target: Target, z: jax.Array) -> tuple[jax.Array, Switch]:
    """T and the switches, at a batch of points."""

    def one(z: jax.Array) -> tuple[jax.Array, Switch]:
        value, seen = target.watched(z)
        return value, flattened(seen)

    return target.each(one, z)


@compiled
def states_at(target: Target, z: jax.Array) -> jax.Array:
    """The switches' states at points of any shape, one row for each point."""
    return observe(target, z.reshape(-1, target.space.size))[1].state


def _share(flags: Any, weights: Any) -> Any:
    """In each column, the weight of the rows that are flagged."""
    return (flags * weights[:, None]).sum(axis=0)


def _by_operation(layout: SwitchLayout, flipped: Any) -> Any:
    """For each element in each row, whether any element of its operation is flipped."""
    numbers, column = np.unique(layout.operation, return_inverse=True)
    return (flipped @ (layout.operation[:, None] == numbers).astype(np.float32) > 0)[:, column]


def rare_switches(target: Target, z: Any) -> Rare:
    """From plain draws."""
    if len(layout_of(target).operation):
        return _rare_switches(target, z)
    none = np.zeros(0, bool)
    return Rare(none, none, np.zeros(0, np.float32), none)


@compiled
def _rare_switches(target: Target, z: jax.Array) -> Rare:
    layout, drawn = layout_of(target), observe(target, z)[1]
    share = drawn.state.mean(axis=0)
    usual = share > 0.5
    rare = jnp.abs(share - usual) <= _RARE
    rare, free = rare & (layout.kind != "gates"), ~rare
    if not isinstance(target.space, Pixels):
        # Continuous operands are never equal, and discrete ones repeat their values.
        rare &= (layout.kind != "equal") | (drawn.distance[1:] == drawn.distance[:-1]).any(axis=0)
    spread = finite(finite(drawn.distance).std(axis=0))
    # A sigmoid is a step if the noise spans its rise. A gap is a window if draws pass close by it.
    rare &= (layout.kind != "steep") | (spread > 3)
    rare &= (layout.kind != "gaps") | (drawn.distance.min(axis=0) < 0.1 * spread)
    rare &= _by_operation(layout, (drawn.state != usual) & rare).mean(axis=0) < COMMON
    return Rare(rare, usual, jnp.where(spread > 0, spread, 1), free)


def still_rare(target: Target, switches: Rare, states: jax.Array, kept: jax.Array) -> Rare:
    """Less the switches that the kept points, a sample of the event, flip anyway.

    Gradients lead on into a layer of kinks that a few points cross. Past a jump only numbers do.
    """
    layout, flipped = layout_of(target), (states != switches.usual) & switches.rare
    crossed = _share(_by_operation(layout, flipped), kept) / kept.sum() > 4 * _RARE
    jumped = _share(flipped, kept) / kept.sum() > _OFTEN
    return switches._replace(rare=switches.rare & ~(layout.hard & jumped | ~layout.hard & crossed))


def is_locked(target: Target, switches: Rare, states: Any, weights: Any) -> Any:
    """Whether a kink that plain draws cross freely keeps one state throughout a weighted sample."""
    share = _share(states, weights)
    free = switches.free_of(layout_of(target), "kinks")
    return (free & ((share < _RARE / 4) | (share > 1 - _RARE / 4))).any()


def with_shut_gates(target: Target, switches: Rare, states: Any, weights: Any) -> Rare:
    """Add the common gates that a ladder held mostly in one state. It saw little of the other."""
    xp, share = namespace(states), _share(states, weights)
    shut = switches.free_of(layout_of(target), "gates") & weights.any()
    shut &= xp.minimum(share, 1 - share) < _OFTEN
    return switches._replace(
        rare=switches.rare | shut, usual=xp.where(shut, share > 0.5, switches.usual)
    )
