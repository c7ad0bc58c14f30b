"""The law of subjects' effects, from means that also hold noise of a known size and skewness.

The effects are a mixture of as few normal laws as the means call for. The noise is a mixture of
two, which gives it the right skewness. Maximum likelihood is by EM.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from ldpjax.exact.convolution import Floats

_MOST_COMPONENTS = 5
_WORTH_A_COMPONENT = chdtri(3, 0.01) / 2
"""The gain in log-likelihood that three more parameters must bring."""

NOISE_SHARES = np.array([6, 1]) / 7
"""With these, the noise's kurtosis is near that of a gamma law at the skewness of a mean of ten."""

_MOST_SKEWNESS = 1.0


def noise_parts(variance: Floats, skewness: Floats) -> tuple[Floats, Floats]:
    """The means of the noise's two normal laws, shape (2, k), and the variance within each."""
    common, rare = NOISE_SHARES
    apart = np.cbrt(
        skewness.clip(-_MOST_SKEWNESS, _MOST_SKEWNESS) / (common * rare * (common - rare))
    )
    means = np.array([[-rare], [common]]) * apart * np.sqrt(variance)
    return means, variance * (1 - common * rare * apart**2)


class EffectsMixture(NamedTuple):
    """Normal laws for the effects."""

    weights: Floats
    means: Floats
    variances: Floats

    def responsibilities(self, x: Floats, noise: Floats, blur: Any = 0.0) -> tuple[Floats, Floats]:
        """The chance of each pair of components, shape (components, 2, k), and the log densities.

        Args:
            x: The observed means less the mean of each part of the noise, shape (2, k).
            noise: The variance within either part.
            blur: The variance of the means that each x stands for.
        """
        weights, means, variances = (part[:, None, None] for part in self)
        total = variances + noise
        logs = (
            np.log((weights * NOISE_SHARES[:, None]) ** 2 / total)
            - ((x - means) ** 2 + blur) / total
        )
        top = logs.max((0, 1))
        chances = np.exp((logs - top) / 2)
        density = chances.sum((0, 1))
        return chances / density, top / 2 + np.log(density)


class _Binned(NamedTuple):
    """Observed means in cells of nearly equal value and noise."""

    counts: Floats
    x: Floats
    noise: Floats
    blur: Floats

    @classmethod
    def of(cls, x: Floats, noise: Floats, skewness: Floats, weights: Floats) -> _Binned:
        stratum = np.rint(3 * np.log(noise))
        place = np.rint(8 * np.arcsinh(x / np.sqrt(np.exp(stratum / 3) + 0.01)))
        cell = np.unique(stratum * 1e4 + place, return_inverse=True)[1]
        counts = np.bincount(cell, weights).astype(float)

        def averaged(values: Floats) -> Floats:
            return np.bincount(cell, weights * values) / counts

        mean, (shifts, within) = averaged(x), noise_parts(averaged(noise), averaged(skewness))
        return cls(counts, mean - shifts, within, averaged((x - mean[cell]) ** 2))

    def fitted(self, mixture: EffectsMixture, steps: int) -> tuple[float, EffectsMixture]:
        """EM, with one step of Fisher scoring for each component. Also gives the likelihood."""
        best, last = (-math.inf, mixture), -math.inf
        for _ in range(steps):
            chances, log_density = mixture.responsibilities(*self[1:])
            likelihood = float(self.counts @ log_density)
            if abs(likelihood - last) < 0.003:
                break
            best, last = max(best, (likelihood, mixture), key=lambda fit: fit[0]), likelihood
            counts = chances * self.counts + 1e-100
            precision = 1 / (mixture.variances[:, None, None] + self.noise)
            once = counts * precision
            means = np.sum(once * self.x, (1, 2)) / once.sum((1, 2))
            excess, twice = (
                (self.x - means[:, None, None]) ** 2 + self.blur - self.noise,
                once * precision,
            )
            variances = np.maximum(np.sum(twice * excess, (1, 2)) / twice.sum((1, 2)), 0)
            mixture = EffectsMixture(counts.sum((1, 2)) / counts.sum(), means, variances)
        return best

    def grown(self, mixture: EffectsMixture) -> tuple[float, EffectsMixture]:
        """The best fit with one more component: half of the largest, or one for either tail."""
        weights, means, variances = mixture
        k = int(weights.argmax())
        halved, shift = np.where(np.arange(weights.size) == k, 0.5, 1.0), 0.7 * variances[k] ** 0.5
        kept = weights * halved, means - shift * (halved < 1), variances * halved
        tried = [
            EffectsMixture(
                *map(np.append, kept, (weights[k] / 2, means[k] + shift, variances[k] / 2))
            )
        ]
        chances, x = mixture.responsibilities(*self[1:])[0].sum(1), NOISE_SHARES @ self.x
        deviates = (x - means @ chances) / np.sqrt(variances @ chances + self.noise)
        for far in (x[deviates.argmax()], x[deviates.argmin()]):
            added = 0.02, (far + means[k]) / 2, (far - means[k]) ** 2 / 8
            tried.append(
                EffectsMixture(*map(np.append, (0.98 * weights, means, variances / 2), added))
            )
        best = max((self.fitted(start, 30) for start in tried), key=lambda fit: fit[0])
        return self.fitted(best[1], 200)


def mixtures(
    x: Floats, noise: Floats, skewness: Floats, weights: Floats
) -> tuple[EffectsMixture, EffectsMixture]:
    """The mixture that means of about unit size call for, and one normal law of the same moments.

    The second rests on the noise's variance alone, whatever its shape.
    """
    binned = _Binned.of(x, noise, skewness, weights)
    fits = [binned.fitted(EffectsMixture(np.ones(1), np.zeros(1), np.ones(1)), 200)]
    while len(fits) < _MOST_COMPONENTS:
        if (richer := binned.grown(fits[-1][1]))[0] < fits[-1][0] + _WORTH_A_COMPONENT:
            break
        fits.append(richer)
    precision = 1 / (fits[0][1].variances + noise)
    mean = np.average(x, weights=weights * precision)
    variance = np.average((x - mean) ** 2 - noise, weights=weights * precision**2)
    return fits[-1][1], EffectsMixture(np.ones(1), np.array([mean]), np.array([max(variance, 0.0)]))
