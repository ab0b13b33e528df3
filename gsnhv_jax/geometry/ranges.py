"""Runs of pixels, spelt out without a loop."""

import numpy as np


def joined_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`range(start, start + length)` of each pair, joined."""
    offsets = (starts + lengths - np.cumsum(lengths)).repeat(lengths)
    return offsets + np.arange(len(offsets))
