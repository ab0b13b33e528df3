import logging
from functools import partial

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

from gsnhv_jax import InputError
from gsnhv_jax.mitosis.config import INCEPTION
from gsnhv_jax.mitosis.features.backbone import Backbone
from gsnhv_jax.mitosis.timm_weights import locate_weights, resnet_variables
from gsnhv_jax.models.crop_classifiers import CropResNet


def resnet_shapes():
    return jax.eval_shape(
        partial(CropResNet().init, train=False), jax.random.key(0), np.zeros((1, 48, 48, 3))
    )


def test_inception_matches_the_output_of_timm(inception_weights):
    """The figures are timm 1.0.32's pooled features for the same input."""
    pixels = np.random.default_rng(0).uniform(-1, 1, (2, 96, 96, 3)).astype(np.float32)
    final = Backbone(inception_weights)(2 * pixels).final
    np.testing.assert_allclose(final.sum(axis=1), [347.424, 350.328], atol=0.01)
    np.testing.assert_allclose(
        final[0, [1411, 1462, 1477, 576]], [3.38058, 2.60822, 2.49975, 0.09247], atol=1e-4
    )


def test_the_resnet_matches_the_output_of_timm(resnet_weights):
    """The figures sum timm 1.0.32's third stage, without max pooling, averaged over its centre and whole."""
    pixels = np.random.default_rng(0).normal(size=(2, 48, 48, 3)).astype(np.float32)
    variables = resnet_variables(locate_weights(resnet_weights), resnet_shapes())
    variables["params"]["logits"] = {"kernel": np.repeat(np.eye(2), 256, axis=0), "bias": np.zeros(2)}
    sums = jax.jit(partial(CropResNet().apply, train=False))(variables, pixels)
    np.testing.assert_allclose(sums, [[260.7405, 275.7679], [283.9766, 281.4322]], rtol=1e-5)


def test_a_folder_without_weights_is_named(tmp_path):
    with pytest.raises(InputError, match=r"holds no model\.safetensors"):
        Backbone(str(tmp_path))


def test_another_networks_weights_are_refused(tmp_path):
    save_file({"conv1.weight": np.zeros((64, 3, 7, 7), np.float32)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="not timm's Inception-v4"):
        Backbone(str(tmp_path))
    with pytest.raises(InputError, match="not timm's ResNet-18"):
        resnet_variables(locate_weights(str(tmp_path)), resnet_shapes())


def test_a_download_is_pinned_and_any_failure_is_one_line(monkeypatch, caplog):
    asked = {}

    def through_a_proxy(*_, **options):
        asked.update(options)
        logging.getLogger("huggingface_hub.utils").warning("Retrying")
        raise RuntimeError("407\nProxy Authentication Required")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", through_a_proxy)
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    with pytest.raises(InputError, match=r"\A[^\n]*not to be had from Hugging Face[^\n]*\Z"):
        locate_weights(INCEPTION)
    assert len(asked["revision"]) == 40 and not caplog.text
