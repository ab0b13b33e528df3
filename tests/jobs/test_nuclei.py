"""The job from files to files, with the bundled model and tiles small enough for a dozen to a slide."""

import csv
import errno
import json
import os
import shutil
import subprocess
import sys

import cv2
import filelock
import numpy as np
import pyarrow.parquet as pq
import pytest
import shapely
import tifffile
from PIL import Image

from gsnhv_jax import InputError, Segmenter, load_nuclei, sample_image, segment
from gsnhv_jax.jobs.journal import Journal
from gsnhv_jax.models.saved import load_model, save_model
from gsnhv_jax.nuclei.network import NucleiNetwork

RGB = cv2.resize(sample_image()[:, :360], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
SMALL = RGB[:200, :250]
OPTIONS = {"mpp": 0.25, "tile": 160}


def write_slide(path):
    with tifffile.TiffWriter(path) as writer:
        for level in (RGB, RGB[::2, ::2]):
            writer.write(
                level, tile=(128, 128), description="Aperio Image Library\n|MPP = 0.25", metadata=None
            )
    return path


def write_image(path, rgb=SMALL):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rgb).save(path)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return write_slide(tmp_path_factory.mktemp("input") / "slide.svs")


@pytest.fixture(scope="module")
def uninterrupted(slide, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    segment(slide, out, **OPTIONS)
    return out / "slide"


@pytest.fixture
def calls(monkeypatch):
    """Grows by one with each call of the network."""
    made, real = [], NucleiNetwork.levels
    monkeypatch.setattr(NucleiNetwork, "levels", lambda *args, **kw: made.append(1) or real(*args, **kw))
    return made


def test_an_image_a_slide_and_an_array_give_the_same_nuclei(uninterrupted, tmp_path):
    (summary,) = segment(write_image(tmp_path / "image.png", RGB), tmp_path, **OPTIONS)
    nuclei = Segmenter.load()(RGB, **OPTIONS)
    assert summary["count"] == len(nuclei) > 100
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "image/labels.tif"), nuclei.labels)
    for folder in (uninterrupted, tmp_path / "image"):
        assert pq.read_table(folder / "nuclei.parquet").equals(nuclei.to_arrow())
        loaded = load_nuclei(folder)
        assert (type(loaded), loaded.class_names) == (type(nuclei), nuclei.class_names)
        assert loaded.summary()["classes"] == nuclei.summary()["classes"] == summary["classes"]
        for name in ("labels", "types", "probabilities", "centroids"):
            np.testing.assert_array_equal(getattr(loaded, name), getattr(nuclei, name))
        np.testing.assert_array_equal(loaded.overlay((50, 60, 300, 200)), nuclei.overlay()[60:200, 50:300])
    names = {
        "summary.json",
        "overlay.png",
        "nuclei.geojson",
        "nuclei.parquet",
        "nuclei-area.npz",
        "report.html",
    }
    assert set(contents(uninterrupted)) == names | {"labels.ome.tif"}
    np.testing.assert_array_equal(tifffile.imread(uninterrupted / "labels.ome.tif"), nuclei.labels)


def test_embeddings_are_stored_on_request_and_can_be_added_later(tmp_path):
    image = write_image(tmp_path / "a.png", RGB[:200, :500])
    segment(image, tmp_path, **OPTIONS, formats=[])
    with pytest.raises(InputError, match="has no embeddings"):
        _ = load_nuclei(tmp_path / "a").embeddings
    segment(image, tmp_path, **OPTIONS, formats=["embeddings"])
    expected = Segmenter.load()(RGB[:200, :500], **OPTIONS).embeddings
    assert expected.std() > 0
    np.testing.assert_array_equal(load_nuclei(tmp_path / "a").embeddings, expected)


def test_bfloat16_finds_nearly_the_same_nuclei_and_is_not_mixed_with_float32(tmp_path):
    image = write_image(tmp_path / "a.png", RGB[:250, :250])
    (rounded,) = segment(image, tmp_path, mpp=0.25, formats=[], dtype="bfloat16")
    assert rounded["settings"]["dtype"] == "bfloat16"
    ours, exact = load_nuclei(tmp_path / "a").labels, Segmenter.load()(RGB[:250, :250], 0.25).labels
    assert 0 < np.mean((ours > 0) != (exact > 0)) < 0.01
    with pytest.raises(InputError, match="another dtype"):
        segment(image, tmp_path, mpp=0.25)


