import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import shapely

from gsnhv_jax.jobs.mitosis_files import summarise_mitoses, write_mitoses
from gsnhv_jax.mitosis.detector import Mitoses
from gsnhv_jax.results.analysed import AnalysedSlide

PINK = (220, 140, 190)
# 5 × 2 mm. The first three lie within a circle of 2 mm², whose radius is 1,596 px.
POINTS = np.array([[3000.0, 2000], [4000, 2500], [5500, 2000], [9990, 5], [10, 3990]])
SLIDE = AnalysedSlide(
    name="<b>.svs",
    size=(10_000, 4000),
    mpp=0.5,
    area_mm2=10,
    thumbnail=np.full((200, 500, 3), PINK, np.uint8),
    read=lambda x, y, width, height: np.full((height, width, 3), PINK, np.uint8),
    mask=np.ones((200, 500), bool),
    offset=(100, 0),
)


def test_the_files_agree(tmp_path):
    summary = write_mitoses(tmp_path, SLIDE, Mitoses(POINTS, np.array([0.9, 0.8, 0.7, 0.6, 0.5])))
    assert summary == json.loads((tmp_path / "mitoses.json").read_text())
    assert (summary["count"], summary["density_per_mm2"], summary["hotspot_count"]) == (5, 0.5, 3)
    assert summary["hotspot"] == pytest.approx(
        {"x": 4250, "y": 2000, "radius": 1595.77, "tissue_mm2": 2}, abs=0.02
    )

    header, first, *_ = csv.reader((tmp_path / "mitoses.csv").read_text().splitlines())
    assert (header, first) == (["x", "y", "probability"], ["3000.0", "2000.0", "0.9"])
    feature = json.loads((tmp_path / "mitoses.geojson").read_text())["features"][0]
    assert feature["geometry"] == {"type": "Point", "coordinates": [2900, 2000]}
    assert feature["properties"]["measurements"] == {"probability": 0.9}
    page = (tmp_path / "mitoses.html").read_text()
    assert page.index("1. 90% at 3000, 2000") < page.index("5. 50% at 10, 3990")
    assert "<b>.svs" not in page


def test_too_little_tissue_gives_no_hot_spot_and_says_so():
    summary = summarise_mitoses(replace(SLIDE, area_mm2=1.999), POINTS)
    assert summary["hotspot"] is summary["hotspot_count"] is None
    assert "needs 2 mm² of tissue, and 1.99 mm²" in summary["hotspot_note"]


def test_glass_in_a_drawn_region_does_not_count_as_tissue():
    thumbnail = SLIDE.thumbnail.copy()
    thumbnail[:, 50:] = 245
    regions = [("left", shapely.box(0, 0, 4000, 4000)), ("right", shapely.box(4000, 0, 10_000, 4000))]
    summary = summarise_mitoses(replace(SLIDE, thumbnail=thumbnail, regions=regions), POINTS)
    assert "and 1 mm² was analysed" in summary["hotspot_note"]
    assert [(region["count"], region["area_mm2"]) for region in summary["regions"]] == [(2, 4), (3, 6)]


def test_a_circle_at_the_edge_says_how_much_tissue_it_holds():
    summary = summarise_mitoses(SLIDE, np.array([[5000.0, 0]]))
    assert summary["hotspot"]["tissue_mm2"] == pytest.approx(1, abs=0.02)


def test_no_mitoses_are_a_count_of_zero(tmp_path):
    summary = write_mitoses(tmp_path, SLIDE, Mitoses.join([]))
    assert (summary["count"], summary["hotspot_count"], summary["hotspot"]) == (0, 0, None)
    assert json.loads((tmp_path / "mitoses.geojson").read_text())["features"] == []
