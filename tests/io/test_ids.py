"""Joins by id, subjects, --same, and the hints at subjects."""

import json
from pathlib import Path

import numpy as np
import pytest

from ldpjax.io import read_scores

ROWS = range(60)
SHUFFLED = np.random.default_rng(0).permutation(60).tolist()
# Row i has the score i + 0.5, and is H1 if i is a multiple of 3.
EXPECTED = [i + 0.5 for i in ROWS if i % 3], [i + 0.5 for i in ROWS if not i % 3]


def save(name, form, rows=ROWS, header=None):
    """One line a row. ``k`` is the line's own number, and ``a`` and ``b`` are a pair of ids."""
    lines = [
        form.format(
            i=i, k=k, a=i // 10, b=i % 10, s=i + 0.5, y=int(i % 3 == 0), t=i / 8, m=i % 2, h=i // 2
        )
        for k, i in enumerate(rows)
    ]
    Path(name).write_text("\n".join([header] * bool(header) + lines) + "\n")
    return name


def both(read):
    return read.scores0.tolist(), read.scores1.tolist()


@pytest.mark.parametrize(
    ("scores", "key"),
    [
        ("u{i} {s}", "p{a} u{i} {y}"),
        ("wav/u{i}.flac {s}", "{y} u{i}"),
        ("u{i} {s}", r"C:\data\set{y}\u{i}.wav {y}"),
        ("/data/p{a}/{b}.wav {s}", "audio/p{a}/{b}.flac {y}"),
        ("img/{i:04}.png {s}", "{i},{y}"),
        ("u{a}.mic{b} {s}", "x/u{a}.mic{b}.pickle {y}"),
        ("m{m} u{h} {s}", "m{m} u{h} {y}"),
        ("p{a} u{b} {s}", "u{b} p{a} {y}"),
        ("p{a} p{b} {s}", "{y} p{a} p{b}"),
        ("{a} {b} {s}", "{a} {b} {y}"),
        ("{k} u{i} {s}", "{k} u{i} {y}"),
        ("{i} {s}", "{k} {i} {y}"),
        ("{i:.18e} {s}", "{i}.0 {y}"),
        ("{t} {s}", "{t} {y}"),
    ],
)
def test_rows_are_joined_by_their_ids(scores, key):
    fields = key.replace(",", " ").split()
    options = {"score": len(scores.split()), "label": fields.index("{y}") + 1}
    for order in (ROWS, SHUFFLED):
        read = read_scores(save("s", scores), labels=save("k", key, order), **options)
        assert both(read) == EXPECTED


def test_headers_tell_ids_from_row_numbers():
    key = save("k", "{k},{i},{y}", SHUFFLED, ",id,label")
    assert both(read_scores(save("s", "{i},{s}", header="id,score"), labels=key)) == EXPECTED
    scores = save("s", "{i},{s}", header="trial,score")
    Path("k").write_text(",id,label\n" + "".join(f"{59 - i},{i},{i % 3 == 0}\n" for i in SHUFFLED))
    assert both(read_scores(scores, labels="k")) == EXPECTED
    Path("k").write_text("order" + Path("k").read_text())
    with pytest.raises(ValueError, match=r"may join .*order.*, or .*\(id\)"):
        read_scores(scores, labels="k")
    scores = save("s", "{i},{s}", header=",score")
    key = save("k", "{i},{y}", SHUFFLED, "id,label")
    with pytest.raises(ValueError, match="may hold ids, or only number the rows"):
        read_scores(scores, labels=key)
    assert both(read_scores(scores, labels=key, join="1=id")) == EXPECTED


def test_a_swap_at_the_end_of_long_files_is_seen():
    rows = list(range(270_000))
    Path("s").write_text("".join(f"u{i} {i % 2}.5\n" for i in rows))
    for order in (rows, rows[:-2] + rows[:-3:-1]):
        Path("k").write_text("".join(f"u{i} {i % 2}\n" for i in order))
        read = read_scores("s", labels="k")
        assert (set(read.scores0), set(read.scores1)) == ({0.5}, {1.5})


