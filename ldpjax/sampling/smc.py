"""Sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006) up a ladder of tilts or levels.

At each rung the particles move, are weighted toward the next law, and are resampled. The mean
weights multiply to Z = E g, and then P(T ≥ γ) = Z · E_g[1(T ≥ γ)/g], with no asymptotics.

A pilot chooses the rungs and the moves, and predicts the variance, which fixes the number of runs.
The runs repeat its ladder unchanged, so they are unbiased and independent, and their spread gives a
plain interval. If tilts fail, as where Z is infinite, the pilot starts again on levels.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ldpjax.results import Status
from ldpjax.sampling import kernels, noise, progress
from ldpjax.sampling.ladder import Law, Particles, Spread, next_level, next_tilt
from ldpjax.sampling.strata import COMMON, Stratum
from ldpjax.sampling.target import Target, has_slope
from ldpjax.sampling.weighted import AIM, MAX_ERROR, Goal, Weighted, finite, total

GROUPS = 16
"""Runs are pooled in this many groups, and their number is a multiple of it."""
_TOGETHER = 4
"""The runs that move as one batch, which is also the pilot's population."""
_MAX_RUNGS, _MAX_TILTS, _BANDS = 1100, 200, 32
_REPEATS = 3
"""Of the last rung, whose particles are the sample of the event."""
_MAX_EVALUATIONS = 96
"""Of one particle at one rung."""
_SHIFTED, _TILTS, _LEVELS, _PATIENT_LEVELS = range(4)
"""The ladders, in the order in which they are tried."""


class Climbed(NamedTuple):
    """What a ladder found.

    Attributes:
        event: The sample of T ≥ cut.
        below: Values short of the cut, without points.
        log_upper: A bound on P(T ≥ cut), from the highest rung on which the runs agree.
        status: ``NO_EVENTS`` for a ladder that stopped on a plateau, or at its depth.
        negligible: Whether it stopped because nothing that matters lay beyond.
        tilted: Whether it was a ladder of tilts.
        capped: Whether draws with one more flip than its stratum's were left out.
        evaluations: Of the statistic.
    """

    event: Weighted
    below: Weighted
    log_upper: jax.Array
    status: jax.Array
    negligible: jax.Array
    tilted: jax.Array
    capped: jax.Array
    evaluations: jax.Array


class _Rung(NamedTuple):
    """A law, its moves of each kind, and the least value that its particles answer for."""

    law: Law
    sizes: jax.Array
    moves: Any
    anchor: Any
    log_p: Any


class _Ladder(NamedTuple):
    """Rungs, of which ``last`` is the first with the final law; and what the pilot saw."""

    rungs: _Rung
    last: jax.Array
    status: jax.Array
    method: jax.Array
    variance: jax.Array
    cost: jax.Array

    def __call__(self, k: Any) -> _Rung:
        return jax.tree.map(lambda x: x[k], self.rungs)


def _particles_a_run(target: Target) -> int:
    """Levels need more, since each one halves them."""
    if has_slope(target, target.point):
        return target.rows(2**16, 16, 256)
    return target.rows(2**19, 16, 512)


