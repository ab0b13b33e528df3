"""Opening any image or slide file with the reader that suits it."""

from pathlib import Path

from gsnhv_jax.errors import InputError
from gsnhv_jax.slides.base import ArraySlide, Slide, check_mpp, square_mpp
from gsnhv_jax.slides.images import IMAGE_SUFFIXES, decoding, is_tiff, open_header, read_image

SLIDE_SUFFIXES = frozenset(
    {".avs", ".bif", ".btf", ".czi", ".dcm", ".mrxs", ".ndpi", ".qptiff", ".scn", ".svs", ".svslide", ".tf8"}
    | {".vms", ".vmu"}
    | {".isyntax", ".kfb", ".vsi"}  # Unreadable, but listed so that a folder's are named and not passed over.
)
_UM_PER_INCH = 25_400


def open_slide(path: str | Path, mpp: float | None = None) -> Slide:
    """Open a slide, or decode a plain image into an `ArraySlide`. `mpp` overrides the file's scale."""
    path, name = Path(path), str(path)
    if mpp is not None:
        check_mpp(mpp, name)
    with decoding(path):
        if not is_tiff(path) and path.suffix.lower() not in SLIDE_SUFFIXES:
            return _open_image(path, mpp, _dpi_as_mpp(path))

        from gsnhv_jax.slides.scanner import ScannerSlide, is_from_scanner

        if is_from_scanner(path):
            return ScannerSlide(path, mpp)
        if not is_tiff(path):
            raise InputError(
                f"{path}: damaged, missing its other files, or of a kind that OpenSlide can't read; "
                "copy it again or convert it to OME-TIFF"
            )

        from gsnhv_jax.slides.tiff import TiffSlide, inspect_tiff

        streamed, stated_mpp = inspect_tiff(path)
        return TiffSlide(path, mpp, stated_mpp) if streamed else _open_image(path, mpp, stated_mpp)


def is_picture(path: Path) -> bool:
    """Whether the suffix, in any case, is that of an image or a slide."""
    return path.suffix.lower() in IMAGE_SUFFIXES | SLIDE_SUFFIXES


def _open_image(path: Path, mpp: float | None, stated_mpp: float | None) -> ArraySlide:
    return ArraySlide(read_image(path), mpp, str(path), stated_mpp)


def _dpi_as_mpp(path: Path) -> float | None:
    with open_header(path) as image:
        across, down = (float(dpi) for dpi in image.info.get("dpi", (0, 0)))
    return square_mpp(_UM_PER_INCH / across, _UM_PER_INCH / down, str(path)) if across and down else None
