"""Writing a file so that readers see the old content or the new, never a part."""

from __future__ import annotations

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str], *, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside ``path``, and move it into place if the block succeeds.

    A file that is replaced keeps its permissions. The move outlasts a power cut once the folder is
    synced: a caller that writes many files may pass ``sync=False``, and call :func:`sync_folder`.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist")
    old = target.stat() if target.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError(f"cannot write {path}: it is not a regular file")
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        if old:  # The new content of a private file is private from its first byte.
            temporary.touch(0o600, exist_ok=False)
        yield temporary
        with temporary.open("rb+") as written:
            if old:
                _inherit(temporary, old)
            os.fsync(written.fileno())
        temporary.replace(target)
        if sync:
            sync_folder(target.parent)
    finally:
        temporary.unlink(missing_ok=True)


def _inherit(file: Path, old: os.stat_result) -> None:
    """Take the group, owner and mode, as far as this user and this file system allow."""
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(file, -1, old.st_gid)
            os.chown(file, old.st_uid, -1)
    with suppress(PermissionError):
        file.chmod(stat.S_IMODE(old.st_mode))


def sync_folder(folder: Path) -> None:
    """Flush a folder's list of files to disk. Windows and some network file systems cannot."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
