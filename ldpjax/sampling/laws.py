"""The laws through which particles climb, ∝ f(z) · g(z), and the choice of each from the last.

Tilts, g = exp(θT), are the law (51) of Braca et al. They need about 2√(−2 log p) rungs, and a
gradient to move in. Levels, g = 1(T ≥ floor), are multilevel splitting. They need 1.4·(−log p)
rungs and assume nothing.

Where T has a nearly exponential tail, as a CNN's logit has in clutter, its tilted law is many times
wider than a move. A few particles far above the rest then hold most of the weight. So log g may
bend down, as in umbrella sampling. It stays level past its peak, which bounds 1/g on the event.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ldpjax.sampling.staging import namespace
from ldpjax.sampling.weighted import finite

_OVERLAP = 0.7
"""The effective share of the particles that a tilt keeps. That is a step of 0.6 deviations."""
_GROWTH = 0.2
"""By how much one step may raise the variance of T before the tilt is bent."""
_PEAK = 2.5
"""A bent tilt peaks at least this many of its own widths above its centre."""


class Particles(NamedTuple):
    """Points, and what a law needs to know of them.

    Attributes:
        z, value, gradient: The points, T, and its gradient or None.
        flips, nearest: As from ``Stratum.place``.
    """

    z: jax.Array
    value: jax.Array
    gradient: Any
    flips: jax.Array
    nearest: jax.Array


class Law(NamedTuple):
    """log g has the slope ``tilt`` at ``center``, and that slope falls by ``bend`` a unit of T.

    g is 0 where T is below ``floor``, or the flips are outside ``least`` to ``most``. With just
    ``least`` flips it is also 0 where the next switch is further than ``nearest``.
    """

    tilt: Any = 0.0
    bend: Any = 0.0
    center: Any = 0.0
    floor: Any = -np.inf
    least: Any = 0.0
    most: Any = np.inf
    nearest: Any = -np.inf

    def _up_to_peak(self, value: jax.Array) -> jax.Array:
        return jnp.minimum(
            value, self.center + jnp.where(self.bend > 0, self.tilt / self.bend, jnp.inf)
        )

    def slope(self, value: jax.Array) -> jax.Array:
        return self.tilt - finite(self.bend * (self._up_to_peak(value) - self.center))

    def log_ratio(self, value: jax.Array, other: jax.Array) -> jax.Array:
        """log g(value) − log g(other) for the tilt alone, which keeps its digits."""
        value, other = self._up_to_peak(value), self._up_to_peak(other)
        return jnp.where(self.tilt == 0, 0, (value - other) * self.slope(value / 2 + other / 2))

    def allows(self, p: Particles) -> jax.Array:
        near = (p.flips > self.least) | ((p.flips == self.least) & (p.nearest >= self.nearest))
        return (p.value >= self.floor) & near & (p.flips <= self.most)

    def log(self, p: Particles) -> jax.Array:
        return jnp.where(self.allows(p), self.log_ratio(p.value, self.center), -jnp.inf)


class Spread(NamedTuple):
    """Where a population's finite values lie, blind to outliers."""

    center: jax.Array
    scale: jax.Array

    @classmethod
    def of(cls, ordered: jax.Array) -> Spread:
        """From sorted values."""
        xp = namespace(ordered)
        real = xp.isfinite(ordered)
        ranks = xp.argmax(real) + (real.sum() * xp.array([0.16, 0.5, 0.84])).astype(int)
        low, center, high = finite(ordered[ranks])
        rough = finite(xp.abs(ordered - center)).mean()
        return cls(center, xp.where(high > low, (high - low) / 2, xp.where(rough > 0, rough, 1)))

    def standard(self, values: jax.Array) -> jax.Array:
        return jnp.clip((values - self.center) / self.scale, -4, 4)


def next_level(ordered: jax.Array, goal: Any) -> jax.Array:
    """The median, or on ties the least value above the lowest. NaN if all values are equal."""
    above = jnp.min(ordered, initial=jnp.inf, where=ordered > ordered[0])
    level = jnp.minimum(jnp.maximum(ordered[len(ordered) // 2], above), goal)
    return jnp.where(ordered[-1] > ordered[0], level, jnp.nan)


def next_tilt(law: Law, p: Particles, spread: Spread, cut: Any) -> Law:
    """The largest step that keeps enough particles, and leaves at least half below the cut."""
    alive = law.allows(p) & (p.value > -jnp.inf)
    standard = jnp.where(alive, spread.standard(p.value), 0)
    gaps = (standard - standard.mean()) / standard.std()
    deviation = spread.scale * standard.std()
    # A step of 0.6 deviations adds 0.6·skewness to log Var T.
    excess = jnp.clip(0.6 * jnp.mean(gaps**3) - _GROWTH, -_GROWTH, 0.5)
    steps = np.geomspace(2**-6, 2, 32).astype(gaps.dtype) / deviation
    tilts = jnp.maximum(law.slope(spread.center) + steps, steps[0])
    bends = jnp.clip(law.bend + excess / deviation**2, 0, (tilts / _PEAK) ** 2)

    def tried(index: Any) -> Law:
        return law._replace(tilt=tilts[index], bend=bends[index], center=spread.center)

    gains = jnp.where(alive, tried(np.s_[:, None]).log(p) - law.log(p), -jnp.inf)
    weights = jax.nn.softmax(gains, axis=1)
    kept = 1 / (weights**2).sum(axis=1) / alive.sum()
    # An atom at the top cannot be tilted away, so the step must not try to.
    goal = jnp.maximum(_OVERLAP, (1 + jnp.mean(p.value == p.value.max())) / 2)
    good = (kept >= goal) & (weights @ (p.value >= cut) <= 0.5)
    return tried(jnp.where(good.any(), len(good) - 1 - jnp.argmax(good[::-1]), jnp.argmax(kept)))
