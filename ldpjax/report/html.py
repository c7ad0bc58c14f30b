"""Findings and figures as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import datetime
import importlib.metadata
import io
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import jinja2

from ldpjax import plots
from ldpjax.atomic import replacing
from ldpjax.report import tables, wording
from ldpjax.report.headline import headline
from ldpjax.report.numbers import Findings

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
    backtest: Sequence[Findings],
    comparison: Findings | None,
    inputs: Mapping[str, str],
) -> None:
    """Write the page atomically.

    ``drawn`` holds the Dataset for each kind of plot, and ``inputs`` the record of what was read.
    """
    page = _template("report.html").render(
        headline=headline(found),
        steps=wording.next_steps(found),
        assumptions=found["assumptions"],
        tables=tables.tables(found),
        remarks=wording.remarks(found),
        readings=wording.other_readings(found),
        readings_title=wording.READINGS_TITLE,
        figures={kind: _figure(kind, table) for kind, table in drawn.items()},
        backtest=tables.backtest(backtest) if backtest else None,
        comparison=comparison and tables.comparison(comparison),
        comparison_note=comparison and comparison["note"],
        record=_record(found, inputs),
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def card(found: Findings, notes: Sequence[str]) -> str:
    """A short description for a notebook cell."""
    return _template("card.html").render(scores=tables.classes(found), notes=notes)
