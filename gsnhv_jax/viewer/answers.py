"""What the page may ask for. Each method is a route, whose arguments come from the address or from JSON."""

import math
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gsnhv_jax.classes import class_colours
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import MITOSES_VERDICTS
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.viewer import pictures
from gsnhv_jax.viewer.review import Updater, review_state
from gsnhv_jax.viewer.shown import Cohort

if TYPE_CHECKING:
    from gsnhv_jax.viewer.classroom import Classroom

_CROP_UM, _LARGEST_CROP = 56.0, 1024
_ZOOMS = range(-16, 7)


class Answers:
    """Methods that start with `get_` only read. Pictures are bytes, and all else is JSON.

    A tile at zoom z has 2**z pixels of the page to one of the slide, and `sharp` doubles its resolution.
    """

    def __init__(self, results: str | Path, model: str | Path | None = None) -> None:
        self.cohort, self.updater = Cohort(results), Updater()
        self._model, self._lock = model, threading.Lock()
        self._classroom: Classroom | None = None

    def get_cohort(self) -> dict[str, Any]:
        return {"slides": list(self.cohort.folders)}

    def get_about(self, slide: str) -> dict[str, Any]:
        self.cohort.follow_the_others(slide)
        shown = self.cohort[slide]
        if (
            shown.folder / MITOSES_VERDICTS
        ).exists():  # A viewer that was killed may have left the tables behind.
            self.updater.soon(shown.folder, shown.place)
        return shown.about() | {"version": self.cohort.version(slide)}

    def get_versions(self, slide: str) -> dict[str, Any]:
        """What another tab, or a job, may have changed."""
        verdicts, teaching = self.cohort[slide].verdicts_version(), self._classroom
        return {
            "look": self.cohort.version(slide),
            "review": verdicts,
            "teach": teaching and teaching.version(),
        }

    def get_tissue(self, slide: str, z: int, x: int, y: int, sharp: bool = False) -> bytes:
        return self.cohort[slide].tissue(*_tile(z, x, y, sharp))

    def get_crop(self, slide: str, x: float, y: float, side: int) -> bytes:
        shown = self.cohort[slide]
        half = round(_CROP_UM / 2 / shown.record.mpp)
        box = Box(round(x), round(y), round(x), round(y)).grown(half)
        return shown.tissue(box, min(max(side, 1), _LARGEST_CROP))

    def get_overview(self, slide: str) -> bytes:
        side = max(self.cohort[slide].record.size)
        return self.cohort[slide].tissue(Box(0, 0, side, side), 320)

    def get_nuclei(
        self, slide: str, z: int, x: int, y: int, sharp: bool = False, hidden: str = "", taught: str = ""
    ) -> bytes:
        """`taught` is the version of the teaching to colour by, if not by the result's own classes."""
        shown = self.cohort[slide]

        def colours(rows: np.ndarray) -> np.ndarray:
            if taught:
                return self._teaching(slide).colours(shown, rows)
            names = shown.nuclei.class_names
            alpha = np.uint8(255) * ~np.isin(np.arange(len(names)), _numbers(hidden))
            return np.column_stack([class_colours(names), alpha])[shown.nuclei.types[rows]]

        return pictures.nuclei_layer(shown.nuclei, *_tile(z, x, y, sharp), colours)

    def get_density(self, slide: str, hidden: str = "") -> dict[str, Any]:
        return self.cohort[slide].density(_numbers(hidden))

    def get_index(self, slide: str) -> None:
        """Sort the nuclei by place while the user looks from afar, so that the first closer view is quick."""
        self.cohort[slide].nuclei.near(Box(0, 0, 0, 0))

    def get_glass(self, slide: str) -> bytes:
        return pictures.glass_layer(self.cohort[slide].record.tissue)

    def get_nucleus(self, slide: str, x: float, y: float) -> dict[str, Any] | None:
        return self.cohort[slide].nucleus(x, y)

    def post_place(self, slide: str, path: str) -> None:
        self.cohort.place(slide, path)

    def get_mitoses(self, slide: str, lower: int = 0) -> dict[str, Any]:
        shown = self.cohort[slide]
        version = shown.verdicts_version()  # First, so that it is never newer than what goes with it.
        return review_state(shown.verdicts.applied(), max(lower, 0)) | {"version": version}

    def post_verdict(self, slide: str, x: float, y: float, mitosis: bool | None) -> dict[str, Any]:
        shown = self.cohort[slide]
        change = shown.verdicts.judge(x, y, mitosis)
        self.updater.soon(shown.folder, shown.place)
        return change._asdict()

    def get_teaching(self, slide: str) -> dict[str, Any]:
        return self._teaching(slide).state(self.cohort[slide])

    def get_study(self, slide: str, left: int, top: int, right: int, bottom: int) -> dict[str, Any]:
        return self._teaching(slide).study(self.cohort[slide], Box(left, top, right, bottom))

    def post_class(self, slide: str, old: str | None, new: str | None) -> None:
        self._teaching(slide).name(old, new)

    def post_click(self, slide: str, x: float, y: float, name: str | None) -> dict[str, Any]:
        return {"before": self._teaching(slide).click(self.cohort[slide], x, y, name)}

    def post_model(self, slide: str) -> dict[str, Any]:
        return self._teaching(slide).save()

    def _teaching(self, slide: str) -> Classroom:
        with self._lock:
            if self._classroom is None:  # Only teaching loads JAX.
                from gsnhv_jax.runtime import tune_process
                from gsnhv_jax.viewer.classroom import Classroom

                tune_process()
                self._classroom = Classroom(self.cohort, self.cohort[slide], self._model)
            return self._classroom


def _tile(z: int, x: int, y: int, sharp: bool) -> tuple[Box, int]:
    """Its box on the slide, and the side of its picture."""
    if z not in _ZOOMS or max(abs(x), abs(y)) > 2**20:
        raise InputError(f"there is no tile {x}, {y} at zoom {z}")
    side = int(math.ldexp(pictures.TILE, -z))
    return Box(x * side, y * side, (x + 1) * side, (y + 1) * side), pictures.TILE * (1 + sharp)


def _numbers(listed: str) -> list[int]:
    return [int(number) for number in listed.split(",") if number.isdecimal()]
