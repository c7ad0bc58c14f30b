"""The mean of n rows of a subject that has only L < n of them, by empirical Bayes.

A subject's observed mean is its effect plus the noise of L rows, so taking it as the mean of n > L
rows would count noise that is no longer there. Each subject is drawn into one component of the
effects' law, and its mean is moved toward that component's centre just so far as to leave the noise
of n rows. The moved means are draws of T if the law is right. They are the observed means at n = L,
and a subject that lies far out stays there. A mean that is mostly noise says little of its effect,
so its draw is partly a fresh one from its component.

Two things can spoil that. Effects may differ with length, and each range of lengths then gets a law
of its own. And the noise in a mean of few skewed, heavy or discrete scores is far from normal, and
would pass for effects. Such subjects are drawn from the law of the longer ones. Where there are too
few of those, their means are only bounded: all of a mean may be effect, or none.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ldpjax.exact.convolution import Floats, dot
from ldpjax.inference.deconvolution import NOISE_SHARES, EffectsMixture, mixtures, noise_parts
from ldpjax.inference.noise import SubjectNoise

_NORMAL_ROWS = 20
_MOST_SKEWNESS, _MOST_KURTOSIS = 0.75, 2.0
"""Of the noise in a mean that counts as nearly normal. It must also span its lattice step."""

_FEWEST_IN_A_STRATUM = 50
_LENGTH_MATTERS = 0.02


class _Components(NamedTuple):
    """For each subject: its effect's mean and variance, and the mean of its part of the noise."""

    means: Floats
    variances: Floats
    shifts: Floats


def _strata(lengths: Any) -> list[Any]:
    """The subjects of each octave of length, with scarce octaves joined to their neighbours."""
    octave = np.log2(lengths).astype(int)
    stratum, held, left = np.zeros(octave.max() + 1, int), 0, lengths.size
    for k, count in enumerate(np.bincount(octave)[:-1]):
        held, left = held + count, left - count
        if min(held, left) >= _FEWEST_IN_A_STRATUM:
            stratum[k + 1 :], held = stratum[k] + 1, 0
    return [np.flatnonzero(stratum[octave] == k) for k in range(stratum[-1] + 1)]


def _length_matters(
    x: Floats, noise: Floats, lengths: Any, error: float, independent_share: float
) -> bool:
    """Whether the effects' mean or variance differs between the shorter subjects and the longer.

    Every split between strata is tried. ``error`` is the noise's relative standard error, and
    ``independent_share`` the effective number of subjects over their actual number.
    """
    strata, deviates = _strata(lengths), [0.0]
    for k in range(1, len(strata)):
        sides = np.concatenate(strata[:k]), np.concatenate(strata[k:])
        for values, uncertainty in ((x, 0.0), ((x - x.mean()) ** 2 - noise, error)):
            variance = sum(values[side].var() / (independent_share * side.size) for side in sides)
            variance += (uncertainty * (noise[sides[0]].mean() - noise[sides[1]].mean())) ** 2
            gap = values[sides[0]].mean() - values[sides[1]].mean()
            deviates.append(abs(gap) / math.sqrt(variance + 1e-300))
    return bool(max(deviates) > -ndtri(_LENGTH_MATTERS / (2 * len(deviates))))


