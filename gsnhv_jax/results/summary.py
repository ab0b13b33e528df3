"""The figures of one place, and a summary's figures as rows of a table. docs/studies.md defines each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gsnhv_jax.classes import allowed_classes

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]

_KINDS = ("inflammatory", "epithelial", "stromal", "other")
_PLACE_COLUMNS = {"region_id": "id", "region": "name", "region_class": "class", "zone": "zone"}
_FIGURES = ("area_mm2", "tissue_mm2", "count", "density_per_mm2")
_NUCLEI_FIGURES = (
    "inflammatory_per_mm2",
    "inflammatory_per_100_epithelial",
    "mitotic",
    "mitotic_left_out",
    "median_area_um2",
    "median_hematoxylin",
)
HOTSPOT_COLUMNS = ("hotspot_count", "hotspot_mm2", "hotspot_tissue_mm2", "hotspot_x", "hotspot_y")


def ratio(amount: float | None, whole: float | None = 1) -> float | None:
    """To six significant digits, or `None` where either is unknown or there is nothing to divide by."""
    return float(f"{amount / whole:.6g}") if whole and amount is not None else None


def classes_of_kind(kind: str, class_names: Sequence[str]) -> tuple[np.ndarray, bool]:
    """(C,) which classes are wholly of one of `_KINDS`, and whether they hold every cell of that kind."""
    kinds = allowed_classes(class_names, _KINDS)
    members = kinds[:, _KINDS.index(kind)] & (kinds.sum(axis=1) == 1)
    holders = allowed_classes([kind], class_names)[0]
    # A class whose meaning is not known could be of this kind, unless the kind has a class of its own name.
    is_clear = kind in map(str.casefold, class_names) or kinds.any(axis=1).all()
    return members, bool(is_clear and holders.any() and members[holders].all())


def nuclei_figures(
    class_names: Sequence[str],
    types: np.ndarray,
    areas: np.ndarray,
    stains: np.ndarray,
    mitotic: np.ndarray | None,
    tissue_mm2: float | None,
) -> dict[str, Any]:
    """From each nucleus's class index, µm², hematoxylin and, where known, whether it is a mitosis."""
    inflammatory, has_inflammatory = classes_of_kind("inflammatory", class_names)
    epithelial, has_epithelial = classes_of_kind("epithelial", class_names)
    # Condensed chromosomes look like a lymphocyte's nucleus.
    left_out = np.zeros(len(types), bool) if mitotic is None else mitotic & inflammatory[types]
    kept = np.where(left_out, len(class_names), types)
    counts = np.bincount(kept, minlength=len(class_names))[: len(class_names)]

    classes = {}
    for index, (name, count) in enumerate(zip(class_names, counts.tolist(), strict=True)):
        own = areas[kept == index].astype(np.float64)
        low, median, high, p90 = np.percentile(own, [25, 50, 75, 90]) if count else (0, 0, 0, 0)
        classes[name] = {
            "count": count,
            "fraction": ratio(count, len(types)),
            "density_per_mm2": ratio(count, tissue_mm2),
            "mean_area_um2": ratio(own.sum(), count),
            "median_area_um2": ratio(median, count > 0),
            "iqr_area_um2": ratio(high - low, count > 0),
            "p90_area_um2": ratio(p90, count > 0),
        }
    immune = int(counts[inflammatory].sum()) if has_inflammatory else None
    return {
        "classes": classes,
        "inflammatory_per_mm2": ratio(immune, tissue_mm2),
        "inflammatory_per_100_epithelial": ratio(immune, counts[epithelial].sum() / 100 * has_epithelial),
        "mitotic": None if mitotic is None else int(mitotic.sum()),
        "mitotic_left_out": None if mitotic is None else int(left_out.sum()),
        "median_area_um2": ratio(float(np.median(areas))) if len(areas) else None,
        "median_hematoxylin": ratio(float(np.median(stains))) if len(stains) else None,
    }


def table_rows(summary: Mapping[str, Any], slide: str) -> list[Row]:
    """A row for the whole of the input that is called `slide`, and then one for each of its regions."""
    rows = []
    for number, part in enumerate((summary, *summary["regions"])):
        row = {"slide": slide, "input": summary["input"]}
        row |= {column: part.get(key) for column, key in _PLACE_COLUMNS.items()}
        row |= {key: part.get(key) for key in _FIGURES}
        if "tissue_mm2" not in part:  # From release 0.1.0, whose regions count their glass.
            row["region_id"] = str(number) if number else None
            row["tissue_mm2"] = None if summary["regions"] else part["area_mm2"]
        if "hotspot_count" in summary:
            circle = {f"hotspot_{key}": value for key, value in (part.get("hotspot") or {}).items()}
            row |= {key: (circle | dict(part)).get(key) for key in HOTSPOT_COLUMNS}
            row["threshold"] = summary.get("settings", {}).get("threshold")
        if "classes" in summary:
            row |= {key: part.get(key) for key in _NUCLEI_FIGURES}
        for name, values in part.get("classes", {}).items():
            row |= {f"{key}_{name}": value for key, value in values.items()}
        row |= {"model": summary.get("model", {}).get("fingerprint"), "mpp": summary["mpp"]}
        rows.append(row | {"out_of_focus": part.get("out_of_focus")})
    return rows


def columns_of(rows: Sequence[Row]) -> list[str]:
    """Every column that any row has, in the order of first use."""
    return list(dict.fromkeys(key for row in rows for key in row))


def data_frame(rows: Sequence[Row]) -> pandas.DataFrame:
    """The rows, in which a figure that is unknown is NaN."""
    import pandas

    frame = pandas.DataFrame(rows)
    blank = frame.columns[frame.isna().all()].difference([*_PLACE_COLUMNS, "model"])
    return frame.astype(dict.fromkeys(blank, float))
