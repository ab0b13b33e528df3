import json

import numpy as np
import pyarrow as pa
import shapely

from gsnhv_jax.results.finder import NucleusFinder
from gsnhv_jax.results.lesson import Lesson

# Six discs of 4 µm radius in a row, 20 µm apart, at 1 µm per pixel.
CENTRES = np.column_stack([np.arange(10.0, 130, 20), np.full(6, 10.0)])
DISCS = shapely.buffer(shapely.points(CENTRES), 4)
NUCLEI = NucleusFinder(CENTRES, lambda rows: pa.array(shapely.to_wkb(DISCS[rows]), pa.binary()), 1.0)


def feature(shape, name=None, **properties):
    properties |= {"classification": {"name": name}} if name else {}
    return {"type": "Feature", "geometry": json.loads(shapely.to_geojson(shape)), "properties": properties}


def taught(tmp_path, *features, offset=(0, 0)):
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps(features))
    rows, classes, left_out = Lesson(path, offset).examples(NUCLEI, np.array(["stromal"] * 6, object))
    return dict(zip(rows.tolist(), classes, strict=True)), left_out


def point(x, name):
    return feature(shapely.Point(x, 10), name)


def test_a_point_means_the_outline_that_holds_it_not_the_nearest_centre():
    shapes = np.array([shapely.box(0, 0, 30, 4), shapely.box(26, 5, 30, 9)])
    finder = NucleusFinder(
        np.array([[15, 2], [28, 7]]), lambda rows: pa.array(shapely.to_wkb(shapes[rows])), 1
    )
    assert finder.at(np.array([[29, 3], [32, 7], [34, 7]])).tolist() == [0, 1, -1]


def test_points_that_miss_repeat_or_disagree_are_counted(tmp_path):
    points = [point(10, "a"), point(16, "A"), point(20, "a"), point(30, "a"), point(31, "b"), point(50, None)]
    assert taught(tmp_path, *points, point(70, "b")) == (
        {0: "A", 3: "b"},
        {
            "repeated points on one nucleus": 1,
            "points with no nucleus within 3 µm": 1,
            "nuclei given two classes": 1,
            "objects with no class": 1,
        },
    )


def test_positions_count_from_the_scanned_corner(tmp_path):
    assert taught(tmp_path, point(10, "a"), offset=(40, 0))[0] == {2: "a"}


def test_the_smaller_label_wins(tmp_path):
    labels = [
        feature(shapely.box(20, 0, 60, 20), "small"),
        feature(shapely.box(0, 0, 100, 20), "large"),
        feature(shapely.box(80, 0, 100, 20), "Ignore*"),
        feature(shapely.box(111, 8, 113, 12), "part"),
        feature(shapely.box(0, 50, 20, 70), "glass"),
        point(50, "point"),
    ]
    expected = {0: "large", 1: "small", 2: "point", 3: "large", 5: "part"}
    assert taught(tmp_path, *labels) == (expected, {"regions with no nucleus": 1})


def test_only_changed_detections_count(tmp_path):
    chances = {"probability_stromal": 0.2, "probability_epithelial": 0.8}
    listed = [{"name": name, "value": value} for name, value in chances.items()]
    labels = [
        feature(DISCS[0], "epithelial", objectType="detection", measurements=chances),
        feature(DISCS[1], "stromal", objectType="detection", measurements=chances),
        feature(DISCS[2], "epithelial", objectType="detection", measurements=listed),
        feature(DISCS[3], "stromal", objectType="detection"),
        feature(DISCS[4], "mine", objectType="detection"),
        feature(shapely.box(0, 0, 130, 20), "Tumor"),
    ]
    assert taught(tmp_path, *labels) == (
        {1: "stromal", 4: "mine"},
        {
            "detections left as epithelial": 2,
            "detections left as stromal": 1,
            "regions drawn around other labels": 1,
        },
    )


def test_an_empty_file_teaches_nothing(tmp_path):
    assert taught(tmp_path) == ({}, {})
