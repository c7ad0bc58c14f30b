"""One tail for many small groups.

A few hundred scores cannot rule out a heavy tail, so among many groups fitted alone, some would
look heavy by chance and decide every answer. Groups that are alike but for location and scale are
fitted together. A group with too many or too few of the most extreme scores keeps a fit of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, bdtrc

from ldpjax.exact.convolution import Floats
from ldpjax.exact.points import Points
from ldpjax.inference.pareto import ParetoTail, log_out_of_range
from ldpjax.inference.tail import is_open_ended
from ldpjax.results import CONFIDENCE

_SIZES = (10, 5000)
"""Fewer scores do not fix a group's scale, and more can be fitted alone."""

_UNLIKE = 0.01
_TOP_RANKS = 4 ** np.arange(1, 9)


class SharedTail(NamedTuple):
    """A common fit, in the units of one group or of a column of them."""

    fit: ParetoTail
    center: Any
    scale: Any
    samples: Any

    @property
    def heavy(self) -> bool:
        return self.fit.heavy

    def log_unseen(self, x: Any, confidence: float) -> Any:
        fitted = self.fit.log_survival((x - self.center) / self.scale, confidence)
        return np.minimum(fitted, log_out_of_range(1, self.samples, max(confidence, CONFIDENCE)))


def _unlike(values: Floats, counts: Floats, group: Any, sizes: Floats) -> Any:
    """Which groups hold a share of the pool's top scores that is out of line with their size."""
    order = np.argsort(-values)
    above = np.cumsum(counts[order])
    chances = []
    for rank in _TOP_RANKS[above[-1] / 20 > _TOP_RANKS]:
        top = order[: np.searchsorted(above, rank) + 1]
        held = np.rint(np.bincount(group[top], counts[top], sizes.size)).astype(int)
        trials, share = int(held.sum()), sizes / sizes.sum()
        chances += [bdtrc(held - 1, trials, share), bdtr(held, trials, share)]
    if not chances:
        return np.zeros(sizes.size, bool)
    return np.min(chances, 0) * len(chances) * sizes.size < _UNLIKE


def shared_tails(groups: Sequence[Points], ceiling: float) -> dict[int, SharedTail]:
    """The common tail of the groups that have one, by their place in the list."""
    places, parts, units = [], [], []
    for i, points in enumerate(groups):
        if _SIZES[0] <= points.total <= _SIZES[1] and is_open_ended(points, ceiling):
            center = points.quantile(0.5)
            scale = points.counts @ np.abs(points.values - center) / points.total
            places.append(i)
            parts.append(((points.values - center) / scale, points.counts))
            units.append((center, scale, points.total))
    if len(parts) < 2:
        return {}
    values, counts = (np.concatenate(column) for column in zip(*parts, strict=True))
    group = np.repeat(np.arange(len(parts)), [part[0].size for part in parts])
    alike = ~_unlike(values, counts, group, np.array(units)[:, 2])
    if alike.sum() < 2:
        return {}
    pool = Points.of(values[alike[group]], counts[alike[group]])
    fit = ParetoTail(pool.thinned(1024))
    return {places[i]: SharedTail(fit, *units[i]) for i in np.flatnonzero(alike)}
