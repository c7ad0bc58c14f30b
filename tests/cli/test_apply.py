import io
import json
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from ldpjax import cli

ALARM = Path(__file__).parents[1] / "rules/fixtures/window_alarm-version-1.json"
Z = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    np.savetxt("h0.txt", Z)
    np.savetxt("h1.txt", Z + 2)

    def run(command, stdin=""):
        monkeypatch.setattr(sys, "argv", ["ldpjax", *command.split()])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_a_sequential_rule_is_saved_and_decides_each_subject(run, tmp_path):
    out = run("analyze h0.txt h1.txt --n 1 --sequential --save-rule rule.json --json")[1]
    rule = json.loads(out)["rule"]
    assert max(rule["mean_n0"], rule["mean_n1"]) < rule["n"] / 2
    assert max(rule["false_alarm"]["log10_upper"], rule["miss"]["log10_upper"]) <= -6
    rows = ["ann,2.1", "bob,-0.2"] * 30 + ["cy\x1b,1", "dee,9.5"]
    (tmp_path / "new.csv").write_text("\n".join(["speaker,score", *rows]))
    found = json.loads(run("apply rule.json new.csv --subject speaker --json")[1])
    decisions = {row["subject"]: row["decision"] for row in found["decisions"]}
    assert decisions == {"ann": 1, "bob": 0, "cy\x1b": -1, "dee": -1}
    assert (found["scores"], found["outside"]) == (62, 1)
    out = run("apply rule.json new.csv --subject speaker")[1]
    assert "1 of 62 scores lie outside" in out and "\x1b" not in out
    found = json.loads(run("apply rule.json - --json", "0\n" * 100)[1])["decisions"]
    assert sum(row["n"] for row in found) == 100 and found[1]["start"] == found[0]["n"]
    assert {row["decision"] for row in found[:-1]} == {0}


def test_an_alarm_is_saved_and_follows_a_pipe(run):
    out = run("analyze h0.txt h1.txt --n 1 --run-length 1e6 --save-rule alarm.json")[1]
    assert "between false alarms" in " ".join(out.split())
    scores = "0\n" * 50 + "2\n" * 10
    (whole,) = json.loads(run("apply alarm.json - --json", scores)[1])["alarms"]
    assert 54 < whole["index"] < 60
    assert json.loads(run("apply alarm.json - --json --follow", scores)[1]) == whole
    for command, text, message in (
        ("apply alarm.json - --follow", "1\nx\n", "line 2"),
        ("apply alarm.json -", "1\nnan\n2\n", "line 2: the score is missing"),
        ("apply h0.txt h1.txt", "", "not a rule file"),
        ("analyze h0.txt h1.txt --save-rule h1.txt", "", "is an input"),
        ("analyze h0.txt h1.txt --sequential --run-length 9", "", "give one"),
    ):
        code, _, error = run(command, text)
        assert code == 2 and message in error


def test_a_column_of_a_long_log_is_followed_in_bounded_memory(run, tmp_path):
    """The alarm sounds when 40 scores have a mean below −0.98: here, at the 20th score of −2."""
    (tmp_path / "alarm.json").write_text(ALARM.read_text())
    rows = ['"Jan 1, ' + "x" * 200 + '",0\r\n'] * 20_000 + ["Jan 2,-2\r\n"] * 25
    (tmp_path / "log.csv").write_text("".join(["time,Temp\r\n", *rows]), "utf-8-sig", newline="")
    assert run("apply alarm.json log.csv --follow --score 2")[1] == "alarm at score 20020\n"
    tracemalloc.start()
    out = run("apply alarm.json log.csv --follow --score temp --json")[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert json.loads(out) == {"index": 20_019} and peak < (tmp_path / "log.csv").stat().st_size / 4
    code, out, error = run("apply alarm.json - --follow --score 2", "1,-2\n" * 40 + "1,-2,5\n")
    assert code == 2 and out == "alarm at score 40\n" and "line 41" in error
    assert "'time', 'temp'" in run("apply alarm.json log.csv --follow --score heat")[2]


def test_without_a_rule_no_file_is_written(run, tmp_path):
    code, out, error = run("analyze h0.txt h0.txt --n 1 --save-rule rule.json --json")
    assert code == 2 and "not clearly separated" in error
    assert json.loads(out)["rule"] is None and not (tmp_path / "rule.json").exists()
