from pathlib import Path

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from gsnhv_jax import Segmenter
from gsnhv_jax.cli.main import main
from gsnhv_jax.cli.settings import parse_settings, settings_parser
from gsnhv_jax.data.mixture import Mixture
from gsnhv_jax.data.synthetic import generate_tissue
from gsnhv_jax.layers import SwitchableNorm
from gsnhv_jax.nuclei.metrics import segmentation_scores
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.recipe import NucleiRecipe
from gsnhv_jax.runs.train_nuclei import make_task
from gsnhv_jax.training.log import read_log
from gsnhv_jax.training.optimizer import make_optimizer
from gsnhv_jax.training.step import Step, initial_state

ROOT = Path(__file__).parents[2]
TINY = ["--config", str(ROOT / "tests" / "fixtures" / "tiny.yaml")]


def recipe_of(*argv):
    return parse_settings(NucleiRecipe, settings_parser(NucleiRecipe, "train", ""), list(argv))[1]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert main(["train", *TINY, "--out", str(folder)]) == 0
    return folder


def test_a_run_on_generated_tissue_learns_to_outline_unseen_tissue(run):
    rgb, labels, _ = generate_tissue(256, 1000)
    assert segmentation_scores(labels, Segmenter.load(run)(rgb, mpp=0.25).labels)["pq"] > 0.5
    assert NucleiNetwork.load(run).description.norm == "fixed"
    assert list((run / "samples").glob("*.png"))


def test_other_settings_never_overwrite_a_run(run, capsys):
    before = (run / "model.safetensors").read_bytes()
    assert main(["train", "--seed", "1", *TINY, "--out", str(run)]) == 1
    assert "seed was 0, now 1" in capsys.readouterr().err
    assert (run / "model.safetensors").read_bytes() == before


def test_fine_tuning_that_spoils_the_outlines_falls_back_to_the_head_alone(run, tmp_path, capsys):
    options = ["--init", str(run), "--init_rate", "30", "--steps", "4", "--out", str(tmp_path)]
    assert main(["train", *TINY, *options]) == 0
    assert "class head now gets all the steps" in capsys.readouterr().err
    assert read_log(tmp_path / "head")[-1]["step"] == 4
    before, after = NucleiNetwork.load(run), NucleiNetwork.load(tmp_path)
    old, new = flatten_dict(before.variables), flatten_dict(after.variables)
    assert {path[1] for path in new if (old[path] != new[path]).any()} == {"type_head", "type_context"}
    assert after.watershed == before.watershed


def test_a_fine_tuned_model_with_worse_outlines_cannot_be_chosen(run):
    recipe = recipe_of(*TINY, "--init", str(run))
    task, _ = make_task(recipe, Mixture(recipe.data, 0), NucleiNetwork.load(run))
    variables = jax.tree.map(np.array, task.start.variables)
    assert task.validate(variables, recipe.steps).score > 0.5
    variables["params"]["nucleus_head"]["bias"] += 24
    assert task.validate(variables, recipe.steps).score is None


def test_fine_tuning_that_overshoots_is_taken_part_of_the_way_back(run):
    recipe, good = recipe_of(*TINY, "--init", str(run)), NucleiNetwork.load(run)

    def shifted(amount):
        variables = jax.tree.map(np.array, good.variables)
        variables["params"]["nucleus_head"]["bias"] += amount
        return variables

    task, _ = make_task(recipe, Mixture(recipe.data, 0), NucleiNetwork(good.description, shifted(-12)))
    kept = task.validate(shifted(12), recipe.steps).variables
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), kept, good.variables)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_bfloat16_step_lowers_for_accelerators_and_keeps_float32_state(platform):
    recipe = recipe_of(*TINY, "--dtype", "bfloat16", "--remat", "true")
    task, _ = make_task(recipe, Mixture(recipe.data, 0))
    optimizer = make_optimizer(recipe.optimizer, recipe.steps)
    variables = jax.eval_shape(
        task.description.module().clone(norm=SwitchableNorm).init, jax.random.key(0), np.zeros((1, 16, 16, 3))
    )
    state = jax.eval_shape(lambda v: initial_state(v, optimizer), variables)
    batch = {name: value[None] for name, value in task.example(np.random.default_rng(0)).items()}
    step, (leaves, tree) = Step(task, optimizer, seed=0, average_decay=0.9), jax.tree.flatten(state)
    flat = jax.jit(
        lambda leaves: jax.tree.leaves(step.update(tree.unflatten(leaves), batch, task.phase(0))[0])
    )
    exported = jax.export.export(flat, platforms=[platform])(leaves)
    assert "xbf16>" in exported.mlir_module()
    assert {value.dtype.name for value in exported.out_avals} == {"float32", "int32"}


def test_two_processes_on_loopback_match_one(run, two_hosts, tmp_path):
    two_hosts("train.py", *TINY, "--out", tmp_path)
    two, one = (
        [record["train/loss"] for record in read_log(f) if "train/loss" in record] for f in (tmp_path, run)
    )
    assert len(two) == len(one)
    # Rounding differences grow with the steps, so the start is compared closely and the end loosely.
    assert two[0] == pytest.approx(one[0], rel=1e-3)
    assert two[-1] == pytest.approx(one[-1], rel=0.2)
    assert (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    "config",
    [path for path in sorted(ROOT.glob("configs/*.yaml")) if "job: mitosis" not in path.read_text("utf-8")],
)
def test_every_config_parses_and_options_win_over_it(config):
    assert recipe_of("--steps", "7", "--config", str(config)).steps == 7


def test_repeating_a_finished_run_keeps_what_was_edited_in_it(run):
    (run / "metrics.json").write_text(edited := (run / "metrics.json").read_text() + "\n")
    assert main(["train", *TINY, "--out", str(run)]) == 0
    assert (run / "metrics.json").read_text() == edited
