"""The law of any statistic under a model of the data.

Every tail is sampled when it is first asked for. Each n and side has its own key and keeps its
samples, so nearby thresholds are cheap and no answer depends on the questions before it.
"""

from __future__ import annotations

import bisect
import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from ldpjax import checks
from ldpjax.caching import cached
from ldpjax.exact.lattice import Lattice
from ldpjax.exact.points import Points
from ldpjax.models import Model
from ldpjax.models.snapshot import Snapshot
from ldpjax.precision import host_float64
from ldpjax.results import Estimate, Status, Verdict
from ldpjax.sampling.lmgf import sampled_lmgf
from ldpjax.sampling.sampler import Sampler
from ldpjax.sampling.target import Target, TooWide
from ldpjax.sampling.weighted import MAX_ERROR
from ldpjax.sources.base import Source
from ldpjax.sources.draws import single_scores
from ldpjax.theory import Lmgf, saddlepoint

_REFERENCE_N = 64
_KEPT_SAMPLERS = 6


class ModelSource(Source):
    """The law of T under one model. ``sign`` is that of its errors; ``rival`` is the other.

    ``snapshot`` holds the statistic, and the functions from n to the models of H0 and H1.
    """

    rival: ModelSource
    sampled = True
    shortage = Status.NO_THRESHOLD

    def __init__(
        self,
        key: jax.Array,
        snapshot: Snapshot,
        sign: int,
        effort: tuple[float, float | None],
        sizes: tuple[int, ...] | None,
    ) -> None:
        self.key, self.snapshot, self.sign = key, snapshot, sign
        self.effort, self.sizes = effort, sizes
        self.reference = sizes[-1] if sizes else _REFERENCE_N
        self._x64, self._device = jax.config.jax_enable_x64, jax.config.jax_default_device  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_device": None}

    @property
    def model(self) -> Callable[[int], Model]:
        return self.snapshot.functions[1 if self.sign > 0 else 2]

    @contextlib.contextmanager
    def _as_written(self) -> Iterator[None]:
        """Some questions are asked in float64 on the CPU, but a model runs as it was given."""
        with jax.enable_x64(self._x64), jax.default_device(self._device), self.snapshot.unchanged():
            yield

    def _start(self, n: int, purpose: int) -> tuple[jax.Array, Target]:
        key = jax.random.fold_in(self.key, np.uint32(3 * n + purpose))
        return key, Target(self.snapshot.functions[0], self.model(n), n=n)

    @cached(_KEPT_SAMPLERS)
    def _sampler(self, n: int, sign: int) -> Sampler | None:
        key, target = self._start(n, int(sign > 0))
        try:
            return Sampler(key, target, checks.side_of(sign), *self.effort)
        except TooWide:
            return None

    def _ask(self, n: int, sign: int, question: Callable[[Sampler], Any], otherwise: Any) -> Any:
        """Put a question to the sampler, unless draws at this n are too large for one."""
        with self._as_written():
            sampler = self._sampler(n, sign)
            return question(sampler) if sampler else otherwise

    @cached(4096)
    def tail(self, n: int, threshold: float, sign: int, confidence: float) -> Estimate:
        unknown = Estimate.of(math.nan, -math.inf, 0.0, Status.BUDGET_EXHAUSTED, "sampling")
        if math.isnan(threshold):
            return Estimate.of(math.nan, -math.inf, 0.0, Status.NO_THRESHOLD, "")
        return self._ask(n, sign, lambda s: s.steady_tail(threshold, confidence), unknown)

    def log_upper(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        return float(self.tail(n, threshold, sign, confidence).log_upper)

    @cached(4096)
    def guess(self, n: int, log_p: float, sign: int) -> float:
        return float(self._ask(n, sign, lambda s: s.guess(log_p)[0], math.nan))

    @cached(4096)
    def moments(self, n: int) -> tuple[float, float]:
        return self._ask(n, self.sign, Sampler.moments, (math.nan, math.nan))

    @cached(4096)
    def bulk(self, n: int) -> tuple[float, float]:
        return self._ask(n, self.sign, Sampler.bulk, (math.nan, math.nan))

    @cached(4096)
    def lattice(self, n: int) -> Lattice:
        return Lattice(*self._ask(n, self.sign, lambda s: s.lattice[:2], (0.0, 0.0)))

    def _exists(self, n: int) -> bool:
        try:
            self.model(n)
        except ValueError:
            return False
        return True

    @cached(4096)
    def nearest(self, n: int) -> int:
        """A model may refuse some n, as an image refuses too large a target."""
        if self.sizes:
            return n
        with self.snapshot.unchanged():
            if self._exists(n):
                return n
            taken = self.reference if self._exists(self.reference) else 1
            toward = range(n, taken, 1 if taken > n else -1)
            return n + toward.step * bisect.bisect_left(toward, True, key=self._exists)

    @cached(64)
    def _lmgf(self, n: int) -> Lmgf:
        """Tilts from a little behind this mean to a little beyond the rival's."""
        (mean, std), goal, toward = self.moments(n), self.rival.moments(n)[0], self.sign
        reach = max(1.0, toward * (goal - mean) / std) / (n * std) if 0 < std < math.inf else 1.0
        with self._as_written():
            key, target = self._start(n, 2)
            for stretch in (1.3, 4.0, 12.0):
                tilts = toward * reach * np.linspace(-0.3, stretch, 15)
                lmgf = sampled_lmgf(key, target, n, tilts)
                found = lmgf.diagnostics
                if found.status[-1] != Status.OK or toward * (found.mean[-1] - goal) > 0:
                    break
        return lmgf

    def lmgf(self, n: int | None) -> Lmgf:
        return self._lmgf(n or self.reference)

    def limit_mean(self) -> float:
        with host_float64():
            return float(self.lmgf(None).mean)

    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        """Its standard error is that of the LMGF at the saddlepoint."""
        with host_float64():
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

    def histogram(self) -> Points:
        draws = self._ask(self.reference, self.sign, Sampler.sample, np.zeros(0))
        values, counts = np.unique(draws[np.isfinite(draws)], return_counts=True)
        if len(draws) and not len(values):
            raise ValueError(f"the statistic was not finite in any draw at n = {self.reference}")
        return Points(values, counts.astype(np.float64))

    def single_scores(self) -> Any:
        with self._as_written():
            return single_scores(self.key, self.snapshot.functions[0], self.model, self.effort[1])
