"""Labels and groups: their distinct values, and which of them are H0 and H1."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from ldpjax.checks import MAX_GROUPS
from ldpjax.io.spelling import MISSING, fold
from ldpjax.io.table import CHUNK, Column, encode, listing, strings

_CUSTOMARY = [("0", "1"), ("-1", "1"), ("no", "yes"), ("h0", "h1")]


def label_key(text: str) -> str:
    """One spelling for each label: 1, 1.0, +1 and TRUE agree. Empty if it is missing."""
    key = fold(text).replace("−", "-")
    if key in MISSING and key != "none":
        return ""
    try:
        return f"{float(key.replace(',', '.')) + 0:.17g}"
    except ValueError:
        return {"false": "0", "true": "1"}.get(key, key)


def group_key(text: str) -> str:
    return "" if fold(text) == "nan" else fold(text)


def few_values(column: Column, limit: int) -> set[str]:
    """The labels that a column would hold, or none if they are over ``limit`` or none repeats."""
    found = set(map(label_key, column.sample))
    for chunk in column.cells(CHUNK) if len(found) <= limit and column.rows > 1 else ():
        found |= set(map(label_key, strings(encode(chunk)[0][: 10 * limit]))) - {""}
        if len(found) > limit:
            break
    return found if len(found) <= min(limit, max(2, column.rows - 1)) else set()


class Categories:
    """The distinct values of a column, found in one pass. Index 0 stands for a missing value."""

    def __init__(self, column: Column, key: Callable[[str], str], option: str) -> None:
        self.column, self._key = column, key
        self.names, self.counts, self._firsts = [""], [0], [0]
        self._index = {"": 0}
        start = 0
        for values, codes in map(encode, column.cells(CHUNK)):
            counts = np.bincount(codes, minlength=len(values))
            for code, value in enumerate(strings(values)):
                index = self._index.setdefault(key(value), len(self.names))
                if index > MAX_GROUPS:
                    raise ValueError(
                        f"{column} has over {MAX_GROUPS:,} distinct values, which is the limit; "
                        f"choose another column with {option}"
                    )
                if index == len(self.names):
                    self.names.append(value)
                    self.counts.append(0)
                    self._firsts.append(start + int(np.argmax(codes == code)))
                self.counts[index] += int(counts[code])
            start += len(codes)

    def chunks(self) -> Iterator[NDArray[np.int16]]:
        """Each row's index into ``names``."""
        for values, codes in map(encode, self.column.cells(CHUNK)):
            yield np.array([self._index[self._key(v)] for v in strings(values)], np.int16)[codes]

    def describe(self, index: int) -> str:
        if self.counts[index] == 1:
            return f"{self.names[index]!r} (only {self.column.locate(self._firsts[index])})"
        return f"{self.names[index]!r} ({self.counts[index]:,} rows)"

    def classes(self, h0: str | None, h1: str | None) -> list[int]:
        """The indices of H0 and H1; or of H0 alone, if it is all there is or ``h1`` is none."""
        present = range(1, len(self.names))

        def refusal(advice: str) -> ValueError:
            values = listing(map(self.describe, present))
            if len(present) > 5:
                values = listing(map(repr, self.names[1:]))
            return ValueError(
                f"the labels in {self.column} are {values or 'all missing'}; {advice}"
            )

        if h0 is None and h1 is None:
            h0, h1 = next((p for p in _CUSTOMARY if {"", *p} == set(self._index)), (None, None))
        chosen = [None if h is None else self._index.get(self._key(h), 0) for h in (h0, h1)]
        if chosen[0] and not chosen[1] and (len(present) == 1 or fold(h1 or "") == "none"):
            return [chosen[0]]
        if len(present) < 2:
            raise refusal("two classes are needed, so check --label; or name H0 alone with --h0")
        for option, value, index in zip(("--h0", "--h1"), (h0, h1), chosen, strict=True):
            if index == 0:
                raise refusal(f"{option} {value!r} is not among them")
        rest = [index for index in present if index not in chosen]
        if None in chosen and (len(present) > 2 or len(rest) > 1):
            both = len(present) > 2
            raise refusal("name H1 with --h1 VALUE" + " and H0 with --h0 VALUE" * both)
        first, second = (rest[0] if index is None else index for index in chosen)
        if first == second:
            raise refusal("--h0 and --h1 must differ")
        return [first, second]
