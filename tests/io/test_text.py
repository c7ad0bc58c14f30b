"""Text as people save it gives the clean file's scores, or a message with the place and cause."""

import gzip
import io
import re
import sys

import numpy as np
import pytest

from ldpjax.io import read_scores

H0, H1 = [-1.25, 0.05, 2.0], [3.5, 0.001, 12.75]
ROWS = [f"u{i},{k},{s}" for i in range(3) for k, s in (("no", H0[i]), ("yes", H1[i]))]
CLEAN = "\n".join(["id,truth,value", *ROWS]) + "\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "latin-1": CLEAN.replace("u1", "é").encode("latin-1"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "spaces and decimal commas": EUROPEAN.replace(";", " "),
    "quoted decimal commas": re.sub(r"[^;\n]+", r'"\g<0>"', EUROPEAN).replace(";", ","),
    "aligned": " " + CLEAN.replace(",", " \t  ").replace("\n", "  \n "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "title": "Trial 3, second day\n\n" + CLEAN,
    "padded title": "Scores;;\n;;\n" + EUROPEAN,
    "settings": "run,a,3\nrate,b,0.5\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "commented header": "# " + CLEAN.replace(",", " ").replace("\nu1", "\n# more\nu1"),
    "empty rows": CLEAN.replace("\nu1", "\n\n,,\n  \nu1") + "\n\n",
    "letter case": CLEAN.upper().replace("YES", "Yes ", 1),
    "trailing commas": CLEAN.replace("\n", ",\n").replace("value,", "value"),
    "line break in a cell": CLEAN.replace("u1", '"u\n1"', 1),
    "minus sign": CLEAN.replace("-", "−"),
}


