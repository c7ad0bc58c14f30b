"""What a subject with L rows would have given with more of them.

A subject's observed mean is its effect plus the noise of L rows, so taking it as the mean of n > L
rows would count noise that is no longer there. Each subject is drawn into one component of the
effects' law, and its mean is moved toward that component's centre just so far as to leave the noise
of n rows. The moved means are draws of T if the law is right. They are the observed means at n = L,
and a subject that lies far out stays there. A mean that is mostly noise says little of its effect,
so its draw is partly a fresh one from its component.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ldpjax.exact.convolution import Floats, dot
from ldpjax.inference.deconvolution import Mixture, mixtures, noise_parts
from ldpjax.inference.noise import Noise

_NORMAL_ROWS = 20


class _Components(NamedTuple):
    """For each subject: its effect's mean and variance, and the mean of its part of the noise."""

    means: Floats
    variances: Floats
    shifts: Floats


class Effects:
    """Draws of T for n beyond the subjects' own lengths.

    Args:
        means: Each subject's observed mean.
        lengths: Its number of rows.
        noise: The noise within subjects.
        span: The lattice step of the scores, or 0.
        independent: How many independent subjects these are worth.
    """

    def __init__(
        self, means: Floats, lengths: Any, noise: Noise, span: float, independent: float
    ) -> None:
        # The draws only spread means over their lattice cells and pick components, so a fixed seed
        # keeps results reproducible.
        rng = np.random.default_rng(0)
        cells = span / lengths if noise.spreads.any() else 0.0 * lengths
        means = means + cells * (rng.random(means.size) - 0.5)
        self._noise, self._center = noise, float(np.median(means))
        self._unit = float(np.abs(means - self._center).mean()) or 1.0
        self._x = (means - self._center) / self._unit
        self._own = np.maximum((noise.variance(lengths) + cells**2 / 12) / self._unit**2, 1e-12)
        skewness = noise.skewness * np.sqrt(np.minimum(max(noise.limit, 1) / lengths, 1))
        shifts, self._within = noise_parts(self._own, skewness)

        # The noise in a mean of few rows is far from normal, and would pass for unusual effects.
        trust = np.minimum(lengths / min(np.median(lengths), _NORMAL_ROWS), 1)
        weights = trust * independent / means.size
        picks, self._fresh = rng.random(means.size), rng.normal(size=means.size)
        self._fitted, self._normal = (
            self._components(mixture, shifts, picks)
            for mixture in mixtures(self._x, self._own, skewness, weights)
        )
        precision = 1 / (self._fitted.variances + self._own)
        self._mean_error = 1 / math.sqrt(dot(weights, precision))
        self._variance_error = math.sqrt(2 / dot(weights, precision**2))
        # The effects' variance is measured net of the noise in the means that weigh most.
        self._typical_noise = float(np.average(self._own, weights=weights * precision**2))

    def _components(self, mixture: Mixture, shifts: Floats, picks: Floats) -> _Components:
        chances = mixture.responsibilities(self._x - shifts, self._within)[0]
        # The noise's part is picked first, so that two mixtures mostly agree on it.
        chances = np.cumsum(chances.swapaxes(0, 1).reshape(-1, picks.size), 0)
        part, component = np.divmod((chances[:-1] < picks).sum(0), mixture.weights.size)
        shift = np.where(part, shifts[1], shifts[0])
        return _Components(mixture.means[component], mixture.variances[component], shift)

    def draws(self, n: float, chosen: Any, confidence: float) -> list[Floats]:
        """One draw for each chosen subject, and how low and how high it might be instead.

        The limits allow for the error in the noise, for that in the effects' variance and mean so
        far as the draws' own scatter does not show it, and for the error in their law, which is
        taken as the difference that a single normal law would make.
        """
        x, own, within = self._x[chosen], self._own[chosen], self._within[chosen]
        left = np.minimum(self._noise.variance(n)[chosen] / self._unit**2, own)
        share = left / own
        normal = left - (own - within) * share**2  # The skewed part of the noise fades faster.

        def moved(components: _Components, change: Any = 0.0) -> Floats:
            means, variances, shifts = (part[chosen] for part in components)
            kept = np.minimum(2 * (variances + normal) / (variances + within), 1)
            deviate = np.sqrt(kept / (variances + within)) * (x - means - shifts)
            deviate += np.sqrt(1 - kept) * self._fresh[chosen]
            spread = np.sqrt(np.maximum(variances + change, 0) + normal)
            return means + shifts * share + deviate * spread

        deviates, central = ndtri((1 + confidence) / 2), moved(self._fitted)
        removed = (own - left) / (self._fitted.variances[chosen] + own)
        noise = math.hypot(deviates * self._noise.error, self._noise.bias)
        netted = np.minimum(own - left, self._typical_noise + (1 - removed) * own)
        change = np.hypot(deviates * self._variance_error * removed, noise * netted)
        wider, narrower = (moved(self._fitted, way * change) - central for way in (1, -1))
        order, law = np.argsort(central), np.empty(x.size)
        law[order] = np.sort(moved(self._normal)) - central[order]
        mean = deviates * self._mean_error * (1 - np.sqrt(1 - removed))
        low = central - np.hypot(np.minimum(wider, narrower), law) - mean
        high = central + np.hypot(np.maximum(wider, narrower), law) + mean
        return [self._center + self._unit * x for x in (central, low, high)]
