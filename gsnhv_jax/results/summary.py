"""Counts and densities of nuclei, for `summary.json` and the cohort's CSV."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gsnhv_jax.formats.tables import class_indices, rebatch, write_csv
from gsnhv_jax.results.analysed import AnalysedSlide, points_within

_BATCH_ROWS = 8192


def summarise_nuclei(
    analysis: AnalysedSlide, tables: Iterable[pa.Table], class_names: Sequence[str]
) -> dict[str, Any]:
    """The content of `summary.json`. A nucleus counts in each region that holds its centroid."""
    shapes = []
    if analysis.regions:
        import shapely

        frame = shapely.box(0, 0, *analysis.size)
        shapes = [shape.intersection(frame) for _, shape in analysis.regions]
        shapely.prepare(shapes)

    # The first row is for the whole input, the others for the regions.
    counts = np.zeros((1 + len(shapes), len(class_names)), np.int64)
    areas = np.zeros(counts.shape)
    for rows in rebatch((table.select(["x", "y", "class", "area_um2"]) for table in tables), _BATCH_ROWS):
        types, area = class_indices(rows, class_names), rows["area_um2"].to_numpy()
        x, y = rows["x"].to_numpy(), rows["y"].to_numpy()
        inside = (points_within(shape, x, y) for shape in shapes)
        for index, members in enumerate([np.arange(len(rows)), *inside]):
            counts[index] += np.bincount(types[members], minlength=len(class_names))
            areas[index] += np.bincount(types[members], area[members], minlength=len(class_names))

    mm2_per_pixel = (analysis.mpp / 1000) ** 2
    regions = [
        {"name": name, **_figures(shape.area * mm2_per_pixel, count, area, class_names)}
        for (name, _), shape, count, area in zip(analysis.regions, shapes, counts[1:], areas[1:], strict=True)
    ]
    return {
        "input": analysis.name,
        **_figures(analysis.area_mm2, counts[0], areas[0], class_names),
        "regions": regions,
        **analysis.record(),
    }


def write_cohort(path: Path, summaries: Iterable[Mapping[str, Any]]) -> None:
    """Write one CSV row for each summary, and after it one for each of its regions."""
    records = []
    for summary in summaries:
        for region, figures in [(None, summary), *((each["name"], each) for each in summary["regions"])]:
            record = {"input": summary["input"], "region": region}
            record |= {key: figures[key] for key in ("area_mm2", "count", "density_per_mm2")}
            for name, values in figures["classes"].items():
                record |= {f"{key}_{name}": value for key, value in values.items()}
            records.append(record | {"model": summary["model"]["fingerprint"]})
    columns = list(dict.fromkeys(key for record in records for key in record))
    write_csv(path, columns, ([record.get(key) for key in columns] for record in records))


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
        for name, count, nuclear_area in zip(class_names, counts.tolist(), nuclear_areas, strict=True)
    }
    return {
        "count": total,
        "area_mm2": _ratio(area_mm2, 1),
        "density_per_mm2": _ratio(total, area_mm2),
        "classes": classes,
    }


def _ratio(amount: float, whole: float) -> float | None:
    """To six significant digits, or `None` where there is nothing to divide by."""
    return float(f"{amount / whole:.6g}") if whole else None
