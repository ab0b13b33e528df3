"""From the files and folders that a user names to a list of slides, each with a name of its own."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gsnhv_jax.errors import InputError
from gsnhv_jax.slides.files import content_kind, is_picture, is_zarr, stem_of, visible_files
from gsnhv_jax.slides.open import scenes_of


@dataclass(frozen=True)
class Source:
    """One image or slide, or one scene of a file that has several.

    Attributes:
        path: The file to open, or the folder of an OME-Zarr.
        files: Every file that holds part of it.
        name: Its results' folder: the stem, lengthened only where two inputs would collide.
        scene: Which of the file's scenes, from 0.
        scene_name: What the file calls that scene, or else "scene 2". Empty for a file's only scene.
        former_name: The folder where release 0.1.0 put its results. That took a file's largest scene alone.
    """

    path: Path
    files: tuple[Path, ...]
    name: str
    scene: int = 0
    scene_name: str = ""
    former_name: str | None = None

    @property
    def label(self) -> str:
        """What reports call it: the file's name, unless it is one of several scenes or its stem is shared."""
        return self.path.name if self.name in (stem_of(self.path), self.path.stem) else self.name


class _Naming(NamedTuple):
    path: Path
    stem: str
    ending: str = ""


def find_sources(inputs: Sequence[Path], is_result: Callable[[Path], bool] = lambda _: False) -> list[Source]:
    """Each slide among `inputs` once, in order. Folders are searched in depth, but for `is_result` files.

    A picture is known by its suffix or by its first bytes. A path that does not exist and a folder that can't
    be listed are kept, so that they fail in their turn and the others go on.
    """
    paths = []
    for given in inputs:
        found = [given]
        if given.is_dir():
            unreadable: list[Path] = []
            found = [path for path in visible_files(given, unreadable.append) if _is_input(path)]
            found = [path for path in (*found, *unreadable) if not is_result(path)]
        if not found:
            raise InputError(f"{given}: no images or slides in this folder; check the path")
        paths += found

    series_in = cache(_dicom_series)
    slides = {path: _files_of(path, series_in) for path in paths}
    companions = {_place(file) for path, files in slides.items() for file in files if file != path}
    unique: dict[Path, Path] = {}
    for path, files in slides.items():
        if _is_dicom(path):
            unique.setdefault(_place(files[0]), files[0])  # Whichever file of the series was named.
        elif _place(path) not in companions:
            unique.setdefault(_place(path), path)
    # With its results beside an MRXS file, they go into the very folder that holds its pixels.
    return _sources(
        {
            path: tuple(
                file
                for file in slides.get(path) or _files_of(path, series_in)
                if file == path or not is_result(file)
            )
            for path in unique.values()
        }
    )


def _sources(slides: dict[Path, tuple[Path, ...]]) -> list[Source]:
    scenes = {path: scenes_of(path) for path in slides}
    namings = [
        _Naming(path, stem_of(path), f"_scene{index + 1}" if len(found) > 1 else "")
        for path, found in scenes.items()
        for index in range(len(found))
    ]
    names = iter(_distinct_names(namings))
    former_names = _distinct_names([_Naming(path, path.stem) for path in slides])
    sources = []
    for (path, found), former_name in zip(scenes.items(), former_names, strict=True):
        largest = max(range(len(found)), key=lambda index: found[index].pixels)
        for index, scene in enumerate(found):
            scene_name = (scene.name or f"scene {index + 1}") if len(found) > 1 else ""
            former = former_name if index == largest else None
            sources.append(Source(path, slides[path], next(names), index, scene_name, former))
    return sources


def _is_input(path: Path) -> bool:
    try:
        return (
            is_picture(path) or is_zarr(path) or (content_kind(path) is not None and path.name != "DICOMDIR")
        )
    except OSError:  # Nothing about it suggests a picture.
        return False


def _is_dicom(path: Path) -> bool:
    try:
        return path.suffix.lower() == ".dcm" or (not is_picture(path) and content_kind(path) == "dicom")
    except OSError:
        return False


def _place(path: Path) -> Path:
    """The same however the folder was spelled. Links keep their own names, which users choose on purpose."""
    return path.parent.resolve() / path.name


def _files_of(path: Path, series_in: Callable[[Path], dict[Path, tuple[Path, ...]]]) -> tuple[Path, ...]:
    if is_zarr(path):
        return tuple(sorted(file for file in path.rglob("*") if file.is_file()))
    if not os.access(path, os.R_OK) or not path.is_file():
        return (path,)
    if _is_dicom(path):
        return series_in(path.parent).get(path, (path,))
    match path.suffix.lower():
        case ".mrxs":
            return (path, *visible_files(path.with_suffix(""), lambda _: None))
        case ".vsi":
            return (path, *visible_files(path.with_name(f"_{path.stem}_"), lambda _: None))
        case ".vms" | ".vmu":  # An index of `key=file name` lines.
            listed = (line.partition("=")[2] for line in path.read_text("latin-1").splitlines())
            return (path, *(path.parent / name for name in listed if (path.parent / name).is_file()))
    return (path,)


def _dicom_series(folder: Path) -> dict[Path, tuple[Path, ...]]:
    """For each readable DICOM file of `folder`, all the files of its series."""
    import pydicom

    series: dict[str, list[Path]] = {}
    for path in sorted(filter(_is_dicom, folder.glob("[!.]*"))):
        try:
            header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"])
            series.setdefault(header.SeriesInstanceUID, []).append(path)
        except Exception:  # It stays a slide of its own, and is named when it fails to open.
            continue
    return {path: tuple(files) for files in series.values() for path in files}


def _distinct_names(namings: Sequence[_Naming]) -> list[str]:
    """Stems; where they collide, with the suffix, then with more and more of the folders in front."""
    choices = [_ever_longer_names(*naming) for naming in namings]
    names = [next(longer) for longer in choices]
    while True:
        # Windows and macOS take names that differ in case or in the encoding of accents for one.
        keys = [unicodedata.normalize("NFC", name).casefold() for name in names]
        uses = Counter(keys)
        if len(uses) == len(names):
            return names
        for index, key in enumerate(keys):
            if uses[key] > 1:
                names[index] = next(choices[index], None) or f"{names[index]}_{index + 1}"


def _ever_longer_names(path: Path, stem: str, ending: str) -> Iterator[str]:
    name = stem.strip(". ") or "image"
    yield name + ending
    if suffix := path.name[len(stem) + 1 :]:
        name = f"{name}_{suffix.replace('.', '_')}"
    yield name + ending
    for folder in path.absolute().parents[:-1]:
        name = f"{folder.name.strip('.')}_{name}"
        yield name + ending
