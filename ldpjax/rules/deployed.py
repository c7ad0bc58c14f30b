"""A test and an alarm, ready to run on raw scores."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from ldpjax.results import CONFIDENCE, Estimate, Status
from ldpjax.rules.moving import MovingMean
from ldpjax.rules.running import RunningSum, Scores, Stop, pieces
from ldpjax.rules.score_map import Range, ScoreMap

_UNKNOWN = (math.nan, math.nan)


class Decision(NamedTuple):
    """``decision`` is 1 for H1, 0 for H0, or −1 if the scores ran out; ``n`` were used."""

    decision: Any
    n: Any


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Deployed:
    """What a test and an alarm share.

    Attributes:
        status: ``OK``, or why there is none. Then every number is NaN, and it cannot be run.
        score_map: From a raw score to what is added up.
        method: Where the map came from: ``raw``, ``clip`` or ``learned``.
        judged_range: The least and greatest raw score behind its figures.
        assumptions: Sentences that state what its figures rest on.
        confidence: The two-sided level of its intervals.
    """

    status: Status = Status.OK
    score_map: ScoreMap = dataclasses.field(default_factory=ScoreMap)
    method: str = ""
    judged_range: Range = (-math.inf, math.inf)
    assumptions: tuple[str, ...] = ()
    confidence: float = CONFIDENCE

    def checked(self) -> Self:
        """Itself, unless it was withheld."""
        if self.status:
            raise ValueError(f"there is {self!r}")
        return self

    def outside(self, scores: Scores) -> int:
        """How many scores lie outside ``judged_range``. Many mean that the figures do not apply."""
        low, high = self.judged_range
        return sum(int(np.count_nonzero((x < low) | (x > high))) for x in pieces(scores))

    @property
    def remedy(self) -> str:
        """What would help, if it was withheld."""
        return self.status.remedy

    def __repr__(self) -> str:
        name = type(self).__name__
        if self.status:
            return f"no {name.lower()} ({self.status.reason}: {self.remedy})"
        return f"{name}({self._figures()}, method={self.method!r})"

    def _figures(self) -> str:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Rule(Deployed):
    """A test of H0 against H1, from ``Analysis.rule`` or ``load``.

    It adds up mapped scores. A sequential rule decides H1 once the sum is at least ``upper``, and
    H0 once it is at most ``lower``. After n observations, any rule compares their mean with
    ``threshold``.

    Attributes:
        n: The most observations that it takes.
        threshold: On the mean. Without a table in the map, it is in the scores' own units and sign.
        lower, upper: The limits on the sum; infinite for a fixed rule.
        alpha, beta: The targets that it was designed for.
        false_alarm, miss: Its errors, whose upper limits are at most the targets.
        mean_n0, mean_n1: The mean number of observations under each hypothesis.
        mean_n0_interval, mean_n1_interval: Their limits.
    """

    n: Any = math.nan
    threshold: float = math.nan
    lower: float = -math.inf
    upper: float = math.inf
    alpha: float
    beta: float
    false_alarm: Estimate
    miss: Estimate
    mean_n0: float = math.nan
    mean_n1: float = math.nan
    mean_n0_interval: Range = _UNKNOWN
    mean_n1_interval: Range = _UNKNOWN

    @classmethod
    def withheld(cls, alpha: float, beta: float, status: Status) -> Rule:
        unknown = Estimate.of(math.nan, -math.inf, 0.0, status, "")
        return cls(status=status, alpha=alpha, beta=beta, false_alarm=unknown, miss=unknown)

    @property
    def sequential(self) -> bool:
        """Whether it may stop before n observations."""
        return math.isfinite(self.upper)

    @property
    def _sum(self) -> RunningSum:
        return RunningSum(self.checked().score_map, self.lower, self.upper, self.n)

    def _is_h1(self, stop: Stop) -> Any:
        passes = stop.total / self.n >= self.score_map.sign * self.threshold
        return (stop.total >= self.upper) | ((stop.total > self.lower) & passes)

    def decide(self, scores: Scores) -> Decision:
        """One decision for each stream of raw scores. Scores after the decision are not used.

        Args:
            scores: Shape (..., n), of any length n. Or an iterator of single scores, or of pieces
                along the last axis, which is read only as far as needed.
        """
        stop = self._sum.once(scores)
        return Decision(np.where(stop.stopped, self._is_h1(stop), -1)[()], stop.n)

    def decisions(self, scores: Scores) -> Iterator[Decision]:
        """One decision after another along a single stream. Only the last can be undecided."""
        stops = self._sum.repeated(scores)
        return (Decision(int(self._is_h1(stop)) if stop.stopped else -1, stop.n) for stop in stops)

    def _figures(self) -> str:
        means = f", mean_n0={self.mean_n0:.4g}, mean_n1={self.mean_n1:.4g}" * self.sequential
        return (
            f"n={self.n}{means}, false_alarm={self.false_alarm.brief()}, miss={self.miss.brief()}"
        )


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Alarm(Deployed):
    """Page's CUSUM, from ``Analysis.alarm`` or ``load``: W ← max(0, W + mapped score), from 0.

    Attributes:
        threshold: It sounds when W reaches this.
        run_length: The lower limit of the mean number of observations to a false alarm.
        delay: The mean number of H1 observations to an alarm, from W = 0, which is the worst start.
        delay_interval: Its limits.
    """

    threshold: float = math.nan
    run_length: float = math.nan
    delay: float = math.nan
    delay_interval: Range = _UNKNOWN

    @property
    def remedy(self) -> str:
        if self.status != Status.DEPENDENT_STEPS:
            return self.status.remedy
        return (
            "if the scores of each class are one stationary stream, without subjects or groups, "
            "declare a series (--dependence series) for an alarm on their moving mean"
        )

    @property
    def _sum(self) -> RunningSum:
        return RunningSum(self.checked().score_map, upper=self.threshold, held_at_zero=True)

    def first(self, scores: Scores) -> Any:
        """The index of each stream's first alarm, or −1. ``scores`` is as for ``Rule.decide``."""
        stop = self._sum.once(scores)
        return np.where(stop.stopped, stop.n - 1, -1)[()]

    def alarms(self, scores: Scores) -> Iterator[int]:
        """The index of every alarm along a single stream, with W set back to 0 after each."""
        index = -1
        for stop in self._sum.repeated(scores):
            index += stop.n
            if stop.stopped:
                yield index

    def _figures(self) -> str:
        return f"run_length={self.run_length:.4g}, delay={self.delay:.4g}"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WindowAlarm(Alarm):
    """The alarm for a series. It sounds when the mean of the last n mapped scores passes.

    Attributes:
        n: The length of the window. No alarm sounds until it is full.
        threshold: On that mean, as for a fixed ``Rule``.
        delay: The mean number of H1 observations to an alarm, from an empty window, which is the
            worst start.
        extrapolated: Whether ``run_length`` rests on a tail fitted beyond the data.
    """

    n: int
    extrapolated: bool

    @property
    def _mean(self) -> MovingMean:
        return MovingMean(self.score_map, self.n, self.score_map.sign * self.threshold)

    def first(self, scores: Scores) -> Any:
        """The index of each stream's first alarm, or −1. ``scores`` is as for ``Rule.decide``."""
        return self._mean.first(scores)

    def alarms(self, scores: Scores) -> Iterator[int]:
        """The index of every alarm along a single stream, with the window emptied after each."""
        return self._mean.alarms(scores)

    def _figures(self) -> str:
        return f"n={self.n}, {super()._figures()}"
