"""A ladder as a table of rungs, and how a pilot's particles choose each from the last."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.results import Status
from ldpjax.sampling.laws import Law, Particles, Spread, next_level, next_tilt
from ldpjax.sampling.strata import COMMON, Stratum
from ldpjax.sampling.weighted import Goal

REPEATS = 3
"""Of the last rung, whose particles are the sample of the event."""
TILTS, LEVELS, PATIENT_LEVELS = range(3)
"""The kinds of ladder, in the order in which they are tried."""
_MAX_RUNGS, _MAX_TILTS = 1100, 200
_ARRIVED = 0.3
"""The share of particles in the event at which a ladder ends."""


class Rung(NamedTuple):
    """A law, and what its particles do.

    Attributes:
        size, block_size, moves: The sizes of the two kinds of move, and how many are made.
        anchor: The least value that the particles answer for.
        log_p: The pilot's estimate of the tail from there.
    """

    law: Law
    size: Any = 1.0
    block_size: Any = 1.0
    moves: Any = 0.0
    anchor: Any = -np.inf
    log_p: Any = 0.0


class Ladder(NamedTuple):
    """Rungs as the rows of a table. ``last`` is the first row with the final law.

    ``variance`` is that of one run, as the pilot foresees it, and ``cost`` the evaluations of one
    particle.
    """

    table: jax.Array
    last: Any
    status: Any
    kind: Any
    variance: Any
    cost: Any

    @classmethod
    def blank(cls, kind: jax.Array, dtype: Any) -> Ladder:
        first = _row(Rung(Law()), dtype)
        zero = jnp.zeros((), dtype)
        return cls(
            jnp.tile(first, (_MAX_RUNGS, 1)), jnp.int32(_MAX_RUNGS), jnp.int32(-1), kind, zero, zero
        )

    def __call__(self, k: Any) -> Rung:
        return jax.tree.unflatten(jax.tree.structure(Rung(Law())), list(self.table[k]))

    def is_negligible(self, stratum: Stratum, goal: Goal) -> jax.Array:
        """Whether the pilot went too deep to matter, or found that a switch cannot flip."""
        top = self(self.last)
        empty = (top.log_p < goal.log_negligible) | (top.law.least < stratum.flips)
        return (self.status == Status.NO_EVENTS) & empty


class Measured(NamedTuple):
    """A rung's log Z, its spread before the moves, and T's correlation across them."""

    log_z: jax.Array
    before: Spread
    memory: jax.Array


def _row(rung: Rung, dtype: Any) -> jax.Array:
    return jnp.stack([jnp.asarray(x, dtype) for x in jax.tree.leaves(rung)])


def _either(condition: Any, a: Law, b: Law) -> Law:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), a, b)


def extended(
    ladder: Ladder, k: Any, rung: Rung, p: Particles, seen: Measured, stratum: Stratum, goal: Goal
) -> Ladder:
    """Record rung k, and choose the next from its particles. The budget is that of one particle."""
    law, flips, growing = rung.law, stratum.flips, k < ladder.last
    # A stratum is entered first, by levels of the distance to one flip after another.
    guided = law.least < flips
    key = jnp.where(guided, jnp.where(p.flips > law.least, jnp.inf, p.nearest), p.value)
    ordered = jnp.sort(jnp.where(law.allows(p), key, -jnp.inf))
    spread, level = Spread.of(ordered), next_level(ordered, jnp.where(guided, jnp.inf, goal.cut))
    entered = guided & (ordered[len(ordered) // 2] == jnp.inf)
    inward = law._replace(least=law.least + entered, nearest=jnp.where(entered, -jnp.inf, level))

    arrived = ~guided & (ordered[-int(_ARRIVED * len(ordered))] >= goal.cut)
    fresh = growing & ~guided & ~arrived & (law.tilt == 0) & (law.floor == -jnp.inf)
    capped = fresh & ~stratum.last & (jnp.mean(p.flips > flips) < COMMON)
    law = law._replace(most=jnp.where(capped, flips, law.most))
    flat = True if p.gradient is None else fresh & ~p.gradient.any()
    kind = jnp.where(flat & ~guided & (ladder.kind == TILTS), LEVELS, ladder.kind)
    tilting, upward = ~guided & (kind == TILTS), law._replace(floor=level)
    if p.gradient is not None:
        upward = _either(tilting, next_tilt(law, p, spread, goal.cut), upward)

    anchor = jnp.where(law.tilt > 0, ordered[int(0.4 * len(ordered))], law.floor)
    anchor = jnp.where(growing, jnp.clip(anchor, rung.anchor, goal.cut), rung.anchor)
    log_p = jax.nn.logsumexp(-law.log(p), where=law.allows(p) & (p.value >= anchor))
    log_p += seen.log_z - np.log(len(ordered))
    # Under an infinite Z tilted particles drift as they move. Under a bent tilt they stall.
    drift = jnp.abs(spread.center - seen.before.center) / seen.before.scale
    drifted = (law.tilt > 0) & (drift > 0.5 + 8 / len(ordered) ** 0.5)
    earlier = ladder(jnp.maximum(k - 8, 0))
    stalled = (law.bend > 0) & (earlier.law.bend > 0) & (earlier.log_p - log_p < 2)
    unsound = tilting & (flat | drifted | stalled | (k >= _MAX_TILTS) | (ordered[-1] == jnp.inf))
    deep = (log_p < jnp.maximum(goal.depth, goal.log_negligible)) | (k + REPEATS + 1 >= _MAX_RUNGS)
    ends = {
        Status.BUDGET_EXHAUSTED: ladder.cost > goal.budget,
        Status.NO_EVENTS: deep | (jnp.isnan(level) & ~entered),
        Status.OK: arrived,
        Status.NOT_MIXING: unsound | (seen.memory > 0.9),
    }
    status = ladder.status
    for code, ended in ends.items():  # The last that applies stands.
        status = jnp.where(growing & ended, jnp.int32(code), status)
    last = jnp.where(growing & (status >= 0), k, ladder.last)

    own = rung._replace(law=law, anchor=anchor, log_p=log_p)
    chosen = own._replace(law=_either(k < last, _either(guided, inward, upward), law))
    rows = jnp.stack([_row(x, ladder.table.dtype) for x in (own, chosen)])
    table = jax.lax.dynamic_update_slice_in_dim(ladder.table, rows, k, 0)
    return ladder._replace(table=table, last=last, status=status, kind=kind)
