import json
import tracemalloc
import zlib

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from scipy.io import savemat

from gsnhv_jax import InputError
from gsnhv_jax.data.datasets import load_dataset, split_validation
from gsnhv_jax.data.samples import Sample
from gsnhv_jax.data.synthetic import generate_tissue, generated_dataset
from gsnhv_jax.formats.geojson import write_geojson
from gsnhv_jax.nuclei.measure import measure_nuclei

RGB, LABELS, TYPES = generate_tissue(128, seed=0)


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".mat":
        savemat(path, array)
    else:
        Image.fromarray(array).save(path)


def save_boxes(path, *boxes):
    features = [
        {
            "type": "Feature",
            "geometry": shapely.box(*box).__geo_interface__,
            "properties": {"classification": name},
        }
        for box, name in boxes
    ]
    path.write_text(json.dumps(features))


def test_our_own_geojson_gives_back_the_labels_and_classes(tmp_path):
    names = ("normal", "inflammatory", "malignant")
    table = measure_nuclei(LABELS, RGB, np.eye(3, dtype=np.float32)[TYPES], class_names=names, mpp=0.25)
    write_geojson(tmp_path / "a.geojson", [table], class_names=names)
    save(tmp_path / "a.png", RGB)
    dataset = load_dataset(tmp_path, mpp=0.25)
    image = dataset.train[0].load()
    np.testing.assert_array_equal(image.labels, LABELS)
    np.testing.assert_array_equal(image.rgb, RGB)
    assert [dataset.class_names[index] for index in image.types] == [names[index] for index in TYPES]


def test_classes_come_from_all_files_and_an_unclassified_nucleus_has_none(tmp_path):
    for stem, classes in {"a": ["Tumor", None], "b": ["tumor", "Stroma"], "empty": []}.items():
        save(tmp_path / f"{stem}.png", RGB)
        save_boxes(
            tmp_path / f"{stem}.geojson", *(((30 * i, 0, 30 * i + 20, 20), c) for i, c in enumerate(classes))
        )
    dataset = load_dataset(tmp_path, mpp=0.5)
    assert dataset.class_names == ("Stroma", "Tumor")
    assert [sample.load().types.tolist() for sample in dataset.train] == [[1, -1], [1, 0], []]


def test_a_slide_is_read_only_around_its_regions(tmp_path):
    side, tile = 20_480, np.tile(RGB, (8, 8, 1))
    compressed = zlib.compress(tile.tobytes())
    tifffile.imwrite(
        tmp_path / "slide.tif",
        iter([compressed] * 400),
        shape=(side, side, 3),
        dtype=np.uint8,
        tile=(1024, 1024),
        compression="zlib",
        resolution=(40_000, 40_000),
        resolutionunit="CENTIMETER",
    )
    nuclei = [((x, y, x + 20, y + 20), "Tumor") for x, y in [(100, 100), (17_010, 9010), (19_000, 9100)]]
    save_boxes(tmp_path / "slide.geojson", *nuclei)
    with pytest.raises(InputError, match="marks no region"):
        load_dataset(tmp_path)

    regions = [((0, 0, 200, 200), "ROI"), ((17_000, 9000, 19_100, 9200), None)]
    save_boxes(tmp_path / "slide.geojson", *nuclei, *regions, ((5000, 5000, 5020, 5020), "Stray"))
    dataset = load_dataset(tmp_path)
    images = [sample.load() for sample in dataset.train]
    assert dataset.class_names == ("Tumor",)
    assert dataset.notes == ["slide: nuclei outside the drawn regions, left out: 1"]
    assert {(sample.group, image.mpp) for sample, image in zip(dataset.train, images, strict=True)} == {
        ("slide", 0.25)
    }
    assert sum(image.valid.sum() for image in images) == 200 * 200 + 2100 * 200
    assert [np.count_nonzero(image.labels) for image in images] == [400] * 3
    np.testing.assert_array_equal(
        images[1].rgb[images[1].labels > 0], tile[9010 % 1024 :, 17_010 % 1024 :][:20, :20].reshape(-1, 3)
    )


def test_pannuke_is_read_a_patch_at_a_time(tmp_path):
    for fold in "12":
        stacks = {}
        for name, channels in {"images": 3, "masks": 6}.items():
            path = tmp_path / f"Fold {fold}" / name / f"fold{fold}" / f"{name}.npy"
            path.parent.mkdir(parents=True)
            stacks[name] = np.lib.format.open_memmap(path, "w+", np.float64, (200, 128, 128, channels))
        stacks["images"][7] = RGB
        stacks["masks"][7, :9, :9, 4] = stacks["masks"][7, 20:29, :9, 1] = 5
        stacks["masks"][7, ..., 5] = 1
    tracemalloc.start()
    dataset = load_dataset(tmp_path)
    image = dataset.train[7].load()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stacks["images"].nbytes / 4
    assert (len(dataset.train), len({sample.group for sample in dataset.train})) == (400, 2)
    assert [dataset.class_names[image.types[image.labels[y, 0] - 1]] for y in (0, 20)] == [
        "epithelial",
        "inflammatory",
    ]
    np.testing.assert_array_equal(image.rgb, RGB)


