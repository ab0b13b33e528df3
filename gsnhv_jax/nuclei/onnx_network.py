"""An exported nuclei model, run by ONNX Runtime on the CPU."""

from pathlib import Path

import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.models import NucleiMaps
from gsnhv_jax.models.onnx_file import INPUT_NAME, MOST_CALLS, open_session
from gsnhv_jax.nuclei.description import NucleiDescription
from gsnhv_jax.nuclei.engine import NucleiEngine
from gsnhv_jax.runtime import reuse_freed_memory


class OnnxNetwork(NucleiEngine):
    """It keeps the fingerprint of the model that it was exported from, as their maps agree to rounding."""

    def __init__(self, path: Path) -> None:
        reuse_freed_memory()
        self._session, stored, fingerprint = open_session(path)
        self._shapes = {output.name: output.shape for output in self._session.get_outputs()}
        if "hv" not in self._shapes:
            raise InputError(f"{path}: this is a part of a bioimage.io package; export the model as .onnx")
        try:
            description = NucleiDescription.from_json(stored)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: this release cannot read the model ({error})") from None
        super().__init__(description, name=path.name, fingerprint=fingerprint)

    def forward(self, rgb: np.ndarray) -> NucleiMaps:
        """The graph's outputs for (N, H, W, 3) uint8 pixels."""
        return NucleiMaps(**dict(zip(self._shapes, self._session.run(None, {INPUT_NAME: rgb}), strict=True)))

    @property
    def feature_count(self) -> int:
        return self._shapes["features"][-1]

    @property
    def threads(self) -> int:
        return min(super().threads, MOST_CALLS)
