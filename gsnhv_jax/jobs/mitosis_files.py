"""The files of one image or slide, from its mitoses."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gsnhv_jax.formats.geojson import annotation, write_geojson
from gsnhv_jax.formats.names import MITOSES_CSV, MITOSES_GEOJSON
from gsnhv_jax.formats.tables import write_csv
from gsnhv_jax.results import edits
from gsnhv_jax.results.mitoses import HOTSPOT_COLOUR, Mitoses

LISTED_COLUMNS = ("x", "y", "probability", "in_hotspot", "verdict")


def listed_rows(found: Mitoses) -> list[tuple[Any, ...]]:
    """`LISTED_COLUMNS` of each mitosis."""
    (x, y), inside = found.points.T.round(2), found.to_arrow()["in_hotspot"].to_numpy().astype(int)
    columns = (x, y, found.probabilities.round(4), inside, found.column("verdict"))
    return list(zip(*(column.tolist() for column in columns), strict=True))


def write_mitosis_file(path: Path, found: Mitoses, summary: Mapping[str, Any]) -> None:
    """Write whichever of the CSV, the GeoJSON and the page `path` is named as."""
    if path.name not in (MITOSES_CSV, MITOSES_GEOJSON):
        from gsnhv_jax.reports.mitoses import write_mitosis_report

        return write_mitosis_report(path, found, summary)
    edits.remember(path, None)
    if path.name == MITOSES_CSV:
        write_csv(path, LISTED_COLUMNS[:3], (row[:3] for row in listed_rows(found)))
    else:
        _write_geojson(path, found)
    edits.remember(path, edits.read_listing(path, found.slide))


def _write_geojson(path: Path, found: Mitoses) -> None:
    rows, slide = found.to_arrow(), found.slide
    rows = rows.drop_columns("in_hotspot").append_column("in_hotspot", rows["in_hotspot"].cast(pa.float32()))
    circles = []
    if spot := found.hotspot():
        name = f"Densest {found.hotspot_mm2:g} mm²: {len(spot.members)}"
        outline = {
            "type": "Polygon",
            "coordinates": [(np.array(spot.outline.exterior.coords) - slide.offset).round(2).tolist()],
        }
        circles.append(
            annotation(outline, "Hot spot", HOTSPOT_COLOUR, name) | {"id": found.uuid_prefix + "f" * 12}
        )
    write_geojson(
        path,
        [rows],
        class_names=found.class_names,
        offset=slide.offset,
        uuid_prefix=found.uuid_prefix,
        drawn=circles,
    )
