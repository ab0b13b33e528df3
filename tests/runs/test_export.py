import jax
import numpy as np
import pytest

from gsnhv_jax.cli.main import main
from gsnhv_jax.models.saved import MODEL_FILE, load_model, save_model
from gsnhv_jax.nuclei.description import NucleiDescription
from gsnhv_jax.nuclei.network import NucleiNetwork
from tests.tiny import TINY


def make_run(folder, class_names=("a", "b"), **details):
    description = NucleiDescription(TINY, class_names, **details)
    shapes = jax.eval_shape(description.module().init, jax.random.key(0), np.zeros((1, 16, 16, 3), np.uint8))
    random = np.random.default_rng(0)
    variables = jax.tree.map(lambda leaf: random.uniform(0.01, 0.2, leaf.shape).astype(leaf.dtype), shapes)
    save_model(folder / MODEL_FILE, "nuclei", description.to_json(), variables)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("run"))


def export(model, out, *options):
    return main(["export", "--model", str(model), "--out", str(out), *options])


@pytest.mark.parametrize("name", ["my model.safetensors", "folder"])
def test_an_exported_model_loads_by_path_and_is_the_same(run, tmp_path, name):
    assert export(run, tmp_path / name) == 0
    network = NucleiNetwork.load(tmp_path / name)
    assert (network.fingerprint, network.class_names) == (load_model(run).fingerprint, ("a", "b"))


def test_a_model_of_another_job_keeps_its_kind(tmp_path):
    save_model(tmp_path / MODEL_FILE, "mitosis", {"threshold": 0.5}, {"params": {"w": np.ones(2)}})
    assert export(tmp_path, tmp_path / "m.safetensors") == 0
    assert load_model(tmp_path / "m.safetensors", "mitosis").description == {"threshold": 0.5}


def test_stablehlo_gives_the_networks_maps_at_a_size_chosen_later(run, tmp_path):
    assert export(run, tmp_path / "net.stablehlo") == 0
    program = jax.export.deserialize(bytearray((tmp_path / "net.stablehlo").read_bytes()))
    assert {"cpu", "cuda", "tpu"} <= set(program.platforms)
    images = np.random.default_rng(1).integers(0, 256, (2, 32, 48, 3), np.uint8)
    maps, expected = program.call(images), NucleiNetwork.load(run).raw(images[1])._asdict()
    assert maps.keys() == expected.keys()
    for name, values in maps.items():
        np.testing.assert_allclose(values[1], expected[name], rtol=1e-5)
        assert not np.allclose(values[0], expected[name], rtol=1e-5)


def test_a_model_that_is_not_local_is_fixed_to_its_patch(tmp_path, capsys):
    make_run(tmp_path, (), norm="switchable", patch=48)
    assert export(tmp_path, tmp_path / "net.stablehlo", "--size", "64") == 1
    assert "--size 48" in capsys.readouterr().err
    assert export(tmp_path, tmp_path / "net.stablehlo") == 0
    program = jax.export.deserialize(bytearray((tmp_path / "net.stablehlo").read_bytes()))
    assert program.in_avals[0].shape[1:] == (48, 48, 3)
    assert "types" not in program.out_tree.unflatten(program.out_avals)


def test_a_size_makes_every_shape_static(run, tmp_path):
    assert export(run, tmp_path / "net.stablehlo", "--size", "20") == 0
    program = jax.export.deserialize(bytearray((tmp_path / "net.stablehlo").read_bytes()))
    assert program.out_tree.unflatten(program.out_avals)["hv"].shape == (1, 20, 20, 2)


def test_another_runs_model_is_replaced_only_on_request(run, tmp_path, capsys):
    other = make_run(tmp_path, ("other",))
    assert export(run, other) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert load_model(other).description["class_names"] == ["other"]
    assert export(run, other, "--overwrite") == 0
    assert load_model(other).description["class_names"] == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("net.pt", [], "can't export to .pt"),
        ("net.onnx", ["--size", "64"], "--size is for .stablehlo"),
        ("net.safetensors", ["--size", "64"], "--size is for .stablehlo"),
        ("net.stablehlo", ["--size", "0"], "at least 1"),
        ("net.stablehlo", ["--model", "no-such-run"], "no such model"),
    ],
)
def test_a_bad_request_gets_one_line_and_writes_nothing(run, tmp_path, capsys, name, options, cause):
    assert export(run, tmp_path / name, *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())
