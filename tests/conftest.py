import os
from pathlib import Path

import jax
import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that gains the name of each program that XLA compiles."""
    names = []

    def heard(event, _, fun_name=None, **__):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(heard)
    yield names
    jax.monitoring.unregister_event_duration_listener(heard)


@pytest.fixture(scope="session")
def data():
    """The folder of real score files, which is not part of the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("LDPJAX_DATA", default))
    if not folder.is_dir():
        pytest.skip(f"the real data sets are not in {folder}; set LDPJAX_DATA")
    return folder
