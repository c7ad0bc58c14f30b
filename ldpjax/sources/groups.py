"""Scores in listed groups, such as attacks or conditions: all n observations come from one.

The error is then Σ w_g P_g, with w_g the group's share of the rows, and the worst group sets the
exponent. Pooling the rows would average the groups inside every decision, and promise far too much.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import log_ndtr

from ldpjax.caching import Caching, cached
from ldpjax.exact.convolution import Floats
from ldpjax.exact.points import Points
from ldpjax.exact.search import first_nonnegative
from ldpjax.inference.batch import BatchTail
from ldpjax.inference.pareto import ParetoTail
from ldpjax.inference.pooling import SharedTail, shared_tails
from ldpjax.inference.summary import Summary
from ldpjax.inference.windows import Count
from ldpjax.results import CONFIDENCE, Estimate, Status, Verdict
from ldpjax.sources.base import Group, HeldOut
from ldpjax.sources.independent import Independent, binomial_count
from ldpjax.sources.sample import IMPOSSIBLE, Range, Sample

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf

FEW_GROUPS = 25
"""Up to this many groups are convolved exactly. More are computed as one batch."""

_NEGLIGIBLE = math.log(0.01)
_total = np.logaddexp.reduce


def _stacked(verdicts: Sequence[Verdict]) -> Verdict:
    """One Verdict of arrays."""
    plugin, lower, upper, status, methods, fitted = map(np.array, zip(*verdicts, strict=True))
    return Verdict(plugin, lower, upper, status, ", ".join(dict.fromkeys(methods)), fitted)  # type: ignore[arg-type]


class Grouped(Sample):
    """A mixture of named groups, each with a reading of its own."""

    def __init__(self, groups: Mapping[str, Sample]) -> None:
        self.groups, self.members = list(groups), list(groups.values())
        summary = Summary.joined(member.summary for member in self.members)
        super().__init__(summary, self.members[0].bounds)
        self.lengths = np.array([member.summary.count for member in self.members])
        self.shares = self.lengths / self.lengths.sum()
        self._log_shares = np.log(self.shares)

    def _each(self, n: int, threshold: float, sign: int, confidence: float, lower: bool) -> Verdict:
        return _stacked([m.assess(n, threshold, sign, confidence, lower) for m in self.members])

    def _exponents(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        return _stacked([m.exponent(threshold, sign, confidence) for m in self.members])

    def _mean_limits(self, sign: int, confidence: float) -> Floats:
        return np.array([sign * m.mean_limit(sign, confidence) for m in self.members])

    def assess(
        self, n: int, threshold: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        if self.cut(n, threshold, sign) > self.ceiling(sign):
            return IMPOSSIBLE
        each: Any = self._each(n, threshold, sign, confidence, lower)
        plugin, least, most = np.array(each[:3]) + self._log_shares
        ok, status, fitted = each.status == Status.OK, Status.OK, False
        # A withheld group does no harm while its bound is below what the others may reach.
        if np.isnan(plugin).any() or _total(most[~ok]) > _total(most[ok]):
            worst = int(np.where(ok, -np.inf, most).argmax())
            status, fitted = Status(each.status[worst]), bool(each.extrapolated[worst])
        estimate = math.nan if np.isnan(plugin).any() else min(_total(plugin), 0.0)
        upper = min(_total(most), 0.0)
        return Verdict(estimate, _total(least[ok]), upper, status, each.method, fitted)

    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        each: Any = self._exponents(threshold, sign, confidence)
        worst = int(each.plugin.argmin())
        if np.any(each.status == Status.HEAVY_TAIL):
            return Verdict(each.plugin[worst], math.nan, math.nan, Status.HEAVY_TAIL)
        lower = float(np.fmin.reduce(each.lower))
        return Verdict(each.plugin[worst], lower, each.upper[worst], Status(each.status[worst]))

    def mean_limit(self, sign: int, confidence: float) -> float:
        # A rare group past the threshold may still leave the error under its target.
        return sign * float(self._mean_limits(sign, confidence).min())

    def by_group(self, n: int | None, threshold: float, sign: int) -> list[Group]:
        rates: Any = self._exponents(threshold, sign, CONFIDENCE)
        errors = Estimate.of(*self._each(n, threshold, sign, CONFIDENCE, True)) if n else None
        return [
            Group(
                name,
                member.summary.count,
                self.shares[i],
                *member.single,
                Verdict(rates.plugin[i], rates.lower[i], rates.upper[i], Status(rates.status[i])),
                errors and errors[i],
            )
            for i, (name, member) in enumerate(zip(self.groups, self.members, strict=True))
        ]

    @cached(64)
    def _bulks(self, n: int) -> Floats:
        return np.transpose([member.bulk(n) for member in self.members])

    def guess(self, n: int, log_p: float, sign: int) -> float:
        """Where a mixture of normal laws has that tail."""
        (means, stds), start = self._bulks(n), super().guess(n, log_p, sign)
        if not stds.all():
            return start

        def gap(steps: float) -> float:
            tails = log_ndtr((sign * (means - start) - steps * stds.max()) / stds)
            return log_p - float(_total(tails + self._log_shares))

        return start + sign * stds.max() * first_nonnegative(gap, 0.0, 1.0, xtol=1e-3)

    def _mixed(self, means: Floats, stds: Floats) -> tuple[float, float]:
        mean = self.shares @ means
        return float(mean), math.sqrt(self.shares @ (stds**2 + (means - mean) ** 2))

    def moments(self, n: int) -> tuple[float, float]:
        return self._mixed(*np.transpose([member.moments(n) for member in self.members]))

    def bulk(self, n: int) -> tuple[float, float]:
        return self._mixed(*self._bulks(n))

    def lmgf(self, n: int | None) -> Lmgf:
        from ldpjax.sources.lmgfs import blended_lmgf

        center = self.single[0]
        terms = [member.terms(n, center) for member in self.members]
        return blended_lmgf(terms, list(self.shares), n, center)


class _Pool(Caching):
    """The tail that groups share, fitted when the first of them asks for it."""

    def __init__(self, summaries: Sequence[Summary], bounds: Range) -> None:
        self._summaries, self._bounds = summaries, bounds

    @cached(2)
    def _tails(self, sign: int) -> dict[int, SharedTail]:
        groups = [summary.points.oriented(sign) for summary in self._summaries]
        return shared_tails(groups, sign * self._bounds[sign > 0])

    def tail(self, place: int, sign: int) -> SharedTail | None:
        return self._tails(sign).get(place)


class IndependentGroups(Grouped):
    """Groups whose rows are independent within each. ``ordered`` is as for one such group."""

    members: list[Independent]  # type: ignore[assignment]

    def __init__(self, groups: Mapping[str, Summary], bounds: Range, ordered: bool) -> None:
        pool = _Pool(list(groups.values()), bounds)
        super().__init__(
            {
                name: Independent(summary, bounds, ordered, functools.partial(pool.tail, i))
                for i, (name, summary) in enumerate(groups.items())
            }
        )
        self.ordered = all(member.ordered for member in self.members)
        self._many = len(groups) > FEW_GROUPS
        # One score of a group drawn by its share of the rows is just one of the rows.
        self._pooled = Independent(self.summary, bounds)

    def fit(self, sign: int) -> ParetoTail | None:
        return self._pooled.fit(sign)

    @cached(2)
    def _batch(self, sign: int) -> BatchTail:
        groups = [member.summary.points.oriented(sign) for member in self.members]
        unseen = [member.unseen(sign) for member in self.members]
        return BatchTail(groups, unseen, self.lattice(1).span, self.ceiling(sign))

    def _each(self, n: int, threshold: float, sign: int, confidence: float, lower: bool) -> Verdict:
        if self._many and n > 1:
            return self._batch(sign).assess(n, self.cut(n, threshold, sign), confidence, lower)
        return super()._each(n, threshold, sign, confidence, lower)

    def _exponents(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        if self._many:
            return self._batch(sign).exponent(sign * threshold, confidence)
        return super()._exponents(threshold, sign, confidence)

    def _mean_limits(self, sign: int, confidence: float) -> Floats:
        if self._many:
            return self._batch(sign).mean_limit(confidence)
        return super()._mean_limits(sign, confidence)

    def assess(
        self, n: int, threshold: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        if n == 1:
            return self._pooled.assess(1, threshold, sign, confidence, lower)
        found = super().assess(n, threshold, sign, confidence, lower)
        if self._many:
            return found
        return found._replace(upper=self.log_upper(n, threshold, sign, confidence))

    def log_upper(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        if n == 1 or (cut := self.cut(n, threshold, sign)) > self.ceiling(sign):
            return self._pooled.log_upper(n, threshold, sign, confidence)
        if self._many:
            limits = self._batch(sign).log_upper(n, cut, confidence)
            return min(float(_total(limits + self._log_shares)), 0.0)
        # The sum of the groups' limits, with a cheap bound for those that hardly add to it.
        rough = [
            m.side(sign).rough_upper(n, m.cut(n, threshold, sign), confidence) for m in self.members
        ]
        seen, jump = np.transpose(rough) + self._log_shares
        order = np.argsort(-seen)
        seen_left, jump_left = (np.logaddexp.accumulate(x[order][::-1])[::-1] for x in (seen, jump))
        total = -math.inf
        for i, rest, jumps in zip(order, seen_left, jump_left, strict=True):
            if rest < _NEGLIGIBLE + np.logaddexp(total, jumps):
                return min(float(_total([total, rest, jumps])), 0.0)
            limit = self.members[i].log_upper(n, threshold, sign, confidence)
            total = np.logaddexp(total, limit + self._log_shares[i])
        return min(float(total), 0.0)

    def certified(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        each = 1 - (1 - confidence) / len(self.members)
        limits = [member.certified(n, threshold, sign, each) for member in self.members]
        return float(_total(limits + self._log_shares))

    def distribution_free(self) -> IndependentGroups:
        if self._many:  # Groups that are computed as one batch keep the tail that they share.
            return self
        free = copy.copy(self)
        free.members = [member.distribution_free() for member in self.members]
        free._pooled = self._pooled.distribution_free()
        return free

    def independent_groups(self) -> list[tuple[float, Points]]:
        return [(w, m.summary.points) for w, m in zip(self.shares, self.members, strict=True)]

    def halves(self) -> tuple[IndependentGroups, HeldOut] | None:
        halves = {k: h for k, m in zip(self.groups, self.members, strict=True) if (h := m.halves())}
        if not halves:
            return None

        def counted(n: int, threshold: float, sign: int) -> tuple[Count, Verdict]:
            counts = [held(n, threshold, sign)[0] for _, held in halves.values()]
            return binomial_count(sum(c.events for c in counts), sum(c.windows for c in counts))

        summaries = {name: source.summary for name, (source, _) in halves.items()}
        return IndependentGroups(summaries, self.bounds, self.ordered), counted
