"""The detector that a run starts from, if it has one."""

from dataclasses import dataclass, replace

import jax

from gsnhv_jax.errors import InputError
from gsnhv_jax.mitosis.candidates import RoiNetwork
from gsnhv_jax.mitosis.config import MitosisConfig
from gsnhv_jax.mitosis.description import MitosisDescription
from gsnhv_jax.mitosis.detector import MitosisDetector
from gsnhv_jax.models.saved import load_model
from gsnhv_jax.training.config import LoopConfig
from gsnhv_jax.training.task import Variables

_PARTNER_VOTE = 0.3  # Against the trained ResNet's 1. With more, the tissues that it never saw lose recall.


@dataclass(frozen=True)
class Start:
    """By default, nothing.

    Attributes:
        roi, classifier: Its networks.
        fingerprint: Of its model.
        learnt, held_out: The marks of the cases that it and its forerunners learnt from, and held out.
        partners, partner_fingerprint: No or one fixed ResNet, with its log-odds scaled to its vote.
    """

    roi: RoiNetwork | None = None
    classifier: Variables | None = None
    fingerprint: str | None = None
    learnt: tuple[str, ...] = ()
    held_out: tuple[str, ...] = ()
    partners: tuple[Variables, ...] = ()
    partner_fingerprint: str | None = None

    def loop(self, config: LoopConfig, round_number: int) -> LoopConfig:
        """With a seed of its own, so that no round replays the examples of another round or run."""
        return replace(config, seed=config.seed + round_number + int((self.fingerprint or "0")[:6], 16))


def load_start(config: MitosisConfig) -> Start:
    """The models `config.init` and `config.partner`, once they are known to suit what `config` trains."""
    start = Start()
    if config.init is not None:
        detector = _suitable(config.init, config, with_roi=True)
        record = detector.description.training
        partners = tuple(detector.members[-1:]) if record.get("partner") else ()
        learnt, held_out = (tuple(record.get(name, ())) for name in ("learnt", "held_out"))
        start = Start(detector.roi, detector.members[0], detector.fingerprint, learnt, held_out)
        start = replace(start, partners=partners, partner_fingerprint=record.get("partner"))
    if config.partner is None:
        return start
    detector = _suitable(config.partner, config, with_roi=False)
    member = jax.device_get(detector.members[0])
    member["params"]["logits"] = jax.tree.map(lambda array: array * _PARTNER_VOTE, member["params"]["logits"])
    learnt = (*start.learnt, *detector.description.training.get("learnt", ()))
    return replace(start, learnt=learnt, partners=(member,), partner_fingerprint=detector.fingerprint)


def _suitable(model: str, config: MitosisConfig, *, with_roi: bool) -> MitosisDetector:
    saved = load_model(model, "mitosis")
    about = MitosisDescription.from_json(saved.description)
    if about.classifier != "resnet" or config.classifier.kind != "resnet":
        setting = "init" if with_roi else "partner"
        raise InputError(f"{model}: it and the run must both have the resnet classifier; drop `{setting}=`")
    settings = [("mpp", about.mpp, config.mpp), ("preprocess", about.preprocess, config.preprocess)]
    if with_roi:
        settings += [
            ("roi.enabled", bool(about.roi_widths), config.roi.enabled),
            ("roi.widths", list(about.roi_widths or config.roi.widths), list(config.roi.widths)),
        ]
    for name, its, ours in settings:
        if its != ours:
            raise InputError(f"{model}: was trained with {name} {its}, not {ours}; set `{name}=` to that")
    return MitosisDetector(saved)
