"""Where a slide's nuclei lie and how large they are, in fixed memory, and fields to judge them by."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import pyarrow as pa

from gsnhv_jax.formats.overlay import grey_outside
from gsnhv_jax.formats.tables import class_indices, rebatch
from gsnhv_jax.geometry.wkb import outer_rings
from gsnhv_jax.results.analysed import AnalysedSlide

FIELD_COUNT = 8
FIELD_UM = 100
_FIELD_PIXELS = (200, 640)  # the least and the most, whatever the scale
LARGEST_AREA_UM2 = 2000
_NUCLEUS_RADIUS_UM = 3.5
_BATCH_ROWS = 8192

Rectangle = tuple[int, int, int, int]  # x, y, width, height in level-0 pixels


@dataclass(frozen=True)
class Field:
    """A box of the slide at full resolution, with its nuclei's (P, 2) outlines in its own pixels."""

    title: str
    box: Rectangle
    rgb: np.ndarray
    outlines: list[np.ndarray]
    types: np.ndarray


class Survey:
    """One pass over the nuclei of `analysis`.

    Attributes:
        counts: (C, rows, columns) nuclei of each class, on a grid over the whole input.
        areas: (C, LARGEST_AREA_UM2 + 1) nuclei of each class by whole µm²; the last bin has all larger ones.
        smoothing_um: The standard deviation of the Gaussian behind `density`.
    """

    def __init__(
        self, analysis: AnalysedSlide, tables: Iterable[pa.Table], class_names: Sequence[str]
    ) -> None:
        self.analysis, self.class_names = analysis, class_names
        size_um = np.array(analysis.size) * analysis.mpp
        self.smoothing_um = float(np.clip(size_um.max() / 50, 15, 100))
        cell_um = max(self.smoothing_um / 3, size_um.max() / 500)
        shape = tuple(np.ceil(size_um[::-1] / cell_um).astype(int))
        self._cell_um = size_um / shape[::-1]
        self._analysed = analysis.analysed_share(shape)

        self.counts = np.zeros((len(class_names), *shape))
        self.areas = np.zeros((len(class_names), LARGEST_AREA_UM2 + 1), np.int64)
        self._doubt = np.zeros(shape)
        # A class + 1 at each centroid.
        self._dots: np.ndarray = np.zeros(analysis.thumbnail.shape[:2], np.uint16)
        for rows in rebatch((table.drop_columns("geometry") for table in tables), _BATCH_ROWS):
            types, cells = class_indices(rows, class_names), self._cells(rows, shape)
            confidence = np.max([rows[f"probability_{name}"].to_numpy() for name in class_names], axis=0)
            area = np.minimum(rows["area_um2"].to_numpy(), LARGEST_AREA_UM2).astype(int)
            np.add.at(self.counts, (types, *cells), 1)
            np.add.at(self.areas, (types, area), 1)
            np.add.at(self._doubt, cells, 1.0 - confidence)
            self._dots[self._cells(rows, self._dots.shape)] = types + 1

    def density(self, counts: np.ndarray) -> np.ndarray:
        """A (rows, columns) grid of counts as smooth nuclei per mm² analysed, so edges don't read low."""
        sigma_x, sigma_y = self.smoothing_um / self._cell_um
        nuclei, share = (
            cv2.GaussianBlur(grid.astype(np.float32), (0, 0), sigma_x, sigmaY=sigma_y)
            for grid in (counts, self._analysed)
        )
        return nuclei / np.maximum(share, 0.05) / (self._cell_um.prod() / 1e6)

    def dotted_thumbnail(self, colours: np.ndarray) -> np.ndarray:
        """The thumbnail in grey, with a dot in its class's colour, out of (C, 3), for each nucleus."""
        thumbnail_mpp = self.analysis.mpp * self.analysis.size[0] / self.analysis.thumbnail.shape[1]
        side = 2 * int(_NUCLEUS_RADIUS_UM / thumbnail_mpp) + 1
        dots = cv2.dilate(self._dots, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))).ravel()
        grey = cv2.cvtColor(self.analysis.thumbnail, cv2.COLOR_RGB2GRAY)
        rgb = cv2.cvtColor(grey // 2 + 127, cv2.COLOR_GRAY2RGB)
        drawn = np.flatnonzero(dots)
        rgb.reshape(-1, 3)[drawn] = colours[dots[drawn].astype(int) - 1]
        return rgb

    def choose_fields(self) -> list[tuple[str, Rectangle]]:
        """Up to `FIELD_COUNT` titled boxes that don't overlap: telling ones, then some by chance."""
        size = np.array(self.analysis.size)
        side = np.clip(min(FIELD_UM / self.analysis.mpp, size.max() / 4), *_FIELD_PIXELS)
        sides = np.minimum(int(side), size)
        window = tuple(np.rint(sides * self.analysis.mpp / self._cell_um).astype(int) | 1)

        def per_field(grid: np.ndarray) -> np.ndarray:
            return cv2.boxFilter(grid, -1, window, normalize=False, borderType=cv2.BORDER_CONSTANT)

        wishes = [("Picked for density", per_field(self.counts[0]))]
        if len(self.class_names) > 1:
            commonest = np.argsort(-self.counts.sum(axis=(1, 2)), kind="stable")[:4]
            wishes = [
                (f"Picked for {self.class_names[c]}", per_field(self.counts[c])) for c in sorted(commonest)
            ]
            # The extra count keeps a field with a single doubtful nucleus from winning.
            doubt = per_field(self._doubt) / (per_field(self.counts.sum(axis=0)) + 5)
            wishes.append(("Picked for uncertain classes", doubt))
        # Chance fields come from all that was analysed, so they also show nuclei that were missed.
        chance = np.random.default_rng(0).uniform(0.5, 1, self._analysed.shape)
        chance *= self._analysed * per_field(self._analysed)
        wishes += [("Picked at random", chance)] * (FIELD_COUNT - len(wishes))

        lefts, tops = (
            np.clip((np.arange(cells) + 0.5) * whole / cells - side / 2, 0, whole - side).astype(int)
            for cells, whole, side in zip(self._analysed.shape[::-1], size, sides, strict=True)
        )
        free = np.ones(self._analysed.shape, bool)
        chosen = []
        for title, score in wishes:
            row, column = np.unravel_index(np.argmax(score * free), free.shape)
            if free[row, column] and score[row, column] > 1e-6:
                chosen.append((title, (int(lefts[column]), int(tops[row]), int(sides[0]), int(sides[1]))))
                free &= (abs(tops - tops[row])[:, None] >= sides[1]) | (
                    abs(lefts - lefts[column]) >= sides[0]
                )
        return chosen

    def read_fields(self, boxes: Sequence[tuple[str, Rectangle]], tables: Iterable[pa.Table]) -> list[Field]:
        """The pixels and nuclei of each box, from a second pass over the same `tables`."""
        reach = 50 / self.analysis.mpp  # A nucleus may lean into a box from a centroid outside it.
        outlines: list[list[np.ndarray]] = [[] for _ in boxes]
        types: list[list[int]] = [[] for _ in boxes]
        for rows in rebatch((table.select(["x", "y", "class", "geometry"]) for table in tables), _BATCH_ROWS):
            x, y = rows["x"].to_numpy(), rows["y"].to_numpy()
            for index, (_, (left, top, width, height)) in enumerate(boxes):
                distance = np.maximum(
                    abs(x - left - width / 2) - width / 2, abs(y - top - height / 2) - height / 2
                )
                near = rows.take(np.flatnonzero(distance < reach))
                rings = outer_rings(near["geometry"])
                for ring, kind in zip(rings.split(), class_indices(near, self.class_names), strict=True):
                    outlines[index].append(ring - (left, top))
                    types[index].append(kind)
        return [
            Field(title, box, self._read(box), outlines[index], np.array(types[index], int))
            for index, (title, box) in enumerate(boxes)
        ]

    def _read(self, box: Rectangle) -> np.ndarray:
        """The box's pixels, grey where they were not analysed so that nuclei there don't look missed."""
        rgb, mask = self.analysis.read(*box), self.analysis.mask
        if mask is None:
            return rgb
        left, top, width, height = box
        rows = np.arange(top, top + height) * mask.shape[0] // self.analysis.size[1]
        columns = np.arange(left, left + width) * mask.shape[1] // self.analysis.size[0]
        return grey_outside(rgb, mask[rows][:, columns])

    def _cells(self, rows: pa.RecordBatch, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        """The row and column of each centroid on a grid of `shape` over the whole input."""
        return tuple(
            np.clip(rows[axis].to_numpy() * cells / whole, 0, cells - 1).astype(int)
            for axis, cells, whole in zip("yx", shape, self.analysis.size[::-1], strict=True)
        )
