"""What every slide offers, and the slide that is an array in memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from gsnhv_jax.errors import InputError

# From a 100x objective with a fine camera to a 4x one, where a lymphocyte is two pixels wide.
MIN_MPP, MAX_MPP = 0.04, 2.5
_HINT = "0.25 is about 40x and 0.5 about 20x"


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
        mpp: µm per level-0 pixel.
        stated_mpp: The file's own scale, if it has a believable one.
        offset: (x, y) of the scanned area, where QuPath puts its origin.
    """

    def __init__(
        self,
        name: str,
        sizes: Sequence[tuple[int, int]],
        mpp: float | None,
        stated_mpp: float | None = None,
        offset: tuple[int, int] = (0, 0),
    ) -> None:
        self.name = name
        self.width, self.height = sizes[0]
        self.levels = [Level(*size, _downsample(sizes[0], size)) for size in sizes]
        self.stated_mpp = stated_mpp if stated_mpp and MIN_MPP <= stated_mpp <= MAX_MPP else None
        self.mpp = check_mpp(self.stated_mpp if mpp is None else mpp, name)
        self.offset = offset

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
        self, rgb: np.ndarray, mpp: float | None, name: str = "the image", stated_mpp: float | None = None
    ) -> None:
        super().__init__(name, [(rgb.shape[1], rgb.shape[0])], mpp, stated_mpp)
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


def square_mpp(across: float, down: float, name: str) -> float | None:
    """One scale, which keeps areas right, from a file's two. None for a screen or print resolution."""
    if not (MIN_MPP <= across <= MAX_MPP and MIN_MPP <= down <= MAX_MPP):
        return None
    if abs(across / down - 1) > 0.03:
        raise InputError(f"{name}: pixels of {across:g} × {down:g} µm; export it with square pixels")
    return across if across == down else float(np.sqrt(across * down))


def _downsample(full: tuple[int, int], reduced: tuple[int, int]) -> float:
    """Scanners reduce by a whole factor and round the size, so the ratio of the sizes would drift."""
    ratio = max(full) / max(reduced)
    for factor in (2 ** round(np.log2(ratio)), round(ratio)):
        if all(abs(whole / factor - part) < 1 for whole, part in zip(full, reduced, strict=True)):
            return float(factor)
    return ratio
