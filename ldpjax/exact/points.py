"""Scores as distinct values with counts, and how to thin them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldpjax.exact.convolution import Floats, dot
from ldpjax.exact.gauss import two_point_rule


class Points(NamedTuple):
    """Increasing values, and how many scores each stands for."""

    values: Floats
    counts: Floats

    @classmethod
    def of(cls, scores: Floats, counts: Floats | None = None) -> Points:
        """Sort scores, and merge those that are equal."""
        if counts is None:
            return cls.of_sorted(np.sort(scores))
        order = np.argsort(scores, kind="stable")
        return cls.of_sorted(scores[order], counts[order])

    @classmethod
    def of_sorted(cls, values: Floats, counts: Floats | None = None) -> Points:
        """Merge those of increasing scores that are equal."""
        fresh = np.append(True, values[1:] != values[:-1])
        if fresh.all():
            return cls(values, np.ones(values.size) if counts is None else counts)
        starts = np.flatnonzero(fresh)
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

    def count_from(self, cut: float) -> float:
        """How many scores are at or above that value."""
        return float(self.counts[np.searchsorted(self.values, cut) :].sum())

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
        begins = np.zeros(values.size + 1, bool)
        begins[np.concatenate([[0, 1], cuts, cuts[heavy] + 1, even])] = True
        starts = np.flatnonzero(begins[:-1])
        sizes = np.diff(starts, append=values.size)
        nodes, masses = gauss_nodes(values, counts, starts)
        # Bins of one or two values stay exactly as they are.
        intact = np.flatnonzero(sizes <= 2)
        own = starts[intact] + np.array([0 * intact, sizes[intact] - 1])
        nodes[:, intact], masses[:, intact] = values[own], counts[own]
        masses[1, sizes == 1] = 0
        return Points.of_sorted(nodes.T.ravel(), masses.T.ravel())

    def split(self, share: float, rng: np.random.Generator) -> list[Points]:
        """That share of the scores, chosen at random, and the rest. Either may be empty."""
        taken = rng.binomial(self.counts.astype(np.int64), share).astype(float)
        return [Points(self.values[c > 0], c[c > 0]) for c in (taken, self.counts - taken)]

    @classmethod
    def joined(cls, parts: Iterable[Points]) -> Points:
        return cls.of(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def oriented(self, sign: int) -> Points:
        """The points with the tail of that sign on top."""
        return self if sign > 0 else Points(-self.values[::-1], self.counts[::-1].copy())


def gauss_nodes(values: Floats, counts: Floats, starts: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """The two-point Gauss rule of each bin of sorted values: nodes and masses, shape (2, bins)."""
    sizes = np.diff(starts, append=values.size)
    low, high = values[starts], values[starts + sizes - 1]
    width = high - low
    u = np.repeat(low, sizes)
    np.subtract(values, u, out=u)
    u /= np.repeat(np.where(width > 0, width, 1.0), sizes)
    sums, terms = [np.add.reduceat(counts, starts)], counts.copy()
    for _ in range(3):
        terms *= u
        sums.append(np.add.reduceat(terms, starts))
    mass = sums[0]
    mean, second, third = (s / mass for s in sums[1:])
    left, right, share = two_point_rule(
        mean, np.maximum(second - mean**2, 1e-15), third - 3 * mean * second + 2 * mean**3
    )
    nodes = np.minimum(low + width * np.clip([left, right], 0, 1), high)
    return nodes, mass * np.array([1 - share, share])
