import itertools

import numpy as np
import pyarrow as pa
import pytest
import shapely

from gsnhv_jax.reports.survey import FIELD_COUNT, Survey
from gsnhv_jax.results.analysed import AnalysedSlide

CLASSES = ("common", "rare")


def lattice(left, top, right, bottom, step, name, confidence=1.0):
    x, y = (np.mgrid[left:right:step, top:bottom:step] + step / 2).reshape(2, -1)
    columns = {"x": x, "y": y, "class": [name] * len(x), "area_um2": np.full(len(x), 16.0)}
    for each in CLASSES:
        columns[f"probability_{each}"] = np.full(len(x), confidence if each == name else 1 - confidence)
    return pa.table(columns | {"geometry": shapely.to_wkb(shapely.box(x - 4, y - 4, x + 4, y + 4))})


def left_half_analysed():
    def read(x, y, width, height):
        return np.full((height, width, 3), (200, 100, 150), np.uint8)

    return AnalysedSlide("s", (6000, 3000), 0.5, 2.25, read(0, 0, 600, 300), read, np.array([[True, False]]))


def test_density_is_true_right_up_to_the_edge_of_the_tissue():
    survey = Survey(left_half_analysed(), [lattice(0, 0, 3000, 3000, 20, "common")], CLASSES)
    density = survey.density(survey.counts[0])
    assert density[:, : density.shape[1] // 2] == pytest.approx(10_000, rel=0.02)
    assert survey.areas[0, 16] == survey.areas.sum() == 22_500


def test_fields_find_the_rare_and_the_doubtful_and_stay_apart_on_analysed_tissue():
    tables = [
        lattice(0, 0, 3000, 1000, 50, "common"),
        lattice(2000, 2500, 2100, 2600, 20, "rare"),
        lattice(500, 2000, 600, 2100, 50, "common", confidence=0.55),
    ]
    chosen = Survey(left_half_analysed(), tables, CLASSES).choose_fields()
    boxes = [shapely.box(x, y, x + width, y + height) for _, (x, y, width, height) in chosen]
    titled = {title: box for (title, _), box in zip(chosen, boxes, strict=True)}
    assert len(chosen) == FIELD_COUNT
    assert titled["Picked for rare"].contains(shapely.Point(2050, 2550))
    assert titled["Picked for uncertain classes"].contains(shapely.Point(550, 2050))
    assert all(shapely.box(0, 0, 3000, 3000).covers(box) for box in boxes)
    assert not any(a.intersection(b).area for a, b in itertools.combinations(boxes, 2))


def test_a_field_has_its_nuclei_in_its_own_pixels_and_is_grey_where_not_analysed():
    tables = [lattice(0, 0, 20, 20, 20, "common"), lattice(2900, 1000, 2920, 1020, 20, "rare")]
    survey = Survey(left_half_analysed(), tables, CLASSES)
    (field,) = survey.read_fields([("edge", (2912, 1000, 200, 100))], tables)
    assert [shapely.Polygon(ring).bounds for ring in field.outlines] == [(-6, 6, 2, 14)]
    assert field.types.tolist() == [1]
    np.testing.assert_array_equal(np.ptp(field.rgb[0], axis=1) == 0, np.arange(2912, 3112) >= 3000)


def test_dots_fall_where_the_nuclei_are():
    survey = Survey(left_half_analysed(), [lattice(2000, 500, 2010, 510, 10, "rare")], CLASSES)
    dotted = survey.dotted_thumbnail(np.array([[1, 2, 3], [4, 5, 6]], np.uint8))
    assert np.argwhere((dotted == (4, 5, 6)).all(axis=2)).tolist() == [[50, 200]]
