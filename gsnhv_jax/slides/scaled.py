"""A slide seen at another scale."""

import itertools
import math

import cv2
import numpy as np

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.slides.base import Slide

# Networks are trained over a far wider range of sizes, and a 40x scan of 0.2527 µm/px is then left as it is.
SCALE_TOLERANCE = 0.025
_CUBIC_REACH = 2  # Source pixels.


class ScaledSlide:
    """`slide` at close to `mpp` µm per pixel, read from the coarsest level that has the detail.

    The scale is a ratio of small whole numbers, so the two grids of pixels meet at regular steps. Reading
    between such steps gives each pixel one value whichever box asks for it, and positions never drift.

    Attributes:
        scale: Level-0 pixels per pixel, exactly: level-0 position = `scale` * position.
        mpp: µm per pixel, exactly.
        reduction: Pixels of the level that is read, per pixel.
        bounds: The pixels that lie wholly on the slide.
    """

    def __init__(self, slide: Slide, mpp: float) -> None:
        self.slide = slide
        wanted = mpp / slide.mpp
        fine_enough = [level.downsample <= wanted * (1 + SCALE_TOLERANCE) for level in slide.levels]
        self._level = max(sum(fine_enough) - 1, 0)
        level = slide.levels[self._level]
        self._source_step, self._step = _simple_ratio(wanted / level.downsample)
        self.reduction = self._source_step / self._step
        self.scale = level.downsample * self.reduction
        self.mpp = slide.mpp * self.scale
        width, height = (int(side / self.scale + 1e-6) for side in (slide.width, slide.height))
        self.bounds = Box(0, 0, width, height)

    def read(self, box: Box) -> np.ndarray:
        """(height, width, 3) uint8, not to be written to. Past the slide's edge its last pixels repeat."""
        if self._source_step == self._step:
            return self._read_level(box)
        enlarging = self._source_step < self._step
        steps = box.reduced(self._step).grown(math.ceil(_CUBIC_REACH / self._source_step) if enlarging else 0)
        source = self._read_level(Box(*(edge * self._source_step for edge in steps)))
        target = Box(*(edge * self._step for edge in steps))
        method = cv2.INTER_CUBIC if enlarging else cv2.INTER_AREA
        resized = cv2.resize(source, (target.width, target.height), interpolation=method)
        return resized[box.within(target).slices]

    def _read_level(self, box: Box) -> np.ndarray:
        level = self.slide.levels[self._level]
        # At least one pixel, since a level's size may have been rounded down.
        left, top = min(max(box.left, 0), level.width - 1), min(max(box.top, 0), level.height - 1)
        inside = Box(left, top, min(box.right, level.width), min(box.bottom, level.height))
        rgb = self.slide.read(left, top, inside.width, inside.height, self._level)
        if inside == box:
            return rgb
        above, before = max(top - box.top, 0), max(left - box.left, 0)
        below, after = box.height - inside.height - above, box.width - inside.width - before
        return cv2.copyMakeBorder(rgb, above, below, before, after, cv2.BORDER_REPLICATE)


def _simple_ratio(value: float) -> tuple[int, int]:
    """Numerator and smallest denominator of a fraction within the tolerance of `value`."""
    ratios = ((round(value * denominator), denominator) for denominator in itertools.count(1))
    return next(ratio for ratio in ratios if abs(ratio[0] / ratio[1] / value - 1) <= SCALE_TOLERANCE)
