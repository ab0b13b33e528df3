"""A trained nuclei network, ready to turn tiles into maps on the local devices."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.typing import DTypeLike

from gsnhv_jax.errors import InputError
from gsnhv_jax.models import GSNHVNet, NucleiMaps
from gsnhv_jax.models.runner import Forward, Precision, Runner, apply, feeding_threads, on_accelerator
from gsnhv_jax.models.saved import load_model, save_model
from gsnhv_jax.nuclei.description import NucleiDescription
from gsnhv_jax.nuclei.engine import NucleiEngine
from gsnhv_jax.nuclei.postprocess import Thresholds, TileLevels, TileMaps, tile_levels, tile_maps

__all__ = ["NucleiNetwork"]

_ACCELERATOR_WINDOWS = (256, 576, 1120)  # Few, as each takes long to compile there.


def _maps(module: nn.Module, variables: Any, rgb: jax.Array) -> tuple[TileMaps, Any]:
    """The maps, and the features if there are any: one program, whether or not embeddings are wanted."""
    raw = apply(module.clone(embeds=True) if isinstance(module, GSNHVNet) else module, variables, rgb)
    return jax.vmap(tile_maps)(raw.nucleus, raw.hv, raw.core, raw.types), raw.features


def _levels(module: nn.Module, variables: Any, inputs: tuple[Any, Thresholds]) -> tuple[TileLevels, Any]:
    maps, features = _maps(module, variables, inputs[0])
    return jax.vmap(tile_levels)(maps, inputs[1]), features


class NucleiNetwork(NucleiEngine):
    """A module, its variables and its description. Calls are thread-safe, and compile once for each shape.

    Args:
        description: Its classes, scale and thresholds, which are also attributes of their own.
        variables: The module's variables.
        module: A user's own Linen module, in place of the one that `description` makes.
        name: What results call it.
        fingerprint: A hash of the model's file, or empty if it has none.
        dtype: What to compute in: float32, or bfloat16 or float16 for an accelerator.
        precision: Of float32 products on an accelerator: "highest" agrees best with a CPU.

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
        dtype: DTypeLike = "float32",
        precision: Precision | None = None,
    ) -> None:
        super().__init__(description, name=name, fingerprint=fingerprint)
        self.module, self.variables = module or description.module(), variables
        self._runner = Runner(dtype, precision)

    @classmethod
    def load(
        cls,
        source: str | Path = "default",
        *,
        module: nn.Module | None = None,
        dtype: DTypeLike = "float32",
        precision: Precision | None = None,
    ) -> NucleiNetwork:
        """Load a bundled model, a run's folder or a model file. A user's own network needs its `module`."""
        saved = load_model(source, "nuclei")
        try:
            description = NucleiDescription.from_json(saved.description)
            module = module or description.module()
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{source}: this release cannot build the model ({error})") from None
        return cls(
            description,
            saved.variables,
            module=module,
            name=saved.name,
            fingerprint=saved.fingerprint,
            dtype=dtype,
            precision=precision,
        )

    def save(self, path: str | Path) -> None:
        """Write a model file, such as `mine.safetensors`, that `load` and `model=` take."""
        save_model(Path(path).expanduser(), "nuclei", self.description.to_json(), self.variables)

    @cached_property
    def feature_count(self) -> int | None:
        """The length of an embedding, or None if the module gives no features."""
        if self.patch:
            return None
        tile = jax.ShapeDtypeStruct((1, self.multiple, self.multiple, 3), np.uint8)
        features = jax.eval_shape(partial(_maps, self.module), self.variables, tile)[1]
        return None if features is None else features.shape[-1]

    @property
    def settings(self) -> dict[str, str]:
        return self._runner.settings

    @property
    def windows(self) -> tuple[int, ...]:
        return tuple(side for side in super().windows if side in _ACCELERATOR_WINDOWS or not on_accelerator())

    @property
    def threads(self) -> int:
        return feeding_threads()

    def forward(self, rgb: np.ndarray) -> NucleiMaps:
        """The module's own outputs for (N, H, W, 3) uint8 pixels, as NumPy arrays."""
        return self._runner(self.module, self.variables, rgb, size=1)

    def levels(
        self, rgb: np.ndarray, mpp: float, *, tta: bool = False, embed: bool = False
    ) -> tuple[TileLevels, np.ndarray | None]:
        """What the watershed needs of a tile, made on the device, and if `embed` its features."""
        if tta or self.patch:
            return super().levels(rgb, mpp, tta=tta, embed=embed)
        return self._one(_levels, (rgb, Thresholds.of(self.watershed, mpp)), embed)

    def lowered(self, rgb: np.ndarray) -> jax.stages.Lowered:
        """The program behind `levels` for one tile, or for one patch if the network runs on patches."""
        inputs = _as_batch((rgb, Thresholds.of(self.watershed, self.mpp)))
        return self._runner.lowered(self.module, self.variables, inputs, _levels)

    def _maps(self, rgb: np.ndarray, *, embed: bool) -> tuple[TileMaps, np.ndarray | None]:
        return super()._maps(rgb, embed=embed) if self.patch else self._one(_maps, rgb, embed)

    def _one(self, forward: Forward, inputs: Any, embed: bool) -> tuple[Any, np.ndarray | None]:
        batch = self._runner(
            self.module, self.variables, _as_batch(inputs), size=1, forward=forward, outputs=1 + embed
        )
        results = jax.tree.map(lambda values: values[0], batch)
        return results[0], results[1] if embed else None


def _as_batch(row: Any) -> Any:
    return jax.tree.map(lambda values: np.asarray(values)[None], row)
