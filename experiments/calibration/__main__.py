"""``python -m experiments.calibration`` prints the tables of ``docs/calibration.md``.

It exits with 1 if a target is missed. The real sets are read from ``LDPJAX_DATA``, where it exists.
"""

from __future__ import annotations

import argparse
import sys

import numpy as np

from experiments import fetch
from experiments.calibration import cases, independent, real, rules, series, subjects
from experiments.calibration.figures import print_rows

PARTS = ("independent", "subjects", "series", "cases", "real", "rules")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few repeats, in about two minutes")
    parser.add_argument("--only", choices=PARTS, action="append", help="one part; may be repeated")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    quick, folder = options.quick, fetch.data_folder()
    parts = options.only or PARTS
    if not folder.is_dir() and {"real", "rules"} & set(parts):
        missing = f"{folder} is missing: {fetch.REMEDY}"
        if "real" in (options.only or ()):
            parser.error(missing)
        print(f"The real sets are left out, because {missing}", file=sys.stderr)
    studies = {
        "independent": lambda rng: independent.study(rng, quick),
        "subjects": lambda rng: subjects.study(rng, quick),
        "series": lambda rng: series.study(rng, quick),
        "cases": lambda rng: [] if quick else cases.study(rng),
        "real": lambda rng: real.study(rng, folder, quick) if folder.is_dir() else [],
        "rules": lambda rng: rules.study(rng, folder, quick),
    }
    claims = [
        claim
        for part in parts
        for claim in studies[part](np.random.default_rng([options.seed, PARTS.index(part)]))
    ]
    table = {
        c.text: {"Measured": f"{c.value:.3g}", "Target": f"{c.way} {c.bound:g}"} for c in claims
    }
    if table:
        print_rows("Claim", table)
    sys.exit(not all(claim.holds for claim in claims))


if __name__ == "__main__":
    main()
