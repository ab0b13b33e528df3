"""What a person changed in mitoses.csv or mitoses.geojson, by comparison with what it listed before."""

import json
import re
from pathlib import Path

import numpy as np
import shapely
from scipy.spatial import KDTree

from gsnhv_jax.atomic import write_json
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.annotations import read_annotations
from gsnhv_jax.formats.points import read_point_table
from gsnhv_jax.results.analysed import AnalysedSlide

# A listing is (N, 3): x, y in level-0 pixels, and one of these.
REJECTED, LISTED, ACCEPTED = -1, 0, 1

_SAME_PIXELS = 1.5  # A spreadsheet may round, and QuPath may snap.
_WORDS = {
    "": LISTED,
    **dict.fromkeys(("accepted", "accept", "added", "add", "yes", "y", "true", "1", "mitosis"), ACCEPTED),
    **dict.fromkeys(("rejected", "reject", "no", "n", "false", "0", "not mitosis"), REJECTED),
}
_MITOSIS = re.compile(r"^$|mitos|mitot|positive|accept")
_NEGATION = re.compile(r"\b(no|not|false|negative|like)\b|\bnon|reject|look|mimic|pseudo|fake|impost")


def is_mitosis_class(name: str) -> bool:
    """Whether a point of this class marks a mitosis, as one with no class does."""
    return bool(_MITOSIS.search(name.casefold())) and not _NEGATION.search(name.casefold())


def read_listing(path: Path, slide: AnalysedSlide) -> np.ndarray:
    """What either file lists now."""
    listing = _read_csv(path) if path.suffix == ".csv" else _read_geojson(path, slide.offset)
    if (outside := ((listing[:, :2] < -1) | (listing[:, :2] > np.add(slide.size, 1))).any(axis=1)).any():
        x, y, _ = listing[outside][0]
        raise InputError(
            f"{path}: the point at x {x:g}, y {y:g} is not on {slide.name}; correct or delete it"
        )
    return listing


def is_cut_short(path: Path, points: np.ndarray, probabilities: np.ndarray) -> bool:
    """Whether the CSV of these mitoses stops within a row that it lacks. Between rows it looks edited."""
    *whole, last = path.read_bytes().split(b"\n")
    if not last:
        return False
    columns = (*points.T.round(2).tolist(), probabilities.round(4).tolist())
    rows = (",".join(map(str, row)).encode() for row in zip(*columns, strict=True))
    lacking = {b"x,y,probability", *rows} - {line.strip() for line in whole}
    return any(row != last and (row + b"\r").startswith(last) for row in lacking)


def changes(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """The listing of verdicts that turn one listing into another. Deletions come first, so a move accepts."""
    deleted = before[(nearest(now, before) < 0) & (before[:, 2] != REJECTED)]
    was = np.append(before[:, 2], np.nan)[nearest(before, now)]
    changed = now[was != now[:, 2]]
    verdicts = np.concatenate(
        [np.full(len(deleted), REJECTED), np.where(changed[:, 2] == REJECTED, REJECTED, ACCEPTED)]
    )
    return np.column_stack([np.concatenate([deleted, changed])[:, :2], verdicts])


def nearest(listing: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each row of `wanted`, the row of `listing` at the same place, or -1."""
    distances, rows = KDTree(listing[:, :2]).query(wanted[:, :2], distance_upper_bound=_SAME_PIXELS)
    return np.where(np.isfinite(distances), rows, -1)


def remembered(path: Path) -> np.ndarray | None:
    """What the file listed when it was written, or when its edits were last taken over."""
    try:
        return np.array(json.loads(_memory(path).read_bytes()), float).reshape(-1, 3)
    except FileNotFoundError, ValueError:
        return None


def remember(path: Path, listing: np.ndarray | None) -> None:
    """Note what the file lists. Forget it before rewriting the file, so that a kill leaves no false edits."""
    if listing is None:
        _memory(path).unlink(missing_ok=True)
    else:
        write_json(_memory(path), listing.tolist())


def _memory(path: Path) -> Path:
    return path.with_name(f".{path.name}-listed")


def _read_csv(path: Path) -> np.ndarray:
    table = read_point_table(path)
    words = table.columns.get("verdict", np.full(len(table.xy), ""))
    for line, word in zip(table.lines, words.tolist(), strict=True):
        if word.casefold() not in _WORDS:
            raise InputError(
                f"{path}, line {line}: the verdict is {word!r}; write accepted, rejected or nothing"
            )
    return np.column_stack([table.xy, [_WORDS[word.casefold()] for word in words]])


def _read_geojson(path: Path, offset: tuple[float, float]) -> np.ndarray:
    """Points, and the centres of outlines that are classed as mitoses."""
    drawn = read_annotations(path)
    is_mitosis = np.array(list(map(is_mitosis_class, drawn.classes)), bool) & (drawn.kinds != "excluded")
    is_outline = (shapely.area(drawn.shapes) > 0) & is_mitosis & (drawn.classes != "")
    shapes = np.where(is_outline, shapely.centroid(drawn.shapes), drawn.shapes)
    wanted = shapely.get_dimensions(shapes) == 0
    xy, owners = shapely.get_coordinates(shapes[wanted], return_index=True)
    return np.column_stack([xy + offset, np.where(is_mitosis[wanted][owners], LISTED, REJECTED)])
