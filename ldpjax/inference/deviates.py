"""An LMGF tabulated by tilt, which gives the normal deviate of any threshold without a search."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldpjax.exact.convolution import Floats


class TiltTable(NamedTuple):
    """φ, φ′ and φ″ at increasing tilts, none of them 0. Each has shape (laws, tilts)."""

    tilts: Floats
    log_mgf: Floats
    means: Floats
    variances: Floats

    @classmethod
    def of(cls, x: Floats, weights: Floats, tilts: Floats) -> TiltTable:
        """From increasing points, shape (laws, k), and weights, shape (laws, 1 or tilts, k)."""
        ends = np.where(tilts > 0, x[:, -1:], x[:, :1])
        offsets = x[:, None] - ends[..., None]
        raised = weights * np.exp(tilts[:, None] * offsets)
        total = np.maximum(raised.sum(-1), 1e-300)
        raised *= offsets
        first, second = raised.sum(-1) / total, np.einsum("gtk,gtk->gt", raised, offsets) / total
        return cls(
            np.broadcast_to(tilts, total.shape),
            tilts * ends + np.log(total),
            np.maximum.accumulate(ends + first, -1),
            np.maximum(second - first**2, 1e-300),
        )

    @property
    def deviates(self) -> Floats:
        """sign(t) √(2I), which is nearly linear in the mean."""
        rates = np.maximum(self.tilts * self.means - self.log_mgf, 1e-300)
        return np.sign(self.tilts) * np.sqrt(2 * rates)

    def locate(self, means: Floats) -> tuple[NDArray[np.intp], Floats]:
        """For means of shape (laws, j): the flat index of the entry before each, and how far on.

        The second is from 0 to 1 inside the table.
        """
        laws, size = self.means.shape
        before = (self.means[:, None, 1:-1] <= means[..., None]).sum(-1)
        before += size * np.arange(laws)[:, None]
        left, right = self.means.take(before), self.means.take(before + 1)
        return before, (means - left) / np.maximum(right - left, 1e-100)

    def deviate_at(self, means: Floats) -> Floats:
        """The deviate of each mean, by monotone cubic interpolation.

        Outside the table the rate follows its tangent, which it never falls below.
        """
        before, place = self.locate(means)
        deviates, share = self.deviates, np.clip(place, 0, 1)
        low, high = deviates.take(before), deviates.take(before + 1)
        start, stop = self.means.take(before), self.means.take(before + 1)
        rise, tilts = high - low, (self.tilts.take(before), self.tilts.take(before + 1))
        first, last = (
            np.minimum(tilt / deviate * (stop - start), 3 * rise) - rise
            for tilt, deviate in zip(tilts, (low, high), strict=True)
        )
        inside = low + share * (rise + (1 - share) * ((1 - share) * first - share * last))
        outside = np.where(place > 1, tilts[1], tilts[0]) * (means - start - share * (stop - start))
        return np.copysign(np.sqrt(inside**2 + 2 * np.abs(outside)), inside)
