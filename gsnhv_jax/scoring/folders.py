"""Scores a folder of predicted label files against a folder of true ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gsnhv_jax.classes import (
    CLASS_MERGES,
    CONSEP_CLASSES,
    class_mapping,
    common_classes,
    distinct_classes,
    merged_classes,
)
from gsnhv_jax.data.pairing import pair_label_folders, unique_names
from gsnhv_jax.data.public import CONSEP, name_codes, recognise
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.labels import ARRAY_SUFFIXES, Labels, read_label_array
from gsnhv_jax.nuclei.metrics import ImageScore, score_image
from gsnhv_jax.progress import Progress
from gsnhv_jax.scoring.scores import Scores, class_notes
from gsnhv_jax.slides.base import check_mpp
from gsnhv_jax.slides.images import MAX_PIXELS
from gsnhv_jax.threads import ordered_map

if TYPE_CHECKING:
    from gsnhv_jax.formats.drawing import Drawing


def score_folders(
    truth: Path,
    predicted: Path,
    *,
    mpp: float = 0.25,
    classes: str | None = None,
    progress: Progress | None = None,
) -> Scores:
    """Pair label files of any format by stem, and score each pair.

    Args:
        truth, predicted: folders. The second may be what `gsnhv segment` wrote.
        mpp: µm per pixel, which sets how far apart paired centroids may be.
        classes: where the truth is CoNSeP's and the predicted types are numbers, the scheme that they count
            in: "paper", "hovernet" or "all".
        progress: called with a description, the pairs done and their number.
    """
    check_mpp(mpp, str(truth))
    pairs, unpaired = pair_label_folders(truth, predicted)
    if not pairs:
        raise InputError(
            f"No label file in {predicted} is named as one in {truth}. Give the files, and any patients' "
            "folders, the same names."
        )
    names = unique_names([true for true, _ in pairs])
    files = [(true.path, guess.path) for true, guess in pairs]
    results = []
    for result in ordered_map(lambda paths: _score_pair(*paths, mpp), files):
        results.append(result)
        if progress:
            progress("scoring", len(results), len(pairs))
    scores, true_classes, predicted_classes, each_notes = map(list, zip(*results, strict=True))
    notes = [f"{name}: {note}" for name, its in zip(names, each_notes, strict=True) for note in its]

    true_names, predicted_names = (
        distinct_classes(chain(*side)) for side in (true_classes, predicted_classes)
    )
    if recognise([true for true, _ in files]) == CONSEP and predicted_names:
        true_names, true_classes = CONSEP_CLASSES, [name_codes(its, CONSEP_CLASSES) for its in true_classes]
        if scheme := classes or _consep_scheme(predicted_names):
            predicted_names = merged_classes(scheme)
            predicted_classes = [name_codes(its, predicted_names) for its in predicted_classes]
        else:
            notes.append(
                "If the predicted types are merged from CoNSeP's, name their scheme with `classes=`."
            )
    common = common_classes(true_names, predicted_names)
    images = {
        name: _in_classes(score, true, guess, common)
        for name, score, true, guess in zip(names, scores, true_classes, predicted_classes, strict=True)
    }
    notes += class_notes(true_names, predicted_names, common)
    return Scores(images, common, unpaired, notes, {"mpp": mpp})


def _consep_scheme(names: Sequence[str]) -> str | None:
    """The first scheme that has these names. Numbers show their scheme only if one is above four."""
    if all(name.isdigit() for name in names):
        return "all" if max(map(int, names)) > len(CLASS_MERGES["hovernet"]) else None
    return next((scheme for scheme, merge in CLASS_MERGES.items() if set(names) <= set(merge)), None)


def _score_pair(
    true_path: Path, predicted_path: Path, mpp: float
) -> tuple[ImageScore, list[str], list[str], list[str]]:
    """The score, with types that index each file's own classes; those classes; and notes."""
    true, predicted = _read_pair(true_path, predicted_path, mpp)
    classes = [distinct_classes(side.classes) for side in (true, predicted)]
    types = map(class_mapping, (true.classes.tolist(), predicted.classes.tolist()), classes, strict=True)
    score = score_image(true.ids, predicted.ids, *types, mpp=mpp, valid=true.valid)
    notes = [*true.notes, *(f"predicted: {note}" for note in predicted.notes)]
    return score, list(classes[0]), list(classes[1]), notes


def _in_classes(
    score: ImageScore, true: Sequence[str], predicted: Sequence[str], common: Sequence[str]
) -> ImageScore:
    pairs = score.type_pairs.copy()
    for types, names in zip(pairs.T, (true, predicted), strict=True):
        types[types >= 0] = class_mapping(names, common)[types[types >= 0]]
    return replace(score, type_pairs=pairs)


def _read_pair(true_path: Path, predicted_path: Path, mpp: float) -> tuple[Labels, Labels]:
    """Both files as labels of one size. Outlines take an array's size, else one that holds them all."""
    sides = [_read(path, mpp) for path in (true_path, predicted_path)]
    shapes = [side.ids.shape for side in sides if isinstance(side, Labels)]
    if len(set(shapes)) > 1:
        raise InputError(
            f"{predicted_path} has shape {shapes[1]} but {true_path} has {shapes[0]}. Save both at one size."
        )
    if shapes:
        window = (0, 0, *shapes[0][::-1])
    else:
        # Predictions beyond the truth's regions are not scored, so a whole slide's need not be drawn.
        drawings = [side for side in sides if not isinstance(side, Labels)]
        bounds = [drawing.bounds() for drawing in drawings[: 2 if drawings[0].annotated is None else 1]]
        corners = np.reshape([box for box in bounds if box] or [(0, 0, 1, 1)], (-1, 2))
        low, high = np.floor(corners.min(axis=0)).clip(0), np.ceil(corners.max(axis=0))
        window = tuple(np.r_[low, (high - low).clip(1)].astype(int).tolist())
        if window[2] * window[3] > MAX_PIXELS:
            raise InputError(
                f"{true_path} and its prediction span {window[2]} × {window[3]} pixels, over the limit of "
                f"{MAX_PIXELS // 10**6} megapixels. Score a slide's regions with gsnhv evaluate."
            )
    true, predicted = (side if isinstance(side, Labels) else _rasterise(side, window) for side in sides)
    return true, predicted


def _rasterise(drawing: Drawing, window: tuple[int, ...]) -> Labels:
    labels = drawing.labels(*window)
    return labels._replace(notes=drawing.notes + labels.notes)


def _read(path: Path, mpp: float) -> Labels | Drawing:
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return read_label_array(path)
    from gsnhv_jax.formats.annotations import read_annotations
    from gsnhv_jax.formats.drawing import sort_shapes

    return sort_shapes(read_annotations(path), mpp)
