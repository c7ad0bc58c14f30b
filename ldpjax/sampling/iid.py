"""A mean of independent scores, by exact convolution of the law of one.

That law is a weighted point set: a randomly shifted quadrature rule for a scalar observation, and
scrambled Sobol points from a widened normal otherwise. Independent rules give the interval, and the
cost does not grow with n. Where the rules could miss what carries the sum, they decline.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

from ldpjax.exact.convolution import Floats, sum_tail, tilt_to
from ldpjax.exact.lattice import Lattice
from ldpjax.exact.points import Points
from ldpjax.sampling import noise, strata, ties
from ldpjax.sampling.spaces import Noise, Pixels
from ldpjax.sampling.target import Target
from ldpjax.sampling.weighted import Total

METHOD = "convolution"
_RULES, _NODES, _MAX_EFFORT = 8, 2048, 4
_REACH = 37.0
"""Of a scalar rule, in standard deviations: 1e-300."""
_MIN_POINTS = 100
_GRID_ERROR = 0.004
"""The relative standard error that the convolution's own grid leaves."""
_MAX_SOBOL = 1024


class _Rule(NamedTuple):
    """Scores in order with their probabilities, and which of them come from its outermost nodes."""

    points: Points
    outermost: Any


@jax.jit
def _observed(one: Target, z: jax.Array) -> tuple[Any, ...]:
    return *strata.observe(one, z), jax.vmap(one.space.excess)(z)


