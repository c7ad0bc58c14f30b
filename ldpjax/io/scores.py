"""Two classes of scores from files.

A file is read correctly or refused: what is ambiguous gets a message that names the place and the
option that settles it, and whatever is left out or inferred gets a note.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldpjax.io.choice import SCORE_HEADERS, Score, choose_score
from ldpjax.io.formats import open_table
from ldpjax.io.labels import LABEL_HEADERS, Categories, group_key, label_key
from ldpjax.io.table import Column, Floats, Table, listing

PathLike = str | os.PathLike[str]
_CLASS_HEADERS = [("h0", "h1"), ("scores0", "scores1")]
_USE_LABELS = "for scores with a separate label file, use --labels FILE"


@dataclass(frozen=True, eq=False)
class ScoreSet:
    """Finite scores under H0 and H1, in file order.

    Attributes:
        scores0, scores1: Shapes (m0,) and (m1,), float64.
        groups0, groups1: Each score's group as text, or None.
        names: What to call H0 and H1.
        notes: Sentences on what was left out or inferred. Show them with any result.
    """

    scores0: Floats
    scores1: Floats
    groups0: NDArray[np.str_] | None
    groups1: NDArray[np.str_] | None
    names: tuple[str, str]
    notes: tuple[str, ...]


class _Class(NamedTuple):
    name: str
    scores: Floats
    groups: NDArray[np.str_] | None
    notes: list[str]


def read_scores(
    *paths: PathLike,
    score: str | int | None = None,
    label: str | int | None = None,
    group: str | int | None = None,
    h1: object = None,
    h0: object = None,
    labels: PathLike | None = None,
    drop_missing: bool = False,
) -> ScoreSet:
    """Read one table, or one file a class (H0, then H1). ``-`` is standard input.

    Args:
        paths: Delimited or space-aligned text, Parquet, ``.npy``, ``.npz`` or ``.mat``, gzipped
            or not.
        score: A header, an array's name, or a position counted from 1. ``"a,b"`` is b minus a.
        label: The column of labels, in the table or else in ``labels``.
        group: The column of groups.
        h1: The label of H1; or its column, in a table with one column a class.
        h0: The same for H0. It is needed where there are more than two labels.
        labels: A file with one label for each row of the table.
        drop_missing: Leave out rows with a missing value, and count them, instead of stopping.
    """
    files = [os.fspath(path) for path in paths]
    score, label, group, h0, h1 = (
        None if value is None else str(value) for value in (score, label, group, h0, h1)
    )
    if len(files) not in (1, 2):
        raise ValueError(f"give one table, or one file a class (H0, then H1); got {len(files)}")
    if [*files, labels].count("-") > 1:
        raise ValueError("standard input can stand for only one file")
    if len(files) == 2 and any(value is not None for value in (label, labels, h0, h1)):
        raise ValueError(
            "two files are H0 and H1, so --label, --labels, --h0 and --h1 do not apply; "
            f"give one table, or, {_USE_LABELS}"
        )
    known = [*SCORE_HEADERS, *LABEL_HEADERS, *(score or "").split(","), label or "", group or ""]
    known = [header for header in known if header and not header.isdigit()]
    single = (len(files) == 2 or labels is not None) and score in (None, "1") and not group
    tables = [open_table(file, known, single) for file in files]
    if len(tables) == 2:
        classes = _from_two_files(tables, score, group, drop_missing)
    elif (pair := _class_columns(tables[0], h0, h1)) and not (score or label or labels or group):
        classes = [_from_column(tables[0], column, drop_missing) for column in pair]
    else:
        if labels is not None:
            tables.append(open_table(os.fspath(labels), known, single=label is None))
        classes = _from_labels(tables[0], tables[-1], score, label, group, h0, h1, drop_missing)
    for side in classes:
        if not side.scores.size:
            raise ValueError(f"no scores are left for {side.name} once missing values are dropped")
    first, second = classes
    notes = dict.fromkeys([*(n for t in tables for n in t.notes), *first.notes, *second.notes])
    names = (first.name, second.name)
    return ScoreSet(first.scores, second.scores, first.groups, second.groups, names, tuple(notes))


def _from_two_files(
    tables: list[Table], score: str | None, group: str | None, drop: bool
) -> list[_Class]:
    classes, chosen = [], []
    for table in tables:
        if not any(column.numeric for column in table.columns) and len(table.columns) == 1:
            _refuse_text(table)
        groups = _groups([table], group)
        chosen.append(choose_score(table, score, [groups.column if groups else None]))
        classes += _collect(chosen[-1], {1: table.name}, None, groups, drop)
    if chosen[0].rows == chosen[1].rows:
        for one, other in itertools.permutations(range(2)):
            outputs = len(chosen[other].columns) > len(chosen[one].columns)
            if outputs or _like_labels(classes[one].scores, classes[other].scores):
                doubt = f"{tables[one].name} looks like the labels of {tables[other].name}"
                if score is None:
                    raise ValueError(f"{doubt}; {_USE_LABELS}. If it holds scores, add --score 1")
                classes[one].notes.append(f"{doubt}, but was read as scores; {_USE_LABELS}.")
    return classes


def _refuse_text(table: Table) -> None:
    try:
        next(table.columns[0].numbers())
    except ValueError as error:
        raise ValueError(f"{error}; {_USE_LABELS}") from None


def _like_labels(scores: Floats, others: Floats) -> bool:
    """A few whole numbers, each repeated, beside scores that take many values."""
    (values, counts), (other_values, _) = (
        np.unique(x[:: max(1, len(x) // 100_003) | 1], return_counts=True) for x in (scores, others)
    )
    if not 2 <= len(values) <= 10 or counts.min() == 1 or (values % 1).any():
        return False
    return bool((other_values % 1).any()) or (len(values) <= 3 and len(other_values) > 10)


def _class_columns(table: Table, h0: str | None, h1: str | None) -> list[Column]:
    """The two columns of a table that has one for each class."""
    if table.named(*LABEL_HEADERS) and not (h0 and h1 and table.named(h0) and table.named(h1)):
        return []
    for names in [(h0, h1)] if h0 and h1 else [] if h0 or h1 else _CLASS_HEADERS:
        found = [table.named(name) for name in names]
        if all(len(columns) == 1 for columns in found) and found[0] != found[1]:
            return [columns[0] for columns in found]
    return []


def _from_column(table: Table, column: Column, drop: bool) -> _Class:
    return _collect(Score(table, [column], []), {1: column.name}, None, None, drop)[0]


def _from_labels(
    table: Table,
    key: Table,
    score: str | None,
    label: str | None,
    group: str | None,
    h0: str | None,
    h1: str | None,
    drop: bool,
) -> list[_Class]:
    """``key`` holds the labels. It is the table itself unless they have their own file."""
    column = _label_column(key, label, separate=key is not table)
    groups = _groups([table, key], group)
    chosen = choose_score(table, score, [column, groups.column if groups else None])
    if key is not table:
        _refuse_other_order(chosen, key, column)
    labels = Categories(key, column, label_key, "--label")
    wanted = labels.classes(h0, h1)
    classes = _collect(chosen, {i: labels.names[i] for i in wanted}, labels, groups, drop)
    if rest := [i for i in range(1, len(labels.names)) if i not in wanted]:
        classes[0].notes.append(
            f"Rows with other labels were left out: {listing(map(labels.describe, rest))}."
        )
    return classes


def _label_column(table: Table, spec: str | None, separate: bool) -> Column:
    if spec is not None:
        if not table.matches(spec) and os.path.isfile(spec):
            raise ValueError(f"--label names a column, and {spec} is a file; {_USE_LABELS}")
        return table.column(spec, "--label")
    found = table.named(*LABEL_HEADERS) or (table.columns if separate else [])
    if len(found) == 1:
        return found[0]
    others = ", or give one file a class (H0, then H1); " + _USE_LABELS
    raise ValueError(
        f"cannot tell which column of {table.name} is the label: {table.contents()}. "
        f"Name it with --label COL{'' if separate else others}"
    )


def _groups(tables: Sequence[Table], spec: str | None) -> Categories | None:
    if spec is None:
        return None
    table = next((table for table in tables if table.matches(spec)), tables[0])
    return Categories(table, table.column(spec, "--group"), group_key, "--group")


def _refuse_other_order(score: Score, key: Table, label: Column) -> None:
    """Labels are matched by position, so identifiers that both files carry must line up."""

    def identifiers(table: Table, used: Sequence[Column]) -> Iterator[NDArray[Any]]:
        for column in [c for c in table.columns if c not in used and c.rows == score.rows][:4]:
            values, codes = next(column.coded())
            if len(values) > 2:
                yield np.array([value.strip() for value in values], object)[codes]

    theirs = list(identifiers(key, [label]))
    for ours in identifiers(score.table, score.columns) if theirs else ():
        distinct = set(ours)
        alike = [ids for ids in theirs if 2 * len(distinct.intersection(ids)) > len(distinct)]
        if alike and all((ids != ours).any() for ids in alike):
            row = int(np.argmax(alike[0] != ours))
            raise ValueError(
                f"{score.table.place(row)} is for {ours[row]!r}, but {key.place(row)} is for "
                f"{alike[0][row]!r}; --labels needs both files in one order"
            )


def _collect(
    score: Score,
    wanted: dict[int, str],
    labels: Categories | None,
    groups: Categories | None,
    drop: bool,
) -> list[_Class]:
    """Copy the wanted classes, a chunk at a time. Without labels every row is of class 1."""
    table, start = score.table, 0
    for other in filter(None, (labels, groups)):
        if other.column.rows != score.rows:
            next(score.chunks())
            raise ValueError(
                f"{table.name} has {score.rows:,} scores, but {other.table.title(other.column)} "
                f"of {other.table.name} has {other.column.rows:,} rows"
            )
    scores = {i: np.empty(labels.counts[i] if labels else score.rows) for i in wanted}
    members = {i: np.empty(len(scores[i]) if groups else 0, np.int16) for i in wanted}
    sizes = dict.fromkeys(wanted, 0)
    ungrouped: dict[int, int] = {}
    streams = (x.chunks() if x else itertools.repeat(np.int16(1)) for x in (labels, groups))
    for values, kind, member in zip(score.chunks(), *streams, strict=False):
        kind = np.broadcast_to(kind, values.shape)
        if labels and not drop and not kind.all():
            raise _missing(labels.table, start + int(np.argmin(kind)), "label")
        finite = np.isfinite(values)
        for i in wanted:
            rows = kind == i
            if not finite.all():
                if (infinite := rows & np.isinf(values)).any():
                    raise ValueError(
                        f"{table.place(start + int(infinite.argmax()))}: the score is infinite; "
                        "save logits, or replace it with a finite bound and deploy the same clip"
                    )
                if not drop and (absent := rows & ~finite).any():
                    raise _missing(table, start + int(absent.argmax()), "score")
                rows &= finite
            filled = slice(sizes[i], sizes[i] + int(np.count_nonzero(rows)))
            np.compress(rows, values, out=scores[i][filled])
            if groups:
                members[i][filled] = member[rows]
                if (absent := rows & (member == 0)).any():
                    ungrouped.setdefault(i, start + int(absent.argmax()))
            sizes[i] = filled.stop
        start += len(values)
    classes = []
    for i, name in wanted.items():
        kept, member, notes = scores[i][: sizes[i]], members[i][: sizes[i]], list(score.notes)
        if groups and not member.any():
            notes.append(f"The rows of {name} name no group.")
        elif groups and i in ungrouped:
            if not drop:
                raise _missing(groups.table, ungrouped[i], "group")
            kept, member = kept[member > 0], member[member > 0]
        if dropped := len(scores[i]) - len(kept):
            notes.append(f"Dropped {dropped:,} row(s) of {name} with a missing value.")
        if labels and labels.counts[0]:
            notes.append(f"Dropped {labels.counts[0]:,} row(s) with a missing label.")
        names = np.array(groups.names)[member] if groups and member.any() else None
        classes.append(_Class(name, kept, names, notes))
    return classes


def _missing(table: Table, row: int, what: str) -> ValueError:
    return ValueError(
        f"{table.place(row)}: the {what} is missing; fill it in, or leave such rows out with "
        "--drop-missing"
    )
