"""The one Analysis, whether it comes from scores, whole statistics or a model."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldpjax import checks
from ldpjax.analysis import datasets, exponents, findings, methods
from ldpjax.analysis.searches import RequiredN, find_required_n, find_threshold
from ldpjax.analysis.source import Source
from ldpjax.estimation.sources import ScoreSource
from ldpjax.report.text import as_text
from ldpjax.results import CONFIDENCE, Estimate, Side, Status

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

    from ldpjax.theory import Lmgf


class Analysis:
    """The errors of the test "decide H1 when T ≥ γ", for any number n of observations.

    Thresholds apply to T, the mean, and are in the scores' own units and sign. Every ``method`` is
    ``"auto"``, ``"certified"`` or the name of a formula in ``ldpjax.theory.METHODS``. Every
    ``confidence`` is a two-sided level.

    Args:
        h0: The law of T under H0, turned so that larger values point to H1.
        h1: The same under H1.
        notes: Sentences that state the assumptions.
        lower_is_h1: Whether the user's scores were negated to turn them, so that H1 is T ≤ γ.
    """

    _ROUND_SIZES = 7

    def __init__(
        self, h0: Source, h1: Source, *, notes: Sequence[str] = (), lower_is_h1: bool = False
    ) -> None:
        self.h0, self.h1, self.notes = h0, h1, tuple(notes)
        self.sign = -1 if lower_is_h1 else 1
        self._threshold = functools.lru_cache(4096)(self._find_threshold)
        self._lmgf: Callable[..., Lmgf] = functools.lru_cache(64)(methods.float64_lmgf)

    @property
    def sizes(self) -> tuple[int, ...] | None:
        """The only values of n that can be asked about; None for any."""
        return self.h0.sizes or self.h1.sizes

    def checked_n(self, n: ArrayLike) -> NDArray[np.int64]:
        sizes = checks.observations(n)
        if self.sizes and not np.isin(sizes, self.sizes).all():
            raise ValueError(
                f"the statistic was sampled at n = {list(self.sizes)} only; got {sizes}"
            )
        return sizes

    def nearest(self, n: int) -> int:
        """n itself if it can be asked about, and otherwise the end of the range that can."""
        return n

    def default_sizes(self, required: float) -> list[int]:
        """Round values of n on both sides of the required one, which may be NaN."""
        if self.sizes:
            return list(self.sizes)
        last = 1000 if math.isnan(required) else min(max(2.5 * required, 10), checks.MAX_N)
        ladder = [n for power in range(10) for step in (1, 2, 5) if (n := step * 10**power) <= last]
        sizes = ladder[-self._ROUND_SIZES :] + ([] if math.isnan(required) else [int(required)])
        return sorted(set(map(self.nearest, sizes)))

    def _tails(
        self,
        source: Source,
        side: Side,
        n: ArrayLike,
        threshold: ArrayLike,
        method: str,
        confidence: float,
    ) -> Estimate:
        methods.check(method, checks.level("confidence", confidence))
        sizes, thresholds = checks.broadcast(
            self.checked_n(n), checks.numbers("threshold", threshold)
        )
        answers = [
            methods.tail(
                source, int(k), self.sign * float(at), side, method, confidence, self._lmgf
            )
            for k, at in zip(sizes.flat, thresholds.flat, strict=True)
        ]
        return Estimate.stack(answers)[np.arange(sizes.size).reshape(sizes.shape)]

    def false_alarm(
        self,
        n: ArrayLike,
        threshold: ArrayLike,
        method: str = "auto",
        confidence: float = CONFIDENCE,
    ) -> Estimate:
        """The probability of deciding H1 under H0. The arguments broadcast."""
        return self._tails(self.h0, "upper", n, threshold, method, confidence)

    def miss(
        self,
        n: ArrayLike,
        threshold: ArrayLike,
        method: str = "auto",
        confidence: float = CONFIDENCE,
    ) -> Estimate:
        """The probability of deciding H0 under H1. The arguments broadcast."""
        return self._tails(self.h1, "lower", n, threshold, method, confidence)

    def _find_threshold(self, n: int, alpha: float, confidence: float | None, method: str) -> float:
        if method not in methods.GUARDED:
            return methods.formula_threshold(self._lmgf(self.h0, n), n, math.log(alpha), method)
        found = find_threshold(self.h0, n, math.log(alpha), methods.reading(method, confidence))
        if confidence is None and not self.false_alarm(n, self.sign * found).ok:
            return math.nan
        return found

    def threshold(
        self,
        n: ArrayLike,
        alpha: ArrayLike,
        confidence: float | None = CONFIDENCE,
        method: str = "auto",
    ) -> Any:
        """The threshold that holds the false-alarm probability to α. The arguments broadcast.

        The upper confidence limit there is at most α. With ``confidence=None`` it is the best guess
        instead, which exceeds α half the time. A formula named by ``method`` is inverted as it
        stands, for comparison, with no margin and no checks: ``"gaussian"`` is the paper's (16).

        Returns:
            NaN where the data support no such threshold; :meth:`curve` says why.
        """
        methods.check(method, confidence)
        sizes, levels = checks.broadcast(self.checked_n(n), checks.probability("alpha", alpha))
        found = [
            self._threshold(int(k), float(level), confidence, method)
            for k, level in zip(sizes.flat, levels.flat, strict=True)
        ]
        return self.sign * np.reshape(found, sizes.shape)[()]

    def why_no_threshold(self, n: int, alpha: float) -> Status:
        """The reason that :meth:`threshold` is NaN."""
        status = self.false_alarm(n, self.sign * self.h0.guess(n, math.log(alpha), "upper")).status
        from_scores = isinstance(self.h0, ScoreSource)
        return status or (Status.TOO_FEW_SAMPLES if from_scores else Status.NO_THRESHOLD)

    def required_n(
        self, alpha: float, beta: float, confidence: float | None = CONFIDENCE, method: str = "auto"
    ) -> RequiredN:
        """The smallest n at which one threshold puts both upper limits under their targets.

        With ``confidence=None``, the smallest at which both estimates are under them.
        """
        checks.one_of("method", method, methods.GUARDED)
        methods.check(method, confidence)
        alpha, beta = checks.level("alpha", alpha), checks.level("beta", beta)
        h0, h1, reading = self.h0, self.h1, methods.reading(method, confidence)
        threshold: Callable[[int], float] = functools.cache(
            lambda n: find_threshold(h0, n, math.log(alpha), reading)
        )
        if isinstance(h0, ScoreSource) and isinstance(h1, ScoreSource) and alpha + beta < 1:
            level = confidence or 1e-3
            overlap = h0.mean_limit(1, level) >= h1.mean_limit(-1, level)
            if overlap and not reading(h1, 1, threshold(1), "lower") <= math.log(beta):
                return RequiredN(math.nan, math.nan, Status.NOT_SEPARATED)
        n = find_required_n(
            h0,
            h1,
            math.log(alpha),
            math.log(beta),
            threshold,
            reading,
            functools.cache(self.nearest),
        )
        if math.isnan(n):
            return RequiredN(n, math.nan, self._why_no_n(alpha, beta))
        at = self.sign * threshold(int(n))
        if confidence is None and (
            status := self.false_alarm(n, at).status or self.miss(n, at).status
        ):
            return RequiredN(math.nan, math.nan, status)
        return RequiredN(n, at, Status.OK)

    def _why_no_n(self, alpha: float, beta: float) -> Status:
        n = self.sizes[-1] if self.sizes else 10**6 if isinstance(self.h0, ScoreSource) else 64
        at = self.threshold(n := self.nearest(n), alpha)
        if math.isnan(at):
            return self.why_no_threshold(n, alpha)
        return self.miss(n, at).status or self.false_alarm(n, at).status or Status.NOT_SEPARATED

    def curve(
        self,
        n: ArrayLike,
        alpha: ArrayLike | None = None,
        threshold: ArrayLike | None = None,
        method: str = "auto",
        confidence: float | None = CONFIDENCE,
    ) -> xr.Dataset:
        """Both errors against n, at a fixed α or a fixed threshold (or one for each n).

        The variables are ``threshold`` and, after ``false_alarm_`` and ``miss_``, an Estimate's
        ``log_p``, ``log_lower``, ``log_upper``, ``log_plugin`` and ``status`` (by name).
        """
        return datasets.curve(self, n, alpha, threshold, method, confidence)

    def det(self, n: ArrayLike, points: int = 41) -> xr.Dataset:
        """Misses against false alarms as the threshold moves; variables as in :meth:`curve`."""
        return datasets.det(self, n, points)

    def tradeoff(self, points: int = 41) -> xr.Dataset:
        """Both error exponents, for thresholds from one mean to the other."""
        return datasets.tradeoff(self, points)

    def moments(self, n: ArrayLike) -> xr.Dataset:
        """The ``mean`` and ``std`` of T under each hypothesis, and ``sigma``, which is std·√n."""
        return datasets.moments(self, n)

    def by_group(
        self, n: int | None = None, threshold: float | None = None, alpha: float | None = None
    ) -> xr.Dataset:
        """Each group's size, moments and exponent, and which is the worst of its hypothesis.

        Given n, and a threshold or an overall α, also each group's error as ``error_log_p`` etc.
        """
        return datasets.by_group(self, n, threshold, alpha)

    def _user_lmgf(self, source: Source) -> Lmgf:
        lmgf = self._lmgf(source, None)
        return lmgf if self.sign > 0 else lmgf.mirrored()

    @property
    def lmgf0(self) -> Lmgf:
        """The LMGF under H0, for the theory functions, which apply none of the checks."""
        return self._user_lmgf(self.h0)

    @property
    def lmgf1(self) -> Lmgf:
        """The LMGF under H1."""
        return self._user_lmgf(self.h1)

    @functools.cached_property
    def chernoff(self) -> exponents.Exponent:
        """The Chernoff information, with its interval, status and threshold."""
        found = exponents.chernoff(self.h0, self.h1)
        return found._replace(threshold=self.sign * found.threshold)

    def chernoff_information(self) -> np.float64:
        """The exponent that both errors can have at once; NaN if :attr:`chernoff` withholds it."""
        return np.float64(self.chernoff.value)

    def findings(
        self,
        alpha: float = 1e-6,
        beta: float = 1e-6,
        n: ArrayLike | None = None,
        threshold: float | None = None,
    ) -> dict[str, Any]:
        """All that the summary and the report say, as a dictionary that is strict JSON."""
        return findings.findings(self, alpha, beta, n, threshold)

    def summary(self, alpha: float = 1e-6, beta: float = 1e-6, n: ArrayLike | None = None) -> str:
        """The answer for these targets, as text."""
        return as_text(self.findings(alpha, beta, n))

    def plot(
        self,
        kind: str | None = None,
        ax: Axes | None = None,
        *,
        alpha: float = 1e-6,
        n: ArrayLike | None = None,
    ) -> Any:
        """Draw one panel on the given axes and return them, or all six on a new figure.

        The kinds are ``errors``, ``det``, ``histograms``, ``lmgf``, ``rates`` and ``tradeoff``.
        """
        from ldpjax.analysis.views import plot

        return plot(self, kind, ax, alpha, n)

    def report(
        self,
        path: str | os.PathLike[str],
        alpha: float = 1e-6,
        beta: float = 1e-6,
        n: ArrayLike | None = None,
        threshold: float | None = None,
        compare: Mapping[str, Analysis] | None = None,
    ) -> None:
        """Write a self-contained HTML report, with other detectors beside this one if given."""
        from ldpjax.analysis.views import report

        report(self, path, self.findings(alpha, beta, n, threshold), compare or {})

    def __repr__(self) -> str:
        return "\n".join([f"{type(self).__name__}(", *(f"  {note}" for note in self.notes), ")"])

    def _repr_html_(self) -> str:
        from ldpjax.report.html import card

        return card(findings.classes(self), self.notes)
