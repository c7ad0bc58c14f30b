"""What an analysis needs to know about one hypothesis, whatever the data."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from scipy.special import ndtri_exp

from ldpjax.caching import Caching
from ldpjax.exact.lattice import Lattice
from ldpjax.exact.points import Points
from ldpjax.inference.pareto import ParetoTail
from ldpjax.inference.summary import Summary
from ldpjax.inference.windows import Count
from ldpjax.results import CONFIDENCE, Estimate, Status, Verdict

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf


class Group(NamedTuple):
    """One group's results at a threshold. ``error`` is None unless n was given."""

    name: str
    rows: int
    share: float
    mean: float
    std: float
    exponent: Verdict
    error: Estimate | None


HeldOut = Callable[[int, float, int], tuple[Count, Verdict]]
"""Plain counting on rows that a prediction has not seen, given n, a threshold and a sign."""


class Source(Caching, abc.ABC):
    """The law of the statistic T under one hypothesis, with larger T pointing to H1.

    A tail is named by its sign: +1 for T ≥ γ, and −1 for T < γ. A source gives the same answer
    whenever it is asked the same question.

    Attributes:
        sizes: The only values of n that it can answer, in order; None for any.
        sampled: Whether each new n costs a simulation.
        groups: The names of its groups, if it has any.
        shortage: Why no threshold holds a level that is too low for it.
    """

    sizes: tuple[int, ...] | None = None
    sampled = False
    groups: Sequence[str] = ()
    shortage = Status.TOO_FEW_SAMPLES

    @abc.abstractmethod
    def tail(self, n: int, threshold: float, sign: int, confidence: float) -> Estimate:
        """The probability of that tail, with a two-sided interval at that level."""

    @abc.abstractmethod
    def log_upper(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        """The tail's upper limit alone, which searches ask for many times."""

    def log_plugin(self, n: int, threshold: float, sign: int) -> float:
        """The tail's unguarded estimate alone."""
        return float(self.tail(n, threshold, sign, CONFIDENCE).log_plugin)

    @abc.abstractmethod
    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        """The rate at which a tail falls with n; unchecked and without limits for None."""

    @abc.abstractmethod
    def moments(self, n: int) -> tuple[float, float]:
        """The mean and standard deviation of T."""

    @abc.abstractmethod
    def bulk(self, n: int) -> tuple[float, float]:
        """The same, but blind to far outliers, to give searches a scale."""

    @abc.abstractmethod
    def limit_mean(self) -> float:
        """The mean of T for large n, as nearly as the source can tell."""

    @abc.abstractmethod
    def lattice(self, n: int) -> Lattice:
        """The values that T can take."""

    @abc.abstractmethod
    def lmgf(self, n: int | None) -> Lmgf:
        """The scaled LMGF at n. For None, the best estimate of its limit. Called in float64."""

    @abc.abstractmethod
    def histogram(self) -> Points:
        """Single scores, or draws of T."""

    @property
    def averages(self) -> bool:
        """Whether T is a mean of the scores at hand."""
        return not (self.sampled or self.sizes)

    def guess(self, n: int, log_p: float, sign: int) -> float:
        """A threshold whose tail is roughly exp(log_p), for a search to start from."""
        mean, std = self.bulk(n)
        return mean - sign * std * float(ndtri_exp(log_p))

    def nearest(self, n: int) -> int:
        """n itself if it can be asked about, and otherwise the end of the range that can."""
        return n

    def crowded(self) -> tuple[float, ...]:
        """Values that T may crowd against, near which a search needs more digits."""
        return ()

    def mean_limit(self, sign: int, confidence: float) -> float:
        """A threshold short of which the tail's upper limit never falls, however large n."""
        return -sign * math.inf

    def certified(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        """A log upper limit that assumes only independent scores in a known range."""
        raise ValueError("the certified bound needs scores that are independent and averaged")

    def fit(self, sign: int) -> ParetoTail | None:
        """The law fitted to the most extreme single scores, if there is one."""
        return None

    def extrapolated(self, threshold: float, sign: int, confidence: float) -> Estimate:
        """One score's tail by the fitted law alone."""
        raise ValueError("the fitted tail is for single scores, from analyze or characterize")

    def count(self, n: int, threshold: float, sign: int, log_p: float) -> Count | None:
        """The input's own windows in that tail, against the claim that at most exp(log_p) are."""
        return None

    def refutes(self, n: int, threshold: float, sign: int, log_p: float) -> bool:
        """Whether that count forbids the claim."""
        return False

    def scores_needed(self, n: int, log_p: float, sign: int) -> float | None:
        """About how many scores would let that level be tested at n, where more would help."""
        return None

    def by_group(self, n: int | None, threshold: float, sign: int) -> list[Group]:
        """The results of each group, if there are groups."""
        return []

    def distribution_free(self) -> Source:
        """These bounded scores with limits that need no fitted tail, if the reading has such."""
        return self

    def independent_groups(self) -> list[tuple[float, Points]] | None:
        """Each group's share and scores, if a stream is independent draws from one of them."""
        return None

    def single_scores(self) -> Summary | Status:
        """For a model: a large sample of the independent scores that T averages, or why not."""
        return Status.NOT_A_MEAN

    def halves(self) -> tuple[Source, HeldOut] | None:
        """A source from half of the data, and the other half to test it on."""
        return None
