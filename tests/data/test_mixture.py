import json

import cv2
import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from gsnhv_jax import InputError
from gsnhv_jax.classes import common_classes
from gsnhv_jax.data.mixture import DataConfig, Mixture, NucleiSetConfig

KNOWN = ("normal", "inflammatory", "malignant")
FOUR = ("epithelial", "tumour", "inflammatory", "stromal")


def outlined(folder, classes, name="a"):
    folder.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (128, 64), "pink").save(folder / f"{name}.png")
    features = [
        {
            "geometry": shapely.box(20 * i, 0, 20 * i + 9, 9).__geo_interface__,
            "properties": {"classification": kind},
        }
        for i, kind in enumerate(classes)
    ]
    (folder / f"{name}.geojson").write_text(json.dumps(features))
    return str(folder)


def labels_of(mixture, index=0):
    names = (*mixture.label_names, None)
    return [names[kind] for kind in mixture.sets[index].train[0].load().types]


@pytest.mark.parametrize(
    ("drawn", "class_names", "labels"),
    [
        (["Malignant", "normal"], KNOWN, ["malignant", "normal"]),
        (["not normal", "normal"], KNOWN, ["inflammatory or malignant", "normal"]),
        (["tumour", "normal"], ("normal", "tumour"), ["tumour", "normal"]),
        (["a", "b", "c", "a or b"], ("a", "b", "c"), ["a", "b", "c", "a or b"]),
        (["tumour", "not tumour"], ("not tumour", "tumour"), ["tumour", "not tumour"]),
    ],
)
def test_the_classes_are_the_starting_models_if_it_has_them_else_the_datas(
    tmp_path, drawn, class_names, labels
):
    data = Mixture(DataConfig(outlined(tmp_path, drawn), 0.25, validation=0), seed=0, known_classes=KNOWN)
    assert (data.class_names, labels_of(data)) == (class_names, labels)


def test_each_set_has_its_own_scale_weight_role_and_classes(tmp_path):
    outlined(tmp_path / "one", ["tumour or epithelial", "lymphocyte", "not tumour", "debris"])
    outlined(tmp_path / "two", ["hepatocyte", ""])
    outlined(tmp_path / "three", ["tumour"])
    sets = (
        NucleiSetConfig("one", weight=3),
        NucleiSetConfig("two", mpp=0.5, classes={"Hepatocyte": "epithelial", "unclassed": "not tumour"}),
        NucleiSetConfig("three", name="other lab", role="validation"),
    )
    data = Mixture(DataConfig(mpp=0.25, validation=0, sets=sets, root=str(tmp_path), class_names=FOUR), 0)
    benign = "epithelial or inflammatory or stromal"
    assert labels_of(data, 0) == ["epithelial or tumour", "inflammatory", benign, None]
    assert labels_of(data, 1) == ["epithelial", benign]
    assert data.allowed[data.label_names.index(benign)].tolist() == [True, False, True, True]
    assert "'debris' is none of" in data.sets[0].dataset.notes[0]
    assert [(its.name, its.share, len(its.validation)) for its in data.sets] == [
        ("one", 0.75, 0),
        ("two", 0.25, 0),
        ("other_lab", 0, 1),
    ]
    assert [its.train[0].load().mpp for its in data.sets[:2]] == [0.25, 0.5]


def test_the_scale_reaches_the_extra_sets_of_the_short_form(tmp_path):
    first, second = (outlined(tmp_path / name / "images", ["a"]) for name in "xy")
    data = Mixture(DataConfig(first, 0.3, validation=0, extra=(second,)), 0)
    assert [(its.name, its.share, its.train[0].load().mpp) for its in data.sets] == [
        ("images", 0.8, 0.3),
        ("images_2", 0.2, 0.3),
    ]


def test_patterns_choose_images_by_name_or_patient(tmp_path):
    for organ in ("liver", "lung", "spleen"):
        outlined(tmp_path / organ, ["a"], name=f"{organ}1")
    entry = NucleiSetConfig(str(tmp_path), only=("l*",), without=("lung",))
    assert [s.name for s in Mixture(DataConfig(mpp=0.25, validation=0, sets=(entry,)), 0).sets[0].train] == [
        "liver1"
    ]


@pytest.mark.parametrize(
    ("classes", "cause"), [({"b": "tumour"}, "no class 'b'"), ({"a": "tumuor"}, "'tumuor'")]
)
def test_a_misspelt_mapping_is_refused(tmp_path, classes, cause):
    entry = NucleiSetConfig(outlined(tmp_path, ["a"]), mpp=0.25, classes=classes)
    with pytest.raises(InputError, match=cause):
        Mixture(DataConfig(sets=(entry,), class_names=FOUR), 0)


def test_in_a_merged_mask_two_discs_that_touch_are_a_clump_and_an_ellipse_is_not(tmp_path):
    mask = np.zeros((64, 128), np.uint8)
    cv2.ellipse(mask, (25, 20), (18, 9), 30, 0, 360, 255, -1)
    cv2.circle(cv2.circle(mask, (70, 40), 12, 255, -1), (90, 40), 12, 255, -1)
    Image.new("RGB", (128, 64), "pink").save(tmp_path / "a.png")
    Image.fromarray(mask).save(tmp_path / "a_mask.png")
    entry = NucleiSetConfig(str(tmp_path), mpp=0.25, merged=True)
    assert Mixture(DataConfig(sets=(entry,), validation=0), 0).sets[0].train[0].load().unsplit.tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize("form", ["csv", "geojson"])
