"""The error exponents of a trained mixture, for each true value of its parameter.

At each threshold one combination of the components' scores decides the exponent. It is found
first, and its sample then goes through the same checks as any detector's scores.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ldpjax import checks
from ldpjax.analysis.exponents import Exponent
from ldpjax.detectors.networks import Mixture, named_classes
from ldpjax.detectors.scoring import map_rows
from ldpjax.exact.convolution import Floats, dot
from ldpjax.inference.dependence import is_dependent
from ldpjax.inference.summary import Summary
from ldpjax.precision import host_float64
from ldpjax.results import CONFIDENCE, Side, Status
from ldpjax.sources.independent import Independent
from ldpjax.theory import composite_exponent

MAX_THRESHOLDS = 1000


def _exponents(scores: Floats, nulls: int, thresholds: Floats, side: Side) -> list[Exponent]:
    with host_float64():
        found = composite_exponent(
            scores[:, nulls:], thresholds, side, null_scores=scores[:, :nulls]
        )
        found = jax.device_get(found)

    def checked(threshold: float, plugin: float, coefficients: Floats) -> Exponent:
        status = Status.NOT_CONVERGED
        if not math.isnan(plugin):
            summary, status = Summary().add(dot(scores, coefficients)), Status.DEPENDENT_ROWS
            if not is_dependent(summary.rows, len(thresholds)):
                source = Independent(summary)
                return Exponent.of(
                    source.exponent(threshold, checks.side(side), CONFIDENCE), threshold
                )
        return Exponent(math.nan, math.nan, math.nan, status, plugin, threshold)

    return list(map(checked, thresholds, found.exponent, found.coefficients))


def _variables(name: str, dim: str, table: list[list[Exponent]]) -> dict[str, Any]:
    values = np.array(table, float)
    statuses = [[exponent.status.name for exponent in row] for row in table]
    names = f"{name}_exponent", f"{name}_lower", f"{name}_upper"
    columns = {column: values[..., i] for i, column in enumerate(names)} | {
        f"{name}_status": statuses
    }
    return {column: ((dim, "threshold"), data) for column, data in columns.items()}


def characterize_mixture(
    mixture: Mixture, x0: Any, x1: Any, thresholds: ArrayLike | None = None
) -> xr.Dataset:
    """Both error exponents of a mixture under each component, and the dominance check.

    Args:
        mixture: A trained :class:`~ldpjax.detectors.Mixture`.
        x0: Held-out, independent rows from H0; a list of such arrays if H0 is composite.
        x1: A list, with held-out rows for each θ.
        thresholds: Shape (k,). By default 21, from T's limit under H0 to its largest under H1.

    Returns:
        ``false_alarm_exponent`` (null, threshold) and ``miss_exponent`` (theta, threshold), each
        with ``_lower``, ``_upper`` and ``_status``, and NaN unless that is "OK". ``margin``
        (theta, rival) is the mean under θ of θ's score less the rival's, with ``margin_stderr``.
        ``dominant`` (theta) says whether every margin exceeds two standard errors, which is the
        condition (36, 37) of Braca et al. for θ's own network to take over as n grows.
    """
    if not isinstance(mixture, Mixture):
        raise ValueError(f"expected a Mixture; got {type(mixture).__name__}. Use characterize")
    nulls = mixture.null_components
    classes = [
        np.concatenate(
            list(
                map_rows(
                    lambda row: mixture.scores(row).reshape(nulls + mixture.components), x, name
                )
            )
        )
        for name, x in named_classes(mixture, x0, x1).items()
    ]
    if thresholds is None:
        limits = [s.mean(0)[nulls:].max() - s.mean(0)[:nulls].max() for s in classes]
        thresholds = np.linspace(max(limits[:nulls]), max(limits[nulls:]), 21)
    grid = np.atleast_1d(checks.numbers("thresholds", thresholds))
    if grid.ndim > 1 or not 0 < grid.size <= MAX_THRESHOLDS or not np.isfinite(grid).all():
        raise ValueError(f"thresholds must be a list of 1 to {MAX_THRESHOLDS} finite numbers")
    gaps = [s[:, [nulls + k]] - s[:, nulls:] for k, s in enumerate(classes[nulls:])]
    margin = np.array([gap.mean(0) for gap in gaps])
    stderr = np.array([gap.std(0) / math.sqrt(len(gap)) for gap in gaps])
    alarms = [_exponents(s, nulls, grid, "upper") for s in classes[:nulls]]
    misses = [_exponents(s, nulls, grid, "lower") for s in classes[nulls:]]
    variables = {
        **_variables("false_alarm", "null", alarms),
        **_variables("miss", "theta", misses),
        "margin": (("theta", "rival"), margin),
        "margin_stderr": (("theta", "rival"), stderr),
        "dominant": ("theta", ((margin > 2 * stderr) | np.eye(len(gaps), dtype=bool)).all(1)),
    }
    thetas = np.arange(len(gaps))
    return xr.Dataset(
        variables, {"threshold": grid, "null": np.arange(nulls), "theta": thetas, "rival": thetas}
    )
