"""Finding an input's regions in a folder of them."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from gsnhv_jax.errors import InputError
from gsnhv_jax.slides.files import IMAGE_SUFFIXES, stem_of
from gsnhv_jax.slides.inputs import Source


def find_region_file(roi: Path | None, source: Source) -> Path | None:
    """`roi` itself, or the file in that folder which is named after `source`: annotations, else a mask."""
    if roi is None or not roi.is_dir():
        return roi
    stems = _stems(source)
    masks = [f"{stem}{word}" for word in ("_mask", "-mask", "") for stem in stems]
    names = [f"{mask}{suffix}" for mask in masks for suffix in sorted(IMAGE_SUFFIXES)]
    if path := _first_present(roi, _listing(roi), _annotation_names(source) + names, source):
        return path
    raise InputError(f"{source.path}: {roi} has no {source.name}.geojson; export its regions there")


def annotations_beside(sources: Sequence[Source]) -> dict[Source, Path]:
    """The annotation file that lies beside each source and is named after it, where there is one."""
    listing = cache(_listing)
    found = (_first_present(s.path.parent, listing(s.path.parent), _annotation_names(s), s) for s in sources)
    return {source: path for source, path in zip(sources, found, strict=True) if path}


def _annotation_names(source: Source) -> list[str]:
    from gsnhv_jax.formats.annotations import ANNOTATION_SUFFIXES

    return [f"{stem}{suffix}" for stem in _stems(source) for suffix in ANNOTATION_SUFFIXES]


def _listing(folder: Path) -> dict[str, Path]:
    return {_key(path.name): path for path in sorted(folder.iterdir())}


def _first_present(folder: Path, present: dict[str, Path], names: list[str], source: Source) -> Path | None:
    for name in names:
        path = folder / name if (folder / name).is_file() else present.get(_key(name))
        if path and path.is_file() and path.resolve() != source.path.resolve():
            return path
    return None


def _stems(source: Source) -> list[str]:
    """Only those that no other input or scene answers to."""
    path = source.path
    if source.scene_name:  # As QuPath calls the images of one file, or as we do.
        return [source.name, *(f"{file} - {source.scene_name}" for file in (path.name, stem_of(path)))]
    if source.name in (stem_of(path), path.stem):
        return [stem_of(path), path.stem, path.name]
    has_own_file_name = source.name == f"{stem_of(path)}{path.name[len(stem_of(path)) :].replace('.', '_')}"
    former = [source.former_name] if source.former_name not in (None, stem_of(path)) else []
    return [source.name, *([path.name] if has_own_file_name else []), *map(str, former)]


def _key(name: str) -> str:
    """Windows and macOS ignore case, and macOS encodes accents in its own way."""
    return unicodedata.normalize("NFC", name).casefold()
