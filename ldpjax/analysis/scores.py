"""The main job: from held-out scores to an Analysis."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from ldpjax import checks
from ldpjax.analysis import findings, floor
from ldpjax.analysis.core import Analysis
from ldpjax.analysis.deployment import reached
from ldpjax.analysis.inputs import rows_of
from ldpjax.analysis.readings import BY_SUBJECT, DEPENDENCES, ERRING_TOGETHER, Reading, Rows
from ldpjax.analysis.trials import MEDIAN, Trials
from ldpjax.exact.lattice import find_lattice
from ldpjax.exact.points import Points
from ldpjax.inference.summary import Summary
from ldpjax.inference.tail import may_step_up
from ldpjax.inference.verdicts import SATURATED
from ldpjax.report.numbers import Findings
from ldpjax.results import Status
from ldpjax.rules.learning import clip_between
from ldpjax.rules.score_map import PROBABILITY_ROUNDING, ScoreMap
from ldpjax.sources.sample import UNBOUNDED, Range

_THREADED_ROWS = 2**18
_SMALL_SCALE = 12
"""Scores with no more distinct values than this, as from 0 to 10, are taken to show their range."""


class _Settings(NamedTuple):
    dependence: str
    lower_is_h1: bool
    log_odds: bool
    clip: Range | None  # In the user's sign, and in log-odds if those are taken.

    @property
    def prepared(self) -> ScoreMap:
        """From raw scores to those that are averaged, with larger ones pointing to H1."""
        return ScoreMap(self.log_odds, self.clip or UNBOUNDED, sign=-1 if self.lower_is_h1 else 1)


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


def _check_probabilities(classes: Sequence[Rows], clip: Range | None) -> None:
    values, counts = Points.joined(rows.summary.points for rows in classes)
    outside = round(counts[np.abs(values - 0.5) > 0.5 + PROBABILITY_ROUNDING].sum())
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
            f"If {way} scores mean H1, {fix} lower_is_h1=True (--lower-is-h1); otherwise check the "
            "order of the classes, and look for outliers"
        )


def _shown_range(classes: Sequence[Rows], settings: _Settings) -> Range:
    """The range of scores that take few values, such as ratings, where a class needs it.

    An end counts if it is tied often, and only the other class reaches it. The class that errs
    toward that end then needs no fitted tail beyond it.
    """
    if len(classes) < 2 or np.unique(classes[0].summary.rows[:100]).size > _SMALL_SCALE:
        return UNBOUNDED
    parts = [rows.summary.points for rows in classes]
    parts = [Points.of(settings.prepared(values), counts) for values, counts in parts]
    both = Points.joined(parts)
    span, ends = find_lattice(both.values).span, []
    for own, sign in ((parts[1], -1), (parts[0], 1)):
        values, counts = scale = both.oriented(sign)
        shown = counts[-1] >= SATURATED and not may_step_up(scale, span)
        shown &= values.size <= _SMALL_SCALE and own.oriented(sign).values[-1] < values[-1]
        ends.append(sign * (float(values[-1]) if shown else math.inf))
    return ends[0], ends[1]


class ScoreAnalysis(Analysis):
    """An Analysis of averaged scores, which can also be redone under other assumptions.

    Attributes:
        readings: How each class was read.
        subject_hints: Options that would name the subjects, for a summary to suggest.
    """

    subject_hints: Sequence[str] = ()

    def __init__(self, classes: Sequence[Rows], settings: _Settings) -> None:
        self._classes, self._settings = classes, settings
        dependence, lower_is_h1, self.log_odds, self.clip = settings
        low, high = self.clip or UNBOUNDED
        bounds = (-high, -low) if lower_is_h1 else (low, high)
        self._bounds = bounds if self.clip else _shown_range(classes, settings)
        prepare = settings.prepared if any(settings[1:]) else None

        def read(k: int) -> Reading:
            return classes[k].read(f"H{k}", dependence, prepare, self._bounds)

        with ThreadPoolExecutor(2) as pool:  # Testing many rows for dependence is all in NumPy.
            large = classes[0].summary.count > _THREADED_ROWS
            self.readings = list((pool.map if large else map)(read, range(len(classes))))
        h0, *h1 = (reading.source for reading in self.readings)
        super().__init__(h0, h1[0] if h1 else None, lower_is_h1=lower_is_h1)
        self.notes = tuple(self._assumptions())

    def _assumptions(self) -> list[str]:
        notes = ["The detector will meet scores like these, which were not used to train it."]
        if self.log_odds:
            notes.append(
                "T is the mean of the scores' log-odds; thresholds and clips are in log-odds."
            )
        if self.clip:
            notes.append(
                f"Each score is clipped to [{self.clip[0]:.10g}, {self.clip[1]:.10g}] before "
                "averaging. That changes the detector: deploy the same clip."
            )
        elif self._bounds != UNBOUNDED:
            low, high = (f"{end + 0.0:.10g}" for end in sorted(self.sign * x for x in self._bounds))
            notes.append(
                f"The scores take few values, so their range is taken to be [{low}, {high}], as "
                f"with --clip {low} {high}. If it is wider, give it as the clip."
            )
        notes += [note for reading in self.readings for note in reading.notes]
        if self._by_subject:
            notes.append(
                "What persists across all of a subject's rows would persist across more. Beyond "
                "the most extreme subject, effects have a fitted tail, of finite variance unless "
                "the data reject that."
            )
        notes.append(
            "Beyond a class's most extreme score, its tail is no heavier than a cautious "
            "generalized Pareto or Student fit, and ends there if that score is tied ten times or "
            "more. Figures that rest on this are marked as extrapolated."
        )
        return notes

    def _reads(self, *names: str) -> bool:
        return any(reading.name in names for reading in self.readings)

    @property
    def _by_subject(self) -> bool:
        return self._reads(*BY_SUBJECT)

    @property
    def is_dependent(self) -> bool:
        """Whether any rows were found to depend on each other, or were declared a series."""
        return self._reads("unknown", "series")

    def _redone(self, **changes: Any) -> ScoreAnalysis:
        return ScoreAnalysis(self._classes, self._settings._replace(**changes))

    @functools.cached_property
    def independent(self) -> ScoreAnalysis:
        """The same rows read as independent, as is right if the file is merely ordered."""
        return self._redone(dependence="independent")

    @functools.cached_property
    def _trials(self) -> Trials:
        # A range that was only inferred from the scores is enforced by the rule.
        low, high = sorted(self.sign * end + 0.0 for end in self._bounds)
        classes = [(rows, self._settings.dependence) for rows in self._classes]
        names = [reading.name for reading in self.readings]
        return Trials(self, self._settings.prepared.clipped((low, high)), classes, names)

    def default_sizes(self, required: float) -> list[int]:
        if not math.isnan(required) or (self.has_h1 and not self._reads(*ERRING_TOGETHER)):
            return super().default_sizes(required)
        return [1, 2] if self._reads("unknown") else list(floor.SIZES)

    def _answer(self, alpha: float, beta: float) -> Findings:
        """The required n, and what it is under a clip or by the certified bound."""
        required = self.required_n(alpha, beta)
        found = findings.answer(self, required, alpha, beta)
        hopeless = required.status and self._reads(*ERRING_TOGETHER)
        if self.clip is None and not hopeless and (clip := self.suggested_clip()):
            clipped = self.clipped(clip)
            other = clipped.required_n(alpha, beta)
            if other.status == Status.OK and not other.n > 0.9 * required.n:
                found["suggested_clip"] = {"low": clip[0], "high": clip[1]}
                found["suggested_clip"] |= findings.answer(clipped, other, alpha, beta)
        if (
            self.clip
            and np.isfinite(self.clip).all()
            and not (self.is_dependent or self._by_subject)
        ):
            certified = self.required_n(alpha, beta, method="certified")
            found["certified"] = findings.answer(self, certified, alpha, beta)
        return found

    def _own_findings(self, found: Findings, n: ArrayLike | None) -> Findings:
        alpha, beta, threshold = found["alpha"], found["beta"], found["fixed_threshold"]
        each = {f"h{k}": reading for k, reading in enumerate(self.readings)}
        found = found | {
            "dependence": self._settings.dependence,
            "clip": self.clip,
            "log_odds": self.log_odds,
            "dependent": self.is_dependent,
            "grouped": any(reading.grouped for reading in self.readings),
            "reading": {name: reading.name for name, reading in each.items()},
            "subjects": {
                name: reading.subjects for name, reading in each.items() if reading.subjects
            },
            "subject_hints": list(self.subject_hints) if self._reads("unknown") else [],
        }
        if self.has_h1:
            found |= self._answer(alpha, beta)
            if self._by_subject and found["status"]:
                found["floor"] = floor.floor(self, min(alpha, beta))
            elif not found["sequential"] and not found["rule"]:
                found["reached"] = reached(self._trials)
        others = {"independent": self.independent} if self.is_dependent else {}
        if self._reads("unknown"):
            others["series"] = self._redone(dependence="series")
        for name, other in others.items():
            answer = other._answer(alpha, beta) if self.has_h1 else {"required_n": math.nan}
            sizes = other.default_sizes(answer["required_n"]) if n is None else n
            found[name] = answer | {"curve": findings.curve(other, sizes, alpha, threshold)}
        return found

    def suggested_clip(self) -> Range | None:
        """A clip that removes the unseen tails: from one class's median to the other's."""
        if (ends := clip_between(self.h0.histogram(), self.h1.histogram(), MEDIAN)) is None:
            return None
        low, high = sorted(self.sign * end + 0.0 for end in ends)
        if self.log_odds and low >= 0 and high <= 1:
            return float(expit(low)), float(expit(high))  # Or it would be read as probabilities.
        return low, high

    def clipped(self, clip: Sequence[float]) -> ScoreAnalysis:
        """The analysis of the detector that clips each score to (low, high) first."""
        return self._redone(clip=_clip_range(clip, self.log_odds))


def analyze(
    scores0: ArrayLike | Summary,
    scores1: ArrayLike | Summary | None = None,
    *,
    subjects0: ArrayLike | None = None,
    subjects1: ArrayLike | None = None,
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
        scores0: One score a row under H0, in the order recorded; or a ``Summary`` of them; or a
            list with one array for each subject.
        scores1: The same under H1. Without it, only questions about H0 are answered.
        subjects0: An id for each H0 row, shape (m,), or two, shape (m, 2), if all n observations
            will come from one new subject or pair.
        subjects1: The same under H1.
        dependence: ``"auto"`` tests the rows, and reads dependent ones as ``"unknown"``, which
            promises only what holds under any dependence. ``"independent"`` and ``"series"``
            settle the matter.
        groups0: A label for each H0 row, if all n observations will come from one of these groups.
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
    checks.one_of("dependence", dependence, DEPENDENCES)
    settings = _Settings(dependence, bool(lower_is_h1), bool(log_odds), _clip_range(clip, log_odds))
    classes = [rows_of(scores0, groups0, subjects0, 0)]
    if scores1 is not None:
        classes.append(rows_of(scores1, groups1, subjects1, 1))
    elif groups1 is not None or subjects1 is not None:
        raise ValueError("groups1 and subjects1 label the rows of scores1, which was not given")
    if log_odds:
        _check_probabilities(classes, settings.clip)
    analysis = ScoreAnalysis(classes, settings)
    if analysis.has_h1:
        mean0, mean1 = (analysis.sign * h.source.limit_mean() for h in analysis.hypotheses)
        check_direction(mean0, mean1, lower_is_h1)
    return analysis
