"""Crops around mitoses, listed in one table: `file,x,y,case,domain,mpp`, with a row for each mitosis."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import cv2
import numpy as np

from gsnhv_jax.data.mitosis_points import split_by_class
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.points import read_point_table
from gsnhv_jax.geometry.boxes import Box

CROP_TABLE = "labels.csv"
_PADDING_LEVEL = 24  # Black, as it comes back from a lossy file.


class ListedCrop(NamedTuple):
    """An image of the table. What the table doesn't say is "" or None. Positions are (N, 2) x, y."""

    path: Path
    case: str
    domain: str
    mpp: float | None
    mitoses: np.ndarray
    lookalikes: np.ndarray


def read_crop_table(path: Path) -> list[ListedCrop]:
    """The images that the table lists, by paths from its own folder. Only `file`, `x` and `y` are needed."""
    table = read_point_table(path)
    if "file" not in table.columns:
        raise InputError(f"{path}: has no column called file; give it the columns file,x,y,case,domain,mpp")
    rows_of = defaultdict(list)
    for row, name in enumerate(table.columns["file"]):
        rows_of[path.parent / PureWindowsPath(name).as_posix()].append(row)

    def stated(column: str, rows: list[int]) -> str:
        values = set(table.columns[column][rows].tolist()) - {""} if column in table.columns else set()
        if len(values) > 1:
            raise InputError(
                f"{path}, line {table.lines[rows[-1]]}: a second {column} for one file; keep one"
            )
        return min(values, default="")

    crops = []
    for image, rows in sorted(rows_of.items()):
        where = f"{path}, line {table.lines[rows[0]]}"
        if not image.is_file():
            raise InputError(f"{where}: {image} is missing; add it, or remove its rows")
        scale = stated("mpp", rows)
        try:
            mpp = float(scale) if scale else None
        except ValueError:
            raise InputError(f"{where}: the mpp {scale!r} is not a number; give µm per pixel") from None
        points = split_by_class(table.xy[rows], table.classes[rows], where)
        crops.append(ListedCrop(image, stated("case", rows), stated("domain", rows), mpp, *points))
    return crops


def without_padding(rgb: np.ndarray) -> Box:
    """The part of an (H, W, 3) crop inside the black that fills it out where it overhung its slide."""
    height, width = rgb.shape[:2]
    lit = rgb.max(axis=2) > _PADDING_LEVEL
    lines = np.outer(lit.mean(axis=1) > 0.1, lit.mean(axis=0) > 0.1)
    x, y, across, down = cv2.boundingRect(lines.view(np.uint8))
    # One pixel more on a padded side, which rescaling has darkened.
    box = Box(x + (x > 0), y + (y > 0), x + across - (x + across < width), y + down - (y + down < height))
    return Box(0, 0, width, height) if box.empty else box
