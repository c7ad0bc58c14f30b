"""The exact tail of a sum of n draws from a weighted point set.

At small n, or on skewed or lumpy scores, saddlepoint formulas can be off by a factor of two or
more. The exact answer is cheap. Tilt the points until the threshold is their mean, convolve n − 1
copies, and undo the tilt. Tilting first keeps the far tail above round-off. The last draw is left
out of the convolution, which gives each point's chance of carrying the sum over the threshold:
what intervals are built from.

Sums that take few values are enumerated. Others go on a grid, whose FFT is raised to a power;
for very long sums a few frequencies do. Sizes follow the data, so this module is NumPy, and nothing
in it is compiled.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldpjax.exact.search import first_nonnegative

Floats = NDArray[np.float64]

_CELLS, _FINE_CELLS, _MOST_CELLS = 2**12, 2**15, 2**17
_SPARSE_SUMS = 2e4
_ENUMERATION_BUDGET = 200_000
_FREQUENCIES = 28


class Tilted(NamedTuple):
    """Points under the weights w·exp(t x), which sum to exp(log_mgf) before they are normalized."""

    tilt: float
    weights: Floats
    log_mgf: float


class SumTail(NamedTuple):
    """log P(sum ≥ total), and for each point a multiple of that chance given one draw equals it."""

    log_p: float
    influence: Floats


def dot(a: NDArray[Any], b: NDArray[Any]) -> Any:
    """``a @ b`` for a long b. BLAS would start threads, and stall if a core is busy."""
    return np.einsum("...i,i", a, b)


def tilt_by(x: Floats, weights: Floats, t: float) -> Tilted:
    """Tilt sorted points."""
    end = x[-1] if t > 0 else x[0]
    raised = weights * np.exp(t * (x - end))
    total = raised.sum()
    return Tilted(t, raised / total, t * end + math.log(total))


def tilt_to(x: Floats, weights: Floats, mean: float, precision: float = 1e-4) -> Tilted:
    """Tilt sorted points up to that mean; not at all if they are there already."""
    offsets = x - mean
    excess = weights @ offsets
    if excess >= 0 or offsets[-1] <= 0:
        return tilt_by(x, weights, 0.0)

    def gap(log_t: float) -> float:
        raised = weights * np.exp(math.exp(log_t) * (x - x[-1]))
        return float(raised @ offsets / raised.sum())

    start = min(-excess / (weights @ (offsets - excess) ** 2 + 1e-300), 20 / offsets[-1])
    log_t = first_nonnegative(gap, math.log(start), 0.5, xtol=precision, bounds=(-600, 600))
    return tilt_by(x, weights, math.exp(log_t))


def _beyond(positions: Floats, mass: Floats, t: float, origin: float) -> Floats:
    """Untilted mass from each position upward, relative to ``origin``, with a closing zero."""
    untilted = mass * np.exp(-t * np.maximum(positions - origin, 0))
    return np.append(np.cumsum(untilted[::-1])[::-1], 0.0)


def _enumerated(x: Floats, tilted: Tilted, copies: int, needed: Floats) -> Floats | None:
    """Add one draw at a time, dropping sums that can no longer reach the threshold."""
    sums, mass, work = x, tilted.weights, 0
    for done in range(2, copies + 1):
        starts = np.searchsorted(x, needed[-1] - (copies - done) * x[-1] - sums)
        lengths = x.size - starts
        work += lengths.sum() + 2000
        if work > _ENUMERATION_BUDGET:
            return None
        rows = np.repeat(np.arange(sums.size), lengths)
        columns = np.arange(rows.size) - (np.cumsum(lengths) - x.size)[rows]
        grown = sums[rows] + x[columns]
        order = np.argsort(grown)
        grown, products = grown[order], (mass[rows] * tilted.weights[columns])[order]
        fresh = np.flatnonzero(np.diff(grown, prepend=-np.inf) > 1e-15 * np.abs(grown))
        sums, mass = grown[fresh], np.add.reduceat(products, fresh)
    return _beyond(sums, mass, tilted.tilt, needed[-1])[np.searchsorted(sums, needed)]


def _power(cells: NDArray[np.int64], mass: Floats, size: int, copies: int) -> Floats:
    """The circular convolution of that many copies."""
    spectrum = np.fft.rfft(np.bincount(cells & (size - 1), mass, size))
    significant = np.abs(spectrum) > 1e-18 ** (1 / copies)
    powered = np.zeros_like(spectrum)
    powered[significant] = spectrum[significant] ** copies
    return np.fft.irfft(powered, size)


def _interpolated(mass: Floats, positions: Floats, step: float, t: float, needed: Floats) -> Floats:
    """The untilted mass beyond each needed sum, with every cell's mass spread across it."""
    edges = np.append(positions, positions[-1] + step) - step / 2
    beyond = _beyond(positions, mass, t, needed[-1] - step) * math.exp(t * step)
    if t * step < 0.1 or beyond[0] <= 0:
        return np.interp(needed, edges, beyond)
    # Round-off is relative to the tilted mass, so it falls with the tilt as well.
    noise = np.exp(-t * np.maximum(edges - needed[-1], 0)) * 1e-20 * beyond[0] + 1e-308
    return np.exp(np.interp(needed, edges, np.log(np.maximum(beyond, noise))))


