"""Whether a file was cut short, judged by how its format ends. No program saves a file so."""

import gzip
import re
import zipfile
from pathlib import Path

import numpy as np

_TAIL = 4096


def is_cut_short(path: Path) -> bool:
    """For any file that the jobs write, but a CSV, which has no mark of its end."""
    if not (size := path.stat().st_size):
        return True
    with path.open("rb") as file:
        file.seek(max(size - _TAIL, 0))
        tail = file.read()
    try:
        match path.suffix:
            case ".png":
                return b"IEND" not in tail
            case ".html":
                return b"</html>" not in tail.lower()
            case ".zip" | ".npz":
                return not zipfile.is_zipfile(path)
            case ".json" | ".geojson":
                return _leaves_brackets_open(path)
            case ".gz":
                with gzip.open(path) as unpacked:
                    unpacked.seek(0, 2)
            case ".tif":
                import tifffile

                with tifffile.TiffFile(path) as tiff:
                    pages = [level.keyframe for level in tiff.series[0].levels]
                    ends = [np.add(page.dataoffsets, page.databytecounts).max() for page in pages]
                    return max(ends) > size or len(pages) <= len(pages[0].subifds or ())
            case ".mat":
                from scipy.io import loadmat

                loadmat(path)
    except Exception as error:  # Each reader has exceptions of its own.
        if isinstance(error, OSError) and error.errno:
            raise
        return True
    return False


def _leaves_brackets_open(path: Path) -> bool:
    """Parsing a slide's outlines would take gigabytes."""
    depth = 0
    with path.open("rb") as file:
        for line in file:  # No string spans lines.
            bare = re.sub(rb'"[^"\\]*(?:\\.[^"\\]*)*"', b"", line)
            depth += bare.count(b"{") + bare.count(b"[") - bare.count(b"}") - bare.count(b"]")
    return depth > 0
