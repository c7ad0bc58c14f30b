"""``ldpjax demo``: the paper's Laplace problem, from training to a report, with no files."""

import math
from pathlib import Path
from typing import Annotated

import typer

from ldpjax.cli.analyze import check_outputs

SHIFT = 1.0
TRAINING, HELD_OUT = 10_000, 200_000


def demo(
    report: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the report.")] = Path(
        "report.html"
    ),
    seed: Annotated[int, typer.Option(help="The seed of the simulation.")] = 0,
) -> None:
    """Train a detector on a simulated problem, and analyze it."""
    check_outputs([report])
    import jax
    import numpy as np
    from flax import nnx

    import ldpjax as ldp
    from ldpjax.analysis import views
    from ldpjax.report.text import as_text

    typer.echo(f"Telling Laplace(0, 1) from Laplace({SHIFT:g}, 1) with a small network.", err=True)
    rng = np.random.default_rng(seed)
    training, held_out = (
        [rng.laplace(mean, 1.0, count) for mean in (0.0, SHIFT)] for count in (TRAINING, HELD_OUT)
    )
    network = ldp.detectors.MLP(1, rngs=nnx.Rngs(seed))
    fit = ldp.train(jax.random.key(seed), network, training[0], training[1])
    analysis = ldp.characterize(fit.detector, *held_out)
    best = SHIFT / 2 - math.log1p(SHIFT / 2)
    analysis.notes = (
        f"H0 is Laplace(0, 1) and H1 is Laplace({SHIFT:g}, 1). The score is the logit of a network "
        f"trained on {TRAINING:,} draws of each. No test has a Chernoff information above "
        f"{best:.4g}.",
        *analysis.notes,
    )
    found = analysis.gather(1e-6, 1e-6, None, None)
    typer.echo(as_text(found))
    views.report(analysis, report, found, {})
    typer.echo(f"Wrote {report}", err=True)
