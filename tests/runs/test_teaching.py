import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from PIL import Image

from gsnhv_jax import InputError, Segmenter, load_nuclei, sample_image, segment, teach
from gsnhv_jax.cli.main import main
from gsnhv_jax.formats.names import TEACHING_CLICKS
from gsnhv_jax.models import Architecture
from gsnhv_jax.models.saved import save_model
from gsnhv_jax.nuclei.description import NucleiDescription
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.taught import head_of, with_head
from gsnhv_jax.results.head import Head
from gsnhv_jax.runs.export import to_stablehlo

RGB, MPP = sample_image()[:128, :128], 0.5


@pytest.fixture(scope="module")
def found():
    return Segmenter.load()(RGB, MPP)


def write_clicks(path, nuclei, names=("pale", "<b>dark")):
    """The palest five and the darkest five."""
    order = nuclei.centroids[nuclei.column("hematoxylin_mean").argsort()].tolist()
    features = [
        {"geometry": {"type": "MultiPoint", "coordinates": xy}, "properties": {"classification": name}}
        for name, xy in zip(names, (order[:5], order[-5:]), strict=True)
    ]
    path.write_text(json.dumps(features))


@pytest.fixture
def labelled(tmp_path, found):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    write_clicks(tmp_path / "a.geojson", found)
    return tmp_path / "a.png"


def test_the_command_gives_new_classes_on_the_same_outlines(labelled, found, tmp_path, capsys):
    start, out = NucleiNetwork.load(), tmp_path / "mine.safetensors"
    description = replace(start.description, terms="not for sale")
    save_model(tmp_path / "start.safetensors", "nuclei", description.to_json(), start.variables)
    Image.fromarray(RGB).save(tmp_path / "unlabelled.png")
    options = ["--out", str(out), "--mpp", "0.5", "--model", str(tmp_path / "start.safetensors")]
    assert main(["teach", str(tmp_path), *options]) == 0
    printed = capsys.readouterr()
    assert [line.split()[:2] for line in printed.out.splitlines()[1:]] == [
        ["<b>dark", "5"],
        ["pale", "5"],
        ["balanced", "10"],
    ]
    assert "inputs with no labels beside them: 1" in printed.err

    network = NucleiNetwork.load(out)
    nuclei = Segmenter(network)(RGB, MPP)
    assert network.description.terms == "not for sale"
    np.testing.assert_array_equal(nuclei.labels, found.labels)
    np.testing.assert_allclose(
        nuclei.probabilities, head_of(network).probabilities(found.embeddings), atol=1e-4
    )
    stain = nuclei.column("hematoxylin_mean")
    assert stain[nuclei.types == 0].mean() > stain[nuclei.types == 1].mean()
    assert to_stablehlo(network, size=64, platforms=("cpu",)).out_avals[-1].shape == (1, 64, 64, 2)


def test_only_the_tiles_with_labels_are_read(found, tmp_path, monkeypatch):
    wide = np.tile(RGB, (1, 20, 1))
    Image.fromarray(wide).save(tmp_path / "a.png")
    write_clicks(tmp_path / "a.geojson", found)
    seen, run = [], NucleiNetwork.levels
    monkeypatch.setattr(
        NucleiNetwork,
        "levels",
        lambda self, rgb, *rest, **kw: seen.append(rgb) or run(self, rgb, *rest, **kw),
    )
    assert sum(teach(tmp_path / "a.png", tmp_path / "m.safetensors", mpp=MPP).examples.values()) == 10
    assert sum(rgb.shape[1] for rgb in seen) < wide.shape[1] / 2


def test_results_teach_the_same_with_and_without_stored_embeddings(labelled, found, tmp_path):
    heads = []
    for formats in ([], ["embeddings"]):
        segment(labelled, tmp_path / "out", mpp=MPP, formats=formats)
        write_clicks(tmp_path / "out/a" / TEACHING_CLICKS, load_nuclei(tmp_path / "out/a"))
        if formats:
            labelled.unlink()  # They need no pixels.
        taught = teach(tmp_path / "out", tmp_path / "m.safetensors", overwrite=True)
        heads.append(head_of(NucleiNetwork.load(taught.path)).probabilities(found.embeddings))
    np.testing.assert_allclose(*heads, atol=0.1)  # The network sees other tiles, and so other surroundings.


def test_a_folder_of_pictures_and_results_gives_the_labels_of_both(labelled, tmp_path):
    segment(labelled, tmp_path, mpp=MPP, formats=["overlay"])
    write_clicks(tmp_path / "a" / TEACHING_CLICKS, load_nuclei(tmp_path / "a"))
    taught = teach(tmp_path, tmp_path / "m.safetensors", mpp=MPP)
    assert (taught.examples, taught.left_out) == ({"<b>dark": 10, "pale": 10}, {})


def test_stored_embeddings_are_relabelled_without_the_network(labelled, tmp_path, monkeypatch):
    model = teach(labelled, tmp_path / "m.safetensors", mpp=MPP).path
    expected = Segmenter.load(model)(RGB, MPP)
    segment(labelled, tmp_path / "out", mpp=MPP, formats=["embeddings"])
    monkeypatch.delattr("gsnhv_jax.models.runner.Runner.__call__")
    (summary,) = segment(labelled, tmp_path / "out", model=model, mpp=MPP, formats=[], overwrite=True)
    nuclei = load_nuclei(tmp_path / "out/a")
    assert summary["model"]["name"] == "m.safetensors" and nuclei.class_names == expected.class_names
    np.testing.assert_allclose(nuclei.probabilities, expected.probabilities, atol=1e-4)
    np.testing.assert_array_equal(nuclei.labels, expected.labels)
    np.testing.assert_allclose(nuclei.embeddings, expected.embeddings, atol=1e-4)


@pytest.mark.parametrize(("shared", "classes"), [(True, ()), (False, ("a", "b", "c"))])
def test_any_architecture_takes_a_head(shared, classes):
    shape = Architecture(8, widths=(8,) * 4, blocks=(1,) * 4, dense_blocks=(1, 1), shared_decoder=shared)
    description, rgb = NucleiDescription(shape, classes), np.zeros((1, 32, 32, 3), np.uint8)
    shapes = jax.eval_shape(description.module().init, jax.random.key(0), rgb)
    start = NucleiNetwork(description, jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes))
    head = Head(("x", "y"), np.zeros((start.feature_count, 2), np.float32), np.zeros(2, np.float32))
    taught, variables = with_head(start, head, {})
    expected = jax.eval_shape(taught.module().init, jax.random.key(0), rgb)
    assert jax.tree.map(np.shape, variables) == jax.tree.map(np.shape, expected)


def test_mistakes_are_named_and_nothing_is_replaced(labelled, found, tmp_path):
    out = tmp_path / "m.safetensors"
    with pytest.raises(InputError, match=r"ends in \.safetensors"):
        teach(labelled, tmp_path / "m.onnx", mpp=MPP)
    write_clicks(tmp_path / "a.geojson", found, ("same", "Same"))
    with pytest.raises(InputError, match="only Same"):
        teach(labelled, out, mpp=MPP)
    (tmp_path / "a.geojson").unlink()
    with pytest.raises(InputError, match=r"no a\.geojson beside it"):
        teach(labelled, out, mpp=MPP)
    out.write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        teach(labelled, out, mpp=MPP)
