"""The folder of a sweep.

    sweep.json        the format version, and what made the results
    cells/ID.npz      one finished cell; the zip's checksums expose a damaged file
    failed/ID.txt     the traceback of a cell that failed, until it succeeds
    results.nc        the merged Dataset

ID is a hash of the settings and the cell, so even two drivers that start in the same instant
cannot take each other's cells for their own. Every file is written atomically; none is locked.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import inspect
import io
import json
import zipfile
from enum import Enum
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import jax
import numpy as np

from ldpjax.atomic import replacing
from ldpjax.models.functions import is_key
from ldpjax.sweeps.grid import Cell, describe, digest
from ldpjax.sweeps.job import Arrays, Outcome

FORMAT = 1
RESULTS = "results.nc"


class Settings(NamedTuple):
    """What cells must share to be merged."""

    function: str
    version: str
    seed: int
    precision: str


def function_name(fn: Any) -> str:
    """The name, with whatever else tells apart functions that have none of their own."""
    fn = inspect.unwrap(fn, stop=lambda f: isinstance(f, functools.partial))
    if isinstance(fn, functools.partial):
        keywords = (f"{name}={_argument(value)}" for name, value in sorted(fn.keywords.items()))
        return f"{function_name(fn.func)}({', '.join([*map(_argument, fn.args), *keywords])})"
    name = getattr(fn, "__name__", type(fn).__name__)
    return f"lambda {_fingerprint(fn.__code__)}" if name == "<lambda>" else name


def _argument(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_argument, value))}]"
    if isinstance(value, dict):
        return _argument(sorted(value.items(), key=lambda item: str(item[0])))
    if is_key(value):
        value = jax.random.key_data(value)
    if hasattr(value, "tobytes"):
        return f"array {hashlib.sha256(value.tobytes()).hexdigest()[:8]}"
    if isinstance(value, int | float | complex | str | bytes | range | PurePath | Enum | None):
        return repr(value)
    if not jax.tree_util.all_leaves([value]):  # A model or a network.
        leaves = digest([_argument(leaf) for leaf in jax.tree.leaves(value)]).hex()[:8]
        return f"{type(value).__name__} {leaves}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return f"{type(value).__name__} {_argument(fields)}"
    return function_name(value)


def _fingerprint(code: Any) -> str:
    constants = [_fingerprint(c) if inspect.iscode(c) else _argument(c) for c in code.co_consts]
    return digest(code.co_code.hex(), code.co_names, constants).hex()[:8]


class Folder:
    """Opens a sweep's folder, or starts one. ``edited`` says that the source is not the first's."""

    def __init__(self, path: Path, settings: Settings, source: str) -> None:
        self.path, self.settings = path, settings
        manifest = {"format": FORMAT, **settings._asdict(), "source": source}
        file = path / "sweep.json"
        if path.exists() and not path.is_dir():
            raise ValueError(f"out must be a folder, and {path} is a file")
        # In this order, a results file that another driver has just written is not a stranger's.
        if (path / RESULTS).exists() and not file.exists():
            raise ValueError(f"{path / RESULTS} would be overwritten; choose another folder")
        self.edited = False
        if file.exists():
            found = self._check(file, manifest)
            self.edited = bool(source and found.get("source") and found["source"] != source)
        for part in ("cells", "failed"):
            (path / part).mkdir(parents=True, exist_ok=True)
        if not file.exists():
            self.write(file, json.dumps(manifest, indent=2).encode() + b"\n")

    def _check(self, file: Path, manifest: dict[str, Any]) -> dict[str, Any]:
        try:
            found = json.loads(file.read_bytes())
            version = found["format"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{file} is not a sweep's record; choose another folder") from None
        if version != FORMAT:
            raise ValueError(f"{self.path} has format {version}; this ldpjax reads format {FORMAT}")
        for name in Settings._fields:
            if found.get(name) != manifest[name]:
                raise ValueError(
                    f"{self.path} was made with {name} {found.get(name)!r}, not "
                    f"{manifest[name]!r}; choose another folder, so that results are not mixed"
                )
        return found

    def _files(self, cell: Cell) -> tuple[Path, Path]:
        name = digest(self.settings, cell).hex()[:32]
        return self.path / f"cells/{name}.npz", self.path / f"failed/{name}.txt"

    def load(self, cell: Cell) -> Arrays | None:
        """The cell's results; None if its file is absent or damaged."""
        try:
            content = self._files(cell)[0].read_bytes()
        except FileNotFoundError:
            return None
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                names = json.loads(archive.read("cell.json"))["results"]
                return {name: np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in names}
        except (zipfile.BadZipFile, EOFError, KeyError, RuntimeError, ValueError):
            return None

    def save(self, cell: Cell, outcome: Outcome) -> None:
        finished, failed = self._files(cell)
        if isinstance(outcome, str):
            self.write(failed, f"{describe(cell)}\n{outcome}".encode())
            return
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            record = json.dumps({"cell": cell, "results": list(outcome)})
            archive.writestr(zipfile.ZipInfo("cell.json"), record)
            for name, array in outcome.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        self.write(finished, content.getvalue())
        failed.unlink(missing_ok=True)

    def write(self, file: Path, content: bytes) -> None:
        try:
            with replacing(file) as temporary:
                temporary.write_bytes(content)
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot write in {self.path}: {error.strerror or error}. "
                "The cells saved so far are kept, and a rerun computes the rest",
            ) from None
