"""Roots of functions that JAX cannot trace, such as a convolution whose grid follows the data."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from scipy.optimize import brentq
from scipy.special import ndtri_exp

_EXPANSIONS = 40


def first_nonnegative(
    f: Callable[[float], float],
    start: float,
    step: float,
    *,
    xtol: float,
    rtol: float = 0.0,
    ftol: float = 0.0,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    whole: bool = False,
    crowded: Sequence[float] = (),
) -> float:
    """Where an increasing function reaches zero, or NaN if it does not within the bounds.

    The answer is always a point where ``f`` was evaluated and found to be at least 0, so it holds
    even where ``f`` jumps or is not quite monotone.

    Args:
        f: Finite everywhere.
        start: The first point tried.
        step: The first step away from it; later steps grow until the sign changes.
        xtol: Stop when the crossing is known this closely.
        rtol: Or to this share of its distance from the start.
        ftol: Or when a value lies between 0 and this.
        bounds: Where to look.
        whole: Try whole numbers only.
        crowded: Accumulation points, near which ``f`` may change on any scale. There the crossing
            is found to a thousandth of its distance from the point.
    """
    seen: dict[float, float] = {}

    def gap(x: float) -> float:
        x = float(round(x)) if whole else x
        if x not in seen:
            seen[x] = f(x)
        return 0.0 if 0 <= seen[x] < ftol else seen[x] - ftol / 2 or math.ulp(0.0)

    def bracket() -> tuple[float, float]:
        high = min((x for x, value in seen.items() if value >= 0), default=math.nan)
        return max((x for x in seen if x < high), default=high), high

    here = start = min(max(start, bounds[0]), bounds[1])
    for expansion in range(_EXPANSIONS):
        if gap(here) == 0:
            break
        there = min(max(here - math.copysign(step, gap(here)), bounds[0]), bounds[1])
        if (gap(here) > 0) != (gap(there) > 0):
            # A jump at one of these points would otherwise be found only by many bisections.
            for point in crowded:
                for x in (point, point + just_past(point)):
                    if min(here, there) < x < max(here, there):
                        here, there = (x, there) if (gap(x) > 0) == (gap(here) > 0) else (here, x)
            brentq(
                gap, here, there, xtol=max(xtol, rtol * abs(here - start)), maxiter=200, disp=False
            )
            break
        if there in bounds:
            break
        # At first, aim a little past where the secant crosses. After that, only growth is safe.
        gain = abs(gap(here)) - abs(gap(there))
        aimed = 1.3 * abs(gap(there)) / gain if gain > 0 and expansion < 2 else 4.0
        here, step = there, max(min(aimed, 4.0) * step, xtol, whole)

    low, high = bracket()
    for point in crowded:
        finest = just_past(point)
        while high - low > max(1e-3 * min(abs(low - point), abs(high - point)), finest):
            if not gap(high):
                break
            # Halve the logarithm of the distance, which reaches any scale in a few steps.
            near, far = sorted(max(abs(x - point), finest) for x in (low, high))
            middle = point + math.copysign(math.sqrt(near) * math.sqrt(far), low + high - 2 * point)
            if not low < middle < high:
                break
            gap(middle)
            low, high = bracket()
    return high


def just_past(point: float) -> float:
    """A step from the point that is more than any allowance for ties."""
    return max(16 * math.ulp(point), 1e-300)


def normal_margin(log_p: float, log_target: float) -> float:
    """By how many normal deviates a probability is under its target. NaN counts as far over."""
    if math.isnan(log_p):
        return -1e3
    deviate, goal = (float(ndtri_exp(min(max(x, -1e12), -1e-12))) for x in (log_p, log_target))
    margin = math.copysign(min(abs(goal - deviate), 40 + 2 * abs(goal)), log_target - log_p)
    return margin if log_p <= log_target else min(margin, -1e-300)


def invert_tail(
    log_tail: Callable[[float], float],
    log_target: float,
    start: float,
    std: float,
    lattice: tuple[float, float] = (0.0, 0.0),
    crowded: Sequence[float] = (),
    precision: float = 4e-4,
) -> float:
    """The lowest threshold at which a falling tail is at most the target, or NaN.

    The search is on the tail's normal deviate, which is nearly linear in the threshold.

    Args:
        log_tail: The log of the tail at a threshold.
        log_target: The log of the level to hold.
        start: A first guess.
        std: The standard deviation of the statistic.
        lattice: The offset and span of its values. The answer then lies halfway between two of
            them, where rounding cannot change a decision.
        crowded: Values that the statistic may crowd against.
        precision: How far under the target the tail may be, in normal deviates.
    """
    offset, span = lattice
    whole = span > 1e-4 * std
    origin, unit = (offset + span / 2, span) if whole else (0.0, 1.0)

    @functools.cache
    def margin(x: float) -> float:
        return normal_margin(log_tail(origin + x * unit), log_target)

    # A normal deviate moves by 1 for each std, so a step a little longer than that should cross.
    first = float(round((start - origin) / unit)) if whole else start
    step = min(max(1.2 * abs(margin(first)), 0.02), 2.0) * std / unit
    if whole:
        return origin + unit * first_nonnegative(margin, first, max(step, 1), xtol=0.5, whole=True)
    return first_nonnegative(
        margin, first, step, xtol=precision * std / 4, rtol=1e-5, ftol=precision, crowded=crowded
    )
