"""Turns a folder of images and labels into a data set, and splits off validation images."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from gsnhv_jax.classes import class_mapping, distinct_classes, merged_classes
from gsnhv_jax.data.pairing import pair_images, patients, unique_names
from gsnhv_jax.data.pannuke import load_pannuke
from gsnhv_jax.data.parts import LabelledWindow, Scale, find_parts, whole_image
from gsnhv_jax.data.public import NOMINAL_MPP, name_codes, recognise
from gsnhv_jax.data.samples import Dataset, LabelledImage, Sample
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.annotations import Points
from gsnhv_jax.progress import Progress
from gsnhv_jax.slides.base import Fallback, check_mpp
from gsnhv_jax.slides.open import any_lacks_scale

MOST_CLASSES = 64
TFDS_PREFIX = "tfds:"
TFDS_NAMES = ("consep", "kumar", "cpm17")


def load_dataset(
    path: str | Path,
    *,
    mpp: float | None = None,
    default_mpp: float | None = None,
    classes: str = "paper",
    progress: Progress | None = None,
) -> Dataset:
    """Find the labelled images in a folder. Their pixels are read later, one sample at a time.

    Args:
        path: a folder in any layout that docs/inputs.md lists, or a TFDS name such as "tfds:consep".
        mpp: µm per pixel. Needed unless the files state it or are a public set that is recognised. Where
            only some state it, it is for the others.
        default_mpp: the scale of the images that have none by any of those ways.
        classes: how CoNSeP's seven classes are merged: "paper", "hovernet" or "all".
        progress: called with a description, the label files read and their number.
    """
    scheme = merged_classes(classes)
    if mpp is not None:
        check_mpp(mpp, str(path), "data.mpp")
    root = Path(path).expanduser()
    if str(path).startswith(TFDS_PREFIX) or (str(path) in TFDS_NAMES and not root.exists()):
        try:
            from gsnhv_jax.data.tfds import load_tfds
        except ImportError as error:
            raise InputError(f"{path} needs the tfds extra ({error}). Install gsnhv-jax[tfds].") from None
        return load_tfds(str(path).removeprefix(TFDS_PREFIX), mpp, scheme)
    return load_pannuke(root, mpp) or _load_pairs(root, Scale(mpp, default_mpp), scheme, progress)


def split_validation(
    samples: Sequence[Sample], fraction: float, seed: int
) -> tuple[list[Sample], list[Sample]]:
    """Return (train, validation), with about `fraction` of the samples in validation and no group in both.

    Samples from a folder named for validation are the validation split, whatever `fraction` is. Otherwise
    each side gets at least one group, unless `fraction` is 0. A lone group is split by sample, and a lone
    sample is cut in two.
    """
    if not 0 <= fraction < 1:
        raise InputError(f"The validation fraction is {fraction}. It must be at least 0 and less than 1.")
    if fraction == 0 or not samples or any(sample.held_out for sample in samples):
        return [s for s in samples if not s.held_out], [s for s in samples if s.held_out]
    if len(samples) == 1:
        return _cut_in_two(samples[0], fraction)
    _, groups = np.unique([sample.group for sample in samples], return_inverse=True)
    if not groups.any():
        groups = np.arange(len(samples))
    order = np.random.default_rng(seed).permutation(groups.max() + 1)
    count = 1 + np.abs(np.cumsum(np.bincount(groups)[order])[:-1] - fraction * len(samples)).argmin()
    chosen = np.isin(groups, order[:count])
    return list(compress(samples, ~chosen)), list(compress(samples, chosen))


def _load_pairs(root: Path, scale: Scale, scheme: tuple[str, ...], progress: Progress | None) -> Dataset:
    pairs, unpaired = pair_images(root)
    if not pairs:
        found = ", ".join(str(file.relative_to(root)) for file in unpaired[:1] + unpaired[1:][-1:])
        raise InputError(
            f"{root} holds no image with labels of the same name (it has {found or 'no such files'}). "
            "Put a.geojson, a.xml, a.mat, a.csv or a_mask.png beside a.png, or use images/ and labels/."
        )
    public = recognise([labels.path for _, labels in pairs])
    images = [image for image, _ in pairs]
    names = unique_names(images)
    if public:
        parts = [
            [whole_image(image.path, labels.path, Scale(scale.given or NOMINAL_MPP))]
            for image, labels in pairs
        ]
        class_names = scheme if public.coded_classes else ()
        notes = [] if scale.given else [f"Recognised as {public.name}, and read at {NOMINAL_MPP} µm/px."]
    else:
        parts, class_names, notes = [], (), []
        if scale.given and any_lacks_scale((image.path, None) for image in images):
            scale = scale._replace(given=Fallback(scale.given))
        for name, (image, labels) in zip(names, pairs, strict=True):
            its_parts, its_classes, its_notes = find_parts(image.path, labels.path, scale)
            parts.append(its_parts)
            notes += [f"{name}: {note}" for note in its_notes]
            class_names = distinct_classes((*class_names, *its_classes))
            if len(class_names) > MOST_CLASSES:
                raise InputError(
                    f"{labels.path} brings the classes to {len(class_names)}, over the limit of "
                    f"{MOST_CLASSES}. Give the nuclei of one kind the same class."
                )
            if progress:
                progress("reading labels", len(parts), len(pairs))
    dataset = Dataset(public.name if public else root.resolve().name, [], [], class_names, unpaired, notes)
    for name, image, patient, its_parts in zip(names, images, patients(images), parts, strict=True):
        for part in its_parts:
            load = partial(_load, part, public.coded_classes if public else (), class_names)
            place = f" at {part.window.left}, {part.window.top}" if part.window else ""
            dataset.add(Sample(name + place, patient or name, load), image.split)
    return dataset


def _load(part: LabelledWindow, coded_classes: Sequence[str], class_names: Sequence[str]) -> LabelledImage:
    rgb, truth, size = part.read()
    types, mpp = class_mapping(name_codes(truth.classes.tolist(), coded_classes), class_names), min(size)
    if isinstance(truth, Points):
        image = LabelledImage.of_points(rgb, truth.xy, types, None, mpp)
    else:
        image = LabelledImage(rgb, truth.ids, types, truth.valid, mpp, truth.notes)
    return image.at_scale(mpp, own=size)  # Makes oblong pixels square.


def _cut_in_two(sample: Sample, fraction: float) -> tuple[list[Sample], list[Sample]]:
    """Keep for validation the bottom strip that holds `fraction` of the nuclei's area."""
    image = sample.load()
    nuclei = image.labels > 0 if image.valid is None else (image.labels > 0) & image.valid
    above = np.cumsum(nuclei.sum(axis=1))
    cut = int(np.searchsorted(above, (1 - fraction) * above[-1]))
    if cut == 0:
        return [sample], []

    def strip(side: str, rows: slice) -> list[Sample]:
        part = image.window(rows, slice(None))
        return [Sample(f"{sample.name} ({side})", sample.group, lambda: part)]

    return strip("top", slice(cut)), strip("bottom", slice(cut, None))
