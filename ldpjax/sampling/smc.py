"""Sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006) up a ladder of tilts or levels.

At each rung the particles move, are weighted toward the next law, and are resampled. The mean
weights multiply to Z = E g, and then P(T ≥ γ) = Z · E_g[1(T ≥ γ)/g], with no asymptotics.

A pilot chooses the rungs and the moves, and predicts the variance, which fixes the number of runs.
The runs repeat its ladder unchanged, so they are unbiased and independent, and their spread gives a
plain interval. If tilts fail, as where Z is infinite, the pilot starts again on levels.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.results import Status
from ldpjax.sampling import kernels, noise, pilot, progress
from ldpjax.sampling.laws import Particles, Spread
from ldpjax.sampling.pilot import REPEATS, Ladder, Rung
from ldpjax.sampling.spaces import Pixels
from ldpjax.sampling.staging import compiled
from ldpjax.sampling.strata import Stratum
from ldpjax.sampling.target import Target
from ldpjax.sampling.weighted import AIM, MAX_ERROR, Goal, Weighted, finite, normalized, total

GROUPS = 16
"""Runs are pooled in this many groups, and their number is a multiple of it."""
_TOGETHER = 4
"""The runs that move as one batch, which is also the pilot's population."""
_CYCLE = GROUPS // _TOGETHER
_BANDS = 32
_MAX_EVALUATIONS = 96
"""Of one particle at one rung."""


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


class _Work(NamedTuple):
    """The ladder so far, the samples, and which batch of how many is next. Batch −1 is a pilot."""

    state: noise.State
    ladder: Ladder
    event: Weighted
    below: Weighted
    batch: Any
    batches: Any
    spent: Any
    status: Any


def _particles_a_run(target: Target) -> int:
    """Levels need more, since each one halves them. Pixels are dear, and their flips mix well."""
    if not target.smooth:
        return target.rows(2**19, 16, 512)
    return target.rows(2**14 if isinstance(target.space, Pixels) else 2**16, 16, 256)


