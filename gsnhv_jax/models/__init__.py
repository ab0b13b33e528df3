"""Networks as Linen modules, and the file that a finished model is kept in."""

from gsnhv_jax.models.crop_classifiers import CropResNet
from gsnhv_jax.models.gsnhvnet import Architecture, GSNHVNet, NucleiMaps
from gsnhv_jax.models.inception import BackboneOutputs, DeepFeatures, InceptionAdditions, InceptionV4
from gsnhv_jax.models.quartet import MitoQuartet
from gsnhv_jax.models.roi_fcn import RoiFCN

__all__ = [
    "Architecture",
    "BackboneOutputs",
    "CropResNet",
    "DeepFeatures",
    "GSNHVNet",
    "InceptionAdditions",
    "InceptionV4",
    "MitoQuartet",
    "NucleiMaps",
    "RoiFCN",
    "bridge",
]
