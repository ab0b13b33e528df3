"""The files for one image or slide from its mitoses: points, a summary with the hot spot, and a report."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import pyarrow as pa

from gsnhv_jax.atomic import write_json
from gsnhv_jax.formats.geojson import write_geojson
from gsnhv_jax.formats.tables import write_csv
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.reports.page import Mark, Picture, Section, Table, overview, write_report
from gsnhv_jax.results.analysed import AnalysedSlide, points_within
from gsnhv_jax.results.hotspot import HOTSPOT_MM2, densest_circle
from gsnhv_jax.tiling.tissue import find_tissue

if TYPE_CHECKING:
    from gsnhv_jax.mitosis.detector import Mitoses

SUMMARY_NAME = "mitoses.json"
FILE_NAMES = ("mitoses.csv", "mitoses.geojson", "mitoses.html", SUMMARY_NAME)
GALLERY_LIMIT = 500
_GALLERY_UM = 40
_FOUND, _HOTSPOT = (255, 215, 0), (0, 110, 255)  # Neither is the green that bounds the tissue.


def write_mitoses(folder: Path, analysis: AnalysedSlide, found: "Mitoses") -> dict[str, Any]:
    """Write `mitoses.csv`, `.geojson`, `.html` and last `.json`, whose content is returned."""
    columns = {
        "x": found.points[:, 0].round(2),
        "y": found.points[:, 1].round(2),
        "probability": found.probabilities.round(4),
    }
    write_csv(folder / "mitoses.csv", list(columns), np.column_stack(list(columns.values())).tolist())
    table = pa.table({**columns, "class": pa.repeat("Mitosis", len(found.points))})
    write_geojson(folder / "mitoses.geojson", [table], class_names=["Mitosis"], offset=analysis.offset)
    summary = summarise_mitoses(analysis, found.points)
    _write_report(folder / "mitoses.html", analysis, found, summary)
    write_json(folder / SUMMARY_NAME, summary)
    return summary


def summarise_mitoses(analysis: AnalysedSlide, points: np.ndarray) -> dict[str, Any]:
    """Counts and densities, of the whole and of each region, and the densest circle or why there is none."""
    mm2_per_pixel = (analysis.mpp / 1000) ** 2
    regions = [
        {"name": name, **_figures(len(points_within(shape, *points.T)), shape.area * mm2_per_pixel)}
        for name, shape in analysis.regions
    ]
    return {
        "input": analysis.name,
        **_figures(len(points), analysis.area_mm2),
        **_hotspot(analysis, points),
        "regions": regions,
        **analysis.record(),
    }


def write_mitosis_cohort(path: Path, summaries: Iterable[Mapping[str, Any]]) -> None:
    """Write one CSV row for each summary, and after it one for each of its regions."""
    figures = ["area_mm2", "count", "density_per_mm2", "hotspot_count"]
    rows = [
        [
            summary["input"],
            part.get("name"),
            *(part.get(key) for key in figures),
            summary["model"]["fingerprint"],
        ]
        for summary in summaries
        for part in (summary, *summary["regions"])
    ]
    write_csv(path, ["input", "region", *figures, "model"], rows)


def _figures(count: int, area_mm2: float) -> dict[str, Any]:
    density = float(f"{count / area_mm2:.6g}") if area_mm2 else None
    return {"count": count, "area_mm2": float(f"{area_mm2:.6g}"), "density_per_mm2": density}


def _hotspot(analysis: AnalysedSlide, points: np.ndarray) -> dict[str, Any]:
    tissue = analysed = np.ones((256, 256), bool) if analysis.mask is None else analysis.mask
    cell = np.divide(analysis.size, tissue.shape[::-1])
    if analysis.regions:  # A drawn region may take in glass.
        cells = cv2.resize(analysis.thumbnail, tissue.shape[::-1], interpolation=cv2.INTER_AREA)
        tissue = analysed & find_tissue(cells, cell.max() * analysis.mpp)
    cell_mm2 = analysis.area_mm2 / max(int(np.count_nonzero(analysed)), 1)
    tissue_mm2 = np.count_nonzero(tissue) * cell_mm2
    if tissue_mm2 < HOTSPOT_MM2:
        shown = np.floor(tissue_mm2 * 100) / 100
        note = f"No hot spot: it needs {HOTSPOT_MM2:g} mm² of tissue, and {shown:g} mm² was analysed."
        return {"hotspot_count": None, "hotspot": None, "hotspot_note": note}
    if not len(points):
        return {"hotspot_count": 0, "hotspot": None, "hotspot_note": "No hot spot: no mitoses were found."}

    radius = np.sqrt(HOTSPOT_MM2 / np.pi) * 1000 / analysis.mpp
    centre, inside = densest_circle(points, radius)
    across = (np.arange(tissue.shape[1]) + 0.5) * cell[0] - centre[0]
    down = (np.arange(tissue.shape[0]) + 0.5) * cell[1] - centre[1]
    columns, rows = np.abs(across) <= radius, np.abs(down) <= radius
    covered = tissue[np.ix_(rows, columns)] & (np.hypot(across[columns], down[rows, None]) <= radius)
    filled = min(float(covered.sum() * cell_mm2), HOTSPOT_MM2)
    circle = {"x": centre[0], "y": centre[1], "radius": radius, "tissue_mm2": filled}
    return {
        "hotspot_count": len(inside),
        "hotspot": {key: round(float(value), 2) for key, value in circle.items()},
        "hotspot_note": f"The densest {HOTSPOT_MM2:g} mm² circle holds {len(inside):,}, "
        f"in {filled:.2f} mm² of analysed tissue.",
    }


def _write_report(path: Path, analysis: AnalysedSlide, found: "Mitoses", summary: Mapping[str, Any]) -> None:
    ring = max(max(analysis.size) / 150, 8 / analysis.mpp)
    marks = [Mark("".join(_circle(x, y, ring) for x, y in found.points), _FOUND)]
    if spot := summary["hotspot"]:
        corner = (spot["x"] - spot["radius"], spot["y"] - spot["radius"])
        marks.append(Mark(_circle(spot["x"], spot["y"], spot["radius"]), _HOTSPOT, "hot spot", corner))
    gallery = [
        _close_up(analysis, point, f"{rank}. {probability:.0%} at {point[0]:.0f}, {point[1]:.0f}")
        for rank, point, probability in zip(range(1, GALLERY_LIMIT + 1), *found, strict=False)
    ]
    note = "The most certain first, with probability and x, y in pixels. Check them before you count."
    if len(gallery) < len(found.points):
        note += f" Only the first {len(gallery)} are shown; mitoses.csv lists them all."
    regions = [
        [region["name"], f"{region['area_mm2']:.3g}", f"{region['count']:,}", _density(region)]
        for region in summary["regions"]
    ]
    write_report(
        path,
        title=analysis.name,
        subtitle="Mitoses found by a model, for research use",
        headline={
            "mitoses": f"{summary['count']:,}",
            "mm² analysed": f"{summary['area_mm2']:.3g}",
            "per mm²": _density(summary),
            f"in the densest {HOTSPOT_MM2:g} mm²": "none given"
            if summary["hotspot_count"] is None
            else f"{summary['hotspot_count']:,}",
        },
        sections=[
            Section("Where they are", summary["hotspot_note"], [overview(analysis, marks)]),
            Section(
                "Regions", "", [Table(["region", "mm²", "mitoses", "per mm²"], regions)] if regions else []
            ),
            Section("Detections", note, gallery, width=130),
        ],
        provenance=analysis.provenance,
        legend={"mitosis": _FOUND} | ({"hot spot": _HOTSPOT} if spot else {}),
    )


def _close_up(analysis: AnalysedSlide, point: np.ndarray, caption: str) -> Picture:
    x, y = point.astype(int).tolist()
    box = Box(x, y, x, y).grown(round(_GALLERY_UM / 2 / analysis.mpp)).clipped(Box(0, 0, *analysis.size))
    ring = Mark(_circle(x - box.left, y - box.top, 13 / analysis.mpp), _FOUND)
    return Picture(analysis.read(box.left, box.top, box.width, box.height), caption, marks=[ring])


def _circle(x: float, y: float, radius: float) -> str:
    arc = f"a{radius:.1f} {radius:.1f} 0 1 0"
    return f"M{x - radius:.1f} {y:.1f}{arc} {2 * radius:.1f} 0{arc} {-2 * radius:.1f} 0"


def _density(figures: Mapping[str, Any]) -> str:
    return "no tissue" if figures["density_per_mm2"] is None else f"{figures['density_per_mm2']:.1f}"
