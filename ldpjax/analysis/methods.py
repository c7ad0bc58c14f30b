"""The ways to read a tail: the default, the certified bound, the fitted law, or a named formula."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from ldpjax import checks
from ldpjax.analysis.search import LogTail
from ldpjax.precision import host_float64
from ldpjax.results import CONFIDENCE, Estimate, Status
from ldpjax.sources.base import Source

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf

GUARDED = ("auto", "certified", "pareto")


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

    with host_float64():
        return jax.device_get(source.lmgf(n))


def formula_threshold(lmgf: Lmgf, n: int, log_alpha: float, method: str) -> float:
    from ldpjax.theory import tail_threshold

    with host_float64():
        return float(tail_threshold(lmgf, log_alpha, n, "upper", method))


def _extrapolated(source: Source, n: int, threshold: float, sign: int, level: float) -> Estimate:
    if n != 1:
        raise ValueError(f'method="pareto" is for single scores, n = 1; got n = {n}')
    return source.extrapolated(threshold, sign, level)


def searched(method: str, confidence: float | None) -> LogTail:
    """What a search holds under its target: an upper limit, or for None the unguarded estimate."""

    def log_tail(source: Source, n: int, threshold: float, sign: int) -> float:
        if math.isnan(threshold):
            return math.nan
        if method == "pareto":
            found = _extrapolated(source, n, threshold, sign, confidence or CONFIDENCE)
            return float(found.log_upper if confidence else found.log_plugin)
        if confidence is None:
            return source.log_plugin(n, threshold, sign)
        if method == "certified":
            return source.certified(n, threshold, sign, confidence)
        return source.log_upper(n, threshold, sign, confidence)

    return log_tail


def tail(
    source: Source,
    n: int,
    threshold: float,
    sign: int,
    method: str,
    confidence: float,
    lmgf: Callable[[Source, int], Lmgf],
) -> Estimate:
    """One probability. A named formula keeps the default's checks, and its interval, which is about
    the true probability, only widens to take the formula's value in.
    """
    if math.isnan(threshold):
        return Estimate.of(math.nan, -math.inf, 0.0, Status.NO_THRESHOLD, "")
    if method == "pareto":
        return _extrapolated(source, n, threshold, sign, confidence)
    found = source.tail(n, threshold, sign, confidence)
    if method == "auto":
        return found
    if method == "certified":
        bound = source.certified(n, threshold, sign, confidence)
        return Estimate.of(found.log_plugin, -math.inf, bound, found.status, method)
    from ldpjax.theory import log_tail

    with host_float64():
        value = float(log_tail(lmgf(source, n), threshold, n, checks.side_of(sign), method))
    status = found.status or (Status.NOT_CONVERGED if math.isnan(value) else Status.OK)
    return Estimate.of(value, found.log_lower, found.log_upper, status, method, found.extrapolated)
