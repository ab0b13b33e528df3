import gzip
import json

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from gsnhv_jax.formats.endings import is_cut_short
from gsnhv_jax.formats.label_tiff import write_label_pyramid, write_label_tiff

IDS = np.random.default_rng(0).integers(200, size=(64, 64))
OBJECTS = json.dumps({"features": [{"name": 'a "}] \\', "at": [1, 2]}] * 50}, indent=1)
WRITERS = {
    "a.geojson": lambda path: path.write_text(OBJECTS),
    "a.json": lambda path: path.write_text(json.dumps([{"name": "{{["}] * 50)),
    "a.geojson.gz": lambda path: path.write_bytes(gzip.compress(OBJECTS.encode())),
    "a.html": lambda path: path.write_text(f"<html>{OBJECTS}</html>\n"),
    "a.png": lambda path: Image.fromarray(IDS.astype(np.uint8)).save(path),
    "a.npz": lambda path: np.savez(path, IDS),
    "a.mat": lambda path: savemat(path, {"inst_map": IDS}),
    "a.tif": lambda path: write_label_tiff(path, IDS, 0.5),
    "a.ome.tif": lambda path: write_label_pyramid(path, (1100, 64), lambda box: IDS, (0.5, 0.5)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_whole_file_is_told_from_one_cut_anywhere(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    whole = path.read_bytes()
    assert not is_cut_short(path)
    for share in (0, 0.01, 0.3, 0.5, 0.9):
        path.write_bytes(whole[: int(share * len(whole))])
        assert is_cut_short(path), share
