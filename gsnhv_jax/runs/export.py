"""Take a model out of its run: as one small file, or in a form that other programs run."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.errors import InputError
from gsnhv_jax.models.saved import MODEL_FILE, load_model, save_model
from gsnhv_jax.nuclei.network import NucleiNetwork

__all__ = ["export_model", "to_stablehlo"]

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
_FORMS = (".safetensors", ".onnx", ".bioimageio.zip", ".stablehlo")


def export_model(
    source: str | Path, out: str | Path, *, size: int | None = None, overwrite: bool = False
) -> Path:
    """Write a model in the form that the name `out` asks for, and return the file.

    Args:
        source: A run's folder, a bundled model's name or a model file.
        out: `NAME.safetensors` or a folder, for a model of either job that loads by path. For a nuclei model
            also `NAME.onnx`, which loads by path too, `NAME.bioimageio.zip` or `NAME.stablehlo`.
        size: For StableHLO, fixes the input to one image with this side.
        overwrite: Replace a file that is already there.

    Example:
        >>> export_model("default", "mine.safetensors").name
        'mine.safetensors'
    """
    out = Path(out).expanduser()
    if out.is_dir() or not out.suffix:
        out /= MODEL_FILE
    if (form := next(filter(out.name.lower().endswith, _FORMS), None)) is None:
        raise InputError(f"{out}: can't export to {out.suffix}; end the name in one of {', '.join(_FORMS)}")
    if out.exists() and not overwrite:
        raise InputError(f"{out}: already exists; choose another `out=`, or pass `overwrite=`")
    if size is not None and form != ".stablehlo":
        raise InputError(f"{out}: a model file takes images of any size; `size=` is for .stablehlo")
    if form == ".safetensors":
        model = load_model(source)
        save_model(out, model.kind, model.description, model.variables)
        return out
    network = NucleiNetwork.load(source)
    if form == ".stablehlo":
        content = bytes(to_stablehlo(network, size=size).serialize())
    elif form == ".onnx":
        from gsnhv_jax.runs.onnx_export import to_onnx

        content = to_onnx(network, _by_name)
    else:
        from gsnhv_jax.runs.bioimageio_export import to_bioimageio

        content = to_bioimageio(network)
    with atomic_path(out) as partial:
        partial.write_bytes(content)
    return out


def _by_name(maps: Any) -> dict[str, jax.Array]:
    return {name: values for name, values in maps._asdict().items() if values is not None}


def to_stablehlo(
    network: NucleiNetwork, *, size: int | None = None, platforms: tuple[str, ...] = PLATFORMS
) -> jax.export.Exported:
    """The network with its weights built in, from (N, H, W, 3) uint8 to a dictionary of `NucleiMaps`' fields.

    Args:
        network: The model.
        size: Fixes the input to (1, size, size, 3), for compilers that need static shapes. Without it, any
            batch runs, and any sides that are multiples of `network.multiple`.
        platforms: What the program can run on. None of them needs to be present.

    Example:
        >>> to_stablehlo(NucleiNetwork.load(), size=64, platforms=("cpu",)).in_avals[0].shape
        (1, 64, 64, 3)
    """
    if size is not None and size < 1:
        raise InputError(f"`size=` must be at least 1, got {size}")
    sides = f"{network.multiple} * rows, {network.multiple} * columns"
    if network.description.norm == "switchable":
        # Its statistics come from the whole input, so it is only right at the size that it was trained on.
        patch = network.description.patch
        if size not in (None, patch):
            raise InputError(f"{network.name}: keeps switchable norm, so it only runs at `size={patch}`")
        sides = f"{patch}, {patch}"
    shape = (1, size, size, 3) if size else jax.export.symbolic_shape(f"batch, {sides}, 3")

    def nuclei_maps(rgb: jax.Array) -> dict[str, jax.Array]:
        # A dictionary, unlike our named tuple, loads where this package is not installed.
        return _by_name(network.module.apply(network.variables, rgb, train=False))

    return jax.export.export(jax.jit(nuclei_maps), platforms=platforms)(jax.ShapeDtypeStruct(shape, np.uint8))
