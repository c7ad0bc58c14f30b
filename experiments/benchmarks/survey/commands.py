"""Files, sweeps and the command line."""

from __future__ import annotations

import itertools
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ldpjax as ldp
from experiments.benchmarks.survey.inputs import (
    SCORES,
    Call,
    Task,
    Timed,
    scores,
    subjects,
)
from experiments.benchmarks.survey.rules import designed

TASKS: dict[str, Task] = {}


def _write(path: str, **columns: Any) -> Call:
    """Write a CSV file. Its floor is Arrow's own reader."""
    import pyarrow as pa
    from pyarrow import csv

    csv.write_csv(pa.table(columns), path)
    return partial(csv.read_csv, path)


def _table(m: int) -> Call:
    return _write("table.csv", score=np.concatenate(scores(m)), label=np.repeat([0, 1], m // 2))


def _written(rows: int) -> Timed:
    import xarray as xr

    table = xr.Dataset({"score": ("row", scores(2 * rows)[0])})
    return partial(ldp.io.write_csv, table, "out.csv"), partial(table.to_pandas().to_csv, "out.csv")


def _command(*arguments: str) -> Call:
    command = [sys.executable, "-m", "ldpjax", *arguments]
    return partial(subprocess.run, command, check=True, capture_output=True)


def _cell(key: Any, x: int) -> dict[str, int]:
    return {"square": x * x}


def _sweep(cells: int) -> Timed:
    folders = (f"{cells}-{i}" for i in itertools.count())
    return lambda: ldp.sweep(_cell, {"x": range(cells)}, out=next(folders)), None


def _sweep_command(cells: int) -> Timed:
    Path("study.py").write_text("def cell(key, x):\n    return {'square': x * x}\n")
    Path("study.toml").write_text(f'function = "study.py:cell"\n[grid]\nx = {list(range(cells))}')
    folders = (f"{cells}-{i}" for i in itertools.count())
    return lambda: _command("sweep", "study.toml", "--out", next(folders))(), None


TASKS |= {
    "read_scores, CSV": Task(
        lambda m: (partial(ldp.io.read_scores, "table.csv"), _table(m)), SCORES, "rows"
    ),
    "write_csv": Task(_written, (10**2, 10**5), "rows"),
    "sweep": Task(_sweep, (10, 1000, 10**4), "cells"),
    "ldpjax analyze, CSV": Task(
        lambda m: (_command("analyze", "table.csv"), _table(m)), SCORES, "rows"
    ),
    "ldpjax analyze --report": Task(
        lambda m: (_command("analyze", "table.csv", "--report", "report.html"), _table(m)),
        SCORES[1:3],
        "rows",
    ),
    "ldpjax sweep": Task(_sweep_command, (10, 1000), "cells"),
    "ldpjax demo": Task(lambda _: (_command("demo"), None), (1,), "run"),
}


def _binary(suffix: str, m: int) -> Timed:
    import pyarrow as pa
    from pyarrow import parquet

    path, rows = f"scores.{suffix}", scores(2 * m)[0]
    if suffix == "npy":
        np.save(path, rows)
    else:
        parquet.write_table(pa.table({"score": rows}), path)
    read = np.load if suffix == "npy" else parquet.read_table
    return partial(ldp.io.read_scores, path), partial(read, path)


def _plotted_sweep(cells: int) -> Timed:
    results = _sweep(cells)[0]()
    return lambda: ldp.plots.sweep(results, "square", x="x").figure.savefig("plot.png"), None


def _one_class(m: int) -> Timed:
    floor = _write("h0.csv", score=scores(2 * m)[0])
    return _command("analyze", "h0.csv", "--alpha", "1e-7", "--n", "1"), floor


def _by_subject(m: int) -> Timed:
    classes, ids = subjects(m // 200)
    columns = {"label": np.repeat([0, 1], len(ids)), "who": np.tile(ids, 2)}
    floor = _write("table.csv", score=np.concatenate(classes), **columns)
    return _command("analyze", "table.csv", "--score", "score", "--subject", "who"), floor


def _joined(m: int) -> Timed:
    names, order = (
        np.char.add("u", np.arange(m).astype(str)),
        np.random.default_rng(m).permutation(m),
    )
    _write("key.csv", id=names[order], label=np.repeat([0, 1], m // 2)[order])
    floor = _write("table.csv", id=names, score=np.concatenate(scores(m)))
    return _command("analyze", "table.csv", "--labels", "key.csv"), floor


def _same(m: int) -> Timed:
    first = np.random.default_rng(m).integers(m // 10, size=m)
    second = first + np.repeat([1, 0], m // 2)
    floor = _write("table.csv", first=first, second=second, score=np.concatenate(scores(m)))
    return _command("analyze", "table.csv", "--score", "score", "--same", "first,second"), floor


def _saved(options: Sequence[str], m: int) -> Timed:
    return _command("analyze", "table.csv", *options, "--save-rule", "rule.json"), _table(m)


def _applied(kind: str, options: Sequence[str], m: int) -> Timed:
    ldp.save(designed(kind), "rule.json")
    floor = _write("new.csv", score=scores(2 * m)[0], who=np.arange(m) // 100)
    return _command("apply", "rule.json", "new.csv", "--score", "score", *options), floor


def _followed(m: int) -> Timed:
    ldp.save(designed("alarm"), "rule.json")
    np.savetxt("new.txt", scores(2 * m)[0], "%.6f")
    return _command("apply", "rule.json", "new.txt", "--follow"), partial(np.loadtxt, "new.txt")


ROWS = 10**4, 10**6
TASKS |= {
    "read_scores, npy": Task(partial(_binary, "npy"), (10**2, 10**7), "rows"),
    "read_scores, Parquet": Task(partial(_binary, "parquet"), (10**2, 10**7), "rows"),
    "plots.sweep": Task(_plotted_sweep, (10, 1000), "cells"),
    "ldpjax analyze, one class": Task(_one_class, ROWS, "rows"),
    "ldpjax analyze --subject": Task(_by_subject, ROWS, "rows"),
    "ldpjax analyze --labels": Task(_joined, ROWS, "rows"),
    "ldpjax analyze --same": Task(_same, ROWS, "rows"),
    "ldpjax analyze --sequential": Task(partial(_saved, ["--sequential"]), ROWS, "rows"),
    "ldpjax analyze --run-length": Task(partial(_saved, ["--run-length", "1e8"]), ROWS, "rows"),
    "ldpjax apply": Task(partial(_applied, "sequential", []), ROWS, "rows"),
    "ldpjax apply --subject": Task(
        partial(_applied, "sequential", ["--subject", "who"]), ROWS, "rows"
    ),
    "ldpjax apply --follow": Task(_followed, ROWS, "rows"),
}
