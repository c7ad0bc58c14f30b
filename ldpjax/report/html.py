"""Findings and figures as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import datetime
import importlib.metadata
import io
import math
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import jinja2

from ldpjax import plots
from ldpjax.atomic import replacing
from ldpjax.report import wording
from ldpjax.report.headline import headline
from ldpjax.report.numbers import Findings
from ldpjax.report.tables import Table, classes, tables
from ldpjax.results import Estimate, Status, format_probability

if TYPE_CHECKING:
    import xarray as xr

_OPTIONS = ["alpha", "beta", "confidence", "sequential", "run_length", "fixed_threshold"]
_OPTIONS += ["dependence", "lower_is_h1", "log_odds", "clip"]

_CAPTIONS = {
    "score_map": "The map from a raw score, as it is saved.",
    "errors": "Errors of T against n, with 95% bands. Triangles are bounds on withheld estimates.",
    "det": "Misses against false alarms as the threshold moves.",
    "single_det": "One score's misses against its false alarms, on probit axes, with a 95% band.",
    "tail": "H0's most extreme scores, and the law extrapolated from them, in its 95% band.",
    "levels": "How one score's extrapolated threshold moves with the level of the fit.",
    "histograms": "The scores of each class, with the thresholds that the headline gives.",
    "lmgf": "Each class's log moment generating function, before any checks.",
    "rates": "How fast each error falls with n at a fixed threshold, where the data support it.",
    "tradeoff": "What one exponent costs in the other.",
    "backtest": "Predicted against counted errors.",
}


def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("ldpjax.report")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    ).get_template(name)


def _figure(kind: str, table: xr.Dataset) -> dict[str, str]:
    from matplotlib.figure import Figure

    figure, svg = Figure((5.4, 3.7), layout="constrained"), io.BytesIO()
    getattr(plots, kind)(table, figure.subplots())
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return {"caption": _CAPTIONS[kind], "svg": base64.b64encode(svg.getvalue()).decode()}


def _brief(row: xr.Dataset, prefix: str) -> str:
    plugin, lower, upper = (row[f"{prefix}_log_{part}"] for part in ("plugin", "lower", "upper"))
    return Estimate.of(plugin, lower, upper, Status[row[f"{prefix}_status"].item()], "").brief()


def _backtest(table: xr.Dataset) -> Table:
    rows = [
        [
            row.error.item(),
            f"{row.n.item():,}",
            f"{row.threshold.item():.5g}",
            _brief(row, "predicted"),
            _brief(row, "counted"),
            f"{row.events.item():,} of {row.trials.item():,}",
            "yes" if row.agrees else "no",
        ]
        for row in (table.isel(check=i) for i in range(table.sizes["check"]))
    ]
    title = f"The two intervals overlap in {int(table.agrees.sum())} of {len(rows)} checks"
    title += f", which reach n = {table.n.max().item():,}"
    return Table(
        title, ["error", "n", "threshold", "predicted", "counted", "events", "overlap"], rows
    )


def _comparison(table: xr.Dataset) -> Table:
    def ratio(log: float) -> str:
        if not math.isfinite(log):
            return "0" if log < 0 else "∞"
        return (
            f"{math.exp(log):.3g}"
            if abs(log) < 6
            else format_probability(log)
            if log < 0
            else f"1/{format_probability(-log)}"
        )

    rows = []
    for i, name in enumerate(table.detector.values):
        row = table.isel(detector=i)
        status = Status[row.status.item()]
        limits = f"[{ratio(float(row.log_ratio_lower))}, {ratio(float(row.log_ratio_upper))}]"
        value = (
            f"{limits} ({status.reason})" if status else f"{ratio(float(row.log_ratio))} {limits}"
        )
        rows.append([str(name), _brief(row, "miss"), value if i else "1"])
    title = f"Misses at n = {table.attrs['n']:,} and α = {table.attrs['alpha']:g}"
    return Table(title, ["detector", "miss [95% interval]", "ratio to the first"], rows)


def _record(found: Findings, inputs: Mapping[str, str]) -> dict[str, str]:
    """What a reader needs to make the page again."""
    options = [f"{name} = {found[name]}" for name in _OPTIONS if found.get(name) is not None]
    return {
        "Date": datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "Made with": f"ldpjax {importlib.metadata.version('ldpjax')}",
        **inputs,
        "Options": ", ".join(options),
    }


def write_report(
    path: str | os.PathLike[str],
    found: Findings,
    drawn: Mapping[str, xr.Dataset],
    comparison: xr.Dataset | None,
    inputs: Mapping[str, str],
) -> None:
    """Write the page atomically.

    ``drawn`` holds the Dataset for each kind of plot, and ``inputs`` the record of what was read.
    """
    page = _template("report.html").render(
        headline=headline(found),
        steps=wording.next_steps(found),
        assumptions=found["assumptions"],
        tables=tables(found),
        remarks=wording.remarks(found),
        readings=wording.other_readings(found),
        readings_title=wording.READINGS_TITLE,
        figures={kind: _figure(kind, table) for kind, table in drawn.items()},
        backtest=_backtest(drawn["backtest"]) if "backtest" in drawn else None,
        comparison=None if comparison is None else _comparison(comparison),
        comparison_note=None if comparison is None else comparison.attrs["note"],
        record=_record(found, inputs),
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def card(found: Findings, notes: Sequence[str]) -> str:
    """A short description for a notebook cell."""
    return _template("card.html").render(scores=classes(found), notes=notes)
