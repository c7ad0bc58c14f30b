import os
from pathlib import Path

import jax
import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real score files, which is not part of the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("LDPJAX_DATA", default))
    if not folder.is_dir():
        pytest.skip(f"the real data sets are not in {folder}; set LDPJAX_DATA")
    return folder