def test_cpm17s_layout_has_its_split_and_scale(tmp_path):
    for split in ("train", "test"):
        save(tmp_path / split / "Images" / "image_00.png", RGB)
        save(tmp_path / split / "Labels" / "image_00.mat", {"inst_map": LABELS})
    dataset = load_dataset(tmp_path)
    assert (dataset.name, len(dataset.train), len(dataset.test)) == ("CPM-17", 1, 1)
    assert dataset.train[0].name != dataset.test[0].name
    assert dataset.test[0].load().mpp == 0.25


def test_a_users_types_are_not_taken_for_conseps(tmp_path):
    save(tmp_path / "train_1.png", RGB)
    save(tmp_path / "train_1.mat", {"inst_map": LABELS, "inst_type": TYPES + 1})
    assert load_dataset(tmp_path, mpp=0.25).class_names == ("1", "2", "3")


def test_mistakes_are_named(tmp_path):
    save(tmp_path / "a.png", RGB)
    with pytest.raises(InputError, match=r"no image with labels.*a\.png"):
        load_dataset(tmp_path, mpp=0.25)
    save(tmp_path / "a_mask.png", LABELS[:64].astype(np.uint8))
    with pytest.raises(InputError, match=r"a\.png: states no scale.*`data\.mpp=`"):
        load_dataset(tmp_path).train[0].load()
    with pytest.raises(InputError, match="mpp=40` is outside"):
        load_dataset(tmp_path, mpp=40)
    with pytest.raises(InputError, match=r"a_mask\.png is 128 × 64 but a\.png is 128 × 128"):
        load_dataset(tmp_path, mpp=0.25).train[0].load()
    save_boxes(tmp_path / "a.geojson", ((900, 900, 920, 920), None))
    with pytest.raises(InputError, match=r"a\.geojson lies mostly outside"):
        load_dataset(tmp_path, mpp=0.25)


@pytest.mark.parametrize("fraction", [0.01, 0.25, 0.99])
def test_a_group_stays_on_one_side(fraction):
    samples = [Sample(str(index), f"patient {index % 8}", None) for index in range(24)]
    train, validation = split_validation(samples, fraction, seed=1)
    assert (len(validation), len(train) + len(validation)) == ({0.01: 3, 0.25: 6, 0.99: 21}[fraction], 24)
    assert not {sample.group for sample in train} & {sample.group for sample in validation}
    assert split_validation(samples, fraction, seed=1) == (train, validation)


def test_a_folder_named_for_validation_is_the_validation_split(tmp_path):
    for name in ("train/a", "train/b", "val/c", "val/d", "test/e"):
        save(tmp_path / f"{name}.png", RGB)
        save_boxes(tmp_path / f"{name}.geojson")
    sides = split_validation(load_dataset(tmp_path, mpp=0.25).train, 0.1, seed=0)
    assert [[sample.name for sample in side] for side in sides] == [["a", "b"], ["c", "d"]]


def test_a_lone_image_is_cut_in_two():
    (sample,) = generated_dataset(1, 256).train
    whole, (top, bottom) = (
        sample.load(),
        (side[0].load() for side in split_validation([sample], 0.25, seed=0)),
    )
    np.testing.assert_array_equal(np.vstack([top.rgb, bottom.rgb]), whole.rgb)
    assert (bottom.labels > 0).sum() / (whole.labels > 0).sum() == pytest.approx(0.25, abs=0.02)
    types = [np.append([-1], image.types)[image.labels] for image in (top, bottom, whole)]
    np.testing.assert_array_equal(np.vstack(types[:2]), types[2])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("consep", (27, 14, 27, 15_555)), ("kumar", (16, 14, 16, 9907)), ("tnbc", (50, 0, 11, 4056))],
)
def test_the_public_sets_have_their_images_patients_and_nuclei(real_data, name, expected):
    dataset = load_dataset(real_data / name)
    nuclei = sum(len(sample.load().types) for sample in dataset.train)
    assert (len(dataset.train), len(dataset.test), len({s.group for s in dataset.train}), nuclei) == expected
    assert dataset.unpaired == []
