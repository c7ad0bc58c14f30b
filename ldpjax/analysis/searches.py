"""The threshold that holds a false-alarm level, and the n that holds both errors.

Both searches work on the normal deviate of a probability, which is nearly linear in the threshold
and in √n, and both return only what they evaluated and found to hold.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from scipy.special import ndtri_exp

from ldpjax import checks
from ldpjax.analysis.source import Source
from ldpjax.estimation.sources import ScoreSource
from ldpjax.results import Side, Status
from ldpjax.theory.search import first_nonnegative

LogTail = Callable[[Source, int, float, Side], float]
"""Which reading of a tail must stay under the target: an upper limit, or a best guess."""

_PATIENCE = 3
_LONGEST_SCAN = 256
_SAWTOOTH_ENDS = 100_000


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


def _margin(log_p: float, log_target: float) -> float:
    """By how many normal deviates a probability is under its target. NaN counts as far over."""
    if math.isnan(log_p):
        return -1e3
    deviate, goal = (float(ndtri_exp(min(max(x, -1e12), -1e-12))) for x in (log_p, log_target))
    margin = math.copysign(min(abs(goal - deviate), 40 + 2 * abs(goal)), log_target - log_p)
    return margin if log_p <= log_target else min(margin, -1e-300)


def find_threshold(source: Source, n: int, log_alpha: float, log_tail: LogTail) -> float:
    """The lowest threshold whose upper tail is at most α, or NaN.

    On a lattice it lies halfway between two values of T, where rounding cannot change a decision.
    """
    start, (mean, std) = source.guess(n, log_alpha, "upper"), source.bulk(n)
    std = std or 1e-6 * (abs(mean) or 1.0)
    start = start if math.isfinite(start) else mean
    offset, span = source.lattice(n)
    whole = span > 1e-4 * std
    origin, unit = (offset + span / 2, span) if whole else (start, std)

    @functools.cache
    def margin(x: float) -> float:
        return _margin(log_tail(source, n, origin + x * unit, "upper"), log_alpha)

    # A normal deviate moves by 1 for each std, so a step a little longer than that should cross.
    first = float(round((start - origin) / unit)) if whole else 0.0
    if isinstance(source, ScoreSource) and margin(first) < -1 and margin(math.inf) < 0:
        return math.nan
    step = min(max(1.2 * abs(margin(first)), 0.02), 2.0) * std / unit
    found = first_nonnegative(
        margin,
        first,
        max(step, 1.0 * whole),
        xtol=0.5 if whole else 1e-4,
        ftol=0.0 if whole else 4e-4,
        whole=whole,
    )
    return origin + found * unit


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
    nearest: Callable[[int], int],
) -> float:
    """The smallest n at which ``threshold(n)`` also holds the miss target, or NaN.

    With scores, any n is cheap to try. One observation is tried first: it is counted, needs no
    model of the tail, and so may do where a few more would not. With a model, cost grows with n.
    ``nearest(n)`` stands in for an n that the sources refuse.
    """
    from_scores = isinstance(h0, ScoreSource)

    @functools.cache
    def margin(n: float, leeway: float = 0.0) -> float:
        size = nearest(int(n))
        at = threshold(size) - leeway
        return _margin(log_tail(h1, size, at, "lower") if math.isfinite(at) else at, log_beta)

    sizes = h0.sizes or h1.sizes
    if sizes:
        return next((n for n in sizes if margin(n) >= 0), math.nan)
    if from_scores and margin(1) >= 0:
        return 1
    start = min(max(round(_gaussian_n(h0, h1, log_alpha, log_beta, nearest(64))), 2), checks.MAX_N)
    most = checks.MAX_N if from_scores else min(100 * start, checks.MAX_N)
    # The two deviates add up to a multiple of √n.
    deviates = max(-float(ndtri_exp(log_alpha) + ndtri_exp(log_beta)), 1.0)
    step = max(start * min(2.4 * abs(margin(float(start))) / deviates, 0.5), 1.0)
    best = first_nonnegative(margin, start, step, xtol=0.5, bounds=(1, most), whole=True)
    if math.isnan(best):
        return best

    # Atoms make the margin saw up and down with n, so a smaller n may hold after one that fails.
    # On a lattice, look on until even two steps of leeway would not help.
    best, failures = nearest(int(best)), 0
    for n in range(best - 1, max(best - _LONGEST_SCAN, 0), -1) if best < _SAWTOOTH_ENDS else ():
        if nearest(n) != n:
            break
        best, failures = (n, 0) if margin(n) >= 0 else (best, failures + 1)
        leeway = 2 * max(h0.lattice(n)[1], h1.lattice(n)[1])
        patience = _PATIENCE if from_scores or leeway else 1
        if failures >= patience and not (leeway and margin(n, leeway) >= 0):
            break
    return best
