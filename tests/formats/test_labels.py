import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from gsnhv_jax import InputError
from gsnhv_jax.formats.labels import compact_ids, read_label_array

IDS = np.zeros((20, 30), np.int32)
IDS[1:5, 1:5], IDS[1:5, 5:9], IDS[10:14, 3:7], IDS[14:18, 20:24] = 1, 2, 3, 4
COLOURS = np.array([[0, 0, 0], [0, 0, 9], [0, 9, 0], [9, 0, 0], [9, 9, 0]], np.uint8)


def png(array):
    return lambda path: Image.fromarray(array).save(path)


def palette_png(path):
    image = Image.fromarray(IDS.astype(np.uint8))
    image.putpalette([200, 200, 200] * 5)
    image.save(path)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("sixteen_bits.png", png((IDS * 10_000).astype(np.uint16))),
        ("palette.png", palette_png),
        ("colours.png", png(COLOURS[IDS])),
        ("grey_with_alpha.png", png(np.dstack([IDS + 7, 255 * (IDS > 0)]).astype(np.uint8))),
        ("white_ground.png", png(np.where(IDS > 0, IDS - 1, 255).astype(np.uint8))),
        ("floats.tif", lambda path: tifffile.imwrite(path, IDS.astype(np.float32))),
        ("huge_ids.npy", lambda path: np.save(path, IDS[..., None].astype(np.int64) << 40)),
        ("untyped.mat", lambda path: savemat(path, {"inst_map": IDS * 3.0})),
    ],
)
def test_label_images_read_alike(tmp_path, name, write):
    write(tmp_path / name)
    labels = read_label_array(tmp_path / name)
    np.testing.assert_array_equal(labels.ids, IDS)
    assert labels.classes.tolist() == [""] * 4


@pytest.mark.parametrize(("ground", "ink"), [(0, 1), (0, 255), (255, 0)])
def test_a_binary_mask_gives_its_four_connected_pieces(tmp_path, ground, ink):
    mask = IDS > 0
    mask[5:8, 9:12] = True  # Touches a nucleus at its corner only.
    png(np.where(mask, ink, ground).astype(np.uint8))(tmp_path / "mask.png")
    ids = read_label_array(tmp_path / "mask.png").ids
    assert ids.max() == 4
    np.testing.assert_array_equal(ids > 0, mask)


def test_a_crowded_mask_is_not_taken_for_dark_nuclei_on_white(tmp_path):
    mask = np.zeros((256, 256), np.uint8)
    for centre in np.random.default_rng(0).integers(0, 256, (320, 2)).tolist():
        cv2.circle(mask, centre, 10, 255, -1)
    assert 0.66 < (mask > 0).mean() < 0.85
    png(mask)(tmp_path / "mask.png")
    labels = read_label_array(tmp_path / "mask.png")
    np.testing.assert_array_equal(labels.ids > 0, mask > 0)
    assert "one nucleus covers most" in labels.notes[0]


def test_a_mask_that_could_be_either_way_round_is_refused(tmp_path):
    notched = np.full((20, 20), 255, np.uint8)
    notched[4:16, 4:16] = 0
    notched[4:10, 8:12] = 255
    png(np.tile(notched, (2, 2)))(tmp_path / "mask.png")
    with pytest.raises(InputError, match="unclear which is the background"):
        read_label_array(tmp_path / "mask.png")


def test_ids_that_wrapped_around_in_eight_bits_are_split_but_a_nucleus_cut_in_two_is_not(tmp_path):
    ids = np.kron(np.arange(1, 401).reshape(20, 20), np.pad(np.ones((8, 8), int), 1))
    ids[4] = 0
    png(ids.astype(np.uint8))(tmp_path / "wrapped.png")
    labels = read_label_array(tmp_path / "wrapped.png")
    assert len(labels.classes) == 399  # Id 256 became background.
    assert len(np.unique((labels.ids * 1000 + ids)[labels.ids > 0])) == 399
    assert "16 bits" in labels.notes[0]


def test_a_mask_of_classes_is_not_read_as_two_scattered_nuclei(tmp_path):
    png(np.array([0, 1, 2, 2, 1], np.uint8)[IDS])(tmp_path / "classes.png")
    labels = read_label_array(tmp_path / "classes.png")
    np.testing.assert_array_equal(labels.ids, IDS)
    assert labels.classes.tolist() == ["1", "2", "2", "1"]
    assert "read as classes" in labels.notes[0]


