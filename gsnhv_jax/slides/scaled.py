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
    Oblong pixels are made square, unless `square` is off.

    Attributes:
        scale_xy: Level-0 pixels per pixel, across and down, exactly: level-0 x, y = `scale_xy` * x, y.
        scale: Their geometric mean.
        mpp: µm per pixel, exactly.
        reduction: Pixels of the level that is read, per pixel.
        bounds: The pixels that lie wholly on the slide.
    """

    def __init__(self, slide: Slide, mpp: float, *, square: bool = True) -> None:
        self.slide = slide
        wanted = [mpp / (side if square else slide.mpp) for side in slide.mpp_xy]
        fine_enough = [level.downsample <= min(wanted) * (1 + SCALE_TOLERANCE) for level in slide.levels]
        self._level = max(sum(fine_enough) - 1, 0)
        downsample = slide.levels[self._level].downsample
        self._ratios = [_simple_ratio(scale / downsample) for scale in wanted]
        across, down = (source_step / step for source_step, step in self._ratios)
        self.reduction = across if across == down else math.sqrt(across * down)
        self.scale_xy = (downsample * across, downsample * down)
        self.scale = downsample * self.reduction
        self.mpp = slide.mpp * self.scale
        width, height = (np.divide((slide.width, slide.height), self.scale_xy) + 1e-6).astype(int).tolist()
        self.bounds = Box(0, 0, width, height)

    def read(self, box: Box) -> np.ndarray:
        """(height, width, 3) uint8, not to be written to. Past the slide's edge its last pixels repeat."""
        if all(source_step == step for source_step, step in self._ratios):
            return self._read_level(box)
        source_steps, steps = np.tile(np.transpose(self._ratios), 2)  # For left, top, right and bottom.
        enlarging = source_steps < steps
        outwards = np.array([-1, -1, 1, 1])
        meetings = outwards * (
            np.ceil(outwards * box / steps) + enlarging * np.ceil(_CUBIC_REACH / source_steps)
        )
        source, target = (Box(*(meetings * step).astype(int).tolist()) for step in (source_steps, steps))
        rgb = self._read_level(source)
        reduced = (min(source.width, target.width), min(source.height, target.height))
        for size, method in ((reduced, cv2.INTER_AREA), ((target.width, target.height), cv2.INTER_CUBIC)):
            if size != rgb.shape[1::-1]:
                rgb = cv2.resize(rgb, size, interpolation=method)
        return rgb[box.within(target).slices]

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
