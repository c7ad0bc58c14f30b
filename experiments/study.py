"""What the paper's experiments share: options, saved data, figures drawn from it, and claims."""

from __future__ import annotations

import argparse
import dataclasses
import json
import platform
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib import rc_context
from matplotlib.figure import Figure

import ldpjax as ldp
from ldpjax.atomic import replacing
from ldpjax.results import Side

Tables = Mapping[str, xr.Dataset]

JOURNAL: Any = {
    "font.family": "STIXGeneral",
    "mathtext.fontset": "stix",
    "font.size": 10,
    "axes.titlesize": 10,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 130,
}
ENOUGH_EVENTS = 100
ERRORS: dict[str, Side] = {"false_alarm": "upper", "miss": "lower"}


class Claim(NamedTuple):
    """A statement checked against the data. One that the paper makes may be known not to hold."""

    statement: str
    holds: bool
    evidence: str
    expected: bool = True


def listed(values: Any, spec: str = ".5g") -> str:
    """Numbers as text, for a claim's evidence."""
    return ", ".join(format(value, spec) for value in np.ravel(values))


def columns(prefix: str, estimate: ldp.Estimate, dims: str | tuple[str, ...]) -> dict[str, Any]:
    """An Estimate as Dataset variables, named as ``Analysis.curve`` names them."""
    return {name: (dims, values) for name, values in estimate.columns(prefix).items()}


def plentiful(table: xr.Dataset, prefix: str, trials: float) -> xr.DataArray:
    """Where a count rests on 100 events or more."""
    return table[f"{prefix}_log_p"] >= np.log((ENOUGH_EVENTS - 0.5) / trials)


def agreement(pairs: Iterable[tuple[xr.Dataset, str, str]], trials: float) -> Claim:
    """Predictions against Monte Carlo, for (table, predicted prefix, counted prefix) triples.

    A point counts if it has 100 events. It agrees if the gap between the two values is within their
    joint 95% interval; a withheld prediction never agrees.
    """
    verdicts = []
    for table, *prefixes in pairs:
        names = [f"{prefix}_log_{part}" for prefix in prefixes for part in ("p", "lower", "upper")]
        parts = xr.broadcast(plentiful(table, prefixes[1], trials), *(table[k] for k in names))
        enough, p, low, high, q, q_low, q_high = (x.values for x in parts)
        with np.errstate(invalid="ignore"):
            room = np.where(p > q, np.hypot(p - low, q_high - q), np.hypot(high - p, q - q_low))
            agrees = np.abs(p - q) <= room + 1e-12
        verdicts += agrees[enough].tolist()
    return Claim(
        "The default prediction agrees with Monte Carlo at 90% of the points with 100 events",
        bool(verdicts) and sum(verdicts) >= 0.9 * len(verdicts),
        f"{sum(verdicts)} of {len(verdicts)}",
    )


def _provenance(settings: Any, seed: int) -> dict[str, Any]:
    packages = {name: version(name) for name in ("ldpjax", "jax", "flax", "blackjax", "numpy")}
    return {
        "settings": json.dumps(dataclasses.asdict(settings), default=str),
        "seed": seed,
        "versions": json.dumps({"python": platform.python_version(), **packages}),
    }


def main(
    name: str,
    full: Any,
    quick: Any,
    run: Callable[[int, Any], Tables],
    figures: Callable[[Tables], Mapping[str, Figure]],
    claims: Callable[[Tables], Iterable[Claim]],
    inputs: Mapping[str, str] | None = None,
) -> None:
    """Run an experiment from the command line. Exits with 1 if a claim comes out unexpectedly.

    Args:
        name: The experiment's name, which starts its files' names.
        full: Its settings, as a dataclass.
        quick: Smaller settings.
        run: From the seed and settings to named tables.
        figures: From the tables, as read back from the file, to named figures.
        claims: From those tables to the checked claims.
        inputs: Settings that are paths and can be given as options, each with its help.
    """
    parser = argparse.ArgumentParser(prog=f"python -m experiments.{name}")
    parser.add_argument("--quick", action="store_true", help="a small run, under two minutes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder to write")
    parser.add_argument("--redraw", action="store_true", help="only draw the saved data again")
    for field, about in (inputs or {}).items():
        parser.add_argument(f"--{field}", type=Path, nargs="+", help=about)
    options = parser.parse_args()
    given = {field: paths for field in inputs or {} if (paths := getattr(options, field))}
    settings = dataclasses.replace(quick if options.quick else full, **given)
    stem = f"{name}_quick" if options.quick else name
    data = options.out / f"{stem}.nc"
    try:
        if not options.redraw:
            options.out.mkdir(parents=True, exist_ok=True)
            start = time.perf_counter()
            tree = xr.DataTree.from_dict(dict(run(options.seed, settings)))
            tree.attrs = _provenance(settings, options.seed) | {
                "seconds": time.perf_counter() - start
            }
            with replacing(data) as temporary:
                tree.to_netcdf(temporary, engine="h5netcdf")
        with xr.open_datatree(data, engine="h5netcdf") as saved:
            tables = {key: node.to_dataset().load() for key, node in saved.children.items()}
    except (ValueError, OSError) as error:
        parser.exit(2, f"Error: {error}\n")
    with rc_context(JOURNAL):
        for key, figure in figures(tables).items():
            for suffix in ("png", "pdf"):
                figure.savefig(options.out / f"{stem}_{key}.{suffix}")
    checked = list(claims(tables))
    for claim in checked:
        verdict = "holds" if claim.holds else "fails"
        surprise = "" if claim.holds == claim.expected else " UNEXPECTEDLY"
        print(f"{verdict}{surprise}: {claim.statement} ({claim.evidence})")
    print(f"Wrote {data} and its figures")
    sys.exit(any(claim.holds != claim.expected for claim in checked))
