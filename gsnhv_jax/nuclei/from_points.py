"""Model-labelled outlines for nuclei that people marked with a point each."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
from scipy.spatial import KDTree

from gsnhv_jax.data.merged import mark_clumps
from gsnhv_jax.data.samples import LabelledImage, Sample
from gsnhv_jax.formats.labels import compact_ids
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.postprocess import TileMaps, WatershedConfig, label_nuclei
from gsnhv_jax.nuclei.validation import image_maps
from gsnhv_jax.nuclei.watershed import flood

_FAINT = 0.25  # The probability from which a pixel near a point is part of its nucleus.
_DOUBTFUL = 0.15  # And from which an unmarked pixel may be in a nucleus, and so is not taught as background.
_REACH_UM = 4.0  # How far from its point a faint nucleus is completed.
_MISS_UM = 1.0  # How far outside its nucleus a click may land.
_SMALLEST_UM2 = 4.0
_CERTAIN_UM, _UNKNOWN_UM = 1.25, 6.5  # Around a point with no outline: surely nucleus, and perhaps.
_SAME_NUCLEUS_UM = 2.5  # Closer points may be two clicks on one nucleus.
_LONG_BORDER = 0.9  # Between two halves of one nucleus, against the root of the smaller one's area.
_RIM = np.ones((7, 7), np.uint8)


def outlined_by(teacher: Callable[[], NucleiNetwork], sample: Sample) -> Sample:
    """`sample`, with outlines if it has points. Only then is `teacher` called, and it runs once."""

    @cache
    def outlines() -> tuple[np.ndarray, LabelledImage]:
        network = teacher()
        image = sample.load().at_scale(network.mpp)
        found = outline_points(image, image_maps(network, image.rgb), network.watershed)
        # Kept as a PNG, so that a large set still fits in memory.
        coded = np.where(found.valid, found.labels + 1, 0).astype(np.int32)  # type: ignore[arg-type]
        packed = cv2.imencode(".png", coded.view(np.uint8).reshape(*coded.shape, 4))[1]
        return packed, replace(found, rgb=np.empty(0), labels=np.empty(0), valid=None)

    def load() -> LabelledImage:
        image = sample.load()
        if image.points is None:
            return image
        packed, found = outlines()
        coded = np.asarray(cv2.imdecode(packed, cv2.IMREAD_UNCHANGED)).view(np.int32)[..., 0]
        rgb = image.at_scale(found.mpp).rgb
        return replace(found, rgb=rgb, labels=np.maximum(coded - 1, 0), valid=coded > 0)

    return replace(sample, load=load)


def outline_points(image: LabelledImage, maps: TileMaps, watershed: WatershedConfig) -> LabelledImage:
    """One nucleus for each point of `image`, from a model's `maps` of it.

    The model's nuclei are split where they hold several points, and completed where it is faint or cut one
    in two. Others that hold no point are left out of `valid`, since not every nucleus need be marked.
    A point at which the model sees nothing gets a small `unsplit` disc: it teaches that a nucleus is there,
    and its class, but no shape.
    """
    assert image.points is not None
    found, mpp, count = label_nuclei(maps, watershed, image.mpp), image.mpp, len(image.points)
    height, width = found.shape
    columns, rows = image.points.astype(int).clip(0, (width - 1, height - 1)).T
    clicks = np.zeros(found.shape, np.int32)
    clicks[rows, columns] = np.arange(1, count + 1)
    distance, nearest = _nearest(clicks)

    off, beside = _nearest(found)
    chosen = np.where(off[rows, columns] <= _MISS_UM / mpp, beside[rows, columns], 0)
    points_in = np.bincount(chosen, minlength=found.max() + 1)
    points_in[0] = 0
    unmarked = (found > 0) & (points_in[found] == 0)
    # A nucleus with one point keeps its outline, and the rest are flooded from their points.
    owner = np.zeros(len(points_in), np.int32)
    owner[chosen] = np.arange(1, count + 1) * (points_in[chosen] == 1)
    seeds = (
        np.where((distance <= _MISS_UM / mpp) & (points_in[chosen] != 1)[nearest - 1], nearest, 0)
        if count
        else clicks
    )
    markers = np.where(owner[found] > 0, owner[found], seeds * ~unmarked).astype(np.int32)
    faint = (maps.nucleus > _FAINT) & (distance <= _REACH_UM / mpp) & (found == 0)
    faint &= np.append(False, chosen == 0)[nearest]
    pixels = np.flatnonzero((markers == 0) & ((points_in[found] > 1) | faint))
    labels = flood(markers, pixels, (3.99 * (1 - maps.core.ravel()[pixels])).astype(np.uint8))

    missed = np.bincount(labels.ravel(), minlength=count + 1) < _SMALLEST_UM2 / mpp**2
    missed[0] = False
    near_missed = missed[nearest] & (labels == 0)
    labels = np.where(near_missed & (distance <= _CERTAIN_UM / mpp), nearest, labels)
    labels, rejoined = _with_halves(labels, np.where(unmarked, found, 0), count)
    notched = mark_clumps(replace(image, labels=labels * rejoined[labels])).unsplit
    unsplit = missed | np.append(False, notched)  # type: ignore[arg-type]
    unsplit[KDTree(image.points).query_pairs(_SAME_NUCLEUS_UM / mpp, output_type="ndarray") + 1] = True

    # The rim of a whole nucleus is background, however doubtful: left open, outlines would grow each round.
    rim = cv2.dilate(np.append(False, ~unsplit[1:])[labels].view(np.uint8), _RIM) > 0
    doubtful = (found > 0) | ((maps.nucleus > _DOUBTFUL) & ~rim)
    valid = (labels > 0) | ~(doubtful | (near_missed & (distance <= _UNKNOWN_UM / mpp) & ~rim))
    if image.valid is not None:
        valid &= image.valid
    labels, kept = compact_ids(labels)
    return replace(image, labels=labels, types=image.types[kept - 1], valid=valid, unsplit=unsplit[kept])


def _nearest(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel of (H, W) `ids`, the distance in pixels to the nearest id above 0, and that id."""
    if not ids.any():
        return np.full(ids.shape, np.inf, np.float32), ids
    distance, rank = cv2.distanceTransformWithLabels(
        (ids == 0).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return distance, ids[ids > 0][rank - 1]


def _with_halves(labels: np.ndarray, unmarked: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give each nucleus the `unmarked` pieces that lie along it, as where the model cut a large one in two.

    Returns the (H, W) labels, and (count + 1,) which of them grew.
    """
    square = np.ones((3, 3), np.uint8)
    beside = cv2.dilate(labels.astype(np.float32), square).astype(np.int32)
    touching = (unmarked > 0) & (beside > 0)
    (pieces, owners), lengths = np.unique([unmarked[touching], beside[touching]], axis=1, return_counts=True)
    areas = np.minimum(np.bincount(unmarked.ravel())[pieces], np.bincount(labels.ravel())[owners])
    along = np.flatnonzero(lengths > _LONG_BORDER * np.sqrt(areas))
    along = along[np.argsort(lengths[along])]  # The longest border is written last, and wins.
    owner_of = np.zeros(unmarked.max() + 1, np.int32)
    owner_of[pieces[along]] = owners[along]
    return np.where(labels > 0, labels, owner_of[unmarked]), np.isin(np.arange(count + 1), owners[along])
