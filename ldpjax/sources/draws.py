"""A sample of the scores that a ``MeanOf`` averages under a model, for rules to be judged on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ldpjax.detectors.scoring import score_blocks
from ldpjax.inference.summary import Summary
from ldpjax.models import IID, MeanOf, Model, draw_of
from ldpjax.results import Status

_MOST_DRAWS = 2**20
"""These put an error of 1e-9 within about 15% for normal scores a standard deviation apart."""

_MOST_VALUES, _BATCH_VALUES = 2**28, 2**22
_CHECKED_SIZES = (1, 2, 64)


def _one_observation(model: Callable[[int], Model], sizes: Sequence[int], key: Any) -> Any:
    """The model of one observation, if the n are independent and it is the same for each n."""
    try:
        models = [model(n) for n in sizes]
    except ValueError:  # It refuses some n.
        return None
    if not all(isinstance(m, IID) and m.n == n for m, n in zip(models, sizes, strict=True)):
        return None
    first, *others = inner = [m.model for m in models]  # type: ignore[attr-defined]
    alike = (np.array_equal(first.sample(key, (64,)), m.sample(key, (64,))) for m in others)
    return inner[0] if all(alike) else None


def single_scores(
    key: jax.Array, statistic: Any, model: Callable[[int], Model], budget: float | None
) -> Summary | Status:
    """The scores of up to ``budget`` observations, or why T has no such scores."""
    if not isinstance(statistic, MeanOf):
        return Status.NOT_A_MEAN
    if (one := _one_observation(model, _CHECKED_SIZES, key)) is None:
        return Status.DEPENDENT_STEPS
    size = draw_of(one).size
    count = int(min(_MOST_DRAWS, budget or _MOST_VALUES // size))
    batch = min(count, max(_BATCH_VALUES // size, 1))
    draws = (one.sample(k, (batch,)) for k in jax.random.split(key, count // batch))
    blocks = score_blocks(statistic.score, draws, "the model's draws")
    return functools.reduce(Summary.add, blocks, Summary())
