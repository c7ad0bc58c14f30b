"""Scores from subjects: all n observations come from one new subject, drawn like those given.

The error is the mean over subjects of each one's own error. It does not fall to 0 with n, but to
the share of subjects whose own mean is past the threshold. A subject with n rows or more gives
draws of T directly, as its windows. One with fewer gives a draw from its mean, less the noise that
n rows would not have. Subjects count equally, and they are the units of every interval.

G subjects show nothing below about 3.7/G. Limits below that rest on a tail fitted to the draws, and
on one fitted to the subjects' effects, since a subject unlike any seen hardly shows in noisy draws.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ldpjax.caching import cached
from ldpjax.exact.convolution import Floats, dot
from ldpjax.exact.points import Points
from ldpjax.inference.clustered import ENOUGH_CLUSTERS, FINENESS, Clustered
from ldpjax.inference.effects import Effects
from ldpjax.inference.jump import log_jump
from ldpjax.inference.noise import SubjectNoise
from ldpjax.inference.pareto import FINITE_VARIANCE, ParetoTail, log_out_of_range
from ldpjax.inference.summary import Summary
from ldpjax.inference.tail import is_open_ended, log_floor
from ldpjax.inference.windows import Count, Indices
from ldpjax.results import CONFIDENCE, Status, Verdict
from ldpjax.sources.base import HeldOut
from ldpjax.sources.counted import Counted
from ldpjax.sources.sample import IMPOSSIBLE, NATURAL_ENDS, UNBOUNDED, Range

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf

_UNSEEN_DOMINATES = math.log(5.0)
_PLENTY = math.log(3 * ENOUGH_CLUSTERS)


class _Population(NamedTuple):
    """The effects of one kind of unit: subjects, or the identities that pairs are made of.

    Attributes:
        units: How many were seen.
        places: How many of them one subject has.
        fit: Their tail; None if they end at a tie, or are too few.
        rest: The variance of a subject's effect about its unit's.
    """

    units: int
    places: int
    fit: ParetoTail | None
    rest: float


class Subjects(Counted):
    """Scores by subject.

    Args:
        summary: All of the scores.
        rows: One subject's rows after another's, each in the order that they would be combined.
        lengths: Each subject's number of rows.
        pairs: For subjects that are pairs, their two identities, numbered from 0; shape (G, 2).
        bounds: The range of the scores.
    """

    shortage = Status.TOO_FEW_SUBJECTS
    lengths: Indices

    def __init__(
        self,
        summary: Summary,
        rows: Floats,
        lengths: Indices,
        pairs: Indices | None,
        bounds: Range = UNBOUNDED,
    ) -> None:
        super().__init__(summary, bounds)
        self._rows, self.lengths, self.pairs = rows, lengths, pairs
        self._means = np.add.reduceat(rows, np.cumsum(lengths) - lengths) / lengths
        self._roles = _roles(pairs)
        self.units = min([lengths.size, *(np.unique(r).size for r in self._roles)])
        """The number of subjects, or of the scarcer kind of identity."""

    @property
    def rows(self) -> Floats:
        return self._rows

    @functools.cached_property
    def _noise(self) -> SubjectNoise | None:
        return SubjectNoise.of(self.windows)

    @functools.cached_property
    def _effects(self) -> Effects | None:
        if self._noise is None:
            return None
        return Effects(self._means, self.lengths, self._noise, self.lattice(1).span, self.units)

    def answers(self, n: int) -> bool:
        """Whether the rows show what n of them would give. They do not if nearly all are single."""
        return n <= self.lengths.min() or self._noise is not None

    def _windows(self, n: int) -> tuple[Floats, Floats, np.ndarray]:
        """The windows' means, their weights, and their subjects."""
        stride = self.windows.stride(n)
        counts = self.windows.counts(n, stride)
        weights = np.repeat(1 / (np.maximum(counts, 1) * counts.size), counts)
        subjects = np.repeat(np.arange(counts.size, dtype=np.int32), counts)
        return self.windows.means(n, stride), weights, subjects

    def _inferred(self, n: float, chosen: Indices, confidence: float) -> list[Floats]:
        """For the chosen subjects: a draw of T from each mean, and its low and high limits."""
        if self._effects is None or not chosen.size:
            return [self._means[chosen]] * 3
        return [np.clip(x, *self.bounds) for x in self._effects.draws(n, chosen, confidence)]

    @cached(256)
    def _draws(self, n: int, sign: int, confidence: float) -> Clustered:
        means, weights, subjects = self._windows(n)
        short, span, laws = np.flatnonzero(self.lengths < n), self.lattice(n).span, None
        draws = sign * means
        if short.size:
            best, *limits = (sign * x for x in self._inferred(n, short, confidence))
            shares = np.full(short.size, 1 / self.lengths.size)
            seen = Points.of(draws, weights).thinned(FINENESS) if draws.size else (draws, weights)
            laws = tuple(
                Points.of(np.append(seen[0], x), np.append(seen[1], shares)).thinned(FINENESS)
                for x in (limits[sign < 0], best, limits[sign > 0])
            )
            draws, weights = np.append(draws, best), np.append(weights, shares)
            subjects, span = np.append(subjects, short.astype(np.int32)), 0.0
        clusters = [subjects + 1]
        if self.pairs is not None:
            first, second = (self.pairs.T + 1).astype(np.int32)
            clusters = [first[subjects], np.where(first == second, 0, second)[subjects]]
        # The noise's tail index is at most that of single scores, which far more draws measure.
        single = self.fit(sign) if n > 1 else None
        index = single.index_limit(confidence) if single else math.inf
        return Clustered(draws, weights, clusters, self.units, span, NATURAL_ENDS, laws, index)

    def draws(self, n: int, sign: int) -> Clustered:
        return self._draws(n, sign, CONFIDENCE)

    @cached(4)
    def _populations(self, sign: int, confidence: float) -> list[_Population]:
        everyone = np.arange(self.lengths.size)
        effects = sign * self._inferred(math.inf, everyone, confidence)[1 + (sign > 0)]
        found = []
        for labels in (everyone[:, None], *self._roles):
            places, sizes = labels.shape[1], np.bincount(labels.ravel())
            means = np.bincount(labels.ravel(), np.repeat(effects, places)) / np.maximum(sizes, 1)
            points, fit = Points.of(means[sizes > 0]), None
            if points.total >= ENOUGH_CLUSTERS and is_open_ended(points, self.ceiling(sign)):
                fit = ParetoTail(points.thinned(FINENESS), 0.0, NATURAL_ENDS, FINITE_VARIANCE)
            rest = float(np.mean((effects[:, None] - means[labels]) ** 2))
            found.append(_Population(round(points.total), places, fit, rest))
        return found

    @cached(256)
    def _noise_variance(self, n: int) -> float:
        return float(self._noise.variance(n).mean()) if self._noise else 0.0

    def _log_unseen(self, n: int, cut: float, sign: int, confidence: float) -> float:
        """The chance of a subject or identity beyond all those seen, whose T reaches the cut."""
        # Noise hides part of the effects' tail, so its fit is allowed only half of the risk.
        terms, level = [-math.inf], (1 + confidence) / 2
        for units, places, fit, rest in self._populations(sign, confidence):
            if units < ENOUGH_CLUSTERS:
                terms.append(log_out_of_range(places, units, confidence))
            elif fit and math.isfinite(cut):
                scale, needed = self.single_bulk[1], cut - fit.largest
                std = max(math.sqrt(rest + self._noise_variance(n)), 1e-9 * scale)
                found = log_jump(
                    lambda excess, fit=fit: fit.log_unseen(fit.largest + excess, level),  # type: ignore[misc]
                    lambda excess, needed=needed, std=std: (needed - excess) / std,  # type: ignore[misc]
                    needed,
                    std,
                    self.ceiling(sign) - fit.largest,
                    fit.largest - fit.level,
                )
                terms.append(math.log(places) + float(found[0]))
        return float(max(terms))

    def counted(self, n: int, cut: float, sign: int, confidence: float) -> Verdict:
        if cut > self.ceiling(sign):
            return IMPOSSIBLE
        draws = self._draws(n, sign, confidence if n > self.lengths.min() else CONFIDENCE)
        found = draws.assess(cut, confidence, self.shortage)
        unseen = self._log_unseen(n, cut, sign, confidence)
        upper = max(found.upper, np.logaddexp(found.plugin, unseen), log_floor(self.units))
        status = found.status
        if status == Status.BEYOND_DATA or unseen > found.plugin + _UNSEEN_DOMINATES:
            status = self.shortage
        elif status and n > self.lengths.min() and found.plugin > _PLENTY - math.log(self.units):
            status = Status.SHORT_SUBJECTS  # Enough subjects may err, but their rows cannot tell.
        fitted = found.plugin == -math.inf and upper < log_out_of_range(1, self.units, confidence)
        return found._replace(upper=min(upper, 0.0), status=status, extrapolated=bool(fitted))

    def assess(
        self, n: int, threshold: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        if not self.answers(n):
            found = self.under_any_dependence(n, threshold, sign, confidence)
            return found._replace(status=Status.SHORT_SUBJECTS) if found.status else found
        return self.counted(n, self.cut(n, threshold, sign), sign, confidence)

    def count(self, n: int, threshold: float, sign: int, log_p: float) -> Count:
        # Subjects count equally, and the answer is itself that count.
        return super().count(n, threshold, sign, log_p)._replace(refutes=False)

    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        return Verdict(0.0, math.nan, math.nan, Status.NO_EXPONENT)

    def limit_mean(self) -> float:
        return float(self._means.mean())

    @cached(1024)
    def moments(self, n: int) -> tuple[float, float]:
        if not self.answers(n):
            return self.limit_mean(), math.nan
        means, weights, _ = self._windows(n)
        short = self._inferred(n, np.flatnonzero(self.lengths < n), CONFIDENCE)[0]
        center = self.limit_mean()
        squares = (
            dot(weights, (means - center) ** 2) + np.sum((short - center) ** 2) / self.lengths.size
        )
        return center, math.sqrt(squares)

    def bulk(self, n: int) -> tuple[float, float]:
        return self._bulk(n if self.answers(n) else 1)

    @cached(1024)
    def _bulk(self, n: int) -> tuple[float, float]:
        """From the subjects' effects and their noise, which takes no pass over the rows."""
        mean, std = self._effects_bulk
        noise = min(self._noise_variance(n), self.single_bulk[1] ** 2)
        return mean, math.sqrt(std**2 + noise)

    @functools.cached_property
    def _effects_bulk(self) -> tuple[float, float]:
        effects = self._inferred(math.inf, np.arange(self.lengths.size), CONFIDENCE)[0]
        return Points.of(effects).bulk()

    def lmgf(self, n: int | None) -> Lmgf:
        from ldpjax.sources.lmgfs import statistic_lmgf

        n = n if n and self.answers(n) else 1
        return statistic_lmgf(self.draws(n, 1).points, 0.0, n)

    def halves(self) -> tuple[Subjects, HeldOut] | None:
        labels = np.arange(self.lengths.size)[:, None] if self.pairs is None else self.pairs
        halves = []
        for parity in (0, 1):
            if not (chosen := (labels % 2 == parity).all(1)).any():
                return None
            rows = self._rows[np.repeat(chosen, self.lengths)]
            pairs = None if self.pairs is None else self.pairs[chosen]
            halves.append(
                Subjects(Summary().add(rows), rows, self.lengths[chosen], pairs, self.bounds)
            )
        return halves[0], halves[1].held_out


def _roles(pairs: Indices | None) -> list[Indices]:
    """The identities in each pair: one population if most take both places, and otherwise two."""
    if pairs is None:
        return []
    first, second = (np.bincount(column, minlength=pairs.max() + 1) > 0 for column in pairs.T)
    if np.sum(first & second) <= np.sum(first | second) / 2:
        return [pairs[:, :1], pairs[:, 1:]]
    return [pairs[:, :1]] if np.all(pairs[:, 0] == pairs[:, 1]) else [pairs]
