"""Reads drawn shapes from QuPath's GeoJSON and Aperio ImageScope's XML.

Coordinates are x, y in level-0 pixels, as the file has them. QuPath counts from the corner of a slide's
scanned bounds, so add the slide's offset to those of a GeoJSON file.
"""

import gzip
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import shapely
from shapely import affinity
from shapely.geometry import shape

from gsnhv_jax.errors import InputError

ANNOTATION_SUFFIXES = (".geojson", ".geojson.gz", ".zip", ".json", ".xml")
WIDEST_GAP_SHARE = 0.35  # Of an open outline's length: a square may lack one side.
_LARGEST_ZIP_PART = 2**31  # Bytes, unpacked. QuPath itself fails far below this.

# QuPath 0.2 kept the kind of object in `id`, 0.3 in `object_type`, and later versions in `objectType`.
_QUPATH_KINDS = {
    **dict.fromkeys(("detection", "cell", "PathDetectionObject", "PathCellObject"), "detection"),
    **dict.fromkeys(("tmaCore", "tma_core", "TMACoreObject"), "region"),
    **dict.fromkeys(("tile", "root", "PathTileObject", "PathRootObject"), None),
}
_APERIO_RECTANGLE, _APERIO_ELLIPSE, _APERIO_ARROW, _APERIO_RULER, _APERIO_COUNTER = "12345"


@dataclass(frozen=True)
class Annotations:
    """The shapes of one file. Each array has an entry for each shape.

    Attributes:
        shapes: valid shapely geometries. A polygon that encloses nothing is empty.
        kinds: "annotation" (drawn, so a nucleus or a region), "detection" (a nucleus), "cell" (a whole
            cell whose nucleus was not outlined), "region" or "excluded".
        classes, names: strings, empty where there is none.
        mpp: µm per pixel, if the file states it.
        ids: QuPath's own, empty where there is none.
        predicted: the class that we gave a detection, as its probabilities tell; else empty.
    """

    shapes: np.ndarray
    kinds: np.ndarray
    classes: np.ndarray
    names: np.ndarray
    mpp: float | None = None
    ids: Sequence[str] = ()
    predicted: Sequence[str] = ()


class Points(NamedTuple):
    """(N, 2) x, y, and (N,) class names, empty where there is none."""

    xy: np.ndarray
    classes: np.ndarray


class _Shape(NamedTuple):
    geometry: shapely.Geometry
    kind: str
    class_name: str
    name: str
    id: str = ""
    predicted: str = ""


def read_annotations(path: Path) -> Annotations:
    """Every shape in a GeoJSON (also gzipped or zipped) or Aperio XML file, with crossed outlines mended."""
    found, mpp = _read_aperio(path) if path.suffix.lower() == ".xml" else (_read_geojson(path), None)
    shapes, kinds, classes, names = (np.array([row[field] for row in found], object) for field in range(4))
    if not (np.abs(shapely.get_coordinates(shapes)) < 2**31).all():
        raise InputError(f"{path} has a coordinate that is no pixel position. Export it again, in pixels.")
    crossed = ~shapely.is_valid(shapes)
    shapes[crossed] = shapely.make_valid(shapes[crossed], method="structure", keep_collapsed=False)
    return Annotations(
        shapes, kinds, classes, names, mpp, [row.id for row in found], [row.predicted for row in found]
    )


def origin_of(path: Path, scanned: tuple[int, int]) -> tuple[int, int]:
    """Where the file's positions count from: QuPath crops a slide to the corner of its `scanned` area."""
    return (0, 0) if path.suffix.lower() == ".xml" else scanned


def close_outlines(shapes: np.ndarray) -> np.ndarray:
    """The shapes, with a polygon for each line that nearly returns to its start."""
    lines = np.flatnonzero(shapely.get_type_id(shapes) == shapely.GeometryType.LINESTRING)
    gaps = shapely.distance(shapely.get_point(shapes[lines], 0), shapely.get_point(shapes[lines], -1))
    closed = shapes.copy()
    for index in lines[gaps <= WIDEST_GAP_SHARE * shapely.length(shapes[lines])]:
        if len(corners := shapes[index].coords) > 3:
            closed[index] = shapely.make_valid(
                shapely.Polygon(corners), method="structure", keep_collapsed=False
            )
    return closed


