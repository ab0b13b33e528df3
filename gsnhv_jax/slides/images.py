"""Plain images and arrays, however they were saved, as 8-bit RGB."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageFile, UnidentifiedImageError

from gsnhv_jax.errors import InputError
from gsnhv_jax.slides.depth import eight_bit_converter
from gsnhv_jax.slides.files import content_kind

MAX_PIXELS = 150_000_000  # For images that must be decoded whole. Slides and tiled TIFFs have no limit.

USE_COLOUR = "use a colour (RGB) image of H&E tissue"
CONVERT = "convert it to OME-TIFF, as QuPath and bfconvert can"
_TOO_LARGE = (
    f"over the limit of {MAX_PIXELS // 10**6} megapixels for an image that must be read whole; "
    "save it as a tiled TIFF, which has no limit"
)
# How decoders say that a sound file uses a feature which they lack. A bad JPEG marker is corruption.
_LACKING = re.compile(
    r"not (yet )?(supported|implemented)|unsupported (?!marker)|requires|not a known|subblock dimension", re.I
)
_UNNAMED_CHANNEL = re.compile(r"(c|ch|channel|band)?[\W\d_]*|.*bright.*|.*rgb.*")


class DamagedError(InputError):
    """Bytes of a known format that do not decode."""


@contextmanager
def decoding(name: str | Path) -> Iterator[None]:
    """Turn whatever a decoder raises into one line, which says "damaged" only if the file is."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: {_TOO_LARGE}") from error
    except Exception as error:  # Each codec has exceptions of its own.
        cause = " ".join(str(error).split())
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"{name}: {error.strerror}; check the path and its permissions") from error
        if isinstance(error, UnidentifiedImageError) and content_kind(Path(name)) is None:
            raise InputError(
                f"{name}: not an image of a kind that gsnhv reads; save it as PNG or TIFF"
            ) from error
        if isinstance(error, NotImplementedError) or _LACKING.search(cause):
            raise InputError(f"{name}: stored in a way that gsnhv can't read ({cause}); {CONVERT}") from error
        raise DamagedError(f"{name}: damaged or cut short ({cause}); copy or export it again") from error


def read_image(path: str | Path) -> np.ndarray:
    """Decode a whole image as (H, W, 3) uint8, with any transparency laid on white."""
    path = Path(path)
    with decoding(path):
        if content_kind(path) != "tiff":
            return read_with_pillow(path)

        from gsnhv_jax.slides.tiff_scenes import opened_scene

        with opened_scene(path, None) as scene:
            return scene.read_whole()


