import json
from pathlib import Path

import pytest

from gsnhv_jax.cli.benchmark import _check_replaceable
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
    printed = capsys.readouterr()
    assert f"{report['parameters']:,} parameters" in printed.out
    # Into a pipe, the first figure comes before the long compile starts.
    assert printed.err.index("inference: ") < printed.err.index("compiling the training step")

    _check_replaceable(path := tmp_path / "out.json")
    path.write_text(path.read_text().replace('"device": "cpu"', '"device": "the node by the window"'))
    assert main(["benchmark", "--json", str(path)]) == 1
    assert "was edited" in capsys.readouterr().err and "window" in path.read_text()


@pytest.mark.parametrize(
    "content", [b'{"pq": 0.5}', b'[{"matmul_peak_flops_per_second": 1}]', b"\xff\x00notes"]
)
def test_it_never_replaces_another_file(tmp_path, capsys, content):
    (path := tmp_path / "metrics.json").write_bytes(content)
    assert main(["benchmark", "--json", str(path)]) == 1
    assert "other than a benchmark" in capsys.readouterr().err and path.read_bytes() == content
