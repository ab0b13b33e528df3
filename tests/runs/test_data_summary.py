from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from gsnhv_jax import InputError
from gsnhv_jax.data.mixture import MixedSet
from gsnhv_jax.data.samples import Dataset, LabelledImage, Sample
from gsnhv_jax.data.synthetic import generate_tissue
from gsnhv_jax.runs.data_summary import DataSummary

RGB, LABELS, _ = generate_tissue(160, seed=0)
COUNT = LABELS.max()
IMAGE = LabelledImage(RGB, LABELS, np.r_[-1, np.zeros(COUNT - 1, int)], None, 0.25, ("a remark",))
EMPTY = LabelledImage(RGB[:9, :7], 0 * LABELS[:9, :7], np.empty(0, int), None, 0.25)


def sample(name, image, group=None):
    return Sample(name, group or name, lambda: image)


def summarised(dataset, train, validation):
    sets = [MixedSet(dataset.name, 1, dataset, train, validation)]
    return DataSummary(SimpleNamespace(sets=sets, label_names=dataset.class_names))


def test_the_opening_summary_counts_nuclei_and_names_what_is_odd(tmp_path):
    train = [sample("<b>a", IMAGE, "p"), sample("blank", EMPTY, "p")]
    validation = [sample("c", replace(IMAGE, valid=np.isin(LABELS, (0, 2))))]
    dataset = Dataset("mine", train + validation, [], ("tumour", "stroma"), [tmp_path / "lone.png"])
    summary = summarised(dataset, train, validation)
    text = summary.text()
    assert f"training: 2 images in 1 group, {COUNT} nuclei (tumour {COUNT - 1}, no class 1)" in text
    assert "validation: 1 image in 1 group, 1 nuclei (tumour 1)" in text
    assert all(part in text for part in ("lone.png", "blank: no nuclei", "<b>a: a remark"))
    assert "data.mpp" not in text
    page = summary.write(tmp_path).read_text(encoding="utf-8")
    assert (page.count("<img"), page.count("<b>a")) == (3, 0)


def test_a_wrong_scale_and_a_patient_on_both_sides_are_pointed_out():
    train, validation = ([sample(name, replace(IMAGE, mpp=1.0), "p")] for name in "ab")
    text = summarised(Dataset("mine", [], [], ("tumour",)), train, validation).text()
    assert "Check `data.mpp=`" in text
    assert "p is in both" in text


def test_data_without_a_nucleus_is_refused():
    with pytest.raises(InputError, match="no nucleus"):
        summarised(Dataset("mine", [], [], ()), [sample("blank", EMPTY)], [])


def test_an_image_that_another_set_trains_on_is_named_in_validation():
    dataset = Dataset("d", [], [], ("a",))
    sets = [
        MixedSet("outlines", 0.5, dataset, [sample("blank", EMPTY)], [sample("a", IMAGE)]),
        MixedSet("clicks", 0.5, dataset, [sample("a", IMAGE)], []),
    ]
    text = DataSummary(SimpleNamespace(sets=sets, label_names=("a",))).text()
    assert "clicks trains on 1 of these validation images" in text
