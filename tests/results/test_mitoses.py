import csv
import json

import numpy as np
import pytest
import shapely

from gsnhv_jax.jobs.mitosis_files import write_mitosis_file
from gsnhv_jax.results.mitoses import Mitoses, candidate_table

# 5 × 2 mm. The first three lie within a circle of 2 mm², whose radius is 1,596 px.
POINTS = np.array([[3000.0, 2000], [4000, 2500], [5500, 2000], [9990, 5], [10, 3990]])


@pytest.fixture
def found(analysed):
    def make(points=POINTS, **details):
        slide = analysed((10_000, 4000), 0.5, name="<b>.svs", offset=(100, 0), **details)
        return Mitoses(candidate_table(points, 0.9 - np.arange(len(points)) / 10, 10_000), 0.4, slide)

    return make


def written(folder, mitoses):
    for name in ("mitoses.csv", "mitoses.geojson", "mitoses.html"):
        write_mitosis_file(folder / name, mitoses, mitoses.summary())
    return mitoses.summary()


def test_another_threshold_keeps_the_ids_and_changes_the_figures(found):
    fewer = found().above(0.75)
    assert fewer.column("id").tolist() == [20_003_000, 25_004_000]
    assert (fewer.summary()["hotspot_count"], fewer.summary()["settings"]["threshold"]) == (2, 0.75)
    np.testing.assert_array_equal(fewer.above(0).points, POINTS)


def test_the_files_agree(tmp_path, found):
    summary = written(tmp_path, found())
    assert (summary["count"], summary["density_per_mm2"], summary["hotspot_count"]) == (5, 0.5, 3)
    assert summary["hotspot"] == pytest.approx(
        {"x": 4250, "y": 2000, "radius": 1595.77, "tissue_mm2": 2}, abs=0.02
    )

    header, first, *_ = csv.reader((tmp_path / "mitoses.csv").read_text().splitlines())
    assert (header, first) == (["x", "y", "probability"], ["3000.0", "2000.0", "0.9"])
    feature, *others, circle = json.loads((tmp_path / "mitoses.geojson").read_text())["features"]
    assert [other["properties"]["measurements"]["in_hotspot"] for other in others] == [1, 1, 0, 0]
    circle = shapely.geometry.shape(circle["geometry"])
    assert (circle.area * 0.5**2 / 1e6, circle.centroid.x) == pytest.approx((2, 4150), rel=1e-4)
    assert feature["geometry"] == {"type": "Point", "coordinates": [2900, 2000]}
    assert feature["properties"]["measurements"] == {"probability": 0.9, "in_hotspot": 1}
    page = (tmp_path / "mitoses.html").read_text()
    assert page.index("1. 90% at 3000, 2000") < page.index("5. 50% at 10, 3990")
    assert "<b>.svs" not in page


def test_too_little_tissue_gives_no_hot_spot_and_says_so(found):
    summary = found(area_mm2=1.999).summary()
    assert summary["hotspot"] is summary["hotspot_count"] is None
    assert "needs 2 mm² of tissue, and 1.99 mm²" in summary["hotspot_note"]


def test_glass_in_a_drawn_region_does_not_count_as_tissue(found):
    tissue = np.tile(np.arange(500) < 50, (200, 1))
    regions = [("left", shapely.box(0, 0, 4000, 4000)), ("right", shapely.box(4000, 0, 10_000, 4000))]
    summary = found(tissue=tissue, regions=regions).summary()
    assert "and 1 mm² was analysed" in summary["hotspot_note"]
    assert [(region["count"], region["area_mm2"]) for region in summary["regions"]] == [(2, 4), (3, 6)]


def test_a_circle_at_the_edge_says_how_much_tissue_it_holds(found):
    summary = found(np.array([[5000.0, 0]])).summary()
    assert summary["hotspot"]["tissue_mm2"] == pytest.approx(1, abs=0.02)


def test_no_mitoses_are_a_count_of_zero(tmp_path, found):
    summary = written(tmp_path, found(np.empty((0, 2))))
    assert (summary["count"], summary["hotspot_count"], summary["hotspot"]) == (0, 0, None)
    assert json.loads((tmp_path / "mitoses.geojson").read_text())["features"] == []


def test_a_hot_spot_of_any_area_and_for_each_region(found):
    # The first two lie 1,118 px apart, which a circle of 0.25 mm² (1,128 px across) just spans.
    assert [found().hotspot(mm2).members.tolist() for mm2 in (0.25, 2)] == [[0, 1], [0, 1, 2]]
    assert len(found().hotspot(0.24).members) == 1
    table = found().counts({"right": shapely.box(3500, 0, 10_000, 4000), "speck": shapely.box(0, 0, 9, 9)})
    np.testing.assert_array_equal(table["hotspot_count"], [3, 2, np.nan])
    assert found().to_pandas()["in_hotspot"].tolist() == [True, True, True, False, False]


def test_the_overlay_rings_each_mitosis(found):
    rgb = found().overlay((2900, 1900, 3100, 2100))
    y, x = np.nonzero((rgb == (255, 215, 0)).all(axis=2))
    assert rgb.shape == (200, 200, 3) and len(x) > 150
    np.testing.assert_allclose(np.hypot(x - 100, y - 100), 26, atol=2.5)
