"""The label files of the mitosis contests: MITOS's CSV and MIDOG's JSON. What class names mean."""

import json
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.points import read_number_rows, read_point_table

_MIDOG_MITOSIS, _MIDOG_LOOKALIKE = 1, 2
_MITOSIS = r"(?:mitos[ie]s|mitotic(?: (?:figure|cell)s?)?|mf)"
_MITOSIS_CLASS = re.compile(
    rf"(?:(?:true|a?typical|(?:ab)?normal) )?{_MITOSIS}(?: (?:a?typical|(?:ab)?normal))?"
    rf"|(?:{_MITOSIS} )?(?:pro|prometa|meta|ana|telo)phase|"
)
_LOOKALIKE_CLASS = re.compile(
    rf"(?:.* )?(?:not|non|no|false|fake|pseudo) ?(?:an? )?{_MITOSIS}|{_MITOSIS} ?(?:like|mimics?)(?: .*)?"
    rf"|(?:{_MITOSIS} )?(?:look ?alikes?|impost[eo]rs?|(?:hard )?negatives?|false(?: positives?)?|not?)"
)


def split_by_class(xy: np.ndarray, classes: np.ndarray, where: str | Path) -> tuple[np.ndarray, np.ndarray]:
    """(N, 2) points as (mitoses, look-alikes). Unclassed ones are mitoses; an unclear class is refused."""
    words = {
        name: " ".join(re.findall(r"[^\W_]+|[^\w\s:()/-]|-$", name.lower())) for name in classes.tolist()
    }
    for name, plain in words.items():
        if not (_MITOSIS_CLASS.fullmatch(plain) or _LOOKALIKE_CLASS.fullmatch(plain)):
            raise InputError(
                f"{where}: it is unclear whether points of class {name!r} are mitoses; "
                "class them as 'Mitosis' or 'Not mitosis', or leave them out"
            )
    mitosis = np.array([bool(_MITOSIS_CLASS.fullmatch(words[name])) for name in classes], bool)
    return xy[mitosis], xy[~mitosis]


def read_mitos_points(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The (mitoses, look-alikes) in lines of `x,y`, `x,y,class` or MITOS-ATYPIA-14's `x,y,confidence`."""
    table = read_point_table(path)
    return split_by_class(table.xy, table.classes, path)


def read_mitos_pixels(path: Path) -> np.ndarray:
    """(N, 2) centroids from MITOS 2012's lines, each of which lists one mitosis's pixels as `x,y,x,y,…`."""
    points = []
    for line, values in read_number_rows(path):
        if len(values) % 2:
            raise InputError(f"{path}, line {line}: an odd count of numbers; list each pixel as x,y")
        points.append(np.reshape(values, (-1, 2)).mean(axis=0) + 0.5)  # Pixel k has its centre at k + 0.5.
    return np.array(points).reshape(-1, 2)


def read_midog(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]] | None:
    """The (mitoses, look-alikes) of each image by file name, or None if the file is some other JSON.

    Images without any annotation are left out: MIDOG lists images that nobody labelled.
    """
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error}); download it again or move it away") from error
    if not (isinstance(content, dict) and {"images", "annotations"} <= content.keys()):
        return None
    try:
        names = {image["id"]: str(image["file_name"]) for image in content["images"]}
        found: dict[str, dict[int, list]] = defaultdict(lambda: {_MIDOG_MITOSIS: [], _MIDOG_LOOKALIKE: []})
        for annotation in content["annotations"]:
            left, top, right, bottom = map(float, annotation["bbox"])
            if not (left < right and top < bottom):
                raise ValueError(f"the box {annotation['bbox']} does not hold two corners")
            centre = ((left + right) / 2, (top + bottom) / 2)
            found[names[annotation["image_id"]]][int(annotation["category_id"])].append(centre)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: not MIDOG's layout ({error!r}); each annotation needs a listed image_id, "
            "a category_id of 1 or 2 and a bbox [x1, y1, x2, y2]"
        ) from error
    return {
        name: (np.reshape(kinds[_MIDOG_MITOSIS], (-1, 2)), np.reshape(kinds[_MIDOG_LOOKALIKE], (-1, 2)))
        for name, kinds in found.items()
    }
