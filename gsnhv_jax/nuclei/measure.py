"""One table row for each nucleus of a label image: position, class, measurements and outline."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gsnhv_jax.geometry.outlines import Outlines, RunLengths, find_runs
from gsnhv_jax.slides.stains import DENSITY_OF_LEVEL, UNMIXING

__all__ = ["measure_nuclei"]

MEASUREMENTS = (
    "area_um2",
    "perimeter_um",
    "major_axis_um",
    "minor_axis_um",
    "eccentricity",
    "solidity",
    "hematoxylin_mean",
    "hematoxylin_std",
)

# (3, 256): what each level of red, green and blue adds to a pixel's hematoxylin, in base-10 optical density.
_HEMATOXYLIN = np.outer(UNMIXING[:, 0], DENSITY_OF_LEVEL / np.log(10))


def nuclei_schema(class_names: Sequence[str]) -> pa.Schema:
    """The columns of `measure_nuclei`."""
    floats = [*(f"probability_{name}" for name in class_names), *MEASUREMENTS]
    return pa.schema(
        {"x": pa.float64(), "y": pa.float64(), "class": pa.string()}
        | dict.fromkeys(floats, pa.float32())
        | {"geometry": pa.binary()}
    )


def measure_nuclei(
    labels: np.ndarray,
    rgb: np.ndarray,
    probabilities: np.ndarray,
    *,
    class_names: Sequence[str],
    mpp: float,
    origin: tuple[float, float] = (0, 0),
    scale: tuple[float, float] = (1, 1),
) -> pa.Table:
    """Measure every nucleus at once.

    Args:
        labels: (H, W) ids, with each of 1..N present. A nucleus may have holes or be in pieces.
        rgb: (H, W, 3) uint8 tissue.
        probabilities: (N, C) for the C `class_names`. The likeliest gives the class.
        class_names: The classes.
        mpp: µm per pixel of `labels`.
        origin: The x, y of the top-left corner of `labels`, in level-0 pixels.
        scale: Level-0 pixels per pixel of `labels`, along x and y.

    Returns:
        A table of `nuclei_schema`, in id order. `x`, `y` (the centroid) and `geometry` (WKB) are in level-0
        pixels. The axes are those of the ellipse with the same second moments, solidity is the outline's
        share of its convex hull, and hematoxylin is an optical density.

    Example:
        >>> labels, rgb = np.ones((4, 8), np.int32), np.zeros((4, 8, 3), np.uint8)
        >>> table = measure_nuclei(labels, rgb, np.ones((1, 1)), class_names=["any"], mpp=0.5)
        >>> table.select(["x", "y", "area_um2"]).to_pylist()
        [{'x': 4.0, 'y': 2.0, 'area_um2': 8.0}]
    """
    if rgb.shape != (*labels.shape, 3) or rgb.dtype != np.uint8:
        raise ValueError(f"labels of {labels.shape} need uint8 RGB to match, not {rgb.dtype} {rgb.shape}")
    return measure_runs(
        find_runs(labels), rgb, probabilities, class_names=class_names, mpp=mpp, origin=origin, scale=scale
    )


def measure_runs(
    runs: RunLengths,
    rgb: np.ndarray,
    probabilities: np.ndarray,
    *,
    class_names: Sequence[str],
    mpp: float,
    origin: tuple[float, float],
    scale: tuple[float, float],
) -> pa.Table:
    """`measure_nuclei`, from the runs of the labels."""
    pixels = np.bincount(runs.nucleus, runs.right - runs.left)
    if probabilities.shape != (len(pixels), len(class_names)) or not pixels.all():
        raise ValueError(
            f"probabilities of {probabilities.shape} don't fit {len(class_names)} classes and "
            f"{np.count_nonzero(pixels)} nuclei with ids up to {len(pixels)}"
        )
    if not len(pixels):
        return nuclei_schema(class_names).empty_table()

    outlines = Outlines(runs)
    x, y, major, minor = _ellipses(runs, pixels)
    measurements = [
        pixels * mpp**2,
        outlines.perimeters() * mpp,
        4 * np.sqrt(major) * mpp,
        4 * np.sqrt(minor) * mpp,
        np.sqrt(1 - np.divide(minor, major, out=np.ones_like(major), where=major > 0)),
        pixels / outlines.convex_areas(),
        *_hematoxylin(runs, pixels, rgb),
    ]
    columns = [
        origin[0] + scale[0] * x,
        origin[1] + scale[1] * y,
        pa.array(class_names, pa.string()).take(probabilities.argmax(axis=1)),
        *(values.astype(np.float32) for values in (*probabilities.T, *measurements)),
        outlines.polygons(origin, scale),
    ]
    return pa.Table.from_arrays(columns, schema=nuclei_schema(class_names))


def _ellipses(runs: RunLengths, pixels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Centroid x and y, and the variance of the pixel centres along the major and the minor axis."""
    length = runs.right - runs.left

    def mean(per_run: np.ndarray) -> np.ndarray:
        return np.bincount(runs.nucleus, length * per_run) / pixels

    run_x, run_y = (runs.left + runs.right) / 2, runs.row + 0.5
    x, y = mean(run_x), mean(run_y)
    dx, dy = run_x - x[runs.nucleus], run_y - y[runs.nucleus]
    # n pixels in a row have a variance of (n² - 1) / 12 about their middle.
    xx, yy, xy = mean(dx**2 + (length**2 - 1) / 12), mean(dy**2), mean(dx * dy)
    middle, spread = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    return x, y, middle + spread, np.maximum(middle - spread, 0)


def _hematoxylin(runs: RunLengths, pixels: np.ndarray, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation over each nucleus, touching only the nuclei's own pixels."""
    length = runs.right - runs.left
    ends = np.cumsum(length)
    first_bytes = np.repeat(3 * (runs.row * rgb.shape[1] + runs.right - ends), length)
    first_bytes += np.arange(0, 3 * ends[-1], 3)
    flat = rgb.ravel()
    stain = _HEMATOXYLIN[0].take(flat.take(first_bytes))
    for channel in (1, 2):
        stain += _HEMATOXYLIN[channel].take(flat[channel:].take(first_bytes))
    starts = (np.cumsum(pixels) - pixels).astype(np.int64)
    mean = np.add.reduceat(stain, starts) / pixels
    mean_square = np.add.reduceat(np.square(stain, out=stain), starts) / pixels
    return mean, np.sqrt(np.maximum(mean_square - mean**2, 0))
