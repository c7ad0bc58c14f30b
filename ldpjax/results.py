"""The one result type and the one status enum.

Probabilities are natural logs throughout, so that 1e-400 survives.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Side = Literal["upper", "lower"]
"""``"upper"`` is the event T ≥ γ and ``"lower"`` the event T < γ."""

CONFIDENCE = 0.95
"""The two-sided level of every interval, unless the caller names another."""

LOG_10 = math.log(10.0)


class Status(enum.IntEnum):
    """Why a number can or cannot be quoted. Stored files hold the values: never renumber them."""

    OK = 0
    AT_EDGE = 1
    BEYOND_SUPPORT = 2
    NOT_CONVERGED = 3
    TOO_FEW_SAMPLES = 4
    HEAVY_TAIL = 5
    BEYOND_DATA = 6
    DEPENDENT_ROWS = 7
    NO_THRESHOLD = 8
    NOT_SEPARATED = 9
    OUTSIDE_TILTS = 10
    NO_EVENTS = 11
    BUDGET_EXHAUSTED = 12
    NOT_MIXING = 13
    NOT_FINITE = 14
    NO_EXPONENT = 15
    TOO_FEW_SUBJECTS = 16
    CONTRADICTED = 17
    NO_LISTED_SIZE = 18
    SHORT_SUBJECTS = 19
    NOT_A_MEAN = 20
    DEPENDENT_STEPS = 21
    TOO_MANY_STEPS = 22

    @property
    def reason(self) -> str:
        """The cause, in a few words."""
        return _EXPLANATIONS[self][0]

    @property
    def remedy(self) -> str:
        """What would help."""
        return _EXPLANATIONS[self][1]


_EXPLANATIONS = {
    Status.OK: ("ok", ""),
    Status.AT_EDGE: ("at the edge of the support", ""),
    Status.BEYOND_SUPPORT: ("beyond the support", ""),
    Status.NOT_CONVERGED: ("not converged", "look for extreme outliers, or clip the scores"),
    Status.TOO_FEW_SAMPLES: ("too few effective samples", "collect more scores"),
    Status.HEAVY_TAIL: ("heavy tail", "clip the scores, or collect more of them"),
    Status.BEYOND_DATA: ("beyond the data", "collect more scores, or clip them"),
    Status.DEPENDENT_ROWS: (
        "dependent rows",
        "name the subjects or groups, declare a series or independence, or record a longer series",
    ),
    Status.NO_THRESHOLD: (
        "no threshold holds this level",
        "raise alpha or n, or collect more scores",
    ),
    Status.NOT_SEPARATED: (
        "the classes are not clearly separated",
        "collect more scores, or improve the detector",
    ),
    Status.OUTSIDE_TILTS: ("outside the sampled tilts", "sample a wider range of tilts"),
    Status.NO_EVENTS: ("no events seen", "run more trials, or check that it can be reached"),
    Status.BUDGET_EXHAUSTED: ("budget exhausted", "raise the budget or the relative error"),
    Status.NOT_MIXING: ("chains did not mix", "run longer chains, or reparametrize the model"),
    Status.NOT_FINITE: (
        "the statistic was NaN or overflowed",
        "make the statistic finite everywhere",
    ),
    Status.NO_EXPONENT: ("the error does not fall exponentially", "read the error at each n"),
    Status.TOO_FEW_SUBJECTS: ("too few subjects", "collect scores from more subjects"),
    Status.CONTRADICTED: (
        "consecutive rows of the input err more often",
        "name the subjects or groups, or declare a series",
    ),
    Status.NO_LISTED_SIZE: ("no listed size is enough", "add larger values of n"),
    Status.SHORT_SUBJECTS: ("too few rows a subject", "record more rows of each, or lower n"),
    Status.NOT_A_MEAN: (
        "the statistic is not a mean of scores",
        "use required_n, and apply its threshold to the statistic",
    ),
    Status.DEPENDENT_STEPS: (
        "a running sum is computed only for independent observations",
        "use the fixed rule, or give one score for each independent block",
    ),
    Status.TOO_MANY_STEPS: (
        "a running sum would take too many observations",
        "use the fixed rule, or give the mean of each block of scores",
    ),
}
_BY_VALUE = np.array(list(Status), dtype=object)


def status_names(statuses: ArrayLike) -> Any:
    """Statuses as an array of text, which files can hold."""
    return np.array([status.name for status in Status])[np.asarray(statuses, np.intp)]


def binomial_interval(
    count: ArrayLike, trials: ArrayLike, confidence: float = CONFIDENCE
) -> tuple[Any, Any]:
    """The logs of the exact (Clopper-Pearson) limits on a probability, from counted events."""
    from scipy.special import betainccinv, betaincinv

    hits, total = np.asarray(count, np.float64), np.asarray(trials, np.float64)
    miss = (1 - confidence) / 2
    lower = np.where(hits > 0, betaincinv(hits, total - hits + 1, miss), 0.0)
    upper = np.where(hits < total, betainccinv(hits + 1, total - hits, miss), 1.0)
    with np.errstate(divide="ignore"):
        return np.log(lower)[()], np.log(upper)[()]


def format_probability(log_p: float, *, round_up: bool = False) -> str:
    """Write exp(log_p) to three digits, however small. A bound is rounded up, so it still holds."""
    if math.isnan(log_p):
        return "n/a"
    if log_p == -math.inf:
        return "0"
    exponent = math.floor(log_p / LOG_10)
    digits = 100 * 10 ** (log_p / LOG_10 - exponent)
    mantissa = (math.ceil(digits - 1e-9) if round_up else round(digits)) / 100
    if mantissa >= 10:
        mantissa, exponent = mantissa / 10, exponent + 1
    if exponent >= -3:
        return f"{mantissa * 10.0**exponent:.3g}"
    return f"{mantissa:.2f}e{exponent}"


class Verdict(NamedTuple):
    """One probability in logs, or one exponent, before anything is withheld."""

    plugin: float
    lower: float
    upper: float
    status: Status
    method: str = "convolution"
    extrapolated: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A probability, or an array of them, with an interval and a verdict.

    Build one with :meth:`of`, which withholds what the status does not support.

    Attributes:
        log_p: The estimate. NaN unless ``ok``.
        log_lower: The lower end of the interval; −inf unless ``ok``.
        log_upper: The upper end. It can be quoted as a bound whatever the status.
        status: A :class:`Status`, or an object array of them.
        method: How the number was computed.
        log_plugin: The unguarded value, for studying the method. Never quote it.
        extrapolated: Whether it rests on a tail fitted beyond the data.
    """

    log_p: Any
    log_lower: Any
    log_upper: Any
    status: Any
    method: str
    log_plugin: Any
    extrapolated: Any = False

    @classmethod
    def of(
        cls,
        log_plugin: ArrayLike,
        log_lower: ArrayLike,
        log_upper: ArrayLike,
        status: ArrayLike,
        method: str,
        extrapolated: ArrayLike = False,
    ) -> Estimate:
        """Broadcast the parts, and withhold the estimate wherever the status is not OK."""
        plugin, lower, upper, code, fitted = np.broadcast_arrays(
            *(np.asarray(x, np.float64) for x in (log_plugin, log_lower, log_upper)),
            np.asarray(status, np.intp),
            np.asarray(extrapolated, bool),
        )
        ok = code == Status.OK
        return cls(
            log_p=np.where(ok, plugin, np.nan)[()],
            log_lower=np.where(ok, np.minimum(lower, plugin), -np.inf)[()],
            log_upper=np.fmin(np.where(ok, np.maximum(upper, plugin), upper), 0.0)[()],
            status=_BY_VALUE[code[()]],
            method=method,
            log_plugin=plugin.copy()[()],
            extrapolated=fitted.copy()[()],
        )

    @classmethod
    def stack(cls, estimates: Sequence[Estimate]) -> Estimate:
        """Join estimates of one shape along a new first axis."""
        plugin, lower, upper, status, fitted = (
            [getattr(e, name) for e in estimates]
            for name in ("log_plugin", "log_lower", "log_upper", "status", "extrapolated")
        )
        methods = dict.fromkeys(m for e in estimates for m in e.method.split(", ") if m)
        return cls.of(plugin, lower, upper, status, ", ".join(methods), fitted)

    @property
    def ok(self) -> Any:
        """Whether the data support ``log_p``."""
        return (np.asarray(self.status) == Status.OK)[()]

    @property
    def p(self) -> Any:
        """``exp(log_p)``, which underflows to 0 below 1e-308."""
        return np.exp(self.log_p)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.log_p)

    def __getitem__(self, index: Any) -> Estimate:
        parts = (self.log_plugin, self.log_lower, self.log_upper, self.status, self.extrapolated)
        plugin, lower, upper, status, fitted = (x[index] for x in np.broadcast_arrays(*parts))
        return Estimate.of(plugin, lower, upper, status, self.method, fitted)

    def columns(self, prefix: str) -> dict[str, Any]:
        """The fields as table columns named ``prefix_log_p`` and so on, with the status by name."""
        fields = ("log_p", "log_lower", "log_upper", "log_plugin")
        values = {f"{prefix}_{field}": getattr(self, field) for field in fields}
        return {**values, f"{prefix}_status": status_names(self.status)}

    def brief(self) -> str:
        """One probability as table text: ``p [lower, upper]``, or ``< bound`` when withheld."""
        upper = format_probability(self.log_upper, round_up=True)
        mark = ", extrapolated" if self.extrapolated else ""
        if not self.ok:
            return f"< {upper}{mark}"
        lower = format_probability(self.log_lower)
        return f"{format_probability(self.log_p)} [{lower}, {upper}]{mark}"

    def __str__(self) -> str:
        if self.shape:
            return "\n".join(f"{list(i)} {self[i]}" for i in np.ndindex(self.shape))
        if self.ok:
            return self.brief()
        return f"{self.brief()} ({self.status.reason}: {self.status.remedy})"

    def __repr__(self) -> str:
        return f"Estimate(\n{self}\n)" if self.shape else f"Estimate({self})"


def strict(value: Any) -> Any:
    """Plain Python values, with None for whatever strict JSON cannot hold."""
    if isinstance(value, Estimate):
        logs = {
            "log10_p": value.log_p,
            "log10_lower": value.log_lower,
            "log10_upper": value.log_upper,
        }
        plain = {key: log / LOG_10 for key, log in logs.items()}
        return strict(plain | {"status": value.status, "extrapolated": value.extrapolated})
    if isinstance(value, dict):
        # An Estimate under the key "estimate" lends its own keys to the dictionary.
        items = {key: strict(item) for key, item in value.items()}
        return items.pop("estimate", {}) | items
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, Status):
        return value.name
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
