"""The settings of a mitosis detector and its training. They import no JAX, so that `--help` is quick."""

from dataclasses import dataclass
from typing import Literal

from gsnhv_jax.data.augment import AugmentConfig
from gsnhv_jax.errors import InputError
from gsnhv_jax.mitosis.features.seagull import SeagullConfig
from gsnhv_jax.mitosis.preprocess import PreprocessConfig
from gsnhv_jax.training.config import LoopConfig

ClassifierKind = Literal["resnet", "pixels", "quartet", "cnn", "mlp", "rnn", "gru", "bilstm"]
INCEPTION = "timm/inception_v4.tf_in1k"


@dataclass(frozen=True)
class MitosisDataConfig:
    """The labelled frames.

    Attributes:
        path: A folder of MITOS 2012, MITOS-ATYPIA-14, MIDOG, or images with QuPath points.
        mpp: µm per pixel of all frames, where the files or the contest do not give it.
        test_cases: Cases to keep for the test. By default, those in a folder named test.
    """

    path: str | None = None
    mpp: float | None = None
    test_cases: tuple[str, ...] = ()


@dataclass(frozen=True)
class RoiConfig:
    """The network that proposes candidates.

    Attributes:
        enabled: Without it, candidates are the densest blobs of hematoxylin.
        widths: Channels at a half of the resolution, a quarter, and so on; three or more.
        disc_um: Radius of the target around each mitosis.
        patch: Side of a training patch, in pixels.
        entropy_weight: Weight of the entropy regulariser beside the Dice loss.
        cross_entropy_weight: Weight of cross-entropy, which the paper does not use.
        folds: Groups of cases. Each group's candidates come from a network trained on the others.
        augment: Changes to the training patches.
        loop: Length and optimiser.
    """

    enabled: bool = True
    widths: tuple[int, ...] = (16, 32, 48, 64)
    disc_um: float = 5.0
    patch: int = 96
    entropy_weight: float = 0.25
    cross_entropy_weight: float = 0.0
    folds: int = 2
    augment: AugmentConfig = AugmentConfig(zoom=0.2, stretch=0.1, stain=0.7, degrade=0.08, blank=0.03)
    loop: LoopConfig = LoopConfig(steps=1500, batch_size=16, validate_every=500, log_every=100)

    def __post_init__(self) -> None:
        if len(self.widths) < 3 or self.patch % 2 ** len(self.widths) or self.folds < 2:
            raise InputError("roi needs three widths, two folds, and a patch that each level can halve")


@dataclass(frozen=True)
class DeepConfig:
    """Features from the modified Inception-v4.

    Attributes:
        enabled: Without them, only the hand-made features are used.
        backbone: Its ImageNet weights: a Hugging Face name, or a folder with timm's `model.safetensors`.
        auxiliary_weight: Weight of the auxiliary classifier's loss.
        loop: Length and optimiser for the additions. The backbone stays frozen.
    """

    enabled: bool = True
    backbone: str = INCEPTION
    auxiliary_weight: float = 0.3
    loop: LoopConfig = LoopConfig(steps=400, batch_size=16, validate_every=200, log_every=100)


@dataclass(frozen=True)
class ClassifierConfig:
    """The stage that judges each candidate.

    Attributes:
        kind: Two look at the crop and need no features: "resnet", fine-tuned from ImageNet, and "pixels", a
            small CNN trained from nothing. The others take the selected features: the paper's "quartet", or
            one of the single networks that it is compared with.
        pretrained: For "resnet", a ResNet-18: a Hugging Face name, or a folder with timm's weights.
        widths: For "pixels", the channels of each level.
        augment: For "resnet" and "pixels", changes to the training crops.
        transplant: For those two, the share of crops whose candidate is set among another one's surroundings.
            With few cases a network otherwise learns which tissue has mitoses, and not what one looks like.
        ensemble: Keep each fold's classifier beside the one trained on all cases, and average them.
        use_roi_score: Let the ROI network's score count towards the final probability.
        loop: Length and optimiser.
    """

    kind: ClassifierKind = "pixels"
    pretrained: str = "timm/resnet18.a1_in1k"
    widths: tuple[int, ...] = (32, 64, 96, 128)
    augment: AugmentConfig = AugmentConfig(zoom=0.2, stretch=0.1, stain=0.7, degrade=0.08, blank=0.03)
    transplant: float = 0.0
    ensemble: bool = False
    use_roi_score: bool = False
    loop: LoopConfig = LoopConfig(steps=2000, batch_size=32, validate_every=500, log_every=100)

    @property
    def sees_pixels(self) -> bool:
        return self.kind in ("resnet", "pixels")


@dataclass(frozen=True)
class MitosisConfig:
    """A mitosis detector and how it is trained.

    Attributes:
        job: Tells `gsnhv train` that this is a mitosis detector.
        data: The labelled frames.
        mpp: µm per pixel at which the detector works. Every input is rescaled to it.
        preprocess: Steps fitted to each frame or slide.
        roi: The network that proposes candidates.
        candidates_per_mm2: How many candidates the training frames are to give, which sets their threshold.
        deep: Features from the modified Inception-v4.
        selection: Seagull feature selection.
        classifier: The stage that judges each candidate.
        folds: Groups of training cases for cross-validation, which also sets the final threshold.
        comparison_folds: Groups of cases on which the paper's comparisons are run; 0 for no comparisons.
        match_um: A detection counts within this distance of a mitosis.
    """

    job: Literal["mitosis"] = "mitosis"
    data: MitosisDataConfig = MitosisDataConfig()
    mpp: float = 0.4546
    preprocess: PreprocessConfig = PreprocessConfig()
    roi: RoiConfig = RoiConfig()
    candidates_per_mm2: float = 120.0
    deep: DeepConfig = DeepConfig()
    selection: SeagullConfig = SeagullConfig()
    classifier: ClassifierConfig = ClassifierConfig()
    folds: int = 5
    comparison_folds: int = 0
    match_um: float = 8.0

    def __post_init__(self) -> None:
        if self.folds < 2 or self.comparison_folds == 1 or self.comparison_folds < 0:
            raise InputError("folds must be 2 or more, and comparison_folds that or 0")
        if min(self.mpp, self.candidates_per_mm2, self.match_um) <= 0:
            raise InputError("mpp, candidates_per_mm2 and match_um must be above 0")
        if self.comparison_folds and self.classifier.sees_pixels:
            raise InputError("the comparisons are between classifiers of features; set comparison_folds to 0")
