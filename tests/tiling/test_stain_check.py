import cv2
import numpy as np
import pytest
from skimage import data

from gsnhv_jax import InputError, sample_image
from gsnhv_jax.slides.base import ArraySlide
from gsnhv_jax.slides.images import read_image
from gsnhv_jax.slides.open import open_slide
from gsnhv_jax.slides.stains import STAIN_VECTORS, UNMIXING, from_optical_density, optical_density
from gsnhv_jax.tiling.tissue import AnalysedArea

RGB = sample_image()
GREY = cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)
GLOW = np.where(GREY < 80, 255 - GREY, 5).astype(np.uint8)
NOT_HE = {
    "swapped": (RGB[..., ::-1].copy(), "BGR"),
    "swapped and faded": (from_optical_density(optical_density(RGB[..., ::-1].copy()) / 5), "BGR"),
    "a swapped tile": (RGB[:128, :128, ::-1].copy(), "BGR"),
    "DAB": (data.immunohistochemistry(), "DAB"),
    "grey": (np.dstack([GREY] * 3), "greyscale"),
    "DAPI": (np.dstack([GLOW // 20, GLOW // 8, GLOW]), "fluorescence"),
    "three dyes on haze": (np.dstack([GLOW[::-1], GLOW[:, ::-1], GLOW]).clip(30), "fluorescence"),
    "green": (RGB[..., [1, 0, 1]].copy(), "hardly any pink"),
}


@pytest.mark.parametrize("name", NOT_HE)
def test_what_is_not_he_is_refused_with_its_cause_unless_one_insists(name):
    rgb, cause = NOT_HE[name]
    with pytest.raises(InputError, match=f"not look like H&E: .*{cause}.*`any_stain=`"):
        AnalysedArea(ArraySlide(rgb, 0.5))
    assert AnalysedArea(ArraySlide(rgb, 0.5), any_stain=True).area_mm2 > 0


def restained(rgb, hematoxylin, eosin):
    return from_optical_density(
        optical_density(rgb) @ UNMIXING * np.float32([hematoxylin, eosin, 0]) @ STAIN_VECTORS
    )


STILL_HE = [
    lambda rgb: rgb,
    lambda rgb: 255 - (255 - rgb) // 3,
    lambda rgb: rgb // 3,
    lambda rgb: (rgb * np.float32([0.85, 0.72, 0.6])).astype(np.uint8),
    lambda rgb: restained(rgb, 1, 0.05),
    lambda rgb: restained(rgb, 0.05, 1),
    lambda rgb: rgb[:64, :64],
    lambda rgb: np.pad(rgb, ((0, 600), (0, 0), (0, 0))),
]


@pytest.mark.parametrize("change", STILL_HE)
def test_he_passes_however_it_is_lit_stained_or_cut(change):
    assert AnalysedArea(ArraySlide(change(RGB), 0.5)).area_mm2 > 0


@pytest.mark.parametrize("rgb", [RGB * 0, RGB * 0 + 255, RGB[:1, :1], RGB[:3]])
def test_a_blank_or_tiny_image_passes(rgb):
    assert AnalysedArea(ArraySlide(rgb, 0.25)).focus.share in (None, 0)


def test_most_real_images_are_refused_when_swapped_and_none_as_they_are(real_data):
    refused = 0
    for path in (paths := sorted(real_data.glob("tnbc/Slide_*/*"))):
        AnalysedArea(ArraySlide(rgb := read_image(path), 0.25))
        try:
            AnalysedArea(ArraySlide(rgb[..., ::-1].copy(), 0.25))
        except InputError:
            refused += 1
    assert refused > 0.8 * len(paths)


def test_real_ki67_is_refused(real_data):
    with pytest.raises(InputError, match="DAB"):
        AnalysedArea(open_slide(real_data / "slides/os-2-ki67.ome.tif"))


@pytest.mark.parametrize(
    ("files", "copies"),
    [
        pytest.param("ocelot/train/TCGA-BP-4995/kidney_053.webp", 1, id="blood"),
        pytest.param("ocelot/train/TCGA-A3-3328/kidney_008.webp", 1, id="little blood"),
        pytest.param("mitosis_crops/train/MIDOGpp_288/1[0-2]?.webp", 1, id="lymphoma"),
        pytest.param("mitosis_crops/train/MIDOGpp_522/*.webp", 8, id="melanin"),
    ],
)
def test_real_he_with_round_spots_that_are_not_blue_passes(real_data, files, copies):
    if not (paths := sorted(real_data.glob(files))):
        pytest.skip(f"needs {files}")
    images = [read_image(path) for path in paths]
    for rgb in (*images, np.tile(np.hstack(images), (copies, copies, 1))):
        assert AnalysedArea(ArraySlide(rgb, 0.25)).area_mm2 > 0


def test_no_tile_of_real_he_is_refused_though_some_hold_only_blood(real_data):
    paths = sorted(real_data.glob("consep/Train/Images/*"))
    assert paths
    for path in paths:
        rgb = read_image(path)
        for top, left in np.ndindex(4, 4):
            tile = rgb[248 * top :, 248 * left :][:256, :256]
            AnalysedArea(ArraySlide(tile, 0.25))  # It raises on what it refuses.
