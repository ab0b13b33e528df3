import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from gsnhv_jax import InputError, sample_image
from gsnhv_jax.slides.files import visible_files
from gsnhv_jax.slides.images import as_rgb, read_image

RGB = sample_image()[:60, :90].copy()
WIDE = RGB.astype(np.uint16)
OPAQUE = np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)])


def tiff(pixels, photometric="rgb", **options):
    return lambda path: tifffile.imwrite(path, pixels, photometric=photometric, **options)


def pillow(pixels, kind, **options):
    return lambda path: Image.fromarray(pixels).save(path, kind, **options)


def jp2(pixels):
    return lambda path: path.write_bytes(imagecodecs.jpeg2k_encode(pixels, level=0, codecformat="jp2"))


def png(pixels):
    return lambda path: path.write_bytes(imagecodecs.png_encode(pixels))


def channels(*names, **more):
    return {"axes": "CYX", "Channel": {"Name": list(names), **more}}


def hot(pixels):
    pixels = pixels.copy()
    pixels[5, 5] = 65_535
    return pixels


PLANES = np.moveaxis(RGB, -1, 0)
BLUE, GREEN, RED = 0x0000FFFF, 0x00FF00FF, -0x00FFFF01  # As OME writes them.

SAME_PICTURE = {
    "channels.ome.tif": tiff(PLANES, "minisblack", metadata=channels("Red", "Green", "Blue")),
    "bgr channels.ome.tif": tiff(PLANES[::-1], "minisblack", metadata=channels("B", "G", "R")),
    "shown as.ome.tif": tiff(
        PLANES[::-1], "minisblack", metadata=channels("Ch 1", "Ch 2", "Ch 3", Color=[BLUE, GREEN, RED])
    ),
    "unnamed 16.ome.tif": tiff(PLANES * np.uint16(257), "minisblack", metadata={"axes": "CYX"}),
    "composite.tif": tiff(PLANES, "minisblack", imagej=True, metadata={"axes": "CYX"}),
    "clean.png": pillow(RGB, "PNG"),
    "a b.v2 é.PNG": pillow(RGB, "PNG"),
    "alpha.png": pillow(OPAQUE, "PNG"),
    "16.png": png(WIDE * 257),
    "12 in 16.png": png(WIDE << 4),
    "plain.BMP": pillow(RGB, "BMP"),
    "lossless.webp": pillow(RGB, "WEBP", lossless=True),
    "really a png.tif": pillow(RGB, "PNG"),
    "lzw.tif": tiff(RGB, compression="lzw"),
    "planar.tif": tiff(np.moveaxis(RGB, -1, 0), planarconfig="separate"),
    "big-endian 16.tif": tiff(WIDE * 257, byteorder=">"),
    "12 in 16.tif": tiff(np.rint(RGB * (4095 / 255)).astype(np.uint16)),
    "8 in 16.tif": tiff(WIDE),
    "alpha.tif": tiff(OPAQUE),
    "padded.tif": tiff(np.dstack([RGB, 0 * RGB[..., 0]]), extrasamples=["unspecified"]),
    "float.tif": tiff(RGB.astype(np.float32) / 255),
    "tiled.tif": tiff(RGB, tile=(32, 32), bigtiff=True),
    "one.ome.tif": tiff(RGB),
    "colours called channels.tif": tiff(RGB, metadata={"axes": "YXC"}),
    "batch of one.tif": tiff(RGB[None]),
    "8.jp2": jp2(RGB),
    "12 in 16.jp2": jp2(WIDE << 4),
}


@pytest.mark.parametrize("name", SAME_PICTURE)
def test_however_it_was_saved_it_reads_the_same(tmp_path, name):
    SAME_PICTURE[name](tmp_path / name)
    read = read_image(tmp_path / name)
    assert read.dtype == np.uint8
    np.testing.assert_array_equal(read, RGB)


@pytest.mark.parametrize("factor", [1, 4, 16, 64, 257])
def test_a_hot_pixel_does_not_set_the_bit_depth(factor):
    read = as_rgb(hot(WIDE * factor))
    assert (read != RGB).any(axis=2).sum() == 1


