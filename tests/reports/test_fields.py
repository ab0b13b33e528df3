import itertools

import numpy as np
import pyarrow as pa
import pytest
import shapely

from gsnhv_jax.classes import class_colours
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.reports.fields import FIELD_COUNT, choose_fields, dotted_thumbnail, read_field
from gsnhv_jax.results.density import DensityGrid
from gsnhv_jax.results.nuclei import Nuclei

CLASSES = ("common", "rare")


def lattice(left, top, right, bottom, step, name, confidence=1.0):
    x, y = (np.mgrid[left:right:step, top:bottom:step] + step / 2).reshape(2, -1)
    columns = {"x": x, "y": y, "class": [name] * len(x), "area_um2": np.full(len(x), 16.0)}
    columns["perimeter_um"] = np.full(len(x), 16.0)
    for each in CLASSES:
        columns[f"probability_{each}"] = np.full(len(x), confidence if each == name else 1 - confidence)
    return pa.table(columns | {"geometry": shapely.to_wkb(shapely.box(x - 4, y - 4, x + 4, y + 4))})


@pytest.fixture
def in_the_left_half(analysed):
    slide = analysed((6000, 3000), 0.5, mask=[[True, False]])
    return lambda *tables: Nuclei(pa.concat_tables(tables), CLASSES, slide)


def test_density_is_true_right_up_to_the_edge_of_the_tissue(in_the_left_half):
    grid = DensityGrid(in_the_left_half(lattice(0, 0, 3000, 3000, 20, "common")))
    density = grid.density(grid.counts[0])
    assert density[:, : density.shape[1] // 2] == pytest.approx(10_000, rel=0.02)
    assert grid.areas[0, 16] == grid.areas.sum() == 22_500


def test_fields_find_the_rare_and_the_doubtful_and_stay_apart_on_analysed_tissue(in_the_left_half):
    tables = [
        lattice(0, 0, 3000, 1000, 50, "common"),
        lattice(2000, 2500, 2100, 2600, 20, "rare"),
        lattice(500, 2000, 600, 2100, 50, "common", confidence=0.55),
    ]
    chosen = choose_fields(DensityGrid(in_the_left_half(*tables)))
    boxes = [shapely.box(*box) for _, box in chosen]
    titled = {title: box for (title, _), box in zip(chosen, boxes, strict=True)}
    assert len(chosen) == FIELD_COUNT
    assert titled["Picked for rare"].contains(shapely.Point(2050, 2550))
    assert titled["Picked for uncertain classes"].contains(shapely.Point(550, 2050))
    assert all(shapely.box(0, 0, 3000, 3000).covers(box) for box in boxes)
    assert not any(a.intersection(b).area for a, b in itertools.combinations(boxes, 2))


def test_a_field_has_its_nuclei_in_its_own_pixels_and_is_grey_where_not_analysed(in_the_left_half):
    tables = [lattice(0, 0, 20, 20, 20, "common"), lattice(2900, 1000, 2920, 1020, 20, "rare")]
    field = read_field(in_the_left_half(*tables), Box(2912, 1000, 3112, 1100))
    assert [shapely.Polygon(ring).bounds for ring in field.outlines] == [(-6, 6, 2, 14)]
    assert field.types.tolist() == [1]
    np.testing.assert_array_equal(np.ptp(field.rgb[0], axis=1) == 0, np.arange(2912, 3112) >= 3000)


def test_dots_fall_where_the_nuclei_are(in_the_left_half):
    dotted = dotted_thumbnail(in_the_left_half(lattice(2000, 500, 2010, 510, 10, "rare")))
    assert np.argwhere((dotted == class_colours(CLASSES)[1]).all(axis=2)).tolist() == [[50, 200]]