@pytest.mark.parametrize(
    ("scored", "keyed", "message"),
    [
        (ROWS, [*SHUFFLED, 7, 8], r"2 row\(s\) of k repeat the id .* line 61 \('u7'\)"),
        ([3, *ROWS], SHUFFLED, r"1 row\(s\) of s repeat the id .* line 5 \('u3'\)"),
        (ROWS, range(4, 64), r"4 row\(s\) of s have no id in k.* line 1.*4 row\(s\) of k have no"),
        (ROWS, range(60, 120), "'u0', are not those in column 1 of k, such as 'u60'"),
    ],
)
def test_duplicates_and_unmatched_rows_are_counted(scored, keyed, message):
    with pytest.raises(ValueError, match=message):
        read_scores(save("s", "u{i} {s}", scored), labels=save("k", "u{i} {y}", keyed))


def test_unmatched_rows_are_left_out_on_request_and_said():
    scores, key = save("s", "u{i} {s}", range(-2, 60)), save("k", "u{i} {y}", [*SHUFFLED, 99])
    read = read_scores(scores, labels=key, drop_missing=True)
    assert both(read) == EXPECTED
    assert "2 row(s) of s have no id in k, the first at line 1 ('u-2')." in read.notes
    assert "1 row(s) of k have no score, the first at line 61 ('u99')." in read.notes


def test_rows_are_paired_in_order_only_if_nothing_speaks_against_it():
    scores = save("s", "p{a} {s}")
    assert both(read_scores(scores, labels=save("k", "p{a} u{i} {y}"))) == EXPECTED
    with pytest.raises(ValueError, match="repeat the id"):
        read_scores(scores, labels=save("k", "p{a} u{i} {y}", SHUFFLED))
    with pytest.raises(ValueError, match=r"has 60 scores, but .* has 3 rows"):
        read_scores(scores, labels=save("k", "{y}", range(3)))
    scores, key = save("s", "p{a}_u{b} {s}"), save("k", "p{a} u{b} {y}")
    with pytest.raises(ValueError, match="--join rows"):
        read_scores(scores, labels=key, label=3)
    assert both(read_scores(scores, labels=key, label=3, join="rows")) == EXPECTED


def test_scores_share_a_label_on_request():
    Path("s").write_text("a 1.5\nb 2.5\na 3.5\nc 4.5\n")
    Path("k").write_text("c 0\nb 0\na 1\n")
    with pytest.raises(ValueError, match="--join"):
        read_scores("s", labels="k")
    assert both(read_scores("s", labels="k", join="1=1")) == ([2.5, 4.5], [1.5, 3.5])


def same_partition(codes, ids):
    codes, ids = np.ravel(codes).tolist(), np.ravel(ids).tolist()
    return len(set(zip(codes, ids, strict=True))) == len(set(codes)) == len(set(ids))


