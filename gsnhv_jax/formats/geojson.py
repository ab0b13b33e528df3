"""GeoJSON detections that QuPath imports."""

import gzip
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.classes import class_colours
from gsnhv_jax.formats.json_text import BATCH_ROWS, join, numbers, point_lists, write_items
from gsnhv_jax.formats.tables import class_indices, rebatch
from gsnhv_jax.geometry.wkb import Rings, is_compound, outer_rings

COORDINATE_DECIMALS = 2  # QuPath snaps to 0.01 px, so what we write is what it checks for validity.
MEASUREMENT_DECIMALS = 4


def write_geojson(
    path: Path,
    tables: Iterable[pa.Table],
    *,
    class_names: Sequence[str],
    offset: tuple[float, float] = (0, 0),
    centroids: bool = False,
) -> None:
    """Stream rows into a FeatureCollection, gzipped if `path` ends in `.gz`.

    Args:
        path: The file to write.
        tables: Rows with `x`, `y` and `class`. A `geometry` column of WKB polygons gives outlines, and
            without one the rows are points. Every other float column becomes a measurement.
        class_names: All the classes, in the order that sets their colours.
        offset: Subtracted from every x, y: QuPath crops a slide to its scanned bounds.
        centroids: Write points even where there are outlines.
    """
    classifications = pa.array(
        json.dumps({"name": name, "color": colour}, separators=(",", ":"))
        for name, colour in zip(class_names, class_colours(class_names).tolist(), strict=True)
    )

    def features(rows: pa.RecordBatch) -> pa.Array:
        as_points = centroids or "geometry" not in rows.column_names
        return join(
            '{"type":"Feature","geometry":',
            _points(rows, offset) if as_points else _polygons(rows["geometry"], offset),
            ',"properties":{"objectType":"detection","classification":',
            classifications.take(class_indices(rows, class_names)),
            ',"measurements":{',
            *_measurements(rows),
            "}}}",
        )

    with atomic_path(path) as partial, partial.open("wb") as plain:
        # No name or time in the header: the same rows give the same bytes.
        file = gzip.GzipFile("", "wb", 1, plain, mtime=0) if path.suffix == ".gz" else plain
        with file:
            batches = map(features, rebatch(tables, BATCH_ROWS))
            write_items(file, '{"type":"FeatureCollection","features":[', batches, "]}")


def _points(rows: pa.RecordBatch, offset: tuple[float, float]) -> pa.Array:
    x = numbers(rows["x"].to_numpy() - offset[0], COORDINATE_DECIMALS)
    y = numbers(rows["y"].to_numpy() - offset[1], COORDINATE_DECIMALS)
    return join('{"type":"Point","coordinates":[', x, ",", y, "]}")


def _polygons(geometry: pa.Array, offset: tuple[float, float]) -> pa.Array:
    points, offsets = outer_rings(geometry)
    shells = point_lists(Rings(points - offset if any(offset) else points, offsets), COORDINATE_DECIMALS)
    polygons = join('{"type":"Polygon","coordinates":[', shells, "]}")
    compound = is_compound(geometry)
    if compound.true_count:
        import shapely

        shapes = shapely.from_wkb(geometry.filter(compound).to_pylist())
        snapped = shapely.transform(shapes, lambda xy: np.round(xy - offset, COORDINATE_DECIMALS))
        polygons = pc.replace_with_mask(polygons, compound, pa.array(shapely.to_geojson(snapped)))
    return polygons


def _measurements(rows: pa.RecordBatch) -> list[str | pa.Array]:
    parts: list[str | pa.Array] = []
    for field in rows.schema:
        if pa.types.is_floating(field.type) and field.name not in ("x", "y"):
            key = f"{',' if parts else ''}{json.dumps(field.name)}:"
            parts += [key, numbers(rows[field.name], MEASUREMENT_DECIMALS)]
    return parts
