"""LMGFs of weighted point sets: raw scores, quadrature rules, particles and whole statistics.

    φ(t) = log Σ wⱼ exp(t sⱼ), with Σ wⱼ = 1.

Braca et al. (arXiv:2207.10939), equations (48) and (49).
"""

from __future__ import annotations

import dataclasses
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ldpjax import checks
from ldpjax.exact.lattice import find_lattice
from ldpjax.theory import compression
from ldpjax.theory.lmgf import Lmgf, as_float, check_span, is_traced

_MOST_VALUES = 256
_LARGE = 2**22


def point_kernel(u: jax.Array, pivot: jax.Array, args: Any, rough: bool) -> jax.Array:
    """The kernel of standard scores x with log weights, for statistics of n observations."""
    x, log_weights, n = args
    exponent = n * u * (x - pivot)
    top = jax.lax.stop_gradient(jnp.max(exponent + log_weights))
    value = top + jnp.log(jnp.sum(jnp.exp(exponent + log_weights - top)))
    if rough:
        return value / n
    # Near t = 0 the sum is 1 plus a little, and only expm1 keeps the digits of that little.
    near = jnp.max(jnp.abs(exponent)) < 30
    excess = jnp.sum(jnp.exp(log_weights) * jnp.expm1(jnp.where(near, exponent, 0.0)))
    near &= jnp.abs(excess) < 0.5
    return jnp.where(near, jnp.log1p(jnp.where(near, excess, 0.0)), value) / n


def _middle(nodes: jax.Array, weights: jax.Array) -> jax.Array:
    """Near the median, by Weiszfeld's steps. Centring on the mean loses digits to outliers."""

    def step(_: int, center: jax.Array) -> jax.Array:
        gaps = jnp.abs(nodes - center)
        pull = weights / (gaps / jnp.maximum(gaps.max(), 1e-30) + 1e-12)
        return jnp.sum(pull * nodes) / pull.sum()

    return jnp.clip(
        jax.lax.fori_loop(0, 5, step, jnp.sum(weights * nodes)), nodes.min(), nodes.max()
    )


@jax.jit
def _build(scores: jax.Array, log_weights: jax.Array | None, count: jax.Array, span: Any) -> Lmgf:
    scores = as_float(scores)
    if log_weights is None and scores.size > 2 * compression.BINS:
        nodes, counts = compression.compress(scores, count, scores.min(), scores.max())
        real, support = counts > 0, (nodes[0], jnp.where(counts[-1] > 0, nodes[-1], nodes[0]))
        log_weights = jnp.log(jnp.where(real, counts, 1.0))
        # Vectorized extrema may skip a NaN, but a sum does not.
        nodes += 0 * jax.lax.stop_gradient(scores).sum()
    else:
        log_weights = jnp.zeros_like(scores) if log_weights is None else as_float(log_weights)
        nodes, real = scores, (jnp.arange(scores.size) < count) & (log_weights != -jnp.inf)
        support = (nodes.min(where=real, initial=jnp.inf), nodes.max(where=real, initial=-jnp.inf))
        log_weights = jnp.where(real, log_weights, 0.0)
    log_weights -= jax.lax.stop_gradient(log_weights.max(where=real, initial=-jnp.inf))
    log_weights -= jax.nn.logsumexp(log_weights, where=real)
    edges = [jax.nn.logsumexp(log_weights, where=real & (nodes == edge)) for edge in support]
    log_weights = jnp.where(real, log_weights, -jnp.inf)

    nodes = jnp.where(real, nodes, support[0])
    weights = jnp.exp(log_weights)
    center = _middle(*jax.lax.stop_gradient((nodes, weights)))
    # A power of two, so that standardizing rounds nothing.
    spread = jax.lax.stop_gradient(jnp.sum(weights * jnp.abs(nodes - center)))
    scale = jnp.ldexp(jnp.ones_like(spread), jnp.frexp(spread)[1])
    x = jnp.where(real, (nodes - center) / scale, 0.0)
    return Lmgf(
        point_kernel,
        (x, log_weights, as_float(1.0)),
        center=center,
        scale=scale,
        support=support,
        edge_log_mass=(edges[0], edges[1]),
        span=as_float(span),
        offset=support[0],
    )


