"""What the report on one slide's nuclei shows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gsnhv_jax.classes import class_colours
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.reports.fields import FIELD_UM, Field, choose_fields, dotted_thumbnail, read_field
from gsnhv_jax.reports.page import (
    Histogram,
    Key,
    Mark,
    Picture,
    Section,
    Table,
    overview,
    round_down,
    svg_path,
    write_report,
)
from gsnhv_jax.reports.quality import focus_headline, quality_sections
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.density import DensityGrid
from gsnhv_jax.results.nuclei import Nuclei

_INK = (34, 28, 43)
_HISTOGRAM_BARS = 40
_MAP_SIDE = 700
# Every outline is shown of an image up to this size, and dots past it.
_OUTLINED_SIDE_UM = 400
_OUTLINED_SIDE_PIXELS = 2048


def write_nuclei_report(path: Path, nuclei: Nuclei, summary: Mapping[str, Any]) -> None:
    """Write the page."""
    slide, colours, grid = nuclei.slide, class_colours(nuclei.class_names), DensityGrid(nuclei)
    width, height = slide.size
    # A tile no larger than a field is its own field, and too small for its density to vary.
    is_one_field = max(slide.size) <= min(FIELD_UM / slide.mpp, _OUTLINED_SIDE_PIXELS)
    fields = [] if is_one_field else [read_field(nuclei, box, title) for title, box in choose_fields(grid)]
    boxes = [
        Mark(
            f"M{box.left} {box.top}h{box.width}v{box.height}h-{box.width}Z",
            _INK,
            str(number),
            (box.right, box.top),
        )
        for number, box in enumerate((field.box for field in fields), 1)
    ]
    if max(slide.size) <= min(_OUTLINED_SIDE_UM / slide.mpp, _OUTLINED_SIDE_PIXELS):
        everything = _outlined(
            read_field(nuclei, slide.bounds), "Every nucleus, outlined by class.", colours, slide.mpp
        )
    else:
        caption = "Nuclei as dots, coloured by class."
        everything = Picture(dotted_thumbnail(nuclei), caption, slide.mpp, extent=slide.size)
    crops = [
        _outlined(field, f"{number}. {field.title}{_position(field.box, slide)}", colours, slide.mpp)
        for number, field in enumerate(fields, 1)
    ]
    left_out = summary.get("mitotic_left_out")
    sections = [
        Section(
            "Overview",
            "Check that no tissue was left out. Click to enlarge."
            + " Numbers mark the fields below." * bool(fields),
            [overview(slide, boxes), everything],
            width=480,
        ),
        *quality_sections(slide),
        Section(
            "Nuclei by class",
            "The classes are the model's guess from the look of each nucleus and its surroundings. On "
            "tissue unlike its training images, such as another organ, whole areas can get the wrong class."
            + (f" {left_out:,} under mitoses are left out of the inflammatory cells." if left_out else ""),
            [_class_table(summary, colours)],
        ),
        Section(
            "Regions",
            "A nucleus counts in each region that holds its centre.",
            [_region_table(summary)] if summary["regions"] else [],
        ),
        Section(
            "Judge the outlines",
            "Fields at full resolution. Look for missed, merged or split nuclei and wrong classes before you "
            "trust the counts. Untick “Show outlines” to see the bare tissue.",
            crops,
            width=270,
        ),
        Section(
            "Density",
            f"Smoothed over about {2 * grid.smoothing_um:.0f} µm. Each map has a scale of its own.",
            [] if is_one_field else _density_maps(grid),
            width=270,
        ),
        Section(
            "Nuclear size",
            "Area in section. The last bar also holds everything larger.",
            _histograms(grid, colours),
        ),
    ]
    write_report(
        path,
        title=slide.name,
        subtitle=f"Nuclei in H&E tissue · {width:,} × {height:,} pixels at {slide.mpp:.4g} µm per pixel",
        headline={
            "nuclei": f"{summary['count']:,}",
            "mm² of tissue": _area(summary["tissue_mm2"]),
            "nuclei per mm²": _number(summary["density_per_mm2"], ",.0f"),
            **focus_headline(slide),
        },
        sections=sections,
        provenance=slide.provenance,
        legend=dict(zip(grid.class_names, colours.tolist(), strict=True)),
    )


def _number(value: float | None, style: str) -> str:
    return "–" if value is None else format(value, style)


def _area(mm2: float) -> str:
    return format(mm2, ",.0f" if mm2 >= 100 else ".3g")


def _position(box: Box, slide: AnalysedSlide) -> str:
    """The field's centre as QuPath's viewer shows it: µm from the corner of the scanned bounds."""
    x, y = (np.add(box[:2], box[2:]) / 2 - slide.offset) * slide.mpp_xy
    return f"\nx {x:.0f} µm, y {y:.0f} µm"


def _outlined(field: Field, caption: str, colours: np.ndarray, mpp: float) -> Picture:
    paths = [""] * len(colours)
    for ring, kind in zip(field.outlines, field.types, strict=True):
        paths[kind] += svg_path(ring[:-1])
    marks = [Mark(path, colour) for path, colour in zip(paths, colours.tolist(), strict=True) if path]
    return Picture(field.rgb, caption, mpp, marks)


def _class_table(summary: Mapping[str, Any], colours: np.ndarray) -> Table:
    styles = {"count": ",", "fraction": ".1%", "density_per_mm2": ",.0f", "mean_area_um2": ".1f"}
    rows = [
        [name, *(_number(figures[key], style) for key, style in styles.items())]
        for name, figures in summary["classes"].items()
    ]
    return Table(["Class", "Nuclei", "Share", "Per mm²", "Mean area, µm²"], rows, colours.tolist())


def _region_table(summary: Mapping[str, Any]) -> Table:
    def cell(figures: Mapping[str, Any]) -> str:
        return f"{figures['count']:,} ({_number(figures['density_per_mm2'], ',.0f')}/mm²)"

    rows = [
        [region["name"], _area(region["tissue_mm2"]), cell(region), *map(cell, region["classes"].values())]
        for region in summary["regions"]
    ]
    return Table(["Region", "Tissue, mm²", "All nuclei", *summary["classes"]], rows)


def _density_maps(grid: DensityGrid) -> list[Picture]:
    slide = grid.slide
    layers = [("All nuclei", grid.counts.sum(axis=0))]
    if len(grid.class_names) > 1:
        layers += zip(grid.class_names, grid.counts, strict=True)
    shrink = min(1, _MAP_SIDE / max(slide.thumbnail.shape))
    size = [max(1, round(side * shrink)) for side in slide.thumbnail.shape[1::-1]]
    grey = cv2.cvtColor(slide.thumbnail, cv2.COLOR_RGB2GRAY)
    faint = cv2.cvtColor(cv2.resize(grey, size, interpolation=cv2.INTER_AREA) // 5 + 204, cv2.COLOR_GRAY2RGB)
    analysed = (slide.analysed_share(faint.shape) > 0.5).view(np.uint8)
    # Pale for few and dark for many, as in the stain itself.
    levels = np.linspace(255, 30, 256).astype(np.uint8)
    ramp = np.ascontiguousarray(cv2.applyColorMap(levels, cv2.COLORMAP_MAGMA).reshape(256, 1, 3)[..., ::-1])

    maps = []
    for name, counts in layers:
        if counts.any():
            density = grid.density(counts)
            peak = np.quantile(density[counts > 0], 0.99)
            high = np.ceil(peak / round_down(peak / 10)) * round_down(peak / 10)
            level = cv2.convertScaleAbs(cv2.resize(density, size), alpha=255 / high)
            heat = cv2.multiply(cv2.applyColorMap(level, ramp), faint, scale=1 / 255)
            key = Key(ramp[::17, 0].astype(int).tolist(), high, "per mm²")
            rgb = cv2.copyTo(heat, analysed, faint.copy())
            maps.append(Picture(rgb, name, slide.mpp, key=key, extent=slide.size))
    return maps


def _histograms(grid: DensityGrid, colours: np.ndarray) -> list[Histogram]:
    cumulative = grid.areas.sum(axis=0).cumsum()
    bar_um2 = 1 + int(np.searchsorted(cumulative, 0.99 * cumulative[-1])) // _HISTOGRAM_BARS
    edges = bar_um2 * np.arange(_HISTOGRAM_BARS + 1)
    bars = np.add.reduceat(grid.areas, edges[:-1], axis=1)
    return [
        Histogram(name, edges.tolist(), counts, colour, "Area, µm²")
        for name, counts, colour in zip(grid.class_names, bars.tolist(), colours.tolist(), strict=True)
        if any(counts)
    ]
