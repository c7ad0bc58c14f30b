"""One tail probability, from start to finish, under ``jit`` and ``vmap`` too.

1. Plain draws show the bulk of T, and which of its switches are rare.
2. The search finds the ways to the event, and importance sampling weighs them.
3. If its weights are unhealthy, or a rare switch is left, ladders take what it cannot.

The space is divided between the methods, so that each point is counted once. Strata take the points
that flip a rare switch. Importance sampling takes the rest if it is healthy, and otherwise the
region where its weights are bounded, which holds every way that the search found.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ldpjax.results import Status
from ldpjax.sampling import noise, strata
from ldpjax.sampling.importance import Importance, sample_ways
from ldpjax.sampling.search import can_search, search
from ldpjax.sampling.staging import compiled, namespace, planned
from ldpjax.sampling.strata import Rare
from ldpjax.sampling.target import Target
from ldpjax.sampling.tour import climb_all
from ldpjax.sampling.weighted import MAX_ERROR, Goal, Total, Weighted, finite, normalized, total

METHODS = ("importance sampling", "tilting", "splitting")
_MAX_INFINITE = 0.02
"""The share of an estimate that NaN, or an infinity too rare for plain draws, may carry."""


class Survey(NamedTuple):
    """Plain draws of T, their points, and the state of the generator after them."""

    values: Any
    z: Any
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
    log_upper: Any
    status: Any
    methods: Any
    evaluations: Any

    def without_points(self) -> Found:
        return self._replace(parts=tuple(part._replace(z=None) for part in self.parts))


@compiled
def survey(state: noise.State, target: Target) -> Survey:
    state, z = target.space.draw(state, target.rows(2**19, 64))
    return Survey(target.each(target, z), z, state)


def _verdict(plain: Any, parts: tuple[Weighted, ...], cut: Any, status: Any) -> tuple[Total, Any]:
    """The sum of the parts, and its status once the plain draws have been heard."""
    xp, found = namespace(plain, parts), total(*parts)
    infinite = total(*(part.where(part.value == np.inf) for part in parts)).log_p - found.log_p
    undefined = xp.isnan(plain).any() | (
        (xp.exp(infinite) > _MAX_INFINITE) & (plain.max() < np.inf)
    )
    # The root of a count has a standard deviation of at most 1/2.
    least = xp.maximum(xp.sqrt(xp.sum(plain >= cut)) - 2.5, 0) ** 2 / len(plain)
    wrong = (xp.log(least) > found.log_p + 4 * found.error) | ~(found.error <= 1.5 * MAX_ERROR)
    status = xp.where((status == Status.OK) & wrong, Status.NOT_MIXING, status)
    return found, xp.where(undefined, Status.NOT_FINITE, status).astype(xp.int32)


def _log_upper(part: Weighted) -> Any:
    found = total(part)
    return found.log_p + 2 * finite(found.error)


def _by_ladders(
    state: noise.State,
    target: Target,
    plain: Survey,
    goal: Goal,
    switches: tuple[Rare, Rare],
    drawn: Importance | None,
    needed: Any,
) -> Found:
    xp = namespace(state, goal)
    if drawn:
        own = drawn.sample.where(drawn.healthy | drawn.covered)
        goal = goal._replace(log_known=(least := total(own)).log_p)
    tour = climb_all(state, target, switches, goal, drawn, needed)
    parts: tuple[Weighted, ...] = (tour.sum.event,)
    # Where no ladder ran and no sample is healthy, nothing bounds the tail.
    bound = xp.where(needed | (drawn.healthy if drawn else False), tour.sum.log_upper, 0)
    if drawn and len(tour.switches.rare):
        own = own.where(~tour.switches.flipped(strata.states_at(target, own.z))[:, None])
    if drawn:
        parts, bound = (*parts, own), xp.logaddexp(bound, _log_upper(own))
    explained = (tour.sum.status == Status.NO_EVENTS) & tour.stratified
    status = xp.where(explained, Status.OK, tour.sum.status)
    found, status = _verdict(plain.values, parts, goal.cut, status)
    weighed = total(own).log_p > found.log_p + xp.log(goal.error) if drawn else False
    if drawn:
        # The total must hold the bounded part. And by Markov's inequality, an unbiased estimate
        # is seldom a hundred times too high, however unhealthy.
        missed = least.log_p - 5 * least.error > found.log_p + 5 * finite(found.error)
        missed |= total(drawn.sample).log_p > found.log_p + xp.log(100)
        unreached = (status == Status.NO_EVENTS) & (least.log_p > -np.inf)
        status = xp.where(unreached | ((status == Status.OK) & missed), Status.NOT_MIXING, status)
        bound = xp.maximum(bound, xp.where(missed, _log_upper(drawn.sample), bound))
    # Each part reaches the error, or a share of it, and their sum comes within √2 of that.
    short = (status == Status.OK) & (found.error > 2**0.5 * goal.error)
    status = xp.where(short, Status.BUDGET_EXHAUSTED, status)
    whole, methods = ~tour.stratified & (drawn is None), xp.append(weighed, tour.methods)
    return Found(parts, tour.sum.below, whole, found, bound, status, methods, tour.sum.evaluations)


@planned
def log_part(target: Target, plain: Survey, goal: Goal) -> Any:
    """The log of as much of the tail as a search and a short round of its normals show."""
    ways = search(target, plain.z, goal.cut)
    return total(sample_ways(plain.state, target, ways, goal, thorough=False)[1].sample).log_p


@planned
def estimate(target: Target, plain: Survey, goal: Goal) -> Found:
    """P(sign·T ≥ cut)."""
    xp, layout = namespace(plain, goal), strata.layout_of(target)
    if not can_search(target):
        rare = strata.rare_switches(target, plain.z)
        return _by_ladders(plain.state, target, plain, goal, (rare, rare), None, np.True_)
    state, drawn = sample_ways(plain.state, target, search(target, plain.z, goal.cut), goal)
    sample = drawn.sample
    spent = (total(sample).error > goal.error) & (drawn.evaluations > goal.budget)
    status = xp.where(spent, Status.BUDGET_EXHAUSTED, Status.OK)
    found, status = _verdict(plain.values, (sample,), goal.cut, status)
    drawn = drawn._replace(healthy=drawn.healthy & (status != Status.NOT_MIXING))
    bound, defined = xp.where(drawn.healthy, _log_upper(sample), 0), ~xp.isnan(plain.values).any()
    alone = Found(
        (sample,), None, False, found, bound, status, np.arange(3) == 0, drawn.evaluations
    )
    # The search has pushed every kink, so only a jump can hide a way from a healthy sample. But a
    # mean-field law may have locked onto one branch of a maximum, among others with the same way.
    watched = layout.hard.any() | (drawn.fitted & (layout.kind == "kinks").any())
    if xp is np and drawn.healthy and not watched:
        return alone
    rare = left = strata.rare_switches(target, plain.z)
    if len(layout.kind) and (xp is not np or drawn.healthy):
        states, weights = strata.states_at(target, sample.z), normalized(sample.log_weight[:, 0])
        left = strata.still_rare(target, rare, states, sample.log_weight[:, 0] > -np.inf)
        locked = drawn.fitted & strata.is_locked(target, rare, states, weights)
        drawn = drawn._replace(healthy=drawn.healthy & ~locked)
    left = rare._replace(rare=xp.where(drawn.healthy, left.rare & layout.hard, rare.rare))
    needed = (~drawn.healthy | left.rare.any()) & defined
    if xp is np and not needed:
        return alone
    return _by_ladders(state, target, plain, goal, (rare, left), drawn, needed)
