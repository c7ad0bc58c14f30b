"""One tail probability, from start to finish, under ``jit`` and ``vmap`` too.

1. Plain draws show the bulk of T, and which of its switches are rare.
2. The search finds the ways to the event, and importance sampling weighs them.
3. If its weights are unhealthy, or a rare switch is left, ladders take what it cannot.

The space is divided between the methods, so that each point is counted once. Strata take the points
that flip a rare switch. Importance sampling takes the rest if it is healthy, and otherwise the
region where its weights are bounded, which holds every way that the search found. If there is just
one, the ladder starts from it and takes everything.

Each stage is one compiled program. Outside a trace, a stage that is not needed is never compiled.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.devices import full_precision
from ldpjax.results import Status
from ldpjax.sampling import noise, smc, strata
from ldpjax.sampling.importance import Importance, sample_ways
from ldpjax.sampling.search import can_search, search
from ldpjax.sampling.strata import Rare, Stratum
from ldpjax.sampling.target import Target
from ldpjax.sampling.weighted import MAX_ERROR, Goal, Total, Weighted, finite, total
from ldpjax.theory.lmgf import is_traced

METHODS = ("importance sampling", "tilting", "splitting")
_MAX_FLIPS = 6
"""The last stratum of an operation's rare switches holds this many flips, or more."""
_MAX_INFINITE = 0.02
"""The share of an estimate that NaN, or an infinity too rare for plain draws, may carry."""


class Survey(NamedTuple):
    """Plain draws of T, its rare switches, and the state of the generator after them."""

    values: jax.Array
    switches: Rare
    state: noise.State


class Found(NamedTuple):
    """The estimate at one cut.

    Attributes:
        parts: Independent samples of the event, which add up to it.
        below: A ladder's values short of the cut, or None.
        whole: Whether ``below`` may answer lower cuts, as nothing but that ladder would be tried.
        total: The estimate.
        log_upper: A bound, for when the status is not OK.
        status: A value of ``Status``.
        methods: Whether each of ``METHODS`` took part.
        evaluations: Of the statistic.
    """

    parts: tuple[Weighted, ...]
    below: Any
    whole: Any
    total: Total
    log_upper: jax.Array
    status: jax.Array
    methods: jax.Array
    evaluations: jax.Array

    def without_points(self) -> Found:
        return self._replace(parts=tuple(part._replace(z=None) for part in self.parts))


class _Weighed(NamedTuple):
    """Importance sampling's result, and the switches that are still rare."""

    importance: Importance
    switches: Rare


@jax.jit
@full_precision()
def survey(state: noise.State, target: Target) -> Survey:
    state, z = target.space.draw(state, target.rows(2**19, 64))
    values, drawn = strata.observe(target, z)
    return Survey(values, strata.rare_switches(target, drawn), state)


def _verdict(
    plain: jax.Array, parts: tuple[Weighted, ...], cut: Any, status: Any
) -> tuple[Total, Any]:
    """The sum of the parts, and its status once the plain draws have been heard."""
    found = total(*parts)
    shares = (
        jnp.exp(x.where(x.value == jnp.inf).log_weight - found.log_p) / len(x.value) for x in parts
    )
    infinite = sum(share.sum() for share in shares) > _MAX_INFINITE
    undefined = jnp.isnan(plain).any() | (infinite & (plain.max() < jnp.inf))
    # The root of a count has a standard deviation of at most 1/2.
    least = jnp.maximum(jnp.sqrt(jnp.sum(plain >= cut)) - 2.5, 0) ** 2 / len(plain)
    wrong = (jnp.log(least) > found.log_p + 4 * found.error) | ~(found.error <= 1.5 * MAX_ERROR)
    status = jnp.where((status == Status.OK) & wrong, Status.NOT_MIXING, status)
    return found, jnp.where(undefined, Status.NOT_FINITE, status).astype(jnp.int32)


def _log_upper(*parts: Weighted) -> jax.Array:
    found = total(*parts)
    return jnp.where(found.log_p > -jnp.inf, found.log_p + 2 * found.error, -jnp.inf)


