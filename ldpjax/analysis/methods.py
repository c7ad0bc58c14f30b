"""The ways to read a tail from a source: the default, the certified bound, or a named formula."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from ldpjax import checks
from ldpjax.analysis.searches import LogTail
from ldpjax.analysis.source import Source
from ldpjax.results import CONFIDENCE, Estimate, Side, Status

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf

GUARDED = ("auto", "certified")


def check(method: str, confidence: float | None) -> None:
    if method not in GUARDED:
        from ldpjax.theory import METHODS

        checks.one_of("method", method, GUARDED + METHODS)
    if confidence is not None:
        checks.level("confidence", confidence)
    elif method == "certified":
        raise ValueError("the certified bound needs a confidence level")


def float64_lmgf(source: Source, n: int | None) -> Lmgf:
    import jax

    with jax.enable_x64(True):
        return jax.device_get(source.lmgf(n))


def formula_threshold(lmgf: Lmgf, n: int, log_alpha: float, method: str) -> float:
    import jax

    from ldpjax.theory import tail_threshold

    with jax.enable_x64(True):
        return float(tail_threshold(lmgf, log_alpha, n, "upper", method))


def reading(method: str, confidence: float | None) -> LogTail:
    """What a search holds under its target: an upper limit, or for None the unguarded estimate."""

    def log_tail(source: Source, n: int, threshold: float, side: Side) -> float:
        if math.isnan(threshold):
            return math.nan
        if confidence is None:
            return float(source.tail(n, threshold, side, CONFIDENCE).log_plugin)
        if method == "certified":
            return source.certified(n, threshold, checks.side(side), confidence)
        return source.log_upper(n, threshold, side, confidence)

    return log_tail


def tail(
    source: Source,
    n: int,
    threshold: float,
    side: Side,
    method: str,
    confidence: float,
    lmgf: Callable[[Source, int], Lmgf],
) -> Estimate:
    """One probability. A named formula keeps the default's checks, and its interval, which is about
    the true probability, only widens to take the formula's value in.
    """
    if math.isnan(threshold):
        return Estimate.of(math.nan, -math.inf, 0.0, Status.NO_THRESHOLD, "")
    found = source.tail(n, threshold, side, confidence)
    if method == "auto":
        return found
    if method == "certified":
        bound = source.certified(n, threshold, checks.side(side), confidence)
        return Estimate.of(found.log_plugin, -math.inf, bound, found.status, method)
    import jax

    from ldpjax.theory import log_tail

    with jax.enable_x64(True):
        value = float(log_tail(lmgf(source, n), threshold, n, side, method))
    status = found.status or (Status.NOT_CONVERGED if math.isnan(value) else Status.OK)
    return Estimate.of(value, found.log_lower, found.log_upper, status, method)
