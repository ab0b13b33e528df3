import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import jax
import numpy as np
import pytest
import yaml

from gsnhv_jax import InputError, MitosisDetector
from gsnhv_jax.cli.main import main
from gsnhv_jax.data.augment import AugmentConfig
from gsnhv_jax.data.mitosis_sets import load_mitosis_set
from gsnhv_jax.data.mixture import SetConfig
from gsnhv_jax.mitosis.config import ClassifierConfig, DeepConfig, MitosisConfig, MitosisDataConfig, RoiConfig
from gsnhv_jax.mitosis.preprocess import PreprocessConfig
from gsnhv_jax.mitosis.training import cache
from gsnhv_jax.mitosis.training.classifier import Classifier
from gsnhv_jax.mitosis.training.proposals import Proposals
from gsnhv_jax.mitosis.training.start import load_start
from gsnhv_jax.mitosis.training.validation import comparisons
from gsnhv_jax.runs.train_mitosis import train_mitosis
from gsnhv_jax.training.config import LoopConfig, OptimizerConfig

ROOT = Path(__file__).parents[2]
PAPER_CONFIG = ROOT / "configs" / "quadra_sense.yaml"
RELEASED_RUN = Path(__file__).parents[1] / "fixtures" / "format1" / "mitosis_run.json"
PLAIN = AugmentConfig(stain=0, degrade=0, blank=0)  # A hundred steps are too few to learn other stains.
CASES = ("train/a", "train/b", "test/c")


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """Dark bars, the mitoses, among paler discs."""
    root, rng = tmp_path_factory.mktemp("frames"), np.random.default_rng(0)
    for case in CASES:
        (root / case).mkdir(parents=True)
        for number in range(3):
            rgb = rng.normal((225, 150, 200), 6, (200, 200, 3)).astype(np.uint8)
            centres = rng.permutation(
                np.mgrid[40:200:60, 40:200:60].reshape(2, -1).T + rng.integers(-8, 8, (9, 2))
            )
            for index, centre in enumerate(centres.tolist()):
                axes, colour = ((11, 4), (50, 20, 80)) if index < 3 else ((8, 8), (130, 70, 160))
                cv2.ellipse(rgb, centre, axes, rng.uniform(0, 180), 0, 360, colour, -1)
            cv2.imwrite(root / case / f"{number}.png", rgb[..., ::-1])
            np.savetxt(root / case / f"{number}_mitosis.csv", centres[:3], delimiter=",")
    return root


def loop(steps):
    optimizer = OptimizerConfig(name="adamw", learning_rate=0.02)
    return LoopConfig(steps=steps, batch_size=7, validate_every=steps, average_decay=0, optimizer=optimizer)


def handmade_config(frames):
    return MitosisConfig(
        data=MitosisDataConfig(str(frames), mpp=0.4546),
        roi=RoiConfig(enabled=False),
        candidates_per_mm2=1000,
        deep=DeepConfig(enabled=False),
        classifier=ClassifierConfig(kind="mlp", loop=loop(40)),
        folds=2,
    )


def stop(*_):
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def mixture(frames, tmp_path_factory):
    """The frames, crops of two more cases cut from them, and tissue without labels."""
    root, rows = tmp_path_factory.mktemp("sets"), ["file,x,y,case,domain"]
    for case, source in (("p", "train/a/0"), ("q", "train/b/0")):
        rgb = np.pad(cv2.imread(frames / f"{source}.png"), [(30,), (30,), (0,)])
        for number, (x, y) in enumerate(
            np.loadtxt(frames / f"{source}_mitosis.csv", delimiter=",").astype(int)
        ):
            cv2.imwrite(root / f"{case}{number}.png", rgb[y : y + 60, x : x + 60])
            rows.append(f"{case}{number}.png,30,30,{case},dog")
    (root / "labels.csv").write_text("\n".join(rows))
    tissue = tmp_path_factory.mktemp("tissue")
    cv2.imwrite(
        tissue / "0.png", cv2.circle(np.full((90, 90, 3), (200, 150, 225), np.uint8), (45, 45), 8, 99, -1)
    )
    sets = (SetConfig(str(root), "crops"), SetConfig(str(tissue), weight=0.2, role="unlabelled"))
    return MitosisDataConfig(str(frames), mpp=0.4546, sets=sets, validation_cases=("b", "q"))


