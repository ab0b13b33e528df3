"""What every slide offers, and the slide that is an array in memory."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.geometry.boxes import Box

# From a 100x objective with a fine camera to a 4x one, where a lymphocyte is two pixels wide.
MIN_MPP, MAX_MPP = 0.04, 2.5
_HINT = "0.25 is about 40x and 0.5 about 20x"
_SQUARE_ENOUGH = 0.03  # Networks are trained on more stretch than this.

MICROMETRES = {
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", "micrometer", "\\u00B5m"), 1),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    "inch": 25_400,
}
"""In each unit of length, as files spell it."""

PixelSize = tuple[float, float]
"""µm across and down, as a file states them: zeros, or a screen's resolution, where it has no scale."""


class Fallback(float):
    """µm per pixel that count only for a file that states none."""


class Level(NamedTuple):
    """One resolution of a slide. Each of its pixels is `downsample` level-0 pixels a side."""

    width: int
    height: int
    downsample: float


class Slide(ABC):
    """A picture at one or more resolutions that any thread can read parts of.

    Attributes:
        name: What messages call it.
        levels: From the finest, level 0, to the coarsest.
        mpp: µm per level-0 pixel. For oblong pixels it is the geometric mean, which keeps areas right.
        mpp_xy: The same across and down.
        stated_mpp: The file's own scale, if it has a believable one.
        offset: (x, y) of the scanned area, where QuPath puts its origin.
        intact: Whether one corrupt tile is an error, rather than `lost`.
    """

    intact = False

    def __init__(
        self,
        name: str,
        sizes: Sequence[tuple[int, int]],
        mpp: float | None,
        stated: PixelSize = (0, 0),
        offset: tuple[int, int] = (0, 0),
    ) -> None:
        self.name = name
        self.width, self.height = sizes[0]
        self.levels = [Level(*size, _downsample(sizes[0], size)) for size in sizes]
        self.stated_mpp = believable_mpp(stated)
        as_stated = mpp is None or (isinstance(mpp, Fallback) and self.stated_mpp is not None)
        self.mpp = check_mpp(self.stated_mpp if as_stated else mpp, name)
        oblong = as_stated and abs(stated[0] / stated[1] - 1) > _SQUARE_ENOUGH
        self.mpp_xy = stated if oblong else (self.mpp, self.mpp)
        self.offset = offset
        self._lost: set[Box] = set()

    @property
    def lost(self) -> list[Box]:
        """The corrupt tiles met so far, in level-0 pixels. They read as white."""
        return sorted(self._lost.copy())

    def lose(self, tiles: Iterable[Sequence[int]]) -> None:
        """Add to `lost`, as a resumed run does with the tiles that it will not read again."""
        self._lost.update([Box(*tile) for tile in tiles])

    @abstractmethod
    def read(self, x: int, y: int, width: int, height: int, level: int = 0) -> np.ndarray:
        """(height, width, 3) uint8, not to be written to. The box lies within `level`, in its own pixels."""

    def close(self) -> None:  # noqa: B027
        """Release the file, if there is one."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ArraySlide(Slide):
    """An (H, W, 3) uint8 image as a slide of one level."""

    def __init__(
        self, rgb: np.ndarray, mpp: float | None, name: str = "the image", stated: PixelSize = (0, 0)
    ) -> None:
        super().__init__(name, [(rgb.shape[1], rgb.shape[0])], mpp, stated)
        self.rgb = rgb

    def read(self, x: int, y: int, width: int, height: int, level: int = 0) -> np.ndarray:
        return self.rgb[y : y + height, x : x + width]


def check_mpp(mpp: float | None, name: str, setting: str = "mpp") -> float:
    """`mpp`, if it is a scale at which nuclei can be seen. Messages ask for it as `setting`."""
    if mpp is None:
        raise InputError(f"{name}: states no scale; give its µm per pixel with `{setting}=` ({_HINT})")
    if not MIN_MPP <= mpp <= MAX_MPP:
        raise InputError(
            f"{name}: `{setting}={mpp:g}` is outside {MIN_MPP} to {MAX_MPP}; "
            f"give the µm per pixel, not the magnification ({_HINT})"
        )
    return float(mpp)


def believable_mpp(stated: PixelSize) -> float | None:
    """One scale, which keeps areas right, from a file's two. None for a screen or print resolution."""
    across, down = stated
    if not (MIN_MPP <= across <= MAX_MPP and MIN_MPP <= down <= MAX_MPP):
        return None
    return across if across == down else math.sqrt(across * down)


def choose_scene(count: int, index: int | None, path: Path) -> tuple[int, str]:
    """`index` among a file's `count` scenes, or the only one, and what messages call it."""
    if index is None and count > 1:
        raise InputError(
            f"{path}: holds {count} scenes, where one image is needed; save each as its own file"
        )
    if not 0 <= (index := index or 0) < count:
        raise InputError(f"{path}: has no scene {index}; its scenes count from 0 to {count - 1}")
    return index, f"{path} (scene {index + 1})" if count > 1 else str(path)


def _downsample(full: tuple[int, int], reduced: tuple[int, int]) -> float:
    """Scanners reduce by a whole factor and round the size, so the ratio of the sizes would drift."""
    ratio = max(full) / max(reduced)
    for factor in (2 ** round(np.log2(ratio)), round(ratio)):
        if all(abs(whole / factor - part) < 1 for whole, part in zip(full, reduced, strict=True)):
            return float(factor)
    return ratio
