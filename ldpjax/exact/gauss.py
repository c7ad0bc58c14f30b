"""The two-point Gauss rule, which replaces a bin of scores and keeps its moments 0 to 3."""

from __future__ import annotations

from typing import Any


def two_point_rule(mean: Any, variance: Any, third: Any) -> tuple[Any, Any, Any]:
    """Two nodes with the given mean and central moments, and the upper node's share of the mass.

    The variance must be positive. Takes NumPy or JAX arrays, and returns the same kind.
    """
    skew = third / (2 * variance)
    half_gap = (skew**2 + variance) ** 0.5
    return mean + skew - half_gap, mean + skew + half_gap, (half_gap - skew) / (2 * half_gap)
