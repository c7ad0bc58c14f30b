"""The weight g(T) by which a rung's law differs from the model's.

The plain tilt is g = exp(θT). Where T has a nearly exponential tail, as a CNN's logit has under
H0, its tilted law is many times wider than a move, and a few particles far above the rest hold
most of the weight. Runs then have rare huge estimates, and all the others fall short. So log g may
bend down, which keeps the law narrow. It stays level past its peak, so that 1/g is bounded on the
event.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_FAR = 1e38


class Weight(NamedTuple):
    """log g has the slope ``tilt`` at ``center``, and g is 0 below ``floor``.

    The slope falls by ``bend`` for each unit of T, until it is 0. The methods ignore the floor, and
    take NumPy or JAX arrays.
    """

    tilt: Any = 0.0
    bend: Any = 0.0
    center: Any = 0.0
    floor: Any = -math.inf

    def _up_to_peak(self, value: Any) -> Any:
        straight = self.bend == 0
        return value.clip(max=self.center + self.tilt / (self.bend + straight) + straight * _FAR)

    def slope(self, value: Any) -> Any:
        return self.tilt - self.bend * (self._up_to_peak(value) - self.center)

    def log_ratio(self, value: Any, other: Any) -> Any:
        """log g(value) − log g(other)."""
        value, other = self._up_to_peak(value), self._up_to_peak(other)
        return (value - other) * self.slope(value / 2 + other / 2)

    def log(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """log g, with g = 1 at the centre. For NumPy alone."""
        if not self.tilt:
            return np.zeros_like(values)
        return self.log_ratio(values, np.float64(self.center))