@pytest.mark.parametrize(
    "content",
    [
        {"type_map": np.array([0, 3, 0, 1, 2])[IDS]},
        {"inst_type": [[3], [0], [1], [2]]},
        {"inst_type": [9, 3, 9, 0, 9, 1, 9, 2]},
        {"inst_type": [2, 1, 3], "inst_uid": [8, 6, 2]},
        {"class": [2, 1, 3], "id": [8, 6, 2]},
    ],
)
def test_types_in_mat_files(tmp_path, content):
    savemat(tmp_path / "a.mat", {"inst_map": 2 * IDS, **content})
    assert read_label_array(tmp_path / "a.mat").classes.tolist() == ["3", "", "1", "2"]


def test_a_nucleus_takes_its_commonest_type_and_negative_pixels_are_not_annotated(tmp_path):
    np.save(tmp_path / "a.npy", np.dstack([[[5, 5, 5, 5, 5, 5, -1]], [[1, 2, 2, 0, 0, 0, 0]]]).repeat(2, 0))
    labels = read_label_array(tmp_path / "a.npy")
    assert labels.classes.tolist() == ["2"]
    assert labels.valid.tolist() == [[True] * 6 + [False]] * 2


def smoothed(path):
    noise = np.random.default_rng(0).integers(0, 9, IDS.shape)
    png((cv2.blur(200.0 * (IDS > 0), (3, 3)) + noise * (IDS > 0)).astype(np.uint8))(path)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.npy", lambda path: np.save(path, IDS / 5), "whole numbers"),
        ("a.npy", lambda path: np.save(path, np.zeros((4, 5, 6))), "shape"),
        ("a.npy", lambda path: np.save(path, np.array([{}])), "Python objects"),
        ("a.mat", lambda path: savemat(path, {"cells": IDS}), "cells.*inst_map"),
        ("a.mat", lambda path: path.write_bytes(b""), "damaged"),
        ("a.png", smoothed, "smoothed"),
    ],
)
def test_bad_label_files_are_named_with_the_cause(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_label_array(tmp_path / name)


@pytest.mark.parametrize("largest", [4, 10**12])
def test_compact_ids_without_any_background(largest):
    ids, former = compact_ids(np.array([[largest, 2], [2, 3]]))
    assert (ids.tolist(), former.tolist()) == ([[3, 1], [1, 2]], [2, 3, largest])


@pytest.mark.parametrize("gap", [4, 10, 120])
@pytest.mark.parametrize("left", [0, 10])
def test_a_sparse_mask_of_classes_gives_a_nucleus_for_each_piece(tmp_path, gap, left):
    mask = np.zeros((200, 200), np.uint8)
    mask[10:30, left : left + 20] = mask[30 + gap : 50 + gap, 10:30] = 1
    mask[100:120, 100:120] = 2
    png(mask)(tmp_path / "a.png")
    assert sorted(read_label_array(tmp_path / "a.png").classes) == ["1", "1", "2"]


@pytest.mark.parametrize(
    ("cut", "value"), [(np.s_[5:35, 16:24], 2), (np.s_[:, 19:21], 0), (np.s_[:10, 17:23], 0)]
)
def test_a_nucleus_parted_by_another_or_a_hairline_or_the_edge_is_one(tmp_path, cut, value):
    ids = np.zeros((60, 60), np.uint8)
    ids[:10, 5:35], ids[40:50, 40:50] = 1, 3
    ids[:5, 16:24] = value or 1
    ids[cut] = value
    png(ids)(tmp_path / "a.png")
    assert read_label_array(tmp_path / "a.png").classes.tolist() == [""] * (3 if value else 2)


def discs(*values):
    mask = np.zeros((64, 200), np.uint8)
    for index, value in enumerate(values):
        cv2.circle(mask, (25 + 37 * index, 30), 9 + index, value, -1)
    return mask


@pytest.mark.parametrize("quality", [50, 75, 95])
@pytest.mark.parametrize("inverted", [False, True])
def test_a_binary_mask_survives_jpeg(tmp_path, quality, inverted):
    mask = discs(255, 255, 255, 255)
    Image.fromarray(255 - mask if inverted else mask).convert("RGB").save(tmp_path / "a.jpg", quality=quality)
    ids = read_label_array(tmp_path / "a.jpg").ids
    assert ids.max() == 4
    np.testing.assert_array_equal(ids > 0, mask > 0)


@pytest.mark.parametrize("values", [(1, 2, 3), (85, 170, 255), (255, 255, 128)])
def test_ids_and_classes_in_a_jpeg_are_refused(tmp_path, values):
    Image.fromarray(discs(*values)).save(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="is a JPEG"):
        read_label_array(tmp_path / "a.jpg")
