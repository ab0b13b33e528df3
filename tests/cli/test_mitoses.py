import csv
import json

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from gsnhv_jax import MitosisDetector, detect_mitoses, load_mitoses, sample_image
from gsnhv_jax.cli.main import main
from gsnhv_jax.slides.images import read_image


def points_in(folder):
    rows = list(csv.reader((folder / "mitoses.csv").read_text().splitlines()))
    assert rows[0] == ["x", "y", "probability"]
    return np.array(rows[1:], float).reshape(-1, 3)[:, :2]


@pytest.fixture
def slide(real_data, tmp_path):
    """Four training frames as a tiled TIFF that states its scale."""
    frames = [read_image(path) for path in sorted((real_data / "mitos14/train/H04").glob("*.jpg"))[:4]]
    rgb, per_cm = np.vstack([np.hstack(frames[:2]), np.hstack(frames[2:])]), 1e4 / 0.4546
    tifffile.imwrite(
        tmp_path / "slide.tif", rgb, tile=(256, 256), resolution=(per_cm, per_cm), resolutionunit="CENTIMETER"
    )
    return tmp_path / "slide.tif"


def test_a_folder_with_a_broken_file_then_again(tmp_path, capsys):
    (tmp_path / "in").mkdir()
    Image.fromarray(sample_image()).save(tmp_path / "in/tissue.png")
    Image.new("RGB", (200, 200), "white").save(tmp_path / "in/glass.png")
    (tmp_path / "in/broken.png").write_text("no image")
    command = ["mitoses", str(tmp_path / "in"), "--out", str(tmp_path / "out"), "--mpp", "0.5"]
    assert main(command) == 1
    assert "1 of 3 inputs failed" in capsys.readouterr().err
    glass, tissue = csv.DictReader((tmp_path / "out/mitoses-cohort.csv").read_text().splitlines())
    assert (glass["count"], glass["density_per_mm2"], tissue["hotspot_count"]) == ("0", "", "")
    assert int(tissue["count"]) == len(points_in(tmp_path / "out/tissue"))

    (tmp_path / "in/broken.png").unlink()
    assert main(command) == 0
    assert capsys.readouterr().err.count("already done") == 2
    assert main([*command[:-1], "0.25"]) == 1
    assert "made with another mpp" in capsys.readouterr().err


def test_a_stopped_slide_resumes_to_what_the_detector_gives(slide, tmp_path):
    seen = []

    def stop_once(stage, done, total):
        seen.append(done)
        if len(seen) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        detect_mitoses(slide, tmp_path / "out", progress=stop_once)
    (summary,) = detect_mitoses(slide, tmp_path / "out", progress=stop_once)
    assert len(seen) > 2 and seen == list(range(1, len(seen) + 1))
    expected = MitosisDetector.load()(tifffile.imread(slide), 0.4546).points
    assert summary["count"] == len(expected) >= 4
    np.testing.assert_allclose(points_in(tmp_path / "out/slide"), expected, atol=0.01)
    candidates = MitosisDetector.load()(tifffile.imread(slide), 0.4546, tile=256).candidates
    assert len(candidates) > len(expected)
    assert set(load_mitoses(tmp_path / "out/slide").candidates["id"]) == set(candidates["id"])


def test_a_region_keeps_only_its_own_mitoses(slide, tmp_path):
    (tmp_path / "roi.geojson").write_text(shapely.to_geojson(shapely.box(0, 0, 800, 1484)))
    assert main(["mitoses", str(slide), "--out", str(tmp_path / "all")]) == 0
    assert (
        main(["mitoses", str(slide), "--out", str(tmp_path / "part"), "--roi", str(tmp_path / "roi.geojson")])
        == 0
    )
    everywhere, inside = points_in(tmp_path / "all/slide"), points_in(tmp_path / "part/slide")
    assert 0 < len(inside) < len(everywhere)
    assert sorted(inside.tolist()) == sorted(everywhere[everywhere[:, 0] < 800].tolist())
    summary = json.loads((tmp_path / "part/slide/mitoses.json").read_text())
    assert summary["area_mm2"] == pytest.approx(800 * 1484 * 0.4546e-3**2, rel=1e-3)
