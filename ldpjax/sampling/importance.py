"""Importance sampling from unit normals centred on the design points.

The weights are exact, so the estimate is unbiased whatever the search found. It is believed only if
many draws share the weight, and the search shows no sign of ways that it missed. A pilot moves the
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
from ldpjax.sampling import meanfield, noise
from ldpjax.sampling.meanfield import MeanField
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
_MAX_MISSING = 0.02
_ROUNDS = 5


class Proposal(NamedTuple):
    """A mixture of unit normals. The first is the model, unless a mean-field law replaces it."""

    centers: Any
    log_shares: Any
    first: MeanField | None

    def first_ratio(self, z: Any) -> Any:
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
        evaluations: Of the statistic, the search's too.
    """

    sample: Weighted
    proposal: Proposal
    healthy: Any
    log_bound: Any
    covered: Any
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
    shares = 0.7 * seen + 0.2 * xp.append(0, normalized(ways.log_mass)) + 0.1 * found / found.sum()
    return xp.log(shares / shares.sum()).astype(ways.centers.dtype)


def _slots(target: Target) -> int:
    return target.rows(2**21, 32)


class _Round(NamedTuple):
    """A sample, and what the next round learns from it.

    Attributes:
        sample: The sum over the batches.
        top: Each slot's largest log weight.
        own: The log weight of each slot's point.
        seen: Each component's share of the sample.
        alone: The part of that share which the first component could not sample well by itself.
        centers: Each component's mean in the sample, shrunk to its centre as James and Stein do.
    """

    sample: Weighted
    top: Any
    own: Any
    seen: Any
    alone: Any
    centers: Any


