"""Reads nuclei stored as arrays: label images, binary masks, `.npy` and HoVer-Net's `.mat`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.masks import background_id, binary_from_jpeg, shares_values, split_distant
from gsnhv_jax.slides.images import decoding, open_header

RASTER_SUFFIXES = (".tif", ".tiff", ".png", ".bmp")
JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
ARRAY_SUFFIXES = (".mat", ".npy", *RASTER_SUFFIXES, *JPEG_SUFFIXES)
MOST_MASK_CLASSES = 16
_MOST_SPARSE_CLASSES = 8  # With more values and few pieces, one that repeats is likelier a slip among ids.
_REPEATED_IDS = "ids repeat, so their separate pieces were read as nuclei. Over 255 nuclei need 16 bits"


class Labels(NamedTuple):
    """The nuclei of one image.

    Attributes:
        ids: (H, W) int32, 0 for background and 1..N.
        classes: (N,) strings, empty where a nucleus has none. Numeric types read as "1", "2" and so on.
        valid: (H, W) bool, the pixels that were annotated, or None if all were.
        notes: what was assumed or left out.
    """

    ids: np.ndarray
    classes: np.ndarray
    valid: np.ndarray | None = None
    notes: tuple[str, ...] = ()


def compact_ids(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Renumber non-negative whole ids as 1..N in order. Returns int32 labels and the (N,) former ids."""
    if labels.max(initial=0) <= labels.size:  # Counting is several times faster than sorting.
        labels = labels.astype(np.intp, copy=False)
        present = np.bincount(labels.ravel(), minlength=1) > 0
        present[0] = False
        return np.cumsum(present, dtype=np.int32)[labels], np.flatnonzero(present)
    former = np.unique(labels[labels > 0])
    return np.searchsorted(former, labels, side="right").astype(np.int32), former


def read_label_array(path: Path) -> Labels:
    """Read a label image, a binary or class mask, an (H, W) or (H, W, 2) `.npy`, or a HoVer-Net `.mat`.

    Negative values mark pixels that were not annotated.
    """
    suffix = path.suffix.lower()
    if suffix == ".mat":
        return _read_mat(path)
    array = map_npy(path) if suffix == ".npy" else _read_raster(path)
    if array.ndim > 2 and 1 in array.shape:
        array = array.squeeze()
    if array.ndim == 3 and array.shape[2] == 2 and suffix == ".npy":
        return labels_with_type_map(_whole_numbers(array[..., 0], path), _whole_numbers(array[..., 1], path))
    if array.ndim == 3 and array.shape[2] <= 4 and array.dtype == np.uint8:
        array = _colours_as_numbers(array)
    return _interpret_mask(_whole_numbers(array, path), path)


