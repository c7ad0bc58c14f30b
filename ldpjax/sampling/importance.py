"""Importance sampling from unit normals centred on the design points.

The weights are exact, so the estimate is unbiased whatever the search found. It is believed only if
many draws share the weight, and there is no sign of a part left out. A pilot moves the
centres toward the mean of the event, as the cross-entropy method does, and fixes the number of
draws. If the normals alone fail, a mean-field law joins them.

Where the weights are still unhealthy, they are bounded near the design points. That region stays
with importance sampling, and sequential Monte Carlo takes the rest.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.models.variates import bulk_normal
from ldpjax.sampling import meanfield, noise, omissions
from ldpjax.sampling.meanfield import MeanField
from ldpjax.sampling.omissions import Evidence
from ldpjax.sampling.search import Ways
from ldpjax.sampling.staging import compiled, loop, namespace, when
from ldpjax.sampling.target import Target, nan_as_event
from ldpjax.sampling.weighted import AIM, Goal, Weighted, finite, normalized, total

_MAX_VARIANCE = 256.0
"""Of one draw, relative to the estimate. A half-space at 1e-300 has 46."""
_FAIR_VARIANCE = 64.0
"""Past this, a mean-field law is worth fitting."""
_MAX_SHARE = 0.025
"""Of the estimate that one draw may carry (Chatterjee and Diaconis, arXiv:1511.01437)."""
_ROUNDS = 5


class Proposal(NamedTuple):
    """A mixture of unit normals. The first is the model, unless a mean-field law replaces it."""

    centers: Any
    log_shares: Any
    first: MeanField | None

    def first_ratio(self, z: jax.Array) -> jax.Array:
        """The first component's log density at the points, over the model's."""
        return self.first.log_ratio(z) if self.first else 0 * z[..., 0]

    def log_ratios(self, z: jax.Array, first_ratio: jax.Array) -> jax.Array:
        """The same for each component's part of the mixture."""
        normals = z @ self.centers.T - (self.centers**2).sum(axis=1) / 2
        others = jnp.arange(len(self.centers)) > 0
        return jnp.where(others, normals, first_ratio[..., None]) + self.log_shares


class Importance(NamedTuple):
    """A sample of the event, and whether it stands alone.

    Attributes:
        sample: Each slot is a group.
        proposal: What it was drawn from.
        healthy: Whether the weights and the search can be trusted.
        log_bound: Points whose log weight is below this are sampled well even so.
        covered: Which slots hold such a point.
        fitted: Whether a mean-field law took part.
        concave: For each way, whether a pilot found it so.
        evaluations: Of the statistic, the search's too.
    """

    sample: Weighted
    proposal: Proposal
    healthy: Any
    log_bound: Any
    covered: Any
    fitted: Any
    concave: Any
    evaluations: Any


@compiled
def covers(drawn: Importance, z: jax.Array) -> jax.Array:
    """Whether each point lies where the weights are bounded."""
    ratios = drawn.proposal.log_ratios(z, drawn.proposal.first_ratio(z))
    return -jax.nn.logsumexp(ratios, axis=-1) < drawn.log_bound


def _shares(ways: Ways, seen: Any) -> Any:
    """Mostly by the mass seen or expected, and partly evenly, so that no way goes unsampled."""
    xp = namespace(ways, seen)
    found = xp.append(True, ways.log_mass > -xp.inf)
    shares = (
        0.7 * seen + 0.2 * xp.pad(normalized(ways.log_mass), (1, 0)) + 0.1 * found / found.sum()
    )
    return xp.log(shares / shares.sum()).astype(ways.centers.dtype)


def _slots(target: Target) -> int:
    return target.rows(2**21, 32)


class _Round(NamedTuple):
    """A sample, and what the next round learns from it.

    Attributes:
        sample: The sum over the batches.
        top: Each slot's largest log weight.
        own: The log weight of each slot's point.
        evidence: Of parts left out.
        centers: Each component's mean in the sample, shrunk to its centre as James and Stein do.
    """

    sample: Weighted
    top: Any
    own: Any
    evidence: Evidence
    centers: Any


