"""The detector that a run starts from, if it has one."""

from dataclasses import dataclass, replace

from gsnhv_jax.errors import InputError
from gsnhv_jax.mitosis.candidates import RoiNetwork
from gsnhv_jax.mitosis.config import MitosisConfig
from gsnhv_jax.mitosis.description import MitosisDescription
from gsnhv_jax.mitosis.detector import MitosisDetector
from gsnhv_jax.models.saved import load_model
from gsnhv_jax.training.config import LoopConfig
from gsnhv_jax.training.task import Variables


@dataclass(frozen=True)
class Start:
    """By default, nothing.

    Attributes:
        roi, classifier: Its networks.
        fingerprint: Of its model.
        learnt, held_out: The marks of the cases that it and its forerunners learnt from, and held out.
    """

    roi: RoiNetwork | None = None
    classifier: Variables | None = None
    fingerprint: str | None = None
    learnt: tuple[str, ...] = ()
    held_out: tuple[str, ...] = ()

    def loop(self, config: LoopConfig, round_number: int) -> LoopConfig:
        """With a seed of its own, so that no round replays the examples of another round or run."""
        return replace(config, seed=config.seed + round_number + int((self.fingerprint or "0")[:6], 16))


def load_start(config: MitosisConfig) -> Start:
    """The model `config.init`, once it is known to have the networks that `config` trains."""
    if config.init is None:
        return Start()
    model = load_model(config.init, "mitosis")
    about = MitosisDescription.from_json(model.description)
    if about.classifier != "resnet" or config.classifier.kind != "resnet":
        raise InputError(f"{config.init}: only a detector with the resnet classifier trains on; drop `init=`")
    for name, its, ours in (
        ("mpp", about.mpp, config.mpp),
        ("preprocess", about.preprocess, config.preprocess),
        ("roi.enabled", bool(about.roi_widths), config.roi.enabled),
        ("roi.widths", list(about.roi_widths or config.roi.widths), list(config.roi.widths)),
    ):
        if its != ours:
            raise InputError(
                f"{config.init}: was trained with {name} {its}, not {ours}; set `{name}=` to that"
            )
    detector = MitosisDetector(model)
    marks = (tuple(about.training.get(name, ())) for name in ("learnt", "held_out"))
    return Start(detector.roi, detector.members[0], model.fingerprint, *marks)