def map_npy(path: Path) -> np.ndarray:
    """A `.npy` file as a read-only array whose values stay on disk until they are used."""
    with decoding(path):
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def labels_with_type_map(instances: np.ndarray, type_map: np.ndarray | None) -> Labels:
    """Nuclei from (H, W) integer ids, each with the non-zero type that most of its pixels have."""
    ids, former = compact_ids(np.maximum(instances, 0))
    codes = np.zeros(len(former), np.int64)
    if type_map is not None:
        typed = (ids > 0) & (type_map > 0)
        present, types = np.unique(type_map[typed], return_inverse=True)
        width = max(len(present), 1)
        keys, votes = np.unique((ids[typed] - 1) * np.int64(width) + types, return_counts=True)
        nuclei, types = np.divmod(keys[np.lexsort((-votes, keys // width))], width)
        nuclei, winners = np.unique(nuclei, return_index=True)
        codes[nuclei] = present[types[winners]]
    return Labels(ids, _class_names(codes), instances >= 0 if instances.min(initial=0) < 0 else None)


def has_one_channel(path: Path) -> bool:
    """Whether a PNG, BMP or TIFF holds numbers rather than colours, judged by its header."""
    import tifffile

    with decoding(path):
        if path.suffix.lower() in (".tif", ".tiff"):
            with tifffile.TiffFile(path) as tiff:
                return len(tiff.series[0].shape) == 2
        with open_header(path) as image:
            return len(image.getbands()) == 1


def _read_raster(path: Path) -> np.ndarray:
    import tifffile

    with decoding(path):
        if path.suffix.lower() in (".tif", ".tiff"):
            return tifffile.imread(path)
        with open_header(path) as image:  # Pillow gives a palette's indices, which are the labels.
            if image.format == "JPEG":
                return binary_from_jpeg(np.asarray(image.convert("L")), path)
            return np.asarray(image)


def _read_mat(path: Path) -> Labels:
    from scipy.io import loadmat

    with decoding(path):
        content = {key: value for key, value in loadmat(path).items() if not key.startswith("__")}
    if "inst_map" not in content:
        raise InputError(f"{path} holds {sorted(content)}. Save the nuclei's ids under the name inst_map.")
    instances = _whole_numbers(content["inst_map"], path)
    type_map = _whole_numbers(content["type_map"], path) if "type_map" in content else None
    if type_map is not None and type_map.shape != instances.shape:
        raise InputError(f"{path}: type_map is {type_map.shape} but inst_map is {instances.shape}.")
    labels = labels_with_type_map(instances, type_map)
    listed = content.get("inst_type", content.get("class"))  # Lizard calls these `class` and `id`.
    if type_map is not None or listed is None or not listed.size:
        return labels
    codes, present = _whole_numbers(listed, path).ravel(), np.unique(instances[instances > 0])
    in_order = present if len(codes) == len(present) else np.arange(1, len(codes) + 1)
    owners = np.ravel(content.get("inst_uid", content.get("id", in_order)))
    if len(owners) != len(codes):
        raise InputError(f"{path} lists {len(codes)} types for {len(owners)} ids. Save one type for each.")
    code_of = dict(zip(owners.tolist(), codes.tolist(), strict=True))
    return labels._replace(classes=_class_names(np.array([code_of.get(id_, 0) for id_ in present.tolist()])))


def _whole_numbers(array: np.ndarray, path: Path) -> np.ndarray:
    if not isinstance(array, np.ndarray) or array.ndim != 2 or array.dtype.kind not in "biuf":
        raise InputError(f"{path} holds an array of shape {array.shape}. Save labels as (H, W) numbers.")
    if array.dtype.kind == "f" and not (np.isfinite(array).all() and (array == np.round(array)).all()):
        raise InputError(f"{path} holds values that are not whole numbers. Save ids, or a binary mask.")
    return array.astype(np.int64)


def _colours_as_numbers(image: np.ndarray) -> np.ndarray:
    """One number for each colour. Black and transparent pixels are 0, and grey keeps its value."""
    has_alpha = image.shape[2] in (2, 4)
    colours = image[..., :-1] if has_alpha else image
    is_grey = (colours == colours[..., :1]).all()
    numbers = colours[..., 0] if is_grey else colours @ np.array([1 << 16, 1 << 8, 1])
    return np.where(image[..., -1] > 0, numbers, 0) if has_alpha else numbers


def _class_names(codes: np.ndarray) -> np.ndarray:
    return np.where(codes > 0, codes.astype(str), "").astype(object)


def _interpret_mask(values: np.ndarray, path: Path) -> Labels:
    """Decide whether the values are ids, classes or just foreground, from how many pieces each has."""
    from skimage.measure import label

    labels = labels_with_type_map(values, None)
    if background := background_id(labels.ids, path):
        labels = _interpret_mask(np.where(labels.ids == background, 0, labels.ids + 1), path)
        return labels._replace(
            notes=("the commonest value is not 0 and was read as background", *labels.notes)
        )
    count = len(labels.classes)
    if (
        count > 1
        and (touching := label(labels.ids)).max() < 2 * count
        and not (
            count <= _MOST_SPARSE_CLASSES and count < touching.max() and shares_values(touching, labels.ids)
        )
    ):
        ids = split_distant(labels.ids, touching)
        notes = (_REPEATED_IDS,) if ids.max() > count else ()
        return Labels(ids, np.full(ids.max(), "", object), labels.valid, notes)
    pieces = label(labels.ids, connectivity=1).astype(np.int32)
    if count > 2 and np.median(np.bincount(pieces.ravel())[1:]) <= 2:
        raise InputError(
            f"{path} is a photograph, or a mask with smoothed edges. Save labels without JPEG or resizing."
        )
    if 1 < count <= MOST_MASK_CLASSES:
        note = f"its {count} values were read as classes, and each connected piece as a nucleus"
        return labels_with_type_map(pieces, values)._replace(valid=labels.valid, notes=(note,))
    notes = (_REPEATED_IDS,) if count > 1 else ()
    if 2 * np.bincount(pieces.ravel())[1:].max(initial=0) > pieces.size:
        notes = ("one nucleus covers most of the image. Save an id for each, with 0 for the background",)
    return Labels(pieces, np.full(pieces.max(initial=0), "", object), labels.valid, notes)
