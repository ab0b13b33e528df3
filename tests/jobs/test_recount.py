import json
import re
import shutil
import subprocess
import sys
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pandas
import pyarrow.parquet as pq
import pytest
import shapely
from PIL import Image

import gsnhv_jax
from gsnhv_jax import InputError, count, load_mitoses, load_nuclei
from gsnhv_jax.cli.main import main
from gsnhv_jax.jobs.update import update_results
from gsnhv_jax.reports.cohort import find_outliers
from gsnhv_jax.results.loading import open_verdicts

RELEASED = Path(__file__).parents[1] / "fixtures/format1/results"
REGIONS = [
    ("Tumor", None, shapely.box(10, 10, 150, 150) - shapely.Point(70, 70).buffer(35)),
    ("Tumor", "=front", shapely.Polygon([(100, 20), (230, 40), (140, 190)])),
    ("Stroma", None, shapely.box(150, 100, 270, 200)),
]


def write_regions(path):
    path.parent.mkdir(exist_ok=True)
    features = [
        {
            "geometry": shapely.geometry.mapping(shape),
            "properties": {"name": name, "classification": {"name": kind}},
        }
        for kind, name, shape in REGIONS
    ]
    path.write_text(json.dumps(features))
    return path


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "in").mkdir()
    for name, left in (("a", 0), ("b & c", 250)):
        Image.fromarray(gsnhv_jax.sample_image()[:200, left : left + 250]).save(folder / f"in/{name}.png")
        write_regions(folder / f"roi/{name}.geojson")
    gsnhv_jax.segment(folder / "in", folder / "out", mpp=0.5, model=gsnhv_jax.Segmenter.load())
    return folder


@pytest.fixture
def results(made, tmp_path):
    return shutil.copytree(made / "out", tmp_path / "out")


@pytest.fixture(scope="module")
def detector():
    return gsnhv_jax.MitosisDetector.load()


@pytest.fixture
def both(made, results, detector):
    """Returns the call that looks for mitoses too. With a threshold of 1 it finds none."""

    def run(**options):
        options = {"mpp": 0.5, "model": detector, "threshold": 1, "hotspot_mm2": 0.001} | options
        return gsnhv_jax.detect_mitoses(made / "in", results, **options)

    run()
    return run


