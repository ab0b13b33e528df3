"""What a saved nuclei model says about itself, besides its variables."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import flax.linen as nn

from gsnhv_jax.layers import FixedNorm, SwitchableNorm
from gsnhv_jax.models import Architecture, GSNHVNet
from gsnhv_jax.nuclei.postprocess import WatershedConfig

NormName = Literal["fixed", "switchable", "batch"]
NORMS: dict[str, Any] = {"fixed": FixedNorm, "switchable": SwitchableNorm, "batch": nn.BatchNorm}


@dataclass(frozen=True)
class NucleiDescription:
    """Everything needed to run a nuclei network's variables.

    Attributes:
        architecture: The GSN-HVNET's shape, or None for a user's own module.
        class_names: The types it tells apart; empty for the two-branch form.
        norm: The norm that it runs with. "switchable" is not local, so it runs on patches of `patch` pixels.
        mpp: The µm per pixel that it works at.
        patch: Side of its training patches in pixels.
        halo: Pixels of context that a prediction needs; pixels further away have a small effect.
        watershed: Thresholds of the post-processing.
        training: How it was trained, for the record.
        terms: What limits its use, such as non-commercial training data; empty if nothing does.
        taught: Its classes come from a head on the embeddings, as `teach` makes it.
    """

    architecture: Architecture | None
    class_names: tuple[str, ...]
    norm: NormName = "fixed"
    mpp: float = 0.25
    patch: int = 160
    halo: int = 64
    watershed: WatershedConfig = field(default_factory=WatershedConfig)
    training: dict[str, Any] = field(default_factory=dict)
    terms: str = ""
    taught: bool = False

    def module(self) -> GSNHVNet:
        """The Linen module that the variables belong to."""
        if self.architecture is None:
            raise ValueError("this model is a user's own module: pass that as `module`")
        return GSNHVNet(self.architecture, len(self.class_names), NORMS[self.norm], taught=self.taught)

    def to_json(self) -> dict[str, Any]:
        """As the model file stores it."""
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> NucleiDescription:
        """The inverse of `to_json`."""
        shape = stored["architecture"]
        parsed: dict[str, Any] = {
            "architecture": shape
            and Architecture(**{name: tuple(v) if isinstance(v, list) else v for name, v in shape.items()}),  # type: ignore[arg-type]
            "class_names": tuple(stored["class_names"]),
            "watershed": WatershedConfig(**stored["watershed"]),
        }
        return cls(**(stored | parsed))
