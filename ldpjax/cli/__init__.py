"""The ``ldpjax`` command: arguments in, text out."""

import io
import sys

import typer

from ldpjax.cli.analyze import analyze
from ldpjax.cli.apply import apply
from ldpjax.cli.demo import demo
from ldpjax.cli.sweep import sweep

app = typer.Typer(
    help="How often a detector errs, when errors are too rare to count.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (analyze, apply, demo, sweep):
    app.command()(command)


def main() -> None:
    """Run a command. Bad input exits with status 2 and one message."""
    # The summary has Greek letters, which a legacy console or pipe may lack.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="ldpjax")
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
