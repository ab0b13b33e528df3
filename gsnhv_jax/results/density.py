"""Where a slide's nuclei lie and how large they are, on grids of a fixed size."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.tables import class_indices
from gsnhv_jax.results.nuclei import Nuclei

LARGEST_AREA_UM2 = 2000
_MOST_CELLS = 2**26
_LEAST_TISSUE = 0.05  # Of a neighbourhood. With less, a few nuclei would read as a crowd.


class DensityGrid:
    """One pass over `nuclei`, onto a grid over the whole slide.

    Attributes:
        counts: (C, rows, columns) nuclei of each class.
        doubt: (rows, columns) sums of one minus each nucleus's highest probability.
        analysed: (rows, columns) how much of each cell is analysed tissue, from 0 to 1.
        cell_um: A cell's width and height.
        areas: (C, LARGEST_AREA_UM2 + 1) nuclei of each class by whole µm²; the last bin has all larger ones.
        smoothing_um: The standard deviation of the Gaussian behind `density`.
    """

    def __init__(
        self, nuclei: Nuclei, cell_um: float | None = None, smoothing_um: float | None = None
    ) -> None:
        self.slide, self.class_names = nuclei.slide, nuclei.class_names
        size_um = np.array(self.slide.size) * self.slide.mpp_xy
        self.smoothing_um = (
            float(np.clip(size_um.max() / 50, 15, 100)) if smoothing_um is None else smoothing_um
        )
        cell_um = cell_um or max(self.smoothing_um / 3, size_um.max() / 500)
        shape = tuple(np.ceil(size_um[::-1] / cell_um).astype(int))
        self.cell_um = size_um / shape[::-1]
        self.analysed = self.slide.analysed_share(shape, tissue_only=True)

        self.counts = np.zeros((len(self.class_names), *shape))
        self.areas = np.zeros((len(self.class_names), LARGEST_AREA_UM2 + 1), np.int64)
        self.doubt = np.zeros(shape)
        probabilities = [f"probability_{name}" for name in self.class_names]
        for rows in nuclei.tables(["x", "y", "class", "area_um2", *probabilities]):
            types = class_indices(rows, self.class_names)
            cells = self.slide.cells(rows["x"].to_numpy(), rows["y"].to_numpy(), shape)
            area = np.minimum(rows["area_um2"].to_numpy(), LARGEST_AREA_UM2).astype(int)
            np.add.at(self.counts, (types, *cells), 1)
            np.add.at(self.areas, (types, area), 1)
            np.add.at(
                self.doubt, cells, 1.0 - np.max([rows[key].to_numpy() for key in probabilities], axis=0)
            )

    def density(self, counts: np.ndarray) -> np.ndarray:
        """A (rows, columns) grid of counts as smooth nuclei per mm² of tissue, so edges don't read low."""
        share = np.maximum(self._smoothed(self.analysed), _LEAST_TISSUE)
        return self._smoothed(counts) / share / np.float32(self.cell_um.prod() / 1e6)

    def _smoothed(self, grid: np.ndarray) -> np.ndarray:
        sigma_x, sigma_y = self.smoothing_um / self.cell_um
        values = grid.astype(np.float32)
        return cv2.GaussianBlur(values, (0, 0), sigma_x, sigmaY=sigma_y) if self.smoothing_um else values


class DensityMap(NamedTuple):
    """A grid that covers the slide exactly.

    Attributes:
        values: (C, rows, columns) float32 nuclei per mm² of tissue. NaN where no tissue was analysed.
        class_names: The C classes.
        cell_um: A cell's width and height.
    """

    values: np.ndarray
    class_names: tuple[str, ...]
    cell_um: tuple[float, float]

    def save(self, path: str | Path) -> None:
        """Write an OME-TIFF with a channel for each class, and the scale also in its resolution tags."""
        import tifffile

        across, down = self.cell_um
        scale = {"PhysicalSizeX": across, "PhysicalSizeY": down}
        with atomic_path(Path(path)) as partial:
            tifffile.imwrite(
                partial,
                self.values,
                ome=True,
                photometric="minisblack",
                compression="zlib",
                resolution=(1e4 / across, 1e4 / down),
                resolutionunit="centimeter",
                metadata={"axes": "CYX", "Channel": {"Name": list(self.class_names)}, **scale},
            )


def density_map(nuclei: Nuclei, cell_um: float, smoothing_um: float) -> DensityMap:
    """Cells of at most `cell_um` a side, smoothed by a Gaussian with that standard deviation, if not 0."""
    size_um = np.multiply(nuclei.slide.size, nuclei.slide.mpp_xy)
    finest = np.sqrt(size_um.prod() * len(nuclei.class_names) / _MOST_CELLS)
    if not (finest <= cell_um < np.inf and 0 <= smoothing_um <= 100 * cell_um):
        raise InputError(
            f"{nuclei.slide.name}: give a `cell_um=` of {finest:.2g} or more, "
            "and a `smoothing_um=` from 0 to 100 times that"
        )
    grid = DensityGrid(nuclei, cell_um, smoothing_um)
    values = np.stack([grid.density(counts) for counts in grid.counts])
    values[:, grid.analysed == 0] = np.nan
    return DensityMap(values, grid.class_names, tuple(grid.cell_um.tolist()))
