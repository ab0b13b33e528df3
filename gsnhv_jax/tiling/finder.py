"""Telling tissue from glass and pen ink, on a thumbnail of a few µm per pixel."""

import math
from functools import reduce

import cv2
import numpy as np

from gsnhv_jax.slides.stains import optical_density

_GLASS_LEVEL = 245  # Colours are judged as if the glass had this grey.
_LARGEST_GAP_UM = 40.0  # Narrower gaps, such as capillaries and tears, count as tissue.
_FAINT_STAIN, _CLEAR_STAIN = 4, 10  # Grey levels by which green falls short of red and blue.
_LEAST_TEXTURE = 6  # Grey levels by which a pixel is darker than those on either side.
_BLACK = 30  # Fill, where nothing was scanned, and the rim of an eyepiece.
_FLAT = np.ones((5, 5), np.uint8)  # Glass and ink are even over so many pixels, and tissue is not.
_NARROWEST_STROKE_UM, _STROKE_RIM_UM = 24.0, 60.0
_WIDEST_LINE_UM, _SHORTEST_LINE_UM = 48.0, 200.0
_LEAST_GLASS = 4  # Pixels that are even all around.
_BAND_ROWS = 256  # Turned into floats at once.
_MOST_SAMPLES = 100_000


def find_glass(rgb: np.ndarray) -> np.ndarray | None:
    """The (3,) colour of the glass: even, and in each colour as bright as anything. None if there is none."""
    low, high = cv2.erode(rgb, _FLAT), cv2.dilate(rgb, _FLAT)
    spread = largest(high - low)
    # In a faded picture tissue is even too, so glass must be more so.
    even = (spread <= np.clip(spread.max() / 20, 1, 5)) & (largest(low) > _BLACK)
    # Scanners fill what they skipped with pure white, which then hides the glass that the tissue lies on.
    white = even & (smallest(low) == 255)
    beside_white = cv2.dilate(white.view(np.uint8), disc(5)) > 0
    glass = _brightest_even(rgb, even & ~beside_white, ~beside_white)
    if not white.any():
        return glass
    if glass is not None:
        like_glass = even & cv2.inRange(rgb, glass - 4, glass + 4).astype(bool)
        shore = ~even & (smallest(rgb) < glass.min() - 20)
        if (shore & (cv2.dilate(like_glass.view(np.uint8), disc(5)) > 0)).sum() > (
            shore & beside_white
        ).sum():
            return glass
    return np.full(3, 255.0)


def find_tissue(rgb: np.ndarray, mpp: float, glass: np.ndarray | None) -> np.ndarray:
    """(H, W) bool, given the colour of any `glass`. In doubt it says tissue.

    Both stains absorb green most, so even pale tissue is less green than it is red and blue, once the glass
    is made grey. The thresholds are fixed: one fitted to the slide, as Otsu's is, loses pale tissue that
    lies beside dark.
    """
    scanned = largest(rgb) > min(_BLACK, int(rgb.max()) // 8)
    as_stored = _greenlessness(rgb)
    if glass is not None:
        rgb = cv2.transform(rgb, np.diag(_GLASS_LEVEL / glass))
    red, green, blue = cv2.split(rgb)
    stain = _greenlessness(rgb)
    textured = cv2.morphologyEx(green, cv2.MORPH_BLACKHAT, disc(2)) > _LEAST_TEXTURE
    pigmented = (green < 180) & (cv2.absdiff(red, blue) > 20)  # Brown, or the blue of hematoxylin alone.
    tissue = (stain > _CLEAR_STAIN) | ((np.maximum(stain, as_stored) > _FAINT_STAIN) & textured) | pigmented
    if glass is None:  # So whatever has detail is tissue, however dim or tinted the light.
        tissue |= largest(cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, _FLAT)) > _LEAST_TEXTURE
    clean = scanned & ~_ink(rgb, mpp, has_glass=glass is not None)
    gap = disc(_LARGEST_GAP_UM / mpp / 2)
    closed = cv2.morphologyEx((tissue & clean).view(np.uint8), cv2.MORPH_CLOSE, gap) > 0
    return closed if glass is None else closed & ~_fine_lines(rgb, closed, mpp)


