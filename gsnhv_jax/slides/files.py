"""Which files are pictures, by suffix and by content, and what they are called."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from gsnhv_jax.errors import InputError

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".png", ".tga", ".tif", ".tiff", ".webp"}
)
UNREADABLE = {
    ".vsi": "an Olympus VSI slide, of which this file is only the preview",
    ".isyntax": "a Philips iSyntax slide",
    ".i2syntax": "a Philips iSyntax slide",
    ".kfb": "a KFBIO slide",
    ".sdpc": "an SDPC slide",
    **dict.fromkeys((".mds", ".mdsx"), "a Motic slide"),
    ".tmap": "a UNIC slide",
    ".dzi": "the index of a Deep Zoom pyramid",
    ".nd2": "a Nikon ND2 file",
    ".lif": "a Leica LIF file",
    ".zvi": "a Zeiss ZVI file",
    ".ims": "an Imaris file",
    **dict.fromkeys((".oib", ".oif", ".oir"), "an Olympus FluoView file"),
    **dict.fromkeys((".heic", ".heif"), "a HEIF photo"),
    **dict.fromkeys((".arw", ".cr2", ".cr3", ".dng", ".nef"), "a camera's raw file"),
    ".jxl": "a JPEG XL image",
    ".jxr": "a JPEG XR image",
}
"""What such files are. They are listed so that a folder's are named, and not passed over."""

SLIDE_SUFFIXES = frozenset(
    {".avs", ".bif", ".btf", ".czi", ".dcm", ".mrxs", ".ndpi", ".qptiff", ".scn", ".svs", ".svslide", ".tf8"}
    | {".vms", ".vmu", ".zarr", *UNREADABLE}
)

ContentKind = Literal["tiff", "dicom", "image"]
_SIGNATURES: dict[ContentKind, bytes] = {
    "dicom": rb".{128}DICM",  # First, since its preamble can be a TIFF's header.
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0{4}|....jP  |\xffO\xffQ|....ftypavif"
    rb"|P[36]\s+[#\d]|8BPS",
}
_PHOTO = re.compile(r"(^|[\W_])(label|macro|overview|preview|thumbnail)([ _]?(image|photo))?\W*$", re.I)


def content_kind(path: Path) -> ContentKind | None:
    """What the file starts as, whatever its suffix. None if that is no picture, or it is no file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(132)
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, start, re.S)), None)


def is_picture(path: Path) -> bool:
    """Whether the suffix, in any case, is that of an image or a slide."""
    return path.suffix.lower() in IMAGE_SUFFIXES | SLIDE_SUFFIXES


def is_zarr(path: Path) -> bool:
    """Whether it is the folder of a Zarr store, of either version."""
    return any(os.path.isfile(path / name) for name in ("zarr.json", ".zgroup", ".zarray"))  # noqa: PTH113


def is_photo_name(name: str) -> bool:
    """Whether scanners and converters call a photo of the slide or of its label so."""
    return bool(_PHOTO.search(name))


def stem_of(path: Path) -> str:
    """The name without its suffix. `.ome.tif` is one suffix, and the digits that end a DICOM UID are none."""
    stem = path.name if path.suffix[1:].isdigit() else path.stem
    return stem[:-4] if stem.lower().endswith(".ome") else stem


def visible_files(folder: Path, on_unreadable: Callable[[Path], None] | None = None) -> list[Path]:
    """Every file under `folder`, through links too, sorted, but for what is hidden or in `__MACOSX`.

    A Zarr store counts as one file. A folder that can't be listed is an error, or is told to `on_unreadable`.
    """

    def report(error: OSError) -> None:
        if on_unreadable is None:
            raise InputError(f"{error.filename}: {error.strerror}; check the path and its permissions")
        on_unreadable(Path(error.filename))

    files: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True, onerror=report):
        here = Path(parent)
        if is_zarr(here):
            files.append(here)
            folders.clear()
            continue
        above = {path.resolve() for path in (here, *here.parents)} if folders else set()
        folders[:] = [
            name
            for name in folders
            if name[0] != "."
            and name not in ("__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information")
            and (here / name).resolve() not in above
        ]
        files += [here / name for name in names if name[0] != "."]
    return sorted(files)