@compiled
def _draw(
    state: noise.State, target: Target, proposal: Proposal, cut: Any, batches: Any
) -> tuple[noise.State, _Round]:
    dtype, slots = target.space.dtype, _slots(target)
    edges = jnp.exp(proposal.log_shares) @ jnp.tri(len(proposal.centers), dtype=dtype).T

    used = (proposal.log_shares > -jnp.inf) & (jnp.arange(len(edges)) > 0)

    def one(words: jax.Array, luck: jax.Array) -> tuple[Weighted, jax.Array, jax.Array]:
        way, scores = jnp.sum(edges < luck * edges[-1]), bulk_normal(words, dtype)
        first = proposal.first.place(scores) if proposal.first else scores
        z = jnp.where(way, proposal.centers[way] + scores, first)
        ratio = proposal.first_ratio(z)
        log_weight = -jax.nn.logsumexp(proposal.log_ratios(z, ratio)).astype(target.dtype)
        new = Weighted(nan_as_event(target(z)), log_weight, (z, ratio))
        short = omissions.falls_short(z, proposal.centers, used)
        return new.where(new.value >= cut), way, jnp.stack([short, short & (new.value >= cut)])

    def add(_: Any, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, words = noise.bits(carry[0], (slots, target.space.size + 2))
        luck = noise.uniform(words[:, :2], dtype)
        new, way, short = target.each(one, words[:, 2:], luck[:, 0])
        top, counts = jnp.maximum(carry[2], new.log_weight), carry[3].at[way].add(short.astype(int))
        return state, carry[1].merged(new, luck[:, 1]), top, counts

    empty = Weighted.empty((slots,), target.dtype, target.point)
    start = state, empty._replace(z=(empty.z, empty.z[:, 0])), empty.log_weight
    state, sample, top, short = jax.lax.fori_loop(
        0, batches, add, (*start, jnp.zeros((len(edges), 2), int))
    )
    ratios, log_sum = proposal.log_ratios(*sample.z), jax.nn.logsumexp(sample.log_weight)
    sample = sample._replace(z=sample.z[0])
    own = -jax.nn.logsumexp(ratios, axis=1)
    parts = finite(jnp.exp(ratios + (own + sample.log_weight - log_sum).astype(dtype)[:, None]))
    sums = parts.T @ jnp.column_stack([jnp.ones_like(own), sample.z])
    seen, shift = sums[:, 0], finite(sums[:, 1:] / sums[:, :1] - proposal.centers)
    effective = seen**2 / jnp.einsum("ij,ij->j", parts, parts)
    noisy = 2 * (target.space.size + 2) / effective / (shift**2).sum(axis=1)
    centers = proposal.centers + (used * finite(jnp.maximum(1 - noisy, 0)))[:, None] * shift
    return state, _Round(sample, top, own, Evidence(seen, effective, short), centers)


def _rounds(
    state: noise.State, target: Target, ways: Ways, goal: Goal, start: Importance, last: bool
) -> tuple[noise.State, Importance]:
    """Draws for the relative error. A round that falls short of it is the next one's pilot.

    Only the ``last`` proposal to be tried goes on with unhealthy weights, where they are bounded.
    """
    xp, slots = namespace(state, goal), _slots(target)
    coverage = omissions.Coverage.of(start.proposal.first, ways)

    def more(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        rounds, state, proposal, batches, old = carry
        state, drawn = _draw(state, target, proposal, goal.cut, batches)
        sample = drawn.sample.scaled(-xp.log(batches).astype(target.dtype))
        sample, draws = jax.tree.map(lambda x: x[:, None], sample), batches * float(slots)
        (log_p, error, _), spent = total(sample), (old.evaluations + draws).astype(target.dtype)
        log_bound, variance = log_p + math.log(_MAX_VARIANCE), error**2 * draws
        concave = old.concave | (drawn.evidence.concave() & (rounds == 0))
        log_draws, log_first = proposal.log_shares[1:] + xp.log(draws), proposal.log_shares[0]
        doubted = omissions.is_doubted(
            ways, drawn.evidence, concave, coverage, log_p, log_draws, log_bound + log_first
        )
        # More draws can make a promising sample healthy. A pilot is never the answer.
        promising = ~doubted & (variance < (_MAX_VARIANCE if last else _FAIR_VARIANCE))
        healthy = promising & (drawn.top.max() - log_p < xp.log(_MAX_SHARE * draws)) & (rounds > 0)
        healthy &= (error <= goal.error) | (spent > goal.budget)
        covered = drawn.own[:, None] < log_bound
        new = Importance(sample, proposal, healthy, log_bound, covered, old.fitted, concave, spent)

        # The error to bring down is the whole sample's, or else that of its bounded part.
        part = total(sample.where(covered))
        left = xp.where(promising, error, finite(part.error * xp.exp(part.log_p - log_p)) * last)
        effective = xp.maximum((AIM * goal.error) ** -2, promising * goal.effective)
        planned = xp.minimum(left**2 * draws * effective, goal.budget - spent)
        # A small pilot seldom shows the heavy weights, so the first step is a short one.
        planned = xp.clip(planned, 2 * draws, xp.where(rounds, 2.0**30, 4 * draws))
        enough = healthy & (draws >= AIM**2 * goal.effective * variance)
        enough |= ~promising & (left <= goal.error)
        over = (enough | (spent > goal.budget)) & ((rounds > 0) | ~(promising | last))
        batches = xp.where(over | (log_p == -np.inf), 0, xp.ceil(planned / slots)).astype(xp.int32)
        log_shares = _shares(ways, drawn.evidence.seen)
        return rounds + 1, state, Proposal(drawn.centers, log_shares, proposal.first), batches, new

    pilot = 0, state, start.proposal, xp.int32(max(1, 1024 // slots)), start
    _, state, _, _, found = loop(lambda x: (x[0] < _ROUNDS) & (x[3] > 0), more, pilot)
    return state, found


def sample_ways(
    state: noise.State, target: Target, ways: Ways, goal: Goal, thorough: bool = True
) -> tuple[noise.State, Importance]:
    """The event's sample. Unless it is ``thorough``, it gives up on unhealthy weights at once."""
    xp, shape = namespace(state, goal), (_slots(target), 1)
    centers = xp.vstack([0 * ways.centers[0], ways.centers])
    normals = Proposal(centers, _shares(ways, 0), None)
    empty = Weighted.empty(shape, target.dtype, target.point, xp)
    no = xp.zeros(shape, bool)
    log_bound, concave = empty.log_weight[0, 0], ways.lone & False
    start = Importance(empty, normals, no[0, 0], log_bound, no, no[0, 0], concave, ways.evaluations)
    fitted = thorough and target.smooth and target.space.size <= meanfield.MAX_SIZE
    state, drawn = _rounds(state, target, ways, goal, start, thorough and not fitted)
    if not fitted:
        return state, drawn

    def with_mean_field(carry: tuple[noise.State, Importance]) -> tuple[noise.State, Importance]:
        # It starts from the likeliest way, if that outweighs all the others.
        center = centers[1] * (normalized(ways.log_mass)[0] > 0.5)
        state, law, spent = meanfield.fit(carry[0], target, center, goal.cut)
        proposal = Proposal(centers, _shares(ways, xp.arange(len(centers)) == 0), law)
        spent = spent + carry[1].evaluations
        again = carry[1]._replace(proposal=proposal, fitted=~no[0, 0], evaluations=spent)
        return _rounds(state, target, ways, goal, again, True)

    drawn = drawn._replace(proposal=drawn.proposal._replace(first=MeanField.normal(centers[0])))
    return when(~drawn.healthy, with_mean_field, (state, drawn))
