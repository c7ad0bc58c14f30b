"""Parameter sweeps that survive interruption: one function, a grid of cells, a file for each."""

from ldpjax.sweeps.run import SweepWarning, sweep

__all__ = ["SweepWarning", "sweep"]
