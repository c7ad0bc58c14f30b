"""Look at a CNN's false alarms and misses at α = 1e-9, and retrain it on them.

The CNN of Braca et al. is fitted by cross-entropy to random ellipses and rectangles in clutter. The
retrained one continues from that same fit, with ``objectives.log_miss``. Each gets its threshold
from tilted sampling, and its errors are then measured with keys that nothing else has used: on the
random targets by counting, and on a centred disc, which is not in the training set.

    python -m experiments.retraining
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import xarray as xr
from flax import nnx
from matplotlib.figure import Figure

import ldpjax as ldp
from experiments import drawing, images, study
from ldpjax.detectors import objectives
from ldpjax.models import RandomTargets, clutter, disc, scene
from ldpjax.plots.style import COLOURS
from ldpjax.sampling.samples import TiltedSamples

DETECTORS = ("cross-entropy", "retrained")
ERRORS = {"false_alarm": "false alarms", "disc": "misses of the disc"}


@dataclasses.dataclass(frozen=True)
class Settings:
    """Ours, and smaller than the paper's.

    Attributes:
        side: Of an image.
        sizes: The least and greatest area of a random target.
        disc: The area of the disc.
        steps: Of each stage of training.
        rounds: Of retraining.
        trials: Random targets on which misses are counted.
        rel_error: Of tilted sampling.
    """

    side: int = 32
    sizes: tuple[int, int] = (100, 400)
    disc: int = 200
    steps: int = 200
    rounds: int = 3
    trials: int = 20_000
    rel_error: float = 0.25
    alpha: float = 1e-9


FULL = Settings()
QUICK = Settings(sizes=(60, 240), rounds=2, alpha=1e-4)


def _measured(keys: Iterator[jax.Array], s: Settings, net: Any, targets: Any) -> xr.Dataset:
    empty = clutter(s.side, images.P0)
    round_target = scene(disc(s.side, s.disc), images.P0, images.P1)
    found = ldp.tilted_threshold(
        next(keys), net, empty, s.alpha, rel_error=s.rel_error, confidence=None
    )
    at = found.threshold
    counted = ldp.monte_carlo_tail(next(keys), net, targets, at, "lower", trials=s.trials)
    variables = study.columns("random", counted, ())
    for name, model, side in zip(ERRORS, (empty, round_target), study.ERRORS.values(), strict=True):
        errors = ldp.tilted_samples(next(keys), net, model, at, side, count=512)
        variables |= study.columns(name, errors.estimate, ())
        variables[f"{name}_images"] = ("draw", "row", "column"), np.asarray(errors.samples, "i1")
        variables[f"{name}_log_weights"] = "draw", errors.log_weights
    return xr.Dataset(variables | {"threshold": at})


def run(seed: int, s: Settings) -> study.Tables:
    empty, targets = (
        clutter(s.side, images.P0),
        RandomTargets(s.side, images.P0, images.P1, s.sizes),
    )
    key, untrained = jax.random.key(seed), ldp.detectors.CNN(rngs=nnx.Rngs(seed))
    train = functools.partial(ldp.train, key, untrained, empty, targets, steps=s.steps)
    fits = train(), train(objectives.log_miss(1, s.alpha), rounds=s.rounds)
    keys = images.key_stream(seed)
    errors = xr.concat(
        [_measured(keys, s, fit.detector, targets) for fit in fits],
        xr.DataArray(list(DETECTORS), dims="detector"),
    )
    return {"errors": errors.assign_attrs(alpha=s.alpha), "history": fits[1].history}


def _estimate(row: xr.Dataset, name: str) -> ldp.Estimate:
    log_p, lower, upper = (float(row[f"{name}_log_{part}"]) for part in ("p", "lower", "upper"))
    return ldp.Estimate.of(log_p, lower, upper, ldp.Status[str(row[f"{name}_status"].values)], "")


def _errors(tables: study.Tables) -> Figure:
    figure, grid = drawing.panels(4, 1, 7.2)
    cases = [(name, detector) for name in ERRORS for detector in DETECTORS]
    for ax, (name, detector) in zip(grid, cases, strict=True):
        row = tables["errors"].sel(detector=detector)
        parts = row[f"{name}_images"].values, row[f"{name}_log_weights"].values
        ldp.plots.samples(TiltedSamples(*parts, _estimate(row, name)), ax)
        ax.set_title(f"{detector} CNN, {ERRORS[name]}: {ax.get_title()}")
    return figure


def _history(tables: study.Tables) -> Figure:
    history, (figure, ax) = tables["history"], drawing.panels(1, 1, 2.8)
    ax.plot(history.step, np.exp(history.validation_loss), ".-", label="measured after each round")
    ax.plot(history.step, np.exp(history.loss), color=COLOURS[1], label="on the round's own draws")
    ax.set(xlabel="step", ylabel=f"miss at α = {tables['errors'].alpha:g}")
    ax.legend()
    return figure


def figures(tables: study.Tables) -> dict[str, Figure]:
    return {"errors": _errors(tables), "history": _history(tables)}


def claims(tables: study.Tables) -> Iterator[study.Claim]:
    errors, history = tables["errors"], tables["history"]
    before, after = (errors.sel(detector=name) for name in DETECTORS)

    def both(name: str) -> str:
        return f"{_estimate(before, name)}, then {_estimate(after, name)}"

    yield study.Claim(
        "Both thresholds give α within a factor of 2 on fresh samples",
        bool((abs(errors.false_alarm_log_p - np.log(errors.alpha)) < np.log(2)).all()),
        both("false_alarm"),
    )
    yield study.Claim(
        "Retraining lowers the miss of the random targets",
        bool(after.random_log_upper < before.random_log_lower),
        f"{both('random')}; of the disc, {both('disc')}",
    )
    reported = float(history.validation_loss.sel(step=history.kept_step))
    yield study.Claim(
        "The miss that training reports is within 20% of that with fresh keys",
        bool(abs(reported - after.random_log_p) < np.log(1.2)),
        f"{np.exp(reported):.3g} against {np.exp(after.random_log_p):.3g}",
    )


if __name__ == "__main__":
    study.main("retraining", FULL, QUICK, run, figures, claims)
