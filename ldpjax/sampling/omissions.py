"""Signs that an importance sample has left out a part of the event.

Even weights show only that the draws agree with each other. A part that no draw reached leaves no
trace in them, so each way that the search found is judged by itself. A way is in doubt if it is

- *lone*: one start found it, by chance, so others like it were probably not found;
- *thin*: no draw fell in it, though at its distance it could matter;
- *concave*: the event bends round the origin there, as an energy detector's does. Its probability
  can then be many orders above that of a half-space, at points that its own normal never draws.

A mean-field law lifts the doubt from the ways that it samples well. It can lock onto one of several
modes, and the doubt then stays with the others.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ldpjax.sampling.meanfield import MeanField
from ldpjax.sampling.search import Ways
from ldpjax.sampling.staging import namespace
from ldpjax.sampling.weighted import normalized

_MAX_MISSING = 0.02
"""The share of the estimate that may be in doubt."""
_SHORT = 0.25
"""A draw falls short of a way's tangent plane if by this many standard deviations."""
_RESOLVED = 16
"""This many effective draws show a way's own probability."""


class Evidence(NamedTuple):
    """What a round of draws showed of each component of the proposal.

    Attributes:
        seen: Its share of the estimate.
        effective: The effective number of draws behind that share.
        short: Its draws that fell short of every tangent plane, and those of them in the event.
    """

    seen: Any
    effective: Any
    short: Any

    def concave(self) -> Any:
        """Whether most such draws are in the event. It takes the planes at the design points."""
        return 2 * self.short[1:, 1] > self.short[1:, 0] + 2


class Coverage(NamedTuple):
    """The log weights that the proposal's first component alone would give to each way.

    ``center`` is at the design point. That is no typical point, so ``nearby`` is the least at a few
    draws of its normal. ``far`` marks a design point beyond the ends of a mean-field law's table.
    """

    center: Any
    nearby: Any
    far: Any

    @classmethod
    def of(cls, law: MeanField | None, ways: Ways) -> Coverage:
        if law is None:
            zeros = namespace(ways).zeros_like(ways.log_mass)
            return cls(zeros, zeros, zeros > 0)
        low, high = law.quantiles[:, 0], law.quantiles[:, -1]
        return cls(
            -law.log_ratio(ways.centers),
            -law.log_ratio(ways.centers + ways.noise[:, None]).max(axis=0),
            ((ways.centers < low) | (ways.centers > high)).any(axis=1),
        )


def falls_short(z: jax.Array, centers: jax.Array, used: jax.Array) -> jax.Array:
    """Whether a point lies outside the half-spaces beyond all the used centres.

    One that starts within the bulk does not count, since a rare event cannot fill it.
    """
    radii = jnp.linalg.norm(centers, axis=1)
    return ~jnp.any(used & (radii > 2) & (z @ centers.T >= radii * (radii - _SHORT)))


def _log_beyond(ways: Ways) -> Any:
    """Chernoff's bound on all the probability that lies as far out as each design point."""
    xp, size = namespace(ways), ways.centers.shape[1]
    ratio = xp.maximum((ways.centers**2).sum(axis=1) / size, 1)
    return size / 2 * (1 + xp.log(ratio) - ratio)


def is_doubted(
    ways: Ways,
    evidence: Evidence,
    concave: Any,
    coverage: Coverage,
    log_p: Any,
    log_draws: Any,
    log_bound: Any,
) -> Any:
    """Whether a part that matters may be missing.

    ``log_draws`` is for each way's own normal. A way is sampled well by the first component if that
    gives it log weights below ``log_bound``.
    """
    xp, seen = namespace(ways, evidence), evidence.seen[1:]
    log_matters = log_p + math.log(_MAX_MISSING)
    uncovered = ~(((coverage.center < log_bound) | coverage.far) & (coverage.nearby < log_bound))
    log_mass = xp.append(ways.log_mass, ways.log_left)
    expected = xp.minimum(normalized(log_mass), xp.exp(log_mass - log_p))
    # Good and Turing: the ways found once weigh about as much as those never found.
    missing = xp.sum(xp.maximum(expected[:-1], seen) * (ways.lone & uncovered))
    missing += expected[-1] * uncovered.mean()
    thin = (seen < 1e-6) & (ways.log_mass - log_draws > log_matters)
    # A thin way's design point is a tip of the event, where a law that fits the rest is sparse.
    thin &= ~(coverage.center < log_bound / 2)
    unresolved = ~(evidence.effective[1:] >= _RESOLVED) & (_log_beyond(ways) > log_matters)
    return ~(missing < _MAX_MISSING) | (thin | (concave & unresolved & uncovered)).any()
