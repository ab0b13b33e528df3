import pyarrow as pa
import pytest
import shapely

from gsnhv_jax import __version__
from gsnhv_jax.results.summary import summarise

CLASSES = ("a", "b", "never")
NUCLEI = pa.table(
    {
        "x": [100.0, 1000.0, 1500.0, 1900.0],
        "y": [100.0, 500.0, 500.0, 900.0],
        "class": ["a", "a", "b", "a"],
        "area_um2": [10.0, 20.0, 7.0, 60.0],
    }
)


@pytest.fixture
def summary_of(analysed):
    return lambda tables, **details: summarise(analysed((2000, 1000), 0.5, **details), tables, CLASSES)


def test_counts_and_densities_worked_by_hand(summary_of):
    summary = summary_of([NUCLEI.slice(0, 1), NUCLEI.slice(1)], provenance={"model": {"name": "m"}})
    assert (summary["count"], summary["area_mm2"], summary["density_per_mm2"]) == (4, 0.5, 8)
    assert summary["classes"] == {
        "a": {"count": 3, "fraction": 0.75, "density_per_mm2": 6, "mean_area_um2": 30},
        "b": {"count": 1, "fraction": 0.25, "density_per_mm2": 2, "mean_area_um2": 7},
        "never": {"count": 0, "fraction": 0, "density_per_mm2": 0, "mean_area_um2": None},
    }
    assert (summary["model"], summary["version"]) == ({"name": "m"}, __version__)


def test_regions_share_a_border_overlap_have_holes_and_leave_the_slide(summary_of):
    regions = [
        ("half", shapely.box(0, 0, 1000, 1000)),
        ("half", shapely.box(1000, -500, 2500, 1000)),
        ("holed", shapely.box(0, 0, 2000, 1000) - shapely.box(1250, 250, 1750, 750)),
        ("outside", shapely.box(3000, 0, 4000, 1000)),
    ]
    found = [
        (region["name"], region["count"], region["classes"]["b"]["count"], region["area_mm2"])
        for region in summary_of([NUCLEI], regions=regions)["regions"]
    ]
    assert found == [
        ("half", 1, 0, 0.25),
        ("half", 3, 1, 0.25),
        ("holed", 3, 0, 0.4375),
        ("outside", 0, 0, 0),
    ]


def test_no_tissue_has_no_density(summary_of):
    summary = summary_of([], area_mm2=0)
    assert (summary["count"], summary["area_mm2"], summary["density_per_mm2"]) == (0, 0, None)