def _moved(
    work: _Work, evaluate: kernels.Evaluator, p: Particles, rung: Rung, guided: Any, cut: Any
) -> tuple[noise.State, Particles, Rung, Spread, Any, Any]:
    """A rung's moves, their cost, and T's correlation across them.

    The pilot tunes them, and goes on until T has forgotten its start.
    """
    law, target, tuning = rung.law, evaluate.target, work.batch < 0
    tilted = law.tilt > 0
    walled = ~tilted | (law.least > 0) | (law.most < jnp.inf)
    spread = jax.lax.cond(
        tuning,
        lambda: Spread.of(jnp.sort(jnp.where(guided, p.nearest, p.value))),
        lambda: Spread(p.value[0], p.value[0]),
    )
    # Equal values say nothing. Short of the goal, they get many moves in which to find another.
    there = jnp.where(guided, law.nearest == jnp.inf, (p.value >= cut).all())
    patience = jnp.where(there, 1, jnp.where(guided, 64, 16))
    # Flips draw pixels nearly afresh. Moves in noise lag most in the upper tail, which T's
    # correlation hardly shows, and so does any move under a bent tilt.
    slow = law.bend > 0 if isinstance(target.space, Pixels) else tilted
    most = jnp.where(slow | (work.ladder.kind == pilot.PATIENT_LEVELS), 0.2, 0.55)

    # Under a tilt the highest particles are the parents of the next rungs, and the likeliest to
    # stick. So they count most, both in tuning the moves and in judging them.
    def watched(p: Particles) -> jax.Array:
        x = spread.standard(jnp.where(guided, p.nearest, p.value))
        return jnp.where(tilted, jnp.exp(x / 2), jnp.tanh(x / 2))

    def unfinished(loop: tuple[Any, ...]) -> jax.Array:
        *_, moves, cost, memory = loop
        wanted = ((memory > most) | (moves < 1 + walled)) & (cost < _MAX_EVALUATIONS)
        return (moves < rung.moves) & ~tuning | (tuning & wanted & (rung.moves >= 0))

    def move(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        state, old, sizes, moves, cost, _ = loop
        block = walled & (moves % 2 == 1)
        size = jnp.where(block, sizes[1], sizes[0])
        leaps = kernels.leaps_for(target, size, tilted & ~block)
        state, new, accepted = kernels.step(
            state, evaluate, old, kernels.Move(law, size), leaps, block
        )
        weights, after = jnp.where(tilted, watched(old) ** 3, 1), watched(new)
        better = kernels.tuned(target, size, weights @ accepted / weights.sum(), tilted & ~block)
        sizes = jnp.where(tuning & (jnp.arange(2) == block), better, sizes)
        both = jnp.stack([before - before[0], after - after[0], after - before]).var(axis=1)
        memory = jnp.where(
            both[0] * both[1] > 0, 1 - both[2] / (both[0] + both[1]), moves < patience
        )
        return state, new, sizes, moves + 1, cost + leaps, memory

    before, zero = watched(p), jnp.int32(0)
    start = work.state, p, jnp.stack([rung.size, rung.block_size]), zero, zero, 0 * rung.size
    state, p, sizes, moves, cost, memory = jax.lax.while_loop(unfinished, move, start)
    rung = rung._replace(size=sizes[0], block_size=sizes[1], moves=moves)
    return state, p, rung, spread, cost, memory


def _resampled(words: jax.Array, log_gain: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Within each run: the ancestors, as rows of the whole batch, and the log mean weight."""
    from blackjax.smc.resampling import systematic

    runs, count = log_gain.shape
    weights = normalized(log_gain)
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


def _run(work: _Work, evaluate: kernels.Evaluator, goal: Goal, runs: int) -> _Work:
    """That many runs up the ladder at once, added to the samples."""
    stratum: Any = evaluate.stratum
    target, count = evaluate.target, _particles_a_run(evaluate.target)
    tuning, shape = work.batch < 0, (runs, count)
    cycle, group = jnp.maximum(work.batch, 0) // _CYCLE, work.batch % _CYCLE * _TOGETHER
    each = goal._replace(budget=goal.budget / (GROUPS * count))

    def climb(loop: tuple[Any, Particles, jax.Array, _Work]) -> tuple[Any, ...]:
        k, p, log_z, work = loop
        ladder, rung = work.ladder, work.ladder(k)
        guided = rung.law.least < stratum.flips
        # The first rung's particles are independent draws, and need no moves.
        rung = rung._replace(moves=jnp.where(k == 0, -1, rung.moves))
        state, p, rung, before, cost, memory = _moved(work, evaluate, p, rung, guided, goal.cut)

        def planned(ladder: Ladder) -> Ladder:
            seen = pilot.Measured(jax.nn.logsumexp(log_z) - math.log(runs), before, memory)
            ladder = ladder._replace(cost=ladder.cost + cost)
            return pilot.extended(ladder, k, rung, p, seen, stratum, each)

        ladder = jax.lax.cond(tuning, planned, lambda ladder: ladder, ladder)
        rung, after, final = ladder(k), ladder(k + 1), k >= ladder.last
        state, words = noise.bits(state, (runs, count + 2))
        luck, log_g = noise.uniform(words[:, 2:], log_z.dtype), rung.law.log(p)

        # Each rung answers for the values from its anchor to the next one's.
        inside = (log_g > -jnp.inf) & (p.flips <= ladder(ladder.last).law.most)
        inside &= (p.value >= rung.anchor) & (final | (~guided & (p.value < after.anchor)))
        log_weight = jnp.where(inside, -log_g, -jnp.inf) - jnp.log(
            jnp.where(final, REPEATS, 1) * count
        )
        new = Weighted(p.value.reshape(shape), log_weight.reshape(shape) + log_z[:, None])
        band = jnp.minimum(k, ladder.last) * _BANDS // jnp.maximum(ladder.last + 1, _BANDS)
        # A band spans several nats. Merged by weight, its slots would hold little of its upper end.
        # So they choose evenly, and each particle's weight rides along in place of its point.
        evenly = Weighted(new.value, jnp.zeros_like(new.value), new.log_weight)
        evenly = evenly.where((new.log_weight > -jnp.inf) & (new.value < goal.cut))
        below = _added(work.below, evenly, luck, (group, band * count))
        hits = new.where(new.value >= goal.cut)._replace(z=p.z.reshape(*shape, -1))
        slot = (jnp.maximum(k - ladder.last, 0) + REPEATS * cycle) * count
        event = _added(work.event, hits, luck, (group, slot % work.event.value.shape[1]))

        log_gain = jnp.where(jnp.isfinite(log_g), after.law.log(p) - log_g, -jnp.inf)
        # A rung adds the variance of its weights, times the chains' autocorrelation time.
        weights = normalized(jnp.where(final, hits.log_weight.ravel(), log_gain))
        own = (weights @ weights * weights.size - 1) / jnp.where(final, REPEATS**2, 1) / count
        own *= (1 + memory) / (1 - jnp.clip(memory, 0, 0.9))
        ladder = ladder._replace(variance=ladder.variance + jnp.where(tuning & (own > 0), own, 0))
        rows, log_mean = _resampled(words[:, :2], log_gain.reshape(shape))
        progress.report(target, k, ladder.last, work.batch, work.batches)
        work = work._replace(state=state, ladder=ladder, event=event, below=below)
        return k + 1, jax.tree.map(lambda x: x[rows], p), log_z + log_mean, work

    state, z = target.space.draw(work.state, runs * count)
    log_z = jnp.zeros(runs, target.dtype)
    event, below = work.event.where(work.batch > 0), work.below.where(work.batch > 0)
    work = work._replace(state=state, event=event, below=below)
    start: Any = jnp.int32(0), target.each(evaluate, z), log_z, work
    work = jax.lax.while_loop(lambda x: x[0] < x[3].ladder.last + REPEATS, climb, start)[3]
    spent = work.spent + (work.ladder.cost + 1) * count * runs
    return work._replace(batch=work.batch + runs // _TOGETHER, spent=spent)


def _planned(work: _Work, count: int, stratum: Stratum, goal: Goal) -> _Work:
    """After a batch: the next batch, a larger set of them, a new pilot, or the final status."""
    ladder, tuned, finished = work.ladder, work.batches < 0, work.batch == work.batches
    cost, spent = (ladder.cost + 1) * count * _TOGETHER, work.spent
    log_p, error, _ = total(work.event)
    log_p -= jnp.log(jnp.abs(work.batches) / _CYCLE)
    eased = goal.error * jnp.maximum(1, jnp.exp(goal.log_known - log_p))
    variance = jnp.where(tuned, ladder.variance, error**2 * work.batches * _TOGETHER)
    arrived = ladder.status == Status.OK
    short = finished & arrived & ~(error <= eased)
    # Runs that spread far more than the pilot foresaw are at the mercy of rare particles.
    scattered = short & ~(variance < 1 + 8 * ladder.variance)
    failed = scattered | (tuned & (ladder.status == Status.NOT_MIXING))
    again = failed & (ladder.kind < pilot.PATIENT_LEVELS) & (spent < goal.budget)

    wanted = jnp.where(arrived, jnp.ceil(finite(variance / (AIM * eased) ** 2) / GROUPS), 1)
    afforded = jnp.floor((goal.budget - spent) / cost / _CYCLE)
    batches = (_CYCLE * jnp.clip(jnp.minimum(wanted, afforded), 1, 2**20)).astype(jnp.int32)
    more = tuned | (short & ~scattered & (batches > work.batches))
    over = (tuned & ladder.is_negligible(stratum, goal)) | (finished & ~again & ~more)
    status = jnp.where(short, Status.BUDGET_EXHAUSTED, ladder.status)
    fresh = Ladder.blank(ladder.kind + 1, ladder.table.dtype)
    return work._replace(
        ladder=jax.tree.map(lambda a, b: jnp.where(again, a, b), fresh, ladder),
        batch=jnp.where(again, -1, jnp.where(more, 0, work.batch)),
        batches=jnp.where(again, -1, jnp.where(more, batches, work.batches)),
        status=jnp.where(over, jnp.where(scattered, Status.NOT_MIXING, status), -1).astype(
            jnp.int32
        ),
    )


def _log_upper(event: Weighted, below: Weighted) -> jax.Array:
    """The least upper limit of the tails from each band upward."""
    bands = jax.nn.logsumexp(below.log_weight.reshape(GROUPS, _BANDS, -1), axis=2)
    bands = jnp.column_stack([bands, jax.nn.logsumexp(event.log_weight, axis=1)])
    tails = jax.nn.logsumexp(bands[:, None], axis=2, where=np.tri(_BANDS + 1, dtype=bool).T)
    log_p = jax.nn.logsumexp(tails, axis=0) - math.log(GROUPS)
    error = jnp.exp(tails - log_p).std(axis=0, ddof=1) / GROUPS**0.5 + 1 / below.value.size**0.5
    # Student's quantile for the best of 33 rungs, at the usual level.
    return jnp.min(log_p + 3.8 * error, initial=0, where=error < 2 * MAX_ERROR)


def unclimbed(target: Target, xp: Any = jnp) -> Climbed:
    """The result before any work."""
    count, dtype = _particles_a_run(target), target.dtype
    kept = min(max(2**23 // (GROUPS * count * target.width), 1), max(REPEATS, 512 // count))
    event = Weighted.empty((GROUPS, count * kept), dtype, target.point, xp)
    below, zero = Weighted.empty((GROUPS, count * _BANDS), dtype, None, xp), xp.zeros((), dtype)
    return Climbed(event, below, zero - xp.inf, xp.int32(0), zero > 0, zero > 0, zero > 0, zero)


@compiled
def climb(
    state: noise.State, target: Target, stratum: Stratum, goal: Goal
) -> tuple[noise.State, Climbed]:
    """P(T ≥ cut) within a stratum."""
    evaluate, count = kernels.Evaluator(target, stratum), _particles_a_run(target)
    ladder, nothing = Ladder.blank(jnp.int32(pilot.TILTS), target.dtype), unclimbed(target)
    below, none = nothing.below._replace(z=nothing.below.value), jnp.int32(-1)

    def run(work: _Work) -> _Work:
        few, all_ = (partial(_run, work, evaluate, goal, runs) for runs in (_TOGETHER, GROUPS))
        # An accelerator moves one run of every group at once, after the same pilot.
        wide = target.chunk > max(target.cached_rows, _TOGETHER * count)
        return _planned(
            jax.lax.cond(work.batch < 0, few, all_) if wide else few(), count, stratum, goal
        )

    start = _Work(state, ladder, nothing.event, below, none, none, nothing.evaluations, none)
    work = jax.lax.while_loop(lambda work: work.status < 0, run, start)
    ladder, log_cycles = work.ladder, jnp.log(work.batches / _CYCLE).astype(target.dtype)
    negligible = ladder.is_negligible(stratum, goal)
    below = work.below.scaled(work.below.z)._replace(z=None)
    event, below = (x.scaled(-log_cycles).where(~negligible) for x in (work.event, below))
    log_upper = jnp.where(negligible, goal.log_negligible, _log_upper(event, below))
    capped = ladder(ladder.last).law.most < jnp.inf
    tilted = ladder.kind == pilot.TILTS
    return work.state, Climbed(
        event, below, log_upper, work.status, negligible, tilted, capped, work.spent
    )
