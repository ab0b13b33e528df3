"""Rectangles of pixels."""

import math
from typing import NamedTuple


class Box(NamedTuple):
    """The pixels with `left <= x < right` and `top <= y < bottom`."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    @property
    def slices(self) -> tuple[slice, slice]:
        """Rows and columns, to index an array with."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def grown(self, margin: int) -> Box:
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def clipped(self, other: Box) -> Box:
        """The part that lies in `other`, which may be empty."""
        return Box(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )

    def within(self, other: Box) -> Box:
        """The same pixels, counted from the corner of `other`."""
        x, y = other.left, other.top
        return Box(self.left - x, self.top - y, self.right - x, self.bottom - y)

    def reduced(self, factor: float) -> Box:
        """The cells that it touches, of a grid whose cells are `factor` pixels a side."""
        left, top, right, bottom = (edge / factor for edge in self)
        return Box(math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom))
