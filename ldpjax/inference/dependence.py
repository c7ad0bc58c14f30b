"""Whether rows are related, at any scale.

Dependence that hardly shows between neighbours still decides far tails: a drifting spread, a weak
slow drift, rare bursts. So the normal scores of the ranks, and their squares, are summed over
blocks of every power of two. At each length an analysis of variance tests the blocks, and the most
extreme is held against the tail that independent rows would give it. Further tests look at single
lags, and at how near to each other the most extreme rows lie.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, gammainc, gammaincc, ndtr, ndtri

from ldpjax.exact.convolution import Floats, dot
from ldpjax.exact.points import Points
from ldpjax.inference.windows import Indices

_FALSE_DETECTIONS = {"variances": 0.0015, "extremes": 0.002, "lags": 0.0004, "bursts": 0.0004}

_FEWEST_ROWS, _FEWEST_BLOCKS = 20, 8
_SPECTRUM_ROWS = 2**17 - 1
_TILTS = np.geomspace(0.01, 30, 20)
_PEAK_RANKS = np.array([1, 3, 8])
_SURELY_SORTED = 8


class _Feature(NamedTuple):
    """A function of each row, with mean 0 and variance 1, and its law."""

    rows: NDArray[np.float32]
    values: Floats
    weights: Floats


def _features(rows: Floats) -> list[_Feature]:
    """The normal scores of the ranks, and their squares unless the rows take only two values.

    Rows are ranked by the leading 16 bits of their distance from the median, which needs no sort.
    """
    sample = rows[:: rows.size // 1024 + 1]
    middle = np.median(sample)
    unit = np.abs(sample - middle).mean() or np.ptp(rows) or 1.0
    offsets = np.empty(rows.size, np.float32)
    with np.errstate(over="ignore"):
        np.multiply(rows - middle, 1 / unit, out=offsets, casting="same_kind")
    offsets += np.float32(0)  # Or −0 would rank below 0.
    keys = np.right_shift(offsets.view(np.uint32), 16, dtype=np.intp)
    counts = np.bincount(keys, minlength=2**16)
    seen = np.flatnonzero(counts)
    seen = np.append(seen[seen >= 2**15][::-1], seen[seen < 2**15])
    weights = counts[seen] / rows.size
    scores, found = ndtri(np.cumsum(weights) - weights / 2), []
    for values in (scores, scores**2)[: min(seen.size - 1, 2)]:
        values = values - dot(weights, values)
        values /= math.sqrt(dot(weights, values**2))
        table = np.zeros(2**16, np.float32)
        table[seen] = values
        found.append(_Feature(table.take(keys), values, weights))
    return found


def spread_scores(rows: Floats) -> Floats | None:
    """How far out each row lies, as a series whose own memory is that of the spread."""
    return next((feature.rows.astype(float) for feature in _features(rows)[1:]), None)


def _autocorrelation_z(x: Floats, lag: int) -> float:
    """A centered series' autocorrelation in standard errors.

    It takes the larger of the usual standard error and one from the products themselves, so that
    the test keeps its level whether or not the series has rare spikes.
    """
    products = x[lag:] * x[:-lag]
    variance = max(dot(products, products), dot(x, x) ** 2 / x.size)
    return float(products.sum() / math.sqrt(variance)) if variance > 0 else 0.0


def _strongest_lag(feature: _Feature) -> tuple[int, float]:
    """The lag with the largest autocorrelation, and the p-value of that among all lags tried."""
    x = feature.rows[:_SPECTRUM_ROWS]
    lags, size = max(min(x.size // 10, 4096), 1), 2 ** (x.size.bit_length() + 1)
    products = np.fft.irfft(np.abs(np.fft.rfft(x, size)) ** 2, size)[1 : lags + 1]
    lag = int(np.abs(products).argmax()) + 1
    deviate = _autocorrelation_z(feature.rows[: 8 * _SPECTRUM_ROWS].astype(float), lag)
    return lag, 2 * lags * float(ndtr(-abs(deviate)))


def dominant_lag(rows: Floats) -> int:
    """The lag at which the rows are most strongly related, or 0."""
    lags = map(_strongest_lag, _features(rows[: 8 * _SPECTRUM_ROWS])[:1])
    return next((lag for lag, chance in lags if chance < _FALSE_DETECTIONS["lags"]), 0)


def _extremes(sums: NDArray[np.floating], log_mgf: Floats, tilts: Floats, discrete: bool) -> float:
    """A p-value for the highest and lowest peaks of these overlapping sums, as Poisson counts."""
    chances = []
    for way in (1, -1):
        # Only the sums near the extremes are looked at, so that long arrays need no sort.
        tops = np.maximum.reduceat(way * sums, np.arange(0, sums.size, sums.size // 256 + 2))
        padded = np.pad(tops, 1, constant_values=-np.inf)
        peaks = np.sort(tops[(tops > padded[:-2]) & (tops >= padded[2:])])[::-1]
        ranks = _PEAK_RANKS[peaks.size >= _PEAK_RANKS]
        rates = np.max(way * peaks[ranks - 1, None] * tilts - log_mgf, 1, initial=0.0)
        # The normal tail of the deviate is too low on a lattice, where Chernoff's bound serves.
        tails = np.exp(-rates) if discrete else ndtr(-np.sqrt(2 * rates))
        chances += list(gammainc(ranks, sums.size * tails))
    return float(min(chances) * len(chances))


def _scales(feature: _Feature) -> Iterator[tuple[float, float]]:
    """For each length, p-values for the variance of two blocks' sum, and for its extremes."""
    blocks, values, weights = feature
    rows, skew = blocks.size, dot(weights, values**3)
    tilts = np.append(-_TILTS, _TILTS)
    points = Points.of(values, weights).thinned(8)
    raised = tilts[:, None] * points.values
    log_mgf = raised.max(1) + np.log(np.exp(raised - raised.max(1)[:, None]) @ points.counts)
    length, within, discrete = 1, 0.0, weights.max() > 0.05
    end = float(max(weights[0], weights[-1]))
    while blocks.size >= _FEWEST_BLOCKS:
        # The sum of all products of two rows in one block, and half of those in adjacent blocks,
        # is a quadratic form. A gamma law takes its first three cumulants.
        pairs = blocks[1:] + blocks[:-1]
        even = float(dot(blocks[:-1:2], blocks[1::2]))
        form = within + even + float(dot(blocks[1:-1:2], blocks[2::2]))
        variance = rows * (3 * length - 2)
        third = rows * (20 * length**2 - 36 * length + 16 + skew**2 * (5 * length - 4))
        shape = 4 * variance**3 / max(third, 1e-3 * variance**1.5) ** 2
        deviate = (form + 2 * length - 1) / math.sqrt(variance)
        # Long windows are few, so lengths between powers of two are tried too, to match a burst.
        windows = {2: pairs} if length <= 4 else {}
        if length >= 4:
            windows |= {3: pairs[1:] + blocks[:-2], 4: pairs[2:] + pairs[:-2]}
        # Extremes count as discrete if any value is a large atom, or if a window could well lie
        # wholly among the ties at one end.
        extremes = [
            _extremes(
                x, k * length * log_mgf, tilts, discrete or x.size * end ** (k * length) > 0.01
            )
            for k, x in windows.items()
        ]
        yield (
            float(gammaincc(shape, max(shape + deviate * math.sqrt(shape), 0))),
            min(extremes) * len(extremes),
        )
        blocks, length, within = pairs[::2].copy(), 2 * length, within + 2 * even


