"""The scores of each class, from files.

A file is read correctly or refused: what is ambiguous gets a message that names the place and the
option that settles it, and whatever is used, left out or inferred gets a note.
"""

from __future__ import annotations

import itertools
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ldpjax.io.choice import LABEL_HEADERS, SCORE_HEADERS, USE_LABELS
from ldpjax.io.collect import ClassRows, collect
from ldpjax.io.formats import open_table
from ldpjax.io.hints import subject_hints
from ldpjax.io.labels import Categories, group_key
from ldpjax.io.plan import Options, Plan, plan_class, plan_table
from ldpjax.io.table import Floats, Table

PathLike = str | os.PathLike[str]
Columns = str | int | Sequence[str | int]


@dataclass(frozen=True, eq=False)
class ScoreSet:
    """Finite scores under H0 and H1, in file order. With H0 alone, all that is H1's is None.

    Attributes:
        scores0, scores1: Shapes (m0,) and (m1,), float64.
        groups0, groups1: Each score's group as text, or None.
        names: What to call H0 and H1.
        notes: Sentences on what was used, left out or inferred. Show them with any result.
        subjects0, subjects1: Each score's subject as a code, shape (m,) or (m, 2); or None. Equal
            codes mean the same identity, in either column and either class.
        subject_hints: Options such as ``--subject speaker``, best first, for unused columns that
            look like subjects. Empty if subjects or groups were given.
    """

    scores0: Floats
    scores1: Floats | None
    groups0: NDArray[np.str_] | None
    groups1: NDArray[np.str_] | None
    names: tuple[str, str | None]
    notes: tuple[str, ...]
    subjects0: NDArray[np.int32] | None = None
    subjects1: NDArray[np.int32] | None = None
    subject_hints: tuple[str, ...] = ()


def read_scores(
    *paths: PathLike,
    score: Columns | None = None,
    label: str | int | None = None,
    group: str | int | None = None,
    h1: object = None,
    h0: object = None,
    labels: PathLike | None = None,
    drop_missing: bool = False,
    subject: Columns | None = None,
    same: Columns | None = None,
    join: Columns | None = None,
    all_rows: bool = False,
) -> ScoreSet:
    """Read one table, one file a class (H0, then H1), or H0 alone. ``-`` is standard input.

    Args:
        paths: Delimited or space-aligned text, JSON, JSON Lines, Parquet, HDF5, a workbook,
            ``.npy``, ``.npz`` or ``.mat``, gzipped or not.
        score: A header, an array's name, or a position counted from 1. ``"a,b"`` is b minus a.
        label: The column of labels, in ``labels`` if that is given.
        group: The column of groups. ``"key:COL"`` is a column of ``labels``.
        h1: The label of H1; or its column, in a table with one column a class; or ``"none"``.
        h0: The same for H0. It is needed where there are more than two labels.
        labels: A file of labels. It is joined by the ids that it shares with the table, and
            without any goes row by row.
        drop_missing: Leave out rows with a missing value, and count them, instead of stopping.
        subject: The column of each row's subject, or two for a pair, named like ``group``.
        same: Two columns of ids, in place of labels: H1 is where they agree.
        join: The ids to join on, as ``"COL=COL"`` with the table's column first; or ``"rows"``.
        all_rows: Read rows that look like a count, a total or a remark as observations.
    """
    files = [os.fspath(path) for path in paths]
    texts = map(_text, (score, label, same, group, subject, join, h0, h1))
    options = Options._make([*texts, drop_missing, all_rows])
    if len(files) not in (1, 2):
        raise ValueError(f"give one table, or one file a class (H0, then H1); got {len(files)}")
    if [*files, labels].count("-") > 1:
        raise ValueError("standard input can stand for only one file")
    marked = any(value is not None for value in (label, h0, h1))
    if len(files) == 2 and (marked or labels or same or join):
        raise ValueError(
            "two files are H0 and H1, so --label, --labels, --same, --join, --h0 and --h1 do not "
            f"apply; give one table, or, {USE_LABELS}"
        )
    if same and marked:
        raise ValueError("--same gives the classes, so --label, --h0 and --h1 do not apply")
    if join and not labels:
        raise ValueError("--join says how to join the --labels file; give one")
    specs = [options.score, options.label, options.same, options.group, options.subject]
    known = known_headers(specs)
    # Whether the options ask for nothing but one column of the table.
    single = options.score in (None, "1") and (bool(labels) or not (marked or any(specs[1:])))
    tables = [open_table(file, known, single) for file in files]
    if len(files) == 2:
        plans = [plan_class(table, f"H{i}", options) for i, table in enumerate(tables)]
    else:
        tables += [open_table(os.fspath(labels), known, single=False)] if labels else []
        plans = plan_table(tables[0], tables[1] if labels else None, options)
    notes = [*(n for plan in plans for n in plan.notes), *(n for t in tables for n in t.notes)]
    for role, columns in ("group", plans[0].group), ("subject", plans[0].subjects):
        notes += [f"The {role} is {' with '.join(map(str, columns))}."] * bool(columns)
    hints = [f"--subject {shlex.quote(options.same)}"] if options.same else []
    hints = [] if group or subject else hints + _hints(tables, plans, two_files=len(files) == 2)
    first, *others = samples = _samples(plans, drop_missing, notes)
    if len(files) == 2:
        notes += _doubts(plans, samples, refuse=score is None)
    notes += [note for sample in samples for note in sample.notes]
    notes += [] if others else ["H0 was read alone, without scores of H1."]
    name1, scores1, groups1, subjects1 = others[0][:4] if others else (None,) * 4
    return ScoreSet(
        first.scores,
        scores1,
        first.groups,
        groups1,
        (first.name, name1),
        tuple(dict.fromkeys(notes)),
        first.subjects,
        subjects1,
        tuple(dict.fromkeys(hints)),
    )


