"""What finding nuclei asks of a model, whichever library does its arithmetic. Imports no JAX."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.nuclei.postprocess import (
    TYPE_STRIDE,
    Thresholds,
    TileLevels,
    TileMaps,
    tile_levels,
    tile_maps,
)
from gsnhv_jax.threads import thread_count
from gsnhv_jax.tiling.grid import MODEST_WINDOW, WINDOWS, pad_with_glass

if TYPE_CHECKING:
    from gsnhv_jax.nuclei.description import NucleiDescription

UNTYPED_CLASS = "nucleus"
_LIGHT_FEATURES = 8  # For each pixel, at the finest level. With more, a large window takes gigabytes.
_PATCH_BORDER = 16  # Pixels dropped from each side of a fixed-size patch.


class NucleiEngine(ABC):
    """A subclass gives `forward`, and the rest follows from it in NumPy. Calls come from several threads.

    Attributes:
        description: Its classes, scale and thresholds, which are also attributes of their own.
        class_names: A network without types has the one class "nucleus".
        patch: The only side that it runs at, if its norm is not local.
        multiple: Tiles must start at a multiple of this many pixels for their maps to agree.
        name: What results call it.
        fingerprint: A hash of the model's file, or empty if it has none.
    """

    def __init__(self, description: NucleiDescription, *, name: str = "unsaved", fingerprint: str = ""):
        self.description, self.name, self.fingerprint = description, name, fingerprint
        self.mpp, self.halo, self.watershed = description.mpp, description.halo, description.watershed
        self.class_names = description.class_names or (UNTYPED_CLASS,)
        self.taught = description.taught
        self.patch = description.patch if description.norm == "switchable" else None
        stride = description.architecture.stride if description.architecture else 32
        self.multiple = self.patch - 2 * _PATCH_BORDER if self.patch else stride

    @abstractmethod
    def forward(self, rgb: np.ndarray) -> Any:
        """A named tuple like `NucleiMaps`, of NumPy arrays, for (N, H, W, 3) uint8 pixels."""

    @property
    def feature_count(self) -> int | None:
        """The length of an embedding, or None if the model gives no features."""
        return None

    @property
    def settings(self) -> dict[str, str]:
        """What else decides its results, besides the model."""
        return {}

    @property
    def windows(self) -> tuple[int, ...]:
        """The sides of the tiles that suit it, with their halo."""
        shape = self.description.architecture
        is_light = shape is not None and shape.widths[0] / shape.stem_stride**2 <= _LIGHT_FEATURES
        return tuple(side for side in WINDOWS if is_light or side <= MODEST_WINDOW)

    @property
    def threads(self) -> int:
        """How many tiles to work on at once."""
        return thread_count()

    def __call__(self, rgb: np.ndarray, *, tta: bool = False) -> TileMaps:
        """The maps of (H, W, 3) uint8 pixels at the model's scale.

        With `tta` they are the mean over the eight flips and turns.
        """
        height, width = rgb.shape[:2]
        rgb = pad_with_glass(rgb, (height + -height % TYPE_STRIDE, width + -width % TYPE_STRIDE))
        maps = (
            average_over_symmetries(lambda view: self._maps(view, embed=False)[0], rgb)
            if tta
            else self._maps(rgb, embed=False)[0]
        )
        return maps.crop(slice(height), slice(width))

    def with_features(self, rgb: np.ndarray, *, tta: bool = False) -> tuple[TileMaps, np.ndarray | None]:
        """The maps of a tile, and the embeddings' (H / s, W / s, F) features of it as it stands, if any."""
        maps, features = self._maps(rgb, embed=True)
        return self(rgb, tta=True) if tta else maps, features

    def levels(
        self, rgb: np.ndarray, mpp: float, *, tta: bool = False, embed: bool = False
    ) -> tuple[TileLevels, np.ndarray | None]:
        """What the watershed needs of a tile at `mpp` µm per pixel and, if `embed`, its features."""
        maps, features = self.with_features(rgb, tta=tta) if embed else (self(rgb, tta=tta), None)
        return tile_levels(maps, Thresholds.of(self.watershed, mpp)), features

    def raw(self, rgb: np.ndarray) -> Any:
        """The model's own `NucleiMaps` for (H, W, 3) uint8 pixels, as NumPy arrays without a batch axis."""
        if self.patch is None:
            return _each(lambda values: values[0], self.forward(rgb[None]))
        kept, (height, width) = self.multiple, rgb.shape[:2]
        margins = [(_PATCH_BORDER, _PATCH_BORDER + -size % kept) for size in (height, width)]
        padded = np.pad(rgb, [*margins, (0, 0)], constant_values=255)
        patches = np.lib.stride_tricks.sliding_window_view(padded, (self.patch, self.patch, 3))[
            ::kept, ::kept
        ]
        rows, columns = patches.shape[:2]

        def joined(values: np.ndarray) -> np.ndarray:
            inner = values[:, _PATCH_BORDER:-_PATCH_BORDER, _PATCH_BORDER:-_PATCH_BORDER]
            grid = inner.reshape(rows, columns, *inner.shape[1:]).swapaxes(1, 2)
            return grid.reshape(rows * kept, columns * kept, *inner.shape[3:])[:height, :width]

        return _each(joined, self.forward(patches.reshape(-1, *patches.shape[3:]))._replace(features=None))

    def _maps(self, rgb: np.ndarray, *, embed: bool) -> tuple[TileMaps, np.ndarray | None]:
        raw = self.raw(rgb)
        return tile_maps(raw.nucleus, raw.hv, raw.core, raw.types), raw.features if embed else None


def is_onnx(model: str | Path) -> bool:
    """Whether this names a file for ONNX Runtime."""
    return Path(model).suffix.lower() == ".onnx"


def load_engine(model: str | Path, **arithmetic: Any) -> NucleiEngine:
    """A bundled model, a run's folder or a model file, with the `dtype` and `precision` to run it at."""
    if is_onnx(model):
        from gsnhv_jax.nuclei.onnx_network import OnnxNetwork

        if np.dtype(arithmetic.get("dtype", "float32")) != np.float32:
            raise InputError(f"{model}: an ONNX model runs in float32; leave out `dtype=`")
        return OnnxNetwork(Path(model).expanduser())
    from gsnhv_jax.nuclei.network import NucleiNetwork

    return NucleiNetwork.load(model, **arithmetic)


def _each(function: Callable[[np.ndarray], np.ndarray], maps: Any) -> Any:
    return type(maps)(*(None if values is None else function(values) for values in maps))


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
