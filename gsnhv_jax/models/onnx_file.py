"""A nuclei model as an ONNX file: its metadata and its checksum. The libraries are an extra."""

import hashlib
import json
import math
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from gsnhv_jax.errors import InputError
from gsnhv_jax.threads import core_count

INPUT_NAME = "rgb"
MOST_CALLS = 6  # At once. Each takes some 300 MB, and the runtime spreads it over further cores.
_FORMAT_VERSION = 1
_UNSIGNED = b"0" * 64  # In the checksum's place while it is computed.


def onnx_library(name: str) -> Any:
    """The module `onnx` or `onnxruntime`."""
    # Its official builds report to their maker, from the moment that they are imported, unless told not to.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return import_module(name)
    except ModuleNotFoundError:
        raise InputError('ONNX is an extra; install it in a clone with `pip install ".[onnx]"`') from None


def described(model: Any, description: dict[str, Any], fingerprint: str) -> bytes:
    """The file of an `onnx.ModelProto`, with an entry of JSON metadata for each field of `description`."""
    own = {"format": _FORMAT_VERSION, "fingerprint": fingerprint, "checksum": _UNSIGNED.decode()}
    for key, value in (description | own).items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    head, _, tail = (content := model.SerializeToString()).rpartition(_UNSIGNED)
    return head + hashlib.sha256(content).hexdigest().encode() + tail


def open_session(path: Path) -> tuple[Any, dict[str, Any], str]:
    """An ONNX Runtime session for any number of threads to call, the description, and the fingerprint."""
    if not path.is_file():
        raise InputError(f"{path}: no such model; check the path")
    runtime, content = onnx_library("onnxruntime"), path.read_bytes()
    runtime.disable_telemetry_events()  # Some builds for Windows ignore the variable.
    options = runtime.SessionOptions()
    # A tile for each core is faster than all cores on each tile.
    options.intra_op_num_threads, options.log_severity_level = math.ceil(core_count() / MOST_CALLS), 4
    # Idle workers leave their cores to other tiles and the watershed.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        stored = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
        version, fingerprint, checksum = (stored.pop(key) for key in ("format", "fingerprint", "checksum"))
    except Exception:  # ONNX Runtime's errors have no common base.
        raise InputError(f"{path}: not a gsnhv model, or damaged; export or copy it again") from None
    if version != _FORMAT_VERSION:
        raise InputError(
            f"{path}: model format {version} is newer than this release reads; upgrade gsnhv_jax"
        )
    if hashlib.sha256(content.replace(str(checksum).encode(), _UNSIGNED)).hexdigest() != checksum:
        raise InputError(f"{path}: the model is damaged or edited (its checksum differs); export it again")
    return session, stored, fingerprint
