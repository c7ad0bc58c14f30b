"""How people write numbers and missing values."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

MISSING = frozenset({"", "na", "nan", "-nan", "n/a", "#n/a", "<na>", "null", "none"})
# The number patterns serve both Python and Arrow.
PLAIN = r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)"
_NUMBER = re.compile(PLAIN + r"|[-+−]?[1-9]\d{0,2}([.,'’\s]\d\d\d?)*[.,'’\s]\d{3}([.,]\d+)?", re.I)


def fold(text: object) -> str:
    """Text without the differences that people do not mean: case, spacing, Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def mostly_numbers(cells: Sequence[str]) -> bool:
    return bool(cells) and 2 * sum(map(is_number, cells)) >= len(cells)
