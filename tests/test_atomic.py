import os
import stat

import pytest

from ldpjax.atomic import replacing


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("permissions", [0o600, 0o664, 0o444, 0o755])
def test_a_replaced_file_keeps_its_permissions(tmp_path, permissions):
    file = tmp_path / "report"
    file.write_text("old")
    file.chmod(permissions)
    with replacing(file) as temporary:
        temporary.write_text("new")
        assert mode(temporary) == 0o600
    assert (file.read_text(), mode(file)) == ("new", permissions)


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "plain").write_text("")
    with replacing(tmp_path / "new") as temporary:
        temporary.write_text("")
    assert mode(tmp_path / "new") == mode(tmp_path / "plain")


def test_the_file_is_synced_before_the_move_and_its_folder_after(tmp_path, monkeypatch):
    file, synced = tmp_path / "report", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, file.exists())))
    with replacing(file) as temporary:
        temporary.write_text("new")
    assert synced == [(file.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    file = tmp_path / "report"
    file.write_text("old")
    with pytest.raises(KeyError), replacing(file):
        raise KeyError
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