class Convolution:
    """Tails of the mean of n scores, from the target of one.

    Attributes:
        scalar: Whether a rule covers the whole law of an observation.
        usable: Whether the scores are finite and vary, and no switch hides between the nodes.
        lattice: That of one score.
    """

    def __init__(self, state: noise.State, one: Target, n: int) -> None:
        self.one, self.n, self.seed = one, n, np.asarray(state).tolist()
        self.scalar = one.space.size == 1 and isinstance(one.space, Noise | Pixels)
        self.usable, self.lattice = True, Lattice()
        self._rule = functools.cache(self._build)
        scores, log_weights, _, (state, distance) = self._observe(0, 0)
        # A switch that no node flips, though some come as near to it as they are to each other.
        nearest = np.sort(np.nan_to_num(distance), axis=0)[:8].astype(float)
        hidden = (state == state[0]).all(axis=0) & (nearest[0] < 10 * (nearest[-1] - nearest[0]))
        layout = strata.layout_of(one)
        hidden &= np.isin(
            layout.kind, ["hard", "gaps", "equal"][: 2 + isinstance(one.space, Pixels)]
        )
        self.lattice = ties.lattice_of(scores[log_weights > -30], one.dtype)
        self.usable = not hidden.any() and self._rule(0, 0) is not None

    def _nodes(self, rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """Points in standard normal noise, and their log weights."""
        size = self.one.space.size
        if self.scalar:
            v = ((np.arange(count) + rng.random()) * 2 / count - 1) * math.asinh(_REACH)
            return np.sinh(v)[:, None], np.log(np.cosh(v)) - np.sinh(v) ** 2 / 2
        from scipy.stats import qmc

        # The scale at which the weights' mean square is e, in any dimension.
        ratio = math.exp(2 / size)
        scale = math.sqrt(ratio + math.sqrt(ratio**2 - ratio))
        if size > _MAX_SOBOL:
            z = rng.standard_normal((count, size))
        else:
            z = special.ndtri(qmc.Sobol(size, rng=rng).random(count) + 2.0**-31)
        return scale * z, (1 - scale**2) / 2 * (z**2).sum(axis=1)

    def _observe(self, number: int, effort: int) -> tuple[Floats, Floats, Floats, Any]:
        """A rule's scores, log weights and radii, and the switches at its last nodes."""
        space, rng = self.one.space, np.random.default_rng([*self.seed, number, effort])
        z, log_weights = self._nodes(rng, _NODES * 4**effort)
        radii = np.linalg.norm(z, axis=1)
        if isinstance(space, Pixels):
            logits = np.broadcast_to(space.log_odds, space.copies + space.shape).ravel()
            z = special.log_ndtr(z) - special.log_ndtr(-z) > -logits
            if self.scalar:
                z = np.arange(len(z), dtype=float)[:, None] % 2
                log_weights, radii = (
                    -np.logaddexp(0, (1 - 2 * z[:, 0]) * float(logits[0])),
                    0 * radii,
                )
        parts = [
            _observed(self.one, part)
            for part in z.astype(space.dtype).reshape(-1, _NODES, space.size)
        ]
        scores, excess = (np.concatenate([p[i] for p in parts], dtype=float) for i in (0, 2))
        log_weights = log_weights + excess
        return (
            scores,
            log_weights - special.logsumexp(log_weights),
            radii,
            jax.device_get(parts[-1][1]),
        )

    def _build(self, number: int, effort: int) -> _Rule | None:
        scores, log_weights, radii, _ = self._observe(number, effort)
        # A score may overflow where nothing that can be estimated would feel it.
        kept = (log_weights > -700) & (np.isfinite(scores) | (log_weights > -200))
        scores, weights, radii = scores[kept], np.exp(log_weights[kept]), radii[kept]
        if not (np.isfinite(scores).all() and np.ptp(scores) > 0):
            return None
        if span := self.lattice.span:
            snapped = self.lattice.offset + span * np.rint((scores - self.lattice.offset) / span)
            scores = np.where(np.abs(snapped - scores) <= self.lattice.error, snapped, scores)
        values, index = np.unique(scores, return_inverse=True)
        mass: Any = np.bincount(index, weights)
        # For vectors, the share that the few nodes with the highest scores carry is checked too.
        edge = radii > (radii.max() - 1 if radii.any() else 0) if self.scalar else False
        edge |= (scores > np.sort(scores)[-_MIN_POINTS]) & (not self.scalar)
        return _Rule(Points(values, mass), np.bincount(index, weights * edge) / mass)

    @property
    def points(self) -> Points:
        return self._rule(0, 0 if self.scalar else 2).points  # type: ignore[union-attr]

    @functools.cached_property
    def draws(self) -> Floats:
        """Draws of the mean. Past 128 scores they only have its location and spread."""
        count, rng = min(self.n, 128), np.random.default_rng(self.seed)
        means = rng.choice(self.points.values, (4096, count), p=self.points.counts).mean(axis=1)
        center = self.points.counts @ self.points.values
        return means if count == self.n else center + (means - center) * math.sqrt(count / self.n)

    def _log_tail(self, rule: _Rule | None, cut: float) -> float:
        if rule is None:
            return math.nan
        values, mass = rule.points
        found = sum_tail(values, mass, self.n, cut * self.n, self.lattice.span)
        if found is None or found.log_p == -math.inf:
            return math.nan if found is None else -math.inf
        # Chernoff's bound shows where the convolution has run out of exponent.
        tilted = tilt_to(values, mass, cut)
        if found.log_p > self.n * (tilted.log_mgf - tilted.tilt * cut) + _GRID_ERROR:
            return math.nan
        carried = mass * found.influence
        outer = carried @ rule.outermost / carried.sum()
        return found.log_p if outer < (1e-3 if self.scalar else 0.1) else math.nan

    def rough_tail(self, cut: float) -> float:
        """The log tail by one rule, unchecked."""
        found = sum_tail(*self.points, self.n, cut * self.n, self.lattice.span, smooth=True)
        return found.log_p if found else math.nan

    def tail(self, cut: float, error: float) -> Total | None:
        """P(mean ≥ cut), which is −∞ if no rule reaches it; None if the rules cannot tell."""
        for effort in range(_MAX_EFFORT + 1):
            if _NODES * 4**effort * self.one.width > 2**26:
                break
            logs = np.array([self._log_tail(self._rule(i, effort), cut) for i in range(_RULES)])
            if np.all(logs == -math.inf):
                return Total(-math.inf, math.inf, math.inf)
            if np.isfinite(logs).all():
                own = logs.var(ddof=1) / _RULES
                variance = own + _GRID_ERROR**2
                # Averaging logs leaves a bias of 4·variance, which this keeps inside the interval.
                if variance <= min(error, 0.05) ** 2 + _GRID_ERROR**2:
                    freedom = (_RULES - 1) * (variance / max(own, 1e-9)) ** 2
                    return Total(min(logs.mean(), 0.0), math.sqrt(variance), freedom)
        return None
