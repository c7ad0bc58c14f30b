"""Whether neighbouring rows are related, and over how many rows."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import ndtri

from ldpjax.estimation.summary import Summary
from ldpjax.theory.convolution import Floats

_FALSE_DETECTIONS = 0.002
_LAGS = 8
_FEWEST_BLOCKS = 20
_TESTED_ROWS = 2**21


def _deviate(x: Floats, lag: int) -> float:
    """A centered series' autocorrelation in standard errors.

    Of the usual standard error and one from the products themselves, the larger keeps the test
    honest both for rare spikes and for their absence.
    """
    products = x[lag:] * x[:-lag]
    variance = max(products @ products, (x @ x) ** 2 / x.size)
    return float(products.sum() / math.sqrt(variance)) if variance > 0 else 0.0


def is_dependent(summary: Summary, tests: int = 1) -> bool:
    """Test for correlation in the scores and in their sizes, at short lags and between blocks.

    Independent rows are flagged about once in 500 times, over all of ``tests`` such calls. Rows
    that are sorted by score carry no order to test, and count as independent.
    """
    if summary.is_sorted or summary.count < _FEWEST_BLOCKS:
        return False
    points, rows = summary.points, summary.rows[:_TESTED_ROWS]
    low, middle, high = (points.quantile(level) for level in (0.005, 0.5, 0.995))
    offsets = (np.clip(rows, low, high) if low < high else rows) - middle
    offsets /= np.abs(offsets).max() or 1.0
    deviates = []
    for series in (offsets, np.abs(offsets)):
        blocks = series - series.mean()
        if np.abs(blocks).max() < 1e-12:
            continue
        deviates += [_deviate(blocks, lag) for lag in range(2, _LAGS + 1)]
        while blocks.size >= _FEWEST_BLOCKS:
            deviates.append(_deviate(blocks, 1))
            blocks = blocks[:-1:2] + blocks[1::2]
    return bool(deviates) and max(map(abs, deviates)) > -ndtri(
        _FALSE_DETECTIONS / (2 * len(deviates) * tests)
    )


def memory_length(variances: Floats, rows: int) -> int | None:
    """The block length past which the variance of a sum grows in proportion, if there is one.

    Args:
        variances: The variances of sums of 1, 2, 4, … consecutive rows.
        rows: The length of the series.
    """
    lengths = 2 ** np.arange(variances.size)
    slopes = np.diff(variances, prepend=0.0) / np.diff(lengths, prepend=0)
    noise = np.sqrt(lengths / rows)
    for j in range(variances.size - 1):
        change = np.abs(slopes[j + 1 :] - slopes[j])
        allowed = 0.02 + noise[j + 1 :] * np.where(np.arange(change.size) < 2, 2.0, 7.0)
        if slopes[j] > 0 and np.all(change <= allowed * slopes[j]):
            # The test shows only that what remains is hidden by noise, so go one step further.
            return int(lengths[j + 1]) if slopes[j + 1] > 0 else int(lengths[j])
    return None
