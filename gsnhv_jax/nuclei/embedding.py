"""Embeddings of chosen nuclei, for which the network sees only the tiles that hold them."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.models.saved import bundled_with
from gsnhv_jax.nuclei.measure import nuclei_schema
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.result_embeddings import made_by
from gsnhv_jax.nuclei.scan import TiledSegmentation
from gsnhv_jax.nuclei.taught import check_teachable
from gsnhv_jax.results.finder import NucleusFinder
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.slides.base import Slide
from gsnhv_jax.threads import ordered_map

_log = logging.getLogger(__name__)

# From a point to the centre of the nucleus that it means. With its halo this still fits the smallest window.
_REACH_UM = 12.0
_OUTWARDS = np.array([-1, -1, 1, 1])


class _Surroundings:
    """The part of a slide near some shapes, as `TiledSegmentation` asks of an `AnalysedArea`."""

    def __init__(self, shapes: np.ndarray, reach: float) -> None:
        self._tree, self._reach = shapely.STRtree(shapes), reach
        self._bounds = (shapely.total_bounds(shapes) + _OUTWARDS * reach).tolist() if len(shapes) else [0] * 4

    def trim(self, box: Box, scale: float | tuple[float, float]) -> Box:
        across, down = scale if isinstance(scale, tuple) else (scale, scale)
        left, top, right, bottom = self._bounds
        # A slide has tens of thousands of tiles, and a click in the viewer asks about them all.
        if not (
            box.left < right / across
            and left / across < box.right
            and box.top < bottom / down
            and top / down < box.bottom
        ):
            return Box(0, 0, 0, 0)
        scales, outwards = np.array([across, down] * 2), _OUTWARDS * self._reach
        around = shapely.box(*(box * scales + outwards))
        near = self._tree.geometries[self._tree.query(around, "intersects")]
        if not len(near):
            return Box(0, 0, 0, 0)
        bounds = (shapely.total_bounds(shapely.intersection(near, around)) + outwards) / scales
        return Box(*np.round(bounds).astype(int).tolist()).clipped(box)

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.ones(len(x), bool)


def segment_around(
    network: NucleiNetwork,
    slide: Slide,
    places: np.ndarray,
    progress: Callable[[int, int], None] | None = None,
) -> tuple[NucleusFinder, np.ndarray, np.ndarray]:
    """The nuclei at and near `places`, which are shapes in level-0 pixels, their classes and embeddings."""
    around = _Surroundings(places, _REACH_UM / slide.mpp)
    scan = TiledSegmentation(network, slide, around, tile=None, tta=False, embed=True)  # type: ignore[arg-type]
    tables = [nuclei_schema(network.class_names).empty_table()]
    embeddings = [np.empty((0, network.feature_count or 0), np.float32)]
    for done, tile in enumerate(ordered_map(scan.measure, scan.pieces()), 1):
        tables.append(tile.rows)
        embeddings += [] if tile.embeddings is None else [tile.embeddings]
        if progress:
            progress(done, len(scan.tiles))
    rows = pa.concat_tables(tables)
    centroids = np.column_stack([rows["x"].to_numpy(), rows["y"].to_numpy()])
    finder = NucleusFinder(centroids, lambda some: rows["geometry"].take(some).combine_chunks(), slide.mpp)
    return finder, rows["class"].to_numpy(), np.concatenate(embeddings)


def starting_network(model: str | Path | None, results: Nuclei | None = None) -> NucleiNetwork:
    """The model to teach: `model`, else the bundled one behind `results`, else the default."""
    if model is None and results is not None and not (model := bundled_with(made_by(results))):
        name = results.slide.provenance["model"]["name"]
        _log.warning(
            f"teaching the default model; to teach {name}, which made the results, give it as `model=`"
        )
    network = NucleiNetwork.load(model or "default")
    check_teachable(network)
    return network
