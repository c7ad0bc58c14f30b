"""Rows that parse but are no observations: a count above the scores, a total or remark below."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ldpjax.io.cells import as_text, joined
from ldpjax.io.table import CHUNK, Column, strings

Strays = Iterator[tuple[int, str]]
_MAX_STRAYS = 20
_SUMMARY = (
    r"(?i)^\W*(\w+ )?((sub)?totals?|sum|mean|average|avg|median|count|std|stdev|eer|auc)"
    r"( (of )?(scores?|values?|h?\d+))?\W*$"
)
_SENTENCE = r"^\D*[A-Za-z][ :]+[^\d ]\D*$"
# What a remark has and an id lacks: no digit, several words, or nothing but a short number.
_TRAITS = _NO_DIGIT, _SPACED, _ = r"^\D*$", r"\S[ :=]+\S", r"^\d{1,9}$"


def refuse_strays(score: Column, captions: Sequence[Column], optional: bool) -> None:
    """Stop at a row that stands out by its score, or by its text in the ``captions`` columns.

    The first caption is where a remark would be. It may be empty if it is ``optional``.
    """
    bare = not any(re.search(r"\d", cell) for column in captions[:1] for cell in column.sample)
    marks = (_marked(c, c is captions[0], optional) for c in captions if not c.floats)
    for row, reason in itertools.chain(*marks, _statistics(score, bare)):
        raise ValueError(
            f"{score.place(row)}: {reason} not an observation; "
            "delete the row, or add --all-rows if it is one"
        )


def _marked(column: Column, first: bool, optional: bool) -> Strays:
    def having(pattern: str) -> dict[int, str]:
        rows = pc.indices_nonzero(pc.match_substring_regex(cells, pattern))[: _MAX_STRAYS + 1]
        return dict(zip(rows.to_pylist(), strings(cells.take(rows)), strict=True))

    def rare(pattern: str) -> bool:
        return first and 5 * sum(bool(re.search(pattern, cell)) for cell in head) <= len(head)

    def few(found: dict[int, str]) -> bool:
        varied = 2 * len(set(found.values())) >= len(found) or not any(found.values())
        return varied and len(found) <= min(_MAX_STRAYS, column.rows / 5)

    strays: dict[int, str] = {}
    cells = joined(column.cells(CHUNK)).cast("string")
    head = strings(cells[:100])
    ends = {row: strings(cells[row : row + 1])[0] for row in (0, column.rows - 1)}
    if rare(_NO_DIGIT):
        found = having(f"{_SUMMARY}|{_SENTENCE}")
        remarks = rare(_SPACED) and few(found)
        strays |= {row: x for row, x in found.items() if remarks or re.search(_SUMMARY, x)}
    # Among words, "mean" may be a word like the others, unless it ends the file and is new there.
    for row, cell in ends.items():
        if re.search(_SUMMARY, cell) and len(having(f"^{re.escape(cell)}$")) <= 1:
            strays[row] = cell
    for trait in filter(rare, _TRAITS):
        if any(re.search(trait, cell) for cell in ends.values() if cell or not optional):
            cells = as_text(cells)
            found = having(trait)
            outer = all(row - i in (0, column.rows - len(found)) for i, row in enumerate(found))
            strays |= found if outer and few(found) else {}
    if first:
        strays |= {row: x for row, x in _out_of_series(cells, head).items() if x or not optional}
    return ((row, f"the row marked {strays[row][:60]!r} is") for row in sorted(strays))


def _out_of_series(cells: pa.ChunkedArray, head: list[str]) -> dict[int, str]:
    """The few cells, anywhere, that interrupt a series of ids such as 1, 2, … or utt1, utt2, …"""

    def stem(cell: str) -> str:
        return re.sub(r"\d.*", "0", cell)

    ((usual, count),) = Counter(map(stem, head)).most_common(1)
    if not usual.endswith("0") or min(count, len(set(head))) < max(18, 0.9 * len(head)):
        return {}
    regular = pc.match_substring_regex(as_text(cells), rf"^\Q{usual[:-1]}\E-?\d")
    if len(rows := pc.indices_nonzero(pc.invert(regular))) > _MAX_STRAYS:
        return {}
    found = dict(zip(rows.to_pylist(), strings(cells.take(rows)), strict=True))
    series = Counter(map(stem, set(found.values())))  # Over three of a kind are a second series.
    return {row: cell for row, cell in found.items() if series[stem(cell)] <= 3}


def _statistics(column: Column, bare: bool) -> Strays:
    """Numbers at either end of a text file that count, sum or average the other scores.

    Only a sum is looked for unless the rows are ``bare``: no id marks them as observations.
    """
    if not column.delimiter or column.rows < 20:
        return
    scores, cells, rows = column.parsed, joined(column.cells(CHUNK)), column.rows
    above, body = scores[:-5], np.nan_to_num(scores[1:-5][:CHUNK], posinf=0, neginf=0)
    with np.errstate(all="ignore"):
        totals = above.sum(where=np.isfinite(above)) + np.nancumsum([0, *scores[-5:-1]])
        centre, spread, span = float(body.mean()), float(body.std()), float(np.ptp(body))
    whole, large = not (body % 1).any(), body.max() >= rows / 2
    digits = list(map(_last_digit, column.sample[1:-5]))
    for row, total in [(0, np.nan), *enumerate(totals.tolist(), rows - 5)]:
        value, (cell,) = float(scores[row]), strings(cells[row : row + 1])
        apart, distance = row >= rows - column.apart, abs(value - centre)
        if np.count_nonzero(body == value) > len(body) / 1000:  # A usual score.
            continue
        # Among whole scores of its size, a late number may equal the count by chance.
        if bare and value in (rows - 1, rows, row or rows) and not (row and whole and large):
            yield row, f"{cell!r} is the number of scores,"
        if bare and not row and not whole and not large and rows - 5 <= value < rows - 1:
            yield row, f"{cell!r} may be the number of scores,"
        if bare and not row and cell == "0" and (body % 1).all():
            yield row, "'0' may be the header that pandas gives a nameless column,"
        unlike = apart or (row in (0, rows - 1) and cell.isdigit() and (body % 1).all())
        if bare and unlike and distance > 10 * span > 0:
            yield row, f"{cell!r} is unlike the scores, so may be a remark,"
        # A rounded match counts if it stands apart, or if chance gives it once in 1,000 files.
        digit = _last_digit(cell)
        as_short = (1 + sum(other >= digit for other in digits)) / (1 + len(digits))
        chance = as_short * digit * (1 if row >= rows - 2 or distance > span else 10)
        sharp = apart or chance < 2e-3 * max(spread, distance)
        error = sharp * digit / 2 + 1e-9 * spread
        if row and abs(value - total) <= error:
            yield row, f"{cell!r} is the sum of the scores above it,"
        if row and bare and abs(value - total / row) <= error:
            yield row, f"{cell!r} is the mean of the scores above it,"
        if bare and apart:
            rest = scores[: rows - column.apart]
            rest = rest[np.isfinite(rest)]
            others = (np.median(rest), rest.std(), rest.std(ddof=1)) if len(rest) > 1 else ()
            if any(abs(value - other) <= error for other in others):
                yield row, f"{cell!r} is the median or the spread of the scores above it,"


def _last_digit(cell: str) -> float:
    """What the last digit of a written number is worth."""
    written = re.fullmatch(r"[-+]?\d*[.,]?(\d*)(?:[eE]([-+]?\d\d?))?", cell)
    return 10.0 ** (int(written[2] or 0) - len(written[1])) if written else 0
