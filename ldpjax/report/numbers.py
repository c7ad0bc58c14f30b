"""How the summary and the page write numbers."""

from __future__ import annotations

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

from ldpjax.exact.search import just_past
from ldpjax.results import Estimate, format_probability

Findings = dict[str, Any]
"""The keys of the JSON output, with Estimates, Statuses and NaN still as they are."""


def target(p: float) -> str:
    return f"{p:g}".replace("e-0", "e-")


def _tied_value(value: float, sign: int) -> float | None:
    """The round number that a threshold lies just past, if scores are tied there; or None."""
    atom = float(f"{value:.12g}") if abs(value) > 4 * just_past(0.0) else 0.0
    return atom if 0.5 <= sign * (value - atom) / just_past(atom) <= 4 else None


def passing(found: Findings, value: float, n: int) -> str:
    """What decides H1, such as "at least 0.5" or "above 0"."""
    text = threshold(found, value, n)
    if text.startswith("just "):
        return text.removeprefix("just ")
    return f"{'at most' if found['lower_is_h1'] else 'at least'} {text}"


def threshold(found: Findings, value: float, n: int) -> str:
    """To a thousandth of T's spread, and rounded toward fewer false alarms.

    Far from a class's mean, a tenth of the distance stands for the spread. Near ±1, where
    probabilities and cosines accumulate, the spread is at most ten times the distance to it.
    """
    if math.isnan(value):
        return "none"
    if value == found["fixed_threshold"]:
        return f"{value:.15g}"
    if (atom := _tied_value(value, -1 if found["lower_is_h1"] else 1)) is not None:
        return f"just {'below' if found['lower_is_h1'] else 'above'} {atom:.12g}"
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


def log_negligible(found: Findings) -> float:
    """Tables and axes stop here: at 1e-30, or at the square of a target if that is lower."""
    return min(math.log(1e-30), 2 * math.log(min(found["alpha"], found["beta"])))


def brief(found: Findings, estimate: Estimate) -> str:
    """For a table: the estimate or its bound, without digits that tell nothing."""
    floor, upper = log_negligible(found), format_probability(estimate.log_upper, round_up=True)
    mark = ", extrapolated" if estimate.extrapolated else ""
    if -math.inf < estimate.log_upper < floor:
        return f"< {format_probability(floor, round_up=True).replace('.00e', 'e')}{mark}"
    if -math.inf < estimate.log_lower < floor:
        return f"< {upper}{mark}"
    if estimate.log_p > math.log(0.99):
        return f"> {min(math.floor(100 * math.exp(estimate.log_lower)), 99) / 100:g}"
    return "not known" if not estimate.ok and upper == "1" else estimate.brief()


def is_far_out(found: Findings, threshold: float) -> bool:
    """Whether a threshold is over ten times the range of H0's scores away from all of them."""
    low, high = found["ranges"]["h0"]
    return low < high and max(threshold - high, low - threshold) > 10 * (high - low)


def is_usable(found: Findings, threshold: float) -> bool:
    """Whether scores like those seen could pass a threshold, or it is the user's own."""
    if threshold == found["fixed_threshold"] or not found["averages_scores"]:
        return math.isfinite(threshold)
    if not found["h1"]:
        return math.isfinite(threshold) and not is_far_out(found, threshold)
    low, high = found["ranges"]["h1"]
    return bool(threshold >= low if found["lower_is_h1"] else threshold <= high)


def probability(found: Findings, estimate: Estimate) -> str:
    """The same, with why an estimate is withheld."""
    explained = estimate.status and not estimate.extrapolated
    return brief(found, estimate) + (f" ({estimate.status.reason})" if explained else "")


def rough(count: float) -> str:
    """A count or a mean count, to three digits."""
    if count >= 1e7:
        return f"{count:.3g}".replace("e+0", "e").replace("e+", "e")
    return f"{float(f'{count:.3g}'):,.12g}"


def ratio(log: float) -> str:
    """A ratio of probabilities from its log, however large or small."""
    if not math.isfinite(log):
        return "0" if log < 0 else "∞"
    if abs(log) < 6:
        return f"{math.exp(log):.3g}"
    return format_probability(log) if log < 0 else f"1/{format_probability(-log)}"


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
