"""From a raw score to the number that a rule adds up."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from scipy.special import logit

Range = tuple[float, float]

PROBABILITY_ROUNDING = 1e-3
"""How far outside [0, 1] a stored probability may have been rounded."""


@dataclasses.dataclass(frozen=True)
class ScoreMap:
    """A monotone map, after which larger values point to H1. Its parts apply in this order.

    Attributes:
        log_odds: Take the log-odds of a probability.
        clip: Clip to this range, whose ends may be infinite.
        knots, values: Interpolate linearly in this table, if any, and stay flat beyond it.
        rounded: Round to a whole number, so that sums are exact in any language and any order.
        sign: −1 negates the result, where lower scores mean H1.
    """

    log_odds: bool = False
    clip: Range = (-math.inf, math.inf)
    knots: tuple[float, ...] = ()
    values: tuple[float, ...] = ()
    rounded: bool = False
    sign: int = 1

    @functools.cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.knots), np.array(self.values)

    def __call__(self, scores: Any) -> Any:
        """The mapped scores, in float64. NaN stays NaN."""
        x = np.asarray(scores, np.float64)
        if self.log_odds:
            x = logit(np.clip(x, 0, 1))
        if self.clip != (-math.inf, math.inf):
            x = np.clip(x, *self.clip)
        if self.knots:
            x = np.interp(x, *self._table)
        if self.rounded:
            x = np.rint(x)
        return x if self.sign > 0 else -x

    @property
    def bounds(self) -> Range:
        """The range of the mapped scores."""
        low, high = sorted(self([-math.inf, math.inf]).tolist())
        return low + 0.0, high + 0.0

    def clipped(self, clip: Range) -> ScoreMap:
        """This map with a further clip."""
        low, high = np.clip(clip, *self.clip).tolist()
        return dataclasses.replace(self, clip=(low, high))

    def tabulated(self, knots: Any, values: Any) -> ScoreMap:
        """This map, which has no table, followed by one. The knots are in its mapped units."""
        knots, values = (self.sign * np.asarray(knots) + 0.0).tolist(), np.asarray(values).tolist()
        return dataclasses.replace(
            self, knots=tuple(knots[:: self.sign]), values=tuple(values[:: self.sign]), sign=1
        )

    def whole_steps(self, offset: float, scale: float) -> ScoreMap:
        """This bounded map less the offset, times the scale, and rounded."""
        table = self if self.knots else self.tabulated(self.bounds, self.bounds)
        values = np.round(scale * (np.array(table.values) - offset), 4)
        return dataclasses.replace(table, values=tuple(values.tolist()), rounded=True)
