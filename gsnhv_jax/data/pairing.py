"""Finds which label file belongs to which image, from the names of files and folders."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from gsnhv_jax.data.samples import Split
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.annotations import is_other_archive
from gsnhv_jax.formats.labels import ARRAY_SUFFIXES, JPEG_SUFFIXES, RASTER_SUFFIXES, has_one_channel
from gsnhv_jax.formats.names import FILE_NAMES, GEOJSON_PARTS, SUMMARY_NAME
from gsnhv_jax.slides.files import IMAGE_SUFFIXES, SLIDE_SUFFIXES, is_picture, visible_files

# Where an image has several label files, the first of these wins: the earlier ones can carry classes.
LABEL_SUFFIXES = (".geojson", ".geojson.gz", ".zip", ".xml", *ARRAY_SUFFIXES, ".json", ".csv")

_IMAGE_WORDS = {"image", "img", "slide", "tile", "rgb"}
_LABEL_WORDS = {"label", "mask", "gt", "annotation", "truth", "inst", "instance", "seg", "segmentation"}
_LABEL_WORDS |= {"geojson", "xml", "pred", "prediction"}
_FILLER_WORDS = {"tissue", "nuclei", "ground", "binary", "map"}
_ROLE_WORDS = _IMAGE_WORDS | _LABEL_WORDS | _FILLER_WORDS | {"overlay"}
# Folders that hold a kind of file, and so are no patient's, though they don't say which side they are on.
_KIND_WORDS = {
    "scan",
    "scans",
    "raw",
    "he",
    "wsi",
    "drawn",
    "outlines",
    "points",
    "qupath",
    "export",
    "exports",
}
_SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# What `gsnhv segment` writes into a folder named after the image.
_RESULT_FILES = tuple(FILE_NAMES[kind] for kind in ("geojson", "geojson.gz", "mat", "labels"))
_RESULT_FILES += (GEOJSON_PARTS,)
_RESULT_PICTURES = (FILE_NAMES["labels"], FILE_NAMES["overlay"])
_MASK_SUFFIXES = (*RASTER_SUFFIXES, *JPEG_SUFFIXES)


@dataclass(frozen=True)
class NamedFile:
    """A file and what its place says about it.

    Attributes:
        stem: its name without the suffixes of images and labels.
        place: the stem, after all the folders between the root and the file.
        folders: those between the root and the file, less words such as `images`, `masks` and `train`.
    """

    path: Path
    stem: str
    place: str
    folders: tuple[str, ...]
    split: Split | None
    is_labels: bool


def pair_images(root: Path) -> tuple[list[tuple[NamedFile, NamedFile]], list[Path]]:
    """Return the (image, labels) pairs under `root`, and the files left without a partner."""
    files = _named_files(root)
    images, labels = ([file for file in files if file.is_labels == side] for side in (False, True))
    # A table may hold anything, such as measurements, so it labels only an image that has nothing else.
    tables = [file for file in labels if _is_table(file)]
    pairs, unpaired = _pair(images, [file for file in labels if not _is_table(file)])
    left = set(unpaired)
    pointed = _match([file for file in images if file.path in left], tables)
    taken = {file.path for pair in pointed for file in pair}
    unpaired += [file.path for file in tables] if pointed else []
    return sorted(pairs + pointed, key=lambda pair: pair[0].path), [
        path for path in unpaired if path not in taken
    ]


def pair_stacks(root: Path) -> tuple[list[tuple[NamedFile, NamedFile]], list[Path]]:
    """Return the pairs of PanNuke's `images.npy` and `masks.npy`, and those left without a partner."""
    files = _named_files(root, lambda path: path.name in ("images.npy", "masks.npy"))
    return _pair(*([file for file in files if file.stem == stem] for stem in ("images", "masks")))


def pair_label_folders(truth: Path, predicted: Path) -> tuple[list[tuple[NamedFile, NamedFile]], list[Path]]:
    """Return the (true, predicted) pairs of label files, and the files left without a partner."""
    sides = []
    for root in (truth, predicted):
        files = _named_files(root)
        labels = [file for file in files if file.is_labels and not _is_table(file)]
        # Colour-coded labels look like images, and are what a folder with nothing else must hold.
        lossless = [file for file in files if file.path.suffix.lower() in RASTER_SUFFIXES]
        sides.append(
            labels or lossless or [file for file in files if file.path.suffix.lower() in JPEG_SUFFIXES]
        )
    return _pair(*sides)


