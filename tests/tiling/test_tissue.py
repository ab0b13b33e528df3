import json

import cv2
import numpy as np
import pytest
import shapely

from gsnhv_jax import InputError, sample_image
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import ArraySlide
from gsnhv_jax.tiling.tissue import AnalysedArea


def glass(colour=(243, 243, 243), side=2200):
    noise = np.random.default_rng(0).integers(-3, 4, (100, 100, 3))
    return np.tile(np.clip(noise + colour, 0, 255).astype(np.uint8), (side // 100, side // 100, 1))


@pytest.mark.parametrize(
    "colour", [(243, 243, 243), (244, 238, 243), (245, 240, 226), (205, 205, 205), (0, 0, 0)]
)
def test_dark_tissue_pale_tissue_and_a_lone_nucleus_are_kept_on_any_glass(colour):
    rgb = glass(colour)
    rgb[100:400, 100:600] = sample_image()
    rgb[1000:1400, 1000:1400] = (240, 222, 236)
    cv2.circle(rgb, (2000, 300), 6, (70, 40, 110), -1)
    coverage = AnalysedArea(ArraySlide(rgb, 0.5))
    x, y = np.array([[300, 200], [1200, 1200], [2000, 300], [300, 2000], [800, 800]]).T
    assert coverage.contains(x, y).tolist() == [True, True, True, False, False]
    assert coverage.area_mm2 == pytest.approx((300 * 500 + 400 * 400) * 0.25e-6, rel=0.04)
    assert coverage.trim(Box(0, 3000, 4400, 4400), scale=0.5).empty
    assert coverage.trim(Box(1500, 1500, 4400, 4400), scale=0.5) == pytest.approx(
        (2000, 2000, 2800, 2800), abs=80
    )


def test_an_image_full_of_tissue_has_exactly_its_own_area():
    assert AnalysedArea(ArraySlide(sample_image(), 0.5)).area_mm2 == pytest.approx(300 * 500 * 0.25e-6)


def write_regions(path, **shapes):
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"name": name}}
        for name, shape in shapes.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def test_regions_replace_the_tissue_and_move_by_the_slide_s_offset(tmp_path):
    slide = ArraySlide(glass(side=1000), 0.5)
    slide.offset = (100, 0)
    ring = shapely.box(0, 0, 400, 400).difference(shapely.box(100, 100, 300, 300))
    roi = write_regions(tmp_path / "roi.geojson", ring=ring, overhang=shapely.box(800, 0, 2000, 100))
    coverage = AnalysedArea(slide, roi)
    assert [(name, shape.bounds) for name, shape in coverage.regions] == [
        ("ring", (100, 0, 500, 400)),
        ("overhang", (900, 0, 1000, 100)),
    ]
    assert coverage.area_mm2 == pytest.approx((400**2 - 200**2 + 100**2) * 0.25e-6)
    assert coverage.contains(np.array([99, 101, 300]), np.array([50, 50, 200])).tolist() == [
        False,
        True,
        False,
    ]
    assert coverage.trim(Box(0, 500, 1000, 1000), scale=1).empty


def test_a_region_off_the_slide_is_refused(tmp_path):
    roi = write_regions(tmp_path / "roi.geojson", core=shapely.box(5000, 0, 6000, 100))
    with pytest.raises(InputError, match=r"'core' .* lies outside"):
        AnalysedArea(ArraySlide(sample_image(), 0.5), roi)
