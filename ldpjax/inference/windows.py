"""The means of n consecutive rows, which are the input's own draws of the statistic."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, gammainc

from ldpjax.exact.convolution import Floats
from ldpjax.exact.lattice import Lattice

Indices = NDArray[np.intp]

CONTRADICTION = 1e-3
"""A count this unlikely under a claimed probability refutes the claim."""

_MOST_WINDOWS = 2**20
_WIDEST = 1e9


class Count(NamedTuple):
    """How many of the input's windows err, and whether that refutes a claim about them."""

    events: int
    windows: int
    refutes: bool


class Windows:
    """Sums over windows that stay within one segment of the rows, such as one subject's.

    Args:
        rows: The scores, one segment after another.
        lengths: The segments' lengths; None for one segment.
        bulk: The mean and standard deviation of the scores, far outliers apart.
        lattice: Their lattice, to which the means are rounded.
    """

    def __init__(
        self,
        rows: Floats,
        lengths: Indices | None = None,
        bulk: tuple[float, float] = (0.0, 1.0),
        lattice: Lattice | None = None,
    ) -> None:
        self.rows, self._center, self._lattice = rows, bulk[0], lattice or Lattice()
        self.lengths = np.array([rows.size]) if lengths is None else lengths
        self.starts = np.cumsum(self.lengths) - self.lengths
        self._range = float(rows.min()), float(rows.max())
        # One enormous score would leave no digits in the running sum after it.
        reach = _WIDEST * bulk[1] or np.inf
        self._running = np.zeros(rows.size + 1)
        np.subtract(rows, self._center, out=self._running[1:])
        if max(self._range[1] - self._center, self._center - self._range[0]) > reach:
            np.clip(self._running, -reach, reach, out=self._running)
        np.cumsum(self._running, out=self._running)
        self._rounding = 4e-16 * float(max(self._running.max(), -self._running.min()))

    def stride(self, n: int) -> int:
        """Windows overlap, which brings more events, unless there are very many without that."""
        return min(n, max(-(-n // 8), -(-self.rows.size // _MOST_WINDOWS)))

    def counts(self, n: int, stride: int) -> Indices:
        """How many windows each segment holds."""
        return np.maximum((self.lengths - n) // stride + 1, 0)

    def sums(self, n: int, stride: int, span: int | None = None, skip: int = 0) -> Floats:
        """Sums of n centered rows, from ``skip`` rows into each window of ``span`` rows."""
        counts, running = self.counts(span or n, stride), self._running[skip:]
        if counts.size == 1:
            return running[n::stride][: counts[0]] - running[::stride][: counts[0]]
        first = np.repeat(self.starts - (np.cumsum(counts) - counts) * stride, counts)
        first += np.arange(0, first.size * stride, stride)
        return running[n:].take(first) - running.take(first)

    def means(self, n: int, stride: int) -> Floats:
        """The windows' means, in order."""
        if n == stride == 1:
            return self.rows
        means = self._center + self.sums(n, stride) / n
        offset, span, _ = self._lattice.of_mean(n)
        if span:
            means = offset + np.rint((means - offset) / span) * span
        # A window that lies wholly at an end of the range, as under a clip, has exactly that mean.
        low, high = self._range
        means[means <= low + self._rounding], means[means >= high - self._rounding] = low, high
        return means

    def count(self, n: int, cut: float, sign: int, log_p: float) -> Count:
        """Count the windows with sign·mean ≥ cut, against the claim that at most exp(log_p) do."""
        stride = max(n // 4, 1)
        hits = np.flatnonzero(sign * self.means(n, stride) >= cut)
        windows, chance = int(self.counts(n, stride).sum()), np.exp(log_p)
        if not hits.size:
            return Count(0, windows, False)
        # Any window can start an excursion, and windows that do not overlap are binomial trials.
        apart = -(-n // stride)
        excursions = 1 + np.count_nonzero(np.diff(hits) >= apart)
        disjoint = np.count_nonzero(hits % apart == 0)
        p_value = min(
            gammainc(excursions, windows * chance),
            bdtrc(disjoint - 1, -(-windows // apart), chance) if disjoint else 1.0,
        )
        return Count(hits.size, windows, bool(p_value < CONTRADICTION))
