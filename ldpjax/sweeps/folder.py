"""The folder of a sweep.

    sweep.json        the format version, and what made the results
    cells/ID.npz      one finished cell; the zip's checksums expose a damaged file
    runs/RUN.json     the fingerprint of the function in one run; each cell names its run
    failed/ID.txt     the traceback of a cell that failed, until it succeeds
    superseded/RUN/   the cells of a run that proved to be of another version of the study
    results.nc        the merged Dataset

ID is a hash of the settings and the cell, so even two drivers that start in the same instant
cannot take each other's cells for their own. Every file is written atomically; none is locked.

Format 1 has no ``runs``, and its cells name none. They are given one when they pass a recheck.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import inspect
import io
import json
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import jax
import numpy as np

from ldpjax.atomic import replacing, sync_folder
from ldpjax.fingerprint import Fingerprint
from ldpjax.sweeps.grid import Cell, describe, digest
from ldpjax.sweeps.job import Arrays, Outcome
from ldpjax.tracing import is_key

FORMAT = 2
RESULTS = "results.nc"


class Settings(NamedTuple):
    """What cells must share to be merged."""

    function: str
    version: str
    seed: int
    precision: str


class Saved(NamedTuple):
    """A finished cell, and the run that made it or last rechecked it; "" if that is unknown."""

    run: str
    results: Arrays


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
    """A sweep's folder. Nothing is written before :meth:`start`, so a refusal changes nothing."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self.settings = path, settings
        file = path / "sweep.json"
        if path.exists() and not path.is_dir():
            raise ValueError(f"out must be a folder, and {path} is a file")
        # A driver writes sweep.json first, so testing it last never refuses a concurrent driver.
        if (path / RESULTS).exists() and not file.exists():
            raise ValueError(f"{path / RESULTS} would be overwritten; choose another folder")
        self._manifest = self._check(file) if file.exists() else {}

    def _check(self, file: Path) -> dict[str, Any]:
        try:
            found = json.loads(file.read_bytes())
            version = found["format"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{file} is not a sweep's record; choose another folder") from None
        if version not in range(1, FORMAT + 1):
            raise ValueError(f"{self.path} has format {version}; this ldpjax reads 1 to {FORMAT}")
        for name, value in self.settings._asdict().items():
            if name not in found:
                raise ValueError(
                    f"{file} has format {version} but no {name}; choose another folder"
                )
            if found[name] != value:
                raise ValueError(
                    f"{self.path} was made with {name} {found[name]!r}, not "
                    f"{value!r}; choose another folder, so that results are not mixed"
                )
        return found

    def start(self) -> None:
        """Make the folder, or bring it to the present format."""
        for part in ("cells", "failed", "runs"):
            (self.path / part).mkdir(parents=True, exist_ok=True)
        if self._manifest.get("format") != FORMAT:
            manifest = self._manifest | {"format": FORMAT, **self.settings._asdict()}
            self.write(self.path / "sweep.json", json.dumps(manifest, indent=2).encode() + b"\n")

    def source_if_edited(self, fn: Any) -> Fingerprint | None:
        """Format 1 hashed the function's own text. That can show an edit, but not rule one out."""
        with suppress(OSError, TypeError):
            if (then := self._manifest.get("source")) and then != digest(
                inspect.getsource(fn)
            ).hex():
                return frozenset({("source", then)})
        return None

    def fingerprint(self, run: str) -> Fingerprint | None:
        """What the function read in that run; None if the record is absent or damaged."""
        try:
            entries = json.loads((self.path / f"runs/{run}.json").read_bytes())
            return frozenset((name, value) for name, value in entries)
        except (FileNotFoundError, TypeError, ValueError):
            return None

    def record(self, run: str, fingerprint: Fingerprint) -> None:
        self.write(self.path / f"runs/{run}.json", json.dumps(sorted(fingerprint)).encode())

    def _name(self, cell: Cell) -> str:
        return digest(self.settings, cell).hex()[:32]

    def _finished(self, name: str) -> Path:
        return self.path / f"cells/{name}.npz"

    def failures(self, cells: Sequence[Cell]) -> list[int]:
        """The positions of the cells that failed when they were last tried."""
        names = {file.stem for file in self.path.glob("failed/*.txt")}
        return [i for i, cell in enumerate(cells) if names and self._name(cell) in names]

    def load(self, cell: Cell) -> Saved | None:
        """None if the cell's file is absent or damaged."""
        try:
            content = self._finished(self._name(cell)).read_bytes()
        except FileNotFoundError:
            return None
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                record = json.loads(archive.read("cell.json"))
                members = {name: archive.read(f"{name}.npy") for name in record["results"]}
            results = {name: np.load(io.BytesIO(member)) for name, member in members.items()}
        except Exception:  # A damaged header can name any decompressor, and each has its own error.
            return None
        run = str(record.get("run", ""))
        return Saved(run if run.isalnum() else "", results)

    def save(self, run: str, cell: Cell, outcome: Outcome) -> None:
        """Write one cell. Call :meth:`sync` after the last."""
        name = self._name(cell)
        failed = self.path / f"failed/{name}.txt"
        if isinstance(outcome, str):
            self.write(failed, f"{describe(cell)}\n{outcome}".encode())
            return
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            record = json.dumps({"cell": cell, "results": list(outcome), "run": run})
            archive.writestr(zipfile.ZipInfo("cell.json"), record)
            for result, array in outcome.items():
                with archive.open(f"{result}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        self.write(self._finished(name), content.getvalue(), sync=False)
        failed.unlink(missing_ok=True)

    def sync(self) -> None:
        sync_folder(self.path / "cells")

    def set_aside(self, run: str, cells: Iterable[Cell]) -> Path:
        """Move finished cells out of the sweep, to the folder that this returns."""
        place = self.path / "superseded" / (run or "unknown")
        place.mkdir(parents=True, exist_ok=True)
        for file in (self._finished(self._name(cell)) for cell in cells):
            with suppress(FileNotFoundError):  # Another driver came first.
                file.replace(place / file.name)
        sync_folder(place)
        return place

    def write(self, file: Path, content: bytes, sync: bool = True) -> None:
        try:
            with replacing(file, sync=sync) as temporary:
                temporary.write_bytes(content)
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot write in {self.path}: {error.strerror or error}. "
                "The cells saved so far are kept, and a rerun computes the rest",
            ) from None
