import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.regions import Region
from gsnhv_jax.mitosis.timm_weights import locate_weights
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.tiling.tissue_area import Tissue

ROOT = Path(__file__).parents[1]

jax.config.update("jax_num_cpu_devices", 2)


@pytest.fixture(scope="session", autouse=True)
def compile_cache(tmp_path_factory):
    """One for each worker, which would otherwise read what the other has half written."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which is not part of the repository."""
    if "GSNHV_DATA" not in os.environ:
        pytest.skip("set GSNHV_DATA to the folder of public data sets")
    return Path(os.environ["GSNHV_DATA"]).resolve()


@pytest.fixture(scope="session")
def analysed():
    """Makes the record of a slide that, unless told otherwise, is pink tissue and was all analysed."""

    def pink(box):
        return np.full((box.height, box.width, 3), (200, 100, 150), np.uint8)

    def make(size, mpp, *, mask=None, tissue=None, lost=(), regions=(), **details):
        mask = np.ones((200, 500), bool) if mask is None else np.array(mask)
        plain = {
            "name": "slide.svs",
            "area_mm2": size[0] * size[1] * mpp**2 / 1e6 * mask.mean(),
            "thumbnail": np.full((size[1] // 10, size[0] // 10, 3), (200, 100, 150), np.uint8),
            "read": pink,
        }
        details["regions"] = [Region(str(n), name, "", shape) for n, (name, shape) in enumerate(regions, 1)]
        tissue = Tissue(mask if tissue is None else tissue, size[0] / mask.shape[1], size, mpp, lost)
        return AnalysedSlide(size=size, mpp=mpp, mask=mask, tissue=tissue, **plain | details)

    return make


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium. Playwright runs an event loop, which must end before other modules' tests."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("install Chromium, and put it on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def two_hosts(tmp_path_factory):
    """Runs Python twice on this machine, adding the options by which `train` joins two hosts."""

    def run(*arguments):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        command = [sys.executable, *arguments, "--coordinator", address, "--processes", "2", "--process_id"]
        environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}
        hosts = [subprocess.Popen([*command, number], env=environment, cwd=ROOT) for number in "01"]
        try:
            assert [host.wait(900) for host in hosts] == [0, 0]
        finally:
            for host in hosts:
                host.kill()
                host.wait()

    return run


def weights_folder(name):
    """The folder of a model's ImageNet weights, which Hugging Face's client fetches once."""
    try:
        return str(locate_weights(name).parent)
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def inception_weights():
    return weights_folder("timm/inception_v4.tf_in1k")  # 171 MB


@pytest.fixture(scope="session")
def resnet_weights():
    return weights_folder("timm/resnet18.a1_in1k")  # 47 MB
