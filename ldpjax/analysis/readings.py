"""Where a class's n observations come from: the source for each reading, and its assumptions."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ldpjax.exact.convolution import Floats
from ldpjax.exact.points import Points
from ldpjax.inference.dependence import is_dependent, is_dependent_within, sorted_segments
from ldpjax.inference.summary import LEADING_ROWS, Summary
from ldpjax.inference.windows import Indices
from ldpjax.sources.groups import FEW_GROUPS, Grouped, IndependentGroups
from ldpjax.sources.independent import Independent
from ldpjax.sources.sample import Range, Sample
from ldpjax.sources.series import Series
from ldpjax.sources.subjects import Subjects
from ldpjax.sources.unknown import Unknown

DEPENDENCES = ("auto", "independent", "series", "unknown")

BY_SUBJECT = frozenset({"subjects", "pairs"})
ERRING_TOGETHER = BY_SUBJECT | {"unknown"}
"""Readings under which all n observations may share one effect, which no clip or map removes."""

Prepare = Callable[[Floats], Floats] | None
"""A monotone map from the user's scores to those that are averaged; None for none."""

_SURELY_SORTED = 8
"""Rows past each subject's second that must be in order before it is taken as no accident."""

_FITTED_SHARE = 1 / 3
"""The share of the rows that fit a score map. A map that is a little off costs only the square of
its error, while the margin for the judged rows' doubt is of first order, so they get more."""


class Reading(NamedTuple):
    """One class, as it was read.

    Attributes:
        source: The law of T.
        name: ``independent``, ``series``, ``unknown``, ``subjects`` or ``pairs``. With groups, that
            of the rows within them.
        notes: Sentences that state the assumptions.
        grouped: Whether all n observations come from one of the listed groups.
        subjects: The number of subjects, or of the scarcer kind of identity; 0 without them.
    """

    source: Sample
    name: str
    notes: list[str]
    grouped: bool = False
    subjects: int = 0


def _prepared(summary: Summary, prepare: Prepare) -> Summary:
    return summary.mapped(prepare) if prepare else summary


def _sentence(subject: str, reading: str, declared: bool, is_sorted: bool) -> str:
    if reading == "series":
        return f"{subject} form a stationary series, as declared, and are combined in their order."
    if reading == "unknown":
        return (
            f"{subject} depend on each other, for a reason that was not given. Limits for more "
            "than one observation hold under any dependence."
        )
    if declared:
        return f"{subject} are independent, as declared; this was not tested."
    if is_sorted:
        return (
            f"{subject} are sorted, so dependence cannot be tested; they are taken as independent."
        )
    return f"{subject} show no dependence at any scale, and are taken as independent."


def _member(reading: str, summary: Summary, bounds: Range, declared: bool) -> Sample:
    if reading == "independent":
        return Independent(summary, bounds, ordered=not declared)
    return (Series if reading == "series" else Unknown)(summary, bounds)


def _split(summary: Summary, reading: str, rng: np.random.Generator) -> tuple[Points, Summary]:
    """Independent rows are split at random, and a series in time."""
    if reading == "independent":
        fitted, held = summary.points.split(_FITTED_SHARE, rng)
        return fitted, Summary.of_points(held)
    first, rest = np.split(summary.rows, [math.ceil(_FITTED_SHARE * summary.rows.size)])
    return Points.of(first), Summary().add(rest)


class Rows(abc.ABC):
    """One class's scores as the user gave them."""

    summary: Summary

    @abc.abstractmethod
    def read(self, hypothesis: str, dependence: str, prepare: Prepare, bounds: Range) -> Reading:
        """The class under that setting of ``dependence``."""

    @abc.abstractmethod
    def split(self, reading: str, rng: np.random.Generator) -> tuple[Points, Rows] | None:
        """Scores to fit a map to, and unrelated rows to judge it on; None if there are too few."""


