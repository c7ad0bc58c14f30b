"""The best fixed test, sequential test and alarm among an analysis's trials."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ldpjax import checks
from ldpjax.analysis.readings import ERRING_TOGETHER
from ldpjax.analysis.search import RequiredN, central_threshold
from ldpjax.analysis.trials import Trial, Trials
from ldpjax.results import CONFIDENCE, Status
from ldpjax.rules import limits, steps
from ldpjax.rules.deployed import Alarm, Rule, WindowAlarm
from ldpjax.rules.moving import window_means

_FINAL_SHARE = 0.1
"""The share of each target that a sequential test spends on deciding at its last observation. It
adds 0.1 nat to each limit, and leaves the largest n about a fifth above the fixed test's."""

MOST_STEPS = 100_000
"""The largest n of a sequential test, whose errors are computed one observation at a time."""

_BATCHES = 10
"""A counted delay takes its interval from the means of this many stretches of the series."""


class Design(NamedTuple):
    """A rule, and the trial that it came from; None if it is withheld."""

    rule: Rule
    trial: Trial | None = None


def _shared(trial: Trial) -> dict[str, Any]:
    return {"score_map": trial.score_map, "method": trial.method, "judged_range": trial.score_range}


def _required(trial: Trial, alpha: float, beta: float) -> RequiredN:
    """The trial's n, with a threshold midway between those that hold each error."""
    a = trial.judged
    if (found := a.required_n(alpha, beta)).status:
        return found
    n, logs = int(found.n), (math.log(alpha), math.log(beta))
    at = central_threshold(a.h0, a.h1, n, a.sign * found.threshold, *logs)
    for (_, _, source, sign), log_p in zip(trial.whole.hypotheses, logs, strict=True):
        if source.refutes(n, at, sign, log_p):
            return RequiredN(math.nan, math.nan, Status.CONTRADICTED)
    return RequiredN(n, a.sign * at, Status.OK)


def _holds(trial: Trial, n: int, alpha: float, beta: float) -> bool:
    """Whether n observations are enough, which is much cheaper than finding the fewest."""
    a = trial.judged
    at = a.sign * a.threshold(n, alpha)
    return not math.isnan(at) and a.h1.log_upper(n, at, -1, CONFIDENCE) <= math.log(beta)


def _too_long(trials: Trials, trial: Trial, alpha: float, beta: float) -> bool:
    """Whether independent rows need more than ``practical_n``, which spares a long search."""
    longest = trials.raw.whole.practical_n
    known = set(trials.readings) == {"independent"} and longest <= checks.MAX_N
    return known and not _holds(trial, int(longest), alpha, beta)


def _fixed(trial: Trial, n: int, threshold: float, alpha: float, beta: float) -> Rule:
    return Rule(
        n=n,
        threshold=float(threshold),
        alpha=alpha,
        beta=beta,
        false_alarm=trial.judged.false_alarm(n, threshold),
        miss=trial.judged.miss(n, threshold),
        mean_n0=float(n),
        mean_n1=float(n),
        mean_n0_interval=(n, n),
        mean_n1_interval=(n, n),
        **_shared(trial),
    )


def fixed(trials: Trials, alpha: float, beta: float, most: int | None = None) -> Design:
    """The fewest observations, up to ``most``. In a tie, the simplest map wins."""
    best, status = None, Status.NOT_SEPARATED
    for trial in itertools.chain([trials.raw], trials.bounded()):
        if most and not _holds(trial, most, alpha, beta):
            continue
        if trial is not trials.raw and trial.score_map == trials.raw.score_map:
            continue
        if not most and trial is not trials.raw and _too_long(trials, trial, alpha, beta):
            status = status if status == Status.NOT_SEPARATED else Status.TOO_FEW_SAMPLES
            continue
        n, at, why = _required(trial, alpha, beta)
        if why:
            status = why if trial.method != "learned" else status
            if trial is trials.raw and ERRING_TOGETHER & set(trials.readings):
                break
        elif most is None or n <= most:
            best, most = (trial, int(n), at), int(n) - 1
            if n == 1:
                break
    if best is None:
        return Design(Rule.withheld(alpha, beta, status))
    return Design(_fixed(*best, alpha, beta), best[0])


class _Walk(NamedTuple):
    """A trial in whole steps, its groups' scores under each hypothesis, and Wald's limits."""

    trial: Trial
    groups: list[steps.Groups]
    wald: tuple[float, float]

    def under(self, k: int, sign: int) -> limits.Walks:
        return steps.walks(self.groups[k], self.trial.score_map.bounds, sign)


def _groups(trial: Trial) -> Any:
    return [h.source.independent_groups() for h in trial.judged.hypotheses]


def _walks(trials: Trials, nats: tuple[float, float]) -> Iterator[_Walk | Status]:
    """Each bounded map as a walk, or why it gives none."""
    if set(trials.readings) != {"independent"}:
        yield Status.DEPENDENT_STEPS
        return
    for trial in trials.bounded():
        h0, h1 = _groups(trial)
        plan = steps.plan(h0, h1, trial.score_map.bounds, nats)
        if isinstance(plan, Status):
            yield plan
        else:
            stepped = trial.in_whole_steps(plan.offset, plan.scale)
            yield _Walk(stepped, _groups(stepped), plan.limits)


