"""Networks from (N, side, side, 3) crops around candidates to (N, 2) logits: "not a mitosis", "mitosis"."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from gsnhv_jax.models.roi_fcn import ConvBatchNorm


class CropClassifier(nn.Module):
    """The head that they share.

    Attributes:
        widths: Channels of each level.
        dropout: Share of the pooled features dropped in training.
    """

    side: ClassVar[int]
    widths: tuple[int, ...]
    dropout: float = 0.2

    @nn.nowrap
    def classify(self, x: jax.Array, train: bool) -> jax.Array:
        # The centre is the candidate and the rest its context, so they are pooled apart.
        margin = (x.shape[1] - 1) // 2
        centre = x[:, margin : x.shape[1] - margin, margin : x.shape[2] - margin]
        pooled = jnp.concatenate([centre.mean(axis=(1, 2)), x.mean(axis=(1, 2))], axis=-1)
        pooled = nn.Dropout(self.dropout, deterministic=not train)(pooled)
        # From zero, so that the first gradients do not scramble pretrained layers.
        return nn.Dense(2, kernel_init=nn.initializers.zeros, name="logits")(pooled)


class CropCNN(CropClassifier):
    """The "pixels" classifier of stored models. It is no longer trained."""

    side: ClassVar[int] = 64

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        x = ConvBatchNorm(self.widths[0], 4, 2, name="stem")(x, train)
        for level, width in enumerate(self.widths[1:], start=1):
            x = ConvBatchNorm(width, 4 if level == 1 else 2, 2, name=f"down{level}")(x, train)
            x = nn.relu(x + ConvBatchNorm(width, relu=False, name=f"residual{level}")(x, train))
        return self.classify(x, train)


class CropResNet(CropClassifier):
    """The first stages of ResNet-18 (He et al., 2016), to start from its ImageNet weights.

    It has no max pooling, since chromosomes are only a pixel or two wide.

    Example:
        >>> run = lambda x: CropResNet().init_with_output(jax.random.key(0), x, train=False)[0]
        >>> jax.eval_shape(run, jnp.ones((5, 40, 40, 3))).shape
        (5, 2)
    """

    side: ClassVar[int] = 40
    widths: tuple[int, ...] = (64, 128, 256)

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        x = ConvBatchNorm(self.widths[0], 7, 2, name="conv1")(x, train)
        for stage, width in enumerate(self.widths, start=1):
            for block in range(2):
                name, stride = f"layer{stage}_{block}", 2 if stage > 1 and block == 0 else 1
                y = ConvBatchNorm(width, 3, stride, name=f"{name}_conv1")(x, train)
                y = ConvBatchNorm(width, relu=False, name=f"{name}_conv2")(y, train)
                if stride > 1:
                    x = ConvBatchNorm(width, 1, stride, relu=False, name=f"{name}_downsample_0")(x, train)
                x = nn.relu(x + y)
        return self.classify(x, train)