def test_subjects_follow_the_join_and_agree_across_columns_and_classes():
    scores, key = save("s", "u{i} p{b} {s}"), save("k", "u{i} P{a} {y}", SHUFFLED)
    read = read_scores(scores, labels=key, subject="key:2,2", join="1=1")
    rows = np.concatenate(both(read)).astype(int)
    assert both(read) == EXPECTED
    assert same_partition(np.r_[read.subjects0, read.subjects1], np.c_[rows // 10, rows % 10])
    assert read.subject_hints == ()
    assert any("letter case" in note for note in read.notes)
    read = read_scores(save("a", "p{a} {s}"), save("b", "p{a} {s}", SHUFFLED), subject=1)
    assert same_partition(np.r_[read.subjects0, read.subjects1], np.r_[ROWS, SHUFFLED] // 10)


def test_a_missing_subject_is_a_missing_value():
    Path("t").write_text("who,score,label\n7,1,0\n,2,1\n007,3,1\nNA,4,0\n")
    with pytest.raises(ValueError, match="line 3: the subject is missing"):
        read_scores("t", subject="who")
    read = read_scores("t", subject="who", drop_missing=True)
    assert both(read) == ([1], [3])
    assert read.subjects0.tolist() == read.subjects1.tolist()


def test_same():
    path = save("t", "{a} {b:02} {s}")
    read = read_scores(path, same="1,2", subject=(1, 2))
    assert read.scores1.tolist() == [0.5, 11.5, 22.5, 33.5, 44.5, 55.5]
    assert (read.subjects1[:, 0] == read.subjects1[:, 1]).all()
    assert (read.subjects0[:, 0] != read.subjects0[:, 1]).sum() == 54
    assert read_scores(path, same="1,2").subject_hints[0] == "--subject 1,2"
    with pytest.raises(ValueError, match="never agree"):
        read_scores(save("t", "p{a} q{b} {s}"), same="1,2")


def test_hints():
    def hints(form, header):
        return read_scores(save("t", form, header=header)).subject_hints

    assert hints("u{i},{b},{a},{s},{y}", "file,x,speaker id,score,label") == (
        "--subject 'speaker id'",
        "--subject x",
    )
    assert hints("u{i},{b},{a},{s},{y}", "file,frame,site,score,label") == ()
    assert hints("p{a},p{b},{s},{y}", "user1,user2,score,label")[0] == "--subject user1,user2"


def test_real_keys(data):
    folder = data.resolve() / "asvspoof"
    options = {"labels": folder / "trials.txt", "label": 4, "h1": "target", "h0": "nontarget"}
    read = read_scores(folder / "verification.txt", score=3, subject="key:1", **options)
    speaker, _, _, kind = np.loadtxt(folder / "trials.txt", str).T
    speakers = np.r_[speaker[kind == "nontarget"], speaker[kind == "target"]]
    assert same_partition(np.r_[read.subjects0, read.subjects1], speakers)
    assert read_scores(folder / "verification.txt", **options).subject_hints[0] == "--subject key:1"
    lines = (folder / "utterances.txt").read_text().splitlines()
    Path("key").write_text("\n".join(sorted(lines)))
    joined = read_scores(folder / "countermeasure.txt", labels="key", h1="bonafide")
    assert both(joined) == both(read_scores(folder / "countermeasure.txt", h1="bonafide"))


@pytest.mark.parametrize("form", ["{t:.4f},{y}", "{t:.18e},{y}"])
def test_times_are_joined_however_they_are_written(form):
    scores, key = (
        save("s", "{t},{s}", header="time,score"),
        save("k", form, SHUFFLED, "onset,label"),
    )
    assert both(read_scores(scores, labels=key)) == EXPECTED


def test_shuffled_row_numbers_in_one_file_are_not_paired_by_row():
    for scores, key in (
        (save("s1", "{i},{s}", SHUFFLED, ",score"), save("k1", "{y}", header="label")),
        (save("s2", "{s}", header="score"), save("k2", "{i},{y}", SHUFFLED, "id,label")),
    ):
        with pytest.raises(ValueError, match=r"row numbers out of order.*--join rows"):
            read_scores(scores, labels=key)
    assert (
        sorted(read_scores("s1", labels=save("k", "{y}", SHUFFLED), join="rows").scores1)
        == (EXPECTED[1])
    )


@pytest.mark.parametrize(
    "scores",
    [
        {"results": [{"meta": {"id": f"u{i}"}, "score": i + 0.5} for i in ROWS]},
        {"results": [{"id": f"u{i}", "output": {"score": i + 0.5}} for i in ROWS]},
        {"ids": [f"u{i}" for i in ROWS], "scores": [i + 0.5 for i in ROWS]},
    ],
)
def test_a_key_in_the_same_json_file_is_joined_at_any_depth(scores):
    truth = [{"id": f"u{i}", "label": int(i % 3 == 0)} for i in SHUFFLED]
    Path("t").write_text(json.dumps(scores | {"truth": truth}))
    assert both(read_scores("t")) == EXPECTED


@pytest.mark.parametrize("form", ["p:{s}", "{i}/100"])
def test_a_score_with_a_prefix_or_a_denominator_yields_to_no_other_column(form):
    with pytest.raises(ValueError, match=r"\(rating\) of t has cells like"):
        read_scores(save("t", f"{{t}},{form},{{y}}", header="length,rating,label"))