def test_a_killed_run_resumes_mid_slide_to_the_same_files(slide, uninterrupted, tmp_path):
    script = f"""
import os, sys, gsnhv_jax
gsnhv_jax.segment(*sys.argv[1:], **{OPTIONS}, progress=lambda stage, done, total: done == 11 and os._exit(9))
"""
    assert subprocess.run([sys.executable, "-c", script, slide, tmp_path], check=False).returncode == 9
    assert not contents(tmp_path / "slide")
    done = []
    segment(slide, tmp_path, **OPTIONS, progress=lambda stage, tiles, total: done.append(tiles))
    assert done[0] == 11
    assert contents(tmp_path / "slide") == contents(uninterrupted)
    assert not (tmp_path / "slide/.nuclei-journal").exists()


def test_a_run_that_resumes_on_a_device_with_other_tiles_loses_no_nuclei(slide, tmp_path, monkeypatch):
    def stop(stage, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("gsnhv_jax.nuclei.engine.WINDOWS", (384,))
        segment(slide, tmp_path / "moved", progress=stop)
    monkeypatch.setattr("gsnhv_jax.nuclei.engine.WINDOWS", (256,))
    assert segment(slide, tmp_path / "moved") == segment(slide, tmp_path / "fresh")
    assert contents(tmp_path / "moved/slide") == contents(tmp_path / "fresh/slide")


def test_a_full_disk_loses_nothing(slide, uninterrupted, tmp_path, monkeypatch, calls):
    append = Journal.append

    def append_until_full(journal, record):
        append(journal, record)
        if len(journal) == 5:
            os.truncate(journal.path, journal.path.stat().st_size - 100)
            raise OSError(errno.ENOSPC, "No space left on device")

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    for target, fault in [
        ("jobs.journal.Journal.append", append_until_full),
        ("jobs.nuclei_files.write_png", no_room),
    ]:
        with (
            monkeypatch.context() as patch,
            pytest.raises(InputError, match=r"slide\.svs: no room .* resume"),
        ):
            patch.setattr(f"gsnhv_jax.{target}", fault)
            segment(slide, tmp_path, **OPTIONS)
        assert "summary.json" not in contents(tmp_path / "slide")
    calls.clear()
    segment(slide, tmp_path, **OPTIONS)
    assert not calls
    assert contents(tmp_path / "slide") == contents(uninterrupted)


def test_finished_slides_are_skipped_and_edited_results_kept(tmp_path, calls):
    image = write_image(tmp_path / "a.png")
    first = segment(image, tmp_path / "out", mpp=0.25)
    (tmp_path / "out/a/nuclei.geojson").write_text("corrected")
    os.utime(image, (0, 0))
    calls.clear()
    assert segment(image, tmp_path / "out", mpp=0.25) == first
    assert not calls
    segment(image, tmp_path / "out", mpp=0.25, formats=["geojson", "centroids"])
    assert not calls
    assert (tmp_path / "out/a/centroids.geojson").exists()
    assert (tmp_path / "out/a/nuclei.geojson").read_text() == "corrected"


@pytest.mark.parametrize("change", ["input", "model", "mpp", "tile"])
def test_a_change_is_refused_until_overwriting_is_asked_for(tmp_path, change):
    image, out, options = write_image(tmp_path / "a.bmp"), tmp_path / "out", dict(OPTIONS)
    segment(image, out, **options, formats=["centroids"])
    (out / "a/notes.txt").write_text("mine")
    before = contents(out / "a")
    if change == "input":
        write_image(image, SMALL[::-1])
    elif change == "model":
        model, options["model"] = load_model("default", "nuclei"), tmp_path / "other.safetensors"
        save_model(options["model"], model.kind, model.description | {"mpp": 0.251}, model.variables)
    else:
        options[change] = {"mpp": 0.251, "tile": 176}[change]
    with pytest.raises(InputError, match=f"another {change};.*overwrite"):
        segment(image, out, **options)
    assert contents(out / "a") == before
    segment(image, out, **options, formats=["parquet"], overwrite=True)
    assert set(contents(out / "a")) == {"summary.json", "nuclei.parquet", "nuclei-area.npz", "notes.txt"}


def test_a_user_s_files_are_not_written_over(tmp_path):
    image = write_image(tmp_path / "a.png")
    write_image(tmp_path / "a/overlay.png")
    with pytest.raises(InputError, match=r"overlay\.png"):
        segment(image, tmp_path, mpp=0.25)
    (tmp_path / "cohort.csv").write_text("patient,age\n")
    with pytest.raises(InputError, match=r"cohort\.csv"):
        segment(tmp_path, tmp_path, mpp=0.25)
    assert (tmp_path / "a/overlay.png").read_bytes() == image.read_bytes()


def test_the_cohort_keeps_earlier_batches_and_follows_later_changes(tmp_path):
    def counts():
        with (tmp_path / "out/cohort.csv").open(newline="") as file:
            return {row["input"]: int(row["count"]) for row in csv.DictReader(file)}

    for name in ("monday/a.png", "tuesday/b.png"):
        (summary,) = segment(write_image(tmp_path / name).parent, tmp_path / "out", mpp=0.25)
    assert counts() == {"a.png": summary["count"], "b.png": summary["count"]}
    glass = write_image(tmp_path / "monday/a.png", np.full_like(SMALL, 255))
    segment(glass, tmp_path / "out", mpp=0.25, overwrite=True)
    assert counts()["a.png"] == 0 < counts()["b.png"]


def test_a_second_writer_is_turned_away(tmp_path):
    image = write_image(tmp_path / "a.png")
    (tmp_path / "a").mkdir()
    with filelock.FileLock(tmp_path / "a/.nuclei-lock"), pytest.raises(InputError, match="another process"):
        segment(image, tmp_path, mpp=0.25)


@pytest.mark.parametrize("inside", [".", "results"])
def test_results_inside_the_input_folder_are_not_input(tmp_path, inside):
    write_image(tmp_path / "one/x.png")
    write_image(tmp_path / "two/x.png", SMALL[:100])
    for _ in range(2):
        summaries = segment(tmp_path, tmp_path / inside, mpp=0.25)
        assert [summary["input"] for summary in summaries] == ["one_x_png", "two_x_png"]
    assert len((tmp_path / inside / "cohort.csv").read_text().splitlines()) == 3


def test_regions_give_the_whole_slide_s_nuclei_inside_them(slide, uninterrupted, tmp_path):
    cores = {"A1": shapely.Point(200, 200).buffer(150), "B1": shapely.box(500, 400, 700, 580)}
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"name": name}}
        for name, shape in cores.items()
    ]
    (tmp_path / "slide.geojson").write_text(json.dumps(features))
    (summary,) = segment(slide, tmp_path / "out", **OPTIONS, roi=tmp_path)
    whole = pq.read_table(uninterrupted / "nuclei.parquet")
    for region, (name, shape) in zip(summary["regions"], cores.items(), strict=True):
        assert region["name"] == name
        assert region["count"] == pytest.approx(
            shapely.contains_xy(shape, whole["x"], whole["y"]).sum(), abs=1
        )
        assert region["area_mm2"] == pytest.approx(shape.area * 0.25**2 / 1e6, rel=1e-4)
    assert summary["count"] == sum(region["count"] for region in summary["regions"]) > 20
    with pytest.raises(InputError, match="one file for 2 inputs"):
        segment(
            [slide, shutil.copy(slide, tmp_path / "b.svs")], tmp_path / "out", roi=tmp_path / "slide.geojson"
        )


