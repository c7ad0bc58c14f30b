"""New scores, without classes, for a rule to run on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ldpjax.io.collect import checked_chunks, collect
from ldpjax.io.formats import open_table
from ldpjax.io.plan import Options, Plan, plan_class
from ldpjax.io.scores import known_headers
from ldpjax.io.table import CHUNK, Floats, strings


class Stream(NamedTuple):
    """One subject's scores in file order, in pieces; or the whole file's, with no subject."""

    subject: str | None
    pieces: Iterator[Floats]


def read_streams(
    path: str, score: str | None, subject: str | None, drop_missing: bool, all_rows: bool
) -> tuple[list[Stream], list[str]]:
    """A file's streams, in order of first appearance, and notes on how it was read."""
    table = open_table(path, known_headers([score, subject]), score in (None, "1") and not subject)
    options = Options(score, None, None, None, subject, None, None, None, drop_missing, all_rows)
    plan = plan_class(table, "", options)
    notes = [f"The score is {plan.score}.", *table.notes]
    if plan.subjects:
        notes.append(f"The subject is {' with '.join(map(str, plan.subjects))}.")
        return _by_subject(plan, drop_missing, notes), notes

    def pieces() -> Iterator[Floats]:
        kept = 0
        for piece in checked_chunks(plan.score, drop_missing):
            kept += piece.size
            yield piece
        if dropped := plan.score.rows - kept:
            notes.append(f"Dropped {dropped:,} row(s) with a missing value.")

    return [Stream(None, pieces())], notes


def _by_subject(plan: Plan, drop_missing: bool, notes: list[str]) -> list[Stream]:
    from ldpjax.io.ids import identities

    codes, merged = identities(plan.subjects)
    columns = list(zip(plan.subjects, codes, strict=True))
    (sample,) = collect(plan.score, plan.wanted, None, None, columns, drop_missing)
    notes += [*merged, *sample.notes]
    names: dict[int, str] = {}
    for column, own in columns:
        for start, cells in zip(range(0, column.rows, CHUNK), column.cells(CHUNK), strict=True):
            found, rows = np.unique(own[start : start + CHUNK], return_index=True)
            names = dict(zip(found.tolist(), strings(cells.take(rows)), strict=True)) | names
    ids = np.reshape(sample.subjects, (sample.scores.size, -1))  # type: ignore[arg-type]
    order = np.lexsort(ids.T)
    parts = np.split(order, 1 + np.flatnonzero(np.diff(ids[order], axis=0).any(1)))
    return [
        Stream(",".join(names[code] for code in ids[rows[0]].tolist()), iter([sample.scores[rows]]))
        for rows in sorted(parts, key=lambda rows: rows[0])
    ]
