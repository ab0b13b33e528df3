import shutil

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from gsnhv_jax import InputError, sample_image
from gsnhv_jax.slides.base import ArraySlide
from gsnhv_jax.slides.inputs import find_sources
from gsnhv_jax.slides.open import any_lacks_scale, as_slide, open_labelled, open_slide, stated_mpp
from gsnhv_jax.threads import ordered_map

RGB = sample_image()[:299, :499].copy()
HALF = RGB[:-1:2, :-1:2].copy()
TILED = {"tile": (64, 64), "photometric": "rgb"}


def write_ome(path, convert=lambda rgb: rgb, **options):
    scale = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 500, "PhysicalSizeYUnit": "nm"}
    with tifffile.TiffWriter(path, ome=True) as writer:
        writer.write(convert(RGB), subifds=1, metadata=scale, **TILED, **options)
        writer.write(convert(HALF), subfiletype=1, **TILED, **options)


def write_generic(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(RGB, resolution=(20_000, 20_000), resolutionunit="centimeter", **TILED)
        writer.write(HALF, photometric="rgb", rowsperstrip=16, subfiletype=1)


def write_aperio(path):
    with tifffile.TiffWriter(path) as writer:
        for level in (RGB, HALF):
            writer.write(level, description="Aperio Image Library\n|MPP = 0.5", metadata=None, **TILED)


PYRAMIDS = {
    "ome": write_ome,
    "12 bits": lambda path: write_ome(path, lambda rgb: rgb.astype(np.uint16) << 4, compression="lzw"),
    "planar": lambda path: write_ome(path, lambda rgb: np.moveaxis(rgb, -1, 0), planarconfig="separate"),
    "alpha": lambda path: write_ome(
        path, lambda rgb: np.pad(rgb, [(0, 0), (0, 0), (0, 1)], constant_values=255)
    ),
    "generic": write_generic,
    "aperio": write_aperio,
}


@pytest.mark.parametrize("kind", PYRAMIDS)
def test_a_pyramid_is_streamed_with_its_scale_levels_and_pixels(tmp_path, kind):
    PYRAMIDS[kind](tmp_path / "slide.tif")
    with open_slide(tmp_path / "slide.tif") as slide:
        assert not isinstance(slide, ArraySlide)
        assert slide.mpp == pytest.approx(0.5)
        assert slide.levels == [(499, 299, 1), (249, 149, 2)]
        np.testing.assert_array_equal(slide.read(0, 0, 499, 299), RGB)
        np.testing.assert_array_equal(slide.read(63, 70, 130, 3), RGB[70:73, 63:193])
        np.testing.assert_array_equal(slide.read(0, 0, 249, 149, level=1), HALF)


def test_a_jpeg_pyramid_keeps_its_colours(tmp_path):
    write_ome(tmp_path / "slide.tif", compression="jpeg", compressionargs={"level": 95})
    with open_slide(tmp_path / "slide.tif") as slide:
        assert np.abs(slide.read(0, 0, 499, 299).astype(int) - RGB).mean() < 3


def test_tiles_that_were_never_scanned_are_white(tmp_path):
    with tifffile.TiffWriter(tmp_path / "slide.tif") as writer:
        writer.write(iter([RGB[:64, :64], None]), shape=(64, 128, 3), dtype="uint8", subifds=1, **TILED)
        writer.write(RGB[:32, :64], subfiletype=1, **TILED)
    with open_slide(tmp_path / "slide.tif", mpp=0.5) as slide:
        np.testing.assert_array_equal(slide.read(0, 0, 64, 64), RGB[:64, :64])
        assert (slide.read(64, 0, 64, 64) == 255).all()


@pytest.mark.parametrize("name", ["image.png", "image.jpg", "image.tif"])
@pytest.mark.parametrize("dpi", [None, 72, 300, 2400])
def test_a_screen_or_print_resolution_is_not_a_scale(tmp_path, name, dpi):
    Image.fromarray(RGB).save(tmp_path / name, **({"dpi": (dpi, dpi)} if dpi else {}))
    with pytest.raises(InputError, match=rf"{name}: .*`mpp=` .*0.25 is about 40x and 0.5 about 20x"):
        open_slide(tmp_path / name)
    assert open_slide(tmp_path / name, mpp=0.3).mpp == 0.3


def test_a_microscope_s_scale_is_read_and_can_be_overridden(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png", dpi=(101_600, 101_600))
    tifffile.imwrite(tmp_path / "b.tif", RGB, imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    for name in ("a.png", "b.tif"):
        assert open_slide(tmp_path / name).mpp == pytest.approx(0.25)
    overridden = open_slide(tmp_path / "b.tif", mpp=0.5)
    assert (overridden.mpp, overridden.stated_mpp) == (0.5, 0.25)


@pytest.mark.parametrize("mpp", [0, -1, 20, 0.00025, float("nan"), float("inf")])
def test_an_absurd_scale_is_refused(mpp):
    with pytest.raises(InputError, match="not the magnification"):
        ArraySlide(RGB, mpp)


def test_a_fallback_scale_only_fills_in(tmp_path):
    write_ome(tmp_path / "scan.tif")
    write_aperio(tmp_path / "scan.svs")
    Image.fromarray(RGB).save(tmp_path / "photo.png", dpi=(72, 72))
    for name, stated, used in [("scan.tif", 0.5, 0.5), ("scan.svs", 0.5, 0.5), ("photo.png", None, 0.25)]:
        with open_slide(tmp_path / name, fallback_mpp=0.25) as slide:
            assert (stated_mpp(tmp_path / name), slide.mpp) == (stated, used)


def test_oblong_pixels_keep_both_scales_and_the_area(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB, resolution=(40_000, 10_000), resolutionunit="centimeter")
    slide = open_slide(tmp_path / "a.tif")
    assert (slide.mpp_xy, slide.mpp) == ((0.25, 1), 0.5)


def test_channels_are_streamed_as_colours(tmp_path):
    about = {"axes": "CYX", "Channel": {"Name": ["Blue", "Green", "Red"]}}
    options = {"tile": (64, 64), "photometric": "minisblack", "compression": "zlib"}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(RGB.transpose(2, 0, 1)[::-1], subifds=1, metadata=about, **options)
        writer.write(HALF.transpose(2, 0, 1)[::-1], subfiletype=1, **options)
    with open_slide(tmp_path / "a.ome.tif", 0.5) as slide:
        np.testing.assert_array_equal(slide.read(60, 70, 400, 200), RGB[70:270, 60:460])
        np.testing.assert_array_equal(slide.read(0, 0, 249, 149, level=1), HALF)


@pytest.mark.parametrize("fill", [0, 65_535])
def test_the_depth_of_a_slide_is_that_of_its_one_scanned_tile(tmp_path, fill):
    pixels = np.full((512, 512, 3), fill, np.uint16)
    pixels[16:32, 48:64] = RGB[:16, :16] * np.uint16(16)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(pixels, subifds=1, tile=(16, 16))
        writer.write(pixels[::2, ::2], subfiletype=1, tile=(16, 16))
    with open_slide(tmp_path / "a.ome.tif", 0.5) as slide:
        np.testing.assert_array_equal(slide.read(48, 16, 16, 16), RGB[:16, :16])


def corrupt(path, tiles, page=0):
    with tifffile.TiffFile(path) as tiff:
        places = [
            (tiff.pages[page].dataoffsets[tile], tiff.pages[page].databytecounts[tile]) for tile in tiles
        ]
    with path.open("r+b") as file:
        for start, size in places:
            file.seek(start)
            file.write(bytes(size))


def write_compressed(path, kind):
    about = {"description": "Aperio Image Library\n|MPP = 0.5"} if kind == "aperio" else {}
    with tifffile.TiffWriter(path) as writer:
        for level in [RGB] if kind == "plain" else [RGB, HALF]:
            writer.write(level, compression="zlib", metadata=None, **about, **TILED)


@pytest.mark.parametrize("kind", ["plain", "pyramid", "aperio"])
def test_a_corrupt_tile_costs_that_tile_and_many_fail_the_slide(tmp_path, kind):
    write_compressed(path := tmp_path / "a.tif", kind)
    corrupt(path, [9])
    expected = RGB.copy()
    expected[64:128, 64:128] = 255
    with open_slide(path, 0.5) as slide:
        strips = ordered_map(lambda y: slide.read(0, y, 499, 23), range(0, 299, 23), threads=4)
        np.testing.assert_array_equal(np.vstack(list(strips)), expected)
        assert slide.lost == [(64, 64, 128, 128)]
    with pytest.raises(InputError, match="damaged"), open_labelled(path, 0.5) as slide:
        slide.read(0, 0, 499, 299)
    corrupt(path, range(10, 20))
    with pytest.raises(InputError, match="too many corrupt tiles"), open_slide(path, 0.5) as slide:
        slide.read(0, 0, 499, 299)


@pytest.mark.parametrize("kind", ["pyramid", "aperio"])
def test_a_corrupt_tile_of_a_reduced_level_is_made_from_the_level_below(tmp_path, kind):
    write_compressed(path := tmp_path / "a.tif", kind)
    corrupt(path, [1], page=1)
    with open_slide(path, 0.5) as slide:
        means = RGB[:128, 128:256].reshape(64, 2, 64, 2, 3).mean(axis=(1, 3))
        np.testing.assert_allclose(slide.read(64, 0, 64, 64, level=1), means, atol=0.5)
        assert not slide.lost


def odd_compression(path):
    tifffile.imwrite(path, RGB)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags["Compression"].overwrite(32_909)


SOUND_BUT_UNREADABLE = {
    "a.vsi": (lambda path: tifffile.imwrite(path, RGB), "VSI .* only the preview"),
    "a.isyntax": (lambda path: path.write_text("<DataObject/>"), "iSyntax"),
    "a.mrxs": (lambda path: Image.fromarray(RGB).save(path, "JPEG"), "in a folder a,"),
    "a.dcm": (lambda path: path.write_bytes(bytes(128) + b"DICM"), "no whole-slide image"),
    "a.jpg": (lambda path: path.write_bytes(b"\0\0\0\x18ftypheic" + bytes(99)), "not an image of a kind"),
    "a.tif": (odd_compression, "compression"),
}


@pytest.mark.parametrize("name", SOUND_BUT_UNREADABLE)
def test_a_sound_file_is_never_called_damaged(tmp_path, name):
    write, cause = SOUND_BUT_UNREADABLE[name]
    write(tmp_path / name)
    with pytest.raises(InputError, match=cause) as raised:
        open_slide(tmp_path / name, 0.5)
    assert "damaged" not in str(raised.value)


def test_a_dicom_slide_needs_no_suffix(tmp_path, real_data):
    shutil.copy(real_data / "slides/sm_image.dcm", tmp_path / "1.2.840.7")
    (source,) = find_sources([tmp_path])
    with open_slide(source.path) as slide:
        assert (source.name, slide.read(0, 0, 50, 50).shape) == ("1.2.840.7", (50, 50, 3))


def test_arrays_paths_and_open_slides_are_all_slides(tmp_path):
    write_aperio(path := tmp_path / "a.svs")
    with open_slide(path) as ours, openslide.OpenSlide(path) as theirs:
        wrapped = openslide.ImageSlide(Image.fromarray(RGB))
        for image in (RGB, Image.fromarray(RGB), path, str(path), ours, theirs, wrapped):
            with as_slide(image, 0.3) as slide:
                assert slide.mpp == 0.3
                np.testing.assert_array_equal(slide.read(9, 9, 99, 99), RGB[9:108, 9:108])
        assert ours.mpp == 0.5
        assert ours.read(0, 0, 1, 1).tolist() == [
            [list(theirs.read_region((0, 0), 0, (1, 1)).getpixel((0, 0))[:3])]
        ]


@pytest.mark.parametrize("kind", ["ome", "generic", "aperio"])
def test_a_cut_slide_is_named(tmp_path, kind):
    path = tmp_path / "slide.svs"
    PYRAMIDS[kind](path)
    path.write_bytes(path.read_bytes()[:200_000])
    with pytest.raises(InputError, match=r"slide\.svs: .*cut short"), open_slide(path, 0.5) as slide:
        slide.read(0, 0, slide.width, slide.height)


def test_real_slides_open(real_data):
    with open_slide(real_data / "slides/cmu-1-small-region.svs") as slide:
        assert (slide.width, slide.height, slide.mpp) == (2220, 2967, 0.499)
    with open_slide(real_data / "slides/sm_image.dcm") as slide:
        assert slide.read(0, 0, 50, 50).shape == (50, 50, 3)
    with pytest.raises(InputError, match="states no scale"):
        open_slide(real_data / "slides/tcga-no-mpp.svs")


def test_a_label_photo_of_the_scan_s_shape_is_not_one_of_its_levels(tmp_path):
    scan = np.full((640, 640, 3), (200, 100, 180), np.uint8)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(scan, tile=(128, 128), subifds=1)
        writer.write(scan[::2, ::2], tile=(128, 128), subfiletype=1)
        writer.write(np.full((100, 100, 3), 255, np.uint8), metadata={"Name": "label"})
    with open_slide(tmp_path / "a.ome.tif", 0.25) as slide:
        assert [level.downsample for level in slide.levels] == [1, 2]


def test_a_file_that_cannot_be_read_has_no_say_in_whether_a_scale_fills_in(tmp_path):
    write_ome(tmp_path / "scan.tif")
    (tmp_path / "cut.svs").write_bytes(b"II*\0")
    Image.fromarray(RGB).save(tmp_path / "photo.png")
    inputs = [(tmp_path / name, None) for name in ("cut.svs", "scan.tif", "absent.png", "photo.png")]
    assert (any_lacks_scale(inputs[:3]), any_lacks_scale(inputs)) == (False, True)
