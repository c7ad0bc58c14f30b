"""Which columns are the score and the label: the ones named, or the only ones that can be."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from ldpjax.io.labels import few_values, label_key
from ldpjax.io.spelling import fold
from ldpjax.io.table import Column, Floats, Table

SCORE_HEADERS = ("score", "scores", "llr", "logit", "logits", "y_score")
LABEL_HEADERS = ("label", "labels", "class", "target", "targets", "y", "y_true")
USE_LABELS = "for scores with a separate label file, use --labels FILE"
SUBJECT_HEADER = re.compile(
    r"(?<![a-z])(subj(ect)?|speaker|spk|user|person|patient|participant|identity|client|author|"
    r"doc(ument)?|video|session|recording|scene|track)s?_?(id)?(?![a-z])"
)
ROW_HEADER = re.compile(
    r"(^|[ ._])(id|idx|index|unnamed: \d+)s?$|"
    r"^(#|i|no?\.?|nr|num|number|row|trial|sample|frame|time|timestamp|step|epoch|fold|seed)$"
)
_MAX_LABELS = 20
# A number with something around it, such as 41%, tensor(0.41) or 12 dB; but no date or file name.
_NEARLY_A_NUMBER = re.compile(
    r"((?<![\w.:/-])|(?<=[A-Za-z]:))-?\d*[.,]\d+(?![\d.:/])|\d ?%|[(\[]-?\d+\.?[)\]]$|"
    r"^-?\d+ ?[A-Za-z]{0,3}$|^[\d.]+/10*$"
)


class Score(NamedTuple):
    """One column of a table, or two of which the first is taken from the second."""

    columns: list[Column]
    remark: str = ""

    def __str__(self) -> str:
        return " minus ".join(map(str, reversed(self.columns))) + self.remark

    @property
    def rows(self) -> int:
        return self.columns[0].rows

    def chunks(self) -> Iterator[Floats]:
        for parts in zip(*(column.numbers() for column in self.columns), strict=True):
            with np.errstate(invalid="ignore", over="ignore"):
                chunk = parts[0] if len(parts) == 1 else parts[1] - parts[0]
            yield chunk


def choose_label(table: Table, spec: str | None, values: list[str], own: bool) -> list[Column]:
    """The column of labels, if any, found by its header or by the ``values`` of H0 and H1.

    ``own`` says that the file is there for its labels, so one of its columns must be them.
    """
    if spec is not None:
        if not table.matches(spec) and os.path.isfile(spec):
            raise ValueError(f"--label names a column, and {spec} is a file; {USE_LABELS}")
        return [table.column(spec, "--label")]
    found = table.named(*LABEL_HEADERS) or (table.columns if own or values else [])
    if len(found) > 1 or (values and not own and not table.named(*LABEL_HEADERS)):
        keys = set(map(label_key, values))
        held = [(column, few_values(column, _MAX_LABELS if keys else 5)) for column in found]
        found = [column for column, labels in held if (keys & labels if keys else len(labels) > 1)]
    elif not found:
        return []
    if len(found) != 1:
        raise _no_label(table, "" if own else f", or give one file a class; {USE_LABELS}")
    return found


def refuse_classes(table: Table, score: Score, taken: Collection[Column], named: bool) -> None:
    """A table is H0 alone only if none of its other columns can be a label, or H1's scores."""
    for column in (c for c in table.columns if c not in [*taken, score.columns[-1]]):
        labels = not column.fractional and len(few_values(column, _MAX_LABELS)) > 1
        unread = not column.sample and column.rows != score.rows
        if labels or unread or (not named and column.numeric and not _is_id(column)):
            raise _no_label(
                table,
                ", or one column a class with --h0 COL --h1 COL. "
                f"If {column} tells no classes apart and every row is H0, add --h1 none",
            )


def _no_label(table: Table, advice: str) -> ValueError:
    return ValueError(
        f"cannot tell which column of {table.name} is the label: {table.contents()}. "
        f"Name it with --label COL{advice}"
    )


def choose_score(table: Table, spec: str | None, taken: Collection[Column]) -> Score:
    """Find the score among the columns that are not ``taken`` as labels, groups or ids."""
    if spec is None:
        free = [column for column in table.columns if column not in taken]
        found = [column for column in table.named(*SCORE_HEADERS) if column in free]
        found = found or (free if len(table.columns) == 1 else _by_elimination(table, free))
    elif "," in spec and not table.matches(spec):
        return _difference([table.column(part, "--score") for part in spec.split(",", 1)])
    elif len(found := table.matches(spec)) != 2:
        found = [table.column(spec, "--score")]
        if found[0] in taken:
            raise ValueError(f"--score names {found[0]}, which is the label, the group or an id")
    if len(found) == 1:
        return Score(found)
    if len(found) == 2 and (score := _two_outputs(found)):
        return score
    raise _no_score(table, "")


def _no_score(table: Table, reason: str) -> ValueError:
    return ValueError(
        f"cannot tell which column of {table.name} is the score: {table.contents()}{reason}. "
        "Name it with --score COL, or two logits with --score COL0,COL1"
    )


def _by_elimination(table: Table, free: list[Column]) -> list[Column]:
    """The numeric columns that are no ids, unless the score may be a column that does not parse."""
    rest = [column for column in free if not _is_id(column)]
    found = [column for column in rest if column.numeric]
    for column in (column for column in rest if column not in found):
        near = list(filter(_NEARLY_A_NUMBER.search, column.sample))
        if 10 * len(near) > len(column.sample):
            reason = f"; {column} has cells like {near[0][:40]!r}, but not all are plain numbers"
            raise _no_score(table, reason)
        if column.name and not column.sample and found and not any(c.fractional for c in found):
            raise _no_score(table, f"; {column} starts without values")
    if len(found) == 1 and not found[0].fractional:
        cells = found[0].sample
        if len(set(cells)) == len(cells) > 9:
            raise _no_score(table, f"; {found[0]} looks like an id")
    return found or rest


def _is_id(column: Column) -> bool:
    """Whether its header says so, or it numbers the rows in some order."""
    name = fold(column.name)
    if (
        column.is_index
        or ROW_HEADER.search(name)
        or (SUBJECT_HEADER.fullmatch(name) and not column.fractional)
    ):
        return True
    numbers = set(column.integers)
    return len(numbers) == len(column.sample) > 9 and max(numbers) - min(numbers) < column.rows


def _difference(pair: list[Column]) -> Score:
    if pair[0].rows != pair[1].rows or pair[0] is pair[1]:
        raise ValueError(f"{pair[0].file}: --score needs two different columns of one length")
    return Score(pair)


def _two_outputs(pair: list[Column]) -> Score | None:
    """The score, if the columns are a classifier's two outputs and not, say, time and score."""
    if pair[0].rows != pair[1].rows or not all(column.numeric for column in pair):
        return None
    both = np.stack([next(column.numbers()) for column in pair])
    both = both[:, np.isfinite(both).all(axis=0)]
    if (both == np.rint(both)).all(axis=1).any():
        return None
    if (both >= 0).all() and np.allclose(both.sum(axis=0), 1, atol=2e-3):
        return Score(pair[1:], f", which sums to 1 with column {pair[0].position}")
    normalised = np.allclose(np.logaddexp(*both), 0, atol=2e-3)
    logits = all("logit" in column.name.lower() for column in pair)
    matrix = pair[0].name == pair[1].name and (pair[0].matrix or not pair[0].name)
    clock = both.shape[1] > 9 and (np.diff(both) >= 0).all(axis=1).any()
    return _difference(pair) if normalised or logits or (matrix and not clock) else None
