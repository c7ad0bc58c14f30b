"""Whatever the manual shows must run. These are slow, so only ``make examples`` selects them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.examples
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


def succeeds(*arguments, cwd=ROOT):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p)], ids=lambda p: p.name)
def test_page(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page), "utf-8")
    succeeds("page.py", cwd=tmp_path)


def test_docstrings():
    succeeds("-m", "pytest", "-q", "--doctest-modules", "--import-mode=prepend", "ldpjax")


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.name)
def test_notebook(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.NotebookClient(
        notebook, timeout=600, resources={"metadata": {"path": tmp_path}}
    ).execute()


def test_calibration_meets_its_targets():
    succeeds("-m", "experiments.calibration", "--quick")


def test_waveform_is_near_the_optimum():
    succeeds("-m", "experiments.waveform")


@pytest.mark.parametrize(
    "name", ["laplace", "composite", "extended_target", "radar", "mnist", "retraining"]
)
def test_experiment(name, tmp_path, request):
    if name == "radar":
        request.getfixturevalue("data")
    succeeds("-m", f"experiments.{name}", "--quick", "--out", tmp_path)
    assert (tmp_path / f"{name}_quick.nc").exists()
    assert list(tmp_path.glob("*.png"))
