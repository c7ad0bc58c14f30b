import math
import re
import sys

import pytest

from ldpjax import cli


def test_the_demo_trains_a_near_optimal_detector(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["ldpjax", "demo"])
    with pytest.raises(SystemExit) as stop:
        cli.main()
    assert stop.value.code == 0
    information = re.search(r"Chernoff information is ([\d.]+)", capsys.readouterr().out)[1]
    assert float(information) == pytest.approx(0.5 - math.log(1.5), rel=0.03)
    assert "Combine" in (tmp_path / "report.html").read_text("utf-8")