def test_the_bundled_recipe_learns_resumes_is_scored_and_trains_on(
    mixture, frames, resnet_weights, tmp_path, monkeypatch, capsys
):
    weights = shutil.copytree(resnet_weights, tmp_path / "resnet")
    quick = replace(loop(15), batch_size=5, optimizer=OptimizerConfig(name="adamw", learning_rate=0.001))
    config = MitosisConfig(
        data=mixture,
        roi=RoiConfig(
            widths=(8, 8, 8), mosaic=2, augment=PLAIN, loop=replace(loop(60), batch_size=3), rounds=2
        ),
        candidates_per_mm2=1000,
        classifier=ClassifierConfig(pretrained=str(weights), augment=PLAIN, loop=quick, rounds=2),
    )
    trained_on, fit = [], cache.fit

    def watched_fit(task, *arguments):
        if len(trained_on) == 3 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            stop()
        patches = task.patches
        drawn = patches.spots.frame[[patches.sampler(np.random.default_rng(seed)) for seed in range(300)]]
        trained_on.append(
            (type(task).__name__, {patches.frames[i].listed.case.split("/")[-1] for i in drawn})
        )
        # The second run only passes its start on, which shows what that is.
        return task.init(None) if (tmp_path / "next").exists() else fit(task, *arguments)

    monkeypatch.setattr(cache, "fit", watched_fit)
    with pytest.raises(KeyboardInterrupt):
        train_mitosis(config, tmp_path / "run")
    metrics = train_mitosis(config, tmp_path / "run")

    # Nothing was trained twice, and nothing saw a held-out case or the test case.
    rounds = [(task, {"a", "p", "0"}) for task in ("RoiTask", "RoiTask", "PixelTask", "PixelTask")]
    assert trained_on == rounds
    validation = metrics["validation"]
    assert min(metrics["test"]["f1"], validation["f1"], validation["crops"]["domains"]["dog"]["recall"]) > 0.6
    assert [list(scores["cases"]) for scores in (metrics["test"], validation)] == [["c"], ["b"]]

    (tmp_path / "run/metrics.json").write_text(edited := json.dumps(metrics | {"note": "mine"}))
    saved = (tmp_path / "run/model.safetensors").stat().st_ino
    assert train_mitosis(config, tmp_path / "run")["note"] == "mine"
    assert (tmp_path / "run/metrics.json").read_text() == edited
    assert (tmp_path / "run/model.safetensors").stat().st_ino == saved

    shutil.rmtree(weights)  # Neither use nor further training needs them.
    options = ["--model", str(tmp_path / "run"), "--data.mpp", "0.4546", "--out", str(tmp_path / "scores")]
    assert main(["evaluate", "--data.path", str(frames), *options]) == 0
    assert json.loads((tmp_path / "scores/metrics.json").read_text())["cases"] == metrics["test"]["cases"]
    assert main(["evaluate", "--data.path", str(frames / "train"), *options]) == 1
    assert "trained or tuned on" in capsys.readouterr().err

    further = replace(config, init=str(tmp_path / "run"), data=replace(mixture, validation_cases=()))
    again = train_mitosis(further, tmp_path / "next", test=False)
    assert trained_on == 2 * rounds
    assert again["validation"]["cases"] == validation["cases"]

    # A partner votes with 0.3 of its log-odds, and stays with a model that is trained on.
    train_mitosis(replace(further, partner=further.init), tmp_path / "pair", test=False)
    own, partner = (member["params"] for member in MitosisDetector.load(tmp_path / "pair").members)
    np.testing.assert_allclose(partner["logits"]["kernel"], 0.3 * own["logits"]["kernel"], rtol=1e-6)
    (kept,) = load_start(replace(further, init=str(tmp_path / "pair"))).partners
    np.testing.assert_array_equal(kept["params"]["logits"]["kernel"], partner["logits"]["kernel"])
    with pytest.raises(InputError, match=r"roi.widths \[8, 8, 8\]"):
        train_mitosis(replace(further, roi=RoiConfig()), tmp_path / "other")


def test_two_hosts_train_as_one_does(frames, two_hosts, tmp_path):
    short = {"steps": 30, "batch_size": 4, "log_every": 2, "optimizer": {"name": "adamw"}}
    roi = {"widths": [8, 8, 8], "mosaic": 1, "rounds": 1, "augment": vars(PLAIN), "loop": short}
    settings = {"job": "mitosis", "data": {"path": str(frames), "mpp": 0.4546}, "roi": roi}
    settings |= {"candidates_per_mm2": 2000, "deep": {"enabled": False}, "selection": {"enabled": False}}
    (tmp_path / "short.yaml").write_text(
        yaml.safe_dump(settings | {"classifier": {"kind": "mlp", "loop": short}})
    )
    options = ["--config", str(tmp_path / "short.yaml"), "--out"]
    two_hosts("train.py", *options, tmp_path / "two")
    assert main(["train", *options, str(tmp_path / "one")]) == 0

    logs = [next(tmp_path.glob(f"{run}/stages/roi-*/log.jsonl")).read_text() for run in ("one", "two")]
    one, two = ([json.loads(line)["train/loss"] for line in log.splitlines()] for log in logs)
    assert len(two) == len(one) == 15 and two[0] == pytest.approx(one[0], rel=1e-3)
    assert json.loads((tmp_path / "two/metrics.json").read_text())["test"]["frames"] == 3


