import cv2
import numpy as np
import pytest
import tifffile

from gsnhv_jax import InputError, sample_image
from gsnhv_jax.slides.inputs import find_sources
from gsnhv_jax.slides.open import open_slide

RGB = sample_image()[:288, :480].copy()
OTHER = RGB[::-1].copy()
PHOTO = OTHER[:90, :200]


def halved(rgb):
    return cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def scale(mpp, **more):
    return {"metadata": {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp, **more}}


def write(path, pictures):
    with tifffile.TiffWriter(path) as writer:
        for pixels, options in pictures:
            writer.write(pixels, photometric="rgb", **options)
    return path


BARE, TILED = {"metadata": None}, {"tile": (64, 64)}
FILES = {  # The pictures, and which of them are scenes.
    "small first.ome.tif": ([(PHOTO, {}), (RGB, {})], [0, 1]),
    "of one size.ome.tif": ([(RGB, {}), (OTHER, {})], [0, 1]),
    "of one shape.ome.tif": ([(RGB, {}), (halved(OTHER), {})], [0, 1]),
    "pages.tif": ([(RGB, BARE), (halved(OTHER), BARE)], [0, 1]),
    "flattened.ome.tif": ([(rgb, TILED) for rgb in (RGB, halved(RGB), OTHER, halved(OTHER))], [0, 2]),
    "thumbnail.tif": ([(RGB, BARE), (PHOTO, {"subfiletype": 1, **BARE})], [0]),
    "large macro.ome.tif": ([(PHOTO, {}), (RGB, {"metadata": {"Name": "macro image"}})], [0]),
    "macrophages.ome.tif": ([(RGB, {}), (PHOTO, {"metadata": {"Name": "macrophages"}})], [0, 1]),
    "coarse.ome.tif": ([(RGB, scale(0.5)), (PHOTO, scale(20))], [0]),
    "unnamed label.tif": ([(RGB, TILED | BARE), (PHOTO, BARE)], [0]),
}


@pytest.mark.parametrize("name", FILES)
def test_each_scene_is_a_source_and_no_copy_or_photo_is(tmp_path, name):
    pictures, scenes = FILES[name]
    sources = find_sources([write(tmp_path / name, pictures)])
    for source, index in zip(sources, scenes, strict=True):
        with open_slide(source.path, 0.5, scene=source.scene) as slide:
            np.testing.assert_array_equal(slide.read(0, 0, slide.width, slide.height), pictures[index][0])


def test_scenes_have_their_own_names_and_scales(tmp_path):
    path = write(tmp_path / "a.ome.tif", [(PHOTO, scale(0.25, Name="left")), (RGB, scale(0.5, Name="right"))])
    found = [(source.name, source.scene_name, source.former_name) for source in find_sources([path])]
    assert found == [("a_scene1", "left", None), ("a_scene2", "right", "a.ome")]
    assert [open_slide(path, scene=scene).mpp for scene in (0, 1)] == [0.25, 0.5]
    with pytest.raises(InputError, match="holds 2 scenes"):
        open_slide(path)
