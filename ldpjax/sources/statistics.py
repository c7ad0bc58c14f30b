"""Samples of a statistic that is not a mean, such as a CNN's logit, at a few values of n.

Nothing links one n to another, or lets the tail be convolved out beyond the sample. The exact tail
of the sample, which the scaled LMGF (49) of Braca et al. approximates, is a count. Beyond the
count, each n has its own fitted tail, as single scores do.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ldpjax.exact.lattice import Lattice
from ldpjax.inference.summary import Summary
from ldpjax.inference.windows import Count
from ldpjax.results import Verdict
from ldpjax.sources.base import HeldOut
from ldpjax.sources.independent import Independent
from ldpjax.sources.sample import Sample

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf


class Statistics(Sample):
    """Independent draws of T for each n."""

    sizes: tuple[int, ...]

    def __init__(self, draws: Mapping[int, Summary]) -> None:
        self.sizes = tuple(sorted(draws))
        self._at = {n: Independent(draws[n]) for n in self.sizes}
        super().__init__(draws[self.sizes[-1]])

    def assess(
        self, n: int, threshold: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        return self._at[n].assess(1, threshold, sign, confidence, lower)

    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        n = self.sizes[-1]
        found = self._at[n].exponent(threshold, sign, confidence)
        plugin, lower, upper = np.array(found[:3]) / n
        return Verdict(plugin, lower, upper, found.status)

    def moments(self, n: int) -> tuple[float, float]:
        return self._at[n].moments(1)

    def bulk(self, n: int) -> tuple[float, float]:
        return self._at[n].bulk(1)

    def lattice(self, n: int) -> Lattice:
        return self._at[n].lattice(1)

    def count(self, n: int, threshold: float, sign: int, log_p: float) -> Count:
        return self._at[n].count(1, threshold, sign, log_p)

    def lmgf(self, n: int | None) -> Lmgf:
        from ldpjax.sources.lmgfs import statistic_lmgf

        n = n or self.sizes[-1]
        return statistic_lmgf(self._at[n].summary.points, self.lattice(n).span, n)

    def halves(self) -> tuple[Statistics, HeldOut] | None:
        halves = {n: half for n, source in self._at.items() if (half := source.halves())}
        if len(halves) < len(self._at):
            return None
        fitted = Statistics({n: source.summary for n, (source, _) in halves.items()})
        return fitted, functools.partial(_counted, {n: held for n, (_, held) in halves.items()})


def _counted(
    held: dict[int, HeldOut], n: int, threshold: float, sign: int
) -> tuple[Count, Verdict]:
    return held[n](1, threshold, sign)
