"""Candidates: the peaks of the ROI network's map or, without that network, of hematoxylin."""

from typing import NamedTuple

import cv2
import numpy as np

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.mitosis.preprocess import PreprocessConfig, Preprocessor, fit_preprocessor, stained
from gsnhv_jax.models.roi_fcn import RoiFCN
from gsnhv_jax.models.runner import Runner
from gsnhv_jax.slides.scaled import ScaledSlide
from gsnhv_jax.slides.stains import UNMIXING, optical_density
from gsnhv_jax.tiling.grid import Grid, Tile, pad_with_glass

STRIDE = 4  # Pixels a side of one cell of a score map.
_HALO = 64
_WINDOWS = (256, 512, 896)  # Tiles with their halo. The largest holds a high-power field of MITOS.
_PEAK_RADIUS = 6  # Cells, about 11 µm: the two halves of a telophase give one candidate.
_LEAST_STAINED = 0.2  # Share of the 30 µm around a candidate. A speck on glass has less.
_FITTED_TILES = 12


class Candidates(NamedTuple):
    """(N, 2) x, y in the model's pixels, and (N,) scores."""

    xy: np.ndarray
    scores: np.ndarray


class RoiNetwork(NamedTuple):
    module: RoiFCN
    variables: dict


def tile_grid(bounds: Box, network: RoiNetwork | None, tile: int | None = None) -> Grid:
    """The tiles in which candidates are sought."""
    multiple = 2 ** len(network.module.widths) if network else 16
    return Grid(bounds, tile=tile, halo=_HALO, multiple=multiple, windows=_WINDOWS)


def fit_to_slide(view: ScaledSlide, tiles: list[Tile], config: PreprocessConfig) -> Preprocessor:
    """Fit the preprocessing once, to tiles from all over a frame or slide."""
    chosen = tiles[:: -(-len(tiles) // _FITTED_TILES) or 1] if config.enabled else []
    return fit_preprocessor([view.read(tile.core) for tile in chosen], config)


def find_candidates(
    rgb: np.ndarray,
    tile: Tile,
    preprocessor: Preprocessor,
    network: RoiNetwork | None,
    threshold: float = -np.inf,
    runner: Runner | None = None,
) -> Candidates:
    """The peaks above `threshold` in the core of `tile`, from `rgb`, its recoloured window."""
    padded = pad_with_glass(rgb, tile.shape)
    if network:
        pixels = preprocessor.standardise(padded)[None]
        scores = (runner or Runner())(network.module, network.variables, pixels, size=1)[0]
    else:
        scores = blob_scores(padded)
    rows, columns = find_peaks(scores[: -(-rgb.shape[0] // STRIDE), : -(-rgb.shape[1] // STRIDE)], threshold)
    xy = np.minimum(
        np.stack([columns, rows], axis=1) * STRIDE + STRIDE // 2, np.subtract(rgb.shape[1::-1], 1)
    )

    coarse = stained(np.ascontiguousarray(rgb[::STRIDE, ::STRIDE]))
    in_tissue = cv2.blur(coarse.astype(np.float32), (17, 17))[rows, columns] >= _LEAST_STAINED
    xy = xy + tile.window[:2]
    kept = in_tissue & ((xy >= tile.core[:2]) & (xy < tile.core[2:])).all(axis=1)
    return Candidates(xy[kept], scores[rows, columns][kept])


def find_peaks(scores: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of the cells above `threshold` that beat all near them. Ties go to the first."""
    y, x = np.ogrid[-_PEAK_RADIUS : _PEAK_RADIUS + 1, -_PEAK_RADIUS : _PEAK_RADIUS + 1]
    disc = np.hypot(y, x) <= _PEAK_RADIUS
    earlier = disc & ((y < 0) | ((y == 0) & (x < 0)))
    highest = (scores >= cv2.dilate(scores, disc.view(np.uint8))) & (
        scores > cv2.dilate(scores, earlier.view(np.uint8))
    )
    rows, columns = np.nonzero(highest & (scores > threshold))
    return rows, columns


def hematoxylin(rgb: np.ndarray) -> np.ndarray:
    """(..., W, 3) uint8 → (..., W) float32 amounts."""
    density = optical_density(rgb.reshape(-1, *rgb.shape[-2:]))
    return cv2.transform(density, UNMIXING[None, :, 0]).reshape(rgb.shape[:-1])


def blob_scores(rgb: np.ndarray) -> np.ndarray:
    """How much denser in hematoxylin each cell is than its surround, at the size of a mitotic figure."""
    coarse = cv2.resize(hematoxylin(rgb), None, fx=1 / STRIDE, fy=1 / STRIDE, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(coarse, (0, 0), 1.0) - cv2.GaussianBlur(coarse, (0, 0), 3.0)


def cut_crops(rgb: np.ndarray, xy: np.ndarray, side: int) -> np.ndarray:
    """(N, side, side, 3) crops of `rgb` around (N, 2) whole pixel corners, with glass beyond its edges."""
    half = side // 2
    padded = cv2.copyMakeBorder(rgb, half, half, half, half, cv2.BORDER_CONSTANT, value=(255, 255, 255))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side, 3))
    return windows[xy[:, 1], xy[:, 0], 0]
