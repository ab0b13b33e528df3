import numpy as np
import pytest
import shapely
from shapely import box

from gsnhv_jax.formats.annotations import Annotations, read_annotations
from gsnhv_jax.formats.drawing import sort_shapes
from gsnhv_jax.formats.labels import read_label_array
from gsnhv_jax.nuclei.metrics import segmentation_scores


def drawing(*shapes, kinds=None, **options):
    names = np.array([str(index) for index in range(len(shapes))], object)
    kinds = np.array(kinds or ["annotation"] * len(shapes), object)
    return sort_shapes(Annotations(np.array(shapes, object), kinds, names, names), 0.25, **options)


@pytest.mark.parametrize("seed", range(20))
def test_a_pixel_is_inside_where_shapely_finds_its_centre(seed):
    scribble = shapely.Polygon(np.random.default_rng(seed).uniform(0, 50, (12, 2)))
    outline = shapely.make_valid(scribble, method="structure").difference(shapely.Point(25, 25).buffer(4))
    rows, columns = np.mgrid[7:37, 5:45] + 0.5
    ids = drawing(outline).labels(5, 7, 40, 30).ids
    np.testing.assert_array_equal(ids > 0, shapely.contains_xy(outline, columns, rows))


def test_the_smaller_outline_keeps_shared_pixels_and_a_double_is_dropped():
    labels = drawing(box(8, 0, 14, 6), box(0, 0, 10, 10), box(20, 0, 30, 10), box(20, 0, 31, 10)).labels(
        0, 0, 40, 10
    )
    assert np.bincount(labels.ids.ravel())[1:].tolist() == [36, 88, 100]
    assert labels.classes.tolist() == ["0", "1", "2"]
    assert [note[-1] for note in labels.notes] == ["1", "1"]


def test_a_shape_that_holds_nuclei_is_a_region_and_masks_the_rest():
    drawn = drawing(
        box(0, 0, 50, 40),
        box(5, 5, 25, 25),
        box(60, 0, 80, 20),
        box(40, 30, 50, 40),
        kinds=["annotation", "annotation", "detection", "excluded"],
    )
    labels = drawn.labels(0, 0, 100, 50)
    assert labels.classes.tolist() == ["1"]
    assert labels.valid.sum() == 50 * 40 - 100
    assert drawn.notes == ("nuclei outside the drawn regions, left out: 1",)


def test_a_tumours_outline_around_the_annotated_box_is_not_taken_for_annotated():
    shapes = [box(0, 0, 300, 300), box(10, 10, 60, 60), box(20, 20, 40, 40)]
    assert drawing(*shapes).annotated.area == 50**2
    assert drawing(*shapes, box(200, 200, 220, 220)).annotated.area == 300**2


def test_a_huge_empty_shape_is_a_region_of_background():
    labels = drawing(box(0, 0, 200, 200)).labels(0, 0, 300, 300)
    assert (labels.ids.max(), labels.valid.sum()) == (0, 200**2)


def test_a_nucleus_with_a_slip_inside_is_no_region():
    labels = drawing(shapely.Point(20, 20).buffer(18), shapely.Point(20, 20).buffer(6)).labels(0, 0, 40, 40)
    assert (labels.valid, labels.ids.max()) == (None, 2)


def test_shapes_without_area_are_counted_and_the_offset_is_added():
    drawn = drawing(shapely.Polygon(), shapely.Point(1, 1), box(0, 0, 2, 1), offset=(3, 1))
    assert np.argwhere(drawn.labels(0, 0, 9, 9).ids).tolist() == [[1, 3], [1, 4]]
    assert drawn.notes == ("polygons that enclose no area, left out: 1", "points and lines, left out: 1")


def test_monusegs_xml_gives_kumars_labels(real_data):
    name = "TCGA-B0-5710-01Z-00-DX1"
    drawn = read_annotations(real_data / "formats" / "monuseg" / f"{name}.xml")
    published = read_label_array(real_data / "kumar" / "test_same" / "Labels" / f"{name}.mat")
    scores = segmentation_scores(published.ids, sort_shapes(drawn, drawn.mpp).labels(0, 0, 1000, 1000).ids)
    assert scores["dq"] == 1
    assert scores["sq"] > 0.95


def test_an_outline_left_open_is_closed_and_a_ruler_is_counted():
    lines = [[(0, 0), (20, 0), (20, 20), (0, 20), (0, 3)], [(30, 0), (35, 1), (40, 0), (45, 1)]]
    drawn = drawing(*map(shapely.LineString, lines))
    assert np.bincount(drawn.labels(0, 0, 50, 50).ids.ravel())[1:].tolist() == [400]
    assert drawn.notes == (
        "outlines left open, closed with a straight line: 1",
        "points and lines, left out: 1",
    )
