"""Works out what the values of a label image mean, from the pieces that each of them forms."""

from pathlib import Path

import numpy as np

from gsnhv_jax.errors import InputError

# The share of their convex hulls that pieces fill. Above the first they are nuclei, and below the second
# they are the gaps between crowded nuclei.
_NUCLEI_SOLIDITY, _GAPS_SOLIDITY = 0.9, 0.8
_FAR_APART_PX = 32  # Pieces of one nucleus are parted by at most another nucleus that lies over it.
_SPECK_PX = 10
# JPEG leaves a binary mask's pixels within this share of its two levels, except along the edges.
_JPEG_RIPPLE = 0.12
_FAINTEST_JPEG_INK = 64


def background_id(ids: np.ndarray, path: Path) -> int:
    """The background among (H, W) `ids`: 0, unless another forms one ground with nuclei in its holes."""
    from skimage.measure import label, regionprops_table

    areas = np.bincount(ids.ravel(), minlength=1)
    commonest = int(areas.argmax())
    if commonest == 0 or 2 * areas[commonest] <= ids.size:
        return 0
    if 2 * np.bincount(label(ids == commonest).ravel())[1:].max() <= areas[commonest]:
        return 0
    others = label(ids, background=commonest, connectivity=1)
    if others.max() < 3:
        return 0
    if areas[0] == 0:
        return commonest
    shapes = regionprops_table(others, properties=("area", "area_convex"))
    solidity = shapes["area"].sum() / shapes["area_convex"].sum()
    if _GAPS_SOLIDITY < solidity < _NUCLEI_SOLIDITY:
        raise InputError(
            f"{path}: one value covers most of it, so it is unclear which is the background. "
            "Save an id for each nucleus, with 0 for the background."
        )
    return commonest if solidity >= _NUCLEI_SOLIDITY else 0


def binary_from_jpeg(grey: np.ndarray, path: Path) -> np.ndarray:
    """The (H, W) 0s and 1s of a mask that JPEG has rippled. Ids and classes cannot be recovered."""
    from scipy.ndimage import binary_erosion

    if not grey.any():
        return grey
    bright = grey > grey.max() / 2
    ink = np.median(grey[bright])
    between = (grey > _JPEG_RIPPLE * ink) & (np.abs(grey - ink) > _JPEG_RIPPLE * ink)
    if ink < _FAINTEST_JPEG_INK or binary_erosion(between, np.ones((5, 5))).any():
        raise InputError(
            f"{path} is a JPEG that is not just black and white, and JPEG changes ids and classes. "
            "Export the labels again as PNG or TIFF."
        )
    return (grey > ink / 2).astype(np.uint8)


def shares_values(pieces: np.ndarray, values: np.ndarray) -> bool:
    """Whether two whole nuclei have one value, as in a mask of classes.

    Pieces are parts of one nucleus where another nucleus, a hairline or the image's edge parts them.

    Args:
        pieces: (H, W), the connected pieces of each value, numbered from 1.
        values: (H, W), 0 for background and 1..N.
    """
    from scipy.ndimage import binary_dilation, label

    clumps, _ = label(binary_dilation(values > 0, np.ones((3, 3))))
    owners, places = np.zeros((2, pieces.max() + 1), np.int64)
    owners[pieces], places[pieces] = values, clumps
    areas = np.bincount(pieces.ravel())
    largest = np.zeros(values.max() + 1, np.int64)
    np.maximum.at(largest, owners, areas)
    whole = (owners > 0) & (areas >= np.maximum(_SPECK_PX, largest[owners] / 8))
    for edge in (pieces[0], pieces[-1], pieces[:, 0], pieces[:, -1]):
        along = edge[edge > 0]
        near = np.diff(np.flatnonzero(edge)) <= _FAR_APART_PX // 4
        for before, after in zip(along[:-1][near], along[1:][near], strict=True):
            if owners[before] == owners[after]:
                places[places == places[after]] = places[before]
    return len(set(zip(owners[whole], places[whole], strict=True))) > len(set(owners[whole]))


def split_distant(ids: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Give a new id to each piece that lies far from its id's largest, as where 8-bit ids wrapped around.

    Args:
        ids: (H, W), 0 for background and 1..N.
        pieces: (H, W), the connected pieces of each id, numbered from 1.
    """
    from scipy.ndimage import find_objects
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    owners = np.zeros(pieces.max() + 1, np.int64)
    owners[pieces] = ids
    owners, areas = owners[1:], np.bincount(pieces.ravel())[1:]
    by_id_then_area = np.lexsort((-areas, owners))
    largest = by_id_then_area[np.unique(owners[by_id_then_area], return_index=True)[1]][owners - 1]
    low, high = np.array([[(side.start, side.stop) for side in box] for box in find_objects(pieces)]).T
    gaps = np.maximum(low - high[:, largest], low[:, largest] - high).max(axis=0)
    distant = (gaps > _FAR_APART_PX) & (areas >= _SPECK_PX)
    if not distant.any():
        return ids
    # Distant pieces of one id that lie together are one nucleus. A third axis keeps the ids apart.
    places = KDTree(np.vstack([(low + high) / 2, 2 * _FAR_APART_PX * owners]).T[distant])
    _, nuclei = connected_components(places.sparse_distance_matrix(places, _FAR_APART_PX), directed=False)
    owners[distant] = ids.max() + 1 + nuclei
    return np.r_[0, owners].astype(np.int32)[pieces]
