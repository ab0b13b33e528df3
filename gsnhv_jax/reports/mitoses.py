"""What the page on one slide's mitoses shows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.reports.page import Mark, Picture, Section, Table, overview, write_report
from gsnhv_jax.reports.quality import focus_headline, quality_sections
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.mitoses import HOTSPOT_COLOUR, RING_COLOUR, RING_UM, Mitoses

GALLERY_LIMIT = 500
_GALLERY_UM = 40


def write_mitosis_report(path: Path, found: Mitoses, summary: Mapping[str, Any]) -> None:
    """Write the page."""
    slide = found.slide
    ring = max(max(slide.size) / 150, 8 / slide.mpp)
    marks = [Mark("".join(_circle(x, y, ring) for x, y in found.points), RING_COLOUR)]
    if spot := summary["hotspot"]:
        across, down = (spot["radius"] * slide.mpp / side for side in slide.mpp_xy)
        corner = (spot["x"] - across, spot["y"] - down)
        marks.append(Mark(_circle(spot["x"], spot["y"], across, down), HOTSPOT_COLOUR, "hot spot", corner))
    gallery = [
        _close_up(slide, point, _caption(rank, row))
        for rank, (point, row) in enumerate(
            zip(found.points, found.to_arrow()[:GALLERY_LIMIT].to_pylist(), strict=False), 1
        )
    ]
    note = "The most certain first, with probability and x, y in pixels. Check them before you count."
    if any(summary["verdicts"].values()):
        note += " A reviewer has accepted {accepted}, rejected {rejected} and added {added}.".format_map(
            summary["verdicts"]
        )
    if len(gallery) < len(found.points):
        note += f" Only the first {len(gallery)} are shown; mitoses.csv lists them all."
    regions = [
        [region["name"], f"{region['tissue_mm2']:.3g}", f"{region['count']:,}", _density(region)]
        for region in summary["regions"]
    ]
    write_report(
        path,
        title=slide.name,
        subtitle=f"Mitoses found by a model, for research use · {slide.mpp:.4g} µm per pixel",
        headline={
            "mitoses": f"{summary['count']:,}",
            "mm² of tissue": f"{summary['tissue_mm2']:.3g}",
            "per mm²": _density(summary),
            f"in the densest {found.hotspot_mm2:g} mm²": "none given"
            if summary["hotspot_count"] is None
            else f"{summary['hotspot_count']:,}",
            **focus_headline(slide),
        },
        sections=[
            Section("Where they are", summary["hotspot_note"], [overview(slide, marks)]),
            *quality_sections(slide),
            Section(
                "Regions",
                "",
                [Table(["region", "mm² of tissue", "mitoses", "per mm²"], regions)] if regions else [],
            ),
            Section("Detections", note, gallery, width=130),
        ],
        provenance=slide.provenance,
        legend={"mitosis": RING_COLOUR} | ({"hot spot": HOTSPOT_COLOUR} if spot else {}),
    )


def _caption(rank: int, row: Mapping[str, Any]) -> str:
    certainty = "added" if row["verdict"] == "added" else f"{row['probability']:.0%}"
    facts = ["accepted"] * (row["verdict"] == "accepted") + ["in the hot spot"] * row["in_hotspot"]
    return f"{rank}. {certainty} at {row['x']:.0f}, {row['y']:.0f}\n{', '.join(facts)}".strip()


def _close_up(slide: AnalysedSlide, point: np.ndarray, caption: str) -> Picture:
    x, y = point.astype(int).tolist()
    box = Box(x, y, x, y).grown(round(_GALLERY_UM / 2 / slide.mpp)).clipped(slide.bounds)
    ring = Mark(_circle(x - box.left, y - box.top, RING_UM / slide.mpp), RING_COLOUR)
    return Picture(slide.read(box), caption, marks=[ring])


def _circle(x: float, y: float, radius: float, upright_radius: float | None = None) -> str:
    arc = f"a{radius:.1f} {upright_radius or radius:.1f} 0 1 0"
    return f"M{x - radius:.1f} {y:.1f}{arc} {2 * radius:.1f} 0{arc} {-2 * radius:.1f} 0"


def _density(figures: Mapping[str, Any]) -> str:
    return "no tissue" if figures["density_per_mm2"] is None else f"{figures['density_per_mm2']:.1f}"
