"""Which columns are the score: the ones named, or the only ones that can be."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from ldpjax.io.table import Column, Floats, Table

SCORE_HEADERS = ("score", "scores", "llr", "logit", "logits", "y_score")


class Score(NamedTuple):
    """One column of a table, or two of which the first is taken from the second."""

    table: Table
    columns: list[Column]
    notes: list[str]

    @property
    def rows(self) -> int:
        return self.columns[0].rows

    def chunks(self) -> Iterator[Floats]:
        for parts in zip(*(column.numbers() for column in self.columns), strict=True):
            with np.errstate(invalid="ignore", over="ignore"):
                chunk = parts[0] if len(parts) == 1 else parts[1] - parts[0]
            yield chunk


def choose_score(table: Table, spec: str | None, taken: Collection[Column | None]) -> Score:
    """Find the score among the columns that are not ``taken`` as labels or groups."""
    if spec is None:
        free = [column for column in table.columns if column not in taken]
        if table.columns[-1].name and not table.columns[0].name:  # The index of pandas or R.
            free = [column for column in free if column is not table.columns[0]]
        named = [column for column in table.named(*SCORE_HEADERS) if column in free]
        found = named or [column for column in free if column.numeric] or free
        if len(found) == 1:
            several = sum(column.numeric for column in free) > 1
            note = f"The score is {table.title(found[0])} of {table.name}."
            return Score(table, found, [note] * several)
    elif "," in spec and not table.matches(spec):
        return _difference(table, [table.column(part, "--score") for part in spec.split(",", 1)])
    elif len(found := table.matches(spec)) != 2:
        found = [table.column(spec, "--score")]
        if found[0] in taken:
            raise ValueError(f"--score names {table.title(found[0])}, which is the label or group")
        return Score(table, found, [])
    if len(found) == 2 and (score := _two_outputs(table, found)):
        return score
    raise ValueError(
        f"cannot tell which column of {table.name} is the score: {table.contents()}. "
        "Name it with --score COL, or two logits with --score COL0,COL1"
    )


def _difference(table: Table, pair: list[Column]) -> Score:
    if pair[0].rows != pair[1].rows or pair[0] is pair[1]:
        raise ValueError(f"{table.name}: --score needs two different columns of one length")
    note = f"The score is {table.title(pair[1])} minus {table.title(pair[0])} of {table.name}."
    return Score(table, pair, [note])


def _two_outputs(table: Table, pair: list[Column]) -> Score | None:
    """The score, if the columns are a classifier's two outputs and not, say, time and score."""
    if pair[0].rows != pair[1].rows or not all(column.numeric for column in pair):
        return None
    both = np.stack([next(column.numbers()) for column in pair])
    both = both[:, np.isfinite(both).all(axis=0)]
    if (both == np.rint(both)).all(axis=1).any():
        return None
    if (both >= 0).all() and np.allclose(both.sum(axis=0), 1, atol=2e-3):
        note = f"Two columns of {table.name} sum to 1; the score is {table.title(pair[1])}."
        return Score(table, pair[1:], [note])
    normalised = np.allclose(np.logaddexp(*both), 0, atol=2e-3)
    logits = all("logit" in column.name.lower() for column in pair)
    matrix = pair[0].name == pair[1].name and (pair[0].matrix or not pair[0].name)
    clock = both.shape[1] > 9 and (np.diff(both) >= 0).all(axis=1).any()
    return _difference(table, pair) if normalised or logits or (matrix and not clock) else None
