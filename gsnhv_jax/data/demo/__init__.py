"""The bundled sample of real tissue. CREDIT.txt, beside it, gives its source and terms."""

from pathlib import Path

import numpy as np

from gsnhv_jax.slides.images import read_image

SAMPLE_PATH = Path(__file__).with_name("sample.jpg")
SAMPLE_MPP = 0.5  # The file states none. This is judged from the size of its nuclei.


def sample_image() -> np.ndarray:
    """(300, 500, 3) uint8 H&E tissue at about 0.5 µm per pixel, from The Cancer Imaging Archive.

    Example:
        >>> sample_image().shape
        (300, 500, 3)
    """
    return read_image(SAMPLE_PATH)