def test_the_command_equals_a_count_with_shapely_and_imports_no_jax(made, results, tmp_path):
    script = "import sys; from gsnhv_jax.cli.main import main; sys.exit(main() or 'jax' in sys.modules)"
    arguments = ["count", results, "--roi", made / "roi", "--margin", "10", "--out", tmp_path / "t.csv"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    table = pandas.read_csv(tmp_path / "t.csv", dtype={"region_id": str})
    assert not table.duplicated(["slide", "region_id", "region", "region_class"]).any()

    shapes = [shape & shapely.box(0, 0, 250, 200) for *_, shape in REGIONS]
    for slide, rows in table[table["zone"].isna()].groupby("slide"):
        stored = pq.read_table(results / slide / "nuclei.parquet").to_pandas()
        places = [shapely.box(0, 0, 250, 200), *shapes, shapes[0] | shapes[1], shapes[2]]
        for shape, row in zip(places, rows.to_dict("records"), strict=True):
            inside = stored[
                [shape.contains(shapely.Point(xy)) for xy in zip(stored.x, stored.y, strict=True)]
            ]
            assert row["count"] == len(inside) > 0
            for name, areas in inside.groupby("class")["area_um2"]:
                figures = [row[f"{key}_{name}"] for key in ("count", "median_area_um2", "p90_area_um2")]
                assert figures == pytest.approx([len(areas), areas.median(), areas.quantile(0.9)], rel=1e-5)
    outer = table[table["region_id"] == "2: outer margin"].iloc[-1]
    ring = REGIONS[1][2].buffer(20) - REGIONS[1][2]
    assert outer["count"] == shapely.contains_xy(ring, stored.x, stored.y).sum()

    page = (tmp_path / "t.html").read_text()
    assert 'href="./out/b%20%26%20c/report.html">b &amp; c<' in page and "Tumor: outer margin" in page
    assert page.count("data:image/jpeg") == 2 and "<script" not in page


def test_segment_python_and_count_give_the_same_rows_but_cohort_csv_pools_nothing(made, tmp_path):
    gsnhv_jax.segment(made / "in", tmp_path, mpp=0.5, roi=made / "roi", formats=[])
    counted, cohort = count(tmp_path), pandas.read_csv(tmp_path / "cohort.csv")
    assert list(cohort)[:5] == ["input", "region", "area_mm2", "count", "density_per_mm2"]
    assert cohort["region_class"].fillna("").tolist() == ["", "Tumor", "Tumor", "Stroma"] * 2
    numbers = list(counted.select_dtypes("number").columns)
    unpooled = counted[counted["region_id"].notna() | counted["region"].isna()]
    np.testing.assert_allclose(unpooled[numbers], cohort[numbers])
    in_memory = gsnhv_jax.Segmenter.load()(sorted((made / "in").iterdir()), 0.5, roi=made / "roi")
    pandas.testing.assert_frame_equal(in_memory[0].counts(), counted[counted["slide"] == "a"])
    assert "b &amp; c" in (tmp_path / "cohort.html").read_text()


def test_a_verdict_reaches_every_file_and_outlasts_a_new_run(both, results, caplog):
    nuclei, folder = load_nuclei(results / "a"), results / "a"
    rounded = np.argmax(nuclei.column("solidity") * (nuclei.column("class") == "inflammatory"))
    before = pandas.read_csv(results / "cohort.csv").assign(grade=["low", "high"])
    before.to_csv(results / "cohort.csv", index=False)
    open_verdicts(folder).add(*nuclei.centroids[rounded])
    update_results(folder)

    after, listed = pandas.read_csv(results / "cohort.csv"), pandas.read_csv(folder / "mitoses.csv")
    assert (before["count_inflammatory"] - after["count_inflammatory"]).tolist() == [1, 0]
    assert (after["mitotic"].tolist(), after["grade"].tolist()) == ([1, 0], ["low", "high"])
    assert listed.values.tolist() == [[*nuclei.centroids[rounded].round(2), 1]]
    assert pandas.read_csv(results / "mitoses-cohort.csv")["hotspot_count"].tolist() == [1, 0]
    assert "added 1" in (folder / "mitoses.html").read_text()
    assert np.flatnonzero(load_nuclei(folder).mitotic).tolist() == [rounded]
    assert not caplog.text

    times = {path: path.stat().st_mtime_ns for path in results.rglob("[!.]*") if path.is_file()}
    update_results(folder)
    assert times == {path: path.stat().st_mtime_ns for path in times}

    with (folder / "mitoses.csv").open("a") as file:
        file.write("5,190\n")
    assert count(results, results / "t.csv")["mitoses"].tolist() == [2, 0]
    each = pandas.read_csv(results / "t-mitoses.csv")
    assert (each["verdict"].tolist(), each["in_hotspot"].sum()) == (["added", "added"], 1)
    assert [summary["count"] for summary in both(mpp=0.49, overwrite=True)] == [2, 0]
    assert len(pandas.read_csv(folder / "mitoses.csv")) == 2


def test_a_repeated_run_renews_a_cut_list_and_keeps_edited_files(both, results):
    folder = results / "a"
    for x in (20, 120):
        open_verdicts(folder).add(x, 50)
    both()
    whole = (listed := folder / "mitoses.csv").read_bytes()
    listed.write_bytes(whole[: whole.index(b"\n") + 4])
    assert (both()[0]["count"], listed.read_bytes()) == (2, whole)

    edited = {
        path: path.read_bytes() + b"\n"
        for path in (listed, folder / "mitoses.geojson", folder / "mitoses.html")
    }
    for path, content in edited.items():
        path.write_bytes(content)
    both(hotspot_mm2=0.002, threshold=0.99)
    assert {path: path.read_bytes() for path in edited} == edited
    both(mpp=0.49, overwrite=True)
    assert {path: path.with_stem("mitoses.kept-1").read_bytes() for path in list(edited)[1:]} == dict(
        list(edited.items())[1:]
    )
    assert (folder / "mitoses.kept-2.csv").read_bytes() == edited[listed]


def test_verdicts_on_another_picture_are_set_aside(both, results, detector, tmp_path):
    open_verdicts(results / "a").add(5, 5)
    Image.fromarray(gsnhv_jax.sample_image()[100:, :250]).save(tmp_path / "a.png")
    gsnhv_jax.detect_mitoses(
        tmp_path / "a.png", results, mpp=0.5, model=detector, threshold=1, overwrite=True
    )
    assert len(load_mitoses(results / "a")) == 0
    assert (results / "a/mitoses-verdicts.kept-1.geojson").exists()
    assert load_nuclei(results / "a").mitotic is None


def test_another_threshold_needs_no_search(both, results, tmp_path, monkeypatch):
    monkeypatch.delattr("gsnhv_jax.mitosis.detector.TiledDetection")
    everything = [len(load_mitoses(results / name).candidates) for name in ("a", "b & c")]
    assert count(results, tmp_path / "t.csv", threshold=0)["mitoses"].tolist() == everything
    assert len(pandas.read_csv(tmp_path / "t-mitoses.csv")) == sum(everything) > 0
    assert count(results)["mitoses"].tolist() == [0, 0]
    assert [summary["count"] for summary in both(threshold=0)] == everything
    assert len(pandas.read_csv(results / "a/mitoses.csv")) == everything[0]
    assert not list(results.glob("*/*verdicts.geojson"))


def test_one_slide_s_fault_leaves_the_others_counted(made, results, tmp_path, capsys):
    write_regions(tmp_path / "roi/a.geojson")
    assert (
        main(["count", str(results), "--roi", str(tmp_path / "roi"), "--out", str(tmp_path / "t.csv")]) == 1
    )
    assert re.search("1 of 2 slides failed.*has no b & c.geojson", capsys.readouterr().err)
    assert set(pandas.read_csv(tmp_path / "t.csv")["slide"]) == {"a"}
    for options, cause in [
        ({"roi": made / "roi/a.geojson"}, "one set of regions for 2 slides"),
        ({"out": results / "cohort.csv"}, "has a file of that name"),
        ({"threshold": 50}, "no probability"),
    ]:
        with pytest.raises(InputError, match=cause):
            count(results, **options)


def test_only_our_own_table_and_page_are_replaced(results, tmp_path):
    for _ in range(2):
        table = count(results, tmp_path / "t.csv")
    assert sorted(path.name for path in tmp_path.glob("t*")) == ["t.csv", "t.html"]
    table.assign(grade=3).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "t.html").write_text("mine")
    count(results, tmp_path / "t.csv")
    assert "grade" in (tmp_path / "t.kept-1.csv").read_text() and (tmp_path / "t.html").read_text() == "mine"


