import numpy as np
import pytest
import tifffile
from PIL import Image

from gsnhv_jax.formats.label_tiff import write_label_pyramid, write_label_tiff


def test_another_library_reads_back_large_ids_and_the_scale(tmp_path):
    labels = np.array([[0, 1, 65_536], [2_000_000, 0, 7]])
    write_label_tiff(tmp_path / "labels.tif", labels, mpp=0.2527)
    with Image.open(tmp_path / "labels.tif") as image:
        assert image.mode == "I"
        np.testing.assert_array_equal(image, labels)
        assert 25_400 / image.info["dpi"][0] == pytest.approx(0.2527)


@pytest.mark.parametrize(("width", "steps"), [(300, [1]), (4301, [1, 4, 16])])
def test_a_slide_s_labels_are_painted_tile_by_tile_into_a_pyramid(tmp_path, width, steps):
    labels = np.add.outer(np.arange(603) // 7 * 100_000, np.arange(width) // 5).astype(np.int32)
    labels[:, 512:3072] = 0
    asked = []

    def paint(box):
        asked.append(box.width * box.height)
        return labels[box.slices] if labels[box.slices].any() else None

    write_label_pyramid(tmp_path / "labels.tif", (width, 603), paint, (0.25, 0.5))
    assert (sum(asked), max(asked) <= 512**2) == (labels.size, True)
    assert [path.name for path in tmp_path.iterdir()] == ["labels.tif"]
    with tifffile.TiffFile(tmp_path / "labels.tif") as tiff:
        assert 'PhysicalSizeX="0.25"' in tiff.ome_metadata
        assert 'PhysicalSizeY="0.5"' in tiff.ome_metadata
        for level, step in zip(tiff.series[0].levels, steps, strict=True):
            assert level.keyframe.is_tiled
            np.testing.assert_array_equal(level.asarray(), labels[::step, ::step])
