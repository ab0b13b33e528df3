"""One page on many slides: the unusual ones first, and every plot on one scale for all."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from gsnhv_jax.classes import class_colours
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import FILE_NAMES, MITOSES_PAGE
from gsnhv_jax.reports.page import Cell, Dot, Dots, Section, Table, is_our_page, write_report
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.stored import StoredSlide
from gsnhv_jax.results.summary import Row, columns_of

_log = logging.getLogger(__name__)

_THUMBNAIL = (192, 128)  # Twice the size at which it is shown.
_BLURRED_SHARE = 0.1
_FEWEST_TO_COMPARE = 3
_DEVIATIONS = 3.5  # Iglewicz and Hoaglin's bound on a score from the median absolute deviation.
# By column: the least ratio to the cohort's median that is worth a look, and the words for low and high.
_UNUSUAL = {
    "tissue_mm2": (3.0, "little tissue", "much tissue"),
    "median_hematoxylin": (1.25, "pale stain", "dark stain"),
    "median_area_um2": (1.25, "small nuclei", "large nuclei"),
}
# By column: its heading and its format.
_SHOWN = {
    "tissue_mm2": ("Tissue, mm²", ".3g"),
    "out_of_focus": ("Out of focus", ".0%"),
    "median_hematoxylin": ("Stain", ".2f"),
    "median_area_um2": ("Nucleus, µm²", ".1f"),
    "density_per_mm2": ("Nuclei per mm²", ",.0f"),
    "inflammatory_per_mm2": ("Inflammatory per mm²", ",.0f"),
    "mitoses_per_mm2": ("Mitoses per mm²", ".1f"),
    "hotspot_count": ("In the hot spot", ",.0f"),
}
_CHECKS = {
    "tissue_mm2": ("Tissue analysed", "mm²"),
    "out_of_focus": ("Out of focus", "share of the tissue"),
    "median_hematoxylin": ("Stain", "median hematoxylin of nuclei, optical density"),
    "median_area_um2": ("Nuclear size", "median area, µm²"),
}
_BY_CLASS = {
    "density_per_mm2": ("Density", "nuclei per mm² of tissue"),
    "fraction": ("Fraction", "of all nuclei"),
    "median_area_um2": ("Nuclear size", "median area, µm²"),
}
_BY_PLACE = {
    "density_per_mm2": ("All nuclei", "per mm² of tissue"),
    "inflammatory_per_mm2": ("Inflammatory cells", "per mm² of tissue"),
    "inflammatory_per_100_epithelial": ("Inflammatory to epithelial", "per 100 epithelial cells"),
    "mitoses_per_mm2": ("Mitoses", "per mm² of tissue"),
    "hotspot_count": ("Hot spot", "mitoses in it"),
}

Flags = Mapping[str, Mapping[str, str]]  # By slide and column, what is unusual.


def find_outliers(slides: Sequence[Row]) -> Flags:
    """What sets each slide's row apart from the others in area, blur, stain or nuclear size."""
    flags: dict[str, dict[str, str]] = {row["slide"]: {} for row in slides}
    for column, (least_ratio, low, high) in _UNUSUAL.items():
        known = [row for row in slides if row.get(column) is not None]
        if len(known) < _FEWEST_TO_COMPARE:
            continue
        logs = np.log(np.maximum([row[column] for row in known], 1e-9))
        offsets = logs - np.median(logs)
        bound = max(_DEVIATIONS * 1.4826 * np.median(np.abs(offsets)), np.log(least_ratio))
        for row, offset in zip(known, offsets, strict=True):
            if abs(offset) > bound:
                flags[row["slide"]][column] = low if offset < 0 else high
    for row in slides:
        if (row.get("out_of_focus") or 0) >= _BLURRED_SHARE:
            flags[row["slide"]]["out_of_focus"] = "blurred"
    return flags


