"""What an Analysis needs to know about one hypothesis, whether from scores or from a model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from ldpjax.results import Estimate, Side

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from ldpjax.estimation.tail import Verdict
    from ldpjax.theory import Lmgf


class Source(Protocol):
    """The law of the statistic T under one hypothesis, with larger T pointing to H1.

    A source gives the same answer whenever it is asked the same question.
    """

    @property
    def sizes(self) -> tuple[int, ...] | None:
        """The only values of n that it can answer, in order; None for any."""

    def tail(self, n: int, threshold: float, side: Side, confidence: float) -> Estimate:
        """P(T ≥ threshold) or P(T < threshold), with a two-sided interval at that level."""

    def log_upper(self, n: int, threshold: float, side: Side, confidence: float) -> float:
        """``tail(...).log_upper``, which searches call many times."""

    def guess(self, n: int, log_p: float, side: Side) -> float:
        """A threshold whose tail is roughly exp(log_p), for a search to start from."""

    def moments(self, n: int) -> tuple[float, float]:
        """The mean and standard deviation of T."""

    def bulk(self, n: int) -> tuple[float, float]:
        """The same, but blind to far outliers, to give searches a scale."""

    def limit_mean(self) -> float:
        """What T tends to, as nearly as the source can tell."""

    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        """The rate at which a tail falls with n; unchecked and without limits for None."""

    def certified(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        """A log upper limit that assumes only independent scores in a known range."""

    def lattice(self, n: int) -> tuple[float, float]:
        """The offset and span of the values that T can take; the span is 0 without a lattice."""

    def lmgf(self, n: int | None) -> Lmgf:
        """The scaled LMGF at n. For None, the best estimate of its limit. Called in float64."""

    def histogram(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Values and counts to draw: single scores, or draws of T."""
