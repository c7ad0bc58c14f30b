"""Results as CSV. A spreadsheet runs a cell that starts like a formula, so such text is quoted."""

from __future__ import annotations

import enum
import os
from typing import TYPE_CHECKING, Any

from ldpjax.atomic import replacing

if TYPE_CHECKING:
    import xarray as xr


def write_csv(dataset: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write one row for each point of the dataset, atomically, with every digit kept."""
    if dataset.dims:
        frame = dataset.to_dataframe().reset_index()
    else:
        frame = dataset.expand_dims("_row").to_dataframe()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].map(_as_text)
    with replacing(path) as temporary:
        frame.rename(columns=_as_text).to_csv(temporary, index=False, lineterminator="\r\n")


def _as_text(cell: Any) -> Any:
    if isinstance(cell, enum.Enum):
        return cell.name
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell
