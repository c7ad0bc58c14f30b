"""Which row of a key file belongs to each score.

Columns of the two files that hold the same values are links. The rows are joined on the links, in
any order. Only files without a link, or whose links agree in every row, are paired row by row.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ldpjax.io.cells import cutter, joined
from ldpjax.io.ids import Codes, Ids, shared_codes
from ldpjax.io.spelling import fold
from ldpjax.io.table import CHUNK, Column, listing

_MAX_IDS = 12
_OPTIONS = "name the ids with --join COL=COL[,COL=COL], or pair row by row with --join rows"


class Link(NamedTuple):
    """A column of scores' ids and one of the key's, with codes that the two share.

    ``distinct`` counts the different ids in each, and ``shared`` those that are in both.
    """

    ours: Column
    theirs: Column
    codes: tuple[Codes, Codes]
    shared: int
    distinct: tuple[int, int]

    @property
    def same_header(self) -> bool:
        return bool(self.ours.name) and fold(self.ours.name) == fold(self.theirs.name)

    @property
    def row_numberings(self) -> int:
        return _numbers_rows(self.ours) + _numbers_rows(self.theirs)

    @property
    def agrees(self) -> bool:
        return np.array_equal(*self.codes)

    def competes(self, other: Link) -> bool:
        return self.ours is other.ours or self.theirs is other.theirs

    def __str__(self) -> str:
        return f"{self.ours} with {self.theirs}"


class Join(NamedTuple):
    """``rows`` has each score's row of the key, or −1. It is None if they go row by row."""

    rows: NDArray[np.intp] | None
    notes: list[str]

    def align(self, column: Column) -> Column:
        """A column of the key, in the order of the scores."""
        if (index := self.rows) is None:
            return column
        cells = cache(
            lambda: cutter(joined(column.cells(CHUNK)).take(pa.array(index, mask=index < 0)))
        )
        return replace(
            column,
            rows=len(index),
            cells=lambda size: cells()(size),
            locate=lambda row: column.locate(int(index[row])),
        )


def join_on(pairs: Sequence[tuple[Column, Column]], drop: bool) -> Join:
    """Join on ids that the user has named. Several scores may then share a row of the key."""
    return _match([_link(Ids.of(a), Ids.of(b)) for a, b in pairs], drop, shared_keys=True)


def find_join(ours: Sequence[Column], theirs: Sequence[Column], drop: bool) -> Join:
    """Join on whichever ids the two lists of columns share."""
    ours, theirs = _candidates(ours, theirs), _candidates(theirs, ours)
    if not ours or not theirs:
        return _by_row([*ours, *theirs])
    if _long_and_in_step(ours, theirs):
        return Join(None, [])
    ids = {column: Ids.of(column) for column in (*ours, *theirs)}
    pairs = (_link(ids[a], ids[b]) for a in ours for b in theirs if a.fractional == b.fractional)
    links: list[Link] = []
    ranked = sorted(filter(_plausible, pairs), key=_rank, reverse=True)
    for link in ranked:
        if not any(map(link.competes, links)):
            links.append(link)
    links = _needed(links)
    _refuse_ambiguous(links, ranked)
    if all(link.agrees for link in links):
        _refuse_unlinked([[ids[column] for column in side] for side in (ours, theirs)], links)
    return _match(links, drop, shared_keys=False) if links else _by_row([*ours, *theirs])


def _by_row(columns: Sequence[Column]) -> Join:
    """Row numbers out of order say that one file was sorted or shuffled, and maybe it alone."""
    for column in columns:
        numbers = column.integers
        if len(numbers) < max(10, len(column.sample)) or numbers == sorted(numbers):
            continue
        within = min(numbers) >= 0 and max(numbers) <= column.rows
        if within and len(Ids.of(column).values) == column.rows:
            raise ValueError(
                f"{column} holds row numbers out of order, and there are none to join them with; "
                "give both scores and labels their ids, or pair row by row with --join rows"
            )
    return Join(None, [])


def _candidates(columns: Sequence[Column], others: Sequence[Column]) -> list[Column]:
    """The likeliest ids. Measurements, such as times, serve if both files have some."""
    names, timed = {fold(c.name) for c in others}, any(c.fractional for c in others[:_MAX_IDS])
    columns = sorted(columns, key=lambda column: fold(column.name) not in names)
    usable = (c for c in columns if c.sample and (timed or not c.fractional))
    return list(itertools.islice(usable, _MAX_IDS))


