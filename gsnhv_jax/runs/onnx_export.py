"""A nuclei network as an ONNX graph for images of any size."""

from collections.abc import Callable
from typing import Any

import jax

from gsnhv_jax import __version__
from gsnhv_jax.errors import InputError
from gsnhv_jax.models import NucleiMaps
from gsnhv_jax.models.onnx_file import INPUT_NAME, described
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.runs.onnx_graph import as_model, node
from gsnhv_jax.runs.onnx_tracing import trace


def to_onnx(network: NucleiNetwork, outputs: Callable[[NucleiMaps], dict[str, jax.Array]]) -> bytes:
    """The file, from (N, H, W, 3) uint8 to `outputs` of the maps, whose features are the embedding's."""
    if network.description.norm == "switchable":
        raise InputError(
            f"{network.name}: keeps switchable norm, so it runs at one size only; export it as .stablehlo"
        )
    module, source = network.module.clone(embeds=True), node(INPUT_NAME)

    def forward(rgb: jax.Array) -> dict[str, jax.Array]:
        maps: Any = module.apply(network.variables, rgb, train=False)
        return outputs(maps)

    try:
        images = trace(forward, source)
    except NotImplementedError as error:
        raise InputError(
            f"{network.name}: has {error}, which can't be written as ONNX; export it as .stablehlo"
        ) from None
    results: dict[str, Any] = {}
    for name in sorted(images, key=[*NucleiMaps._fields, *images].index):
        image, sides = images[name], ["rows", "columns"] if name == "features" else ["height", "width"]
        if len(image.shape) == 3:
            results[name] = node("Squeeze", image.node, axes=[1]), ["batch", *sides]
        else:
            results[name] = (
                node("Transpose", image.node, perm=[0, 2, 3, 1]),
                ["batch", *sides, image.shape[3]],
            )
    model = as_model(source, ["batch", "height", "width", 3], results)
    model.producer_name, model.producer_version = "gsnhv_jax", __version__
    return described(model, network.description.to_json(), network.fingerprint)
