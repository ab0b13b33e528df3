import pytest

from gsnhv_jax.classes import (
    CONSEP_CLASSES,
    allowed_classes,
    class_colours,
    class_mapping,
    common_classes,
    distinct_classes,
    merged_classes,
)

PAPER = merged_classes("paper")


@pytest.mark.parametrize(
    ("scheme", "expected"), [("paper", [0, 1, 0, 2, 0, 0, 0]), ("hovernet", [0, 1, 2, 2, 3, 3, 3])]
)
def test_conseps_classes_merge_as_published(scheme, expected):
    assert class_mapping(CONSEP_CLASSES, merged_classes(scheme)).tolist() == expected


def test_names_match_whatever_their_case_and_numbers_sort_by_value():
    names = distinct_classes(["tumor", "10", "", "Tumor", "2"])
    assert names == ("2", "10", "Tumor")
    assert class_mapping(["TUMOR", "", "stroma"], names).tolist() == [2, -1, -1]


def test_two_lists_are_compared_in_the_coarser_or_in_what_they_share():
    assert common_classes(PAPER, CONSEP_CLASSES) == common_classes(CONSEP_CLASSES, PAPER) == PAPER
    assert common_classes(("debris",), PAPER) == ()
    shared = common_classes(("debris", "Inflammatory"), PAPER)
    assert class_mapping((*PAPER, ""), shared).tolist() == [1, 0, 1, -1]


DEFAULT = ("epithelial", "inflammatory", "stromal")
TUMOUR = ("epithelial", "tumour", "inflammatory", "stromal")


@pytest.mark.parametrize(
    ("label", "classes", "allowed"),
    [
        ("malignant epithelial", DEFAULT, ["epithelial"]),
        ("malignant epithelial", TUMOUR, ["tumour"]),
        ("healthy epithelial", TUMOUR, ["epithelial"]),
        ("Epithelial", TUMOUR, ["epithelial"]),
        ("tumour or epithelial", TUMOUR, ["epithelial", "tumour"]),
        ("tumour or epithelial", PAPER, ["normal", "malignant"]),
        ("not tumour", TUMOUR, ["epithelial", "inflammatory", "stromal"]),
        ("not tumour", DEFAULT, list(DEFAULT)),
        ("not b", ("a", "b", "c"), ["a", "c"]),
        ("not d", ("a", "b", "c"), []),
        ("a or d", ("a", "b", "c"), []),
        ("other", DEFAULT, []),
        ("", DEFAULT, []),
    ],
)
def test_a_label_allows_the_classes_that_it_overlaps(label, classes, allowed):
    assert [
        name for name, ok in zip(classes, allowed_classes([label], classes)[0], strict=True) if ok
    ] == allowed


def test_the_bundled_models_are_compared_with_public_sets_only_where_the_classes_nest():
    breast, cells = ("lymphocyte", "stromal", "tumour or epithelial"), ("not tumour", "tumour")
    assert common_classes(breast, DEFAULT) == common_classes(breast, TUMOUR) == breast
    assert class_mapping(TUMOUR, cells).tolist() == [0, 1, 0, 0]
    assert common_classes(cells, DEFAULT) == ()
    assert common_classes(CONSEP_CLASSES, DEFAULT) == DEFAULT


def test_a_known_class_has_one_colour_in_every_model_and_no_two_classes_share_one():
    assert class_colours(DEFAULT).tolist() == class_colours(TUMOUR)[[0, 2, 3]].tolist()
    assert class_colours(PAPER)[2].tolist() == class_colours(TUMOUR)[1].tolist()
    assert len({tuple(colour) for colour in class_colours(("mine", "normal", "stromal", "tumour"))}) == 4