def _bursts(feature: _Feature) -> Iterator[float]:
    """P-values for the extreme scores coming closer together than chance would have it."""
    rows, most = feature.rows, min(1000, feature.rows.size // 20)
    for way in (1, -1):
        values = (way * feature.values[::-way]).astype(np.float32)
        ranks = np.cumsum(feature.weights[::-way]) * rows.size
        levels = values[
            np.maximum(np.searchsorted(ranks, np.minimum([most, 150, 20], most)) - 1, 0)
        ]
        places = np.flatnonzero(rows >= levels[0] if way > 0 else rows <= -levels[0])
        for level in set(levels):
            beyond = places[way * rows[places] >= level]
            for reach in (1, 8) if beyond.size > 1 else ():
                close = int(np.sum(np.diff(beyond) <= reach))
                chance = 1 - (1 - beyond.size / rows.size) ** reach
                yield float(bdtrc(close - 1, beyond.size - 1, chance))


def sorted_segments(rows: Floats, lengths: Indices) -> NDArray[np.bool_]:
    """Which segments of the rows only rise, or only fall."""
    starts = np.cumsum(lengths) - lengths
    rises, falls = np.append(False, rows[1:] > rows[:-1]), np.append(False, rows[1:] < rows[:-1])
    rises[starts] = falls[starts] = False
    return ~(np.logical_or.reduceat(rises, starts) & np.logical_or.reduceat(falls, starts))


def is_dependent(rows: Floats, tests: int = 1) -> bool:
    """Whether any test rejects independence.

    Independent rows are flagged about 4 times in 1,000, over all of ``tests`` such calls.
    Rows that are sorted by score carry no order to test, and count as independent.
    """
    if rows.size < _FEWEST_ROWS or sorted_segments(rows, np.array([rows.size]))[0]:
        return False
    features = _features(rows)
    variances, extremes = zip(*(p for f in features for p in _scales(f)), strict=True)
    lags = [_strongest_lag(feature)[1] for feature in features]
    return any(
        chance * len(chances) * tests < level
        for level, chances in zip(
            _FALSE_DETECTIONS.values(),
            (variances, extremes, lags, list(_bursts(features[0]))),
            strict=True,
        )
        for chance in chances
    )


def is_dependent_within(rows: Floats, lengths: Indices) -> bool:
    """One test for many segments, each with a law of its own.

    Each segment's rows are replaced by uniform draws in the same order, which makes them all one
    independent sample if the rows were independent within segments.
    """
    tested = ~sorted_segments(rows, lengths) | (lengths < _SURELY_SORTED)
    rows, lengths = rows[np.repeat(tested, lengths)], lengths[tested]
    if rows.size < _FEWEST_ROWS:
        return False
    # The draws only break ties and stand in for ranks, so a fixed seed keeps results reproducible.
    rng, segment = np.random.default_rng(0), np.repeat(np.arange(lengths.size), lengths)
    shuffle, ranks = rng.permutation(rows.size), np.empty(rows.size)
    ranks[shuffle[np.argsort(rows[shuffle])]] = np.arange(rows.size) / rows.size
    uniform = np.empty(rows.size)
    uniform[np.argsort(segment + ranks)] = np.sort(segment + rng.random(rows.size)) - segment
    return is_dependent(uniform)
