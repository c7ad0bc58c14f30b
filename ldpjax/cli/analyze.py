"""``ldpjax analyze``: from score files to a summary, JSON, a table and a report."""

import hashlib
import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ldpjax.cli.options import AllRows, DropMissing, Score, option


def _sizes(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(
            f"--n takes whole numbers with commas between, such as 1,10,100; got {text!r}"
        ) from None


def check_outputs(outputs: Sequence[Path], inputs: Sequence[str] = ()) -> None:
    """Refuse, before any work, an output that cannot be written or that would destroy an input."""
    read = [
        os.fstat(0) if name == "-" else os.stat(name)
        for name in inputs
        if name == "-" or os.path.exists(name)
    ]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError("the outputs need different file names")
    for path in outputs:
        if not path.resolve().parent.is_dir():
            raise ValueError(f"cannot write {path}: its folder does not exist")
        if path.exists() and any(os.path.samestat(path.stat(), other) for other in read):
            raise ValueError(f"{path} is an input, and would be overwritten; choose another name")


def _record(inputs: Sequence[str]) -> dict[str, str]:
    """The command, and a checksum of each input that can be read again."""
    record = {"Command": shlex.join(["ldpjax", *sys.argv[1:]])}
    for i, name in enumerate(inputs, 1):
        record[f"Input {i}"] = "standard input" if name == "-" else name
        if name != "-" and os.path.isfile(name):
            with open(name, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            record[f"Input {i}"] += f", {os.path.getsize(name):,} bytes, SHA-256 {digest}"
    return record


def analyze(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE [FILE]",
            help="H0's scores then H1's, one table, or H0 alone; - is standard input.",
        ),
    ],
    alpha: Annotated[float, typer.Option(help="The false-alarm probability to stay under.")] = 1e-6,
    beta: Annotated[float, typer.Option(help="The miss probability to stay under.")] = 1e-6,
    n: Annotated[str | None, option("1,10,100", "The numbers of observations to tabulate.")] = None,
    threshold: Annotated[
        float | None, option("G", "Tabulate at this threshold on the mean.")
    ] = None,
    score: Score = None,
    label: Annotated[str | None, option("COL", "The column that gives each row's class.")] = None,
    labels: Annotated[str | None, option("FILE", "A separate file of class labels.")] = None,
    join: Annotated[
        str | None, option("COL=COL|rows", "The ids that join the labels to the scores.")
    ] = None,
    same: Annotated[str | None, option("COL,COL", "H1 is where these two ids agree.")] = None,
    h1: Annotated[str | None, option("VALUE", "The label that means H1, or none.")] = None,
    h0: Annotated[str | None, option("VALUE", "The label that means H0.")] = None,
    group: Annotated[str | None, option("COL", "Groups: all n observations come from one.")] = None,
    subject: Annotated[
        str | None, option("COL[,COL]", "Each row's subject; key:COL is a column of --labels.")
    ] = None,
    lower_is_h1: Annotated[
        bool, typer.Option("--lower-is-h1", help="Lower scores mean H1.")
    ] = False,
    log_odds: Annotated[
        bool, typer.Option("--log-odds", help="Average the log-odds of probabilities.")
    ] = False,
    clip: Annotated[
        tuple[float, float] | None, option("LOW HIGH", "Clip each score first.")
    ] = None,
    dependence: Annotated[
        str, typer.Option(metavar="auto|independent|series|unknown", help="How rows are related.")
    ] = "auto",
    drop_missing: DropMissing = False,
    all_rows: AllRows = False,
    sequential: Annotated[
        bool, typer.Option("--sequential", help="Give a rule that stops as soon as it can decide.")
    ] = False,
    run_length: Annotated[
        float | None, option("N", "Give an alarm, with a mean of N between false alarms.")
    ] = None,
    save_rule: Annotated[Path | None, option("FILE", "Write the rule or alarm as JSON.")] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON alone, in place of the summary.")
    ] = False,
    report: Annotated[Path | None, option("FILE", "Write a self-contained HTML report.")] = None,
    csv: Annotated[Path | None, option("FILE", "Write the table of errors against n.")] = None,
) -> None:
    """A rule to deploy, error curves and thresholds, from held-out scores."""
    from ldpjax import checks, io
    from ldpjax.analysis import scores
    from ldpjax.io.formats import split_sheet
    from ldpjax.report.text import as_text
    from ldpjax.results import strict
    from ldpjax.rules import storage

    checks.level("--alpha", alpha)
    checks.level("--beta", beta)
    if (sizes := _sizes(n)) is not None:
        checks.broadcast(checks.observations(sizes))
    if run_length is not None:
        checks.run_length(run_length)
        if sequential:
            raise ValueError("--sequential asks for a test and --run-length for an alarm; give one")
    inputs = [split_sheet(name)[0] for name in (*files, labels) if name]
    check_outputs([path for path in (report, csv, save_rule) if path], inputs)

    table = io.read_scores(
        *files,
        score=score,
        label=label,
        group=group,
        h1=h1,
        h0=h0,
        labels=labels,
        drop_missing=drop_missing,
        subject=subject,
        same=same,
        join=join,
        all_rows=all_rows,
    )
    analysis = scores.analyze(
        table.scores0,
        table.scores1,
        subjects0=table.subjects0,
        subjects1=table.subjects1,
        dependence=dependence,
        groups0=table.groups0,
        groups1=table.groups1,
        lower_is_h1=lower_is_h1,
        log_odds=log_odds,
        clip=clip,
    )
    analysis.notes = (*table.notes, *analysis.notes)
    if analysis.is_dependent:
        analysis.subject_hints = table.subject_hints
    if save_rule:  # Without H1 there is none, which is best said before any work.
        deployed = (
            analysis.alarm(run_length) if run_length else analysis.rule(alpha, beta, sequential)
        )
    found = analysis.gather(alpha, beta, sizes, threshold, sequential, run_length)
    if report:
        from ldpjax.analysis import views

        views.report(analysis, report, found, {}, _record(inputs))
    if csv:
        tabulated = [row["n"] for row in found["curve"]]
        io.write_csv(
            analysis.curve(tabulated, alpha if threshold is None else None, threshold), csv
        )
    typer.echo(json.dumps(strict(found), indent=2, allow_nan=False) if as_json else as_text(found))
    for path in filter(None, (report, csv)):
        typer.echo(f"Wrote {path}", err=True)
    if save_rule:
        if deployed.status:
            raise ValueError(f"{save_rule} was not written: there is {deployed!r}")
        storage.save(deployed, save_rule)
        typer.echo(f"Wrote {save_rule}", err=True)
