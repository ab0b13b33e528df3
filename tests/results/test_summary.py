import numpy as np
import pyarrow as pa
import pytest
import shapely
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from gsnhv_jax import InputError, Mitoses, Nuclei, __version__
from gsnhv_jax.formats.regions import Region
from gsnhv_jax.results.mitoses import candidate_table
from gsnhv_jax.results.places import members_of

LEFT_HALF = np.tile(np.arange(500) < 250, (250, 1))


@pytest.fixture
def nuclei_at(analysed):
    """Squares of 10 px on a slide of 1 × 0.5 mm."""

    def make(points, classes, areas=1.0, class_names=("a", "b", "never"), **details):
        x, y = np.reshape(points, (-1, 2)).astype(float).T
        rows = {"id": np.arange(len(x)) + 1, "x": x, "y": y, "class": pa.array(list(classes), pa.string())}
        rows |= {f"probability_{name}": np.ones(len(x)) for name in class_names}
        rows |= {"area_um2": areas + 0 * x, "perimeter_um": 20 + 0 * x, "hematoxylin_mean": 0.5 + 0 * x}
        rows["geometry"] = pa.array(shapely.to_wkb(shapely.box(x - 5, y - 5, x + 5, y + 5)), pa.binary())
        details.setdefault("mask", np.ones((250, 500), bool))
        return Nuclei(pa.table(rows), class_names, analysed((2000, 1000), 0.5, **details))

    return make


@pytest.fixture
def four(nuclei_at):
    points = [(100, 100), (1000, 500), (1500, 500), (1900, 900)]
    return lambda **details: nuclei_at(points, "aaba", np.array([10, 20, 7, 60]), **details)


@pytest.fixture
def lattice(nuclei_at):
    """A nucleus for each 5 × 5 µm."""
    points = np.mgrid[5:2000:10, 5:1000:10].reshape(2, -1).T
    return lambda **details: nuclei_at(points, "a" * len(points), **details)


def test_counts_and_densities_worked_by_hand(four):
    summary = four(provenance={"model": {"name": "m"}}).summary()
    assert [summary[key] for key in ("count", "area_mm2", "tissue_mm2", "density_per_mm2")] == [
        4,
        0.5,
        0.5,
        8,
    ]
    assert summary["classes"]["a"] == {
        "count": 3,
        "fraction": 0.75,
        "density_per_mm2": 6,
        "mean_area_um2": 30,
        "median_area_um2": 20,
        "iqr_area_um2": 40 - 15,
        "p90_area_um2": 52,
    }
    assert list(summary["classes"]["never"].values()) == [0, 0, 0, None, None, None, None]
    assert (summary["model"], summary["version"]) == ({"name": "m"}, __version__)


def test_regions_share_a_border_overlap_have_holes_and_leave_the_slide(four):
    regions = [
        Region("1", "", "Tumor", shapely.box(0, 0, 1000, 1000)),
        Region("2", "", "Stroma", shapely.box(1000, -100, 2100, 1000)),
        Region("3", "mine", "Tumor", shapely.box(0, 0, 2000, 1000) - shapely.box(1250, 250, 1750, 750)),
    ]
    table = four().counts(regions).fillna(dict.fromkeys(["region_id", "region", "region_class"], ""))
    assert table[["region_id", "region", "region_class", "count", "count_b", "area_mm2"]].values.tolist() == [
        ["", "", "", 4, 1, 0.5],
        ["1", "Tumor", "Tumor", 1, 0, 0.25],
        ["2", "Stroma", "Stroma", 3, 1, 0.25],
        ["3", "mine", "Tumor", 3, 0, 0.4375],
        ["", "all Tumor", "Tumor", 3, 0, 0.4375],
        ["", "all Stroma", "Stroma", 3, 1, 0.25],
    ]


def test_glass_in_a_region_does_not_thin_its_density(nuclei_at):
    whole, points = shapely.box(0, 0, 2000, 1000), [(100, 100), (500, 500)]
    found = nuclei_at(points, "aa", mask=LEFT_HALF).counts(whole)
    drawn = nuclei_at(points, "aa", tissue=LEFT_HALF, regions=[("all", whole)]).counts()
    assert found["density_per_mm2"].tolist() == drawn["density_per_mm2"].tolist() == [8, 8]
    assert drawn[["area_mm2", "tissue_mm2"]].values.tolist() == [[0.5, 0.25]] * 2


def test_tissue_that_was_never_searched_is_not_counted_as_empty(nuclei_at, caplog):
    nuclei = nuclei_at([(100, 100)], "a", regions=[("searched", shapely.box(0, 0, 500, 1000))])
    table = nuclei.counts({"half": shapely.box(0, 0, 1000, 1000), "none": shapely.box(500, 0, 900, 900)})
    np.testing.assert_array_equal(
        table[["count", "tissue_mm2", "density_per_mm2"]][1:], [[1, 0.125, 8], [np.nan, 0, np.nan]]
    )
    assert "only 50% of the tissue of 'half'" in caplog.text


def test_no_tissue_has_no_density(nuclei_at):
    summary = nuclei_at([], [], area_mm2=0).summary()
    assert (summary["count"], summary["area_mm2"], summary["density_per_mm2"]) == (0, 0, None)