def _truncated(walk: _Walk, lower: int, upper: int, alpha: float, beta: float) -> Design:
    """The test with those limits, which ends where a fixed test holds the rest of each target."""
    n, at, status = _required(walk.trial, _FINAL_SHARE * alpha, _FINAL_SHARE * beta)
    if status or n > MOST_STEPS:
        return Design(Rule.withheld(alpha, beta, status or Status.TOO_MANY_STEPS))
    # Sums are whole, so a threshold halfway between two of them is clear of ties.
    final = math.ceil(n * at) - 0.5
    figures: dict[str, Any] = {}
    for k, (_, error, source, sign) in enumerate(walk.trial.judged.hypotheses):
        low, high = sorted((sign * lower, sign * upper))
        last = source.tail(int(n), at, sign, CONFIDENCE)
        found, lengths = limits.truncated(
            walk.under(k, sign), low, high, int(n), sign * final, last
        )
        mean, *interval = lengths.tolist()
        figures |= {error: found, f"mean_n{k}": mean, f"mean_n{k}_interval": tuple(interval)}
    rule = Rule(
        n=int(n),
        threshold=final / n,
        lower=lower,
        upper=upper,
        alpha=alpha,
        beta=beta,
        **figures,
        **_shared(walk.trial),
    )
    return Design(rule, walk.trial)


def sequential(trials: Trials, alpha: float, beta: float) -> Design:
    """The least sum of the two mean lengths."""
    logs = [math.log((1 - _FINAL_SHARE) * level) for level in (alpha, beta)]
    found, status = [], Status.NOT_SEPARATED
    for walk in _walks(trials, (-logs[0], -logs[1])):
        if isinstance(walk, Status):
            status = walk
        elif ends := limits.exit_limits(walk.under(0, 1), walk.under(1, -1), logs, walk.wald):
            found.append(
                (sum(limits.mean_length(walk.under(k, 1), *ends) for k in (0, 1)), walk, ends)
            )
    for _, walk, ends in sorted(found, key=lambda item: item[0]):
        design = _truncated(walk, *ends, alpha, beta)
        if not (status := design.rule.status):
            # A fixed test can be the shorter where a very few observations are enough.
            most = int((design.rule.mean_n0 + design.rule.mean_n1) / 2)
            short = fixed(trials, alpha, beta, most)
            return design if short.rule.status else short
    return Design(Rule.withheld(alpha, beta, status))


def _counted_delay(trial: Trial, rule: Rule) -> NDArray[np.float64] | None:
    """The mean wait for a passing window along H1's rows, then its lower and upper limit.

    The rows are taken as a ring, so that every start has a wait. None if they are too few.
    """
    steps = trial.score_map(trial.judged_h1_rows)
    means = window_means(np.append(steps, steps[: rule.n - 1])[None], rule.n)[0]
    passing = np.flatnonzero(means >= trial.score_map.sign * rule.threshold)
    if not passing.size:
        return None
    starts = np.arange(means.size)
    following = np.append(passing, passing[0] + means.size)[np.searchsorted(passing, starts)]
    waits = following - starts
    if steps.size < _BATCHES * (rule.n + (mean := waits.mean())):
        return None
    # Waits beyond the first window are positive and skewed, so the interval is for their log.
    batches = [batch.mean() for batch in np.array_split(waits, _BATCHES)]
    log_error = np.std(batches, ddof=1) / math.sqrt(_BATCHES) / mean if mean else 0.0
    reach = stdtrit(_BATCHES - 1, (1 + CONFIDENCE) / 2) * log_error
    return np.asarray(rule.n + mean * np.exp([0, -reach, reach]))


def _window_alarm(trials: Trials, run_length: float) -> Alarm:
    """A fixed test of a stationary series, repeated on the last n scores after every score.

    If a window errs with probability p, one of the first k does with at most kp, however they
    depend on each other. The mean run length is then at least the sum of 1 − kp over k < 1/p, which
    is over 1/(2p). The window is the shortest that passes at least half of the time under H1.
    """
    rule, trial = fixed(trials, 1 / (2 * run_length), 0.5)
    if trial is None:
        return Alarm(status=rule.status)
    if (counted := _counted_delay(trial, rule)) is None:
        return Alarm(status=Status.TOO_FEW_SAMPLES)
    delay, shortest, longest = counted.tolist()
    # A first window that misses costs a score or more, even if no miss was counted.
    longest = max(longest, rule.n + math.exp(rule.miss.log_upper))
    return WindowAlarm(
        n=rule.n,
        threshold=rule.threshold,
        run_length=run_length,
        delay=delay,
        delay_interval=(shortest, longest),
        extrapolated=bool(rule.false_alarm.extrapolated),
        **_shared(trial),
    )


def alarm(trials: Trials, run_length: float) -> Alarm:
    """The CUSUM of the shortest mean delay; or for a series, an alarm on a moving mean."""
    grouped = any(h.source.groups for h in trials.raw.whole.hypotheses)
    if set(trials.readings) == {"series"} and not grouped:
        return _window_alarm(trials, run_length)
    log_length, found, status = math.log(run_length), [], Status.NOT_SEPARATED
    for walk in _walks(trials, (log_length, 0.0)):
        if isinstance(walk, Status):
            status = walk
        elif held := limits.cusum_threshold(walk.under(0, 1), log_length, walk.wald[1]):
            found.append((limits.delay(walk.under(1, 1), held[0]), walk, *held))
    if not found:
        return Alarm(status=status)
    delay, walk, threshold, log_limit = min(found, key=lambda item: item[0])
    short, long = (limits.delay(walk.under(1, 1), threshold, way) for way in (-1, 1))
    return Alarm(
        threshold=threshold,
        run_length=max(math.exp(log_limit), run_length),
        delay=delay,
        delay_interval=(min(short, delay), max(long, delay)),
        **_shared(walk.trial),
    )