def test_points_are_read_from_a_table_or_from_qupath(tmp_path, form):
    Image.new("RGB", (128, 64), "pink").save(tmp_path / "a.png")
    rows = [(10.5, 20, "tumour"), (100, 60, ""), (500, 5, "tumour")]
    features = [
        {"geometry": shapely.Point(x, y).__geo_interface__, "properties": {"classification": c}}
        for x, y, c in rows
    ]
    table = "class,y,x\n" + "".join(f"{c},{y},{x}\n" for x, y, c in rows)
    (tmp_path / f"a.{form}").write_text(table if form == "csv" else json.dumps(features))
    data = Mixture(DataConfig(str(tmp_path), 0.25, validation=0), 0)
    assert data.sets[0].train[0].load().points.tolist() == [[10.5, 20], [100, 60]]
    assert labels_of(data) == ["tumour", None]
    assert data.sets[0].dataset.notes == ["a: points outside the image, left out: 1"]


def test_a_table_beside_an_image_with_outlines_is_not_its_labels(tmp_path):
    (tmp_path / "a.csv").write_text("patient,grade\nA,2\n")
    data = Mixture(DataConfig(outlined(tmp_path, ["a"]), 0.25, validation=0), 0)
    assert (data.sets[0].train[0].load().points, data.sets[0].dataset.unpaired) == (None, [])


def test_the_classes_come_from_the_first_set_that_trains_and_has_any(tmp_path):
    sets = (
        NucleiSetConfig(outlined(tmp_path / "lab", ["x"]), role="validation"),
        NucleiSetConfig(outlined(tmp_path / "masks", [""])),
        NucleiSetConfig(outlined(tmp_path / "clicks", ["a", "b"])),
    )
    assert Mixture(DataConfig(mpp=0.25, validation=0, sets=sets), 0).class_names == ("a", "b")
    assert Mixture(DataConfig(sets[1].path, 0.25, validation=0, extra=(sets[2].path,)), 0).class_names == ()


def test_a_pattern_that_matches_nothing_is_named(tmp_path):
    def mixed(**patterns):
        entry = NucleiSetConfig(outlined(tmp_path, ["a"], "liver1"), **patterns)
        return Mixture(DataConfig(mpp=0.25, validation=0, sets=(entry,)), 0)

    assert "'liver'" in mixed(without=("liver",)).sets[0].dataset.notes[0]
    with pytest.raises(InputError, match=r"leave none of its images.*'liver1'"):
        mixed(only=("liver",))


def test_a_given_scale_fills_in_where_only_some_images_state_one(tmp_path):
    def scales():
        samples = Mixture(DataConfig(str(tmp_path), 0.25, validation=0), 0).sets[0].train
        return [sample.load().mpp for sample in samples]

    outlined(tmp_path, ["a"])
    Image.new("RGB", (128, 64), "pink").save(tmp_path / "a.png", dpi=(50_800, 50_800))
    assert scales() == [0.25]
    outlined(tmp_path, ["a"], "b")
    assert scales() == pytest.approx([0.5, 0.25])


def test_numbered_classes_can_be_mapped_by_number(tmp_path):
    entry = NucleiSetConfig(outlined(tmp_path, ["1", "2"]), classes={1: "tumour", 2: "stromal"})
    assert labels_of(Mixture(DataConfig(mpp=0.25, validation=0, sets=(entry,)), 0)) == ["tumour", "stromal"]


def test_oblong_pixels_are_made_square_with_their_labels(tmp_path):
    pixels, mask = np.full((32, 64, 3), 200, np.uint8), np.zeros((32, 64), np.uint8)
    pixels[10:15, 20:30], mask[10:15, 20:30] = 0, 1
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", resolution=(4e4, 2e4), resolutionunit=3)
    Image.fromarray(mask).save(tmp_path / "a_mask.png")
    image = Mixture(DataConfig(str(tmp_path), validation=0), 0).sets[0].train[0].load()
    assert (image.mpp, image.rgb.shape) == (0.25, (64, 64, 3))
    assert image.labels[20:30, 20:30].sum() == image.labels.sum() == 100
    np.testing.assert_array_equal(image.rgb[..., 0] < 100, image.labels > 0)


def test_a_set_of_partial_labels_is_scored_in_those_labels(tmp_path):
    outlined(tmp_path / "one", ["epithelial", "stromal"])
    outlined(tmp_path / "two", ["not tumour", "tumour", ""])
    sets = (NucleiSetConfig("one"), NucleiSetConfig("two", role="validation"))
    data = Mixture(DataConfig(mpp=0.25, validation=0, sets=sets, root=str(tmp_path), class_names=FOUR), 0)
    (sample,), names = data.held_out_in_own_terms(data.sets[1])
    assert names == ("tumour", "epithelial or inflammatory or stromal")
    assert sample.load().types.tolist() == [1, 0, -1]
    assert common_classes(names, FOUR) == names
