import pytest

from gsnhv_jax.classes import (
    CONSEP_CLASSES,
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
    assert common_classes(("tumour",), PAPER) == ()
    shared = common_classes(("tumour", "Inflammatory"), PAPER)
    assert class_mapping((*PAPER, ""), shared).tolist() == [1, 0, 1, -1]