def _refuse_ambiguous(links: list[Link], rivals: list[Link]) -> None:
    """Stop where another pairing of the rows fits the files as well."""
    for link in links:
        for index, other in (link.ours, link.theirs), (link.theirs, link.ours):
            if (
                index.is_index
                and _numbers_rows(index)
                and not other.is_index
                and not _numbers_rows(other)
            ):
                raise ValueError(f"{index} may hold ids, or only number the rows; {_OPTIONS}")
    if len(links) == 1 and not (link := links[0]).agrees:
        for rival in filter(link.competes, rivals):
            if _rank(rival) == _rank(link) and not all(
                map(np.array_equal, link.codes, rival.codes)
            ):
                raise ValueError(f"the ids may join {link}, or {rival}; {_OPTIONS}")


def _refuse_unlinked(sides: list[list[Ids]], links: list[Link]) -> None:
    """Rows are not paired in order if each file tells them apart by ids that the other lacks."""
    linked = [link for link in links if link.row_numberings < 2]
    numbering = [c for link in links if link.row_numberings == 2 for c in (link.ours, link.theirs)]
    sides = [
        [x for x in side if not (x.column.fractional or x.column.is_index or x.column in numbering)]
        for side in sides
    ]
    if not _identify([link.codes[0] for link in linked]) and all(
        _identify([ids.codes for ids in side]) for side in sides
    ):
        a, b = (max(side, key=lambda ids: len(ids.values)).column for side in sides)
        raise ValueError(
            f"the ids in {a}, such as {a.sample[0]!r}, are not those in {b}, such as "
            f"{b.sample[0]!r}; check --labels, or pair row by row with --join rows"
        )


def _identify(parts: Sequence[Codes]) -> bool:
    """Whether ten rows or more nearly all differ in these ids."""
    return bool(parts) and 9 < len(parts[0]) < 1.1 * (_combine(parts).max() + 1)


def _numbers_rows(column: Column) -> bool:
    """Whether it only numbers the rows."""
    start = column.integers[0] if column.integers else 0
    return start in (0, 1) and column.integers == list(range(start, start + len(column.sample)))


def _long_and_in_step(ours: Sequence[Column], theirs: Sequence[Column]) -> bool:
    """Whether the files are long and their ids agree row by row, which spares the search."""

    def equal(a: Column, b: Column) -> bool:
        if a.rows != b.rows or a.sample != b.sample:
            return False
        pairs = zip(a.cells(CHUNK), b.cells(CHUNK), strict=True)
        return all(
            x.equals(y) if type(x) is type(y) is pa.ChunkedArray else np.array_equal(x, y)
            for x, y in pairs
        )

    if ours[0].rows <= CHUNK or (any(map(_numbers_rows, ours)) and len(theirs) > len(ours)):
        return False
    return all(any(equal(a, b) for b in theirs) for a in ours)


def _link(ours: Ids, theirs: Ids) -> Link:
    """Compare two columns under the spelling that matches the most ids."""
    best: tuple[int, tuple[int, int], list[Codes]] | None = None
    for spelling in _spellings(ours, theirs):
        values, lookups = shared_codes(spelling)
        a, b = (np.bincount(lookup, minlength=len(values)) > 0 for lookup in lookups)
        if best is None or (a & b).sum() > best[0]:
            best = int((a & b).sum()), (int(a.sum()), int(b.sum())), lookups
        if best[0] == min(len(ours.values), len(theirs.values)):
            break
    assert best is not None
    shared, distinct, lookups = best
    codes = lookups[0][ours.codes], lookups[1][theirs.codes]
    return Link(ours.column, theirs.column, codes, shared, distinct)


