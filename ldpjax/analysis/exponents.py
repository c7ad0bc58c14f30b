"""Error exponents of a source, with the same checks as its tails."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ldpjax.exact.search import first_nonnegative
from ldpjax.results import CONFIDENCE, Status, Verdict
from ldpjax.sources.base import Source


class Exponent(NamedTuple):
    """An error exponent, in nats an observation.

    Attributes:
        value: NaN unless the status is OK.
        lower: The lower end of a 95% interval, where there is one.
        upper: Its upper end.
        status: Why the value is withheld, if it is.
        plugin: The unguarded value.
        threshold: Where it applies.
    """

    value: float
    lower: float
    upper: float
    status: Status
    plugin: float
    threshold: float

    @classmethod
    def of(cls, verdict: Verdict, threshold: float) -> Exponent:
        value, lower, upper = verdict[:3] if verdict.status == Status.OK else (math.nan,) * 3
        return cls(
            float(value),
            float(lower),
            float(upper),
            verdict.status,
            float(verdict.plugin),
            float(threshold),
        )


def _concentrates(source: Source) -> bool:
    """Whether T narrows as 1/√n, as a large-deviation principle in n needs.

    A mean of scores does. A statistic that only divides a fixed quantity by n, as a CNN's logit
    does under H0, narrows as 1/n, and one n alone cannot tell the two apart.
    """
    if source.averages:
        return True
    sizes = source.sizes or (16, 64)
    if len(sizes) < 2:
        return False
    small, large = sizes[min(int(np.searchsorted(sizes, sizes[-1] / 4)), len(sizes) - 2)], sizes[-1]
    wide, narrow = (source.moments(n)[1] for n in (small, large))
    return min(wide, narrow) > 0 and 0.2 < math.log(wide / narrow) / math.log(large / small) < 0.8


def exponent(source: Source, threshold: float, sign: int, confidence: float | None) -> Verdict:
    """The rate at which a tail falls with n; unchecked and without limits for None."""
    found = source.exponent(threshold, sign, confidence)
    return found if _concentrates(source) else found._replace(status=Status.NO_EXPONENT)


def chernoff(h0: Source, h1: Source) -> Exponent:
    """The exponent at the threshold where both errors fall equally fast."""
    low, high = h0.limit_mean(), h1.limit_mean()
    threshold = low / 2 + high / 2

    def gap(share: float) -> float:
        at = low + share * (high - low)
        rates = exponent(h0, at, 1, None).plugin, exponent(h1, at, -1, None).plugin
        return float(np.subtract(*np.sqrt(np.fmin(rates, 1e4))))

    if low < high:
        share = first_nonnegative(gap, 0.5, 0.25, xtol=1e-10, ftol=1e-10, bounds=(0, 1))
        threshold = low + float(np.fmin(share, 1.0)) * (high - low)
    both = (
        exponent(h0, threshold, 1, CONFIDENCE),
        exponent(h1, threshold, -1, CONFIDENCE),
    )
    plugin = min(verdict.plugin for verdict in both)
    status = next((v.status for v in both if v.status != Status.OK), Status.OK)
    # The crossing moves by a weighted mean of the two errors, so never by more than the larger.
    lower = (
        min(plugin, *(v.lower for v in both))
        if np.isfinite([v.lower for v in both]).all()
        else math.nan
    )
    upper = float(np.max([v.upper for v in both]))
    return Exponent.of(Verdict(plugin, lower, upper, status), threshold)
