"""Ties between a statistic and its threshold.

Ties go to the upper tail. But 7/100 in float32 is not 0.07 in float64, so a value counts as tied
when it falls short by no more than rounding. On a lattice, the rounding of a whole sum is allowed.
Where T is so narrow that rounding would span much of its law, almost none is allowed.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldpjax import checks
from ldpjax.exact.lattice import lattice_within

_SUM_ROUNDING = 64
NEGLIGIBLE = 0.002
"""A move of the threshold, as a share of the spread of T, that no estimate feels."""


class Lattice(NamedTuple):
    """Values are ``offset`` plus multiples of ``span``, give or take ``slack``; 0 without one.

    ``most`` limits how far its own rounding may move a threshold.
    """

    offset: float = 0.0
    span: float = 0.0
    slack: float = 0.0
    most: float = np.inf


def _no_lattice(values: NDArray[np.float64], dtype: Any) -> Lattice:
    """Where the middle of a sorted sample leaves few gaps wider than rounding, it has no ties."""
    middle = values[len(values) // 4 : 3 * len(values) // 4]
    gaps = np.diff(middle)
    narrow = gaps <= 4 * float(np.finfo(dtype).eps) * np.abs(middle[1:])
    dense = gaps[narrow].sum() > gaps[~narrow].sum() and np.count_nonzero(gaps) > 8
    return Lattice(most=NEGLIGIBLE * float(gaps.sum()) if dense else np.inf)


def lattice_of(values: NDArray[Any], dtype: Any) -> Lattice:
    """The lattice that a sample lies on, if any."""
    values = np.sort(values[np.isfinite(values)]).astype(np.float64)
    slack = _SUM_ROUNDING * float(np.finfo(dtype).eps) * np.abs(values).max(initial=0.0)
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > slack)
    if not 2 <= len(starts) <= len(values) / 4:
        return _no_lattice(values, dtype)
    points = np.add.reduceat(values, starts) / np.diff(starts, append=len(values))
    offset, span, _ = lattice_within(points, slack / 2)
    if not span or np.abs((values - offset + span / 2) % span - span / 2).max() > min(
        span / 100, slack
    ):
        return _no_lattice(values, dtype)
    return Lattice(offset, span, min(slack, span / 100))


def thresholds_of(threshold: Any) -> NDArray[np.float64]:
    """Checked thresholds."""
    (array,) = checks.broadcast(checks.numbers("threshold", threshold))
    if np.isnan(array).any():
        raise ValueError("threshold must not be NaN")
    return array


def cuts_of(thresholds: NDArray[np.float64], lattice: Lattice, dtype: Any) -> NDArray[np.float64]:
    """For each threshold, the least value that counts as reaching it."""
    size = np.abs(np.where(np.isfinite(thresholds), thresholds, 0.0))
    rounding = np.minimum(2 * float(np.finfo(dtype).eps) * size, lattice.most)
    return thresholds - np.maximum(rounding, lattice.slack)