@pytest.fixture
def save(tmp_path):
    def write(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("kind", SAVED)
def test_saved_forms_agree(save, kind):
    read = read_scores(save(SAVED[kind]), score="value", label="truth")
    assert (read.scores0.tolist(), read.scores1.tolist()) == (H0, H1)


@pytest.mark.parametrize(
    "text",
    [
        "-1.25\n.05\n2",
        "match score\n-1.25\n5e-2\n+2.\n",
        "Scores of run 3\n\n -1.25\n\n 0.05\n 2\n",
        "2024 trial results\nscore\n-1.25\n0.05\n2\n",
        "-1,25\n0,05\n2\n",
        "value\n-1,25\n0,05\n2,0\n",
        "a -1.25\nb 0.05\nc 2\n",
        "a;-1,25\nb;0,05\nc;2,0\n",
        "a -1,25\nb 0,05\nc 2,0\n",
        "[run 3]\n-1.25\n0.05\n2\n",
        "-1.25,\n0.05,\n2,\n",
        "# a long preamble\n" * 400 + "-1.25\n0.05\n2\n",
        ",0\n0,-1.25\n1,0.05\n2,2\n",
        ",score\n0,-1.25\n1,0.05\n2,2\n",
    ],
    ids=lambda text: text[:30],
)
def test_one_file_a_class(save, text):
    read = read_scores(save(text), save("1\n2\n3\n4\n", "b"))
    assert (read.scores0.tolist(), read.scores1.tolist()) == (H0, [1, 2, 3, 4])


@pytest.mark.parametrize(
    "text",
    [
        's\n"1,002.5"\n999\n"-1,234,567"\n"4,000"\n',
        "s\n1,002.5\n999\n-1,234,567\n4,000\n",
        "id;s\na;1.002,5\nb;999\nc;-1.234.567\nd;4.000\n",
        "id;s\na;1 002,5\nb;999\nc;-1\u202f234\xa0567\nd;4 000\n",
        "a 1,002.5\nb 999\nc -12,34,567\nd 4,000\n",
        "id,s\na,1'002.5\nb,999\nc,-1'234'567\nd,4'000\n",
    ],
)
def test_thousands_marks_are_read_where_one_cell_proves_them(save, text):
    assert read_scores(save(text)).scores0.tolist() == [1002.5, 999, -1234567, 4000]


def test_naming_the_only_column_keeps_its_decimal_commas(save):
    path = save("-1,25\n0,05\n2,0\n")
    assert read_scores(path, path, score=1).scores0.tolist() == H0


def test_every_digit_survives(save):
    scores = np.random.default_rng(0).normal(size=2000) * 10.0 ** np.arange(-100, 100, 0.1)
    path = save("\n".join(map(repr, scores.tolist())))
    np.testing.assert_array_equal(read_scores(path, path).scores0, scores)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("NA\n0.5\n0.7\n", "line 1: the score is missing.*--drop-missing"),
        ("a nan\nb 0.5\nc 0.7\n", "line 1: the score is missing"),
        ('s\n0.5\n""\n0.7\n', "line 3: the score is missing"),
        ("#DIV/0!\n0.5\n0.7\n", "line 1: '#DIV/0!' is not a number"),
        ("about 0.3\n0.5\n0.7\n", "line 1: 'about 0.3' is not a number"),
        ("0.5\noops\n0.7\n0.1\n", "line 2: 'oops' is not a number"),
        ("a,0.5\nb,oops\nc,0.7\nd,0.1\n", "line 2: 'oops' is not a number"),
        ("Title\n\nscore\n0.5\n\n\n-inf\n", "line 7: the score is infinite"),
        ('id,s\n"a\nb",0.5\nc,0.1\nd,0.2\ne,x\n', "line 6: 'x' is not"),
        ("id,s\na,0.5\nb,0,7\nc,0.1\n", r"line 3: 3 cell\(s\) where other rows have 2"),
        ("id,s\na,0.5\nb,0.7\nc", r"line 4: 1 cell\(s\)"),
        ('s,id\n0.5,a\n0.6,"b\n0.7,c\n0.8,d\n', "line 3: a quotation mark"),
        ("id,s\na,0.5\nb,0.7\nTotal,1.2\n", "line 4: the row marked 'Total' is not an observation"),
        ("1,5\n2,7\n3,4\n", "line 1: '1,5' may be one number or two columns"),
        ('s\n"1,234"\n999\n"2,500"\n', "line 2: '1,234' may have a decimal mark or a thousands"),
        ("id;s\na;999\nb;1.234\n", "line 3: '1.234' may have a decimal mark or a thousands"),
        ('s\n"1,234.5"\n"0,5"\n', "line 3: '0,5' groups its digits otherwise"),
        ("1,234.5\n2,500.25\n", "line 1: '1,234.5' may be one number or two columns"),
        ("id;s\na;0,5\nb;1.234\nc;0,7\n", "line 3: '1.234'"),
        ("t,x\n0.1,0.5\n0.2,0.3\n", "which column .* is the score.*--score"),
        ("a x error\nb x 0.6\nc x 0.7\nd y 0.1\n", "line 1: 'error' is not a number"),
        ("?\n0.6\n0.7\n", r"line 1: '\?' is not a number"),
        ("a 0.5\nb x 0.6\nc y 0.7\n", r"line 1: 2 cell\(s\)"),
        ("0.5 # first\n0.7\n0.8\n", "line 1: '0.5 # first' is not a number"),
        ("id,s\na,0,5\nb,0,7\n", r"line 1: 2 cell\(s\) where other rows have 3"),
        ("0.5, 0.6, 0.7", "line 1 is the only row"),
        ("", "holds no rows"),
        ("id,score\n", "holds no rows"),
        (b"\x80\x04\x95\x00\x00", "is not text"),
        (gzip.compress(b"0.5\n" * 99, mtime=0)[:-9], "cannot be read as a gzip"),
    ],
)
def test_doubt_is_refused(save, text, message):
    with pytest.raises(ValueError, match=message) as caught:
        read_scores(save(text), save("1\n", "b"))
    assert "t.csv" in str(caught.value)


def test_lines_are_counted_past_the_sample_and_the_chunk(save):
    text = "score,label\n\n" + "0.5,0\n1.5,1\n" * 140_000 + "NA,1\n"
    with pytest.raises(ValueError, match="line 280003: the score is missing"):
        read_scores(save(text))


def test_skipped_or_doubtful_first_lines_are_noted(save):
    other = save("1\n", "b")
    assert "Line 1" in read_scores(save("seed,7,x\nid,s\na,0.5\nb,0.6\n"), other).notes[-1]
    unnamed = read_scores(save("0\n0.5\n0.25\n"), other)
    assert unnamed.scores0.tolist() == [0, 0.5, 0.25]
    assert "if it is a header" in unnamed.notes[-1]


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SAVED["gzip"])))
    assert read_scores("-", label=2).scores1.tolist() == H1
    with pytest.raises(ValueError, match="only one file"):
        read_scores("-", "-")
