"""Scores that take evenly spaced values, and what that means for ties with a threshold."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ldpjax.exact.convolution import Floats

_FINEST_LATTICE = 10**7


class Lattice(NamedTuple):
    """Values are ``offset`` plus multiples of ``span``, give or take ``error``.

    The span is 0 where there is no lattice.
    """

    offset: float = 0.0
    span: float = 0.0
    error: float = 0.0

    def of_mean(self, n: int) -> Lattice:
        """The lattice of a mean of n such values."""
        return self._replace(span=self.span / n)

    def cut(self, threshold: float, sign: int) -> float:
        """Turn either tail into the event sign·T ≥ cut, with the cut clear of any tie.

        This is where ties are settled: T ≥ γ for the sign +1, and T < γ for −1. On a lattice the
        cut is halfway between two values, which is also the continuity correction.
        """
        if math.isinf(threshold):
            return sign * threshold
        slack = 4 * math.ulp(threshold) + self.error
        if not self.span or abs(threshold - self.offset) > 1e15 * self.span:
            return sign * (threshold - slack)
        steps = math.ceil((threshold - self.offset) / self.span - min(slack / self.span, 0.25))
        return sign * (self.offset + (steps - 0.5) * self.span)


def lattice_within(values: Floats, tolerance: float) -> Lattice:
    """Euclid's algorithm on the gaps between increasing values, each good to ``tolerance``."""
    gaps = np.diff(values)
    # Two values are equal if they differ by rounding at their own size, not at the largest one.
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
        return (
            Lattice(float(values[0]), float(span), tolerance) if error <= tolerance else Lattice()
        )
    return Lattice()


def find_lattice(values: Floats) -> Lattice:
    """The coarsest lattice that holds these increasing values, at their stored precision."""
    size = float(np.abs(values[[0, -1]]).max())
    exact = lattice_within(values, 4 * np.finfo(np.float64).eps * size)
    if not 1e-30 < size < 1e30 or np.any(values.astype(np.float32) != values):
        return exact
    # Short binary fractions, such as integers, lost nothing in single precision. Tenths did.
    if exact.span > 1e-5 * size:
        return exact
    rounded = lattice_within(values, float(np.finfo(np.float32).eps) * size)
    return rounded if rounded.span > exact.span else exact
