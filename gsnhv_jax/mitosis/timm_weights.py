"""ImageNet weights, read from timm's files without torch: from a folder, or from Hugging Face by name."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from gsnhv_jax.errors import InputError

_FILE_NAME = "model.safetensors"
_INCEPTION_EPSILON = 1e-3
_REVISIONS = {
    "timm/inception_v4.tf_in1k": "ad5d294cda312745a9afa433e45d9ccd956a1548",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}


def locate_weights(source: str) -> Path:
    """The weights' file in the folder `source`, or that of the Hugging Face model of that name.

    The models that we name are pinned to a revision. `NAME@REVISION` pins any other.
    """
    if Path(source).is_dir():
        if not Path(source, _FILE_NAME).is_file():
            raise InputError(f"{source}: holds no {_FILE_NAME}; copy that file of timm's model into it")
        return Path(source, _FILE_NAME)

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    log = logging.getLogger("huggingface_hub")
    level = log.level
    log.setLevel(logging.ERROR)  # Or it prints two lines for each of its retries.
    name, _, revision = source.partition("@")
    try:
        # The file is public, so no token of the user is sent.
        return Path(hf_hub_download(name, _FILE_NAME, revision=revision or _REVISIONS.get(name), token=False))
    except Exception as error:  # Those of a proxy come from whichever HTTP library the client has.
        raise InputError(
            f"{source}: not a folder, and not to be had from Hugging Face ({type(error).__name__}); "
            f"download the model's {_FILE_NAME} and give its folder"
        ) from error
    finally:
        log.setLevel(level)


def inception_variables(path: Path, expected: dict) -> dict:
    """`InceptionV4`'s variables, shaped as `expected`, with each batch norm folded into its kernel."""
    params: dict = {}
    with _reading(path, "Inception-v4"):
        tensors = load_file(path)
        for key, kernel in tensors.items():
            if key.startswith("features.") and key.endswith(".conv.weight"):
                layer = key.removesuffix(".conv.weight")
                _, block, *inner = layer.split(".")
                scale, bias, mean, variance = _batch_norm(tensors, f"{layer}.bn")
                gain = scale / np.sqrt(variance + _INCEPTION_EPSILON)
                params.setdefault(f"block{block}", {})["_".join(inner) or "conv"] = {
                    "kernel": kernel.transpose(2, 3, 1, 0) * gain,
                    "bias": bias - mean * gain,
                }
        return _shaped_as({"params": params}, expected)


def resnet_variables(path: Path, initial: dict) -> dict:
    """`CropResNet`'s `initial` variables, with all but the head's replaced by ResNet-18's."""
    params, statistics = dict(initial["params"]), {}
    with _reading(path, "ResNet-18"):
        tensors = load_file(path)
        for name in initial["batch_stats"]:
            layer = name.replace("_", ".")
            norm = layer.replace("conv", "bn").replace("downsample.0", "downsample.1")
            scale, bias, mean, variance = _batch_norm(tensors, norm)
            kernel = tensors[f"{layer}.weight"].transpose(2, 3, 1, 0)
            params[name] = {"kernel": kernel, "norm": {"scale": scale, "bias": bias}}
            statistics[name] = {"norm": {"mean": mean, "var": variance}}
        return _shaped_as({"params": params, "batch_stats": statistics}, initial)


def _batch_norm(tensors: dict[str, np.ndarray], name: str) -> list[np.ndarray]:
    return [tensors[f"{name}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")]


def _shaped_as(variables: dict, expected: Any) -> dict:
    if jax.tree.map(np.shape, variables) != jax.tree.map(np.shape, expected):
        raise ValueError("its layers differ")
    return variables


@contextmanager
def _reading(path: Path, network: str) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path}: not timm's {network} ({error}); give that model's weights") from error
