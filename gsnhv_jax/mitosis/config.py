"""The settings of a mitosis detector and its training. They import no JAX, so that `--help` is quick."""

from dataclasses import dataclass
from typing import Literal

from gsnhv_jax.data.augment import AugmentConfig
from gsnhv_jax.data.mitosis_mixture import MitosisDataConfig
from gsnhv_jax.errors import InputError
from gsnhv_jax.mitosis.features.seagull import SeagullConfig
from gsnhv_jax.mitosis.preprocess import PreprocessConfig
from gsnhv_jax.training.config import LoopConfig, OptimizerConfig

ClassifierKind = Literal["resnet", "pixels", "quartet", "cnn", "mlp", "rnn", "gru", "bilstm"]
INCEPTION = "timm/inception_v4.tf_in1k"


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
        folds: In cross-validation, groups of cases. Each one's candidates come from the others' network.
        augment: Changes to the training patches.
        loop: Length and optimiser of each round.
        rounds: Times that it is trained, each on from the last and most around that one's false peaks.
        transplant: The share of patches in which a cell is set among another patch's tissue.
        mosaic: Patches a side that are laid edge to edge as one example.
        frame_negatives: In a mixture, whole frames' negatives are drawn as if their set had this many times
            its weight. They hold few of the mitoses, but most of the look-alikes.
    """

    enabled: bool = True
    widths: tuple[int, ...] = (32, 64, 96, 128)
    disc_um: float = 5.0
    patch: int = 48
    entropy_weight: float = 0.25
    cross_entropy_weight: float = 10.0
    folds: int = 2
    augment: AugmentConfig = AugmentConfig(zoom=0.2, stretch=0.1, stain=0.7, degrade=0.08, blank=0.03)
    loop: LoopConfig = LoopConfig(steps=1500, batch_size=8, validate_every=500, log_every=100)
    rounds: int = 3
    transplant: float = 0.2
    mosaic: int = 3
    frame_negatives: float = 3.0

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
        kind: "resnet" looks at the crop, and is fine-tuned from ImageNet. The paper's "quartet" takes the
            selected features, as do the single networks that it is compared with.
            "pixels" is no longer trained.
        pretrained: For "resnet", a ResNet-18: a Hugging Face name, or a folder with timm's weights.
        widths: Has no effect.
        augment: For "resnet", changes to the training crops.
        transplant: For "resnet", the share of crops whose candidate is set among another one's surroundings.
            A network otherwise learns which tissue has mitoses, and not what one looks like.
        ensemble: In cross-validation, average each fold's classifier with the one trained on all cases.
        use_roi_score: Let the ROI network's score count towards the final probability.
        loop: Length and optimiser of each round.
        rounds: For "resnet", times that it is trained, each on from the last and most on that one's errors.
        frame_negatives: For "resnet", as for the ROI network.
    """

    kind: ClassifierKind = "resnet"
    pretrained: str = "timm/resnet18.a1_in1k"
    widths: tuple[int, ...] = (32, 64, 96, 128)
    augment: AugmentConfig = AugmentConfig(zoom=0.2, stretch=0.1, stain=0.6, degrade=0.04, blank=0.03)
    transplant: float = 0.6
    ensemble: bool = False
    use_roi_score: bool = True
    loop: LoopConfig = LoopConfig(
        steps=1700,
        batch_size=32,
        validate_every=500,
        log_every=100,
        # High for fine-tuning, since these ImageNet kernels are large, with a deviation of 0.25.
        optimizer=OptimizerConfig(name="adamw", learning_rate=3e-3, warmup=0.05),
    )
    rounds: int = 3
    frame_negatives: float = 3.0

    @property
    def sees_pixels(self) -> bool:
        return self.kind == "resnet"


@dataclass(frozen=True)
class MitosisConfig:
    """A mitosis detector and how it is trained.

    Attributes:
        job: Tells `gsnhv train` that this is a mitosis detector.
        data: The labelled frames and crops, and tissue without labels.
        mpp: µm per pixel at which the detector works. Every input is rescaled to it.
        preprocess: Steps fitted to each frame or slide.
        roi: The network that proposes candidates.
        candidates_per_mm2: How many candidates the training frames are to give, which sets their threshold.
        deep: Features from the modified Inception-v4.
        selection: Seagull feature selection.
        classifier: The stage that judges each candidate.
        folds: With 0, some cases are held out to set the threshold. With 2 or more, it is set by
            cross-validation on that many groups of cases, and the detector then learns from all. Comparisons
            and ensembles need that, and take 0 for 5.
        comparison_folds: Groups of cases on which the paper's comparisons are run; 0 for no comparisons.
        match_um: A detection counts within this distance of a mitosis.
        recall_weight: The threshold is that of the best Fβ with this β. Above 1, it is lower.
        init: A detector to go on from: default, a run's folder or a model file. What it held out stays so.
        partner: A detector whose ResNet is kept as it is, and votes beside the one that is trained. By
            default, the partner of `init`, if that has one.
    """

    job: Literal["mitosis"] = "mitosis"
    data: MitosisDataConfig = MitosisDataConfig()
    mpp: float = 0.4546
    preprocess: PreprocessConfig = PreprocessConfig()
    roi: RoiConfig = RoiConfig()
    candidates_per_mm2: float = 200.0
    deep: DeepConfig = DeepConfig()
    selection: SeagullConfig = SeagullConfig()
    classifier: ClassifierConfig = ClassifierConfig()
    folds: int = 0
    comparison_folds: int = 0
    match_um: float = 8.0
    recall_weight: float = 1.0
    init: str | None = None
    partner: str | None = None

    def __post_init__(self) -> None:
        if any(folds == 1 or folds < 0 for folds in (self.folds, self.comparison_folds)):
            raise InputError("folds and comparison_folds must each be 0, or 2 or more")
        if self.classifier.kind == "pixels":
            raise InputError(
                "the pixels classifier is no longer trained, though its models still load; "
                "use `classifier.kind=resnet`"
            )
        if min(self.roi.rounds, self.classifier.rounds, self.roi.mosaic) < 1:
            raise InputError("roi.rounds, roi.mosaic and classifier.rounds must be at least 1")
        if min(self.roi.frame_negatives, self.classifier.frame_negatives) <= 0:
            raise InputError("roi.frame_negatives and classifier.frame_negatives must be above 0")
        if not self.folds and (self.comparison_folds or self.classifier.ensemble):
            object.__setattr__(self, "folds", 5)
        if self.folds and (
            self.data.validation_cases
            or any(entry.role in ("train_only", "validation") for entry in self.data.sets)
        ):
            raise InputError(
                "cross-validation holds out every case in turn; for roles and named cases, use `folds=0`"
            )
        if min(self.mpp, self.candidates_per_mm2, self.match_um, self.recall_weight) <= 0:
            raise InputError("mpp, candidates_per_mm2, match_um and recall_weight must be above 0")
        if self.comparison_folds and self.classifier.sees_pixels:
            raise InputError("the comparisons are between classifiers of features; set comparison_folds to 0")
