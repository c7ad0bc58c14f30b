"""The questions that H0 alone can answer: false alarms, and the thresholds that hold them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldpjax import checks
from ldpjax.analysis import methods
from ldpjax.analysis.search import find_threshold
from ldpjax.caching import Caching, cached
from ldpjax.results import CONFIDENCE, Estimate, Status
from ldpjax.sources.base import Source

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf


class OneClass(Caching):
    """The test "decide H1 when T ≥ γ", under H0.

    Args:
        h0: The law of T under H0, turned so that larger values point to H1.
        notes: Sentences that state the assumptions.
        lower_is_h1: Whether the user's scores were negated to turn them, so that H1 is T ≤ γ.
    """

    def __init__(self, h0: Source, *, notes: Sequence[str] = (), lower_is_h1: bool = False) -> None:
        self.h0, self.notes = h0, tuple(notes)
        self.sign = -1 if lower_is_h1 else 1

    @property
    def sizes(self) -> tuple[int, ...] | None:
        """The only values of n that can be asked about; None for any."""
        return self.h0.sizes

    def checked_n(self, n: ArrayLike) -> NDArray[np.int64]:
        sizes = checks.observations(n)
        if self.sizes and not np.isin(sizes, self.sizes).all():
            raise ValueError(
                f"the statistic was sampled at n = {list(self.sizes)} only; got {sizes}"
            )
        return sizes

    @cached(64)
    def _lmgf(self, source: Source, n: int | None) -> Lmgf:
        return methods.float64_lmgf(source, n)

    def _user_lmgf(self, source: Source) -> Lmgf:
        lmgf = self._lmgf(source, None)
        return lmgf if self.sign > 0 else lmgf.mirrored()

    @property
    def lmgf0(self) -> Lmgf:
        """The LMGF under H0, for the theory functions, which apply none of the checks."""
        return self._user_lmgf(self.h0)

    def _tails(
        self,
        source: Source,
        sign: int,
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
                source, int(k), self.sign * float(at), sign, method, confidence, self._lmgf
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
        return self._tails(self.h0, 1, n, threshold, method, confidence)

    @cached(4096)
    def _searched(self, n: int, alpha: float, confidence: float | None, method: str) -> float:
        """The threshold as the search found it, in the sources' sign."""
        return find_threshold(self.h0, n, math.log(alpha), methods.searched(method, confidence))

    @cached(4096)
    def _threshold(self, n: int, alpha: float, confidence: float | None, method: str) -> float:
        if method not in methods.GUARDED:
            return methods.formula_threshold(self._lmgf(self.h0, n), n, math.log(alpha), method)
        found = self._searched(n, alpha, confidence, method)
        if math.isnan(found) or self.h0.refutes(n, found, 1, math.log(alpha)):
            return math.nan
        if confidence is None and not self.false_alarm(n, self.sign * found, method).ok:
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
        found = self._searched(n, float(alpha), CONFIDENCE, "auto")
        if math.isfinite(found) and self.h0.refutes(n, found, 1, math.log(alpha)):
            return Status.CONTRADICTED
        guess = self.h0.guess(n, math.log(alpha), 1)
        return self.false_alarm(n, self.sign * guess).status or self.h0.shortage
