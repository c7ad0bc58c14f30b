"""Options that more than one command takes."""

from typing import Annotated, Any

import typer


def option(metavar: str, about: str) -> Any:
    return typer.Option(metavar=metavar, help=about, show_default=False)


Score = Annotated[str | None, option("COL", "The scores: a header, or a position from 1.")]
DropMissing = Annotated[
    bool, typer.Option("--drop-missing", help="Leave out rows with missing values.")
]
AllRows = Annotated[
    bool, typer.Option("--all-rows", help="Read rows that look like a total or a count too.")
]
