"""The claims of sections V-B, V-C2 and VII-C of the paper, and ours, checked against the data."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import xarray as xr

from experiments import images
from experiments.extended_target.figures import moments
from experiments.extended_target.run import DEPTH, FRAMES_ALPHA
from experiments.study import Claim, Tables, listed


def _misses(misses: xr.Dataset) -> Iterator[Claim]:
    log_p, strict = misses.predicted_log_p, misses.isel(alpha=-1)
    reached = misses.n.where(strict.predicted_log_p < math.log(DEPTH)).min("n")
    rises = misses.predicted_log_lower > misses.predicted_log_upper.shift(n=1)
    yield Claim(
        f"Matched or mismatched, misses fall with n to below {DEPTH:g}",
        bool(reached.notnull().all() and not rises.any()),
        f"by n = {listed(reached)} at α = {strict.alpha.item():g}",
    )
    matched, mismatched = log_p.sel(scenario="matched"), log_p.sel(scenario="mismatched")
    gaps = (mismatched - matched).where(matched < math.log(0.5))
    yield Claim(
        "The mismatched CNN misses more often",
        bool(gaps.min() > 0),
        f"{np.exp(gaps.min()):.2g} to {np.exp(gaps.max()):.2g} times",
    )
    gaussian = misses.gaussian_log_plugin - log_p
    near = np.exp(abs(gaussian).where(log_p > math.log(0.1)).max())
    far = np.exp(abs(gaussian).where(log_p < math.log(1e-9)).min())
    yield Claim(
        "The Gaussian approximation of β is good at small n only",
        bool(near < 2 and far > 10),
        f"within {near:.2f} times above 0.1; off by {far:.2g} times or more below 1e-9",
    )
    exact = misses.bahadur_rao_q_log_p - misses.counted_log_p
    compared = exact.notnull() & (misses.counted_log_p < math.log(0.05))
    errors = [
        float(abs(error).where(compared).mean())
        for error in (exact, misses.gaussian_log_plugin - misses.counted_log_p)
    ]
    yield Claim(
        "At larger n the exact asymptotics are nearer to Monte Carlo than the Gaussian is",
        errors[0] < errors[1],
        f"mean errors of {listed(errors, '.2f')} nats at {int(compared.sum())} points below 0.05",
    )


def _thresholds(alarms: xr.Dataset) -> Iterator[Claim]:
    gaussian, ours = alarms.sel(rule="gaussian"), alarms.sel(rule="sampled")
    excess = (np.exp(gaussian.predicted_log_p) / alarms.alpha).transpose("scenario", "alpha")
    yield Claim(
        "The Gaussian threshold is less accurate the smaller α is",
        bool((excess.sel(alpha=alarms.alpha <= 0.01).diff("alpha") > 0).all()),
        f"real α is {listed(excess[:, -1], '.0f')} times the {alarms.alpha[-1]:g} requested",
    )
    ratio = np.exp(ours.predicted_log_p) / alarms.alpha
    lowest = np.fmax(ours.predicted_log_lower, ours.counted_log_lower)
    highest = ours.predicted_log_upper
    yield Claim(
        "The threshold from tilted sampling holds α, and wastes less than a factor of 4",
        bool((lowest <= np.log(alarms.alpha)).all() and (highest > np.log(alarms.alpha / 4)).all()),
        f"real α is {ratio.min():.2f} to {ratio.max():.2f} times that requested",
    )


def _convergence(logits: xr.Dataset) -> Iterator[Claim]:
    gaps = [images.gaussian_gap(sample) for sample in logits.h0]
    yield Claim(
        "Under H0 the logit is nearly Gaussian",
        max(gaps) < images.GAUSSIAN,
        f"Kolmogorov distances {listed(gaps, '.3f')}",
        expected=False,
    )
    first, last = ([images.gaussian_gap(x) for x in logits.h1.isel(n=i)] for i in (0, -1))
    yield Claim(
        "Under H1 T tends to a Gaussian",
        max(last) < min(*first, images.GAUSSIAN / 2),
        f"Kolmogorov distances fall from {listed(first, '.3f')} to {listed(last, '.3f')}",
    )
    table = moments(logits)
    half, end = table.sel(n=table.n[-1] / 2, method="nearest"), table.isel(n=-1)
    changes = [float(abs(end[k] / half[k] - 1).max()) for k in ("mu1", "sigma1")]
    yield Claim(
        "Under H1 μₙ and σₙ settle",
        max(changes) < 0.15,
        f"they move by at most {listed(changes, '.0%')} from n = {half.n.item()} to {end.n.item()}",
    )


def _limits(misses: xr.Dataset, frames: xr.Dataset) -> Iterator[Claim]:
    margin = min(float((t.predicted_log_upper - t.limit).min()) for t in (misses, frames))
    yield Claim(
        "The CNN never beats a detector that knows the target's position",
        margin >= 0,
        f"it misses at least {math.exp(margin):.2g} times as often",
    )
    one = misses.predicted_log_p.sel(scenario="matched", alpha=FRAMES_ALPHA, n=slice(400))
    whole = -one.polyfit("n", 1).polyfit_coefficients[0].item()
    split = -frames.predicted_log_p.polyfit("frames", 1).polyfit_coefficients[0] / frames.pixels
    yield Claim(
        "To first order, misses depend on pixels and frames only through their product n",
        bool((abs(np.log(split / whole)) < math.log(1.5)).all()),
        f"they fall by {listed(split, '.2g')} nats a pixel in frames of {listed(frames.pixels)} "
        f"pixels, and by {whole:.2g} in one frame",
        expected=False,
    )
    clear = frames.predicted_log_upper.min("frames") < frames.predicted_log_lower.sel(frames=1)
    gains = np.exp(frames.predicted_log_p.sel(frames=1) - frames.predicted_log_p.min("frames"))
    yield Claim(
        "Misses fall with every further frame",
        bool(not (frames.predicted_log_p.diff("frames") >= 0).any() and clear.all()),
        f"by {listed(gains, '.2g')} times at n = 400 or just under",
    )


def claims(tables: Tables) -> Iterator[Claim]:
    yield images.agreement(tables[name] for name in ("alarms", "misses", "frames"))
    yield from _misses(tables["misses"])
    yield from _thresholds(tables["alarms"])
    yield from _convergence(tables["logits"])
    yield from _limits(tables["misses"], tables["frames"])
