"""The questions that need both hypotheses: misses, the required n, equal errors and exponents."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ldpjax import checks
from ldpjax.analysis import exponents, methods
from ldpjax.analysis.one_class import OneClass
from ldpjax.analysis.search import RequiredN, find_crossing, find_required_n
from ldpjax.caching import cached
from ldpjax.results import CONFIDENCE, Estimate, Status
from ldpjax.sources.base import Source

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf


class EqualError(NamedTuple):
    """The error that false alarms and misses can have at once, and the threshold that gives it."""

    error: Estimate
    threshold: float


class Hypothesis(NamedTuple):
    """A hypothesis's name, its error's name, its source, and the sign of the tail that errs."""

    name: str
    error: str
    source: Source
    sign: int


class TwoClass(OneClass):
    """The same test under both hypotheses. Without ``h1``, these questions are refused."""

    def __init__(
        self, h0: Source, h1: Source | None, *, notes: Sequence[str] = (), lower_is_h1: bool = False
    ) -> None:
        super().__init__(h0, notes=notes, lower_is_h1=lower_is_h1)
        self.hypotheses = [Hypothesis("H0", "false_alarm", h0, 1)]
        self.hypotheses += [Hypothesis("H1", "miss", h1, -1)] if h1 else []

    @property
    def has_h1(self) -> bool:
        return len(self.hypotheses) > 1

    @property
    def h1(self) -> Source:
        if not self.has_h1:
            raise ValueError(
                "this needs scores under H1, and the analysis has H0 alone; pass scores1 as well, "
                "or ask for false_alarm, threshold or curve"
            )
        return self.hypotheses[1].source

    @property
    def lmgf1(self) -> Lmgf:
        """The LMGF under H1."""
        return self._user_lmgf(self.h1)

    def nearest(self, n: int) -> int:
        """n itself if it can be asked about, and otherwise the end of the range that can."""
        return functools.reduce(lambda k, h: h.source.nearest(k), self.hypotheses, n)

    @property
    def practical_n(self) -> float:
        """Ten times the rows of the smaller class. No longer rule is given.

        The n that the data support grows without bound as the intervals of the two means come to
        touch. Beyond this it measures the shortage of rows, and no longer the detector.
        """
        rows = (h.source.histogram().total for h in self.hypotheses)
        return round(10 * min(rows)) if self.h0.averages else math.inf

    def default_sizes(self, required: float) -> list[int]:
        """Round values of n on both sides of the required one, which may be NaN."""
        if self.sizes:
            return list(self.sizes)
        required = math.nan if required > self.practical_n else required
        last = 1000 if math.isnan(required) else min(max(2.5 * required, 10), checks.MAX_N)
        rounded = [
            n for power in range(10) for step in (1, 2, 5) if (n := step * 10**power) <= last
        ]
        sizes = rounded[-4 if self.h0.sampled else -7 :]
        sizes += [] if math.isnan(required) else [int(required)]
        return sorted(set(map(self.nearest, sizes)))

    def miss(
        self,
        n: ArrayLike,
        threshold: ArrayLike,
        method: str = "auto",
        confidence: float = CONFIDENCE,
    ) -> Estimate:
        """The probability of deciding H0 under H1. The arguments broadcast."""
        return self._tails(self.h1, -1, n, threshold, method, confidence)

    def miss_at(self, n: int, alpha: float) -> tuple[float, Estimate]:
        """The threshold and the miss at exactly α. The interval carries the doubt in both."""
        best, safe = self.threshold(n, alpha, None), self.threshold(n, alpha)
        bound = self.miss(n, safe)
        if math.isnan(best) or math.isnan(safe):
            why = self.why_no_threshold(n, alpha)
            fitted = self.false_alarm(n, safe).extrapolated | bound.extrapolated
            return safe, Estimate.of(math.nan, -math.inf, bound.log_upper, why, "", fitted)
        miss = self.miss(n, best)
        if not miss.ok or not math.isfinite(miss.log_p):
            found = miss.log_plugin, -math.inf, bound.log_upper, miss.status, miss.method
            return best, Estimate.of(*found, bound.extrapolated)
        # The threshold's own interval runs from ``safe`` to its mirror image about ``best``.
        mirrored = self.miss(n, 2 * best - safe)
        lower = miss.log_p - math.hypot(
            miss.log_p - miss.log_lower, miss.log_p - mirrored.log_plugin
        )
        upper = miss.log_p + math.hypot(miss.log_upper - miss.log_p, bound.log_plugin - miss.log_p)
        return best, Estimate.of(miss.log_p, lower, upper, Status.OK, miss.method)

    def required_n(
        self, alpha: float, beta: float, confidence: float | None = CONFIDENCE, method: str = "auto"
    ) -> RequiredN:
        """The smallest n at which one threshold puts both upper limits under their targets.

        With ``confidence=None``, the smallest at which both estimates are under them. An answer
        that the input's own windows contradict is not given.
        """
        checks.one_of("method", method, ("auto", "certified"))
        methods.check(method, confidence)
        levels = checks.level("alpha", alpha), checks.level("beta", beta)
        return self._required_n(*levels, confidence, method)

    @cached(64)
    def _required_n(
        self, alpha: float, beta: float, confidence: float | None, method: str
    ) -> RequiredN:
        h0, h1, log_tail = self.h0, self.h1, methods.searched(method, confidence)
        log_alpha, log_beta = math.log(alpha), math.log(beta)

        def threshold(n: int) -> float:
            return self._searched(n, alpha, confidence, method)

        level = confidence or 1e-3
        overlap = alpha + beta < 1 and h0.mean_limit(1, level) >= h1.mean_limit(-1, level)
        if overlap and not log_tail(h1, 1, threshold(1), -1) <= log_beta:
            return RequiredN(math.nan, math.nan, Status.NOT_SEPARATED)
        found = find_required_n(h0, h1, log_alpha, log_beta, threshold, log_tail)
        if math.isnan(found):
            return RequiredN(found, math.nan, self._why_no_n(alpha, beta))
        n, at = int(found), threshold(int(found))
        if h0.refutes(n, at, 1, log_alpha) or h1.refutes(n, at, -1, log_beta):
            return RequiredN(math.nan, math.nan, Status.CONTRADICTED)
        at *= self.sign
        if confidence is None and (
            status := self.false_alarm(n, at).status or self.miss(n, at).status
        ):
            return RequiredN(math.nan, math.nan, status)
        return RequiredN(n, at, Status.OK)

    def _why_no_n(self, alpha: float, beta: float) -> Status:
        n = self.sizes[-1] if self.sizes else self.nearest(64 if self.h0.sampled else 10**6)
        if self.h0.averages and self.equal_error(n).error.log_lower > math.log(max(alpha, beta)):
            return Status.NOT_SEPARATED
        if math.isnan(at := self.threshold(n, alpha)):
            return self.why_no_threshold(n, alpha)
        if self.false_alarm(n, at).log_upper == -math.inf:  # Only never deciding H1 holds α.
            return self.h0.shortage
        otherwise = Status.NO_LISTED_SIZE if self.sizes else Status.NOT_SEPARATED
        return self.miss(n, at).status or self.false_alarm(n, at).status or otherwise

    def least_limit(self, n: int, confidence: float = CONFIDENCE) -> tuple[float, float]:
        """The lowest log upper limit that both errors can have at once, and its threshold."""
        limits = find_crossing(self.h0, self.h1, n, methods.searched("auto", confidence))
        return min(((max(both), self.sign * at) for at, *both in limits), default=(0.0, math.nan))

    def equal_error(self, n: int = 1, confidence: float = CONFIDENCE) -> EqualError:
        """The equal error rate of n observations, and its threshold.

        Where ties keep the two errors apart, it is their mean where they come nearest. Its limits
        are where theirs cross. If it is withheld, the threshold is the one that holds its bound.
        """
        if (size := self.checked_n(n)).ndim:
            raise ValueError(f"n must be a single number; got shape {size.shape}")
        return self._equal_error(int(size), checks.level("confidence", confidence))

    @cached(256)
    def _equal_error(self, n: int, confidence: float) -> EqualError:
        upper, safe = self.least_limit(n, confidence)
        crossing = find_crossing(self.h0, self.h1, n, methods.searched("auto", None))
        at, plugin = self.sign * safe, math.nan
        if crossing:
            at = min(crossing, key=lambda x: (abs(math.exp(x[1]) - math.exp(x[2])), max(x[1:])))[0]
        both = [
            error(n, self.sign * at, "auto", confidence) for error in (self.false_alarm, self.miss)
        ]
        if crossing:
            plugin = float(np.logaddexp(both[0].log_plugin, both[1].log_plugin)) - math.log(2)
        if status := both[0].status or both[1].status:
            fitted = self.false_alarm(n, safe).extrapolated | self.miss(n, safe).extrapolated
            withheld = Estimate.of(plugin, -math.inf, upper, status, both[0].method, fitted)
            return EqualError(withheld, safe)

        def log_lower(source: Source, n: int, threshold: float, sign: int) -> float:
            return float(source.tail(n, threshold, sign, confidence).log_lower)

        limits = [min(x[1:]) for x in find_crossing(self.h0, self.h1, n, log_lower)]
        lower = max([*limits, min(error.log_lower for error in both)])
        return EqualError(Estimate.of(plugin, lower, upper, status, both[0].method), self.sign * at)

    @functools.cached_property
    def chernoff(self) -> exponents.Exponent:
        """The Chernoff information, with its interval, status and threshold."""
        found = exponents.chernoff(self.h0, self.h1)
        return found._replace(threshold=self.sign * found.threshold)

    def chernoff_information(self) -> np.float64:
        """The exponent that both errors can have at once; NaN if :attr:`chernoff` withholds it."""
        return np.float64(self.chernoff.value)