def _spellings(ours: Ids, theirs: Ids) -> Iterator[Sequence[pa.Array]]:
    """Ids as they are; then as numbers, or with either's extension off and ever fewer folders."""

    def without(pattern: str, side: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(side, pattern, r"\1")

    yield ours.values, theirs.values
    if ours.column.fractional and theirs.column.fractional:  # 0.25 is 0.250, also in float32.
        with suppress(pa.ArrowInvalid):
            points = [pc.replace_substring(ids.values, ",", ".") for ids in (ours, theirs)]
            for precision in pa.float64(), pa.float32():
                yield [side.cast(precision).cast(pa.string()) for side in points]
    firsts = ours.column.sample + theirs.column.sample
    if not any(re.search(r"[./\\]", cell) for cell in firsts):
        return
    if pc.any(pc.is_in(ours.stems, theirs.stems)).as_py():
        paths = [pc.replace_substring(ids.values, "\\", "/") for ids in (ours, theirs)]
        forms = [(without(r"^(.+)\.[A-Za-z]\w*$", side), side) for side in paths]
        depth = min(4, max(len(re.findall(r"[/\\]", cell)) for cell in firsts))
        for sides in itertools.product(*forms):
            yield sides
            for folders in reversed(range(depth)):
                yield [without(f"^.*/(([^/]*/){{{folders}}}[^/]*)$", side) for side in sides]
        yield ours.stems, theirs.stems


def _plausible(link: Link) -> bool:
    """Whether a link is more than chance, by which columns of numbers often share a few."""
    if link.same_header and not link.ours.fractional:
        return link.shared > 0
    numbers = link.ours.numeric and link.theirs.numeric
    return link.shared > max(1, (link.distinct[0] if numbers else min(link.distinct)) / 2)


def _rank(link: Link) -> tuple[Any, ...]:
    """Headers count most, then the overlap. Row numbers match any ids of their range."""
    overlap = link.shared / (sum(link.distinct) - link.shared)
    indices = link.ours.is_index + link.theirs.is_index
    alike = link.same_header or indices == 2
    return alike, round(overlap, 1), -indices, -link.row_numberings, overlap, link.agrees


def _needed(links: list[Link]) -> list[Link]:
    """The links to join on. Numbers may match by chance, so they are added only while the key's
    rows are not yet told apart.
    """
    kept: list[Link] = []
    for link in sorted(
        links, key=lambda x: (x.row_numberings == 2, x.shared == 2, x.ours.numeric, -x.shared)
    ):
        # The share of the key's rows that the links so far tell apart.
        told = (_combine([x.codes[1] for x in kept]).max() + 1) / link.theirs.rows if kept else 0
        sure = (link.same_header and not link.ours.fractional) or not link.ours.numeric
        if link.row_numberings == 2:
            needed = told <= 0.5
        elif link.shared == 2 and not link.same_header:  # Two values may be a yes or no.
            needed = 0.4 < told < 1
        else:
            needed = sure or told < 1
        if needed:
            kept.append(link)
    return kept


def _combine(parts: Sequence[Codes]) -> Codes:
    """One code, from 0 up, for each combination of ids."""
    codes: NDArray[Any] = np.zeros(1, np.int32)
    for part in parts:
        wide = codes * (np.int64(part.max()) + 1) + part
        # Arrow hashes where NumPy sorts. Building its array from the buffer spares loading pandas.
        cells = pa.Array.from_buffers(pa.int64(), len(wide), [None, pa.py_buffer(wide)])
        codes = np.from_dlpack(cells.dictionary_encode().indices)
    return codes


def _match(links: list[Link], drop: bool, shared_keys: bool) -> Join:
    scores, key = links[0].ours, links[0].theirs
    both = _combine([np.concatenate(link.codes) for link in links])
    ours, theirs = both[: scores.rows], both[scores.rows :]
    size = max(ours.max(), theirs.max()) + 1

    def repeats(codes: NDArray[Any]) -> NDArray[np.bool_]:
        first = np.empty(size, np.intp)
        first[codes[::-1]] = np.arange(len(codes))[::-1]
        return np.asarray(first[codes] != np.arange(len(codes)))

    def report(side: Column, rows: NDArray[np.bool_], fault: str) -> list[str]:
        if not rows.any():
            return []
        row = int(rows.argmax())
        columns = [link.ours if side is scores else link.theirs for link in links]
        ids = " ".join(str(joined(column.cells(CHUNK))[row].as_py()).strip() for column in columns)
        count = f"{rows.sum():,} row(s) of {side.file}"
        return [f"{count} {fault}, the first at {side.locate(row)} ({ids[:80]!r})"]

    repeated = "repeat the id of an earlier row"
    if np.array_equal(ours, theirs):
        # Where most rows repeat, the links are no ids, but subjects or conditions.
        few = report(scores, repeats(ours), repeated) if 2 * size >= len(ours) else []
        notes = [f"Rows were paired in order, which matches {listing(links)}", *few]
        return Join(None, [f"{note}." for note in notes])
    index = np.full(size, -1)
    index[theirs] = np.arange(len(theirs))
    index = index[ours]
    twice = report(key, repeats(theirs), repeated)
    again = report(scores, repeats(ours), repeated)
    unknown = report(scores, index < 0, f"have no id in {key.file}")
    unscored = report(key, np.bincount(ours, minlength=size)[theirs] == 0, "have no score")
    if twice or (again and not shared_keys) or (unknown and not drop):
        advice = "correct the files" + ", leave out such scores with --drop-missing" * bool(unknown)
        faults = "; ".join([*twice, *again, *unknown, *unscored])
        raise ValueError(f"{faults}. The join is of {listing(links)}; {advice}, {_OPTIONS}")
    notes = [f"Rows were joined by their ids: {listing(links)}", *again, *unknown, *unscored]
    return Join(index, [f"{note}." for note in notes])
