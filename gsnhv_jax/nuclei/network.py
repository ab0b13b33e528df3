"""A trained nuclei network, ready to turn tiles into maps on the local devices."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import count, product
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.models import GSNHVNet, NucleiMaps
from gsnhv_jax.models.saved import load_model
from gsnhv_jax.nuclei.description import NucleiDescription
from gsnhv_jax.nuclei.postprocess import TYPE_STRIDE, TileMaps
from gsnhv_jax.runtime import reuse_freed_memory

__all__ = ["NucleiNetwork"]

UNTYPED_CLASS = "nucleus"
_PATCH_BORDER = 16  # Pixels dropped from each side of a fixed-size patch.


def _logits(module: nn.Module, patch: int | None, variables: Any, rgb: jax.Array) -> NucleiMaps:
    """One tile's maps without a batch axis: in one piece, or from overlapping patches of a fixed size."""

    def predict(image: jax.Array) -> NucleiMaps:
        return jax.tree.map(lambda x: x[0], module.apply(variables, image[None], train=False))

    if patch is None:
        return predict(rgb)
    kept = patch - 2 * _PATCH_BORDER
    height, width = rgb.shape[:2]
    rows, columns = -(-height // kept), -(-width // kept)
    margins = [(_PATCH_BORDER, _PATCH_BORDER + -size % kept) for size in (height, width)]
    padded = jnp.pad(rgb, [*margins, (0, 0)], constant_values=255)

    def centre(corner: jax.Array) -> NucleiMaps:
        maps = predict(jax.lax.dynamic_slice(padded, (corner[0], corner[1], 0), (patch, patch, 3)))
        inner = (slice(_PATCH_BORDER, -_PATCH_BORDER),) * 2
        return jax.tree.map(lambda x: x[inner], maps._replace(features=None))

    def joined(pieces: jax.Array) -> jax.Array:
        grid = pieces.reshape(rows, columns, *pieces.shape[1:]).swapaxes(1, 2)
        return grid.reshape(rows * kept, columns * kept, *pieces.shape[3:])[:height, :width]

    corners = jnp.asarray(np.argwhere(np.ones((rows, columns))) * kept, jnp.int32)
    return jax.tree.map(joined, jax.lax.map(centre, corners))


def _tile_maps(module: nn.Module, patch: int | None, variables: Any, rgb: jax.Array) -> tuple[TileMaps, Any]:
    """The maps, and the features if there are any: one program, whether or not embeddings are wanted."""
    maps = _logits(
        module.clone(embeds=True) if isinstance(module, GSNHVNet) else module, patch, variables, rgb
    )
    nucleus = jax.nn.sigmoid(maps.nucleus)
    core = nucleus if maps.core is None else jax.nn.sigmoid(maps.core)
    logits = jnp.zeros((*nucleus.shape, 1)) if maps.types is None else maps.types
    middle = slice(TYPE_STRIDE // 2, None, TYPE_STRIDE)
    types = jax.nn.softmax(logits[middle, middle])
    return TileMaps(nucleus, maps.hv[..., 0], maps.hv[..., 1], core, types), maps.features  # type: ignore[arg-type]


# Modules are static arguments, so networks of one shape share their compiled programs.
_compiled = partial(jax.jit, static_argnums=(0, 1))
compiled_logits, compiled_tile_maps = _compiled(_logits), _compiled(_tile_maps)


class NucleiNetwork:
    """A module, its variables and its description. Calls are thread-safe and take the local devices in turn.

    Attributes:
        module: The Linen module.
        variables: Its variables, as NumPy arrays.
        description: Its classes, scale and thresholds, which are also attributes of their own.
        class_names: A network without types has the one class "nucleus".
        multiple: Tiles must start at a multiple of this many pixels for their maps to agree.
        name: What results call it.
        fingerprint: A hash of the model's file, or empty if it has none.

    Example:
        >>> network = NucleiNetwork.load("default")
        >>> network.mpp, network(np.full((256, 256, 3), 255, np.uint8)).nucleus.shape
        (0.25, (256, 256))
    """

    def __init__(
        self,
        description: NucleiDescription,
        variables: dict[str, Any],
        *,
        module: nn.Module | None = None,
        name: str = "unsaved",
        fingerprint: str = "",
    ) -> None:
        reuse_freed_memory()
        self.module = module or description.module()
        self.description, self.variables = description, variables
        self.name, self.fingerprint = name, fingerprint
        self.mpp, self.halo, self.watershed = description.mpp, description.halo, description.watershed
        self.class_names = description.class_names or (UNTYPED_CLASS,)
        self.taught = description.taught
        self._patch = description.patch if description.norm == "switchable" else None
        stride = description.architecture.stride if description.architecture else 32
        self.multiple = self._patch - 2 * _PATCH_BORDER if self._patch else stride
        self._on_devices = [jax.device_put(variables, device) for device in jax.local_devices()]
        self._turn = count()

    @classmethod
    def load(cls, source: str | Path = "default", *, module: nn.Module | None = None) -> "NucleiNetwork":
        """Load a bundled model, a run's folder or a model file. A user's own network needs its `module`."""
        saved = load_model(source, "nuclei")
        try:
            description = NucleiDescription.from_json(saved.description)
            module = module or description.module()
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{source}: this release cannot build the model ({error})") from None
        return cls(
            description, saved.variables, module=module, name=saved.name, fingerprint=saved.fingerprint
        )

    def __call__(self, rgb: np.ndarray, *, tta: bool = False) -> TileMaps:
        """The maps of (H, W, 3) uint8 pixels at the model's scale.

        With `tta` they are the mean over the eight flips and turns. It compiles once for each shape.
        """
        height, width = rgb.shape[:2]
        if height % TYPE_STRIDE or width % TYPE_STRIDE:
            margins = [(0, -height % TYPE_STRIDE), (0, -width % TYPE_STRIDE), (0, 0)]
            return self(np.pad(rgb, margins, constant_values=255), tta=tta).crop(slice(height), slice(width))
        if tta:
            return average_over_symmetries(self, rgb)
        return jax.device_get(self._run(compiled_tile_maps, rgb)[0])

    def with_features(self, rgb: np.ndarray, *, tta: bool = False) -> tuple[TileMaps, np.ndarray | None]:
        """The maps of a tile, and the embeddings' (H / s, W / s, F) features of it as it stands, if any."""
        maps, features = jax.device_get(self._run(compiled_tile_maps, rgb))
        return self(rgb, tta=True) if tta else maps, features

    @cached_property
    def feature_count(self) -> int | None:
        """The length of an embedding, or None if the module gives no features."""
        tile = jax.ShapeDtypeStruct((self.multiple, self.multiple, 3), np.uint8)
        features = jax.eval_shape(partial(_tile_maps, self.module, self._patch), self.variables, tile)[1]
        return None if features is None else features.shape[-1]

    def raw(self, rgb: np.ndarray) -> NucleiMaps:
        """The module's own outputs for (H, W, 3) uint8 pixels, as NumPy arrays without a batch axis."""
        return jax.device_get(self._run(compiled_logits, rgb))

    def _run(self, program: Callable[..., Any], rgb: np.ndarray) -> Any:
        variables = self._on_devices[next(self._turn) % len(self._on_devices)]
        return program(self.module, self._patch, variables, rgb)


def average_over_symmetries(predict: Callable[[np.ndarray], TileMaps], rgb: np.ndarray) -> TileMaps:
    """The mean of `predict` over the eight flips and turns of `rgb`, each mapped back."""
    totals: list[Any] = [0] * len(TileMaps._fields)
    for transposed, down, across in product((False, True), (1, -1), (1, -1)):
        view = rgb[::down, ::across]
        maps = predict(np.ascontiguousarray(view.swapaxes(0, 1) if transposed else view))
        if transposed:
            maps = maps._replace(horizontal=maps.vertical, vertical=maps.horizontal)
            maps = TileMaps(*(plane.swapaxes(0, 1) for plane in maps))
        maps = maps._replace(horizontal=across * maps.horizontal, vertical=down * maps.vertical)
        totals = [total + plane[::down, ::across] for total, plane in zip(totals, maps, strict=True)]
    return TileMaps(*(np.ascontiguousarray(total / 8) for total in totals))
