"""Score files in, tables out. Nothing here imports JAX, and each format loads only its reader."""

from ldpjax.io.export import write_csv
from ldpjax.io.scores import ScoreSet, read_scores

__all__ = ["ScoreSet", "read_scores", "write_csv"]
