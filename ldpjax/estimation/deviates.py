"""Probabilities as normal deviates: a table of them by tilt, and corrections to them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from ldpjax.theory.convolution import Floats, tilt_by


class Table(NamedTuple):
    """The LMGF and its slope at increasing tilts."""

    tilts: Floats
    log_mgf: Floats
    means: Floats

    @property
    def deviates(self) -> Floats:
        """sign(t) √(2I), which is nearly linear in the mean."""
        rates = np.maximum(self.tilts * self.means - self.log_mgf, 0)
        return np.sign(self.tilts) * np.sqrt(2 * rates)

    @classmethod
    def of(cls, x: Floats, weights: Floats, tilts: Floats) -> Table:
        tilted = [tilt_by(x, weights, t) for t in tilts]
        return cls(
            tilts, np.array([t.log_mgf for t in tilted]), np.array([t.weights @ x for t in tilted])
        )


class Stretch(NamedTuple):
    """A factor on a probability's normal deviate, and by how much its log may be off."""

    factor: float = 1.0
    doubt: float = 0.0

    def apply(self, log_p: float, direction: int) -> float:
        """The corrected probability, with the doubt taken up (+1), down (−1) or not at all."""
        if self == UNSTRETCHED:
            return log_p
        deviate = ndtri_exp(log_p)
        return float(
            log_ndtr(deviate * self.factor * np.exp(direction * np.sign(deviate) * self.doubt))
        )


UNSTRETCHED = Stretch()
