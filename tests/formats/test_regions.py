import json
import zipfile

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image

from gsnhv_jax import InputError, sample_image
from gsnhv_jax.formats.regions import regions_from

SIZE = (600, 400)
UUID = "0b6c7c1e-5f0e-4d52-9a3b-7d1f2c3e4a5b"


def feature(shape, class_name=None, id=None, **properties):
    properties |= {"classification": {"name": class_name}} if class_name else {}
    return {"type": "Feature", "id": id, "geometry": shape.__geo_interface__, "properties": properties}


def square(left, side=100):
    return shapely.box(left, 0, left + side, side)


def read(tmp_path, *features):
    (tmp_path / "a.geojson").write_text(json.dumps(features))
    return regions_from(tmp_path / "a.geojson", SIZE)


def test_regions_keep_their_id_name_and_class_and_lose_what_is_starred_or_missing(tmp_path):
    regions = read(
        tmp_path,
        feature(square(0), "Tumor", UUID, name="margin"),
        feature(square(200), "Tumor", UUID),
        feature(square(400), "Region*", "PathAnnotationObject"),
        feature(square(0, 50), "Ignore*"),
        feature(square(200, 10), "Fold: Artefact*"),
        feature(square(500), objectType="tmaCore", isMissing=True),
        feature(square(0, 9), objectType="detection"),
        feature(shapely.Point(1, 1)),
        feature(shapely.LineString([(0, 0), (90, 90)])),
    )
    assert [(*region[:3], region.label, region.shape.area) for region in regions] == [
        (UUID, "margin", "Tumor", "margin", 7500),
        (f"{UUID}-2", "", "Tumor", "Tumor", 9900),
        ("3", "", "", "region 3", 10_000),
    ]
    with pytest.raises(InputError, match="no drawn area but what is starred"):
        read(tmp_path, feature(square(0), "Ignore*"))


def test_an_open_outline_is_closed_if_it_nearly_is_and_else_named(tmp_path):
    corners = [(0, 0), (100, 0), (100, 100), (0, 100), (0, 5)]
    assert read(tmp_path, feature(shapely.LineString(corners)))[0].shape.area == 10_000
    with pytest.raises(InputError, match=r"'front' .* left open"):
        read(tmp_path, feature(square(200)), feature(shapely.LineString(corners[:3]), name="front"))


def test_every_part_of_a_zip_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.ZIP", "w") as archive:
        archive.writestr("a.geojson", json.dumps([feature(square(0))]).encode("utf-8-sig"))
        archive.writestr("more/b.json", json.dumps(feature(square(200))))
        archive.writestr("__MACOSX/._a.geojson", b"\0\5")
    regions = regions_from(tmp_path / "a.ZIP", SIZE, offset=(7, 0))
    assert [region.shape.bounds for region in regions] == [(7, 0, 107, 100), (207, 0, 307, 100)]


RING = np.zeros((40, 60), np.uint8)
RING[8:32, 8:48], RING[16:24, 16:24] = 1, 0
MASKS = {
    "white.png": RING * 255,
    "ones.tif": RING,
    "bits.png": RING > 0,
    "wide.png": RING * np.uint16(65_535),
    "float.tif": RING.astype(np.float32),
    "red.png": RING[..., None] * np.uint8([255, 0, 0]),
    "layer.png": RING[..., None] * np.uint8([0, 0, 0, 255]),
    "lossy.jpg": RING * 255,
    "smooth.png": cv2.resize(RING * 255, SIZE),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_stretched_over_the_slide(tmp_path, name):
    Image.fromarray(MASKS[name]).save(tmp_path / name)
    (region,) = regions_from(tmp_path / name, SIZE)
    ring = shapely.box(80, 80, 480, 320) - shapely.box(160, 160, 240, 240)
    assert (region.shape ^ ring).area <= (100 if name == "smooth.png" else 0)


def test_each_value_of_a_mask_is_a_region(tmp_path):
    Image.fromarray(np.uint8([[0, 1, 1], [2, 2, 2]])).save(tmp_path / "a.png")
    found = [(region.id, region.shape.area) for region in regions_from(tmp_path / "a.png", SIZE)]
    assert found == [("1", 80_000), ("2", 120_000)]


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [(RING.T, "not of the shape"), (RING * 0, "all black"), (sample_image()[:40, :60], "not a mask")],
)
def test_a_picture_that_is_no_mask_of_the_slide_is_refused(tmp_path, pixels, cause):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=cause):
        regions_from(tmp_path / "a.png", SIZE)


def test_shapes_are_regions():
    bow_tie = shapely.Polygon([(0, 0), (4, 4), (4, 0), (0, 4)])
    assert [region.shape.area for region in regions_from(bow_tie, SIZE)] == [8]
    assert [region.id for region in regions_from([square(0), square(0)], SIZE)] == ["1", "2"]
    assert [region.name for region in regions_from({"core": square(0)}, SIZE)] == ["core"]
    for wrong in (shapely.Point(1, 1), [], [(0, 0, 9, 9)], 7):
        with pytest.raises(InputError, match="`roi=`"):
            regions_from(wrong, SIZE)


def test_colours_on_white_leave_the_white_out(tmp_path):
    mask = Image.fromarray(np.uint8([[0, 0, 1], [0, 0, 0]]))
    mask.putpalette([255, 255, 255, 200, 0, 0])
    mask.save(tmp_path / "a.png")
    assert [region.shape.area for region in regions_from(tmp_path / "a.png", SIZE)] == [40_000]
