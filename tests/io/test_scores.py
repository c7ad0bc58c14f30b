"""Labels, groups, missing values and two-column scores, and the real score sets."""

import numpy as np
import pytest

from ldpjax.io import read_scores


def table(name="t.csv", **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    with open(name, "w") as file:
        file.writelines(",".join(map(str, row)) + "\n" for row in rows)
    return name


def both(read):
    return read.scores0.tolist(), read.scores1.tolist()


@pytest.mark.parametrize(
    "labels", ["0 1 1 0", "-1 +1 1 -1", "False TRUE true false", "0.0 1.0 1 0", "No Yes yes no"]
)
def test_customary_labels_agree(labels):
    path = table(score=[1, 2, 3, 4], label=labels.split())
    assert both(read_scores(path)) == ([1, 4], [2, 3])
    assert both(read_scores(path, h1=labels.split()[0])) == ([2, 3], [1, 4])


def test_other_labels_must_be_named():
    path = table(score=[1, 2, 3, 4], label=["attack", "normal", "normal", "attack"])
    with pytest.raises(ValueError, match=r"'attack'.*'normal'.*--h1"):
        read_scores(path)
    with pytest.raises(ValueError, match="--h1 'atack' is not among them"):
        read_scores(path, h1="atack")
    with pytest.raises(ValueError, match="must differ"):
        read_scores(path, h0="attack", h1="Attack")
    read = read_scores(path, h1="ATTACK")
    assert (both(read), read.names) == (([2, 3], [1, 4]), ("normal", "attack"))
    assert both(read_scores(path, h0="normal")) == both(read)


def test_a_third_class_is_left_out_only_on_request():
    path = table(score=[1, 2, 3, "NA", 5], label=[0, 1, 2, 2, 1])
    for options in ({}, {"h1": 1}):
        with pytest.raises(ValueError, match=r"'0'.*'1'.*'2'.*--h0"):
            read_scores(path, **options)
    read = read_scores(path, h0=0, h1=1)
    assert both(read) == ([1], [2, 5])
    assert read.notes == (
        "The score is column 1 (score) of t.csv.",
        "The label is column 2 (label) of t.csv, in which '0' marks H0 and '1' marks H1.",
        "Rows with other labels were left out: '2' (2 rows).",
    )


def test_missing_values_are_dropped_only_on_request():
    path = table(score=[1, 2, 3, "nan", "NA", 6, 7], label=[0, 1, "", 1, 1, 0, 0], g=[*"abababa"])
    with pytest.raises(ValueError, match=r"t.csv, line 4: the label is missing.*--drop-missing"):
        read_scores(path)
    read = read_scores(path, group="g", drop_missing=True)
    assert both(read) == ([1, 6, 7], [2])
    assert (read.groups0.tolist(), read.groups1.tolist()) == (["a", "b", "a"], ["b"])
    assert set(read.notes) > {
        "Dropped 2 row(s) of 1 with a missing value.",
        "Dropped 1 row(s) with a missing label.",
    }


def test_missing_groups():
    read = read_scores(table(score=[1, 2, 3], label=[0, 0, 1], g=["a", "A", ""]), group="g")
    assert (read.groups0.tolist(), read.groups1) == (["a", "a"], None)
    path = table(score=[1, 2, 3], label=[0, 0, 1], g=["a", "", "b"])
    with pytest.raises(ValueError, match="line 3: the group is missing"):
        read_scores(path, group="g")
    assert both(read_scores(path, group="g", drop_missing=True)) == ([1], [3])


def test_a_label_may_be_spelled_like_a_header():
    scores = table(score=[1, 2, 3, 4])
    labels = table("y", nontarget=["target", "target", "nontarget"])
    assert both(read_scores(scores, labels=labels, h1="target")) == ([1, 4], [2, 3])


def test_saturated_probabilities_are_kept_as_they_are():
    path = table(p=[0, 1, 1.00001, 0.5], label=[0, 1, 1, 0])
    assert both(read_scores(path)) == ([0, 0.5], [1, 1.00001])


def test_columns_are_named_or_counted():
    path = table(a=[1, 2], b=[3, 5], c=[0, 1])
    assert both(read_scores(path, score=2, label="C")) == ([3], [5])
    assert both(read_scores(path, score="a,b", label=3)) == ([2], [3])
    for options, message in [
        ({"label": 3}, "1 'a', 2 'b', 3 'c'.*--score"),
        ({"score": 1}, "--label"),
        ({"score": 0, "label": 3}, "no column '0'"),
        ({"score": 3, "label": 3}, "which is the label"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_scores(path, **options)


def test_one_column_a_class():
    path = table(genuine=[3, 4, ""], impostor=[0, 1, 2])
    read = read_scores(path, h0="impostor", h1="genuine", drop_missing=True)
    assert both(read) == ([0, 1, 2], [3, 4])


def test_too_many_groups():
    path = table(score=range(1002), label=[0, 1] * 501, id=range(1002))
    with pytest.raises(ValueError, match=r"over 1,000 distinct.*--group"):
        read_scores(path, group="id")


def test_two_outputs():
    logits = np.random.default_rng(0).normal(size=(20, 2))
    labels = np.arange(20) % 2
    np.save("y.npy", labels)
    posteriors = logits - np.logaddexp(*logits.T)[:, None]
    difference = logits[:, 1] - logits[:, 0]
    for outputs, expected in [
        (logits, difference),
        (posteriors, difference),
        (np.exp(posteriors), np.exp(posteriors[:, 1])),
    ]:
        np.save("s.npy", outputs)
        np.savetxt("s.txt", outputs)
        for path in ("s.npy", "s.txt"):
            read = read_scores(path, labels="y.npy")
            np.testing.assert_allclose(read.scores1, expected[1::2])
            assert "column 2" in read.notes[0]
    for first in (labels, np.arange(20) / 7):
        np.save("s.npy", np.c_[first, difference])
        with pytest.raises(ValueError, match="--score"):
            read_scores("s.npy", labels="y.npy")


def test_a_label_file_is_never_a_class():
    scores, labels = np.random.default_rng(0).normal(size=40), np.arange(40) % 2
    np.save("s.npy", scores)
    np.save("whole.npy", np.arange(40))
    np.save("y.npy", labels)
    words = table("y.txt", answer=np.array(["cat", "dog"])[labels])
    for paths, options in [
        (("s.npy", "y.npy"), {}),
        (("y.npy", "s.npy"), {}),
        (("whole.npy", "y.npy"), {}),
        (("s.npy", words), {}),
        (("s.npy", "y.npy"), {"h1": 1}),
        (("s.npy",), {"label": "y.npy"}),
    ]:
        with pytest.raises(ValueError, match="--labels"):
            read_scores(*paths, **options)
    assert read_scores("s.npy", labels=words, h1="dog").scores1.tolist() == scores[1::2].tolist()
    assert read_scores("y.npy", "y.npy").scores0.tolist() == labels.tolist()
    assert "--labels" in read_scores("y.npy", "s.npy", score=1).notes[-1]


def test_the_first_missing_value_is_reported_whatever_its_class():
    path = table(score=[1, "", "", 4, "inf"], label=[0, 1, 0, "", 0])
    with pytest.raises(ValueError, match="line 3: the score is missing"):
        read_scores(path)


IDS = np.random.default_rng(0).permutation(40)
VALUES, CLASSES = (np.arange(40) * 7 % 11 / 8).tolist(), [0, 1] * 20


@pytest.mark.parametrize("name", ["trial", "x"])
@pytest.mark.parametrize("ids", [IDS, IDS * 1001, IDS % 20])
@pytest.mark.parametrize(
    "cells",
    [
        [f"{100 * x}%" for x in VALUES],
        [f"tensor({x})" for x in VALUES],
        [f"[{x}]" for x in VALUES],
        [f"{int(8 * x)} dB" for x in VALUES],
        ["failed"] * 30 + VALUES[:10],
        [""] * 40,
    ],
)
def test_an_id_never_stands_in_for_a_score_that_does_not_parse(name, ids, cells):
    path = table(**{name: ids}, output=cells, label=CLASSES)
    with pytest.raises(ValueError, match=r"column 2 \(output\)|line 2: the score is missing"):
        read_scores(path)


def test_ids_are_not_scores():
    for ids in ({"n": IDS % 20}, {"x": IDS}, {"user_id": IDS * 3}):
        assert read_scores(table(**ids, v=VALUES, label=CLASSES)).scores1.tolist() == VALUES[1::2]
        with pytest.raises(ValueError, match="--score"):
            read_scores(table(**ids, label=CLASSES))
    with pytest.raises(ValueError, match=r"column 1 \(x\) of t.csv looks like an id"):
        read_scores(table(x=IDS * 1001, label=CLASSES))


def test_h0_alone():
    for columns, options in [
        ({}, {}),
        ({"file": [f"u{i}" for i in IDS]}, {}),
        ({"label": ["real"] * 40}, {"h0": "real"}),
        ({"label": [0] * 40}, {"h0": 0, "h1": 1}),
        ({"site": CLASSES}, {"h1": "none"}),
        ({"site": CLASSES}, {"group": "site"}),
        ({"other": VALUES}, {"h0": "score", "h1": "none"}),
    ]:
        read = read_scores(table(score=VALUES, **columns), **options)
        assert (read.scores0.tolist(), read.scores1) == (VALUES, None)
        assert "H0 was read alone" in read.notes[-1]
    read = read_scores(table(score=VALUES, label=CLASSES), h0=0, h1="none")
    assert (read.scores0.tolist(), read.scores1) == (VALUES[::2], None)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"truth": CLASSES}, {}),
        ({"truth": CLASSES}, {"score": "score"}),
        ({"kind": ["real"] * 39 + ["fake"]}, {}),
        ({"attack": VALUES}, {}),
        ({"attack": VALUES}, {"h0": "score"}),
        ({"label": [1] * 40}, {}),
    ],
)
def test_two_classes_are_never_taken_for_h0_alone(columns, options):
    with pytest.raises(ValueError, match="--label"):
        read_scores(table(score=VALUES, **columns), **options)


