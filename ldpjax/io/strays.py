"""Rows that parse but are no observations: a count above the scores, a total or remark below."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from ldpjax.io.arrow import as_text, gathered
from ldpjax.io.table import CHUNK, Column, strings

_MAX_STRAYS = 20
_SUMMARY = (
    r"(?i)^\W*(\w+ )?((sub)?totals?|sum|mean|average|avg|median|count|std|stdev|eer|auc)"
    r"( (of )?(scores?|values?|h?\d+))?\W*$"
)
# What a remark has and an id lacks: no digit, several words, or nothing but a short number.
_TRAITS = (r"^\D*$", r"[ :=]", r"^\d{1,9}$")


def refuse_strays(score: Column, caption: Column | None, optional: bool) -> None:
    """Stop at a row that stands out by its score or by its ``caption``, the first other column.

    An ``optional`` caption may be empty: it is a group or an id, and has its own check for that.
    """
    for row, reason in [*_captions(caption, optional), *_statistics(score, caption is None)]:
        raise ValueError(
            f"{score.place(row)}: {reason}; delete the row, or add --all-rows if it is one"
        )


def _captions(column: Column | None, optional: bool) -> Iterator[tuple[int, str]]:
    if column is None or column.floats:
        return
    cells = gathered(column).cast("string")

    def having(pattern: str) -> list[int]:
        return pc.indices_nonzero(pc.match_substring_regex(cells, pattern))[:99].to_pylist()

    def stray(row: int) -> tuple[int, str]:
        return row, f"the row marked {cells[row].as_py()[:60]!r} is not an observation"

    def rare(pattern: str) -> bool:
        return 5 * sum(bool(re.search(pattern, cell)) for cell in head) <= len(head)

    head = strings(next(column.cells(100)))
    edges = {row: strings(cells[row : row + 1])[0] for row in (0, column.rows - 1)}
    # Among words, "mean" may be a word like the others, unless it ends the file and is new there.
    if rare(_TRAITS[0]):
        yield from map(stray, having(_SUMMARY))
    for row, cell in edges.items():
        if re.search(_SUMMARY, cell) and len(having(f"^{re.escape(cell)}$")) <= 1:
            yield stray(row)
    for trait in _TRAITS:
        if rare(trait) and any(re.search(trait, c) for c in edges.values() if c or not optional):
            cells = as_text(cells)
            rows = having(trait)
            outer = all(row - i in (0, column.rows - len(rows)) for i, row in enumerate(rows))
            texts = [cells[row].as_py() for row in rows]
            varied = 2 * len(set(texts)) >= len(texts) or not any(texts)
            if outer and varied and len(rows) <= min(_MAX_STRAYS, column.rows / 5):
                yield from map(stray, rows)


def _statistics(column: Column, alone: bool) -> Iterator[tuple[int, str]]:
    """Bare numbers at either end of a text file that count, sum or average the other scores."""
    if not column.delimiter or column.rows < 20:
        return
    scores, cells, rows = column.parsed, gathered(column), column.rows
    above, body = scores[:-5], np.nan_to_num(scores[1:-5][:CHUNK], posinf=0, neginf=0)
    with np.errstate(all="ignore"):
        totals = above.sum(where=np.isfinite(above)) + np.nancumsum([0, *scores[-5:-1]])
        centre, spread = float(body.mean()), float(body.std())
    # Among whole scores of its size, a number may equal the count by chance.
    usual = not (body % 1).any() and 2 * body.max() >= rows
    for row, total in [(0, np.nan), *enumerate(totals.tolist(), rows - 5)]:
        value, (cell,) = float(scores[row]), strings(cells[row : row + 1])
        counts = [rows - 1] * (not row) if usual else [row, rows - 1, rows]
        if alone and value and value in counts and value not in body:
            yield row, f"{cell!r} is the number of scores, not an observation"
        # A match counts only if it has so many digits that chance gives it once in 1,000 files.
        written = re.fullmatch(r"[-+]?\d*[.,]?(\d*)(?:[eE]([-+]?\d\d?))?", cell)
        digit = 10.0 ** (int(written[2] or 0) - len(written[1])) if written else np.inf
        if row and digit < 2e-3 * max(spread, abs(value - centre)):
            for name, exact in [("sum", total), ("mean", total / row)][: 1 + (row > rows - 3)]:
                if (alone or name == "sum") and abs(value - exact) <= digit / 2 + 1e-12 * spread:
                    yield row, f"{cell!r} is the {name} of the scores above it, not an observation"