def read_points(path: Path) -> Points:
    """Return every point of every point annotation or detection. Lines and areas are skipped."""
    drawn = read_annotations(path)
    wanted = (shapely.get_dimensions(drawn.shapes) == 0) & (drawn.kinds != "excluded")
    xy, owners = shapely.get_coordinates(drawn.shapes[wanted], return_index=True)
    return Points(xy, drawn.classes[wanted][owners])


def is_other_archive(path: Path) -> bool:
    """Whether it is a ZIP that holds no GeoJSON, such as a download or ImageJ's set of outlines."""
    if path.suffix.lower() != ".zip":
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return not _json_parts(archive)
    except zipfile.BadZipFile:  # It is named if it is read.
        return False


def _json_parts(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    parts = archive.infolist()
    return [part for part in parts if re.search(r"(^|/)[^./][^/]*\.(geo)?json$", part.filename, re.I)]


def _documents(path: Path) -> Iterator[Any]:
    """The file's JSON, or that of each part of a ZIP."""
    try:
        if path.suffix.lower() != ".zip":
            content = path.read_bytes()
            yield json.loads(gzip.decompress(content) if path.suffix.lower() == ".gz" else content)
            return
        with zipfile.ZipFile(path) as archive:
            parts = _json_parts(archive)
            if not parts or any(part.file_size > _LARGEST_ZIP_PART for part in parts):
                cause = "a part of over 2 GiB" if parts else "no GeoJSON"
                raise InputError(f"{path} holds {cause}. In QuPath, export the annotations as GeoJSON.")
            for part in parts:
                yield json.loads(archive.read(part))
    except InputError:
        raise
    except (ValueError, EOFError, RuntimeError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Export it again as GeoJSON.") from None


def _read_geojson(path: Path) -> list[_Shape]:
    found: list[_Shape] = []
    for document in _documents(path):
        _add_shapes(found, document, path)
    return found


def _add_shapes(found: list[_Shape], document: Any, path: Path) -> None:
    try:
        with np.errstate(invalid="ignore"):  # Coordinates that are not finite are reported by the caller.
            for item in _geojson_shapes(document):
                found.append(item)
    except AttributeError, LookupError, TypeError, ValueError, RecursionError, shapely.errors.ShapelyError:
        raise InputError(
            f"{path}: object {len(found) + 1} is not a GeoJSON feature with pixel coordinates. "
            "In QuPath, use File > Export objects as GeoJSON."
        ) from None


def _geojson_shapes(node: Any) -> Iterator[_Shape]:
    """Walk a FeatureCollection, a bare array, a feature and its children, or a bare geometry."""
    if isinstance(node, list) or "features" in node:
        for feature in node if isinstance(node, list) else node["features"]:
            yield from _geojson_shapes(feature)
        return
    feature = node if "geometry" in node else {"geometry": node}
    properties = feature.get("properties") or {}
    stated = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    kind = _QUPATH_KINDS.get(str(stated), "annotation")
    nucleus = feature.get("nucleusGeometry") or properties.get("nucleusGeometry")
    is_missing = str(properties.get("isMissing")).lower() == "true"  # A core that fell off its TMA.
    if kind and not is_missing and (geometry := nucleus or feature["geometry"]):
        class_name = _class_name(properties.get("classification"))
        if stated in ("cell", "PathCellObject") and not nucleus:
            kind = "cell"
        if class_name.endswith("*"):  # QuPath ignores all such classes, and marks out places with "Region*".
            kind, class_name = "region" if class_name == "Region*" else "excluded", ""
        name = str(properties.get("name") or "").strip()
        own_id = feature.get("id")
        is_own = own_id is not None and not re.fullmatch(r"Path\w+Object|TMACoreObject", str(own_id))
        predicted = _likeliest(properties.get("measurements"), class_name)
        yield _Shape(_geometry(geometry), kind, class_name, name, str(own_id) if is_own else "", predicted)
    yield from _geojson_shapes(properties.get("childObjects") or feature.get("childObjects") or [])


def _likeliest(measurements: Any, class_name: str) -> str:
    """By the measurements named `probability_CLASS`. They are rounded, so a tie goes to `class_name`."""
    if isinstance(measurements, list):  # Before QuPath 0.4.
        measurements = {
            each.get("name"): each.get("value") for each in measurements if isinstance(each, dict)
        }
    chances = {
        str(key).removeprefix("probability_"): value
        for key, value in (measurements.items() if isinstance(measurements, dict) else ())
        if str(key).startswith("probability_") and isinstance(value, int | float)
    }
    return max(chances, key=lambda name: (chances[name], name == class_name), default="")


def _class_name(classification: Any) -> str:
    """QuPath writes a derived class such as "Tumor: Positive" as a list of names."""
    if isinstance(classification, dict):
        classification = classification.get("name") or ": ".join(classification.get("names") or ())
    return "" if classification is None else " ".join(str(classification).split())


def _geometry(geometry: dict[str, Any]) -> shapely.Geometry:
    if geometry["type"] == "Polygon":
        return _polygon(geometry["coordinates"])
    if geometry["type"] == "MultiPolygon":
        return shapely.MultiPolygon([_polygon(rings) for rings in geometry["coordinates"]])
    if geometry["type"] == "GeometryCollection":
        parts = shapely.get_parts(np.array([_geometry(part) for part in geometry["geometries"]], object))
        highest = shapely.get_dimensions(parts) == shapely.get_dimensions(parts).max(initial=0)
        return shapely.union_all(shapely.make_valid(parts[highest], method="structure"))
    return shape(geometry)


def _polygon(rings: Any) -> shapely.Polygon:
    """A polygon from its outline and holes, which need not be closed. Empty if it has too few corners."""
    rings = [np.array(ring, float)[:, :2] if len(ring) else ring for ring in rings]
    if not rings or len(rings[0]) < 3:
        return shapely.Polygon()
    return shapely.Polygon(rings[0], [hole for hole in rings[1:] if len(hole) >= 3])


def _read_aperio(path: Path) -> tuple[list[_Shape], float | None]:
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not valid XML ({error}). Export it again.") from None
    if root.tag != "Annotations":
        raise InputError(f"{path} starts with <{root.tag}>, so it is not Aperio XML. Export it as GeoJSON.")
    found = []
    for layer in root.iter("Annotation"):
        # Some sets, such as MoNuSAC, name a layer's class in an attribute.
        attributes = (attribute.get("Name", "") for attribute in layer.iterfind("Attributes/Attribute"))
        layer_name = layer.get("Name") or next((name for name in attributes if name != "Description"), "")
        for region in layer.iter("Region"):
            vertices = [[_number(path, vertex, axis) for axis in "XY"] for vertex in region.iter("Vertex")]
            kind = "excluded" if region.get("NegativeROA") == "1" else "annotation"
            text = region.get("Text", "").strip()
            geometry = _aperio_geometry(region.get("Type"), np.reshape(vertices, (-1, 2)))
            found.append(_Shape(geometry, kind, _class_name(layer_name or text), text))
    mpp = _number(path, root, "MicronsPerPixel") if root.get("MicronsPerPixel") else 0
    return found, mpp if mpp > 0 else None


def _number(path: Path, element: ElementTree.Element, attribute: str) -> float:
    text = element.get(attribute, "")
    try:
        if np.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise InputError(f"{path}: a <{element.tag}> has {attribute}={text!r}. Write it as a number like 12.5.")


def _aperio_geometry(shape_type: str | None, vertices: np.ndarray) -> shapely.Geometry:
    if shape_type == _APERIO_COUNTER:
        return shapely.MultiPoint(vertices)
    if shape_type in (_APERIO_ARROW, _APERIO_RULER) and len(vertices) > 1:
        return shapely.LineString(vertices)
    if shape_type in (_APERIO_RECTANGLE, _APERIO_ELLIPSE) and len(vertices) == 2:  # Corners of its box.
        if shape_type == _APERIO_RECTANGLE:
            return shapely.box(*vertices.ravel())
        return affinity.scale(shapely.Point(vertices.mean(axis=0)).buffer(0.5), *np.ptp(vertices, axis=0))
    return _polygon([vertices])