@pytest.mark.parametrize("aspect", [1, 4])
def test_margins_of_a_rectangle_in_square_and_oblong_pixels(lattice, aspect):
    nuclei = lattice(aspect=aspect)
    width, height = np.multiply((800, 400), nuclei.slide.mpp_xy)
    table = nuclei.counts(Region("7", "", "Tumor", shapely.box(600, 300, 1400, 700)), margin=20)
    core, outer = (width - 40) * (height - 40), 40 * (width + height) + np.pi * 20**2
    expected_um2 = np.array([width * height, core, width * height - core, outer])
    assert table["zone"][2:5].tolist() == ["core", "inner margin", "outer margin"]
    np.testing.assert_allclose(table["tissue_mm2"][1:5] * 1e6, expected_um2, rtol=1e-3)
    np.testing.assert_allclose(table["count"][1:5], expected_um2 / 25, rtol=0.01)
    assert table["count"][1] == table["count"][2] + table["count"][3]
    assert table["count"][1:5].tolist() == table["count"][5:].tolist()
    assert not table.duplicated(["slide", "region_id", "region", "region_class"]).any()


def test_the_edge_of_the_picture_has_no_margin_and_a_small_tumour_no_core(lattice):
    table = lattice().counts([shapely.box(0, 0, 1000, 1000), shapely.box(1500, 500, 1520, 520)], margin=50)
    assert table["count"][1:8].tolist() == [10_000, 9000, 1000, 1000, 4, 0, 4]
    assert np.isnan(table["density_per_mm2"][6])
    for regions, margin in [(None, 50), (shapely.box(0, 0, 9, 9), -5)]:
        with pytest.raises(InputError, match="margin"):
            lattice().counts(regions, margin=margin)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 2**32))
def test_members_are_those_that_shapely_finds_point_by_point(seed):
    rng = np.random.default_rng(seed)
    shape = shapely.make_valid(shapely.Polygon(rng.uniform(0, 3000, (9, 2))), method="structure")
    shape -= shapely.Point(rng.uniform(0, 3000, 2)).buffer(300)
    points = rng.uniform(0, 3000, (20_000, 2))
    np.testing.assert_array_equal(
        members_of(shape, points), np.flatnonzero(shapely.contains_xy(shape, *points.T))
    )


@pytest.mark.parametrize(
    ("class_names", "per_mm2", "per_100"),
    [
        (("inflammatory", "epithelial", "stromal"), 2, 50),
        (("inflammatory", "epithelial", "tumour", "stromal"), 2, 20),
        (("inflammatory", "normal", "malignant"), 2, None),
        (("Immune cells", "Tumor", "Stroma"), 2, None),
        (("inflammatory", "epithelial", "gland"), 2, 50),
        (("lymphocyte", "plasma cell", "epithelial"), None, None),
        (("nucleus",), None, None),
    ],
)
def test_immune_figures_for_any_model_s_classes(nuclei_at, class_names, per_mm2, per_100):
    classes = np.repeat(class_names, np.arange(len(class_names)) + 1)
    summary = nuclei_at(np.ones((len(classes), 2)), classes, class_names=class_names).summary()
    assert (summary["inflammatory_per_mm2"], summary["inflammatory_per_100_epithelial"]) == (per_mm2, per_100)


def test_a_nucleus_under_a_mitosis_is_marked_and_is_no_immune_cell(nuclei_at):
    names = ("inflammatory", "epithelial")
    points = [(100, 100), (111, 100), (300, 300), (500, 500), (700, 700)]
    nuclei = nuclei_at(points, np.take(names, [0, 0, 0, 1, 0]), class_names=names)
    # In the first, 3 µm from the third, in the fourth, and 5 µm from the last.
    at = np.array([(104.0, 100), (311, 300), (500, 500), (715, 700)])
    marked = nuclei.with_mitoses(Mitoses(candidate_table(at, np.ones(4), 2000), 0.5, nuclei.slide))
    assert marked.to_pandas()["mitotic"].tolist() == [True, False, True, True, False]
    keys = [
        "count",
        "count_inflammatory",
        "count_epithelial",
        "inflammatory_per_mm2",
        "mitotic",
        "mitotic_left_out",
    ]
    assert marked.counts()[keys].values.tolist() == [[5, 2, 1, 4, 3, 2]]
    assert nuclei.summary()["mitotic"] is None


def test_a_density_map_is_level_to_the_edge_of_the_tissue_and_keeps_its_scale(nuclei_at, tmp_path):
    points = np.mgrid[10:1000:20, 10:1000:20].reshape(2, -1).T
    density = nuclei_at(points, "b" * len(points), mask=LEFT_HALF).density_map()
    assert (density.values.shape, density.cell_um) == ((3, 25, 50), (20, 20))
    np.testing.assert_allclose(density.values[1, :, :25], 10_000, rtol=1e-4)
    assert np.isnan(density.values[:, :, 25:]).all() and not density.values[0, :, :25].any()
    density.save(tmp_path / "map.ome.tif")
    with tifffile.TiffFile(tmp_path / "map.ome.tif") as tiff:
        np.testing.assert_array_equal(tiff.asarray(), density.values)
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
    assert (pixels["PhysicalSizeX"], pixels["Channel"][1]["Name"]) == (20, "b")
