from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gsnhv_jax import InputError
from gsnhv_jax.data.mitosis_crops import without_padding
from gsnhv_jax.data.mitosis_mixture import (
    MitosisDataConfig,
    case_marks,
    hold_out,
    listed_cases,
    load_mixture,
)
from gsnhv_jax.data.mitosis_sets import MitosisFrame, load_mitosis_set
from gsnhv_jax.data.mixture import SetConfig

TABLE = """file,x,y,case,domain,mpp
train/p/1.png,4,4,Ann,skin,0.25
train\\p\\1.png,1,7,Ann,skin,0.25
test/q/1.png,4,4,Bo,lung,
"""


def lay_out(root, table=TABLE):
    names = ("crops/train/p/1", "crops/test/q/1", "tissue/liver/a", "tissue/liver/a_mask", "tissue/test/b")
    for shade, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L" if "mask" in name else "RGB", (8, 8), shade).save(root / f"{name}.png")
    (root / "crops/labels.csv").write_text(table)
    sets = (SetConfig("crops", weight=3), SetConfig("tissue", mpp=0.5, role="unlabelled"))
    return MitosisDataConfig(sets=sets, root=str(root), mpp=0.3)


def test_crops_and_unlabelled_tissue_without_its_masks_and_test_images(tmp_path):
    data = load_mixture(lay_out(tmp_path))
    assert [
        (f.kind, f.case, f.domain, f.mpp, f.weight, f.mitoses.tolist()) for f in data.train + data.test
    ] == [
        ("crop", "Ann", "skin", 0.25, 3, [[4, 4], [1, 7]]),
        ("unlabelled", "tissue/liver", "tissue", 0.5, 1, []),
        ("crop", "Bo", "lung", 0.3, 3, [[4, 4]]),
    ]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Bo", "Ann", "case Ann has frames in and outside"),
        ("1,7,Ann", "1,7,Cy", "line 3: a second case"),
        ("q/1", "q/2", "line 4: .*2.png is missing"),
        ("lung,", "lung,40x", "'40x' is not a number"),
        ("file,", "picture,", "no column called file"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        load_mixture(lay_out(tmp_path, TABLE.replace(old, new)))


def test_crops_need_a_case(tmp_path):
    lay_out(tmp_path)
    (tmp_path / "crops/train/p/labels.csv").write_text("file,x,y\n1.png,4,4\n")
    with pytest.raises(InputError, match="has no case"):
        load_mitosis_set(tmp_path / "crops/train/p")


def test_a_case_is_known_by_any_of_its_files_under_another_name(tmp_path):
    marks = case_marks(load_mixture(lay_out(tmp_path)).train)
    renamed = case_marks(load_mixture(lay_out(tmp_path / "moved", TABLE.replace("Ann", "Di"))).train)
    assert listed_cases(renamed, marks["Ann"]) == {"Di"}


def test_black_padding_is_cut_off_and_a_dark_nucleus_is_not():
    rgb = np.full((20, 30, 3), 150, np.uint8)
    rgb[5:18, :12] = 5
    assert without_padding(rgb) == (0, 0, 30, 20)
    rgb[:3], rgb[:, 25:] = 2, 9
    assert without_padding(rgb) == (0, 4, 24, 20)


def cases(sizes):
    return [
        MitosisFrame("", case, Path(), 1, np.zeros((size, 2)), np.zeros((0, 2)), domain=case[0], source="set")
        for case, size in sizes.items()
    ]


FRAMES = cases({f"a{n}": 10 for n in range(25)} | {"b0": 90, "b1": 40, "c0": 5})


def test_every_domain_with_several_cases_has_some_held_out_in_any_order():
    held = hold_out(FRAMES, MitosisDataConfig("set"))
    assert sorted(case[0] for case in held) == ["a", "a", "a", "b"] and "b1" in held
    assert hold_out(FRAMES[::-1], MitosisDataConfig("set")) == held
    named = hold_out(FRAMES, MitosisDataConfig("set", validation_cases=("b0",)))
    assert named == held - {"b1"} | {"b0"}


def test_what_a_starting_model_held_out_stays_so_and_what_it_learnt_is_never_chosen():
    before = {"held_before": frozenset({"a7"}), "learnt_before": frozenset({"b1"})}
    assert hold_out(FRAMES, MitosisDataConfig("set"), **before) == {"a7", "b0"}
    with pytest.raises(InputError, match="learnt from case b1"):
        hold_out(FRAMES, MitosisDataConfig("set", validation_cases=("b1",)), **before)
    with pytest.raises(InputError, match="new to the model"):
        hold_out(FRAMES, MitosisDataConfig("set"), learnt_before=frozenset(f.case for f in FRAMES))


def test_the_real_crops(real_data):
    data = load_mitosis_set(real_data / "mitosis_crops")
    assert [(len(side), len({f.case for f in side})) for side in (data.train, data.test)] == [
        (5101, 216),
        (657, 45),
    ]
    assert sum(len(frame.mitoses) for frame in data.train + data.test) == 5953
