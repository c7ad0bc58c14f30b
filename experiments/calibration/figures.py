"""From repeated answers to the figures that the study reports."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pandas as pd

import ldpjax as ldp

Row = dict[str, Any]


class Claim(NamedTuple):
    """A measured figure, and the bound that it must meet: ``way`` is "≥" or "≤"."""

    text: str
    value: float
    way: str
    bound: float

    @property
    def holds(self) -> bool:
        return self.value >= self.bound if self.way == "≥" else self.value <= self.bound


def answer(estimate: ldp.Estimate, log_truth: float, **case: Any) -> Row:
    """Logs are measured from the truth."""
    logs = {"error": estimate.log_p, "lower": estimate.log_lower, "upper": estimate.log_upper}
    return {**case, "ok": bool(estimate.ok), **{key: log - log_truth for key, log in logs.items()}}


def judged(chosen: float, truth: float, center: float) -> Row:
    """Whether a threshold holds, and how far out it lies beside the true one; nothing for NaN."""
    if math.isnan(chosen):
        return {}
    return {
        "holds": float(chosen >= truth - 1e-13),
        "distance": (chosen - center) / (truth - center),
    }


def figures(rows: pd.DataFrame) -> dict[str, float]:
    found = {}
    if "ok" in rows:
        ok, far_off = rows[rows.ok], rows.upper < -math.log(10)
        found = {
            "answered": rows.ok.mean(),
            "covered": ((ok.lower <= 1e-9) & (ok.upper >= -1e-9)).mean(),
            "ok, limit 10× low": (ok.upper < -math.log(10)).mean(),
            "any limit 10× low": far_off.mean(),
        }
    if "holds" in rows:
        found |= {"thresholds hold": rows.holds.mean(), "distance": rows.distance.median()}
    return found


def by_law(rows: pd.DataFrame, figure: str, worst: Callable[..., float] = min) -> float:
    """The worst law's figure."""
    each = (figures(group)[figure] for _, group in rows.groupby("law"))
    return worst(value for value in each if not math.isnan(value))


def print_rows(title: str, table: Mapping[str, Mapping[str, str]]) -> None:
    header = list(next(iter(table.values())))
    print(f"\n| {title} | {' | '.join(header)} |\n|{' --- |' * (len(header) + 1)}")
    for name, cells in table.items():
        print(f"| {name} | {' | '.join(cells.values())} |", flush=True)


def print_table(title: str, rows: pd.DataFrame, by: str | list[str] = "law") -> None:
    def cells(group: pd.DataFrame) -> dict[str, str]:
        return {
            name: "–" if math.isnan(x) else f"{x:.2f}" if name == "distance" else f"{x:.1%}"
            for name, x in figures(group).items()
        }

    table = {str(name): cells(group) for name, group in rows.groupby(by, sort=False)}
    print_rows(title, table | {"all": cells(rows)})
