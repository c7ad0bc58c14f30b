"""Weighted samples, which every method yields and every answer is computed from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ldpjax.sampling.staging import namespace, planned

MAX_ERROR = 0.25
"""Above this relative error an interval from the normal approximation stops being reliable."""
AIM = 0.7
"""Work is planned for this share of the error asked for, since a pilot's variance is uncertain."""


class Goal(NamedTuple):
    """Estimate P(T ≥ cut) to a relative error, within a budget of evaluations.

    A ladder stops at the log probability ``depth``. The estimate is to be added to one whose log
    is ``log_known``, which eases the error. Importance sampling plans for at least ``effective``
    draws, since with few, skewed weights make the interval cover too seldom.
    """

    cut: Any
    error: Any
    budget: Any
    depth: Any
    log_known: Any
    effective: Any

    @property
    def log_negligible(self) -> jax.Array:
        return self.log_known + namespace(self).log(self.error / 20)


class Weighted(NamedTuple):
    """Independent groups of slots. A group's total weight on a set is unbiased for its probability.

    Attributes:
        value: T in each slot, of shape (groups, slots).
        log_weight: The same shape; −∞ for an empty slot.
        z: Each slot's point along a last axis, or None where points are not kept.
    """

    value: Any
    log_weight: Any
    z: Any = None

    @classmethod
    def empty(
        cls, shape: tuple[int, ...], dtype: Any, point: Any = None, xp: Any = jnp
    ) -> Weighted:
        z = None if point is None else xp.zeros(shape + point.shape, point.dtype)
        return cls(xp.zeros(shape, dtype), xp.full(shape, -xp.inf, dtype), z)

    def where(self, kept: Any) -> Weighted:
        xp = namespace(self.log_weight, kept)
        return self._replace(log_weight=xp.where(kept, self.log_weight, -xp.inf))

    def scaled(self, log_factor: Any) -> Weighted:
        return self._replace(log_weight=self.log_weight + log_factor)

    def merged(self, other: Weighted, uniform: jax.Array) -> Weighted:
        """The sum of two samples in the memory of one: weighted reservoir sampling, by slot."""
        total = jnp.logaddexp(self.log_weight, other.log_weight)
        taken = jnp.log(uniform) + total < other.log_weight
        chosen = jax.tree.map(lambda new, old: jnp.where(_rows(taken, new), new, old), other, self)
        return chosen._replace(log_weight=total)


def _rows(flags: jax.Array, like: jax.Array) -> jax.Array:
    return flags.reshape(flags.shape + (1,) * (like.ndim - flags.ndim))


class Total(NamedTuple):
    """A log probability, its relative standard error, and that error's degrees of freedom."""

    log_p: Any
    error: Any
    freedom: Any


def finite(x: Any) -> Any:
    """With 0 in place of infinities and NaN."""
    xp = namespace(x)
    return xp.where(xp.isfinite(x), x, 0)


def normalized(log_weights: Any) -> Any:
    """Weights that sum to 1 along the last axis, or are all 0."""
    weights = namespace(log_weights).exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return finite(weights / weights.sum(axis=-1, keepdims=True))


def log_sum(log_weights: Any) -> Any:
    xp, top = namespace(log_weights), finite(log_weights.max())
    return top + xp.log(xp.exp(log_weights - top).sum())


def total(*parts: Weighted) -> Total:
    """The sum of independent samples' weights. The freedom is Welch and Satterthwaite's."""
    xp = namespace(parts)
    top = finite(xp.stack([part.log_weight.max() for part in parts]).max())
    sums = [xp.exp(part.log_weight - top).sum(axis=1) for part in parts]
    p = sum(s.mean() for s in sums)
    variances = xp.stack([(s / p).var(ddof=1) / len(s) for s in sums])
    # Groups can agree exactly, as when every draw is in the event, without being exact.
    variance = variances.sum() + (2 / max(part.value.size for part in parts)) ** 2
    spread = sum((v / variance) ** 2 / (len(s) - 1) for v, s in zip(variances, sums, strict=True))
    error = xp.where(p > 0, xp.sqrt(variance), xp.inf)
    return Total(top + xp.log(p), error, 1 / (finite(spread) + 1e-6))


@planned
def tail(parts: Sequence[Weighted], cut: Any) -> Total:
    """P(T ≥ cut)."""
    return total(*(part.where(part.value >= cut) for part in parts))


def pooled(parts: Sequence[Weighted]) -> Weighted:
    """All slots along one axis, with weights that sum to the probability."""

    def flat(part: Weighted) -> Weighted:
        shared = part.scaled(-math.log(len(part.value)))
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), shared)

    return jax.tree.map(lambda *x: namespace(x).concatenate(x), *map(flat, parts))
