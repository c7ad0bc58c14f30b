"""Samples of a statistic that is not a mean, such as a CNN's logit, at a few values of n.

Nothing links one n to another, or lets the tail be convolved out beyond the sample. The exact tail
of the sample, which the scaled LMGF (49) of Braca et al. approximates, is a count, and it sees no
further than about 1/m.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ldpjax.estimation.sources import Draws, Independent, ScoreSource
from ldpjax.estimation.summary import Summary
from ldpjax.estimation.tail import Verdict

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf


class Statistics(ScoreSource):
    """Independent draws of T for each n."""

    sizes: tuple[int, ...]

    def __init__(self, draws: Mapping[int, Summary]) -> None:
        self.sizes = tuple(sorted(draws))
        self._at = {n: Independent(draws[n]) for n in self.sizes}
        self.summary = draws[self.sizes[-1]]

    def assess(
        self, n: int, threshold: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        return self._at[n].assess(1, threshold, sign, confidence, lower)

    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        n = self.sizes[-1]
        *rates, status, _ = self._at[n].exponent(threshold, sign, confidence)
        plugin, lower, upper = np.array(rates) / n
        return Verdict(plugin, lower, upper, status)

    def mean_limit(self, sign: int, confidence: float) -> float:
        return -sign * math.inf

    def moments(self, n: int) -> tuple[float, float]:
        return self._at[n].moments(1)

    def bulk(self, n: int) -> tuple[float, float]:
        return self._at[n].bulk(1)

    def lattice(self, n: int) -> tuple[float, float]:
        return self._at[n].lattice(1)

    def lmgf(self, n: int | None) -> Lmgf:
        import jax

        from ldpjax.theory.empirical import rescaled

        n = n or self.sizes[-1]
        with jax.enable_x64(True):
            return jax.device_get(rescaled(self._at[n].lmgf(None), n))

    def halves(self) -> tuple[ScoreSource, Draws]:
        halves = {n: source.halves() for n, source in self._at.items()}
        fitted = Statistics({n: half.summary for n, (half, _) in halves.items()})
        return fitted, lambda n: halves[n][1](1)
