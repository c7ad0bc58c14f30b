"""A rule or an alarm run on streams of new scores, with a count of the unfamiliar ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ldpjax.rules.deployed import Alarm, Rule
from ldpjax.rules.storage import described


class Application:
    """Runs one rule on any number of streams."""

    def __init__(self, rule: Rule | Alarm) -> None:
        self._rule, self._scores, self._outside = rule, 0, 0
        self.outcome_name = "alarms" if isinstance(rule, Alarm) else "decisions"

    def _counted(self, pieces: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        for piece in pieces:
            self._scores += piece.size
            self._outside += self._rule.outside(piece)
            yield piece

    def along(
        self, pieces: Iterator[np.ndarray], subject: str | None = None
    ) -> Iterator[dict[str, Any]]:
        """A subject's one outcome, or without a subject each outcome in turn.

        A subject is decided once, since every further decision would be another chance to err.
        """
        rule, scores = self._rule, self._counted(pieces)
        if subject is not None:
            whole = np.concatenate(list(scores))
            if isinstance(rule, Alarm):
                yield {"subject": subject, "index": int(rule.first(whole))}
            else:
                decision, n = rule.decide(whole)
                yield {"subject": subject, "decision": int(decision), "n": int(n)}
        elif isinstance(rule, Alarm):
            yield from ({"index": index} for index in rule.alarms(scores))
        else:
            start = 0
            for decision, n in rule.decisions(scores):
                yield {"start": start, "decision": decision, "n": n}
                start += n

    def findings(self) -> dict[str, Any]:
        """The rule's kind, and the scores read so far."""
        found = {name: described(self._rule)[name] for name in ("kind", "judged_range")}
        return found | {"scores": self._scores, "outside": self._outside}