def test_a_cluster_finishes_a_cohort_though_a_worker_is_killed(slide, uninterrupted, tmp_path):
    import distributed

    class DieMidSlide(distributed.WorkerPlugin):
        """The first worker to finish five tiles of a slide dies without a word."""

        def setup(self, worker):
            append = Journal.append

            def append_or_die(journal, record):
                append(journal, record)
                if len(journal) == 5 and not (tmp_path / "died").exists():
                    (tmp_path / "died").touch()
                    os._exit(9)

            Journal.append = append_or_die

    (tmp_path / "cut.svs").write_bytes(slide.read_bytes()[:5000])
    inputs, outcomes = [slide, tmp_path / "cut.svs", write_image(tmp_path / "small.png")], {}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=tmp_path,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.register_plugin(DieMidSlide())
        with pytest.raises(InputError, match="1 of 3 inputs failed"):
            segment(
                inputs,
                tmp_path / "out",
                **OPTIONS,
                scheduler=cluster.scheduler_address,
                on_outcome=lambda outcome: outcomes.update({outcome.source.name: outcome}),
            )
    assert (tmp_path / "died").exists()
    assert "cut.svs" in outcomes["cut"].error
    assert outcomes["small"].summary["count"] > 0
    assert contents(tmp_path / "out/slide") == contents(uninterrupted)
