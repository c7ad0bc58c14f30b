"""What all sources that are built on a sample of scores share."""

from __future__ import annotations

import abc
import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ldpjax.exact.lattice import Lattice, find_lattice
from ldpjax.exact.points import Points
from ldpjax.inference.summary import Summary
from ldpjax.inference.tail import extrapolate
from ldpjax.inference.windows import Count, Indices, Windows
from ldpjax.results import CONFIDENCE, Estimate, Status, Verdict, binomial_interval
from ldpjax.sources.base import Source

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf

Range = tuple[float, float]
UNBOUNDED: Range = (-math.inf, math.inf)

NATURAL_ENDS = (0.0, 1.0, -1.0)
"""The ends of the range of probabilities, losses and cosines, and of their negatives."""

IMPOSSIBLE = Verdict(-math.inf, -math.inf, -math.inf, Status.OK, "range")


class Sample(Source):
    """One class's scores, known to lie within ``bounds``.

    Attributes:
        ordered: Whether consecutive rows are draws of T, which no answer may then contradict.
        lengths: The numbers of rows in the segments that a window may not leave; None for one.
    """

    ordered = False
    lengths: Indices | None = None

    def __init__(self, summary: Summary, bounds: Range = UNBOUNDED) -> None:
        self.summary, self.bounds = summary, bounds

    @abc.abstractmethod
    def assess(
        self, n: int, threshold: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        """The tail, its limits (the lower one only if asked) and its status."""

    def tail(self, n: int, threshold: float, sign: int, confidence: float) -> Estimate:
        found = self.assess(n, threshold, sign, confidence, True)
        if self.ordered and (count := self.count(n, threshold, sign, found.upper)).refutes:
            trials = self.windows.rows.size / n
            upper = binomial_interval(count.events / count.windows * trials, trials, confidence)[1]
            found = found._replace(upper=max(upper, found.upper), status=Status.CONTRADICTED)
        if found.status == Status.OK and found.plugin > math.log(0.5):
            # A likely event takes its lower limit from its complement, which has an unseen tail.
            other = self.log_upper(n, threshold, -sign, confidence)
            found = found._replace(lower=math.log(-math.expm1(other)) if other < 0 else -math.inf)
        return Estimate.of(*found)

    def log_upper(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        return self.assess(n, threshold, sign, confidence, False).upper

    def log_plugin(self, n: int, threshold: float, sign: int) -> float:
        return self.assess(n, threshold, sign, CONFIDENCE, False).plugin

    def extrapolated(self, threshold: float, sign: int, confidence: float) -> Estimate:
        fit, cut = self.fit(sign), self.cut(1, threshold, sign)
        usual = self.tail(1, threshold, sign, confidence)
        if fit is None or usual.ok or not fit.level < cut:
            return usual
        found = extrapolate(fit, cut, confidence)
        return Estimate.of(*found._replace(upper=max(found.upper, usual.log_upper)))

    def cut(self, n: int, threshold: float, sign: int) -> float:
        """The tail as the event sign·T ≥ cut."""
        return self.lattice(n).cut(threshold, sign)

    def ceiling(self, sign: int) -> float:
        """What sign·T cannot exceed."""
        return sign * self.bounds[sign > 0]

    @functools.cached_property
    def single(self) -> tuple[float, float]:
        """The mean and standard deviation of one score."""
        return self.summary.points.moments()

    @functools.cached_property
    def single_bulk(self) -> tuple[float, float]:
        return self.summary.points.bulk()

    def bulk(self, n: int) -> tuple[float, float]:
        mean, std = self.single_bulk
        return mean, std * self.moments(n)[1] / self.single[1] if std else 0.0

    def limit_mean(self) -> float:
        return self.single[0]

    @functools.cached_property
    def _lattice(self) -> Lattice:
        return find_lattice(self.summary.points.values)

    def lattice(self, n: int) -> Lattice:
        return self._lattice.of_mean(n)

    def crowded(self) -> tuple[float, ...]:
        low, high = self.summary.points.values[[0, -1]]
        return float(high), float(low), *NATURAL_ENDS, *filter(math.isfinite, self.bounds)

    def histogram(self) -> Points:
        return self.summary.points

    def terms(self, n: int | None, center: float) -> list[tuple[float, Points]]:
        """φ as a sum of factors times the LMGFs of sums of scores less ``center``."""
        values, counts = self.summary.points
        return [(1.0, Points(values - center, counts))]

    def lmgf(self, n: int | None) -> Lmgf:
        from ldpjax.sources.lmgfs import point_lmgf

        return point_lmgf(self.summary.points, self._lattice.span)

    @property
    def rows(self) -> Any:
        """The rows in order, one segment after another."""
        return self.summary.rows

    @functools.cached_property
    def windows(self) -> Windows:
        rows, lengths = self.rows, self.lengths
        if lengths is not None:
            lengths = np.diff(np.minimum(np.cumsum(lengths), rows.size), prepend=0)
        return Windows(rows, lengths, self.single_bulk, self._lattice)

    def count(self, n: int, threshold: float, sign: int, log_p: float) -> Count:
        cut = self.cut(n, threshold, sign)
        if n > 1 and self.summary.is_sorted and self.lengths is None:
            return Count(0, 0, False)
        if n > 1:
            return self.windows.count(n, cut, sign, log_p)
        events = self.summary.points.oriented(sign).count_from(cut)
        return Count(round(events), self.summary.count, False)

    def refutes(self, n: int, threshold: float, sign: int, log_p: float) -> bool:
        return self.ordered and self.count(n, threshold, sign, log_p).refutes
