import os
from pathlib import Path

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 2)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which is not part of the repository."""
    if "GSNHV_DATA" not in os.environ:
        pytest.skip("set GSNHV_DATA to the folder of public data sets")
    return Path(os.environ["GSNHV_DATA"]).resolve()


def weights_folder(name):
    """The folder of a model's ImageNet weights, which Hugging Face's client fetches once."""
    from huggingface_hub import hf_hub_download

    try:
        return str(Path(hf_hub_download(name, "model.safetensors")).parent)
    except OSError as error:
        pytest.skip(f"{name} can't be fetched: {error}")


@pytest.fixture(scope="session")
def inception_weights():
    return weights_folder("timm/inception_v4.tf_in1k")  # 171 MB


@pytest.fixture(scope="session")
def resnet_weights():
    return weights_folder("timm/resnet18.a1_in1k")  # 47 MB
