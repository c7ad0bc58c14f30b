"""One result from the independent repeats along an axis of a sweep.

An unbiased estimate of a probability has a log that is biased low, so it is the probabilities that
are averaged. Each repeat is read as the Poisson count, times a weight, that has the same limits,
and the band is the gamma interval for a weighted sum of such counts. That is exact for rare counted
events, and tends to the normal interval for close estimates. If the repeats scatter more than their
own intervals allow, as when each trains its own network, Student's interval takes over.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from scipy import special, stats

from ldpjax.results import CONFIDENCE, Status

_QUANTILE = (1 + CONFIDENCE) / 2


def _mean_and_error(values: Any) -> tuple[float, float]:
    """The mean, and the half-width of Student's interval; NaN for a single value."""
    if len(values) < 2:
        return values[0] if len(values) else np.nan, np.nan
    return values.mean(), stats.t.ppf(_QUANTILE, len(values) - 1) * stats.sem(values)


def _numbers(values: Any) -> tuple[float, float, float]:
    mean, error = _mean_and_error(values[~np.isnan(values)])
    return mean, mean - error, mean + error


def _gamma_limit(p: Any, limits: Any, upper: bool) -> float:
    """One limit of the mean. An upper limit allows for one more event, of the largest weight."""
    level = _QUANTILE if upper else 1 - _QUANTILE
    counts = np.geomspace(1e14, 0.01, 2000)
    distances = np.abs(np.log(special.gammaincinv(counts + upper, level) / counts))
    count = np.exp(np.interp(np.abs(np.log(limits / p)), distances, np.log(counts)))
    weights = np.where(p > 0, p / count, limits / special.gammaincinv(1, level))
    more = weights.max() * upper
    total, variance = p.sum() + more, p @ weights + more**2
    scale = variance / total
    return scale * special.gammaincinv(total / scale, level) / len(p) if total else 0.0


def _probabilities(*logs: Any) -> tuple[float, float, float]:
    """From the logs of estimates and limits, those of the mean. Unfinished cells are left out."""
    done = ~np.isnan(logs[2])
    if not done.any():
        return np.nan, np.nan, np.nan
    unit = max(logs[2][done].max(), np.finfo(float).min)  # Probabilities may be below 1e-308.
    p, lower, upper = (np.exp(log[done] - unit) for log in logs)
    # Leaving out a withheld repeat would bias the mean. It counts at its upper limit, and the mean
    # is then given only as a bound.
    withheld = np.isnan(p)
    p = np.where(withheld, upper, p)
    mean, error = _mean_and_error(p)
    below, above = mean - _gamma_limit(p, lower, False), _gamma_limit(p, upper, True) - mean
    if len(p) > 1 and (own := np.sum((upper - lower) ** 2)):
        variance = own / len(p) / (2 * stats.norm.ppf(_QUANTILE)) ** 2
        # Student's interval is very wide on a few repeats, so it needs a chi-square test's support.
        if np.sum((p - mean) ** 2) <= variance * stats.chi2.ppf(CONFIDENCE, len(p) - 1):
            error = 0.0
    below, above = np.fmax([below, above], error)
    log_p, log_lower, log_upper = np.log([mean, max(mean - below, 0), mean + above]) + unit
    if withheld.any() or not mean:
        log_p, log_lower = np.nan, -np.inf
    return log_p, log_lower, min(log_upper, 0.0)


def _along(fn: Any, dim: str, names: list[str], *arrays: xr.DataArray) -> xr.Dataset:
    cores: Any = {"input_core_dims": [[dim]] * len(arrays), "output_core_dims": [[]] * len(names)}
    with np.errstate(divide="ignore", invalid="ignore"):
        pooled = xr.apply_ufunc(fn, *(x.astype(float) for x in arrays), vectorize=True, **cores)
    return xr.Dataset(dict(zip(names, pooled, strict=True)))


def pooled_numbers(results: xr.Dataset, name: str, dim: str) -> xr.Dataset:
    """The mean as ``name``, and its interval as ``name_lower`` and ``name_upper``."""
    return _along(_numbers, dim, [name, f"{name}_lower", f"{name}_upper"], results[name])


def pooled_estimates(results: xr.Dataset, name: str, dim: str) -> xr.Dataset:
    """The mean of an Estimate, as ``name_log_p``, ``name_log_lower`` and ``name_log_upper``."""
    names = [f"{name}_log_{part}" for part in ("p", "lower", "upper")]
    log_p, log_lower, log_upper = (results[column] for column in names)
    # A count of zero is withheld by itself, but among others it is an unbiased estimate.
    counted = results.get(f"{name}_method", "") == "monte carlo"
    zero = counted & (results.get(f"{name}_status", "") == Status.NO_EVENTS.name)
    return _along(_probabilities, dim, names, xr.where(zero, -np.inf, log_p), log_lower, log_upper)
