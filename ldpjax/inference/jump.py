"""One big jump: the chance that a value beyond any seen, with ordinary ones, is enough."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from ldpjax.exact.convolution import Floats


def log_jump(
    log_beyond: Callable[[Floats], Floats],
    deviate: Callable[[Floats], Floats],
    typical: Any,
    spread: Any,
    headroom: Any,
    scale: Any,
    cells: int = 36,
) -> Floats:
    """log ∫ Q(deviate(e)) dF(e), over the excess e beyond the largest value. Shape (laws,).

    Args:
        log_beyond: log(1 − F) at excesses of shape (laws, j).
        deviate: How many standard deviations out the ordinary values must be, given that excess.
        typical: The excess that is enough if the ordinary values add up to their mean.
        spread: The standard deviation of their sum.
        headroom: The largest possible excess.
        scale: The standard deviation of one value.
        cells: How many cells cover the small excesses, and how many those near ``typical``.
    """
    typical, spread, headroom, scale = (
        np.reshape(x, (-1, 1)) for x in np.broadcast_arrays(typical, spread, headroom, scale)
    )
    reach = np.maximum(np.minimum(np.maximum(typical, 0) + 3 * spread, headroom), 1e-100)
    steps = np.linspace(0, 1, cells)
    near = reach * (np.clip(scale / reach, 1e-100, 1) / 32) ** steps
    far = typical + spread * (11 * steps - 8)
    edges = np.sort(np.clip(np.concatenate([0 * reach, near, far], 1), 0, reach))
    last = np.minimum(reach + 10 * spread, headroom)
    excess = np.concatenate([(edges[:, 1:] + edges[:, :-1]) / 2, last], 1)
    beyond = log_beyond(edges)
    in_cell = np.log(np.maximum(-np.expm1(np.diff(beyond, append=-np.inf)), 1e-300))
    terms = beyond + in_cell + log_ndtr(-deviate(excess))
    top = terms.max(1)
    return top + np.log(np.exp(terms - top[:, None]).sum(1))
