"""An Analysis's answers as labelled tables. xarray loads only when one is asked for."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldpjax import checks
from ldpjax.analysis import exponents
from ldpjax.analysis.source import Source
from ldpjax.estimation.groups import Grouped
from ldpjax.estimation.sources import ScoreSource
from ldpjax.results import CONFIDENCE, Estimate, Side, status_names

if TYPE_CHECKING:
    import xarray as xr

    from ldpjax.analysis.core import Analysis

HYPOTHESES = ["H0", "H1"]


def dataset(
    dims: tuple[str, ...], variables: dict[str, Any], coords: dict[str, Any], **attrs: Any
) -> xr.Dataset:
    """Variables that all have the same dimensions."""
    import xarray as xr

    return xr.Dataset({name: (dims, np.asarray(v)) for name, v in variables.items()}, coords, attrs)


def sides(a: Analysis) -> list[tuple[Source, Side]]:
    """Each hypothesis, with the side on which it errs."""
    return [(a.h0, "upper"), (a.h1, "lower")]


def _sizes(a: Analysis, n: ArrayLike) -> NDArray[np.int64]:
    sizes = np.atleast_1d(a.checked_n(n))
    if sizes.ndim > 1:
        raise ValueError(f"n must be a number or a list of numbers; got shape {sizes.shape}")
    return checks.broadcast(sizes)[0]


def _points(points: int) -> int:
    if not 2 <= points <= checks.MAX_POINTS:
        raise ValueError(f"points must be from 2 to {checks.MAX_POINTS:,}; got {points}")
    return points


class Errors(NamedTuple):
    """Both errors along n."""

    n: NDArray[np.int64]
    threshold: NDArray[np.float64]
    false_alarm: Estimate
    miss: Estimate


def errors(
    a: Analysis,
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
    false_alarm, miss = (
        f(sizes, at, method, confidence or CONFIDENCE) for f in (a.false_alarm, a.miss)
    )
    if alpha is not None:
        status = false_alarm.status.copy()
        for i in np.flatnonzero(np.isnan(at)):
            status[i] = a.why_no_threshold(int(sizes[i]), given[i])
        false_alarm = dataclasses.replace(false_alarm, status=status)
    return Errors(sizes, at, false_alarm, miss)


def curve(
    a: Analysis,
    n: ArrayLike,
    alpha: ArrayLike | None,
    threshold: ArrayLike | None,
    method: str,
    confidence: float | None,
) -> xr.Dataset:
    found = errors(a, n, alpha, threshold, method, confidence)
    variables = {
        "threshold": found.threshold,
        **found.false_alarm.columns("false_alarm"),
        **found.miss.columns("miss"),
    }
    return dataset(("n",), variables, {"n": found.n}, method=method)


def _between(start: float, stop: float, spreads: list[float], points: int) -> NDArray[np.float64]:
    """Thresholds that crowd toward an end where T is narrow, so that both errors are resolved."""
    share = np.linspace(0, 1, 20 * points) ** 3
    fine = start + (stop - start) * np.union1d(share, 1 - share)
    near, far = (4 * spread or abs(stop - start) or 1.0 for spread in spreads)
    position = np.arcsinh((fine - start) / near) + np.arcsinh((fine - stop) / far)
    return np.interp(np.linspace(position[0], position[-1], points), position, fine)


def det(a: Analysis, n: ArrayLike, points: int) -> xr.Dataset:
    sizes, points = _sizes(a, n), _points(points)
    rows = []
    for k in sizes.tolist():
        marks = [source.guess(k, math.log(0.5), side) for source, side in sides(a)]
        spreads = [source.bulk(k)[1] for source, _ in sides(a)]
        # Classes that overlap at this n need thresholds outside their means too.
        beyond = max(2.5 * min(spreads) - abs(marks[1] - marks[0]), 0)
        rows.append(_between(min(marks) - beyond, max(marks) + beyond, spreads, points))
    thresholds = a.sign * np.array(rows)
    variables = {
        "threshold": thresholds,
        **a.false_alarm(sizes[:, None], thresholds).columns("false_alarm"),
        **a.miss(sizes[:, None], thresholds).columns("miss"),
    }
    table = dataset(("n", "point"), variables, {"n": sizes})
    return table if np.ndim(n) else table.isel(n=0)


def tradeoff(a: Analysis, points: int) -> xr.Dataset:
    start, stop = sorted(source.limit_mean() for source, _ in sides(a))
    spreads = [s.summary.std / 4 if isinstance(s, ScoreSource) else 0.0 for s, _ in sides(a)]
    thresholds = _between(start, stop, spreads, _points(points))
    variables: dict[str, Any] = {}
    for error, (source, side) in zip(("false_alarm", "miss"), sides(a), strict=True):
        found = [
            exponents.Exponent.of(exponents.exponent(source, at, side, CONFIDENCE), at)
            for at in thresholds
        ]
        value, lower, upper, status, plugin, _ = zip(*found, strict=True)
        name = f"{error}_exponent"
        variables |= {name: value, f"{name}_lower": lower, f"{name}_upper": upper}
        variables |= {f"{name}_plugin": plugin, f"{name}_status": status_names(status)}
    return dataset(("threshold",), variables, {"threshold": a.sign * thresholds})


def moments(a: Analysis, n: ArrayLike) -> xr.Dataset:
    sizes = _sizes(a, n)
    found = np.array([[source.moments(k) for k in sizes.tolist()] for source in (a.h0, a.h1)])
    variables = {
        "mean": a.sign * found[..., 0],
        "std": found[..., 1],
        "sigma": found[..., 1] * np.sqrt(sizes),
    }
    return dataset(("hypothesis", "n"), variables, {"hypothesis": HYPOTHESES, "n": sizes})


def group_rows(a: Analysis, n: int | None, threshold: float) -> list[dict[str, Any]]:
    """A row for each group, with its exponent at the threshold, and its ``error`` if n is given."""
    table = []
    at = a.sign * threshold
    for hypothesis, (source, side) in zip(HYPOTHESES, sides(a), strict=True):
        if not isinstance(source, Grouped):
            continue
        rows, ranks = [], []
        for (name, member), share in zip(source.groups.items(), source.shares, strict=True):
            rate = exponents.Exponent.of(exponents.exponent(member, at, side, CONFIDENCE), at)
            row: dict[str, Any] = {
                "group": name,
                "hypothesis": hypothesis,
                "count": member.summary.count,
                "share": share,
                "mean": a.sign * member.summary.mean,
                "std": member.summary.std,
                "exponent": rate.value,
                "exponent_status": rate.status.name,
            }
            if n is not None:
                row["error"] = member.tail(n, at, side, CONFIDENCE)
            rows.append(row)
            chance = 0.0 if n is None else row["error"].log_plugin
            ranks.append((-chance, rate.plugin, -checks.side(side) * member.summary.mean))
        worst = min(ranks)
        table += [row | {"worst": rank == worst} for row, rank in zip(rows, ranks, strict=True)]
    return table


def by_group(
    a: Analysis, n: int | None, threshold: float | None, alpha: float | None
) -> xr.Dataset:
    if not (isinstance(a.h0, Grouped) or isinstance(a.h1, Grouped)):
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
