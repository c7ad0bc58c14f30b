"""The score maps that a rule may use, each with the rows that judge it.

A learned map is judged on rows that did not fit it. A clip takes only two quantiles, which leaving
out any one row would move by one place in the sample, so all rows judge it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from ldpjax.analysis.readings import Rows
from ldpjax.analysis.two_class import TwoClass
from ldpjax.exact.convolution import Floats
from ldpjax.exact.points import Points
from ldpjax.rules.learning import clip_between, log_likelihood_ratio
from ldpjax.rules.score_map import Range, ScoreMap

MEDIAN, _WIDE = 0.5, 0.1
"""A clip runs from this quantile of H0 to the opposite one of H1. The medians suit skewed and very
heavy tails, and the wider clip loses only 3% of the information in normal scores."""

Classes = Sequence[tuple[Rows, str]]
"""Each class's rows, and the setting of ``dependence`` to read them under."""


def _read(classes: Classes, score_map: ScoreMap) -> TwoClass:
    h0, h1 = (
        rows.read(f"H{k}", dependence, score_map, score_map.bounds).source.distribution_free()
        for k, (rows, dependence) in enumerate(classes)
    )
    return TwoClass(h0, h1, lower_is_h1=score_map.sign < 0)


class Trial:
    """A map, and analyses of the mapped scores.

    Args:
        method: ``raw``, ``clip`` or ``learned``.
        score_map: The map.
        classes: All of the rows.
        held_out: Those that did not fit the map, if others did.
        whole: The analysis of all mapped rows, if it is at hand.
    """

    def __init__(
        self,
        method: str,
        score_map: ScoreMap,
        classes: Classes,
        held_out: Classes | None = None,
        whole: TwoClass | None = None,
    ) -> None:
        self.method, self.score_map = method, score_map
        self._classes, self._held_out, self._whole = classes, held_out, whole

    @functools.cached_property
    def whole(self) -> TwoClass:
        """All rows in their order, which no answer may contradict."""
        return self._whole or _read(self._classes, self.score_map)

    @functools.cached_property
    def judged(self) -> TwoClass:
        """The rows that give the errors."""
        return _read(self._held_out, self.score_map) if self._held_out else self.whole

    @property
    def judged_h1_rows(self) -> Floats:
        """H1's raw scores, in order, less those that fitted the map."""
        return (self._held_out or self._classes)[1][0].summary.rows

    @property
    def score_range(self) -> Range:
        """The least and greatest raw score of all the rows."""
        ends = [rows.summary.points.values[[0, -1]] for rows, _ in self._classes]
        return (float(np.min(ends)), float(np.max(ends))) if ends else ScoreMap().clip

    def in_whole_steps(self, offset: float, scale: float) -> Trial:
        steps = self.score_map.whole_steps(offset, scale)
        return Trial(self.method, steps, self._classes, self._held_out)


class Trials:
    """The candidates for one analysis, simplest first.

    Args:
        raw: The analysis of the plain mean.
        score_map: What that mean does to each raw score.
        classes: The raw scores; none if only the plain mean can be judged.
        readings: The name of each class's reading.
    """

    def __init__(
        self,
        raw: TwoClass,
        score_map: ScoreMap,
        classes: Classes = (),
        readings: Sequence[str] = (),
    ) -> None:
        self.raw = Trial("raw", score_map, classes, whole=raw)
        self._classes, self.readings = classes, readings
        self._clips: dict[Range, Trial] = {}

    def _mapped(self, points: Points) -> Points:
        return Points.of(self.raw.score_map(points.values), points.counts)

    @functools.cached_property
    def _points(self) -> list[Points]:
        return [self._mapped(rows.summary.points) for rows, _ in self._classes]

    def clip(self, level: float) -> Trial | None:
        base = self.raw.score_map
        if not self._classes or not (ends := clip_between(self._points[0], self._points[1], level)):
            return None
        low, high = sorted(base.sign * end + 0.0 for end in ends)
        clipped = base.clipped((low, high))
        if not clipped.clip[0] < clipped.clip[1]:
            return None
        return self._clips.setdefault(clipped.clip, Trial("clip", clipped, self._classes))

    @functools.cached_property
    def _learned(self) -> Trial | None:
        # Rows that depend in an unknown way have no part that is known to be unrelated to the rest.
        if not self._classes or "unknown" in self.readings:
            return None
        # The seed is fixed, so that the same scores always give the same rule.
        rng, fitted, held_out = np.random.default_rng(0), [], []
        for (rows, dependence), reading in zip(self._classes, self.readings, strict=True):
            if (parts := rows.split(reading, rng)) is None:
                return None
            fitted.append(self._mapped(parts[0]))
            held_out.append((parts[1], reading if reading == "independent" else dependence))
        if (table := log_likelihood_ratio(*fitted)) is None:
            return None
        return Trial("learned", self.raw.score_map.tabulated(*table), self._classes, held_out)

    def bounded(self) -> Iterator[Trial]:
        """The maps that need no assumption about the tails."""
        yield from filter(None, dict.fromkeys([self.clip(MEDIAN), self.clip(_WIDE)]))
        if self._learned:
            yield self._learned