def write_cohort_report(path: Path, rows: Sequence[Row], records: Mapping[str, AnalysedSlide]) -> None:
    """Write the page on a table of counts, with the thumbnails of `records`, which go by `slide`."""
    if path.exists() and not is_our_page(path):
        _log.warning(f"{path} was edited or not written by gsnhv, and is kept; move it to get a new report")
        return
    has_nuclei = "inflammatory_per_mm2" in columns_of(rows)
    if not has_nuclei:
        rows = [row | {"mitoses_per_mm2": row["density_per_mm2"], "density_per_mm2": None} for row in rows]
    slides = [row for row in rows if row["region"] is None]
    flags = find_outliers(slides)
    slides.sort(key=lambda row: -len(flags[row["slide"]]))
    classes = [name.removeprefix("fraction_") for name in columns_of(rows) if name.startswith("fraction_")]
    colours = class_colours(classes).tolist()

    def dots(some: Sequence[Row], column: str) -> list[Dot]:
        known = (row for row in some if row.get(column) is not None)
        return [Dot(row[column], row["slide"], bool(flags[row["slide"]])) for row in known]

    checks = [
        Dots(*names, {"": [dot._replace(unusual=column in flags[dot.name]) for dot in dots(slides, column)]})
        for column, names in _CHECKS.items()
    ]
    by_class = [
        Dots(*names, {name: dots(slides, f"{key}_{name}") for name in classes}, colours)
        for key, names in _BY_CLASS.items()
    ]
    # A class's pooled row where the table has one, and otherwise each of its regions.
    classed = [row for row in rows if row["region_class"]]
    places: dict[str, list[Row]] = {"whole slide": slides}
    for row in [row for row in classed if row["region_id"] is None] or classed:
        places.setdefault(": ".join(filter(None, (row["region_class"], row.get("zone")))), []).append(row)
    by_place = [
        Dots(*names, {place: dots(some, column) for place, some in places.items()})
        for column, names in _BY_PLACE.items()
    ]

    unusual = sum(map(bool, flags.values()))
    models = sorted({row[key] for row in slides for key in ("model", "mitoses_model") if row.get(key)})
    is_mixed = len({row["model"] for row in slides} - {None}) > 1
    dot_note = "A dot is a slide, and the line is the median. Point at a dot for its name."
    write_report(
        path,
        title=f"{len(slides):,} slide{'s' * (len(slides) > 1)}",
        subtitle="Counts by a model, for research use. None is a clinical score."
        + " These slides were not all analysed with the same model, so compare them with care." * is_mixed,
        headline={
            "mm² of tissue": f"{sum(row['tissue_mm2'] or 0 for row in slides):,.1f}",
            "nuclei" if has_nuclei else "mitoses": f"{sum(row['count'] or 0 for row in slides):,}",
            "to look at first": f"{unusual:,}",
        },
        sections=[
            Section(
                "Slides",
                "Those that are blurred, or unlike the rest in area, stain or nuclear size, come first. "
                "That may be the tissue itself, or a fault of the scan or its scale. "
                "Each column's bars share a scale.",
                [_table(path, slides, flags, records, classes)],
            ),
            *(
                Section(title, note, [plot for plot in plots if any(plot.series.values())], width)
                for title, note, plots, width in (
                    ("Checks", f"{dot_note} Ringed ones are unusual.", checks, 270),
                    ("By class", "Ringed slides are unusual in one of the checks.", by_class, 360),
                    (
                        "By region",
                        "Regions go by their class, and those without one are only in the table.",
                        by_place,
                        360,
                    ),
                )
            ),
        ],
        provenance={"model": models},
        legend=dict(zip(classes, colours, strict=True)),
    )


def _table(
    page: Path,
    slides: Sequence[Row],
    flags: Flags,
    records: Mapping[str, AnalysedSlide],
    classes: Sequence[str],
) -> Table:
    shown = [column for column in _SHOWN if any(row.get(column) is not None for row in slides)]
    highest = {column: max(row.get(column) or 0 for row in slides) or 1 for column in shown}
    highest["out_of_focus"], colours = 1, class_colours(classes).tolist()
    lines = []
    for row in slides:
        name, record = row["slide"], records[row["slide"]]
        cells = [
            Cell(
                name, ", ".join(flags[name].values()), _thumbnail(record), _link(page, record, bool(classes))
            )
        ]
        for column in shown:
            value = row.get(column)
            text = "–" if value is None else format(value, _SHOWN[column][1])
            bars = [((value or 0) / highest[column], None)]
            cells.append(Cell(text, bars=bars, unusual=column in flags[name]))
        shares = [
            (row.get(f"fraction_{name}") or 0, colour) for name, colour in zip(classes, colours, strict=True)
        ]
        lines.append([*cells, *([Cell("", bars=shares)] if classes else [])])
    return Table(
        ["Slide", *(_SHOWN[column][0] for column in shown), *(["Classes"] if classes else [])], lines
    )


def _thumbnail(record: AnalysedSlide) -> np.ndarray | None:
    try:
        rgb = record.preview() if isinstance(record, StoredSlide) else record.thumbnail
    except InputError:
        return None
    shrink = min(1, *np.divide(_THUMBNAIL, rgb.shape[1::-1]))
    size = [max(round(side * shrink), 1) for side in rgb.shape[1::-1]]
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)


def _link(page: Path, record: AnalysedSlide, has_nuclei: bool) -> str:
    """To the slide's own page, if it has one."""
    if not isinstance(record, StoredSlide):
        return ""
    target = record.folder / (FILE_NAMES["report"] if has_nuclei else MITOSES_PAGE)
    if not target.exists() or target.absolute().anchor != page.absolute().anchor:
        return ""
    return quote(os.fsencode(Path(os.path.relpath(target, page.parent)).as_posix()))
