"""The settings of a nuclei training run: what a config file and `gsnhv train`'s options fill in."""

from dataclasses import dataclass
from typing import Literal

from gsnhv_jax.data.augment import AugmentConfig
from gsnhv_jax.data.mixture import DataConfig, NucleiSetConfig
from gsnhv_jax.errors import InputError
from gsnhv_jax.models import Architecture
from gsnhv_jax.nuclei.losses import LossConfig
from gsnhv_jax.nuclei.postprocess import WatershedConfig
from gsnhv_jax.slides.base import check_mpp
from gsnhv_jax.training.config import LoopConfig

__all__ = ["DataConfig", "NucleiRecipe", "NucleiSetConfig"]


@dataclass(frozen=True)
class NucleiRecipe(LoopConfig):
    """A run that trains GSN-HVNET.

    Attributes:
        data: Where the labelled images are.
        init: A model to start from: "default", a run's folder or a model file. It brings its own
            architecture, norm, scale and thresholds, and its class head is rebuilt if the classes differ.
        init_rate: The learning rate's factor when starting from `init`.
        head_only: With `init`, the share of the steps, at the start, in which only the class head learns.
            1 leaves the outlines exactly as they were.
        model: Widths and depths.
        mpp: The µm per pixel that the network works at.
        patch: Side of a training patch in pixels.
        halo: Pixels of context around each tile at inference. A network that looks further needs more.
        norm: The norm to train with.
        fade: The shares of the steps between which switchable norm fades into fixed statistics, so that the
            saved model is local. None keeps it as published, and the model then runs patch by patch.
        dtype: The type to compute in; parameters and statistics stay float32.
        remat: Recompute activations in the backward pass, to save memory.
        augment: The range of augmentation.
        loss: Weights of the loss's terms.
        watershed: The thresholds that tuning starts from.
        terms: What limits the model's use, such as non-commercial data. It is shown wherever the model is
            used, and passes to models trained from it.

    Example:
        >>> NucleiRecipe(init="default", steps=500).steps  # For `train_nuclei`.
        500
    """

    data: DataConfig = DataConfig()
    init: str | None = None
    init_rate: float = 0.3
    head_only: float = 0.25
    model: Architecture = Architecture()
    mpp: float = 0.25
    patch: int = 160
    halo: int = 64
    norm: Literal["switchable", "batch"] = "switchable"
    fade: tuple[float, float] | None = (0.1, 0.2)
    dtype: Literal["float32", "bfloat16"] = "float32"
    remat: bool = False
    augment: AugmentConfig = AugmentConfig()
    loss: LossConfig = LossConfig()
    watershed: WatershedConfig = WatershedConfig()
    terms: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fade is not None and not 0 <= self.fade[0] < self.fade[1] < 1:
            raise InputError(f"fade must be two rising shares of the steps, below 1, got {self.fade}")
        check_mpp(self.mpp, "the recipe")
        shape, limits = self.model, self.watershed
        sizes = (shape.stem_width, shape.stem_kernel, shape.stem_stride, shape.growth, shape.context)
        if min(*sizes, *shape.widths, *shape.decoder_widths, shape.expansion, self.loss.type_stride) <= 0:
            raise InputError("the model's widths, kernels and strides, and loss.type_stride, must be above 0")
        if limits.peak_threshold > 1 or not all(
            0 < share < 1 for share in (limits.nucleus_threshold, limits.marker_threshold)
        ):
            raise InputError(
                "watershed.nucleus_threshold, marker_threshold and peak_threshold must lie in 0 to 1"
            )
        if self.init and self.init_rate <= 0:
            raise InputError(f"init_rate must be above 0, got {self.init_rate:g}")
        if self.patch < 48 or self.patch % self.model.stride:
            raise InputError(
                f"patch must be at least 48 and a multiple of {self.model.stride}, got {self.patch}"
            )
        if not 0 <= self.head_only <= 1:
            raise InputError(f"head_only must be a share of the steps, from 0 to 1, got {self.head_only}")