def _moved(
    state: noise.State, evaluate: kernels.Evaluator, particles: Particles, rung: _Rung, pilot: Any
) -> tuple[Any, ...]:
    """A rung's moves. The pilot tunes them, and goes on until T has forgotten its start."""
    tilted, (tuning, spread, most, patience) = rung.law.tilt > 0, pilot
    target = evaluate.target
    walled = ~tilted | (rung.law.least > 0) | (rung.law.most < jnp.inf)

    # Under a tilt the highest particles are the parents of the next rungs, and the likeliest to
    # stick. So they count most, both in tuning the moves and in judging them.
    def watched(p: Particles) -> jax.Array:
        x = spread[0].standard(jnp.where(spread[1], p.nearest, p.value))
        return jnp.where(tilted, jnp.exp(x / 2), jnp.tanh(x / 2))

    before = watched(particles)

    def unfinished(loop: tuple[Any, ...]) -> jax.Array:
        *_, moves, cost, memory = loop
        wanted = (memory > most) | (moves < 1 + walled)
        return jnp.where(tuning, wanted & (cost < _MAX_EVALUATIONS), moves < rung.moves)

    def move(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        state, old, sizes, moves, cost, _ = loop
        kind = moves % 2 * walled
        leaps = kernels.leaps_for(target, sizes[kind], tilted & (kind == 0))
        state, new, accepted = kernels.step(
            state, evaluate, old, kernels.Move(rung.law, sizes[kind]), leaps, kind == 1
        )
        accepted = jnp.average(accepted, weights=jnp.where(tilted, watched(old) ** 3, 1))
        better = kernels.tuned(target, sizes[kind], accepted, tilted & (kind == 0))
        sizes = jnp.where(tuning & (jnp.arange(2) == kind), better, sizes)
        after = watched(new)
        # Equal values say nothing, so they get a few moves in which to find a different one.
        varied = (jnp.ptp(before) > 0) & (jnp.ptp(after) > 0)
        memory = 1 - jnp.var(after - before) / (before.var() + after.var())
        return (
            state,
            new,
            sizes,
            moves + 1,
            cost + leaps,
            jnp.where(varied, memory, moves < patience),
        )

    zero = jnp.zeros((), jnp.int32)
    start = state, particles, rung.sizes, zero, zero, jnp.ones((), before.dtype)
    return jax.lax.while_loop(unfinished, move, start)


def _extended(
    ladder: _Ladder,
    k: Any,
    p: Particles,
    seen: tuple[Any, Any, Spread],
    stratum: Stratum,
    goal: Goal,
) -> _Ladder:
    """The pilot's choice of rung k + 1, from the particles of rung k."""
    rung, (log_z, memory, before) = ladder(k), seen
    law, flips = rung.law, stratum.flips
    # A stratum is entered first, by levels of the distance to one flip after another.
    guided = law.least < flips
    key = jnp.where(guided, jnp.where(p.flips > law.least, jnp.inf, p.nearest), p.value)
    ordered = jnp.sort(jnp.where(law.allows(p), key, -jnp.inf))
    spread, level = Spread.of(ordered), next_level(ordered, jnp.where(guided, jnp.inf, goal.cut))
    entered = ordered[len(ordered) // 2] == jnp.inf
    inward = law._replace(least=law.least + entered, nearest=jnp.where(entered, -jnp.inf, level))
    arrived = ~guided & (law.shift == 0) & (jnp.mean(ordered >= goal.cut) >= 0.3)
    fresh = ~guided & ~arrived & (k < ladder.last) & (law.tilt == 0) & (law.floor == -jnp.inf)
    capped = (
        fresh
        & (flips >= 0)
        & ~stratum.last
        & (stratum.counted.sum() > flips)
        & (jnp.mean(p.flips > flips) < COMMON)
    )
    law = law._replace(most=jnp.where(capped, flips, law.most).astype(law.most.dtype))
    flat = True if p.gradient is None else fresh & ~p.gradient.any()
    method = jnp.where(flat & (ladder.method == _TILTS) & ~guided, _LEVELS, ladder.method)
    tilting = (method <= _TILTS) & ~guided
    upward = law._replace(floor=level)
    if p.gradient is not None:
        tilt = next_tilt(law, p, spread, goal.cut)
        upward = jax.tree.map(lambda a, b: jnp.where(tilting, a, b), tilt, upward)
    chosen = jax.tree.map(lambda a, b: jnp.where(guided, a, b), inward, upward)

    anchor = jnp.where(law.tilt > 0, ordered[int(0.4 * len(ordered))], law.floor)
    anchor = jnp.clip(anchor, ladder(jnp.maximum(k - 1, 0)).anchor, goal.cut)
    log_p = jax.nn.logsumexp(-law.log(p), where=law.allows(p) & (p.value >= anchor))
    log_p += log_z - jnp.log(len(ordered))
    # Under an infinite Z tilted particles drift as they move. Under a bent tilt they stall.
    drift = (spread.center - before.center) / before.scale
    drifted = (law.tilt > 0) & (jnp.abs(drift) > 0.5 + 8 / len(ordered) ** 0.5)
    stalled = (law.bend > 0) & (k >= 8) & (ladder(k - 8).law.bend > 0)
    stalled &= ladder(k - 8).log_p - log_p < 2
    unsound = tilting & (flat | drifted | stalled | (k >= _MAX_TILTS) | (ordered[-1] == jnp.inf))
    ended = (jnp.isnan(level) & ~(guided & entered)) | (
        log_p < jnp.maximum(goal.depth, goal.log_negligible)
    )
    ended |= k >= _MAX_RUNGS - _REPEATS - 1
    spent = ladder.cost * GROUPS * len(ordered) / _TOGETHER > goal.budget
    status = jnp.select(
        [unsound | (memory > 0.9), arrived, ended, spent],
        [Status.NOT_MIXING, Status.OK, Status.NO_EVENTS, Status.BUDGET_EXHAUSTED],
        -1,
    )
    open_ = k < ladder.last
    last = jnp.where(open_ & (status >= 0), k, ladder.last)
    chosen = jax.tree.map(lambda a, b: jnp.where(k < last, a, b), chosen, law)
    own = rung._replace(law=law, anchor=jnp.where(open_, anchor, rung.anchor), log_p=log_p)
    rungs = jax.tree.map(
        lambda x, a, b: x.at[k].set(a).at[k + 1].set(b),
        ladder.rungs,
        own,
        own._replace(law=chosen),
    )
    status = jnp.where(open_, status, ladder.status).astype(ladder.status.dtype)
    return ladder._replace(rungs=rungs, last=last, status=status, method=method)


def _resampled(words: jax.Array, log_gain: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Within each run: the ancestors, as rows of the whole batch, and the log mean weight."""
    from blackjax.smc.resampling import systematic

    runs, count = log_gain.shape
    weights = finite(jax.nn.softmax(log_gain, axis=1))
    ancestors = jax.vmap(lambda k, w: systematic(k, w, count))(noise.keys(words), weights)
    rows = ancestors + count * jnp.arange(runs)[:, None]
    return rows.ravel(), jax.nn.logsumexp(log_gain, axis=1) - jnp.log(count)


def _added(sample: Weighted, new: Weighted, luck: jax.Array, corner: tuple[Any, Any]) -> Weighted:
    """Merge a batch of runs into the block of slots that starts at a group and a slot."""

    def at(x: jax.Array) -> tuple[Any, ...]:
        return (*corner, corner[0] * 0)[: x.ndim]

    old = jax.tree.map(lambda x, y: jax.lax.dynamic_slice(x, at(x), y.shape), sample, new)
    merged = old.merged(new, luck)
    return jax.tree.map(lambda x, y: jax.lax.dynamic_update_slice(x, y, at(x)), sample, merged)


def _run(
    state: noise.State,
    evaluate: kernels.Evaluator,
    stratum: Stratum,
    goal: Goal,
    ladder: _Ladder,
    found: tuple[Weighted, Weighted],
    batch: Any,
    batches: Any,
) -> tuple[noise.State, _Ladder, tuple[Weighted, Weighted]]:
    """One batch of runs up the ladder, added to the samples. Batch −1 is the pilot."""
    target, count = evaluate.target, _particles_a_run(evaluate.target)
    pilot, shape = batch < 0, (_TOGETHER, count)

    def climb(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        k, state, p, log_z, ladder, (event, below) = loop
        rung = ladder(k)
        guided = rung.law.least < stratum.flips
        before = jax.lax.cond(
            pilot,
            lambda: Spread.of(jnp.sort(jnp.where(guided, p.nearest, p.value))),
            lambda: Spread(p.value[0], p.value[0]),
        )
        most = jnp.where(ladder.method == _PATIENT_LEVELS, 0.25, 0.55)
        there = jnp.where(guided, rung.law.nearest == jnp.inf, (p.value >= goal.cut).all())
        settings = (
            pilot & (k > 0),
            (before, guided),
            most,
            jnp.where(there, 1, jnp.where(guided, 64, 16)),
        )
        state, p, sizes, moves, cost, memory = _moved(state, evaluate, p, rung, settings)
        memory = jnp.where(k > 0, memory, 0)

        def planned(ladder: _Ladder) -> _Ladder:
            own = rung._replace(sizes=sizes, moves=moves)
            rungs = jax.tree.map(lambda x, y: x.at[k].set(y), ladder.rungs, own)
            ladder = ladder._replace(rungs=rungs, cost=ladder.cost + cost)
            seen = jax.nn.logsumexp(log_z) - jnp.log(_TOGETHER), memory, before
            return _extended(ladder, k, p, seen, stratum, goal)

        ladder = jax.lax.cond(pilot, planned, lambda ladder: ladder, ladder)
        rung, after, final = ladder(k), ladder(k + 1), k >= ladder.last
        state, words = noise.bits(state, (_TOGETHER, count + 2))

        # Each rung answers for the values from its anchor to the next one's.
        inside = rung.law.allows(p) & (p.flips <= ladder(ladder.last).law.most) & (final | ~guided)
        log_weight = jnp.where(inside, -rung.law.log(p), -jnp.inf).reshape(shape) + log_z[:, None]
        new = Weighted(
            p.value.reshape(shape), log_weight - jnp.log(jnp.where(final, _REPEATS, 1) * count)
        )
        new = new.where((new.value >= rung.anchor) & (final | (new.value < after.anchor)))
        group, luck = (
            batch % (GROUPS // _TOGETHER) * _TOGETHER,
            noise.uniform(words[:, 2:], log_z.dtype),
        )
        band = jnp.minimum(k, ladder.last) * _BANDS // jnp.maximum(ladder.last + 1, _BANDS)
        below = _added(below, new.where(new.value < goal.cut), luck, (group, band * count))
        hits = new.where(new.value >= goal.cut)._replace(z=p.z.reshape(*shape, -1))
        turn = jnp.maximum(k - ladder.last, 0) + _REPEATS * (
            jnp.maximum(batch, 0) * _TOGETHER // GROUPS
        )
        slot = turn % (event.value.shape[1] // count) * count
        event = _added(event, hits, luck, (group, slot))

        log_gain = jnp.where(rung.law.allows(p), after.law.log(p) - rung.law.log(p), -jnp.inf)
        log_gain = jnp.where(jnp.isnan(log_gain), -jnp.inf, log_gain)
        # A rung adds the variance of its weights, times the chains' autocorrelation time.
        weights = finite(jax.nn.softmax(jnp.where(final, hits.log_weight.ravel(), log_gain)))
        own = (weights @ weights * weights.size - 1) / jnp.where(final, _REPEATS**2, 1)
        own *= (1 + memory) / (1 - jnp.clip(memory, 0, 0.9))
        ladder = ladder._replace(variance=ladder.variance + pilot * jnp.maximum(own, 0) / count)
        rows, log_mean = _resampled(words[:, :2], log_gain.reshape(shape))
        progress.report(target, k, ladder.last, batch, batches)
        p = jax.tree.map(lambda x: x[rows], p)
        return k + 1, state, p, log_z + log_mean, ladder, (event, below)

    state, z = target.space.draw(state, _TOGETHER * count)
    log_z = jnp.zeros(_TOGETHER, target.dtype)
    if (design := evaluate.design) is not None:
        design *= (ladder.method == _SHIFTED).astype(design.dtype)
        z, log_z = z + design, log_z - design @ design / 2
    start = (
        batch * 0,
        state,
        target.each(evaluate, z),
        log_z,
        ladder,
        found,
    )
    _, state, _, _, ladder, found = jax.lax.while_loop(
        lambda loop: loop[0] < loop[4].last + _REPEATS, climb, start
    )
    return state, ladder, found


def _is_negligible(ladder: _Ladder, stratum: Stratum, goal: Goal) -> jax.Array:
    """Whether the pilot went too deep to matter, or found that a switch cannot flip."""
    top = ladder(ladder.last)
    empty = (top.log_p < goal.log_negligible) | (top.law.least < stratum.flips)
    return (ladder.status == Status.NO_EVENTS) & empty


def _log_upper(event: Weighted, below: Weighted) -> jax.Array:
    """The least upper limit of the tails from each band upward."""
    bands = jax.nn.logsumexp(below.log_weight.reshape(GROUPS, _BANDS, -1), axis=2)
    bands = jnp.column_stack([bands, jax.nn.logsumexp(event.log_weight, axis=1)])
    tails = jax.lax.cumlogsumexp(bands, axis=1, reverse=True)
    log_p, error, _ = jax.vmap(lambda x: total(Weighted(below.value, x[:, None])), 1)(tails)
    # Student's quantile for the best of 33 rungs, at the usual level.
    return jnp.min(log_p + 3.8 * error, initial=0, where=error < 2 * MAX_ERROR)


def unclimbed(target: Target) -> Climbed:
    """The result before any work."""
    count, dtype = _particles_a_run(target), target.dtype
    kept = min(max(2**23 // (GROUPS * count * target.width), 1), max(_REPEATS, 512 // count))
    event = Weighted.empty((GROUPS, count * kept), dtype, target.point)
    below, no = Weighted.empty((GROUPS, count * _BANDS), dtype), jnp.array(False)
    return Climbed(
        event, below, jnp.array(-jnp.inf, dtype), jnp.int32(0), no, no, no, jnp.float32(0)
    )


def climb(
    state: noise.State, target: Target, stratum: Stratum, design: Any, goal: Goal
) -> tuple[noise.State, Climbed]:
    """P(T ≥ cut) within a stratum: a pilot, then batches of runs, then more or a new ladder.

    ``design`` is the point to start from; zeros or None for the bulk.
    """
    design = design if has_slope(target, target.point) else None
    evaluate = kernels.Evaluator(target, stratum, design)
    dtype, count, nothing = target.dtype, _particles_a_run(target), unclimbed(target)
    first = _Rung(Law(), jnp.ones(2), 0, -jnp.inf, 0.0)
    rungs = jax.tree.map(lambda x: jnp.full((_MAX_RUNGS, *jnp.shape(x)), x, dtype), first)
    rungs = rungs._replace(moves=rungs.moves.astype(jnp.int32))
    zero = jnp.zeros((), jnp.int32)

    def blank(method: jax.Array) -> _Ladder:
        law = rungs.law._replace(shift=rungs.law.shift.at[0].set(method == _SHIFTED))
        return _Ladder(
            rungs._replace(law=law), zero + _MAX_RUNGS, zero, method, *jnp.zeros(2, dtype)
        )

    cycle = GROUPS // _TOGETHER

    def work(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        state, ladder, found, batch, batches, spent, _ = loop
        found = tuple(part.where(batch > 0) for part in found)
        state, ladder, found = _run(state, evaluate, stratum, goal, ladder, found, batch, batches)
        cost = (ladder.cost + 1) * count * _TOGETHER
        spent += cost.astype(spent.dtype)

        log_p, error, _ = total(found[0].scaled(-jnp.log(jnp.maximum(batches / cycle, 1))))
        piloted, finished = batch < 0, batch + 1 == batches
        log_p += piloted * jnp.log(cycle)
        eased = goal.error * jnp.maximum(1, jnp.exp(goal.log_known - log_p))
        # Runs that spread far more than the pilot foresaw are at the mercy of rare particles.
        variance = jnp.where(piloted, ladder.variance, error**2 * batches * _TOGETHER)
        arrived = ladder.status == Status.OK
        short = finished & arrived & ~(error <= eased)
        scattered = short & ~(variance < 1 + 8 * ladder.variance)
        failed = scattered | (piloted & (ladder.status == Status.NOT_MIXING))
        again = failed & (ladder.method < _PATIENT_LEVELS) & (spent < goal.budget)
        wanted = jnp.where(arrived, jnp.ceil(finite(variance / (AIM * eased) ** 2) / GROUPS), 1)
        afforded = jnp.floor((goal.budget - spent) / cost / cycle)
        planned = (cycle * jnp.clip(jnp.minimum(wanted, afforded), 1, 2**20)).astype(jnp.int32)
        more = piloted | (short & ~scattered & (planned > batches))
        status = jnp.select(
            [scattered, short], [Status.NOT_MIXING, Status.BUDGET_EXHAUSTED], ladder.status
        )
        over = (piloted & _is_negligible(ladder, stratum, goal)) | (finished & ~again & ~more)

        fresh = blank(ladder.method + 1)
        ladder = jax.tree.map(lambda a, b: jnp.where(again, a, b), fresh, ladder)
        batch = jnp.select([again, more], [-1, 0], batch + 1)
        batches = jnp.select([again, more], [-1, planned], batches)
        return (
            state,
            ladder,
            found,
            batch,
            batches,
            spent,
            jnp.where(over, status, -1).astype(jnp.int32),
        )

    method = zero + (_TILTS if design is None else jnp.where(design.any(), _SHIFTED, _TILTS))
    start = state, blank(method), nothing[:2], zero - 1, zero - 1, nothing.evaluations, zero - 1
    state, ladder, found, _, batches, spent, status = jax.lax.while_loop(
        lambda loop: loop[-1] < 0, work, start
    )
    negligible, law = _is_negligible(ladder, stratum, goal), ladder(ladder.last).law
    event, below = (
        part.scaled(-jnp.log(batches / cycle).astype(dtype)).where(~negligible) for part in found
    )
    log_upper = jnp.where(negligible, goal.log_negligible, _log_upper(event, below)).astype(dtype)
    tilted, capped = ladder.method <= _TILTS, (law.most < jnp.inf) & ~negligible
    return state, Climbed(event, below, log_upper, status, negligible, tilted, capped, spent)
