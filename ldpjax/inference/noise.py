"""The noise within subjects, measured by contrasts in which their effects cancel."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ldpjax.exact.convolution import Floats, dot
from ldpjax.inference.windows import Windows

_FEWEST_CONTRASTS = 30
_SETTLED = 0.2
"""The share of the noise that may be extrapolated past the longest subjects."""


class SubjectNoise(NamedTuple):
    """The variance of a subject's mean of ℓ rows about its effect: spread × factor(ℓ)/ℓ.

    It comes from the Allan variance A(ℓ), half the mean squared difference between adjacent means
    of ℓ rows, since the variance at ℓ exceeds that at 2ℓ by A(ℓ)/2. Once ℓ is past the rows'
    memory, ℓ·A(ℓ) nears its limit as 1/ℓ.

    Attributes:
        spreads: Each subject's A(1), drawn toward the common value as far as it is uncertain.
        lengths: Powers of two.
        factors: The factor at each.
        limit: The factor for a very long mean.
        error: Its relative standard error.
        bias: How much of it was extrapolated, as a share.
        settled: Whether the subjects are longer than their rows' serial dependence.
        skewness: That of one row's noise.
        kurtosis: Its excess kurtosis.
    """

    spreads: Floats
    lengths: Floats
    factors: Floats
    limit: float
    error: float
    bias: float
    settled: bool
    skewness: float
    kurtosis: float

    @classmethod
    def of(cls, windows: Windows) -> SubjectNoise | None:
        """None if the subjects have too few second rows to measure it, or none that differ."""
        counts = windows.counts(2, 1)
        if counts.sum() < _FEWEST_CONTRASTS:
            return None
        squares, subject = _contrasts(windows, 1)
        if not squares.any():
            return None
        own = np.bincount(subject, squares, counts.size) / np.maximum(counts, 1)
        spreads = _shrunk(squares, subject, counts)
        ratios, errors, length = [1.0], [math.sqrt(3 / counts.sum())], 2
        while (counts := windows.counts(2 * length, length)).sum() >= _FEWEST_CONTRASTS:
            if not (expected := dot(own, counts)) > 0:
                break
            squares, subject = _contrasts(windows, length)
            sums = np.bincount(subject, squares, counts.size)
            ratios.append(sums.sum() / expected)
            between = math.sqrt(np.sum((sums - ratios[-1] * own * counts) ** 2)) / expected
            errors.append(max(between, ratios[-1] * math.sqrt(2 / counts.sum())))
            length *= 2
        ratio, error = np.array(ratios), np.array(errors)
        settled = next(
            j for j in range(ratio.size) if np.all(np.abs(ratio[j:] - ratio[j]) <= 3 * error[j:])
        )
        last = min(max(settled + 1, 2), ratio.size - 1)
        step = max(ratio[last] - ratio[last - 1], -ratio[last] / 2) if settled else 0.0
        limit = max(ratio[last] + step, 1e-12)
        factors = [limit - step / 1.5]
        for j in range(last - 1, -1, -1):
            factors.append((factors[-1] + ratio[j]) / 2)
        lengths = np.exp2(np.arange(last + 1))
        # Extrapolating takes twice the last ratio less the one before.
        spread = math.hypot(2 * error[last], error[last - 1]) if settled else error[last]
        found = np.array(factors[::-1]), limit, spread / limit, abs(step) / limit
        ends = last < ratio.size - 1 or abs(step) < _SETTLED * limit
        return cls(spreads, lengths, *found, ends, *_shape(windows, spreads))

    def variance(self, rows: Any) -> Floats:
        """For each subject, given one number of rows or one for each."""
        longest = self.lengths[-1]
        short = np.interp(np.log(rows), np.log(self.lengths), self.factors)
        long = self.limit - (self.limit - self.factors[-1]) * longest / rows
        return self.spreads * np.where(rows > longest, long, short) / rows


def _contrasts(windows: Windows, length: int) -> tuple[Floats, Any]:
    """ℓ/2 times each squared difference of adjacent means of ℓ rows, and its subject."""
    first, second = (windows.sums(length, length, 2 * length, skip) for skip in (0, length))
    counts = windows.counts(2 * length, length)
    return (first - second) ** 2 / (2 * length), np.repeat(np.arange(counts.size), counts)


def _shrunk(squares: Floats, subject: Any, counts: Any) -> Floats:
    """Each subject's mean square, by credibility weights that assume nothing of the scores' law.

    The covariance between a subject's two halves is the variance of the true spreads.
    """
    place = np.arange(squares.size) - (np.cumsum(counts) - counts)[subject]
    # Successive differences share a row, so the one between the halves is in neither.
    half = np.sign(place - (counts // 2)[subject]) + 1
    sums = np.bincount(3 * subject + half, squares, 3 * counts.size).reshape(-1, 3)
    own, common = sums.sum(1) / np.maximum(counts, 1), squares.mean()
    split = counts >= 3
    if not split.any():
        return np.full(counts.size, common)
    sizes = np.array([counts // 2, (counts - 1) // 2])[:, split]
    first, second = sums[split][:, [0, 2]].T / sizes / common - 1
    between = np.average(first * second, weights=counts[split])
    within = np.mean((first - second) ** 2 / (1 / sizes).sum(0))
    trust = counts * max(between, 0) / np.maximum(counts * max(between, 0) + within, 1e-300)
    return np.maximum(common + trust * (own - common), 1e-12 * common)


def _shape(windows: Windows, spreads: Floats) -> tuple[float, float]:
    """The skewness and excess kurtosis of one row.

    Subjects' unbiased third cumulants give the first. Two rows' difference has half the second.
    """
    lengths, starts = windows.lengths, windows.starts
    residuals = windows.rows - np.repeat(np.add.reduceat(windows.rows, starts) / lengths, lengths)
    residuals /= np.repeat(np.sqrt(spreads), lengths)
    steps = np.delete(np.diff(residuals), starts[1:] - 1) ** 2
    kurtosis = float(2 * (dot(steps, steps) * steps.size / steps.sum() ** 2 - 3))
    used, squares = lengths >= 3, residuals**2
    second, third = (np.add.reduceat(x, starts)[used] for x in (squares, squares * residuals))
    rows = lengths[used]
    if rows.sum() < _FEWEST_CONTRASTS or not second.any():
        return 0.0, kurtosis
    variance = second.sum() / (rows - 1).sum()
    return float(dot(third, rows / (rows - 1)) / (rows - 2).sum() / variance**1.5), kurtosis
