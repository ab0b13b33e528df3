import socket
import sys

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from gsnhv_jax import InputError
from gsnhv_jax.data.datasets import load_dataset
from gsnhv_jax.data.synthetic import generate_tissue

tfds = pytest.importorskip("tensorflow_datasets")

RGB, LABELS, TYPES = generate_tissue(100, seed=0)


@pytest.fixture
def manual(tmp_path, monkeypatch):
    """TFDS's manual folder. The test fails if anything looks up a host or imports TensorFlow."""
    hosts = []

    def refuse(host, *_, **__):
        hosts.append(host)
        raise OSError("offline")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path))  # From TFDS_DATA_DIR.
    yield tmp_path / "downloads" / "manual"
    assert not hosts
    assert "tensorflow" not in sys.modules


@pytest.mark.parametrize(("name", "stem", "side"), [("consep", "{}_1", 1000), ("cpm17", "image_00", 100)])
def test_a_tfds_name_gives_what_its_folder_does(manual, monkeypatch, name, stem, side):
    if name == "cpm17":  # As on macOS and Windows.
        for module in {"array_record", *(one for one in sys.modules if one.startswith("array_record."))}:
            monkeypatch.setitem(sys.modules, module, None)
    labels = np.pad(LABELS, (0, side - 100))
    for split in ("train", "test"):
        images, label_files = (manual / name / split / kind for kind in ("Images", "Labels"))
        images.mkdir(parents=True)
        label_files.mkdir()
        Image.fromarray(np.pad(RGB, [(0, side - 100)] * 2 + [(0, 0)])).save(
            images / f"{stem.format(split)}.png"
        )
        types = {"inst_type": TYPES + 2} if name == "consep" else {}
        savemat(label_files / f"{stem.format(split)}.mat", {"inst_map": labels, **types})
    built, direct = load_dataset(f"tfds:{name}"), load_dataset(manual / name)
    assert built.class_names == direct.class_names
    for one, other in zip(built.train + built.test, direct.train + direct.test, strict=True):
        assert (one.name, one.group) == (other.name, other.group)
        np.testing.assert_equal(vars(one.load()), vars(other.load()))


def test_a_missing_download_says_where_to_put_it(manual):
    with pytest.raises(InputError, match="downloads/manual/kumar"):
        load_dataset("kumar")
    with pytest.raises(InputError, match="consep, kumar, cpm17"):
        load_dataset("tfds:mnist")


def test_mitos_frames_keep_their_points(manual):
    from gsnhv_jax.data.tfds import Mitos

    folder = manual / "mitos" / "case"
    folder.mkdir(parents=True)
    Image.fromarray(RGB).save(folder / "frame.png")
    (folder / "frame_mitosis.csv").write_text("10,20,0.8\n30,40,1\n")
    builder = Mitos()
    builder.download_and_prepare()
    (example,) = builder.as_data_source("train")
    np.testing.assert_array_equal(example["image"], RGB)
    assert (example["mitoses"].tolist(), example["lookalikes"].shape) == ([[10, 20], [30, 40]], (0, 2))