@compiled
def _draw(
    state: noise.State, target: Target, proposal: Proposal, cut: Any, batches: Any
) -> tuple[noise.State, _Round]:
    dtype, slots = target.space.dtype, _slots(target)
    edges = jnp.exp(proposal.log_shares) @ jnp.tri(len(proposal.centers), dtype=dtype).T

    def one(words: jax.Array, luck: jax.Array) -> Weighted:
        way, scores = jnp.sum(edges < luck * edges[-1]), bulk_normal(words, dtype)
        first = proposal.first.place(scores) if proposal.first else scores
        z = jnp.where(way, proposal.centers[way] + scores, first)
        ratio = proposal.first_ratio(z)
        log_weight = -jax.nn.logsumexp(proposal.log_ratios(z, ratio)).astype(target.dtype)
        return Weighted(nan_as_event(target(z)), log_weight, (z, ratio))

    def add(_: Any, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, words = noise.bits(carry[0], (slots, target.space.size + 2))
        luck = noise.uniform(words[:, :2], dtype)
        new = target.each(one, words[:, 2:], luck[:, 0])
        new = new.where(new.value >= cut)
        return state, carry[1].merged(new, luck[:, 1]), jnp.maximum(carry[2], new.log_weight)

    empty = Weighted.empty((slots,), target.dtype, target.point)
    empty = empty._replace(z=(empty.z, empty.z[:, 0]))
    state, sample, top = jax.lax.fori_loop(0, batches, add, (state, empty, empty.log_weight))
    ratios, log_sum = proposal.log_ratios(*sample.z), jax.nn.logsumexp(sample.log_weight)
    sample = sample._replace(z=sample.z[0])
    own = -jax.nn.logsumexp(ratios, axis=1)
    parts = finite(jnp.exp(ratios + (own + sample.log_weight - log_sum).astype(dtype)[:, None]))
    beyond = -ratios[:, 0] > log_sum + jnp.log(_MAX_VARIANCE / slots / batches)
    columns = jnp.column_stack([jnp.ones_like(own), beyond, sample.z])
    sums = parts.T @ columns
    seen, shift = sums[:, 0], finite(sums[:, 2:] / sums[:, :1] - proposal.centers)
    noisy = (target.space.size + 2) * jnp.einsum("ij,ij->j", parts, parts) / seen**2
    kept = finite(jnp.maximum(1 - 2 * noisy / (shift**2).sum(axis=1), 0))
    centers = proposal.centers + jnp.where(jnp.arange(len(kept)), kept, 0)[:, None] * shift
    return state, _Round(sample, top, own, seen, sums[:, 1], centers)


def _missed(ways: Ways, drawn: _Round, log_p: Any, log_thin: Any) -> Any:
    """Whether the search or the draws may have passed over a part of the event that matters.

    ``log_thin`` is what each way could hold and still have no draw fall in it.
    """
    xp, seen = namespace(ways, drawn), drawn.seen[1:]
    log_mass, needed = (
        xp.append(ways.log_mass, ways.log_left),
        1 - finite(1 - drawn.alone[1:] / seen),
    )
    expected = xp.minimum(normalized(log_mass), xp.exp(log_mass - log_p))
    # Good and Turing: the ways found once weigh about as much as those never found.
    missing = expected[-1] * needed.mean() + (xp.maximum(expected[:-1], seen) * needed) @ ways.lone
    thin = (seen < 1e-6) & (log_thin > log_p + math.log(_MAX_MISSING))
    return ~(missing < _MAX_MISSING) | thin.any()


def _rounds(
    state: noise.State, target: Target, ways: Ways, goal: Goal, start: Importance, last: bool
) -> tuple[noise.State, Importance]:
    """Draws for the relative error. A round that falls short of it is the next one's pilot.

    Only the ``last`` proposal to be tried goes on with unhealthy weights, where they are bounded.
    """
    xp, slots, error = namespace(state, goal), _slots(target), goal.error
    log_cover = -start.proposal.first_ratio(ways.centers)

    def more(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        rounds, state, proposal, batches, old = carry
        state, drawn = _draw(state, target, proposal, goal.cut, batches)
        sample = drawn.sample.scaled(-xp.log(batches).astype(target.dtype))
        sample, draws = jax.tree.map(lambda x: x[:, None], sample), batches * float(slots)
        (log_p, reached, _), spent = total(sample), (old.evaluations + draws).astype(target.dtype)
        log_bound, variance = log_p + math.log(_MAX_VARIANCE), reached**2 * draws
        log_thin = ways.log_mass - proposal.log_shares[1:] - xp.log(draws)
        log_thin = xp.where(log_cover - proposal.log_shares[0] < log_bound, -np.inf, log_thin)
        hopeful = ~_missed(ways, drawn, log_p, log_thin)
        hopeful &= variance < (_MAX_VARIANCE if last else _FAIR_VARIANCE)
        healthy = hopeful & (drawn.top.max() - log_p < xp.log(_MAX_SHARE * draws)) & (rounds > 0)
        healthy &= (reached <= error) | (spent > goal.budget)
        new = Importance(
            sample, proposal, healthy, log_bound, drawn.own[:, None] < log_bound, spent
        )

        part = total(sample.where(new.covered))
        reached = xp.where(hopeful, reached, finite(part.error * xp.exp(part.log_p - log_p)) * last)
        effective = xp.maximum((AIM * error) ** -2, hopeful * goal.effective)
        # A small pilot seldom shows the heavy weights, so the first step is a short one.
        most = xp.where(rounds, 2.0**30, 4 * draws)
        planned = xp.minimum(reached**2 * draws * effective, goal.budget - spent)
        enough = healthy & (draws >= AIM**2 * goal.effective * variance)
        enough |= ~hopeful & (reached <= error)
        over = (enough | (spent > goal.budget)) & ((rounds > 0) | ~(hopeful | last))
        over |= log_p == -np.inf
        batches = xp.where(over, 0, xp.ceil(xp.clip(planned, 2 * draws, most) / slots))
        proposal = proposal._replace(centers=drawn.centers, log_shares=_shares(ways, drawn.seen))
        return rounds + 1, state, proposal, batches.astype(xp.int32), new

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
    start = Importance(empty, normals, no[0, 0], empty.log_weight[0, 0], no, ways.evaluations)
    fitted = thorough and target.smooth and target.space.size <= meanfield.MAX_SIZE
    state, drawn = _rounds(state, target, ways, goal, start, thorough and not fitted)
    if not fitted:
        return state, drawn

    def with_mean_field(carry: tuple[noise.State, Importance]) -> tuple[noise.State, Importance]:
        # It starts from the likeliest way, if that outweighs all the others.
        center = centers[1] * (normalized(ways.log_mass)[0] > 0.5)
        state, law, spent = meanfield.fit(carry[0], target, center, goal.cut)
        proposal = Proposal(centers, _shares(ways, xp.arange(len(centers)) == 0), law)
        again = start._replace(proposal=proposal, evaluations=carry[1].evaluations + spent)
        return _rounds(state, target, ways, goal, again, True)

    drawn = drawn._replace(proposal=drawn.proposal._replace(first=MeanField.normal(centers[0])))
    return when(~drawn.healthy, with_mean_field, (state, drawn))