class Effects:
    """Draws of T for n beyond the subjects' own lengths.

    Args:
        means: Each subject's observed mean.
        lengths: Its number of rows.
        noise: The noise within subjects.
        span: The lattice step of the scores, or 0.
        independent: The effective number of independent subjects.
    """

    def __init__(
        self, means: Floats, lengths: Any, noise: SubjectNoise, span: float, independent: float
    ) -> None:
        self._noise, self._center, count = noise, float(np.median(means)), means.size
        variance = noise.variance(lengths)
        self._unit = math.sqrt(np.abs(means - self._center).mean() ** 2 + variance.min())
        self._seen, self._cells = (means - self._center) / self._unit, span / lengths / self._unit
        # The draws only spread means over their lattice cells and pick components, so a fixed seed
        # keeps results reproducible.
        rng = np.random.default_rng(0)
        self._x = self._seen + self._cells * (rng.random(count) - 0.5)
        self._own = np.maximum(variance / self._unit**2 + self._cells**2 / 12, 1e-12)
        terms = np.maximum(lengths / max(noise.limit, 1), 1)
        self._skewness = noise.skewness / np.sqrt(terms)
        self._shifts, self._within = noise_parts(self._own, self._skewness)
        self._picks, self._fresh = rng.random(count), rng.normal(size=count)
        # Whether the noise is nearly normal is judged by length alone, so as to select on no mean.
        typical = variance * noise.spreads.mean() / noise.spreads
        self._near_normal = (np.abs(self._skewness) <= _MOST_SKEWNESS) & (
            span**2 <= typical * lengths**2
        )
        self._near_normal &= noise.kurtosis / terms <= _MOST_KURTOSIS

        independent_share, error = independent / count, math.hypot(noise.error, noise.bias)
        stratified = _length_matters(self._x, self._own, lengths, error, independent_share)
        self._fitted, self._normal = (_Components(*np.zeros((3, count))) for _ in range(2))
        self._mean, self._mean_error, self._variance_error, self._typical_noise = np.zeros(
            (4, count)
        )
        self._bounded = np.zeros(count, bool)
        for members in _strata(lengths) if stratified else [np.arange(count)]:
            self._fit(members, lengths[members], independent_share)

    def _fit(self, members: Any, lengths: Any, independent_share: float) -> None:
        """One law for these subjects."""
        fitted = self._near_normal[members]
        if fitted.sum() < min(max(_FEWEST_IN_A_STRATUM, members.size / 5), members.size / 2):
            self._bounded[members], fitted = ~fitted, np.ones(members.size, bool)
        # A mean of few rows has a heavy tail, since its own spread is uncertain, so it weighs less.
        weights = np.minimum(lengths / min(np.median(lengths), _NORMAL_ROWS), 1)[fitted]
        weights *= independent_share
        x, own = self._x[members][fitted], self._own[members][fitted]
        laws = mixtures(x, own, self._skewness[members][fitted], weights)
        for components, law in zip((self._fitted, self._normal), laws, strict=True):
            for whole, part in zip(components, self._components(law, members, fitted), strict=True):
                whole[members] = part
        precision = 1 / (self._fitted.variances[members][fitted] + own)
        self._mean[members] = self._seen[members].mean()
        self._mean_error[members] = 1 / math.sqrt(dot(weights, precision))
        self._variance_error[members] = math.sqrt(2 / dot(weights, precision**2))
        # The effects' variance is measured net of the noise in the means that weigh most.
        self._typical_noise[members] = np.average(own, weights=weights * precision**2)

    def _components(self, law: EffectsMixture, members: Any, fitted: Any) -> _Components:
        shifts = self._shifts[:, members]
        chances = law.responsibilities(self._x[members] - shifts, self._within[members])[0]
        chances = np.where(fitted, chances, law.weights[:, None, None] * NOISE_SHARES[:, None])
        # The noise's part is picked first, so that two mixtures mostly agree on it.
        chances = np.cumsum(chances.swapaxes(0, 1).reshape(-1, members.size), 0)
        part, component = np.divmod((chances[:-1] < self._picks[members]).sum(0), law.weights.size)
        shift = np.where(part, shifts[1], shifts[0])
        return _Components(law.means[component], law.variances[component], shift)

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
            kept *= (self._near_normal | self._bounded)[chosen]
            deviate = np.sqrt(kept / (variances + within)) * (x - means - shifts)
            deviate += np.sqrt(1 - kept) * self._fresh[chosen]
            spread = np.sqrt(np.maximum(variances + change, 0) + normal)
            return means + shifts * share + deviate * spread

        deviates, central = ndtri((1 + confidence) / 2), moved(self._fitted)
        removed = (own - left) / (self._fitted.variances[chosen] + own)
        noise = math.hypot(deviates * self._noise.error, self._noise.bias)
        netted = np.minimum(own - left, self._typical_noise[chosen] + (1 - removed) * own)
        change = np.hypot(deviates * self._variance_error[chosen] * removed, noise * netted)
        wider, narrower = (moved(self._fitted, way * change) - central for way in (1, -1))
        order, law = np.argsort(central), np.empty(x.size)
        law[order] = np.sort(moved(self._normal)) - central[order]
        mean = deviates * self._mean_error[chosen] * (1 - np.sqrt(1 - removed))
        low = central - np.hypot(np.minimum(wider, narrower), law) - mean
        high = central + np.hypot(np.maximum(wider, narrower), law) + mean
        # A mean that cannot be split may be all effect or all noise. Where the rows' memory may
        # outlast the subjects, what seems effect may be noise.
        bounded, seen, cells = self._bounded[chosen], self._seen[chosen], self._cells[chosen]
        none = np.where(bounded | (not self._noise.settled), self._mean[chosen], central)
        least, most = (np.where(bounded, seen + way * cells, central) for way in (-1, 1))
        uncertainty = np.minimum(2 * (1 - share), 1)
        low -= uncertainty * np.maximum(low - np.minimum(least, none), 0)
        high += uncertainty * np.maximum(np.maximum(most, none) - high, 0)
        return [self._center + self._unit * x for x in (central, low, high)]
