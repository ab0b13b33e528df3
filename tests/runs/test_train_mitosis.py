import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from gsnhv_jax import InputError, MitosisDetector
from gsnhv_jax.cli.main import main
from gsnhv_jax.data.augment import AugmentConfig
from gsnhv_jax.data.mitosis_sets import load_mitosis_set
from gsnhv_jax.mitosis.config import ClassifierConfig, DeepConfig, MitosisConfig, MitosisDataConfig, RoiConfig
from gsnhv_jax.mitosis.preprocess import PreprocessConfig
from gsnhv_jax.mitosis.training import stages as mitosis_stages
from gsnhv_jax.mitosis.training.validation import comparisons
from gsnhv_jax.runs.train_mitosis import train_mitosis
from gsnhv_jax.slides.images import read_image
from gsnhv_jax.training.config import LoopConfig, OptimizerConfig

PAPER_CONFIG = Path(__file__).parents[2] / "configs" / "quadra_sense.yaml"
FAST_CONFIG = PAPER_CONFIG.with_name("quadra_sense_fast.yaml")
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
    )


def test_the_networks_on_pixels_learn_and_a_stopped_run_resumes(frames, tmp_path, monkeypatch):
    config = replace(
        handmade_config(frames),
        roi=RoiConfig(widths=(8, 8, 8), patch=48, augment=PLAIN, loop=loop(100)),
        classifier=ClassifierConfig(
            widths=(8, 8), augment=PLAIN, ensemble=True, use_roi_score=True, loop=loop(80)
        ),
    )
    trained_on, fit = [], mitosis_stages.fit

    def watched_fit(task, *arguments):
        if len(trained_on) == 3 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise KeyboardInterrupt
        drawn = [task.sampler(np.random.default_rng(seed)) for seed in range(200)]
        trained_on.append((type(task).__name__, {task.frames[i].case for i in task.spots.frame[drawn]}))
        return fit(task, *arguments)

    monkeypatch.setattr(mitosis_stages, "fit", watched_fit)
    with pytest.raises(KeyboardInterrupt):
        train_mitosis(config, tmp_path / "run")
    metrics = train_mitosis(config, tmp_path / "run")

    # Nothing was trained twice, no fold saw its own case, and nothing saw the test case.
    held_out = [(task, {case}) for task in ("RoiTask", "PixelTask") for case in "ba"]
    assert trained_on == [*held_out, ("RoiTask", {"a", "b"}), ("PixelTask", {"a", "b"})]
    assert min(metrics["test"]["f1"], metrics["cross_validation"]["f1"]) > 0.8
    assert list(metrics["test"]["cases"]) == ["c"]


def test_the_papers_config_runs_through_the_command(frames, inception_weights, tmp_path, capsys):
    short = {"steps": 60, "batch_size": 7, "optimizer": {"name": "adamw", "learning_rate": 0.002}}
    changes = {"roi": {"enabled": False}, "candidates_per_mm2": 1000, "comparison_folds": 0}
    changes |= {
        "deep": {"backbone": inception_weights, "loop": short},
        "classifier": {"kind": "quartet", "loop": short},
    }
    (tmp_path / "short.yaml").write_text(yaml.safe_dump(yaml.safe_load(PAPER_CONFIG.read_text()) | changes))
    arguments = ["--data.path", str(frames), "--data.mpp", "0.4546", "--out", str(tmp_path / "run")]
    assert main(["train", "--config", str(tmp_path / "short.yaml"), *arguments]) == 0
    assert "case c" in capsys.readouterr().out
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["f1"] > 0.8
    assert MitosisDetector.load(tmp_path / "run", backbone=inception_weights).description.preprocess.macenko


def test_the_bundled_recipe_starts_from_imagenet_and_then_needs_no_download(frames, resnet_weights, tmp_path):
    weights = tmp_path / "resnet"
    shutil.copytree(resnet_weights, weights)
    options = {
        "data.path": frames,
        "data.mpp": 0.4546,
        "roi.enabled": False,
        "candidates_per_mm2": 1000,
        "classifier.pretrained": weights,
        "classifier.loop.steps": 30,
        "classifier.loop.batch_size": 5,
        "classifier.augment": "{stain: 0, degrade: 0, blank: 0}",
        "out": tmp_path / "run",
    }
    # The config comes last, and the options still win.
    assert (
        main(["train", *(f"--{key}={value}" for key, value in options.items()), f"--config={FAST_CONFIG}"])
        == 0
    )
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["f1"] > 0.8
    shutil.rmtree(weights)
    assert (
        len(MitosisDetector.load(tmp_path / "run")(read_image(frames / "test/c/0.png"), 0.4546).points) >= 2
    )


def test_comparisons_change_one_thing_each_and_share_the_other_stages(frames, tmp_path):
    config = replace(handmade_config(frames), preprocess=PreprocessConfig(median=True))
    variants = comparisons(config)
    assert [name for name in variants if "without" in name] == ["without preprocessing", "without selection"]
    labelled = load_mitosis_set(frames, mpp=0.4546).train
    for name in ("as configured", "without selection", "gru classifier", "without preprocessing"):
        assert mitosis_stages.Stages(variants[name], labelled, tmp_path).described["handmade"].shape[1] == 115
    assert len(list(tmp_path.glob("features-*"))) == 2


def test_a_run_refuses_other_labels(frames, tmp_path):
    copy = shutil.copytree(frames, tmp_path / "frames")

    def stop(*_):
        raise KeyboardInterrupt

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
