"""From samples of a statistic that is not a mean to an Analysis."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ldpjax import checks
from ldpjax.analysis.core import Analysis
from ldpjax.analysis.inputs import summary_of
from ldpjax.analysis.scores import check_direction
from ldpjax.sources.statistics import Statistics


def analyze_statistics(
    statistics0: Mapping[int, ArrayLike],
    statistics1: Mapping[int, ArrayLike],
    *,
    lower_is_h1: bool = False,
) -> Analysis:
    """The errors of a statistic that is not a mean, from independent draws of it at each n.

    It answers for those n only, and estimates no further than about one over the number of draws.
    To go beyond that, give ``analyze_model`` a model of the data.

    Args:
        statistics0: For each n, draws of T under H0.
        statistics1: The same under H1, at the same n.
        lower_is_h1: Decide H1 when T ≤ γ.
    """
    classes = []
    for name, draws in (("statistics0", statistics0), ("statistics1", statistics1)):
        if not isinstance(draws, Mapping) or not draws:
            raise ValueError(f"{name} must be a dictionary from n to draws of the statistic")
        classes.append(
            {int(checks.observations(n)): summary_of(t, f"{name}[{n}]") for n, t in draws.items()}
        )
    if classes[0].keys() != classes[1].keys():
        raise ValueError(
            f"both hypotheses need the same n; got {sorted(classes[0])} and {sorted(classes[1])}"
        )
    largest = max(classes[0])
    check_direction(classes[0][largest].mean, classes[1][largest].mean, lower_is_h1)
    if lower_is_h1:
        classes = [{n: summary.mapped(np.negative) for n, summary in c.items()} for c in classes]
    notes = [
        "The draws of the statistic are independent, and were not used to train the detector.",
        f"Errors are counted among the draws at n = {sorted(classes[0])}, and hold for those n "
        "only.",
    ]
    return Analysis(
        Statistics(classes[0]), Statistics(classes[1]), notes=notes, lower_is_h1=lower_is_h1
    )