def test_no_fold_learns_from_its_own_case(frames, tmp_path, monkeypatch):
    trained_on = []

    def untrained(task, *_):
        drawn = task.patches.spots.frame[[task.patches.sampler(np.random.default_rng(n)) for n in range(100)]]
        trained_on.append({task.patches.frames[index].listed.case for index in drawn})
        return task.init(jax.random.key(0))

    monkeypatch.setattr(cache, "fit", untrained)
    config = replace(handmade_config(frames), roi=RoiConfig(widths=(8, 8, 8), patch=48, rounds=1))
    proposals = Proposals(config, load_mitosis_set(frames, mpp=0.4546).train, cache.StageCache(tmp_path))
    assert set(proposals.candidates.frame) == set(range(6)) and trained_on == [{"b"}, {"a"}]


def test_a_run_of_the_first_release_goes_on_in_its_own_stages(frames, resnet_weights, tmp_path, monkeypatch):
    released = json.loads(RELEASED_RUN.read_text())
    (tmp_path / "config.json").write_text(json.dumps(released["config"]))
    monkeypatch.setattr(cache, "fit", stop)
    with pytest.raises(KeyboardInterrupt):
        train_mitosis(MitosisConfig(data=MitosisDataConfig(str(frames), mpp=0.4546)), tmp_path)
    assert sorted(path.name for path in (tmp_path / "stages").iterdir()) == released["stages"]


def test_the_pixels_classifier_is_no_longer_trained():
    with pytest.raises(InputError, match="no longer trained"):
        MitosisConfig(classifier=ClassifierConfig(kind="pixels"))


def test_the_papers_config_runs_through_the_command(frames, inception_weights, tmp_path, capsys):
    short = {"steps": 60, "batch_size": 7, "optimizer": {"name": "adamw", "learning_rate": 0.002}}
    changes = {"roi": {"enabled": False}, "candidates_per_mm2": 1000, "comparison_folds": 0}
    changes |= {
        "deep": {"backbone": inception_weights, "loop": short},
        "classifier": {"kind": "quartet", "loop": short},
    }
    (tmp_path / "short.yaml").write_text(yaml.safe_dump(yaml.safe_load(PAPER_CONFIG.read_text()) | changes))
    arguments = ["--data.path", str(frames), "--data.mpp", "0.4546", "--out", str(tmp_path / "run")]
    assert main(["train", *arguments, "--config", str(tmp_path / "short.yaml")]) == 0
    assert "case c" in capsys.readouterr().out
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["f1"] > 0.8
    assert MitosisDetector.load(tmp_path / "run", backbone=inception_weights).description.preprocess.macenko


def test_comparisons_change_one_thing_each_and_share_the_other_stages(frames, tmp_path):
    config = replace(handmade_config(frames), preprocess=PreprocessConfig(median=True))
    variants = comparisons(config)
    assert [name for name in variants if "without" in name] == ["without preprocessing", "without selection"]
    labelled = load_mitosis_set(frames, mpp=0.4546).train
    for name in ("as configured", "without selection", "gru classifier", "without preprocessing"):
        proposals = Proposals(variants[name], labelled, cache.StageCache(tmp_path))
        assert Classifier(proposals).described["handmade"].shape[1] == 115
    assert len(list(tmp_path.glob("features-*"))) == 2


def test_a_run_refuses_other_labels(frames, tmp_path):
    copy = shutil.copytree(frames, tmp_path / "frames")
    with pytest.raises(KeyboardInterrupt):
        train_mitosis(handmade_config(copy), tmp_path / "run", progress=stop)
    (copy / "train/a/0_mitosis.csv").write_text("10,10\n")
    with pytest.raises(InputError, match="training_frames was"):
        train_mitosis(handmade_config(copy), tmp_path / "run")


def test_labels_of_another_scale_are_refused(frames, tmp_path):
    copy = shutil.copytree(frames, tmp_path / "frames")
    (copy / "train/a/0_mitosis.csv").write_text("380,10\n")
    with pytest.raises(InputError, match="380, 10 lies outside"):
        train_mitosis(handmade_config(copy), tmp_path / "run")


def test_one_case_is_refused(frames, tmp_path):
    shutil.copytree(frames / "train/a", tmp_path / "frames/a")
    with pytest.raises(InputError, match="two training cases"):
        train_mitosis(handmade_config(tmp_path / "frames"), tmp_path / "run")
