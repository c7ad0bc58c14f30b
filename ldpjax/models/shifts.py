"""The best test of N(0, 1) against N(θ, 1) with θ unknown: a composite problem solved exactly.

For equally likely θ the LLR, (32) of Braca et al. (arXiv:2207.10939), is

    T = (1/n) log mean_θ exp(n (θ x̄ − θ²/2)).

When every θ is positive, T rises with the sample mean x̄, so each error is a normal tail of x̄. As n
grows T reaches γ at x̄ = min_θ (γ/θ + θ/2), which gives the exponents.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr

from ldpjax import checks
from ldpjax.exact.search import first_nonnegative
from ldpjax.results import Side


class ShiftMixture:
    """The LLR of unit-variance normal data for positive, equally likely shifts, with exact errors.

    A trained ``Mixture`` is compared with it. In the methods, ``mean`` is that of the data,
    and the numeric arguments broadcast.

    Example:
        >>> import ldpjax as ldp
        >>> round(float(ldp.ShiftMixture([0.5, 1.5]).exponent(0.0, 1.5, "lower")), 5)
        0.78125
    """

    def __init__(self, shifts: ArrayLike) -> None:
        self.shifts = np.atleast_1d(checks.numbers("shifts", shifts)).copy()
        usable = np.isfinite(self.shifts) & (self.shifts > 0)
        if self.shifts.ndim > 1 or not self.shifts.size or not usable.all():
            raise ValueError(f"shifts must be a list of positive numbers; got {shifts!r}")

    def __call__(self, x: ArrayLike, n: int | None = None) -> jax.Array:
        """T of n observations: (..., n) → (...). The shape gives n, as for ``MeanOf``."""
        data = jnp.asarray(x)
        size, shifts = data.shape[-1], self.shifts
        sums = data.sum(-1, keepdims=True) * shifts - size * shifts**2 / 2
        return (jax.nn.logsumexp(sums, axis=-1) - math.log(len(shifts))) / size

    def _limit(self, threshold: Any) -> Any:
        """The sample mean at which the largest of the single LLRs equals the threshold."""
        return np.min(threshold[..., None] / self.shifts + self.shifts / 2, axis=-1)

    def exponent(self, threshold: ArrayLike, mean: ArrayLike, side: Side = "upper") -> Any:
        """The exponent of P(T ≥ γ) or P(T < γ); 0 if the event is typical."""
        gap = self._limit(checks.numbers("threshold", threshold)) - checks.numbers("mean", mean)
        return np.maximum(checks.side(side) * gap, 0.0) ** 2 / 2

    def log_tail(
        self, threshold: ArrayLike, n: ArrayLike, mean: ArrayLike, side: Side = "upper"
    ) -> Any:
        """The log of P(T ≥ γ) or P(T < γ) at n observations."""
        at, sizes = checks.broadcast(checks.numbers("threshold", threshold), checks.observations(n))
        edge = np.vectorize(self._sample_mean, otypes=[float])(at, sizes)
        return log_ndtr(checks.side(side) * np.sqrt(sizes) * (checks.numbers("mean", mean) - edge))

    def _sample_mean(self, threshold: float, n: int) -> float:
        """The sample mean at which T equals the threshold."""
        if not math.isfinite(threshold):
            return threshold
        shifts, start = self.shifts, float(self._limit(np.asarray(threshold)))

        def gap(mean: float) -> float:
            total = np.logaddexp.reduce(n * (mean * shifts - shifts**2 / 2))
            return float(total - math.log(len(shifts))) / n - threshold

        return first_nonnegative(gap, start, 1 + abs(start), xtol=1e-15)
