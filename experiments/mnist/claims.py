"""Predictions from 200 images of a digit, and from the training images, against counts."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import xarray as xr

from experiments import study
from experiments.study import Claim, listed


def _held_out(table: xr.Dataset, plenty: xr.DataArray) -> Iterator[Claim]:
    for where, index, expected in (
        ("in noise", slice(1, None), True),
        ("on clean digits", 0, False),
    ):
        claim = study.agreement([(table.isel(noise=index), "predicted", "counted")], table.trials)
        yield claim._replace(statement=f"{claim.statement}, {where}", expected=expected)
    given = table.predicted_status == "OK"
    answered = table.assign(counted_log_p=table.counted_log_p.where(given))
    claim = study.agreement([(answered, "predicted", "counted")], table.trials)
    withheld = plenty & ~given
    yield claim._replace(statement="The predictions that are not withheld agree so, at any noise")
    covered = (table.counted_log_lower <= table.predicted_log_upper) & withheld
    shares = 100 * withheld.sum(["split", "error", "n"]) / plenty.sum(["split", "error", "n"])
    yield Claim(
        "Where a prediction is withheld, its bound is consistent with 90% of the counts",
        bool(covered.sum() >= 0.9 * withheld.sum()),
        f"{covered.sum():d} of {withheld.sum():d}; "
        f"{listed(shares, '.0f')}% are withheld at noise {listed(table.noise)}",
    )


def _reused(table: xr.Dataset, plenty: xr.DataArray) -> Iterator[Claim]:
    ratios = np.exp(table.reused_log_plugin - table.counted_log_p.where(plenty))
    ratios = ratios.sel(n=4).median(["split", "error"])
    yield Claim(
        "The training images can double as the characterization set (appendix B)",
        bool((ratios > 0.5).any()),
        f"at n = 4 the median estimate is {listed(ratios, '.1g')} times the count, "
        f"at noise {listed(table.noise)}",
        expected=False,
    )
    broken = (table.counted_log_lower > table.reused_log_upper) & plenty
    yield Claim(
        "The upper limits still hold on the training images",
        bool(broken.sum() <= 0.05 * plenty.sum()),
        f"{broken.sum():d} of {plenty.sum():d} lie below the whole interval of the count",
        expected=False,
    )


def claims(tables: study.Tables) -> list[Claim]:
    table = tables["errors"]
    plenty = study.plentiful(table, "counted", table.trials)
    return [*_held_out(table, plenty), *_reused(table, plenty)]
