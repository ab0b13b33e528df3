"""Classes of nuclei: their colours, which finer classes each holds, and how one list maps onto another."""

from collections.abc import Iterable, Sequence
from itertools import cycle

import numpy as np

from gsnhv_jax.errors import InputError

UNKNOWN_TYPE = -1
UNMATCHED_CLASS = "any other class"

# In the order of CoNSeP's type codes 1 to 7.
CONSEP_CLASSES = (
    "other",
    "inflammatory",
    "healthy epithelial",
    "malignant epithelial",
    "fibroblast",
    "muscle",
    "endothelial",
)

_EPITHELIAL, _STROMAL = CONSEP_CLASSES[2:4], CONSEP_CLASSES[4:]

# Scheme -> merged class -> the CoNSeP classes that it holds.
CLASS_MERGES: dict[str, dict[str, tuple[str, ...]]] = {
    "paper": {
        "normal": ("other", "healthy epithelial", *_STROMAL),
        "inflammatory": ("inflammatory",),
        "malignant": ("malignant epithelial",),
    },
    "hovernet": {
        "other": ("other",),
        "inflammatory": ("inflammatory",),
        "epithelial": _EPITHELIAL,
        "spindle": _STROMAL,
    },
    "all": {name: (name,) for name in CONSEP_CLASSES},
}
# The same for every name whose meaning is known: the bundled models', the public sets' and QuPath's.
_FINER_CLASSES = {
    **{name: finer for merge in CLASS_MERGES.values() for name, finer in merge.items()},
    **dict.fromkeys(("tumour", "tumor", "neoplastic"), ("malignant epithelial",)),
    **dict.fromkeys(("stromal", "stroma", "connective"), _STROMAL),
    **dict.fromkeys(("lymphocyte", "immune cells"), ("inflammatory",)),
}

# Bright, far from the pink and purple of H&E, and the first four apart for red-green colour blindness too.
_PALETTE = [
    (0, 200, 255),
    (255, 225, 0),
    (255, 30, 10),
    (0, 170, 115),
    (255, 140, 0),
    (30, 80, 255),
    (0, 95, 125),
    (170, 255, 60),
    (140, 80, 20),
    (40, 40, 40),
]
_USUAL_COLOURS = {
    _FINER_CLASSES[name]: colour
    for name, colour in {"normal": 0, "stromal": 0, "inflammatory": 1, "tumour": 2, "epithelial": 3}.items()
}
UNCLASSIFIED = (0, 255, 0)


def class_colours(class_names: Sequence[str]) -> np.ndarray:
    """(C, 3) uint8 RGB. A known class has one colour in every model, and the rest take the free ones."""
    usual = [_USUAL_COLOURS.get(_FINER_CLASSES.get(name.casefold(), ())) for name in class_names]
    free = cycle(colour for colour in range(len(_PALETTE)) if colour not in usual)
    chosen = [next(free) if c is None or c in usual[:index] else c for index, c in enumerate(usual)]
    return np.array(_PALETTE, np.uint8)[chosen]


def merged_classes(scheme: str) -> tuple[str, ...]:
    """The class names of one of `CLASS_MERGES`."""
    if scheme not in CLASS_MERGES:
        raise InputError(f"There is no scheme of classes {scheme!r}. Use one of {', '.join(CLASS_MERGES)}.")
    return tuple(CLASS_MERGES[scheme])


def distinct_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Each name once, whatever its case, in alphabetical order with numbers by value."""
    spellings = {name.casefold(): name for name in sorted(set(names) - {""}, reverse=True)}
    return tuple(spellings[key] for key in sorted(spellings, key=lambda key: key.zfill(9 * key.isdigit())))


def common_classes(true: Sequence[str], predicted: Sequence[str]) -> tuple[str, ...]:
    """The classes in which two lists can be compared: the coarser list, else the names that they share."""
    if not true or not predicted:
        return ()
    true = classes_for(true)
    holders = class_mapping(predicted, true)
    if (holders >= 0).all():
        return true
    known = class_mapping(true, predicted) >= 0
    # CoNSeP's "other" is dead and doubtful nuclei, for which few models have a class.
    if known.all() or (true == CONSEP_CLASSES and known[1:].all()):
        return tuple(predicted)
    shared = [name for index, name in enumerate(true) if known[index] and index in holders]
    return (*shared, UNMATCHED_CLASS) if shared else ()


def class_mapping(source: Sequence[str], target: Sequence[str]) -> np.ndarray:
    """Return (len(source),) indices into `target`, -1 for a class that lies in no one class there.

    Where `target` has `UNMATCHED_CLASS`, the rest go there. The empty name, for no class, matches nothing.
    """
    rest = target.index(UNMATCHED_CLASS) if UNMATCHED_CLASS in target else UNKNOWN_TYPE
    rows = zip(source, allowed_classes(source, target), strict=True)
    return np.array(
        [row.argmax() if row.sum() == 1 else rest if name else UNKNOWN_TYPE for name, row in rows], np.int32
    )


def allowed_classes(labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """(len(labels), len(classes)) bool: the classes that a nucleus with each label may have.

    A label is a class's name in any case, "a or b", or "not a". A known name that is not among `classes`
    allows those that share a finer class with it, provided that they hold all of it between them.
    """
    names = [name.casefold() for name in classes]
    held, meant = _held(names), _held(label.casefold() for label in labels)

    def allowed(label: str) -> list[bool]:
        if label in names:
            return [name == label for name in names]
        finer = meant.get(label) or _finer(label)
        if finer <= set().union(*held.values()):
            return [bool(finer & held[name]) for name in names]
        if label.startswith("not ") and any(excluded := allowed(label[4:])):
            return [
                not (out and held[name] <= _finer(label[4:]))
                for out, name in zip(excluded, names, strict=True)
            ]
        return [False] * len(names)

    rows = {label: allowed(label.casefold()) for label in set(labels)}
    return np.array([rows[label] for label in labels], bool).reshape(len(labels), len(classes))


def classes_for(labels: Sequence[str], known: tuple[str, ...] = ()) -> tuple[str, ...]:
    """A model's classes for these labels: `known` if it names them all, else each that is no mere choice."""
    names = {label.casefold() for label in labels}
    spelt = {name.casefold() for name in known}
    if names and all(
        name in spelt or set(name.removeprefix("not ").split(" or ")) <= spelt for name in names
    ):
        return known
    choices = {name for name in names if " or " in name and set(name.split(" or ")) <= names}
    return tuple({label.casefold(): label for label in labels if label.casefold() not in choices}.values())


def _held(names: Iterable[str]) -> dict[str, set[str]]:
    """`_finer` for names that stand side by side: beside "tumour", "epithelial" is what is no tumour."""
    finer = {name: _finer(name) for name in names}
    known = [its for name, its in finer.items() if name in _FINER_CLASSES]
    return {
        name: its.difference(*(other for other in known if other < its and name in _FINER_CLASSES))
        for name, its in finer.items()
    }


def _finer(name: str) -> set[str]:
    """The finest classes that a name in lower case holds. An unknown name is a class of its own."""
    if name.startswith("not ") and name[4:] in _FINER_CLASSES:
        return set(CONSEP_CLASSES[1:]) - _finer(name[4:])
    return {finer for part in name.split(" or ") for finer in _FINER_CLASSES.get(part, (part,))}
