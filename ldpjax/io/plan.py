"""From tables and options to the columns that hold each class."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ldpjax.io.choice import (
    LABEL_HEADERS,
    USE_LABELS,
    Score,
    choose_label,
    choose_score,
    refuse_classes,
)
from ldpjax.io.labels import Categories, label_key
from ldpjax.io.spelling import fold
from ldpjax.io.table import CHUNK, Column, Table, listing

_CLASS_HEADERS = [("h0", "h1"), ("scores0", "scores1")]
_BY_ROW = "The scores and their labels were paired row by row, without ids."


class Options(NamedTuple):
    """The options of ``read_scores``, as text."""

    score: str | None
    label: str | None
    same: str | None
    group: str | None
    subject: str | None
    join: str | None
    h0: str | None
    h1: str | None
    drop_missing: bool
    all_rows: bool


class Plan(NamedTuple):
    """Columns that go row by row, and the labels and names of the classes ``wanted`` from them."""

    score: Score
    wanted: dict[int, str]
    labels: Categories | None
    group: list[Column]
    subjects: list[Column]
    notes: list[str]
    label: Sequence[Column] = ()

    @property
    def used(self) -> list[Column]:
        return [*self.score.columns, *self.label]


def plan_class(table: Table, hypothesis: str, options: Options) -> Plan:
    """A file that holds one class."""
    group, subjects = _groups_and_subjects([table], options)
    score = choose_score(table, options.score, [*group, *subjects])
    if not any(column.numeric for column in table.columns) and score.columns[0].sample:
        try:
            next(score.chunks(), None)
        except ValueError as error:
            raise ValueError(f"{error}; {USE_LABELS}") from None
    _check_rows(table, score, [], options)
    return Plan(
        score, {1: table.name}, None, group, subjects, [f"{hypothesis}'s scores are {score}."]
    )


def plan_table(table: Table, key: Table | None, options: Options) -> list[Plan]:
    """A file that holds every class. ``key`` is the file of its labels, if they have one."""
    tables, h0, h1 = [table, key] if key else [table], options.h0, options.h1
    group, subjects = _groups_and_subjects(tables, options)
    if not key and (columns := _class_columns(table, options)):
        for column in columns:
            _check_rows(table, Score([column]), [c for c in columns if c is not column], options)
        return [
            Plan(Score([c]), {1: c.name}, None, group, subjects, [f"H{i}'s scores are {c}."])
            for i, c in enumerate(columns)
        ]
    values = [h for h in (h0, None if _no_h1(options) else h1) if h is not None]
    same = _find(tables, options.same, "--same", 2, 2)
    label = [] if same else choose_label(key or table, options.label, values, own=bool(key))
    written = label
    taken = [*group, *subjects, *same, *label]
    score = choose_score(table, options.score, taken)
    if not label and not same:
        if not _no_h1(options):
            refuse_classes(table, score, taken, named=options.score is not None)
        return [plan_class(table, "H0", options)]
    _check_rows(table, score, label, options)
    notes = [f"The score is {score}."]
    if key or (label and _parent(score.columns[0]) != _parent(label[0])):
        theirs = key.columns if key else _siblings(table, label[0])
        ours = table.columns if key else _siblings(table, score.columns[0])
        align, joined = _join(tables, score, ours, theirs, label, options)
        notes += joined
        group, subjects, same, label = (
            [align(column) if column in theirs else column for column in columns]
            for columns in (group, subjects, same, label)
        )
    if same:
        from ldpjax.io.ids import agreement

        agreed, merged = agreement(*same)
        labels, notes = Categories(agreed, label_key, "--same"), notes + merged
        wanted = dict(zip(labels.classes("0", "1"), ("different", "same"), strict=False))
        notes.append(f"H1 is where {same[0]} and {same[1]} agree, and H0 where they differ.")
    else:
        labels = Categories(label[0], label_key, "--label")
        wanted = {i: labels.names[i] for i in labels.classes(h0, h1)}
        marks = " and ".join(f"{name!r} marks H{i}" for i, name in enumerate(wanted.values()))
        notes.append(f"The label is {label[0]}, in which {marks}.")
    if rest := [i for i in range(1, len(labels.names)) if i not in wanted]:
        notes.append(
            f"Rows with other labels were left out: {listing(map(labels.describe, rest))}."
        )
    return [Plan(score, wanted, labels, group, subjects, notes, written)]


def _no_h1(options: Options) -> bool:
    return fold(options.h1 or "") == "none"


def _class_columns(table: Table, options: Options) -> list[Column]:
    """The columns of a table that has one for each class, or for H0 alone."""
    if options.score or options.label or options.same:
        return []
    named = [h for h in (options.h0, None if _no_h1(options) else options.h1) if h is not None]
    if (table.named(*LABEL_HEADERS) and len(named) < 2) or (options.h1 and not options.h0):
        return []
    for names in [named] if named else _CLASS_HEADERS:
        found = [table.named(name) for name in names]
        if all(len(columns) == 1 for columns in found) and found[:1] != found[1:]:
            columns = [columns[0] for columns in found]
            if len(columns) == 1 and not _no_h1(options):
                refuse_classes(table, Score(columns), [], named=False)
            return columns
    return []


def _find(
    tables: list[Table], spec: str | None, option: str, least: int, most: int
) -> list[Column]:
    """The columns that an option lists: of the table, or else or after ``key:`` of the key."""

    def find(part: str) -> Column:
        if part.strip().lower().startswith("key:") and not tables[0].matches(part):
            if len(tables) == 1:
                raise ValueError(f"{option} {part} names a column of the --labels file; give one")
            return tables[1].column(part.partition(":")[2], option)
        return next((t for t in tables if t.matches(part)), tables[0]).column(part, option)

    if spec is None:
        return []
    columns = list(map(find, [spec] if any(t.matches(spec) for t in tables) else spec.split(",")))
    if not least <= len(set(columns)) == len(columns) <= most:
        usage = {(1, 1): "one column", (1, 2): "one column or two", (2, 2): "two columns"}
        raise ValueError(f"{option} takes {usage[least, most]}, each once; got {spec!r}")
    return columns


def _groups_and_subjects(
    tables: list[Table], options: Options
) -> tuple[list[Column], list[Column]]:
    group = _find(tables, options.group, "--group", 1, 1)
    return group, _find(tables, options.subject, "--subject", 1, 2)


def _check_rows(table: Table, score: Score, skipped: list[Column], options: Options) -> None:
    """Look for stray rows. Long files other than text come from programs, which add none."""
    column = score.columns[-1]
    if options.all_rows or (not column.delimiter and column.rows > CHUNK):
        return
    others = (c for c in _siblings(table, column) if c not in [*score.columns, *skipped])
    texts = (c for c in others if c.rows == column.rows and c.sample and not c.fractional)
    captions = list(itertools.islice(texts, 4))
    if column.delimiter or not all(caption.floats for caption in captions):
        from ldpjax.io.strays import refuse_strays

        refuse_strays(column, captions, optional=bool(options.group or options.subject))


def _parent(column: Column) -> str:
    """The list of records, or the group, that holds a column of a nested file."""
    if column.records is not None:
        return column.records
    return "" if column.delimiter else column.name.rpartition(".")[0]


def _siblings(table: Table, column: Column) -> list[Column]:
    return [other for other in table.columns if _parent(other) == _parent(column)]


def _join(
    tables: list[Table],
    score: Score,
    ours: list[Column],
    theirs: list[Column],
    label: list[Column],
    options: Options,
) -> tuple[Callable[[Column], Column], list[str]]:
    """What puts a column of the key in the order of the scores, and notes on how."""
    ours = [c for c in ours if c not in score.columns and c.rows == score.rows]
    theirs = [c for c in theirs if c not in label and c.rows == (label or theirs)[0].rows]
    if options.join == "rows" or not (options.join or ours or theirs):
        return lambda column: column, [_BY_ROW]
    from ldpjax.io import join

    if options.join:
        specs = [(part.split("=") * 2)[:2] for part in options.join.split(",")]
        pairs = [(tables[0].column(a, "--join"), tables[-1].column(b, "--join")) for a, b in specs]
        joined = join.join_on(pairs, options.drop_missing)
    else:
        joined = join.find_join(ours, theirs, options.drop_missing)
    return joined.align, joined.notes or [_BY_ROW]
