"""Scores as distinct values with counts: thinning them, and finding their lattice."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ldpjax.theory.convolution import Floats, dot
from ldpjax.theory.gauss import two_point_rule

_FINEST_LATTICE = 10**7


class Points(NamedTuple):
    """Increasing values, and how many scores each stands for."""

    values: Floats
    counts: Floats

    @classmethod
    def of(cls, scores: Floats, counts: Floats | None = None) -> Points:
        """Sort scores, and merge those that are equal."""
        if counts is None:
            values = np.sort(scores)
        else:
            order = np.argsort(scores, kind="stable")
            values, counts = scores[order], counts[order]
        starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
        if counts is None:
            return cls(values[starts], np.diff(starts, append=values.size).astype(float))
        return cls(values[starts], np.add.reduceat(counts, starts))

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    def moments(self) -> tuple[float, float]:
        """The mean and standard deviation."""
        middle, weights = self.quantile(0.5), self.counts / self.total
        unit = float(self.values[-1] - self.values[0]) or 1.0
        offsets = (self.values - middle) / unit
        shift = dot(weights, offsets)
        spread = np.sqrt(dot(weights, (offsets - shift) ** 2))
        return float(middle + unit * shift), float(unit * spread)

    def bulk(self) -> tuple[float, float]:
        """The mean and standard deviation with far outliers pulled in, to give searches a scale."""
        level = min(max(0.01, 1.5 / self.total), 0.25)
        low, high = self.quantile(level), self.quantile(1 - level)
        reach = 10 * (high - low) or np.inf
        return Points(np.clip(self.values, low - reach, high + reach), self.counts).moments()

    def quantile(self, level: float) -> float:
        ranks = np.cumsum(self.counts)
        return float(self.values[np.searchsorted(ranks, level * ranks[-1])])

    def mirrored(self) -> Points:
        return Points(-self.values[::-1], self.counts[::-1].copy())

    def thinned(self, fineness: int) -> Points:
        """Fewer points with nearly the same law, and the same first three moments.

        Each bin holds at most 1/fineness of the scores beyond it, and becomes its two-point Gauss
        rule. So the extreme scores stay as they are, as do values with many ties.
        """
        values, counts = self
        if values.size <= 32 * fineness:
            return self
        ranks = np.cumsum(counts)
        total = ranks[-1]
        reach = int(fineness * np.log(2 * total / counts.min()))
        shares = 1 / (1 + np.exp(np.arange(reach, -reach - 1, -1) / fineness))
        cuts = np.searchsorted(ranks, total * shares)
        heavy = counts[cuts] >= total * shares * (1 - shares) / (2 * fineness)
        even = np.searchsorted(values, np.linspace(values[0], values[-1], 2 * fineness))
        starts = np.unique(np.concatenate([[0, 1], cuts, cuts[heavy] + 1, even]))
        starts = starts[starts < values.size]
        sizes = np.diff(starts, append=values.size)

        low, high = values[starts], values[starts + sizes - 1]
        width = np.where(sizes > 1, high - low, 1.0)
        u = (values - np.repeat(low, sizes)) / np.repeat(width, sizes)
        sums, terms = [], counts
        for _ in range(4):
            sums.append(np.add.reduceat(terms, starts))
            terms = terms * u
        crowded = sizes > 2
        mass = sums[0][crowded]
        mean, second, third = (s[crowded] / mass for s in sums[1:])
        left, right, share = two_point_rule(
            mean, np.maximum(second - mean**2, 1e-15), third - 3 * mean * second + 2 * mean**3
        )
        nodes = low[crowded] + width[crowded] * np.clip([left, right], 0, 1)
        intact = np.repeat(~crowded, sizes)
        return Points.of(
            np.concatenate([values[intact], *nodes]),
            np.concatenate([counts[intact], mass * (1 - share), mass * share]),
        )


class Lattice(NamedTuple):
    """The step between values, 0 if there is none, and how far a stored value may be off it."""

    span: float = 0.0
    error: float = 0.0


def _lattice_within(values: Floats, tolerance: float) -> Lattice:
    """Euclid's algorithm on the gaps between values, forgiving their rounding."""
    gaps = np.diff(values)
    # Values count as one only by their own rounding, not by that of a far larger one.
    gaps = gaps[gaps * np.abs(values).max() > tolerance * np.abs(values[1:])]
    extent = values[-1] - values[0]
    span = gaps.min(initial=extent)
    while span > max(100 * tolerance, extent / _FINEST_LATTICE):
        steps = np.rint(gaps / span)
        left_over = np.abs(gaps - steps * span)
        misfits = left_over[left_over > tolerance * (1 + steps)]
        if misfits.size:
            span = misfits.min()
            continue
        span = extent / steps.sum()
        places = (values - values[0]) / span
        error = np.abs(places - np.rint(places)).max() * span
        return Lattice(float(span), tolerance) if error <= tolerance else Lattice()
    return Lattice()


def find_lattice(values: Floats) -> Lattice:
    """The coarsest lattice that holds these increasing values, at their stored precision."""
    size = float(np.abs(values[[0, -1]]).max())
    exact = _lattice_within(values, 4 * np.finfo(np.float64).eps * size)
    if not 1e-30 < size < 1e30 or np.any(values.astype(np.float32) != values):
        return exact
    # Short binary fractions, such as integers, lost nothing in single precision. Tenths did.
    if exact.span > 1e-5 * size:
        return exact
    rounded = _lattice_within(values, float(np.finfo(np.float32).eps) * size)
    return rounded if rounded.span > exact.span else exact
