"""Any number of scores as a weighted point set of fixed size.

Each bin is replaced by its two-point Gauss rule, which leaves a relative error of about
(t·width)⁴/4320 in that bin's share of E exp(t s). Under a tilt t > 0, only scores within about
log(m)/t of the largest matter, and likewise for t < 0 and the smallest. So bins whose width is
proportional to their distance from the nearer end of the data serve every tilt at once, and an
outlier costs a few more octaves instead of all the resolution. A float's bits grow with its
logarithm, so they index such bins without a logarithm being taken.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from ldpjax.devices import batch_size, whole
from ldpjax.exact.gauss import two_point_rule

BINS = 8192
CHUNK = 2**15
"""The scores that are added to one table at a time: few enough for a cache, and for float32 sums.

An accelerator fills many such tables at once, which also keeps its threads from waiting on one bin.
"""


def _log_bits(distance: jax.Array) -> jax.Array:
    """The top 32 bits of a positive float, which rise by a fixed amount each octave."""
    if distance.dtype == jnp.float32:
        return jax.lax.bitcast_convert_type(distance, jnp.int32)
    return (jax.lax.bitcast_convert_type(distance, jnp.int64) >> 32).astype(jnp.int32)


def _distance(log_bits: jax.Array, dtype: jnp.dtype) -> jax.Array:
    bits = log_bits if dtype == jnp.float32 else log_bits.astype(jnp.int64) << 32
    return jax.lax.bitcast_convert_type(bits, dtype)


def _nearest(scores: jax.Array, low: jax.Array, high: jax.Array, tables: int) -> jax.Array:
    """The distance from each end to the nearest score that is not on it."""

    def closer(best: jax.Array, row: jax.Array) -> tuple[jax.Array, None]:
        gaps = jnp.where(jnp.array([[True], [False]]), row - low, high - row)
        return jnp.minimum(best, jnp.where(gaps > 0, gaps, jnp.inf)), None

    # XLA's own reduction is several times slower here than folding rows that stay in cache.
    rows = scores.reshape(-1, tables * CHUNK // 8)
    return jax.lax.scan(closer, jnp.full((2, rows.shape[1]), jnp.inf, rows.dtype), rows)[0].min(1)


def _terms(u: jax.Array) -> jax.Array:
    """1, u, u² and u³, along a new last axis."""
    power, u = jnp.arange(4), u[..., None]
    return jnp.where(power % 2 == 1, u, 1.0) * jnp.where(power >= 2, u * u, 1.0)


def _tables(size: int, dtype: jnp.dtype) -> int:
    """How many chunks to bin at once, so that equal steps cover them with little padding."""
    chunks = -(-size // CHUNK)
    most = batch_size(Partial(_terms), jax.ShapeDtypeStruct((CHUNK,), dtype), 1)
    steps = -(-chunks // most)
    return -(-chunks // steps)


def compress(
    scores: jax.Array, count: jax.Array, low: jax.Array, high: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Nodes and counts, each of shape (2·BINS,), with the LMGF of ``scores[:count]``.

    Args:
        scores: Shape (m,). Entries from ``count`` on are padding, and repeat a real score.
        count: How many are real.
        low: The smallest score. Its ties are kept exactly, in the first bin.
        high: The largest, likewise in the last bin.

    The result is differentiable in the scores. Empty bins have count 0.
    """
    scores = whole(scores)
    dtype, tables = scores.dtype, _tables(scores.size, scores.dtype)
    scores = jnp.pad(scores, (0, -scores.size % (tables * CHUNK)), constant_values=scores[-1])
    fixed, low, high = jax.lax.stop_gradient((scores, low, high))
    half = high / 2 - low / 2
    first = _log_bits(jnp.minimum(_nearest(fixed, low, high, tables), half))
    extents = _log_bits(half) - first
    step = (extents // (BINS - 6)).sum() + 2
    lower_bins = extents[0] // step + 2

    per_unit = 1 / step.astype(jnp.float32)

    def frame(lower: jax.Array, depth: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A bin's middle and width. Depth counts inward from an end, which has bin 0 to itself."""
        start = jnp.where(lower, first[0], first[1]) + (depth - 1) * step
        near, far = (_distance(jnp.maximum(r, 0), dtype) for r in (start, start + step))
        reach = jnp.where(depth == 0, 0.0, near / 2 + far / 2)
        return jnp.where(lower, low + reach, high - reach), jnp.where(far > near, far - near, 1.0)

    def add(table: jax.Array, x: jax.Array, real: jax.Array) -> jax.Array:
        above, below = jax.lax.stop_gradient((x - low, high - x))
        lower, distance = above <= below, jnp.minimum(above, below)
        offset = (_log_bits(distance) - jnp.where(lower, first[0], first[1])).astype(jnp.float32)
        depth = jnp.where(distance > 0, (offset * per_unit).astype(jnp.int32) + 1, 0)
        where = jnp.where(lower, depth, BINS - 1 - depth)
        middle, width = frame(lower, depth)
        terms = _terms((x - middle) / width)
        where = jnp.where(real, where + jnp.arange(x.size) // CHUNK * BINS, len(table))
        if dtype == jnp.float64:
            return table.at[where].add(terms, mode="drop")
        return table + jnp.zeros_like(table).at[where].add(terms, mode="drop")

    def body(table: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        x, start = row
        return add(table, x, start + jnp.arange(x.size) < count), None

    rows = scores.reshape(-1, tables * CHUNK), jnp.arange(0, scores.size, tables * CHUNK)
    empty = jnp.zeros((tables * BINS, 4), dtype)
    table = jax.lax.scan(jax.checkpoint(body, prevent_cse=False), empty, rows)[0]
    counts, *sums = table.reshape(tables, BINS, 4).sum(0).T
    mean, second, third = (s / jnp.maximum(counts, 1) for s in sums)
    # A trace of variance keeps the rule smooth in bins of one score, and moves φ by (t·width)²√ε.
    variance = second - mean**2
    variance += jax.lax.stop_gradient(jnp.maximum(-variance, 0)) + jnp.finfo(dtype).eps ** 0.5
    left, right, share = two_point_rule(mean, variance, third - 3 * mean * second + 2 * mean**3)
    index = jnp.arange(BINS, dtype=jnp.int32)
    depth = jnp.where(counts > 0, jnp.where(index < lower_bins, index, BINS - 1 - index), 0)
    middle, width = frame(index < lower_bins, depth)
    nodes = middle + width * jnp.where(depth == 0, mean, jnp.stack([left, right]))
    return nodes.T.ravel(), (counts * jnp.stack([1 - share, share])).T.ravel()
