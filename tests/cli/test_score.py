import json

import numpy as np
import pytest
import tifffile
from scipy.io import savemat

from gsnhv_jax.cli.main import main
from gsnhv_jax.data.synthetic import generate_tissue
from gsnhv_jax.formats.geojson import write_geojson
from gsnhv_jax.nuclei.measure import measure_nuclei

RGB, LABELS, TYPES = generate_tissue(128, seed=0)
PAPER = ("normal", "inflammatory", "malignant")


@pytest.fixture
def folders(tmp_path):
    for name in ("true", "predicted"):
        (tmp_path / name).mkdir()
    return tmp_path / "true", tmp_path / "predicted"


def score(folders, *options):
    out = folders[0].parent / "out"
    assert main(["score", *map(str, folders), "--out", str(out), *options]) == 0
    return json.loads((out / "metrics.json").read_text())


def save_geojson(path, types):
    table = measure_nuclei(LABELS, RGB, np.eye(3, dtype=np.float32)[types], class_names=PAPER, mpp=0.25)
    write_geojson(path, [table], class_names=PAPER)


def test_each_image_and_the_mean_are_printed_and_saved_and_lone_files_are_named(folders, capsys):
    true, predicted = folders
    for stem in ("[red]a", "b", "lone"):
        np.save(true / f"{stem}.npy", LABELS)
    tifffile.imwrite(predicted / "[red]a.tif", LABELS * 1000)
    np.save(predicted / "b.npy", 0 * LABELS)
    metrics = score(folders)
    assert (metrics["dice"], metrics["aji"], metrics["pq"], metrics["f_d"]) == (0.5, 0.5, 0.5, 2 / 3)
    assert {name: its["pq"] for name, its in metrics["images"].items()} == {"[red]a": 1, "b": 0}
    assert metrics["unpaired"] == [str(true / "lone.npy")]
    printed = capsys.readouterr()
    assert printed.out.splitlines()[1].split() == ["[red]a", *["1.000"] * 7]
    assert "lone.npy" in printed.err


def test_segments_output_is_scored_in_its_classes_against_conseps_seven(folders):
    true, predicted = folders
    savemat(
        true / "test_1.mat", {"inst_map": np.pad(LABELS, (0, 872)), "inst_type": np.array([6, 2, 4])[TYPES]}
    )
    save_geojson(predicted / "test_1" / "nuclei.geojson", np.minimum(TYPES, 1))
    metrics, counts = score(folders), np.bincount(TYPES)
    assert metrics["pq"] == 1
    assert metrics["f_c"] == {"normal": 1, "inflammatory": counts[1] / counts[1:].sum(), "malignant": 0}


def test_numbered_types_are_compared_with_conseps_only_once_their_scheme_is_named(folders):
    labels = np.pad(LABELS, (0, 872))
    savemat(folders[0] / "test_1.mat", {"inst_map": labels, "inst_type": np.array([6, 2, 4])[TYPES]})
    savemat(folders[1] / "test_1.mat", {"inst_map": labels, "inst_type": TYPES + 1})
    unnamed = score(folders)
    assert unnamed["f_c"] == {}
    assert "`classes=`" in unnamed["notes"][0]
    assert score(folders, "--classes", "paper")["f_c"] == dict.fromkeys(PAPER, 1)


def test_two_geojson_files_need_no_image(folders):
    for folder in folders:
        save_geojson(folder / "a.geojson", TYPES)
        (folder / "empty.geojson").write_text("[]")
    metrics = score(folders)
    assert (metrics["pq"], metrics["true_nuclei"], set(metrics["f_c"].values())) == (1, len(TYPES), {1})


def test_labels_of_another_size_stop_it_with_one_line(folders, capsys):
    np.save(folders[0] / "a.npy", LABELS)
    np.save(folders[1] / "a.npy", LABELS[:64])
    assert main(["score", *map(str, folders), "--out", str(folders[0] / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "a.npy has shape (64, 128)" in line


def test_only_its_own_unedited_scores_are_replaced(folders, capsys):
    for folder in folders:
        np.save(folder / "a.npy", LABELS)
    assert score(folders)["pq"] == 1
    np.save(folders[1] / "a.npy", 0 * LABELS)
    assert score(folders)["pq"] == 0
    for name, cause in [("out", "was edited"), ("true", "is there already")]:
        own = folders[0].parent / name / "metrics.json"
        own.write_text("mine")
        assert main(["score", *map(str, folders), "--out", str(own.parent)]) == 1
        assert (own.read_text(), cause in capsys.readouterr().err) == ("mine", True)


def test_empty_images_are_counted_and_do_not_lift_the_pooled_pq(folders):
    pairs = {
        "half": ([1, 1, 1, 1, 0, 2, 2], [7, 7, 7, 0, 0, 0, 0]),
        "whole": ([1, 0], [1, 0]),
        "empty": ([0], [0]),
    }
    for name, sides in pairs.items():
        for folder, row in zip(folders, sides, strict=True):
            np.save(folder / f"{name}.npy", np.pad([row], 4))
    metrics = score(folders)
    assert (metrics["pq"], metrics["empty_images"]) == (pytest.approx(2.5 / 3), 1)
    assert metrics["pq_pooled"] == pytest.approx((3 / 4 + 1) / (2 + 1 / 2))
