import zipfile

import pytest
from PIL import Image

from gsnhv_jax.data.pairing import pair_images, pair_label_folders, patients, unique_names
from gsnhv_jax.formats.names import FILE_NAMES, SUMMARY_NAME


def make(root, names):
    """Pictures are in colour, but for those marked with a leading ~."""
    for name in names:
        path = root / name.lstrip("~")
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in (".png", ".tif"):
            Image.new("L" if name[0] == "~" else "RGB", (4, 4)).save(path)
        else:
            path.touch()


def relative(root, found):
    pairs, unpaired = found
    pairs = [tuple(file.path.relative_to(root).as_posix() for file in pair) for pair in pairs]
    return pairs, [path.relative_to(root).as_posix() for path in unpaired]


@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("a.png", "a.geojson"),
        ("a.1.ome.tif", "a.1.geojson.gz"),
        ("a.svs", "a.svs.geojson"),
        ("a.ome.tif", "a.zip"),
        ("a.svs", "results/a/nuclei.geojson.zip"),
        ("a.JPG", "a.XML"),
        ("a.png", "~a.tif"),
        ("a.png", "a_mask.png"),
        ("img_01.png", "~mask_01.png"),
        ("images/a.png", "labels/a.png"),
        ("images/p1/a.png", "masks/p1/a_mask.png"),
        ("Train/Images/image_00.png", "Train/Labels/image_00.mat"),
        ("2018 Training Data/Tissue Images/a.tif", "2018 Training Data/Annotations/a.xml"),
        ("Slide_01/01_1.png", "GT_01/01_1.png"),
        ("scans/a.png", "drawn/a.npy"),
        ("p1/scans/a.png", "p1/drawn/a.npy"),
        ("batch1_scans/a.png", "batch1_drawn/a.npy"),
        ("p1/a.png", "labels/a.xml"),
        ("a.png", "~a_cp_masks.png"),
        ("a.jpg", "a_mask.jpg"),
        ("images/a.jpg", "masks/a.jpg"),
        ("p1/image.png", "~p1/labels.tif"),
        ("a.png", "results/a/nuclei.geojson"),
    ],
)
def test_layouts(tmp_path, image, labels):
    make(tmp_path, [image, labels, "__MACOSX/._a.xml", "Overlay/a.png", "notes.txt"])
    assert relative(tmp_path, pair_images(tmp_path)) == ([(image, labels.lstrip("~"))], [])


def test_one_patients_labels_never_go_to_anothers_image(tmp_path):
    make(tmp_path, ["p1/a.png", "p1/a.xml", "p1/b.png", "p2/a.png", "p2/a.xml", "p2/b.xml"])
    pairs = [("p1/a.png", "p1/a.xml"), ("p2/a.png", "p2/a.xml")]
    assert relative(tmp_path, pair_images(tmp_path)) == (pairs, ["p1/b.png", "p2/b.xml"])
    images = [image for image, _ in pair_images(tmp_path)[0]]
    assert (unique_names(images), patients(images)) == (["p1/a", "p2/a"], ["p1", "p2"])


@pytest.mark.parametrize(
    "names",
    [
        ["patient1/roi.png", "patient2/roi.xml"],
        ["patientA/roi.png", "patientB/roi.xml"],
        ["images/p1/roi.png", "masks/p2/roi.png"],
        ["case1/slide2/roi.png", "case2/slide1/roi_mask.png"],
        ["p1/left/roi.png", "p2/left/roi.xml"],
        ["smith/roi.png", "jones/roi.xml"],
        ["train/roi.png", "test/roi.xml"],
        ["smith/roi.png", "jones/roi.xml", "lee/roi.png", "lee/roi.xml"],
    ],
)
def test_a_lone_image_and_anothers_lone_labels_stay_apart(tmp_path, names):
    make(tmp_path, names)
    assert relative(tmp_path, pair_images(tmp_path))[1] == names[:2]


def test_folders_of_any_name_pair_if_all_images_are_in_one_and_all_labels_in_the_other(tmp_path):
    make(tmp_path, ["ours/a.png", "ours/b.png", "theirs/a.xml", "theirs/b.xml"])
    assert len(pair_images(tmp_path)[0]) == 2


def test_a_zip_without_geojson_is_no_label_file(tmp_path):
    make(tmp_path, ["a.png", "a_mask.png", "b.ome.zarr/.zgroup", "b.geojson"])
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("0001-0002.roi", b"Iout")
    pairs = [("a.png", "a_mask.png"), ("b.ome.zarr", "b.geojson")]
    assert relative(tmp_path, pair_images(tmp_path)) == (pairs, [])


def test_cellposes_label_image_is_taken_and_not_its_pickle(tmp_path):
    make(tmp_path, ["a.png", "~a_cp_masks.png", "a_seg.npy", "a_cp_output.png"])
    assert relative(tmp_path, pair_images(tmp_path))[0] == [("a.png", "a_cp_masks.png")]


def test_a_folder_that_holds_everything_is_no_patient(tmp_path):
    stems = ["all/a", "all/TCGA-AB-1234-01Z-00-DX1"]
    make(tmp_path, [stem + suffix for stem in stems for suffix in (".jpg", ".xml")])
    assert patients([image for image, _ in pair_images(tmp_path)[0]]) == ["TCGA-AB-1234", None]


def test_of_two_label_files_the_one_with_classes_wins_and_the_other_is_named(tmp_path):
    make(tmp_path, ["a.jpg", "~a.tif", "a.geojson"])
    assert relative(tmp_path, pair_images(tmp_path)) == ([("a.jpg", "a.geojson")], ["a.tif"])


def test_a_corrected_file_wins_over_the_results_that_it_came_from(tmp_path):
    make(tmp_path, ["a.png", "a.geojson", "a/nuclei.geojson", "a/summary.json"])
    assert relative(tmp_path, pair_images(tmp_path)) == ([("a.png", "a.geojson")], ["a/nuclei.geojson"])


@pytest.mark.parametrize("kind", ["geojson", "geojson.gz", "labels", "mat"])
def test_a_folder_of_results_pairs_by_its_name(tmp_path, kind):
    results = [f"out/a/{name}" for name in (FILE_NAMES[kind], SUMMARY_NAME, FILE_NAMES["overlay"])]
    make(tmp_path, ["true/Images/a.png", "true/Labels/a.mat", "true/Labels/b.mat", *results])
    found = pair_label_folders(tmp_path / "true", tmp_path / "out")
    assert relative(tmp_path, found) == ([("true/Labels/a.mat", results[0])], ["true/Labels/b.mat"])
