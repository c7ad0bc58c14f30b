"""The questions whose answer is something to deploy: a test, or an alarm."""

from __future__ import annotations

import dataclasses
import functools
from typing import TypeVar

from ldpjax import checks
from ldpjax.analysis import design
from ldpjax.analysis.readings import PlainRows
from ldpjax.analysis.trials import Trials
from ldpjax.analysis.two_class import TwoClass
from ldpjax.caching import cached
from ldpjax.results import Status
from ldpjax.rules.deployed import Alarm, Rule
from ldpjax.rules.score_map import ScoreMap

_Designed = TypeVar("_Designed", Rule, Alarm)


class Designer(TwoClass):
    """Rules on the scores behind T. Without ``h1``, they are refused."""

    @functools.cached_property
    def _trials(self) -> Trials | Status:
        """The candidate score maps. For a model, they are judged on a sample of its scores."""
        drawn = [source.single_scores() for source in (self.h0, self.h1)]
        if Status.NOT_A_MEAN in drawn:
            return Status.NOT_A_MEAN
        classes = [(PlainRows(x), "independent") for x in drawn if not isinstance(x, Status)]
        if len(classes) < 2 or self.sizes:
            return Trials(self, ScoreMap())
        return Trials(self, ScoreMap(), classes, ["independent"] * 2)

    def _trials_for(self, any_n: bool) -> Trials | Status:
        sizes = self.h1.sizes
        if any_n and sizes and not isinstance(self._trials, Status):
            raise ValueError(f"a running sum can stop at any n, and only {list(sizes)} are allowed")
        return self._trials

    def _noted(self, found: _Designed) -> _Designed:
        return dataclasses.replace(found, assumptions=self.notes)

    def rule(self, alpha: float, beta: float, sequential: bool = False) -> Rule:
        """The best test found that holds both errors. ``status`` says why there is none.

        It adds up the raw scores, clipped ones, or a learned estimate of their log-likelihood
        ratio, whichever needs the fewest observations under this analysis's reading of the rows.
        A test longer than ``practical_n`` is withheld.

        Args:
            alpha: The false-alarm probability to stay under.
            beta: The miss probability to stay under.
            sequential: Stop as soon as the evidence suffices. It needs observations that are
                independent, within their group if they have one. Where a fixed test takes fewer on
                average, that is the answer.

        Example:
            >>> import numpy as np, ldpjax as ldp
            >>> rng = np.random.default_rng(0)
            >>> a = ldp.analyze(rng.normal(0, 1, 50_000), rng.normal(1, 1, 50_000))
            >>> rule = a.rule(1e-6, 1e-6, sequential=True)
            >>> rule.mean_n1 < 33, int(rule.decide(rng.normal(1, 1, rule.n)).decision)
            (True, 1)
        """
        levels = checks.level("alpha", alpha), checks.level("beta", beta)
        if sequential and min(levels) < (least := 1 / checks.MAX_RUN_LENGTH):
            raise ValueError(f"a sequential rule needs alpha and beta of at least {least:g}")
        return self._noted(self.designed(*levels, bool(sequential)).rule)

    @cached(16)
    def designed(self, alpha: float, beta: float, sequential: bool) -> design.Design:
        """The rule, with the trial that it came from."""
        if isinstance(trials := self._trials_for(sequential), Status):
            return design.Design(Rule.withheld(alpha, beta, trials))
        found = (design.sequential if sequential else design.fixed)(trials, alpha, beta)
        if found.rule.n > self.practical_n:
            return design.Design(Rule.withheld(alpha, beta, Status.TOO_FEW_SAMPLES))
        return found

    def alarm(self, run_length: float) -> Alarm:
        """The quickest alarm found whose mean time to a false alarm is at least this.

        For independent observations it is a CUSUM, which with groups holds for each group of H0.
        For a declared series it watches the mean of the last n scores. ``status`` says why there
        is none.

        Example:
            >>> import numpy as np, ldpjax as ldp
            >>> rng = np.random.default_rng(0)
            >>> alarm = ldp.analyze(rng.normal(0, 1, 50_000), rng.normal(1, 1, 50_000)).alarm(1e9)
            >>> 500 <= int(alarm.first(rng.normal(np.arange(1000) >= 500, 1))) < 600
            True
        """
        length = checks.run_length(run_length)
        return self._noted(self._alarm(length))

    @cached(16)
    def _alarm(self, run_length: float) -> Alarm:
        if isinstance(trials := self._trials_for(True), Status):
            return Alarm(status=trials)
        found = design.alarm(trials, run_length)
        return Alarm(status=Status.TOO_FEW_SAMPLES) if found.delay > self.practical_n else found
