"""Classed points that a person placed, in a GeoJSON file that QuPath opens and several programs may edit."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import filelock
import numpy as np
import shapely

from gsnhv_jax.atomic import write_json
from gsnhv_jax.formats.annotations import Points, read_annotations, read_points
from gsnhv_jax.formats.geojson import annotation

NO_POINTS = Points(np.empty((0, 2)), np.empty(0, object))


class PointFile:
    """The file at `path`, which need not exist. Positions are level-0 pixels here, and QuPath's in the file.

    Attributes:
        lock: Hold it from `read` to `write`, so that no other process's or thread's change is lost.
    """

    def __init__(self, path: Path, offset: tuple[float, float]) -> None:
        self.path, self._offset = path, offset
        self.lock = filelock.FileLock(path.with_name(f".{path.name}-lock"))

    def read(self) -> Points:
        """In the order that they were written."""
        if not self.path.exists():
            return NO_POINTS
        xy, classes = read_points(self.path)
        return Points(xy + self._offset, classes)

    def write(self, points: Points, colours: Mapping[str, Sequence[int]]) -> None:
        """Replace the points, whole or not at all. Other shapes that were saved into the file stay."""
        features = [
            annotation({"type": "Point", "coordinates": xy}, name, colours.get(name))
            for xy, name in zip((points.xy - self._offset).round(2).tolist(), points.classes, strict=True)
        ]
        if self.path.exists():
            drawn = read_annotations(self.path)
            stars = {"region": "Region*", "excluded": "Ignore*"}
            for index in np.flatnonzero(shapely.get_dimensions(drawn.shapes) > 0):
                class_name = stars.get(drawn.kinds[index], drawn.classes[index])
                geometry = json.loads(shapely.to_geojson(drawn.shapes[index]))
                features.append(annotation(geometry, class_name, None, drawn.names[index]))
        write_json(self.path, {"type": "FeatureCollection", "features": features})
