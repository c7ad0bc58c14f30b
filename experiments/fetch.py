"""Fetch the public score sets and the radar recording that the studies and tests read.

python -m experiments.fetch FOLDER [--only radar] [--mirror URL]

``public_data.toml`` lists each file's source, checksum, credit and licence. A file that is already
right is kept, so the command may be repeated. It exits with 1 if any file could not be fetched.
"""

from __future__ import annotations

import argparse
import hashlib
import http.client
import os
import sys
import tomllib
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ldpjax.atomic import replacing

GITHUB = "https://raw.githubusercontent.com"
REMEDY = "run `python -m experiments.fetch FOLDER`, and set LDPJAX_DATA to that folder"
_TIMEOUT_SECONDS = 60


class Source(NamedTuple):
    """One repository's files: each name in ``folder``, with its ``path`` there and ``sha256``."""

    folder: str
    repository: str
    commit: str
    credit: str
    licence: str
    files: dict[str, dict[str, str]]


def sources() -> list[Source]:
    listed = tomllib.loads(Path(__file__).with_name("public_data.toml").read_text("utf-8"))
    return [Source(**source) for source in listed["source"]]


def data_folder() -> Path:
    """Where the studies look for the fetched files."""
    return Path(os.environ.get("LDPJAX_DATA", "../shared/data"))


def fetch(url: str, sha256: str, target: Path) -> bool:
    """Make ``target`` the file with this checksum, and say whether that took a download."""
    if target.exists():
        if hashlib.sha256(target.read_bytes()).hexdigest() == sha256:
            return False
        raise ValueError("the file that is already there has another checksum; move it away")
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        content = response.read()
    if (found := hashlib.sha256(content).hexdigest()) != sha256:
        raise ValueError(f"its SHA-256 is {found}, and should be {sha256}")
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as temporary:
        temporary.write_bytes(content)
    return True


def main(arguments: Sequence[str] | None = None) -> None:
    listed = sources()
    parser = argparse.ArgumentParser(
        prog="python -m experiments.fetch", description=__doc__.splitlines()[0]
    )
    parser.add_argument("folder", type=Path, help="the folder to fill")
    parser.add_argument(
        "--only",
        choices=sorted({source.folder for source in listed}),
        action="append",
        help="one set; may be repeated",
    )
    parser.add_argument(
        "--mirror", default=GITHUB, metavar="URL", help="serves OWNER/REPOSITORY/COMMIT/PATH"
    )
    options, failures = parser.parse_args(arguments), 0
    for source in listed:
        if options.only and source.folder not in options.only:
            continue
        print(f"{source.credit}. From {source.repository}. Licence: {source.licence}.", flush=True)
        for name, file in source.files.items():
            url = f"{options.mirror.rstrip('/')}/{source.repository}/{source.commit}/{file['path']}"
            target = options.folder / source.folder / name
            try:
                print(f"  {'fetched' if fetch(url, file['sha256'], target) else 'kept'} {target}")
            except (OSError, ValueError, http.client.HTTPException) as error:
                print(f"Error: cannot fetch {target} from {url}: {error}", file=sys.stderr)
                failures += 1
    if failures:
        sys.exit(f"{failures} of the files could not be fetched. A rerun keeps the others.")
    print(f"Now set LDPJAX_DATA to {options.folder.resolve()}")


if __name__ == "__main__":
    main()
