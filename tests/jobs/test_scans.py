"""Scenes, scales, stains, focus and corrupt tiles, from the command through to the files."""

import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from gsnhv_jax import InputError, MitosisDetector, Segmenter, load_mitoses, load_nuclei, sample_image, segment
from gsnhv_jax.cli.main import main
from gsnhv_jax.models.saved import load_model, save_model

RGB = sample_image()[:128, :128]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def write_tiff(name, rgb=RGB, mpp=(0.5, 0.5), **options):
    per_cm = [1e4 / side for side in mpp]
    tifffile.imwrite(name, rgb, photometric="rgb", resolution=per_cm, resolutionunit="centimeter", **options)
    return name


def column(name, table="out/cohort.csv"):
    return [row[name] for row in csv.DictReader(Path(table).read_text().splitlines())]


def test_mpp_fills_in_among_files_that_state_none_and_otherwise_overrides(capsys):
    Image.fromarray(RGB).save("in/photo.png")
    write_tiff("in/scan.tif")
    assert main(["segment", "in", "--mpp", "0.45", "--out", "out"]) == 0
    said = capsys.readouterr().err
    assert column("mpp") == ["0.45", "0.5"]
    assert "at 0.45 µm per pixel" in said and "keeps the 0.5 µm per pixel" in said
    assert segment("in/scan.tif", "alone", mpp=0.45, formats=[])[0]["mpp"] == 0.45


@pytest.mark.parametrize(("job", "table"), [("segment", "cohort.csv"), ("mitoses", "mitoses-cohort.csv")])
def test_each_scene_is_a_result_that_finds_its_own_pixels(job, table):
    with tifffile.TiffWriter("two.ome.tif") as file:
        for rgb in (RGB, RGB[::-1, :100]):
            file.write(rgb, photometric="rgb")
    for _ in range(2):
        assert main([job, "two.ome.tif", "--mpp", "0.5", "--out", "out"]) == 0
    assert column("input", f"out/{table}") == ["two_scene1", "two_scene2"]
    second = (load_nuclei if job == "segment" else load_mitoses)("out/two_scene2").slide
    np.testing.assert_array_equal(second.read(second.bounds), RGB[::-1, :100])


def test_oblong_pixels_give_the_square_image_s_objects_at_the_file_s_positions():
    rgb = sample_image()[:128, 300:428]
    for name, image, mpp in [("square", rgb, (0.5, 0.5)), ("oblong", rgb.repeat(2, axis=1), (0.25, 0.5))]:
        for job in ("segment", "mitoses"):
            assert main([job, write_tiff(f"{name}.tif", image, mpp), "--out", "out"]) == 0
    square, oblong = load_nuclei("out/square"), load_nuclei("out/oblong")
    assert oblong.slide.mpp_xy == pytest.approx((0.25, 0.5))
    assert oblong.slide.area_mm2 == pytest.approx(square.slide.area_mm2, rel=0.02)
    assert oblong.column("area_um2").sum() == pytest.approx(square.column("area_um2").sum(), rel=0.1)
    assert np.mean((oblong.labels[:, ::2] > 0) == (square.labels > 0)) > 0.95
    assert oblong.overlay().shape == (128, 256, 3)
    first, second = (load_mitoses(f"out/{name}").above(0).points for name in ("square", "oblong"))
    assert np.hypot(*(second / (2, 1) - first[0]).T).min() < 4


def test_what_is_not_h_and_e_is_refused_until_the_user_insists(capsys):
    swapped = sample_image()[..., ::-1]
    write_tiff("a.tif", swapped)
    for job in ("segment", "mitoses"):
        assert main([job, "a.tif", "--out", "out"]) == 1
        assert "--any_stain" in capsys.readouterr().err
        assert main([job, "a.tif", "--out", "out", "--any_stain"]) == 0
    for model in (Segmenter.load(), MitosisDetector.load()):
        with pytest.raises(InputError, match="BGR"):
            model(swapped, 0.5)
        assert model(swapped, 0.5, any_stain=True).slide.area_mm2 > 0


def test_blur_is_a_share_in_the_table_and_a_map_in_the_report(capsys):
    rgb = sample_image()[:256, :256]
    write_tiff("in/sharp.tif", rgb)
    write_tiff("in/half.tif", np.vstack([rgb[:128], cv2.GaussianBlur(rgb, (0, 0), 4)[128:]]))
    assert main(["segment", "in", "--out", "out"]) == 0
    assert list(map(float, column("out_of_focus"))) == pytest.approx([0.5, 0], abs=0.05)
    assert capsys.readouterr().err.count("% out of focus") == 1
    mapped = [
        "Orange is out of focus" in Path(f"out/{name}/report.html").read_text() for name in ("half", "sharp")
    ]
    assert mapped == [True, False]
    assert load_nuclei("out/half").slide.focus.blurred.tolist() == [[0, 0], [1, 1]]


def test_a_corrupt_tile_is_left_out_of_the_area_and_reported_with_its_place(caplog):
    rgb = np.full((1024, 1024, 3), 245, np.uint8)
    rgb[:256, :256] = sample_image()[:256, :256]
    (whole,) = segment(write_tiff("a.tif", rgb, tile=(64, 64), compression="zlib"), "whole", formats=[])
    with tifffile.TiffFile("a.tif") as file:
        start, size = file.pages[0].dataoffsets[17], file.pages[0].databytecounts[17]
    with Path("a.tif").open("r+b") as file:
        file.seek(start)
        file.write(bytes(size))
    (summary,) = segment("a.tif", "out", formats=["report"])
    assert summary["lost_tiles"] == [[64, 64, 128, 128]]
    assert whole["area_mm2"] - summary["area_mm2"] == pytest.approx(64**2 * 0.25e-6, rel=0.05)
    assert "corrupt" in caplog.text
    assert "M64 64h64v64h-64Z" in Path("out/a/report.html").read_text()


@pytest.mark.parametrize("mask", ["in/masks/a.png", "in/a_mask.png"])
def test_masks_among_the_inputs_are_regions_and_not_slides(mask):
    write_tiff("in/a.tif")
    Path(mask).parent.mkdir(exist_ok=True)
    Image.fromarray(np.tile(np.arange(32) < 16, (32, 1))).save(mask)
    (summary,) = segment("in", "out", roi=Path(mask).parent, formats=[])
    assert summary["area_mm2"] == pytest.approx(64 * 128 * 0.25e-6, rel=0.05)


def test_a_model_s_terms_are_said_once_and_recorded(capsys):
    model = load_model("default", "nuclei")
    terms = "For non-commercial use only."
    save_model(Path("limited.safetensors"), model.kind, model.description | {"terms": terms}, model.variables)
    for name in "ab":
        write_tiff(f"in/{name}.tif")
    assert (
        main(["segment", "in", "--out", "out", "--model", "limited.safetensors", "--formats", "parquet"]) == 0
    )
    assert capsys.readouterr().err.count(terms) == 1
    assert json.loads(Path("out/b/summary.json").read_text())["model"]["terms"] == terms


def test_files_that_were_cut_short_are_made_again():
    write_tiff("in/scan.tif")
    segment("in/scan.tif", "out")
    files = [
        Path("out/scan", name) for name in ("nuclei.geojson", "labels.tif", "overlay.png", "report.html")
    ]
    whole = [file.read_bytes() for file in files]
    for file, content in zip(files, whole, strict=True):
        file.write_bytes(content[: len(content) // 2])
    segment("in/scan.tif", "out")
    assert [file.read_bytes() for file in files[:3]] == whole[:3]
    assert "</html>" in files[3].read_text()
