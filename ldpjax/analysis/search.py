"""The threshold that holds a false-alarm level, the n that holds both errors, and their crossing.

Every search returns only what it evaluated and found to hold.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri_exp

from ldpjax import checks
from ldpjax.exact.search import first_nonnegative, invert_tail, normal_margin
from ldpjax.results import CONFIDENCE, Status
from ldpjax.sources.base import Source

LogTail = Callable[[Source, int, float, int], float]
"""Which figure of a tail a search works on, given a source, n, a threshold and a sign."""

_FAILURES_TO_STOP = 3
_LONGEST_SCAN = 256
_LARGEST_SCANNED = 100_000


class RequiredN(NamedTuple):
    """The fewest observations that hold both errors.

    Attributes:
        n: A whole number, or NaN if there is none.
        threshold: The threshold to use with that n.
        status: ``OK``, or why there is no such n.
    """

    n: float
    threshold: float
    status: Status


def _scale(source: Source, n: int) -> tuple[float, float]:
    mean, std = source.bulk(n)
    return mean, std or 1e-3 * (abs(mean) or 1.0)


def find_threshold(source: Source, n: int, log_alpha: float, log_tail: LogTail) -> float:
    """The lowest threshold whose upper tail is at most α, or NaN."""
    tail = functools.cache(lambda threshold: log_tail(source, n, threshold, 1))
    start, (mean, std) = source.guess(n, log_alpha, 1), _scale(source, n)
    start = start if math.isfinite(start) else mean
    # A sample's upper limit never falls below its value at infinity. If α is lower, none holds.
    if (
        not source.sampled
        and normal_margin(tail(start), log_alpha) < -1
        and not tail(math.inf) <= log_alpha
    ):
        return math.nan
    return invert_tail(tail, log_alpha, start, std, source.lattice(n)[:2], source.crowded())


def central_threshold(
    h0: Source, h1: Source, n: int, lowest: float, log_alpha: float, log_beta: float
) -> float:
    """Midway from the lowest threshold that holds both upper limits to the highest.

    The lowest may lie just past an atom of T, where the rounding of a sum would decide. One score
    is not summed, and keeps the lowest.
    """
    if n == 1:
        return lowest

    def miss(depth: float) -> float:
        return h1.log_upper(n, -depth, -1, CONFIDENCE)

    highest = -invert_tail(miss, log_beta, -lowest, _scale(h1, n)[1], precision=0.01)
    if not highest > lowest:
        return lowest
    lattice = min(h0.lattice(n), h1.lattice(n), key=lambda lattice: lattice.span)
    middle = lattice.cut((lowest + highest) / 2, 1)
    holds = miss(-middle) <= log_beta and h0.log_upper(n, middle, 1, CONFIDENCE) <= log_alpha
    return middle if holds else lowest


def find_crossing(h0: Source, h1: Source, n: int, log_tail: LogTail) -> list[tuple[float, ...]]:
    """Thresholds on either side of where the errors cross, each with both; none if they do not."""

    @functools.cache
    def errors(threshold: float) -> tuple[float, float]:
        both = log_tail(h0, n, threshold, 1), log_tail(h1, n, threshold, -1)
        return max(both[0], -1e12), max(both[1], -1e12)

    def log_share(threshold: float) -> float:
        return -float(np.logaddexp(0, np.subtract(*errors(threshold)[::-1])))

    (mean0, std0), (mean1, std1) = _scale(h0, n), _scale(h1, n)
    start, std = (
        mean0 + (mean1 - mean0) * std0 / (std0 + std1),
        max(min(std0, std1), 1e-3 * max(std0, std1)),
    )
    if not math.isfinite(start) or np.isnan(errors(start)).any():
        return []
    offset, span, _ = min(h0.lattice(n), h1.lattice(n), key=lambda lattice: lattice.span)
    at = invert_tail(log_share, math.log(0.5), start, std, (offset, span), h0.crowded())
    if math.isnan(at):
        return []
    return [(x, *errors(x)) for x in (at, at - max(span, 2e-4 * std))]


def _gaussian_n(h0: Source, h1: Source, log_alpha: float, log_beta: float, reference: int) -> float:
    """Where to start: the n that normal statistics would need."""
    (mean0, std0), (mean1, std1) = h0.bulk(reference), h1.bulk(reference)
    spread = -(std0 * ndtri_exp(log_alpha) + std1 * ndtri_exp(log_beta))
    return reference * (max(spread, 0) / (mean1 - mean0)) ** 2 if mean1 > mean0 else reference


def find_required_n(
    h0: Source,
    h1: Source,
    log_alpha: float,
    log_beta: float,
    threshold: Callable[[int], float],
    log_tail: LogTail,
) -> float:
    """The smallest n at which ``threshold(n)`` also holds the miss target, or NaN.

    With scores, any n is cheap to try. One observation is tried first: it is counted, and so may do
    where a few more would not. With a model, cost grows with n.
    """

    def nearest(n: int) -> int:
        return h1.nearest(h0.nearest(n))

    @functools.cache
    def margin(n: float, leeway: float = 0.0) -> float:
        size = nearest(int(n))
        at = threshold(size) - leeway
        return normal_margin(log_tail(h1, size, at, -1) if math.isfinite(at) else at, log_beta)

    sizes = h0.sizes or h1.sizes
    if sizes:
        return next((n for n in sizes if margin(n) >= 0), math.nan)
    if not h0.sampled and margin(1) >= 0:
        return 1
    start = min(max(round(_gaussian_n(h0, h1, log_alpha, log_beta, nearest(64))), 2), checks.MAX_N)
    most = min(100 * start, checks.MAX_N) if h0.sampled else checks.MAX_N
    # The two deviates add up to a multiple of √n.
    deviates = max(-float(ndtri_exp(log_alpha) + ndtri_exp(log_beta)), 1.0)
    step = max(start * min(2.4 * abs(margin(float(start))) / deviates, 0.5), 1.0)
    best = first_nonnegative(margin, start, step, xtol=0.5, bounds=(1, most), whole=True)
    if math.isnan(best):
        return best

    # With discrete scores the margin is not monotone in n, so a smaller n may hold after one that
    # fails. Scan downward until moving the threshold by two lattice steps would not help either.
    best, failures = nearest(int(best)), 0
    for n in range(best - 1, max(best - _LONGEST_SCAN, 0), -1) if best < _LARGEST_SCANNED else ():
        if nearest(n) != n:
            break
        best, failures = (n, 0) if margin(n) >= 0 else (best, failures + 1)
        leeway = 2 * max(h0.lattice(n).span, h1.lattice(n).span)
        patience = _FAILURES_TO_STOP if leeway or not h0.sampled else 1
        if failures >= patience and not (leeway and margin(n, leeway) >= 0):
            break
    return best
