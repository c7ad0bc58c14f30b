"""Sources whose rows are dependent, and that count their own windows cluster by cluster."""

from __future__ import annotations

import abc
import math

import numpy as np

from ldpjax.caching import cached
from ldpjax.exact.convolution import Floats
from ldpjax.inference.clustered import Clustered
from ldpjax.inference.convex import ConvexBound
from ldpjax.inference.pareto import ParetoTail
from ldpjax.inference.windows import Count
from ldpjax.results import CONFIDENCE, Status, Verdict
from ldpjax.sources.sample import IMPOSSIBLE, Sample


class Counted(Sample):
    """Scores whose windows are draws of T, in clusters that are independent of each other."""

    @abc.abstractmethod
    def draws(self, n: int, sign: int) -> Clustered:
        """The draws of sign·T."""

    def counted(self, n: int, cut: float, sign: int, confidence: float) -> Verdict:
        """The tail by counting those draws."""
        if cut > self.ceiling(sign):
            return IMPOSSIBLE
        return self.draws(n, sign).assess(cut, confidence, self.shortage)

    def fit(self, sign: int) -> ParetoTail | None:
        return self.draws(1, sign).fit

    @cached(4)
    def _convex(self, sign: int, confidence: float) -> ConvexBound:
        def log_upper(cut: float) -> float:
            return self.counted(1, cut, sign, confidence).upper

        def log_beyond(x: Floats) -> Floats:
            return np.minimum(draws.log_fitted(x, confidence), log_upper(draws.points.values[-1]))

        draws = self.draws(1, sign)
        beyond = log_beyond if draws.fit else None
        return ConvexBound(draws.points, log_upper, beyond, self.ceiling(sign))

    def under_any_dependence(
        self, n: int, threshold: float, sign: int, confidence: float
    ) -> Verdict:
        """No estimate, and a limit that holds however the n scores depend on each other."""
        cut = self.cut(n, threshold, sign)
        # The n scores may all be the same, so one score's limit is the least that can hold.
        single = self.counted(1, cut, sign, confidence)
        if single is IMPOSSIBLE:
            return single
        upper = max(self._convex(sign, confidence).log_upper(cut), single.upper)
        if self.fit(sign) is None and math.isinf(self.ceiling(sign)) and single.plugin == -math.inf:
            # Nothing says how far out an unseen score would lie, so any of the n may be enough.
            upper = min(math.log(n) + single.upper, 0.0)
        status = Status.DEPENDENT_ROWS
        return Verdict(math.nan, -math.inf, upper, status, "any dependence", single.extrapolated)

    def held_out(self, n: int, threshold: float, sign: int) -> tuple[Count, Verdict]:
        """Plain counting, where every segment is long enough for it."""
        count = self.count(n, threshold, sign, 0.0)
        if not count.windows or n > self.windows.lengths.min():
            return Count(0, 0, False), IMPOSSIBLE
        found = self.draws(n, sign).assess(self.cut(n, threshold, sign), CONFIDENCE, self.shortage)
        return count, found
