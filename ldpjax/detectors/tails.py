"""A weighted sample of one class that is dense in a tail of a changing detector's statistic.

It starts as plain draws. A sample of the event {T ≥ c} estimates the model's law on that event far
better than they do, so it replaces every draw that lies there, and the rest keep their weights.
The whole stays an estimate of the model's law, which does not depend on the detector. So it still
serves after the weights have moved, and it remembers where earlier detectors erred.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp

from ldpjax.detectors.data import Examples, draw
from ldpjax.detectors.rows import check_rows, power_of_two
from ldpjax.detectors.scoring import scores
from ldpjax.models import IID, MeanOf
from ldpjax.models.pytree import Pytree
from ldpjax.results import Side
from ldpjax.sampling.sampler import Sampler
from ldpjax.sampling.samples import decoded
from ldpjax.sampling.spaces import space_of
from ldpjax.sampling.target import Target

_COUNTABLE = 100
"""This many draws in an event give its probability to 10%."""
MARGIN = 1.5
"""A tail is sampled from this many nats short of the level that matters, so as to surround it."""
_REL_ERROR = 0.2
"""A ladder's cost is that of the whole round, and a step needs only a direction."""
_CHOICES = 16
"""The draws kept for each stratum."""
_MOST_CUTS = 200
"""Each gains 3 nats or more, so this many reach 1e-260."""


class Unseen(Exception):
    """A tail that neither counting nor the sampler can show. The message says why."""


def can_tilt(model: Any) -> bool:
    """Whether the sampler can move in this model, or it can only be drawn from."""
    try:
        space_of(model, chains=True)
    except ValueError:
        return False
    return True


class Strata(Pytree):
    """Draws of shape (strata, choices, n, ...). A batch is the n rows of one choice from each."""

    def __init__(self, draws: Any) -> None:
        self.draws = draws

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...]) -> jax.Array:
        strata, choices, _, *row = self.draws.shape
        chosen = jax.random.bits(key, (strata,), jnp.uint32) % choices
        return self.draws[jnp.arange(strata), chosen].reshape(*sample_shape, *row)


