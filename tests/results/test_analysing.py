import dask.array
import numpy as np
import openslide
import pytest
import shapely
import tifffile
import zarr

from gsnhv_jax import InputError, MitosisDetector, Segmenter, sample_image, segment
from gsnhv_jax.nuclei.network import NucleiNetwork

RGB = sample_image()[:200, :250]


@pytest.fixture(scope="module", params=["nuclei", "mitoses"])
def find(request):
    if request.param == "nuclei":
        return Segmenter.load()
    detector = MitosisDetector.load()
    return lambda *given, **options: detector(*given, threshold=0, **options)


@pytest.fixture
def path(tmp_path):
    description = "Aperio Image Library\n|MPP = 0.5"
    tifffile.imwrite(tmp_path / "a.svs", RGB, tile=(64, 64), description=description, metadata=None)
    return tmp_path / "a.svs"


def test_every_kind_of_input_gives_the_same_result_and_can_be_drawn_later(find, path):
    expected = find(RGB, 0.5)
    lazy = [dask.array.from_array(RGB.transpose(2, 0, 1), 100), zarr.array(RGB, chunks=(64, 64, 3))]
    with openslide.OpenSlide(path) as opened:
        results = [*find([str(path), opened]), *find(lazy, 0.5), *find(RGB[None], 0.5)]
    assert len(results) == 5 and len(expected) > 0
    for result in results:
        assert result.to_arrow() == expected.to_arrow()
        np.testing.assert_array_equal(result.overlay((10, 20, 200, 150)), expected.overlay()[20:150, 10:200])


def test_a_region_keeps_its_own_and_is_never_shared_between_images(find):
    everything = find(RGB, 0.5)
    edge = int(everything.centroids[:, 0].mean()) + 5
    inside = find(RGB, 0.5, roi={"left": shapely.box(0, 0, edge, 200)})
    assert len(inside) > 0 and inside.centroids[:, 0].max() <= edge
    assert inside.counts()["region"].tolist()[1:] == ["left"]
    with pytest.raises(InputError, match="several images"):
        find([RGB, RGB], 0.5, roi=shapely.box(0, 0, 9, 9))
    with pytest.raises(InputError, match="states no scale"):
        find(RGB)


def test_unsaved_models_are_told_apart(path, tmp_path):
    import jax

    saved = NucleiNetwork.load()
    first, same, other = (
        NucleiNetwork(saved.description, jax.tree.map(lambda leaf, by=by: leaf * by, saved.variables))
        for by in (1, 1, 0.999)
    )
    summaries = [segment(path, tmp_path, model=network, formats=[]) for network in (first, same)]
    assert summaries[0] == summaries[1]
    with pytest.raises(InputError, match="another model"):
        segment(path, tmp_path, model=other, formats=[])
