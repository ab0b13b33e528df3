"""`fixtures/format1/results` is what release 0.1.0 wrote for the bundled sample and a crop of it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from gsnhv_jax import InputError, load_mitoses, load_nuclei, sample_image, segment

RELEASED = Path(__file__).parents[1] / "fixtures/format1/results"
CROP = sample_image()[100:164, 100:180]


@pytest.mark.parametrize("without", [(), ("nuclei.parquet",)])
def test_the_first_release_s_nuclei_load_whole(tmp_path, without):
    shutil.copytree(RELEASED / "crop", tmp_path / "crop", ignore=shutil.ignore_patterns(*without))
    Image.fromarray(CROP).save(tmp_path / "crop.png")
    nuclei = load_nuclei(tmp_path / "crop", slide=tmp_path / "crop.png")
    classes = json.loads((RELEASED / "crop/summary.json").read_text())["classes"]
    assert nuclei.class_names == ("normal", "inflammatory", "malignant")
    assert np.bincount(nuclei.types, minlength=3).tolist() == [each["count"] for each in classes.values()]
    np.testing.assert_array_equal(nuclei.labels, tifffile.imread(RELEASED / "crop/labels.tif"))
    np.testing.assert_array_equal(nuclei.probabilities.argmax(axis=1), nuclei.types)
    assert nuclei.labels[(nuclei.overlay() != CROP).any(axis=2)].min() > 0


def test_what_the_first_release_did_not_store_is_said_plainly():
    nuclei, mitoses = load_nuclei(RELEASED / "crop"), load_mitoses(RELEASED / "sample")
    assert (mitoses.points.tolist(), mitoses.probabilities.tolist()) == ([[360.89, 33.78]], [0.4968])
    assert len(mitoses.above(0.6)) == 0
    assert mitoses.summary()["count"] == 1
    for ask, cause in [
        (lambda: nuclei.slide.tissue, "no tissue mask: release 0.1.0 stored none"),
        (lambda: nuclei.slide.regions, "no outlines of its regions"),
        (lambda: nuclei.embeddings, "no embeddings"),
        (nuclei.overlay, "crop.png has no recorded place"),
        (lambda: mitoses.above(0.1), "candidates under 0.32 were not stored"),
    ]:
        with pytest.raises(InputError, match=cause):
            ask()


def test_loading_and_counting_import_no_jax():
    script = """
import sys, gsnhv_jax
print(gsnhv_jax.load_nuclei(sys.argv[1]), gsnhv_jax.load_mitoses(sys.argv[2]).summary()["count"])
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, RELEASED / "crop", RELEASED / "sample"], check=True)


def test_a_folder_keeps_its_regions_and_tissue_and_finds_its_slide_again(tmp_path):
    rgb = np.pad(CROP, [(0, 0), (0, 240), (0, 0)], constant_values=245)
    Image.fromarray(rgb).save(tmp_path / "a.png")
    (tmp_path / "roi.geojson").write_text(shapely.to_geojson(region := shapely.box(0, 0, 300, 32)))
    options = {"mpp": 0.5, "roi": tmp_path / "roi.geojson", "formats": []}
    (summary,) = segment(tmp_path / "a.png", tmp_path, **options)
    nuclei = load_nuclei(tmp_path / "a")
    assert nuclei.summary() | {"made_from": summary["made_from"]} == summary
    assert nuclei.slide.regions[0].shape.equals(region)
    assert nuclei.slide.tissue.mask.mean() == pytest.approx(0.25, abs=0.05)

    moved = (tmp_path / "a.png").rename(tmp_path / "a/a.png")
    with pytest.raises(InputError, match=r"no longer at .*a\.png"):
        nuclei.overlay()
    assert load_nuclei(tmp_path / "a", slide=moved).overlay().shape == rgb.shape
    segment(moved, tmp_path, **options)
    assert load_nuclei(tmp_path / "a").slide.path == moved
    Image.fromarray(CROP).save(moved)
    with pytest.raises(InputError, match="80 × 64 pixels"):
        load_nuclei(tmp_path / "a").overlay()


@pytest.mark.parametrize("name", ["summary.json", "nuclei.parquet"])
def test_a_damaged_file_is_named(tmp_path, name):
    path = shutil.copytree(RELEASED / "crop", tmp_path / "crop") / name
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match=f"{name}: damaged"):
        load_nuclei(tmp_path / "crop")


def test_the_folder_of_all_results_points_to_one_of_them():
    with pytest.raises(InputError, match=r"such as .*crop"):
        load_nuclei(RELEASED)