def test_an_absent_file_is_named():
    with pytest.raises(FileNotFoundError, match=r"cannot read nowhere\.csv"):
        read_scores("nowhere.csv")


def test_real_biometric_sets(data):
    for name in ("exp1", "exp3"):
        paths = [data / "pyeer" / f"{name}_{kind}.txt" for kind in ("false", "true")]
        assert both(read_scores(*paths)) == tuple(np.loadtxt(path).tolist() for path in paths)
    scores, targets = data / "plda/scores.npy", data / "plda/targets.npy"
    expected = np.diff(np.load(scores).astype(float))[np.load(targets) == 1, 0]
    np.testing.assert_array_equal(read_scores(scores, labels=targets).scores1, expected)


@pytest.mark.parametrize(
    ("path", "options", "counts"),
    [
        (
            "asvspoof/verification.txt",
            {"label": 2, "h0": "nontarget", "h1": "target"},
            (33_327, 5_370),
        ),
        (
            "asvspoof/countermeasure.txt",
            {"label": 3, "h1": "bonafide", "group": 2},
            (63_882, 7_355),
        ),
        (
            "deepface/face-recognition-pivot.csv",
            {"score": "Facenet_cosine", "label": "decision"},
            (140, 140),
        ),
        ("forecasts/forecast_results_2018.csv", {"score": 6, "label": "Democrat_Won"}, (693, 825)),
    ],
)
def test_real_tables(data, path, options, counts):
    read = read_scores(data / path, **options)
    assert (len(read.scores0), len(read.scores1)) == counts
    assert "group" not in options or len(set(read.groups0)) == 13