def known_headers(specs: Sequence[str | None]) -> list[str]:
    """The names that a header may hold, given the options that name columns."""
    named = [part.removeprefix("key:") for spec in specs if spec for part in spec.split(",")]
    return [*SCORE_HEADERS, *LABEL_HEADERS, *(part for part in named if not part.isdigit())]


def _text(value: object) -> str | None:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return None if value is None else str(value)


def _samples(plans: list[Plan], drop: bool, notes: list[str]) -> list[ClassRows]:
    codes = {}
    if columns := [column for plan in plans for column in plan.subjects]:
        from ldpjax.io.ids import identities

        rows, merged = identities(columns)
        codes = dict(zip(columns, rows, strict=True))
        notes += merged
    samples = []
    for plan in plans:
        groups = Categories(plan.group[0], group_key, "--group") if plan.group else None
        subjects = [(column, codes[column]) for column in plan.subjects]
        samples += collect(plan.score, plan.wanted, plan.labels, groups, subjects, drop)
    return samples


def _hints(tables: list[Table], plans: list[Plan], two_files: bool) -> list[str]:
    used = [column for plan in plans for column in plan.used]
    if not two_files:
        return subject_hints(tables, used)
    first, second = (subject_hints([table], used) for table in tables)
    return [hint for hint in first if hint in second]


def _doubts(plans: list[Plan], samples: list[ClassRows], refuse: bool) -> list[str]:
    """Of two files, one may be the other's labels, given without --labels."""
    notes = []
    for one, other in itertools.permutations(range(2)):
        outputs = len(plans[other].score.columns) > len(plans[one].score.columns)
        alike = plans[0].score.rows == plans[1].score.rows
        if alike and (outputs or _like_labels(samples[one].scores, samples[other].scores)):
            doubt = f"{samples[one].name} looks like the labels of {samples[other].name}"
            if refuse:
                raise ValueError(f"{doubt}; {USE_LABELS}. If it holds scores, add --score 1")
            notes.append(f"{doubt}, but was read as scores; {USE_LABELS}.")
    return notes


def _like_labels(scores: Floats, others: Floats) -> bool:
    """A few whole numbers, each repeated, beside scores that take many values."""
    (values, counts), (other_values, _) = (
        np.unique(x[:: max(1, len(x) // 100_003) | 1], return_counts=True) for x in (scores, others)
    )
    if not 2 <= len(values) <= 10 or counts.min() == 1 or (values % 1).any():
        return False
    return bool((other_values % 1).any()) or (len(values) <= 3 and len(other_values) > 10)
