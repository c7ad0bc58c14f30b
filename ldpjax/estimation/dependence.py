"""Whether neighbouring rows are related, and over how many rows."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import bdtrc, ndtr

from ldpjax.estimation.summary import Summary
from ldpjax.theory.convolution import Floats, dot

_FALSE_DETECTIONS = 0.002
_FEWEST_BLOCKS = 20
_TESTED_ROWS = 2**21
_SPECTRUM_ROWS = 2**17 - 1


def _deviate(x: Floats, lag: int) -> float:
    """A centered series' autocorrelation in standard errors.

    Of the usual standard error and one from the products themselves, the larger keeps the test
    honest both for rare spikes and for their absence.
    """
    products = x[lag:] * x[:-lag]
    variance = max(dot(products, products), dot(x, x) ** 2 / x.size)
    return float(products.sum() / math.sqrt(variance)) if variance > 0 else 0.0


def _centered(summary: Summary) -> list[Floats]:
    """The scores and their sizes, with the extremes pulled in so that they cannot decide a test."""
    points, rows = summary.points, summary.rows[:_TESTED_ROWS]
    low, middle, high = (points.quantile(level) for level in (0.005, 0.5, 0.995))
    offsets = (np.clip(rows, low, high) if low < high else rows) - middle
    offsets /= np.abs(offsets).max() or 1.0
    both = (series - series.mean() for series in (offsets, np.abs(offsets)))
    return [series for series in both if np.abs(series).max() > 1e-12]


def _strongest_lag(series: Floats) -> tuple[int, float]:
    """The lag with the largest autocorrelation, and the p-value of that among all lags tried."""
    x = series[:_SPECTRUM_ROWS]
    lags, size = max(min(x.size // 10, 4096), 1), 2 ** (x.size.bit_length() + 1)
    products = np.fft.irfft(np.abs(np.fft.rfft(x, size)) ** 2, size)[1 : lags + 1]
    lag = int(np.abs(products).argmax()) + 1
    return lag, 2 * lags * float(ndtr(-abs(_deviate(series, lag))))


def echo(summary: Summary) -> int:
    """The lag at which the rows are most strongly related, or 0."""
    lags = [_strongest_lag(series) for series in _centered(summary)[:1]]
    return next((lag for lag, chance in lags if chance < _FALSE_DETECTIONS), 0)


def _bursts(rows: Floats) -> Iterator[float]:
    """P-values for the extreme scores coming closer together than chance would have it."""
    for signed in (rows, -rows):
        most = min(1000, rows.size // 20)
        largest = np.sort(np.partition(signed, -most - 1)[-most - 1 :])[::-1]
        for rank in {min(20, most), min(150, most), most}:
            beyond = np.flatnonzero(signed > largest[rank])
            if beyond.size < 2:
                beyond = np.flatnonzero(signed >= largest[0])
            for reach in (1, 8) if beyond.size > 1 else ():
                close = int(np.sum(np.diff(beyond) <= reach))
                yield float(
                    bdtrc(close - 1, beyond.size - 1, 1 - (1 - beyond.size / rows.size) ** reach)
                )


def is_dependent(summary: Summary, tests: int = 1) -> bool:
    """Test the scores and their sizes at every lag and between blocks, and the extremes for bursts.

    Independent rows are flagged about once in 500 times, over all of ``tests`` such calls. Rows
    that are sorted by score carry no order to test, and count as independent.
    """
    if summary.is_sorted or summary.count < _FEWEST_BLOCKS:
        return False
    chances = list(_bursts(summary.rows[:_TESTED_ROWS]))
    for blocks in _centered(summary):
        chances.append(_strongest_lag(blocks)[1])
        while blocks.size >= _FEWEST_BLOCKS:
            chances.append(2 * float(ndtr(-abs(_deviate(blocks, 1)))))
            blocks = blocks[:-1:2] + blocks[1::2]
    return bool(chances) and min(chances) * len(chances) * tests < _FALSE_DETECTIONS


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
