"""The outcomes of ``ldpjax apply`` as plain text. Scores are counted from 1 here."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from ldpjax.report.numbers import Findings
from ldpjax.report.text import printable
from ldpjax.rules.storage import ALARMS

_DECISIONS = {1: "H1", 0: "H0", -1: "undecided"}


def line(outcome: Findings) -> str:
    """One decision or alarm."""
    who = f"{printable(outcome['subject'])}: " if "subject" in outcome else ""
    if "index" in outcome:
        index = outcome["index"]
        return who + (f"alarm at score {index + 1}" if index >= 0 else "no alarm")
    decision, n = _DECISIONS[outcome["decision"]], outcome["n"]
    if who:
        return f"{who}{decision} after {n} score{'s' * (n > 1)}"
    return f"scores {outcome['start'] + 1} to {outcome['start'] + n}: {decision}"


def range_note(found: Findings) -> str:
    """Whether the new scores are like those behind the rule's figures, as far as a range shows."""
    low, high = found["judged_range"]
    judged = f"[{low:.6g}, {high:.6g}], the range that the rule was judged on"
    if not found["outside"]:
        return f"All {found['scores']:,} scores lie within {judged}."
    return (
        f"Warning: {found['outside']:,} of {found['scores']:,} scores lie outside {judged}. In "
        "a long stream a few do by chance. If many do, the rule's figures do not apply."
    )


def as_text(found: Findings, outcomes: Sequence[Findings]) -> str:
    if found["kind"] in ALARMS:
        total = f"Alarms: {sum(outcome['index'] >= 0 for outcome in outcomes):,}."
    else:
        counts = collections.Counter(outcome["decision"] for outcome in outcomes)
        total = (
            f"Decisions: {', '.join(f'{counts[k]:,} {name}' for k, name in _DECISIONS.items())}."
        )
    closing = [total, range_note(found), *map(printable, found["notes"])]
    return "\n".join([*map(line, outcomes), *[""] * bool(outcomes), *closing])
