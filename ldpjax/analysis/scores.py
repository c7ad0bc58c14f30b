"""The main job: from held-out scores to an Analysis."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from ldpjax import checks
from ldpjax.analysis.core import Analysis
from ldpjax.analysis.datasets import HYPOTHESES
from ldpjax.estimation.dependence import is_dependent
from ldpjax.estimation.groups import Grouped, split_by_group
from ldpjax.estimation.series import Series
from ldpjax.estimation.sources import UNBOUNDED, Independent, Range, ScoreSource
from ldpjax.estimation.summary import LEADING_ROWS, Summary

Parts = dict[str | None, Summary]
"""A class's scores by group, or under None if it has no groups."""

_ROUNDING = 1e-3
"""How far outside [0, 1] a stored probability may have been rounded."""


class _Settings(NamedTuple):
    dependence: str
    lower_is_h1: bool
    log_odds: bool
    clip: Range | None  # In the user's sign, and in log-odds if those are taken.


def summary_of(scores: ArrayLike | Summary, name: str) -> Summary:
    summary = (
        Summary.joined([scores]) if isinstance(scores, Summary) else Summary().add(scores, name)
    )
    if not summary.count:
        raise ValueError(f"{name} is empty: there are no scores to analyze")
    return summary


def _parts(scores: Any, groups: ArrayLike | None, name: str) -> Parts:
    if groups is None:
        return {None: summary_of(scores, name)}
    if isinstance(scores, Summary):
        raise ValueError(f"groups need the rows themselves, and {name} is a Summary")
    return dict(split_by_group(scores, groups, name).items())


def _clip_range(clip: Sequence[float] | None, log_odds: bool) -> Range | None:
    if clip is None:
        return None
    ends = checks.numbers("clip", clip)
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise ValueError(f"clip must be (low, high) with low < high; got {clip}")
    if log_odds and ends[0] >= 0 and ends[1] <= 1:
        if ends[0] == 0 or ends[1] == 1:
            raise ValueError(
                f"a clip of {clip} leaves infinite log-odds; give probabilities strictly between "
                "0 and 1, such as 1e-6 and 0.999999, or log-odds, such as -14 and 14"
            )
        ends = logit(ends)
    return float(ends[0]), float(ends[1])


def _check_probabilities(classes: Sequence[Parts], clip: Range | None) -> None:
    values, counts = (
        np.concatenate(column)
        for column in zip(*(s.points for c in classes for s in c.values()), strict=True)
    )
    outside = round(counts[(values < -_ROUNDING) | (values > 1 + _ROUNDING)].sum())
    if outside:
        raise ValueError(
            f"log-odds need probabilities, but {outside:,} scores lie outside [0, 1]; "
            "if they are logits already, leave out log_odds (--log-odds), and if there is a column "
            "of probabilities for each class, give H1's alone"
        )
    saturated = round(counts[(values <= 0) | (values >= 1)].sum())
    if saturated and not np.isfinite(clip or UNBOUNDED).all():
        raise ValueError(
            f"{saturated:,} probabilities are at or beyond 0 or 1, so their log-odds are infinite; "
            "supply the logits instead, or a clip such as clip=(1e-6, 0.999999) (--clip 1e-6 "
            "0.999999)"
        )


def check_direction(mean0: float, mean1: float, lower_is_h1: bool) -> None:
    """The means are in the user's sign."""
    if mean0 > mean1 if not lower_is_h1 else mean0 < mean1:
        way, fix = ("higher", "leave out") if lower_is_h1 else ("lower", "pass")
        raise ValueError(
            f"the scores look reversed: H1's mean ({mean1:.6g}) is {way} than H0's ({mean0:.6g}). "
            "If "
            f"{way} scores mean H1, {fix} lower_is_h1=True (--lower-is-h1); otherwise check the "
            "order of the classes, and look for outliers"
        )


