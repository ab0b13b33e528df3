import os

import pydicom
import pytest
from PIL import Image

from gsnhv_jax import InputError
from gsnhv_jax.slides.inputs import find_sources
from gsnhv_jax.slides.open import open_slide


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def names(*inputs):
    return [source.name for source in find_sources(inputs)]


def test_a_folder_gives_its_pictures_once_each_under_their_stems(tmp_path):
    touch(tmp_path, "b.v2 é.SVS", "a.PNG", "notes.txt", "._a.PNG", "__MACOSX/a.PNG", "deep/c.tiff")
    assert names(tmp_path, tmp_path / "deep/../a.PNG") == ["a", "b.v2 é", "c"]


def test_only_names_that_would_collide_are_lengthened(tmp_path):
    touch(tmp_path, "one/x.png", "two/x.png", "two/X.tif", "y.png", "...png")
    found = names(*(tmp_path / name for name in ["one/x.png", "two/x.png", "two/X.tif", "y.png", "...png"]))
    assert found[:4] == ["one_x_png", "two_x_png", "X_tif", "y"]
    assert not found[4].startswith(".")


def test_a_slide_and_its_companions_are_one_source(tmp_path):
    touch(tmp_path, "a.mrxs", "a/Slidedat.ini", "a/Data0000.dat", "a/preview.jpg", "b_map.jpg", "b_0.jpg")
    (tmp_path / "b.vms").write_text("[Specimen]\r\nImageFile=b_0.jpg\r\nMapFile=b_map.jpg\r\n")
    assert [(source.name, len(source.files)) for source in find_sources([tmp_path])] == [("a", 4), ("b", 3)]


def test_results_in_an_mrxs_slide_s_folder_are_not_part_of_it(tmp_path):
    touch(tmp_path, "a.mrxs", "a/Slidedat.ini", "a/summary.json")
    (source,) = find_sources([tmp_path / "a.mrxs"], lambda path: path.name == "summary.json")
    assert [file.name for file in source.files] == ["a.mrxs", "Slidedat.ini"]


def test_a_dicom_series_is_one_source_whichever_file_is_named(tmp_path):
    for name, series in [("a0.dcm", "1.2.1"), ("a1.DCM", "1.2.1"), ("a2", "1.2.1"), ("b0.dcm", "1.2.2")]:
        header = pydicom.Dataset()
        header.SOPClassUID = pydicom.uid.VLWholeSlideMicroscopyImageStorage
        header.SOPInstanceUID, header.SeriesInstanceUID = pydicom.uid.generate_uid(), series
        header.save_as(tmp_path / name, implicit_vr=True, enforce_file_format=True)
    touch(tmp_path, "broken.dcm")
    found = [(source.name, len(source.files)) for source in find_sources([tmp_path])]
    assert found == [("a0", 3), ("b0", 1), ("broken", 1)]
    assert names(tmp_path / "a1.DCM") == ["a0"]


def test_a_folder_without_pictures_is_named(tmp_path):
    with pytest.raises(InputError, match="no images or slides"):
        find_sources([tmp_path])


def test_ome_tif_is_one_suffix_and_the_former_folder_is_known(tmp_path):
    touch(tmp_path, "a.ome.tif", "b.OME.TIFF", "b.png")
    found = [(source.name, source.former_name) for source in find_sources([tmp_path])]
    assert found == [("a", "a.ome"), ("b_OME_TIFF", "b.OME"), ("b_png", "b")]


def test_a_picture_is_found_whatever_its_suffix(tmp_path):
    for name, kind in [("a.jfif", "JPEG"), ("b", "PNG"), ("c.lsm", "TIFF"), ("d.gif", "GIF")]:
        Image.new("RGB", (4, 4), "pink").save(tmp_path / name, kind)
    (tmp_path / "BMI.csv").write_text("BMI,patient\n22,P3\n")
    touch(tmp_path, "e.nd2", "f.vsi", "_f_/stack1/blob.tif")
    assert names(tmp_path) == [*"abcdef"]
    assert all(open_slide(source.path, 0.5).width == 4 for source in find_sources([tmp_path])[:4])


def test_a_folder_that_cannot_be_listed_fails_in_its_turn(tmp_path, monkeypatch):
    touch(tmp_path, "a.png", "locked/b.png")

    def guarded(listing):  # Permissions would not stop a test that runs as root.
        def list_unless_locked(path):
            if str(path).endswith("locked"):
                raise PermissionError(13, "Permission denied", path)
            return listing(path)

        return list_unless_locked

    for name in ("scandir", "listdir"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    assert names(tmp_path) == ["a", "locked"]
    with pytest.raises(InputError, match="locked: Permission denied"):
        open_slide(tmp_path / "locked", 0.5)
