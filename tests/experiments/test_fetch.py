"""Every test names a mirror of its own, on disk, so none reaches the network."""

import hashlib

import pytest

from experiments import fetch
from experiments.calibration.real import REAL_SETS, read_real

CONTENT = {"a.txt": b"1\n2\n", "b.txt": b"3\n"}


def publish(mirror, source, name, content):
    path = mirror / source.repository / source.commit / source.files[name]["path"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.fixture
def run(tmp_path):
    mirror = (tmp_path / "mirror").as_uri()
    return lambda *options: fetch.main([str(tmp_path / "out"), "--mirror", mirror, *options])


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Two sets of one file each, and where the mirror holds them."""
    listed, paths = [], {}
    for name, content in CONTENT.items():
        file = {"path": f"deep/{name}.old", "sha256": hashlib.sha256(content).hexdigest()}
        listed.append(fetch.Source(name[0], "owner/name", "abc", "By Ada", "MIT", {name: file}))
        paths[name] = publish(tmp_path / "mirror", listed[-1], name, content)
    monkeypatch.setattr(fetch, "sources", lambda: listed)
    return paths


def fetched(tmp_path):
    return {p.name: p.read_bytes() for p in (tmp_path / "out").rglob("*") if p.is_file()}


def test_a_copy_of_the_public_files_arrives_where_the_studies_read(data, tmp_path, run):
    for source in fetch.sources():
        for name in source.files:
            publish(tmp_path / "mirror", source, name, (data / source.folder / name).read_bytes())
    run()
    for name in REAL_SETS:
        assert len(read_real(tmp_path / "out", name).scores1)
    assert (tmp_path / "out/radar/halo_and_0183.pcap").exists()


def test_a_second_run_keeps_what_is_there_and_gives_credit(published, tmp_path, run, capsys):
    run("--only", "a")
    assert list(fetched(tmp_path)) == ["a.txt"]
    published["a.txt"].unlink()
    run()
    assert fetched(tmp_path) == CONTENT
    assert "By Ada. From owner/name. Licence: MIT." in capsys.readouterr().out


@pytest.mark.parametrize(("content", "reason"), [(None, "No such file"), (b"1\n", "SHA-256")])
def test_a_bad_file_is_named_and_spoils_no_other(content, reason, published, tmp_path, run, capsys):
    published["a.txt"].unlink()
    if content:
        published["a.txt"].write_bytes(content)
    with pytest.raises(SystemExit, match="1 of the files"):
        run()
    message = capsys.readouterr().err
    assert "owner/name/abc/deep/a.txt.old" in message
    assert reason in message
    assert list(fetched(tmp_path)) == ["b.txt"]


def test_a_users_own_file_is_not_replaced(published, tmp_path, run, capsys):
    (tmp_path / "out/a").mkdir(parents=True)
    (tmp_path / "out/a/a.txt").write_bytes(b"mine")
    with pytest.raises(SystemExit):
        run()
    assert "move it away" in capsys.readouterr().err
    assert fetched(tmp_path)["a.txt"] == b"mine"
