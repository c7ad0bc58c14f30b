"""One class of scores as a source of tails, and its simplest kind: independent rows."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri_exp

from ldpjax import checks
from ldpjax.estimation.certified import Certificate
from ldpjax.estimation.points import Lattice, Points, find_lattice
from ldpjax.estimation.summary import Summary
from ldpjax.estimation.tail import Tail, Verdict
from ldpjax.results import Estimate, Side, Status
from ldpjax.theory.convolution import Floats

if TYPE_CHECKING:
    from ldpjax.theory import Lmgf

Range = tuple[float, float]
UNBOUNDED: Range = (-math.inf, math.inf)

_JUMP_DECIDES = math.log(1000.0)

Draws = Callable[[int], Floats]
"""Independent values of T for a given n, made from rows that a prediction has not seen."""


class ScoreSource(abc.ABC):
    """What every source built on scores answers. ``sign`` is +1 for T ≥ γ and −1 for T < γ."""

    summary: Summary
    sizes: tuple[int, ...] | None = None

    @abc.abstractmethod
    def assess(
        self, n: int, threshold: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        """The tail, its limits (the lower one only if asked) and its status."""

    @abc.abstractmethod
    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        """The rate at which the tail falls with n; unchecked and without limits for None."""

    @abc.abstractmethod
    def mean_limit(self, sign: int, confidence: float) -> float:
        """The threshold short of which the tail's upper limit never falls, however large n."""

    @abc.abstractmethod
    def moments(self, n: int) -> tuple[float, float]: ...

    @abc.abstractmethod
    def lmgf(self, n: int | None) -> Lmgf: ...

    @abc.abstractmethod
    def halves(self) -> tuple[ScoreSource, Draws]:
        """A source from half of the rows, and draws from the other half to test it on."""

    def certified(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        """A log upper limit that assumes only independent scores in a known range."""
        raise ValueError("the certified bound needs scores that are independent and averaged")

    def tail(self, n: int, threshold: float, side: Side, confidence: float) -> Estimate:
        sign = checks.side(side)
        found = self.assess(n, threshold, sign, confidence, True)
        if found.status == Status.OK and found.plugin > math.log(0.5):
            # A likely event is in doubt through its complement, whose unseen tail counts too.
            other = self.assess(n, threshold, -sign, confidence, False).upper
            found = found._replace(lower=math.log(-math.expm1(other)) if other < 0 else -math.inf)
        return Estimate.of(*found)

    def log_upper(self, n: int, threshold: float, side: Side, confidence: float) -> float:
        return self.assess(n, threshold, checks.side(side), confidence, False).upper

    def bulk(self, n: int) -> tuple[float, float]:
        """Like ``moments``, but blind to far outliers."""
        return self.moments(n)

    def limit_mean(self) -> float:
        return self.summary.mean

    def guess(self, n: int, log_p: float, side: Side) -> float:
        mean, std = self.bulk(n)
        return mean - checks.side(side) * std * float(ndtri_exp(log_p))

    @functools.cached_property
    def _lattice(self) -> Lattice:
        return find_lattice(self.summary.points.values)

    def lattice(self, n: int) -> tuple[float, float]:
        return float(self.summary.points.values[0]), self._lattice.span / n

    def histogram(self) -> tuple[Floats, Floats]:
        return self.summary.points


def oriented(points: Points, sign: int) -> Points:
    """The points with the tail of interest on top."""
    return points if sign > 0 else points.mirrored()


def block_means(rows: Floats, n: int) -> Floats:
    return rows[: rows.size // n * n].reshape(-1, n).mean(1)


class Independent(ScoreSource):
    """Independent scores, known to lie within ``bounds``."""

    def __init__(self, summary: Summary, bounds: Range = UNBOUNDED) -> None:
        self.summary, self.bounds = summary, bounds
        self._mean, self._std = summary.points.moments()
        self._bulk = summary.points.bulk()
        self.side = functools.cache(self._side)
        self._certificate = functools.cache(self._certify)

    def _side(self, sign: int) -> Tail:
        ceiling = sign * self.bounds[sign > 0]
        return Tail(oriented(self.summary.points, sign), self._lattice, sign < 0, ceiling)

    def _certify(self, sign: int, confidence: float) -> Certificate:
        low, high = sorted(sign * end for end in self.bounds)
        return Certificate(oriented(self.summary.points, sign).thinned(32), low, high, confidence)

    def assess(
        self, n: int, threshold: float, sign: int, confidence: float, lower: bool
    ) -> Verdict:
        found = self.side(sign).assess(n, sign * threshold, confidence, lower=lower)
        quick = self._jump_limit(n, threshold, sign, confidence)
        return found if quick is None else found._replace(upper=quick)

    def log_upper(self, n: int, threshold: float, side: Side, confidence: float) -> float:
        quick = self._jump_limit(n, threshold, checks.side(side), confidence)
        return super().log_upper(n, threshold, side, confidence) if quick is None else quick

    def _jump_limit(self, n: int, threshold: float, sign: int, confidence: float) -> float | None:
        """The upper limit where one unseen score decides it, which needs no convolution."""
        if not self.side(sign).is_open(sign * threshold):
            return None
        seen, jump = self.rough_upper(n, threshold, sign, confidence)
        return float(np.logaddexp(seen, jump)) if seen < jump - _JUMP_DECIDES else None

    def rough_upper(
        self, n: int, threshold: float, sign: int, confidence: float
    ) -> tuple[float, float]:
        return self.side(sign).rough_upper(n, sign * threshold, confidence)

    def certified(self, n: int, threshold: float, sign: int, confidence: float) -> float:
        if not np.isfinite(self.bounds).all():
            raise ValueError("the certified bound needs the scores' range: pass clip=(low, high)")
        return self._certificate(sign, confidence).log_upper(n, sign * threshold)

    def exponent(self, threshold: float, sign: int, confidence: float | None) -> Verdict:
        return self.side(sign).exponent(sign * threshold, confidence)

    def mean_limit(self, sign: int, confidence: float) -> float:
        return sign * self.side(sign).mean_limit(confidence)

    def moments(self, n: int) -> tuple[float, float]:
        return self._mean, self._std / math.sqrt(n)

    def bulk(self, n: int) -> tuple[float, float]:
        mean, std = self._bulk
        return mean, std * self.moments(n)[1] / self._std if std else 0.0

    def terms(self, n: int | None, center: float) -> list[tuple[float, Points]]:
        """φ as a sum of factors times the LMGFs of sums of scores less ``center``."""
        values, counts = self.summary.points
        return [(1.0, Points(values - center, counts))]

    def lmgf(self, n: int | None) -> Lmgf:
        from ldpjax.estimation.lmgfs import point_lmgf

        return point_lmgf(self.summary.points, self._lattice.span)

    def halves(self) -> tuple[ScoreSource, Draws]:
        # The shuffle only undoes any sorting, so a fixed seed keeps reports reproducible.
        fitted, held = np.array_split(np.random.default_rng(0).permutation(self.summary.rows), 2)
        return Independent(Summary().add(fitted), self.bounds), functools.partial(block_means, held)
