import json
import shutil
from pathlib import Path

import numpy as np
import openslide
import pytest
import tifffile

from gsnhv_jax import InputError, load_nuclei, sample_image
from gsnhv_jax.slides.images import decoding
from gsnhv_jax.slides.inputs import find_sources
from gsnhv_jax.slides.open import as_slide, open_slide

SCANS = [sample_image()[:128, :192], sample_image()[128:256, 240:496]]
CANVAS, NM = (1024, 512), 500


def write_scn(path, corners):
    """A Leica slide of 0.5 µm per pixel, with a photo of it all and two levels of each of `SCANS`."""
    images, pages = "", []
    photo = np.zeros((CANVAS[1] // 8, CANVAS[0] // 8, 3), np.uint8)
    for rgb, (x, y), nm in zip([photo, *SCANS], [(0, 0), *corners], (8 * NM, NM, NM), strict=True):
        height, width = rgb.shape[:2]
        levels = "".join(
            f'<dimension sizeX="{width // step}" sizeY="{height // step}" r="{r}" ifd="{len(pages) + r}"/>'
            for r, step in enumerate((1, 4))
        )
        pages += [rgb, rgb[::4, ::4]]
        images += (
            f'<image><pixels sizeX="{width}" sizeY="{height}">{levels}</pixels>'
            f'<view sizeX="{width * nm}" sizeY="{height * nm}" offsetX="{x * NM}" offsetY="{y * NM}"/>'
            "<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>"
            "<illuminationSettings><illuminationSource>brightfield</illuminationSource>"
            "</illuminationSettings></scanSettings></image>"
        )
    xml = (
        '<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="{CANVAS[0] * NM}" sizeY="{CANVAS[1] * NM}">{images}</collection></scn>'
    )
    options = {"tile": (64, 64), "metadata": None, "resolution": (2e4, 2e4), "resolutionunit": "centimeter"}
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for index, page in enumerate(pages):
            tiff.write(page, description=None if index else xml, compression="zlib", **options)
    return path


def test_each_scene_of_a_scanner_s_canvas_is_a_source_with_its_own_origin(tmp_path):
    path = write_scn(tmp_path / "a.scn", [(64, 32), (600, 300)])
    sources = find_sources([path])
    assert [source.name for source in sources] == ["a_scene1", "a_scene2"]
    for source, rgb in zip(sources, SCANS, strict=True):
        with open_slide(path, scene=source.scene) as slide:
            assert (slide.mpp, slide.offset, slide.levels[1].downsample) == (0.5, (0, 0), 4)
            np.testing.assert_array_equal(slide.read(0, 0, slide.width, slide.height), rgb)
            np.testing.assert_array_equal(slide.read(2, 3, 20, 10, 1), rgb[::4, ::4][3:13, 2:22])
    with openslide.OpenSlide(path) as handle:
        for whole in (path, handle):
            with as_slide(whole) as slide:
                assert (slide.width, slide.height, slide.offset) == (*CANVAS, (64, 32))


def test_scenes_that_overlap_stay_one_so_that_nothing_counts_twice(tmp_path):
    (source,) = find_sources([write_scn(tmp_path / "a.scn", [(64, 32), (200, 100)])])
    with open_slide(source.path, scene=source.scene) as slide:
        assert (slide.width, slide.height) == CANVAS


def test_a_result_of_the_whole_canvas_from_the_first_release_still_shows_its_pixels(tmp_path):
    path = write_scn(tmp_path / "a.scn", [(64, 32), (600, 300)])
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/format1/results/crop", tmp_path / "a")
    summary = json.loads((folder / "summary.json").read_text()) | {"width": CANVAS[0], "height": CANVAS[1]}
    (folder / "summary.json").write_text(json.dumps(summary))
    stored = load_nuclei(folder).slide
    stored.path = path
    np.testing.assert_array_equal(stored.opened.read(64, 32, 192, 128), SCANS[0])


def test_a_czi_with_planes_that_openslide_lacks_is_not_called_damaged():
    with pytest.raises(InputError, match=r"stored in a way .* convert it"), decoding("a.czi"):
        raise openslide.OpenSlideError('Unrecognized subblock dimension "Z"')
