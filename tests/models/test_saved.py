from pathlib import Path

import numpy as np
import pytest

from gsnhv_jax import InputError
from gsnhv_jax.models import saved
from gsnhv_jax.models.saved import load_model, save_model

KERNEL = np.arange(600, dtype=np.float32).reshape(20, 30).T


@pytest.fixture
def path(tmp_path):
    save_model(tmp_path / "model.safetensors", "nuclei", {"mpp": 0.25}, {"params": {"a": {"kernel": KERNEL}}})
    return tmp_path / "model.safetensors"


def test_a_model_loads_by_its_file_or_its_run(path):
    for source in (path, str(path.parent)):
        model = load_model(source, "nuclei")
        assert model.description == {"mpp": 0.25}
        np.testing.assert_array_equal(model.variables["params"]["a"]["kernel"], KERNEL)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-100],
        lambda data: data[:-1] + b"\x01",
        lambda data: data.replace(b"0.25", b"0.75"),
        lambda data: data.replace(b'"gsnhv"', b'"other"'),
    ],
)
def test_a_damaged_model_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"model\.safetensors.*damaged"):
        load_model(path, "nuclei")


def test_a_newer_format_another_job_and_a_missing_file_are_named(path, monkeypatch):
    with pytest.raises(InputError, match="a mitosis model is needed"):
        load_model(path, "mitosis")
    with pytest.raises(InputError, match="defualt: no such model"):
        load_model("defualt", "nuclei")
    monkeypatch.setattr(saved, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="newer than this release"):
        load_model(path, "nuclei")


def test_a_run_keeps_a_name_that_a_bundled_model_has_too_but_a_folder_of_results_does_not(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    Path("nuclei-0.1").mkdir()
    assert "architecture" in load_model("nuclei-0.1").description
    path.rename("nuclei-0.1/model.safetensors")
    assert load_model("nuclei-0.1").description == {"mpp": 0.25}
