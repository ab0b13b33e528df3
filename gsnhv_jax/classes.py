"""Classes of nuclei: their colours, how CoNSeP's merge, and how one list maps onto another."""

from collections.abc import Iterable, Sequence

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

# Scheme -> merged class -> the CoNSeP classes that it holds.
CLASS_MERGES: dict[str, dict[str, tuple[str, ...]]] = {
    "paper": {
        "normal": ("other", "healthy epithelial", "fibroblast", "muscle", "endothelial"),
        "inflammatory": ("inflammatory",),
        "malignant": ("malignant epithelial",),
    },
    "hovernet": {
        "other": ("other",),
        "inflammatory": ("inflammatory",),
        "epithelial": ("healthy epithelial", "malignant epithelial"),
        "spindle": ("fibroblast", "muscle", "endothelial"),
    },
    "all": {name: (name,) for name in CONSEP_CLASSES},
}

# Bright, far from the pink and purple of H&E, and the first three apart for red-green colour blindness too.
_PALETTE = [
    (0, 200, 255),
    (255, 225, 0),
    (255, 30, 10),
    (0, 220, 110),
    (255, 140, 0),
    (30, 80, 255),
    (0, 125, 125),
    (170, 255, 60),
    (140, 80, 20),
    (40, 40, 40),
]
UNCLASSIFIED = (0, 255, 0)


def class_colours(class_names: Sequence[str]) -> np.ndarray:
    """(C, 3) uint8 RGB by position, the same in every file. Past ten classes they repeat."""
    return np.resize(np.array(_PALETTE, np.uint8), (len(class_names), 3))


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
    if (class_mapping(predicted, true) >= 0).all():
        return tuple(true)
    known = class_mapping(true, predicted) >= 0
    if known.all():
        return tuple(predicted)
    shared = [name for name, is_known in zip(true, known, strict=True) if is_known]
    return (*shared, UNMATCHED_CLASS) if shared else ()


def class_mapping(source: Sequence[str], target: Sequence[str]) -> np.ndarray:
    """Return (len(source),) indices into `target`, -1 for a class with no counterpart there.

    Names match whatever their case. CoNSeP's seven classes also match the merged class that holds them,
    if `target` is one of the schemes in `CLASS_MERGES`. Where `target` has `UNMATCHED_CLASS`, the rest go
    there. The empty name, which stands for no class, matches nothing.
    """
    index = {name.casefold(): position for position, name in enumerate(target)}
    for merge in CLASS_MERGES.values():
        if set(merge) == set(index):
            index |= {part: index[merged] for merged, parts in merge.items() for part in parts}
    rest = index.get(UNMATCHED_CLASS, UNKNOWN_TYPE)
    return np.array([index.get(name.casefold(), rest) if name else UNKNOWN_TYPE for name in source], np.int32)