def _padded(values: np.ndarray) -> np.ndarray:
    """Pad to one of a few lengths, so that a new sample size seldom means a new compilation."""
    size = values.size
    grain = max(128, 2 ** (size.bit_length() - 3))
    length = -(-size // grain) * grain if size > 2**20 else max(128, 2 ** (size - 1).bit_length())
    # JAX reads a host buffer in place only if it starts on a 64-byte boundary.
    dtype = jax.dtypes.canonicalize_dtype(float)
    buffer = np.empty(length + 64, dtype)
    out = buffer[-buffer.ctypes.data % 64 // dtype.itemsize :][:length]
    out[:size], out[size:] = values, values[-1]
    return out


def _coarse_span(scores: Any) -> float:
    """A finer lattice, such as mere rounding, would hardly move a tail but make it a staircase."""
    if np.unique(np.asarray(scores[:: scores.size // 4096 + 1])).size > _MOST_VALUES:
        return 0.0
    values = np.unique(scores := np.asarray(scores)).astype(np.float64)
    if not np.isfinite(values).all():
        return 0.0
    span = find_lattice(values).span
    return span if span > scores.std() / 10 else 0.0


def empirical_lmgf(
    scores: ArrayLike, log_weights: ArrayLike | None = None, span: ArrayLike | None = None
) -> Lmgf:
    """The LMGF of a sample, equation (48); differentiable in the scores and weights.

    More than 16,384 unweighted scores are compressed to that many points, once, which moves a rate
    by about one part in 1e10. Weighted scores are kept as they are.

    Args:
        scores: Shape (m,), finite.
        log_weights: Shape (m,). They are normalized here, and −∞ leaves a score out.
        span: The lattice step, or 0 for none. By default it is found from scores that are not
            traced, if it is over a tenth of their standard deviation.

    Example:
        >>> import ldpjax as ldp
        >>> round(float(ldp.rate(ldp.empirical_lmgf([-1, 0, 1, 2]), 1.5)), 5)
        0.44615
    """
    traced = is_traced(scores, log_weights)
    # Padding spares a compilation, but would bring a large array back from its device.
    stays = traced or (isinstance(scores, jax.Array) and scores.size > _LARGE)
    convert: Any = as_float if stays else np.asarray
    values = convert(scores)
    weights = None if log_weights is None else convert(log_weights)
    if values.ndim != 1 or values.size == 0:
        raise ValueError(f"scores must have shape (m,) with m ≥ 1; got shape {values.shape}")
    if weights is not None:
        chex.assert_equal_shape([values, weights], exception_type=ValueError)
    if span is None:
        span = 0.0 if is_traced(scores) else _coarse_span(np.asarray(scores) if traced else values)
    check_span(span)
    span = span if is_traced(span) else float(np.asarray(span))  # One type, one compilation.
    if traced:
        return _build(values, weights, values.size, span)
    if weights is not None and not np.isfinite(weights.max()):
        raise ValueError("log_weights must be finite or −∞, and not all −∞")
    pad: Any = as_float if stays else _padded
    lmgf = _build(pad(values), None if weights is None else pad(weights), values.size, span)
    if not is_traced(lmgf.center) and not np.isfinite(lmgf.center):
        raise ValueError(f"scores must be finite; {np.sum(~np.isfinite(values))} are not")
    return _without_empty_bins(lmgf)


def _without_empty_bins(lmgf: Lmgf) -> Lmgf:
    """Outside a transform, shapes may follow the data: drop what would only cost time."""
    if is_traced(lmgf.args):
        return lmgf
    x, log_weights, n = (np.asarray(a) for a in lmgf.args)
    real = log_weights > -np.inf
    size = max(4096, 2 ** int(real.sum() - 1).bit_length())
    if size >= x.size:
        return lmgf
    keep = np.argsort(~real, kind="stable")[:size]
    return dataclasses.replace(lmgf, args=jax.device_put((x[keep], log_weights[keep], n)))


def rescaled(lmgf: Lmgf, n: ArrayLike) -> Lmgf:
    """From the LMGF of a point set of statistics T, their scaled LMGF (1/n) log E exp(n t T)."""
    x, log_weights, _ = lmgf.args
    low, high = lmgf.edge_log_mass
    return dataclasses.replace(
        lmgf,
        args=(x, log_weights, as_float(n)),
        edge_log_mass=(low / n, high / n),
        span=lmgf.span * n,
        n=n,
    )


def scaled_lmgf(statistics: ArrayLike, n: ArrayLike) -> Lmgf:
    """The scaled LMGF of m whole statistics, each from n observations: equation (49).

    It describes that n alone, and n times its rate never exceeds log m, so it cannot see
    probabilities much below 1/m.

    Args:
        statistics: Draws of T, shape (m,).
        n: The number of observations behind each.
    """
    chex.assert_rank(n, 0, exception_type=ValueError)
    if not is_traced(n):
        n = int(checks.observations(n))
    return rescaled(empirical_lmgf(statistics), n)
