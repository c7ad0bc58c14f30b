"""Choosing a method for each level, and deciding when to believe it.

The cheapest method goes first: the shortcut for sums, then tilting, then splitting, each with
longer runs if its runs disagree. An estimate stands only if its chains mixed, its independent runs
agree, and the probes find nothing that it missed. Otherwise the level passes to the next method.
After the last it gets a status, and the upper limit of the highest trusted level below it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ldpjax import checks
from ldpjax.results import CONFIDENCE, Estimate, Side, Status, binomial_interval
from ldpjax.sampling import kernels, ties
from ldpjax.sampling.ladders import Ladder
from ldpjax.sampling.noise import Seed, Stream
from ldpjax.sampling.runs import MAX_ERROR, MIN_RUNS, Array, Summary, log_sum, log_tails, summarize
from ldpjax.sampling.splitting import Levels
from ldpjax.sampling.sums import Sums
from ldpjax.sampling.target import MAX_WIDTH, Target, check_width
from ldpjax.sampling.tilting import Tilts
from ldpjax.sampling.witness import Witness

_MAX_VARIANCE = 1.2
_SAMPLE_BATCHES = 16
_SMALL_ENOUGH = math.log(1e-100)
_SCATTERED = Status.TOO_FEW_SAMPLES
"""Runs that disagree, which longer runs may cure. It leaves this module as NOT_MIXING."""
_MISSED = Status.NOT_CONVERGED
"""Probes that contradict the runs. It too leaves as NOT_MIXING."""
_CURES = {
    (Tilts, True): [_SCATTERED],
    # Under an infinite Z, tilted chains run off until the statistic overflows.
    (Levels, False): [_SCATTERED, _MISSED, Status.NOT_MIXING, Status.NOT_FINITE],
    (Levels, True): [_SCATTERED, Status.NOT_MIXING],
}
"""The failures that make a ladder worth trying, by its kind and whether its runs are long."""


def check_effort(rel_error: float, budget: float | None) -> None:
    if np.ndim(rel_error) or not 0 < checks.numbers("rel_error", rel_error) < math.inf:
        raise ValueError(f"rel_error must be one positive number; got {rel_error}")
    if budget is not None and (np.ndim(budget) or not checks.numbers("budget", budget) >= 1):
        raise ValueError(f"budget must be a number of evaluations, at least 1; got {budget}")


class Sampler:
    """One tail of one statistic. It keeps its ladders, so nearby questions cost little."""

    def __init__(
        self,
        seed: Seed,
        target: Target,
        side: Side,
        rel_error: float,
        budget: float | None,
    ) -> None:
        check_effort(rel_error, budget)
        self.seed, self.sign = seed, checks.side(side)
        self.target = target = target.signed(self.sign)
        self.error = min(float(rel_error), MAX_ERROR)
        self.budget = min(2e8, 6e9 / target.width) if budget is None else float(budget)
        self.sums = None
        if target.is_mean:
            one = target.one_observation()
            check_width(one)
            sums = Sums(one, target.space.copies[0], (*seed, 0))
            self.sums = sums if sums.usable else None
        if self.sums is None:
            check_width(target)
        self._ladder: Callable[..., Ladder] = functools.cache(self._build)

    @functools.cached_property
    def _first(self) -> kernels.Particles:
        return kernels.first_draw(self.target, Stream.of(*self.seed, 1), self.target.batch)

    @functools.cached_property
    def _witness(self) -> Witness:
        return Witness(self.target, (*self.seed, 2), self._first.gradient is not None)

    @functools.cached_property
    def draws(self) -> Array:
        """A plain sample of T."""
        return self.sign * (
            self.sums.means() if self.sums else np.asarray(self._first.value, float)
        )

    def sample(self) -> Array:
        """A larger one."""
        if self.sums:
            return self.draws
        streams = [Stream.of(*self.seed, 3, index) for index in range(_SAMPLE_BATCHES)]
        shape = self.target.batch, self._first.gradient is not None
        found = [kernels.draw(self.target, stream, *shape).value for stream in streams]
        return self.sign * np.concatenate(found, dtype=np.float64)

    def moments(self) -> tuple[float, float]:
        """The mean and standard deviation of T."""
        if self.sums:
            mean, std = self.sums.moments()
            return self.sign * mean, std
        draws = self.sample()
        with np.errstate(invalid="ignore"):
            return float(draws.mean()), float(draws.std(ddof=1))

    @functools.cached_property
    def lattice(self) -> ties.Lattice:
        if self.sums:
            return self.sums.lattice._replace(offset=self.sign * self.sums.lattice.offset)
        return ties.lattice_of(self.draws, self.target.dtype)

    def _build(self, kind: type[Ladder], runs: int, patience: int) -> Ladder:
        first = self._first if kind is Tilts else self._first._replace(gradient=None)
        seed = *self.seed, 4 + (kind is Levels), runs, patience
        return kind(self.target, seed, first, runs, patience)

    def _plans(self) -> list[tuple[type[Ladder], int, int]]:
        """Each ladder's kind, the runs in one batch, and how long its chains are."""
        if self.target.width > MAX_WIDTH:
            return []
        many = MIN_RUNS * (2 if self.target.batch >= 1024 else 1)
        # Without gradients a tilted chain only diffuses, and splitting costs a tenth as much.
        tilting = [] if self._first.gradient is None else [(Tilts, many, 1), (Tilts, 2, 2)]
        return [*tilting, (Levels, MIN_RUNS, 1), (Levels, 1, 1), (Levels, 1, 3)]

    def _run(
        self, ladder: Ladder, k: int, levels: Array, budget: float
    ) -> tuple[Summary, Any, float]:
        """Add batches until each rising level is settled: estimates, statuses and the cost."""
        result, status = Summary.unknown(len(levels)), np.full(len(levels), Status.BUDGET_EXHAUSTED)
        if self._witness.diverges(ladder, k):
            return result, np.full(len(levels), _MISSED), ladder.rung(0, k).spent
        estimates: list[Array] = []
        pending, spent = np.ones(len(levels), bool), ladder.first * ladder.rung(0, k).spent
        while pending.any() and (not estimates or spent + ladder.rung(0, k).spent <= budget):
            batch = ladder.first + len(estimates)
            if (trouble := ladder.reach(batch, k)) != Status.OK:
                status[pending] = trouble
                result.put(pending, Summary.unknown(len(levels)), pending)
                break
            spent += ladder.rung(batch, k).spent
            estimates.append(log_tails(*ladder.points(batch, k), levels))
            if len(estimates) * ladder.runs < MIN_RUNS:
                continue
            found = summarize(np.vstack(estimates), len(estimates) * self.target.batch)
            result.put(pending, found, pending)
            # One large run among many is expected. It is no reason to start again.
            scattered = found.error**2 * found.runs > _MAX_VARIANCE * (1 + found.runs / 32)
            # With fewer runs, a spread that is small by chance would too often end the work.
            enough = found.runs >= (MIN_RUNS if ladder.runs == 1 else 2 * MIN_RUNS)
            status[pending & enough & (found.error <= self.error)] = Status.OK
            status[pending & scattered] = _SCATTERED
            hopeless = spent * (found.error / self.error) ** 2 > 4 * budget
            pending &= (status == Status.BUDGET_EXHAUSTED) & ~hopeless
        if len(estimates) * ladder.runs >= MIN_RUNS:
            lag, error = ladder.lag(len(estimates), k)
            if lag > max(4 * error, self.error / 2):
                status[np.isin(status, [Status.OK, Status.BUDGET_EXHAUSTED])] = _SCATTERED
        standing = np.isin(status, [Status.OK, Status.BUDGET_EXHAUSTED])
        status[standing & self._witness.short(ladder, k, levels, result)] = _SCATTERED
        status[standing & self._witness.missed(ladder, k, levels, result)] = _MISSED
        if estimates and np.max(np.asarray(self._first.value)) < np.inf:
            # An infinite T that is too rare for a plain sample to show is most likely an overflow.
            least = log_sum(np.vstack(estimates), axis=0) + math.log(self.error / 4)
            carried = ladder.log_infinite(len(estimates), k) > least
            status[carried & np.isfinite(levels)] = Status.NOT_FINITE
        return result, status, spent

    def _bound(self, ladder: Ladder, rungs: int, confidence: float) -> float:
        """The upper limit at the highest of the first batch's anchors that can be trusted."""
        bound, trusted, failed = 0.0, -1, rungs
        while failed - trusted > 1 and ladder.runs >= MIN_RUNS:
            k = failed - 1 if failed == rungs else (trusted + failed) // 2
            level = np.array(ladder.anchors[k][:1])
            found, status, _ = self._run(ladder, k, level, 0.0)
            if status[0] in (Status.OK, Status.BUDGET_EXHAUSTED):
                seen = self._witness.seen(ladder, k, level)
                limit = np.logaddexp(found.log_p + found.margin(confidence), seen)
                bound, trusted = float(np.fmin(limit[0], bound)), k
            else:
                failed = k
        return bound

    def _pilot_budget(self, ladder: Ladder, left: float) -> float:
        return left if isinstance(ladder, Tilts) and ladder.runs >= MIN_RUNS else left / MIN_RUNS

    def _by_ladders(
        self, levels: Array, confidence: float, methods: set[str]
    ) -> tuple[Summary, Any, Array]:
        """Estimates, statuses and fallback bounds at rising levels."""
        result, bound = Summary.unknown(len(levels)), np.zeros(len(levels))
        status = np.full(len(levels), Status.BUDGET_EXHAUSTED)
        left, tried = np.full(len(levels), self.budget), []
        for number, (kind, runs, patience) in enumerate(self._plans()):
            chosen = np.flatnonzero(
                np.isin(status, _CURES[kind, runs < MIN_RUNS]) if number else left
            )
            if not len(chosen):
                continue
            ladder = self._ladder(kind, runs, patience)
            allowance = self._pilot_budget(ladder, left[chosen].max())
            rungs, stop = ladder.explore(levels[chosen[-1]], -math.inf, allowance)
            rung_of = _rung_of(ladder.anchors[:rungs], levels)
            tried.append((ladder, rung_of))
            result.put(chosen, Summary.unknown(len(chosen)))
            status[chosen] = stop or Status.NOT_MIXING
            for k, group in _groups(rung_of, chosen):
                if k == rungs:
                    if k and stop == Status.NO_EVENTS:
                        seen = self._witness.seen(ladder, k - 1, levels[group]) > -np.inf
                        status[group[seen]] = _MISSED
                    left[group] -= ladder.rung(0, k - 1).spent if k else 0
                    continue
                found, status[group], spent = self._run(ladder, k, levels[group], left[group].min())
                result.put(group, found)
                left[group] -= spent
                if (status[group] == Status.OK).any():
                    methods.add(ladder.method)

        failed = np.flatnonzero(status != Status.OK)
        if tried and len(failed):
            plain = np.sort(self._first.value)
            below = np.searchsorted(plain, levels[failed])
            bound[failed] = binomial_interval(len(plain) - below, len(plain), confidence)[1]
        for ladder, rung_of in tried:
            for k, group in _groups(rung_of, failed[status[failed] != Status.NOT_FINITE]):
                bound[group] = np.minimum(bound[group], self._bound(ladder, k, confidence))
        status[np.isin(status, [_SCATTERED, _MISSED])] = Status.NOT_MIXING
        return result, status, bound

    def tail(self, thresholds: Array, confidence: float = CONFIDENCE) -> Estimate:
        """The tail at thresholds of any shape."""
        cuts = ties.cuts_of(thresholds, self.lattice, self.target.dtype)
        levels, position = np.unique(
            cuts if self.sign > 0 else np.nextafter(-cuts, np.inf), return_inverse=True
        )
        result, bound = Summary.unknown(len(levels)), np.zeros(len(levels))
        status = np.full(len(levels), Status.BUDGET_EXHAUSTED)
        methods: set[str] = set()
        if self.sums and len(levels):
            rungs = self.sums.explore(levels[-1], -math.inf)
            rung_of = _rung_of(self.sums.anchors[:rungs], levels)
            for k, group in _groups(rung_of, np.flatnonzero(rung_of < rungs)):
                found, done = self.sums.answer(k, levels[group], self.error, self.budget)
                result.put(group[done], found, done)
                status[group[done]] = Status.OK
                methods.update([self.sums.method] * bool(done.any()))
            # Past the greatest score only a bound is wanted. Ladders may give a far smaller one.
            deep = rungs and self.sums.anchors[rungs - 1][1] < _SMALL_ENOUGH
            if deep or self.target.width > MAX_WIDTH:
                status[levels > self.sums.greatest] = Status.NO_EVENTS
        if len(rest := np.flatnonzero(status == Status.BUDGET_EXHAUSTED)):
            found, status[rest], bound[rest] = self._by_ladders(levels[rest], confidence, methods)
            result.put(rest, found)
        if self.sums and np.any(status != Status.OK) and rungs:
            furthest = np.array(self.sums.anchors[rungs - 1][:1])
            found, done = self.sums.answer(rungs - 1, furthest, MAX_ERROR, self.budget)
            beyond = (levels >= furthest) & done & (status != Status.NOT_FINITE)
            bound[beyond] = np.minimum(bound, found.log_p + found.margin(confidence))[beyond]
        result.log_p[status == Status.NO_EVENTS] = -np.inf

        ok, margin = status == Status.OK, result.margin(confidence)
        measured = ok | ((status == Status.BUDGET_EXHAUSTED) & (margin < math.inf))
        lower = result.log_p - result.margin(confidence, above=False)
        upper = np.where(measured, result.log_p + margin, bound)
        # Neighbouring levels may come from different rungs, but a tail never rises.
        result.log_p[ok] = np.minimum.accumulate(result.log_p[ok])
        upper = np.where(ok, upper, np.minimum.accumulate(upper))
        method = ", ".join(sorted(methods)) or "sampling"
        return Estimate.of(result.log_p, lower, upper, status, method)[position.reshape(cuts.shape)]

    def guess(self, log_p: Array) -> Array:
        """Thresholds whose tails are roughly exp(log_p), or the furthest that were reached."""
        goal, anchors = float(np.min(log_p)), []
        if self.sums:
            rungs = self.sums.explore(math.inf, goal)
            anchors = self.sums.anchors[:rungs]
        for kind, runs, patience in [] if anchors and anchors[-1][1] <= goal else self._plans():
            if runs < MIN_RUNS:
                continue
            ladder = self._ladder(kind, runs, patience)
            rungs, stop = ladder.explore(math.inf, goal, self._pilot_budget(ladder, self.budget))
            if rungs and not self._witness.diverges(ladder, rungs - 1):
                anchors = ladder.anchors[:rungs]
                if stop != Status.NOT_MIXING:
                    break
        common = np.sort(self.sign * self.draws[np.isfinite(self.draws)])
        shares = (0.0, 0.01, 0.1, 0.25, 0.45) if len(common) else ()
        start = [(common[int(share * len(common))], math.log1p(-share)) for share in shares]
        known = np.array(
            [point for point in start + anchors if np.isfinite(point).all()] or [(0, 0)]
        )
        heights, depths = np.maximum.accumulate(known[:, 0]), np.maximum.accumulate(-known[:, 1])
        return self.sign * np.interp(-log_p, depths, heights)


def _rung_of(anchors: list[tuple[float, float]], levels: Array) -> Any:
    """The first rung that answers each level; the number of rungs where none does."""
    return np.searchsorted(np.maximum.accumulate([level for level, _ in anchors]), levels)


def _groups(rung_of: Any, chosen: Any) -> Iterator[tuple[int, Any]]:
    """The chosen levels by rung, highest first, so that no batch has to climb twice."""
    for k in np.unique(rung_of[chosen])[::-1]:
        yield int(k), chosen[rung_of[chosen] == k]
