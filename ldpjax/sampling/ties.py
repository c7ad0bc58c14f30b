"""Ties between a statistic and its threshold.

Ties go to the upper tail. But 7/100 in float32 is not 0.07 in float64, so a value counts as tied
when it falls short by no more than rounding. Where draws of T tie with each other, as on a lattice,
the rounding of a whole sum is allowed. Where T is so narrow that rounding would span much of its
law, almost none is allowed.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ldpjax import checks
from ldpjax.exact.lattice import Lattice, lattice_within
from ldpjax.sampling.staging import namespace
from ldpjax.sampling.target import check_untraced

_SUM_ROUNDING = 64
_NEGLIGIBLE = 0.002
"""A move of the threshold, as a share of the spread of T, that no estimate feels."""


def thresholds_of(threshold: Any) -> NDArray[np.float64]:
    """Checked thresholds."""
    check_untraced(threshold)
    (array,) = checks.broadcast(checks.numbers("threshold", threshold))
    if np.isnan(array).any():
        raise ValueError("threshold must not be NaN")
    return array


def _ties(ordered: Any, dtype: Any, xp: Any) -> tuple[Any, Any]:
    """Whether most sorted draws tie within the rounding of a sum, and by how much they differ."""
    ordered = xp.where(xp.isfinite(ordered), ordered, 0)
    size = xp.maximum(xp.abs(ordered[1:]), xp.median(xp.abs(ordered)))
    gaps = xp.abs(xp.diff(ordered))
    small = gaps <= _SUM_ROUNDING * float(np.finfo(dtype).eps) * size
    middle = slice(len(gaps) // 8, len(gaps) - len(gaps) // 8)
    blurs = xp.where(small, gaps, 0)[middle]
    # Ties leave the spread to the gaps between them. In a continuous law the small gaps hold it.
    return (blurs.sum() <= 0.1 * gaps[middle].sum()) & (small.mean() > 0.5), blurs.max(initial=0)


def are_tied(draws: jax.Array) -> jax.Array:
    """Whether most plain draws of T tie with another."""
    return _ties(jnp.sort(draws), draws.dtype, jnp)[0]


def cuts_of(thresholds: Any, draws: Any, sign: Any, dtype: Any) -> Any:
    """Each threshold's tail as the event sign·T ≥ cut, given plain draws of T. NumPy or JAX."""
    xp = namespace(draws, thresholds)
    ordered, info = xp.sort(draws), np.finfo(dtype)
    tied, blur = _ties(ordered, dtype, xp)
    size = xp.abs(xp.where(xp.isfinite(thresholds), thresholds, 0))
    slack = float(info.eps) * size * xp.where(tied, _SUM_ROUNDING, 1) + xp.where(tied, 8 * blur, 0)
    with np.errstate(invalid="ignore", over="ignore"):
        spread = ordered[3 * len(ordered) // 4] - ordered[len(ordered) // 4]
        exact = thresholds - xp.where(spread > 0, xp.minimum(slack, _NEGLIGIBLE * spread), slack)
        cuts = exact.astype(draws.dtype)
    cuts = xp.where(cuts < exact, xp.nextafter(cuts, xp.full_like(cuts, np.inf)), cuts)
    beyond = xp.nextafter(-cuts, xp.full_like(cuts, np.inf))
    # Compiled code takes the numbers next to 0 for 0.
    return xp.where(sign > 0, cuts, xp.where(cuts == 0, info.tiny, beyond)).astype(draws.dtype)


def lattice_of(values: NDArray[Any], dtype: Any) -> Lattice:
    """The lattice that a sample of computed values lies on, if any."""
    values = np.sort(values[np.isfinite(values)]).astype(np.float64)
    tied = len(values) > 1 and _ties(values, dtype, np)[0]
    slack = _SUM_ROUNDING * float(np.finfo(dtype).eps) * np.abs(values).max(initial=0)
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > slack)
    if not tied or np.sum(np.diff(starts, append=len(values)) > 1) < 2:
        return Lattice()
    points = np.add.reduceat(values, starts) / np.diff(starts, append=len(values))
    lattice = lattice_within(points, slack / 2)
    return lattice._replace(error=min(slack, lattice.span / 100))
