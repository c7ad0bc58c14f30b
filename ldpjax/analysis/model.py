"""The analysis of any statistic, from models of the data under both hypotheses.

Every tail is sampled when it is first asked for. Each n and side has its own key and keeps its
ladders, so nearby thresholds are cheap and no answer depends on the questions before it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ldpjax import checks
from ldpjax.analysis.core import Analysis
from ldpjax.estimation.points import Points
from ldpjax.estimation.tail import Verdict
from ldpjax.models import MeanOf, Model, pure
from ldpjax.results import Estimate, Side, Status
from ldpjax.sampling.lmgf import sampled_lmgf
from ldpjax.sampling.noise import Seed, seed_of
from ldpjax.sampling.runs import MAX_ERROR
from ldpjax.sampling.sampler import Sampler, check_effort
from ldpjax.sampling.target import Statistic, Target, TooWide
from ldpjax.theory import Lmgf, saddlepoint

_REFERENCE_N = 64
_KEPT_SAMPLERS = 6


class ModelSource:
    """The law of T under one model. ``side`` is that of its errors; ``rival`` is the other."""

    rival: ModelSource

    def __init__(
        self,
        seed: Seed,
        statistic: Statistic,
        model: Callable[[int], Model],
        side: Side,
        effort: tuple[float, float | None],
        sizes: tuple[int, ...] | None,
    ) -> None:
        self.seed, self.statistic, self.model, self.side = seed, statistic, model, side
        self.effort, self.sizes = effort, sizes
        self.reference = sizes[-1] if sizes else _REFERENCE_N
        # An Analysis asks some questions in float64, but a model runs as it was written to.
        self._precision = functools.partial(jax.enable_x64, jax.config.read("jax_enable_x64"))
        self._sampler = functools.lru_cache(_KEPT_SAMPLERS)(self._new_sampler)
        self._tail = functools.lru_cache(4096)(self._new_tail)
        self._guess = functools.lru_cache(4096)(self._new_guess)
        self._lattice = functools.cache(self._new_lattice)
        self._moments = functools.cache(self._new_moments)
        self._bulk = functools.cache(self._new_bulk)
        self._lmgf = functools.cache(self._new_lmgf)

    def _start(self, n: int, purpose: int) -> tuple[Seed, Target]:
        return (*self.seed, n, purpose), Target(self.statistic, self.model(n), n=n)

    def _new_sampler(self, n: int, side: Side) -> Sampler | None:
        seed, target = self._start(n, int(side == "upper"))
        try:
            return Sampler(seed, target, side, *self.effort)
        except TooWide:
            return None

    def _ask(self, n: int, side: Side, question: Callable[[Sampler], Any], otherwise: Any) -> Any:
        """Put a question to the sampler, unless draws at this n are too large for one."""
        with self._precision():
            sampler = self._sampler(n, side)
            return question(sampler) if sampler else otherwise

    def _new_tail(self, n: int, threshold: float, side: Side, confidence: float) -> Estimate:
        unknown = Estimate.of(math.nan, -math.inf, 0.0, Status.BUDGET_EXHAUSTED, "sampling")
        if math.isnan(threshold):
            return Estimate.of(math.nan, -math.inf, 0.0, Status.NO_THRESHOLD, "")
        return self._ask(n, side, lambda s: s.tail(np.array(threshold), confidence), unknown)

    def tail(self, n: int, threshold: float, side: Side, confidence: float) -> Estimate:
        return self._tail(n, threshold, side, confidence)

    def log_upper(self, n: int, threshold: float, side: Side, confidence: float) -> float:
        return float(self.tail(n, threshold, side, confidence).log_upper)

    def _new_guess(self, n: int, log_p: float, side: Side) -> float:
        return float(self._ask(n, side, lambda s: s.guess(np.array(log_p)), math.nan))

    def guess(self, n: int, log_p: float, side: Side) -> float:
        return self._guess(n, log_p, side)

    def _new_moments(self, n: int) -> tuple[float, float]:
        return self._ask(n, self.side, Sampler.moments, (math.nan, math.nan))

    def moments(self, n: int) -> tuple[float, float]:
        return self._moments(n)

    def bulk(self, n: int) -> tuple[float, float]:
        return self._bulk(n)

    def _new_bulk(self, n: int) -> tuple[float, float]:
        draws = self._ask(n, self.side, lambda s: s.draws, np.zeros(0))
        draws = draws[np.isfinite(draws)]
        return Points.of(draws).bulk() if len(draws) else (math.nan, math.nan)

    def _new_lattice(self, n: int) -> tuple[float, float]:
        return self._ask(n, self.side, lambda s: s.lattice[:2], (0.0, 0.0))

    def lattice(self, n: int) -> tuple[float, float]:
        return self._lattice(n)

    def _new_lmgf(self, n: int) -> Lmgf:
        """Tilts from a little behind this mean to a little beyond the rival's."""
        (mean, std), goal = self.moments(n), self.rival.moments(n)[0]
        toward = checks.side(self.side)
        reach = max(1.0, toward * (goal - mean) / std) / (n * std) if 0 < std < math.inf else 1.0
        with self._precision():
            seed, target = self._start(n, 2)
            for stretch in (1.3, 4.0, 12.0):
                tilts = toward * reach * np.linspace(-0.3, stretch, 15)
                lmgf = sampled_lmgf(seed, target, n, tilts)
                found = lmgf.diagnostics
                if found.status[-1] != Status.OK or toward * (found.mean[-1] - goal) > 0:
                    break
        return lmgf

    def lmgf(self, n: int | None) -> Lmgf:
        return self._lmgf(n or self.reference)

    def limit_mean(self) -> float:
        with jax.enable_x64(True):
            return float(self.lmgf(None).mean)

    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        """Its standard error is that of the LMGF at the saddlepoint."""
        with jax.enable_x64(True):
            lmgf = self.lmgf(None)
            tilt, rate, _, code = map(float, saddlepoint(lmgf, threshold))
        if math.isnan(rate):
            return Verdict(rate, math.nan, math.nan, Status(int(code)))
        tilt, rate = (0.0, 0.0) if sign * tilt <= 0 else (tilt, rate)
        known = np.isfinite(lmgf.stderr)
        tilts, errors = (np.append(x[known], 0) for x in (lmgf.diagnostics.tilts, lmgf.stderr))
        error = float(np.interp(tilt, np.sort(tilts), errors[np.argsort(tilts)]))
        hidden = confidence is not None and error > MAX_ERROR * rate
        status = Status.NOT_SEPARATED if hidden else Status.OK
        return Verdict(rate, rate - 2 * error, rate + 2 * error, status)

    def certified(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        raise ValueError("the certified bound is for clipped scores, not for models")

    def histogram(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        draws = self._ask(self.reference, self.side, Sampler.sample, np.zeros(0))
        values, counts = np.unique(draws[np.isfinite(draws)], return_counts=True)
        if len(draws) and not len(values):
            raise ValueError(f"the statistic was not finite in any draw at n = {self.reference}")
        return values, counts.astype(np.float64)


class ModelAnalysis(Analysis):
    """An Analysis whose models may refuse some n, as an image refuses too large a target."""

    h0: ModelSource
    h1: ModelSource
    _ROUND_SIZES = 4  # Each may cost a compilation.

    def _exists(self, n: int) -> bool:
        try:
            for source in (self.h0, self.h1):
                source.model(n)
        except ValueError:
            return False
        return True

    def nearest(self, n: int) -> int:
        if self.sizes or self._exists(n):
            return n
        taken = self.h0.reference if self._exists(self.h0.reference) else 1
        while abs(n - taken) > 1:
            middle = (n + taken) // 2
            taken, n = (middle, n) if self._exists(middle) else (taken, middle)
        return taken


def analyze_model(
    key: jax.Array,
    statistic: Statistic,
    model0: Callable[[int], Model],
    model1: Callable[[int], Model],
    *,
    rel_error: float = 0.1,
    budget: float | None = None,
    sizes: Sequence[int] | None = None,
) -> Analysis:
    """The errors of any statistic, by tilted sampling from a model of each hypothesis.

    Intervals cover the sampling error, and take the models as true. Histograms, ``lmgf0``,
    ``lmgf1`` and exponents are those at n = 64, or at the largest of ``sizes``. The functions are
    called again for each new n, so what they read must not change while the result is in use.

    Args:
        key: A random key.
        statistic: ``statistic(x, n)`` is T for one draw x, with larger values pointing to H1. Pass
            a ``MeanOf`` itself to take the shortcut for ``IID`` models.
        model0: ``model0(n)`` is the model of all n observations under H0.
        model1: The same under H1.
        rel_error: The relative standard error of each probability.
        budget: As for :func:`tilted_tail`.
        sizes: The only values of n that make sense, if not all do.

    Example:
        >>> import jax, ldpjax as ldp
        >>> from ldpjax.models import IID, Normal
        >>> h0, h1 = (lambda n: IID(Normal(0, 1), n)), (lambda n: IID(Normal(1, 1), n))
        >>> a = ldp.analyze_model(jax.random.key(0), ldp.MeanOf(lambda x: x), h0, h1)
        >>> round(float(a.threshold(100, 1e-9)), 1)
        0.6
    """
    check_effort(rel_error, budget)
    for name, model in (("model0", model0), ("model1", model1)):
        if not callable(model) or hasattr(model, "sample"):
            raise ValueError(
                f"{name} must be a function from n to a model, such as lambda n: IID(model, n)"
            )
    frozen = pure(statistic)
    statistic = frozen if isinstance(statistic, MeanOf) else statistic
    allowed = None if sizes is None else tuple(np.unique(checks.observations(sizes)).tolist())
    if allowed == ():
        raise ValueError("sizes must not be empty")
    seed = seed_of(key)
    h0 = ModelSource((*seed, 0), statistic, model0, "upper", (rel_error, budget), allowed)
    h1 = ModelSource((*seed, 1), statistic, model1, "lower", (rel_error, budget), allowed)
    h0.rival, h1.rival = h1, h0
    notes = [
        "The models are taken as true: intervals cover the sampling error alone.",
        f"Each probability is sampled to a relative standard error of {rel_error:g}.",
        f"Moments, histograms and exponents describe T at n = {h0.reference}.",
    ]
    return ModelAnalysis(h0, h1, notes=notes)