def open_header(path: Path) -> ImageFile.ImageFile:
    """Pillow's image, not yet decoded, without its warning about sizes that are within `MAX_PIXELS`."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(path)


def as_rgb(array: ArrayLike, name: str | Path = "the image", bits: int | None = None) -> np.ndarray:
    """An (H, W, 3 or 4) array as (H, W, 3) uint8. The input is never changed, and may be returned.

    Whole numbers may use 8 to 16 bits, of which a file may state `bits`. Fractions must lie in 0..1.
    """
    pixels = np.asarray(array)
    shape = pixels.shape
    if pixels.size == 0 or pixels.ndim < 2 or pixels.dtype.kind not in "buif":
        raise InputError(f"{name}: not an image (shape {shape}, type {pixels.dtype}); {USE_COLOUR}")
    if pixels.ndim > 3:
        raise InputError(f"{name}: a stack of shape {shape}; give one (height, width, 3) image at a time")
    if pixels.ndim == 2 or shape[2] < 3:
        raise InputError(f"{name}: greyscale, so the stains can't be told apart; {USE_COLOUR}")
    if shape[2] > 4 and shape[0] in (3, 4):
        raise InputError(f"{name}: channels come first in shape {shape}; transpose to (height, width, 3)")
    if shape[2] > 4:
        raise InputError(f"{name}: a stack or fluorescence channels, of shape {shape}; {USE_COLOUR}")
    return to_rgb(pixels, eight_bit_converter([pixels[..., :3]], pixels.dtype, name, bits))


def to_rgb(pixels: np.ndarray, convert: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """(H, W, 3) uint8 from (H, W, 3 or 4) values, whose colours `convert` brings to 8 bits."""
    colour = convert(pixels[..., :3])
    if pixels.shape[2] == 3:
        return colour
    alpha = pixels[..., 3]
    if alpha.dtype != np.uint8:
        opaque = 1 if alpha.max() <= 1 else max(2 ** int(alpha.max()).bit_length() - 1, 255)
        alpha = np.rint(alpha * (255 / opaque)).astype(np.uint8)
    return on_white(colour, alpha)


def colour_channels(names: Sequence[str], shown_as: Sequence[str], name: str | Path) -> list[int]:
    """Which of a file's separate channels are red, green and blue.

    Args:
        names: Of each channel, empty where it has none.
        shown_as: Each one's colour on screen, as RRGGBB, if the file says.
        name: What messages call the file.
    """
    lowered = [channel.lower() for channel in names]
    named = [
        [
            index
            for index, channel in enumerate(lowered)
            if {colour, colour[0]} & {*re.findall("[a-z]+", channel)}
        ]
        for colour in ("red", "green", "blue")
    ]
    if all(len(found) == 1 for found in named) and len({found[0] for found in named}) == 3:
        return [found[0] for found in named]
    if len(names) != 3 or not all(_UNNAMED_CHANNEL.fullmatch(channel) for channel in lowered):
        listed = f" ({', '.join(names[:6])})" if any(names) else ""
        raise InputError(
            f"{name}: {len(names)} channels{listed} that are not red, green and blue, as in fluorescence; "
            "if it is H&E, export it as RGB"
        )
    shown, primaries = [colour.upper() for colour in shown_as], ["FF0000", "00FF00", "0000FF"]
    return [shown.index(colour) for colour in primaries] if {*shown} == {*primaries} else [0, 1, 2]


def on_white(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Lay (H, W, 3) uint8 colours with (H, W) uint8 opacity on white, the colour of glass."""
    if alpha.min() == 255:
        return np.ascontiguousarray(colour)
    darkness = (255 - colour).astype(np.uint16) * alpha[..., None]
    return (255 - (darkness + 127) // 255).astype(np.uint8)


def check_size(width: int, height: int, path: str | Path) -> None:
    """Refuse an image that is too large to decode whole."""
    if width * height > MAX_PIXELS:
        raise InputError(f"{path}: {width} × {height} is {_TOO_LARGE}")


def read_with_pillow(path: Path, page: int = 0) -> np.ndarray:
    """(H, W, 3) uint8 of any format but TIFF, and of a TIFF's `page` that has a palette, CMYK or the like."""
    with open_header(path) as image:
        if page:
            image.seek(page)
        check_size(*image.size, path)
        if image.format in ("PNG", "WEBP", "GIF") and getattr(image, "n_frames", 1) > 1:
            raise InputError(f"{path}: a stack of frames; save each as an image of its own")
        if Image.getmodebase(image.mode) == "L" and image.mode != "P":
            raise InputError(f"{path}: greyscale, so the stains can't be told apart; {USE_COLOUR}")
        is_wide_png = image.format == "PNG" and "16" in str(image.tile[0].args)
        if is_wide_png or (image.format == "JPEG2000" and image.mode in ("RGB", "RGBA")):
            import imagecodecs  # Pillow keeps the top byte alone, which turns 12 bits in 16 black.

            decode = imagecodecs.png_decode if is_wide_png else imagecodecs.jpeg2k_decode
            return as_rgb(decode(path.read_bytes()), path)
        mode = "RGBA" if image.has_transparency_data else "RGB"
        return as_rgb(np.array(image if image.mode == mode else image.convert(mode)), path)
