"""Scores in groups (subjects, attacks, conditions): all n observations come from one group.

The error is then Σ w_g P_g, with w_g the group's share of the rows, and the worst group sets the
exponent. Pooling the rows would average the groups inside every decision, and promise far too much.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, logsumexp

from ldpjax import checks
from ldpjax.estimation.sources import Draws, Independent, ScoreSource
from ldpjax.estimation.summary import Summary, as_scores
from ldpjax.estimation.tail import Verdict
from ldpjax.results import Side, Status
from ldpjax.theory.search import first_nonnegative

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf

_NEGLIGIBLE = math.log(0.05)


def split_by_group(scores: ArrayLike, groups: ArrayLike, name: str) -> dict[str, Summary]:
    """A summary of each group's rows, in their order."""
    import pandas as pd

    rows, labels = as_scores(scores, name), np.asarray(groups).reshape(-1)
    if labels.size != rows.size or not rows.size:
        raise ValueError(
            f"{name} has {rows.size:,} rows and {labels.size:,} group labels; each row needs one"
        )
    codes, names = pd.factorize(labels, sort=True)
    if codes.min() < 0:
        raise ValueError(f"the group of {name} is missing at index {codes.argmin()}")
    if names.size > checks.MAX_GROUPS:
        raise ValueError(
            f"{name} has {names.size:,} groups, and at most {checks.MAX_GROUPS:,} are allowed"
        )
    order = np.argsort(codes.astype(np.int16), kind="stable")
    members = np.split(order, np.cumsum(np.bincount(codes))[:-1])
    return {
        str(label): Summary().add(rows[index], f"group {label} of {name}")
        for label, index in zip(names, members, strict=True)
    }


class Grouped(ScoreSource):
    """A mixture of named groups."""

    def __init__(self, groups: Mapping[str, Independent]) -> None:
        self.groups = dict(groups)
        self._members = list(groups.values())
        counts = np.array([member.summary.count for member in self._members])
        self.shares = counts / counts.sum()
        self.summary = Summary.joined(member.summary for member in self._members)

    def log_upper(self, n: int, threshold: float, side: Side, confidence: float) -> float:
        def limit(i: int) -> float:
            return self._members[i].log_upper(n, threshold, side, confidence)

        return self._summed(limit, n, threshold, checks.side(side), confidence)

    def _summed(
        self, limit: Callable[[int], float], n: int, threshold: float, sign: int, confidence: float
    ) -> float:
        """The sum of the groups' limits, with a cheap bound for those that hardly add to it."""
        log_shares = np.log(self.shares)
        seen, jump = np.transpose(
            [m.rough_upper(n, threshold, sign, confidence) for m in self._members]
        )
        order = np.argsort(-(seen + log_shares))
        seen_left, jump_left = (
            np.logaddexp.accumulate((x + log_shares)[order][::-1])[::-1] for x in (seen, jump)
        )
        total = -math.inf
        for i, rest, jumps in zip(order, seen_left, jump_left, strict=True):
            if rest < _NEGLIGIBLE + np.logaddexp(total, jumps):
                return min(float(np.logaddexp.reduce([total, rest, jumps])), 0.0)
            total = np.logaddexp(total, limit(i) + log_shares[i])
        return min(float(total), 0.0)

    def assess(
        self, n: int, threshold: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        verdicts = [m.assess(n, threshold, sign, confidence, lower) for m in self._members]
        plugin, least, most = np.array([v[:3] for v in verdicts]).T + np.log(self.shares)
        ok = np.array([v.status == Status.OK for v in verdicts])
        total = np.logaddexp.reduce
        # A withheld group does no harm while its bound is below what the others may reach.
        status = Status.OK
        if np.isnan(plugin).any() or total(most[~ok]) > total(most[ok]):
            status = verdicts[int(np.where(ok, -np.inf, most).argmax())].status
        estimate = math.nan if np.isnan(plugin).any() else min(total(plugin), 0.0)
        upper = min(
            total(most), self._summed(lambda i: verdicts[i].upper, n, threshold, sign, confidence)
        )
        method = ", ".join(dict.fromkeys(v.method for v in verdicts))
        return Verdict(estimate, total(least[ok]), upper, status, method)

    def certified(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        each = 1 - (1 - confidence) / len(self._members)
        limits = [m.certified(n, threshold, sign, each) for m in self._members]
        return float(np.logaddexp.reduce(limits + np.log(self.shares)))

    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        verdicts = [m.exponent(threshold, sign, confidence) for m in self._members]
        worst = min(verdicts, key=lambda v: v.plugin)
        if any(v.status == Status.HEAVY_TAIL for v in verdicts):
            return Verdict(worst.plugin, math.nan, math.nan, Status.HEAVY_TAIL)
        return worst._replace(lower=float(np.fmin.reduce([v.lower for v in verdicts])))

    def mean_limit(self, sign: int, confidence: float) -> float:
        # A rare group past the threshold may still leave the error under its target.
        return sign * min(sign * m.mean_limit(sign, confidence) for m in self._members)

    def guess(self, n: int, log_p: float, side: Side) -> float:
        """Where a mixture of normal laws has that tail."""
        sign, (means, stds) = checks.side(side), np.transpose([m.bulk(n) for m in self._members])
        start = sign * max(sign * m.guess(n, log_p, side) for m in self._members)
        if not stds.all():
            return start

        def gap(steps: float) -> float:
            tails = log_ndtr((sign * (means - start) - steps * stds.max()) / stds)
            return log_p - float(logsumexp(tails, b=self.shares))

        return start + sign * stds.max() * first_nonnegative(gap, 0.0, 1.0, xtol=1e-3)

    def _mixed(self, moments: list[tuple[float, float]]) -> tuple[float, float]:
        means, stds = np.transpose(moments)
        mean = self.shares @ means
        return float(mean), math.sqrt(self.shares @ (stds**2 + (means - mean) ** 2))

    def moments(self, n: int) -> tuple[float, float]:
        return self._mixed([m.moments(n) for m in self._members])

    def bulk(self, n: int) -> tuple[float, float]:
        return self._mixed([m.bulk(n) for m in self._members])

    def lmgf(self, n: int | None) -> Lmgf:
        from ldpjax.estimation.lmgfs import blended_lmgf

        center = self.summary.mean
        return blended_lmgf(
            [m.terms(n, center) for m in self._members], list(self.shares), n, center
        )

    def halves(self) -> tuple[ScoreSource, Draws]:
        halves = {name: member.halves() for name, member in self.groups.items()}
        fitted = {name: half for name, (half, _) in halves.items() if isinstance(half, Independent)}
        return Grouped(fitted), lambda n: np.concatenate([draws(n) for _, draws in halves.values()])
