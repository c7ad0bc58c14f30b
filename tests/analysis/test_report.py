import re

import numpy as np
import pytest
from matplotlib.figure import Figure

import ldpjax as ldp
from ldpjax.analysis.backtest import backtest

MARKUP = "<script>alert(1)</script>$x_$"


@pytest.fixture(scope="module")
def a():
    rng = np.random.default_rng(0)
    return ldp.analyze(rng.normal(size=5000), rng.normal(1, 1, 5000))


def test_tiny_probabilities_plot_and_bounds_look_different(a):
    ax = Figure().subplots()
    assert ldp.plots.errors(a.curve([1, 10, 10_000], threshold=0.5), ax) is ax
    assert ax.get_ylim()[0] < -500
    ax = ldp.plots.errors(a.curve([2, 5], threshold=4.5), Figure().subplots())
    lines = {line.get_label(): line for line in ax.lines}
    assert np.isnan(lines["false alarm"].get_ydata()).all()
    assert lines["false alarm, upper bound"].get_linestyle() == "None"


@pytest.mark.parametrize("kind", ["errors", "det", "histograms", "rates", "tradeoff"])
def test_each_panel_takes_the_callers_axes(a, kind):
    ax = Figure().subplots()
    assert a.plot(kind, ax, n=[30]) is ax
    assert ax.has_data()


def test_the_back_test_agrees_on_sound_scores(a):
    checks = backtest(a)
    assert len(checks) >= 20
    assert np.mean([row["agrees"] for row in checks]) >= 0.9


def test_the_report_is_self_contained_and_keeps_text_as_text(a, tmp_path):
    rng = np.random.default_rng(1)
    grouped = ldp.analyze(
        rng.normal(size=4000), rng.normal(1, 1, 4000), groups0=[MARKUP, "b"] * 2000
    )
    grouped.report(tmp_path / "r.html", 1e-3, 1e-3, n=[20, 60], compare={MARKUP: a})
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert f"Combine {grouped.rule(1e-3, 1e-3).n} observations" in page
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 2
    assert re.findall(r'src="(.{5})', page) == ["data:"] * 10
    assert "treated as independent" in page
    assert [path.name for path in tmp_path.iterdir()] == ["r.html"]


def test_the_printed_threshold_still_holds(a):
    n, threshold = re.search(r"Combine (\d+) .* at least ([\d.]+):", a.summary()).groups()
    assert a.false_alarm(int(n), float(threshold)).log_upper <= np.log(1e-6)
    assert "5,000" in a._repr_html_()


def test_constant_classes_still_get_a_report(tmp_path):
    ldp.analyze(np.zeros(100), np.ones(100)).report(tmp_path / "r.html")
    assert "--clip 0 1" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_summary_of_many_groups_shows_the_worst_and_states_its_scope():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(25), 400)
    scores0, scores1 = rng.random(group.size) < 0.05 + group / 100, rng.random(2000) < 0.9
    a = ldp.analyze(scores0 * 1.0, scores1 * 1.0, groups0=[f"g{g}" for g in group])
    text = " ".join(str(a.summary(n=[50])).split())
    assert "a new group may do far worse" in text
    assert "The worst 20 of 25 groups" in text
    assert "g24 H0" in text
    assert "g0 H0" not in text