def _from_low_frequencies(
    x: Floats, tilted: Tilted, copies: int, needed: Floats, low: float, width: float
) -> Floats | None:
    """For sums so long that their law is smooth: a few frequencies, exactly, with no binning."""
    phases = np.exp(-2j * np.pi / width * (x - low / copies))
    harmonics = np.cumprod(np.broadcast_to(phases, (_FREQUENCIES, x.size)), axis=0)
    spectrum = np.append(1.0, np.einsum("kj,j->k", harmonics, tilted.weights) ** float(copies))
    if np.abs(spectrum[-4:]).max() > 1e-12:
        return None
    step = width / _CELLS
    mass = np.fft.irfft(spectrum, _CELLS)
    return _interpolated(mass, low + step * np.arange(_CELLS), step, tilted.tilt, needed).clip(0)


def _gridded(
    x: Floats, tilted: Tilted, copies: int, needed: Floats, span: float, sparse: bool, smooth: bool
) -> Floats | None:
    """The untilted mass beyond each needed sum, by FFT on a grid that covers the tilted sum."""
    weights = tilted.weights
    mean = weights @ x
    deviation = math.sqrt(weights @ (x - mean) ** 2)
    levels = [1e-10 / copies, 0.25, 0.5, 0.75]
    lowest, lower, median, upper = x[np.searchsorted(np.cumsum(weights), levels)]
    reach = 6.5 * deviation * math.sqrt(copies)
    low = max(copies * lowest, copies * mean - reach - 2 * (mean - lowest))
    width = min(copies * x[-1], copies * mean + reach + 3 * (x[-1] - mean)) - low
    width = max(width, x[-1] - x[-2])

    # Cells must be small beside the spread of the bulk, which outliers can hide from the variance.
    coarsest = min(deviation, (upper - lower) + abs(mean - median) * math.sqrt(copies))
    # The typical size of the deviations that make up the variance: σ times the root kurtosis.
    stride = math.sqrt(weights @ ((x - mean) ** 2) ** 2) / deviation if deviation else math.inf
    # Where a few outliers set the tilt, the sum of the other draws is far out in its own tail,
    # which takes finer cells.
    fineness = 0.04 if stride > deviation * math.sqrt(max(copies / 2, 9)) else 0.15
    wanted = fineness * max(min(deviation, upper - lower), coarsest / 8)
    size = max(width / wanted if wanted > 0 else 0, _FINE_CELLS if sparse else _CELLS)
    second, first = np.argpartition(weights, -2)[-2:]
    # The law of the sum may have periodic peaks, up to a stride apart. Low frequencies miss them,
    # which is harmless only if the stride is small beside the scale on which the tail changes.
    featureless = stride * max(tilted.tilt, 6.5 / reach) < 0.05 if reach else False
    too_wide = width / _MOST_CELLS > 0.3 * coarsest
    if span > 0 and width / span < min(2 * size, _MOST_CELLS if not featureless else _FINE_CELLS):
        step = span
    elif too_wide or featureless:
        return _from_low_frequencies(x, tilted, copies, needed, low, width)
    else:
        # The two heaviest points go on the grid, so that atoms such as a clip's are not smeared.
        step = width / (min(2 ** math.ceil(math.log2(size)), _MOST_CELLS) - 8)
        apart = abs(x[first] - x[second])
        step = apart / (apart // step) if apart > step else step
    size = 2 ** math.ceil(math.log2(width / step + 6))

    places = (x - x[first]) / step
    on_grid = np.abs(places - np.rint(places)) < (0.5 if step == span else 1e-9)
    places = np.where(on_grid, np.rint(places), places)
    cells = np.floor(places).astype(np.int64)
    share = (places - cells) * weights
    # If binning alone would smooth such peaks away, low frequencies do as well as a long grid.
    blur = step * math.sqrt(copies * (share @ (cells + 1 - places)))
    if size > 2 * _CELLS and blur > stride:
        quick = _from_low_frequencies(x, tilted, copies, needed, low, width)
        if quick is not None:
            return quick
    indices = math.floor((low - copies * x[first]) / step) - 2 + np.arange(size)
    positions, order = copies * x[first] + step * indices, indices & (size - 1)

    chances = np.zeros_like(x)
    atoms: Floats | float = 0.0
    if not smooth and weights[on_grid].sum() ** copies > 1e-8:
        atoms = _power(cells[on_grid], weights[on_grid], size, copies)[order]
        chances += _beyond(positions, atoms, tilted.tilt, needed[-1])[
            np.searchsorted(positions, needed)
        ]
    if smooth or not on_grid.all():
        both = np.concatenate([cells, cells + 1]), np.concatenate([weights - share, share])
        mass = _power(*both, size, copies)[order] - atoms
        chances += _interpolated(mass, positions, step, tilted.tilt, needed)
    return np.maximum(chances, 0.0)


def _is_sparse(weights: Floats, n: int) -> bool:
    """Whether so few sums matter that it makes a difference which side of a cell each is on."""
    rest = np.partition(weights, -2)[:-2]
    if rest @ rest == 0:
        return True
    kinds, draws = rest.sum() ** 2 / (rest @ rest), max(n * rest.sum(), 1.0)
    log_sums = math.lgamma(kinds + draws) - math.lgamma(kinds) - math.lgamma(draws + 1)
    return log_sums < math.log(_SPARSE_SUMS)


def sum_tail(
    x: Floats, weights: Floats, n: int, total: float, span: float = 0.0, smooth: bool = False
) -> SumTail | None:
    """P(x₁ + … + xₙ ≥ total), or None if no grid of bounded size resolves it.

    Args:
        x: Points in increasing order, shape (k,).
        weights: Their probabilities, all positive.
        n: The number of draws.
        total: The threshold on the sum. Keep it clear of ties, on the side where they belong.
        span: The lattice step of the points, or 0.
        smooth: Interpolate between lattice values, in place of the exact staircase.
    """
    influence = np.zeros_like(x)
    # A point this large settles the matter alone, so larger ones are no different.
    enough = total - (n - 1) * x[0]
    last = min(int(np.searchsorted(x, enough)), x.size - 1)
    top = x[last] if span > 0 else min(x[last], enough + 1e-3 * abs(enough - x[0]))
    if span > 0 and top > enough:
        top -= span * ((top - enough) // span)
    # A point this small rules the event out.
    first = int(np.searchsorted(x[: last + 1], total - (n - 1) * top))
    if first > last or n * top < total:
        return SumTail(-math.inf, influence)
    kept = np.append(x[first:last], top)
    mass = np.append(weights[first:last], weights[last:].sum())
    if n * kept[0] >= total or n == 1:
        influence[first:] = 1.0
        return SumTail(n * math.log(mass.sum()) if first else 0.0, influence)

    # Measured from the threshold, sums of any length stay small.
    kept -= total / n
    needed, kept_mass = -kept, mass.sum()
    tilted = tilt_to(kept, mass / kept_mass, 0.0)
    sparse = _is_sparse(tilted.weights, n)
    chances = None
    # Where the sum takes few lattice values, the grid is exact and quicker than enumeration.
    short_lattice = n * (kept[-1] - kept[0]) < _CELLS * span
    if not (smooth and span > 0) and (n == 2 or (sparse and n < 100 and not short_lattice)):
        chances = _enumerated(kept, tilted, n - 1, needed)
    if chances is None:
        chances = _gridded(kept, tilted, n - 1, needed, span, sparse, smooth and span > 0)
    if chances is None or not mass @ chances > 0:
        return None
    influence[first:last], influence[last:] = chances[:-1], chances[-1]
    log_rest = (n - 1) * (tilted.log_mgf + math.log(kept_mass)) - tilted.tilt * needed[-1]
    return SumTail(min(math.log(mass @ chances) + log_rest, 0.0), influence / influence.max())
