"""``ldpjax apply``: a saved rule or alarm, run on new scores."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ldpjax.cli.options import AllRows, DropMissing, Score, option


def apply(
    rule: Annotated[Path, typer.Argument(metavar="RULE", help="A file from --save-rule.")],
    file: Annotated[str, typer.Argument(metavar="FILE", help="Raw scores; - is standard input.")],
    score: Score = None,
    subject: Annotated[str | None, option("COL[,COL]", "Decide once for each subject.")] = None,
    drop_missing: DropMissing = False,
    all_rows: AllRows = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="Answer as lines arrive, in bounded memory.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of text.")] = False,
) -> None:
    """Run a saved rule or alarm on new scores."""
    from ldpjax.io import follow as live
    from ldpjax.io import streams
    from ldpjax.report import applied
    from ldpjax.results import strict
    from ldpjax.rules import storage
    from ldpjax.rules.application import Application

    run = Application(storage.load(rule))
    if follow:
        if subject or drop_missing or all_rows:
            raise ValueError(
                "--follow reads one stream, and takes no option but --score and --json"
            )
        for outcome in run.along(live.follow(file, score)):
            typer.echo(json.dumps(outcome) if as_json else applied.line(outcome))
        typer.echo(applied.range_note(run.findings()), err=True)
        return
    found, notes = streams.read_streams(file, score, subject, drop_missing, all_rows)
    outcomes = [x for name, pieces in found for x in run.along(pieces, name)]
    result = run.findings() | {"notes": notes}
    if as_json:
        typer.echo(json.dumps(strict(result) | {run.outcome_name: outcomes}, allow_nan=False))
    else:
        typer.echo(applied.as_text(result, outcomes))