class PlainRows(Rows):
    """Rows with nothing but their order."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary

    @functools.cached_property
    def _found(self) -> str:
        tested = not self.summary.is_sorted and is_dependent(self.summary.rows)
        return "unknown" if tested else "independent"

    def read(self, hypothesis: str, dependence: str, prepare: Prepare, bounds: Range) -> Reading:
        declared, count = dependence != "auto", self.summary.count
        name = dependence if declared else self._found
        notes = [
            _sentence(f"The {count:,} {hypothesis} scores", name, declared, self.summary.is_sorted)
        ]
        if count > LEADING_ROWS and dependence != "independent":
            notes.append(
                f"Only the first {LEADING_ROWS:,} {hypothesis} rows show their dependence."
            )
        return Reading(
            _member(name, _prepared(self.summary, prepare), bounds, declared), name, notes
        )

    def split(self, reading: str, rng: np.random.Generator) -> tuple[Points, Rows] | None:
        fitted, held = _split(self.summary, reading, rng)
        return (fitted, PlainRows(held)) if fitted.total and held.count else None


class GroupedRows(Rows):
    """Rows in listed groups."""

    def __init__(self, groups: dict[str, Summary]) -> None:
        self._groups, self.summary = groups, Summary.joined(groups.values())

    @functools.cached_property
    def _found(self) -> list[str]:
        parts = [summary.rows for summary in self._groups.values()]
        if len(parts) <= FEW_GROUPS:
            tested = [is_dependent(rows, len(parts)) for rows in parts]
        else:
            parts = [rows[: LEADING_ROWS // 4 // len(parts)] for rows in parts]
            lengths = np.array([rows.size for rows in parts])
            tested = [is_dependent_within(np.concatenate(parts), lengths)] * len(parts)
        return ["unknown" if dependent else "independent" for dependent in tested]

    def read(self, hypothesis: str, dependence: str, prepare: Prepare, bounds: Range) -> Reading:
        declared = dependence != "auto"
        names = [dependence] * len(self._groups) if declared else self._found
        groups = {label: _prepared(summary, prepare) for label, summary in self._groups.items()}
        name = "unknown" if "unknown" in names else names[0]
        source: Grouped
        if name == "independent":
            source = IndependentGroups(groups, bounds, ordered=not declared)
        else:
            members = zip(groups.items(), names, strict=True)
            source = Grouped({k: _member(own, s, bounds, declared) for (k, s), own in members})
        which = "their" if len(set(names)) == 1 else f"{names.count(name)} of their"
        is_sorted = all(summary.is_sorted for summary in groups.values())
        notes = [
            f"The {self.summary.count:,} {hypothesis} scores fall in {len(groups):,} groups. All n "
            "observations come from one group, drawn by its share of the rows, and no other "
            "occurs.",
            _sentence(f"Within {which} groups, the {hypothesis} scores", name, declared, is_sorted),
        ]
        return Reading(source, name, notes, grouped=True)

    def split(self, reading: str, rng: np.random.Generator) -> tuple[Points, Rows] | None:
        fitted, held = zip(*(_split(s, reading, rng) for s in self._groups.values()), strict=True)
        if not any(points.total for points in fitted) or not all(part.count for part in held):
            return None
        return Points.joined(fitted), GroupedRows(dict(zip(self._groups, held, strict=True)))


class SubjectRows(Rows):
    """One subject's rows after another's. ``pairs`` gives the identities in each, if two."""

    def __init__(
        self, summary: Summary, rows: Floats, lengths: Indices, pairs: Indices | None
    ) -> None:
        self.summary, self._rows, self._lengths, self._pairs = summary, rows, lengths, pairs

    @functools.cached_property
    def _sorted(self) -> bool:
        """Whether every subject's rows were sorted by score, which hides their order."""
        is_sorted = sorted_segments(self._rows, self._lengths)
        return bool(is_sorted.all() and np.sum(np.maximum(self._lengths - 2, 0)) >= _SURELY_SORTED)

    @functools.cached_property
    def _shuffled(self) -> Floats:
        # The shuffle only undoes an order that means nothing, so its seed is fixed.
        subject = np.repeat(np.arange(self._lengths.size), self._lengths)
        return self._rows[np.argsort(subject + np.random.default_rng(0).random(subject.size))]

    def read(self, hypothesis: str, dependence: str, prepare: Prepare, bounds: Range) -> Reading:
        unordered = dependence == "independent" or self._sorted
        rows = self._shuffled if unordered else self._rows
        summary = _prepared(self.summary, prepare)
        source = Subjects(
            summary, prepare(rows) if prepare else rows, self._lengths, self._pairs, bounds
        )
        low, high = int(self._lengths.min()), int(self._lengths.max())
        name, one, seen = "subjects", "subject", f"{self._lengths.size:,} subjects"
        if self._pairs is not None:
            name, one = "pairs", "pair of new identities"
            seen = f"{self._lengths.size:,} pairs of {self._pairs.max() + 1:,} identities"
        notes = [
            f"The {summary.count:,} {hypothesis} scores come from {seen}, with "
            f"{f'{low:,} to ' * (low < high)}{high:,} row{'s' * (high > 1)} each, which count "
            f"equally. All n observations are {'unrelated' if unordered else 'consecutive'} rows "
            f"of one {'new ' * (self._pairs is None)}{one}, drawn like these."
        ]
        return Reading(source, name, notes, subjects=source.units)

    def split(self, reading: str, rng: np.random.Generator) -> tuple[Points, Rows] | None:
        """By subject. A pair with an identity on each side serves neither."""
        labels = np.arange(self._lengths.size)[:, None] if self._pairs is None else self._pairs
        fits = (rng.random(labels.max() + 1) < _FITTED_SHARE)[labels]
        fitted, held = fits.all(1), ~fits.any(1)
        if not fitted.any() or not held.any():
            return None
        first, rest = (self._rows[np.repeat(chosen, self._lengths)] for chosen in (fitted, held))
        pairs = None if self._pairs is None else self._pairs[held]
        return Points.of(first), SubjectRows(Summary().add(rest), rest, self._lengths[held], pairs)
