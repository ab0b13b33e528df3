"""The embeddings of a stored result's nuclei: from its folder, or from the pixels under its outlines."""

import threading
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import shapely

from gsnhv_jax.errors import InputError
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.geometry.painting import runs_inside
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.pieces import WindowNuclei
from gsnhv_jax.nuclei.taught import embeddings_of
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.slides.scaled import ScaledSlide
from gsnhv_jax.threads import ordered_map
from gsnhv_jax.tiling.grid import Grid, pad_with_glass

# One small shape, in the model's pixels: it is compiled once, a lone click waits for little, and so is
# the scratch memory small. Two threads let one read pixels while the other runs the network.
_SQUARE, _THREADS = 256, 2
_MOST_SQUARES = 2048  # That are remembered: 8 mm², or 50 MB for 100,000 nuclei.
_MOST_AHEAD = _MOST_SQUARES // 4
_SQUARES_A_STEP = 16
_MAPPED_AT_ONCE = 1024


def made_by(nuclei: Nuclei) -> str:
    """The fingerprint of the first model that has a result's outlines and embeddings."""
    model = nuclei.slide.provenance["model"]
    return model.get("embeddings_of", model["fingerprint"])


class Embeddings:
    """What `network` makes of `nuclei`. Unless that is stored, it reads the slide a square at a time.

    Any thread may ask, and none waits for another's squares.

    Attributes:
        stored: (N, F), if the folder has those of this network.
    """

    def __init__(self, nuclei: Nuclei, network: NucleiNetwork) -> None:
        self._nuclei, self._network, self._lock = nuclei, network, threading.Lock()
        self._known: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # Each square's rows and embeddings.
        try:
            stored = nuclei.embeddings if made_by(nuclei) == embeddings_of(network) else None
        except InputError:
            stored = None
        # Those of release 0.1.0 lack the surroundings, and can't be mixed with others.
        self.stored = stored if stored is not None and stored.shape[1] == network.feature_count else None

    def of(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), F) float32."""
        found = self.at_hand(rows)
        if self.stored is None and len(missing := np.flatnonzero(np.isnan(found[:, 0]))):
            squares, members = zip(*self._by_square(rows[missing]), strict=True)
            for some, (held, values) in zip(members, ordered_map(self._read, squares, _THREADS), strict=True):
                wanted = missing[some]
                found[wanted] = values[held.searchsorted(rows[wanted])]
        return found

    def at_hand(self, rows: np.ndarray) -> np.ndarray:
        """`of` without running the network, so NaN for those that it has yet to see."""
        if isinstance(self.stored, np.memmap):
            # Mapped afresh, or all that was ever read would stay in memory.
            parts = np.array_split(rows, len(rows) // _MAPPED_AT_ONCE + 1)
            return np.concatenate([np.load(str(self.stored.filename), mmap_mode="r")[part] for part in parts])
        if self.stored is not None:
            return self.stored[rows]
        found = np.full((len(rows), self._network.feature_count or 0), np.nan, np.float32)
        for square, some in self._by_square(rows) if self._known else ():
            if known := self._known.get(square):
                found[some] = known[1][known[0].searchsorted(rows[some])]
        return found

    def read_ahead(self, rows: np.ndarray) -> tuple[int, int]:
        """Take a short step towards having `rows` at hand, the first ones first, up to about 2 mm² of them.

        Returns how many squares it read, and how many are left.
        """
        if self.stored is not None:
            return 0, 0
        squares = self._squares(rows)
        wanted = squares[np.sort(np.unique(squares, return_index=True)[1])[:_MOST_AHEAD]]
        unread = [square for square in wanted.tolist() if square not in self._known]
        read = sum(1 for _ in ordered_map(self._read, unread[:_SQUARES_A_STEP], _THREADS))
        return read, len(unread) - read

    def _squares(self, rows: np.ndarray) -> np.ndarray:
        """The number of the square in which each is centred."""
        x, y = (self._nuclei.centroids[rows] // self._side).astype(np.int64).T
        return y << 32 | x

    def _by_square(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each square that holds any of `rows`, and where those are among them."""
        order = np.argsort(squares := self._squares(rows))
        numbers, starts = np.unique(squares[order], return_index=True)
        return zip(numbers.tolist(), np.split(order, starts)[1:], strict=True)

    def _read(self, square: int) -> tuple[np.ndarray, np.ndarray]:
        """The rising rows that are centred in a square, and their embeddings, which are remembered."""
        (y, x), view, grid = divmod(square, 1 << 32), self._view, self._grid
        around = Box(*(np.array([x, y, x + 1, y + 1]) * np.tile(self._side, 2))).grown(1)
        rows = self._nuclei.within(around)
        rows = rows[self._squares(rows) == square]
        tile = grid.centred((x + 0.5) * grid.tile, (y + 0.5) * grid.tile, grid.tile + 2 * grid.halo)
        outlines = shapely.transform(self._nuclei.shapes(rows), lambda xy: xy / view.scale_xy)
        runs = runs_inside(pa.array(shapely.to_wkb(outlines, byte_order=1), pa.binary()), tile.window)
        rgb = pad_with_glass(view.read(tile.window), tile.shape)
        features = self._network.with_features(rgb)[1]
        assert features is not None
        values = WindowNuclei(tile, rgb, runs, np.empty((len(rows), 0))).embedded(features).embeddings
        known = rows, np.asarray(values, np.float16)
        with self._lock:
            self._known[square] = known
            if len(self._known) > _MOST_SQUARES:
                del self._known[next(iter(self._known))]
        return known

    @cached_property
    def _view(self) -> ScaledSlide:
        return ScaledSlide(self._nuclei.slide.opened, self._network.mpp)  # type: ignore[attr-defined]

    @cached_property
    def _grid(self) -> Grid:
        network = self._network
        return Grid(self._view.bounds, tile=_SQUARE, halo=network.halo, multiple=network.multiple)

    @cached_property
    def _side(self) -> np.ndarray:
        """A square's width and height, in level-0 pixels."""
        return np.multiply(self._view.scale_xy, self._grid.tile)
