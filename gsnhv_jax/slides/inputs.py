"""From the files and folders that a user names to a list of slides, each with a name of its own."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gsnhv_jax.errors import InputError
from gsnhv_jax.slides.images import visible_files
from gsnhv_jax.slides.open import is_picture


@dataclass(frozen=True)
class Source:
    """One image or slide.

    Attributes:
        path: The file to open.
        files: Every file that holds part of it.
        name: Its results' folder: the stem, lengthened only where two inputs would collide.
    """

    path: Path
    files: tuple[Path, ...]
    name: str

    @property
    def label(self) -> str:
        """What reports call it: the file's name, unless another input has the same stem."""
        return self.path.name if self.name == self.path.stem else self.name


def find_sources(inputs: Sequence[Path], is_result: Callable[[Path], bool] = lambda _: False) -> list[Source]:
    """Each slide among `inputs` once, in order. Folders are searched in depth, but for `is_result` files.

    A path that does not exist is kept, so that it fails in its turn and the others go on.
    """
    paths = []
    for given in inputs:
        found = [given]
        if given.is_dir():
            found = [path for path in visible_files(given) if is_picture(path) and not is_result(path)]
        if not found:
            raise InputError(f"{given}: no images or slides in this folder; check the path")
        paths += found

    series_in = cache(_dicom_series)
    slides = {path: _files_of(path, series_in) for path in paths}
    companions = {_place(file) for path, files in slides.items() for file in files if file != path}
    unique: dict[Path, Path] = {}
    for path, files in slides.items():
        if path.suffix.lower() == ".dcm":
            unique.setdefault(_place(files[0]), files[0])  # Whichever file of the series was named.
        elif _place(path) not in companions:
            unique.setdefault(_place(path), path)
    chosen = list(unique.values())
    sources = []
    for path, name in zip(chosen, _distinct_names(chosen), strict=True):
        # With --out beside an MRXS file, its results go into the very folder that holds its pixels.
        files = tuple(file for file in _files_of(path, series_in) if file == path or not is_result(file))
        sources.append(Source(path, files, name))
    return sources


def _place(path: Path) -> Path:
    """The same however the folder was spelled. Links keep their own names, which users choose on purpose."""
    return path.parent.resolve() / path.name


def _files_of(path: Path, series_in: Callable[[Path], dict[Path, tuple[Path, ...]]]) -> tuple[Path, ...]:
    if not path.is_file():
        return (path,)
    match path.suffix.lower():
        case ".mrxs":
            return (path, *visible_files(path.with_suffix("")))
        case ".vms" | ".vmu":  # An index of `key=file name` lines.
            listed = (line.partition("=")[2] for line in path.read_text("latin-1").splitlines())
            return (path, *(path.parent / name for name in listed if (path.parent / name).is_file()))
        case ".dcm":
            return series_in(path.parent).get(path, (path,))
    return (path,)


def _dicom_series(folder: Path) -> dict[Path, tuple[Path, ...]]:
    """For each readable DICOM file of `folder`, all the files of its series."""
    import pydicom

    series: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("[!.]*.[dD][cC][mM]")):
        try:
            header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"])
            series.setdefault(header.SeriesInstanceUID, []).append(path)
        except Exception:  # It stays a slide of its own, and is named when it fails to open.
            continue
    return {path: tuple(files) for files in series.values() for path in files}


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    """Stems; where they collide, with the suffix, then with more and more of the folders in front."""
    choices = [_ever_longer_names(path) for path in paths]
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


def _ever_longer_names(path: Path) -> Iterator[str]:
    name = path.stem.strip(". ") or "image"
    yield name
    name = f"{name}_{path.suffix[1:]}"
    yield name
    for folder in path.absolute().parents[:-1]:
        name = f"{folder.name.strip('.')}_{name}"
        yield name
