"""Where a slide's nuclei lie and how large they are, on grids of a fixed size."""

import cv2
import numpy as np

from gsnhv_jax.formats.tables import class_indices
from gsnhv_jax.results.nuclei import Nuclei

LARGEST_AREA_UM2 = 2000


class DensityGrid:
    """One pass over `nuclei`, onto a grid over the whole slide.

    Attributes:
        counts: (C, rows, columns) nuclei of each class.
        doubt: (rows, columns) sums of one minus each nucleus's highest probability.
        analysed: (rows, columns) how much of each cell was analysed, from 0 to 1.
        cell_um: A cell's width and height.
        areas: (C, LARGEST_AREA_UM2 + 1) nuclei of each class by whole µm²; the last bin has all larger ones.
        smoothing_um: The standard deviation of the Gaussian behind `density`.
    """

    def __init__(self, nuclei: Nuclei) -> None:
        self.slide, self.class_names = nuclei.slide, nuclei.class_names
        size_um = np.array(self.slide.size) * self.slide.mpp_xy
        self.smoothing_um = float(np.clip(size_um.max() / 50, 15, 100))
        cell_um = max(self.smoothing_um / 3, size_um.max() / 500)
        shape = tuple(np.ceil(size_um[::-1] / cell_um).astype(int))
        self.cell_um = size_um / shape[::-1]
        self.analysed = self.slide.analysed_share(shape)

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
        """A (rows, columns) grid of counts as smooth nuclei per mm² analysed, so edges don't read low."""
        sigma_x, sigma_y = self.smoothing_um / self.cell_um
        nuclei, share = (
            cv2.GaussianBlur(grid.astype(np.float32), (0, 0), sigma_x, sigmaY=sigma_y)
            for grid in (counts, self.analysed)
        )
        return nuclei / np.maximum(share, 0.05) / (self.cell_um.prod() / 1e6)
