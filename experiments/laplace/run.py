"""Train networks on Laplace(0, 1) against Laplace(shift, 1), and measure them beside the LLR."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import numpy as np
import xarray as xr
from flax import nnx

import ldpjax as ldp
from experiments import study
from ldpjax.models import IID, Laplace

DETECTORS = ("LLR", "small", "large")
FORMULAS = ("bahadur_rao_q", "gaussian")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The paper's values are not used; these are ours.

    Attributes:
        rows: Characterization scores of each class, and also Monte Carlo trials.
        repeats: Networks at each training size.
        checks: Further runs for each detector, which test the intervals.
        check_rows: Their ``rows``.
        training: Training rows of each class. The first is "small" and the last "large".
        counted: The n at which errors are counted.
        sampled: The n at which they are found by tilted sampling.
        shift: The shift under H1.
        other_shifts: Those whose scores are only drawn.
        alphas: False-alarm levels for the threshold (16).
    """

    rows: int = 1_000_000
    repeats: int = 31
    checks: int = 40
    check_rows: int = 10_000
    training: tuple[int, ...] = (100, 1000, 10_000)
    counted: tuple[int, ...] = (2, 4, 7, 10, 15, 20, 25, 30, 40)
    sampled: tuple[int, ...] = (60, 80, 100, 1000)
    shift: float = 1.0
    other_shifts: tuple[float, ...] = (0.5, 2.0)
    alphas: tuple[float, ...] = (0.25, 0.05)


FULL = Settings()
QUICK = Settings(rows=100_000, repeats=9, checks=12, training=(100, 10_000), sampled=(100, 1000))


def _laws(shift: float) -> tuple[Laplace, Laplace]:
    return Laplace(0.0, 1.0), Laplace(shift, 1.0)


def _draw(rngs: nnx.Rngs, shift: float, rows: int) -> list[np.ndarray]:
    return [np.asarray(law.sample(rngs(), (rows,))) for law in _laws(shift)]


def _train(rngs: nnx.Rngs, data: list[np.ndarray]) -> Any:
    return ldp.train(rngs(), ldp.detectors.MLP(1, rngs=rngs), *data).detector


