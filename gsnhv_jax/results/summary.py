"""Counts and densities, for either job's summary."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gsnhv_jax.formats.tables import class_indices, rebatch
from gsnhv_jax.results.analysed import AnalysedSlide, points_within
from gsnhv_jax.tiling.tissue_area import without_lost

_BATCH_ROWS = 8192


def summarise(
    slide: AnalysedSlide, tables: Iterable[pa.Table], class_names: Sequence[str] = ()
) -> dict[str, Any]:
    """The figures of rows with `x` and `y`. An object counts in each region that holds its centroid.

    With `class_names`, the rows also need `class` and `area_um2`, and each class gets figures of its own.
    """
    shapes = []
    if slide.regions:
        import shapely

        shapes = [shape.intersection(shapely.box(*slide.bounds)) for _, shape in slide.regions]
        shapely.prepare(shapes)

    # The first row is for the whole input, the others for the regions.
    counts = np.zeros((1 + len(shapes), len(class_names) or 1), np.int64)
    areas = np.zeros(counts.shape)
    for rows in rebatch(tables, _BATCH_ROWS):
        types = class_indices(rows, class_names) if class_names else np.zeros(len(rows), int)
        area = rows["area_um2"].to_numpy() if class_names else np.zeros(len(rows))
        x, y = rows["x"].to_numpy(), rows["y"].to_numpy()
        inside = (points_within(shape, x, y) for shape in shapes)
        for index, members in enumerate([np.arange(len(rows)), *inside]):
            counts[index] += np.bincount(types[members], minlength=counts.shape[1])
            areas[index] += np.bincount(types[members], area[members], minlength=counts.shape[1])

    mm2_per_pixel = (slide.mpp / 1000) ** 2
    regions = [
        {
            "name": name,
            **_figures(without_lost(shape, slide.lost).area * mm2_per_pixel, count, area, class_names),
        }
        for (name, _), shape, count, area in zip(slide.regions, shapes, counts[1:], areas[1:], strict=True)
    ]
    return {
        "input": slide.name,
        **_figures(slide.area_mm2, counts[0], areas[0], class_names),
        "regions": regions,
        **slide.record(),
    }


def _figures(
    area_mm2: float, counts: np.ndarray, nuclear_areas: np.ndarray, class_names: Sequence[str]
) -> dict[str, Any]:
    total = int(counts.sum())
    classes = {
        name: {
            "count": count,
            "fraction": _ratio(count, total),
            "density_per_mm2": _ratio(count, area_mm2),
            "mean_area_um2": _ratio(nuclear_area, count),
        }
        for name, count, nuclear_area in zip(class_names, counts.tolist(), nuclear_areas, strict=False)
    }
    figures = {"count": total, "area_mm2": _ratio(area_mm2, 1), "density_per_mm2": _ratio(total, area_mm2)}
    return figures | ({"classes": classes} if classes else {})


def _ratio(amount: float, whole: float) -> float | None:
    """To six significant digits, or `None` where there is nothing to divide by."""
    return float(f"{amount / whole:.6g}") if whole else None