@pytest.mark.parametrize("factor", [5, 8, 13, 20, 52, 60, 70, 100, 129, 170, 210])
def test_a_dim_16_bit_image_is_scaled_by_its_glass(factor):
    on_glass = np.pad(RGB, ((0, 20), (0, 0), (0, 0)), constant_values=245).clip(max=245).astype(np.uint16)
    noise = np.random.default_rng(0).integers(factor, size=on_glass.shape)
    np.testing.assert_allclose(as_rgb(on_glass * factor + noise), on_glass, atol=1)
    np.testing.assert_array_equal(as_rgb(on_glass // 3 * factor), on_glass // 3)


def test_tissue_that_shows_no_glass_and_fills_its_range_is_not_brightened():
    dense = np.minimum(RGB, (220, 150, 200)).astype(np.uint16)
    noise = np.random.default_rng(0).integers(16, size=dense.shape, dtype=np.uint16)
    np.testing.assert_array_equal(as_rgb(dense * 16 + noise), dense)


def test_a_dim_image_keeps_the_depth_that_its_tags_or_its_values_state(tmp_path):
    dim = RGB // 5
    tiff(dim * np.uint16(16) + 3, metadata={"SignificantBits": 12})(tmp_path / "a.ome.tif")
    tiff(dim * np.uint16(16) + 3, extratags=[(281, "H", 3, (4095,) * 3)])(tmp_path / "b.tif")
    tiff(dim * np.uint16(257))(tmp_path / "c.tif")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_image(path), dim)


@pytest.mark.parametrize("name", ["palette.png", "palette.tif"])
def test_a_palette_gives_its_colours(tmp_path, name):
    image = Image.fromarray(RGB).quantize(64)
    image.save(tmp_path / name)
    colours = np.reshape(image.getpalette(), (-1, 3))
    np.testing.assert_array_equal(read_image(tmp_path / name), colours[np.asarray(image)])


@pytest.mark.parametrize("mode", ["RGB", "CMYK", "YCbCr"])
def test_jpeg_in_a_tiff_gives_its_colours(tmp_path, mode):
    Image.fromarray(RGB).convert(mode).save(tmp_path / "a.tif", compression="jpeg", quality=95)
    assert np.abs(read_image(tmp_path / "a.tif").astype(int) - RGB).mean() < 3


def test_transparency_is_laid_on_white():
    pixels = np.array([[[0, 100, 200, 0], [0, 100, 200, 51], [0, 100, 200, 255]]], np.uint8)
    assert as_rgb(pixels).tolist() == [[[255, 255, 255], [204, 224, 244], [0, 100, 200]]]


def cut(write):
    def write_half(path):
        write(path)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    return write_half


def page_by_page(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(RGB, photometric="rgb")
        writer.write(RGB, photometric="rgb")


def huge_header(width, height):
    def write(path):
        content = bytearray(imagecodecs.png_encode(RGB))
        content[16:24] = struct.pack(">II", width, height)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        path.write_bytes(content)

    return write


REFUSED = {
    "grey.png": (pillow(RGB[..., 0], "PNG"), "greyscale"),
    "grey 16.png": (png(WIDE[..., 0].copy()), "greyscale"),
    "grey.tif": (tiff(RGB[..., 0], "minisblack"), "greyscale"),
    "channels.ome.tif": (
        tiff(np.moveaxis(WIDE, -1, 0), "minisblack", metadata=channels("DAPI", "FITC", "Texas Red")),
        "fluorescence",
    ),
    "stack.tif": (tiff(np.stack([RGB, RGB])), "stack"),
    "pages.tif": (page_by_page, "stack"),
    "cut.png": (cut(pillow(RGB, "PNG")), "cut short"),
    "cut.jpg": (cut(pillow(RGB, "JPEG")), "cut short"),
    "cut.tif": (cut(tiff(RGB)), "cut short"),
    "empty.png": (lambda path: path.touch(), "not an image"),
    "absent.png": (lambda path: None, "No such file"),
    "large.png": (huge_header(13_000, 13_000), "150 megapixels"),
    "huge.png": (huge_header(90_000, 90_000), "150 megapixels"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_gets_one_line_with_its_name_the_cause_and_a_remedy(tmp_path, name):
    write, cause = REFUSED[name]
    write(tmp_path / name)
    with pytest.raises(InputError, match=rf"^[^\n]*{name}: [^\n]*{cause}[^\n]*; [^\n]+$"):
        read_image(tmp_path / name)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.moveaxis(RGB, -1, 0), "channels come first"),
        (RGB[None], "stack"),
        (RGB[..., :1], "greyscale"),
        (RGB[:0], "not an image"),
        (RGB / 127.5 - 1, "unclear what white is"),
        (RGB / 7, "unclear what white is"),
        (np.full((4, 4, 3), np.nan), "unclear what white is"),
        ("slide.svs", "not an image"),
    ],
)
def test_an_ambiguous_array_is_refused(array, cause):
    with pytest.raises(InputError, match=cause):
        as_rgb(array)


@pytest.mark.parametrize("array", [RGB / 255, RGB.astype(np.float32), RGB.astype(np.int64), RGB.tolist()])
def test_an_unambiguous_array_is_converted(array):
    np.testing.assert_array_equal(as_rgb(array), RGB)


def test_hidden_files_are_passed_over_and_links_are_followed_without_looping(tmp_path):
    for name in ["in/b.png", "in/.c.png", "in/.git/d.png", "in/__MACOSX/e.png", "in/a/f.png", "other/g.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "in/link").symlink_to(tmp_path / "other")
    (tmp_path / "in/a/loop").symlink_to(tmp_path / "in")
    found = [path.relative_to(tmp_path / "in").as_posix() for path in visible_files(tmp_path / "in")]
    assert found == ["a/f.png", "b.png", "link/g.png"]


@pytest.mark.parametrize("factor", [13.1, 0.2 * 257, 60.3, 0.35 * 257])
@pytest.mark.parametrize("rounding", [np.floor, np.rint])
def test_values_that_were_widened_by_a_fraction_go_back_to_8_bits(factor, rounding):
    np.testing.assert_array_equal(as_rgb(rounding(RGB * factor).astype(np.uint16)), RGB)
