"""How often the check for H&E refuses the public sets' images, as they are and with red and blue swapped.

python benchmarks/stain_check.py DATA
"""

from pathlib import Path

import numpy as np
from jsonargparse import auto_cli

from gsnhv_jax import InputError
from gsnhv_jax.slides.base import ArraySlide
from gsnhv_jax.slides.files import is_picture
from gsnhv_jax.slides.images import read_image
from gsnhv_jax.tiling.tissue import AnalysedArea

MPP = dict.fromkeys(("consep", "kumar", "tnbc", "nuinsseg", "ocelot", "mitosis_crops"), 0.25)
MPP |= {"mitos14": 0.4546, "brca_m2c": 0.5}


def main(data: Path) -> None:
    """Print a line for each set's test images, and one for its others, on which the check was designed.

    Args:
        data: Holds a folder for each set.
    """
    for name, mpp in MPP.items():
        pictures = (path.relative_to(data) for path in (data / name).rglob("*") if is_picture(path))
        images = [path for path in pictures if "_mask" not in path.name and "GT_" not in path.parent.name]
        tests = {path for path in images if path.parts[1].lower().startswith("test")}
        for split, paths in (("test", tests), ("other", set(images) - tests)):
            if paths:
                plain, swapped = np.sum([refusals(read_image(data / path), mpp) for path in paths], axis=0)
                print(f"{name}, {split}: of {len(paths)}, {plain} refused as they are and {swapped} swapped")


def refusals(rgb: np.ndarray, mpp: float) -> tuple[bool, bool]:
    def is_refused(pixels: np.ndarray) -> bool:
        try:
            AnalysedArea(ArraySlide(pixels, mpp))
        except InputError:
            return True
        return False

    return is_refused(rgb), is_refused(np.ascontiguousarray(rgb[..., ::-1]))


if __name__ == "__main__":
    auto_cli(main)
