"""Files that a release has stored. They are never regenerated: later code must keep reading them."""

import json
import shutil
from pathlib import Path

import numpy as np

from gsnhv_jax import MitosisDetector, Segmenter
from gsnhv_jax.cli.main import main
from gsnhv_jax.data.synthetic import generate_tissue
from gsnhv_jax.nuclei.metrics import segmentation_scores
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.training.log import read_log

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUN = FIXTURES / "format1" / "run"


def test_the_stored_model_gives_the_maps_that_it_gave_and_finds_nuclei():
    then = np.load(FIXTURES / "format1" / "maps.npz")
    now = NucleiNetwork.load(RUN / "model.safetensors").raw(then["rgb"])
    for name in ("nucleus", "hv", "types", "core"):
        np.testing.assert_allclose(getattr(now, name), then[name], atol=1e-3)
    rgb, labels, _ = generate_tissue(256, 1000)
    assert segmentation_scores(labels, Segmenter.load(RUN)(rgb, mpp=0.25).labels)["pq"] > 0.5


def test_the_stored_mitosis_detector_gives_the_candidates_that_it_gave():
    detector = MitosisDetector.load(FIXTURES / "format1" / "mitosis.safetensors")
    found = detector(np.load(FIXTURES / "format1" / "maps.npz")["rgb"], 0.4546, threshold=0)
    assert found.points.tolist() == [[18, 10], [42, 30]]
    np.testing.assert_allclose(found.probabilities, [0.01234178, 0.0112365], rtol=1e-3)


def test_the_stored_run_resumes_from_its_checkpoint(tmp_path):
    shutil.copytree(RUN, tmp_path / "run")
    config = json.loads((RUN / "config.json").read_bytes())
    del config["settings"]["training_images"]  # Generated tissue can differ by a grey level between CPUs.
    (tmp_path / "run" / "config.json").write_text(json.dumps(config))
    before = read_log(RUN)
    options = ["--validate_every", "195", "--out", str(tmp_path / "run")]
    assert main(["train", "--config", str(FIXTURES / "tiny.yaml"), *options]) == 0
    after = read_log(tmp_path / "run")
    assert after[: len(before)] == before
    assert {record["step"] for record in after[len(before) :]} == {200}
    assert after[len(before)]["train/loss"] < 0.5 * before[0]["train/loss"]
