import contextlib
import io
import json
import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from ldpjax import cli
from ldpjax.io import read_scores

Z = stats.norm.ppf((np.arange(5000) + 0.5) / 5000)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, scores in (
        ("h0.txt", Z),
        ("h1.txt", Z + 1),
        ("three.txt", [3] * 50),
        ("inf.txt", [1, np.inf]),
    ):
        np.savetxt(name, scores)
    (tmp_path / "empty.txt").touch()

    def run(command):
        monkeypatch.setattr(sys, "argv", ["ldpjax", "analyze", *command.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_json(run):
    code, out, _ = run("h0.txt h1.txt --n 1,25,10000 --threshold 0.5 --json --csv curve.csv")
    found = strict(out)
    assert code == 0
    assert found["h1"] == pytest.approx({"count": 5000, "mean": 1, "std": 1}, abs=1e-3)
    assert found["chernoff_information"] == pytest.approx(1 / 8, rel=2e-3)
    assert 91 <= found["required_n"] <= 110
    for row in found["curve"]:
        exact = stats.norm.logsf(0.5 * row["n"] ** 0.5) / math.log(10)
        assert row["miss"]["log10_p"] == pytest.approx(exact, rel=2e-3)
        assert row["miss"]["status"] == "OK"
    assert np.loadtxt(
        "curve.csv", delimiter=",", skiprows=1, usecols=0, encoding="utf-8-sig"
    ).tolist() == [1, 25, 10000]


def test_output_may_be_redirected(run):
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        assert run("h0.txt h1.txt --n 1 --json")[0] == 0
    found = strict(out.getvalue())
    assert found["h0"]["count"] == 5000
    assert "H1's scores are column 1 of h1.txt." in found["assumptions"]


def test_what_is_not_given_is_null(run):
    found = strict(run("three.txt three.txt --n 5 --threshold 4 --json")[1])
    assert found["required_n"] is None
    assert found["curve"][0]["false_alarm"]["log10_p"] is None


def test_flipped_scores_keep_their_sign(run):
    code, out, _ = run("h1.txt h0.txt --lower-is-h1 --clip -1 2 --n 50")
    assert code == 0
    assert "is at most 0.5" in out or "is at most 0.4" in out
    assert "Certified" in out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("h1.txt h0.txt", "--lower-is-h1"),
        ("empty.txt h1.txt", "empty.txt"),
        ("h0.txt inf.txt", "inf.txt"),
        ("h0.txt absent.txt", "absent.txt"),
        ("h0.txt h1.txt --alpha 1", "--alpha"),
        ("h0.txt h1.txt --beta nan", "--beta"),
        ("h0.txt h1.txt --n 0", "n must"),
        ("h0.txt h1.txt --n 1e12", "n must"),
        ("h0.txt h1.txt --n ten", "--n"),
        ("h0.txt h1.txt --threshold nan", "threshold"),
        ("h0.txt h1.txt --log-odds", "probabilities"),
        ("h0.txt h1.txt --report ./h1.txt", "overwritten"),
        ("h0.txt h1.txt --same 1,2", "--same"),
        ("h0.txt h1.txt --subject key:1", "--labels"),
        ("h0.txt --join rows", "--labels"),
        ("h0.txt h1.txt --csv no/such.csv", "folder"),
    ],
)
def test_bad_input_gets_one_message(run, command, cause):
    code, out, err = run(command)
    assert (code, out) == (2, "")
    assert cause in err
    assert err.count("\n") == 1
    assert np.loadtxt("h1.txt").size == 5000


@pytest.mark.parametrize(
    "command",
    [
        "{0}/pyeer/exp1_false.txt {0}/pyeer/exp1_true.txt",
        "{0}/pyeer/exp3_false.txt {0}/pyeer/exp3_true.txt",
        "{0}/asvspoof/verification.txt --score 3 --label 2 --h1 target --h0 nontarget",
        "{0}/asvspoof/countermeasure.txt --labels {0}/asvspoof/utterances.txt --h1 bonafide "
        "--group key:4",
        "{0}/plda/scores.npy --labels {0}/plda/targets.npy",
        "{0}/deepface/face-recognition-pivot.csv --score Facenet_cosine --label decision "
        "--lower-is-h1",
        "{0}/forecasts/forecast_results_2018.csv --score Democrat_WinProbability --label "
        "Democrat_Won",
    ],
)
def test_every_real_set_gets_a_required_n_under_some_reading(data, run, command):
    code, out, _ = run(command.format(data.resolve()) + " --json --n 500")
    found = strict(out)
    assert code == 0
    assert (found["required_n"] is None) == found["dependent"]
    assert found.get("independent", found)["required_n"] >= 2
    if "--group" in command:
        systems = [row for row in found["groups"]["rows"] if row["hypothesis"] == "H0"]
        assert len(systems) == 13
        assert max(systems, key=lambda row: row["mean"])["worst"]


def test_a_key_gives_the_same_classes_and_groups_as_the_tables_own_columns(data):
    path, key = data / "asvspoof/countermeasure.txt", data / "asvspoof/utterances.txt"
    own = read_scores(path, score=4, label=3, h1="bonafide", group=2)
    keyed = read_scores(path, labels=key, h1="bonafide", group="key:4")
    for name in ("scores0", "scores1", "groups0", "groups1"):
        np.testing.assert_array_equal(getattr(own, name), getattr(keyed, name))


def test_speakers(data, run):
    folder = data.resolve() / "asvspoof"
    command = f"{folder}/verification.txt --score 3 --labels {folder}/trials.txt --label 4 "
    command += "--h1 target --h0 nontarget"
    found = strict(run(f"{command} --subject key:1 --json")[1])
    assert found["subjects"] == {"h0": 48, "h1": 48}
    assert found["required_n"] is None
    assert (
        found["equal_error"]["log10_lower"]
        < math.log10(0.0246)
        < found["equal_error"]["log10_upper"]
    )
    assert "--subject key:1 looks like one" in " ".join(run(command)[1].split())


def test_h0_alone(run):
    code, out, _ = run("h0.txt --alpha 1e-6 --n 1 --json --csv curve.csv")
    (row,) = strict(out)["curve"]
    assert code == 0
    assert stats.norm.isf(1e-6) < row["threshold"] < 7
    assert row["false_alarm"]["extrapolated"]


def test_scores_need_no_heavy_library(run):
    script = (
        "import sys, ldpjax; ldpjax.analyze(range(300), range(250, 550)).summary();"
        "print(*{'jax', 'flax', 'blackjax', 'matplotlib', 'xarray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
