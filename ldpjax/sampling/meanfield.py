"""The law with independent coordinates that is nearest to the tilted law exp(θT)·f.

Where T is a sum of many small nonlinear terms, its event changes the whole shape of each
coordinate's law, and a shifted normal has very uneven weights. The mean-field approximation gives
coordinate i the density f(z)·exp(θ·hᵢ(z)), where hᵢ(z) = E[T | zᵢ = z]. That is exact for a sum.
The slope of hᵢ is the mean of ∂T/∂zᵢ, so one batch of gradients shows every hᵢ at once.

As in Lepage's VEGAS, a coordinate's law is a table of its quantiles, joined by straight lines.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import log_ndtr

from ldpjax.sampling import noise
from ldpjax.sampling.staging import compiled, loop, namespace
from ldpjax.sampling.target import Target
from ldpjax.sampling.weighted import finite, normalized

MAX_SIZE = 2**14
_STEP, _KNOTS = 0.25, 45
"""The quantiles are those of the normal scores from −5.5 to 5.5."""
_CELLS = 88
"""The next law is found on cells that reach twice as far, so that it can move."""
_ITERATIONS = 64
_REACH = 0.7
"""A step takes at most this share of the gain in sight. For a maximum, the rest needs θ → ∞."""


def _scores(count: int) -> Any:
    return _STEP * (np.arange(count) - (count - 1) / 2)


def _ends(table: Any, cell: Any) -> tuple[Any, Any]:
    """For each coordinate, along the last axis, the table's value at a cell and its rise."""
    index = cell + table.shape[1] * np.arange(len(table), dtype=np.int32)
    start = table.ravel()[index]
    return start, table.ravel()[index + 1] - start


class MeanField(NamedTuple):
    """``quantiles`` has the shape (size, knots)."""

    quantiles: Any

    @classmethod
    def normal(cls, center: Any) -> MeanField:
        return cls(center[:, None] + _scores(_KNOTS).astype(center.dtype))

    def place(self, scores: Any) -> Any:
        """The points with those normal scores."""
        position = scores / _STEP + (_KNOTS - 1) / 2
        cell = position.astype(np.int32).clip(0, _KNOTS - 2)
        start, rise = _ends(self.quantiles, cell)
        return start + rise * (position - cell.astype(position.dtype))

    def log_ratio(self, z: Any) -> Any:
        """The log density at the points, over that of the standard normal."""
        cell = (z[..., None, :] >= self.quantiles.T[1:-1]).sum(axis=-2, dtype=np.uint8)
        start, rise = _ends(self.quantiles, cell)
        scores = _STEP * (cell + (z - start) / rise - (_KNOTS - 1) / 2)
        return ((z - scores) * (z + scores) / 2 - namespace(rise).log(rise / _STEP)).sum(axis=-1)


def _rows(target: Target) -> int:
    return target.rows(2**21, 128, 512)


@compiled
def _probe(state: noise.State, target: Target, law: MeanField) -> tuple[Any, Any, Any]:
    """The next state, draws of T, and each coordinate's mean gradient in each cell."""
    size, row = target.space.size, jnp.arange(_rows(target))[:, None]
    state, scores = target.space.draw(state, len(row))
    # Half the draws take a few coordinates far out, to show the slopes in the tails.
    far = (row % 2 == 1) & ((row // 2 + jnp.arange(size)) % max(size // 4, 4) == 0)
    scores = jnp.where(far, 2.5 * scores, scores)
    values, gradients = target.each(lambda x: jax.value_and_grad(target)(law.place(x)), scores)
    cell = jnp.clip((scores / _STEP + _CELLS / 2).astype(int), 0, _CELLS - 1)
    terms = jnp.stack([finite(gradients), jnp.ones_like(gradients)], axis=-1)
    sums = jnp.zeros((size, _CELLS, 2), terms.dtype).at[jnp.arange(size), cell].add(terms)
    # An empty cell borrows from the nearest that are not.
    kernel = 1 / (0.01 + np.subtract.outer(np.arange(_CELLS), np.arange(_CELLS)) ** 6.0)
    sums = jnp.einsum("ijk,jl->kil", sums, kernel.astype(sums.dtype))
    return state, values, sums[0] / sums[1]


def _quantiles(edges: Any, masses: Any) -> Any:
    """From the masses of cells, by interpolation in the log odds, which keep both tails."""
    xp, scores = namespace(masses), _scores(_KNOTS)[:, None]
    below, above = (xp.pad(x, ((0, 0), (1, 0))).cumsum(axis=1) for x in (masses, masses[:, ::-1]))
    odds = xp.log((below + 1e-18) / (above[:, ::-1] + 1e-18))
    wanted = (log_ndtr(scores) - log_ndtr(-scores)).astype(masses.dtype)
    cell = xp.sum(wanted >= odds.T[1:-1, None], axis=0, dtype=np.uint8)
    (low, span), (start, width) = _ends(odds, cell), _ends(edges, cell)
    return (start + width * (wanted - low) / span).T


def fit(state: noise.State, target: Target, center: Any, cut: Any) -> tuple[Any, MeanField, Any]:
    """The next state, the law under which the mean of T is the cut, and the evaluations spent."""
    xp, dtype = namespace(state, center, cut), target.space.dtype
    factors = np.geomspace(1 / 4, 4, 9).astype(dtype)
    shares = normalized(-(_scores(_CELLS) ** 2) / 2).astype(dtype)

    def improved(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        count, _, state, law, tilt = carry
        state, values, slopes = _probe(state, target, law)
        mean, std = values[::2].mean(), values[::2].std()
        edges = law.place(_scores(_CELLS + 1).astype(dtype)[:, None]).T
        middles, widths = (edges[:, 1:] + edges[:, :-1]) / 2, xp.diff(edges)
        # Each hᵢ on its cells, less its mean under the present law.
        effects = (slopes * widths).cumsum(axis=1) - slopes * widths / 2
        effects -= (effects * shares).sum(axis=1, keepdims=True)
        log_prior = xp.log(widths) - middles**2 / 2

        # The tilt is interpolated from what a few others would add to the mean of T.
        tilts = xp.where(count, tilt, (1 + xp.linalg.norm(center)) / std).astype(dtype) * factors
        gains = (normalized(log_prior + tilts[:, None, None] * effects) * effects).sum(axis=(1, 2))
        tilt = xp.interp(xp.minimum(cut - mean, _REACH * gains[-1]), gains, tilts).astype(dtype)
        new = _quantiles(edges, normalized(log_prior + tilt * effects))
        # A law that has collapsed to a point, or is NaN, ends the fit.
        sound = xp.all(xp.diff(new) > 1e-5 * (1 + xp.abs(new[:, 1:])))
        done = ~sound | ((xp.abs(cut - mean) < std / 2) & (count > 1))
        return count + 1, done, state, MeanField(xp.where(sound, new, law.quantiles)), tilt

    start = xp.int32(0), xp.array(False), state, MeanField.normal(center), xp.zeros((), dtype)
    count, _, state, law, _ = loop(lambda x: (x[0] < _ITERATIONS) & ~x[1], improved, start)
    return state, law, (count * _rows(target)).astype(target.dtype)
