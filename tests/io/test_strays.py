"""Counts, totals and remarks never become scores, and true observations are not taken for them."""

from pathlib import Path

import numpy as np
import pytest

from ldpjax.io import read_scores

SCORES = np.random.default_rng(0).normal(0.4, 0.1, 50).round(4)
BARE = [str(score) for score in SCORES]
NAMED = [f"u{i},{score}" for i, score in enumerate(SCORES)]
NUMBERED = [line[1:] for line in NAMED]
WORDS = [f"{['the', 'mean', 'total', 'cat'][i % 4]},{score}" for i, score in enumerate(SCORES)]


def read(lines, **options):
    Path("t").write_text("\n".join(lines))
    return read_scores("t", "t", **options).scores0


@pytest.mark.parametrize(
    ("lines", "line"),
    [
        (["50", *BARE], 1),
        (["50", *map(str, range(100, 150))], 1),
        ([*BARE, "50"], 51),
        ([*BARE, "", f"{SCORES.mean():.4f}", f"{SCORES.std():.4f}"], 52),
        ([*BARE, f"{SCORES.sum():.2f}"], 51),
        ([*BARE, "", f"{SCORES.mean():.1f}"], 52),
        (["2024", *BARE], 1),
        (["0", *BARE], 1),
        ([*NAMED[:9], "second session,2", *NAMED[9:]], 10),
        ([*(f"run1,{line}" for line in NAMED), "run1,mean,0.4"], 51),
        ([*WORDS, f"Mittel,{SCORES.mean():.4f}"], 51),
        ([*NAMED, "Mean,0.4", "Count,50"], 51),
        ([*NAMED, "Mittelwert,0.4", "Anzahl,50"], 51),
        ([*NAMED, ",0.4"], 51),
        ([*NAMED, "rerun on day 3,0.4"], 51),
        (["50,2", *NAMED], 1),
        ([*NAMED[:9], "Subtotal,3.6", *NAMED[9:]], 10),
        (["id,score", *NUMBERED, "max,0.7"], 52),
        ([*WORDS, "Average:,0.4"], 51),
        ([*NAMED, "P95,0.57"], 51),
        (["id,score", *NUMBERED, "top1,0.93"], 52),
        ([*NAMED[:9], "threshold,0.5", *NAMED[9:]], 10),
        ([*NAMED[:9], "#u70,0.5", *NAMED[9:]], 10),
        (["id,score", *NUMBERED[:9], ",3.6", *NUMBERED[9:]], 11),
        ([*BARE, *(f"{f(SCORES):.6f}" for f in (np.mean, np.std, np.min, np.max))], 51),
        ([*(f"{x:.4f}" for x in SCORES), f"{SCORES.mean():.3f}"], 51),
        ([*BARE, "", f"{np.median(SCORES):.5f}"], 52),
        ([*BARE, "", f"{SCORES.std():.3f}"], 52),
        (["50", "1", *BARE], 1),
    ],
)
def test_a_stray_row_is_refused_at_its_line(lines, line):
    with pytest.raises(ValueError, match=f"t, line {line}: .*not an observation.*--all-rows"):
        read(lines)
    assert len(read(lines, all_rows=True)) > 50


@pytest.mark.parametrize(
    "lines",
    [
        WORDS,
        [*NAMED[:46], *(f"v{line}" for line in NAMED[46:])],
        [*BARE[:-1], "", BARE[-1]],
        [*(f"A{i % 7},{x}" for i, x in enumerate(SCORES[:45])), *(f"-,{x}" for x in SCORES[45:])],
        [f"{'my file' if i % 7 == 0 else 'u'}{i},{x}" for i, x in enumerate(SCORES)],
    ],
)
def test_unusual_ids_are_no_strays(lines):
    np.testing.assert_array_equal(read(lines), SCORES)
