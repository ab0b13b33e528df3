"""Recognises the public data sets, whose files state neither their scale nor their classes' names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gsnhv_jax.classes import CONSEP_CLASSES
from gsnhv_jax.formats.labels import read_label_array

NOMINAL_MPP = 0.25  # Published work reads all of these sets as 40x, even CPM-17's 20x images.


@dataclass(frozen=True)
class PublicSet:
    """How to know a set by its label files.

    Attributes:
        pattern: matches the end of each label file's path.
        shape: of every image, where they have one size.
        coded_classes: the names of type codes 1, 2 and so on.
    """

    name: str
    pattern: str
    shape: tuple[int, int] | None = None
    coded_classes: tuple[str, ...] = ()


CONSEP = PublicSet("CoNSeP", r"(train|test)_\d\d?\.(mat|npy)", (1000, 1000), CONSEP_CLASSES)
PUBLIC_SETS = (
    CONSEP,
    PublicSet("Kumar", r"TCGA-\w\w-\w{4}-01[A-Z]-\d\d-[A-Z]{2}\w\.(mat|npy)", (1000, 1000)),
    PublicSet("CPM-17", r"(train|test)/Labels/image_\d\d\.(mat|npy)"),
    PublicSet("TNBC", r"GT_(\d\d)/\1_\d\.png"),
)


def recognise(label_files: Sequence[Path]) -> PublicSet | None:
    """The public set to which all of these files belong, if there is one."""
    paths = [path.absolute().as_posix() for path in label_files]
    for public in PUBLIC_SETS:
        named_so = all(re.search(f"/{public.pattern}$", path) for path in paths)
        if named_so and (not public.shape or read_label_array(label_files[0]).ids.shape == public.shape):
            return public
    return None


def name_codes(classes: Sequence[str], names: Sequence[str]) -> list[str]:
    """Replace the type codes "1", "2" and so on by `names`. Other classes stay as they are."""
    by_code = {str(code): name for code, name in enumerate(names, 1)}
    return [by_code.get(name, name) for name in classes]
