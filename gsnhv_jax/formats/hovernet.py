"""The `.mat` and `.json` files of HoVer-Net's own code.

They count in pixel indices, where the first pixel's centre is (0, 0) and not (0.5, 0.5), and number
classes from 1.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.formats.json_text import BATCH_ROWS, join, numbers, point_lists, write_items
from gsnhv_jax.formats.tables import class_indices, rebatch
from gsnhv_jax.geometry.wkb import Rings, outer_rings


def write_hovernet_mat(
    path: Path, labels: np.ndarray, tables: Iterable[pa.Table], *, class_names: Sequence[str]
) -> None:
    """Write (H, W) `labels`, whose id k is the k-th row of `tables`, with the rows' classes and centroids."""
    from scipy.io import savemat

    parts = [np.column_stack([rows["x"], rows["y"], class_indices(rows, class_names)]) for rows in tables]
    nuclei = np.concatenate([np.empty((0, 3)), *parts])
    content = {
        "inst_map": labels.astype(np.int32, copy=False),
        "inst_uid": np.arange(1, len(nuclei) + 1, dtype=np.int32)[:, None],
        "inst_type": nuclei[:, 2:].astype(np.int32) + 1,
        "inst_centroid": nuclei[:, :2] - 0.5,
    }
    with atomic_path(path) as partial:
        savemat(partial, content, do_compression=True)


def write_hovernet_json(path: Path, tables: Iterable[pa.Table], *, class_names: Sequence[str]) -> None:
    """Stream tables of nuclei into `{"mag": null, "nuc": {id: {...}}}`."""

    def entries(index: int, rows: pa.RecordBatch) -> pa.Array:
        contours = _border_pixels(outer_rings(rows["geometry"]))
        low = np.minimum.reduceat(contours.points, contours.offsets[:-1])
        high = np.maximum.reduceat(contours.points, contours.offsets[:-1]) + 1
        boxes = Rings(np.hstack([low[:, ::-1], high[:, ::-1]]).reshape(-1, 2), 2 * np.arange(len(rows) + 1))
        x, y = (numbers(rows[axis].to_numpy() - 0.5, 2) for axis in "xy")
        confidence = np.max([rows[f"probability_{name}"].to_numpy() for name in class_names], axis=0)
        return join(
            *('"', numbers(index * BATCH_ROWS + 1 + np.arange(len(rows)), 0), '":{'),
            *('"bbox":', point_lists(boxes, 0)),
            *(',"centroid":[', x, ",", y, "]"),
            *(',"contour":', point_lists(contours, 0)),
            *(',"type_prob":', numbers(confidence, 4)),
            *(',"type":', numbers(class_indices(rows, class_names) + 1, 0), "}"),
        )

    with atomic_path(path) as partial, partial.open("wb") as file:
        batches = (entries(index, rows) for index, rows in enumerate(rebatch(tables, BATCH_ROWS)))
        write_items(file, '{"mag":null,"nuc":{', batches, "}}")


def _border_pixels(rings: Rings) -> Rings:
    """The pixel just inside each corner of the rings, as open contours that OpenCV fills to the same mask."""
    offsets = rings.offsets - np.arange(len(rings.offsets))
    closing = rings.offsets[1:] - 1
    corners = np.delete(rings.points, closing, axis=0)
    leaving = np.delete(np.sign(np.diff(rings.points, axis=0, append=0)), closing, axis=0)
    arriving = np.roll(leaving, 1, axis=0)
    arriving[offsets[:-1]] = leaving[offsets[1:] - 1]
    inward = np.sign(arriving + leaving)[:, ::-1] * (-1, 1)
    return Rings(np.floor(corners + inward / 2), offsets)
