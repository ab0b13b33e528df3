"""Shape features of the dense object in each of a batch of crops."""

import numpy as np
from scipy import ndimage

OUTLINE_POINTS = 32
_MOMENT_ORDERS = ((2, 0), (1, 1), (0, 2), (3, 0), (2, 1), (1, 2), (0, 3))
_CONTEXT_RINGS = (0.4, 0.8, 1.3)  # in units of the mean distance between points
_CONTEXT_SECTORS = 8
_WITHIN_CROP = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


def dense_objects(density: np.ndarray) -> np.ndarray:
    """(N, S, S) hematoxylin → (N, S, S) bool: the object around the densest spot near each crop's centre.

    It reaches out to where the density has fallen halfway to the crop's median, and is never empty.
    """
    smooth = ndimage.gaussian_filter(density.astype(np.float32), (0, 1, 1))
    count, side = density.shape[:2]
    offsets = np.arange(side) - (side - 1) / 2
    central = np.hypot(offsets[:, None], offsets) <= side / 6
    seeds = np.where(central, smooth, -np.inf).reshape(count, -1).argmax(axis=1)
    at_seed = (np.arange(count), seeds // side, seeds % side)
    level = np.minimum((smooth[at_seed] + np.median(smooth, axis=(1, 2))) / 2, smooth[at_seed])
    pieces = ndimage.label(smooth >= level[:, None, None], _WITHIN_CROP)[0]
    return pieces == pieces[at_seed][:, None, None]


def centroids(objects: np.ndarray) -> np.ndarray:
    """(N, H, W) bool → (N, 2) row, column."""
    rows, columns = objects.sum(axis=2), objects.sum(axis=1)
    sums = np.stack([rows @ np.arange(rows.shape[1]), columns @ np.arange(columns.shape[1])], axis=1)
    return sums / rows.sum(axis=1, keepdims=True)


def normalised_moments(objects: np.ndarray) -> np.ndarray:
    """(N, H, W) bool → (N, 7) central moments of order 2 and 3, unchanged by translation and scale."""
    centres = centroids(objects)
    powers = np.arange(4)[:, None]
    rows = (np.arange(objects.shape[1]) - centres[:, 0, None, None]) ** powers
    columns = (np.arange(objects.shape[2]) - centres[:, 1, None, None]) ** powers
    moments = rows @ objects @ columns.transpose(0, 2, 1)
    return np.stack(
        [moments[:, p, q] / moments[:, 0, 0] ** (1 + (p + q) / 2) for p, q in _MOMENT_ORDERS], axis=1
    )


def trace_outlines(objects: np.ndarray) -> np.ndarray:
    """(N, H, W) bool → (N, OUTLINE_POINTS) complex x + iy, relative to each object's centroid.

    The points are where evenly spaced rays last leave the object, which traces a whole batch at once.
    """
    directions = np.exp(2j * np.pi * np.arange(OUTLINE_POINTS) / OUTLINE_POINTS)
    steps = np.arange(0.25, max(objects.shape[1:]), 0.5)
    rays = directions[:, None] * steps
    centres = centroids(objects)[:, :, None, None]
    padded = np.pad(objects, ((0, 0), (1, 1), (1, 1)))
    rows = np.rint(centres[:, 0] + rays.imag + 1).astype(np.int32).clip(0, padded.shape[1] - 1)
    columns = np.rint(centres[:, 1] + rays.real + 1).astype(np.int32).clip(0, padded.shape[2] - 1)
    inside = padded[np.arange(len(objects))[:, None, None], rows, columns]
    return ((inside * steps).max(axis=2) + 0.25) * directions


def shape_context(outlines: np.ndarray) -> np.ndarray:
    """(N, P) complex → (N, 32): the log-polar histogram of Belongie et al. (2002), averaged over the points.

    Distances are relative to their mean, and bearings to the direction away from the centre, so it is
    unchanged by translation, scale and rotation.
    """
    count, points = outlines.shape
    outlines = outlines - outlines.mean(axis=1, keepdims=True)
    source, target = np.nonzero(~np.eye(points, dtype=bool))
    chords = outlines[:, target] - outlines[:, source]
    rings = np.digitize(np.abs(chords) / np.abs(chords).mean(axis=1, keepdims=True), _CONTEXT_RINGS)
    turns = np.angle(chords * outlines[:, source].conj()) / (2 * np.pi)
    sectors = np.rint(turns * _CONTEXT_SECTORS).astype(int) % _CONTEXT_SECTORS
    bins = (len(_CONTEXT_RINGS) + 1) * _CONTEXT_SECTORS
    cells = np.arange(count)[:, None] * bins + rings * _CONTEXT_SECTORS + sectors
    return np.bincount(cells.ravel(), minlength=count * bins).reshape(count, bins) / len(source)


def fourier_descriptors(outlines: np.ndarray, harmonics: int = 8) -> np.ndarray:
    """(N, P) complex → (N, 2·harmonics - 1), unchanged by translation, scale, rotation and starting point."""
    magnitudes = np.abs(np.fft.fft(outlines))
    return magnitudes[:, np.r_[2 : harmonics + 1, -harmonics:0]] / magnitudes[:, 1:2]


def shape_features(objects: np.ndarray) -> np.ndarray:
    """(N, H, W) bool → (N, 55): log area, moments, shape context and Fourier descriptors."""
    outlines = trace_outlines(objects)
    size = np.log(objects.sum(axis=(1, 2)))[:, None]
    return np.hstack(
        [size, normalised_moments(objects), shape_context(outlines), fourier_descriptors(outlines)]
    )
