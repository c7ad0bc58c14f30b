"""When the tail of a mean of independent scores may be quoted, and how far its limit may fall.

- Effective samples. If the event rests on a handful of scores, the estimate is withheld.
- One big jump. If the term of one unseen score dwarfs the rest, the tail is heavy and the limit is
  the answer.

The functions take numbers, or arrays of them with one entry a group.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ldpjax.inference.pareto import REACH
from ldpjax.results import Status

ENOUGH_SAMPLES = 20.0
"""The effective number of scores behind an estimate that may be quoted."""

SATURATED = 10.0
"""This many ties at the largest score mark it as the end of the scores' range."""

_JUMP_DOMINATES = math.log(100.0)


def needed_for_a_bound(samples: Any) -> Any:
    """The effective samples behind an upper limit: 20, or a fifth of a small sample."""
    return np.minimum(np.maximum(samples / 5, 1.5), ENOUGH_SAMPLES)


def log_extrapolation(samples: Any) -> Any:
    """How far a fitted tail may take a limit below the last one that enough scores support.

    It is as far as for one score, and less where the sample is small.
    """
    return np.log(np.clip((samples / needed_for_a_bound(samples)) ** 4, 1, ENOUGH_SAMPLES * REACH))


def tail_status(plugin: Any, seen: Any, jump: Any, enough: Any, heavy: Any, bounded: Any) -> Any:
    """The status, from the logs of the estimate and of the upper limit's two terms."""
    short = np.where(heavy, Status.HEAVY_TAIL, Status.TOO_FEW_SAMPLES)
    unseen = np.where(bounded, Status.TOO_FEW_SAMPLES, Status.HEAVY_TAIL)
    jumps = jump > seen + np.where(heavy, 0, _JUMP_DOMINATES)
    within = np.where(jumps, unseen, np.where(enough, Status.OK, short))
    return np.where(plugin == -np.inf, Status.BEYOND_DATA, within)


def exponent_status(rate: Any, support: Any, heavy: Any) -> Any:
    """The status of an error exponent. An exponent of 0 holds even under a heavy tail."""
    short = np.where(np.isinf(rate), Status.BEYOND_DATA, Status.TOO_FEW_SAMPLES)
    light = np.where(support >= ENOUGH_SAMPLES, Status.OK, short)
    return np.where(heavy & (rate > 0), Status.HEAVY_TAIL, light)