def disc(radius: float) -> np.ndarray:
    """A round kernel for OpenCV's morphology."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * math.ceil(radius) + 1,) * 2)


def _greenlessness(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(rgb)
    return cv2.subtract(cv2.addWeighted(red, 0.5, blue, 0.5, 0), green)


def _brightest_even(rgb: np.ndarray, even: np.ndarray, among: np.ndarray) -> np.ndarray | None:
    if not even.any():
        return None
    brightest = np.quantile(_sample(rgb, among), 0.995, axis=0)
    candidates = _sample(rgb, even)
    # Light falls off towards the corners of a photo, but in every colour alike.
    candidates = candidates[(candidates >= 0.96 * brightest).all(axis=1)]
    if len(candidates) < _LEAST_GLASS:
        return None
    glass = np.median(candidates, axis=0)
    return None if is_stained(glass) else glass


def is_stained(colour: np.ndarray) -> bool:
    """Whether (3,) RGB is too pink or too strong a colour for glass in any light."""
    red, green, blue = colour
    return green < 0.86 * (red + blue) / 2 or colour.min() < 0.5 * colour.max()


def _fine_lines(rgb: np.ndarray, tissue: np.ndarray, mpp: float) -> np.ndarray:
    """Long thin pieces of `tissue` that are blue, green or black. Strands of tissue absorb green most."""
    width = disc(_WIDEST_LINE_UM / mpp / 2)
    broad = cv2.dilate(cv2.morphologyEx(tissue.view(np.uint8), cv2.MORPH_OPEN, width), disc(1))
    thin = tissue & (broad == 0)
    # A faint line passes for tissue only here and there.
    count, pieces, stats, _ = cv2.connectedComponentsWithStats(cv2.dilate(thin.view(np.uint8), disc(1)))
    piece = np.asarray(pieces, np.int32)[thin]
    red, green, blue = (
        np.bincount(piece, _GLASS_LEVEL - level, count) for level in rgb[thin].T.astype(float)
    )
    is_inky = (red > 1.1 * green) | ((red > 0.95 * green) & (blue > 0.85 * green))
    length = np.hypot(stats[:, cv2.CC_STAT_WIDTH], stats[:, cv2.CC_STAT_HEIGHT]) * mpp
    thin[thin] = (is_inky & (length >= _SHORTEST_LINE_UM))[piece]
    return thin


def _ink(rgb: np.ndarray, mpp: float, has_glass: bool) -> np.ndarray:
    """Broad strokes of a pen, with their rims."""
    spread = largest(cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, _FLAT))
    bands = [slice(top, top + _BAND_ROWS) for top in range(0, len(rgb), _BAND_ROWS)]
    inky = np.concatenate([_inky(rgb[band], spread[band], has_glass) for band in bands]).view(np.uint8)
    strokes = cv2.morphologyEx(inky, cv2.MORPH_OPEN, disc(_NARROWEST_STROKE_UM / mpp / 2), borderValue=0)
    if not strokes.any():
        return strokes > 0
    # A stroke is even somewhere, as tissue in a green or blue stain is not.
    count, pieces, stats, _ = cv2.connectedComponentsWithStats(strokes)
    even = np.bincount(pieces[(spread <= 24) & (strokes > 0)], minlength=count)
    kept = (even > 0.1 * stats[:, cv2.CC_STAT_AREA])[np.asarray(pieces, np.int32)]
    reach = math.ceil(_STROKE_RIM_UM / mpp)
    rims = []
    for band in bands:
        around = slice(max(band.start - reach, 0), band.stop + reach)
        rims.append(_rim(rgb[around], kept[around], reach)[band.start - around.start :][:_BAND_ROWS])
    return cv2.dilate((kept | np.concatenate(rims)).view(np.uint8), disc(2)) > 0


def _inky(rgb: np.ndarray, spread: np.ndarray, has_glass: bool) -> np.ndarray:
    """Of no stain's colour or, beside glass that shows the light to be white, even and not eosin's pink."""
    red, green, blue = cv2.split(optical_density(rgb))
    inky = (np.minimum(red, blue) > 1.1 * green + 0.05) | ((red > 1.4 * green + 0.05) & (red > 0.7))
    if has_glass:
        is_pink = (green > 2.5 * red) & (green > 1.2 * blue)
        inky |= ((spread <= 12) & ~is_pink) | ((spread <= 40) & (red > 1.2 * green))
    return inky & (np.maximum(np.maximum(red, green), blue) > 0.4)


def _rim(rgb: np.ndarray, strokes: np.ndarray, reach: int) -> np.ndarray:
    """Within `reach` of the strokes and of their hue, though paler."""
    red, green, blue = cv2.split(optical_density(rgb))
    window = (2 * reach + 1,) * 2
    near = cv2.blur(strokes.astype(np.float32), window)
    rim = near > 1e-6
    for density in (red, blue):
        share = density / (red + green + blue + 1e-3)
        rim &= np.abs(share * near - cv2.blur(share * strokes, window)) < 0.1 * near
    return rim


def _sample(rgb: np.ndarray, where: np.ndarray) -> np.ndarray:
    """(N, 3) of those pixels, evenly spread."""
    step = 1 + np.count_nonzero(where) // _MOST_SAMPLES
    return rgb.reshape(-1, 3)[::step][where.ravel()[::step]]


def largest(rgb: np.ndarray) -> np.ndarray:
    """Of each pixel's three colours. NumPy's `max` over so short an axis is many times slower."""
    return reduce(np.maximum, np.unstack(rgb, axis=-1))


def smallest(rgb: np.ndarray) -> np.ndarray:
    """Of each pixel's three colours."""
    return reduce(np.minimum, np.unstack(rgb, axis=-1))
