"""Places to learn from, and how often each is drawn."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gsnhv_jax.data.mitosis_mixture import Cases
from gsnhv_jax.mitosis.training.frames import PreparedFrame

POSITIVE_SHARE = 0.4
# Tissue without labels does hold mitoses, and they would be its hardest negatives.
_SUSPECTS_PER_MM2 = 3


@dataclass(frozen=True)
class Spots:
    """A row each: the frame's index, x and y, whether it is a mitosis, and a score."""

    frame: np.ndarray
    xy: np.ndarray
    label: np.ndarray
    score: np.ndarray

    def rows(self, frames: Sequence[PreparedFrame], cases: Cases) -> np.ndarray:
        """The indices of those that lie in `cases`."""
        return np.flatnonzero(np.array([frame.listed.case in cases for frame in frames])[self.frame])


class Sampler:
    """Draws among `rows` of `spots`: mitoses far more often than they occur, and hard negatives most.

    A set's weight holds for both classes alike, so that its look says little about the answer. Within a set,
    a case counts by the square root of its size, so that one crowded slide does not define a mitosis. Within
    a case, a negative counts by a power of its rank, which its score sets. Crops and unlabelled images hold
    too few negatives for that, and are ranked by domain.

    Args:
        mined: The scores are those of the very network that is to learn, so its errors are drawn far more.
        frame_negatives: A factor on the weight of a set of whole frames, for its negatives alone.
    """

    def __init__(
        self,
        frames: Sequence[PreparedFrame],
        spots: Spots,
        rows: np.ndarray,
        *,
        mined: bool = False,
        frame_negatives: float = 1.0,
    ) -> None:
        rows = np.setdiff1d(rows, _suspects(frames, spots, rows))
        groups: dict[tuple[bool, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, index, positive in zip(rows, spots.frame[rows], spots.label[rows].tolist(), strict=True):
            frame = frames[index].listed
            unit = frame.case if positive or frame.kind == "frame" else frame.domain
            groups[positive, frame.source][unit].append(row)

        weights, set_weights = np.zeros(len(spots.frame)), {f.listed.source: f.listed.weight for f in frames}
        for (positive, source), of_set in groups.items():
            total = sum(len(group) ** 0.5 for group in of_set.values())
            for group in of_set.values():
                ranks = np.argsort(np.argsort(-spots.score[group])) / len(group)
                hardness = np.ones(len(group)) if positive else (ranks + 0.05) ** (-1 if mined else -0.5)
                weights[group] = hardness / hardness.sum() * len(group) ** 0.5 / total * set_weights[source]
        weights[np.array([frame.whole for frame in frames])[spots.frame] & ~spots.label] *= frame_negatives
        for members, share in ((spots.label, POSITIVE_SHARE), (~spots.label, 1 - POSITIVE_SHARE)):
            weights[members] *= share / max(weights[members].sum(), 1e-9)
        self._rows, self._cumulative = rows, np.cumsum(weights[rows]) / weights.sum()

    def __call__(self, rng: np.random.Generator) -> int:
        return self._rows[min(int(np.searchsorted(self._cumulative, rng.random())), len(self._rows) - 1)]


def _suspects(frames: Sequence[PreparedFrame], spots: Spots, rows: np.ndarray) -> np.ndarray:
    """The highest-scoring `rows` in unlabelled tissue."""
    unlabelled = np.array([frame.listed.kind == "unlabelled" for frame in frames])[spots.frame]
    rows = rows[unlabelled[rows]]
    area_mm2 = sum(frames[index].area_mm2 for index in np.unique(spots.frame[rows]))
    return rows[np.argsort(-spots.score[rows])[: round(_SUSPECTS_PER_MM2 * area_mm2)]]
