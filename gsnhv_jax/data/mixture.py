"""Several labelled sets as one: each with its own scale, weight and role, in terms of one list of classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from gsnhv_jax.classes import UNKNOWN_TYPE, allowed_classes, classes_for
from gsnhv_jax.data.datasets import load_dataset, split_validation
from gsnhv_jax.data.merged import mark_clumps
from gsnhv_jax.data.samples import Dataset, LabelledImage, Sample
from gsnhv_jax.data.synthetic import generated_dataset
from gsnhv_jax.errors import InputError
from gsnhv_jax.progress import Progress

UNCLASSED = "unclassed"


@dataclass(frozen=True)
class SetConfig:
    """One set of a mixture.

    Attributes:
        path: Its folder, within `data.root` if that is given, or a name such as tfds:consep.
        name: What logs and reports call it. By default, the folder's name.
        mpp: Its µm per pixel, where neither its files nor its layout say.
        weight: How much it is drawn, against the other sets' weights.
        role: "train" holds a share out for validation; "train_only" holds none out; "validation" is never
            trained on; "unlabelled" is tissue without labels, which gives the mitosis job probable negatives.
        only: Keep just the images whose name or patient matches one of these patterns, such as "*liver*".
        without: Leave out those that match one of these.
    """

    path: str
    name: str | None = None
    mpp: float | None = None
    weight: float = 1.0
    role: Literal["train", "train_only", "validation", "unlabelled"] = "train"
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 0 < self.weight < np.inf:
            raise InputError(f"{self.path}: a set's weight must be above 0, got {self.weight}")

    def keeps(self, *names: str) -> bool:
        """Whether an image that goes by these names passes `only` and `without`."""

        def matches(patterns: Sequence[str]) -> bool:
            return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)

        return (not self.only or matches(self.only)) and not matches(self.without)

    def location(self, root: str | None) -> str:
        """Where its files are."""
        return str(Path(root, self.path)) if root and not self.path.startswith("tfds:") else self.path


@dataclass(frozen=True)
class NucleiSetConfig(SetConfig):
    """A set of labelled nuclei.

    Attributes:
        classes: What its classes are in the model's terms, where the names don't say: one class, "a or b",
            "not a", or "" for unknown. The key "unclassed" stands for the nuclei that have no class.
        merged: Its masks don't part touching nuclei, so they teach what is nucleus and not where two meet.

    Example:
        >>> NucleiSetConfig(path="labelled", classes={"lymphocyte": "inflammatory"}).merged
        False
    """

    classes: dict[str, str] = field(default_factory=dict)
    merged: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        # Masks number their classes, and YAML reads such a key as a number.
        object.__setattr__(self, "classes", {str(name): meaning for name, meaning in self.classes.items()})
        if self.role == "unlabelled":
            raise InputError(
                f"{self.path}: nuclei are learnt from labels; only mitoses take the role unlabelled"
            )


@dataclass(frozen=True)
class DataConfig:
    """Where the labelled images are. A set's own test images are never used.

    Attributes:
        path: A folder of labelled images, or a name such as tfds:consep: short for a first set of weight 1.
            Without any set, tissue is generated.
        mpp: µm per pixel of that folder, and of each other set that has no scale of its own.
        classes: For CoNSeP, the paper's three classes, HoVer-Net's four, or all seven. "none" ignores types.
        validation: Share of the images that is held out to choose the model and its thresholds.
        extra: Short for more sets to train on.
        extra_weight: The weight of each of those.
        unseen: Short for sets used for validation alone, such as another lab's.
        sets: Any number of sets, each with its own settings.
        root: The folder in which their paths start.
        class_names: The model's classes. By default, those of the first set that trains and has any.
        split_seed: Fixes which images are held out, so that runs with other seeds can go on from this one.

    Example:
        >>> DataConfig(path="labelled", mpp=0.5).mpp
        0.5
    """

    path: str | None = None
    mpp: float | None = None
    classes: Literal["paper", "hovernet", "all", "none"] = "paper"
    validation: float = 0.15
    extra: tuple[str, ...] = ()
    extra_weight: float = 0.25
    unseen: tuple[str, ...] = ()
    sets: tuple[NucleiSetConfig, ...] = ()
    root: str | None = None
    class_names: tuple[str, ...] = ()
    split_seed: int | None = None

    def __post_init__(self) -> None:
        names = [name.strip().casefold() for name in self.class_names]
        if len(set(names) - {""}) < len(names):
            raise InputError(f"data.class_names must name each class once, got {', '.join(self.class_names)}")
        if not 0 <= self.validation < 1:
            raise InputError(f"data.validation is a share of the images, below 1, got {self.validation:g}")

    def all_sets(self) -> list[NucleiSetConfig]:
        """`sets`, with the short forms written out."""
        return [
            *([NucleiSetConfig(self.path, mpp=self.mpp)] if self.path else []),
            *self.sets,
            *(NucleiSetConfig(path, weight=self.extra_weight) for path in self.extra),
            *(NucleiSetConfig(path, role="validation") for path in self.unseen),
        ]


@dataclass(frozen=True)
class MixedSet:
    """A set as a run uses it. Its samples' types index the mixture's `label_names`.

    Attributes:
        share: Of all training patches, the share that comes from it.
        dataset: As it was read, with its own classes.
        labels: Those of the mixture's labels that it gives.
    """

    name: str
    share: float
    dataset: Dataset
    train: list[Sample]
    validation: list[Sample]
    labels: tuple[int, ...] = ()


class Mixture:
    """The sets of a run, split, and with their classes in the model's terms.

    Attributes:
        sets: In the order of the config.
        class_names: The C classes that the model will have.
        label_names: What a nucleus can be labelled: those classes, then choices such as "a or b". K in all.
        allowed: (K, C) bool, the classes that each of those labels allows.
    """

    def __init__(
        self,
        config: DataConfig,
        seed: int,
        *,
        known_classes: tuple[str, ...] = (),
        progress: Progress | None = None,
    ) -> None:
        """`known_classes` are a starting model's. If they include the data's, they and its head are kept."""
        entries = config.all_sets() or [NucleiSetConfig("generated")]
        datasets = [_read(entry, config, progress) for entry in config.all_sets()] or [generated_dataset()]
        meanings = list(map(_meanings, entries, datasets, strict=True))
        # The sets of `extra` only add to the first, and never bring classes of their own.
        leading = zip(entries[: bool(config.path) + len(config.sets) or 1], meanings, strict=False)
        named = next((its for entry, its in leading if entry.role != "validation" and any(its)), [])
        self.class_names = config.class_names or classes_for(list(filter(None, named)), known_classes)
        if config.classes == "none":
            self.class_names = ()
        self._labels: list[tuple[int, ...]] = [(index,) for index in range(len(self.class_names))]

        total = sum(entry.weight for entry in entries if entry.role != "validation")
        seed = seed if config.split_seed is None else config.split_seed
        self.sets: list[MixedSet] = []
        for entry, dataset, meaning in zip(entries, datasets, meanings, strict=True):
            types = self._types(entry, dataset, meaning)
            samples = [replace(s, load=partial(_load, s, types, entry.merged)) for s in dataset.train]
            train, held_out = samples, list[Sample]()
            if entry.role == "train":
                train, held_out = split_validation(samples, config.validation, seed)
            elif entry.role == "validation":
                train, held_out = [], samples
            if not train and entry.role != "validation":
                raise InputError(
                    f"{entry.path}: no images are left to train on; add some, or lower data.validation"
                )
            share = entry.weight / total if train else 0.0
            labels = tuple(np.unique(types[types >= 0]).tolist())
            self.sets.append(MixedSet(self._name(entry), share, dataset, train, held_out, labels))
        if not total:
            raise InputError("every set is for validation; give one the role train")
        classes = range(len(self.class_names))
        self.label_names = tuple(" or ".join(self.class_names[c] for c in label) for label in self._labels)
        self.allowed = np.array([np.isin(classes, label) for label in self._labels], bool).reshape(
            len(self._labels), len(classes)
        )

    def held_out_in_own_terms(self, its: MixedSet) -> tuple[list[Sample], tuple[str, ...]]:
        """A set's validation images, and the labels that their types index: only those that the set gives.

        A choice such as "a or b" can then be scored as one class.
        """
        types = np.full(len(self.label_names) + 1, UNKNOWN_TYPE)
        types[list(its.labels)] = range(len(its.labels))
        samples = [replace(s, load=partial(_load, s, types, merged=False)) for s in its.validation]
        return samples, tuple(self.label_names[label] for label in its.labels)

    def _name(self, entry: SetConfig) -> str:
        """Plain and unique, since it names curves and files."""
        given = entry.name or Path(entry.path).expanduser().resolve().name
        name = "".join(letter if letter.isalnum() or letter in "-_" else "_" for letter in given)
        return name if all(name != other.name for other in self.sets) else f"{name}_{len(self.sets) + 1}"

    def _types(self, entry: NucleiSetConfig, dataset: Dataset, meanings: Sequence[str]) -> np.ndarray:
        """The label of each of the set's classes, and last that of its nuclei without one."""
        types = []
        for meaning, row in zip(meanings, allowed_classes(meanings, self.class_names), strict=True):
            label = tuple(np.flatnonzero(row).tolist())
            if meaning and self.class_names and not label:
                classes = ", ".join(self.class_names)
                if meaning in entry.classes.values():
                    raise InputError(f"{entry.path}: {meaning!r} is none of the model's classes ({classes})")
                dataset.notes.append(f"{meaning!r} is none of {classes}, so its nuclei teach outlines alone")
            if 1 < len(label) < len(row) and label not in self._labels:
                self._labels.append(label)
            types.append(self._labels.index(label) if label in self._labels else UNKNOWN_TYPE)
        return np.array(types)


