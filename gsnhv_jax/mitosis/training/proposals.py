"""The first stage in training: the ROI network, its rounds of hard negatives, and its candidates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import jax
import numpy as np

from gsnhv_jax.data.mitosis_mixture import Cases
from gsnhv_jax.data.mitosis_sets import MitosisFrame
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.mitosis.calibration import split_cases
from gsnhv_jax.mitosis.candidates import Candidates, RoiNetwork, find_candidates, tile_grid
from gsnhv_jax.mitosis.config import MitosisConfig
from gsnhv_jax.mitosis.metrics import near
from gsnhv_jax.mitosis.training.cache import Arrays, Key, StageCache, joined
from gsnhv_jax.mitosis.training.frames import PreparedFrame, read_frames, write_frames
from gsnhv_jax.mitosis.training.spots import Sampler, Spots
from gsnhv_jax.mitosis.training.start import Start
from gsnhv_jax.mitosis.training.tasks import RoiTask
from gsnhv_jax.models.roi_fcn import RoiFCN
from gsnhv_jax.models.runner import Runner
from gsnhv_jax.threads import ordered_map
from gsnhv_jax.tiling.grid import Tile

_CENTRES_PER_MM2 = 1000  # Peaks around which the ROI network's patches without a mitosis are cut.
_CROP_WINDOW = 96  # Pixels. A crop that fits is searched at this size, and not at a tile's.
_MIRROR_MARGIN = 5  # Pixels. A nucleus that a crop's edge cuts makes a false shape with its mirror image.
# A network scores the negatives that it learnt from too low, so more are taken from those cases.
_MORE_WHERE_LEARNT = 2


class Proposals:
    """The frames as the networks see them, and the candidates in them.

    Attributes:
        cases: All training cases.
        held: Those that no network learns from; none where the run is cross-validated.
        learnt: The rest.
        key: All that decides the candidates.
    """

    def __init__(
        self,
        config: MitosisConfig,
        frames: Sequence[MitosisFrame],
        cache: StageCache,
        held: Cases = frozenset(),
        start: Start | None = None,
    ) -> None:
        self.config, self.cache, self.held, self._labelled = config, cache, held, frames
        self.start = start or Start()
        self._mitoses: Counter[str] = Counter()
        for frame in frames:
            self._mitoses[frame.case] += len(frame.mitoses)
        self.cases = frozenset(self._mitoses)
        self.learnt = self.cases - held
        self._frames_key: Key = [config.mpp, config.preprocess]
        self.key: Key = [
            *self._frames_key,
            config.roi if config.roi.enabled else None,
            config.candidates_per_mm2,
        ]

    def split(self, folds: int) -> list[Cases]:
        """The training cases in groups."""
        return split_cases(self._mitoses, folds)

    @cached_property
    def frames(self) -> list[PreparedFrame]:
        """The frames, rescaled and preprocessed."""

        def write(folder: Path) -> Arrays:
            def done(count: int) -> None:
                self.cache.progress("preprocessing", count, len(self._labelled))

            if jax.process_index():  # The hosts share one file of pixels.
                return {}
            return write_frames(folder, self._labelled, self.config.mpp, self.config.preprocess, done)

        rows = self.cache.stored("frames", self._frames_key, write)
        return read_frames(self.cache.place("frames", self._frames_key), self._labelled, rows)

    def network(self, cases: Cases) -> RoiNetwork | None:
        """The ROI network, trained on `cases`. Each round's negatives are the false peaks of the last."""
        if not self.config.roi.enabled:
            return None
        network = self.start.roi
        for number in range(self.config.roi.rounds):
            network = self._round(number, network, cases)
        return network

    @cached_property
    def candidates(self) -> Spots:
        """Every frame's candidates. Those that are scored come from a network that never saw their case."""
        density = self.config.candidates_per_mm2

        def find(_: Path) -> Arrays:
            if self.held:
                network = self.network(self.learnt)
                wanted = ((self.held, density), (self.learnt, _MORE_WHERE_LEARNT * density))
                return joined([self._peaks(network, *each) for each in wanted])
            groups = self.split(self.config.roi.folds) if self.config.roi.enabled else [self.cases]
            return joined([self._peaks(self.network(self.cases - held), held, density) for held in groups])

        return self._labelled_spots(self.cache.stored("candidates", self.key, find))

    def threshold(self) -> float:
        """The score above which the final ROI network gives the wanted density of candidates."""
        if self.held:
            return float(self.candidates.score[self.candidates.rows(self.frames, self.held)].min())

        def find(_: Path) -> Arrays:
            found = self._peaks(self.network(self.cases), self.cases, self.config.candidates_per_mm2)
            return {"threshold": found["score"].min()}

        return float(self.cache.stored("threshold", self.key, find)["threshold"])

    def _round(self, number: int, last: RoiNetwork | None, cases: Cases) -> RoiNetwork:
        config = self.config.roi
        key = [*self._frames_key, config, sorted(cases), *([number] if number else [])]

        def task() -> RoiTask:
            # Before there is a network, the negatives are the darkest nuclei.
            stage, its_key, searched = (
                ("mined", key, cases) if last else ("blobs", self._frames_key, self.learnt)
            )
            spots = self._patch_centres(
                self.cache.stored(stage, its_key, lambda _: self._peaks(last, searched, _CENTRES_PER_MM2))
            )
            rows, mined = spots.rows(self.frames, cases), last is not None
            sampler = Sampler(self.frames, spots, rows, mined=mined, frame_negatives=config.frame_negatives)
            return RoiTask(config, self.frames, spots, sampler, last.variables if last else None)

        title, loop = f"ROI network, round {number + 1}", self.start.loop(config.loop, number)
        variables = self.cache.trained("roi", key, title, task, loop)
        return RoiNetwork(RoiFCN(config.widths), jax.device_put(variables))

    def _patch_centres(self, peaks: Arrays) -> Spots:
        """The mitoses, the labelled look-alikes as the hardest negatives, and the other `peaks`."""
        found = self._labelled_spots(peaks)
        parts = [{name: array[~found.label] for name, array in vars(found).items()}]
        for index, frame in enumerate(self.frames):
            xy = np.vstack([frame.mitoses, frame.lookalikes])
            number = np.arange(len(xy))
            score, label = np.full(len(xy), np.inf), number < len(frame.mitoses)
            parts.append({"frame": np.full_like(number, index), "xy": xy, "score": score, "label": label})
        return Spots(**joined(parts))

    def _labelled_spots(self, peaks: Arrays) -> Spots:
        order = np.argsort(peaks["frame"], kind="stable")
        unlabelled = Spots(label=np.empty(0), **{name: array[order] for name, array in peaks.items()})
        of_frame = np.split(unlabelled.xy, np.searchsorted(unlabelled.frame, range(1, len(self.frames))))
        labels = [
            near(xy, frame.mitoses, self.config.match_um / frame.mpp)
            for xy, frame in zip(of_frame, self.frames, strict=True)
        ]
        return replace(unlabelled, label=np.concatenate(labels))

    def _peaks(self, network: RoiNetwork | None, cases: Cases, per_mm2: float) -> Arrays:
        """The highest peaks in the frames of `cases`: `per_mm2` on average, and one more for each crop."""
        frames = {index: frame for index, frame in enumerate(self.frames) if frame.listed.case in cases}
        searched = ordered_map(partial(_search, network, Runner()), frames.values())
        parts = []
        for index, (xy, scores) in zip(frames, searched, strict=True):
            parts.append({"frame": np.full(len(xy), index), "xy": xy, "score": scores})
            self.cache.progress("finding candidates", len(parts), len(frames))
        found = joined(parts)
        count = sum(per_mm2 * frame.area_mm2 + (frame.listed.kind == "crop") for frame in frames.values())
        highest = np.sort(np.argsort(-found["score"], kind="stable")[: int(np.ceil(count))])
        return {name: array[highest] for name, array in found.items()}


def _search(network: RoiNetwork | None, runner: Runner, frame: PreparedFrame) -> Candidates:
    find = partial(find_candidates, preprocessor=frame.preprocessor, network=network, runner=runner)
    bounds = Box(0, 0, *frame.rgb.shape[1::-1])
    inner = bounds if frame.whole else bounds.grown(-_MIRROR_MARGIN)
    grid = tile_grid(bounds, network)
    if not frame.whole and max(bounds) <= _CROP_WINDOW and _CROP_WINDOW % grid.multiple == 0:
        x, y = bounds.width // 2, bounds.height // 2
        tile = Tile(inner, Box(x, y, x, y).grown(_CROP_WINDOW // 2), (_CROP_WINDOW, _CROP_WINDOW))
        return find(frame.around(np.array([x, y]), _CROP_WINDOW), tile)
    tiles = [tile._replace(core=tile.core.clipped(inner)) for tile in grid.tiles()]
    return joined([find(frame.rgb[tile.window.slices], tile) for tile in tiles])
