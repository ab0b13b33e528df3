import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile

import gsnhv_jax

pytestmark = [
    # Not importorskip, which would also skip an installation that is broken.
    pytest.mark.skipif(not find_spec("squidpy"), reason="needs the dependency group scverse; see .ci/run"),
    pytest.mark.filterwarnings("ignore"),  # Those of scverse's packages are theirs to change.
]


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    path = tmp_path_factory.mktemp("slide") / "slide.svs"
    description = "Aperio Image Library\n|MPP = 0.5"
    tifffile.imwrite(path, gsnhv_jax.sample_image(), tile=(256, 256), description=description, metadata=None)
    return path


@pytest.fixture(scope="module")
def nuclei(slide):
    return gsnhv_jax.Segmenter.load()(slide)


def test_the_documented_example_counts_the_neighbours_within_30_um(slide, nuclei, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/studies.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(import squidpy.*?)```", page, re.DOTALL)
    monkeypatch.chdir(slide.parent)
    exec(example, names := {})
    distances = np.linalg.norm(nuclei.centroids[:, None] - nuclei.centroids, axis=2) * 0.5
    classes = np.eye(len(nuclei.class_names), dtype=int)[nuclei.types]
    expected = classes.T @ ((distances > 0) & (distances <= 30)) @ classes
    np.testing.assert_array_equal(names["cells"].uns["class_nhood_enrichment"]["count"], expected)
    assert len(example.splitlines()) < 10


def test_anndata_comes_back_from_its_file_with_regions_and_embeddings(nuclei, tmp_path):
    import anndata

    regions = {"small": shapely.box(100, 100, 200, 200), "large": shapely.box(0, 0, 300, 300)}
    nuclei.to_anndata().write_h5ad(tmp_path / "plain.h5ad")
    nuclei.to_anndata(regions).write_h5ad(tmp_path / "cells.h5ad")
    cells, frame = anndata.read_h5ad(tmp_path / "cells.h5ad"), nuclei.to_pandas()
    np.testing.assert_array_equal(cells.obsm["spatial"], frame[["x", "y"]] / 2)
    np.testing.assert_array_equal(cells.obsm["embeddings"], nuclei.embeddings)
    np.testing.assert_array_equal(cells[:, "area_um2"].X[:, 0], frame["area_um2"])
    assert (cells.obs["class"].tolist(), cells.obs_names[0]) == (frame["class"].tolist(), "slide:1")
    small, large = nuclei.counts(regions)["count"][1:]
    assert cells.obs["region"].value_counts().to_dict() == {"small": small, "large": large - small}
    zones = nuclei.to_anndata(regions["small"], margin=15).obs["zone"].value_counts()
    table = nuclei.counts(regions["small"], margin=15)
    assert zones.to_dict() == table.dropna(subset="zone").set_index("zone")["count"].to_dict()


def test_spatialdata_comes_back_from_its_store_in_micrometres(nuclei, tmp_path):
    import spatialdata

    nuclei.to_spatialdata(shapely.box(0, 0, 200, 100)).write(tmp_path / "slide.zarr")
    data = spatialdata.read_zarr(tmp_path / "slide.zarr")
    outlines = data["nuclei"].loc[data["table"].obs["id"]]
    np.testing.assert_allclose(outlines.area, nuclei.column("area_um2"), rtol=1e-4)
    np.testing.assert_allclose(outlines.centroid.get_coordinates(), data["table"].obsm["spatial"], atol=0.01)
    assert data["regions"].area.tolist() == [5000]
    assert spatialdata.get_extent(data["thumbnail"]) == {"x": (0, 250), "y": (0, 150)}