def _read(entry: NucleiSetConfig, config: DataConfig, progress: Progress | None) -> Dataset:
    scheme = "all" if config.class_names or entry.classes else config.classes
    dataset = load_dataset(
        entry.location(config.root),
        mpp=entry.mpp,
        default_mpp=config.mpp,
        classes="paper" if scheme == "none" else scheme,
        progress=progress,
    )
    names = {name for sample in dataset.train for name in (sample.name, sample.group)}
    for pattern in (*entry.only, *entry.without):
        if not any(fnmatchcase(name, pattern) for name in names):
            dataset.notes.append(f"no image or patient is called {pattern!r}, so that pattern has no effect")
    kept = [sample for sample in dataset.train if entry.keeps(sample.name, sample.group)]
    if dataset.train and not kept:
        raise InputError(
            f"{entry.path}: only and without leave none of its images, which have names such as "
            f"{dataset.train[0].name!r}; put * where any text may stand"
        )
    return replace(dataset, train=kept)


def _meanings(entry: NucleiSetConfig, dataset: Dataset) -> list[str]:
    """What each of the set's classes stands for, and last what no class does."""
    own = [name.casefold() for name in (*dataset.class_names, UNCLASSED)]
    given = {name.casefold(): meaning for name, meaning in entry.classes.items()}
    if unknown := sorted(set(given) - set(own)):
        raise InputError(
            f"{entry.path}: has no class {unknown[0]!r} to map; its classes are {', '.join(own)}"
        )
    return [given.get(key, name) for key, name in zip(own, (*dataset.class_names, ""), strict=True)]


def _load(sample: Sample, types: np.ndarray, merged: bool) -> LabelledImage:
    image = sample.load()
    image = replace(image, types=types[image.types])
    return mark_clumps(image) if merged else image
