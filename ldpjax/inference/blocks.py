"""The correction for taking n rows of a series as independent blocks.

Let Λ_L be the LMGF of a sum of L consecutive scores. Independent blocks have a bias of order 1/L,
which two lengths cancel:

    Λₙ ≈ Λ_L + (n − L)(Λ_L − Λ_b)/(L − b), with b = L/2.

So a normal deviate from independent blocks is multiplied by √(Iₙ/I_blocks), the two rate functions
at one threshold, and by what the two lengths miss of the sum's standard deviation. The block
jackknife gives the error of that factor.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp, stdtrit

from ldpjax.exact.convolution import Floats
from ldpjax.inference.deviates import TiltTable
from ldpjax.inference.memory import BlockVariances, jackknife_error, jackknifed
from ldpjax.inference.verdicts import ENOUGH_SAMPLES

_TILTS = np.geomspace(0.02, 16, 30)


def block_tables(memory: BlockVariances, length: int, sign: int) -> tuple[TiltTable, TiltTable]:
    """The LMGFs of centered sums of that length and of half of it, a row for each jackknife."""
    unit = math.sqrt(memory.variance(length)[0])
    tilts, tables = _TILTS / unit, []
    for k in filter(None, (length, length // 2)):
        sums = sign * memory.windows.sums(k, memory.windows.stride(k))
        sums -= sums.mean()
        cell = np.rint(32 * np.arcsinh(sums / unit)).astype(np.intp)
        cell -= cell.min()
        size = int(cell.max()) + 1
        tally = np.bincount(memory.batch_of(cell.size) * size + cell, None, memory.batches * size)
        counts = jackknifed(tally.reshape(-1, size).astype(float))
        seen = counts[0] > 0
        x, weights = np.bincount(cell, sums)[seen] / counts[0, seen], counts[:, seen]
        weights = weights / np.maximum(weights.sum(1, keepdims=True), 1)
        tables.append(TiltTable.of(x - (weights @ x)[:, None], weights[:, None], tilts))
    return tables[0], tables[1] if length > 1 else TiltTable(*(0 * part for part in tables[0]))


class BlockCorrection(NamedTuple):
    """Increasing deviates of independent blocks, and the series' own: low, best and high."""

    independent: Floats
    corrected: Floats

    @classmethod
    def of(
        cls,
        memory: BlockVariances,
        tables: tuple[TiltTable, TiltTable],
        n: int,
        length: int,
        blocks: int,
        samples: float,
        long: int,
        confidence: float,
    ) -> BlockCorrection:
        """For n rows as so many blocks of that length, of which the series holds ``samples``.

        The best factor measures the variance over ``long`` rows. Its limits allow for dependence
        too weak to have been detected, by measuring it over more as well.
        """
        full, half = tables
        extra = (n - length) / (length - length // 2)
        whole = TiltTable(
            full.tilts, *(a + extra * (a - b) for a, b in zip(full[1:], half[1:], strict=True))
        )
        # The difference of two estimates is only noise where few blocks carry the tilted law.
        doubled = np.interp(2 * full.tilts[0], full.tilts[0], full.log_mgf[0], right=np.inf)
        reliable = samples * np.exp(2 * full.log_mgf[0] - doubled) >= ENOUGH_SAMPLES
        reliable &= (np.diff(whole.means, prepend=0) > 0).all(0) & (whole.deviates > 1e-100).all(0)
        kept = slice(max(int(np.append(reliable, False).argmin()), 1))
        independent = full.deviate_at(np.abs(whole.means[:, kept]) * length / n) * math.sqrt(blocks)
        # Each factor is still to be divided by the standard deviation of the sum.
        normal = n / length * np.sqrt(memory.variance(length)[:, None] / blocks)
        factor = whole.deviates[:, kept] / independent
        factor *= np.sqrt(memory.extended(n, length)[:, None])
        factor = factor if reliable[0] else normal
        # The variance is corrected for dependence beyond the blocks. The higher cumulants cannot
        # be, so their effect is taken to be wrong by the share of the variance that was missed.
        bias = np.abs(np.log(factor[0] / normal[0])) * min(memory.missed(length, long), 1)
        logs = np.array(
            [
                np.log(factor**2 / np.maximum(memory.extended(n, k), 1e-300)[:, None]) / 2
                for k in (long, max(long, memory.reach))
            ]
        )
        margin = stdtrit(max(memory.batches - 1, 1), (1 + confidence) / 2)
        errors = margin * np.array([jackknife_error(log) for log in logs]) + bias
        best = logs[:, 0]
        logs = np.array([(best - errors).min(0), best[0], (best + errors).max(0)])
        corrected = independent[0] * np.exp(np.clip(logs, -30, 30))
        corrected[0] = np.minimum.accumulate(corrected[0, ::-1])[::-1]
        return cls(independent[0], np.maximum.accumulate(corrected, 1))

    def deviate(self, independent: Any, way: int) -> Any:
        """The series' deviate, at its low (−1), best (0) or high (+1) value."""
        ends = np.clip(independent, self.independent[0], self.independent[-1])
        row = self.corrected[1 + (way if independent >= 0 else -way)]
        return np.interp(ends, self.independent, row) * independent / ends

    def apply(self, log_p: float, direction: int) -> float:
        """The series' probability, at its lower limit (−1), best (0) or upper limit (+1)."""
        return float(log_ndtr(-self.deviate(-ndtri_exp(log_p), -direction)))
