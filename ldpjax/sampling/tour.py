"""The ladders of one estimate, one after another: the base, and one for each stratum of a switch.

First come the strata of each jump, so that an AND precedes its operands. Then comes the base
ladder, in which no rare jump flips. It shows which kinks the event flips anyway, and the others get
their strata last. So do the gates that it held mostly in one state.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np

from ldpjax.results import Status
from ldpjax.sampling import noise, smc, strata
from ldpjax.sampling.importance import Importance, covers
from ldpjax.sampling.staging import compiled, loop, namespace, when
from ldpjax.sampling.strata import Rare, Stratum
from ldpjax.sampling.target import Target
from ldpjax.sampling.weighted import Goal, Weighted, normalized, total

_MAX_FLIPS = 6
"""The last stratum of an operation's rare switches holds this many flips, or more."""


class Tour(NamedTuple):
    """The ladders so far.

    Attributes:
        state: The generator's.
        operation, flips: The next stratum. Operations count down.
        switches: Those that are still rare.
        log_known: The log of the probability found so far, importance sampling's too.
        sum: The ladders' samples and bounds, added up.
        stratified: Whether any stratum but the base held events.
        methods: Whether tilts took part, and whether levels did.
    """

    state: noise.State
    operation: Any
    flips: Any
    switches: Rare
    log_known: Any
    sum: smc.Climbed
    stratified: Any
    methods: Any


def _before(layout: strata.SwitchLayout, switches: Rare, operation: Any) -> Any:
    """The next operation down that has rare switches, or the base; −1 after the last."""
    xp, numbers = namespace(switches, operation), np.append(layout.operation, layout.base)
    return xp.where(xp.append(switches.rare, True) & (numbers < operation), numbers, -1).max()


@compiled
def _merged(state: noise.State, old: Weighted, new: Weighted) -> tuple[noise.State, Weighted]:
    state, words = noise.bits(state, new.value.shape)
    return state, old.merged(new, noise.uniform(words, new.value.dtype))


def _next(target: Target, plain: Rare, goal: Goal, drawn: Importance | None, tour: Tour) -> Tour:
    xp, layout, switches, old = namespace(tour), strata.layout_of(target), tour.switches, tour.sum
    base = tour.operation == layout.base
    counted = switches.rare & (layout.operation == tour.operation)
    barred = switches.rare & (layout.operation > tour.operation)
    flips = xp.where(base, -1, tour.flips).astype(xp.int32)
    # Past a kink gradients lead on, so its first stratum holds all its flips.
    last = (tour.operation <= layout.base) | (flips >= xp.minimum(counted.sum(), _MAX_FLIPS))
    left = goal._replace(budget=goal.budget - old.evaluations, log_known=tour.log_known)
    state, new = smc.climb(
        tour.state, target, Stratum(switches, counted, barred, flips, last), left
    )
    event, log_p = new.event, total(new.event).log_p

    def without_rare_kinks(given: tuple[Rare, Weighted]) -> tuple[Rare, Weighted]:
        switches, event = given
        states, kept = strata.states_at(target, event.z), event.log_weight.ravel() > -np.inf
        rare = strata.still_rare(target, switches, states, kept)
        rare = strata.with_shut_gates(target, rare, states, normalized(event.log_weight.ravel()))
        return rare, event.where(~rare.flipped(states).reshape(event.value.shape))

    if layout.base:
        kinked = base & ((switches.rare & ~layout.hard) | switches.free_of(layout, "gates")).any()
        switches, event = when(kinked, without_rare_kinks, (switches, event))
    if drawn:
        event = when(base, lambda event: event.where(~covers(drawn, event.z)), event)
    held = old.event.log_weight.max() > -np.inf
    state, event = when(held, lambda x: _merged(x[0], old.event, x[1]), (state, event))

    # T can be flat within a stratum. That is believed only if no other rare switch could lift it,
    # and in the base only if flips explain the events.
    flat = (new.status == Status.NO_EVENTS) & ~new.negligible
    others = (plain.rare & (layout.operation < tour.operation)).any()
    status = xp.where(flat & ~base & others, Status.NOT_MIXING, new.status)
    fine = (status == Status.OK) | ((status == Status.NO_EVENTS) & ~(flat & base))
    failed = (old.status != Status.OK) & (old.status != Status.NO_EVENTS)
    summed = new._replace(
        event=event,
        below=jax.tree.map(lambda a, b: xp.where(base, a, b), new.below, old.below),
        log_upper=xp.logaddexp(old.log_upper, new.log_upper),
        status=xp.where(failed | fine, old.status, status).astype(xp.int32),
        evaluations=old.evaluations + new.evaluations,
    )
    counts = (log_p > -np.inf) | (base & ~new.negligible)
    return Tour(
        state,
        xp.where(new.capped, tour.operation, _before(layout, switches, tour.operation)),
        xp.where(new.capped, tour.flips + 1, 1),
        switches,
        xp.logaddexp(tour.log_known, log_p),
        summed,
        tour.stratified | (~base & (log_p > -np.inf)),
        tour.methods | (counts & xp.stack([new.tilted, ~new.tilted])),
    )


def climb_all(
    state: noise.State,
    target: Target,
    switches: tuple[Rare, Rare],
    goal: Goal,
    drawn: Importance | None,
    needed: Any,
) -> Tour:
    """``switches`` are those that are rare in plain draws, and those that still need strata.

    After healthy importance sampling only jumps get ladders. ``goal.log_known`` is its estimate.
    """
    xp, layout = namespace(state, goal), strata.layout_of(target)
    nothing, first = smc.unclimbed(target, xp), _before(layout, switches[1], np.inf)
    nothing = nothing._replace(evaluations=drawn.evaluations) if drawn else nothing
    end, no = xp.where(drawn.healthy, layout.base, -1) if drawn else -1, xp.zeros(2, bool)
    start = Tour(state, first, xp.array(1), switches[1], goal.log_known, nothing, no[0], no)
    return loop(
        lambda tour: needed & (tour.operation > end),
        lambda tour: _next(target, switches[0], goal, drawn, tour),
        start,
    )
