"""A finished model as one safetensors file that describes itself. Loading it runs no code from it."""

import hashlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.errors import InputError

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
"""The name of the model in a run's folder."""

BUNDLED = Path(__file__).parent.parent / "weights"
"""The folder of the bundled models and their cards."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedModel:
    """A model as read from its file.

    Attributes:
        kind: The job it does: "nuclei" or "mitosis".
        description: All that the job needs besides the variables: architecture, classes, scale, thresholds.
        variables: Nested dictionaries of NumPy arrays, as Linen takes them.
        name: What to call it in results.
        fingerprint: A hash of the description and the variables.
    """

    kind: str
    description: dict[str, Any]
    variables: dict[str, Any]
    name: str
    fingerprint: str


def save_model(path: Path, kind: str, description: dict[str, Any], variables: dict[str, Any]) -> None:
    """Write a model atomically. `description` must be JSON; `variables` are nested dictionaries of arrays."""
    arrays = {name: np.asarray(value, order="C") for name, value in flatten_dict(variables, sep="/").items()}
    header = {
        "format": FORMAT_VERSION,
        "kind": kind,
        "description": description,
        "fingerprint": _fingerprint(description, arrays),
    }
    with atomic_path(path) as partial:
        partial.write_bytes(save(arrays, metadata={"gsnhv": json.dumps(header)}))


def load_model(source: str | Path, kind: str | None = None) -> SavedModel:
    """Read a bundled model by name, the model in a run's folder, or a model file.

    Args:
        source: "default" is the bundled model of `kind`, whatever has that name here: write `./default`
            for a run. Any other bundled name gives way to a run of that name in the working folder.
        kind: The job that the model must do, or None for any.
    """
    path, name = _locate(source, kind or "nuclei")
    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {})["gsnhv"])
            if header["format"] > FORMAT_VERSION:
                raise InputError(
                    f"{path}: model format {header['format']} is newer than this release reads "
                    f"({FORMAT_VERSION}); upgrade gsnhv_jax"
                )
            arrays = file.get_tensors()
        model = SavedModel(
            header["kind"],
            header["description"],
            unflatten_dict(arrays, sep="/"),
            name,
            header["fingerprint"],
        )
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path}: not a gsnhv model, or damaged ({error}); export or copy it again"
        ) from None
    if model.fingerprint != _fingerprint(model.description, arrays):
        raise InputError(f"{path}: the model is damaged (its checksum differs); export or copy it again")
    if kind not in (None, model.kind):
        raise InputError(f"{path}: this is a {model.kind} model, and a {kind} model is needed")
    if whole := (training := model.description.get("training", {})).get("unfinished_of"):
        _log.warning(
            f"{name} is from an unfinished run, at step {training['steps']:,} of {whole:,}, with untuned "
            "thresholds; repeat its command to finish it"
        )
    return model


def bundled_with(fingerprint: str) -> str | None:
    """The name of the bundled model that has this fingerprint, if one has."""
    for path in BUNDLED.glob("*.safetensors"):
        with safe_open(path, framework="numpy") as file:
            header = json.loads(file.metadata()["gsnhv"])
        if header["fingerprint"] == fingerprint:
            return "default" if path.stem == header["kind"] else path.stem
    return None


def _locate(source: str | Path, kind: str) -> tuple[Path, str]:
    bundled = {file.stem: file for file in BUNDLED.glob("*.safetensors")}
    given = Path(source).expanduser()
    path = given / MODEL_FILE if given.is_dir() else given
    if source == "default":
        return bundled[kind], "default"
    if isinstance(source, str) and source in bundled and not path.is_file():
        return bundled[source], source
    if path.suffix.lower() == ".onnx":
        raise InputError(f"{path}: an ONNX file only finds nuclei; give the model that it was exported from")
    if not path.is_file():
        raise InputError(
            f"{path}: no such model; give default, colon, tumour, a model file or a run that has validated"
        )
    return path, given.resolve().name


def _fingerprint(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:16]