@jax.jit
@full_precision()
def by_importance(target: Target, plain: Survey, goal: Goal) -> tuple[Found, _Weighed, Any, Any]:
    """Also returns what ladders would need, the generator's state, and whether they are needed."""
    state, ways = search(plain.state, target, goal.cut)
    state, drawn = sample_ways(state, target, ways, goal)
    sample, switches, hard = drawn.sample, plain.switches, strata.layout_of(target).hard
    spent = (total(sample).error > goal.error) & (drawn.evaluations > goal.budget)
    status = jnp.where(spent, Status.BUDGET_EXHAUSTED, Status.OK)
    found, status = _verdict(plain.values, (sample,), goal.cut, status)
    healthy = drawn.healthy & (status != Status.NOT_MIXING) & (spent | (found.error <= goal.error))
    needed = ~healthy
    if hard.any():
        # The search has pushed every kink. Only a jump can hide a way from a healthy sample.
        states = strata.observe(target, sample.z[:, 0])[1].state
        rare = strata.still_rare(target, switches, states, sample.log_weight[:, 0] > -jnp.inf).rare
        switches = switches._replace(rare=jnp.where(healthy, rare & hard, switches.rare))
        needed |= switches.rare.any()
    needed &= ~jnp.isnan(plain.values).any()
    bound, methods = jnp.where(healthy, _log_upper(sample), 0), jnp.arange(3) == 0
    alone = Found((sample,), None, False, found, bound, status, methods, drawn.evaluations)
    return alone, _Weighed(drawn._replace(healthy=healthy), switches), state, needed


class _Tour(NamedTuple):
    """The ladders, one after another, as ``operation`` counts down.

    First come the strata of each jump, so that an AND precedes its operands. Then comes the base
    ladder, in which no rare jump flips. It shows which kinks the event flips anyway, and the others
    get their strata last. With no search, so do the gates that it held in one state.
    """

    state: noise.State
    operation: jax.Array
    flips: jax.Array
    switches: Rare
    log_known: jax.Array
    sum: smc.Climbed
    stratified: jax.Array
    methods: jax.Array


def _before(layout: strata.Layout, switches: Rare, operation: Any) -> jax.Array:
    """The next operation down that has rare switches, or the base; −1 after the last."""
    numbers, wanted = np.append(layout.operation, layout.base), jnp.append(switches.rare, True)
    return jnp.max(jnp.asarray(numbers), initial=-1, where=wanted & (numbers < operation))


def _next_ladder(
    target: Target, plain: Rare, goal: Goal, weighed: _Weighed | None, tour: _Tour
) -> _Tour:
    layout, switches = strata.layout_of(target), tour.switches
    base = tour.operation == layout.base
    counted = switches.rare & (layout.operation == tour.operation)
    barred = switches.rare & (layout.operation > tour.operation)
    flips = jnp.where(base, -1, tour.flips)
    # Past a kink gradients lead on, so its first stratum holds all its flips.
    last = (tour.operation <= layout.base) | (flips >= jnp.minimum(counted.sum(), _MAX_FLIPS))
    stratum = Stratum(switches, counted, barred, flips, last)
    left = goal._replace(budget=goal.budget - tour.sum.evaluations, log_known=tour.log_known)
    design = weighed.importance.design * (base & ~barred.any()) if weighed else None
    state, new = smc.climb(tour.state, target, stratum, design, left)
    event, log_p = new.event, total(new.event).log_p

    def without_rare_kinks() -> tuple[Rare, Weighted]:
        states = strata.observe(target, event.z.reshape(-1, target.space.size))[1].state
        kept = event.log_weight.ravel() > -jnp.inf
        rare = strata.still_rare(target, switches, states, kept)
        rare = rare if weighed else strata.with_shut_gates(rare, states, kept)
        return rare, event.where(~rare.flipped(states).reshape(event.value.shape))

    if layout.base:
        kinked = base & ((switches.rare & ~layout.hard) | switches.common).any()
        switches, event = jax.lax.cond(kinked, without_rare_kinks, lambda: (switches, event))
    if weighed:
        drawn = weighed.importance
        event = event.where(~(base & drawn.covers(event.z)) | drawn.design.any())

    # T can be flat within a stratum. That is believed only if no other rare switch could lift it,
    # and in the base only if flips explain the events.
    stratified = tour.stratified | (~base & (log_p > -jnp.inf))
    flat = (new.status == Status.NO_EVENTS) & ~new.negligible
    others = (plain.rare & (layout.operation < tour.operation)).any()
    status = jnp.where(flat & ~base & others, Status.NOT_MIXING, new.status)
    fine = (status == Status.OK) | ((status == Status.NO_EVENTS) & ~(flat & base))
    status = jnp.where(fine, tour.sum.status, status)
    failed = (tour.sum.status != Status.OK) & (tour.sum.status != Status.NO_EVENTS)
    state, words = noise.bits(state, event.value.shape)
    summed = new._replace(
        event=tour.sum.event.merged(event, noise.uniform(words, target.dtype)),
        below=jax.tree.map(lambda a, b: jnp.where(base, a, b), new.below, tour.sum.below),
        log_upper=jnp.logaddexp(tour.sum.log_upper, new.log_upper),
        status=jnp.where(failed, tour.sum.status, status),
        evaluations=tour.sum.evaluations + new.evaluations,
    )
    return _Tour(
        state,
        jnp.where(new.capped, tour.operation, _before(layout, switches, tour.operation)),
        jnp.where(new.capped, tour.flips + 1, 1),
        switches,
        jnp.logaddexp(tour.log_known, log_p),
        summed,
        stratified,
        tour.methods
        | (((log_p > -jnp.inf) | (base & ~new.negligible)) & (jnp.arange(3) == 2 - new.tilted)),
    )


