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

from ldpjax.sampling.weighted import finite

_OVERLAP = 0.7
"""The effective share of the particles that a tilt keeps. That is a step of 0.6 deviations."""
_GROWTH = 0.2
"""By how much one step may raise the variance of T before the tilt is bent."""
_PEAK = 2.5
"""A bent tilt peaks at least this many of its own widths above its centre."""
_RISES = np.geomspace(2**-6, 2, 32)
"""The steps that are tried, in standard deviations of T."""


class Particles(NamedTuple):
    """Points, T and its gradient if there is one, and what ``Stratum.place`` says of them."""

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
        real = jnp.isfinite(ordered)
        ranks = jnp.argmax(real) + (real.sum() * jnp.array([0.16, 0.5, 0.84])).astype(int)
        low, center, high = finite(ordered[ranks])
        rough = finite(jnp.abs(ordered - center)).mean()
        return cls(center, jnp.where(high > low, (high - low) / 2, jnp.where(rough > 0, rough, 1)))

    def standard(self, values: jax.Array) -> jax.Array:
        return jnp.clip((values - self.center) / self.scale, -4, 4)


def next_level(ordered: jax.Array, goal: Any) -> jax.Array:
    """The median, or on ties the least value above the lowest. NaN if all values are equal."""
    above = jnp.min(ordered, initial=jnp.inf, where=ordered > ordered[0])
    level = jnp.minimum(jnp.maximum(ordered[len(ordered) // 2], above), goal)
    return jnp.where(ordered[-1] > ordered[0], level, jnp.nan)


def next_tilt(law: Law, ordered: jax.Array, spread: Spread, cut: Any) -> Law:
    """The largest step that keeps enough particles, and leaves at least half below the cut."""
    standard = spread.standard(ordered)
    gaps = (standard - standard.mean()) / standard.std()
    deviation = spread.scale * standard.std()
    # A step of 0.6 deviations adds 0.6·skewness to log Var T.
    excess = jnp.clip(0.6 * jnp.mean(gaps**3) - _GROWTH, -_GROWTH, 0.5)
    tilts = law.slope(spread.center) + _RISES.astype(ordered.dtype) / deviation
    bends = jnp.clip(law.bend + excess / deviation**2, 0, (tilts / _PEAK) ** 2)
    tried = law._replace(tilt=tilts[:, None], bend=bends[:, None], center=spread.center)
    gains = tried.log_ratio(ordered, spread.center) - law.log_ratio(ordered, spread.center)
    weights = jax.nn.softmax(jnp.where(ordered > -jnp.inf, gains, -jnp.inf), axis=1)
    kept = 1 / (weights**2).sum(axis=1) / jnp.sum(ordered > -jnp.inf)
    # An atom at the top cannot be tilted away, so the step must not try to.
    goal = jnp.maximum(_OVERLAP, (1 + jnp.mean(ordered == ordered[-1])) / 2)
    good = (kept >= goal) & (weights @ (ordered >= cut) <= 0.5)
    step = jnp.where(good.any(), len(good) - 1 - jnp.argmax(good[::-1]), jnp.argmax(kept))
    return law._replace(tilt=tilts[step], bend=bends[step], center=spread.center)
