"""From files to scans, as an array of shape (scan, azimuth, range).

A Navico HALO radar sends its video as UDP datagrams of 32 spokes, which IP cuts into fragments. A
spoke has an angle, in 4096ths of a turn, and 1,024 range cells of four bits each.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO
from zipfile import BadZipFile

import dpkt
import numpy as np
from PIL import Image, ImageSequence

ROWS, CELLS = 2048, 1024
_SPOKE = np.dtype(
    {"names": ["angle", "cells"], "formats": ["<u2", (np.uint8, CELLS // 2)], "offsets": [8, 24]}
)
_HEADERS = 8 + 8
"""UDP's, then the radar's own."""
_DATAGRAM = _HEADERS + 32 * _SPOKE.itemsize


def _datagrams(capture: BinaryIO) -> Iterator[bytes]:
    """The UDP datagrams whose fragments all arrived, in any order."""
    pending: dict[tuple[bytes, bytes, int], dict[int, dpkt.ip.IP]] = {}
    for _, frame in dpkt.pcap.UniversalReader(capture):
        packet = dpkt.ethernet.Ethernet(frame).data
        if not isinstance(packet, dpkt.ip.IP) or packet.p != dpkt.ip.IP_PROTO_UDP:
            continue
        key = packet.src, packet.dst, packet.id
        # Identifiers come round again, so a repeated offset starts a new datagram.
        if key not in pending or packet.offset in pending[key]:
            pending[key] = {}
        parts = pending[key]
        parts[packet.offset] = packet
        *earlier, last = (parts[offset] for offset in sorted(parts))
        if not last.mf and sum(len(part.data) for part in earlier) == 8 * last.offset:
            del pending[key]
            yield b"".join(bytes(part.data) for part in (*earlier, last))


def _capture(path: Path) -> np.ndarray:
    """Every turn of the antenna. Spokes that were not received are left at zero."""
    with path.open("rb") as capture:
        video = b"".join(d[_HEADERS:] for d in _datagrams(capture) if len(d) == _DATAGRAM)
    spokes = np.frombuffer(video, _SPOKE)
    rows = spokes["angle"].astype(int) // 2
    if not len(rows) or rows.max() >= ROWS:
        raise ValueError("it holds no Navico HALO video")
    # A datagram that arrives late steps back a little, and starts no new scan.
    turns = np.unwrap(rows, period=ROWS) // ROWS
    turns = (turns - turns.min()).astype(int)
    scans = np.zeros((turns.max() + 1, ROWS, CELLS), np.uint8)
    scans[turns, rows, 0::2], scans[turns, rows, 1::2] = spokes["cells"] & 15, spokes["cells"] >> 4
    return scans


def _arrays(path: Path) -> np.ndarray:
    with np.load(path) as arrays:
        if "frames" not in arrays and len(arrays) != 1:
            raise ValueError(f"expected one array, or one named 'frames'; got {arrays.files}")
        return arrays["frames" if "frames" in arrays else arrays.files[0]]


def _pictures(path: Path) -> np.ndarray:
    with Image.open(path) as picture:
        return np.stack([np.asarray(page.convert("F")) for page in ImageSequence.Iterator(picture)])


def _scans(path: Path) -> np.ndarray:
    readers = {".pcap": _capture, ".pcapng": _capture, ".npz": _arrays}
    try:
        scans = readers.get(path.suffix.lower(), _pictures)(path)
    except (ValueError, OSError, EOFError, BadZipFile, dpkt.Error) as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    if scans.ndim not in (2, 3) or not scans.size:
        raise ValueError(f"{path} must hold one frame or a stack of them; got shape {scans.shape}")
    if scans.dtype.kind not in "buif" or not np.isfinite(scans).all():
        raise ValueError(f"{path} must hold finite real numbers")
    return scans.reshape(-1, *scans.shape[-2:])


def read(paths: Sequence[Path]) -> np.ndarray:
    """The scans of captures, .npz files and images, in order. Larger values are stronger echoes."""
    parts = [_scans(path) for path in paths]
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise ValueError(f"all frames must have one shape; got {sorted(shapes)}")
    return np.concatenate(parts)
