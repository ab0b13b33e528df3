"""GeoJSON detections that QuPath imports."""

import gzip
import json
import zipfile
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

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
_BATCHES_IN_A_PART = 8  # 16,384 nuclei, for which QuPath's parser needs about 300 MB.
_OPENING, _CLOSING = '{"type":"FeatureCollection","features":[', "]}"


def write_geojson(
    path: Path,
    tables: Iterable[pa.Table],
    *,
    class_names: Sequence[str],
    offset: tuple[float, float] = (0, 0),
    centroids: bool = False,
    uuid_prefix: str = "",
    drawn: Sequence[dict[str, Any]] = (),
) -> None:
    """Stream rows into a FeatureCollection, gzipped if `path` ends in `.gz`; or into a `.zip` of several.

    Args:
        path: The file to write.
        tables: Rows with `x`, `y` and `class`. A `geometry` column of WKB polygons gives outlines, and
            without one the rows are points. Every other float column becomes a measurement.
        class_names: All the classes, in the order that sets their colours.
        offset: Subtracted from every x, y: QuPath crops a slide to its scanned bounds.
        centroids: Write points even where there are outlines.
        uuid_prefix: All but the last 12 digits of each feature's UUID. Those are the `id` column.
        drawn: Features to put after the rows.
    """
    classifications = pa.array(
        json.dumps({"name": name, "color": colour}, separators=(",", ":"))
        for name, colour in zip(class_names, class_colours(class_names).tolist(), strict=True)
    )

    def features(rows: pa.RecordBatch) -> pa.Array:
        as_points = centroids or "geometry" not in rows.column_names
        return join(
            '{"type":"Feature",',
            *((f'"id":"{uuid_prefix}', _hexadecimal(rows["id"]), '",') if uuid_prefix else ()),
            '"geometry":',
            _points(rows, offset) if as_points else _polygons(rows["geometry"], offset),
            ',"properties":{"objectType":"detection","classification":',
            classifications.take(class_indices(rows, class_names)),
            ',"measurements":{',
            *_measurements(rows),
            "}}}",
        )

    batches = chain(
        map(features, rebatch(tables, BATCH_ROWS)), (pa.array([json.dumps(one)]) for one in drawn)
    )
    with atomic_path(path) as partial, partial.open("wb") as plain:
        # No name or time in a header: the same rows give the same bytes.
        if path.suffix == ".zip":
            with zipfile.ZipFile(plain, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for number, first in enumerate(batches, 1):
                    with archive.open(f"part-{number:04}.geojson", "w") as part:
                        some = chain([first], islice(batches, _BATCHES_IN_A_PART - 1))
                        write_items(part, _OPENING, some, _CLOSING)  # type: ignore[arg-type]
        else:
            with gzip.GzipFile("", "wb", 1, plain, mtime=0) if path.suffix == ".gz" else plain as file:
                write_items(file, _OPENING, batches, _CLOSING)


def annotation(
    geometry: dict[str, Any], class_name: str, colour: Sequence[int] | None, name: str = ""
) -> dict[str, Any]:
    """A feature that QuPath lets its user edit."""
    properties: dict[str, Any] = {"objectType": "annotation"} | ({"name": name} if name else {})
    if class_name:
        rgb = [128, 128, 128] if colour is None else list(map(int, colour))
        properties["classification"] = {"name": class_name, "color": rgb}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def _hexadecimal(ids: pa.Array) -> pa.Array:
    digits = np.frombuffer(ids.to_numpy().astype(">u8").tobytes().hex().encode(), "S16")
    return pc.binary_slice(pa.array(digits, pa.binary()), 4, 16).view(pa.string())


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
