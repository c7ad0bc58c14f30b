"""One tail of one statistic, at any number of thresholds, as estimates with intervals."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ldpjax import checks
from ldpjax.exact.convolution import Floats
from ldpjax.exact.lattice import Lattice
from ldpjax.exact.points import Points
from ldpjax.exact.search import invert_tail
from ldpjax.results import CONFIDENCE, Estimate, Side, Status, Verdict, binomial_interval
from ldpjax.sampling import iid, inverse, noise, progress, ties, weighted
from ldpjax.sampling.estimate import METHODS, Found, Survey, estimate, log_part, survey
from ldpjax.sampling.search import can_search
from ldpjax.sampling.target import MAX_WIDTH, Target, check_untraced, check_width
from ldpjax.sampling.weighted import AIM, MAX_ERROR, Goal, Total

_SMALL_VECTORS = 8
"""Sobol points reach the far tails of this many dimensions. Larger observations use them only where
the whole draw has more than ``_SAMPLED_WIDTH`` numbers."""
_SAMPLED_WIDTH = 2**12
_TOO_SMALL = math.log(1e-100)
_KEPT_RUNS = 8
_EFFECTIVE = 400


def check_effort(rel_error: float, budget: float | None) -> None:
    if np.ndim(rel_error) or not 0 < checks.numbers("rel_error", rel_error) < math.inf:
        raise ValueError(f"rel_error must be one positive number; got {rel_error}")
    if budget is not None and (np.ndim(budget) or not checks.numbers("budget", budget) >= 1):
        raise ValueError(f"budget must be a number of evaluations, at least 1; got {budget}")


def goal_of(target: Target, rel_error: float, budget: float | None, effective: int = 0) -> Goal:
    """The settings for one target, still without a cut."""
    check_effort(rel_error, budget)
    budget = min(2e8, max(6e9 / target.width, 1e5)) if budget is None else budget
    numbers = math.nan, min(rel_error, MAX_ERROR), min(budget, 1e30), -math.inf, -math.inf
    return Goal(*np.array([*numbers, max(effective, _EFFECTIVE)], target.dtype))


def _answer(found: Total, confidence: float, method: str) -> Verdict:
    log_p, error, freedom = map(float, found)
    margin = float(stdtrit(freedom, (1 + confidence) / 2)) * error
    return Verdict(min(log_p, 0.0), log_p - margin, log_p + margin, Status.OK, method)


class Sampler:
    """Inside, every tail is an upper one: sign·T ≥ cut. The same question gets the same answer.

    ``points`` asks for at least that many effective draws of the event, and keeps them. A mean of
    IID scores is then sampled too.
    """

    def __init__(
        self,
        key: Any,
        target: Target,
        side: Side,
        rel_error: float,
        budget: float | None,
        points: int = 0,
    ) -> None:
        self.state, self.sign = noise.state_of(key), checks.side(side)
        check_untraced(self.state, target)
        self.target = target = target.signed(self.sign)
        self.goal, self.points = goal_of(target, rel_error, budget, points), points
        self.exact: iid.Convolution | None = None
        if target.is_mean and not points:
            one = target.one_observation()
            check_width(one)
            if one.width <= _SMALL_VECTORS or target.width > _SAMPLED_WIDTH:
                exact = iid.Convolution(self.state, one, target.space.copies[0])
                self.exact = exact if exact.usable else None
        if self.exact is None:
            check_width(target)
        self.run = functools.lru_cache(_KEPT_RUNS)(self._run)
        self._located: list[tuple[float, Found]] = []

    @functools.cached_property
    def _plain(self) -> Survey:
        return survey(self.state, self.target)

    @functools.cached_property
    def draws(self) -> Floats:
        """A plain sample of T."""
        return self.sign * (self.exact.draws if self.exact else self._plain.values)

    def moments(self) -> tuple[float, float]:
        """The mean and standard deviation of T."""
        if self.exact:
            mean, std = self.exact.points.moments()
            return self.sign * mean, std / math.sqrt(self.exact.n)
        draws = self.sample()
        with np.errstate(invalid="ignore"):
            return float(draws.mean()), float(draws.std(ddof=1))

    def sample(self) -> Floats:
        """A plain sample of at least 4,096 values."""
        plain, found = self._plain if not self.exact else None, [self.draws]
        while plain and len(found) * len(self.draws) < 4096:
            plain = survey(plain.state, self.target)
            found.append(self.sign * plain.values)
        return np.concatenate(found, dtype=np.float64)

    @functools.cached_property
    def lattice(self) -> Lattice:
        """The values that T can take."""
        if not self.exact:
            return ties.lattice_of(self.draws, self.target.dtype)
        lattice = self.exact.lattice.of_mean(self.exact.n)
        return lattice._replace(offset=self.sign * lattice.offset)

    def cut(self, threshold: float) -> float:
        if self.exact and self.lattice.span:
            return self.lattice.cut(threshold, self.sign)
        return float(ties.cuts_of(np.float64(threshold), self.draws, self.sign, self.target.dtype))

    def _run(self, cut: float, depth: float = -math.inf) -> Found:
        with progress.shown(self.target) as target, np.errstate(over="ignore"):
            goal = self.goal._replace(cut=target.dtype.type(cut), depth=target.dtype.type(depth))
            run = estimate(target, self._plain, goal)
        return run if self.points else run.without_points()

    def _convolved(self, cut: float, confidence: float) -> Verdict | None:
        exact = self.exact
        if not exact or (found := exact.tail(cut, float(self.goal.error))) is None:
            return None
        one, top = exact.one, exact.points.values[-1]
        if found.log_p == -math.inf:
            # Every score would have to pass the greatest seen. A ladder may give a smaller bound.
            log_top = exact.n * math.log(exact.points.counts[-1])
            if not exact.scalar or (log_top > _TOO_SMALL and self.target.width <= MAX_WIDTH):
                return None
            bound = exact.tail(top - (top - exact.points.moments()[0]) / 8, MAX_ERROR)
            upper = _answer(bound, confidence, "").upper if bound else 0.0
            return Verdict(-math.inf, -math.inf, upper, Status.NO_EVENTS, iid.METHOD)
        # One score beyond the rules' reach could carry the sum alone.
        jump = exact.n * cut - (exact.n - 1) * exact.points.moments()[0]
        if not exact.scalar and jump > top and can_search(one):
            goal = self.goal._replace(cut=np.asarray(jump, one.dtype), error=one.dtype.type(1))
            log_jump = log_part(one, survey(self.state, one), goal)
            if float(log_jump) + math.log(exact.n / found.error) > found.log_p:
                return None
        return _answer(found, confidence, iid.METHOD)

    def _reused(self, aim: float, run: Found, cut: float, confidence: float) -> Verdict | None:
        """The answer at one cut from the run for another, if that run can give it."""
        if cut < aim and not run.whole:
            return None
        found = weighted.tail(
            run.parts + (run.below,) * bool(cut < aim), self.target.dtype.type(cut)
        )
        log_p, error, _ = map(float, found)
        sound = run.status == Status.OK or (run.status == Status.NO_EVENTS and cut < aim)
        near = sound and log_p > float(run.total.log_p) - inverse.WINDOW
        return (
            _answer(found, confidence, _method(run)) if near and error <= self.goal.error else None
        )

    def _sampled(self, cut: float, confidence: float) -> Verdict:
        run = self.run(cut)
        if (status := Status(int(run.status))) == Status.OK:
            return _answer(run.total, confidence, _method(run))
        draws = self._plain.values
        lower, upper = binomial_interval(np.sum(~(draws < cut)), len(draws), confidence)
        bound = float(run.log_upper)
        bound = min(bound, upper) if bound > lower else upper
        return Verdict(float(run.total.log_p), -math.inf, bound, status, "sampling")

    def _counted(self, cut: float, confidence: float) -> Verdict | None:
        """The plain draws' own answer, for an event so common that they reach the error."""
        values = self._plain.values
        events, needed = (
            np.sum(values >= cut),
            max((AIM * self.goal.error) ** -2, self.goal.effective),
        )
        if events < needed or self.points or not np.isfinite(values).all():
            return None
        lower, upper = map(float, binomial_interval(events, len(values), confidence))
        return Verdict(math.log(events / len(values)), lower, upper, Status.OK, "monte carlo")

    def _known(
        self, cut: float, confidence: float, runs: Iterable[tuple[float, Found]]
    ) -> Verdict | None:
        """An answer that needs no run of its own. ``runs`` yields other cuts with their runs."""
        if cut == -math.inf:
            return Verdict(0.0, 0.0, 0.0, Status.OK, "")
        if convolved := self._convolved(cut, confidence):
            return convolved
        if self.target.width > MAX_WIDTH:
            return Verdict(math.nan, -math.inf, 0.0, Status.BUDGET_EXHAUSTED, "sampling")
        reused = (self._reused(aim, run, cut, confidence) for aim, run in runs)
        return self._counted(cut, confidence) or next(filter(None, reused), None)

    def tail(self, thresholds: Floats, confidence: float = CONFIDENCE) -> Estimate:
        """The tail at thresholds of any shape. Neighbours share their samples."""
        cuts, position = np.unique([self.cut(x) for x in thresholds.flat], return_inverse=True)
        # A search's sample serves the cuts above its own, and a ladder's those below.
        step = 1 if len(cuts) < 2 or self.exact or can_search(self.target) else -1
        found = []
        for cut in cuts[::step]:
            if not (known := self._known(cut, confidence, self._located)):
                self._located[:] = [(cut, self.run(cut)), *self._located[:2]]
            found.append(known or self._sampled(cut, confidence))
        found = found[::step]
        log_p, lower, upper, status = np.array([v[:4] for v in found]).reshape(-1, 4).T
        # Neighbours may come from different samples, but a tail never rises.
        ok = status == Status.OK
        log_p[ok] = np.minimum.accumulate(log_p[ok])
        upper = np.where(ok, upper, np.minimum.accumulate(upper))
        names = {name for v in found if not v.status for name in v.method.split(", ") if name}
        method = ", ".join(sorted(names)) or "sampling"
        return Estimate.of(log_p, lower, upper, status, method)[position.reshape(thresholds.shape)]

    def event(self, threshold: float) -> tuple[Any, Floats]:
        """The points of a tail that was answered with ``points``, and their log probabilities."""
        _, log_weights, z = weighted.pooled(self.run(self.cut(threshold)).parts)
        return z[log_weights > -np.inf], log_weights[log_weights > -np.inf].astype(np.float64)

    def steady_tail(self, threshold: float, confidence: float) -> Estimate:
        """The tail at one threshold, whatever was asked before. Runs on a fixed grid serve it."""

        def runs(cut: float) -> Any:
            mean, std = self.bulk()
            if std > 0 and 0 < (deviate := (cut - self.sign * mean) / std) < 1e3:
                # For a normal T the grid has a step of 1.5 nats below the cut, or of 6 above it.
                nats = 1.5 if can_search(self.target) else -6.0
                depth = nats * (deviate**2 / 2 // nats)
                aim = self.sign * mean + std * math.sqrt(2 * depth)
                # A tail that falls much faster may never get there.
                yield aim, self.run(aim, -1.25 * depth - 4)

        cut = self.cut(threshold)
        return Estimate.of(
            *self._known(cut, confidence, runs(cut)) or self._sampled(cut, confidence)
        )

    def bulk(self) -> tuple[float, float]:
        """The mean and standard deviation of T, blind to far outliers."""
        draws = self.draws[np.isfinite(self.draws)].astype(np.float64)
        return Points.of(draws).bulk() if len(draws) else (math.nan, math.nan)

    def guess(self, log_p: float) -> tuple[float, float]:
        """A threshold whose tail is near exp(log_p), or the furthest that was reached.

        Also returns the standard deviation of a normal law whose tail falls as fast there.
        """
        (mean, std), deviate = self.bulk(), math.sqrt(-2 * log_p)
        if self.exact and std > 0:
            start = self.sign * mean + std * deviate
            if math.isfinite(
                cut := invert_tail(self.exact.rough_tail, log_p, start, std, precision=0.02)
            ):
                return self.sign * cut, std
        if self.target.width > MAX_WIDTH:
            return mean + self.sign * std * deviate, std
        with progress.shown(self.target) as target:
            level = np.asarray(log_p, target.dtype)
            aim, run = inverse.locate(target, self._plain, self.goal, level)
        self._located[:] = [(float(aim), run.without_points())]
        near, cut = map(float, inverse.around(run, level))
        if not math.isfinite(cut - near):
            start = self.sign * float(aim) if math.isfinite(aim) else mean
            return start if math.isfinite(start) else 0.0, std if std > 0 else 1.0
        return self.sign * cut, 2 * (cut - near) * deviate or std or abs(cut) or 1.0


def _method(run: Found) -> str:
    return ", ".join(name for name, used in zip(METHODS, run.methods, strict=True) if used)
