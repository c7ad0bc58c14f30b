"""Copying each class out of the chosen columns, a chunk at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldpjax.io.choice import Score
from ldpjax.io.labels import Categories
from ldpjax.io.table import Column, Floats

_MISSING = "is missing; fill it in, or leave such rows out with --drop-missing"
_INFINITE = (
    "the score is infinite; save logits, or replace it with a finite bound and deploy the same clip"
)


class ClassRows(NamedTuple):
    """The rows of one class."""

    name: str
    scores: Floats
    groups: NDArray[np.str_] | None
    subjects: NDArray[np.int32] | None
    notes: list[str]


def checked_chunks(score: Score, drop: bool) -> Iterator[Floats]:
    """Every row's score, a chunk at a time, without holding the whole."""
    start = 0
    for values in score.chunks():
        if (faults := np.isinf(values) if drop else ~np.isfinite(values)).any():
            row = int(faults.argmax())
            problem = _INFINITE if np.isinf(values[row]) else f"the score {_MISSING}"
            raise ValueError(f"{score.columns[0].place(start + row)}: {problem}")
        start += len(values)
        yield values[~np.isnan(values)] if drop else values


def collect(
    score: Score,
    wanted: dict[int, str],
    labels: Categories | None,
    groups: Categories | None,
    subjects: Sequence[tuple[Column, NDArray[np.int32]]],
    drop: bool,
) -> list[ClassRows]:
    """Copy the classes with the ``wanted`` labels. Without labels every row is of class 1.

    A subject's column comes with its codes. Among labels, groups and codes, 0 is a missing value.
    """
    first, start = score.columns[0], 0
    for other in [*(x.column for x in (labels, groups) if x), *(c for c, _ in subjects)]:
        if other.rows != score.rows:
            next(score.chunks())
            raise ValueError(
                f"{first.file} has {score.rows:,} scores, but {other} has {other.rows:,} rows"
            )

    def stream(categories: Categories | None) -> Iterator[Any]:
        return categories.chunks() if categories else itertools.repeat(np.int16(1))

    # A class may have no groups at all, but not lack them in some rows.
    grouped = np.zeros(len(labels.names) if labels else 2, bool)
    for member, kind in zip(groups.chunks() if groups else (), stream(labels), strict=False):
        grouped[np.broadcast_to(kind, member.shape)[member > 0]] = True
    scores = {i: np.empty(labels.counts[i] if labels else score.rows) for i in wanted}
    members = {i: np.empty(len(scores[i]) * grouped[i], np.int16) for i in wanted}
    ids = {i: np.empty((len(scores[i]), len(subjects)), np.int32) for i in wanted}
    sizes = dict.fromkeys(wanted, 0)
    for values, kind, member in zip(score.chunks(), stream(labels), stream(groups), strict=False):
        kind, span = np.broadcast_to(kind, values.shape), slice(start, start + len(values))
        classes = {i: kind == i for i in wanted}
        used = np.any(list(classes.values()), axis=0)
        gaps = [(labels.column, "label", kind == 0)] if labels else []
        gaps += [(first, "score", used & np.isnan(values))]
        gaps += [(groups.column, "group", used & grouped[kind] & (member == 0))] if groups else []
        gaps += [(column, "subject", used & (codes[span] == 0)) for column, codes in subjects]
        faults = [(first, _INFINITE, used & np.isinf(values))]
        faults += [] if drop else [(c, f"the {what} {_MISSING}", rows) for c, what, rows in gaps]
        if faults := [fault for fault in faults if fault[2].any()]:
            column, problem, rows = min(faults, key=lambda fault: fault[2].argmax())
            raise ValueError(f"{column.place(start + int(rows.argmax()))}: {problem}")
        complete = ~np.any([rows for _, _, rows in gaps], axis=0)
        for i, rows in classes.items():
            rows &= complete
            filled = slice(sizes[i], sizes[i] + int(np.count_nonzero(rows)))
            np.compress(rows, values, out=scores[i][filled])
            if grouped[i]:
                members[i][filled] = member[rows]
            for j, (_, codes) in enumerate(subjects):
                ids[i][filled, j] = codes[span][rows]
            sizes[i] = filled.stop
        start = span.stop
    samples = []
    for i, name in wanted.items():
        if not (size := sizes[i]):
            raise ValueError(f"no scores are left for {name} once missing values are dropped")
        notes = [f"The rows of {name} name no group."] if groups and not grouped[i] else []
        if dropped := len(scores[i]) - size:
            notes.append(f"Dropped {dropped:,} row(s) of {name} with a missing value.")
        if labels and labels.counts[0]:
            notes.append(f"Dropped {labels.counts[0]:,} row(s) with a missing label.")
        names = np.array(groups.names)[members[i][:size]] if groups and grouped[i] else None
        subject = (ids[i][:size] if subjects[1:] else ids[i][:size, 0]) if subjects else None
        samples.append(ClassRows(name, scores[i][:size], names, subject, notes))
    return samples
