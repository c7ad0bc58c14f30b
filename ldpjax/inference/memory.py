"""How the variance of a sum of consecutive rows grows with their number, and how surely."""

from __future__ import annotations

import functools
import math

import numpy as np

from ldpjax.caching import Caching, cached
from ldpjax.exact.convolution import Floats
from ldpjax.inference.windows import Indices, Windows

FEWEST_BLOCKS = 8
"""A length is measured only if the series holds this many blocks of it."""


def jackknifed(sums: Floats) -> Floats:
    """From one sum for each batch along axis 0: the whole, then the whole less each batch."""
    whole = sums.sum(0, keepdims=True)
    return np.concatenate([whole, whole - sums])


def jackknife_error(values: Floats) -> Floats:
    """The standard error of ``values[0]``, from its values without each batch."""
    return values[1:].std(0) * math.sqrt(len(values) - 2)


class BlockVariances(Caching):
    """The variances of one series' sums.

    Each comes as an array for the block jackknife: from the whole series, and then from all but one
    of its consecutive batches.
    """

    def __init__(self, windows: Windows) -> None:
        self.windows, self.rows = windows, windows.rows.size
        self.longest = max(self.rows // FEWEST_BLOCKS, 1)
        self._mean = float(windows.sums(self.rows, 1)[0]) / self.rows

    def _squares(self, length: int) -> Floats:
        return (self.windows.sums(length, self.windows.stride(length)) - length * self._mean) ** 2

    def _unbiased(self, variance: Floats, length: int) -> Floats:
        return variance / max(1 - length / self.rows, 0.5)

    @functools.cached_property
    def length(self) -> int | None:
        """The block length past which the variance grows in proportion; None if none is seen."""
        lengths = 2 ** np.arange(self.longest.bit_length())
        variances = np.array([self._unbiased(self._squares(k).mean(), k) for k in lengths.tolist()])
        slopes = np.diff(variances, prepend=0.0) / np.diff(lengths, prepend=0)
        errors = np.sqrt(4 / 3 * lengths / self.rows)  # Of their logs, from overlapping windows.
        for j in np.flatnonzero(slopes[:-1] > 0):
            # The next three variances must follow within 2 standard errors, and all within 3.5.
            predicted = variances[j] + (lengths[j + 1 :] - lengths[j]) * slopes[j]
            gaps = np.abs(np.log(np.maximum(variances[j + 1 :] / predicted, 1e-9)))
            if np.all(gaps <= 0.02 + errors[j + 1 :] * np.where(np.arange(gaps.size) < 3, 2, 3.5)):
                # Dependence may remain below the noise, so take the next length.
                return int(lengths[j + 1]) if slopes[j + 1] > 0 else int(lengths[j])
        return None

    @functools.cached_property
    def reach(self) -> int:
        """A length that outlasts dependence too weak to detect: √m rows, as for batch means."""
        return min(max(self.length or self.longest, math.isqrt(self.rows)), self.longest)

    @functools.cached_property
    def batches(self) -> int:
        return min(max(self.rows // (2 * self.reach), 4), 32, self.rows)

    def batch_of(self, windows: int) -> Indices:
        """The batch of each of so many evenly spaced windows."""
        return np.arange(windows) * self.batches // windows

    @cached(1024)
    def variance(self, length: int) -> Floats:
        """The variance of the sum of that many rows."""
        if not length:
            return np.zeros(self.batches + 1)
        squares = self._squares(length)
        edges = -(-np.arange(self.batches) * squares.size // self.batches)
        sums = np.add.reduceat(squares, np.minimum(edges, squares.size - 1))
        sizes = np.maximum(np.diff(edges, append=squares.size), 1)
        return self._unbiased(jackknifed(sums) / jackknifed(sizes), length)

    def extended(self, n: int, length: int | None = None) -> Floats:
        """The variance of a sum of n rows: measured up to ``length``, and linear from there."""
        length = length or self.length or self.longest
        if n <= length:
            return self.variance(n)
        half = length // 2
        slope = (self.variance(length) - self.variance(half)) / (length - half)
        return self.variance(length) + (n - length) * np.maximum(slope, 0.0)

    def missed(self, length: int, long: int | None) -> float:
        """The long-run variance that blocks of that length miss, over the part that they capture.

        A miss of up to 5% of the variance, which sampling error alone gives, counts as less than 1.
        """
        alone, held, whole = (self.extended(self.rows**2, k)[0] for k in (1, length, long))
        return float(abs(whole - held) / (max(abs(held - alone), whole / 20) or 1.0))
