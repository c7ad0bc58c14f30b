"""``ldpjax demo``: the paper's Laplace problem, from training to a report, with no files."""

from pathlib import Path
from typing import Annotated

import typer

SHIFT = 1.0
TRAINING, HELD_OUT = 10_000, 200_000


def demo(
    report: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the report.")] = Path(
        "report.html"
    ),
    seed: Annotated[int, typer.Option(help="The seed of the simulation.")] = 0,
) -> None:
    """Train a detector on a simulated problem, and analyze it."""
