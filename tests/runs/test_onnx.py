import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace

import cv2
import jax
import numpy as np
import pytest

from gsnhv_jax import InputError, Segmenter, load_nuclei, sample_image
from gsnhv_jax.cli.main import main
from gsnhv_jax.models import Architecture
from gsnhv_jax.models.onnx_file import onnx_library, open_session
from gsnhv_jax.models.saved import MODEL_FILE, save_model
from gsnhv_jax.nuclei.description import NucleiDescription
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.runs.export import export_model

# Odd widths make the ghost blocks drop a channel.
TINY = Architecture(4, 4, 2, (4, 4, 5, 4), (0, 1, 1, 0), 2.0, 2, (4, 4, 4), (1, 0), 3)
PIXELS = np.stack([sample_image()[:75, :101], sample_image()[100:175, :101]])


def make_run(folder, shape=TINY, class_names=("a", "b"), **details):
    description = NucleiDescription(shape, class_names, **details)
    shapes = jax.eval_shape(description.module().init, jax.random.key(0), PIXELS)
    random = np.random.default_rng(0)

    def drawn(path, leaf):
        low, high = (-0.4, 0.5) if path[-1].key in ("kernel", "bias", "mean") else (0.5, 1.5)
        return random.uniform(low, high, leaf.shape).astype(leaf.dtype)

    save_model(folder / MODEL_FILE, "nuclei", description.to_json(), jax.tree.map_with_path(drawn, shapes))
    return folder


def flax_maps(model, pixels):
    network = NucleiNetwork.load(model)
    maps = jax.jit(network.module.clone(embeds=True).apply)(network.variables, pixels)
    return {name: np.asarray(values) for name, values in maps._asdict().items() if values is not None}


def assert_same_maps(path, model, pixels):
    expected, session = flax_maps(model, pixels), open_session(path)[0]
    assert [output.name for output in session.get_outputs()] == list(expected)
    opencv = cv2.dnn.readNetFromONNX(str(path))
    opencv.setInput(pixels)
    for outputs in (session.run(None, {"rgb": pixels}), opencv.forward(list(expected))):
        for values, wanted in zip(outputs, expected.values(), strict=True):
            np.testing.assert_allclose(values, wanted, atol=1e-3, rtol=0, strict=True)
            assert wanted.std(axis=(1, 2)).max() > 0.01


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return export_model("default", tmp_path_factory.mktemp("onnx") / "my model.onnx")


def test_onnx_runtime_and_opencv_give_the_bundled_models_maps(exported):
    assert_same_maps(exported, "default", PIXELS)


def test_the_graph_is_valid_and_describes_the_model(exported):
    onnx, network = onnx_library("onnx"), NucleiNetwork.load("default")
    model = onnx.load(exported)
    onnx.checker.check_model(model, full_check=True)
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert (metadata["class_names"], metadata["mpp"]) == (list(network.class_names), network.mpp)
    assert metadata["watershed"] == vars(network.watershed)
    assert not {"Mul", "MatMul", "BatchNormalization"} & {node.op_type for node in model.graph.node}


@pytest.mark.parametrize(
    "details",
    [
        {"taught": True},
        {"class_names": (), "norm": "batch"},
        {"shape": replace(TINY, stem_stride=1, stem_kernel=3, shared_decoder=False, core=False)},
    ],
    ids=["taught", "untyped with batch norm", "three decoders"],
)
def test_other_kinds_of_model_agree_too(tmp_path, details):
    run = make_run(tmp_path, **details)
    assert_same_maps(export_model(run, tmp_path / "m.onnx"), run, PIXELS[:, :64, :35].copy())


@pytest.mark.parametrize(
    ("details", "cause"),
    [({"norm": "switchable"}, "switchable norm"), ({"shape": replace(TINY, stem_stride=3)}, "upsampling by")],
)
def test_what_has_no_translation_is_refused(tmp_path, details, cause):
    with pytest.raises(InputError, match=cause):
        export_model(make_run(tmp_path, **details), tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content[:100_000], "not a gsnhv model"),
        (lambda content: b"", "not a gsnhv model"),
        (lambda content: content.replace(b"fingerprint", b"fingerprunt"), "not a gsnhv model"),
        (lambda content: content.replace(b"stromal", b"stremal"), "checksum differs"),
    ],
)
def test_a_damaged_file_is_refused(exported, tmp_path, change, cause):
    (tmp_path / "m.onnx").write_bytes(change(exported.read_bytes()))
    with pytest.raises(InputError, match=cause):
        open_session(tmp_path / "m.onnx")


def test_without_the_extra_the_message_names_it(exported, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"\[onnx\]"):
        open_session(exported)


def test_the_file_finds_the_same_nuclei_tile_by_tile(exported, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), (rgb := sample_image()[:100, :200])[..., ::-1])
    options = ["--mpp", "0.5", "--tile", "128", "--model", str(exported), "--out", str(tmp_path / "out")]
    assert main(["segment", str(tmp_path / "a.png"), *options]) == 0
    ours, theirs = (Segmenter.load(model)(rgb, mpp=0.5, tile=128) for model in ("default", exported))
    assert len(ours) == len(theirs) == len(load_nuclei(tmp_path / "out" / "a")) > 10
    assert (ours.labels != theirs.labels).mean() < 1e-3
    np.testing.assert_allclose(theirs.probabilities, ours.probabilities, atol=0.02)
    assert np.median(np.abs(theirs.embeddings - ours.embeddings)) < 1e-4


def test_what_needs_the_flax_network_says_so(exported, tmp_path):
    with pytest.raises(InputError, match="the model that it was exported from"):
        export_model(exported, tmp_path / "m.safetensors")
    with pytest.raises(InputError, match="runs in float32"):
        Segmenter.load(exported, dtype="bfloat16")


IN_BIOIMAGEIO = """
import sys
sys.modules["gsnhv_jax"] = sys.modules["jax"] = None
import numpy as np
from bioimageio.core import load_model_description, predict, test_model
summary = test_model("m.bioimageio.zip")
assert summary.status == "passed", summary.format_md()
sample = predict(model=load_model_description("m.bioimageio.zip"), inputs={"rgb": np.load("rgb.npy")})
np.save("nuclei.npy", sample.members["nuclei"].data)
"""


def test_a_bioimageio_package_passes_its_test_and_labels_nuclei_without_us(tmp_path):
    with zipfile.ZipFile(export_model("tumour", tmp_path / "m.bioimageio.zip")) as package:
        assert b"non-commercial" in package.read("README.md") and "tumour.md" in package.namelist()
        assert b"Apache" not in package.read("rdf.yaml")
    rgb = cv2.resize(sample_image()[:128, :128], None, fx=2, fy=2)
    np.save(tmp_path / "rgb.npy", rgb[None])
    settings = {"BIOIMAGEIO_CACHE_PATH": str(tmp_path / "cache"), "ORT_DISABLE_TELEMETRY": "1"}
    subprocess.run([sys.executable, "-c", IN_BIOIMAGEIO], cwd=tmp_path, env=os.environ | settings, check=True)

    labels, classes = np.load(tmp_path / "nuclei.npy")[0].transpose(2, 0, 1)[:2]
    ours = Segmenter.load(export_model("tumour", tmp_path / "m.onnx"))(rgb, mpp=0.25)
    assert labels.max() == len(ours) > 5
    assert (np.append(0, ours.types + 1)[ours.labels] == classes).mean() > 0.999
