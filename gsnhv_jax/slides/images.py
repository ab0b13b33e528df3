"""Plain images and arrays, however they were saved, as 8-bit RGB."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageFile

from gsnhv_jax.errors import InputError

if TYPE_CHECKING:
    import tifffile

IMAGE_SUFFIXES = frozenset({".bmp", ".jp2", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
MAX_PIXELS = 150_000_000  # For images that must be decoded whole. Slides and tiled TIFFs have no limit.

_LARGEST_LABEL_PHOTO = 16_000_000  # Pixels. Scanners store photos of the slide beside the scan.
_USE_COLOUR = "use a colour (RGB) image of H&E tissue"
_TOO_LARGE = (
    f"over the limit of {MAX_PIXELS // 10**6} megapixels for an image that must be read whole; "
    "save it as a tiled TIFF, which has no limit"
)


def visible_files(folder: Path) -> list[Path]:
    """Every file under `folder`, through links too, sorted, but for what is hidden or in `__MACOSX`."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        above = {path.resolve() for path in (here, *here.parents)} if folders else set()
        folders[:] = [
            name
            for name in folders
            if name[0] != "." and name != "__MACOSX" and (here / name).resolve() not in above
        ]
        files += [here / name for name in names if name[0] != "."]
    return sorted(files)


@contextmanager
def decoding(name: str | Path) -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into one line."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"{name}: {error.strerror}; check the path and its permissions") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: {_TOO_LARGE}") from error
    except Exception as error:  # Each codec has exceptions of its own.
        cause = " ".join(str(error).split())
        raise InputError(
            f"{name}: damaged, cut short or not an image ({cause}); copy or export it again"
        ) from error


def read_image(path: str | Path) -> np.ndarray:
    """Decode a whole image as (H, W, 3) uint8, with any transparency laid on white."""
    with decoding(path):
        return _read_tiff(Path(path)) if is_tiff(Path(path)) else _read_with_pillow(Path(path))


def is_tiff(path: Path) -> bool:
    """Whether the file starts as a TIFF or BigTIFF does, whatever its suffix."""
    with path.open("rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_header(path: Path) -> ImageFile.ImageFile:
    """Pillow's image, not yet decoded, without its warning about sizes that are within `MAX_PIXELS`."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(path)


def as_rgb(array: ArrayLike, name: str | Path = "the image") -> np.ndarray:
    """An (H, W, 3 or 4) array as (H, W, 3) uint8. The input is never changed, and may be returned.

    Integers may use 8 to 16 bits. Floats must lie in 0..1, or be whole numbers up to 255.
    """
    pixels = np.asarray(array)
    shape = pixels.shape
    if pixels.size == 0 or pixels.ndim < 2 or pixels.dtype.kind not in "buif":
        raise InputError(f"{name}: not an image (shape {shape}, type {pixels.dtype}); {_USE_COLOUR}")
    if pixels.ndim > 3:
        raise InputError(f"{name}: a stack of shape {shape}; give one (height, width, 3) image at a time")
    if pixels.ndim == 2 or shape[2] < 3:
        raise InputError(f"{name}: greyscale, so the stains can't be told apart; {_USE_COLOUR}")
    if shape[2] > 4 and shape[0] in (3, 4):
        raise InputError(f"{name}: channels come first in shape {shape}; transpose to (height, width, 3)")
    if shape[2] > 4:
        raise InputError(f"{name}: a stack or fluorescence channels, of shape {shape}; {_USE_COLOUR}")
    colour = _to_eight_bits(pixels[..., :3], name)
    return on_white(colour, _to_eight_bits(pixels[..., 3], name)) if shape[2] == 4 else colour


def bits_in_use(peak: int) -> int:
    """The bit depth of brightfield pixels whose largest value is `peak`: cameras put 12 bits in 16."""
    return next(bits for bits in (8, 10, 12, 14, 16) if peak < 2**bits)


def on_white(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Lay (H, W, 3) uint8 colours with (H, W) uint8 opacity on white, the colour of glass."""
    if alpha.min() == 255:
        return np.ascontiguousarray(colour)
    darkness = (255 - colour).astype(np.uint16) * alpha[..., None]
    return (255 - (darkness + 127) // 255).astype(np.uint8)


def check_brightfield(rgb: np.ndarray, name: str | Path) -> None:
    """Refuse greyscale and fluorescence pictures that were saved as RGB. Blank images pass."""
    step = max(1, int(np.sqrt(rgb.shape[0] * rgb.shape[1] / 10_000)))
    red, green, blue = rgb[::step, ::step].reshape(-1, 3).T
    low, high = np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)
    mid_tones = green[(green > 20) & (green < 200)]
    if (high - low).max() <= 1 and mid_tones.size > 0.01 * green.size and mid_tones.std() > 10:
        raise InputError(f"{name}: greyscale, so the stains can't be told apart; {_USE_COLOUR}")
    # Light passes through tissue in every colour, whereas a fluorescent dye glows in one or two.
    lit = high > 50
    if 0.002 < lit.mean() < 0.6 and np.median(low[lit] / high[lit]) < 0.25:
        raise InputError(f"{name}: bright colours on black, as in fluorescence; {_USE_COLOUR}")


def tiff_levels(tiff: "tifffile.TiffFile", path: Path) -> list["tifffile.TiffPageSeries"]:
    """A TIFF's picture and its reduced copies, largest first. Refuses all but one whole colour picture."""
    found = [level for series in tiff.series for level in series.levels]
    if not found:
        raise InputError(f"{path}: the file is cut short; copy or export it again")
    first, *others = sorted(found, key=lambda level: -level.keyframe.imagewidth * level.keyframe.imagelength)
    _check_tiff(first, path)
    width, height = first.keyframe.imagewidth, first.keyframe.imagelength
    # Beside a pyramid, another picture is a photo of the label even if it has the scan's proportions.
    pyramid = next(
        (series.levels for series in tiff.series if series is first and series.is_pyramidal), found
    )
    levels = [first]
    for other in others:
        page = other.keyframe
        factor = width / page.imagewidth
        if factor > 1.2 and abs(height / factor - page.imagelength) <= 1 + height / width:
            is_alike = (other.axes, other.dtype) == (first.axes, first.dtype)
            if is_alike and any(other is level for level in pyramid):
                levels.append(other)
        elif page.imagewidth * page.imagelength > min(width * height / 2, _LARGEST_LABEL_PHOTO):
            raise InputError(f"{path}: a stack, or several scans in one file; save each as a file of its own")
    return levels


def decodes_to_rgb(page: "tifffile.TiffPage") -> bool:
    """Whether tifffile gives red, green and blue. Some writers tag those as three shades of grey."""
    from tifffile import COMPRESSION, PHOTOMETRIC

    from_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    return from_jpeg or page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK)


