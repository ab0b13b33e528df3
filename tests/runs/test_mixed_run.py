"""One short run on every kind of label, stopped and resumed."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.ndimage import center_of_mass

from gsnhv_jax import InputError
from gsnhv_jax.cli.main import main
from gsnhv_jax.cli.settings import parse_settings, settings_parser
from gsnhv_jax.data.synthetic import generate_tissue
from gsnhv_jax.models.saved import load_model
from gsnhv_jax.nuclei.recipe import NucleiRecipe
from gsnhv_jax.runs.train_nuclei import _as_begun, _starting_model, train_nuclei
from gsnhv_jax.training.log import read_log

ROOT = Path(__file__).parents[2]
TINY_MODEL = ROOT / "tests" / "fixtures" / "format1" / "run"
NAMES = np.array(["not malignant", "lymphocyte", "tumour"])


def recipe_of(*argv):
    return parse_settings(NucleiRecipe, settings_parser(NucleiRecipe, "train", ""), list(map(str, argv)))[1]


def test_a_run_of_the_first_release_keeps_its_loss(tmp_path):
    assert _as_begun(NucleiRecipe(), tmp_path).loss.by_nucleus
    assert not _as_begun(NucleiRecipe(), TINY_MODEL).loss.by_nucleus


def write_sets(root):
    for seed, folder in enumerate(["points/train", "points/val", "masks"]):
        rgb, labels, types = generate_tissue(128, seed)
        (root / folder).mkdir(parents=True)
        Image.fromarray(rgb).save(root / folder / "a.png")
        if folder == "masks":
            Image.fromarray(labels > 0).save(root / folder / "a_mask.png")
        else:
            centres = center_of_mass(labels > 0, labels, range(1, len(types) + 1))
            rows = (f"{x},{y},{name}\n" for (y, x), name in zip(centres, NAMES[types], strict=True))
            (root / folder / "a.csv").write_text("x,y,class\n" + "".join(rows))


def test_a_run_on_points_and_merged_masks_stops_says_so_and_resumes(tmp_path, caplog, capsys):
    write_sets(tmp_path)
    sets = [{"path": "points"}, {"path": "masks", "merged": True, "role": "train_only", "weight": 0.25}]
    data = {
        "root": str(tmp_path),
        "mpp": 0.25,
        "sets": sets,
        "class_names": ["normal", "inflammatory", "malignant"],
    }
    settings = {"init": str(TINY_MODEL), "steps": 4, "validate_every": 2, "head_only": 1, "patch": 64}
    config, out = tmp_path / "config.yaml", tmp_path / "run"
    config.write_text(yaml.safe_dump(settings | {"data": data, "loss": {"consistency": 1}, "terms": "Mine."}))

    def stop(description, done, total):
        if description.startswith("loss") and done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_nuclei(recipe_of("--config", config), out, progress=stop)
    assert load_model(out).description["training"]["steps"] == 2
    assert "unfinished run, at step 2 of 4" in caplog.text

    labels = tmp_path / "points/val/a.csv"
    labels.write_text((before := labels.read_text()).replace("tumour", "lymphocyte", 1))
    with pytest.raises(InputError, match="validation_images was"):
        train_nuclei(recipe_of("--config", config), out)
    labels.write_text(before)

    assert main(["train", "--config", str(config), "--out", str(out)]) == 0
    assert "points: 2 images at 0.25 µm/px; 80% of the patches" in capsys.readouterr().err
    description = load_model(out).description
    assert (description["terms"], "unfinished_of" in description["training"]) == ("Mine.", False)
    assert any(record.get("train/consistency", 0) > 0 for record in read_log(out))
    assert json.loads((out / "metrics.json").read_text())["recall"] > 0.7

    scores = tmp_path / "scores"
    options = ["--data.path", str(tmp_path / "points"), "--data.mpp", "0.25", "--out", str(scores)]
    assert main(["evaluate", "--model", str(out), *options]) == 0
    assert len(json.loads((scores / "metrics.json").read_text())["training_images"]) == 2


def test_a_run_that_started_from_the_former_default_goes_on_from_it(tmp_path):
    former = load_model("nuclei-0.1").fingerprint
    (tmp_path / "config.json").write_text(json.dumps({"format": 1, "settings": {"init_model": former}}))
    assert _starting_model("default", tmp_path, None).fingerprint == former
    assert _starting_model("default", tmp_path / "new", None).fingerprint == load_model("default").fingerprint
