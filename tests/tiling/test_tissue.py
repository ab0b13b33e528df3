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
    "colour", [(243, 243, 243), (244, 238, 243), (245, 240, 226), (205, 205, 205), (255, 255, 255)]
)
def test_dark_tissue_pale_tissue_and_a_lone_nucleus_are_kept_on_any_glass(colour):
    rgb = glass(colour)
    rgb[100:400, 100:600] = sample_image()
    rgb[1000:1400, 1000:1400] = np.multiply((240, 222, 236), colour) / 243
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
    roi = write_regions(tmp_path / "roi.geojson", ring=ring, overhang=shapely.box(800, 0, 1200, 100))
    coverage = AnalysedArea(slide, roi)
    assert [(region.label, region.shape.bounds) for region in coverage.drawn] == [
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
    assert coverage.notes == ["only 25% of region 'overhang' lies on the slide"]


@pytest.mark.parametrize(("left", "cause"), [(5000, r"'core' .* lies outside"), (300, "80% of the regions")])
def test_regions_off_the_slide_are_refused(tmp_path, left, cause):
    roi = write_regions(tmp_path / "roi.geojson", core=shapely.box(left, 0, left + 1000, 100))
    with pytest.raises(InputError, match=cause):
        AnalysedArea(ArraySlide(sample_image(), 0.5), roi)


def tissue_on_glass():
    rgb = glass(side=1000)
    rgb[96:396, 96:596] = sample_image()
    return rgb


TISSUE_MM2 = 300 * 500 * 0.25e-6


def test_a_region_has_a_drawn_area_and_a_tissue_area():
    area = AnalysedArea(ArraySlide(tissue_on_glass(), 0.5), {"left": shapely.box(0, 0, 346, 1000)})
    assert area.area_mm2 == pytest.approx(346 * 1000 * 0.25e-6)
    assert area.tissue_mm2 == pytest.approx(TISSUE_MM2 / 2, rel=0.03)
    assert area.tissue.area_mm2() == pytest.approx(TISSUE_MM2, rel=0.03)


@pytest.mark.parametrize(
    "tint", [(1, 0.95, 1), (1, 0.9, 1), (0.85, 0.72, 0.6), (0.7, 0.85, 1), (0.4, 0.4, 0.4)]
)
@pytest.mark.parametrize("fill", [None, 0, 255])
def test_the_area_is_the_same_in_any_light_and_beside_any_fill(tint, fill):
    rgb = (tissue_on_glass() * np.float32(tint)).astype(np.uint8)
    if fill is not None:
        rgb[512:], rgb[:, 704:] = fill, fill
    assert AnalysedArea(ArraySlide(rgb, 0.5)).area_mm2 == pytest.approx(TISSUE_MM2, rel=0.04)


@pytest.mark.parametrize("change", [lambda rgb: 255 - (255 - rgb) // 4, lambda rgb: rgb // 3])
def test_a_faded_or_dark_image_with_no_glass_is_all_tissue(change):
    assert AnalysedArea(ArraySlide(change(sample_image()), 0.5)).area_mm2 == pytest.approx(
        TISSUE_MM2, rel=0.02
    )


@pytest.mark.parametrize(
    "absorbed",
    [
        (0.85, 0.7, 0.25),
        (0.4, 0.3, 0.1),
        (0.8, 0.4, 0.6),
        (0.9, 0.9, 0.8),
        (0.15, 0.8, 0.75),
        (0.55, 0.8, 0.3),
    ],
)
def test_pen_ink_is_not_tissue(absorbed):
    stroke = cv2.GaussianBlur(
        cv2.line(np.zeros((1000, 1000), np.float32), (0, 900), (999, 600), 1, 160), (0, 0), 8
    )
    rgb = (tissue_on_glass() * (1 - stroke[..., None] * np.float32(absorbed))).astype(np.uint8)
    assert AnalysedArea(ArraySlide(rgb, 0.5)).area_mm2 == pytest.approx(TISSUE_MM2, rel=0.05)


@pytest.mark.parametrize("roi", [None, shapely.box(0, 0, 500, 300)])
def test_lost_tiles_are_left_out_of_the_area_and_named(roi):
    slide = ArraySlide(sample_image(), 0.5)
    area = AnalysedArea(slide, roi)
    slide.lose([(100, 50, 200, 150)])
    assert area.area_mm2 == area.tissue_mm2 == pytest.approx((300 * 500 - 100**2) * 0.25e-6)
    assert area.notes == ["left out a corrupt tile of 100 × 100 pixels at x 100, y 50"]


def test_oblong_pixels_have_their_true_area_and_trim_in_the_view_s_pixels():
    area = AnalysedArea(ArraySlide(tissue_on_glass()[::2], None, stated=(0.5, 1)))
    assert area.area_mm2 == pytest.approx(TISSUE_MM2, rel=0.06)
    assert area.trim(Box(0, 0, 1000, 1000), (1, 0.5)) == pytest.approx((96, 96, 596, 396), abs=60)


DOWN, ACROSS = np.indices((1000, 1000, 1))[:2] / 500 - 1
OFF_CENTRE = (DOWN**2 + ACROSS**2) / 2
SHADINGS = {
    "dark, warm corners": 1 - OFF_CENTRE * (0.3, 0.4, 0.5),
    "pink corners": 1 - OFF_CENTRE * (0.05, 0.2, 0.05),
    "pink centre": 1 - (1 - OFF_CENTRE) * (0, 0.08, 0),
    "red to blue": 1 - (ACROSS + 1) * (0.1, 0.06, 0) + (ACROSS - 1) * (0, 0.06, 0.1),
    "a lamp off its axis": np.cos(np.hypot(ACROSS - 0.5, DOWN - 0.3) * 0.27) ** (4, 6, 4),
}


@pytest.mark.parametrize("name", SHADINGS)
def test_uneven_light_changes_no_area_and_loses_no_pale_tissue(name):
    rgb = tissue_on_glass()
    rgb[600:904, 304:800] = (240, 222, 236)
    area = AnalysedArea(ArraySlide((rgb * SHADINGS[name]).astype(np.uint8), 0.5))
    assert area.area_mm2 == pytest.approx(2 * TISSUE_MM2, rel=0.04)


@pytest.mark.parametrize("width", [20, 40, 60])
@pytest.mark.parametrize(
    ("colour", "is_ink"),
    [
        ((36, 73, 182), True),
        ((146, 170, 219), True),
        ((49, 146, 97), True),
        ((24, 24, 49), True),
        ((230, 150, 200), False),
        ((70, 40, 110), False),
    ],
)
def test_a_fine_pen_line_is_not_tissue_and_a_strand_of_tissue_is(colour, is_ink, width):
    rgb = cv2.line(tissue_on_glass(), (0, 900), (999, 600), colour, width)
    more = (
        AnalysedArea(ArraySlide(rgb, 0.5)).area_mm2
        - AnalysedArea(ArraySlide(tissue_on_glass(), 0.5)).area_mm2
    )
    assert more < 0.01 * TISSUE_MM2 if is_ink else more > 1000 * width * 0.25e-6
