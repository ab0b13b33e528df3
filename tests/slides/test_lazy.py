import dask.array
import numpy as np
import pytest
import zarr

from gsnhv_jax import InputError, sample_image
from gsnhv_jax.slides.inputs import find_sources
from gsnhv_jax.slides.open import as_slide, open_slide

RGB = np.tile(sample_image(), (2, 2, 1))
PLANES = RGB.transpose(2, 0, 1)


@pytest.mark.parametrize("values", [RGB, PLANES, PLANES[None, :, None], RGB * np.uint16(16), RGB / 255])
@pytest.mark.parametrize("lazy", [dask.array.from_array, zarr.array])
def test_a_lazy_array_gives_its_pixels(values, lazy):
    with as_slide(lazy(values, chunks=tuple(min(side, 200) for side in values.shape)), 0.5) as slide:
        np.testing.assert_array_equal(slide.read(550, 10, 300, 590), RGB[10:, 550:850])


def test_only_the_chunks_that_are_read_are_computed():
    computed = []
    glass = dask.array.full((51_200, 51_200, 3), 240, np.uint8, chunks=(1024, 1024, 3))
    counted = glass.map_blocks(lambda chunk: computed.append(1) or chunk, meta=np.empty((0, 0, 0), np.uint8))
    with as_slide(counted, 0.5) as slide:
        for x in (0, 500, 1000):
            assert (slide.read(x, 0, 500, 500) == 240).all()
    assert len(computed) == 2


@pytest.mark.parametrize(
    ("shape", "cause"), [((2, 9, 9, 3), "stack"), ((9, 9), "no red"), ((7, 9, 9), "no red")]
)
def test_a_lazy_array_that_is_no_picture_is_refused(shape, cause):
    with pytest.raises(InputError, match=cause), as_slide(dask.array.zeros(shape), 0.5):
        pass


def write_image(group, planes, name, labels=("Red", "Green", "Blue")):
    """The layout of the specification's example: five axes, and a scale for each level."""
    space = [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "zyx"]
    datasets = []
    for level in (0, 1):
        data = planes[None, :, None, :: 2**level, :: 2**level]
        group.create_array(str(level), data=data, chunks=(1, 1, 1, 256, 256))
        scale = {"type": "scale", "scale": [1, 1, 1, 0.5 * 2**level, 0.5 * 2**level]}
        datasets.append({"path": str(level), "coordinateTransformations": [scale]})
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}, *space]
    about = {
        "multiscales": [{"name": name, "axes": axes, "datasets": datasets}],
        "omero": {"channels": [{"label": label} for label in labels]},
    }
    group.attrs.update({"ome": about} if group.metadata.zarr_format == 3 else about)


@pytest.mark.parametrize("version", [2, 3])
def test_an_ome_zarr_is_one_slide_with_its_scale_and_levels(tmp_path, version):
    root = zarr.open_group(tmp_path / "a.ome.zarr", mode="w", zarr_format=version)
    write_image(root, PLANES[::-1], "a", ("blue", "green", "red"))
    for given in (tmp_path, tmp_path / "a.ome.zarr"):
        (source,) = find_sources([given])
        with open_slide(source.path) as slide:
            assert (source.name, slide.mpp, len(slide.levels)) == ("a", 0.5, 2)
            np.testing.assert_array_equal(slide.read(0, 0, 1000, 600), RGB)
            np.testing.assert_array_equal(slide.read(0, 0, 500, 300, level=1), RGB[::2, ::2])


def test_the_series_of_bioformats2raw_are_scenes_but_for_its_photos(tmp_path):
    root = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    for index, name in enumerate(["left", "label image", "right", "macro image"]):
        write_image(root.create_group(str(index)), PLANES[:, :64, : 64 + index], name)
    sources = find_sources([tmp_path])
    assert [open_slide(source.path, scene=source.scene).width for source in sources] == [64, 66]


def test_a_corrupt_chunk_is_a_lost_tile(tmp_path):
    write_image(zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2), PLANES, "a")
    (tmp_path / "a.zarr/0/0.1.0.2.0").write_bytes(b"rubbish")
    with open_slide(tmp_path / "a.zarr") as slide:
        np.testing.assert_array_equal(slide.read(0, 0, 1000, 600)[:512], RGB[:512])
        assert slide.lost == [(0, 512, 512, 600)]
