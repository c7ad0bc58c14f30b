"""Scores as LMGFs for the theory functions. Of the sources of scores, only this needs JAX."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.exact.points import Points
from ldpjax.precision import host_float64
from ldpjax.theory.empirical import empirical_lmgf, rescaled
from ldpjax.theory.lmgf import Lmgf, analytic_lmgf

_FINENESS = 256


def point_lmgf(points: Points, span: float = 0.0) -> Lmgf:
    """The LMGF of the points, with NumPy leaves so that it stays float64 outside this call."""
    values, counts = points.thinned(_FINENESS)
    with host_float64():
        return jax.device_get(empirical_lmgf(values, np.log(counts), span))


def statistic_lmgf(points: Points, span: float, n: int) -> Lmgf:
    """The scaled LMGF of draws of T, each from n observations."""
    with host_float64():
        return jax.device_get(rescaled(point_lmgf(points, span), n))


def _blend(
    t: jax.Array,
    sums: jax.Array,
    log_weights: jax.Array,
    factors: jax.Array,
    log_shares: jax.Array,
    n: jax.Array,
) -> jax.Array:
    groups = jnp.sum(factors * jax.nn.logsumexp(t * sums + log_weights, axis=-1), axis=-1)
    mixed = jax.nn.logsumexp(jnp.maximum(n, 1) * groups + log_shares) / jnp.maximum(n, 1)
    return jnp.where(n > 0, mixed, groups.max())


def blended_lmgf(
    groups: Sequence[Sequence[tuple[float, Points]]],
    shares: Sequence[float],
    n: int | None,
    center: float,
) -> Lmgf:
    """The scaled LMGF of a mixture of groups; for n = None its limit, the largest of theirs.

    Each group's φ is a sum of factors times the LMGFs of sums of scores, centered on ``center``.
    """
    thin = [[(factor, points.thinned(32)) for factor, points in group] for group in groups]
    size = max(points.values.size for group in thin for _, points in group)
    shape = (len(thin), max(map(len, thin)))
    sums, factors = np.zeros((*shape, size)), np.zeros(shape)
    log_weights = np.full(sums.shape, -1e4)
    for g, group in enumerate(thin):
        for i, (factor, (values, counts)) in enumerate(group):
            factors[g, i], sums[g, i, : values.size] = factor, values
            sums[g, i, values.size :] = values[0]
            log_weights[g, i, : values.size] = np.log(counts / counts.sum())
    lmgf = analytic_lmgf(_blend, args=(sums, log_weights, factors, np.log(shares), float(n or 0)))
    return dataclasses.replace(lmgf, center=center, n=n or 0)
