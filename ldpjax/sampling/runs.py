"""From independent runs to an estimate and an interval."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Array = NDArray[np.float64]

MIN_RUNS = 8
MAX_ERROR = 0.25
"""Above this relative error an interval from a few runs stops being reliable."""


class Summary(NamedTuple):
    """At each level: the log estimate, its relative standard error, and the number of runs."""

    log_p: Array
    error: Array
    runs: Array

    @classmethod
    def unknown(cls, count: int) -> Summary:
        return cls(np.full(count, np.nan), np.full(count, np.nan), np.full(count, MIN_RUNS * 1.0))

    def margin(self, confidence: float, above: bool = True) -> Array:
        """How far the interval on log p reaches above the estimate, or below it."""
        # Wider than Student's, and more so above. Runs are skewed and stop when their spread looks
        # small, which is when they have missed their rare large values.
        return (1.4 if above else 1.1) * stdtrit(self.runs - 1, (1 + confidence) / 2) * self.error

    def put(self, where: Any, other: Summary, chosen: Any = ...) -> None:
        for mine, theirs in zip(self, other, strict=True):
            mine[where] = theirs[chosen]


def log_sum(log_terms: Array, axis: int | None = None) -> Any:
    """log Σ exp. SciPy's takes ten times as long on arrays of this size."""
    top = np.max(log_terms, axis=axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore", over="ignore"):
        return np.log(np.exp(log_terms - top).sum(axis=axis)) + np.squeeze(top, axis)


def log_tails(values: Array, log_weights: Array, levels: Array) -> Array:
    """Each run's log weight at or above each rising level: (runs, points) → (runs, levels)."""
    runs, bins = len(values), len(levels) + 1
    passed = np.searchsorted(levels, values, side="right")
    log_weights = np.where(passed > 0, log_weights, -np.inf)
    top = log_weights.max(initial=-np.inf)
    top = top if np.isfinite(top) else 0.0
    index = passed + bins * np.arange(runs)[:, None]
    sums = np.bincount(index.ravel(), np.exp(log_weights - top).ravel(), runs * bins)
    with np.errstate(divide="ignore"):
        return np.log(sums.reshape(runs, bins)[:, :0:-1].cumsum(axis=1)[:, ::-1]) + top


def summarize(log_estimates: Array, points: int) -> Summary:
    """Average unbiased runs, of shape (runs, levels), which used that many points in all."""
    runs = len(log_estimates)
    log_p = log_sum(log_estimates, axis=0) - np.log(runs)
    with np.errstate(invalid="ignore"):
        variance = np.exp(log_estimates - log_p).var(axis=0, ddof=1) / runs
    # Runs can agree exactly, as when every point is in the event, without being exact.
    error = np.where(np.isfinite(log_p), np.sqrt(variance + (2 / points) ** 2), np.inf)
    log_p = np.where(np.isfinite(log_p), np.minimum(log_p, 0.0), np.nan)
    return Summary(log_p, error, np.full(log_p.shape, runs * 1.0))