def test_the_first_release_s_results_are_counted_and_left_as_they_are(tmp_path, caplog):
    old = shutil.copytree(RELEASED, tmp_path / "old")
    table = count(old, tmp_path / "t.csv").set_index("slide")
    assert table.loc["crop", "count"] == json.loads((old / "crop/summary.json").read_text())["count"]
    assert table.loc["sample", "mitoses"] == 1
    half = count(old / "crop", roi=shapely.box(0, 0, 40, 64)).iloc[1]
    assert half["count"] == (load_nuclei(old / "crop").centroids[:, 0] < 40).sum()
    assert np.isnan(half["density_per_mm2"]) and "stored no tissue mask" in caplog.text
    assert len(list(old.rglob("*"))) == len(list(RELEASED.rglob("*")))


def test_many_nuclei_go_into_a_zip_of_parts_with_the_same_uuids(made, results, monkeypatch):
    whole = json.loads((results / "a/nuclei.geojson").read_text())["features"]
    assert [uuid.UUID(feature["id"]).node for feature in whole] == list(range(1, len(whole) + 1))
    other = json.loads((results / "b & c/nuclei.geojson").read_text())["features"]
    assert whole[0]["id"] != other[0]["id"]
    (results / "a/nuclei.geojson").unlink()
    monkeypatch.setattr("gsnhv_jax.jobs.nuclei.MOST_IN_ONE_GEOJSON", 10)
    monkeypatch.setattr("gsnhv_jax.formats.geojson.BATCH_ROWS", 3)
    gsnhv_jax.segment(made / "in/a.png", results, mpp=0.5)
    with zipfile.ZipFile(results / "a/nuclei.geojson.zip") as archive:
        parts = [json.loads(archive.read(name))["features"] for name in archive.namelist()]
    assert len(parts[0]) == 24 and [feature for part in parts for feature in part] == whole
    assert not (results / "a/nuclei.geojson").exists()


def test_outliers_are_those_far_from_the_rest_and_the_blurred():
    usual = {"tissue_mm2": 50, "median_hematoxylin": 0.5, "median_area_um2": 30, "out_of_focus": 0.01}
    changes = [{}, {}, {"tissue_mm2": 80, "median_area_um2": 33}, {"tissue_mm2": 2}, {"out_of_focus": 0.3}]
    changes += [{"median_hematoxylin": 0.3, "median_area_um2": 120}, {"median_area_um2": None}]
    flags = find_outliers([usual | change | {"slide": n} for n, change in enumerate(changes)])
    assert {slide: list(said.values()) for slide, said in flags.items() if said} == {
        3: ["little tissue"],
        4: ["blurred"],
        5: ["pale stain", "large nuclei"],
    }
