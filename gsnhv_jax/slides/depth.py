"""Bringing pixels of more than 8 bits to 8, by one rule for a whole image or slide."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from gsnhv_jax.errors import InputError

_LEVELS = 2**16
_USUAL_BITS = (8, 10, 12, 14, 16)  # Cameras put 10 to 14 bits in 16, and seldom say so.
_GLASS_QUANTILE = 0.99  # Hot pixels and glints lie above it.
_DIM = 0.75  # Of a bit depth's range. Even the gaps in dense tissue are brighter when it is well exposed.
_NEUTRAL = 0.9  # The darkest colour of glass over its brightest. That of stained tissue is less.
_GLASS = 245  # The 8-bit level of well-exposed glass.
_MOST_SAMPLES = 512  # Along each side of a part.


def eight_bit_converter(
    parts: Iterable[np.ndarray], dtype: np.dtype, name: str | Path, bits: int | None = None
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from a picture's values to uint8.

    Args:
        parts: (H, W, 3) pieces that together cover the picture, at any resolution. Unused for uint8.
        dtype: Theirs.
        name: What messages call the picture.
        bits: The bits in use, if the file states them.
    """
    if dtype == np.uint8:
        return np.ascontiguousarray
    low, high, whole = 0.0, 0.0, True
    (brightest, darkest), used = np.zeros((2, _LEVELS), np.int64), np.zeros(_LEVELS, bool)
    for part in parts:
        low, high = np.minimum(low, part.min()), np.maximum(high, part.max())
        sample = part[:: 1 + part.shape[0] // _MOST_SAMPLES, :: 1 + part.shape[1] // _MOST_SAMPLES]
        if whole := whole and 0 <= low <= high < _LEVELS and not (dtype.kind == "f" and (part % 1).any()):
            red, green, blue = levels = sample.astype(np.uint16).reshape(-1, 3).T
            brightest += np.bincount(np.maximum(np.maximum(red, green), blue), minlength=_LEVELS)
            darkest += np.bincount(np.minimum(np.minimum(red, green), blue), minlength=_LEVELS)
            used[levels] = True
    if dtype.kind == "f" and 0 <= low <= high <= 1:
        return lambda values: np.rint(values.clip(0, 1) * 255).astype(np.uint8, order="C")
    if not whole or dtype.kind == "b":
        raise InputError(
            f"{name}: {dtype} values from {low:g} to {high:g} leave it unclear what white is; "
            "convert them to uint8, 0 to 255"
        )
    step = _step(brightest, darkest, np.flatnonzero(used), bits)
    # Where the step is a fraction, a widened value may have been rounded down.
    table = np.minimum((np.arange(_LEVELS) + 1.5 * bool(step % 1)) // step, 255).astype(np.uint8)
    return lambda values: table.take(values.astype(np.intp) if dtype.kind == "f" else values, mode="clip")


def _step(brightest: np.ndarray, darkest: np.ndarray, used: np.ndarray, bits: int | None) -> float:
    """Levels for each 8-bit level, from histograms of pixels' extreme colours and the levels `used`."""
    if not (glass := _near_the_top(brightest)):
        return 256
    # Writers state 16 bits whatever the camera gave, and some shift the bits that they state to the top.
    if bits and 8 <= bits < 16 and glass < 2**bits:
        return 2 ** (bits - 8)
    if (spacing := _spacing(used[used <= glass])) and glass < 256 * spacing:
        return spacing  # Widened from 8 bits, however dim those were.
    bits = next(usual for usual in _USUAL_BITS if glass < 2**usual)
    # A dim picture of more bits can fill most of that range too. Only where it shows glass can one tell.
    is_dim = glass < _DIM * 2**bits or _near_the_top(darkest) >= _NEUTRAL * glass
    return min(2 ** (bits - 8), glass / _GLASS) if is_dim and bits > 8 else 2 ** (bits - 8)


def _near_the_top(histogram: np.ndarray) -> int:
    """The level of any glass, or 0 if nothing was scanned: files then hold the lowest or highest value."""
    scanned = np.cumsum(histogram[1:-1])
    return 1 + int(np.searchsorted(scanned, _GLASS_QUANTILE * scanned[-1])) if scanned[-1] else 0


def _spacing(used: np.ndarray) -> float | None:
    """The factor, whole or not, of which the rising levels `used` are multiples, if it is 2 or more."""
    if len(used) <= 16 or (usual := int(np.quantile(gaps := np.diff(used), 0.25))) < 2:
        return None
    if np.mean(used % usual == 0) > 0.8:
        return usual
    counts = np.arange(1, 256)  # What the highest level may have been.
    misses = np.abs(np.rint(used / (factors := used[-1] / counts[:, None])) * factors - used).mean(axis=1)
    fits = (misses < 0.6) & (np.abs(factors[:, 0] - gaps[gaps <= usual + 1].mean()) < 0.5)
    return float(factors[np.where(fits, misses, np.inf).argmin(), 0]) if usual > 4 and fits.any() else None
