"""An analysis's answers as labelled tables. xarray loads only when one is asked for."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, ndtri

from ldpjax import checks
from ldpjax.analysis import exponents
from ldpjax.analysis.two_class import TwoClass
from ldpjax.results import CONFIDENCE, Estimate, status_names

if TYPE_CHECKING:
    import xarray as xr


def dataset(
    dims: tuple[str, ...], variables: dict[str, Any], coords: dict[str, Any], **attrs: Any
) -> xr.Dataset:
    """Variables that all have the same dimensions."""
    import xarray as xr

    return xr.Dataset({name: (dims, np.asarray(v)) for name, v in variables.items()}, coords, attrs)


def _sizes(a: TwoClass, n: ArrayLike) -> NDArray[np.int64]:
    sizes = np.atleast_1d(a.checked_n(n))
    if sizes.ndim > 1:
        raise ValueError(f"n must be a number or a list of numbers; got shape {sizes.shape}")
    return checks.broadcast(sizes)[0]


def _points(points: int) -> int:
    if not 2 <= points <= checks.MAX_POINTS:
        raise ValueError(f"points must be from 2 to {checks.MAX_POINTS:,}; got {points}")
    return points


class Errors(NamedTuple):
    """The errors along n, by name."""

    n: NDArray[np.int64]
    threshold: NDArray[np.float64]
    errors: dict[str, Estimate]


def errors(
    a: TwoClass,
    n: ArrayLike,
    alpha: ArrayLike | None,
    threshold: ArrayLike | None,
    method: str = "auto",
    confidence: float | None = CONFIDENCE,
) -> Errors:
    if (alpha is None) == (threshold is None):
        raise ValueError("give either alpha or threshold, and not both")
    sizes = _sizes(a, n)
    given = checks.numbers("alpha or threshold", threshold if alpha is None else alpha)  # type: ignore[arg-type]
    if given.shape not in ((), sizes.shape):
        raise ValueError(
            f"alpha or threshold must be one number, or one for each n; got shape {given.shape}"
        )
    given = np.broadcast_to(given, sizes.shape)
    at = given if alpha is None else a.threshold(sizes, given, confidence, method)
    level = confidence or CONFIDENCE
    found = {h.error: getattr(a, h.error)(sizes, at, method, level) for h in a.hypotheses}
    if alpha is not None:
        status = found["false_alarm"].status.copy()
        for i in np.flatnonzero(np.isnan(at)):
            status[i] = a.why_no_threshold(int(sizes[i]), given[i])
        found["false_alarm"] = dataclasses.replace(found["false_alarm"], status=status)
    return Errors(sizes, at, found)


def _columns(threshold: Any, errors: dict[str, Estimate]) -> dict[str, Any]:
    variables = {"threshold": threshold}
    for name, error in errors.items():
        variables |= error.columns(name) | {f"{name}_extrapolated": error.extrapolated}
    return variables


def curve(
    a: TwoClass,
    n: ArrayLike,
    alpha: ArrayLike | None,
    threshold: ArrayLike | None,
    method: str,
    confidence: float | None,
) -> xr.Dataset:
    found = errors(a, n, alpha, threshold, method, confidence)
    return dataset(("n",), _columns(found.threshold, found.errors), {"n": found.n}, method=method)


def _between(start: float, stop: float, spreads: list[float], points: int) -> NDArray[np.float64]:
    """Thresholds that crowd toward an end where T is narrow, so that both errors are resolved."""
    share = np.linspace(0, 1, 20 * points) ** 3
    fine = start + (stop - start) * np.union1d(share, 1 - share)
    near, far = (4 * spread or abs(stop - start) or 1.0 for spread in spreads)
    position = np.arcsinh((fine - start) / near) + np.arcsinh((fine - stop) / far)
    return np.interp(np.linspace(position[0], position[-1], points), position, fine)


def _det_thresholds(a: TwoClass, n: int, points: int) -> NDArray[np.float64]:
    if n == 1 and a.h0.averages:
        # Single scores may crowd anywhere, so the thresholds follow the ranks of both classes.
        marks = []
        for _, _, source, sign in a.hypotheses:
            scores = source.histogram().oriented(sign)
            deviates = np.linspace(0, -ndtri(min(2 / scores.total, 0.25)), points)
            marks += [sign * scores.quantile(level) for level in ndtr(deviates)]
        ends = sorted(marks[::points])
        inside = np.sort([x for x in marks if ends[0] <= x <= ends[1]])
        chosen = inside if inside.size >= points else np.sort(marks)
        return chosen[np.linspace(0, chosen.size - 1, points).astype(int)]
    marks = [source.guess(n, math.log(0.5), sign) for _, _, source, sign in a.hypotheses]
    spreads = [h.source.bulk(n)[1] for h in a.hypotheses]
    # Classes that overlap at this n need thresholds outside their means too.
    beyond = max(2.5 * min(spreads) - abs(marks[1] - marks[0]), 0)
    return _between(min(marks) - beyond, max(marks) + beyond, spreads, points)


def det(a: TwoClass, n: ArrayLike, points: int) -> xr.Dataset:
    sizes, points, _ = _sizes(a, n), _points(points), a.h1
    at = a.sign * np.array([_det_thresholds(a, k, points) for k in sizes.tolist()])
    found = {h.error: getattr(a, h.error)(sizes[:, None], at) for h in a.hypotheses}
    table = dataset(("n", "point"), _columns(at, found), {"n": sizes})
    return table if np.ndim(n) else table.isel(n=0)


def tradeoff(a: TwoClass, points: int) -> xr.Dataset:
    start, stop = sorted(source.limit_mean() for source in (a.h0, a.h1))
    spreads = [0.0 if s.sampled else s.histogram().moments()[1] / 4 for s in (a.h0, a.h1)]
    thresholds = _between(start, stop, spreads, _points(points))
    variables: dict[str, Any] = {}
    for _, error, source, sign in a.hypotheses:
        found = [
            exponents.Exponent.of(exponents.exponent(source, at, sign, CONFIDENCE), at)
            for at in thresholds
        ]
        value, lower, upper, status, plugin, _ = zip(*found, strict=True)
        name = f"{error}_exponent"
        variables |= {name: value, f"{name}_lower": lower, f"{name}_upper": upper}
        variables |= {f"{name}_plugin": plugin, f"{name}_status": status_names(status)}
    return dataset(("threshold",), variables, {"threshold": a.sign * thresholds})


def moments(a: TwoClass, n: ArrayLike) -> xr.Dataset:
    sizes = _sizes(a, n)
    found = np.array([[h.source.moments(k) for k in sizes.tolist()] for h in a.hypotheses])
    variables = {
        "mean": a.sign * found[..., 0],
        "std": found[..., 1],
        "sigma": found[..., 1] * np.sqrt(sizes),
    }
    names = [h.name for h in a.hypotheses]
    return dataset(("hypothesis", "n"), variables, {"hypothesis": names, "n": sizes})


def group_rows(a: TwoClass, n: int | None, threshold: float) -> list[dict[str, Any]]:
    """A row for each group, with its exponent at the threshold, and its ``error`` if n is given."""
    table = []
    at = a.sign * threshold
    for hypothesis, _, source, sign in a.hypotheses:
        rows, ranks = [], []
        for group in source.by_group(n, at, sign):
            rate = exponents.Exponent.of(group.exponent, at)
            row: dict[str, Any] = {
                "group": group.name,
                "hypothesis": hypothesis,
                "count": group.rows,
                "share": group.share,
                "mean": a.sign * group.mean,
                "std": group.std,
                "exponent": rate.value,
                "exponent_status": rate.status.name,
            }
            chance = 0.0
            if group.error is not None:
                row["error"], chance = group.error, np.nan_to_num(group.error.log_plugin)
            rows.append(row)
            ranks.append((-chance, rate.plugin, -sign * group.mean))
        worst = min(ranks, default=None)
        table += [row | {"worst": rank == worst} for row, rank in zip(rows, ranks, strict=True)]
    return table


def by_group(
    a: TwoClass, n: int | None, threshold: float | None, alpha: float | None
) -> xr.Dataset:
    if not any(h.source.groups for h in a.hypotheses):
        raise ValueError("this analysis has no groups; pass groups0 or groups1 to analyze")
    if alpha is not None and (n is None or threshold is not None):
        raise ValueError("alpha needs n, and takes the place of threshold")
    n = None if n is None else int(a.checked_n(n))
    if n is not None and alpha is not None:
        threshold = a.threshold(n, alpha)
    threshold = a.chernoff.threshold if threshold is None else threshold
    if math.isnan(threshold):
        raise ValueError(
            f"no threshold holds alpha = {alpha} at n = {n}; raise n or give a threshold"
        )
    rows = group_rows(a, n, threshold)
    variables = {key: [row[key] for row in rows] for key in rows[0]}
    if n is not None:
        variables |= Estimate.stack(variables.pop("error")).columns("error")
    labels = variables.pop("group")
    if len(set(labels)) < len(labels):
        labels = [f"{row['hypothesis']}: {row['group']}" for row in rows]
    return dataset(("group",), variables, {"group": labels}, threshold=threshold)
