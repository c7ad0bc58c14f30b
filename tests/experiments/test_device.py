import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from experiments.benchmarks import device


@pytest.mark.parametrize("elsewhere", [1.01, np.nan])
def test_a_result_that_is_not_the_cpus_fails_the_check(elsewhere, monkeypatch, capsys):
    def compute():
        return [0.0, 1.0 if jax.default_device.value else elsewhere]

    checks = [device.Check("Same", lambda: 1.0, 0.0), device.Check("Other", compute, 1e-3)]
    monkeypatch.setattr(device, "checks", lambda: checks)
    monkeypatch.setattr(device, "tasks", lambda scale: [])
    monkeypatch.setattr(sys, "argv", ["device"])
    with pytest.raises(SystemExit, match="disagree"):
        device.main()
    lines = capsys.readouterr().out.splitlines()
    assert "| Same | 0 | 0 | yes |" in lines
    assert f"| Other | {elsewhere - 1:.1g} | 0.001 | NO |" in lines


def test_a_timing_says_when_its_calls_gave_no_answer():
    values = iter([1.0, np.nan, 1.0])
    task = device.Task("Sampling", lambda: next(values), answered=np.isfinite)
    assert device.timing_row(task, 2)[0] == "Sampling (withheld in 1 of 3 calls)"


@pytest.mark.examples
def test_the_device_check_runs():
    command = [sys.executable, "-m", "experiments.benchmarks.device", "--quick"]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    for task in ("Scoring", "Compression", "Counting", "Sampling", "Gradient", "Training"):
        assert f"\n| {task}" in table
    assert "\n| Gradient of `tilted_log_tail`" in table
