import os
from pathlib import Path

import jax
import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The workers already fill the cores.


def pytest_configure(config):
    """Compiling is most of the tests' time, so XLA optimises less. The examples run as users do."""
    if config.option.markexpr != "examples":
        quick = "--xla_backend_optimization_level=1"
        if jax.__version_info__ < (0, 11):  # Later versions have only the slower emitters.
            quick += " --xla_cpu_use_fusion_emitters=false"
        os.environ.setdefault("XLA_FLAGS", quick)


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
