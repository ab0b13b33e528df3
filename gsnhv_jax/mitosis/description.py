"""What a saved mitosis detector says about itself, besides its variables."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from gsnhv_jax.mitosis.config import ClassifierKind
from gsnhv_jax.mitosis.preprocess import PreprocessConfig


@dataclass(frozen=True)
class MitosisDescription:
    """Everything needed to run a detector's variables.

    Attributes:
        mpp: The µm per pixel that it works at.
        preprocess: The steps to fit to each input.
        roi_widths: The ROI network's shape; empty where candidates are blobs of hematoxylin.
        candidate_threshold: The score from which a peak is a candidate.
        classifier: The kind of the second stage.
        classifier_widths: Its shape, if it is "pixels".
        backbone: The SHA-256 of the Inception-v4 weights that it needs, which are not in its file; or None.
        weights: Of the classifier's log-odds, the candidate's score and 1, in the final log-odds.
        threshold: The probability from which a candidate is a mitosis.
        training: How it was trained, for the record.
        views: Those of a crop that `judge_pixels` averages. A file that names none was calibrated on all.
    """

    mpp: float
    preprocess: PreprocessConfig
    roi_widths: tuple[int, ...]
    candidate_threshold: float
    classifier: ClassifierKind
    classifier_widths: tuple[int, ...]
    backbone: str | None
    weights: tuple[float, ...]
    threshold: float
    training: dict[str, Any] = field(default_factory=dict)
    views: tuple[int, ...] = tuple(range(8))

    def to_json(self) -> dict[str, Any]:
        """As the model file stores it."""
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The inverse of `to_json`."""
        parsed: dict[str, Any] = {
            name: tuple(value) for name, value in stored.items() if isinstance(value, list)
        }
        parsed["preprocess"] = PreprocessConfig(**stored["preprocess"])
        return cls(**stored | parsed)