def unique_names(files: Sequence[NamedFile]) -> list[str]:
    """Each file's stem, with its folders in front where stems repeat."""
    uses = Counter(file.stem for file in files)
    return [file.place if uses[file.stem] > 1 else file.stem for file in files]


def patients(files: Sequence[NamedFile]) -> list[str | None]:
    """For each file, the first folder in which those of its split differ, else its TCGA case, else None."""
    by_split = defaultdict(list)
    for file in files:
        by_split[file.split].append(file.folders)
    shared = {
        split: sum(1 for _ in takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False)))
        for split, folders in by_split.items()
    }
    cases = (re.match(r"TCGA-\w\w-\w{4}", file.stem) for file in files)
    return [
        next(iter(file.folders[shared[file.split] :]), case[0] if case else None)
        for file, case in zip(files, cases, strict=True)
    ]


def _named_files(root: Path, wanted: Callable[[Path], bool] = lambda _: True) -> list[NamedFile]:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give the folder that holds the files.")
    paths = [path for path in visible_files(root) if not is_other_archive(path)]
    # A folder of results has a summary, or at least no picture of its own for the labels to belong to.
    pictured = {path.parent for path in paths if is_picture(path) and path.name not in _RESULT_PICTURES}
    results = {path.parent for path in paths if path.name in _RESULT_FILES} - pictured
    results |= {path.parent for path in paths if path.name == SUMMARY_NAME and path.parent != root}
    found = []
    for path in filter(wanted, paths):
        if path.parent not in results or _stem(path.name) == path.parent.name:
            stem, place = _stem(path.name), path.parent
        elif path.name == next((name for name in _RESULT_FILES if path.with_name(name).exists()), None):
            stem, place = path.parent.resolve().name, root if path.parent == root else path.parent.parent
        else:
            continue
        if path.name not in (stem, "metrics.json", SUMMARY_NAME) and (
            file := _describe(path, stem, place.relative_to(root).parts)
        ):
            found.append(file)
    return found


def _describe(path: Path, stem: str, folders: Sequence[str]) -> NamedFile | None:
    """Read the folders' names. Returns None for the painted copies that HoVer-Net's sets keep in Overlay/."""
    kept: list[str] = []
    split: Split | None = None
    in_labels = None
    for folder in folders:
        words = _words(folder)
        numbers = [word for word in words if word.isdigit()]
        roles = set(words) - set(numbers) - _FILLER_WORDS - set(_SPLIT_WORDS)
        named_split = next((_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS), None)
        split = split or named_split
        if words == ["overlay"]:
            return None
        if roles and roles <= _IMAGE_WORDS | _LABEL_WORDS:
            in_labels = bool(roles & _LABEL_WORDS)
            kept += numbers  # TNBC has Slide_01 and GT_01.
        elif roles or numbers or not named_split:  # Kumar's test_same and test_diff stay apart.
            kept.append(folder)
    suffix = path.suffix.lower()
    if suffix in _MASK_SUFFIXES:
        named_as_labels = in_labels or not _LABEL_WORDS.isdisjoint(_words(stem)[-1:])
        is_labels = named_as_labels or (
            in_labels is None and suffix in RASTER_SUFFIXES and has_one_channel(path)
        )
    else:
        is_labels = not is_picture(path)
    return NamedFile(path, stem, "/".join((*folders, stem)), tuple(kept), split, is_labels)


def _is_table(file: NamedFile) -> bool:
    return file.path.suffix.lower() == ".csv"


def _stem(name: str) -> str:
    for suffix in (*LABEL_SUFFIXES, *IMAGE_SUFFIXES, *SLIDE_SUFFIXES, ".ome"):
        if name.lower().endswith(suffix):
            return _stem(name[: -len(suffix)])
    return name


