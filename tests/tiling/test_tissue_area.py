import numpy as np
import pytest
import shapely

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.tiling.tissue_area import Tissue


@pytest.mark.parametrize("seed", range(20))
def test_the_tissue_in_a_shape_is_that_of_an_exact_intersection(seed):
    rng = np.random.default_rng(seed)
    mask, lost = rng.random((9, 12)) < 0.6, Box(20, 30, 50, 45)
    rows, columns = np.nonzero(mask)
    cells = shapely.union_all(shapely.box(columns * 8, rows * 8, columns * 8 + 8, rows * 8 + 8))
    there = (cells & shapely.box(0, 0, 91, 70)) - shapely.box(*lost)
    tangle = shapely.make_valid(shapely.Polygon(rng.uniform(-20, 110, (9, 2))), method="structure")
    tissue = Tissue(mask, 8, (91, 70), 1000, [lost])
    assert tissue.area_mm2() == pytest.approx(there.area)
    for shape in (
        tangle,
        shapely.Point(45, 35).buffer(40) - shapely.box(8, 16, 40, 32),
        shapely.box(200, 0, 300, 9),
    ):
        assert tissue.area_mm2(shape) == pytest.approx((there & shape).area, abs=1e-6)
