"""Roots of functions that JAX cannot trace, such as a convolution whose grid follows the data."""

from __future__ import annotations

import math
from collections.abc import Callable

from scipy.optimize import brentq

_EXPANSIONS = 40


def first_nonnegative(
    f: Callable[[float], float],
    start: float,
    step: float,
    *,
    xtol: float,
    ftol: float = 0.0,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    whole: bool = False,
) -> float:
    """Where an increasing function reaches zero, or NaN if it does not within the bounds.

    The answer is always a point where ``f`` was evaluated and found to be at least 0, so it holds
    even where ``f`` jumps or is not quite monotone.

    Args:
        f: Finite everywhere.
        start: The first point tried.
        step: The first step away from it; later steps grow until the sign changes.
        xtol: Stop when the crossing is known this closely.
        ftol: Or when a value lies between 0 and this.
        bounds: Where to look.
        whole: Try whole numbers only.
    """
    seen: dict[float, float] = {}

    def gap(x: float) -> float:
        x = float(round(x)) if whole else x
        if x not in seen:
            seen[x] = f(x)
        return 0.0 if 0 <= seen[x] < ftol else seen[x] - ftol / 2 or math.ulp(0.0)

    here = min(max(start, bounds[0]), bounds[1])
    for expansion in range(_EXPANSIONS):
        if gap(here) == 0:
            break
        there = min(max(here - math.copysign(step, gap(here)), bounds[0]), bounds[1])
        if (gap(here) > 0) != (gap(there) > 0):
            brentq(gap, here, there, xtol=xtol, maxiter=200, disp=False)
            break
        if there in bounds:
            break
        # At first, aim a little past where the secant crosses. After that, only growth is safe.
        gain = abs(gap(here)) - abs(gap(there))
        aimed = 1.3 * abs(gap(there)) / gain if gain > 0 and expansion < 2 else 4.0
        here, step = there, max(min(aimed, 4.0) * step, xtol, whole)
    return min((x for x, value in seen.items() if value >= 0), default=math.nan)
