"""How the summary and the page write numbers."""

from __future__ import annotations

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

from ldpjax.results import Estimate, format_probability

Findings = dict[str, Any]


def target(p: float) -> str:
    return f"{p:g}".replace("e-0", "e-")


def threshold(found: Findings, value: float, n: int) -> str:
    """To a thousandth of T's spread, and rounded toward fewer false alarms.

    Far from a class, its distance counts in place of its spread. Scores that crowd against ±1
    spread no further than they lie from it.
    """
    if math.isnan(value):
        return "none"
    if value == found["fixed_threshold"]:
        return f"{value:.15g}"
    spreads = [
        max(own["std"] / math.sqrt(n), abs(value - own["mean"]) / 10) if own["std"] else math.inf
        for own in filter(None, (found["h0"], found["h1"]))
    ]
    spread = min(*spreads, 10 * abs(abs(value) - 1) or math.inf)
    digits = (
        4 + math.floor(math.log10(max(abs(value) / spread, 1))) if math.isfinite(spread) else 10
    )
    rounding = ROUND_FLOOR if found["lower_is_h1"] else ROUND_CEILING
    exact = Decimal(f"{value:.15g}" if digits < 15 else repr(float(value)))
    return repr(float(Context(min(digits, 17), rounding).plus(exact)) + 0.0).removesuffix(".0")


def observations(n: int) -> str:
    return "1 observation" if n == 1 else f"{n:,} observations"


def probability(estimate: Estimate) -> str:
    """For a table: the estimate, or its bound and why it is withheld."""
    explained = estimate.status and not estimate.extrapolated
    return estimate.brief() + (f" ({estimate.status.reason})" if explained else "")


def percent(log_p: float, *, round_up: bool = False, digits: int = 3) -> str:
    """For a sentence: a percentage, unless that would be mostly zeros."""
    text = format_probability(log_p, round_up=round_up)
    return text if "e" in text or text in ("0", "n/a") else f"{100 * float(text):.{digits}g}%"


def rate(estimate: Estimate) -> str:
    """For a sentence: the estimate and its interval, or its bound."""
    upper = percent(estimate.log_upper, round_up=True)
    if not estimate.ok:
        return f"below {upper}" + (" (extrapolated)" if estimate.extrapolated else "")
    return f"{percent(estimate.log_p)} [{percent(estimate.log_lower)}, {upper}]"
