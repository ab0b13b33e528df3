import json
from pathlib import Path

import pytest

from gsnhv_jax.cli.main import main

TINY = Path(__file__).parents[1] / "fixtures" / "tiny.yaml"


def test_the_report_has_every_figure_and_they_agree(tmp_path, capsys):
    options = ["--norm", "batch", "--window", "64", "--seconds", "0", "--json", str(tmp_path / "out.json")]
    assert main(["benchmark", "--config", str(TINY), *options]) == 0
    report = json.loads((tmp_path / "out.json").read_bytes())
    inference, step = report["timings"]["inference"], report["timings"]["step, batch norm"]
    # A mm² is 16 Mpx at 0.25 µm/px, and a backward pass is about two forward ones.
    assert inference["seconds_per_mm2"] * inference["megapixels_per_second"] == pytest.approx(16)
    assert 2 < step["flops_per_pixel"] / inference["flops_per_pixel"] < 5
    assert set(report["stages"]["seconds"]) >= {
        "read",
        "resample",
        "network",
        "watershed",
        "measure",
        "write",
    }
    assert f"{report['parameters']:,} parameters" in capsys.readouterr().out


def test_it_never_replaces_another_file(tmp_path, capsys):
    (path := tmp_path / "metrics.json").write_text('{"pq": 0.5}')
    assert main(["benchmark", "--json", str(path)]) == 1
    assert "other than a benchmark" in capsys.readouterr().err and path.read_text() == '{"pq": 0.5}'