class Tail:
    """One class's weighted draws of n rows each, with the furthest into the tail first.

    Attributes:
        values: Each draw's T, negated for the lower side, so that the tail is an upper one.
        log_weights: The log probability that each draw stands for.
    """

    def __init__(
        self, examples: Examples, n: int, side: Side, strata: int, rng: np.random.Generator
    ) -> None:
        self.examples, self.n, self.side, self.strata, self.rng = examples, n, side, strata, rng
        self.sign = 1 if side == "upper" else -1
        plain = power_of_two(max(2**21 // (n * math.prod(examples.shape)), _CHOICES * strata))
        self.plain = min(plain, max(2**16, _CHOICES * strata))
        self.draws: Any = None

    @functools.cached_property
    def _tiltable(self) -> bool:
        return can_tilt(self.examples.model)

    def _key(self) -> jax.Array:
        return jax.random.key(self.rng.integers(2**31))

    def _values(self, detector: Any, draws: Any) -> Any:
        each = scores(detector, draws.reshape(-1, *self.examples.shape))
        return self.sign * np.asarray(each, np.float64).reshape(-1, self.n).mean(axis=1)

    def _hold(self, draws: Any, values: Any, log_weights: Any) -> None:
        order = np.argsort(-values)
        self.draws, self.values, self.log_weights = draws[order], values[order], log_weights[order]

    def _plain(self, detector: Any) -> tuple[Any, Any, Any]:
        rows = np.asarray(draw(self.examples.pool, self._key(), self.plain * self.n))
        check_rows(f"a draw of {self.examples.name}", rows)
        draws = rows.reshape(self.plain, self.n, *self.examples.shape)
        return draws, self._values(detector, draws), np.full(self.plain, -math.log(self.plain))

    def _index(self, log_p: Any) -> Any:
        """The first draw at which the tail exceeds that probability."""
        tails = np.logaddexp.accumulate(self.log_weights)
        return np.minimum(np.searchsorted(tails, log_p, "right"), len(tails) - 1)

    def _log_tail(self, cut: float) -> float:
        return float(logsumexp(np.where(self.values >= cut, self.log_weights, -np.inf)))

    def _is_countable(self, log_p: float) -> bool:
        return log_p >= math.log(_COUNTABLE / self.plain)

    def _resample(self, detector: Any, cut: float) -> float:
        """Replace the draws beyond the cut with fresh ones. Returns their log probability."""
        if not self._tiltable:
            raise Unseen(
                f"{self.examples.name} errs too seldom to count, and the sampler cannot move in "
                "its model. Write that as models.Simulator(fn, noise_shape)"
            )
        target = Target(MeanOf(detector), IID(self.examples.model, self.n))
        sampler = Sampler(self._key(), target, self.side, _REL_ERROR, None, points=4 * self.strata)
        if not (estimate := sampler.tail(np.array(self.sign * cut))).ok:
            raise Unseen(f"the sampler gave {estimate} for {self.examples.name}")
        z, log_weights = sampler.event(self.sign * cut)
        # Padding to a power of two lets the next round use the same compiled code.
        padded = np.resize(z, (power_of_two(len(z)), z.shape[1]))
        draws = np.asarray(decoded(target, padded))[: len(z)].reshape(-1, *self.draws.shape[1:])
        values = self._values(detector, draws)
        kept = self.values < values.min()
        self._hold(
            np.concatenate([draws, self.draws[kept]], dtype=self.draws.dtype, casting="unsafe"),
            np.concatenate([values, self.values[kept]]),
            np.concatenate([log_weights, self.log_weights[kept]]),
        )
        return float(estimate.log_p)

    def _reach(self, detector: Any, log_level: Callable[[], float], goal: float = 0.0) -> None:
        """Make fresh draws dense around a level, which ``log_level()`` reads from the sample.

        If that is −∞, as no draw reaches the value ``goal``, the sampler first shows that one can.
        """
        old = None if self.draws is None else (self.draws, self.log_weights)
        self._hold(*self._plain(detector))
        if self._is_countable(log_level()):
            return
        if old:
            self._hold(old[0], self._values(detector, old[0]), old[1])
        if log_level() == -math.inf:
            self._resample(detector, goal)
        cuts: list[float] = []
        while len(cuts) < _MOST_CUTS:
            # A cut rests on enough draws to be short of the level, so a far one takes several.
            index = max(self._index(log_level() + MARGIN), min(_CHOICES, len(self.values) - 1))
            if (cut := self.values[index]) in cuts:  # T has an atom there.
                return
            cuts.append(cut)
            if 0.5 < self._resample(detector, cut) - log_level() < 2 * MARGIN:
                return
        raise Unseen(f"the tail of {self.examples.name} is too far to reach")

    def quantile(self, detector: Any, log_p: float) -> float:
        """The value beyond which T has at most that probability, from fresh draws."""
        self._reach(detector, lambda: log_p)
        return self.sign * float(self.values[self._index(log_p)])

    def log_tail(self, detector: Any, threshold: float) -> float:
        """The log probability that T is at the threshold or beyond it, from fresh draws."""
        cut = self.sign * threshold
        self._reach(detector, lambda: self._log_tail(cut), cut)
        if (log_p := self._log_tail(cut)) == -math.inf:
            raise Unseen(f"the sampler found no error of {self.examples.name}")
        return min(log_p, 0.0)

    def drift(self, detector: Any, log_p: float) -> float:
        """How far a new detector has reordered the draws around a level, in nats of the tail.

        Beyond ``MARGIN``, much of its tail comes from where the sample is thin. Plain draws are
        dense everywhere, so for them it is 0.
        """
        if self._is_countable(log_p):
            return 0.0
        level, edge = self._index(log_p), self._index(log_p + MARGIN)
        old, new = self.values - self.values.mean(), self._values(detector, self.draws)
        # A shift or a change of scale makes no difference to a test.
        gain = old @ new / max(old @ old, np.finfo(float).tiny)
        nat = gain * (old[level] - old[edge]) / MARGIN
        return float(np.std((new - gain * old)[: edge + 1]) / nat) if nat > 0 else math.inf

    def stratified(self, log_p: float) -> tuple[Strata, Any]:
        """Strata of the tail probability t, and their log weights. Other draws are forgotten.

        Their density is proportional to (p + t)^−3/2: about a third lie beyond the level p, and a
        tenth are more than a hundred times as likely.
        """
        end = 1 - math.exp((log_p - np.logaddexp(0, log_p)) / 2)
        inner = np.log((1 - np.linspace(0, end, self.strata + 1)[1:-1]) ** -2 - 1) + log_p
        low, high = np.append(-np.inf, inner), np.append(inner, 0.0)
        log_widths = high + np.log(-np.expm1(low - high))
        offsets = (np.arange(_CHOICES) + 1 - self.rng.random((self.strata, 1))) / _CHOICES
        chosen = self._index(np.logaddexp(low[:, None], log_widths[:, None] + np.log(offsets)))
        strata = Strata(jnp.asarray(self.draws[chosen]))
        rows, starts = np.unique(chosen, return_index=True)
        shares = np.repeat(log_widths - math.log(_CHOICES), _CHOICES)
        self._hold(self.draws[rows], self.values[rows], np.logaddexp.reduceat(shares, starts))
        return strata, log_widths
