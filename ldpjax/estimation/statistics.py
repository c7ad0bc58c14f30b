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
from ldpjax.results import Status

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf


def concentrates(sizes: tuple[int, ...], stds: list[float]) -> bool:
    """Whether T narrows as 1/√n, as a large-deviation principle in n needs.

    A statistic that only divides a fixed quantity by n, as the CNN's does under H0, narrows as 1/n.
    One size cannot tell the two apart.
    """
    if len(sizes) < 2 or min(stds[-2:]) <= 0:
        return False
    first = min(int(np.searchsorted(sizes, sizes[-1] / 4)), len(sizes) - 2)
    return -0.8 < math.log(stds[-1] / stds[first]) / math.log(sizes[-1] / sizes[first]) < -0.2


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
        if not concentrates(self.sizes, [self.moments(k)[1] for k in self.sizes]):
            status = Status.NO_EXPONENT
        plugin, lower, upper = np.array(rates) / n
        return Verdict(plugin, lower, upper, status)

    def mean_limit(self, sign: int, confidence: float) -> float:
        return -sign * math.inf

    def moments(self, n: int) -> tuple[float, float]:
        return self._at[n].moments(1)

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
