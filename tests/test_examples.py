"""The scripts in examples/, and the sampler that feeds them."""

import json
import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import shapely
from flax.traverse_util import flatten_dict
from PIL import Image, ImageDraw

from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.sampler import NucleiSampler

EXAMPLES = Path(__file__).parents[1] / "examples"


def labelled(folder, name):
    """Dark squares on pink, all of one class."""
    folder.mkdir()
    image, features = Image.new("RGB", (200, 200), "pink"), []
    for x, y in np.argwhere(np.ones((5, 5))) * 40.0 + 10:
        ImageDraw.Draw(image).rectangle((x, y, x + 19, y + 19), "purple")
        outline = shapely.box(x, y, x + 20, y + 20).__geo_interface__
        features.append({"type": "Feature", "geometry": outline, "properties": {"classification": name}})
    image.save(folder / "a.tif", dpi=(101600, 101600))  # 0.25 µm/px.
    (folder / "a.geojson").write_text(json.dumps(features))
    return folder


@pytest.mark.parametrize(
    ("script", "learns_outlines"), [("finetune_optax.py", True), ("finetune_nnx.py", False)]
)
def test_the_script_lowers_the_loss_and_saves_a_model(script, learns_outlines, tmp_path, monkeypatch):
    folder, out = labelled(tmp_path / "labelled", "stromal"), tmp_path / "mine.safetensors"
    monkeypatch.setattr(sys, "argv", [script, str(folder), "4", str(out)])
    sampler = runpy.run_path(str(EXAMPLES / script))["sampler"]
    before, after = NucleiNetwork.load("default"), NucleiNetwork.load(out)
    (batch,) = sampler.batches(1)
    loss = jax.jit(sampler.loss)
    assert loss(after.forward(batch.rgb), batch) < loss(before.forward(batch.rgb), batch)
    old, new = flatten_dict(before.variables), flatten_dict(after.variables)
    changed = {path[1] for path in old if not np.array_equal(old[path], new[path])}
    assert "type_head" in changed and (changed != {"type_head"}) == learns_outlines


def test_batches_are_in_the_networks_classes_and_depend_on_seed_and_step_alone(tmp_path):
    network = NucleiNetwork.load("default")
    sampler = NucleiSampler(labelled(tmp_path / "labelled", "stromal"), network, patch=64)
    run = list(sampler.batches(3, seed=5))
    assert np.unique([batch.types for batch in run]).tolist() == [-1, network.class_names.index("stromal")]
    jax.tree.map(np.testing.assert_array_equal, list(sampler.batches(range(1, 3), seed=5)), run[1:])
    assert not np.array_equal(next(sampler.batches(1)).rgb, run[0].rgb)


def test_a_class_that_the_network_lacks_is_named(tmp_path, caplog):
    sampler = NucleiSampler(labelled(tmp_path / "labelled", "giant"), NucleiNetwork.load("default"), patch=64)
    assert "'giant' is none of" in caplog.text and (next(sampler.batches(1)).types == -1).all()
