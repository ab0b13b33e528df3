"""Folders of frames with labelled mitoses: MITOS 2012, MITOS-ATYPIA-14, MIDOG, QuPath points and crops."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from gsnhv_jax.data.mitosis_crops import CROP_TABLE, read_crop_table
from gsnhv_jax.data.mitosis_points import read_midog, read_mitos_pixels, read_mitos_points, split_by_class
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.annotations import read_annotations, read_points
from gsnhv_jax.formats.points import read_point_table
from gsnhv_jax.slides.base import Fallback
from gsnhv_jax.slides.files import is_picture, visible_files
from gsnhv_jax.slides.images import decoding, open_header
from gsnhv_jax.slides.open import any_lacks_scale

# Scanner letter, case, frame. Both scanners saw the same slides, so A03 and H03 are one case.
_MITOS_NAME = re.compile(r"([AH])(\d\d)_\d\d([A-D][a-d])?")
# Each scanner's frame width in pixels and µm per pixel, by whether the set is that of 2014.
_MITOS_SCANS = {
    (False, "A"): (2084, 0.2456),
    (False, "H"): (2252, 0.2273),
    (True, "A"): (1539, 0.2455),
    (True, "H"): (1663, 0.2273),
}
_LABEL_ENDINGS = ("_not_mitosis.csv", "_mitosis.csv", ".csv", ".geojson.gz", ".geojson")
_SPLIT_FOLDER = re.compile(r"(?<![a-z])(?:(test)|train)(?:ing)?(?![a-z])", re.IGNORECASE)
_NO_POINTS = np.empty((0, 2))

FrameKind = Literal["frame", "crop", "unlabelled"]


@dataclass(frozen=True)
class MitosisFrame:
    """An image in which every mitosis is labelled, unless it is of the kind "unlabelled".

    Attributes:
        name: Its path within the set.
        case: The patient or slide. No case is ever on both sides of a split.
        path: The image file.
        mpp: µm per pixel, or None for the scale that the file states.
        mitoses: (N, 2) x, y in pixels.
        lookalikes: (M, 2), labelled as not being mitoses.
        kind: A crop was cut around a mitosis, so it says nothing of how common they or false marks are.
        domain: Its tumour, lab or scanner, where that is known.
        source, weight: Its set's name and weight, in a mixture.
    """

    name: str
    case: str
    path: Path
    mpp: float | None
    mitoses: np.ndarray
    lookalikes: np.ndarray
    kind: FrameKind = "frame"
    domain: str = ""
    source: str = ""
    weight: float = 1.0


@dataclass(frozen=True)
class MitosisSet:
    """`unpaired` lists the images that have no labels, and are left out."""

    train: list[MitosisFrame]
    test: list[MitosisFrame]
    unpaired: list[Path]


def load_mitosis_set(
    path: str | Path, *, mpp: float | None = None, test_cases: Sequence[str] = (), split: bool = True
) -> MitosisSet:
    """Read the labels under `path`. The test cases are `test_cases`, or else those in a folder named test.

    Without `split`, every frame is returned as a training frame.
    """
    root = Path(path)
    if not root.is_dir():
        raise InputError(f"{root}: not a folder; give the folder that holds the frames and their labels")
    files = visible_files(root)
    images = defaultdict(list)
    for file in filter(is_picture, files):
        images[file.stem].append(file)
    frames = [*_midog_frames(root, files, images, mpp), *_labelled_frames(root, files, images, mpp)]
    frames = frames or list(_crops(root, files, mpp))
    if not frames:
        raise InputError(
            f"{root}: no labelled frames; give each image a FRAME_mitosis.csv or a FRAME.geojson of points, "
            f"or list crops in a {CROP_TABLE}"
        )
    if len({frame.path for frame in frames}) < len(frames):
        twice = next(frame for frame in frames if sum(other.path == frame.path for other in frames) > 1)
        raise InputError(f"{twice.path}: labelled by two files; keep one of them")
    frames = _filling_in(frames, mpp)

    labelled = {frame.path for frame in frames}
    painted = {frame.path.stem + end for frame in frames for end in ("_mitosis", "_not_mitosis")}
    painted |= {frame.path.stem for frame in frames if _MITOS_NAME.fullmatch(frame.path.stem)}
    unpaired = [
        file for file in filter(is_picture, files) if file not in labelled and file.stem not in painted
    ]
    train, test = set_test_cases_aside(frames, test_cases, root) if split else (frames, [])
    return MitosisSet(train, test, unpaired)


def set_test_cases_aside(
    frames: Sequence[MitosisFrame], test_cases: Sequence[str], where: str | Path
) -> tuple[list[MitosisFrame], list[MitosisFrame]]:
    """The training frames and the test frames, with no case among both."""
    cases = {frame.case for frame in frames}
    if unknown := sorted(set(test_cases) - cases):
        raise InputError(
            f"{where}: has no case {unknown[0]!r}; choose `data.test_cases=` among {sorted(cases)[:12]}"
        )
    tested = set(test_cases) or {frame.case for frame in frames if _in_test_folder(frame)}
    if not test_cases and (both := tested & {frame.case for frame in frames if not _in_test_folder(frame)}):
        raise InputError(
            f"{where}: case {min(both)} has frames in and outside the test folder, which flatters scores; "
            "name whole cases with `data.test_cases=`"
        )
    return [f for f in frames if f.case not in tested], [f for f in frames if f.case in tested]


def load_unlabelled(path: str | Path, mpp: float | None) -> list[MitosisFrame]:
    """The colour images under `path`, but for those in a folder named test. Grey ones are taken for masks."""
    root, frames = Path(path), []
    for image in filter(is_picture, visible_files(root)):
        name = image.relative_to(root)
        case = _case_folder(name) or image.stem
        frame = MitosisFrame(name.as_posix(), case, image, mpp, _NO_POINTS, _NO_POINTS, "unlabelled")
        with decoding(image), open_header(image) as header:
            if len(header.getbands()) >= 3 and not _in_test_folder(frame):
                frames.append(frame)
    if not frames:
        raise InputError(f"{root}: no colour images outside a test folder; give a folder of H&E images")
    return _filling_in(frames, mpp)


def _filling_in(frames: list[MitosisFrame], mpp: float | None) -> list[MitosisFrame]:
    """Where only some files state a scale, the given `mpp` is for the others, and overrides none."""
    if mpp is None or not any_lacks_scale((frame.path, None) for frame in frames if frame.mpp is mpp):
        return frames
    return [replace(frame, mpp=Fallback(mpp)) if frame.mpp is mpp else frame for frame in frames]


def _crops(root: Path, files: list[Path], mpp: float | None) -> Iterator[MitosisFrame]:
    for table in (file for file in files if file.name.lower() == CROP_TABLE):
        for crop in read_crop_table(table):
            name = crop.path.relative_to(root) if crop.path.is_relative_to(root) else Path(crop.path.name)
            if not (case := crop.case or _case_folder(name)):
                raise InputError(f"{table}: {name} has no case, by which crops are split; add a column case")
            points = crop.mitoses, crop.lookalikes
            yield MitosisFrame(
                name.as_posix(), case, crop.path, crop.mpp or mpp, *points, "crop", crop.domain
            )


def _case_folder(name: Path) -> str:
    return "/".join(folder for folder in name.parts[:-1] if not _SPLIT_FOLDER.search(folder))


def _midog_frames(
    root: Path, files: list[Path], images: dict[str, list[Path]], mpp: float | None
) -> Iterator[MitosisFrame]:
    for labels in (file for file in files if file.suffix.lower() == ".json"):
        for file_name, (mitoses, lookalikes) in (read_midog(labels) or {}).items():
            # One file labels the whole set, of which people download a part.
            if found := images.get(Path(file_name).stem):
                image = _nearest(labels, found)
                yield MitosisFrame(
                    image.relative_to(root).as_posix(), image.stem, image, mpp, mitoses, lookalikes
                )


def _labelled_frames(
    root: Path, files: list[Path], images: dict[str, list[Path]], mpp: float | None
) -> Iterator[MitosisFrame]:
    for labels in files:
        ending = next((ending for ending in _LABEL_ENDINGS if labels.name.lower().endswith(ending)), None)
        stem = labels.name[: -len(ending or "")]
        contest = _MITOS_NAME.fullmatch(stem)
        if ending in (None, "_not_mitosis.csv") or (ending == ".csv" and not (contest and not contest[3])):
            continue
        # MITOS 2012 keeps a JPEG beside each frame, with the answers painted on it.
        found = [file for file in images.get(stem, ()) if ending != ".csv" or file.suffix.lower() != ".jpg"]
        if not found:
            raise InputError(
                f"{labels}: labels an image named {stem} that is missing; add it or remove this file"
            )
        image = _nearest(labels, found)

        lookalikes = _NO_POINTS
        if ending == ".csv":
            mitoses = read_mitos_pixels(labels)
        elif ending == "_mitosis.csv":
            mitoses, lookalikes = read_mitos_points(labels)
            if (others := labels.with_name(f"{stem}_not_mitosis.csv")).exists():
                lookalikes = np.vstack([lookalikes, read_point_table(others).xy])
        else:
            mitoses, lookalikes = _qupath_points(labels)

        name = image.relative_to(root)
        # A folder is a case only where it holds the labels too: `images/` beside `labels/` is none.
        folder = _case_folder(name) if labels.parent == image.parent else ""
        case = contest[2] if contest else folder or stem
        scale = _mitos_scale(image, contest) if contest and mpp is None else mpp
        yield MitosisFrame(name.as_posix(), case, image, scale, mitoses, lookalikes)


def _qupath_points(path: Path) -> tuple[np.ndarray, np.ndarray]:
    xy, classes = read_points(path)
    if not len(xy) and len(read_annotations(path).shapes):
        raise InputError(f"{path}: holds shapes but no points; mark each mitosis with QuPath's points tool")
    return split_by_class(xy, classes, path)


def _nearest(labels: Path, images: list[Path]) -> Path:
    """Of the images with the right stem, the one that shares the most folders with the label file."""
    shared = [len(set(labels.parents) & set(image.parents)) for image in images]
    best = [image for image, count in zip(images, shared, strict=True) if count == max(shared)]
    if len(best) > 1:
        raise InputError(f"{labels}: could label {best[0]} or {best[1]}; keep one of them")
    return best[0]


def _mitos_scale(image: Path, name: re.Match[str]) -> float:
    """The contests' files state no scale. A copy reduced by a whole factor is known by its size."""
    full_width, mpp = _MITOS_SCANS[bool(name[3]), name[1]]
    with decoding(image), open_header(image) as header:
        factor = full_width / header.width
    if abs(factor - round(factor)) > 0.01 or factor < 0.5:
        raise InputError(
            f"{image}: not the size of the contest's frames; give its µm per pixel with `data.mpp=`"
        )
    return mpp * round(factor)


def _in_test_folder(frame: MitosisFrame) -> bool:
    return any(match[1] for folder in frame.name.split("/")[:-1] for match in _SPLIT_FOLDER.finditer(folder))
