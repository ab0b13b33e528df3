import json
import zlib

import numpy as np
import pytest
from PIL import Image

from gsnhv_jax import Segmenter, sample_image
from gsnhv_jax.cli.main import main
from gsnhv_jax.data.degradations import DEGRADATIONS
from gsnhv_jax.models.saved import load_model, save_model


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The test image is labelled with the model's own nuclei, and the training image with none."""
    root, rgb = tmp_path_factory.mktemp("data"), sample_image()[:160, :160]
    labels = Segmenter.load()(rgb, mpp=0.25).labels
    assert labels.max() > 3
    for name, its in {"test/a": labels, "train/b": 0 * labels}.items():
        (root / name).parent.mkdir()
        Image.fromarray(rgb).save(root / f"{name}.png")
        np.save(root / f"{name}.npy", its)
    Image.fromarray(rgb).save(root / "test" / "lone.png")
    return root


def evaluate(data, out, *options):
    assert (
        main(["evaluate", "--data.path", str(data), "--data.mpp", "0.25", "--out", str(out), *options]) == 0
    )
    return json.loads((out / "metrics.json").read_text())


def test_the_test_split_is_scored_clean_and_degraded(data, tmp_path, capsys):
    metrics = evaluate(data, tmp_path, "--degraded")
    assert (list(metrics["images"]), metrics["dice"], metrics["aji"], metrics["pq"]) == (["a"], 1, 1, 1)
    assert list(metrics["degraded"]) == list(DEGRADATIONS)
    assert all(0.1 < its["kept"] < 1 for its in metrics["degraded"].values())
    assert "lone.png" in capsys.readouterr().err
    assert "a: predicted, PQ 1.000" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_other_split_is_scored_on_request(data, tmp_path):
    metrics = evaluate(data, tmp_path, "--split", "train")
    assert (list(metrics["images"]), metrics["pq"]) == (["b"], 0)


def make_run(folder, training, data_path):
    model = load_model("default")
    save_model(
        folder / "model.safetensors", "nuclei", model.description | {"training": training}, model.variables
    )
    (folder / "config.json").write_text(
        json.dumps({"settings": {"data": {"path": str(data_path), "extra": []}}})
    )
    return str(folder)


def test_a_runs_own_scores_are_kept(data, tmp_path, capsys):
    run = make_run(tmp_path, {}, data)
    assert main(["evaluate", "--data.path", str(data), "--data.mpp", "0.25", "--out", run]) == 1
    assert "is a training run" in capsys.readouterr().err and not (tmp_path / "metrics.json").exists()


def test_training_images_are_known_by_their_pixels_and_left_out_unless_asked_for(tmp_path, capsys):
    images = {"seen": sample_image()[:160, :160], "new": sample_image()[1:161, :160]}
    for name, rgb in images.items():
        Image.fromarray(rgb).save(tmp_path / f"{name}.png")
        np.save(tmp_path / f"{name}.npy", np.zeros((160, 160), int))
    run = make_run(tmp_path / "run", {"images": [f"{zlib.crc32(images['seen'].tobytes()):08x}"]}, "moved")
    metrics = evaluate(tmp_path, tmp_path / "out", "--model", run)
    assert (list(metrics["images"]), metrics["training_images"]) == (["new"], ["seen"])
    assert "1 of the 2 images, which are left out" in capsys.readouterr().err
    assert len(evaluate(tmp_path, tmp_path / "out", "--model", run, "--split", "all")["images"]) == 2
    assert "read higher" in capsys.readouterr().err


@pytest.mark.parametrize(("part", "seen"), [("train", ["b"]), ("test", []), ("", [])])
def test_a_run_that_lists_no_images_is_judged_by_its_folder(data, tmp_path, part, seen):
    run = make_run(tmp_path / "run", {}, data)
    assert evaluate(data / part, tmp_path / "out", "--model", run)["training_images"] == seen
