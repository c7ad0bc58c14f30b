"""``ldpjax sweep``: run a study file."""

import warnings
from pathlib import Path
from typing import Annotated

import typer


def sweep(
    study: Annotated[Path, typer.Argument(help="A TOML file that names a function and a grid.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder for results; by default STUDY-results."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Start a local Dask cluster of N processes.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Join a running Dask cluster.")
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="i/N", help="Do one share; a run without it merges them.")
    ] = None,
    recheck: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Compute N saved cells of each earlier run again, to compare."
        ),
    ] = None,
) -> None:
    """Run a function over a grid, computing only the cells that are missing.

    Exits with 1 if a cell failed, and with 2 on bad input, a full disk, or a folder that holds
    another version of the study.
    """
    import jax

    from ldpjax import sweeps
    from ldpjax.sweeps.cluster import connect
    from ldpjax.sweeps.folder import RESULTS
    from ldpjax.sweeps.study import read_study

    plan = read_study(study)
    folder = out or Path(f"{study.stem}-results")
    with (
        connect(workers, scheduler) as client,
        jax.enable_x64(plan.float64),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("always", sweeps.SweepWarning)
        warnings.showwarning = lambda text, *_: typer.echo(f"Warning: {text}", err=True)
        results = sweeps.sweep(
            plan.function,
            plan.grid,
            out=folder,
            seed=plan.seed,
            executor=client,
            shard=shard,
            version=plan.version,
            recheck=recheck,
        )
    done, failed = (int((results["cell_status"] == state).sum()) for state in ("done", "failed"))
    where = "Run without --shard to merge." if shard else f"Results: {folder / RESULTS}"
    typer.echo(f"{done:,} of {done + failed:,} cells are done. {where}")
    if failed:
        raise typer.Exit(1)