def _words(name: str) -> list[str]:
    """Lower-case singular words and numbers: `TissueImages_01` gives tissue, image, 01."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).casefold()
    words = re.findall(r"\d+|[^\W\d_]+", spaced)
    return [word[:-1] if word.endswith("s") and word[:-1] in _ROLE_WORDS else word for word in words]


def _bare_stem(file: NamedFile) -> tuple[str, ...]:
    stem = file.stem.removesuffix("_cp_masks")  # Cellpose's name for its label image.
    return tuple(word for word in _words(stem) if word not in _ROLE_WORDS)


def _pair(
    first: list[NamedFile], second: list[NamedFile]
) -> tuple[list[tuple[NamedFile, NamedFile]], list[Path]]:
    """The pairs and the other files. Our own results count only if nothing else pairs: they are no truth."""
    # Cellpose keeps a pickle beside the label image of the same nuclei.
    files = first + second
    pickles = {
        f"{file.place.removesuffix('_cp_masks')}_seg" for file in files if file.stem.endswith("_cp_masks")
    }
    first, second = ([file for file in side if file.place not in pickles] for side in (first, second))
    others = ([file for file in side if file.path.name not in _RESULT_FILES] for side in (first, second))
    pairs = _match(*others) or _match(first, second)
    paired = {file.path for pair in pairs for file in pair}
    return pairs, [file.path for file in files if file.path not in paired]


def _match(first: list[NamedFile], second: list[NamedFile]) -> list[tuple[NamedFile, NamedFile]]:
    """Pair by place and stem; then allowing `a` with `a_mask`; then both again across other folders.

    Files of different patients or splits never pair.
    """
    pairs: list[tuple[NamedFile, NamedFile]] = []
    cases = _cases(first, second) | _cases(second, first)

    def agree(one: NamedFile, other: NamedFile) -> bool:
        same_split = len({one.split, other.split} - {None}) < 2
        return same_split and (cases[one] <= cases[other] or cases[other] <= cases[one])

    def match(key: Callable[[NamedFile], Hashable]) -> None:
        taken = [{_identity(pair[side]) for pair in pairs} for side in (0, 1)]
        candidates: dict[Hashable, tuple[list[NamedFile], list[NamedFile]]] = defaultdict(lambda: ([], []))
        for side, files in enumerate((first, second)):
            for file in files:
                if _identity(file) not in taken[side]:
                    candidates[key(file)][side].append(file)
        for left, right in candidates.values():
            if len({_identity(file) for file in left}) == len({_identity(file) for file in right}) == 1:
                pair = min(left, key=_preference), min(right, key=_preference)
                if agree(*pair):
                    pairs.append(pair)

    match(_identity)
    match(lambda file: (file.split, file.folders, _bare_stem(file)))
    # A folder whose files found partners nearby is a patient's: what is left in it has no partner elsewhere.
    nearby = {file.path.parent for pair in pairs for file in pair}
    first, second = ([file for file in side if file.path.parent not in nearby] for side in (first, second))
    match(lambda file: (file.split, cases[file], _bare_stem(file)))
    match(lambda file: (file.folders[-1:], file.stem))
    match(lambda file: file.stem)
    match(_bare_stem)
    return sorted(pairs, key=lambda pair: pair[0].path)


def _cases(files: list[NamedFile], others: list[NamedFile]) -> dict[NamedFile, frozenset[tuple[str, ...]]]:
    """The words of each file's folders that could name its patient.

    A word above all of `files` and none of `others` names their role instead, as in `scans` and `drawn`,
    unless it is a number or a letter. Above a lone file it may as well be a patient's name.
    """

    def words(folder: str) -> list[str]:
        return _words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder))

    above = [{word for folder in file.folders for word in words(folder)} for file in files]
    elsewhere = {word for file in others for folder in file.folders for word in words(folder)}
    shared = set.intersection(*above) - elsewhere if files else set()
    if min(len(files), len(others)) < 2:
        shared &= _KIND_WORDS
    roles = (
        {word for word in shared if len(word) > 1 and not word.isdigit()} | _ROLE_WORDS | set(_SPLIT_WORDS)
    )
    return {
        file: frozenset(tuple(word for word in words(folder) if word not in roles) for folder in file.folders)
        - {()}
        for file in files
    }


def _identity(file: NamedFile) -> Hashable:
    """Equal for files that are the same thing in several formats."""
    return file.split, file.folders, file.stem


def _preference(file: NamedFile) -> int:
    """Labels in the order of `LABEL_SUFFIXES`, and lossless images before others."""
    name = file.path.name.lower()
    ranks = (rank for rank, suffix in enumerate(LABEL_SUFFIXES) if name.endswith(suffix))
    return next(ranks, len(LABEL_SUFFIXES))
