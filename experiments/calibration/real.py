"""Real scores, where the whole of a public set stands for the truth."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import ldpjax as ldp

REAL_SETS: dict[str, tuple[list[str], dict[str, Any]]] = {
    "pyeer exp1": (["pyeer/exp1_false.txt", "pyeer/exp1_true.txt"], {}),
    "pyeer exp3": (["pyeer/exp3_false.txt", "pyeer/exp3_true.txt"], {}),
    "verification": (
        ["asvspoof/verification.txt"],
        {"score": "3", "label": "2", "h1": "target", "h0": "nontarget"},
    ),
    "countermeasure": (
        ["asvspoof/countermeasure.txt"],
        {"score": "4", "label": "3", "h1": "bonafide"},
    ),
    "plda": (["plda/scores.npy"], {"labels": "plda/targets.npy"}),
}


def read_real(folder: Path, name: str) -> ldp.io.ScoreSet:
    files, options = REAL_SETS[name]
    options = {key: folder / value if key == "labels" else value for key, value in options.items()}
    return ldp.io.read_scores(*(folder / file for file in files), **options)
