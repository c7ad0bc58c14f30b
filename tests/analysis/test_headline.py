import datetime
import re

import numpy as np
from scipy import stats

import ldpjax as ldp

LEVELS = (np.arange(2000) + 0.5) / 2000


def paragraphs(a, *arguments, **options):
    return [" ".join(part.split()) for part in a.summary(*arguments, **options).split("\n\n")]


def test_the_best_rule_follows_single_scores_and_the_plain_mean_is_a_detail():
    scores = stats.t.ppf(LEVELS, 2.5)
    a = ldp.analyze(scores, scores + 2)
    single, rule, plain, *_ = paragraphs(a, n=[1])
    assert single.startswith("One score") and plain.startswith("The plain mean")
    assert rule.startswith(f"Combine {a.rule(1e-6, 1e-6).n} observations, clip")
    assert "if the observations are independent" in rule
    n, low, high, at = map(float, re.findall(r"-?[\d.]+\b", rule)[:4])
    printed = a.clipped((low, high))
    assert max(printed.false_alarm(n, at).log_upper, printed.miss(n, at).log_upper) < np.log(
        1.01e-6
    )


def test_an_n_far_beyond_the_data_is_no_instruction():
    scores = stats.norm.ppf(LEVELS)
    answer = paragraphs(ldp.analyze(scores, scores + 0.12), n=[1])[1]
    assert answer.startswith("These data support no practical rule")
    assert "The best that the data support is both errors below" in answer


def test_tables_keep_to_the_range_that_matters(data):
    table = ldp.io.read_scores(data / "pyeer/exp1_false.txt", data / "pyeer/exp1_true.txt")
    text = ldp.analyze(table.scores0, table.scores1, dependence="unknown").summary()
    assert "both errors below 11.2%" in " ".join(text.split())
    assert not re.search(r"53\.4|226\.|1 \[1, 1\]", text)


def test_a_threshold_at_an_atom_and_a_negligible_error_are_put_in_words(tmp_path):
    a = ldp.analyze(np.zeros(2000), np.sort(np.maximum(stats.norm.ppf(LEVELS, 1), 0)))
    assert "just above 0" in a.summary(0.01, 0.01, n=[1])
    a = ldp.analyze(stats.norm.ppf(LEVELS), stats.norm.ppf(LEVELS, 1))
    a.report(tmp_path / "r.html", 0.01, 0.01, n=[5000])
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert f"<dd>{datetime.datetime.now(datetime.UTC):%Y-%m}" in page and "alpha = 0.01" in page
    assert "&lt; 1e-30" in page and not re.search(r"\de-\d{3}", page)


def test_h0_alone_quotes_no_threshold_far_beyond_its_scores(data):
    a = ldp.analyze(ldp.io.read_scores(data / "pyeer/exp1_false.txt").scores0)
    text = " ".join(paragraphs(a, n=[1]))
    assert text.startswith("These data support no useful threshold")
    assert "By counting, a score of at least 0.09963 keeps them below 0.01." in text
    assert not re.search(r"53\.4|is none", text)
    nearer = paragraphs(a, 1e-4, n=[1])[0]
    assert "between 0 and 0.232" in nearer and "By counting" in nearer


def test_without_a_rule_for_subjects_it_says_what_holding_alpha_costs():
    """No 400 documents can show misses of 1e-9, but they can set a threshold for 1e-3."""
    rng = np.random.default_rng(0)
    a = ldp.analyze(*(list(rng.normal(mean, 1, (400, 100))) for mean in (0, 0.7)))
    text = " ".join(paragraphs(a, 1e-3, 1e-9, n=[1, 100]))
    at, miss = re.search(
        r"100 observations and a threshold of (\S+) .*? below (\S+)%", text
    ).groups()
    assert stats.norm.sf(float(at), 0, 0.1) < 2e-3
    assert stats.norm.cdf(float(at), 0.7, 0.1) < 2 * float(miss) / 100
    assert "subjects by counting" in text
    assert "No threshold within the scores" in " ".join(paragraphs(a, 1e-9, 1e-9, n=[1]))
