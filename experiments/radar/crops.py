"""From scans to the binary images that the CNN reads: detect pixels, mask land, and crop.

A few scans cannot show which echoes persist, so land is whatever echo is too large for a vessel.
A vessel's crop keeps only what lies in its box, or a neighbour would be detected in its place.
"""

from __future__ import annotations

import enum
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage

from experiments.images import SIDE

LAND_CELLS = 1000
LEAST_CELLS = 30
MOST_VESSELS = 5


class Cell(enum.IntEnum):
    BLANK = 0
    LAND = 1
    NEIGHBOUR = 2
    ECHO = 3


class Box(NamedTuple):
    """A vessel or a patch of open water: rows and columns from the first up to the last."""

    name: str
    vessel: bool
    scan: int
    top: int
    bottom: int
    left: int
    right: int


def _echoes(lit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's connected echo, numbered from 1, and each number's area."""
    numbers = ndimage.label(lit, np.ones((3, 3)))[0]
    return numbers, np.bincount(numbers.ravel(), lit.ravel())


def classify(scans: np.ndarray) -> np.ndarray:
    """Each cell as blank, land or echo. It is lit a quarter of the way from median to maximum."""
    floor = np.median(scans.astype(np.float32))
    lit = scans > floor + (float(scans.max()) - floor) / 4
    cells = lit * np.int8(Cell.ECHO)
    for scan, detections in zip(cells, lit, strict=True):
        numbers, areas = _echoes(detections)
        scan[areas[numbers] > LAND_CELLS] = Cell.LAND
    return cells


def read_boxes(path: Path) -> list[Box]:
    """Each vessel in the scans that it names, and each patch of water in all of those scans."""
    try:
        labels = json.loads(path.read_text("utf-8"))
        vessels = [
            Box(str(target["id"]), True, int(scan), *map(int, box))
            for target in labels["targets"]
            for scan, box in target["boxes"].items()
        ]
        water = [
            Box(str(patch["id"]), False, scan, *map(int, patch["box"]))
            for patch in labels["water"]
            for scan in sorted({vessel.scan for vessel in vessels})
        ]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f'{path} must be like {{"targets": [{{"id": "T1", "boxes": {{"0": BOX}}}}], "water": '
            f'[{{"id": "W1", "box": BOX}}]}}, where BOX is [top, bottom, left, right] ({error!r})'
        ) from error
    if not water:
        raise ValueError(f"{path} must name at least one vessel and one patch of water")
    return vessels + water


def find_boxes(cells: np.ndarray) -> list[Box]:
    """The largest echoes that fit in a crop, and the emptiest window, of the fullest scan."""
    scan = int(np.count_nonzero(cells, axis=(1, 2)).argmax())
    numbers, areas = _echoes(cells[scan] == Cell.ECHO)
    found = [
        (area, rows.start, rows.stop, columns.start, columns.stop)
        for area, (rows, columns) in zip(areas[1:], ndimage.find_objects(numbers), strict=True)
        if area >= LEAST_CELLS and max(numbers[rows, columns].shape) <= SIDE
    ]
    if not found:
        raise ValueError(
            f"no echo of {LEAST_CELLS} to {LAND_CELLS:,} cells fits in a {SIDE}×{SIDE} crop. "
            "Echoes must be brighter than the water; name the vessels with --labels if they are"
        )
    largest = sorted(found, reverse=True)[:MOST_VESSELS]
    vessels = [Box(f"E{i + 1}", True, scan, *box[1:]) for i, box in enumerate(largest)]
    busy = ndimage.uniform_filter((cells[scan] > 0) * 1.0, SIDE, mode="constant", cval=1.0)
    top, left = np.subtract(np.unravel_index(busy.round(9).argmin(), busy.shape), SIDE // 2)
    water = Box("W1", False, scan, int(top), int(top) + SIDE, int(left), int(left) + SIDE)
    if min(cells.shape[1:]) < SIDE or busy.min() > 0.05:
        raise ValueError(f"no {SIDE}×{SIDE} window is open water; name a patch with --labels")
    return [*vessels, water]


def _window(scan: np.ndarray, box: Box) -> np.ndarray:
    """The crop about a box's centre, blank beyond the scan's edge."""
    top, left = (box.top + box.bottom) // 2, (box.left + box.right) // 2
    return np.pad(scan, SIDE // 2)[top : top + SIDE, left : left + SIDE]


def _crop(cells: np.ndarray, box: Box) -> np.ndarray:
    count, height, width = cells.shape
    inside = 0 <= box.top < box.bottom <= height and 0 <= box.left < box.right <= width
    if not (inside and 0 <= box.scan < count):
        raise ValueError(f"{box} lies outside the {count} scans of {height}×{width} cells")
    scan, boxed = cells[box.scan], np.zeros((height, width), bool)
    boxed[box.top : box.bottom, box.left : box.right] = True
    crop = _window(np.where((scan == Cell.ECHO) & ~boxed, np.int8(Cell.NEIGHBOUR), scan), box)
    if box.vessel and not (crop == Cell.ECHO).any():
        raise ValueError(f"{box} holds no echo of at most {LAND_CELLS:,} cells")
    return crop


def crops(scans: np.ndarray, cells: np.ndarray, boxes: list[Box]) -> xr.Dataset:
    """Each box's ``video`` as recorded, its ``cells`` as classified, and n, its echo's area."""
    dims, cut = ("crop", "row", "column"), np.stack([_crop(cells, box) for box in boxes])
    video = np.stack([_window(scans[box.scan], box) for box in boxes]).astype(np.float32)
    fields = {
        k: ("crop", list(v)) for k, v in zip(Box._fields, zip(*boxes, strict=True), strict=True)
    }
    area = "crop", np.count_nonzero(cut == Cell.ECHO, axis=(1, 2))
    return xr.Dataset({"video": (dims, video), "cells": (dims, cut)}, {**fields, "n": area})
