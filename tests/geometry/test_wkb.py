import numpy as np
import pyarrow as pa
import shapely

from gsnhv_jax.geometry.wkb import Rings, encode_rings, is_compound, outer_rings

TRIANGLE = shapely.Polygon([(0, 0), (4.5, 0), (0, -3)])
SQUARE = shapely.box(10, 10, 20, 20)


def test_rings_encode_to_the_bytes_that_shapely_writes():
    rings = Rings(shapely.get_coordinates([TRIANGLE, SQUARE]), np.array([0, 4, 9]))
    assert encode_rings(rings).to_pylist() == shapely.to_wkb([TRIANGLE, SQUARE], byte_order=1).tolist()


def test_outer_rings_drop_holes_and_smaller_pieces():
    holed = shapely.Polygon(SQUARE.exterior, [shapely.box(12, 12, 13, 13).exterior])
    shapes = [SQUARE, TRIANGLE, holed, shapely.MultiPolygon([TRIANGLE, SQUARE])]
    geometry = pa.array(shapely.to_wkb(shapes, byte_order=1)).slice(1)
    assert is_compound(geometry).to_pylist() == [False, True, True]
    assert [shapely.Polygon(ring) for ring in outer_rings(geometry).split()] == [TRIANGLE, SQUARE, SQUARE]
    assert outer_rings(geometry.slice(0, 0)).split() == []
