"""What the page on one slide's mitoses shows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.reports.page import Mark, Picture, Section, Table, overview, write_report
from gsnhv_jax.reports.quality import focus_headline, quality_sections
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.hotspot import HOTSPOT_MM2
from gsnhv_jax.results.mitoses import Mitoses

GALLERY_LIMIT = 500
_GALLERY_UM = 40
_FOUND, _HOTSPOT = (255, 215, 0), (0, 110, 255)  # Neither is the green that bounds the tissue.


def write_mitosis_report(path: Path, found: Mitoses, summary: Mapping[str, Any]) -> None:
    """Write the page."""
    slide = found.slide
    ring = max(max(slide.size) / 150, 8 / slide.mpp)
    marks = [Mark("".join(_circle(x, y, ring) for x, y in found.points), _FOUND)]
    if spot := summary["hotspot"]:
        across, down = (spot["radius"] * slide.mpp / side for side in slide.mpp_xy)
        corner = (spot["x"] - across, spot["y"] - down)
        marks.append(Mark(_circle(spot["x"], spot["y"], across, down), _HOTSPOT, "hot spot", corner))
    gallery = [
        _close_up(slide, point, f"{rank}. {probability:.0%} at {point[0]:.0f}, {point[1]:.0f}")
        for rank, point, probability in zip(
            range(1, GALLERY_LIMIT + 1), found.points, found.probabilities, strict=False
        )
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
        title=slide.name,
        subtitle=f"Mitoses found by a model, for research use · {slide.mpp:.4g} µm per pixel",
        headline={
            "mitoses": f"{summary['count']:,}",
            "mm² analysed": f"{summary['area_mm2']:.3g}",
            "per mm²": _density(summary),
            f"in the densest {HOTSPOT_MM2:g} mm²": "none given"
            if summary["hotspot_count"] is None
            else f"{summary['hotspot_count']:,}",
            **focus_headline(slide),
        },
        sections=[
            Section("Where they are", summary["hotspot_note"], [overview(slide, marks)]),
            *quality_sections(slide),
            Section(
                "Regions", "", [Table(["region", "mm²", "mitoses", "per mm²"], regions)] if regions else []
            ),
            Section("Detections", note, gallery, width=130),
        ],
        provenance=slide.provenance,
        legend={"mitosis": _FOUND} | ({"hot spot": _HOTSPOT} if spot else {}),
    )


def _close_up(slide: AnalysedSlide, point: np.ndarray, caption: str) -> Picture:
    x, y = point.astype(int).tolist()
    box = Box(x, y, x, y).grown(round(_GALLERY_UM / 2 / slide.mpp)).clipped(slide.bounds)
    ring = Mark(_circle(x - box.left, y - box.top, 13 / slide.mpp), _FOUND)
    return Picture(slide.read(box), caption, marks=[ring])


def _circle(x: float, y: float, radius: float, upright_radius: float | None = None) -> str:
    arc = f"a{radius:.1f} {upright_radius or radius:.1f} 0 1 0"
    return f"M{x - radius:.1f} {y:.1f}{arc} {2 * radius:.1f} 0{arc} {-2 * radius:.1f} 0"


def _density(figures: Mapping[str, Any]) -> str:
    return "no tissue" if figures["density_per_mm2"] is None else f"{figures['density_per_mm2']:.1f}"
