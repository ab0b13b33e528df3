"""Teaching in the viewer: one set of classes and one head, from the clicks on all of a cohort's slides."""

import threading
from collections import Counter
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from gsnhv_jax.classes import class_colours
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.names import TEACHING_CLICKS
from gsnhv_jax.geometry.boxes import Box
from gsnhv_jax.nuclei.embedding import starting_network
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.result_embeddings import Embeddings
from gsnhv_jax.results.clicks import Clicks, class_name
from gsnhv_jax.results.head import Head, fit_head
from gsnhv_jax.runs.teaching import Labelled, from_results, save_taught
from gsnhv_jax.viewer.shown import Cohort, ShownSlide, file_versions

_UNKNOWN = (235, 235, 235, 255)
_MOST_WEIGHED = 10_000
_OFFERED = 20


class Classroom:
    """The classes that have been named, and the head that their clicks give.

    Args:
        cohort: The slides.
        first: The slide whose model is taught, unless there is a `model`.
        model: The model to teach.
    """

    def __init__(self, cohort: Cohort, first: ShownSlide, model: str | Path | None) -> None:
        self._cohort, self._lock = cohort, threading.RLock()
        self._colouring, self._reading = threading.Lock(), threading.Lock()  # Each bounds some memory.
        self._network: NucleiNetwork = starting_network(model, first.nuclei)
        self._width = self._network.feature_count or 0  # Now, or the first click would wait for its trace.
        self._names: list[str] = []
        self._labelled: dict[str, tuple[Any, Labelled]] = {}
        self._head: Head | None = None
        self._refresh()

    def state(self, slide: ShownSlide) -> dict[str, Any]:
        """The classes, and this slide's clicks."""
        with self._lock:
            files = self._files()  # First, so that a change from now on still counts as one.
            self._refresh()
            counts = Counter(name.casefold() for part in self._parts() for name in part.classes)
            xy, classes = self._clicks(slide).read()
            return {
                "classes": [
                    {"name": name, "colour": colour, "count": counts[name.casefold()]}
                    for name, colour in self._colours().items()
                ],
                "clicks": [
                    {"x": x, "y": y, "name": self._spelt(name)}
                    for (x, y), name in zip(xy.tolist(), classes, strict=True)
                ],
                "leftOut": sum((part.left_out for part in self._parts()), Counter()),
                "ready": self._head is not None,
                "stored": self._embeddings(slide).stored is not None,
                "model": self._network.name,
                "version": self.version(files),
            }

    def version(self, files: object = None) -> str:
        """Changes with the classes and the clicks, whoever made them."""
        return str(hash((files or self._files(), *self._names)))

    def name(self, old: str | None, typed: str | None) -> None:
        """Add a class, rename one, or drop one that has no clicks. A name that is taken merges the two."""
        with self._lock:
            new = None if typed is None else class_name(typed)
            others = [name for name in self._names if name != old]
            taken = new and next((name for name in others if name.casefold() == new.casefold()), None)
            if old not in self._names:
                self._names += [new] if new and not taken else []
            elif new is None or taken:
                self._names = others
            else:
                self._names[self._names.index(old)] = new
            for name in list(self._labelled) if old and new else ():
                self._clicks(self._cohort[name]).rename(old, taken or new, self._colours())  # type: ignore[arg-type]

    def click(self, slide: ShownSlide, x: float, y: float, name: str | None) -> str | None:
        """Give a nucleus a class, or none, and return the one that it had been given."""
        name = name and self._spelt(class_name(name))
        return self._clicks(slide).give(slide.finder, x, y, name, self._colours())

    def colours(self, slide: ShownSlide, rows: np.ndarray) -> np.ndarray:
        """(N, 4) RGBA of some nuclei by the head, without running the network."""
        head, rgba = self._head, np.full((len(rows), 4), _UNKNOWN, np.uint8)
        if head is not None:
            with self._colouring:  # One tile at a time, as each may need 10 MB of embeddings.
                probabilities = head.probabilities(self._embeddings(slide).at_hand(rows))
            known, colours = ~np.isnan(probabilities[:, 0]), self._colours()
            palette = np.array([colours.get(name, _UNKNOWN[:3]) for name in head.class_names])
            rgba[known, :3] = palette[probabilities[known].argmax(axis=1)]
        return rgba

    def study(self, slide: ShownSlide, view: Box) -> dict[str, Any]:
        """Offer a view's least certain nuclei, once a few more of them, from its middle outwards, are read.

        The page asks again while any are left, so a click or a move never waits for the whole view.
        """
        nuclei, embeddings = slide.nuclei, self._embeddings(slide)
        rows, middle = nuclei.within(view), np.add(view[:2], view[2:]) / 2
        with self._reading:
            read, left = embeddings.read_ahead(rows[np.hypot(*(nuclei.centroids[rows] - middle).T).argsort()])
        rows = np.setdiff1d(rows, slide.finder.at(self._clicks(slide).read().xy))
        rows = rows[:: len(rows) // _MOST_WEIGHED + 1]
        head, doubtful = self._head, []
        if head is not None:
            best_two = np.sort(head.probabilities(embeddings.at_hand(rows)), axis=1)[:, -2:]
            margins = best_two[:, 1] - best_two[:, 0]
            least = margins.argsort()[:_OFFERED]
            doubtful = nuclei.centroids[rows[least[~np.isnan(margins[least])]]].tolist()
        return {"doubtful": doubtful, "isNew": read > 0, "isDone": not left}

    def save(self) -> dict[str, Any]:
        """Write the model beside the results, under a name that is free."""
        with self._lock:
            self._refresh()
            names = (f"taught{f'-{number}' * (number > 1)}.safetensors" for number in count(1))
            path = next(path for name in names if not (path := self._cohort.root / name).exists())
            taught = save_taught(self._network, self._parts(), path, order=self._names)
        return {"path": str(path), "accuracy": list(taught.accuracy.items()), "terms": taught.terms}

    def _files(self) -> object:
        return file_versions(*(folder / TEACHING_CLICKS for folder in self._cohort.folders.values()))

    def _refresh(self) -> None:
        """Read the clicks that have changed, and fit the head again if any have."""
        before, self._labelled = self._labelled, {}
        for name, folder in self._cohort.folders.items():
            if any(version := file_versions(folder / TEACHING_CLICKS)):
                key = (version, self._cohort.version(name))
                is_same = name in before and before[name][0] == key
                self._labelled[name] = before[name] if is_same else (key, self._read(name))
        classes = [self._spelt(name) for part in self._parts() for name in part.classes]
        if [key for key, _ in before.values()] != [key for key, _ in self._labelled.values()]:
            names, types = np.unique(np.array(classes, object), return_inverse=True)
            embeddings = [part.embeddings for part in self._parts()]
            self._head = fit_head(np.concatenate(embeddings), types, list(names)) if len(names) > 1 else None

    def _read(self, name: str) -> Labelled:
        try:
            self._cohort.follow_the_others(name)
            slide = self._cohort[name]
            return from_results(slide.nuclei, slide.finder, self._embeddings(slide), self._clicks(slide).path)
        except InputError as error:  # One slide that has moved must not stop the teaching on the others.
            nothing = np.empty((0, self._width), np.float32)
            return Labelled(nothing, np.empty(0, object), Counter({f"slides' clicks ({error})": 1}))

    def _parts(self) -> list[Labelled]:
        return [part for _, part in self._labelled.values()]

    def _spelt(self, name: str) -> str:
        """The class of that name in any case, which is added if it is new."""
        with self._lock:
            if name and name.casefold() not in map(str.casefold, self._names):
                self._names.append(name)
            return next((known for known in self._names if known.casefold() == name.casefold()), "")

    def _colours(self) -> dict[str, list[int]]:
        names = list(self._names)
        return dict(zip(names, class_colours(names).tolist(), strict=True))

    def _clicks(self, slide: ShownSlide) -> Clicks:
        return Clicks(slide.folder, slide.record.offset)

    def _embeddings(self, slide: ShownSlide) -> Embeddings:
        if slide.embeddings is None:
            slide.embeddings = Embeddings(slide.nuclei, self._network)
        return slide.embeddings
