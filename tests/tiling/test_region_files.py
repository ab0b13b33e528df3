import pytest

from gsnhv_jax import InputError
from gsnhv_jax.slides.inputs import Source, find_sources
from gsnhv_jax.tiling.region_files import find_region_file


@pytest.mark.parametrize(
    "name", ["a.zip", "a.ome.geojson", "a.ome.tif.geojson", "A.GeoJSON", "a.xml", "a.png", "a_mask.tif"]
)
def test_regions_are_found_under_the_names_that_people_and_qupath_give(tmp_path, name):
    for file in ("a.ome.tif", "ab.geojson", name):
        (tmp_path / file).touch()
    assert find_region_file(tmp_path, *find_sources([tmp_path / "a.ome.tif"])).samefile(tmp_path / name)


def test_an_input_takes_neither_itself_nor_what_may_be_another_s(tmp_path):
    for file in ("a.png", "b.png", "b.tif", "b.geojson"):
        (tmp_path / file).touch()
    scene = Source(tmp_path / "b.czi", (), "b_scene2", 1, "right")
    for source in (*find_sources([tmp_path]), scene):
        with pytest.raises(InputError, match=f"has no {source.name}.geojson"):
            find_region_file(tmp_path, source)
    (tmp_path / "b.czi - right.geojson").touch()
    assert find_region_file(tmp_path, scene).name == "b.czi - right.geojson"
