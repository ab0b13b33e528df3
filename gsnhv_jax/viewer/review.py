"""The mitoses in the order in which to review them, and keeping the results' files up with the verdicts."""

import logging
import threading
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gsnhv_jax.errors import InputError
from gsnhv_jax.results.mitoses import Mitoses

_log = logging.getLogger(__name__)

_QUIET_S = 1.5  # After the last verdict, so that a run of key presses rewrites the files once.


def review_state(mitoses: Mitoses, lower: int) -> dict[str, Any]:
    """The counts, the hot spot, and the candidates with the hot spot's first.

    Of those under the threshold there are the `lower` best within the hot spot, as many outside, and all
    that have a verdict.
    """
    rows = mitoses.stored_candidates.select(["id", "x", "y", "probability", "verdict"])
    x, y, probability, verdict = (rows[name].to_numpy() for name in rows.column_names[1:])
    spot = mitoses.hotspot()
    # Grown a little, as the circle's outline is a polygon and some of its mitoses lie right on it.
    inside = shapely.contains_xy(spot.outline.buffer(1), x, y) if spot else np.zeros(len(x), bool)
    is_lower = (probability < mitoses.threshold) & (verdict != "added")
    shown = ~is_lower | (verdict != "")
    for part in (inside, ~inside):
        shown[np.flatnonzero(is_lower & part)[:lower]] = True
    order = np.lexsort((-probability, ~inside))
    order = order[shown[order]]
    return {
        "count": len(mitoses),
        "hotspotMm2": mitoses.hotspot_mm2,
        "hotspot": spot and {"count": len(spot.members), "shape": shapely.geometry.mapping(spot.outline)},
        "hasMore": not shown.all(),
        "candidates": [
            row | {"inHotspot": bool(inside[index]), "isLower": bool(is_lower[index])}
            for index, row in zip(order, rows.take(order).to_pylist(), strict=True)
        ],
    }


class Updater:
    """Rewrites the summaries, lists and cohort tables a moment after the last verdict."""

    def __init__(self) -> None:
        self._waiting: dict[Path, Path | None] = {}
        self._timer: threading.Timer | None = None
        self._lock, self._writing = threading.Lock(), threading.Lock()

    def soon(self, folder: Path, slide: Path | None) -> None:
        """Note that a folder's verdicts have changed."""
        with self._lock:
            self._waiting[folder] = slide
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(_QUIET_S, self.now)
            self._timer.daemon = True
            self._timer.start()

    def now(self) -> None:
        """Update what is waiting. The verdicts themselves are safe whatever happens here."""
        with self._writing:
            with self._lock:
                waiting, self._waiting = self._waiting, {}
            for folder, slide in waiting.items():
                from gsnhv_jax.jobs.update import update_results

                try:
                    update_results(folder, slide=slide)
                except (InputError, OSError) as error:
                    _log.warning(f"the tables of {folder} lag behind its verdicts: {error}")