def has_alpha(page: "tifffile.TiffPage") -> bool:
    """Whether the fourth sample is opacity, rather than padding."""
    return any(page.extrasamples[:1])


def _check_tiff(series: "tifffile.TiffPageSeries", path: Path) -> None:
    page = series.keyframe
    # One page of interleaved colours is a picture, whatever names its writer gave the axes.
    axes = page.axes if page.axes == "YXS" and page.size == series.size else series.axes
    if "C" in axes:
        raise InputError(f"{path}: separate channels, as in fluorescence; if it is H&E, export it as RGB")
    if set(axes) - set("YXS"):
        raise InputError(f"{path}: a stack of shape {series.shape}; save each plane as an image of its own")
    if page.photometric in (0, 1) and page.samplesperpixel not in (3, 4):
        raise InputError(f"{path}: greyscale or fluorescence, with no red, green and blue; {_USE_COLOUR}")
    ends = np.add(page.dataoffsets, page.databytecounts, dtype=np.int64)
    if ends.max() > path.stat().st_size:
        raise InputError(f"{path}: the file is cut short; copy or export it again")


def _to_eight_bits(values: np.ndarray, name: str | Path) -> np.ndarray:
    if values.dtype == np.uint8:
        return np.ascontiguousarray(values)
    low, high = values.min(), values.max()
    if values.dtype.kind in "ui" and low >= 0 and high < 2**16:
        return (values >> (bits_in_use(int(high)) - 8)).astype(np.uint8, order="C")
    if values.dtype.kind == "f" and low >= 0 and high <= 1:
        return np.rint(values * 255).astype(np.uint8, order="C")
    if values.dtype.kind == "f" and low >= 0 and high <= 255 and not (values % 1).any():
        return values.astype(np.uint8, order="C")
    raise InputError(
        f"{name}: {values.dtype} values from {float(low):g} to {float(high):g} leave it unclear "
        "what white is; convert them to uint8, 0 to 255"
    )


def _check_size(width: int, height: int, path: Path) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{path}: {width} × {height} is {_TOO_LARGE}")


def _read_tiff(path: Path) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff_levels(tiff, path)[0].keyframe
        _check_size(page.imagewidth, page.imagelength, path)
        if not decodes_to_rgb(page):  # A palette, CMYK or the like.
            return _read_with_pillow(path)
        pixels = np.moveaxis(page.asarray(), page.axes.index("S"), -1)
        return as_rgb(pixels[..., : 4 if has_alpha(page) else 3], path)


def _read_with_pillow(path: Path) -> np.ndarray:
    with open_header(path) as image:
        _check_size(*image.size, path)
        if image.format in ("PNG", "WEBP", "GIF") and getattr(image, "n_frames", 1) > 1:
            raise InputError(f"{path}: a stack of frames; save each as an image of its own")
        if Image.getmodebase(image.mode) == "L" and image.mode != "P":
            raise InputError(f"{path}: greyscale, so the stains can't be told apart; {_USE_COLOUR}")
        is_wide_png = image.format == "PNG" and "16" in str(image.tile[0].args)
        if is_wide_png or (image.format == "JPEG2000" and image.mode in ("RGB", "RGBA")):
            import imagecodecs  # Pillow keeps the top byte alone, which turns 12 bits in 16 black.

            decode = imagecodecs.png_decode if is_wide_png else imagecodecs.jpeg2k_decode
            return as_rgb(decode(path.read_bytes()), path)
        mode = "RGBA" if image.has_transparency_data else "RGB"
        return as_rgb(np.array(image if image.mode == mode else image.convert(mode)), path)