@jax.jit
@full_precision()
def _by_ladders(
    state: noise.State, target: Target, plain: Survey, goal: Goal, weighed: Any, needed: Any
) -> Found:
    layout, nothing = strata.layout_of(target), smc.unclimbed(target)
    switches, known, healthy = plain.switches, nothing.log_upper, jnp.array(False)
    if weighed:
        drawn, switches = weighed
        healthy = drawn.healthy
        bounded = drawn.sample.where(healthy | drawn.covers(drawn.sample.z))
        own = bounded.where(healthy | ~drawn.design.any())
        known, nothing = total(bounded).log_p, nothing._replace(evaluations=drawn.evaluations)
    first = _before(layout, switches, np.inf)
    start = _Tour(
        state, first, jnp.array(1), switches, known, nothing, healthy & False, jnp.zeros(3, bool)
    )
    # Under vmap, a loop runs only if some lane needs it, where a branch would always run.
    tour = jax.lax.while_loop(
        lambda tour: needed & (tour.operation > jnp.where(healthy, layout.base, -1)),
        lambda tour: _next_ladder(target, plain.switches, goal, weighed, tour),
        start,
    )
    climbed, methods = tour.sum, tour.methods
    parts: tuple[Weighted, ...] = (climbed.event,)
    bound = jnp.where(needed | healthy, climbed.log_upper, 0)
    if weighed:
        states = strata.observe(target, own.z[:, 0])[1].state
        parts += (own.where(~tour.switches.flipped(states)[:, None]),)
        bound = jnp.logaddexp(bound, _log_upper(parts[1]))
    explained = (climbed.status == Status.NO_EVENTS) & tour.stratified
    status = jnp.where(explained, Status.OK, climbed.status)
    found, status = _verdict(plain.values, parts, goal.cut, status)
    if weighed:
        methods = methods.at[0].set(total(parts[1]).log_p > found.log_p + jnp.log(goal.error))
        # The total must hold the bounded part. And by Markov's inequality, an unbiased estimate
        # is seldom a hundred times too high, however unhealthy.
        least = total(bounded)
        missed = least.log_p - 5 * least.error > found.log_p + 5 * finite(found.error)
        missed |= total(drawn.sample).log_p > found.log_p + jnp.log(100)
        status = jnp.where(
            (status == Status.NO_EVENTS) & (least.log_p > -jnp.inf), Status.NOT_MIXING, status
        )
        status = jnp.where((status == Status.OK) & missed, Status.NOT_MIXING, status)
        bound = jnp.maximum(bound, jnp.where(missed, _log_upper(drawn.sample), bound))
    # Each part reaches the error, or a share of it, and their sum comes within √2 of that.
    short = (status == Status.OK) & (found.error > 2**0.5 * goal.error)
    status = jnp.where(short, Status.BUDGET_EXHAUSTED, status)
    whole = ~tour.stratified & (weighed is None)
    return Found(parts, climbed.below, whole, found, bound, status, methods, climbed.evaluations)


def estimate(target: Target, plain: Survey, goal: Goal) -> Found:
    """P(sign·T ≥ cut)."""
    if not can_search(target):
        return _by_ladders(plain.state, target, plain, goal, None, np.True_)
    alone, weighed, state, needed = by_importance(target, plain, goal)
    if not is_traced(needed) and not needed:
        return alone
    return _by_ladders(state, target, plain, goal, weighed, needed)
