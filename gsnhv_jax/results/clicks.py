"""The classes that a person gave to nuclei of one slide. They go by position, so they outlast the result."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.annotations import Points
from gsnhv_jax.formats.names import TEACHING_CLICKS
from gsnhv_jax.formats.point_file import PointFile
from gsnhv_jax.results.finder import NucleusFinder

_LONGEST_NAME = 60


class Clicks:
    """The clicks in a slide's folder. A change is on disk when its call returns, whoever else makes one."""

    def __init__(self, folder: Path, offset: tuple[float, float]) -> None:
        self._file = PointFile(folder / TEACHING_CLICKS, offset)
        self.path, self.read = self._file.path, self._file.read

    def give(
        self,
        nuclei: NucleusFinder,
        x: float,
        y: float,
        name: str | None,
        colours: Mapping[str, Sequence[int]],
    ) -> str | None:
        """Give the nucleus at x, y the class `name`, or none. Returns the class that it had been given."""
        (row,) = nuclei.at(np.array([[x, y]]))
        if row < 0:
            raise InputError("There is no nucleus here.")
        # The centre is the likeliest place to lie in the same nucleus after segmenting again.
        centre = nuclei.centroids[[row]]
        place = centre if nuclei.at(centre)[0] == row else [(x, y)]
        with self._file.lock:
            xy, classes = self.read()
            same = nuclei.at(xy) == row
            kept = Points(xy[~same], classes[~same])
            added = Points(np.vstack([kept.xy, place]), np.append(kept.classes, np.array([name], object)))
            self._file.write(kept if name is None else added, colours)
        return classes[same][-1] if same.any() else None

    def rename(self, old: str, new: str, colours: Mapping[str, Sequence[int]]) -> None:
        """Move the clicks of one class to another."""
        with self._file.lock:
            xy, classes = self.read()
            if any(moved := [name.casefold() == old.casefold() for name in classes]):
                self._file.write(Points(xy, np.where(moved, new, classes)), colours)


def class_name(typed: str) -> str:
    """A name as it reads back from the file."""
    name = " ".join(typed.split())
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise InputError(f"Give the class a name of 1 to {_LONGEST_NAME} letters.")
    if name.endswith("*"):
        raise InputError("QuPath ignores a class that ends in *, so choose another name.")
    return name
