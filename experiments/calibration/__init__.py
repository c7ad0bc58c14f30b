"""Do the intervals, limits and thresholds from scores hold? Against exact answers, over repeats."""

from experiments.calibration.real import REAL_SETS as REAL_SETS
from experiments.calibration.real import read_real as read_real
