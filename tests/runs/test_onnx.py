import json
import sys
from dataclasses import replace

import cv2
import jax
import numpy as np
import pytest

from gsnhv_jax import InputError, sample_image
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