class ScoreAnalysis(Analysis):
    """An Analysis of averaged scores, which can also be redone under other assumptions."""

    def __init__(self, classes: Sequence[Parts], settings: _Settings) -> None:
        self._classes, self._settings = classes, settings
        self.clip, self.log_odds = settings.clip, settings.log_odds
        self.members = [self._members(parts) for parts in classes]
        h0, h1 = (m[None] if None in m else Grouped(m) for m in self.members)  # type: ignore[arg-type]
        self.sources: tuple[ScoreSource, ScoreSource] = (h0, h1)
        super().__init__(h0, h1, notes=self._assumptions(), lower_is_h1=settings.lower_is_h1)

    def _members(self, parts: Parts) -> dict[str | None, Independent]:
        dependence, lower_is_h1, log_odds, clip = self._settings
        sign = -1 if lower_is_h1 else 1
        low, high = clip or UNBOUNDED

        def prepared(scores: np.ndarray) -> np.ndarray:
            return sign * np.clip(logit(np.clip(scores, 0, 1)) if log_odds else scores, low, high)

        members = {}
        for name, raw in parts.items():
            summary = raw.mapped(prepared) if clip or log_odds or lower_is_h1 else raw
            series = dependence == "series" or (
                dependence == "auto" and is_dependent(summary, len(parts))
            )
            bounds = (low, high) if sign > 0 else (-high, -low)
            members[name] = (Series if series else Independent)(summary, bounds)
        return members

    def _assumptions(self) -> list[str]:
        notes = ["The detector will meet scores like these, which were not used to train it."]
        if self.log_odds:
            notes.append(
                "T is the mean of the scores' log-odds; thresholds and clips are in log-odds."
            )
        if self.clip:
            notes.append(
                f"Each score is clipped to [{self.clip[0]:.10g}, {self.clip[1]:.10g}] before "
                "averaging. "
                "That changes the detector: deploy the same clip."
            )
        for name, members in zip(HYPOTHESES, self.members, strict=True):
            notes += self._class_assumptions(name, members)
        notes.append(
            "Beyond a class's most extreme score, its tail is no heavier than a cautious "
            "generalized "
            "Pareto fit, and ends there if that score is tied ten times or more."
        )
        return notes

    def _class_assumptions(self, name: str, members: Mapping[str | None, Independent]) -> list[str]:
        series = [m for m in members.values() if isinstance(m, Series)]
        count = sum(m.summary.count for m in members.values())
        notes, subject = [], f"The {count:,} {name} scores"
        if len(members) > 1:
            notes.append(
                f"{subject} fall in {len(members):,} groups. All n observations come from one "
                "group, "
                "drawn by its share of the rows, and no other group occurs."
            )
            subject = f"Within {len(series) or 'their'} groups, the {name} scores"
        if series:
            memory = max(m.memory or math.inf for m in series)
            reach = (
                f"up to about {memory:,} rows apart"
                if math.isfinite(memory)
                else "further apart than can be measured"
            )
            notes.append(
                f"{subject} are serially dependent, {reach}, so n observations are taken as n "
                "consecutive rows of a stationary series."
            )
            if any(m.summary.count > LEADING_ROWS for m in series):
                notes.append(
                    f"Only the first {LEADING_ROWS:,} rows of an {name} series form its blocks."
                )
        elif self._settings.dependence == "independent":
            notes.append(f"{subject} are independent, as declared; this was not tested.")
        elif all(m.summary.is_sorted for m in members.values()):
            notes.append(
                f"{subject} are sorted, so dependence cannot be tested; they are taken as "
                "independent."
            )
        else:
            notes.append(f"{subject} show no serial dependence, and are taken as independent.")
        return notes

    @property
    def is_dependent(self) -> bool:
        """Whether any rows are read as a series."""
        return any(isinstance(m, Series) for members in self.members for m in members.values())

    @functools.cached_property
    def independent(self) -> ScoreAnalysis:
        """The same scores read as independent, as is right if the file is merely grouped."""
        return ScoreAnalysis(self._classes, self._settings._replace(dependence="independent"))

    def suggested_clip(self) -> Range | None:
        """A clip that removes the unseen tails: from one class's median to the other's."""
        ends = [source.summary.points.quantile(0.5) for source in self.sources]
        if not ends[0] < ends[1]:
            ends = [
                self.sources[0].summary.points.values[0],
                self.sources[1].summary.points.values[-1],
            ]
        if not ends[0] < ends[1]:
            return None
        decimals = 2 - math.floor(math.log10(ends[1] - ends[0]))
        low, high = sorted(round(float(self.sign * end), decimals) + 0.0 for end in ends)
        if self.log_odds and low >= 0 and high <= 1:
            return float(expit(low)), float(expit(high))  # Or it would be read as probabilities.
        return low, high

    def clipped(self, clip: Sequence[float]) -> ScoreAnalysis:
        """The analysis of the detector that clips each score to (low, high) first."""
        ends = _clip_range(clip, self.log_odds)
        return ScoreAnalysis(self._classes, self._settings._replace(clip=ends))


def analyze(
    scores0: ArrayLike | Summary,
    scores1: ArrayLike | Summary,
    *,
    dependence: str = "auto",
    groups0: ArrayLike | None = None,
    groups1: ArrayLike | None = None,
    lower_is_h1: bool = False,
    log_odds: bool = False,
    clip: Sequence[float] | None = None,
) -> ScoreAnalysis:
    """The errors of a detector that averages n scores, from held-out scores of each class.

    It computes in float64 whatever JAX's mode.

    Args:
        scores0: One score a row under H0, in the order recorded; or a ``Summary`` of them.
        scores1: The same under H1.
        dependence: ``"auto"`` tests the rows, and reads dependent ones as a series.
            ``"independent"`` and ``"series"`` settle the matter.
        groups0: A label for each H0 row, if all n observations will come from one group.
        groups1: The same under H1.
        lower_is_h1: Decide H1 when T ≤ γ, as for distances.
        log_odds: The scores are probabilities; average their log-odds.
        clip: Clip each score to (low, high), or state the range of bounded scores. With
            ``log_odds``, a clip between 0 and 1 is read as probabilities, and any other as
            log-odds.

    Example:
        >>> import numpy as np, ldpjax as ldp
        >>> rng = np.random.default_rng(0)
        >>> a = ldp.analyze(rng.normal(0, 1, 50_000), rng.normal(1, 1, 50_000))
        >>> bool(90 < a.required_n(alpha=1e-6, beta=1e-6).n < 100)
        True
    """
    checks.one_of("dependence", dependence, ("auto", "independent", "series"))
    settings = _Settings(dependence, bool(lower_is_h1), bool(log_odds), _clip_range(clip, log_odds))
    classes = [_parts(scores0, groups0, "scores0"), _parts(scores1, groups1, "scores1")]
    if log_odds:
        _check_probabilities(classes, settings.clip)
    analysis = ScoreAnalysis(classes, settings)
    mean0, mean1 = (analysis.sign * source.summary.mean for source in analysis.sources)
    check_direction(mean0, mean1, lower_is_h1)
    return analysis
