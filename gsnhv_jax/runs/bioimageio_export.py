"""A nuclei model as a bioimage.io package: the ONNX graph, our post-processing, a card and a test."""

import ast
import hashlib
import inspect
import io
import json
import re
import tempfile
import zipfile
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import yaml

from gsnhv_jax import __version__
from gsnhv_jax.data.synthetic import generate_tissue
from gsnhv_jax.models import NucleiMaps
from gsnhv_jax.models.onnx_file import INPUT_NAME, open_session
from gsnhv_jax.models.saved import BUNDLED, bundled_with
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.taught import embeddings_of
from gsnhv_jax.runs import bioimageio_step
from gsnhv_jax.runs.onnx_export import to_onnx
from gsnhv_jax.runs.onnx_graph import OPSET

_OUTPUT_NAME = "nuclei"
_TEST_SIDE = 192
_CARD = """\
# Nuclei in H&E, by GSN-HVNET

Outlines and classifies each nucleus. For research use only. Exported by gsnhv_jax {version} from the model
with the fingerprint {fingerprint}.

Give it 8-bit RGB at **{mpp} µm per pixel**, in one piece: it does not rescale, and blocks would each number
their nuclei from 1. Its last step, `labelling.py`, needs Python with NumPy 2 and `opencv-python-headless`.

| Channel | Holds |
|---|---|
| `label` | Each nucleus's id, from 1; 0 is background |
| `class` | Its class, from 1, in the order below |
| `confidence` | The probability of that class |
| `foreground` | The probability that the pixel is in a nucleus |
| `class_1`, ... | The nucleus's probability of each class, if the model has classes |

    {classes}

## Terms

{terms}
## Validation

`test_input.npy` is generated tissue and `test_output.npy` is what this package made of it, which shows that
it runs and not how well. Look at its results on your own tissue before you rely on them.
"""


def to_bioimageio(network: NucleiNetwork) -> bytes:
    """The ZIP file, in format 0.5."""
    description, pixels = network.description, generate_tissue(_TEST_SIDE, seed=0)[0][None]
    settings: dict[str, Any] = {
        "mpp": network.mpp,
        "watershed": asdict(network.watershed),
        "taught": network.taught,
    }
    graph, (terms, cards) = to_onnx(network, _stacked), _terms(network)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(graph)
        (maps,) = open_session(path)[0].run(None, {INPUT_NAME: pixels})
    card = _CARD.format(
        version=__version__,
        fingerprint=network.fingerprint,
        mpp=network.mpp,
        classes=json.dumps(network.class_names, ensure_ascii=False),
        terms=terms,
    )
    files = cards | {
        "README.md": card.encode(),
        "TERMS.md": terms.encode(),
        "model.onnx": graph,
        "labelling.py": _with_its_imports(bioimageio_step.__name__, set()).encode(),
        "test_input.npy": _npy(pixels),
        "test_output.npy": _npy(bioimageio_step.labelling(**settings)(maps)),
    }

    def file(name: str) -> dict[str, str]:
        return {"source": name, "sha256": hashlib.sha256(files[name]).hexdigest()}

    def tensor(name: str, dtype: str, sizes: list[Any], channels: list[str]) -> dict[str, Any]:
        space = [
            {"type": "space", "id": axis, "size": size, "scale": network.mpp, "unit": "micrometer"}
            for axis, size in zip("yx", sizes, strict=True)
        ]
        axes = [{"type": "batch"}, *space, {"type": "channel", "channel_names": channels}]
        return {"id": name, "axes": axes, "data": {"type": dtype}}

    any_size = [{"min": 64, "step": 1} for _ in "yx"]
    same_size = [{"tensor_id": INPUT_NAME, "axis_id": axis} for axis in "yx"]
    by_class = [f"class_{number + 1}" for number in range(len(description.class_names))]
    step = {"id": "custom", "callable": "labelling", **file("labelling.py"), "kwargs": settings}
    is_open = bundled_with(network.fingerprint) and not description.terms
    record = {
        "type": "model",
        "format_version": "0.5.12",
        "name": f"GSN-HVNET {re.sub(r'[^A-Za-z0-9_-]+', ' ', network.name)}"[:64].strip(),
        "description": f"Outlines and classifies nuclei in H&E at {network.mpp} µm per pixel.",
        "authors": [{"name": "The gsnhv_jax maintainers"}] if bundled_with(network.fingerprint) else [],
        "cite": [{"text": "Zhao et al., GSN-HVNET, 2023", "doi": "10.3390/bioengineering10030393"}],
        "license": "Apache-2.0" if is_open else file("TERMS.md"),
        "documentation": file("README.md"),
        "attachments": [file(name) for name in cards],
        "tags": ["2d", "histopathology", "instance-segmentation", "nuclei", "onnx"],
        "inputs": [
            tensor(INPUT_NAME, "uint8", any_size, ["red", "green", "blue"])
            | {"test_tensor": file("test_input.npy")}
        ],
        "outputs": [
            tensor(_OUTPUT_NAME, "float32", same_size, [*bioimageio_step.CHANNELS, *by_class])
            | {"test_tensor": file("test_output.npy"), "postprocessing": [step]}
        ],
        "weights": {"onnx": {**file("model.onnx"), "opset_version": OPSET}},
    }
    files["rdf.yaml"] = yaml.safe_dump(record, sort_keys=False).encode()
    with zipfile.ZipFile(package := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return package.getvalue()


def _stacked(maps: NucleiMaps) -> dict[str, jax.Array]:
    core = maps.nucleus if maps.core is None else maps.core
    parts = [maps.nucleus[..., None], maps.hv, core[..., None], *([] if maps.types is None else [maps.types])]
    return {_OUTPUT_NAME: jnp.concatenate(parts, axis=-1)}


def _terms(network: NucleiNetwork) -> tuple[str, dict[str, bytes]]:
    """What the weights may be used for, and the bundled models' cards, which credit their data."""
    cards = {path.name: path.read_bytes() for path in sorted(BUNDLED.glob("*.md")) if path.stem != "mitosis"}
    own, start = bundled_with(network.fingerprint), bundled_with(embeddings_of(network))
    start = start or bundled_with(network.description.training.get("init", ""))
    if own:
        lines = [f"This is gsnhv_jax's model `{own}`."]
        lines += [] if network.description.terms else ["Its weights are under Apache-2.0."]
    else:
        began = f"It began as gsnhv_jax's `{start}`, so" if start else "If it began as one of gsnhv_jax's,"
        lines = [f"Whoever trained this model sets its terms. {began} that model's terms hold too."]
    if limits := network.description.terms:
        lines.append(f"Its use is limited:\n\n    {' '.join(limits.split())}")
    lines.append(
        f"The cards {', '.join(cards)} give the terms of gsnhv_jax's models, and the credit that is due to "
        "their training data. `labelling.py` is under Apache-2.0."
    )
    return "\n\n".join(lines) + "\n", cards


def _with_its_imports(name: str, included: set[str]) -> str:
    """A module's source, with that of our modules in place of their imports: a step must be one file."""
    if name in included:
        return ""
    included.add(name)
    lines = (source := inspect.getsource(import_module(name))).splitlines(keepends=True)
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.ImportFrom) and (module := statement.module or "").startswith(
            "gsnhv_jax"
        ):
            first, last = statement.lineno - 1, statement.end_lineno or statement.lineno
            lines[first:last] = [_with_its_imports(module, included), *[""] * (last - first - 1)]
    return "".join(lines)


def _npy(array: np.ndarray) -> bytes:
    np.save(content := io.BytesIO(), array)
    return content.getvalue()
