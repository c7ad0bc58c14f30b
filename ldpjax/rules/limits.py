"""The nearest limits at which a walk meets its targets, and its figures there."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import logsumexp

from ldpjax.exact.convolution import Floats
from ldpjax.exact.search import first_nonnegative
from ldpjax.inference.walks import SampledWalk
from ldpjax.results import Estimate, Status

Walks = Sequence[tuple[float, SampledWalk]]
"""Under one hypothesis, each group's share and its walk."""

_FURTHEST = 4
"""A limit is sought up to this many times Wald's, which is itself a bound."""


def _nearest(margin: Callable[[int], float], start: float, wald: float) -> float:
    """The least whole limit with a margin, in nats, of at least 0; NaN if there is none."""
    return first_nonnegative(
        lambda limit: float(np.clip(margin(int(limit)), -1e3, 1e3)),
        round(start),
        max(wald / 16, 1),
        xtol=0.5,
        bounds=(1, _FURTHEST * math.ceil(wald) + 64),
        whole=True,
    )


def exit_limits(
    h0: Walks, h1: Walks, log_targets: Sequence[float], wald: Sequence[float]
) -> tuple[int, int] | None:
    """The lower and upper limit of a sequential test. H1's walks are turned over, to err upward."""

    @functools.cache
    def margin(k: int, other: int, own: int) -> float:
        shares, each = zip(*(h0, h1)[k], strict=True)
        return log_targets[k] - logsumexp([w.log_exit_limit(-other, own) for w in each], b=shares)

    walds = (wald[1], -wald[0])
    limits, moving = [max(round(distance), 1) for distance in walds], [0, 1]
    # Moving one limit out raises the other error. After the first round, limits only move out.
    while moving:
        for k in moving:
            found = _nearest(functools.partial(margin, k, limits[1 - k]), limits[k], walds[k])
            if math.isnan(found):
                return None
            limits[k] = int(found)
        moving = [k for k in (0, 1) if margin(k, limits[1 - k], limits[k]) < 0]
    return -limits[1], limits[0]


def mean_length(walks: Walks, lower: int, upper: int) -> float:
    """Of a test that is never cut short."""
    return sum(share * walk.mean_length(lower, upper) for share, walk in walks)


def truncated(
    walks: Walks, lower: int, upper: int, n: int, final: float, last: Estimate
) -> tuple[Estimate, Floats]:
    """A test's error, and its mean length with limits, if it ends after n steps at the latest.

    It errs only if the endless test would, or the fixed test of all n steps, whose error is
    ``last``. The sum of their upper limits is its own.
    """
    shares = np.array([share for share, _ in walks])
    verdicts, lengths = zip(*(w.truncated(lower, upper, n, final) for _, w in walks), strict=True)
    plugin, least, most = np.transpose([verdict[:3] for verdict in verdicts]) + np.log(shares)
    ok, total = np.array([not verdict.status for verdict in verdicts]), np.logaddexp.reduce
    status = Status.OK
    if total(most[~ok]) > total(most[ok]):
        status = verdicts[np.where(ok, -np.inf, most).argmax()].status
    limit = np.logaddexp(total(most), last.log_upper)
    error = Estimate.of(total(plugin), total(least), limit, status, "walk", last.extrapolated)
    return error, shares @ lengths


def cusum_threshold(h0: Walks, log_run_length: float, wald: float) -> tuple[int, float] | None:
    """The least threshold that holds the run length in every group, and its log lower limit."""

    @functools.cache
    def shortest(threshold: int) -> float:
        return min(walk.log_run_length(threshold, -1) for _, walk in h0)

    found = _nearest(lambda threshold: shortest(threshold) - log_run_length, wald, wald)
    return None if math.isnan(found) else (int(found), shortest(int(found)))


def delay(h1: Walks, threshold: int, direction: int = 0) -> float:
    """A CUSUM's mean delay (0), or its lower (−1) or upper (+1) limit."""
    with np.errstate(over="ignore"):
        return float(sum(s * np.exp(walk.log_run_length(threshold, direction)) for s, walk in h1))