def _reuse(rngs: nnx.Rngs, s: Settings, size: int) -> tuple[Any, xr.Dataset]:
    """Chernoff informations: true, from the training set, and from a fresh set of its size.

    Each set is fresh to another network, so the luck of the sets cancels between the two.
    Also gives the network whose true value is the median.
    """
    sets = [_draw(rngs, s.shift, size) for _ in range(s.repeats)]
    networks = [_train(rngs, data) for data in sets]
    true = [
        float(ldp.chernoff_information(*(ldp.quadrature_lmgf(net, h) for h in _laws(s.shift))))
        for net in networks
    ]
    variables = {"true": ("repeat", true)}
    for name, lag in (("reused", 0), ("fresh", 1)):
        variables[name] = (
            "repeat",
            [
                ldp.characterize(networks[i - lag], *data, dependence="independent").chernoff.plugin
                for i, data in enumerate(sets)
            ],
        )
    return networks[np.argsort(true)[s.repeats // 2]], xr.Dataset(variables, {"size": size})


def _scores(rngs: nnx.Rngs, s: Settings, networks: dict[str, Any]) -> xr.Dataset:
    x, shifts, curves = np.linspace(-4, 6, 201), (s.shift, *s.other_shifts), []
    for shift in shifts:
        net = networks["large"]
        if shift != s.shift:
            net = _train(rngs, _draw(rngs, shift, s.training[-1]))
        curves.append([ldp.detectors.scores(f, x) for f in (ldp.llr(*_laws(shift)), net)])
    variables = {
        "llr": (("shift", "x"), np.array(curves)[:, 0]),
        "large": (("shift", "x"), np.array(curves)[:, 1]),
        "small": ("x", ldp.detectors.scores(networks["small"], x)),
    }
    return xr.Dataset(variables, {"shift": list(shifts), "x": x})


def _exponents(rngs: nnx.Rngs, s: Settings, name: str, score: Any, a: ldp.Analysis) -> xr.Dataset:
    """The direct estimates, and a reference: exact for the LLR, and tilted for a network."""
    table, laws = a.tradeoff(41), _laws(s.shift)
    table = xr.Dataset({key: ("step", column.values) for key, column in table.variables.items()})
    if name == "LLR":
        lmgfs = score.lmgfs()
    else:
        lmgfs = [
            ldp.tilted_lmgf(rngs(), score, law, 1, toward * np.linspace(-0.25, 3, 14))
            for law, toward in zip(laws, (1, -1), strict=True)
        ]
    for (error, side), lmgf in zip(study.ERRORS.items(), lmgfs, strict=True):
        found = ldp.error_exponent(lmgf, table.threshold.values, side)
        table[f"{error}_reference"] = "step", np.asarray(found, float)
    return table


def _count(
    rngs: nnx.Rngs, s: Settings, score: Any, at: np.ndarray, trials: int
) -> list[ldp.Estimate]:
    """Both errors by Monte Carlo, at thresholds with one row for each counted n."""
    statistic, n = ldp.MeanOf(score), np.array(s.counted)[:, None]
    return [
        ldp.monte_carlo_tail(rngs(), statistic, IID(law, n.max()), at, side, trials, n=n)
        for side, law in zip(study.ERRORS.values(), _laws(s.shift), strict=True)
    ]


def _errors(
    rngs: nnx.Rngs, s: Settings, score: Any, a: ldp.Analysis, fixed: np.ndarray
) -> xr.Dataset:
    """Both errors along n, at the thresholds (16) of each α and then at some fixed thresholds."""
    n, split, dims = np.array(s.counted + s.sampled)[:, None], len(s.counted), ("n", "point")
    moving = a.threshold(n, s.alphas, None, "gaussian")
    at = np.hstack([moving, np.tile(fixed, (len(n), 1))])
    variables, counts = {"threshold": (dims, at)}, _count(rngs, s, score, at[:split], s.rows)
    for (error, side), law, counted in zip(
        study.ERRORS.items(), _laws(s.shift), counts, strict=True
    ):
        sampled = [
            ldp.tilted_tail(rngs(), ldp.MeanOf(score), IID(law, size), thresholds, side)
            for size, thresholds in zip(s.sampled, at[split:], strict=True)
        ]
        simulated = ldp.Estimate.stack([counted[i] for i in range(split)] + sampled)
        variables |= study.columns(f"{error}_simulated", simulated, dims)
        variables |= study.columns(f"{error}_auto", getattr(a, error)(n, at), dims)
    for method in FORMULAS:
        found = np.full(at.shape, np.nan)
        found[:, : len(s.alphas)] = a.miss(n, moving, method).log_p
        variables[f"miss_{method}_log_p"] = dims, found
    coords = {
        "n": n[:, 0],
        "counted": ("n", np.arange(len(n)) < split),
        "alpha": ("point", [*s.alphas, *np.full(len(fixed), np.nan)]),
    }
    return xr.Dataset(variables, coords, {"trials": s.rows})


def _check(rngs: nnx.Rngs, s: Settings, score: Any, errors: xr.Dataset) -> xr.Dataset:
    """Some of those points again, from new scores and new trials.

    The points of one run share its luck, and so agree or disagree together. Only many runs can
    show how often the intervals hold.
    """
    at, n = errors.threshold[errors.counted].values, np.array(s.counted)[:, None]
    a, variables = ldp.characterize(score, *_draw(rngs, s.shift, s.check_rows)), {}
    for error, counted in zip(study.ERRORS, _count(rngs, s, score, at, s.check_rows), strict=True):
        predicted = getattr(a, error)(n[::2], at[::2, 1::3])
        variables |= study.columns(f"{error}_auto", predicted, ("n", "point"))
        variables |= study.columns(f"{error}_simulated", counted[::2, 1::3], ("n", "point"))
    return xr.Dataset(variables, {"n": n[::2, 0]}, {"trials": s.check_rows})


def run(seed: int, s: Settings) -> study.Tables:
    rngs = nnx.Rngs(jax.random.key(seed))
    typical, reuse = zip(*(_reuse(rngs, s, size) for size in s.training), strict=True)
    best = ldp.llr(*_laws(s.shift))
    detectors = dict(zip(DETECTORS, (best, typical[0], typical[-1]), strict=True))
    exponents, errors, checks = [], [], []
    for name, score in detectors.items():
        a = ldp.characterize(score, *_draw(rngs, s.shift, s.rows))
        exponents.append(_exponents(rngs, s, name, score, a))
        errors.append(_errors(rngs, s, score, a, exponents[-1].threshold.values[::5]))
        checks += [_check(rngs, s, score, errors[-1]) for _ in range(s.checks)]
    optimum = {
        "chernoff": float(ldp.chernoff_information(*best.lmgfs())),
        "divergence": -float(best.lmgfs()[0].mean),
    }
    along = xr.DataArray(list(DETECTORS), dims="detector")
    return {
        "scores": _scores(rngs, s, detectors),
        "reuse": xr.concat(reuse, "size").assign_attrs(optimum),
        "exponents": xr.concat(exponents, along),
        "errors": xr.concat(errors, along),
        "checks": xr.concat(checks, "run"),
    }
